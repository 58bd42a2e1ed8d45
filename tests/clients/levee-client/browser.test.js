import { deepStrictEqual as equal, ok } from "node:assert";
import { test } from "node:test";
import { KEY } from "./application.js";
import { server } from "./server.js";
import { eventually, GATEWAY, order, sql } from "./stage.js";

const PAGE = `${server.url}/tests/clients/levee-client/page.html?gateway=${GATEWAY}&key=${KEY}`;

const inPage = (expression) => order("evaluate", expression);
const read = (query) => inPage(`${query}.then(({ data }) => data)`);
const signIn = (user) => read(`client.auth.signInWithPassword({ email: "${user}@example.com", password: "secret" })`);
const shows = (expression, expected) => eventually(async () => equal(await inPage(expression), expected));
const restRequests = () => server.requests.filter((request) => request.includes("/rest/"));
const OPEN_STREAMS = `sent.filter(({ url, init }) => url.endsWith("/_live") && !init.signal.aborted).length`;

async function open() {
  await order("visit", PAGE);
  await signIn("ann");
}

test("a page on another origin reads from Levee, and sees its own writes", async () => {
  await open();
  await shows(`titles(1).then(() => sent.at(-1).init.headers.has("Levee-Consistency"))`, false);
  // The browser now has this reply, and Levee confirms it with a 304.
  equal(await read("titles(1)"), [{ title: "ann 1" }]);
  equal(await inPage(`client.from("todos").select("*", { count: "exact", head: true }).then((r) => r.count)`), 150);
  equal(await inPage("titles(0).single().then(({ error }) => error.code)"), "PGRST116");
  equal(await read(`client.rpc("title_of", { todo: 1 })`), "ann 1");
  equal(restRequests(), []);
  const write = `client.from("todos").update({ title: "written" }).eq("id", 1)`;
  equal(await read(`${write}.then(() => titles(1))`), [{ title: "written" }]);
  equal(restRequests(), ["PATCH /rest/v1/todos?id=eq.1"]);
});

test("after the Back button, a read does not come from the browser's history", async () => {
  await open();
  await order("visit", `${PAGE}&slowly`);
  await shows("window.readWhileLoading", [[{ title: "ann 2" }], [{ id: 1 }]]);
  await sql("UPDATE todos SET title = 'changed' WHERE id = 2; UPDATE tags SET id = 2");
  await order("visit", PAGE);
  await order("back");
  await shows("window.readWhileLoading", [[{ title: "changed" }], [{ id: 2 }]]);
});

test("over a hundred watches share one connection, leave room for reads, and follow the user", async () => {
  await open();
  await inPage(`void (window.shown = Array.from({ length: 110 }, (_, n) => {
    levee.watch(titles(n + 3), ({ state, data }) => { shown[n] = [state, data?.[0]?.title].join(" ").trim(); });
  }))`);
  const all = (user) => Array.from({ length: 110 }, (_, n) => `live ${user} ${n + 3}`);
  await shows("shown", all("ann"));
  await shows(OPEN_STREAMS, 1);
  equal(await read("titles(3)"), [{ title: "ann 3" }]);
  await signIn("bob");
  await shows("shown", all("bob"));
  await sql("UPDATE todos SET title = 'changed' WHERE id = 1112");
  await shows("shown.at(-1)", "live changed");

  await order("freeze levee");
  try {
    await shows("shown.at(-1)", "stale changed");
  } finally {
    await order("thaw levee");
  }
  await shows("shown.at(-1)", "live changed");
});

test("a hidden page gives up its stream if it is told to", async () => {
  await open();
  await inPage("void levee.watch(titles(4), ({ state, data, error }) => { window.shown = [state, data, error]; })");
  await shows("window.shown", ["live", [{ title: "ann 4" }], null]);
  await inPage(`void Object.defineProperty(document, "hidden", { value: true, configurable: true })`);
  await shows(`[shown[0], shown[2]?.code, ${OPEN_STREAMS}]`, ["stale", "paused", 0]);
  await sql("UPDATE todos SET title = 'meanwhile' WHERE id = 4");
  await inPage("delete document.hidden");
  await shows("shown", ["live", [{ title: "meanwhile" }], null]);
});

test("a page that is left closes its stream at once, and opens another when it comes back", async () => {
  await open();
  await inPage("void levee.watch(titles(6), ({ state }) => { window.shown = state; })");
  await shows("window.shown", "live");
  equal(await inPage(`dispatchEvent(new Event("pagehide")) && ${OPEN_STREAMS}`), 0);
  await shows("shown", "stale");
  await inPage(`dispatchEvent(new Event("pageshow"))`);
  await shows("shown", "live");
});

test("a page works with Levee stopped", async () => {
  await order("stop levee");
  await open();
  equal(await read("titles(5)"), [{ title: "ann 5" }]);
  ok(restRequests().includes("GET /rest/v1/todos?select=title&list=eq.5"));
});
