// A page of products: all of them, a category's, or those that a search finds.

import { follow } from "./follow.js";
import { asked, copy, fill, find, setText, showLink, showOffer, showRows } from "./page.js";
import { firstPage, pageOf, pageQuery } from "./paging.js";
import { draw } from "./pictures.js";

/** @import { Product } from "./page.js" */

/** @type {(import("./paging.js").Order & {id: string, label: string})[]} */
const ORDERS = [
  { id: "", label: "Featured", column: "id", isDescending: false },
  { id: "price", label: "Cheapest", column: "price", isDescending: false },
  { id: "price.desc", label: "Dearest", column: "price", isDescending: true },
  { id: "name", label: "A to Z", column: "name", isDescending: false },
];

/** @param {string} source The path of a view or a function. @param {Record<string, string>} parameters */
export function showListing(source, parameters) {
  find("main").append(copy("listing"));
  const order = ORDERS.find(({ id }) => id === asked.get("order")) ?? ORDERS[0];
  showRows(find("#orders"), ORDERS, "link", (link, { id, label }) => {
    showLink(link, label, firstPage({ order: id }), id === order.id);
  });

  const query = new URLSearchParams({ ...parameters, ...pageQuery(order), select: "id,name,price,stock,brand" });
  /** @param {Product[]} found */
  const show = (found) => {
    const { rows, number, previous, next } = pageOf(found, order);
    showRows(find("#products"), rows, "card", showCard);
    find("#nothing").hidden = rows.length > 0;
    setText(find("#page"), rows.length > 0 ? `Page ${number}` : "");
    offerPage(find("#previous"), previous);
    offerPage(find("#next"), next);
  };
  follow(`${source}?${query}`, show, find("#placeholder"));
}

/** @param {HTMLElement} card @param {Product} product */
function showCard(card, product) {
  fill(card, { name: product.name });
  find(".name", card).setAttribute("href", `?product=${product.id}`);
  showOffer(card, product);
  draw(find(".picture", card), product.name);
}

/** @param {HTMLElement} link @param {string | undefined} address */
function offerPage(link, address) {
  link.hidden = address === undefined;
  link.setAttribute("href", address ?? "./");
}
