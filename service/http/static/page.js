// Search, build a history, and see its ranking. Ids and names only ever become text nodes.

import { watchMetrics } from "./charts.js";

const $ = (id) => document.getElementById(id);
const newest = new Map(); // for each view, the controller of its last request
let history = []; // { item, name, action }
let actions = []; // those that the model predicts
let searching = Promise.resolve();
let key = "";

async function call(path, { body, signal } = {}) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const reply = await fetch(path, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
  if (reply.ok) return reply.json();
  const { error = reply.statusText } = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(error), { status: reply.status });
}

function report(error) {
  if (error.status === 401) {
    $("unlock").hidden = false;
    $("key").focus();
    $("problem").textContent = key ? "The server refused that key." : "";
  } else {
    $("problem").textContent = error.status ? error.message : "The server does not answer.";
  }
}

// Cancels the view's request before, so that a slow reply never replaces a newer one.
async function load(show, path, body) {
  newest.get(show)?.abort();
  const { signal } = newest.set(show, new AbortController()).get(show);
  $("problem").textContent = "";
  try {
    show(await call(path, { body, signal }));
  } catch (error) {
    if (!signal.aborted) report(error);
  }
}

function row(template, { item, name }) {
  const element = $(template).content.firstElementChild.cloneNode(true);
  element.querySelector(".name").textContent = name ?? item;
  element.querySelector(".id").textContent = name ? item : "";
  return element;
}

function itemRow({ item, name }) {
  const element = row("item-row", { item, name });
  element.querySelector("button").onclick = () => {
    setHistory([...history, { item, name }]);
    $("history").scrollTop = $("history").scrollHeight;
  };
  return element;
}

function eventRow(event) {
  const element = row("event-row", event);
  const [select, remove] = element.querySelectorAll("select, button");
  select.append(new Option("unstated", ""), ...actions.map((action) => new Option(action, action)));
  select.value = event.action ?? "";
  select.hidden = !actions.length;
  select.setAttribute("aria-label", `Action on ${event.name ?? event.item}`);
  select.onchange = () => {
    event.action = select.value || undefined;
    rank();
  };
  remove.setAttribute("aria-label", `Remove ${event.name ?? event.item}`);
  remove.onclick = () => setHistory(history.filter((other) => other !== event));
  return element;
}

const controls = (list) => [...list.querySelectorAll("button, select:not([hidden])")];

// Keeps the keyboard's place.
function fill(list, rows) {
  const place = controls(list).indexOf(document.activeElement);
  list.replaceChildren(...rows);
  if (place >= 0) (controls(list)[place] ?? controls(list).at(-1) ?? $("search")).focus();
}

function showFound({ items, partial }) {
  fill($("found"), items.map(itemRow));
  const note = items.length ? "" : "No item matches.";
  $("found-note").textContent = partial ? "Rare items were not searched; a whole id finds any item." : note;
}

function showRanking({ items, history: { used, unknown, truncated } }) {
  const rows = items.map((ranked) => {
    const element = itemRow(ranked);
    element.querySelector(".score").textContent = ranked.score.toFixed(2);
    // Scores are logits, so this is the item's odds beside those of the best.
    element.style.setProperty("--share", `${100 * Math.exp(ranked.score - items[0].score)}%`);
    return element;
  });
  fill($("ranking"), rows);
  actions = Object.keys(items[0]?.actions ?? {});
  $("history-note").textContent = history.length
    ? `Oldest first. The model used ${used} of ${used + unknown + truncated}.`
    : "Pick an item to begin. With no history, the most popular items come first.";
}

function search() {
  searching = load(showFound, `v1/items?${new URLSearchParams({ q: $("search").value, limit: 9 })}`);
}

function rank() {
  const events = history.map(({ item, action }) => (action ? { item, action } : item));
  const body = { history: events, top_k: 10, exclude_seen: $("unseen").checked };
  $("request").textContent = `POST /v1/rank\n${JSON.stringify(body, null, 1).replace(/\n */g, " ")}`;
  load(showRanking, "v1/rank", body);
}

function setHistory(events) {
  history = events;
  fill($("history"), history.map(eventRow));
  rank();
}

// Shoppers who pick at random from what they are shown, one request at a time.
async function sendTraffic() {
  let seen = [];
  $("traffic").onchange = null;
  try {
    while ($("traffic").checked) {
      const { items } = await call("v1/rank", { body: { history: seen, top_k: 50 } });
      const picked = items[Math.floor(Math.random() * items.length)];
      seen = picked && Math.random() < 0.95 ? [...seen, picked.item] : [];
      await new Promise((resolve) => setTimeout(resolve, 100 * Math.random()));
    }
  } catch (error) {
    $("traffic").checked = false;
    report(error);
  }
  $("traffic").onchange = sendTraffic;
}

function refresh() {
  search();
  rank();
}

// A swap changes the ranking, and a server that is back may now give one.
function showVersion({ jagrank_model_version: version }) {
  const before = $("version").textContent;
  $("version").textContent = version === undefined ? "offline" : `model version ${version}`;
  if (before && version !== undefined && before !== $("version").textContent) refresh();
}

$("search").oninput = search;
$("unseen").onchange = rank;
$("traffic").onchange = sendTraffic;
$("clear").onclick = () => setHistory([]);
$("finder").onsubmit = async (event) => {
  event.preventDefault();
  await searching;
  $("found").querySelector("button")?.click();
  $("search").select();
};
$("unlock").onsubmit = (event) => {
  event.preventDefault();
  key = $("key").value.trim();
  $("key").value = "";
  $("unlock").hidden = true;
  $("search").focus();
  refresh();
};

refresh();
watchMetrics($("charts"), showVersion);
