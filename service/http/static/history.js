// The history: a user's stored events, and then those chosen on the page.

import { call } from "./api.js";
import { $, fill, labelled, option, say } from "./dom.js";
import { learnNames, model, nameOf } from "./model.js";
import { view } from "./problems.js";
import { state, update } from "./state.js";
import { dropWaiting, enqueue } from "./waiting.js";

const STORED_SHOWN = 100;

export function showHistory() {
  drawChosen();
  view($("stored"), load, (events) => {
    drawChosen(); // now with the names of a link's items
    const newest = events.slice(-STORED_SHOWN).map((event) => ({ ...event, user: state.user, name: nameOf(event.item) }));
    fill($("stored"), newest, storedRow);
    const part = events.length > STORED_SHOWN ? `; these are the newest ${STORED_SHOWN}` : "";
    const count = `${events.length.toLocaleString("en")} stored event${events.length === 1 ? "" : "s"}`;
    say($("stored-note"), state.user && `${state.user} has ${count}${part}.`);
  });
}

const eventsOf = (user) => `v1/users/${encodeURIComponent(user)}/events`;

async function load(signal) {
  const { events } = state.user ? await call(eventsOf(state.user), { signal }) : { events: [] };
  await learnNames([...events.slice(-STORED_SHOWN), ...state.history].map(({ item }) => item), signal);
  return events;
}

function storedRow(event) {
  const row = labelled("stored-row", event);
  row.querySelector(".badge").textContent = event.action ?? "stored";
  const [remove, name] = [row.querySelector(".remove"), event.name ?? event.item];
  const path = `${eventsOf(event.user)}?${new URLSearchParams({ id: event.id })}`;
  remove.hidden = !event.id; // only an id names one event
  remove.ariaLabel = `Delete ${name} from the store`;
  remove.onclick = () => enqueue(`deleting ${name}`, (signal) => call(path, { method: "DELETE", signal }), () => update({}));
  return row;
}

// Ratings by value, and then words by the alphabet.
export const inOrder = (actions) => actions.toSorted((a, b) => isNaN(a) - isNaN(b) || a - b || a.localeCompare(b));

const inWords = (action) => (model.dislikes.includes(action) ? `${action} (dislike)` : action);

function drawChosen() {
  const actions = model.actions.length > 1 ? inOrder(model.actions) : [];
  fill($("history"), state.history.map(({ item }) => ({ item, name: nameOf(item), actions })), chosenRow);
  // Apart from the rows, so that a menu outlives its own change.
  $("history").querySelectorAll("select").forEach((menu, at) => (menu.value = state.history[at].action ?? ""));
}

function chosenRow({ item, name, actions }, at) {
  const row = labelled("event-row", { item, name });
  const [menu, remove] = row.querySelectorAll("select, button");
  menu.append(...[["", "unstated"], ...actions.map((action) => [action, inWords(action)])].map(option));
  menu.hidden = !actions.length;
  menu.ariaLabel = `Action on ${name ?? item}`;
  menu.onchange = () => update({ history: state.history.with(at, { item, action: menu.value }) });
  remove.ariaLabel = `Remove ${name ?? item}`;
  remove.onclick = () => update({ history: state.history.toSpliced(at, 1) });
  return row;
}

$("clear").onclick = () => {
  dropWaiting();
  update({ history: [], like: "" });
};
