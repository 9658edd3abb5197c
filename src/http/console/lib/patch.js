// Reconciles the DOM with newly rendered nodes. A node that contains the focus or the selection is
// never moved, and selected text is not updated.

/** @import { Child } from "./dom.js" */
import { toNodes } from "./dom.js";

/**
 * Updates `parent`'s children to match `children`. A child that can be reordered needs a `data-key`.
 * @param {Element} parent
 * @param {...Child} children
 */
export function patchChildren(parent, ...children) {
  const selection = getSelection();
  reconcileChildren(
    parent,
    toNodes(children),
    selection?.type === "Range" ? selection.getRangeAt(0) : undefined,
  );
}

/**
 * @param {Element} parent
 * @param {Node[]} newNodes
 * @param {Range | undefined} selectedRange
 */
function reconcileChildren(parent, newNodes, selectedRange) {
  const unmatchedNodes = Map.groupBy(parent.childNodes, getNodeKey);
  const nodes = newNodes.map((newNode) => {
    const oldNode = unmatchedNodes.get(getNodeKey(newNode))?.shift();
    if (oldNode) updateNode(oldNode, newNode, selectedRange);
    return oldNode ?? newNode;
  });
  for (const node of [...unmatchedNodes.values()].flat()) node.remove();

  let cursor = parent.firstChild;
  for (const node of nodes) {
    const isPinned =
      node === cursor || node.contains(document.activeElement) || selectedRange?.intersectsNode(node);
    if (!isPinned) parent.insertBefore(node, cursor);
    else if (cursor && !(cursor.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_PRECEDING))
      cursor = node.nextSibling;
  }
}

/** @param {Node} node */
function getNodeKey(node) {
  return node instanceof Element
    ? `${node.nodeName} ${node.getAttribute("data-key") ?? node.classList[0]}`
    : "text";
}

/**
 * @param {Node} oldNode
 * @param {Node} newNode
 * @param {Range | undefined} selectedRange
 */
function updateNode(oldNode, newNode, selectedRange) {
  if (oldNode instanceof Element && newNode instanceof Element) {
    for (const name of oldNode.getAttributeNames())
      if (!newNode.hasAttribute(name)) oldNode.removeAttribute(name);
    for (const { name, value } of newNode.attributes)
      if (oldNode.getAttribute(name) !== value) oldNode.setAttribute(name, value);
    if (oldNode instanceof HTMLElement && newNode instanceof HTMLElement) oldNode.onclick = newNode.onclick;
    reconcileChildren(oldNode, [...newNode.childNodes], selectedRange);
  } else if (oldNode.nodeValue !== newNode.nodeValue && !selectedRange?.intersectsNode(oldNode)) {
    oldNode.nodeValue = newNode.nodeValue;
  }
}
