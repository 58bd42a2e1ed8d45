import { deepStrictEqual as equal, ok } from "node:assert";
import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { KEY, relaxed, start } from "./application.js";
import { holdReplies, server } from "./server.js";
import { eventually, GATEWAY, order, ROOT, sql, tokenOf } from "./stage.js";

const ANNS = [{ title: "ann 1" }];

function readsFromLeveeAgain({ titles }) {
  return eventually(async () => {
    server.requests.length = 0;
    equal([(await titles(1)).data, server.requests], [ANNS, []]);
  });
}

/** An application whose requests to the gateway all get the reply that `make` gives. */
function answeredWith(make, options) {
  const stub = async (url, init) => (String(url).startsWith(GATEWAY) ? make(init) : fetch(url, init));
  return start({ ...options, fetch: stub });
}

test("with Levee stopped, the application works, and only a few reads reach its server at once", async () => {
  const application = await start({ maxFallbacks: 3 });
  const { supabase, titles, sent } = application;
  await order("stop levee");
  try {
    equal((await titles(1)).data, ANNS);
    equal((await supabase.rpc("title_of", { todo: 1 })).data, "ann 1");

    server.requests.length = 0;
    const [release, controller] = [holdReplies(), new AbortController()];
    const reads = Array.from({ length: 20 }, () => titles(1).then());
    const abandoned = titles(2).abortSignal(controller.signal).then();
    await eventually(() => equal(server.requests.length, 3));
    const write = supabase.from("todos").update({ title: "written" }).eq("id", 7).then();
    await eventually(() => equal(server.requests.slice(3), ["PATCH /rest/v1/todos?id=eq.7"]));
    controller.abort();
    equal((await abandoned).status, 0);
    release();
    for (const { data } of await Promise.all(reads)) equal(data, ANNS);
    equal([(await write).status, server.requests.length], [204, 21]);
    equal((await titles(7)).data, [{ title: "written" }]);
    ok(sent.length < 10, "each read tried the gateway");
  } finally {
    await order("start levee");
  }
  await readsFromLeveeAgain(application);
});

test("with Levee hung, one read waits for the timeout and the next ones do not", async () => {
  const application = await start({ timeout: 1500 });
  const { titles, sent } = application;
  await order("freeze levee");
  try {
    const aborted = await titles(1).abortSignal(AbortSignal.timeout(50)).retry(false);
    equal([aborted.status, server.requests], [0, []]);
    equal((await titles(1)).data, ANNS);
    // The read that sets off the next try of the gateway is answered while that try still hangs.
    await eventually(async () => equal([(await titles(1)).data, sent.length], [ANNS, 3]));
    equal(sent[2].signal.aborted, false);
  } finally {
    await order("thaw levee");
  }
  await readsFromLeveeAgain(application);
});

test("a reply that breaks off, or that is not Levee's, costs only a fallback", async () => {
  const broken = new ReadableStream({ pull: (stream) => stream.error(new Error("reset")) });
  const replies = [
    new Response(broken, { headers: { "Levee-Max-Lag": "1000" } }),
    new Response("Bad Gateway", { status: 502 }),
    new Response("No server is available", { status: 503 }),
    new Response("[]"),
  ];
  for (const reply of replies) equal((await (await answeredWith(() => reply)).titles(1)).data, ANNS);
});

test("an overload is not passed on, and other 503s are, also for a HEAD", async () => {
  for (const [code, status] of Object.entries({ overloaded: 503, database_timeout: 200, not_ready: 200 })) {
    const { supabase } = await answeredWith(
      ({ method }) => new Response(method === "HEAD" ? null : JSON.stringify({ code }), { status: 503 }),
    );
    for (const head of [false, true]) {
      equal((await supabase.from("todos").select("id", { head }).retry(false)).status, status, code);
    }
    equal(server.requests.length, status === 200 ? 2 : 0);
  }
});

test("a table that no longer matches Levee's file is read from the application's server", async () => {
  const { supabase, sent } = await start();
  await sql("ALTER TABLE notes RENAME body TO words");
  await eventually(async () => {
    const { data } = await supabase.from("notes").select();
    equal([sent.at(-1).status, data], [503, [{ id: 1, words: "note" }]]);
  });
  await sql("ALTER TABLE notes RENAME words TO body");
});

test("without Postgres, a marked reply reaches only those who asked for it", async () => {
  const [careful, tolerant] = [await start(), await start({ acceptStale: true })];
  await Promise.all([relaxed(careful), relaxed(tolerant)]);
  equal((await tolerant.titles(1)).statusText, "OK");
  equal(await runThePythonOfTheManual(), "[{'title': 'ann 1'}] None\n");
  await order("stop postgres");
  try {
    await eventually(async () => {
      const { data, statusText } = await tolerant.titles(1);
      equal([data, statusText], [ANNS, "Stale"]);
    });
    server.requests.length = 0;
    const { data, error } = await careful.titles(1);
    equal([careful.sent.at(-1).status, server.requests.length, data, error.code], [200, 1, null, "ECONNREFUSED"]);
    equal(await runThePythonOfTheManual(), "[{'title': 'ann 1'}] unverified\n");
  } finally {
    await order("start postgres");
  }
});

async function runThePythonOfTheManual() {
  const [, example] = /```python\n(.*?)```/s.exec(await readFile(new URL("docs/supabase.md", ROOT), "utf8"));
  const script = `token, key = "${tokenOf("ann")}", "${KEY}"\n${example.replace("https://cache.example", GATEWAY)}`;
  const python = fileURLToPath(new URL("target/clients/python/bin/python", ROOT));
  return (await promisify(execFile)(python, ["-c", script.replace('"list", 7', '"list", 1')])).stdout;
}

test("the first read that Levee does not authorise leaves a warning", async ({ mock }) => {
  const warn = mock.method(console, "warn", () => {});
  const refusal = { status: 401, headers: { "Levee-Max-Lag": "1000" } };
  const { titles } = await answeredWith(() => Response.json({ code: "unauthorized", message: "bad key" }, refusal));
  equal([(await titles(1)).data, (await titles(1)).data], [ANNS, ANNS]);
  equal(warn.mock.calls.filter((call) => call.arguments[0].includes("bad key")).length, 1);
});

test("a call that may be a write is neither shed nor kept waiting", async () => {
  const limited = await answeredWith(() => Response.json({ code: "rate_limited" }, { status: 429 }));
  const retitle = ({ supabase }) => supabase.rpc("retitle", { todo: 1, new_title: "ann 1" });
  equal((await retitle(limited)).error, null);

  const down = await answeredWith(() => Promise.reject(new TypeError("down")), { maxFallbacks: 1 });
  const release = holdReplies();
  const requests = [down.titles(1).then()];
  await eventually(() => equal(server.requests.length, 1));
  requests.push(retitle(down).then());
  await eventually(() => equal(server.requests.slice(1), ["POST /rest/v1/rpc/retitle"]));
  release();
  await Promise.all(requests);
});

test("a 429 is not passed on", async () => {
  await order("restart levee with", "rate_limit.per_second = 1\nrate_limit.burst = 20");
  const { titles } = await start();
  await eventually(async () => {
    const { status, error } = await titles(1);
    equal([status, error?.code], [429, "rate_limited"]);
  });
  equal(server.requests, []);
});
