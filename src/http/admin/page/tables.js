// The tables of resources, of replicas and of the hottest keys.

import { byId, count, dot, duration, element, failures, percent, showRows, size, total, update } from "./format.js";
import { whyMissed } from "./shapes.js";

/** @import { Counts, Figures, Resource, Status } from "./replies.js" */

const HITS = ["local", "redis", "bloom"];

/** @param {Status} status @param {Figures} figures */
export function showTables({ feed, local, resources, shapes, replicas = [], hot_keys }, figures) {
  showRows(
    byId("resources"),
    Object.entries(resources).map(([name, resource]) => {
      const { counts = {}, saved_seconds = null, streams = 0 } = figures.resources[name] ?? {};
      const [all, lists] = ["reads", "query_reads"].map((group) => hitsAndReads(counts, group));
      const worst = shapes.find((shape) => shape.resource === name && shape.misses > 0);
      return [
        name,
        condition(resource, resources, counts),
        hitRate(all[0] - lists[0], all[1] - lists[1]),
        hitRate(lists[0], lists[1]),
        saved_seconds ? duration(saved_seconds) : "–",
        worst ? whyMissed(worst) : "–",
        resource.clients.streams ? count(streams) : "–",
        resource.clients.queued_writes || resource.queued_writes ? count(resource.queued_writes) : "–",
      ];
    }),
  );
  update(
    byId("storage"),
    `Memory holds ${count(local.entries)} entries, in ${size(local.bytes)} of ${size(local.max_bytes)}. `,
    `The change log in Postgres takes ${size(feed.log_bytes)}.`,
  );
  byId("replica-card").hidden = replicas.length === 0;
  showRows(
    byId("replicas"),
    replicas.map(({ name, is_used, loads, reason }) => [
      name,
      is_used ? dot("green", "used") : dot("amber", "not used"),
      count(loads),
      reason ?? "–",
    ]),
  );
  showRows(
    byId("hot-keys"),
    hot_keys.map(({ resource, id, shape, recent_reads }) => {
      const bar = element("span", "bar");
      bar.style.width = `${(100 * recent_reads) / hot_keys[0].recent_reads}%`;
      return [shape ?? `/${resource}/${id}`, bar, count(recent_reads)];
    }),
  );
}

/** @param {Counts} counts @param {string} group */
const hitsAndReads = (counts, group) => [total(counts, group, (source) => HITS.includes(source)), total(counts, group)];

/** @param {number} hits @param {number} reads */
const hitRate = (hits, reads) => (reads > 0 ? `${percent(hits / reads)} of ${count(reads)}` : "–");

/** @param {Resource} resource @param {Status["resources"]} all @param {Counts} counts */
function condition({ served, clients, problem, embeds }, all, counts) {
  if (!served || clients.cached_reads === "unavailable") return dot("red", "503");
  if (clients.cached_reads === "stale") return dot("red", clients.other_reads === "stale" ? "stale" : "stale or 503");
  if (clients.other_reads !== "postgres") return dot("red", "cached only");
  if (clients.cached_reads === "postgres") return dot("amber", "uncached");
  if (clients.queued_writes === "unavailable") return dot("amber", "no queue");
  if (problem) return dot("amber", "has a fault");
  const broken = embeds.find((name) => all[name] && (!all[name].cached || all[name].breaker_open));
  if (broken) return dot("amber", `embeds ${broken}, which has a fault`);
  return failures(counts) > 0 ? dot("amber", `${count(failures(counts))} failed`) : dot("green", "cached");
}
