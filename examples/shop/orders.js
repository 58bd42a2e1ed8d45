// The signed-in user's orders. The query names no user: a policy in Postgres decides whose rows it gives.

import { follow } from "./follow.js";
import { copy, dates, euros, fill, find, showRows, showTitle } from "./page.js";
import { currentUser, followUser, offerSignIn } from "./session.js";

/** @typedef {{id: number, product_id: number | null, item: string, price: number, status: string, placed: string}} Order */

const LATEST = "/orders?select=id,product_id,item,price,status,placed&order=placed.desc&limit=50";

export function showOrders() {
  find("main").append(copy("account"));
  showTitle("Your orders");
  offerSignIn();
  /** @type {(() => void) | undefined} */
  let stop;
  followUser(() => {
    // One user's orders must be gone before the next user can look.
    stop?.();
    find("#purchases").replaceChildren();
    find("#no-purchases").hidden = true;
    stop = currentUser() ? follow(LATEST, show, find("#placeholder")) : undefined;
  });
}

/** @param {Order[]} orders */
function show(orders) {
  showRows(find("#purchases"), orders, "purchase", (row, { id, product_id, item, price, status, placed }) => {
    fill(row, { item, status, price: euros.format(price), placed: `Order ${id} · ${dates.format(new Date(placed))}` });
    row.dataset.status = status;
    if (product_id === null) find(".item", row).removeAttribute("href");
    else find(".item", row).setAttribute("href", `?product=${product_id}`);
  });
  find("#no-purchases").hidden = orders.length > 0;
}
