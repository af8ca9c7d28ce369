// Filters, boosts and caps.

import { call } from "./api.js";
import { $, clone, fill, option, say } from "./dom.js";
import { model } from "./model.js";
import { state, update } from "./state.js";

const form = $("new-rule");
const fields = form.elements;
let offered = { values: [] }; // of the attribute that is chosen

export function showRules() {
  fill($("rules"), state.rules, ruleRow, fields.rule);
  fill(fields.on, model.attributes, (name) => option([name, name]));
  form.hidden = !model.attributes.length;
  $("no-attributes").hidden = !form.hidden;
  if ($("ruling").open && !form.hidden) suggest();
}

function inWords({ rule, on, test, value, by, most }, at) {
  const condition = `${on} ${[...fields.test.options].find((one) => one.value === test)?.text ?? test} ${value}`;
  if (rule === "cap") return `At most ${most} for each ${on}`;
  if (rule === "boost") return `Add ${by} where ${condition}`;
  const follows = state.rules.slice(0, at).some((other) => ["only", "or"].includes(other.rule));
  return `${!follows ? "Only" : rule === "or" ? "Or" : "and"} where ${condition}`;
}

function ruleRow(rule, at) {
  const row = clone("rule-row");
  const [text, , remove] = row.children;
  text.textContent = inWords(rule, at);
  remove.ariaLabel = `Remove: ${text.textContent}`;
  remove.onclick = () => update({ rules: state.rules.toSpliced(at, 1) });
  if (["in", "not_in"].includes(rule.test)) pointOutIfUnknown(rule, row.querySelector(".note"));
  return row;
}

// A disabled field is neither checked nor sent.
function showFields() {
  for (const label of form.querySelectorAll("[data-for]")) {
    label.hidden = label.control.disabled = !label.dataset.for.split(" ").includes(fields.rule.value);
  }
}

// These two only help, so a refusal is passed over.
const help = (path, body) => call(path, { body }).catch(() => undefined);

async function pointOutIfUnknown({ on, value }, note) {
  const holders = await help("v1/rank", { filter: { [on]: value }, top_k: 1 });
  if (holders?.items.length === 0) say(note, "No item has this value");
}

async function suggest() {
  const name = fields.on.value;
  const found = await help(`v1/attributes?${new URLSearchParams({ name })}`);
  if (!found || name !== fields.on.value) return;
  offered = found;
  fill($("values"), found.values, (value) => option([value, value]));
  for (const one of fields.test.options) one.hidden = one.disabled = one.value.endsWith("te") && !found.ordered;
  if (fields.test.selectedOptions[0].disabled) fields.test.value = "in";
}

// A filter compares text exactly, so a value takes the catalogue's own spelling.
function spelled(typed) {
  const alike = offered.values.filter((value) => value.toLowerCase() === typed.trim().toLowerCase());
  return alike.includes(typed) ? typed : (alike[0] ?? typed.trim());
}

fields.rule.onchange = showFields;
fields.on.onchange = suggest;
$("ruling").ontoggle = showRules;
form.onsubmit = (event) => {
  event.preventDefault();
  const rule = Object.fromEntries(new FormData(form));
  fields.value.value = "";
  if (rule.value) rule.value = spelled(rule.value);
  const replaced = (other) => rule.rule === "cap" && other.rule === "cap" && other.on === rule.on;
  update({ rules: [...state.rules.filter((other) => !replaced(other)), rule] });
};
showFields();
