// Basic UI components.

/** @import { Child } from "../lib/dom.js" */
/** @import { Finding, ResourceId, Table } from "../types.js" */
import { SEVERITY_STYLES } from "../lib/diagnosis.js";
import { h } from "../lib/dom.js";
import { formatValue, getErrorMessage, escapeControls } from "../lib/format.js";
import { buildHref } from "../lib/route.js";
import { renderLongText } from "./long-text.js";

/**
 * Renders a page's title, subtitle and actions.
 * @param {Child} title
 * @param {Child} [subtitle]
 * @param {...Child} actions
 */
export function renderHeading(title, subtitle, ...actions) {
  const titles = h("div", {}, h("h1", { tabindex: -1 }, title), subtitle && h("p", "muted", subtitle));
  return h("header", "heading", titles, h("div", "actions", ...actions));
}

/**
 * @param {string} title
 * @param {Child} content
 * @param {...Child} actions
 */
export function renderCard(title, content, ...actions) {
  const header = h("header", {}, h("h2", {}, title), h("div", "actions", ...actions));
  return h("section", { class: "card", "aria-label": title, "data-key": title }, header, content);
}

/**
 * Uses `aria-disabled` instead of `disabled`, so that a button keeps the focus when it is disabled.
 * @param {string} text
 * @param {() => unknown} action
 * @param {{ kind?: "primary" | "danger", disabled?: boolean, label?: string }} [options]
 */
export function renderButton(text, action, { kind, disabled = false, label } = {}) {
  const state = disabled ? { "aria-disabled": "true" } : { onclick: () => action() };
  return h("button", { type: "button", class: `button ${kind ?? ""}`, "aria-label": label, ...state }, text);
}

/**
 * @param {string} text
 * @param {"good" | "warn" | "bad" | "plain"} [severity]
 */
export function renderBadge(text, severity = "plain") {
  return h("span", `badge ${severity}`, text);
}

/**
 * Renders untrusted text, with control characters escaped and its direction isolated.
 * @param {string} text
 */
export function renderName(text) {
  return h("bdi", "name", renderLongText([{ text: escapeControls(text) }]));
}

/**
 * Renders a link to a queue's or an exchange's page.
 * @param {"queue" | "exchange"} kind
 * @param {ResourceId} to
 */
export function renderLink(kind, to) {
  return h(
    "a",
    { href: buildHref(kind, { vhost: to.vhost, name: to.name }) },
    renderName(to.name || "(default)"),
  );
}

/**
 * Renders the resource's virtual host, unless it is the default one.
 * @param {ResourceId} resourceId
 */
export function renderVhostNote({ vhost }) {
  return vhost !== "/" && h("span", "aside", "in ", renderName(vhost));
}

/**
 * Returns a `data-key` value for `patchChildren`.
 * @param {ResourceId} resourceId
 */
export function getResourceKey(resourceId) {
  return JSON.stringify([resourceId.vhost, resourceId.name]);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {string} [note]
 */
export function renderTile(label, value, note) {
  return h("div", "tile", h("dt", {}, label), h("dd", "value", value), note && h("dd", "muted", note));
}

/**
 * Renders labelled values. Rows that are `false` are omitted.
 * @param {([label: Child, value: Child] | false)[]} rows
 */
export function renderDescriptionList(rows) {
  return h(
    "dl",
    "description-list",
    rows.map((row) => row && h("div", {}, h("dt", {}, row[0]), h("dd", {}, row[1]))),
  );
}

/**
 * Converts headers, arguments or properties to rows for `renderDescriptionList`.
 * @param {Table} table
 * @returns {[Child, Child][]}
 */
export function toDescriptionRows(table) {
  return Object.entries(table).map(([key, value]) => [
    renderName(key),
    h("code", {}, renderName(formatValue(value))),
  ]);
}

/**
 * Formats the durability and access flags of a queue or an exchange.
 * @param {{ durable: boolean, auto_delete: boolean, exclusive?: boolean, internal?: boolean }} flags
 */
export function formatFlags({ durable, auto_delete, exclusive, internal }) {
  const all = [
    durable ? "durable" : "transient",
    auto_delete && "auto-delete",
    exclusive && "exclusive",
    internal && "internal",
  ];
  return all.filter(Boolean).join(" · ");
}

/**
 * Renders the placeholder for an empty list.
 * @param {string} title
 * @param {...Child} hint
 */
export function renderEmptyState(title, ...hint) {
  return h("div", "empty", h("strong", {}, title), h("p", {}, ...hint));
}

/**
 * @param {unknown} error
 * @param {...Child} more
 */
export function renderError(error, ...more) {
  return h("div", { class: "error", role: "alert" }, h("p", {}, renderName(getErrorMessage(error)), ...more));
}

/**
 * @param {Finding} finding
 * @param {ResourceId} [queue] The affected queue, on a page that shows several.
 */
export function renderFinding({ severity, label, cause, remedy }, queue) {
  return h(
    "div",
    {
      class: `notice ${SEVERITY_STYLES[severity]}`,
      "data-key": label + (queue ? getResourceKey(queue) : ""),
    },
    h(
      "div",
      "subject",
      renderBadge(label, SEVERITY_STYLES[severity]),
      queue && h("span", {}, renderLink("queue", queue), renderVhostNote(queue)),
    ),
    h("div", "explanation", h("p", {}, escapeControls(cause)), h("p", "muted", remedy)),
  );
}
