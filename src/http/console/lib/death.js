// Parses a dead letter's `x-death` header. It is untrusted, because any publisher can set it.

/** @import { Message } from "../types.js" */

const REASON_LABELS = new Map([
  ["rejected", "Rejected by a consumer"],
  ["expired", "Expired"],
  ["maxlen", "Evicted by the length limit"],
  ["delivery_limit", "Exceeded the delivery limit"],
]);

/**
 * Returns the message's dead-letter history, most recent entry first.
 * @param {Message} message
 * @returns {{ reasonLabel: string, queue: string, count: number, timestamp: number | undefined }[]}
 */
export function parseDeathHeader(message) {
  const header = message.properties.headers?.["x-death"];
  return (Array.isArray(header) ? header : [])
    .filter((death) => typeof death?.queue === "string" && typeof death.reason === "string")
    .map((death) => ({
      reasonLabel: REASON_LABELS.get(death.reason) ?? death.reason,
      queue: death.queue,
      count: typeof death.count === "number" ? death.count : 1,
      timestamp: typeof death.time === "number" ? death.time * 1000 : undefined,
    }));
}

/**
 * Returns the most recent `x-death` entry, unless the message is back in that entry's queue.
 * @param {Message} message
 * @param {string} queue The queue that contains the message.
 */
export function findRedrivableDeath(message, queue) {
  const latest = parseDeathHeader(message).at(0);
  return latest?.queue === queue ? undefined : latest;
}
