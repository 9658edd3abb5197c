// The columns of a table of queues.

/** @import { Column } from "./table.js" */
/** @import { QueueRow } from "../types.js" */
import { SEVERITY_STYLES } from "../lib/diagnosis.js";
import { formatRate, formatDuration } from "../lib/format.js";
import { renderBadge, renderLink, renderVhostNote } from "./parts.js";
import { createNumberColumn } from "./table.js";

/** @type {Column<QueueRow>[]} */
export const queueColumns = [
  { title: "Name", sort: "name", cell: (queue) => [renderLink("queue", queue), renderVhostNote(queue)] },
  { title: "State", cell: renderState },
  createNumberColumn("Ready", (queue) => queue.messages_ready, "messages_ready"),
  createNumberColumn("Unacked", (queue) => queue.messages_unacknowledged, "messages_unacknowledged"),
  createNumberColumn("Delayed", (queue) => queue.messages_delayed, "messages_delayed"),
  createNumberColumn("Held", (queue) => queue.messages_held, "messages_held"),
  createNumberColumn(
    "Oldest",
    (queue) => queue.oldest_message_age ?? 0,
    "oldest_message_age",
    (ms) => (ms ? formatDuration(ms) : "–"),
  ),
  createNumberColumn("Consumers", (queue) => queue.consumers, "consumers"),
  createNumberColumn(
    "In",
    (queue) => queue.message_stats.publish_details.rate,
    "message_stats.publish_details.rate",
    formatRate,
  ),
  createNumberColumn(
    "Out",
    (queue) => queue.message_stats.deliver_get_details.rate,
    "message_stats.deliver_get_details.rate",
    formatRate,
  ),
];

/** @param {QueueRow} queue */
function renderState(queue) {
  const worst = queue.findings.at(0);
  if (worst) return renderBadge(worst.label, SEVERITY_STYLES[worst.severity]);
  if (queue.message_stats.deliver_get_details.rate > 0) return renderBadge("Flowing", "good");
  if (queue.type === "stream") return renderBadge("Stream");
  return renderBadge(queue.messages_unacknowledged > 0 ? "Busy" : "Idle");
}
