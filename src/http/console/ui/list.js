// A polled list with server-side filtering, sorting and pagination.

/** @import { Child } from "../lib/dom.js" */
/** @import { Column } from "./table.js" */
/** @import { ResourceId, Paged, PageContext } from "../types.js" */
import { getJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { applyQueryChanges } from "../lib/route.js";
import { renderChoice, renderInput } from "./form.js";
import { createLiveView } from "./live.js";
import { PAGE_SIZE, renderPager } from "./pager.js";
import { renderEmptyState, getResourceKey } from "./parts.js";
import { renderTable } from "./table.js";
import { renderVhostFilter } from "./vhost.js";

/**
 * @template T
 * @typedef {object} List
 * @property {string} noun The plural name of the listed items.
 * @property {(vhost: string) => string} url The empty name selects all virtual hosts.
 * @property {Column<T>[]} columns
 * @property {string} [fields] The only fields to fetch.
 * @property {Record<string, string>} [parameters] Additional query parameters of the API.
 * @property {{ label: string, parameter: string }} [search] Replaces the search by `name`.
 * @property {{ label: string, parameter: string }} [filter] A boolean query parameter of the API.
 * @property {Child} emptyHint Shown when the list is empty.
 */

/**
 * The URL stores the list's state, using the API's query parameter names.
 * @template {ResourceId} T
 * @param {PageContext} context
 * @param {List<T>} list
 */
export function renderPagedList({ query, signal }, list) {
  /** @param {Record<string, string>} changes */
  const updateQuery = (changes) => {
    applyQueryChanges(query, { page: "", ...changes });
    view.refresh();
  };
  // The toolbar adds the chosen virtual host to `query`, so it precedes the first request.
  const toolbar = renderToolbar(list, query, updateQuery);
  const view = createLiveView(
    signal,
    () => loadPage(list, query),
    (page) => renderResults(list, page, query, updateQuery),
  );
  return h("div", "stack", toolbar, view.node);
}

/**
 * @template T
 * @param {List<T>} list
 * @param {URLSearchParams} query
 * @returns {Promise<Paged<T>>}
 */
async function loadPage(list, query) {
  const { vhost = "", page = "1", ...rest } = Object.fromEntries(query);
  const parameters = {
    sort: "name",
    ...rest,
    ...list.parameters,
    page_size: String(PAGE_SIZE),
    ...(list.fields && { columns: list.fields }),
  };
  /** @type {Paged<T>} */
  const resultPage = await getJson(list.url(vhost), { ...parameters, page });
  const isPastLastPage = resultPage.items.length === 0 && resultPage.page_count > 0;
  return isPastLastPage
    ? getJson(list.url(vhost), { ...parameters, page: String(resultPage.page_count) })
    : resultPage;
}

/**
 * @template T
 * @param {List<T>} list
 * @param {URLSearchParams} query
 * @param {(changes: Record<string, string>) => void} updateQuery
 */
function renderToolbar({ noun, filter, search: customSearch }, query, updateQuery) {
  const { label, parameter } = customSearch ?? { label: `Search ${noun}`, parameter: "name" };
  const search = renderInput({
    type: "search",
    "aria-label": label,
    placeholder: `${label} (press /)`,
    value: query.get(parameter) ?? "",
  });
  search.oninput = () => updateQuery({ [parameter]: search.value });
  const vhost = renderVhostFilter(query, (name) => updateQuery({ vhost: name }));
  const bar = h("div", "toolbar", search, vhost);
  if (filter) {
    const checkbox = renderInput({ type: "checkbox", checked: query.has(filter.parameter) });
    checkbox.onchange = () => updateQuery({ [filter.parameter]: checkbox.checked ? "true" : "" });
    bar.append(renderChoice(filter.label, checkbox));
  }
  return bar;
}

/**
 * @template {ResourceId} T
 * @param {List<T>} list
 * @param {Paged<T>} found
 * @param {URLSearchParams} query
 * @param {(changes: Record<string, string>) => void} updateQuery
 */
function renderResults(
  { noun, columns, emptyHint, filter, search },
  { items, page, filtered_count },
  query,
  updateQuery,
) {
  if (items.length === 0) {
    const isFiltered = query.has(search?.parameter ?? "name") || (filter && query.has(filter.parameter));
    return h(
      "div",
      "card",
      isFiltered
        ? renderEmptyState(`No ${noun} match.`, "Widen the search.")
        : renderEmptyState(`No ${noun} yet.`, emptyHint),
    );
  }
  const rows = renderTable(columns, items, getResourceKey, {
    by: query.get("sort") ?? "name",
    descending: query.has("sort_reverse"),
    change: (sort, descending) => updateQuery({ sort, sort_reverse: descending ? "true" : "" }),
  });
  const pager = renderPager(page, filtered_count, (newPage) => updateQuery({ page: String(newPage) }));
  return h("div", "card", rows, pager);
}
