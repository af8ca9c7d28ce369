// Picks that need the server. They are done in order, and are shown for as long as they wait.

import { $, fill } from "./dom.js";
import { persist, report } from "./problems.js";

let waiting = [];
let stop = new AbortController();

export const isWaiting = () => waiting.length > 0;

// `task(signal)` is tried until the server answers. `done` gets its result.
export function enqueue(label, task, done) {
  const [entry, { signal }, before] = [{ label }, stop, waiting.at(-1)?.finished];
  entry.finished = (async () => {
    await before;
    const result = await persist($("waiting"), task, signal);
    if (signal.aborted) return;
    waiting = waiting.filter((other) => other !== entry);
    draw();
    if (result) done(result);
  })();
  waiting.push(entry);
  draw();
}

export function dropWaiting() {
  stop.abort();
  [waiting, stop] = [[], new AbortController()];
  report($("waiting"));
  draw();
}

function draw() {
  const row = (label) => Object.assign(document.createElement("li"), { textContent: `Waiting: ${label}` });
  fill($("waiting"), waiting.map(({ label }) => label), row);
}
