// What the page has learned of the served model: what it takes, and its items' names.

import { call } from "./api.js";

// The replies of /v1/models and /v1/models/live in one. It has no `model_version` until they come.
export const model = { versions: [], shares: {}, actions: [], dislikes: [], labels: [], values: [], context: {}, attributes: [] };
const names = new Map();

export async function describeModel(signal) {
  const replies = await Promise.all(["v1/models", "v1/models/live"].map((path) => call(path, { signal })));
  return Object.assign({ shares: {} }, ...replies);
}

export const nameOf = (item) => names.get(item);

export function noteNames(items) {
  for (const { item, name } of items) names.set(item, name);
}

// A ranking of them names any number of items in one call, and needs no access to stored data.
export async function learnNames(ids, signal) {
  const candidates = [...new Set(ids)].filter((item) => item && !names.has(item));
  if (!candidates.length) return;
  const { items } = await call("v1/rank", { body: { candidates }, signal });
  noteNames([...candidates.map((item) => ({ item })), ...items]);
}
