// What a click on an item does: it joins the history, or is stored as the user's event.

import { call } from "./api.js";
import { $, labelled } from "./dom.js";
import { model } from "./model.js";
import { persist, report } from "./problems.js";
import { state, update } from "./state.js";

const randomId = () => Math.random().toString(36).slice(2, 10);

// `shown()` gives the impression that the row is part of, if any.
export function itemRow(entry, shown = () => undefined) {
  const row = labelled("item-row", entry);
  const [add, like] = row.querySelectorAll("button");
  add.onclick = () => pick(entry.item, shown());
  like.ariaLabel = `Items like ${entry.name ?? entry.item}`;
  like.onclick = () => {
    update({ like: entry.item });
    $("ranking-title").focus();
  };
  return row;
}

export async function pick(item, shown) {
  if ($("record").checked && state.user) {
    const click = { user: state.user, id: `page-${randomId()}` }; // the id makes a retry safe
    await persist($("record"), () => store(item, shown, click));
    update({ like: "" });
  } else {
    update({ like: "", history: [...state.history, { item }] });
    $("history").scrollTop = $("history").scrollHeight;
  }
}

async function store(item, shown, click) {
  // By the counters' own clock: a click dated years after the log would fade every count at once.
  const { timestamp } = await call("v1/models/live");
  const stored = await storeAt(timestamp && timestamp + 1, item, shown, click);
  // Nothing that is dated before a user's erasure is stored, so their click takes the real time.
  if (!stored && timestamp) await storeAt(undefined, item, shown, click);
}

async function storeAt(timestamp, item, shown, click) {
  const dated = { ...click, timestamp };
  if (shown) await call("v1/impressions", { body: { impressions: [{ ...dated, ...shown }] } });
  const events = [{ ...dated, item, impression: shown && click.id }];
  return (await call("v1/events", { body: { events } })).stored;
}

// It is not part of the address, so that no link can make a visitor write to the store.
export function showRecording() {
  if (!state.user) $("record").checked = false;
  $("record-hint").hidden = !model.labels.length || $("record").checked;
  $("recording").hidden = !model.labels.length || !$("record").checked;
}

function record(on) {
  $("record").checked = on;
  report($("record"));
  update({ user: state.user || (on ? `guest-${randomId()}` : "") });
}

$("record").onchange = () => record($("record").checked);
$("start-recording").onclick = () => {
  $("who").open = true;
  record(true);
  $("ranking-title").focus();
};
