// The cluster's members and their resources, and changes to its leader and its members.

/** @import { Column } from "../ui/table.js" */
/** @import { ClusterMember, ClusterStatus, NodeInfo, PageContext } from "../types.js" */
import { hasRole } from "../lib/access.js";
import { ApiError, apiPath, getJson, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount, formatDuration, formatSize } from "../lib/format.js";
import { renderClusterCard } from "../ui/cluster.js";
import { openDialog } from "../ui/dialog.js";
import { createLiveView } from "../ui/live.js";
import {
  renderButton,
  renderCard,
  renderDescriptionList,
  renderEmptyState,
  renderHeading,
  renderName,
} from "../ui/parts.js";

const TRANSFER_TIMEOUT_MS = 30_000;
/** The leader abandons a handover after an election timeout, so the request is repeated. */
const TRANSFER_RETRY_INTERVAL_MS = 1000;

/** @type {{ title: string, format: (node: NodeInfo) => string }[]} */
const RESOURCES = [
  { title: "Memory", format: (node) => `${formatSize(node.mem_used)} of ${formatSize(node.mem_limit)}` },
  { title: "Disk free", format: (node) => formatSize(node.disk_free) },
  { title: "Uptime", format: (node) => formatDuration(node.uptime) },
];

/** @param {PageContext} context */
export function renderClusterPage({ signal }) {
  const view = createLiveView(signal, loadCluster, ({ status, nodes }) =>
    status.address === null ? renderStandalone(nodes) : [renderMembers(status, nodes), renderOwnView(status)],
  );
  return [renderHeading("Cluster"), view.node];
}

/** A node answers `api/cluster` itself, also without a majority. Only a leader has the other nodes' resources. */
async function loadCluster() {
  /** @type {ClusterStatus} */
  const status = await getJson("api/cluster");
  /** @type {NodeInfo[]} */
  const nodes =
    status.address === null || status.leader !== null ? await getJson("api/nodes").catch(() => []) : [];
  return { status, nodes: nodes.filter((node) => node.uptime !== undefined) };
}

/** @param {NodeInfo[]} nodes */
function renderStandalone(nodes) {
  const emptyState = renderEmptyState(
    "This broker is standalone.",
    "To replicate it, restart it with the cluster settings and run ",
    h("code", {}, "hutchmq cluster init"),
    ".",
  );
  const renderNode = (/** @type {NodeInfo} */ node) =>
    renderCard(
      "This node",
      renderDescriptionList([
        ["Name", renderName(node.name)],
        ...RESOURCES.map(({ title, format }) => /** @type {[string, string]} */ ([title, format(node)])),
      ]),
    );
  return h("div", "split", h("div", "card", emptyState), nodes.map(renderNode));
}

/**
 * @param {ClusterStatus} status
 * @param {NodeInfo[]} nodes
 */
function renderMembers(status, nodes) {
  const members = status.members.map((member) => ({
    ...member,
    leader: member.address === status.leader,
    running: member.reachable,
  }));
  /** @type {Column<ClusterMember>[]} */
  const columns = RESOURCES.map(({ title, format }) => ({
    title,
    kind: "number",
    cell({ address, running }) {
      const node = running && nodes.find((candidate) => candidate.address === address);
      return node ? format(node) : h("span", "muted", "unknown");
    },
  }));
  if (hasRole("administrator") && status.leader !== null)
    columns.push({
      title: "Actions",
      kind: "buttons",
      cell: (member) => !member.leader && renderActions(member, status),
    });
  return renderClusterCard(members, columns);
}

/** @param {ClusterStatus} status */
function renderOwnView({ address, state, leader, term }) {
  const rows = renderDescriptionList([
    ["Address", renderName(address ?? "")],
    ["State", renderName(state)],
    [
      "Leader",
      leader === null ? h("strong", "result bad", "None: no message is confirmed") : renderName(leader),
    ],
    ["Term", formatCount(term)],
  ]);
  return h("div", "narrow", renderCard("This node", rows));
}

/**
 * @param {ClusterMember} member
 * @param {ClusterStatus} status
 */
function renderActions({ address, voter, running, alarm }, status) {
  return h(
    "div",
    "actions",
    voter && running && !alarm && renderButton("Make leader", () => confirmTransfer(address)),
    // A removed node stops proxying, so this page would never receive the result.
    address !== status.address && renderButton("Remove", () => removeMember(address), { kind: "danger" }),
  );
}

/** @param {string} address */
function confirmTransfer(address) {
  openDialog({
    title: ["Make ", renderName(address), " the leader?"],
    content: h(
      "p",
      {},
      "Every connection closes, and unacked messages are delivered again. Transient messages, and transient and exclusive queues, are lost.",
    ),
    submitLabel: "Make leader",
    danger: true,
    run: () => transferLeadership(address).then(() => `${address} is the leader.`),
  });
}

/**
 * Resolves once the member at `address` leads.
 * @param {string} address
 */
async function transferLeadership(address) {
  const deadline = performance.now() + TRANSFER_TIMEOUT_MS;
  while (performance.now() < deadline) {
    try {
      /** @type {ClusterStatus} */
      const { leader, ready } = await getJson("api/cluster");
      if (leader === address && ready) return;
      await sendRequest("POST", "api/cluster/transfer-leader", { address });
    } catch (error) {
      // The handover itself interrupts requests.
      if (!(error instanceof ApiError && error.status === 503)) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, TRANSFER_RETRY_INTERVAL_MS));
  }
  throw new Error(`${address} did not become the leader within ${formatDuration(TRANSFER_TIMEOUT_MS)}.`);
}

/** @param {string} address */
function removeMember(address) {
  openDialog({
    title: ["Remove ", renderName(address), " from the cluster?"],
    content: h(
      "p",
      {},
      "Its clients are disconnected, and it stops receiving data. It can join again only with an empty data directory.",
    ),
    submitLabel: "Remove",
    danger: true,
    run: () => sendRequest("DELETE", apiPath`cluster/members/${address}`).then(() => "Removed the member."),
  });
}
