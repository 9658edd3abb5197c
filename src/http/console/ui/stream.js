// The parts of a queue's page that are specific to a stream.

/** @import { NamedConsumer, Queue, Stream } from "../types.js" */
import { h } from "../lib/dom.js";
import { formatCount, formatPlural, formatSize } from "../lib/format.js";
import { createLocalList } from "./local-list.js";
import { renderCard, renderEmptyState, renderName, renderTile } from "./parts.js";
import { createNumberColumn } from "./table.js";

/**
 * @param {Queue} queue
 * @param {Stream} stream
 */
export function renderStreamTotals(queue, stream) {
  return h(
    "dl",
    "tiles",
    renderTile("Retained", formatCount(queue.messages_ready), "messages"),
    renderTile("Size", formatSize(queue.message_bytes_ready), formatPlural(stream.segments, "segment")),
    renderTile("First offset", formatCount(stream.first_offset), "the oldest message"),
    renderTile("Next offset", formatCount(stream.next_offset), "the next message"),
    renderTile("Unacked", formatCount(queue.messages_unacknowledged), "not yet settled"),
    renderTile("Consumers", formatCount(queue.consumers), "subscribed"),
  );
}

/** Lists the names with the highest lag first, whether or not a consumer is connected. */
export function createNamedConsumersCard() {
  const list = createLocalList({
    noun: "names",
    columns: [
      { title: "Name", cell: (/** @type {NamedConsumer} */ consumer) => renderName(consumer.name) },
      createNumberColumn("Next offset", (consumer) => consumer.next_offset),
      createNumberColumn("Lag", (consumer) => consumer.lag),
    ],
    getKey: (consumer) => consumer.name,
    getSearchText: (consumer) => consumer.name,
    renderEmpty: () =>
      renderEmptyState("No stored offsets.", "The broker stores one for each x-stream-consumer-name."),
  });
  const update = (/** @type {Queue} */ { stream }) =>
    list.setRows(stream?.named_consumers.toSorted((a, b) => b.lag - a.lag) ?? []);
  return { node: renderCard("Named consumers", list.node), update };
}
