// Says what a watch asks for, and with whose credentials, at this moment.

/**
 * @typedef {object} Asked
 * @property {{path: string, accept?: string, profile?: string, arguments?: unknown}} wanted Its item in `POST /_live`.
 * @property {Headers} headers Those of its stream.
 * @property {boolean} isMaybeSingle
 * @property {() => Promise<string | undefined>} readOnce Gives the value's JSON by an ordinary read, if that works.
 */
/** @typedef {() => Promise<Asked>} Source */
/** @typedef {{url: string, method: string, headers: Headers, body: unknown}} Sent */

/** These describe one request, so they must not keep watches on separate streams. */
const OF_ONE_REQUEST = /^(accept|(accept|content)-profile|content-type|trace(parent|state)|baggage|.*-trace)$/;
const REQUEST_ID = /-(request|correlation)-id$/;
const READ_ONCE_MS = 20_000;

/** A query that can never be watched. */
export class Unwatchable extends Error {}

/**
 * supabase-js adds the token inside its own `fetch`, so only running a query shows its request. The query runs with a
 * signal that is already aborted, and a probe as the reason. `levee.fetch` hands its request to that probe, and any
 * other `fetch` sends nothing.
 */
export class Probe {
  /** postgrest-js does not retry an error with this name. */
  name = "AbortError";
  /** @type {Sent | undefined} */
  sent;

  /** The reply has one row, which only `.maybeSingle()` takes out of its array. @param {Sent} sent */
  take(sent) {
    this.sent = sent;
    return new Response("[{}]");
  }
}

/**
 * @param {import("./index.js").Query} query
 * @param {typeof fetch} routed
 * @param {(url: string) => string | undefined} pathOf
 * @returns {Source}
 */
export function querySource(query, routed, pathOf) {
  if (typeof Object(query).abortSignal !== "function" || typeof query.then !== "function") {
    throw new TypeError("watch takes a path, or a query such as from(table).select() that has not been awaited");
  }
  /** A builder can be changed later, so only credentials are taken anew. @type {Sent & {data: unknown} | undefined} */
  let first;
  return async () => {
    const probe = new Probe();
    const { data, error } = await Object.create(query)
      .abortSignal(AbortSignal.abort(probe))
      .then(undefined, (/** @type {unknown} */ error) => ({ error }));
    if (!probe.sent) {
      if (error !== probe && !/^AbortError/.test(error?.message)) throw new Error(error?.message);
      throw new Unwatchable("give levee.fetch to the client that makes this query");
    }
    first ??= { ...probe.sent, data };
    const { url, method, headers: given, body } = first;
    const [path, current] = [pathOf(url), probe.sent.headers];
    if (path === undefined) throw new Unwatchable("set the option `rest` to the URL of this query's client");
    if (method === "HEAD" || /\bcount=/.test(given.get("Prefer") ?? "")) throw new Unwatchable("a watch has no count");
    if (method !== "GET" && typeof body !== "string") throw new Unwatchable("only a read can be watched");

    const headers = new Headers([...current].filter(([name]) => !OF_ONE_REQUEST.test(name) && !REQUEST_ID.test(name)));
    headers.set("Levee-Compatible", "postgrest");
    const wanted = {
      path,
      accept: given.get("Accept") ?? undefined,
      profile: given.get("Accept-Profile") ?? given.get("Content-Profile") ?? undefined,
      arguments: typeof body === "string" ? JSON.parse(body) : undefined,
    };
    // At the application's server, the POST of a function could write.
    const readOnce = async () => (method === "GET" ? read(routed, url, current, "PGRST116") : undefined);
    return { wanted, headers, isMaybeSingle: !Array.isArray(first.data), readOnce };
  };
}

/**
 * @param {string} path @param {string} gateway @param {typeof fetch} send
 * @param {import("./index.js").Options["token"]} token
 * @returns {Source}
 */
export function pathSource(path, gateway, send, token) {
  if (!path.startsWith("/")) throw new TypeError(`a path to watch starts with a slash, unlike ${path}`);
  const { pathname, search } = new URL(`http://levee${path}`);
  const wanted = { path: pathname + search };
  return async () => {
    const bearer = typeof token === "function" ? await token() : token;
    const headers = new Headers(bearer ? { Authorization: `Bearer ${bearer}` } : {});
    const readOnce = () => read(send, gateway + wanted.path, headers, "not_found");
    return { wanted, headers, isMaybeSingle: false, readOnce };
  };
}

/**
 * @param {typeof fetch} send @param {string} url @param {Headers} headers
 * @param {string} absent The code of the error that a stream would give as `null`.
 */
async function read(send, url, headers, absent) {
  try {
    const reply = await send(url, { headers, cache: "no-store", signal: AbortSignal.timeout(READ_ONCE_MS) });
    const json = await reply.text();
    const parsed = JSON.parse(json);
    if (reply.ok) return json;
    return parsed.code === absent ? "null" : undefined;
  } catch {
    return undefined;
  }
}
