// The rows of one page of messages, and the selection, which spans pages and survives a reload.

/** @import { Message, Queue } from "../types.js" */
import { h } from "../lib/dom.js";
import { patchChildren } from "../lib/patch.js";
import { renderInput } from "./form.js";
import { createMessageView } from "./message.js";

/**
 * @typedef {object} Row
 * @property {HTMLElement} node
 * @property {HTMLInputElement} checkbox
 * @property {ReturnType<typeof createMessageView>} view
 */

export class MessageList {
  node = h("ol", "messages");
  pageCheckbox = renderInput({ type: "checkbox", onchange: () => this.#togglePage() });
  /** @type {Map<string, Row>} By handle. A message keeps its row, so that it stays expanded and focused. */
  #rows = new Map();
  /** @type {Set<string>} */
  #selectedHandles = new Set(history.state?.selectedHandles);
  #onSelectionChange;

  /** @param {() => void} onSelectionChange */
  constructor(onSelectionChange) {
    this.#onSelectionChange = onSelectionChange;
  }

  get selectedHandles() {
    return [...this.#selectedHandles];
  }

  /** Whether a row is expanded or selected. */
  get isInUse() {
    return this.node.querySelector("[open], :checked") !== null;
  }

  /**
   * @param {Queue} queue
   * @param {Message[]} messages
   */
  showMessages(queue, messages) {
    this.#rows = new Map(
      messages.map((message, index) => {
        const row = this.#rows.get(message.handle) ?? this.#createRow(queue, message);
        row.view.update(message);
        row.checkbox.ariaLabel = `Select message ${index + 1}`;
        row.checkbox.disabled = message.state === "unacked";
        row.checkbox.title = row.checkbox.disabled ? "It is delivered and unacknowledged" : "";
        return [message.handle, row];
      }),
    );
    patchChildren(
      this.node,
      [...this.#rows.values()].map((row) => row.node),
    );
    this.#updateCheckboxes();
  }

  clearSelection() {
    this.#setSelected(this.selectedHandles, false);
  }

  /**
   * @param {Queue} queue
   * @param {Message} message
   * @returns {Row}
   */
  #createRow(queue, message) {
    const view = createMessageView(queue, message);
    const checkbox = renderInput({ type: "checkbox" });
    checkbox.onchange = () => this.#setSelected([message.handle], checkbox.checked);
    const node = h("li", { "data-key": message.handle }, !queue.stream && checkbox, view.node);
    return { node, checkbox, view };
  }

  #listSelectableHandles() {
    return [...this.#rows].filter(([, row]) => !row.checkbox.disabled).map(([handle]) => handle);
  }

  #togglePage() {
    this.#setSelected(this.#listSelectableHandles(), this.pageCheckbox.checked);
  }

  /**
   * @param {string[]} handles
   * @param {boolean} isSelected
   */
  #setSelected(handles, isSelected) {
    for (const handle of handles) {
      if (isSelected) this.#selectedHandles.add(handle);
      else this.#selectedHandles.delete(handle);
    }
    // An action can finish after the user has opened another page.
    if (this.node.isConnected) history.replaceState({ selectedHandles: this.selectedHandles }, "");
    this.#updateCheckboxes();
    this.#onSelectionChange();
  }

  #updateCheckboxes() {
    for (const [handle, row] of this.#rows) row.checkbox.checked = this.#selectedHandles.has(handle);
    const handles = this.#listSelectableHandles();
    const selectedCount = handles.filter((handle) => this.#selectedHandles.has(handle)).length;
    this.pageCheckbox.disabled = handles.length === 0;
    this.pageCheckbox.checked = selectedCount > 0 && selectedCount === handles.length;
    this.pageCheckbox.indeterminate = selectedCount > 0 && selectedCount < handles.length;
  }
}
