// Numbers as people read them, and elements that hold text only.

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => compact.format(value);

/** @param {number} value */
export const rate = (value) => `${count(Math.round(value * 10) / 10)}/s`;

/** Rounded down, so that only all of something is 100%. @param {number} share */
export const percent = (share) => `${Math.floor(share * 1000) / 10}%`;

/** @param {number} seconds */
export function duration(seconds) {
  if (Number.isNaN(seconds)) return "–";
  if (seconds < 0.001) return `${digits.format(seconds * 1e6)} µs`;
  return seconds < 1 ? `${digits.format(seconds * 1e3)} ms` : `${digits.format(seconds)} s`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${digits.format(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * The sum of some parts of a group, or of all.
 * @param {import("./replies.js").Counts} counts
 * @param {string} group
 * @param {(part: string) => boolean} isWanted
 */
export const total = (counts, group, isWanted = () => true) =>
  Object.entries(counts[group] ?? {}).reduce((sum, [part, value]) => (isWanted(part) ? sum + value : sum), 0);

/**
 * Strings become text nodes, so a key or an error that looks like markup stays text.
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {string} tone @param {string} text */
export const dot = (tone, text) => element("span", `dot ${tone}`, text);

/**
 * Replaces what `parent` holds, unless some of that is selected: the reader is about to copy it.
 * @param {HTMLElement} parent
 * @param {(Node | string)[]} children
 */
export function update(parent, ...children) {
  const selection = getSelection();
  if (!selection || selection.isCollapsed || !selection.containsNode(parent, true)) parent.replaceChildren(...children);
}

/**
 * Each cell knows its heading, which a narrow screen shows beside it.
 * @param {HTMLElement} body
 * @param {(Node | string)[][]} rows
 */
export function showRows(body, rows) {
  const headings = body.closest("table")?.querySelectorAll("th");
  /** @type {(content: Node | string, column: number) => HTMLElement} */
  const cell = (content, column) => {
    const made = element("td", headings?.[column].className ?? "", content);
    made.dataset.label = headings?.[column].textContent;
    return made;
  };
  update(body, ...rows.map((cells) => element("tr", "", ...cells.map(cell))));
}

/** @param {import("./replies.js").Counts} counts */
export const failures = (counts) => total(counts, "requests", (code) => code >= "500");

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}
