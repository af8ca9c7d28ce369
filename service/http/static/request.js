// From the user's choices to the bodies of rank requests, and from those to commands.

import { access } from "./api.js";
import { model } from "./model.js";
import { state } from "./state.js";

// A path and a body; or two whose bodies differ only in their version. `found` are the ids that a query finds.
export function rankCalls(found) {
  const searched = found && { search: state.query, candidates: found };
  const body = { ...(state.like ? { similar_to: state.like } : forHistory()), ...searched, top_k: 10, ...rules() };
  const versions = [model.model_version, Number(state.versus)];
  if (versions[0] === versions[1] || !model.versions.includes(versions[1])) return [["v1/rank", body]];
  return ["v1/rank", "v1/models/preview"].map((path, at) => [path, { ...body, model_version: versions[at] }]);
}

function forHistory() {
  const context = state.context.filter((entry) => Object.hasOwn(model.context, entry.context));
  return {
    user: state.user || undefined,
    history: state.history.map(({ item, action }) => (action ? { item, action } : item)),
    context: context.length ? Object.fromEntries(context.map((entry) => [entry.context, entry.is])) : undefined,
    exclude_seen: !state.seen,
    explore: state.explore ? 0.2 : undefined,
    explain: state.why ? true : undefined,
  };
}

function rules() {
  const ofKind = (...kinds) => state.rules.filter(({ rule }) => kinds.includes(rule));
  const [boosts, caps, groups] = [ofKind("boost"), ofKind("cap"), []];
  for (const rule of ofKind("only", "or")) {
    if (rule.rule === "or" || !groups.length) groups.push([]);
    groups.at(-1).push(rule);
  }
  const tightestLast = caps.toSorted((a, b) => b.most - a.most);
  return {
    ...(groups.length && { filter: groups.length > 1 ? { any: groups.map(filterOf) } : filterOf(groups[0]) }),
    ...(boosts.length && { boosts: boosts.map((rule) => ({ filter: filterOf([rule]), by: Number(rule.by) })) }),
    ...(caps.length && { max_per: Object.fromEntries(tightestLast.map(({ on, most }) => [on, Number(most)])) }),
  };
}

const place = (value) => (isNaN(value) ? Date.parse(value) : Number(value));

// All the rules must hold.
function filterOf(rules) {
  const filter = Object.create(null);
  for (const { on, test, value } of rules) {
    const tests = (filter[on] ??= Object.create(null));
    const list = { in: "all", not_in: "not_in" }[test];
    if (list) tests[list] = [...(tests[list] ?? []), value];
    else if (!(test in tests) || place(value) < place(tests[test]) === (test === "lte")) tests[test] = value;
  }
  return filter;
}

// With JSON's escapes for quotes and all but plain ASCII, nothing ends the shell's quoting or changes in a paste.
export function curl(path, body) {
  const escaped = (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const url = new URL(path, location.origin + location.pathname).href.replaceAll("'", "%27");
  const key = access.key ? ' -H "Authorization: Bearer $JAGRANK_API_KEY"' : "";
  return `curl '${url}'${key} -d '${JSON.stringify(body).replace(/[^ -~]|'/g, escaped)}'`;
}
