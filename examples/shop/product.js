// A product with its brand and latest reviews, all from one stream.

import { copy, fill, find, follow, showOffer, showTitle } from "./page.js";
import { draw } from "./pictures.js";
import { offerReviewForm } from "./review.js";

/** @typedef {{stars: number, body: string, created: string, users: {name: string, city: string}}} Review */
/** @typedef {Omit<import("./page.js").Product, "brand">} Basics */
/** @typedef {Basics & {description: string, brands: {name: string} | null, reviews: Review[]}} Details */

const QUERY = new URLSearchParams({
  select: "id,name,description,price,stock,brands(name),reviews(stars,body,created,users(name,city))",
  "reviews.order": "created.desc",
  "reviews.limit": "10",
});

const dates = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium" });

/** @param {string} id */
export function showProduct(id) {
  const page = copy("product");
  find("main").append(page);
  offerReviewForm(id);
  follow(`/products/${encodeURIComponent(id)}?${QUERY}`, (/** @type {Details | null} */ product) => {
    showTitle(product?.name ?? "No such product");
    page.classList.toggle("found", product !== null);
    if (!product) return;
    fill(page, { description: product.description });
    showOffer(page, { ...product, brand: product.brands?.name ?? null });
    draw(find(".picture", page), product.name);
    find("#reviews").replaceChildren(...product.reviews.map(review));
    find("#no-reviews").hidden = product.reviews.length > 0;
  });
}

/** @param {Review} review */
function review({ stars, body, created, users }) {
  const item = copy("review");
  const author = `${users.name}, ${users.city} · ${dates.format(new Date(created))}`;
  fill(item, { stars: "★".repeat(stars).padEnd(5, "☆"), body, author });
  find(".stars", item).ariaLabel = `${stars} out of 5 stars`;
  return item;
}
