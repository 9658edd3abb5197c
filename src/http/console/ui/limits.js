// The limits of a user or a virtual host.

/** @import { Limits } from "../types.js" */
import { apiPath, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";
import { openDialog } from "./dialog.js";
import { renderField, renderInput } from "./form.js";
import { renderName } from "./parts.js";

const LIMIT_FIELDS = {
  user: [
    { name: "max-connections", label: "Connections", hint: "To all virtual hosts." },
    { name: "max-channels", label: "Channels", hint: "On all connections." },
  ],
  vhost: [
    { name: "max-connections", label: "Connections", hint: "Of all users." },
    { name: "max-queues", label: "Queues", hint: "Including streams." },
  ],
};

/** @param {Limits} limits */
export function renderLimits(limits) {
  return h(
    "div",
    "limits",
    Object.entries(limits)
      .filter(([, value]) => value >= 0)
      .map(([name, value]) => h("small", {}, `${name} ${formatCount(value)}`)),
  );
}

/**
 * @param {"user" | "vhost"} ownerKind
 * @param {string} owner
 * @param {Limits} limits
 */
export function editLimits(ownerKind, owner, limits) {
  const fields = LIMIT_FIELDS[ownerKind].map((field) => {
    const value = limits[field.name] >= 0 ? String(limits[field.name]) : "";
    return { ...field, input: renderInput({ type: "number", min: 0, placeholder: "No limit", value }) };
  });
  openDialog({
    title: ["Limits of ", renderName(owner)],
    content: [
      h(
        "p",
        {},
        "An empty field means no limit, and 0 allows none. Lowering a limit closes and deletes nothing.",
      ),
      h(
        "div",
        "pair",
        fields.map(({ label, input, hint }) => renderField(label, input, hint)),
      ),
    ],
    submitLabel: "Save",
    async run() {
      for (const { name, input } of fields) {
        if (input.value === input.defaultValue) continue;
        const url = apiPath`${ownerKind}-limits/${owner}/${name}`;
        if (input.value === "") await sendRequest("DELETE", url);
        else await sendRequest("PUT", url, { value: input.valueAsNumber });
        // If the next request fails, a retry compares with the stored value.
        input.defaultValue = input.value;
      }
      return "Saved the limits.";
    },
  });
}
