// Live charts, from the text that Prometheus scrapes.

const POINTS = 60;
const POLL_MS = 1000;
const LATENCY_BUCKET = /^jagrank_request_seconds_bucket\{le="(.+)"\}$/;

// `read` gets the newest samples, and their growth since the scrape before. NaN leaves a gap.
const CHARTS = [
  { id: "qps", title: "Rankings a second", unit: "", read: (now) => now.jagrank_qps },
  { id: "latency", title: "Latency, p95", unit: " ms", read: (_, grown) => 1000 * quantile(0.95, grown) },
  { id: "memory", title: "Resident memory", unit: " MiB", read: (now) => now['jagrank_memory_bytes{kind="resident"}'] / 2 ** 20 },
  { id: "cache", title: "Cache hits", unit: "%", top: 100, read: (_, grown) => 100 * hitRate(grown) },
];

function hitRate(samples) {
  const hits = samples.jagrank_embedding_cache_hits_total;
  return hits / (hits + samples.jagrank_embedding_cache_misses_total);
}

// Interpolates within a bucket, as Prometheus's histogram_quantile does.
export function quantile(share, samples) {
  const wanted = share * samples.jagrank_request_seconds_count;
  let [floor, below] = [0, 0];
  for (const [name, count] of Object.entries(samples)) {
    const bound = name.match(LATENCY_BUCKET)?.[1];
    if (bound === undefined) continue;
    if (bound === "+Inf") return floor;
    if (count >= wanted) return floor + ((bound - floor) * (wanted - below)) / (count - below);
    [floor, below] = [Number(bound), count];
  }
  return NaN;
}

async function scrape() {
  try {
    const reply = await fetch("metrics", { signal: AbortSignal.timeout(5 * POLL_MS) });
    const lines = (await reply.text()).matchAll(/^(jagrank_\S+) (\S+)$/gm);
    return Object.fromEntries(Array.from(lines, ([, name, value]) => [name, Number(value)]));
  } catch {
    return {};
  }
}

// A counter that fell belongs to a restarted server, and its growth is unknown.
function growth(now, before) {
  const since = ([name, value]) => [name, value >= before[name] ? value - before[name] : NaN];
  return Object.fromEntries(Object.entries(now).map(since));
}

function draw({ figure, values, unit, top }) {
  const known = values.filter(Number.isFinite);
  const ceiling = top ?? (1.15 * Math.max(0, ...known) || 1);
  const runs = [[]];
  values.forEach((value, index) => {
    if (Number.isFinite(value)) runs.at(-1).push([(100 * index) / (POINTS - 1), 100 - (100 * value) / ceiling]);
    else runs.push([]);
  });
  const drawn = runs.filter((run) => run.length);
  const line = (run) => `M${run[0]}L${run.join(" ")}`;
  const area = (run) => `${line(run)}V100H${run[0][0]}Z`;
  figure.querySelector(".line").setAttribute("d", drawn.map(line).join(""));
  figure.querySelector(".area").setAttribute("d", drawn.map(area).join(""));
  const newest = known.at(-1)?.toLocaleString("en", { maximumSignificantDigits: 3 });
  figure.querySelector("strong").textContent = newest === undefined ? "–" : newest + unit;
}

// Never returns. `onScrape` gets each scrape's samples, which are empty while the server is away.
export async function watchMetrics(container, onScrape) {
  const charts = CHARTS.map((chart) => {
    const figure = document.getElementById("chart").content.firstElementChild.cloneNode(true);
    figure.id = chart.id;
    figure.querySelector(".note").textContent = chart.title;
    container.append(figure);
    return { ...chart, figure, values: Array(POINTS).fill(NaN) };
  });
  let before = {};
  while (true) {
    const now = await scrape();
    const grown = growth(now, before);
    for (const chart of charts) {
      chart.values = [...chart.values.slice(1), chart.read(now, grown)];
      draw(chart);
    }
    onScrape(now);
    before = now;
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}
