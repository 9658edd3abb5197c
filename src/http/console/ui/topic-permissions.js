// A user's permission on a topic exchange: showing, adding, changing and removing it.

/** @import { Exchange, TopicPermission } from "../types.js" */
import { apiPath, getExchangePath, getJson, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { openDialog } from "./dialog.js";
import { renderField, renderInput } from "./form.js";
import { renderBadge, renderButton, renderName } from "./parts.js";

/** @param {TopicPermission} permission */
export function renderTopicPermission(permission) {
  const { vhost, exchange } = permission;
  const patterns = /** @type {const} */ (["write", "read"]).map((kind) =>
    h(
      "span",
      "aside",
      `${kind} `,
      permission[kind] ? h("code", {}, renderName(permission[kind])) : "the empty key",
    ),
  );
  return h(
    "div",
    { class: "permission", "data-key": JSON.stringify([vhost, exchange]) },
    h("span", {}, renderBadge("topic"), " ", renderName(exchange), " in ", renderName(vhost), patterns),
    h(
      "div",
      "actions",
      renderButton("Change", () => openTopicDialog(permission, "change"), {
        label: "Change topic permission",
      }),
      renderButton("Remove", () => removeTopicPermission(permission), { label: "Remove topic permission" }),
    ),
  );
}

/** @param {{ user: string, vhost: string }} owner */
export function addTopicPermission({ user, vhost }) {
  openTopicDialog({ user, vhost, exchange: "amq.topic", write: ".*", read: ".*" }, "add");
}

/**
 * @param {TopicPermission} permission
 * @param {"add" | "change"} mode
 */
function openTopicDialog(permission, mode) {
  const { user, vhost } = permission;
  const exchangeInput = renderInput({
    value: permission.exchange,
    required: true,
    disabled: mode === "change",
  });
  const write = renderInput({ value: permission.write });
  const read = renderInput({ value: permission.read });
  openDialog({
    title: ["Topics of ", renderName(user), " in ", renderName(vhost)],
    content: [
      h(
        "p",
        {},
        "Each is a regular expression that can match anywhere in a key. {username} and {vhost} stand for those names.",
      ),
      renderField("Exchange", exchangeInput, "An existing topic exchange."),
      renderField("Write", write, "The routing keys they may publish with."),
      renderField("Read", read, "The keys they may bind with. Here, * and # are plain text."),
    ],
    submitLabel: "Save",
    async run() {
      const exchange = mode === "add" ? exchangeInput.value : permission.exchange;
      /** @type {TopicPermission[]} */
      const stored = await getJson(apiPath`users/${user}/topic-permissions`);
      const isStored = stored.some((other) => other.vhost === vhost && other.exchange === exchange);
      if (mode === "add" && isStored)
        throw new Error("They have a topic permission on that exchange already. Use Change.");
      if (mode === "change" && !isStored) throw new Error("This topic permission no longer exists.");
      if (mode === "add") await checkTopicExchange(vhost, exchange);
      await sendRequest("PUT", apiPath`topic-permissions/${vhost}/${user}`, {
        exchange,
        write: write.value,
        read: read.value,
      });
      return "Saved the topic permission.";
    },
  });
}

/**
 * The broker stores a permission for any name, so one with a misspelt exchange would restrict nothing.
 * @param {string} vhost
 * @param {string} name
 */
async function checkTopicExchange(vhost, name) {
  /** @type {Exchange} */
  const { type } = await getJson(getExchangePath({ vhost, name }));
  if (type !== "topic")
    throw new Error(`The exchange has the type ${type}, which ignores topic permissions.`);
}

/** @param {TopicPermission} permission */
function removeTopicPermission({ user, vhost, exchange }) {
  openDialog({
    title: "Remove this topic permission?",
    content: h(
      "p",
      {},
      renderName(user),
      " will no longer be restricted to certain keys on ",
      renderName(exchange),
      ".",
    ),
    submitLabel: "Remove",
    danger: true,
    async run() {
      await sendRequest("DELETE", apiPath`topic-permissions/${vhost}/${user}/${exchange}`);
      return "Removed the topic permission.";
    },
  });
}
