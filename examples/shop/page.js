// What all pages share. Data reaches the page only as text, so no name or review is ever parsed as HTML.

import { watch } from "./levee.js";

/** @typedef {{id: number, name: string, price: number, stock: number, brand: string | null}} Product */

export const asked = new URLSearchParams(location.search);

const euros = new Intl.NumberFormat("en", { style: "currency", currency: "EUR" });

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

/** Sets the text of the element with each class. @param {ParentNode} parent @param {Record<string, string>} texts */
export function fill(parent, texts) {
  for (const [name, text] of Object.entries(texts)) find(`.${name}`, parent).textContent = text;
}

/** @param {string} text @param {string} href @param {boolean} [isCurrent] */
export function link(text, href, isCurrent = false) {
  return Object.assign(document.createElement("a"), { textContent: text, href, ariaCurrent: String(isCurrent) });
}

/** Replaces the children, and keeps the keyboard on the same link. @param {Element} parent @param {Node[]} children */
export function replace(parent, children) {
  const focused = parent.querySelector("a:focus")?.getAttribute("href");
  parent.replaceChildren(...children);
  const same = [...parent.querySelectorAll("a")].find((anchor) => anchor.getAttribute("href") === focused);
  same?.focus({ preventScroll: true });
}

/** @param {string} title */
export function showTitle(title) {
  find("h1").textContent = title;
  document.title = `${title} · Polder Home`;
}

/** Shows what a card and a product's page both have. @param {HTMLElement} parent @param {Product} product */
export function showOffer(parent, { brand, price, stock }) {
  const supply = stock === 0 ? "Sold out" : stock < 10 ? `Only ${stock} left` : `${stock} in stock`;
  fill(parent, { brand: brand ?? "", price: euros.format(price), stock: supply });
  find(".stock", parent).classList.toggle("low", stock < 10);
}

/** The label and the notice of each state, from the worst to the best. */
const STATES = {
  refused: ["Error", "This page cannot be shown."],
  lost: ["Offline", "The connection is lost, so this page may be out of date. Trying again."],
  stale: ["Not current", "Prices and stock cannot be checked just now, so this page may be out of date."],
  connecting: ["Connecting", ""],
  live: ["Live", ""],
};

/** @type {Map<string, import("./levee.js").State>} */
const streams = new Map();

/**
 * Watches `path`, and shows the worst state among the page's streams.
 * @param {string} path
 * @param {(value: any) => void} show
 */
export function follow(path, show) {
  watch(path, show, (state) => {
    streams.set(path, state);
    const order = Object.keys(STATES);
    const [worst] = [...streams.values()].sort((a, b) => order.indexOf(a.name) - order.indexOf(b.name));
    const [label, notice] = STATES[worst.name];
    document.body.dataset.state = worst.name;
    find("#state").textContent = label;
    const text = worst.detail ? `${notice} Levee says: ${worst.detail}.` : notice;
    // A screen reader would read the same notice again.
    if (find("#notice").textContent !== text) find("#notice").textContent = text;
  });
}
