// An application that has adopted Levee, with a record of what its client sent to the gateway.

import { deepStrictEqual as equal } from "node:assert";
import { afterEach } from "node:test";
import { createLevee } from "../../../clients/js/index.js";
import { server } from "./server.js";
import { eventually, GATEWAY, installed, PATIENCE_MS } from "./stage.js";

export const KEY = "sb_publishable_test";

const stops = [];
afterEach(() => {
  for (const stop of stops.splice(0)) stop();
});

/** `options` are the client's. Ann is signed in. */
export async function start({ gateway = GATEWAY, fetch: send = fetch, ...options } = {}) {
  const sent = [];
  async function recording(input, init) {
    if (!String(input).startsWith(gateway)) return send(input, init);
    const record = { ...init, path: input.slice(gateway.length), received: "" };
    record.isStrict = init.headers.get("Levee-Consistency") === "strict";
    sent.push(record);
    const reply = await send(input, init);
    record.status = reply.status;
    if (record.path !== "/_live") return reply;
    const transform = (chunk, stream) => {
      record.received += Buffer.from(chunk);
      stream.enqueue(chunk);
    };
    return new Response(reply.body.pipeThrough(new TransformStream({ transform })), reply);
  }

  // A busy machine must not look like a hung gateway.
  const levee = createLevee(gateway, { timeout: PATIENCE_MS, ...options, fetch: recording });
  const supabase = supabaseWith({ global: { fetch: levee.fetch } });
  const signIn = (user) => supabase.auth.signInWithPassword({ email: `${user}@example.com`, password: "secret" });
  await signIn("ann");
  server.requests.length = 0;

  /** Keeps every update of a watch, until the test ends. */
  function watch(target) {
    const updates = [];
    const stop = levee.watch(target, (update) => updates.push(update));
    stops.push(stop);
    const last = () => [updates.at(-1)?.state, updates.at(-1)?.data, updates.at(-1)?.error?.code];
    return { updates, stop, becomes: (state, data, code) => eventually(() => equal(last(), [state, data, code])) };
  }

  const streams = () => sent.filter(({ path }) => path === "/_live");
  const openStreams = () => streams().filter(({ signal }) => !signal.aborted);
  const titles = (list) => supabase.from("todos").select("title").eq("list", list);
  return { levee, supabase, sent, signIn, watch, streams, openStreams, titles };
}

export function supabaseWith(options) {
  // Node 20 has no WebSocket, and supabase-js asks for one even if it opens none.
  const defaults = { auth: { autoRefreshToken: false }, realtime: { transport: class {} } };
  return installed("@supabase/supabase-js").createClient(server.url, KEY, { ...defaults, ...options });
}

/** Waits until the application's reads are no longer strict. */
export function relaxed({ sent, titles }) {
  return eventually(async () => {
    await titles(1);
    equal([sent.at(-1).isStrict, sent.at(-1).status], [false, 200]);
  });
}
