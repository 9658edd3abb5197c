// JSON without rounding: an integer outside the safe range is represented as a bigint.

/** @import { Table } from "../types.js" */

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
const MAX_INDENT_DEPTH = 32;

/** @param {string} text */
export function parseJson(text) {
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const revive = (_key, value, context) => {
    const isRounded = typeof value === "number" && !Number.isSafeInteger(value);
    return isRounded && context && /^-?\d+$/.test(context.source) ? BigInt(context.source) : value;
  };
  return JSON.parse(text, revive);
}

/** @param {unknown} value */
export function stringifyJson(value) {
  return JSON.stringify(value, (_key, inner) =>
    typeof inner === "bigint" ? JSON.rawJSON(String(inner)) : inner,
  );
}

/**
 * Parses the JSON object in the form field `label`. Empty text is an empty object.
 * @param {string} label
 * @param {string} text
 * @returns {Table}
 */
export function parseTable(label, text) {
  const expected = `${label} must be a JSON object, such as {"name": "value"}.`;
  let table;
  try {
    table = parseJson(text.trim() || "{}");
  } catch (cause) {
    throw new Error(expected, { cause });
  }
  if (typeof table !== "object" || table === null || Array.isArray(table)) throw new Error(expected);
  return table;
}

/**
 * Tokenizes and indents JSON. Only whitespace changes: numbers, escapes and duplicate keys are preserved.
 * @param {string} text
 * @returns {{ kind: "key" | "string" | "literal" | "punctuation", text: string }[] | undefined} `undefined` for invalid JSON.
 */
export function tokenizeIndented(text) {
  try {
    JSON.parse(text);
  } catch {
    return undefined;
  }
  let depth = 0;
  const createLineBreak = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT_DEPTH))}`;
  return text.match(TOKEN)?.map((token, index, tokens) => {
    if (token.startsWith('"')) return { kind: tokens[index + 1] === ":" ? "key" : "string", text: token };
    if (token === ":") return { kind: "punctuation", text: ": " };
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") {
      depth -= 1;
      return { kind: "punctuation", text: createLineBreak() + token };
    }
    if (/^[{[,]$/.test(token)) return { kind: "punctuation", text: token + createLineBreak() };
    return { kind: "literal", text: token.replace(/\s/g, "") };
  });
}
