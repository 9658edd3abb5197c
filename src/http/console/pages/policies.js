// Policies and operator policies.

/** @import { VhostPredicate } from "../lib/access.js" */
/** @import { Setting } from "../lib/settings.js" */
/** @import { Column } from "../ui/table.js" */
/** @import { PageContext, Policy, ResourceId } from "../types.js" */
import { canManagePolicies, findVhost, hasRole } from "../lib/access.js";
import { apiPath, createResource, replaceResource, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatValue } from "../lib/format.js";
import { buildHref } from "../lib/route.js";
import { formatSetting, selectSettings } from "../lib/settings.js";
import { openDialog } from "../ui/dialog.js";
import { renderField, renderInput, renderSelect } from "../ui/form.js";
import { renderPagedList } from "../ui/list.js";
import { createNameField } from "../ui/name-field.js";
import { renderButton, renderHeading, renderName, renderVhostNote } from "../ui/parts.js";
import { createPatternField } from "../ui/pattern-field.js";
import { createSettingsForm } from "../ui/settings-form.js";
import { createNumberColumn } from "../ui/table.js";
import { renderCreateButton, renderFixedVhost, renderVhostSelect } from "../ui/vhost.js";

/**
 * @typedef {object} PolicyKind
 * @property {string} path The name of its page, and its path under `api/`.
 * @property {string} title
 * @property {string} noun
 * @property {string} summary
 * @property {string[]} targets The values of `apply-to`. The first is the default.
 * @property {VhostPredicate} canChange
 * @property {(key: string) => boolean} acceptsKey
 */

const QUEUE_TARGETS = ["queues", "classic_queues", "quorum_queues", "streams"];
const OPERATOR_KEYS = [
  "expires",
  "message-ttl",
  "max-length",
  "max-length-bytes",
  "delivery-limit",
  "overflow",
];

/** @type {Setting} */
const ALTERNATE_EXCHANGE = {
  name: "alternate-exchange",
  policyKey: "alternate-exchange",
  label: "Alternate exchange",
  group: "Exchanges",
  kind: "exchange",
  hint: "Receives the messages that match no binding.",
  types: [],
};

const POLICY_SETTINGS = [
  ...selectSettings().map((setting) => ({ ...setting, name: setting.policyKey })),
  ALTERNATE_EXCHANGE,
];

/** @type {PolicyKind} */
const POLICY = {
  path: "policies",
  title: "Policies",
  noun: "policy",
  summary: "Of the policies that match a queue or an exchange, the one with the highest priority applies.",
  targets: [...QUEUE_TARGETS, "exchanges", "all"],
  canChange: canManagePolicies,
  acceptsKey: () => true,
};

/** @type {PolicyKind} */
const OPERATOR_POLICY = {
  path: "operator-policies",
  title: "Operator policies",
  noun: "operator policy",
  summary: "Each caps the settings of its queues, whatever their arguments and policies are.",
  targets: QUEUE_TARGETS,
  canChange: () => hasRole("administrator"),
  acceptsKey: (key) => OPERATOR_KEYS.includes(key),
};

/** @param {PageContext} context */
export function renderPoliciesPage(context) {
  return renderPolicyList(context, POLICY, OPERATOR_POLICY);
}

/** @param {PageContext} context */
export function renderOperatorPoliciesPage(context) {
  return renderPolicyList(context, OPERATOR_POLICY, POLICY);
}

/**
 * @param {PageContext} context
 * @param {PolicyKind} kind
 * @param {PolicyKind} otherKind
 */
function renderPolicyList(context, kind, otherKind) {
  /** @type {Column<Policy>[]} */
  const columns = [
    {
      title: "Name",
      sort: "name",
      cell: (policy) => [h("strong", {}, renderName(policy.name)), renderVhostNote(policy)],
    },
    {
      title: "Pattern",
      sort: "pattern",
      cell: (policy) => h("code", {}, renderName(formatValue(policy.pattern))),
    },
    { title: "Applies to", sort: "apply-to", cell: (policy) => policy["apply-to"].replace("_", " ") },
    { title: "Definition", cell: renderDefinition },
    createNumberColumn("Priority", (policy) => policy.priority, "priority"),
    { title: "Actions", kind: "buttons", cell: (policy) => renderActions(kind, policy) },
  ];
  const list = renderPagedList(context, {
    noun: kind.title.toLowerCase(),
    url: (vhost) => (vhost ? apiPath`${kind.path}/${vhost}` : apiPath`${kind.path}`),
    columns,
    emptyHint: "One applies the same settings to every name that matches its pattern.",
  });
  const actions = [
    h("a", { class: "button", href: buildHref(otherKind.path) }, `See ${otherKind.title.toLowerCase()}`),
    renderCreateButton(`New ${kind.noun}`, () => openPolicyDialog(kind), kind.canChange),
  ];
  return [renderHeading(kind.title, kind.summary, actions), list];
}

/** @param {Policy} policy */
function renderDefinition({ definition }) {
  return Object.entries(definition).map(([key, value]) => {
    const setting = POLICY_SETTINGS.find(({ name }) => name === key);
    const text = setting ? formatSetting(setting, value) : formatValue(value);
    return h("p", {}, h("span", "muted", renderName(key)), " ", h("code", {}, renderName(text)));
  });
}

/**
 * @param {PolicyKind} kind
 * @param {Policy} policy
 */
function renderActions(kind, policy) {
  const vhost = findVhost(policy.vhost);
  if (!vhost || !kind.canChange(vhost)) return undefined;
  return h(
    "div",
    "actions",
    renderButton("Edit", () => openPolicyDialog(kind, policy)),
    renderButton("Delete", () => deletePolicy(kind, policy), { kind: "danger" }),
  );
}

/**
 * @param {PolicyKind} kind
 * @param {ResourceId} policy
 */
function getPolicyPath(kind, { vhost, name }) {
  return apiPath`${kind.path}/${vhost}/${name}`;
}

/**
 * @param {PolicyKind} kind
 * @param {Policy} [existing]
 */
function openPolicyDialog(kind, existing) {
  const name = createNameField(existing?.name);
  const vhost = existing ? renderFixedVhost(existing.vhost) : renderVhostSelect(kind.canChange);
  const initialTarget = existing?.["apply-to"] ?? kind.targets[0];
  const target = renderSelect([...new Set([...kind.targets, initialTarget])], initialTarget);
  const priority = renderInput({ type: "number", required: true, value: existing?.priority ?? 0 });
  const pattern = createPatternField({
    label: "Pattern",
    hint: "A regular expression for names. A queue skips the policy unless its type is selected and has every setting.",
    pattern: existing?.pattern ?? "",
    vhost,
    listKinds: () =>
      target.value === "all" ? ["queue", "exchange"] : [target.value === "exchanges" ? "exchange" : "queue"],
  });
  // An empty pattern matches every name, which must not be the result of skipping the field.
  pattern.input.required = existing?.pattern !== "";
  const settings = createSettingsForm(
    existing?.definition ?? {},
    POLICY_SETTINGS.filter((setting) => kind.acceptsKey(setting.name)),
  );
  const signal = openDialog({
    title: `${existing ? "Edit" : "New"} ${kind.noun}`,
    content: [
      h(
        "p",
        {},
        "It applies immediately. A lower length limit or TTL can drop messages that are waiting now.",
      ),
      h("div", "pair", name.node, renderField("Virtual host", vhost)),
      h("div", "pair", renderField("Applies to", target), renderField("Priority", priority)),
      pattern.node,
      settings.node,
    ],
    submitLabel: existing ? "Save" : "Create",
    async run() {
      const url = getPolicyPath(kind, { vhost: vhost.value, name: name.read() });
      const definition = settings.read();
      if (Object.keys(definition).length === 0) throw new Error("Fill in at least one setting.");
      const policy = {
        pattern: pattern.input.value,
        "apply-to": target.value,
        priority: priority.valueAsNumber,
        definition,
      };
      if (existing) await replaceResource(url, policy);
      else await createResource(url, policy, "A policy");
      return `${existing ? "Saved" : "Created"} the ${kind.noun}.`;
    },
  });
  pattern.startPreview(signal);
}

/**
 * @param {PolicyKind} kind
 * @param {Policy} policy
 */
function deletePolicy(kind, policy) {
  openDialog({
    title: ["Delete ", renderName(policy.name), "?"],
    content: h(
      "p",
      {},
      `Its settings stop applying immediately, and the next matching ${kind.noun} applies, if there is one.`,
    ),
    submitLabel: "Delete",
    danger: true,
    run: () => sendRequest("DELETE", getPolicyPath(kind, policy)).then(() => `Deleted the ${kind.noun}.`),
  });
}
