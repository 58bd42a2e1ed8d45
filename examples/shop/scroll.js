// A browser restores the scroll position before the content has come, while the page is still too short for it.

const KEY = `scroll ${location.search}`;

let isRestored = false;

history.scrollRestoration = "manual";

addEventListener("pagehide", () => {
  if (isRestored) sessionStorage.setItem(KEY, String(scrollY));
});

/** Call this once the content is shown. It acts only after a reload, Back or Forward. */
export function restoreScroll() {
  if (isRestored) return;
  isRestored = true;
  const [arrival] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
  if (arrival?.type !== "navigate") scrollTo(0, Number(sessionStorage.getItem(KEY)));
}
