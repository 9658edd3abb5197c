// One queue: its problems, its messages, its consumers and its settings.

/** @import { Binding, Queue, PageContext } from "../types.js" */
import { getJson, getQueuePath } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount, formatSize, formatDuration } from "../lib/format.js";
import { getHistoryQuery } from "../lib/history.js";
import { patchChildren } from "../lib/patch.js";
import { buildHref, getResourceId } from "../lib/route.js";
import { createBindingList } from "../ui/bindings.js";
import { MessageBrowser } from "../ui/browser.js";
import { renderCharts } from "../ui/chart.js";
import { createConsumersCard } from "../ui/consumers.js";
import { createLiveRegion } from "../ui/live.js";
import {
  renderButton,
  renderCard,
  renderEmptyState,
  renderHeading,
  renderName,
  renderFinding,
  renderTile,
} from "../ui/parts.js";
import { deleteQueue, purgeQueue, togglePause } from "../ui/queue-actions.js";
import { renderSettingsCard } from "../ui/queue-settings.js";
import { createNamedConsumersCard, renderStreamTotals } from "../ui/stream.js";

/** @param {PageContext} context */
export function renderQueuePage(context) {
  const { query, signal } = context;
  const resourceId = getResourceId(query);
  /** @type {MessageBrowser | undefined} Exists while the user may read the queue. */
  let browser;
  /** @type {{ node: Node, update: (queue: Queue) => void }[] | undefined} They depend on the queue's type. */
  let consumerCards;
  const messages = h("div");
  const reloadMessages = () => browser?.reload();
  const bindingList = createBindingList("From", () =>
    renderEmptyState("No bindings.", "Only the default exchange reaches it, with its name as the key."),
  );
  const [actions, summary, below, side] = [
    h("div", "actions"),
    h("div", "stack"),
    h("div", "stack"),
    h("div", "stack"),
  ];
  const content = h(
    "div",
    "stack",
    summary,
    h("div", "split", h("div", "stack", messages, below, renderCard("Bindings", bindingList.node)), side),
  );

  const view = createLiveRegion(content, {
    signal,
    /** @returns {Promise<[Queue, Binding[]]>} */
    load: async () =>
      Promise.all([
        getJson(getQueuePath(resourceId), { access: "true", ...getHistoryQuery() }),
        getJson(`${getQueuePath(resourceId)}/bindings`, { access: "true" }),
      ]),
    onData([queue, bindings]) {
      const { stream, access } = queue;
      if (!access.read) {
        browser = undefined;
        messages.replaceChildren(renderUnreadableMessages(queue));
      } else if (!browser) {
        browser = new MessageBrowser(context, queue);
        messages.replaceChildren(browser.node);
      }
      browser?.update(queue);
      bindingList.setRows(bindings.filter((binding) => binding.source !== ""));
      patchChildren(
        actions,
        access.publish &&
          h(
            "a",
            { class: "button", href: buildHref("publish", { vhost: queue.vhost, key: queue.name }) },
            "Publish a message",
          ),
        access.configure &&
          renderButton(queue.paused ? "Resume queue" : "Pause queue", () => togglePause(queue)),
        access.read &&
          !stream &&
          renderButton("Purge", () => purgeQueue(queue, reloadMessages), { kind: "danger" }),
        access.configure && renderButton("Delete queue", () => deleteQueue(queue), { kind: "danger" }),
      );
      patchChildren(
        summary,
        h(
          "div",
          "alarms",
          queue.findings.map((finding) => renderFinding(finding)),
        ),
        stream ? renderStreamTotals(queue, stream) : renderTotals(queue),
      );
      if (!consumerCards) {
        consumerCards = [...(stream ? [createNamedConsumersCard()] : []), createConsumersCard(queue)];
        below.append(...consumerCards.map((card) => card.node));
      }
      for (const card of consumerCards) card.update(queue);
      patchChildren(
        side,
        renderCharts(queue, queue.message_stats),
        renderSettingsCard(queue, reloadMessages),
      );
    },
  });
  return [
    renderHeading(
      renderName(resourceId.name),
      ["Queue in the virtual host ", renderName(resourceId.vhost)],
      actions,
    ),
    view.node,
  ];
}

/** @param {Queue} queue */
function renderTotals(queue) {
  return h(
    "dl",
    "tiles",
    renderTile("Ready", formatCount(queue.messages_ready), formatSize(queue.message_bytes_ready)),
    renderTile("Unacked", formatCount(queue.messages_unacknowledged), "not yet settled"),
    renderTile("Delayed", formatCount(queue.messages_delayed), "not yet due"),
    renderTile("Held", formatCount(queue.messages_held), "dead letters"),
    renderTile(
      "Oldest",
      queue.oldest_message_age === null ? "–" : formatDuration(queue.oldest_message_age),
      "of the ready ones",
    ),
    renderTile("Consumers", formatCount(queue.consumers), "subscribed"),
  );
}

/** @param {Queue} queue */
function renderUnreadableMessages({ exclusive }) {
  const reason = exclusive
    ? "The queue is exclusive to its connection."
    : "That requires the read permission.";
  return renderCard("Messages", renderEmptyState("You cannot view its messages.", reason));
}
