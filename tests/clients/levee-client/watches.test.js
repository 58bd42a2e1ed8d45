import { deepStrictEqual as equal, ok, throws } from "node:assert";
import { test } from "node:test";
import { start, supabaseWith } from "./application.js";
import { server } from "./server.js";
import { eventually, installed, sql, tokenOf } from "./stage.js";

const retitle = (id, title) => sql("UPDATE todos SET title = $2 WHERE id = $1", [id, title]);

/** The values that a stream was sent outright. On a busy machine Levee may say `stale` first, and a value must follow. */
function valuesOn({ received }) {
  const firstEvents = new Map(
    [...received.matchAll(/^watch: ?(\d+)\n(.*)/gm)].reverse().map(([, n, line]) => [n, line]),
  );
  return [...firstEvents.values()].filter((line) => /^id: ?"/.test(line)).length;
}

test("lists, single rows and functions follow their rows", async () => {
  const { supabase, titles, watch } = await start();
  const [list, single, maybe] = [titles(200), titles(200).single(), titles(200).maybeSingle()].map(watch);
  const calls = [false, true].map((get) => watch(supabase.rpc("title_of", { todo: 200 }, { get })));
  await list.becomes("live", []);
  equal(list.updates[0], { state: "connecting", data: undefined, error: null });
  for (const each of [single, maybe, ...calls]) await each.becomes("live", null);

  const title = "two\nlines: ü\u2028";
  await sql("INSERT INTO todos VALUES (200, 200, 'ann', $1)", [title]);
  await list.becomes("live", [{ title }]);
  for (const each of [single, maybe]) await each.becomes("live", { title });
  for (const each of calls) await each.becomes("live", title);

  await sql("INSERT INTO todos VALUES (201, 200, 'ann', 'second')");
  await single.becomes("live", null);
  await maybe.becomes("live", null, "PGRST116");
});

test("110 watches share one stream, and one more resends none of their values", async () => {
  const { titles, supabase, watch, streams, openStreams } = await start();
  const watches = Array.from({ length: 110 }, (_, n) => watch(titles(n + 1)));
  for (const [n, each] of watches.entries()) await each.becomes("live", [{ title: `ann ${n + 1}` }]);
  equal(openStreams().length, 1);
  equal(JSON.parse(streams()[0].body).watches.length, 110);

  const before = streams().length;
  const added = watch(supabase.from("notes").select("body"));
  const twin = watch(titles(110));
  await added.becomes("live", [{ body: "note" }]);
  await twin.becomes("live", [{ title: "ann 110" }]);
  await eventually(() => ok(streams().at(-1).received.includes("alive")));
  const { watches: items } = JSON.parse(streams()[before].body);
  equal([items.length, items.filter(({ id }) => !id).map(({ path }) => path)], [111, ["/notes?select=body"]]);
  ok(valuesOn(streams()[before]) <= 1);

  await retitle(110, "changed");
  for (const each of [watches[109], twin]) await each.becomes("live", [{ title: "changed" }]);

  for (const each of watches) each.stop();
  await eventually(() => equal(JSON.parse(openStreams()[0].body).watches.length, 2));
  const heard = watches[109].updates.length;
  await retitle(110, "again");
  await twin.becomes("live", [{ title: "again" }]);
  equal(watches[109].updates.length, heard);
  for (const each of [added, twin]) each.stop();
  equal(openStreams(), []);
});

test("a refreshed token moves the watch to a new stream, which does not resend its value", async () => {
  const { supabase, titles, watch, openStreams } = await start();
  const list = watch(titles(10));
  await list.becomes("live", [{ title: "ann 10" }]);
  const heard = list.updates.length;
  const { data } = await supabase.auth.refreshSession();
  const tokens = () => openStreams().map(({ headers }) => headers.get("Authorization"));
  await eventually(() => equal(tokens(), [`Bearer ${data.session.access_token}`]));
  await eventually(() => ok(openStreams()[0].received.includes("alive")));
  equal(valuesOn(openStreams()[0]), 0);
  await retitle(10, "refreshed");
  await list.becomes("live", [{ title: "refreshed" }]);
  ok(list.updates.slice(heard).every(({ data }) => data !== undefined));
});

test("the next user gets nothing of the last one's, not even a change that was on its way", async () => {
  const { supabase, titles, watch, signIn } = await start();
  const list = watch(titles(11));
  await list.becomes("live", [{ title: "ann 11" }]);
  await signIn("bob");
  list.updates.length = 0;
  await retitle(11, "ann's secret");
  await list.becomes("live", [{ title: "bob 11" }]);
  equal(list.updates[0], { state: "connecting", data: undefined, error: null });
  ok(!JSON.stringify(list.updates).includes("ann"));
  await supabase.auth.signOut();
  await list.becomes("live", []);
});

test("a user who changes to another tenant keeps nothing of the first, even while Levee is down", async () => {
  const tokenIn = (tenant) => `x.${btoa(JSON.stringify({ sub: "ann", tenant }))}.y`;
  let token = tokenIn("first");
  const stub = async (url, init) => {
    if (!String(url).endsWith("/_live")) return fetch(url, init);
    if (token !== tokenIn("first")) throw new TypeError("down");
    const start = (stream) => stream.enqueue(Buffer.from('watch: 0\nid: "1"\ndata: "of the first"\n\n'));
    return new Response(new ReadableStream({ start }), { headers: { "Content-Type": "text/event-stream" } });
  };
  const todo = (await start({ token: () => token, fetch: stub })).watch("/todos/1");
  await todo.becomes("live", "of the first");
  token = tokenIn("second");
  await eventually(() => equal(todo.updates.at(-1).data, undefined));
});

test("clients with different users each get their own stream", async () => {
  const { levee, watch, openStreams } = await start({ rest: `${server.url}/api` });
  const { PostgrestClient } = installed("@supabase/postgrest-js");
  for (const user of ["ann", "bob"]) {
    const headers = { Authorization: `Bearer ${tokenOf(user)}` };
    const options = { fetch: levee.fetch, headers, schema: "public", timeout: 1000 };
    const query = new PostgrestClient(`${server.url}/api`, options).from("todos").select("title").eq("list", 12);
    await watch(query.throwOnError()).becomes("live", [{ title: `${user} 12` }]);
  }
  equal(openStreams().length, 2);
});

test("a path is Levee's own, and takes its token from the option", async () => {
  let token = tokenOf("ann");
  const { watch, streams } = await start({ token: async () => token });
  const [product, todo] = [watch("/products/42?select=name"), watch("/todos/13?select=title")];
  await product.becomes("live", { name: "product 42" });
  await todo.becomes("live", { title: "ann 13" });
  ok(streams().every(({ headers }) => !headers.has("Levee-Compatible")));
  token = tokenOf("bob");
  await todo.becomes("live", null);

  token = "junk";
  await todo.becomes("refused", undefined, "unauthorized");
  equal(todo.updates.at(-1).error.status, 401);
  token = tokenOf("ann");
  await todo.becomes("live", { title: "ann 13" });
});

test("a refused watch loses its value, and the others go on", async () => {
  const { supabase, titles, watch } = await start();
  const [list, notes] = [watch(titles(14)), watch(supabase.from("notes").select("body"))];
  await watch(supabase.from("tags").select()).becomes("refused", undefined, "no_such_route");
  await notes.becomes("live", [{ body: "note" }]);
  await sql("REVOKE SELECT ON notes FROM authenticated");
  await notes.becomes("refused", undefined, "forbidden");
  await retitle(14, "still live");
  await list.becomes("live", [{ title: "still live" }]);
});

test("what cannot be watched is refused, and is never run", async () => {
  const { levee, supabase, titles, watch } = await start();
  const queries = [
    supabase.from("todos").update({ title: "written" }).eq("id", 15),
    supabase.from("todos").select("id", { count: "exact" }),
    supabaseWith({}).rpc("retitle", { todo: 15, new_title: "written" }),
    supabaseWith({}).from("todos").select().throwOnError(),
  ];
  for (const query of queries) await watch(query).becomes("refused", undefined, "not_watchable");
  await watch(supabase.rpc("retitle", { todo: 15, new_title: "x" })).becomes("refused", undefined, "no_such_route");
  equal(server.requests, []);
  const awaited = await titles(15);
  equal(awaited.data, [{ title: "ann 15" }]);
  for (const target of [awaited, supabase.from("todos"), "products/1"]) {
    throws(() => levee.watch(target, () => {}), TypeError);
  }
});
