// Shovels: their state, and pausing, resuming, restarting and deleting them.

/** @import { Column } from "../ui/table.js" */
/** @import { PageContext, Shovel } from "../types.js" */
import { canManagePolicies, findVhost } from "../lib/access.js";
import { apiPath, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { openDialog } from "../ui/dialog.js";
import { renderPagedList } from "../ui/list.js";
import { renderBadge, renderButton, renderHeading, renderName, renderVhostNote } from "../ui/parts.js";
import { createShovel, editShovel } from "../ui/shovel-form.js";
import { createNumberColumn } from "../ui/table.js";
import { renderCreateButton } from "../ui/vhost.js";

const STATE_BADGES = /** @type {const} */ ({
  starting: ["Starting", "plain"],
  running: ["Running", "good"],
  blocked: ["Blocked", "warn"],
  terminated: ["Terminated", "bad"],
  paused: ["Paused", "plain"],
});

const ACTIONS = {
  Pause: {
    method: "PUT",
    suffix: "/pause",
    result: "Paused",
    consequence: "It disconnects, and moves no messages until it is resumed.",
  },
  Resume: {
    method: "PUT",
    suffix: "/resume",
    result: "Resumed",
    consequence:
      "It connects and starts to take messages from its source. Ends on this broker use your permissions.",
  },
  Restart: {
    method: "DELETE",
    suffix: "/restart",
    result: "Restarted",
    consequence: "It reconnects now. Unconfirmed messages may be duplicated.",
  },
  Delete: {
    method: "DELETE",
    suffix: "",
    result: "Deleted",
    consequence: "It stops moving messages. The queues that it names are not deleted.",
  },
};

/** @type {Column<Shovel>[]} */
const COLUMNS = [
  {
    title: "Name",
    sort: "name",
    cell: (shovel) => [h("strong", {}, renderName(shovel.name)), renderVhostNote(shovel)],
  },
  {
    title: "Route",
    cell: (shovel) => h("div", "route", renderEnd(shovel, "src"), renderEnd(shovel, "dest")),
  },
  { title: "State", sort: "state", cell: renderState },
  createNumberColumn("Forwarded", (shovel) => shovel.forwarded, "forwarded"),
  createNumberColumn("Pending", (shovel) => shovel.pending, "pending"),
  {
    title: "Actions",
    kind: "buttons",
    cell: (shovel) => findVhost(shovel.vhost)?.manage_policies && renderActions(shovel),
  },
];

/** @param {PageContext} context */
export function renderShovelsPage(context) {
  const list = renderPagedList(context, {
    noun: "shovels",
    url: (vhost) => (vhost ? apiPath`shovels/${vhost}` : "api/shovels"),
    columns: COLUMNS,
    emptyHint: "Each end can be on this broker, or on any AMQP 0-9-1 broker.",
  });
  const createButton = renderCreateButton("New shovel", createShovel, canManagePolicies);
  return [
    renderHeading("Shovels", "Each moves messages from a source to a destination.", createButton),
    list,
  ];
}

/**
 * @param {Shovel} shovel
 * @param {"src" | "dest"} end
 */
function renderEnd(shovel, end) {
  const queue = shovel[`${end}_queue`];
  const exchange = shovel[`${end}_exchange`];
  const key = shovel[`${end}_exchange_key`];
  const target =
    queue !== undefined
      ? ["queue ", renderName(queue)]
      : exchange !== undefined
        ? ["exchange ", renderName(exchange || "(default)")]
        : "each message's own exchange";
  return h(
    "div",
    {},
    h(
      "p",
      {},
      h("span", "muted", end === "src" ? "from " : "to "),
      target,
      key && h("span", "aside", h("code", {}, renderName(key))),
    ),
    h("small", {}, renderName(shovel[`${end}_uri`])),
  );
}

/** @param {Shovel} shovel */
function renderState({ state, blocked_status, reason }) {
  const [label, severity] = STATE_BADGES[blocked_status ?? state];
  return [renderBadge(label, severity), reason && h("p", "reason", renderName(reason))];
}

/** @param {Shovel} shovel */
function renderActions(shovel) {
  const renderActionButton = (/** @type {keyof ACTIONS} */ action) =>
    renderButton(action, () => confirmAction(shovel, action), {
      kind: action === "Delete" ? "danger" : undefined,
    });
  return h(
    "div",
    "button-grid",
    shovel.state === "paused"
      ? renderActionButton("Resume")
      : [renderActionButton("Pause"), renderActionButton("Restart")],
    renderButton("Edit", () => editShovel(shovel)),
    renderActionButton("Delete"),
  );
}

/**
 * @param {Shovel} shovel
 * @param {keyof ACTIONS} action
 */
function confirmAction({ vhost, name }, action) {
  const { method, suffix, result, consequence } = ACTIONS[action];
  openDialog({
    title: [`${action} `, renderName(name), "?"],
    content: h("p", {}, consequence),
    submitLabel: action,
    danger: action === "Delete",
    async run() {
      await sendRequest(method, apiPath`shovels/vhost/${vhost}/${name}` + suffix);
      return `${result} the shovel.`;
    },
  });
}
