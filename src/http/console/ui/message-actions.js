// The dialogs that delete or redrive messages.

/** @import { MessageFilter } from "../lib/peek.js" */
/** @import { ResourceId } from "../types.js" */
import { getQueuePath, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount, formatPlural } from "../lib/format.js";
import { openDialog } from "./dialog.js";
import { renderDescriptionList, toDescriptionRows } from "./parts.js";

/** @typedef {{ handles: string[] } | { filter: MessageFilter }} MessageSelector */

/**
 * @param {ResourceId} queue
 * @param {MessageSelector | undefined} selector `undefined` selects all messages.
 * @param {() => void} onDone
 */
export function redriveMessages(queue, selector, onDone) {
  openDialog({
    title: `Redrive ${selector ? describeSelector(selector) : "all dead letters"}?`,
    content: [
      h("p", {}, "Each returns to the queue that dead-lettered it, and is delivered again."),
      ...(selector ? renderConditions(selector) : []),
    ],
    submitLabel: "Redrive",
    async run() {
      const body = selector ? toFilter(selector) : { all: true };
      const { moved, skipped, missing_ids } = await sendRequest(
        "POST",
        `${getQueuePath(queue)}/redrive`,
        body,
      );
      onDone();
      const skippedText = ` ${formatCount(skipped)} skipped: not a dead letter, or its original queue is missing or full.`;
      return `Moved ${formatPlural(moved, "message")} back.${skipped > 0 ? skippedText : ""}${describeMissing(missing_ids)}`;
    },
  });
}

/**
 * @param {ResourceId} queue
 * @param {MessageSelector} selector
 * @param {() => void} onDone
 */
export function deleteMessages(queue, selector, onDone) {
  openDialog({
    title: `Delete ${describeSelector(selector)}?`,
    content: [
      h("p", {}, "A deleted message is not dead-lettered and cannot be restored."),
      ...renderConditions(selector),
    ],
    submitLabel: "Delete",
    danger: true,
    async run() {
      const url = `${getQueuePath(queue)}/delete-messages`;
      const { deleted, missing_ids } = await sendRequest("POST", url, toFilter(selector));
      onDone();
      return `Deleted ${formatPlural(deleted, "message")}.${describeMissing(missing_ids)}`;
    },
  });
}

/** @param {MessageSelector} selector */
function toFilter(selector) {
  return "handles" in selector ? { ids: selector.handles } : selector.filter;
}

/** @param {MessageSelector} selector */
function describeSelector(selector) {
  return "handles" in selector ? formatPlural(selector.handles.length, "message") : "all matching messages";
}

/** @param {MessageSelector} selector */
function renderConditions(selector) {
  if ("handles" in selector) return [];
  return [
    h("p", {}, "This searches the entire queue again, not only the listed page, for these conditions:"),
    renderDescriptionList(toDescriptionRows(selector.filter)),
  ];
}

/** @param {string[]} [ids] */
function describeMissing(ids) {
  return ids ? ` ${formatCount(ids.length)} had already been delivered or removed.` : "";
}
