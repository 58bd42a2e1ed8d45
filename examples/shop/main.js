// Links and the search form load the page anew, and its query string says what to show.

import { follow } from "./follow.js";
import { showListing } from "./listing.js";
import { showOrders } from "./orders.js";
import { asked, find, showLink, showRows, showTitle } from "./page.js";
import { showProduct } from "./product.js";

const product = asked.get("product");
const category = product ? null : asked.get("category");
const words = asked.get("q")?.trim() ?? "";

if (product) {
  showProduct(product);
} else if (category) {
  showListing("/cards", { category: `eq.${category}` });
} else if (words) {
  showListing("/rpc/search", { words });
  showTitle(`Results for ${/["“”]/.test(words) ? words : `“${words}”`}`);
} else if (asked.has("orders")) {
  showOrders();
} else {
  showListing("/cards", {});
  showTitle("Everything for the home");
}

const search = /** @type {HTMLInputElement} */ (find("#search"));
search.defaultValue = words;
// A page that the browser kept for the Back button still has the words of the next search in its box.
addEventListener("pageshow", (event) => event.persisted && search.form?.reset());

follow("/rpc/departments", (/** @type {{id: number, name: string, products: number}[]} */ categories) => {
  const bar = find("#categories");
  const isFirstTime = bar.children.length === 0;
  const current = categories.find(({ id }) => String(id) === category);
  showRows(bar, categories, "link", (link, each) => {
    showLink(link, each.name, `?category=${each.id}`, each === current);
    link.title = `${each.products} products`;
  });
  // On a phone the bar scrolls sideways.
  if (current && isFirstTime) bar.scrollLeft = find("[aria-current=true]", bar).offsetLeft - bar.clientWidth / 3;
  if (category) showTitle(current?.name ?? "No such category");
});
