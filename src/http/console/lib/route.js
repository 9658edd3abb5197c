// URL fragments of the console's pages, such as `#/queue?vhost=%2F&name=jobs`.

/** @import { ResourceId } from "../types.js" */

/**
 * @param {string} page
 * @param {Record<string, string> | URLSearchParams} [query]
 */
export function buildHref(page, query) {
  const text = String(new URLSearchParams(query));
  return `#/${page}${text && `?${text}`}`;
}

export function getCurrentRoute() {
  const [page, ...rest] = location.hash.slice("#/".length).split("?");
  return { page, query: new URLSearchParams(rest.join("?")) };
}

/**
 * Stores a page's state in the URL without navigating, so that Back and shared links restore it.
 * @param {URLSearchParams} query
 */
export function replaceQuery(query) {
  history.replaceState(history.state, "", buildHref(getCurrentRoute().page, query));
}

/**
 * Applies `changes` to `query`, and stores the result in the URL.
 * @param {URLSearchParams} query
 * @param {Record<string, string>} changes An empty value removes its parameter.
 */
export function applyQueryChanges(query, changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  replaceQuery(query);
}

/**
 * Returns the queue or exchange that `query` identifies.
 * @param {URLSearchParams} query
 * @returns {ResourceId}
 */
export function getResourceId(query) {
  return { vhost: query.get("vhost") ?? "/", name: query.get("name") ?? "" };
}
