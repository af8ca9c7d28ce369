// The ranking, or those of two versions side by side.

import { call } from "./api.js";
import { $, fill, say } from "./dom.js";
import { learnNames, model, nameOf, noteNames } from "./model.js";
import { itemRow } from "./picking.js";
import { view } from "./problems.js";
import { curl, rankCalls } from "./request.js";
import { find } from "./search.js";
import { state, update } from "./state.js";

const impressions = new Map(); // by list, what it shows
let [order, before] = [[], []]; // the first list's ids now, and before they last changed

const FOUND = 50; // how many of a query's matches are reranked
const LOADING_MS = 120_000; // a version that is not live must first be loaded

export function rank() {
  const aside = Boolean(state.like || state.query);
  [$("unseen").checked, $("why").checked, $("explore").checked] = [!state.seen, state.why, state.explore].map(Boolean);
  [$("switches").hidden, $("back").hidden] = [Boolean(state.like), !aside];
  view($("results"), load, ([body, replies]) => show(body, replies));
}

async function load(signal) {
  const found = model.search && state.query && !state.like ? await find(state.query, FOUND, signal) : undefined;
  const calls = rankCalls(found?.items.map(({ item }) => item));
  say($("request"), calls.map(([path, body]) => curl(path, body)).join("\n"));
  const timeoutMs = calls.length > 1 ? LOADING_MS : undefined;
  const replies = await Promise.all(calls.map(([path, body]) => call(path, { body, signal, timeoutMs })));
  const items = replies.flatMap((reply) => reply.items);
  noteNames(items);
  await learnNames([state.like, ...items.flatMap(({ because }) => because ?? [])], signal);
  return [calls[0][1], replies];
}

function show(body, [first, second]) {
  say($("version"), `model version ${first.model_version}`);
  const [like, ids] = [body.similar_to, first.items.map(({ item }) => item)];
  if (like) before = order = ids;
  else if (body.search) [order, before] = [ids, body.candidates];
  else if (JSON.stringify(ids) !== JSON.stringify(order)) [order, before] = [ids, order];
  // Marks help only where some of the list stayed.
  draw($("ranking"), body, first, second || !ids.some((item) => before.includes(item)) ? ids : before);
  draw($("rival"), body, second ?? { items: [] }, ids);
  $("columns").classList.toggle("comparing", Boolean(second));
  say($("ranking-version"), second ? `Version ${first.model_version}` : "");
  say($("rival-version"), second ? `Version ${second.model_version}` : "");
  say($("ranking-title"), like ? `Like ${nameOf(like) ?? like}` : body.search ? `Reranked: ${body.search}` : "What comes next");
  say($("ranking-note"), ids.length ? meaning(like, second) : "No item qualifies.");
  if (!like) say($("history-note"), usage(first.history));
}

function meaning(like, compared) {
  const amount = !model.labels.length && model.values[0];
  const predicted = amount ? `the log of the expected ${amount}` : `the logit of ${model.labels[0] ?? "being next"}`;
  const score = like ? "the cosine of the two items' vectors" : predicted;
  const marks = $("results").querySelector(".move:not(:empty)") && (compared ? "how the versions differ" : "what moved");
  return `A score is ${score}, plus any boost.${marks ? ` Marks show ${marks}.` : ""}`;
}

function usage({ used, unknown, truncated }) {
  const events = used + unknown + truncated;
  if (events) return `Oldest first. The model used ${used} of ${events}.`;
  const best = model.labels.length ? "the items that do well now" : "the most popular items";
  return `Pick an item to begin. With no history, ${best} come first.`;
}

function draw(list, body, { items, model_version }, earlier) {
  const ids = items.map(({ item }) => item);
  impressions.set(list, body.similar_to ? undefined : { items: ids, context: body.context, search: body.search, model_version });
  const entries = items.map(({ item, name, score, actions, because, signals, explored }, place) => ({
    item,
    name,
    score: score.toFixed(2),
    // Of logits, this is the item's odds beside those of the best.
    share: body.similar_to ? Math.max(0, score) : Math.exp(score - items[0].score),
    rise: earlier.includes(item) ? earlier.indexOf(item) - place : null,
    reason: [explored && "Explored", chance(actions), reason(because), largest(signals)].filter(Boolean).join(" · "),
  }));
  fill(list, entries, (entry) => rankedRow(entry, () => impressions.get(list)), $("ranking-title"));
}

function chance(actions) {
  const [label] = model.labels;
  return actions?.[label] !== undefined && `${label}: ${(100 * actions[label]).toFixed(1)}%`;
}

function reason(because) {
  if (!because) return "";
  const names = because.map((item) => nameOf(item) ?? item).join("; ");
  return names ? `Because of ${names}` : "No one item of the history lifts it";
}

// What the sources that matter most add to the score.
function largest(signals = {}) {
  const parts = Object.entries(signals).filter(([, added]) => Math.abs(added) >= 0.005);
  parts.sort(([, a], [, b]) => Math.abs(b) - Math.abs(a));
  return parts.slice(0, 3).map(([source, added]) => `${source} ${added > 0 ? "+" : ""}${added.toFixed(2)}`).join(", ");
}

function rankedRow({ score, share, rise, reason, ...entry }, shown) {
  const row = itemRow(entry, shown);
  const move = row.querySelector(".move");
  row.querySelector(".score").textContent = score;
  row.querySelector(".reason").textContent = reason;
  move.textContent = rise === null ? "new" : rise ? `${rise > 0 ? "▲" : "▼"}${Math.abs(rise)}` : "";
  move.classList.toggle("down", rise < 0);
  row.style.setProperty("--share", `${100 * share}%`);
  return row;
}

$("unseen").onchange = () => update({ seen: $("unseen").checked ? "" : "1" });
$("why").onchange = () => update({ why: $("why").checked ? "1" : "" });
$("explore").onchange = () => update({ explore: $("explore").checked ? "1" : "" });
$("back").onclick = () => {
  update(state.like ? { like: "" } : { query: "" });
  $("ranking-title").focus();
};
// Only a secure page has the clipboard's own interface, and a server on a LAN is none.
$("copy").onclick = () => {
  getSelection().selectAllChildren($("request"));
  document.execCommand("copy");
};
