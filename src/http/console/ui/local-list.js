// A table that is searched and paginated in the browser, for rows that are all loaded.

/** @import { Child } from "../lib/dom.js" */
/** @import { Column } from "./table.js" */
import { h } from "../lib/dom.js";
import { patchChildren } from "../lib/patch.js";
import { renderInput } from "./form.js";
import { PAGE_SIZE, renderPager } from "./pager.js";
import { renderEmptyState } from "./parts.js";
import { renderTable } from "./table.js";

/** A list of up to this many rows has no search field. */
const MAX_ROWS_WITHOUT_SEARCH = 10;

/**
 * Returns a card's content, and a function that replaces its rows and keeps the search and the page.
 * @template T
 * @param {object} list
 * @param {string} list.noun The plural name of the rows.
 * @param {Column<T>[]} list.columns
 * @param {(row: T) => string} list.getKey
 * @param {(row: T) => string} list.getSearchText
 * @param {() => Child} list.renderEmpty
 */
export function createLocalList({ noun, columns, getKey, getSearchText, renderEmpty }) {
  /** @type {T[]} */
  let allRows = [];
  let page = 1;
  const label = `Search ${noun}`;
  const search = renderInput({ type: "search", "aria-label": label, placeholder: label });
  const toolbar = h("div", "toolbar", search);
  const results = h("div", "results");

  /** @param {number} requestedPage */
  function showPage(requestedPage) {
    const text = search.value.toLowerCase();
    const rows = allRows.filter((row) => getSearchText(row).toLowerCase().includes(text));
    page = Math.max(1, Math.min(requestedPage, Math.ceil(rows.length / PAGE_SIZE)));
    toolbar.hidden = allRows.length <= MAX_ROWS_WITHOUT_SEARCH && text === "";
    if (rows.length === 0)
      return patchChildren(
        results,
        text ? renderEmptyState(`No ${noun} match.`, "Widen the search.") : renderEmpty(),
      );
    patchChildren(
      results,
      renderTable(columns, rows.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE), getKey),
      rows.length > PAGE_SIZE && renderPager(page, rows.length, showPage),
    );
  }
  search.oninput = () => showPage(1);
  const setRows = (/** @type {T[]} */ rows) => {
    allRows = rows;
    showPage(page);
  };
  return { node: h("div", "local-list", toolbar, results), setRows };
}
