// Finding items.

import { call } from "./api.js";
import { $, fill, say } from "./dom.js";
import { model, noteNames } from "./model.js";
import { itemRow, pick } from "./picking.js";
import { view } from "./problems.js";
import { update } from "./state.js";

const FEW = 9;
const MANY = 99; // the server gives 100, and the last only tells that there are more

export async function find(q, limit, signal) {
  const found = await call(`v1/items?${new URLSearchParams({ q, limit })}`, { signal });
  noteNames(found.items);
  return found;
}

export function search(limit = FEW) {
  const text = $("search").value;
  view($("find"), (signal) => find(text, limit + 1, signal), ({ items, partial }) => {
    const more = items.length > limit;
    fill($("found"), items.slice(0, limit), (entry) => itemRow(entry));
    say($("found-note"), note(text, items.length, more, partial));
    if (document.activeElement === $("more")) $("found").children[FEW]?.firstElementChild.focus();
    $("rerank").hidden = !(model.search && text.trim() && items.length);
    $("more").hidden = !more || limit === MANY;
  });
}

function note(text, count, more, partial) {
  if (more) return text.trim() ? "More items match; add a word to narrow them." : "These are the most popular.";
  if (partial) return "Rare items were not searched; a whole id finds any item.";
  return count > 2 ? `${count} items match.` : count ? "" : "No item matches.";
}

$("search").oninput = () => search();
$("more").onclick = () => search(MANY);
// Enter asks for itself, since the list may be of an earlier text, and more typing would cancel its request.
$("finder").onsubmit = (event) => {
  event.preventDefault();
  const text = $("search").value;
  $("search").select();
  if (text.trim()) pick(text, async (signal) => (await find(text, 1, signal)).items[0]?.item);
};
$("rerank").onclick = () => update({ like: "", query: $("search").value });
