// The consumers of a queue.

/** @import { Column } from "./table.js" */
/** @import { Consumer, Queue } from "../types.js" */
import { h } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";
import { patchChildren } from "../lib/patch.js";
import { buildHref } from "../lib/route.js";
import { createLocalList } from "./local-list.js";
import { renderBadge, renderCard, renderEmptyState, renderName } from "./parts.js";
import { createNumberColumn } from "./table.js";

/** @type {Column<Consumer>[]} */
const COLUMNS = [
  { title: "Tag", cell: (consumer) => renderName(consumer.consumer_tag) },
  { title: "Connection", cell: renderConnection },
  { title: "State", cell: renderState },
  createNumberColumn("Unacked", (consumer) => consumer.messages_unacknowledged),
  createNumberColumn(
    "Prefetch",
    (consumer) => consumer.prefetch_count,
    undefined,
    (limit) => (limit ? formatCount(limit) : "no limit"),
  ),
];

/** @type {Column<Consumer>} */
const LAG_COLUMN = createNumberColumn("Lag", (consumer) => consumer.lag ?? 0);

/**
 * Lists the consumers with the most unacked messages first.
 * @param {Queue} queue
 */
export function createConsumersCard(queue) {
  let totalCount = 0;
  const emptyHint = queue.stream
    ? "A consumer can start at any retained offset."
    : "Messages wait here until an application subscribes.";
  const list = createLocalList({
    noun: "consumers",
    columns: queue.stream ? [...COLUMNS, LAG_COLUMN] : COLUMNS,
    getKey: (consumer) => `${consumer.channel_details.name} ${consumer.consumer_tag}`,
    getSearchText: ({ consumer_tag, channel_details }) =>
      `${consumer_tag} ${channel_details.connection_name} ${channel_details.user}`,
    renderEmpty: () => totalCount === 0 && renderEmptyState("No consumers.", emptyHint),
  });
  const footer = h("footer", "muted");
  const update = (/** @type {Queue} */ { consumers, consumer_details: visible }) => {
    totalCount = consumers;
    list.setRows(visible.toSorted((a, b) => b.messages_unacknowledged - a.messages_unacknowledged));
    const hiddenCount = consumers - visible.length;
    footer.hidden = hiddenCount <= 0;
    patchChildren(
      footer,
      hiddenCount > 0 &&
        `${formatCount(hiddenCount)} of other users. Viewing them requires the monitoring tag.`,
    );
  };
  return { node: renderCard("Consumers", [list.node, footer]), update };
}

/** @param {Consumer} consumer */
function renderConnection({ channel_details: { connection_name: name, user } }) {
  return [
    h("a", { href: buildHref("connection", { name }) }, renderName(name)),
    h("span", "aside", "as ", renderName(user)),
  ];
}

/** @param {Consumer} consumer */
function renderState({ active, hung, ack_required, prefetch_count, messages_unacknowledged }) {
  if (hung) return renderBadge("Hung", "warn");
  if (!active) return renderBadge("Standing by");
  if (!ack_required) return renderBadge("Auto-ack", "good");
  return prefetch_count > 0 && messages_unacknowledged >= prefetch_count
    ? renderBadge("Full", "warn")
    : renderBadge("Has capacity", "good");
}
