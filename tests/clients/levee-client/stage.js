// The gateway, the Postgres and the browser of tests/suite/client/stage.rs, and ways to wait for them.

import { createHmac, randomUUID } from "node:crypto";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

export const ROOT = new URL("../../../", import.meta.url);
export const installed = createRequire(new URL("target/clients/", ROOT));
export const GATEWAY = process.env.GATEWAY_URL;
/** This is `feed.max_lag` in levee.toml. */
export const BOUND_MS = 2000;
/** Only a failing test waits this long. */
export const PATIENCE_MS = 45_000;

export const postgres = new (installed("pg").Pool)({ connectionString: process.env.POSTGRES_URL, max: 4 });
// Some tests stop Postgres, which breaks the idle connections.
postgres.on("error", () => {});
export const sql = async (text, values) => (await postgres.query(text, values)).rows;

const lines = createInterface({ input: process.stdin });
const results = lines[Symbol.asyncIterator]();
after(() => {
  lines.close();
  return postgres.end();
});

export async function order(what, argument = "") {
  process.stderr.write(`${JSON.stringify([what, argument])}\n`);
  const { done, value } = await results.next();
  if (done) process.exit(1);
  return JSON.parse(value);
}

/** Waits until `check` throws nothing. */
export async function eventually(check) {
  const deadline = performance.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (performance.now() > deadline) throw error;
    }
    await sleep(20);
  }
}

export function tokenOf(user, seconds = 600) {
  const encode = (part) => Buffer.from(JSON.stringify(part)).toString("base64url");
  const claims = { sub: user, role: "authenticated", iss: "https://login.example", aud: "authenticated" };
  const exp = Math.floor(Date.now() / 1000) + seconds;
  const text = `${encode({ alg: "HS256" })}.${encode({ ...claims, exp, jti: randomUUID() })}`;
  return `${text}.${createHmac("sha256", process.env.JWT_SECRET).update(text).digest("base64url")}`;
}
