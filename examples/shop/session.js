// Who is signed in, and the buttons that change it.

import { request } from "./api.js";
import { find, setText } from "./page.js";
import { API } from "./settings.js";

const changes = new EventTarget();

/** @returns {{token: string, name: string} | null} */
export const currentUser = () => JSON.parse(sessionStorage.getItem("user") ?? "null");

/** Calls `listener` now, and whenever the user changes. @param {() => void} listener */
export function followUser(listener) {
  changes.addEventListener("change", listener);
  // The user may have signed out on a later page, while the browser kept this one for the Back button.
  addEventListener("pageshow", (event) => event.persisted && listener());
  listener();
}

/** Call this when Levee no longer takes the token. */
export function endSession() {
  if (!currentUser()) return;
  setUser(null);
  say("Your session has ended. Please sign in again.");
}

/** Tells the shopper what became of their action, if this page has any. @param {string} text */
export function say(text) {
  const outcome = document.querySelector("#outcome");
  if (outcome) setText(outcome, text);
}

export function offerSignIn() {
  find("#sign-in").addEventListener("click", async () => {
    say("Signing in…");
    try {
      setUser(await signIn());
      say("");
      find("#signed-in").focus();
    } catch {
      say("We cannot sign you in just now. Please try again.");
    }
  });
  find("#sign-out").addEventListener("click", () => {
    setUser(null);
    say("");
    find("#sign-in").focus();
  });
  followUser(() => {
    const user = currentUser();
    find("#sign-in").hidden = user !== null;
    find("#signed-in").hidden = user === null;
    setText(find("#user"), user?.name ?? "");
  });
}

// The demo hands a token to whoever asks. A real shop gets one from its identity provider here.
async function signIn() {
  const { id, token } = await request("sign-in", { method: "POST" });
  const { name } = await request(`${API}/users/${id}`);
  return { token, name };
}

/** @param {ReturnType<typeof currentUser>} user */
function setUser(user) {
  sessionStorage.setItem("user", JSON.stringify(user));
  changes.dispatchEvent(new Event("change"));
}
