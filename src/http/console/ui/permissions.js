// A user's permission in a virtual host: showing, granting, changing and revoking it.

/** @import { AccessKind, Permission } from "../types.js" */
import { apiPath, isExisting, replaceResource, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { openDialog } from "./dialog.js";
import { renderField } from "./form.js";
import { renderButton, renderName } from "./parts.js";
import { createPatternField } from "./pattern-field.js";
import { addTopicPermission } from "./topic-permissions.js";
import { renderFixedVhost, renderVhostSelect } from "./vhost.js";

/** @type {{ kind: AccessKind, label: string, hint: string }[]} */
const PATTERN_FIELDS = [
  { kind: "configure", label: "Configure", hint: "What they may declare, change and delete." },
  { kind: "write", label: "Write", hint: "The exchanges they may publish to, and the queues they may bind." },
  {
    kind: "read",
    label: "Read",
    hint: "The queues they may consume from and purge, and the exchanges they may bind to.",
  },
];

/** @param {Permission} permission */
export function renderPermission(permission) {
  const patterns = PATTERN_FIELDS.map(({ kind }) =>
    h(
      "span",
      "aside",
      `${kind} `,
      permission[kind] ? h("code", {}, renderName(permission[kind])) : "nothing",
    ),
  );
  return h(
    "div",
    { class: "permission", "data-key": JSON.stringify([permission.vhost]) },
    h("span", {}, renderName(permission.vhost), patterns),
    h(
      "div",
      "actions",
      renderButton("Change", () => openPermissionDialog(permission.user, permission)),
      renderButton("Restrict topics", () => addTopicPermission(permission)),
      renderButton("Revoke", () => revokePermission(permission)),
    ),
  );
}

/** @param {string} user */
export function grantPermission(user) {
  openPermissionDialog(user, undefined);
}

/**
 * @param {string} user
 * @param {Permission | undefined} existing
 */
function openPermissionDialog(user, existing) {
  const vhost = existing ? renderFixedVhost(existing.vhost) : renderVhostSelect();
  const fields = PATTERN_FIELDS.map(({ kind, label, hint }) => ({
    kind,
    ...createPatternField({
      label,
      hint,
      pattern: existing?.[kind] ?? ".*",
      vhost,
      listKinds: (pattern) => (pattern === "" ? [] : ["queue", "exchange"]),
    }),
  }));
  const signal = openDialog({
    title: ["Permissions of ", renderName(user)],
    content: [
      h(
        "p",
        {},
        "Each is a regular expression for the names of queues and exchanges. An empty one allows nothing.",
      ),
      renderField("Virtual host", vhost),
      ...fields.map((field) => field.node),
    ],
    submitLabel: "Save",
    async run() {
      const url = apiPath`permissions/${vhost.value}/${user}`;
      const patterns = Object.fromEntries(fields.map(({ kind, input }) => [kind, input.value]));
      if (existing) await replaceResource(url, patterns);
      else if (await isExisting(url)) throw new Error("They have permissions there already. Use Change.");
      else await sendRequest("PUT", url, patterns);
      return "Saved the permissions.";
    },
  });
  for (const field of fields) field.startPreview(signal);
}

/** @param {Permission} permission */
function revokePermission({ user, vhost }) {
  openDialog({
    title: "Revoke these permissions?",
    content: h(
      "p",
      {},
      renderName(user),
      " will no longer be able to use ",
      renderName(vhost),
      ", and their connections to it are closed.",
    ),
    submitLabel: "Revoke",
    danger: true,
    run: () =>
      sendRequest("DELETE", apiPath`permissions/${vhost}/${user}`).then(() => "Revoked the permissions."),
  });
}
