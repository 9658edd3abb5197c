// A queue's settings: their card, their dialog, and the dialog that creates a queue.

/** @import { QueueType } from "../lib/settings.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Queue, Table } from "../types.js" */
import { canConfigure } from "../lib/access.js";
import { createResource, getQueuePath, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { stringifyJson } from "../lib/json.js";
import { buildHref } from "../lib/route.js";
import { QUEUE_TYPES, formatSetting, selectSettings } from "../lib/settings.js";
import { openDialog } from "./dialog.js";
import { renderField } from "./form.js";
import { createNameField } from "./name-field.js";
import {
  formatFlags,
  renderButton,
  renderCard,
  renderDescriptionList,
  renderName,
  toDescriptionRows,
} from "./parts.js";
import { createSettingsForm } from "./settings-form.js";
import { renderVhostSelect } from "./vhost.js";

const TYPE_ARGUMENT = "x-queue-type";

export function createQueue() {
  const queueName = createNameField();
  const vhost = renderVhostSelect(canConfigure);
  const type = h(
    "select",
    {},
    h("option", { value: "" }, "The virtual host's default"),
    QUEUE_TYPES.map((name) => h("option", {}, name)),
  );
  const listSettings = () => selectSettings(/** @type {QueueType} */ (type.value) || undefined);
  const form = createSettingsForm({}, selectSettings());
  type.onchange = () => form.showOnly(listSettings());
  openDialog({
    title: "New queue",
    content: [
      queueName.node,
      h("div", "pair", renderField("Virtual host", vhost), renderField("Queue type", type)),
      h("details", "optional", h("summary", {}, "Settings"), form.node),
    ],
    submitLabel: "Create",
    async run() {
      const queue = { vhost: vhost.value, name: queueName.read() };
      const queueArguments = { ...form.read(), [TYPE_ARGUMENT]: type.value || undefined };
      await createResource(getQueuePath(queue), { durable: true, arguments: queueArguments }, "A queue");
      location.hash = buildHref("queue", queue);
      return "Created the queue.";
    },
  });
}

/**
 * @param {Queue} queue
 * @param {() => void} onSaved
 */
export function renderSettingsCard(queue, onSaved) {
  const otherArguments = omitType(queue.effective_arguments);
  /** @type {[Child, Child][]} */
  const settingRows = [];
  for (const setting of selectSettings(queue.type).filter(({ name }) => name in otherArguments)) {
    const value = renderName(formatSetting(setting, otherArguments[setting.name]));
    const origin = isSetByPolicy(queue, setting.name) && h("span", "aside", "by policy");
    settingRows.push([h("span", { title: setting.name }, setting.label), [value, origin]]);
    delete otherArguments[setting.name];
  }
  const rows = renderDescriptionList([
    ["Kind", `${queue.type} · ${formatFlags(queue)}`],
    queue.policy !== null && ["Policy", renderName(queue.policy)],
    queue.operator_policy !== null && ["Operator policy", renderName(queue.operator_policy)],
    queue.policy_conflicts.length > 0 && ["Conflicting policy keys", queue.policy_conflicts.join(", ")],
    ...settingRows,
    ...toDescriptionRows(otherArguments),
  ]);
  const editButton = renderButton("Edit", () => editSettings(queue, onSaved), { label: "Edit settings" });
  return renderCard("Settings", rows, queue.access.configure && editButton);
}

/**
 * @param {Queue} queue
 * @param {() => void} onSaved
 */
function editSettings(queue, onSaved) {
  const settings = selectSettings(queue.type).map((setting) => {
    if (!isSetByPolicy(queue, setting.name)) return setting;
    const value = formatSetting(setting, queue.effective_arguments[setting.name]);
    return { ...setting, hint: `A policy sets ${value}, which is in effect.` };
  });
  const form = createSettingsForm(omitType(queue.arguments), settings);
  const warning = "Changes apply immediately. A lower limit or TTL can drop messages that are waiting now.";
  openDialog({
    title: ["Settings of ", renderName(queue.name)],
    content: [h("p", {}, warning), form.node],
    submitLabel: "Save",
    async run() {
      // Send only changed arguments: JSON would not preserve the other values' AMQP types.
      const changes = form.readChanges();
      if (Object.keys(changes).length === 0) return "No setting was changed.";
      /** @type {Queue} */
      const updated = await sendRequest("PATCH", getQueuePath(queue), { arguments: changes });
      onSaved();
      const overriddenLabels = settings
        .filter(({ name }) => name in changes && isSetByPolicy(updated, name))
        .map(({ label }) => label);
      return `Saved the settings.${overriddenLabels.length > 0 ? ` A policy determines: ${overriddenLabels.join(", ")}.` : ""}`;
    },
  });
}

/**
 * @param {Queue} queue
 * @param {string} name The name of an argument.
 */
function isSetByPolicy({ effective_arguments: effective, arguments: declared }, name) {
  return name in effective && stringifyJson(effective[name]) !== stringifyJson(declared[name]);
}

/** @param {Table} queueArguments */
function omitType(queueArguments) {
  return Object.fromEntries(Object.entries(queueArguments).filter(([name]) => name !== TYPE_ARGUMENT));
}
