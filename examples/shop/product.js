// A product with its brand and latest reviews, all from one watch.

import { follow } from "./follow.js";
import { copy, dates, fill, find, showOffer, showRows, showTitle } from "./page.js";
import { draw } from "./pictures.js";
import { offerReviewForm } from "./review.js";
import { offerSignIn } from "./session.js";

/** @typedef {{id: number, stars: number, body: string, created: string, users: {name: string, city: string}}} Review */
/** @typedef {Omit<import("./page.js").Product, "brand">} Basics */
/** @typedef {Basics & {description: string, brands: {name: string} | null, reviews: Review[]}} Details */

const QUERY = new URLSearchParams({
  select: "id,name,description,price,stock,brands(name),reviews(id,stars,body,created,users(name,city))",
  "reviews.order": "created.desc",
  "reviews.limit": "10",
});

/** @param {string} id */
export function showProduct(id) {
  const page = copy("product");
  find("main").append(page);
  offerSignIn();
  offerReviewForm(id);
  /** @param {Details | null} product */
  const show = (product) => {
    showTitle(product?.name ?? "No such product");
    page.classList.toggle("found", product !== null);
    if (!product) return;
    fill(page, { description: product.description });
    showOffer(page, { ...product, brand: product.brands?.name ?? null });
    draw(find(".picture", page), product.name);
    showRows(find("#reviews"), product.reviews, "review", showReview);
    find("#no-reviews").hidden = product.reviews.length > 0;
  };
  follow(`/products/${encodeURIComponent(id)}?${QUERY}`, show, find("#placeholder"));
}

/** @param {HTMLElement} item @param {Review} review */
function showReview(item, { stars, body, created, users }) {
  const author = `${users.name}, ${users.city} · ${dates.format(new Date(created))}`;
  fill(item, { stars: "★".repeat(stars).padEnd(5, "☆"), body, author });
  find(".stars", item).ariaLabel = `${stars} out of 5 stars`;
}
