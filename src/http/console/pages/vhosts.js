// Virtual hosts, with their limits and their deletion protection.

/** @import { Column } from "../ui/table.js" */
/** @import { Limits, Paged, PageContext, Vhost } from "../types.js" */
import { hasRole, showIfPermitted } from "../lib/access.js";
import { apiPath, createResource, getJson, replaceResource, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { escapeControls, formatPlural } from "../lib/format.js";
import { buildHref } from "../lib/route.js";
import { QUEUE_TYPES } from "../lib/settings.js";
import { openDialog } from "../ui/dialog.js";
import { renderField, renderInput, renderSelect } from "../ui/form.js";
import { editLimits, renderLimits } from "../ui/limits.js";
import { createLiveRegion, createLiveView } from "../ui/live.js";
import { createLocalList } from "../ui/local-list.js";
import { createNameField } from "../ui/name-field.js";
import { renderBadge, renderButton, renderEmptyState, renderHeading, renderName } from "../ui/parts.js";
import { createNumberColumn } from "../ui/table.js";

/** @typedef {Vhost & { limits: Limits }} VhostRow */

/** @type {Column<VhostRow>[]} */
const COLUMNS = [
  {
    title: "Name",
    cell: ({ name, description }) => [
      h("a", { href: buildHref("queues", { vhost: name }) }, renderName(name)),
      description && h("p", "muted", renderName(description)),
    ],
  },
  {
    title: "Tags",
    cell: (vhost) =>
      h(
        "div",
        "actions",
        vhost.protected_from_deletion && renderBadge("Protected", "good"),
        vhost.tags.map((tag) => renderBadge(escapeControls(tag))),
      ),
  },
  { title: "Default queue type", cell: (vhost) => vhost.default_queue_type },
  { title: "Limits", cell: (vhost) => renderLimits(vhost.limits) },
  createNumberColumn("Messages", (vhost) => vhost.messages),
  { title: "Actions", kind: "buttons", cell: (vhost) => hasRole("administrator") && renderActions(vhost) },
];

/** @param {PageContext} context */
export function renderVhostsPage({ signal }) {
  const list = createLocalList({
    noun: "virtual hosts",
    columns: COLUMNS,
    getKey: (vhost) => vhost.name,
    getSearchText: (vhost) => [vhost.name, vhost.description, ...vhost.tags].join(" "),
    renderEmpty: () => renderEmptyState("No virtual hosts.", "Applications need one to connect."),
  });
  const view = createLiveRegion(h("div", "card", list.node), {
    signal,
    load: loadVhosts,
    onData: list.setRows,
  });
  const createButton = renderButton("New virtual host", () => openVhostDialog(), { kind: "primary" });
  return [
    renderHeading(
      "Virtual hosts",
      "Each has its own queues, exchanges, policies and permissions.",
      showIfPermitted(createButton, () => hasRole("administrator")),
    ),
    view.node,
  ];
}

/** @returns {Promise<VhostRow[]>} */
async function loadVhosts() {
  /** @type {[Vhost[], { vhost: string, value: Limits }[]]} */
  const [vhosts, limits] = await Promise.all([getJson("api/vhosts"), getJson("api/vhost-limits")]);
  const limitsByVhost = new Map(limits.map(({ vhost, value }) => [vhost, value]));
  return vhosts.map((vhost) => ({ ...vhost, limits: limitsByVhost.get(vhost.name) ?? {} }));
}

/** @param {VhostRow} vhost */
function renderActions(vhost) {
  const isProtected = vhost.protected_from_deletion;
  return h(
    "div",
    "actions",
    renderButton("Edit", () => openVhostDialog(vhost)),
    renderButton("Limits", () => editLimits("vhost", vhost.name, vhost.limits)),
    renderButton(isProtected ? "Unprotect" : "Protect", () => toggleProtection(vhost)),
    !isProtected && renderButton("Delete", () => deleteVhost(vhost.name), { kind: "danger" }),
  );
}

/** @param {Vhost} [existing] */
function openVhostDialog(existing) {
  const name = createNameField(existing?.name);
  const description = renderInput({ value: existing?.description });
  const tags = renderInput({ value: existing?.tags.join(", ") });
  const queueType = renderSelect(QUEUE_TYPES, existing?.default_queue_type);
  openDialog({
    title: existing ? "Edit virtual host" : "New virtual host",
    content: [
      name.node,
      renderField("Description", description),
      renderField("Tags", tags, "Separated by commas."),
      renderField("Default queue type", queueType, "For new queues that are declared without a type."),
    ],
    submitLabel: existing ? "Save" : "Create",
    async run() {
      const url = apiPath`vhosts/${name.read()}`;
      const metadata = {
        description: description.value,
        tags: tags.value,
        default_queue_type: queueType.value,
      };
      if (existing) await replaceResource(url, metadata);
      else await createResource(url, metadata, "A virtual host");
      return existing
        ? "Saved the virtual host."
        : "Created the virtual host. You have all permissions in it.";
    },
  });
}

/** @param {Vhost} vhost */
function toggleProtection({ name, protected_from_deletion: isProtected }) {
  const [action, method, consequence] = isProtected
    ? ["Unprotect", "DELETE", "An administrator can then delete it, with all its messages."]
    : ["Protect", "POST", "It cannot be deleted until it is unprotected. Its queues still can."];
  openDialog({
    title: [`${action} `, renderName(name), "?"],
    content: h("p", {}, consequence),
    submitLabel: action,
    async run() {
      await sendRequest(method, apiPath`vhosts/${name}/deletion/protection`);
      return `${action}ed the virtual host.`;
    },
  });
}

/** @param {string} name */
function deleteVhost(name) {
  const confirmation = renderInput({ required: true });
  const contents = h("div");
  const signal = openDialog({
    title: ["Delete ", renderName(name), "?"],
    content: [contents, renderField("Type its name to confirm", confirmation)],
    submitLabel: "Delete",
    danger: true,
    async run() {
      if (confirmation.value !== escapeControls(name)) throw new Error(`The name must be “${name}”.`);
      await sendRequest("DELETE", apiPath`vhosts/${name}`);
      return "Deleted the virtual host.";
    },
  });
  const firstPage = { page: "1", page_size: "1", columns: "name" };
  /** @returns {Promise<Paged<unknown>[]>} */
  const load = async () =>
    Promise.all([
      getJson(apiPath`queues/${name}`, firstPage),
      getJson(apiPath`vhosts/${name}/connections`, firstPage),
    ]);
  const view = createLiveView(signal, load, ([queues, connections]) =>
    h(
      "p",
      {},
      `This permanently deletes its ${formatPlural(queues.total_count, "queue")}, all messages, exchanges, policies, `,
      `schedules, shovels and permissions, and closes ${formatPlural(connections.total_count, "connection")}.`,
    ),
  );
  contents.append(view.node);
}
