// Turns two readings of /metrics into what happened between them.

/** @typedef {Map<string, number>} Samples Each series, spelled as in the exposition, and its value. */

/** @param {string} text @returns {Samples} */
export function parse(text) {
  const samples = new Map();
  for (const line of text.split("\n")) {
    const space = line.lastIndexOf(" ");
    if (space > 0 && !line.startsWith("#")) samples.set(line.slice(0, space), Number(line.slice(space + 1)));
  }
  return samples;
}

export class Interval {
  /** @type {[string, number][]} */
  #rates;

  /** @param {Samples} before @param {Samples} after @param {number} seconds */
  constructor(before, after, seconds) {
    const start = "process_start_time_seconds";
    const base = before.get(start) === after.get(start) ? before : new Map();
    this.#rates = [...after].map(([series, value]) => [series, Math.max(0, value - (base.get(series) ?? 0)) / seconds]);
  }

  /** A counter's rate, summed over the series that have `label`. @param {string} name */
  rate(name, label = "") {
    return this.#named(name).reduce((sum, [series, rate]) => (series.includes(label) ? sum + rate : sum), 0);
  }

  /**
   * Interpolated within its bucket, as Prometheus does. NaN if nothing was observed.
   * @param {string} name
   * @param {number} share
   */
  quantile(name, share) {
    const limits = new Set(this.#named(name).map(([series]) => /le="([\d.e-]+)"/.exec(series)?.[1]));
    const rank = share * this.rate(name, 'le="+Inf"');
    if (rank === 0) return Number.NaN;
    let [lower, below] = [0, 0];
    for (const limit of limits) {
      if (limit === undefined) continue;
      const within = this.rate(name, `le="${limit}"`);
      if (within >= rank) return lower + ((Number(limit) - lower) * (rank - below)) / (within - below);
      [lower, below] = [Number(limit), within];
    }
    return lower;
  }

  /** @param {string} name */
  #named(name) {
    return this.#rates.filter(([series]) => series === name || series.startsWith(`${name}{`));
  }
}
