// The login's credentials. Each tab keeps them in its session storage and passes them to new tabs, so they
// are never in persistent storage.

const CREDENTIALS_KEY = "hutchmq.login";
const NOTICE_KEY = "hutchmq.notice";

/** @typedef {{ type: "request" | "logout" } | { type: "offer", credentials: string }} TabMessage */

/** The name has the path, because a reverse proxy can serve several brokers from one origin. */
const tabChannel = new BroadcastChannel(`${CREDENTIALS_KEY} ${location.pathname}`);
/** @type {((credentials: string) => void) | undefined} */
let onOffer;

/**
 * @param {string} name
 * @param {string} password
 */
export function encodeCredentials(name, password) {
  return btoa(String.fromCharCode(...new TextEncoder().encode(`${name}:${password}`)));
}

export function getCredentials() {
  return sessionStorage.getItem(CREDENTIALS_KEY);
}

/** @param {string} credentials */
export function storeCredentials(credentials) {
  sessionStorage.setItem(CREDENTIALS_KEY, credentials);
  tabChannel.postMessage({ type: "offer", credentials });
}

/**
 * Calls `callback` with the credentials of each other tab that is logged in or logs in later, while this tab
 * has none. They may be out of date.
 * @param {(credentials: string) => void} callback
 */
export function requestCredentials(callback) {
  onOffer = callback;
  tabChannel.postMessage({ type: "request" });
}

/** Logs out every tab. */
export function logOut() {
  tabChannel.postMessage({ type: "logout" });
  endSession();
}

/**
 * Logs out this tab, and reloads it so that no data of the user remains in memory.
 * @param {string} [notice] The explanation that the login page shows.
 */
export function endSession(notice) {
  sessionStorage.clear();
  if (notice) sessionStorage.setItem(NOTICE_KEY, notice);
  location.reload();
}

/** Returns and removes the explanation of why the previous session ended. */
export function takeSessionNotice() {
  const notice = sessionStorage.getItem(NOTICE_KEY);
  sessionStorage.removeItem(NOTICE_KEY);
  return notice;
}

tabChannel.onmessage = (/** @type {MessageEvent<TabMessage>} */ { data: message }) => {
  const credentials = getCredentials();
  if (credentials === null) {
    if (message.type === "offer") onOffer?.(message.credentials);
  } else if (message.type === "request") tabChannel.postMessage({ type: "offer", credentials });
  else if (message.type === "logout") endSession();
};
