// The list of connections, and one connection with its channels.

/** @import { Column } from "../ui/table.js" */
/** @import { Channel, Connection, PageContext } from "../types.js" */
import { canCloseConnection } from "../lib/access.js";
import { getJson, apiPath, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount, formatValue, formatTimestamp, formatDuration } from "../lib/format.js";
import { buildHref, getResourceId } from "../lib/route.js";
import { openDialog } from "../ui/dialog.js";
import { renderPagedList } from "../ui/list.js";
import { createLiveView } from "../ui/live.js";
import {
  renderBadge,
  renderButton,
  renderCard,
  renderEmptyState,
  toDescriptionRows,
  renderDescriptionList,
  renderHeading,
  renderLink,
  renderName,
  renderVhostNote,
} from "../ui/parts.js";
import { createNumberColumn, renderTable } from "../ui/table.js";

/** @type {Column<Connection>[]} */
const COLUMNS = [
  {
    title: "Name",
    sort: "name",
    cell: (connection) => [
      h("a", { href: buildHref("connection", { name: connection.name }) }, renderName(connection.name)),
      h("div", "muted", formatProtocol(connection)),
    ],
  },
  {
    title: "Client",
    cell: ({ client_properties: properties }) =>
      renderName(formatValue(properties.connection_name ?? properties.product ?? "–")),
  },
  {
    title: "User",
    sort: "user",
    cell: (connection) => [renderName(connection.user), renderVhostNote(connection)],
  },
  { title: "State", sort: "state", cell: renderState },
  createNumberColumn(
    "Unacked",
    (connection) => connection.messages_unacknowledged,
    "messages_unacknowledged",
  ),
  { title: "Unacked from", cell: renderUnackedQueues },
  createNumberColumn("Channels", (connection) => connection.channels, "channels"),
  {
    title: "Opened",
    kind: "number",
    sort: "connected_at",
    cell: (connection) => `${formatDuration(Date.now() - connection.connected_at)} ago`,
  },
  {
    title: "Actions",
    kind: "buttons",
    cell: (connection) =>
      canCloseConnection(connection) &&
      renderButton("Close", () => closeConnection(connection.name), { kind: "danger" }),
  },
];

/** @type {Column<Channel>[]} */
const CHANNEL_COLUMNS = [
  { title: "Channel", cell: (channel) => String(channel.number) },
  createNumberColumn("Consumers", (channel) => channel.consumer_count),
  createNumberColumn("Prefetch", (channel) => channel.prefetch_count),
  createNumberColumn("Unacked", (channel) => channel.messages_unacknowledged),
  createNumberColumn("Unconfirmed", (channel) => channel.messages_unconfirmed),
];

/** @param {PageContext} context */
export function renderConnectionsPage(context) {
  const list = renderPagedList(context, {
    noun: "connections",
    url: (vhost) => (vhost ? apiPath`vhosts/${vhost}/connections` : "api/connections"),
    columns: COLUMNS,
    search: { label: "Search by client, user or address", parameter: "search" },
    emptyHint: "Applications appear here while they are connected.",
  });
  return [renderHeading("Connections"), list];
}

/** @param {PageContext} context */
export function renderConnectionPage({ query, signal }) {
  const title = getResourceId(query).name;
  /** @returns {Promise<[Connection, Channel[]]>} */
  const load = async () =>
    Promise.all([getJson(apiPath`connections/${title}`), getJson(apiPath`connections/${title}/channels`)]);
  const navigateToList = () => location.assign(buildHref("connections"));
  const closeButton = renderButton("Close connection", () => closeConnection(title, navigateToList), {
    kind: "danger",
  });
  closeButton.hidden = true;
  const view = createLiveView(signal, load, ([connection, channels]) => {
    closeButton.hidden = !canCloseConnection(connection);
    const rows = renderTable(CHANNEL_COLUMNS, channels, (channel) => String(channel.number));
    const details = renderDescriptionList([
      ["State", renderState(connection)],
      ["User", renderName(connection.user)],
      ["Virtual host", renderName(connection.vhost)],
      ["Protocol", formatProtocol(connection)],
      ["Opened", formatTimestamp(connection.connected_at)],
      ...toDescriptionRows(connection.client_properties),
    ]);
    const emptyState = renderEmptyState(
      "No channels.",
      "It can neither publish nor consume until it opens one.",
    );
    return h(
      "div",
      "split",
      h(
        "div",
        "stack",
        renderUnackedCard(connection),
        renderCard("Channels", channels.length > 0 ? rows : emptyState),
      ),
      renderCard("Client", details),
    );
  });
  return [renderHeading(renderName(title), "Connection", closeButton), view.node];
}

/**
 * Links to the queue from which `connection` has the most unacked messages.
 * @param {Connection} connection
 */
function renderUnackedQueues({ vhost, unacked_by_queue: [largest, ...others] }) {
  if (!largest) return h("span", "muted", "–");
  return [
    renderLink("queue", { vhost, name: largest.queue }),
    others.length > 0 && h("span", "aside", "and others"),
  ];
}

/** @param {Connection} connection */
function renderUnackedCard({ vhost, messages_unacknowledged: total, unacked_by_queue: rows }) {
  if (rows.length === 0)
    return renderCard("Unacked messages", renderEmptyState("It has no unacked messages."));
  const table = renderTable(
    [
      { title: "Queue", cell: (row) => renderLink("queue", { vhost, name: row.queue }) },
      createNumberColumn("Messages", (row) => row.messages),
    ],
    rows,
    (row) => row.queue,
  );
  const unlistedCount = rows.reduce((count, row) => count - row.messages, total);
  return renderCard("Unacked messages", [
    table,
    unlistedCount > 0 && h("footer", "muted", `${formatCount(unlistedCount)} more are from other queues.`),
  ]);
}

/** @param {Connection} connection */
function formatProtocol(connection) {
  return connection.ssl ? `${connection.protocol}, TLS` : connection.protocol;
}

/** @param {Connection} connection */
function renderState(connection) {
  return connection.state === "blocked" ? renderBadge("Blocked", "bad") : renderBadge("Running", "good");
}

/**
 * @param {string} connection
 * @param {() => void} [onDone]
 */
function closeConnection(connection, onDone) {
  openDialog({
    title: "Close this connection?",
    content: h(
      "p",
      {},
      "The unacked messages of ",
      renderName(connection),
      " go back to their queues, and its exclusive queues are deleted. The client may reconnect.",
    ),
    submitLabel: "Close connection",
    danger: true,
    async run() {
      await sendRequest("DELETE", apiPath`connections/${connection}`);
      onDone?.();
      return "Closed the connection.";
    },
  });
}
