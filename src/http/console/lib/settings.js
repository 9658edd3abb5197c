// The catalog of queue settings, and the conversion of their values from and to text.

import { formatValue } from "./format.js";
import { DURATION_UNITS, SIZE_UNITS, formatQuantity, parseQuantity } from "./units.js";

/**
 * @typedef {"classic" | "quorum" | "stream"} QueueType
 * @typedef {"duration" | "size" | "integer" | "number" | "text" | "exchange" | "choice" | "flag"} SettingKind
 * @typedef {object} Setting
 * @property {string} name The name of the queue argument.
 * @property {string} policyKey
 * @property {string} label
 * @property {string} group
 * @property {SettingKind} kind
 * @property {string} hint
 * @property {QueueType[]} types The queue types that accept it.
 * @property {string[]} [choices]
 */

/** @type {QueueType[]} */
export const QUEUE_TYPES = ["classic", "quorum", "stream"];

/** The API's name for the default exchange. No exchange can be declared with it. */
const DEFAULT_EXCHANGE = "amq.default";

/** @type {Record<string, [policyKey: string, label: string, kind: SettingKind, hint: string, more?: Partial<Setting>][]>} */
// prettier-ignore
const GROUPS = {
  Limits: [
    ["max-length", "Length limit", "integer", "The number of ready messages."],
    ["max-length-bytes", "Size limit", "size", "The total size of the messages, such as 512 MiB.", { types: QUEUE_TYPES }],
    ["overflow", "Overflow", "choice", "What happens at a limit. The default drops the oldest.", { choices: ["drop-head", "reject-publish", "reject-publish-dlx"] }],
    ["message-ttl", "Message TTL", "duration", "How long a message may wait, such as 30 min."],
    ["expires", "Queue expiry", "duration", "Deletes the queue once it is unused for this long."],
    ["max-age", "Maximum age", "text", "Such as 7D. The units are Y, M, D, h, m and s.", { types: ["stream"] }],
    ["stream-max-segment-size-bytes", "Segment size", "size", "Retention removes one segment at a time.", { types: ["stream"] }],
  ],
  "Dead letters": [
    ["dead-letter-exchange", "Dead-letter exchange", "exchange", `${DEFAULT_EXCHANGE} routes by a queue's name.`],
    ["dead-letter-routing-key", "Dead-letter routing key", "text", "By default, a message keeps its key."],
    ["delivery-limit", "Delivery limit", "integer", "The number of redeliveries. -1 is unlimited."],
    ["dead-letter-strategy", "Dead-letter strategy", "choice", "at-least-once holds what cannot be routed.", { types: ["quorum"], choices: ["at-most-once", "at-least-once"] }],
  ],
  Retries: [
    ["delayed-retry-min", "Minimum retry delay", "duration", "Enables the back-off, such as 1 s."],
    ["delayed-retry-max", "Maximum retry delay", "duration", "The longest delay, such as 10 min."],
    ["delayed-retry-multiplier", "Retry multiplier", "number", "The growth of the delay: at least 1."],
    ["delayed-retry-jitter", "Retry jitter", "number", "Shortens delays by a random fraction: 0 to 1."],
    ["delayed-retry-type", "Retry type", "choice", "Which redeliveries are delayed.", { choices: ["all", "failed", "returned", "disabled"] }],
  ],
  Delivery: [
    ["consumer-timeout", "Consumer timeout", "duration", "Requeues a message that is unacked for this long."],
    ["rate-limit", "Rate limit", "number", "Deliveries per second."],
    ["max-priority", "Maximum priority", "integer", "Enables priorities: up to 255.", { types: ["classic"] }],
    ["cache-ttl", "Deduplication window", "duration", "How long a deduplication key is retained."],
    ["single-active-consumer", "Single active consumer", "flag", "The other consumers stand by."],
    ["ordered-groups", "Ordered groups", "flag", "One unacked message per x-group-id."],
    ["message-deduplication", "Deduplicate messages", "flag", "Drops a message whose key is known."],
  ],
};

/** @type {Setting[]} */
const SETTINGS = Object.entries(GROUPS).flatMap(([group, rows]) =>
  rows.map(([policyKey, label, kind, hint, more]) => ({
    name: `x-${policyKey}`,
    policyKey,
    label,
    group,
    kind,
    hint,
    types: /** @type {QueueType[]} */ (["classic", "quorum"]),
    ...more,
  })),
);

/**
 * Returns the settings that a queue of `type` accepts, or all of them.
 * @param {QueueType} [type]
 */
export function selectSettings(type) {
  return SETTINGS.filter((setting) => !type || setting.types.includes(type));
}

/**
 * Formats `value` without rounding.
 * @param {Setting} setting
 * @param {unknown} value
 */
export function formatSetting({ kind }, value) {
  const isInteger = typeof value === "bigint" || Number.isInteger(value);
  if (isInteger && (kind === "duration" || kind === "size"))
    return formatQuantity(/** @type {number} */ (value), kind === "size" ? SIZE_UNITS : DURATION_UNITS);
  return kind === "exchange" && value === "" ? DEFAULT_EXCHANGE : formatValue(value);
}

/**
 * Throws if `text` has the wrong syntax for the setting. The broker checks the range.
 * @param {Setting} setting
 * @param {string} text
 */
export function parseSetting({ kind, label }, text) {
  const trimmed = text.trim();
  /** @returns {never} */
  const reject = (/** @type {string} */ expected) => {
    throw new Error(`${label} is “${text}”, but must be ${expected}.`);
  };
  switch (kind) {
    case "duration":
      return parseQuantity(trimmed, DURATION_UNITS) ?? reject("a number with the unit ms, s, min, h or d");
    case "size":
      return (
        parseQuantity(trimmed.replace(/\d$/, "$& B"), SIZE_UNITS) ??
        reject("a number of bytes, or have a unit such as KiB, MiB or GB")
      );
    case "integer":
      return /^-?\d+$/.test(trimmed) ? BigInt(trimmed) : reject("an integer");
    case "number":
      return /^\d*\.?\d+$/.test(trimmed) && Number.isFinite(Number(trimmed))
        ? Number(trimmed)
        : reject("a number, such as 0.5");
    case "exchange":
      return trimmed === DEFAULT_EXCHANGE ? "" : trimmed;
    default:
      return trimmed;
  }
}
