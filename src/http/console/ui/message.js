// One message in the browser: a summary line that expands to its body, its properties and its history.

/** @import { Message, Queue } from "../types.js" */
import { parseDeathHeader } from "../lib/death.js";
import { h } from "../lib/dom.js";
import { formatCount, formatTimestamp, formatPlural, formatDuration, escapeControls } from "../lib/format.js";
import { patchChildren } from "../lib/patch.js";
import { loadCompleteMessage } from "../lib/peek.js";
import { renderBody, formatPreview } from "./body.js";
import { renderLongText } from "./long-text.js";
import { renderBadge, toDescriptionRows, renderDescriptionList, renderLink, renderName } from "./parts.js";

const ERROR_HEADER = "x-last-error";
const ERROR_PREVIEW_CHARACTERS = 200;

const STATE_SEVERITIES = /** @type {const} */ ({
  ready: "plain",
  delayed: "plain",
  unacked: "good",
  held: "bad",
});

/**
 * `update` renders the summary of a newer snapshot of the message. The details are rendered on each expansion.
 * @param {Queue} queue
 * @param {Message} message
 */
export function createMessageView(queue, message) {
  const summary = h("summary");
  const node = h("details", {}, summary);
  let latestMessage = message;
  node.addEventListener("toggle", () => {
    summary.nextSibling?.remove();
    if (node.open) node.append(renderDetails(queue, latestMessage));
  });
  const update = (/** @type {Message} */ newMessage) => {
    latestMessage = newMessage;
    patchChildren(summary, renderSummary(queue, newMessage));
  };
  return { node, update };
}

/**
 * Returns the offset of a stream's message.
 * @param {Queue} queue
 * @param {Message} message
 */
function findOffset(queue, message) {
  return queue.stream ? String(message.properties.headers?.["x-stream-offset"]) : undefined;
}

/**
 * @param {Queue} queue
 * @param {Message} message
 */
function renderSummary(queue, message) {
  const offset = findOffset(queue, message);
  const label = offset === undefined ? message.state : `offset ${offset}`;
  const death = parseDeathHeader(message).at(0);
  const now = Date.now();
  const time =
    message.due_at === null
      ? `${formatDuration(now - message.enqueued_at)} ago`
      : message.due_at > now
        ? `due in ${formatDuration(message.due_at - now)}`
        : `due ${formatDuration(now - message.due_at)} ago`;
  const line = h(
    "span",
    "line",
    renderBadge(label, STATE_SEVERITIES[message.state]),
    renderName(message.routing_key),
    death && renderBadge(escapeControls(`${death.reasonLabel} in ${death.queue}`), "warn"),
    h("span", "muted time", time),
  );
  const preview = h("code", "preview", formatPreview(message));
  const error = findLastError(message);
  const errorPreview = error !== undefined && h("code", "error-preview", formatErrorPreview(error));
  const holdReason = message.hold_reason !== null && h("span", "muted", `Held: ${message.hold_reason}.`);
  return [line, holdReason, preview, errorPreview];
}

/**
 * Returns the `x-last-error` header. It is untrusted, because any publisher or consumer can set it.
 * @param {Message} message
 */
function findLastError(message) {
  const header = message.properties.headers?.[ERROR_HEADER];
  return typeof header === "string" && header.trim() !== "" ? header : undefined;
}

/**
 * Returns the start of the last line, where a command's output usually has its reason.
 * @param {string} error
 */
function formatErrorPreview(error) {
  const text = error.trimEnd();
  return escapeControls(text.slice(text.lastIndexOf("\n") + 1).slice(0, ERROR_PREVIEW_CHARACTERS));
}

/** @param {string} error */
function renderError(error) {
  const text = h("pre", { tabindex: 0 }, renderLongText([{ text: escapeControls(error) }]));
  return h("figure", "body last-error", h("figcaption", {}, "Last error"), text);
}

/**
 * @param {Queue} queue
 * @param {Message} message
 */
function renderDetails(queue, message) {
  const { vhost } = queue;
  const { headers = {}, ...properties } = message.properties;
  const history = parseDeathHeader(message).map(({ reasonLabel, queue: origin, count, timestamp }) =>
    h(
      "p",
      "death",
      renderName(reasonLabel),
      " in ",
      renderLink("queue", { vhost, name: origin }),
      count > 1 && `, ${formatCount(count)} times`,
      timestamp !== undefined && `, on ${formatTimestamp(timestamp)}`,
      ".",
    ),
  );
  const metadata = renderDescriptionList([
    ["Exchange", renderLink("exchange", { vhost, name: message.exchange })],
    ["Handle", h("code", {}, renderName(message.handle))],
    ["Queued", formatTimestamp(message.enqueued_at)],
    message.due_at !== null && ["Due", formatTimestamp(message.due_at)],
    message.delivery_count > 0 && ["Returned", formatPlural(message.delivery_count, "time")],
    ...toDescriptionRows(properties),
  ]);
  const error = findLastError(message);
  const otherHeaders = { ...headers };
  if (error !== undefined) delete otherHeaders[ERROR_HEADER];
  const headerRows = toDescriptionRows(otherHeaders);
  return h(
    "div",
    "stack",
    history,
    error !== undefined && renderError(error),
    renderBody(message, () => loadCompleteMessage(queue, message, findOffset(queue, message))),
    metadata,
    headerRows.length > 0 && [h("h3", {}, "Headers"), renderDescriptionList(headerRows)],
  );
}
