// Confirmation dialogs, and toasts that report their results.

/** @import { Child } from "../lib/dom.js" */
import { h } from "../lib/dom.js";
import { getErrorMessage } from "../lib/format.js";
import { refreshAll } from "../lib/poll.js";
import { renderForm } from "./form.js";
import { renderButton } from "./parts.js";

const TOAST_MS = 8000;

/** The toast container. It is always in the DOM, so that screen readers announce its changes. */
export const toasts = h("div", { class: "toasts", role: "status" });

/**
 * Opens a modal dialog that closes when `run` succeeds or the user cancels. Without an input field, the
 * focus starts on Cancel, so that an accidental Enter deletes nothing.
 * @param {object} options
 * @param {Child} options.title
 * @param {Child} options.content
 * @param {string} options.submitLabel The label of the submit button.
 * @param {boolean} [options.danger]
 * @param {() => Promise<string>} options.run Performs the action and returns the success message.
 * @returns {AbortSignal} Aborts when the dialog closes.
 */
export function openDialog({ title, content, submitLabel, danger, run }) {
  const dialog = h("dialog", { "aria-labelledby": "dialog-title" });
  const buttons = [
    renderButton("Cancel", () => dialog.close()),
    h("button", `button primary ${danger ? "danger" : ""}`, submitLabel),
  ];
  const submit = async () => {
    try {
      showToast(await run());
      dialog.close();
    } catch (error) {
      if (dialog.open) throw error;
      showFailure(submitLabel, error);
    } finally {
      refreshAll();
    }
  };
  dialog.append(h("h2", { id: "dialog-title" }, title), renderForm(content, buttons, submit));
  const closeAbort = new AbortController();
  dialog.onclose = () => {
    closeAbort.abort();
    dialog.remove();
  };
  document.body.append(dialog);
  dialog.showModal();
  return closeAbort.signal;
}

/**
 * Reports the failure of an action that has no open dialog.
 * @param {string} action
 * @param {unknown} error
 */
export function showFailure(action, error) {
  showToast(`${action} failed: ${getErrorMessage(error)}`);
}

/** @param {string} text */
function showToast(text) {
  const toast = h("p", {}, text);
  toasts.append(toast);
  setTimeout(() => toast.remove(), TOAST_MS);
}
