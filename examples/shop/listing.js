// A page of products: all of them, a category's, or those that a search finds.

import { asked, copy, fill, find, follow, link, replace, showOffer } from "./page.js";
import { draw } from "./pictures.js";

const PAGE_SIZE = 12;
const ORDERS = { "": "Featured", price: "Cheapest", "price.desc": "Dearest", name: "A to Z" };

/** @param {Record<string, string>} filters */
export function showListing(filters) {
  find("main").append(copy("listing"));
  const order = asked.get("order") ?? "";
  const page = Math.max(1, Number.parseInt(asked.get("page") ?? "", 10) || 1);
  const orders = Object.entries(ORDERS).map(([value, label]) => link(label, address(value, 1), value === order));
  find("#orders").append(...orders);

  const query = new URLSearchParams({
    ...filters,
    ...(order && { order }),
    select: "id,name,price,stock,brand",
    offset: String((page - 1) * PAGE_SIZE),
    // A stream carries no count, so one more row tells whether there is a next page.
    limit: String(PAGE_SIZE + 1),
  });
  follow(`/cards?${query}`, (/** @type {import("./page.js").Product[]} */ products) => {
    replace(find("#products"), products.slice(0, PAGE_SIZE).map(card));
    find("#nothing").hidden = products.length > 0;
    replace(find("#pages"), [
      ...(page > 1 ? [link("← Previous", address(order, page - 1))] : []),
      ...(products.length > 0 ? [new Text(`Page ${page}`)] : []),
      ...(products.length > PAGE_SIZE ? [link("Next →", address(order, page + 1))] : []),
    ]);
  });
}

/** @param {import("./page.js").Product} product */
function card(product) {
  const card = copy("card");
  fill(card, { name: product.name });
  find(".name", card).setAttribute("href", `?product=${product.id}`);
  showOffer(card, product);
  draw(find(".picture", card), product.name);
  return card;
}

/** This listing in another order, or at another page. @param {string} order @param {number} page */
function address(order, page) {
  return `?${new URLSearchParams({ ...Object.fromEntries(asked), order, page: String(page) })}`;
}
