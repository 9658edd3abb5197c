// The dialog that creates or edits a shovel.

/** @import { ResourceId, Shovel, Table } from "../types.js" */
import { canManagePolicies } from "../lib/access.js";
import { apiPath, createResource, getJson, replaceResource } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { parseTable, stringifyJson } from "../lib/json.js";
import { openDialog, showFailure } from "./dialog.js";
import { renderField, renderInput, renderSelect, renderTextArea } from "./form.js";
import { createNameField } from "./name-field.js";
import { renderFixedVhost, renderVhostSelect } from "./vhost.js";

const ENDS = /** @type {const} */ ([
  { end: "src", title: "Source", keyLabel: "Binding key" },
  { end: "dest", title: "Destination", keyLabel: "Routing key" },
]);
const ACK_MODES = ["on-confirm", "on-publish", "no-ack"];

/** @typedef {{ status: Shovel, definition: Table }} StoredShovel */

export function createShovel() {
  openShovelDialog();
}

/** @param {Shovel} status */
export async function editShovel(status) {
  try {
    openShovelDialog({ status, definition: (await getJson(getParameterPath(status))).value });
  } catch (error) {
    showFailure("Edit", error);
  }
}

/** @param {ResourceId} shovel */
function getParameterPath({ vhost, name }) {
  return apiPath`parameters/shovel/${vhost}/${name}`;
}

/**
 * A stored URI can contain a password, so it is displayed only in its redacted form, as the placeholder.
 * @param {typeof ENDS[number]} options
 * @param {HTMLSelectElement} vhost
 * @param {StoredShovel | undefined} stored
 */
function createEndFields({ end, title, keyLabel }, vhost, stored) {
  const uri = renderInput({ placeholder: stored?.status[`${end}_uri`] ?? "This virtual host" });
  const [queue, exchange, key] = ["queue", "exchange", "exchange-key"].map((suffix) => {
    const name = `${end}-${suffix}`;
    const storedValue = stored?.definition[name];
    const input = renderInput({ value: String(storedValue ?? "") });
    // A stored empty string is a value: the default exchange, or the empty key.
    return { input, read: () => ({ [name]: input.value || (storedValue === "" ? "" : undefined) }) };
  });
  const hint = stored
    ? "Leave it empty to keep the URI and its credentials."
    : "For another broker: amqp://user:password@host/vhost";
  const node = h(
    "fieldset",
    "group",
    h("legend", {}, title),
    renderField("URI", uri, hint),
    h(
      "div",
      "triple",
      renderField("Queue", queue.input),
      renderField("Or exchange", exchange.input),
      renderField(keyLabel, key.input),
    ),
  );
  const readUri = () => {
    const uris = uri.value.split(/\s+/).filter(Boolean);
    if (uris.length > 0) return uris.length === 1 ? uris[0] : uris;
    return stored?.definition[`${end}-uri`] ?? `amqp:///${encodeURIComponent(vhost.value)}`;
  };
  return {
    node,
    read: () => ({ [`${end}-uri`]: readUri(), ...queue.read(), ...exchange.read(), ...key.read() }),
  };
}

/** @param {StoredShovel} [stored] */
function openShovelDialog(stored) {
  const definition = stored?.definition ?? {};
  const name = createNameField(stored?.status.name);
  const vhost = stored ? renderFixedVhost(stored.status.vhost) : renderVhostSelect(canManagePolicies);
  const ends = ENDS.map((options) => createEndFields(options, vhost, stored));
  const ackMode = renderSelect(ACK_MODES, String(definition["ack-mode"]));
  const prefetch = renderInput({
    type: "number",
    min: 0,
    placeholder: "1000",
    value: String(definition["src-prefetch-count"] ?? ""),
  });
  const deleteAfter = renderInput({
    placeholder: "never",
    value: String(definition["src-delete-after"] ?? ""),
  });
  /** @returns {Table} */
  const readFields = () => ({
    ...Object.assign({}, ...ends.map((end) => end.read())),
    "ack-mode": ackMode.value,
    "src-prefetch-count": prefetch.value ? prefetch.valueAsNumber : undefined,
    "src-delete-after": /^\d+$/.test(deleteAfter.value)
      ? Number(deleteAfter.value)
      : deleteAfter.value || undefined,
  });
  const fieldKeys = Object.keys(readFields());
  const otherEntries = Object.entries(definition).filter(([key]) => !fieldKeys.includes(key));
  const otherKeys = renderTextArea(
    2,
    otherEntries.length > 0 ? stringifyJson(Object.fromEntries(otherEntries)) : "",
  );
  openDialog({
    title: stored ? "Edit shovel" : "New shovel",
    content: [
      h("div", "pair", name.node, renderField("Virtual host", vhost)),
      ...ends.map((end) => end.node),
      h(
        "div",
        "triple",
        renderField("Ack mode", ackMode, "Only on-confirm loses no messages."),
        renderField("Prefetch", prefetch),
        renderField("Delete after", deleteAfter, "A message count, or queue-length."),
      ),
      renderField(
        "Other keys",
        otherKeys,
        'A JSON object, such as {"reconnect-delay": 1}. An unknown key is refused.',
      ),
    ],
    submitLabel: stored ? "Save" : "Create",
    async run() {
      const otherValues = parseTable("Other keys", otherKeys.value);
      const duplicateKey = fieldKeys.find((key) => key in otherValues);
      if (duplicateKey)
        throw new Error(`Other keys must not contain ${duplicateKey}, which has its own field.`);
      const url = getParameterPath({ vhost: vhost.value, name: name.read() });
      const parameter = { value: { ...readFields(), ...otherValues } };
      if (stored) await replaceResource(url, parameter);
      else await createResource(url, parameter, "A shovel");
      return stored ? "Saved the shovel." : "Created the shovel.";
    },
  });
}
