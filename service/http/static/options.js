// The folded panels for who asks, and for which versions answer.

import { $, clone, fill, option } from "./dom.js";
import { model } from "./model.js";
import { state, update } from "./state.js";

export function showOptions() {
  if (document.activeElement !== $("user")) $("user").value = state.user;
  fill($("context"), Object.entries(model.context), contextField);
  for (const field of $("context").querySelectorAll("input, select")) {
    if (field !== document.activeElement) field.value = state.context.find(({ context }) => context === field.name)?.is ?? "";
  }
  showVersions();
}

// A column of many numbers lists no values.
function contextField([name, values]) {
  const label = clone("context-field");
  const field = document.createElement(values.length ? "select" : "input");
  if (values.length) field.append(...[["", "unstated"], ...values.map((value) => [value, value])].map(option));
  field.name = label.firstElementChild.textContent = name;
  field.onchange = () => {
    const others = state.context.filter(({ context }) => context !== name);
    update({ context: field.value ? [...others, { context: name, is: field.value }] : others });
  };
  label.append(field);
  return label;
}

function showVersions() {
  const others = model.versions.filter((version) => version !== model.model_version).map(String);
  fill($("versus"), [["", "none"], ...others.map((version) => [version, `version ${version}`])], option);
  $("versus").value = others.includes(state.versus) ? state.versus : "";
  $("versus").parentElement.hidden = !others.length;
  $("lone").hidden = others.length > 0;
}

$("user").onchange = () => update({ user: $("user").value });
$("versus").onchange = () => update({ versus: $("versus").value });
