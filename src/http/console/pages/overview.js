// The overview: the queues that need attention, then broker-wide statistics.

/** @import { ClusterMember, NodeInfo, Overview, Paged, QueueRow, PageContext } from "../types.js" */
import { hasRole } from "../lib/access.js";
import { getJson } from "../lib/api.js";
import { QUEUE_COLUMNS } from "../lib/diagnosis.js";
import { h } from "../lib/dom.js";
import { formatCount, formatPlural, formatSize } from "../lib/format.js";
import { getHistoryQuery } from "../lib/history.js";
import { buildHref } from "../lib/route.js";
import { renderCharts } from "../ui/chart.js";
import { renderClusterCard } from "../ui/cluster.js";
import { createLiveView } from "../ui/live.js";
import {
  renderCard,
  renderEmptyState,
  renderHeading,
  getResourceKey,
  renderFinding,
  renderTile,
} from "../ui/parts.js";
import { queueColumns } from "../ui/queue-columns.js";
import { renderTable } from "../ui/table.js";

const MAX_LISTED_QUEUES = 6;

/** @param {PageContext} context */
export function renderOverviewPage({ signal }) {
  const load = async () => {
    /** @type {[Overview, NodeInfo[], Paged<QueueRow>]} */
    const [overview, nodes, longestQueues] = await Promise.all([
      getJson("api/overview", getHistoryQuery()),
      hasRole("monitoring") ? getJson("api/nodes") : [],
      fetchLongestQueues(),
    ]);
    return {
      overview,
      nodeInfo: nodes.find((node) => node.name === overview.node),
      members: /** @type {ClusterMember[]} */ (nodes.filter((node) => node.address)),
      longestQueues: longestQueues.items,
    };
  };
  const view = createLiveView(signal, load, ({ overview, nodeInfo, members, longestQueues }) => [
    renderAttentionCard(overview),
    renderTotals(overview, nodeInfo),
    members.length > 0 && renderClusterCard(members),
    h("div", "pair", renderCharts(overview.queue_totals, overview.message_stats)),
    longestQueues.length > 0 &&
      renderCard("Longest queues", renderTable(queueColumns, longestQueues, getResourceKey)),
  ]);
  return [renderHeading("Overview"), view.node];
}

/** @returns {Promise<Paged<QueueRow>>} */
function fetchLongestQueues() {
  return getJson("api/queues", {
    page: "1",
    page_size: String(MAX_LISTED_QUEUES),
    columns: QUEUE_COLUMNS,
    sort: "messages",
    sort_reverse: "true",
  });
}

/** @param {Overview} overview */
function renderAttentionCard({ findings, object_totals, message_stats }) {
  const dropped = message_stats.drop_unroutable ?? 0;
  const unroutable =
    dropped > 0 &&
    h(
      "footer",
      {},
      h(
        "span",
        "muted",
        `${formatPlural(dropped, "message")} matched no binding and got dropped since the broker started.`,
      ),
      h("a", { href: buildHref("exchanges") }, "Try a routing key"),
    );
  const emptyState =
    object_totals.queues === 0
      ? renderEmptyState(
          "No queues yet.",
          "Connect an application, or ",
          h("a", { href: buildHref("queues") }, "create a queue"),
          ".",
        )
      : renderEmptyState("No queue is stuck.", "Every backlog has consumers that make progress.");
  const queueFindings = findings.flatMap((finding) =>
    finding.vhost === null || finding.queue === null
      ? []
      : [{ finding, queue: { vhost: finding.vhost, name: finding.queue } }],
  );
  const notices = queueFindings.map(({ finding, queue }) => renderFinding(finding, queue));
  const listedCount = new Set(queueFindings.map(({ queue }) => getResourceKey(queue))).size;
  const all = h(
    "a",
    {
      href: buildHref("queues", {
        vhost: "",
        attention: "true",
        sort: "messages_ready",
        sort_reverse: "true",
      }),
    },
    "There are more: see all",
  );
  return renderCard(
    "Needs attention",
    [notices.length > 0 ? h("div", "notices", notices) : emptyState, unroutable],
    object_totals.attention_queues > listedCount && all,
  );
}

/**
 * @param {Overview} overview
 * @param {NodeInfo | undefined} nodeInfo
 */
function renderTotals({ queue_totals: messages, object_totals: objects }, nodeInfo) {
  return h(
    "dl",
    "tiles",
    renderTile("Ready", formatCount(messages.messages_ready), `in ${formatPlural(objects.queues, "queue")}`),
    renderTile(
      "Unacked",
      formatCount(messages.messages_unacknowledged),
      `with ${formatPlural(objects.consumers, "consumer")}`,
    ),
    renderTile("Delayed", formatCount(messages.messages_delayed), "not yet due"),
    renderTile("Connections", formatCount(objects.connections), "open now"),
    nodeInfo &&
      renderTile("Memory", formatSize(nodeInfo.mem_used), `limit ${formatSize(nodeInfo.mem_limit)}`),
    nodeInfo &&
      renderTile(
        "Disk free",
        formatSize(nodeInfo.disk_free),
        `alarm at ${formatSize(nodeInfo.disk_free_limit)}`,
      ),
  );
}
