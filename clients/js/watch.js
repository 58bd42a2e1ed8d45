// One watch. Its callback gets a value only after a check that the user is still the one whom it was loaded for, and
// is told `stale` within three seconds of the last sign of life.

import { Unwatchable } from "./source.js";
import { SILENCE_MS, SILENT } from "./stream.js";

/** @import { Problem, State } from "./index.js" */
/** @import { Asked, Source } from "./source.js" */
/** @import { Stream, Streams, Value } from "./stream.js" */
/** @typedef {{state: State, json?: string, error: Problem | null}} View */

/** Nothing announces a new token, so a watch asks for it this often. */
const CHECK_MS = 1000;
const NO_TOKEN = { code: "no_token", message: "the application has not given the user's token" };
const SEVERAL_ROWS = { code: "PGRST116", message: "JSON object requested, multiple (or no) rows returned" };

export class Watch {
  /** @type {Asked | undefined} */
  asked;
  /** @type {Value | undefined} */
  value;
  /** @type {State} */
  #state = "connecting";
  /** @type {Problem | null} */
  #error = null;
  /** The connection that last spoke of this watch. */
  #witness = { heardAt: performance.now() };
  /** @type {View | undefined} */
  #shown;
  /** @type {Stream | undefined} */
  #stream;
  #credentials = "";
  #user = "";
  #checkedAt = 0;
  #isChecking = false;
  #isReading = false;
  #isStopped = false;
  #source;
  #streams;
  #callback;

  /** @param {Source} source @param {Streams} streams @param {(update: object) => void} callback */
  constructor(source, streams, callback) {
    this.#source = source;
    this.#streams = streams;
    this.#callback = callback;
    streams.add(this);
    this.#check();
  }

  stop() {
    this.#isStopped = true;
    this.#leave();
    this.#streams.remove(this);
  }

  /** @param {Value} value @param {{heardAt: number}} witness */
  confirm(value, witness) {
    this.value = value;
    this.#witness = witness;
    this.#become("live", null);
  }

  /** Levee sends all that is due before `alive`, which so ends a mere silence. @param {object} witness */
  revive(witness) {
    if (this.#error === SILENT && witness === this.#witness) this.#become("live", null);
  }

  /** @param {Problem} error */
  doubt(error) {
    this.#become("stale", error);
    const isOutage = error.status !== 429 && !["overloaded", "loading", "paused"].includes(error.code);
    if (!this.value && isOutage) this.#readOnce();
  }

  /** @param {Problem} error */
  refuse(error) {
    this.#leave();
    this.#become("refused", error);
  }

  /** @param {number} now */
  tick(now) {
    if (this.#isChecking && (this.#state === "stale" || now - this.#checkedAt > SILENCE_MS)) {
      // The user is not known, so this repeats only what the callback already has.
      const error = this.#state === "stale" ? this.#error : NO_TOKEN;
      if (this.#shown?.state !== "refused") this.#show({ state: "stale", json: this.#shown?.json, error });
    }
    const isTrusted = this.#state === "live" || this.#state === "connecting";
    if (isTrusted && now - this.#witness.heardAt > SILENCE_MS) this.doubt(SILENT);
    if (now - this.#checkedAt >= CHECK_MS) this.#check();
  }

  /** @param {State} state @param {Problem | null} error */
  #become(state, error) {
    this.#state = state;
    this.#error = error;
    if (!this.#isShown(this.#view())) this.#check();
  }

  /** Asks who the user is now, and then shows what is theirs. */
  async #check() {
    if (this.#isChecking || this.#isStopped) return;
    this.#isChecking = true;
    this.#checkedAt = performance.now();
    try {
      const asked = await this.#source();
      if (!this.#isStopped) this.#follow(asked);
    } catch (cause) {
      const message = cause instanceof Error ? cause.message : String(cause);
      this.#leave();
      this.#credentials = this.#user = "";
      this.asked = this.value = undefined;
      if (cause instanceof Unwatchable) this.#become("refused", { code: "not_watchable", message });
      else this.#become("stale", { ...NO_TOKEN, message });
    }
    this.#isChecking = false;
    if (this.#state === "refused") this.value = undefined;
    this.#show(this.#view());
  }

  /** @param {Asked} asked */
  #follow(asked) {
    const credentials = JSON.stringify([...asked.headers]);
    if (credentials === this.#credentials) return;
    const user = userOf(asked.headers);
    if (user !== this.#user) this.value = undefined;
    if (!this.value) {
      this.#witness = { heardAt: performance.now() };
      this.#become("connecting", null);
    } else if (this.#state === "refused") {
      // The last token had expired, and the same user has a new one.
      this.#become("stale", this.#error);
    }
    this.#leave();
    this.asked = asked;
    this.#user = user;
    this.#credentials = credentials;
    this.#stream = this.#streams.join(this, credentials, asked.headers);
  }

  #leave() {
    this.#stream?.leave(this);
    this.#stream = undefined;
  }

  /** In an outage a stream sends no value, but an ordinary read may still get one. */
  async #readOnce() {
    if (this.#isReading || !this.asked) return;
    const user = this.#user;
    this.#isReading = true;
    const json = await this.asked.readOnce();
    this.#isReading = false;
    if (json === undefined || this.value || this.#state !== "stale" || user !== this.#user) return;
    this.value = { json };
    this.#check();
  }

  /** @returns {View} */
  #view() {
    return { state: this.#state, json: this.value?.json, error: this.#error };
  }

  /** @param {View} view */
  #isShown({ state, json, error }) {
    return state === this.#shown?.state && json === this.#shown.json && error?.code === this.#shown.error?.code;
  }

  /** @param {View} view */
  #show(view) {
    if (this.#isStopped || this.#isShown(view)) return;
    this.#shown = view;
    try {
      let { state, json, error } = view;
      let data = json === undefined ? undefined : JSON.parse(json);
      if (this.asked?.isMaybeSingle && Array.isArray(data)) {
        if (data.length > 1) error ??= SEVERAL_ROWS;
        data = data.length === 1 ? data[0] : null;
      }
      this.#callback({ data, state, error });
    } catch (error) {
      // It is reported as uncaught, and the other watches go on.
      queueMicrotask(() => {
        throw error;
      });
    }
  }
}

/** A text that a refreshed token leaves the same, and that another user or tenant changes. @param {Headers} headers */
function userOf(headers) {
  const others = [...headers].filter(([name]) => name !== "authorization");
  const token = headers.get("Authorization") ?? "";
  try {
    const payload = token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/");
    const { iat, exp, nbf, jti, ...claims } = JSON.parse(atob(payload));
    return JSON.stringify([others, claims]);
  } catch {
    return JSON.stringify([others, token]);
  }
}
