// What all pages share. Data reaches the page only as text, so no name or review is ever parsed as HTML.

/** @typedef {{id: number, name: string, price: number, stock: number, brand: string | null}} Product */

export const asked = new URLSearchParams(location.search);

export const euros = new Intl.NumberFormat("en", { style: "currency", currency: "EUR" });
export const dates = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium" });

/** @param {string} selector @param {ParentNode} [parent] */
export function find(selector, parent = document) {
  const element = parent.querySelector(selector);
  if (!element) throw new Error(`the page has no ${selector}`);
  return /** @type {HTMLElement} */ (element);
}

/** A copy of the element in a `<template>`. @param {string} id */
export function copy(id) {
  const template = /** @type {HTMLTemplateElement} */ (find(`#${id}`));
  return document.importNode(find("*", template.content), true);
}

/**
 * Setting the same text again would clear a selection, and a screen reader would repeat a notice.
 * @param {Element} element @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Sets the text of the element with each class. @param {ParentNode} parent @param {Record<string, string>} texts */
export function fill(parent, texts) {
  for (const [name, text] of Object.entries(texts)) setText(find(`.${name}`, parent), text);
}

/**
 * Shows each row in a copy of `template`. A row keeps its element for as long as it is listed, because a click is
 * lost if its element is replaced between the press and the release.
 * @template {{id: number | string}} Row
 * @param {HTMLElement} list @param {Row[]} rows @param {string} template
 * @param {(element: HTMLElement, row: Row) => void} show
 */
export function showRows(list, rows, template, show) {
  const focused = document.activeElement;
  const children = /** @type {HTMLElement[]} */ ([...list.children]);
  const known = new Map(children.map((child) => [child.dataset.id, child]));
  const elements = rows.map((row) => {
    const element = known.get(String(row.id)) ?? copy(template);
    element.dataset.id = String(row.id);
    show(element, row);
    return element;
  });
  for (const child of children) if (!elements.includes(child)) child.remove();
  for (const [place, element] of elements.entries()) {
    if (list.children[place] !== element) list.insertBefore(element, list.children[place] ?? null);
  }
  // An element that has moved has lost the keyboard.
  if (focused instanceof HTMLElement && list.contains(focused)) focused.focus({ preventScroll: true });
}

/** @param {HTMLElement} link @param {string} text @param {string} href @param {boolean} isCurrent */
export function showLink(link, text, href, isCurrent) {
  setText(link, text);
  link.setAttribute("href", href);
  link.ariaCurrent = String(isCurrent);
}

/** @param {string} title */
export function showTitle(title) {
  setText(find("h1"), title);
  document.title = `${title} · Polder Home`;
}

/** Shows what a card and a product's page both have. @param {HTMLElement} parent @param {Product} product */
export function showOffer(parent, { brand, price, stock }) {
  const supply = stock === 0 ? "Sold out" : stock < 10 ? `Only ${stock} left` : `${stock} in stock`;
  fill(parent, { brand: brand ?? "", price: euros.format(price), stock: supply });
  find(".stock", parent).classList.toggle("low", stock < 10);
}
