import { deepStrictEqual as equal, ok, rejects } from "node:assert";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { createLevee } from "../../../clients/js/index.js";
import { KEY, relaxed, start, supabaseWith } from "./application.js";
import { holdReplies, server } from "./server.js";
import { BOUND_MS, eventually, GATEWAY, installed, sql, tokenOf } from "./stage.js";

const { PostgrestClient } = installed("@supabase/postgrest-js");

test("lists, rows, counts and functions come from Levee, under each user's policies", async () => {
  const { supabase, titles, signIn, sent } = await start();
  const todos = (options) => supabase.from("todos").select("id", options);
  equal((await titles(1)).data, [{ title: "ann 1" }]);
  equal((await titles(1).single()).data, { title: "ann 1" });
  equal((await titles(0).maybeSingle()).data, null);
  const page = await todos({ count: "exact" }).order("id").range(1, 2);
  equal([page.status, page.count, page.data], [206, 150, [{ id: 2 }, { id: 3 }]]);
  const head = await todos({ count: "exact", head: true });
  equal([head.error, head.count, head.data], [null, 150, null]);
  equal((await supabase.rpc("title_of", { todo: 2 })).data, "ann 2");
  equal((await supabase.rpc("title_of", { todo: 2 }, { get: true })).data, "ann 2");
  equal(server.requests, []);
  ok(sent.every(({ headers }) => headers.get("Levee-Compatible") === "postgrest"));

  await signIn("bob");
  equal((await titles(1)).data, [{ title: "bob 1" }]);
  await supabase.auth.signOut();
  equal((await titles(1)).data, []);
  ok(server.requests.every((request) => request.startsWith("POST /auth/")));
});

test("auth, storage, functions and writes go where they went", async () => {
  const { supabase, sent } = await start();
  await supabase.auth.getUser();
  await supabase.storage.from("files").download("rest/v1/todos");
  await supabase.functions.invoke("rest/v1/todos", { method: "GET" });
  await supabase.from("todos").update({ title: "ann 1" }).eq("id", 1).throwOnError();
  equal(sent, []);
  equal(server.requests, [
    "GET /auth/v1/user",
    "GET /storage/v1/object/files/rest/v1/todos",
    "GET /functions/v1/rest/v1/todos",
    "PATCH /rest/v1/todos?id=eq.1",
  ]);
});

test("the reads of a second project do not go to the first one's gateway", async () => {
  const asked = [];
  const record = async (url) => {
    asked.push(url);
    return Response.json([], { headers: { "Levee-Max-Lag": "1000" } });
  };
  const levee = createLevee("https://cache.example", { fetch: record });
  for (const project of ["one", "two"]) await levee.fetch(`https://${project}.example/rest/v1/todos`);
  equal(asked, ["https://cache.example/todos", "https://two.example/rest/v1/todos"]);
});

test("a plain PostgrestClient reads from Levee under the URL in `rest`, and only there", async () => {
  const { levee } = await start({ rest: `${server.url}/api/` });
  const headers = { Authorization: `Bearer ${tokenOf("bob")}` };
  for (const base of ["api", "rest/v1"]) {
    const client = new PostgrestClient(`${server.url}/${base}`, { fetch: levee.fetch, headers });
    equal((await client.from("todos").select("id").eq("list", 1)).data, [{ id: 1001 }]);
  }
  equal(server.requests, ["GET /rest/v1/todos?select=id&list=eq.1"]);
});

test("what Levee refuses is answered by the application's server", async () => {
  const { supabase, sent } = await start();
  equal((await supabase.from("todos").select("id::text").eq("list", 1)).data, [{ id: "1" }]);
  equal((await supabase.from("tags").select()).data, [{ id: 1 }]);
  // Levee serves this table to all, and so not as its policies might.
  equal((await supabase.from("products").select("name").eq("id", 1)).data, [{ name: "product 1" }]);
  const several = await supabase.from("todos").select().single();
  equal([several.error.code, several.error.details], ["PGRST116", "The result contains 150 rows"]);
  equal((await supabase.from("notes").select("*", { count: "planned", head: true })).status, 200);
  equal([sent.length, server.requests.length], [5, 5]);

  equal((await supabase.from("tags").select("id")).data, [{ id: 1 }]);
  equal(sent.length, 5, "Levee is asked again for a table that it does not serve");
});

test("an empty .single() is PostgREST's error, with no second request", async () => {
  const { titles, supabase, sent } = await start();
  for (const query of [titles(0), supabase.from("todos").select().eq("id", 0)]) {
    const { status, error } = await query.single();
    equal([status, error.code, error.details], [406, "PGRST116", "The result contains 0 rows"]);
  }
  equal([sent.length, server.requests], [2, []]);
});

test("a write is seen by the very next read, which Levee answers", async () => {
  const application = await start();
  const { supabase, titles } = application;
  await relaxed(application);
  for (let round = 0; round < 20; round++) {
    const title = `round ${round}`;
    if (round % 2) await supabase.from("todos").update({ title }).eq("id", 3);
    else await supabase.rpc("retitle", { todo: 3, new_title: title });
    equal((await titles(3)).data, [{ title }]);
  }
  equal(server.requests.length, 20);
});

test("a client that has just started sees the write of the page before it", async () => {
  for (let round = 0; round < 10; round++) {
    const global = { fetch: createLevee(GATEWAY).fetch };
    const supabase = supabaseWith({ global, accessToken: async () => tokenOf("ann") });
    await sql("UPDATE todos SET title = $1 WHERE id = 4", [round]);
    equal((await supabase.from("todos").select("title").eq("id", 4)).data, [{ title: `${round}` }]);
  }
});

test("reads are strict while a write is under way, and for the bound after it has failed", async () => {
  const application = await start();
  const { supabase, titles, sent } = application;
  await relaxed(application);
  await supabase.rpc("title_of", { todo: 1 });
  await titles(1);
  equal(sent.at(-1).isStrict, false, "a call that Levee answered counts as a write");

  const [release, controller] = [holdReplies(), new AbortController()];
  const call = supabase.rpc("retitle", { todo: 5, new_title: "lost" }).abortSignal(controller.signal).then();
  await eventually(() => equal(server.requests, ["POST /rest/v1/rpc/retitle"]));
  await sleep(BOUND_MS);
  await titles(1);
  equal(sent.at(-1).isStrict, true);

  const failedAt = performance.now();
  controller.abort();
  equal((await call).status, 0);
  release();
  await relaxed(application);
  ok(performance.now() - failedAt > BOUND_MS);
});

test("Request objects and URLs are routed like strings, and keep their bodies", async () => {
  const { levee } = await start();
  const headers = { Authorization: `Bearer ${tokenOf("ann")}`, apikey: KEY, "Content-Type": "application/json" };
  const request = (path, method, body) =>
    new Request(`${server.url}/rest/v1/${path}`, { method, headers, body: JSON.stringify(body) });
  const json = async (...parts) => (await levee.fetch(...parts)).json();
  equal(await json(request("todos?select=id&list=eq.6", "GET")), [{ id: 6 }]);
  equal(await json(new URL(request("todos?select=id&list=eq.6").url), { headers }), [{ id: 6 }]);
  equal(await json(request("rpc/title_of", "POST", { todo: 6 })), "ann 6");
  equal(server.requests, []);
  equal(await json(request("rpc/retitle", "POST", { todo: 6, new_title: "called" })), "called");
  equal((await levee.fetch(request("todos?id=eq.6", "PATCH", { title: "patched" }))).status, 204);
  equal(await json(request("rpc/title_of", "POST", { todo: 6 })), "patched");
  await rejects(levee.fetch(new Request(request("todos"), { signal: AbortSignal.abort() })), { name: "AbortError" });
});
