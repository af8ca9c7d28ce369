// Starts the page, and says when its parts are drawn again.

import { access, call } from "./api.js";
import { watchMetrics } from "./charts.js";
import { $, ignoreRepeats, say } from "./dom.js";
import { showHistory } from "./history.js";
import { describeModel, model } from "./model.js";
import { showOptions } from "./options.js";
import { showRecording } from "./picking.js";
import { report, view } from "./problems.js";
import { rank } from "./ranking.js";
import { showRules } from "./rules.js";
import { search } from "./search.js";
import { onChange, state, update } from "./state.js";
import { followTraffic } from "./traffic.js";

let last; // what the scrape before told

function show() {
  if (!model.model_version) return;
  for (const part of [showRecording, showOptions, showRules, showHistory, rank]) part();
}

function refresh() {
  view($("columns"), describeModel, (described) => {
    const arriving = !model.model_version && document.activeElement === document.body;
    if (arriving || $("unlock").contains(document.activeElement)) $("search").focus();
    $("unlock").hidden = true;
    Object.assign(model, described);
    search();
    followTraffic();
    update({});
  });
}

// A swap, a split or a server that is back may change everything; a stored event, a user's ranking.
function follow(samples, failure) {
  if (failure?.status === 429) return; // busy, and not away
  const splits = Object.keys(samples).filter((name) => name.startsWith("jagrank_version_share"));
  const now = { versions: [samples.jagrank_model_version, ...splits].join(), events: samples.jagrank_stored_events_total };
  report(document.body, failure);
  if (failure) say($("version"), "offline");
  else if (!model.model_version) say($("version"), `model version ${samples.jagrank_model_version}`);
  else followFolder();
  say($("rate"), clickRate(samples));
  if (last && !failure && now.versions !== last.versions) refresh();
  else if (last && !failure && now.events !== last.events && state.user && !$("results").ariaBusy) show();
  last = now;
}

async function followFolder() {
  const { versions } = await call("v1/models").catch(() => model);
  if (versions.join() !== model.versions.join()) refresh();
}

function clickRate(samples) {
  const total = (start) => Object.entries(samples).reduce((sum, [name, count]) => sum + count * name.startsWith(start), 0);
  const shown = total("jagrank_version_shown_total");
  const clicks = total(`jagrank_version_labels_total{label=${JSON.stringify(model.labels[0] ?? "other")}`);
  return shown ? `Click rate since the start: ${((100 * clicks) / shown).toFixed(1)}% of ${shown.toLocaleString("en")} shown` : "";
}

$("unlock").onsubmit = (event) => {
  event.preventDefault();
  access.key = $("key").value.trim();
  $("key").value = "";
  refresh();
};

// A link's choices are not to act unseen.
$("who").open = Boolean(state.user || state.context.length);
$("ruling").open = Boolean(state.rules.length);
$("comparison").open = Boolean(state.versus);

ignoreRepeats();
onChange(show);
refresh();
watchMetrics(follow);
