// Decides who answers a request. The caller gets what its own server would have said, within Levee's bound, and
// never a reply from before one of its own writes.

import { Probe } from "./source.js";

/** A gateway that has failed is tried again about this often. */
const RETRY_MS = 1000;
/** A table or function that Levee does not serve is not asked for again for this long. */
const UNSERVED_MS = 60_000;
/** A read waits this long for its turn to fall back. */
const TURN_MS = 10_000;
/** These are 503s about one resource, and no sign that Levee or Postgres is in trouble. */
const GAPS = ["schema_mismatch", "ambiguous_key"];

/** @typedef {{path: string, method: string, headers: Headers, body?: string, signal?: AbortSignal | null}} Read */
/** @typedef {{reply: Response, code?: string, message?: string}} Answer */

/**
 * @param {string} gateway
 * @param {typeof fetch} send
 * @param {(url: string) => string | undefined} pathOf
 * @param {import("./index.js").Options} options
 * @returns {typeof fetch}
 */
export function createFetch(gateway, send, pathOf, { acceptStale = false, timeout = 3000, maxFallbacks = 6 }) {
  const inTurn = takingTurns(maxFallbacks);
  /** When Levee said that it has no such route. @type {Map<string, number>} */
  const unserved = new Map();
  /** The functions that Levee has answered for, which therefore cannot write. @type {Set<string>} */
  const served = new Set();
  /** Reads are strict until Levee has announced its bound. */
  let bound = Infinity;
  /** The page before this one may have written just now. */
  let lastWrite = performance.now();
  let writesUnderWay = 0;
  let hasWarned = false;
  /** When to try again a gateway that has failed. @type {number | undefined} */
  let retryAt;

  /** A write that fails may have been committed all the same. @param {() => Promise<Response>} request */
  async function write(request) {
    writesUnderWay++;
    try {
      return await request();
    } finally {
      writesUnderWay--;
      lastWrite = performance.now();
    }
  }

  /** Gives nothing if Levee cannot be reached. @param {Read} read @returns {Promise<Answer | undefined>} */
  async function ask(read) {
    const headers = new Headers(read.headers);
    headers.set("Levee-Compatible", "postgrest");
    if (writesUnderWay > 0 || performance.now() - lastWrite <= bound) headers.set("Levee-Consistency", "strict");
    // With the default mode, the Back button would show earlier replies. `no-cache` still gains from a 304.
    const cache = headers.has("Levee-Consistency") ? "no-store" : "no-cache";
    const init = { method: read.method, headers, body: read.body, signal: read.signal };
    const reply = await whole(send, gateway + read.path, { ...init, cache }, timeout).catch(() => undefined);
    read.signal?.throwIfAborted();

    // Without this header, a reply is from a proxy, or from a gateway too old to promise PostgREST's answer.
    const announced = Number.parseFloat(reply?.headers.get("Levee-Max-Lag") ?? "");
    if (!reply || (Number.isNaN(announced) && reply.status !== 429 && reply.status !== 503)) {
      retryAt = performance.now() + RETRY_MS * (0.5 + Math.random());
      return undefined;
    }
    retryAt = undefined;
    if (!Number.isNaN(announced)) bound = announced;
    if (reply.ok || reply.status === 304) return { reply };
    // Only the body tells an overload from a gap, and the reply to a HEAD has none.
    if (read.method === "HEAD" && reply.status === 503) {
      const answer = await ask({ ...read, method: "GET" });
      return answer && { ...answer, reply: new Response(null, answer.reply) };
    }
    const text = await reply.text();
    return { reply: new Response(text, reply), ...problemIn(text) };
  }

  /** @param {Read} read @param {() => Promise<Response>} passOn */
  async function answer(read, passOn) {
    const route = read.path.split("?")[0];
    if (performance.now() - (unserved.get(route) ?? -Infinity) < UNSERVED_MS) return passOn();
    // What may be a write must reach the application's server as it always did.
    const mayWrite = read.method === "POST" && !served.has(route);
    const fallBack = () => (mayWrite ? passOn() : inTurn(passOn, read.signal));
    if (retryAt !== undefined) {
      // A copy of the read finds out whether Levee is back, so that no caller waits for that.
      if (performance.now() >= retryAt) {
        retryAt = Infinity;
        ask({ ...read, signal: null });
      }
      return fallBack();
    }

    const { reply, code = "", message } = (await ask(read)) ?? {};
    if (!reply) return fallBack();
    if (reply.ok && read.method === "POST") served.add(route);
    // If these were passed on, shedding load would protect nothing.
    if (reply.status === 429 || code === "overloaded") return mayWrite ? passOn() : reply;
    const isMarked = reply.headers.has("Levee-Stale");
    if (isMarked && !acceptStale) return inTurn(passOn, read.signal);
    if (reply.ok || reply.status === 304) return isMarked ? marked(reply) : reply;
    if (code === "not_one_row" && reply.headers.get("Content-Range")?.startsWith("*/")) {
      return isMarked ? marked(noRow()) : noRow();
    }
    // The application goes on working, so nothing else would show that the gateway's settings are wrong.
    if (code === "unauthorized" && !hasWarned) {
      hasWarned = true;
      console.warn(`Levee has refused a read, which goes to the application's server instead: ${message}`);
    }
    if (code === "no_such_route") unserved.set(route, performance.now());
    return reply.status < 500 || GAPS.includes(code) ? passOn() : fallBack();
  }

  return async (input, init) => {
    const request = typeof input === "object" && "url" in input ? input : undefined;
    const url = request?.url ?? String(input);
    const method = (init?.method ?? request?.method ?? "GET").toUpperCase();
    const signal = init?.signal === undefined ? request?.signal : init.signal;
    const headers = new Headers(init?.headers ?? request?.headers);
    const path = pathOf(url);
    const isSafe = method === "GET" || method === "HEAD";
    const isCall = method === "POST" && path?.startsWith("/rpc/");
    const body = isCall ? (init?.body ?? (await request?.clone().text())) : undefined;

    if (signal?.reason instanceof Probe) return signal.reason.take({ url, method, headers, body });
    signal?.throwIfAborted();
    if (path !== undefined && isSafe) {
      const cache = init?.cache ?? request?.cache ?? "default";
      const passOn = () => send(input, { ...init, cache: cache === "default" ? "no-cache" : cache });
      return answer({ path, method, headers, signal }, passOn);
    }
    // Levee serves only functions that cannot write, so a call that it refuses may be a write.
    const asBefore = () => (isSafe ? send(input, init) : write(() => send(input, init)));
    if (path === undefined || typeof body !== "string") return asBefore();
    return answer({ path, method, headers, body, signal }, asBefore);
  };
}

/**
 * Fetches a reply to its end, so that a gateway that fails halfway costs only a fallback.
 * @param {typeof fetch} send @param {string} url @param {RequestInit} init
 * @param {number} timeout How long the gateway may be silent. A slow download may take longer.
 */
async function whole(send, url, init, timeout) {
  const controller = new AbortController();
  const abort = () => controller.abort();
  let timer = setTimeout(abort, timeout);
  init.signal?.addEventListener("abort", abort);
  try {
    init.signal?.throwIfAborted();
    const reply = await send(url, { ...init, signal: controller.signal });
    const reader = reply.body?.getReader();
    const chunks = [];
    while (reader) {
      clearTimeout(timer);
      timer = setTimeout(abort, timeout);
      const { done, value } = await reader.read();
      if (done) break;
      chunks.push(value);
    }
    return new Response(chunks.length > 0 ? new Blob(chunks) : null, reply);
  } finally {
    clearTimeout(timer);
    init.signal?.removeEventListener("abort", abort);
  }
}

/** Lets `places` requests run at once. The others wait in order. @param {number} places */
function takingTurns(places) {
  /** @type {Set<() => void>} */
  const waiting = new Set();
  let running = 0;

  /** Says whether the turn came. @param {AbortSignal | null} [signal] @returns {Promise<boolean>} */
  const turn = (signal) =>
    new Promise((resolve) => {
      const leave = (/** @type {boolean} */ hasTurn) => {
        waiting.delete(start);
        clearTimeout(timer);
        signal?.removeEventListener("abort", giveUp);
        resolve(hasTurn);
      };
      const start = () => leave(true);
      const giveUp = () => leave(false);
      const timer = setTimeout(giveUp, TURN_MS);
      signal?.addEventListener("abort", giveUp);
      waiting.add(start);
    });

  /** @param {() => Promise<Response>} request @param {AbortSignal | null} [signal] */
  return async (request, signal) => {
    signal?.throwIfAborted();
    if (running < places) {
      running++;
    } else if (!(await turn(signal))) {
      signal?.throwIfAborted();
      const message = "Levee cannot answer, and too many reads are waiting for the application's server";
      return refusal(503, "Service Unavailable", { code: "overloaded", details: null, hint: null, message });
    }
    try {
      return await request();
    } finally {
      const [next] = waiting;
      if (next) next();
      else running--;
    }
  };
}

/** @param {string} text @returns {{code?: string, message?: string}} */
function problemIn(text) {
  try {
    const { code, message } = JSON.parse(text);
    return { code, message };
  } catch {
    return {};
  }
}

/** postgrest-js shows no headers, but it does show the status text. @param {Response} reply */
function marked(reply) {
  return new Response(reply.body, { status: reply.status, statusText: "Stale", headers: reply.headers });
}

/** What PostgREST says to `.single()` if no row matches. */
function noRow() {
  const [details, message] = ["The result contains 0 rows", "Cannot coerce the result to a single JSON object"];
  return refusal(406, "Not Acceptable", { code: "PGRST116", details, hint: null, message });
}

/** @param {number} status @param {string} statusText @param {object} error */
function refusal(status, statusText, error) {
  const headers = { "Content-Type": "application/json; charset=utf-8" };
  return new Response(JSON.stringify(error), { status, statusText, headers });
}
