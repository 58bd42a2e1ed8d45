export interface Options {
  /**
   * The URL that you give to `PostgrestClient`. Only reads under it go to Levee.
   * With supabase-js it may be left out, as the REST API is then under `/rest/v1/`.
   */
  rest?: string;
  /**
   * Whether a read may get a reply that Levee cannot vouch for. Its `statusText` is then `"Stale"`.
   * By default, such a read goes to the application's server.
   */
  acceptStale?: boolean;
  /** For how many milliseconds Levee may be silent before a read falls back. The default is 3,000. */
  timeout?: number;
  /** How many reads may be at the application's server at once while Levee is in trouble. The default is 6. */
  maxFallbacks?: number;
  /** The user's token, for watches of a path. A function is called every second, and before each update. */
  token?: string | (() => string | null | undefined | PromiseLike<string | null | undefined>);
  /** Whether a hidden page gives up its stream. Over HTTP/1.1, all tabs share six connections to a host. */
  pauseWhenHidden?: boolean;
  /** What sends the requests. The default is the global `fetch`. */
  fetch?: typeof fetch;
}

/** An error of Levee's, or of this client. */
export interface Problem {
  code: string;
  message: string;
  status?: number;
}

/**
 * - `connecting`: there is no value yet, or the user has changed.
 * - `live`: the value is within Levee's bound.
 * - `stale`: the value, if there is one, may be out of date. The client keeps trying.
 * - `refused`: Levee will not serve this watch. The client tries again only with other credentials.
 */
export type Update<Data> =
  | { state: "connecting"; data: undefined; error: null }
  | { state: "live"; data: Data; error: Problem | null }
  | { state: "stale"; data: Data | undefined; error: Problem }
  | { state: "refused"; data: undefined; error: Problem };

export type State = Update<unknown>["state"];

/** A query of supabase-js or postgrest-js, whose client was given `levee.fetch`. */
export type Query = PromiseLike<{ data: unknown }>;

export interface Levee {
  /** A `fetch` for supabase-js or postgrest-js. It sends their reads to Levee, and all else where it went before. */
  fetch: typeof fetch;
  /** Calls back with the value of a query, and again when it or its state changes. Returns a function that stops. */
  watch<Q extends Query>(query: Q, callback: (update: Update<Awaited<Q>["data"]>) => void): () => void;
  /** The same for a path of Levee's own API, such as `/products/42`. A row that does not exist is `null`. */
  watch<Data = unknown>(path: string, callback: (update: Update<Data>) => void): () => void;
}

/** `url` is the gateway's, with its `base_path` if it has one. */
export function createLevee(url: string | URL, options?: Options): Levee;
