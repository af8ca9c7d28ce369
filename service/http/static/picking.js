// What a click on an item does: it joins the history, or is stored as the user's event.

import { call } from "./api.js";
import { $, labelled, say } from "./dom.js";
import { model } from "./model.js";
import { remember, state, update } from "./state.js";
import { enqueue, isWaiting } from "./waiting.js";

const randomId = () => Math.random().toString(36).slice(2, 10);
// Whose clicks are stored. It is not part of the address, so that no link can make a visitor write to the store.
let recorded = remember("recorded");

// `shown()` gives the impression that the row is part of, if any.
export function itemRow(entry, shown = () => undefined) {
  const row = labelled("item-row", entry);
  const [add, like] = row.querySelectorAll("button");
  add.onclick = () => pick(entry.name ?? entry.item, entry.item, shown());
  like.ariaLabel = `Items like ${entry.name ?? entry.item}`;
  like.onclick = () => {
    update({ like: entry.item });
    $("ranking-title").focus();
  };
  return row;
}

// `item` is an id, or a function that asks the server for one.
export function pick(label, item, shown) {
  const find = typeof item === "function" ? item : async () => item;
  const click = { user: recorded, id: `page-${randomId()}` }; // the id makes a retry safe
  const storing = async (signal) => store(await find(signal), shown, click, signal);
  if (recorded) enqueue(`${label}, for ${recorded}`, storing, () => update({ like: "" }));
  else if (find === item || isWaiting()) enqueue(label, find, add);
  else add(item);
}

function add(item) {
  update({ like: "", history: [...state.history, { item }] });
  $("history").scrollTop = $("history").scrollHeight;
}

async function store(item, shown, click, signal) {
  if (!item) return;
  if (shown) await call("v1/impressions", { body: { impressions: [{ ...click, ...shown }] }, signal });
  return call("v1/events", { body: { events: [{ ...click, item, impression: shown && click.id }] }, signal });
}

export function showRecording() {
  if (recorded !== state.user) remember("recorded", (recorded = ""));
  $("record").checked = Boolean(recorded);
  $("record-hint").hidden = !model.labels.length || Boolean(recorded);
  const others = model.labels.length ? " The ranking's other items count as shown and passed over." : "";
  const off = state.user ? `Your clicks are not stored as ${state.user}'s.` : "";
  say($("recording"), recorded ? `Your clicks are stored as ${recorded}'s.${others}` : off);
}

function record(on) {
  const user = state.user || (on ? `guest-${randomId()}` : "");
  recorded = on ? user : "";
  remember("recorded", recorded);
  update({ user });
}

$("record").onchange = () => record($("record").checked);
$("start-recording").onclick = () => {
  $("who").open = true;
  record(true);
  $("ranking-title").focus();
};
