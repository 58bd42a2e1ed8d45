// Carries all watches with the same credentials on one `POST /_live`, and opens it again whenever it is lost.

/** @import { Problem } from "./index.js" */
/** @import { Watch } from "./watch.js" */
/** @typedef {{id?: string, json: string}} Value */
/** @typedef {{wanted: object, value?: Value, watches: Watch[]}} Item The watches of one read. */
/** @typedef {{controller: AbortController, heardAt: number, unheard: Set<Item>}} Connection */

/** Levee says `alive` every second. With two ticks, this stays under three seconds. */
export const SILENCE_MS = 2400;
export const SILENT = { code: "unreachable", message: "Levee does not answer" };
const PAUSED = { code: "paused", message: "the page was hidden" };
const PAGE_EVENTS = ["pagehide", "pageshow"];
const TICK_MS = 200;
/** A connection is given up only after this silence. A new one would make a slow gateway or network slower still. */
const DEAD_MS = 8000;
/** Watches that start or stop within this time cost one request. */
const GATHER_MS = 10;
const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 8000;

/** The streams of one client, and the one timer of its watches. */
export class Streams {
  /** @type {Map<string, Stream>} */
  #streams = new Map();
  /** @type {Set<Watch>} */
  #watches = new Set();
  /** @type {ReturnType<typeof setInterval> | undefined} */
  #ticker;
  #url;
  #send;
  #isPaused;
  #isPageLeft = false;

  /** A page that is kept for the Back button runs no timers, and would hold its connections. @param {Event} event */
  #followPage = ({ type }) => {
    this.#isPageLeft = type === "pagehide";
    this.#tick();
  };

  /** @param {string} gateway @param {typeof fetch} send @param {() => boolean} isPaused */
  constructor(gateway, send, isPaused) {
    this.#isPaused = () => this.#isPageLeft || isPaused();
    this.#url = `${gateway}/_live`;
    this.#send = send;
  }

  /** @param {Watch} watch */
  add(watch) {
    this.#watches.add(watch);
    if (this.#watches.size > 1) return;
    this.#ticker = setInterval(() => this.#tick(), TICK_MS);
    for (const type of PAGE_EVENTS) globalThis.addEventListener?.(type, this.#followPage);
  }

  #tick() {
    const now = performance.now();
    for (const each of [...this.#watches, ...this.#streams.values()]) each.tick(now);
  }

  /** @param {Watch} watch */
  remove(watch) {
    this.#watches.delete(watch);
    if (this.#watches.size > 0) return;
    clearInterval(this.#ticker);
    for (const type of PAGE_EVENTS) globalThis.removeEventListener?.(type, this.#followPage);
    this.#isPageLeft = false;
  }

  /** @param {Watch} watch @param {string} credentials @param {Headers} given */
  join(watch, credentials, given) {
    let stream = this.#streams.get(credentials);
    if (!stream) {
      const headers = new Headers([...given, ["Accept", "text/event-stream"], ["Content-Type", "application/json"]]);
      stream = new Stream(
        (body, signal) => this.#send(this.#url, { method: "POST", headers, body, signal, cache: "no-store" }),
        () => this.#streams.delete(credentials),
        this.#isPaused,
      );
      this.#streams.set(credentials, stream);
    }
    stream.join(watch);
    return stream;
  }
}

export class Stream {
  /** @type {Set<Watch>} */
  #watches = new Set();
  /** @type {Connection | undefined} */
  #connection;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #opening;
  #opensAt = Infinity;
  /** Whether the connection carries other watches than those that are wanted. */
  #isOutdated = false;
  #failures = 0;
  #post;
  #onEmpty;
  #isPaused;

  /**
   * @param {(body: string, signal: AbortSignal) => Promise<Response>} post
   * @param {() => void} onEmpty @param {() => boolean} isPaused
   */
  constructor(post, onEmpty, isPaused) {
    this.#isPaused = isPaused;
    this.#post = post;
    this.#onEmpty = onEmpty;
  }

  /** @param {Watch} watch */
  join(watch) {
    this.#watches.add(watch);
    this.#isOutdated = true;
    this.#renew();
  }

  /** @param {Watch} watch */
  leave(watch) {
    const wasCarried = this.#watches.delete(watch);
    if (this.#watches.size === 0) {
      this.#close();
      this.#onEmpty();
    } else if (wasCarried) {
      this.#isOutdated = true;
      this.#renew();
    }
  }

  /** @param {number} now */
  tick(now) {
    const connection = this.#connection;
    if (connection && now - connection.heardAt > DEAD_MS) connection.controller.abort();
    if (this.#isPaused()) {
      this.#close();
      this.#isOutdated = true;
      for (const watch of this.#watches) watch.doubt(PAUSED);
    }
    this.#renew();
  }

  #close() {
    clearTimeout(this.#opening);
    this.#opensAt = Infinity;
    this.#connection?.controller.abort();
    this.#connection = undefined;
  }

  /** A connection first gets to deliver its values, or a page that keeps adding watches would never see one. */
  #renew() {
    const mustWait = this.#connection ? this.#connection.unheard.size > 0 : this.#opensAt < Infinity;
    if (this.#isOutdated && !mustWait && !this.#isPaused()) this.#openIn(GATHER_MS);
  }

  /** @param {number} delay */
  #openIn(delay) {
    const at = performance.now() + delay;
    if (at >= this.#opensAt) return;
    clearTimeout(this.#opening);
    this.#opensAt = at;
    this.#opening = setTimeout(() => this.#open(), delay);
  }

  /** The jitter keeps the pages of a gateway that has stopped from all coming back at once. */
  #retry(atLeast = 0) {
    if (this.#opensAt < Infinity || this.#watches.size === 0) return;
    const longest = Math.min(FIRST_RETRY_MS * 2 ** this.#failures++, LAST_RETRY_MS);
    this.#openIn(atLeast + longest * (0.25 + 0.75 * Math.random()));
  }

  async #open() {
    const items = itemsOf(this.#watches);
    const controller = new AbortController();
    const connection = { controller, heardAt: performance.now(), unheard: new Set(items) };
    const previous = this.#connection;
    this.#connection = connection;
    this.#opensAt = Infinity;
    this.#isOutdated = false;

    /** @type {Problem} */
    let error = SILENT;
    let retryAfter = 0;
    try {
      const body = JSON.stringify({ watches: items.map(({ wanted, value }) => ({ ...wanted, id: value?.id })) });
      // Until the reply, the previous connection keeps Levee watching the reads that both have.
      const reply = await this.#post(body, controller.signal).finally(() => previous?.controller.abort());
      if (reply.ok && reply.body) {
        connection.heardAt = performance.now();
        for await (const event of eventsOf(reply.body, connection)) {
          if (this.#connection === connection) this.#hear(event, items[Number(event.watch)], connection);
        }
      } else {
        retryAfter = 1000 * (Number(reply.headers.get("Retry-After")) || 0);
        const problem = await reply.json();
        if (typeof problem.code === "string") error = problem;
      }
    } catch {
      // Whatever broke the connection, the remedy is another one.
    }
    controller.abort();
    if (this.#connection !== connection) return;
    this.#connection = undefined;
    for (const item of items) this.#fail(item, error);
    this.#retry(retryAfter);
  }

  /** @param {Record<string, string>} event @param {Item | undefined} item @param {Connection} connection */
  #hear({ event = "message", id, data }, item, connection) {
    if (!item) {
      if (event !== "alive") return;
      connection.unheard.clear();
      for (const watch of this.#watches) watch.revive(connection);
      if (this.#opensAt === Infinity) this.#failures = 0;
    } else if (event === "refused") {
      if (this.#fail(item, JSON.parse(data))) this.#retry();
    } else if (event === "stale") {
      for (const watch of this.#present(item)) watch.doubt(JSON.parse(data));
    } else if (event === "message" || event === "current") {
      const value = event === "message" ? { id, json: data } : item.value;
      // Only the watches keep a value from here on, so that an old one can be collected.
      item.value = undefined;
      if (value) for (const watch of this.#present(item)) watch.confirm(value, connection);
    }
    if (item) connection.unheard.delete(item);
    this.#renew();
  }

  /** Says whether another try may help. @param {Item} item @param {Problem} error */
  #fail(item, error) {
    const { status = 503 } = error;
    const mayPass = status >= 500 || status === 429 || status === 408;
    const watches = this.#present(item);
    item.watches = [];
    for (const watch of watches) {
      if (mayPass) {
        watch.doubt(error);
      } else {
        // Levee has ended this watch itself, so the others need no new connection.
        this.#watches.delete(watch);
        watch.refuse(error);
      }
    }
    return mayPass;
  }

  /** @param {Item} item */
  #present(item) {
    return item.watches.filter((watch) => this.#watches.has(watch));
  }
}

/** @param {Set<Watch>} watches */
function itemsOf(watches) {
  /** @type {Map<string, Item>} */
  const items = new Map();
  for (const watch of watches) {
    const wanted = watch.asked?.wanted ?? {};
    const key = JSON.stringify(wanted);
    /** @type {Item} */
    const item = items.get(key) ?? { wanted, watches: [] };
    item.watches.push(watch);
    if (watch.value?.id) item.value = watch.value;
    items.set(key, item);
  }
  return [...items.values()];
}

/**
 * Yields the fields of each server-sent event. Any bytes are a sign of life, as a large value takes long to arrive.
 * @param {ReadableStream<Uint8Array>} body @param {Connection} connection
 */
async function* eventsOf(body, connection) {
  const [reader, decoder] = [body.getReader(), new TextDecoder()];
  /** @type {Record<string, string>} */
  let fields = {};
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    connection.heardAt = performance.now();
    const lines = decoder.decode(chunk.value, { stream: true }).split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      const [, name, text] = /^([^:]*):? ?(.*)$/s.exec(line) ?? [];
      if (line === "") {
        yield fields;
        fields = {};
      } else {
        fields[name] = name === "data" && "data" in fields ? `${fields.data}\n${text}` : text;
      }
    }
  }
}
