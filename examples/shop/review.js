// The review form. Levee takes the author from the token, and Postgres checks the rest. The product's watch then
// brings the new review, to this page as to everyone else's.

import { post, Refusal } from "./api.js";
import { find, setText } from "./page.js";
import { currentUser, endSession, say } from "./session.js";

/** What to tell the shopper about each field that Postgres can refuse. */
const ADVICE = { stars: "Choose a rating.", body: "Write a few words, and no more than 2,000 characters." };

/** @param {string} product */
export function offerReviewForm(product) {
  const form = /** @type {HTMLFormElement} */ (find("#review-form"));
  const button = find("[type=submit]", form);
  // It changes only once a review is known to be stored, so trying again cannot store a second one.
  let key = crypto.randomUUID();
  let isPosting = false;
  let hasPosted = false;

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const review = draftIn(form);
    // The second click of a double click comes during the post, or finds the form that the post has emptied.
    if (isPosting || (hasPosted && review.stars === null && review.body === "")) return;
    isPosting = true;
    // A button that is really disabled would lose the keyboard.
    button.ariaDisabled = "true";
    showFaults([]);
    say("Posting your review…");
    try {
      await post("/reviews", { ...review, product_id: product }, { token: currentUser()?.token ?? "", key });
      key = crypto.randomUUID();
      hasPosted = true;
      const { stars, body } = draftIn(form);
      if (stars === review.stars && body === review.body) form.reset();
      say("Thank you. Your review is posted.");
    } catch (error) {
      if (error instanceof Refusal && error.code === "idempotency_key_reused") {
        key = crypto.randomUUID();
        say("Your review was posted before you changed it. Post again to add this version too.");
      } else {
        explain(error);
      }
    }
    isPosting = false;
    button.ariaDisabled = "false";
  });
}

/** @param {HTMLFormElement} form */
function draftIn(form) {
  const fields = new FormData(form);
  return { stars: Number(fields.get("stars")) || null, body: String(fields.get("body")).trim() };
}

/** @param {unknown} error */
function explain(error) {
  if (!(error instanceof Refusal) || error.status >= 500) {
    say("We could not confirm that your review was posted. Please try again: it will not appear twice.");
  } else if (error.status === 401) {
    endSession();
  } else {
    const hasAdvice = showFaults(error.status === 413 ? ["body"] : error.fields);
    say(hasAdvice ? "Your review was not posted." : "Your review was not posted. Please try again later.");
  }
}

/** Puts the advice under each input that is at fault, and says whether any is. @param {string[]} fields */
function showFaults(fields) {
  for (const [name, advice] of Object.entries(ADVICE)) {
    setText(find(`#${name}-error`), fields.includes(name) ? advice : "");
    find(`#${name}`).ariaInvalid = String(fields.includes(name));
  }
  const first = Object.keys(ADVICE).find((name) => fields.includes(name));
  if (first) find(`#${first}`).focus();
  return first !== undefined;
}
