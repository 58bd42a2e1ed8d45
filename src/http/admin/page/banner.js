// The banner: a verdict, what clients get, and the cause of each fault.

import { byId, dot, duration, element, failures, update } from "./format.js";

/** @import { Clients, Figures, Status } from "./replies.js" */

/** @type {Record<keyof Clients, string>} */
const REQUESTS = {
  cached_reads: "Reads of what is cached",
  other_reads: "Other reads",
  writes: "Writes",
  queued_writes: "Write-behind writes",
  streams: "Live streams",
};
const KINDS = /** @type {(keyof Clients)[]} */ (Object.keys(REQUESTS));

/** @type {Record<string, string>} */
const ANSWERS = {
  cache: "are fresh, from the cache",
  postgres: "are fresh, from Postgres",
  stale: "are marked stale",
  unavailable: "get a 503",
  applied: "are applied",
  queued: "are queued and applied",
  waiting: "are queued, and wait",
  live: "are up to date",
};

let hadProblems = false;
/** Requests that failed before this moment belong to a fault that the banner has named, and that is over. */
let explainedUntil = Number.NEGATIVE_INFINITY;

/** @param {Status} status @param {Figures} figures */
export function showBanner(status, figures) {
  const problems = causes(status);
  if (problems.length > 0 || hadProblems) explainedUntil = performance.now();
  hadProblems = problems.length > 0;
  if (!hadProblems) problems.push(...unexplainedFailures(figures));
  document.body.className = "";
  show(verdict(status, problems.length > 0), answers(status), problems);
  update(byId("version"), `${status.version} · settings ${status.config_hash}`);
  const parts = Object.entries({ "Change feed": status.feed, Postgres: status.postgres, Redis: status.redis });
  update(
    byId("dependencies"),
    ...parts.map(([name, part]) => {
      if (!part) return dot("grey", `${name} not used`);
      if (!part.up) return dot("red", `${name} down`);
      return part.problem ? dot("amber", `${name} limited`) : dot("green", `${name} up`);
    }),
  );
}

/** They count for a minute, or at low traffic nobody would see them. @param {Figures} figures */
function unexplainedFailures({ steps, resources }) {
  const span = (performance.now() - explainedUntil) / 1000;
  if (!steps.some((step) => step.seconds_ago + step.seconds < span && failures(step.counts) > 0)) return [];
  const names = Object.keys(resources).filter((name) => failures(resources[name]?.counts ?? {}) > 0);
  const requests = names.length > 0 ? `Requests for ${names.join(", ")}` : "Requests";
  return [`${requests} are failing: some got a 503 in the last minute. The code in each reply says why.`];
}

export function showUnreachable() {
  document.body.className = "outdated";
  byId("dependencies").replaceChildren();
  const meaning = "This gateway does not answer. It has stopped, or the network to it is down.";
  show(["red", "Unreachable", `${meaning} The figures below are the last that it gave.`], [], []);
}

/** Tone, word and meaning. @param {Status} status @param {boolean} hasProblems */
function verdict({ ready, clients, feed, postgres, resources }, hasProblems) {
  const caveat = Object.values(resources).every(({ captured }) => captured) ? "" : ", except where capture is off";
  const promise = `every change committed more than ${duration(feed.max_lag_seconds)} ago${caveat}.`;
  if (!ready) return ["amber", "Not ready", "This gateway is starting or stopping."];
  if (postgres.problem)
    return ["red", "Outage", "Levee cannot use Postgres, so it cannot confirm that any reply is fresh."];
  if (clients.cached_reads !== "cache") return ["amber", "Uncached", `Replies still show ${promise}`];
  if (hasProblems) return ["amber", "Degraded", `Replies that are not marked stale still show ${promise}`];
  return ["green", "Fresh", `Replies show ${promise}`];
}

/** What clients get, and then the resources for which that differs. @param {Status} status */
function answers({ clients, resources }) {
  /** @type {(of: Clients, kind: keyof Clients) => string} */
  const sentence = (of, kind) => `${REQUESTS[kind]} ${ANSWERS[of[kind] ?? ""]}.`;
  const lines = KINDS.filter((kind) => clients[kind]).map((kind) => sentence(clients, kind));
  for (const [name, { clients: own, has_fallback }] of Object.entries(resources)) {
    const differing = KINDS.filter((kind) => own[kind] && own[kind] !== clients[kind]);
    const notes = differing.map((kind) => sentence(own, kind));
    if (has_fallback && own.other_reads === "unavailable") notes.push("A row gets the fallback in place of a 503.");
    if (notes.length > 0) lines.push(`Different for ${name}: ${notes.join(" ")}`);
  }
  return lines;
}

/** @param {Status} status */
function causes({ postgres, redis, feed, upkeep, reload, resources }) {
  /** @type {[string, string | null | undefined][]} */
  const all = [
    [postgres.up ? "Postgres takes no writes" : "Postgres is down", postgres.problem],
    [redis?.up ? "Redis takes no writes" : "Redis is down", redis?.problem],
    // While Postgres is away, the failures of the work that needs it add nothing.
    ["Levee cannot see changes", postgres.problem ? null : feed.problem],
    ["Upkeep of the change log fails", postgres.problem ? null : upkeep.problem],
    ["The last reload changed nothing", reload.problem],
  ];
  for (const [name, { problem }] of Object.entries(resources)) all.push([name, problem]);
  return all.flatMap(([subject, cause]) => (cause ? [`${subject}: ${cause}`] : []));
}

let shown = "";

/** @param {string[]} verdict @param {string[]} answers @param {string[]} problems */
function show([tone, word, meaning], answers, problems) {
  // A screen reader announces every change here, so an unchanged banner is left alone.
  const text = JSON.stringify([word, meaning, answers, problems]);
  if (text === shown) return;
  shown = text;
  document.title = `${word} · Levee`;
  byId("health").className = tone;
  byId("verdict").textContent = word;
  byId("meaning").textContent = meaning;
  byId("clients").replaceChildren(...answers.map((answer) => element("li", "", answer)));
  byId("problems").replaceChildren(...problems.map((problem) => element("li", "", problem)));
}
