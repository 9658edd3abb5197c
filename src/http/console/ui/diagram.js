// The routing diagram: the tree of an exchange's direct and indirect destinations.

/** @import { RouteNode } from "../lib/topology.js" */
import { h, svg } from "../lib/dom.js";
import { formatCount, escapeControls } from "../lib/format.js";
import { formatBindingPattern } from "./bindings.js";
import { renderLink, renderName } from "./parts.js";

/** The height of a row. Must equal `--row` in figures.css. */
const ROW_PX = 44;
/** The maximum row offset of an exchange, so that one with many destinations stays visible. */
const MAX_ANCHOR_ROW = 3;
const MAX_BRANCHES = 30;
const MAX_KEYS = 3;

/**
 * A rendered subtree. It is `rowCount` rows high, and its incoming edge ends at `anchorRow`.
 * @typedef {{ node: Node, rowCount: number, anchorRow: number, isHighlighted: boolean }} Subtree
 */

/**
 * @param {string} vhost
 * @param {RouteNode} root
 * @param {Set<string> | undefined} reached The queues that the entered routing key reaches, if any key is entered.
 */
export function renderDiagram(vhost, root, reached) {
  // A trace returns queues but not paths, so an edge is highlighted only if its path is unique.
  const pathsByQueue = Map.groupBy(collectQueueNames(root), (queue) => queue);
  const reachesQueue = (/** @type {RouteNode} */ routeNode) =>
    collectQueueNames(routeNode).some((queue) => reached?.has(queue));

  /** @type {(routeNode: RouteNode) => Subtree} */
  function renderSubtree(routeNode) {
    const isTruncated = routeNode.children.length > MAX_BRANCHES;
    const children = isTruncated
      ? [
          ...routeNode.children.filter(reachesQueue),
          ...routeNode.children.filter((next) => !reachesQueue(next)),
        ]
      : routeNode.children;
    const branches = children.slice(0, MAX_BRANCHES).map(renderSubtree);
    if (isTruncated) branches.push(renderOverflow(children.length - MAX_BRANCHES));

    const isReached = routeNode.kind === "queue" && reachesQueue(routeNode);
    const isHighlighted = isReached
      ? pathsByQueue.get(routeNode.name)?.length === 1
      : branches.some((branch) => branch.isHighlighted);
    const rowCount = Math.max(
      1,
      branches.reduce((sum, branch) => sum + branch.rowCount, 0),
    );
    const anchorRow = Math.min((rowCount - 1) / 2, MAX_ANCHOR_ROW);
    const label = h("span", "kind", isReached ? "reached" : routeNode.kind);
    const box = h(
      "span",
      `route-node ${routeNode.kind} ${isReached || isHighlighted ? "highlighted" : ""}`,
      renderLink(routeNode.kind, { vhost, name: routeNode.name }),
      label,
    );
    // A spacer, because the content security policy prevents `patchChildren` from copying a style attribute.
    const spacer = svg("svg", { class: "spacer", height: anchorRow * ROW_PX, "aria-hidden": "true" });
    const row = h(
      "div",
      "anchor",
      spacer,
      h("div", "row", routeNode !== root && renderKeys(routeNode, isHighlighted), box),
    );
    const childContent = branches.length > 0 && [
      renderEdges(branches, rowCount, anchorRow),
      h(
        "ul",
        {},
        branches.map((branch) => branch.node),
      ),
    ];
    return {
      node: h("li", { "data-key": `${routeNode.kind} ${routeNode.name}` }, row, childContent),
      rowCount,
      anchorRow,
      isHighlighted,
    };
  }
  return h("div", `diagram ${reached ? "traced" : ""}`, h("ul", {}, renderSubtree(root).node));
}

/**
 * @param {RouteNode} routeNode
 * @returns {string[]}
 */
function collectQueueNames(routeNode) {
  return routeNode.kind === "queue" ? [routeNode.name] : routeNode.children.flatMap(collectQueueNames);
}

/**
 * @param {number} hiddenCount
 * @returns {Subtree}
 */
function renderOverflow(hiddenCount) {
  return {
    node: h("li", {}, h("div", "row muted", `and ${formatCount(hiddenCount)} more`)),
    rowCount: 1,
    anchorRow: 0,
    isHighlighted: false,
  };
}

/**
 * @param {RouteNode} routeNode
 * @param {boolean} isHighlighted
 */
function renderKeys({ via }, isHighlighted) {
  const shown = via
    .slice(0, MAX_KEYS)
    .map(formatBindingPattern)
    .map((key) => h("code", { title: escapeControls(key) }, renderName(key)));
  const note =
    via.length === 0 ? "if unmatched" : via.length > MAX_KEYS && `+${formatCount(via.length - MAX_KEYS)}`;
  return h("span", `keys ${isHighlighted ? "highlighted" : ""}`, shown, note && h("small", {}, note));
}

/**
 * @param {Subtree[]} branches
 * @param {number} rowCount
 * @param {number} anchorRow
 */
function renderEdges(branches, rowCount, anchorRow) {
  let top = 0;
  const paths = branches.map((branch) => {
    const [from, to] = [anchorRow + 0.5, top + branch.anchorRow + 0.5];
    top += branch.rowCount;
    return svg("path", {
      class: branch.isHighlighted && "highlighted",
      d: `M0,${from}C.6,${from} .4,${to} 1,${to}`,
    });
  });
  const highlightedLast = paths.toSorted((a, b) => a.classList.length - b.classList.length);
  return svg(
    "svg",
    {
      viewBox: `0 0 1 ${rowCount}`,
      height: rowCount * ROW_PX,
      preserveAspectRatio: "none",
      "aria-hidden": "true",
    },
    highlightedLast,
  );
}
