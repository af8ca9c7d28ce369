// What the user has chosen. It lives in the address, as in `#item=tent&action=cart&item=mug&user=ada`.

const SINGLES = { user: "", like: "", versus: "", why: "", seen: "", explore: "", query: "" };
// Each of these keys starts an entry of its list, and the keys that follow are that entry's fields.
const LISTS = new Map([["item", "history"], ["context", "context"], ["rule", "rules"]]);
const changes = new EventTarget();

export const state = parse(location.hash || remember("address"));
export const onChange = (listener) => changes.addEventListener("change", listener);

// Each choice is a step that the browser's Back takes back.
export function update(fields, isChoice = Object.keys(fields).length > 0) {
  Object.assign(state, fields);
  changes.dispatchEvent(new Event("change"));
  const listed = [...LISTS.values()].flatMap((list) => state[list].flatMap(Object.entries));
  const single = Object.keys(SINGLES).map((key) => [key, state[key]]);
  const hash = `#${new URLSearchParams([...listed, ...single].filter(([, value]) => value))}`;
  history[isChoice && hash !== (location.hash || "#") ? "pushState" : "replaceState"](null, "", hash);
  remember("address", hash);
}

function parse(hash) {
  const found = { ...SINGLES, history: [], context: [], rules: [] };
  let entry = {};
  for (const [key, value] of new URLSearchParams(hash.slice(1))) {
    if (LISTS.has(key)) found[LISTS.get(key)].push((entry = { [key]: value }));
    else (Object.hasOwn(SINGLES, key) ? found : entry)[key] = value;
  }
  return found;
}

// For as long as the tab lasts. A browser may refuse storage.
export function remember(key, text) {
  try {
    if (text !== undefined) sessionStorage.setItem(`jagrank-${key}`, text);
    return sessionStorage.getItem(`jagrank-${key}`) ?? "";
  } catch {
    return "";
  }
}

addEventListener("hashchange", () => update(parse(location.hash), false));
