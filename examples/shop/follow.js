// Keeps the page current, and says so whenever it may not be. All that a page follows shares one connection.

import { createLevee } from "../../clients/js/index.js";
import { find, setText } from "./page.js";
import { restoreScroll } from "./scroll.js";
import { currentUser, endSession } from "./session.js";
import { API } from "./settings.js";

const levee = createLevee(API, { token: () => currentUser()?.token, pauseWhenHidden: true });

/** From the worst state to the best. The `placeholder` stands in for content that has not come. */
const STATES = {
  refused: {
    label: "Error",
    notice: "This page cannot be shown.",
    placeholder: "Its address may be wrong. Try a search, or choose a category.",
  },
  lost: {
    label: "Offline",
    notice: "The connection is lost, so this page may be out of date. Trying again.",
    placeholder: "We cannot load this page just now. It will appear as soon as we can.",
  },
  stale: {
    label: "Not current",
    notice: "Prices and stock cannot be checked just now, so this page may be out of date.",
    placeholder: "We cannot load this page just now. It will appear as soon as we can.",
  },
  connecting: { label: "Connecting", notice: "", placeholder: "Loading…" },
  live: { label: "Live", notice: "", placeholder: "" },
};

/** @typedef {keyof typeof STATES} State */

/** @type {Map<string, State>} */
const states = new Map();

/**
 * Gives `show` the value at `path`, at once and whenever it changes. Returns a function that stops.
 * @template Data
 * @param {string} path
 * @param {(data: Data) => void} show
 * @param {HTMLElement} [placeholder] It stands in for the page's main content, if that is what `show` shows.
 */
export function follow(path, show, placeholder) {
  let hasShown = false;
  const stop = levee.watch(path, (/** @type {import("../../clients/js/index.js").Update<Data>} */ update) => {
    const state = stateOf(update);
    states.set(path, state);
    if (update.data !== undefined) {
      show(update.data);
      hasShown = true;
    }
    if (placeholder) setText(placeholder, hasShown ? "" : STATES[state].placeholder);
    showWorstState();
    if (placeholder && hasShown) restoreScroll();
    if (update.error?.status === 401) endSession();
    else if (state === "refused") console.error(`Levee refused ${path}: ${update.error?.message}`);
  });
  return () => {
    stop();
    states.delete(path);
    if (placeholder) setText(placeholder, "");
    showWorstState();
  };
}

/** @param {import("../../clients/js/index.js").Update<unknown>} update @returns {State} */
function stateOf({ state, error, data }) {
  // After a 401 the client goes on without the token, and after a pause as soon as the page is visible.
  if (error?.status === 401 || error?.code === "paused") return "connecting";
  if (error?.code === "loading" && data === undefined) return "connecting";
  return error?.code === "unreachable" ? "lost" : state;
}

function showWorstState() {
  const present = [...states.values()];
  const worst = /** @type {State[]} */ (Object.keys(STATES)).find((state) => present.includes(state)) ?? "connecting";
  document.body.dataset.state = worst;
  setText(find("#state"), STATES[worst].label);
  setText(find("#notice"), STATES[worst].notice);
}
