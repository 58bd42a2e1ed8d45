// Links and the search form load the page anew, and its query string says what to show.

import { showListing } from "./listing.js";
import { asked, find, follow, link, replace, showTitle } from "./page.js";
import { showProduct } from "./product.js";

const product = asked.get("product");
const category = asked.get("category");
const words = asked.get("q")?.trim();

if (product) {
  showProduct(product);
} else if (category) {
  showListing({ category: `eq.${category}` });
} else if (words) {
  showListing({ search: `wfts(english).${words}` });
  showTitle(`Results for “${words}”`);
  find("#search").setAttribute("value", words);
} else {
  showListing({});
  showTitle("Everything for the home");
}

follow("/rpc/departments", (/** @type {{id: number, name: string, products: number}[]} */ categories) => {
  const current = categories.find(({ id }) => String(id) === category);
  const links = categories.map((each) =>
    Object.assign(link(each.name, `?category=${each.id}`, each === current), { title: `${each.products} products` }),
  );
  const bar = find("#categories");
  replace(bar, links);
  // On a phone the bar scrolls sideways.
  if (current) bar.scrollLeft = find("[aria-current=true]", bar).offsetLeft - bar.clientWidth / 3;
  if (category && !product) showTitle(current?.name ?? "No such category");
});
