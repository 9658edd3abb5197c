// Requests to the management API, with the credentials from the tab's session storage.

/** @import { ResourceId } from "../types.js" */
import { parseJson, stringifyJson } from "./json.js";
import { encodeCredentials, endSession, getCredentials, storeCredentials } from "./session.js";

const TIMEOUT_MS = 15_000;
const SLOW_RESPONSE_MS = 3000;

/**
 * While this is pending, a 401 may only mean that a request raced with the password change.
 * @type {Promise<unknown> | undefined}
 */
let passwordChange;

/** An HTTP error response, or a request that was rejected before it was sent. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/**
 * A template tag for paths under `api/`, which percent-encodes each name as one segment.
 * @param {TemplateStringsArray} parts
 * @param {...string} names
 */
export function apiPath(parts, ...names) {
  // Browsers normalize dot segments even when percent-encoded, which would change the target.
  const dotSegment = names.find((name) => name === "." || name === "..");
  if (dotSegment)
    throw new ApiError(
      400,
      `A browser cannot ask for the name “${dotSegment}”. Use the hutchmq command for this one.`,
    );
  if (names.includes("")) throw new ApiError(400, "A name is missing.");
  return `api/${String.raw(parts, ...names.map(encodeURIComponent))}`;
}

/** @param {ResourceId} queue */
export function getQueuePath({ vhost, name }) {
  return apiPath`queues/${vhost}/${name}`;
}

/** @param {ResourceId} exchange */
export function getExchangePath({ vhost, name }) {
  return apiPath`exchanges/${vhost}/${name || "amq.default"}`;
}

/**
 * @param {string} url
 * @param {Record<string, string>} [query]
 */
export function getJson(url, query) {
  return sendRequest("GET", query ? `${url}?${new URLSearchParams(query)}` : url);
}

/**
 * Returns the response's JSON, if any.
 * @param {string} method
 * @param {string} url
 * @param {unknown} [body] A `Blob` is sent unmodified, and any other value as JSON.
 */
export async function sendRequest(method, url, body) {
  const text = await requestText(method, url, body);
  return text ? parseJson(text) : undefined;
}

/**
 * Returns the response's text. A 401 for the current credentials logs the user out.
 * @param {string} method
 * @param {string} url
 * @param {unknown} [body]
 */
export async function requestText(method, url, body) {
  const credentials = getCredentials() ?? "";
  try {
    return await fetchText(credentials, method, url, body);
  } catch (error) {
    if (error instanceof ApiError && error.status === 401) {
      await passwordChange;
      if (getCredentials() === credentials)
        endSession("You were logged out, because your password was changed or your user was deleted.");
    }
    throw error;
  }
}

/**
 * Calls `onSlow` if `request` is still pending after `SLOW_RESPONSE_MS`. It is not aborted.
 * @template T
 * @param {Promise<T>} request
 * @param {() => void} onSlow
 */
export function watchResponseTime(request, onSlow) {
  const timer = setTimeout(onSlow, SLOW_RESPONSE_MS);
  return request.finally(() => clearTimeout(timer));
}

/**
 * Sends a `PUT` unless the object exists, which it would replace or report as a success.
 * @param {string} url
 * @param {unknown} body
 * @param {string} noun The kind of object, with its article, for the error message.
 */
export async function createResource(url, body, noun) {
  if (await isExisting(url)) throw new Error(`${noun} of that name exists already.`);
  await sendRequest("PUT", url, body);
}

/**
 * Sends a `PUT` if the object still exists, which it would otherwise create again.
 * @param {string} url
 * @param {unknown} body
 */
export async function replaceResource(url, body) {
  await getJson(url, { columns: "name" });
  await sendRequest("PUT", url, body);
}

/** @param {string} url */
export async function isExisting(url) {
  try {
    await getJson(url, { columns: "name" });
    return true;
  } catch (error) {
    if (error instanceof ApiError && error.status === 404) return false;
    throw error;
  }
}

/**
 * Changes the logged-in user's own password without logging them out.
 * @param {string} name
 * @param {{ password: string, tags: string[] }} user
 */
export function changeOwnPassword(name, user) {
  const saved = fetchText(getCredentials() ?? "", "PATCH", apiPath`users/${name}`, user);
  const renewed = saved.then(() => storeCredentials(encodeCredentials(name, user.password)));
  passwordChange = Promise.allSettled([renewed]);
  return renewed;
}

/**
 * Stores `credentials` if the broker accepts them.
 * @param {string} credentials
 */
export async function logIn(credentials) {
  await fetchText(credentials, "GET", "api/whoami");
  storeCredentials(credentials);
}

/**
 * @param {string} credentials
 * @param {string} method
 * @param {string} url
 * @param {unknown} [body]
 */
async function fetchText(credentials, method, url, body) {
  const response = await fetch(url, {
    method,
    headers: {
      Authorization: `Basic ${credentials}`,
      "Content-Type": "application/json",
      "X-Requested-With": "console",
    },
    body: body === undefined || body instanceof Blob ? body : stringifyJson(body),
    credentials: "omit",
    cache: "no-store",
    // Only GET has a timeout: a mutation such as a large redrive can be slow, and aborting would not undo it.
    signal: method === "GET" ? AbortSignal.timeout(TIMEOUT_MS) : undefined,
  }).catch((cause) => {
    throw new Error("The broker does not respond.", { cause });
  });
  const text = await response.text();
  if (response.ok) return text;
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const reason = text && isJson ? parseJson(text).reason : undefined;
  throw new ApiError(response.status, reason ?? `The response status was HTTP ${response.status}.`);
}
