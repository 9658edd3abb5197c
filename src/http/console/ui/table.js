// Tables with sortable columns.

/** @import { Child } from "../lib/dom.js" */
import { h } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => Child} cell
 * @property {"number" | "buttons"} [kind]
 * @property {string} [sort] The field by which the broker sorts it.
 */

/** @typedef {{ by: string, descending: boolean, change: (by: string, descending: boolean) => void }} SortOrder */

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {(row: T) => string} key
 * @param {SortOrder} [order] Enables sorting by clicking a header.
 */
export function renderTable(columns, rows, key, order) {
  const renderCells = (/** @type {T} */ row) =>
    columns.map(({ title, kind, cell }) => h("td", { class: kind, "data-title": title }, cell(row)));
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      columns.map((column) => renderHeaderCell(column, order)),
    ),
  );
  const body = h(
    "tbody",
    {},
    rows.map((row) => h("tr", { "data-key": key(row) }, renderCells(row))),
  );
  return h("div", "table", h("table", {}, head, body));
}

/**
 * Returns a numeric column whose zeros are dimmed.
 * @template T
 * @param {string} title
 * @param {(row: T) => number} value
 * @param {string} [sort]
 * @param {(value: number) => string} [format]
 * @returns {Column<T>}
 */
export function createNumberColumn(title, value, sort, format = formatCount) {
  return {
    title,
    sort,
    kind: "number",
    cell: (row) => h("span", { class: !value(row) && "muted" }, format(value(row))),
  };
}

/**
 * @template T
 * @param {Column<T>} column
 * @param {SortOrder} [order]
 */
function renderHeaderCell({ title, kind, sort }, order) {
  if (!order || !sort) return h("th", { scope: "col", class: kind }, h("span", {}, title));
  const current = order.by === sort;
  const onclick = () => order.change(sort, current ? !order.descending : kind === "number");
  const direction = current && (order.descending ? "descending" : "ascending");
  return h(
    "th",
    { scope: "col", class: kind, "aria-sort": direction },
    h("button", { type: "button", onclick }, title),
  );
}
