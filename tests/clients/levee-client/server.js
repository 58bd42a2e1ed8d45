// Stands in for the application's server. It signs users in, serves the browser's files, and turns the simplest of
// PostgREST's requests into SQL under the user's role. It trusts every token.

import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { after, beforeEach } from "node:test";
import { postgres, ROOT, tokenOf } from "./stage.js";

export const server = {
  url: "",
  /** The method and the URL of each request of this test. */
  requests: [],
  /** Every reply waits for this promise. */
  gate: undefined,
};

const listener = createServer(async (request, response) => {
  server.requests.push(`${request.method} ${request.url}`);
  const body = await text(request);
  const failed = (error) => ({ status: 400, json: { code: error.code, message: error.message } });
  const { status = 200, type = "application/json", json, content } = await answer(request, body).catch(failed);
  await server.gate;
  response.writeHead(status, { "Content-Type": type }).end(content ?? JSON.stringify(json));
});
await once(listener.listen(0, "127.0.0.1"), "listening");
server.url = `http://127.0.0.1:${listener.address().port}`;
beforeEach(() => Object.assign(server, { requests: [], gate: undefined }));
after(() => listener.close().closeAllConnections());

/** Holds back the server's replies until the result is called. */
export function holdReplies() {
  let release;
  server.gate = new Promise((resolve) => {
    release = resolve;
  });
  return release;
}

async function answer(request, body) {
  const { pathname, searchParams } = new URL(request.url, server.url);
  const [, name] = /^\/(?:rest\/v1|api)\/(.+)/.exec(pathname) ?? [];
  if (name) return query(request, name, searchParams, body ? JSON.parse(body) : {});
  if (pathname === "/auth/v1/token") {
    const { email, refresh_token } = JSON.parse(body);
    const id = refresh_token ?? email.split("@")[0];
    return { json: { access_token: tokenOf(id), refresh_token: id, expires_in: 600, user: { id } } };
  }
  if (pathname === "/never") return new Promise(() => {});
  if (/\.(js|html)$/.test(pathname)) {
    const type = pathname.endsWith(".js") ? "text/javascript" : "text/html";
    return { type, content: await readFile(new URL(`.${pathname}`, ROOT)) };
  }
  return { json: { from: "the application" } };
}

async function query({ method, headers }, name, parameters, fields) {
  const values = [];
  const bind = (value) => `$${values.push(value)}`;
  const assign = (sign) => Object.entries(fields).map(([field, value]) => `${field} ${sign} ${bind(value)}`);
  const filters = [...parameters].filter(([, value]) => value.startsWith("eq."));
  const where = ["true", ...filters.map(([column, value]) => `${column} = ${bind(value.slice(3))}`)].join(" AND ");

  if (name.startsWith("rpc/")) {
    const [{ result }] = await asUser(headers, `SELECT ${name.slice(4)}(${assign("=>")}) AS result`, values);
    return { json: result };
  }
  if (method === "PATCH") {
    await asUser(headers, `UPDATE ${name} SET ${assign("=")} WHERE ${where}`, values);
    return { status: 204, content: "" };
  }
  const rows = await asUser(headers, `SELECT ${parameters.get("select") ?? "*"} FROM ${name} WHERE ${where}`, values);
  if (!headers.accept.includes("pgrst.object")) return { json: rows };
  const error = { code: "PGRST116", details: `The result contains ${rows.length} rows` };
  return rows.length === 1 ? { json: rows[0] } : { status: 406, json: error };
}

async function asUser({ authorization = "" }, statement, values) {
  const payload = authorization.split(".")[1];
  const claims = payload ? JSON.parse(Buffer.from(payload, "base64url")) : { role: "anon" };
  const session = await postgres.connect();
  try {
    await session.query(`BEGIN; SET LOCAL ROLE ${claims.role}`);
    await session.query("SELECT set_config('request.jwt.claims', $1, true)", [claims]);
    return (await session.query(statement, values)).rows;
  } finally {
    await session.query("COMMIT").finally(() => session.release());
  }
}
