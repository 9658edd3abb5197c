// Loads the tree of destinations that are reachable from an exchange.

/** @import { Binding, Exchange, ResourceId } from "../types.js" */
import { ApiError, getExchangePath, getJson } from "./api.js";

/**
 * A queue or an exchange in the tree.
 * @typedef {object} RouteNode
 * @property {"queue" | "exchange"} kind
 * @property {string} name
 * @property {Binding[]} via The bindings from the parent node. An alternate exchange has none.
 * @property {RouteNode[]} children
 */

const MAX_EXCHANGES = 20;

/**
 * An exchange that appears twice, as in a cycle, is expanded only once.
 * @param {ResourceId} source
 * @returns {Promise<{ exchange: Exchange, bindings: Binding[], root: RouteNode }>}
 */
export async function loadRoutes(source) {
  const first = await loadExchange(source, { access: "true" });
  /** @type {RouteNode} */
  const root = { kind: "exchange", name: source.name, via: [], children: first.children };
  const visited = new Set([source.name]);
  const pending = [...root.children];
  for (const routeNode of pending) {
    if (routeNode.kind === "queue" || visited.has(routeNode.name) || visited.size === MAX_EXCHANGES) continue;
    visited.add(routeNode.name);
    try {
      routeNode.children = (await loadExchange({ vhost: source.vhost, name: routeNode.name })).children;
    } catch (error) {
      // An alternate exchange need not exist.
      if (!(error instanceof ApiError)) throw error;
    }
    for (const next of routeNode.children) pending.push(next);
  }
  return { exchange: first.exchange, bindings: first.bindings, root };
}

/**
 * @param {ResourceId} resourceId
 * @param {Record<string, string>} [query]
 */
async function loadExchange(resourceId, query) {
  /** @type {[Exchange, Binding[]]} */
  const [exchange, bindings] = await Promise.all([
    getJson(getExchangePath(resourceId), query),
    getJson(`${getExchangePath(resourceId)}/bindings/source`, query),
  ]);
  const groups = Map.groupBy(bindings, (binding) => `${binding.destination_type} ${binding.destination}`);
  /** @type {RouteNode[]} */
  const children = [...groups.values()].map((via) => ({
    kind: via[0].destination_type,
    name: via[0].destination,
    via,
    children: [],
  }));
  const alternate = exchange.alternate_exchange;
  if (typeof alternate === "string")
    children.push({ kind: "exchange", name: alternate, via: [], children: [] });
  return { exchange, bindings, children };
}
