// Users, with their roles, permissions and limits.

/** @import { Column } from "../ui/table.js" */
/** @import { Permission, TopicPermission, User, PageContext } from "../types.js" */
import { getUserName } from "../lib/access.js";
import { changeOwnPassword, createResource, getJson, apiPath, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { escapeControls } from "../lib/format.js";
import { openDialog } from "../ui/dialog.js";
import { renderChoice, renderField, renderInput } from "../ui/form.js";
import { editLimits, renderLimits } from "../ui/limits.js";
import { createLiveRegion } from "../ui/live.js";
import { createLocalList } from "../ui/local-list.js";
import { createNameField } from "../ui/name-field.js";
import { renderBadge, renderButton, renderEmptyState, renderHeading, renderName } from "../ui/parts.js";
import { grantPermission, renderPermission } from "../ui/permissions.js";
import { renderTopicPermission } from "../ui/topic-permissions.js";

const ROLES = new Map([
  ["management", "uses this console"],
  ["policymaker", "also sets policies and shovels"],
  ["monitoring", "sees every connection and virtual host"],
  ["administrator", "does everything"],
]);
/** Under `api/users/`, these names are other endpoints. */
const RESERVED_NAMES = ["bulk-delete", "without-permissions"];

/** @typedef {User & { permissions: Permission[], topicPermissions: TopicPermission[] }} UserRow */

/** @type {Column<UserRow>[]} */
const COLUMNS = [
  {
    title: "Name",
    cell: (user) => [
      renderName(user.name),
      user.name === getUserName() && h("span", "aside", "you"),
      renderLimits(user.limits),
    ],
  },
  {
    title: "Roles",
    cell: (user) =>
      h(
        "div",
        "actions",
        user.tags.map((tag) => renderBadge(escapeControls(tag))),
      ),
  },
  {
    title: "Permissions",
    cell: ({ permissions, topicPermissions }) => [
      permissions.length === 0 && h("span", "muted", "No virtual host"),
      ...permissions.map(renderPermission),
      ...topicPermissions.map(renderTopicPermission),
    ],
  },
  { title: "Actions", kind: "buttons", cell: renderUserActions },
];

/** @param {PageContext} context */
export function renderUsersPage({ signal }) {
  const list = createLocalList({
    noun: "users",
    columns: COLUMNS,
    getKey: (user) => user.name,
    getSearchText: (user) => [user.name, ...user.tags].join(" "),
    renderEmpty: () => renderEmptyState("No users."),
  });
  const view = createLiveRegion(h("div", "card", list.node), {
    signal,
    load: loadUsers,
    onData: list.setRows,
  });
  return [renderHeading("Users", null, renderButton("New user", createUser, { kind: "primary" })), view.node];
}

/** @returns {Promise<UserRow[]>} */
async function loadUsers() {
  /** @type {[User[], Permission[], TopicPermission[]]} */
  const [users, permissions, topicPermissions] = await Promise.all([
    getJson("api/users", { columns: "name,tags,limits" }),
    getJson("api/permissions"),
    getJson("api/topic-permissions"),
  ]);
  const permissionsByUser = Map.groupBy(permissions, ({ user }) => user);
  const topicPermissionsByUser = Map.groupBy(topicPermissions, ({ user }) => user);
  return users.map((user) => ({
    ...user,
    permissions: permissionsByUser.get(user.name) ?? [],
    topicPermissions: topicPermissionsByUser.get(user.name) ?? [],
  }));
}

/** @param {User} user */
function renderUserActions(user) {
  return h(
    "div",
    "actions",
    renderButton("Grant", () => grantPermission(user.name)),
    renderButton("Edit", () => editUser(user)),
    renderButton("Limits", () => editLimits("user", user.name, user.limits)),
    renderButton("Delete", () => deleteUser(user), { kind: "danger" }),
  );
}

/**
 * Creates checkboxes for the known roles and for any other tags that the user has.
 * @param {string[]} tags
 */
function createRolePicker(tags) {
  const checkboxes = [...new Set([...ROLES.keys(), ...tags])].map((value) =>
    renderInput({ type: "checkbox", value, checked: tags.includes(value) }),
  );
  const choices = checkboxes.map((checkbox) =>
    renderChoice(
      [escapeControls(checkbox.value), ROLES.get(checkbox.value)].filter(Boolean).join(": "),
      checkbox,
    ),
  );
  return {
    node: h("fieldset", {}, h("legend", {}, "Roles (an application needs none)"), choices),
    getSelectedRoles: () =>
      checkboxes.filter((checkbox) => checkbox.checked).map((checkbox) => checkbox.value),
  };
}

function createUser() {
  const userName = createNameField();
  const password = renderInput({ type: "password", autocomplete: "new-password", required: true });
  const roles = createRolePicker([]);
  openDialog({
    title: "New user",
    content: [userName.node, renderField("Password", password), roles.node],
    submitLabel: "Create",
    async run() {
      const name = userName.read();
      if (name.includes(":"))
        throw new Error("The name must not contain a colon: HTTP logins and URLs end a user name there.");
      if (RESERVED_NAMES.includes(name))
        throw new Error(`The name ${name} is reserved by the management API.`);
      const user = { password: password.value, tags: roles.getSelectedRoles() };
      await createResource(apiPath`users/${name}`, user, "A user");
      return "Created the user. Grant them a virtual host next.";
    },
  });
}

/** @param {User} user */
function editUser({ name, tags: currentTags }) {
  const password = renderInput({ type: "password", autocomplete: "new-password" });
  const roles = createRolePicker(currentTags);
  openDialog({
    title: ["Edit ", renderName(name)],
    content: [renderField("New password", password, "Leave it empty to keep the old one."), roles.node],
    submitLabel: "Save",
    async run() {
      const tags = roles.getSelectedRoles();
      if (name === getUserName() && password.value)
        await changeOwnPassword(name, { password: password.value, tags });
      else
        await sendRequest("PATCH", apiPath`users/${name}`, { password: password.value || undefined, tags });
      return "Saved the user.";
    },
  });
}

/** @param {User} user */
function deleteUser({ name }) {
  const warning = name === getUserName() && h("strong", {}, " This is you: you will be locked out.");
  openDialog({
    title: ["Delete ", renderName(name), "?"],
    content: h("p", {}, "Their permissions are removed and their connections are closed.", warning),
    submitLabel: "Delete",
    danger: true,
    run: () => sendRequest("DELETE", apiPath`users/${name}`).then(() => "Deleted the user."),
  });
}
