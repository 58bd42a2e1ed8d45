// Reads /status and /figures once a second, while the page is visible, and draws them.

import { showBanner, showUnreachable } from "./banner.js";
import { showShapes } from "./shapes.js";
import { showTables } from "./tables.js";
import { showTraffic } from "./traffic.js";

const PERIOD_MS = 1000;
const TIMEOUT_MS = 4000;

/** Paths are relative, so that the page also works under a proxy's prefix. @param {string} path */
async function get(path) {
  const reply = await fetch(path, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!reply.ok) throw new Error(`/${path} answered ${reply.status}`);
  return reply.json();
}

async function refresh() {
  const replies = await Promise.all([get("status"), get("figures")]).catch(() => null);
  if (!replies) return showUnreachable();
  const [status, figures] = replies;
  showBanner(status, figures);
  showTraffic(status, figures);
  showShapes(status);
  showTables(status, figures);
}

for (;;) {
  const period = new Promise((resolve) => setTimeout(resolve, PERIOD_MS));
  if (!document.hidden) await refresh();
  await period;
}
