// Reads /status and /metrics once a second, while the page is visible, and draws them.

import { Chart } from "./chart.js";
import { duration, percent, rate } from "./format.js";
import { Interval, parse } from "./metrics.js";
import { showStatus, showUnreachable } from "./state.js";

const PERIOD_MS = 1000;
const TIMEOUT_MS = 5000;

const TIERS = [
  { name: "memory", tone: "blue", sources: ["local"], isSaving: true },
  { name: "Redis", tone: "violet", sources: ["redis"], isSaving: true },
  { name: "gate", tone: "green", sources: ["bloom"], isSaving: true },
  { name: "Postgres", tone: "amber", sources: ["postgres", "collapsed"] },
  { name: "stale", tone: "grey", sources: ["unverified", "fallback"] },
  { name: "failed", tone: "red", sources: ["unavailable"] },
];
const LOADS = [
  { name: "queries", tone: "amber", metric: "levee_origin_queries_total" },
  { name: "rows", tone: "blue", metric: "levee_origin_rows_total" },
  { name: "feed polls", tone: "grey", metric: "levee_feed_polls_total" },
];
const QUANTILES = [
  { name: "median", tone: "blue", share: 0.5 },
  { name: "99th percentile", tone: "violet", share: 0.99 },
];
const LAGS = [
  { name: "lag", tone: "green" },
  { name: "bound", tone: "red", isLimit: true },
];

const reads = new Chart("reads", TIERS, rate, true);
const origin = new Chart("origin", LOADS, rate);
const latency = new Chart("latency", QUANTILES, duration);
const lag = new Chart("lag", LAGS, duration);

/** @param {number[]} values */
const sum = (values) => values.reduce((a, b) => a + b, 0);

/** @param {number} at @param {Interval} interval @param {import("./state.js").Status} status */
function draw(at, interval, { feed }) {
  const tiers = TIERS.map(({ sources }) =>
    sum(sources.map((source) => interval.rate("levee_reads_total", `source="${source}"`))),
  );
  const [all, saved] = [sum(tiers), sum(tiers.filter((_, n) => TIERS[n].isSaving))];
  reads.add(at, tiers, rate(all), all > 0 ? `${percent(saved / all)} answered without Postgres` : "no reads");

  const loads = LOADS.map(({ metric }) => interval.rate(metric));
  origin.add(at, loads, rate(loads[0]), "queries to load rows");

  const times = QUANTILES.map(({ share }) => interval.quantile("levee_request_duration_seconds_bucket", share));
  latency.add(at, times, duration(times[1]), "99th percentile, inside Levee");

  lag.add(at, [feed.lag_seconds, feed.max_lag_seconds], duration(feed.lag_seconds), "since the cache was last checked");
}

/** Paths are relative, so that the page also works under a proxy's prefix. @param {string} path */
async function get(path) {
  const reply = await fetch(path, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!reply.ok) throw new Error(`/${path} answered ${reply.status}`);
  return reply.text();
}

/** @type {{ at: number, samples: import("./metrics.js").Samples } | undefined} */
let last;

async function refresh() {
  const [status, samples] = await Promise.all([get("status").then(JSON.parse), get("metrics").then(parse)]);
  const at = performance.now() / 1000;
  showStatus(status);
  if (last) draw(at, new Interval(last.samples, samples, at - last.at), status);
  last = { at, samples };
}

for (;;) {
  if (document.hidden) last = undefined;
  else await refresh().catch(showUnreachable);
  await new Promise((resolve) => setTimeout(resolve, PERIOD_MS));
}
