// The shapes of read that miss most and that cost Postgres most, each with its cause.

import { byId, count, duration, element, showRows } from "./format.js";

/** @import { Cause, Shape, Status } from "./replies.js" */

const MOST_ROWS = 6;
/** A lesser cause is shown if it has this share of the main one's count. */
const NOTABLE = 0.25;

/** @param {Status} status */
export function showShapes({ shapes }) {
  const missed = shapes.filter((shape) => shape.misses > 0).slice(0, MOST_ROWS);
  const costly = [...shapes].sort((one, other) => other.postgres_seconds - one.postgres_seconds).slice(0, MOST_ROWS);
  showRows(
    byId("most-missed"),
    missed.map((shape) => [name(shape), count(shape.misses), whyMissed(shape)]),
  );
  showRows(
    byId("costliest"),
    costly.map((shape) => [name(shape), duration(shape.postgres_seconds), inWords(shape.causes)]),
  );
}

/** @param {Shape} shape */
export const whyMissed = ({ causes }) => inWords(causes.filter((cause) => cause.is_miss));

/** @param {Shape} shape */
const name = ({ shape }) => element("code", "", shape);

/** @param {Cause[]} causes The most common first. */
function inWords(causes) {
  const notable = causes.filter((cause) => cause.count >= NOTABLE * causes[0].count);
  const lines = notable.map((it) => (notable.length > 1 ? `${count(it.count)} × ${it.detail}` : it.detail));
  return element("div", "", ...lines.map((line) => element("p", "", line)));
}
