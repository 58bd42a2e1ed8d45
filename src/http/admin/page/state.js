// Shows /status: the verdict, its causes, the resources and the hottest keys.

import { byId, count, duration, element, size } from "./format.js";

/**
 * @typedef {{ up: boolean, problem: string | null }} Dependency
 * @typedef {{ served: boolean, cached: boolean, captured: boolean, breaker_open: boolean, gate: string,
 *   queued_writes: number, problem: string | null }} Resource
 * @typedef {object} Status
 * @property {string} version
 * @property {boolean} ready
 * @property {Dependency & { lag_seconds: number, max_lag_seconds: number, log_bytes: number }} feed
 * @property {Dependency} postgres
 * @property {Dependency | null} redis
 * @property {{ entries: number, bytes: number, max_bytes: number }} local
 * @property {{ problem: string | null }} upkeep
 * @property {{ problem: string | null }} reload
 * @property {Record<string, Resource>} resources
 * @property {{ resource: string, id: string, recent_reads: number }[]} hot_keys
 */

/** @param {Status} status */
export function showStatus(status) {
  const { feed, local } = status;
  const dependencies = Object.entries({ Feed: feed, Postgres: status.postgres, Redis: status.redis });
  const resources = Object.entries(status.resources);
  const upkeep = Object.entries({ Upkeep: status.upkeep, Reload: status.reload });
  const problems = [...dependencies, ...upkeep, ...resources].flatMap(([name, part]) =>
    part?.problem ? [`${name}: ${part.problem}`] : [],
  );

  document.body.className = "";
  showVerdict(verdict(status, problems.length > 0), problems);
  byId("version").textContent = status.version;
  byId("dependencies").replaceChildren(
    ...dependencies.map(([name, part]) => {
      if (!part) return dot("grey", `${name} not used`);
      return part.up ? dot("green", `${name} up`) : dot("red", `${name} down`);
    }),
  );
  byId("resources").replaceChildren(
    ...resources.map(([name, resource]) =>
      row(name, condition(resource), resource.gate, count(resource.queued_writes)),
    ),
  );
  byId("storage").textContent =
    `Memory holds ${count(local.entries)} entries, in ${size(local.bytes)} of ${size(local.max_bytes)}. ` +
    `The change log takes ${size(feed.log_bytes)}.`;
  byId("hot-keys").replaceChildren(
    ...status.hot_keys.map(({ resource, id, recent_reads }) => {
      const bar = element("span", "bar");
      bar.style.width = `${(100 * recent_reads) / status.hot_keys[0].recent_reads}%`;
      return row(`/${resource}/${id}`, bar, count(recent_reads));
    }),
  );
}

/** @param {unknown} error */
export function showUnreachable(error) {
  document.body.className = "outdated";
  showVerdict(["red", "Unreachable", "This instance does not answer. The figures are the last it gave."], [`${error}`]);
}

/** Tone, word and meaning. @param {Status} status @param {boolean} hasProblems */
function verdict({ ready, feed, resources }, hasProblems) {
  const caveat = Object.values(resources).every(({ captured }) => captured) ? "" : ", except where capture is off";
  const bound = `${duration(feed.max_lag_seconds)}${caveat}`;
  if (!ready) return ["amber", "Not ready", "This instance is starting or stopping."];
  if (!feed.up) return ["red", "Behind", "The cache cannot be checked. Reads go to Postgres, or are marked stale."];
  if (hasProblems) return ["amber", "Degraded", `Unmarked replies still reflect every commit older than ${bound}.`];
  return ["green", "Fresh", `Replies reflect every commit older than ${bound}.`];
}

/** @param {string[]} verdict @param {string[]} problems */
function showVerdict([tone, word, meaning], problems) {
  // A screen reader announces every change here, so an unchanged verdict is left alone.
  if (byId("meaning").textContent === meaning && byId("problems").textContent === problems.join("")) return;
  document.title = `${word} · Levee`;
  byId("health").className = tone;
  byId("verdict").textContent = word;
  byId("meaning").textContent = meaning;
  byId("problems").replaceChildren(...problems.map((problem) => element("li", "", problem)));
}

/** @param {Resource} resource */
function condition({ served, breaker_open, cached }) {
  if (!served) return dot("red", "refused");
  if (breaker_open) return dot("red", "breaker open");
  return cached ? dot("green", "cached") : dot("amber", "uncached");
}

/** @param {string} tone @param {string} text */
const dot = (tone, text) => element("span", `dot ${tone}`, text);

/** @param {(Node | string)[]} cells */
const row = (...cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)));
