// A page's address names the row that it comes after, or before. An offset would end at 10,000 rows, and would
// skip or repeat a row whenever one is added to an earlier page.

import { asked } from "./page.js";

/** @import { Product } from "./page.js" */
/** @typedef {{column: "id" | "name" | "price", isDescending: boolean}} Order */

const PAGE_SIZE = 12;

const isBackwards = asked.has("before");
/** The id of the row that this page starts from. Its value in the sorted column is in `at`. */
const edge = asked.get("before") ?? asked.get("after");
const number = edge === null ? 1 : Math.max(2, Number.parseInt(asked.get("page") ?? "", 10) || 2);

/**
 * The parameters that ask Levee for this page. Ties go by id.
 * @param {Order} order
 * @returns {Record<string, string>}
 */
export function pageQuery({ column, isDescending }) {
  const [direction, beyond] = isDescending === isBackwards ? ["asc", "gt"] : ["desc", "lt"];
  const [idDirection, idBeyond] = isBackwards ? ["desc", "lt"] : ["asc", "gt"];
  const order = column === "id" ? `id.${idDirection}` : `${column}.${direction},id.${idDirection}`;
  // A watch has no count, so one more row tells whether there is another page.
  const query = { order, limit: String(PAGE_SIZE + 1) };
  if (edge === null) return query;
  if (column === "id") return { ...query, id: `${idBeyond}.${edge}` };
  const value = asked.get("at") ?? "";
  const or = `(${column}.${beyond}.${quote(value)},id.${idBeyond}.${quote(edge)})`;
  return { ...query, [column]: `${beyond}e.${value}`, or };
}

/**
 * The rows to show, and the addresses of the pages on either side.
 * @param {Product[]} found What Levee gave for `pageQuery`.
 * @param {Order} order
 */
export function pageOf(found, { column }) {
  const hasMore = found.length > PAGE_SIZE;
  const rows = isBackwards ? found.slice(0, PAGE_SIZE).reverse() : found.slice(0, PAGE_SIZE);
  /** @param {"before" | "after"} side @param {Product | undefined} row @param {number} page */
  const beside = (side, row, page) =>
    row && page > 1
      ? firstPage({ page: String(page), [side]: String(row.id), ...(column !== "id" && { at: String(row[column]) }) })
      : firstPage();
  return {
    rows,
    number,
    previous: number > 1 ? beside("before", isBackwards && !hasMore ? undefined : rows[0], number - 1) : undefined,
    next: rows.length > 0 && (hasMore || isBackwards) ? beside("after", rows.at(-1), number + 1) : undefined,
  };
}

/** The address of this listing from its start, with some parameters changed. @param {Record<string, string>} changes */
export function firstPage(changes = {}) {
  const { page, before, after, at, ...listing } = Object.fromEntries(asked);
  return `?${new URLSearchParams({ ...listing, ...changes })}`;
}

/** Inside a group, a value with a comma or a parenthesis needs quotes. @param {string} value */
function quote(value) {
  return `"${value.replace(/["\\]/g, "\\$&")}"`;
}
