// The dialogs that purge, pause and delete a queue.

/** @import { Queue } from "../types.js" */
import { getJson, getQueuePath, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatPlural } from "../lib/format.js";
import { startPolling } from "../lib/poll.js";
import { buildHref } from "../lib/route.js";
import { openDialog } from "./dialog.js";
import { renderName } from "./parts.js";

/**
 * @param {Queue} queue
 * @param {() => void} onDone
 */
export function purgeQueue(queue, onDone) {
  /** @param {Queue} current */
  const describe = ({ messages_ready, messages_delayed, messages_held }) =>
    `This deletes its ${formatPlural(messages_ready + messages_delayed + messages_held, "message")} for good. Unacknowledged messages remain.`;
  openRemovalDialog(queue, describe, {
    title: ["Purge ", renderName(queue.name), "?"],
    submitLabel: "Purge",
    async run() {
      const { purged } = await sendRequest("POST", `${getQueuePath(queue)}/purge`, {});
      onDone();
      return `Purged ${formatPlural(purged, "message")}.`;
    },
  });
}

/** @param {Queue} queue */
export function togglePause(queue) {
  const [action, consequence] = queue.paused
    ? ["Resume", "Its consumers receive messages again."]
    : ["Pause", "It delivers no messages until it is resumed. Publishes continue."];
  openDialog({
    title: [`${action} `, renderName(queue.name), "?"],
    content: h("p", {}, consequence),
    submitLabel: action,
    async run() {
      await sendRequest("PUT", `${getQueuePath(queue)}/${action.toLowerCase()}`);
      return `${action}d the queue.`;
    },
  });
}

/** @param {Queue} queue */
export function deleteQueue(queue) {
  /** @param {Queue} current */
  const describe = (current) => {
    const messageCount = current.stream
      ? current.messages_ready
      : current.messages_ready +
        current.messages_unacknowledged +
        current.messages_delayed +
        current.messages_held;
    return `This deletes the queue, its bindings and its ${formatPlural(messageCount, "message")} for good, and cancels ${formatPlural(current.consumers, "consumer")}.`;
  };
  openRemovalDialog(queue, describe, {
    title: ["Delete ", renderName(queue.name), "?"],
    submitLabel: "Delete",
    async run() {
      await sendRequest("DELETE", getQueuePath(queue));
      location.hash = buildHref("queues");
      return "Deleted the queue.";
    },
  });
}

/**
 * Opens a dialog whose text follows the queue's counts.
 * @param {Queue} queue
 * @param {(current: Queue) => string} describe
 * @param {Omit<Parameters<typeof openDialog>[0], "content">} options
 */
function openRemovalDialog(queue, describe, options) {
  const content = h("p", {}, describe(queue));
  startPolling({
    signal: openDialog({ ...options, content, danger: true }),
    load: () => getJson(getQueuePath(queue)),
    onData: (/** @type {Queue} */ current) => content.replaceChildren(describe(current)),
    onError: () => content.replaceChildren("The queue's current counts are not available."),
  });
}
