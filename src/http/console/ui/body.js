// Renders a message body as indented JSON, plain text or a hex dump.

/** @import { Message } from "../types.js" */
import { h, saveFile } from "../lib/dom.js";
import { formatSize, escapeControls } from "../lib/format.js";
import { tokenizeIndented } from "../lib/json.js";
import { showFailure } from "./dialog.js";
import { renderLongText } from "./long-text.js";
import { renderButton } from "./parts.js";

const MAX_HEX_BYTES = 2048;
const BYTES_PER_LINE = 16;
const PREVIEW_CHARACTERS = 200;

/**
 * Returns a one-line prefix of the body.
 * @param {Message} message
 */
export function formatPreview({ payload, payload_encoding }) {
  if (payload_encoding === "base64") return "(binary)";
  return escapeControls(payload.slice(0, PREVIEW_CHARACTERS).replace(/\s+/g, " ")) || "(empty)";
}

/**
 * @param {Message} message
 * @param {() => Promise<Message>} loadComplete Returns the message without truncation.
 */
export function renderBody(message, loadComplete) {
  const download = () => loadComplete().then(downloadBody, (error) => showFailure("Download", error));
  const { kind, content, isTruncated } =
    message.payload_encoding === "base64" ? renderHexDump(message) : renderText(message);
  const caption = `${kind}, ${formatSize(message.payload_bytes)}${isTruncated ? ". Only the start is shown." : ""}`;
  return h(
    "figure",
    "body",
    h("figcaption", {}, caption, renderButton("Download", download)),
    h("pre", { tabindex: 0, class: kind.toLowerCase() }, content),
  );
}

/** @param {Message} message */
function renderText({ payload, truncated }) {
  const jsonTokens = truncated ? undefined : tokenizeIndented(payload);
  const tokens = (jsonTokens ?? [{ text: payload }]).map((token) => ({
    ...token,
    text: escapeControls(token.text),
  }));
  return { kind: jsonTokens ? "JSON" : "Text", isTruncated: truncated, content: renderLongText(tokens) };
}

/** @param {Message} message */
function renderHexDump(message) {
  const bytes = decodePayload(message);
  const lines = [];
  for (let offset = 0; offset < Math.min(bytes.length, MAX_HEX_BYTES); offset += BYTES_PER_LINE) {
    const line = [...bytes.subarray(offset, offset + BYTES_PER_LINE)];
    const digits = line.map((byte) => formatHex(byte, 2)).join(" ");
    const ascii = String.fromCharCode(...line).replace(/[^ -~]/g, ".");
    lines.push(`${formatHex(offset, 4)}  ${digits.padEnd(BYTES_PER_LINE * 3)} ${ascii}`);
  }
  return { kind: "Binary", isTruncated: bytes.length > MAX_HEX_BYTES, content: lines.join("\n") };
}

/**
 * @param {number} number
 * @param {number} digits
 */
function formatHex(number, digits) {
  return number.toString(16).padStart(digits, "0");
}

/** @param {Message} message */
function decodePayload({ payload, payload_encoding }) {
  if (payload_encoding === "string") return new TextEncoder().encode(payload);
  const binary = atob(payload);
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}

/** @param {Message} message */
function downloadBody(message) {
  // Never use the message's content type: the browser must not execute the payload.
  saveFile("message.bin", new Blob([decodePayload(message)], { type: "application/octet-stream" }));
}
