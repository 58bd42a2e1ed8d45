// Levee's client. `index.d.ts` describes what it offers.

import { createFetch } from "./fetch.js";
import { pathSource, querySource } from "./source.js";
import { Streams } from "./stream.js";
import { Watch } from "./watch.js";

/** The first of these in a URL names the service. A stored file may have `/rest/v1/` in its own name. */
const SUPABASE_SERVICE = /\/(rest|auth|storage|functions|realtime|graphql)\/v1\//;
const TABLE_OR_FUNCTION = /^\/(rpc\/)?[^/]+$/;

/** @type {typeof import("./index.js").createLevee} */
export const createLevee = (url, options = {}) => {
  const gateway = baseOf(url);
  /** A gateway serves one database, so this stays as it is once it is known. */
  let rest = options.rest === undefined ? undefined : baseOf(options.rest);
  /** @type {typeof fetch} */
  const send = (input, init) => (options.fetch ?? fetch)(input, init);

  /** Levee's path for a URL of the REST API, and nothing for any other URL. @param {string} address */
  function pathOf(address) {
    const { origin, pathname, search } = new URL(address, globalThis.location?.href);
    const service = SUPABASE_SERVICE.exec(pathname);
    if (service?.[1] === "rest") rest ??= `${origin}${pathname.slice(0, service.index)}/rest/v1`;
    if (rest === undefined || !`${origin}${pathname}`.startsWith(`${rest}/`)) return undefined;
    const path = `${origin}${pathname}`.slice(rest.length).replace(/^\/+/, "/");
    return TABLE_OR_FUNCTION.test(path) ? path + search : undefined;
  }

  const routed = createFetch(gateway, send, pathOf, options);
  const streams = new Streams(gateway, send, () => Boolean(options.pauseWhenHidden && globalThis.document?.hidden));
  return {
    fetch: routed,
    /** @param {string | import("./index.js").Query} target @param {(update: any) => void} callback */
    watch(target, callback) {
      const source =
        typeof target === "string"
          ? pathSource(target, gateway, send, options.token)
          : querySource(target, routed, pathOf);
      const watch = new Watch(source, streams, callback);
      return () => watch.stop();
    },
  };
};

/** @param {string | URL} url */
function baseOf(url) {
  return new URL(url, globalThis.location?.href).href.replace(/\/+$/, "");
}
