// The shop's own requests. What a page shows comes from `follow.js` instead.

import { API } from "./settings.js";

const TIMEOUT_MS = 10_000;

/** A refusal by Levee. Its message is written for developers, so show a shopper your own words. */
export class Refusal extends Error {
  /** @param {{status: number, code: string, detail: string, errors?: {field: string}[]}} problem */
  constructor({ status, code, detail, errors = [] }) {
    super(detail);
    this.status = status;
    this.code = code;
    /** The fields that are at fault. */
    this.fields = errors.map(({ field }) => field);
  }
}

/** @param {string} url @param {RequestInit} [options] */
export async function request(url, options) {
  const reply = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options });
  const text = await reply.text();
  if (!reply.ok) throw new Refusal(JSON.parse(text));
  return text ? JSON.parse(text) : null;
}

/**
 * Levee stores at most one row for each `key`, so a post whose reply was lost can be sent again.
 * @param {string} path @param {object} row @param {{token: string, key: string}} sender
 */
export function post(path, row, { token, key }) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json", "Idempotency-Key": key };
  return request(API + path, { method: "POST", headers, body: JSON.stringify(row) });
}
