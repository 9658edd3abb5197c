// Formats numbers, durations, timestamps and values for display.

import { stringifyJson } from "./json.js";
import { DURATION_UNITS } from "./units.js";

const INTEGER_FORMAT = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const DECIMAL_FORMAT = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const COMPACT_FORMAT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const DISPLAY_UNITS = Object.entries(DURATION_UNITS).filter(([unit]) => unit !== "ms");

export const formatCount = INTEGER_FORMAT.format;
export const formatCompact = COMPACT_FORMAT.format;

/**
 * @param {number} number
 * @param {string} noun
 */
export function formatPlural(number, noun) {
  return `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} perSecond */
export function formatRate(perSecond) {
  if (perSecond > 0 && perSecond < 0.05) return "<0.1/s";
  return `${(perSecond < 10 ? DECIMAL_FORMAT : INTEGER_FORMAT).format(perSecond)}/s`;
}

/** @param {number} bytes */
export function formatSize(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), SIZE_UNITS.length - 1);
  return `${DECIMAL_FORMAT.format(bytes / 1024 ** power)} ${SIZE_UNITS[power]}`;
}

/**
 * Rounds a duration to its largest unit, or to two units while the first has one digit: "2 d 23 h", "45 min".
 * @param {number} ms
 */
export function formatDuration(ms) {
  const index = DISPLAY_UNITS.findIndex(([, length]) => ms >= length);
  const [, majorMs] = DISPLAY_UNITS[index] ?? ["s", 1000];
  const stepMs = ms < 10 * majorMs ? (DISPLAY_UNITS[index + 1]?.[1] ?? majorMs) : majorMs;
  let remainingMs = index < 0 ? 0 : Math.round(ms / stepMs) * stepMs;
  const parts = [];
  for (const [unit, length] of DISPLAY_UNITS) {
    if (remainingMs >= length) parts.push(`${formatCount(Math.floor(remainingMs / length))} ${unit}`);
    remainingMs %= length;
  }
  return parts.join(" ") || "0 s";
}

/** @param {number} msSinceEpoch */
export function formatTimestamp(msSinceEpoch) {
  return new Date(msSinceEpoch).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}

/**
 * Escapes control and bidirectional characters, which would be invisible or reorder adjacent text.
 * @param {string} text
 */
export function escapeControls(text) {
  const escapeCharacter = (/** @type {string} */ character) =>
    `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/(?![\t\n]|\r\n)[\p{Cc}\p{Bidi_Control}]/gu, escapeCharacter);
}

/**
 * Formats the value of a header or an argument.
 * @param {unknown} value
 */
export function formatValue(value) {
  return typeof value === "string" && value !== "" ? value : stringifyJson(value);
}

/** @param {unknown} error */
export function getErrorMessage(error) {
  return error instanceof Error ? error.message : String(error);
}
