// A headline figure over the last minute of a few series.

import { byId, dot, element, update } from "./format.js";

const SPAN_SECONDS = 60;
/** Readings further apart than this are not joined: the gateway was paused. */
const GAP_SECONDS = 5;

/** @typedef {{ name: string, tone: string, isLimit?: boolean }} Series */
/** @typedef {{ ago: number, values: number[] }} Reading */

export class Chart {
  #figure = element("p", "figure", element("b", "", "–"));
  #top = element("span", "", "\u00a0");
  #plot = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });
  #legend = element("p", "legend");

  /** @param {string} id @param {Series[]} series @param {(value: number) => string} format */
  constructor(id, series, format, isStacked = false) {
    this.series = series;
    this.format = format;
    this.isStacked = isStacked;
    const time = element("p", "axis", element("span", "", `${SPAN_SECONDS} s ago`), element("span", "", "now"));
    byId(id).append(this.#figure, element("p", "axis", this.#top), this.#plot, time, this.#legend);
  }

  /** @param {string} figure @param {string} caption */
  headline(figure, caption) {
    update(this.#figure, element("b", "", figure), " ", element("small", "", caption));
  }

  /** @param {Reading[]} readings The oldest first. @param {string[]} figures One for each series. */
  draw(readings, figures) {
    update(this.#legend, ...this.series.map(({ name, tone }, n) => dot(tone, `${name} ${figures[n]}`)));
    /** @type {(reading: Reading, n: number) => number} */
    const height = ({ values }, n) => (this.isStacked ? values.slice(0, n + 1).reduce((a, b) => a + b, 0) : values[n]);
    const heights = readings.flatMap((reading) => this.series.map((_, n) => height(reading, n) || 0));
    const top = roundUp(Math.max(...heights) || 1);
    /** @type {(reading: Reading, n: number) => string} */
    const point = (reading, n) =>
      `${Math.max(0, 100 - (100 * reading.ago) / SPAN_SECONDS)},${100 - (100 * height(reading, n)) / top}`;

    const paths = this.series.map(({ tone, isLimit }, n) => {
      const shapes = runs(readings, n).map((run) => {
        const underside = this.isStacked ? run.map((reading) => point(reading, n - 1)).reverse() : [];
        return `M${[...run.map((reading) => point(reading, n)), ...underside].join(" ")}`;
      });
      const kind = this.isStacked ? "area" : isLimit ? "limit" : "line";
      return svg("path", { class: `${kind} ${tone}`, d: shapes.join("") });
    });
    // A reading with no neighbour makes no line.
    const points = this.series.map(({ tone }, n) => {
      const alone = runs(readings, n).filter((run) => run.length === 1 && !this.isStacked);
      return svg("path", {
        class: `point ${tone}`,
        d: alone.map(([reading]) => `M${point(reading, n)}h0.01`).join(""),
      });
    });
    this.#plot.replaceChildren(svg("path", { class: "grid", d: "M0,0H100M0,50H100M0,100H100" }), ...paths, ...points);
    update(this.#top, this.format(top));
  }
}

/** The unbroken stretches of one series. @param {Reading[]} readings @param {number} n */
function runs(readings, n) {
  /** @type {Reading[][]} */
  const found = [[]];
  for (const [index, reading] of readings.entries()) {
    const isKnown = !Number.isNaN(reading.values[n]);
    if (!isKnown || (index > 0 && readings[index - 1].ago - reading.ago > GAP_SECONDS)) found.push([]);
    if (isKnown) found[found.length - 1].push(reading);
  }
  return found.filter((run) => run.length > 0);
}

/** The next round number above `value`, to top an axis. @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1.2, 1.5, 2, 3, 4, 6, 8].find((step) => step * unit > value) ?? 10);
}

/** @param {string} tag @param {Record<string, string>} attributes */
function svg(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}
