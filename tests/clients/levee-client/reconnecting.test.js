import { deepStrictEqual as equal, ok } from "node:assert";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { test } from "node:test";
import { start } from "./application.js";
import { eventually, GATEWAY, order, sql, tokenOf } from "./stage.js";

const retitle = (id, title) => sql("UPDATE todos SET title = $2 WHERE id = $1", [id, title]);

/** Timers fire in order, so a busy machine delays this one and the client's alike. */
async function isStaleWithinThreeSeconds({ updates }, data) {
  await new Promise((resolve) => setTimeout(() => setImmediate(resolve), 3000));
  equal([updates.at(-1).state, updates.at(-1).data], ["stale", data]);
}

test("a hung gateway leaves a watch stale within three seconds, and live once it runs again", async () => {
  const { titles, watch } = await start();
  const [list, unchanged] = [watch(titles(1)), watch(titles(9))];
  await unchanged.becomes("live", [{ title: "ann 9" }]);
  await list.becomes("live", [{ title: "ann 1" }]);
  await order("freeze levee");
  try {
    await isStaleWithinThreeSeconds(list, [{ title: "ann 1" }]);
    await retitle(1, "meanwhile");
  } finally {
    await order("thaw levee");
  }
  await list.becomes("live", [{ title: "meanwhile" }]);
  await unchanged.becomes("live", [{ title: "ann 9" }]);
});

test("so does a network that drops all packets, even if the token cannot be had either", async (context) => {
  const sockets = [];
  const relay = createServer((near) => {
    const far = connect(new URL(GATEWAY).port, "127.0.0.1");
    for (const socket of [near, far]) sockets.push(socket.on("error", () => {}));
    near.pipe(far).pipe(near);
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  context.after(() => {
    relay.close();
    for (const socket of sockets) socket.destroy();
  });

  const first = tokenOf("ann");
  let token = first;
  const { watch } = await start({ gateway: `http://127.0.0.1:${relay.address().port}`, token: () => token });
  const todo = watch("/todos/2?select=title");
  await todo.becomes("live", { title: "ann 2" });
  let giveToken;
  token = new Promise((resolve) => {
    giveToken = resolve;
  });
  for (const socket of sockets) socket.unpipe();
  await isStaleWithinThreeSeconds(todo, { title: "ann 2" });
  await retitle(2, "meanwhile");
  giveToken(first);
  await todo.becomes("live", { title: "meanwhile" });
});

test("with Levee stopped, a new watch shows the application's own answer as stale", async () => {
  const { titles, watch, streams } = await start();
  const old = watch(titles(3));
  await old.becomes("live", [{ title: "ann 3" }]);
  await order("stop levee");
  let late;
  try {
    await old.becomes("stale", [{ title: "ann 3" }], "unreachable");
    late = watch(titles(4).single());
    await late.becomes("stale", { title: "ann 4" }, "unreachable");
  } finally {
    await order("start levee");
  }
  await old.becomes("live", [{ title: "ann 3" }]);
  await late.becomes("live", { title: "ann 4" });
  ok(JSON.parse(streams().at(-1).body).watches[0].id);
});

test("clients that lose their gateway together come back at different times", async () => {
  const waits = await Promise.all(
    Array.from({ length: 12 }, async () => {
      const tries = [];
      const refusing = async (url, init) => {
        if (!String(url).startsWith(GATEWAY)) return fetch(url, init);
        tries.push(performance.now());
        return Response.json({ status: 429, code: "rate_limited" }, { status: 429, headers: { "Retry-After": "1" } });
      };
      (await start({ fetch: refusing })).watch("/products/1");
      await eventually(() => ok(tries.length >= 3));
      return tries[2] - tries[1];
    }),
  );
  ok(Math.min(...waits) > 1000 && Math.max(...waits) - Math.min(...waits) > 100, `${waits}`);
});

test("a watch whose token has expired is refused, and goes on with the next token", async () => {
  // Levee allows 30 seconds for clocks that differ, so this token has three left.
  let token = tokenOf("ann", -27);
  const { watch } = await start({ token: () => token });
  const todo = watch("/todos/5?select=title");
  await todo.becomes("refused", undefined, "unauthorized");
  token = tokenOf("ann");
  await todo.becomes("live", { title: "ann 5" });
});

test("without Postgres a watch is stale, and a new one gets the cached value", async () => {
  const { watch } = await start();
  const old = watch("/products/1?select=name");
  await old.becomes("live", { name: "product 1" });
  equal((await fetch(`${GATEWAY}/products/2?select=name`)).status, 200);
  await order("stop postgres");
  let late;
  try {
    await old.becomes("stale", { name: "product 1" }, "unverified");
    late = watch("/products/2?select=name");
    await late.becomes("stale", { name: "product 2" }, "unverified");
  } finally {
    await order("start postgres");
  }
  await old.becomes("live", { name: "product 1" });
  await late.becomes("live", { name: "product 2" });
});

test("a watch beyond the user's limit is stale until another stops", async () => {
  await order("restart levee with", "server.max_streams_per_client = 2");
  const { titles, watch } = await start();
  const [first, second] = [watch(titles(6)), watch(titles(7))];
  await second.becomes("live", [{ title: "ann 7" }]);
  const third = watch(titles(8));
  await eventually(() => equal(third.updates.at(-1)?.error?.code, "too_many_streams"));
  equal(third.updates.at(-1).state, "stale");
  await retitle(7, "still live");
  await second.becomes("live", [{ title: "still live" }]);
  first.stop();
  await third.becomes("live", [{ title: "ann 8" }]);
});
