// Labelled fields, and forms that show their own errors.

/** @import { Attributes, Child } from "../lib/dom.js" */
import { watchResponseTime } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { renderError } from "./parts.js";

let fieldCount = 0;

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [hint]
 */
export function renderField(label, control, hint) {
  const id = `hint-${++fieldCount}`;
  control.id = `${id}-control`;
  if (hint) control.setAttribute("aria-describedby", id);
  return h("div", "field", h("label", { for: control.id }, label), control, hint && h("small", { id }, hint));
}

/** @param {Exclude<Attributes, string>} [attributes] */
export function renderInput(attributes) {
  return h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

/**
 * @param {number} rows
 * @param {string} [text]
 */
export function renderTextArea(rows, text) {
  return h("textarea", { rows, autocapitalize: "off", spellcheck: "false" }, text);
}

/**
 * @param {string} label
 * @param {HTMLInputElement} control
 */
export function renderChoice(label, control) {
  return h("label", "choice", control, label);
}

/**
 * @param {string[]} values
 * @param {string} [selectedValue]
 */
export function renderSelect(values, selectedValue) {
  return h(
    "select",
    {},
    values.map((value) => h("option", { value, selected: value === selectedValue }, value)),
  );
}

/**
 * Ignores submissions while `submit` is pending, and shows its error above the buttons.
 * @param {Child} fields
 * @param {Child} buttons
 * @param {() => Promise<void>} submit
 */
export function renderForm(fields, buttons, submit) {
  const status = h("div", "status");
  const element = h("form", "stack", fields, status, h("div", "actions", buttons));
  // A request can finish between the clicks of a double click, or the repeats of a held key.
  element.onclick = (event) => {
    const isSubmitButton = event.target instanceof HTMLButtonElement && event.target.type === "submit";
    if (isSubmitButton && event.detail > 1) event.preventDefault();
  };
  element.onkeydown = (event) => {
    const isNewline = event.target instanceof HTMLTextAreaElement;
    if (event.key === "Enter" && event.repeat && !isNewline) event.preventDefault();
  };
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    status.replaceChildren();
    const showWaiting = () =>
      status.append(h("p", { class: "muted", role: "status" }, "Waiting for the broker…"));
    await watchResponseTime(submit(), showWaiting).then(
      () => status.replaceChildren(),
      (error) => status.replaceChildren(renderError(error)),
    );
    element.ariaBusy = null;
    // In a long form, the error can be below the visible part.
    status.firstElementChild?.scrollIntoView({ block: "nearest" });
  };
  return element;
}
