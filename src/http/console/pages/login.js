// The pages before the console: the login form, and the wait for the broker's first response.

/** @import { Child } from "../lib/dom.js" */
import { logIn } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { encodeCredentials, logOut, requestCredentials, takeSessionNotice } from "../lib/session.js";
import { renderField, renderForm, renderInput } from "../ui/form.js";
import { renderButton, renderError } from "../ui/parts.js";
import { renderBrand } from "../ui/shell.js";

/** The form is delayed by this long, so that it does not flash while another tab's login is adopted. */
const FORM_DELAY_MS = 150;

/**
 * Calls `onLogin` once, after a login with the form or with another tab's credentials.
 * @param {() => void} onLogin
 */
export function showLoginPage(onLogin) {
  const notice = takeSessionNotice();
  let isLoggedIn = false;
  const attemptLogin = async (/** @type {string} */ credentials) => {
    await logIn(credentials);
    if (isLoggedIn) return;
    isLoggedIn = true;
    onLogin();
  };
  // If the broker rejects another tab's credentials, the form remains.
  requestCredentials((credentials) => attemptLogin(credentials).catch(() => {}));
  setTimeout(() => isLoggedIn || showForm(attemptLogin, notice), FORM_DELAY_MS);
}

/** @param {unknown} [error] The error of the last attempt. */
export function showConnectingPage(error) {
  showContent([
    error ? renderError(error) : null,
    h("p", "muted", "Connecting to the broker…"),
    error ? renderButton("Log out", logOut) : null,
  ]);
}

/**
 * @param {(credentials: string) => Promise<void>} attemptLogin
 * @param {string | null} notice
 */
function showForm(attemptLogin, notice) {
  const user = renderInput({ required: true, autocomplete: "username" });
  const password = renderInput({ type: "password", autocomplete: "current-password" });
  const fields = [renderField("User", user), renderField("Password", password)];
  const submit = () => attemptLogin(encodeCredentials(user.value, password.value));
  showContent([
    notice && renderError(notice),
    renderForm(fields, h("button", "button primary", "Log in"), submit),
    h("p", "muted", "From localhost, a new broker accepts the user guest with the password guest."),
  ]);
  user.focus();
}

/** @param {Child} content */
function showContent(content) {
  document.body.replaceChildren(h("main", "login stack", h("h1", {}, renderBrand()), content));
}
