// Reads and searches a queue's messages without changing the queue.

/** @import { Message, PeekPage, ResourceId } from "../types.js" */
import { getQueuePath, sendRequest } from "./api.js";

/** @typedef {{ state?: string, ids?: string[], headers?: Record<string, string>, contains?: string }} MessageFilter */

export const PEEK_PAGE_SIZE = 20;
/** A page has only this prefix of each body. */
const MAX_BODY_BYTES = 65_536;
/** The number of messages that one request of a search reads. */
const SCAN_LIMIT = 20_000;

/**
 * Returns the API's filter for the URL parameters `state`, `id`, `contains` and `header` (`NAME=VALUE`).
 * @param {URLSearchParams} query
 * @returns {MessageFilter}
 */
export function parseFilter(query) {
  const [state, id, contains, header] = ["state", "id", "contains", "header"].map((name) => query.get(name));
  const [headerName, ...valueParts] = (header ?? "").split("=");
  return {
    ...(state && { state }),
    ...(id && { ids: [id] }),
    ...(contains && { contains }),
    ...(header && { headers: { [headerName]: valueParts.join("=") } }),
  };
}

/**
 * Whether `filter` makes the broker read messages that it does not return.
 * @param {MessageFilter} filter
 */
export function isSearch({ ids, headers, contains }) {
  return Boolean(ids ?? headers ?? contains);
}

/**
 * Loads the page at the cursor `from`. A long search takes many requests, and ends early with its partial
 * result once `shouldContinue` returns false.
 * @param {ResourceId} queue
 * @param {MessageFilter} filter
 * @param {string | undefined} from
 * @param {(scannedCount: number) => boolean} shouldContinue
 * @returns {Promise<PeekPage>}
 */
export async function loadPage(queue, filter, from, shouldContinue) {
  /** @type {Message[]} */
  const messages = [];
  let scanned = 0;
  for (let cursor = from; ;) {
    const step = await sendPeek(queue, {
      ...filter,
      from: cursor,
      count: PEEK_PAGE_SIZE - messages.length,
      truncate: MAX_BODY_BYTES,
      scan_limit: SCAN_LIMIT,
    });
    messages.push(...step.messages);
    scanned += step.scanned;
    // A step that ends before the scan limit has filled its page.
    const isFull = step.scanned < SCAN_LIMIT || messages.length === PEEK_PAGE_SIZE;
    if (step.next === null || isFull || !shouldContinue(scanned))
      return { messages, scanned, next: step.next };
    cursor = step.next;
  }
}

/**
 * Returns `message` with its complete body.
 * @param {ResourceId} queue
 * @param {Message} message
 * @param {string} [from] A cursor at or before the message.
 */
export async function loadCompleteMessage(queue, message, from) {
  if (!message.truncated) return message;
  const { messages } = await sendPeek(queue, { ids: [message.handle], count: 1, from });
  if (messages.length === 0) throw new Error("The message is no longer in the queue.");
  return messages[0];
}

/**
 * @param {ResourceId} queue
 * @param {object} spec
 * @returns {Promise<PeekPage>}
 */
function sendPeek(queue, spec) {
  return sendRequest("POST", `${getQueuePath(queue)}/peek`, spec);
}
