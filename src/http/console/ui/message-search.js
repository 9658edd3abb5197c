// The controls that select which of a queue's messages are listed.

import { h } from "../lib/dom.js";
import { renderChoice, renderInput } from "./form.js";
import { renderButton } from "./parts.js";

const STATES = ["all", "ready", "delayed", "unacked", "held"];

/** @typedef {(changes: Record<string, string>) => void} QueryUpdater An empty value removes a parameter. */

/**
 * @param {URLSearchParams} query
 * @param {QueryUpdater} updateQuery
 */
export function renderStateFilter(query, updateQuery) {
  const choices = STATES.map((state) =>
    renderChoice(
      state,
      renderInput({
        type: "radio",
        name: "state",
        checked: state === (query.get("state") ?? "all"),
        onchange: () => updateQuery({ state: state === "all" ? "" : state }),
      }),
    ),
  );
  return h("div", { class: "segments", role: "radiogroup", "aria-label": "State" }, choices);
}

/**
 * A search reads the entire queue, so it starts on submission, not on input.
 * @param {URLSearchParams} query
 * @param {QueryUpdater} updateQuery
 */
export function renderSearchForm(query, updateQuery) {
  /** @type {(name: string, label: string, more?: Record<string, string>) => HTMLInputElement} */
  const renderCondition = (name, label, more) =>
    renderInput({
      "aria-label": label,
      placeholder: label,
      value: query.get(name) ?? "",
      ...more,
    });
  const contains = renderCondition("contains", "Text in the body", {
    type: "search",
    placeholder: "Body text",
  });
  const id = renderCondition("id", "Message id");
  const header = renderCondition("header", "Header=value", { pattern: "[^=]+=.*", title: "NAME=VALUE" });
  const search = () => updateQuery({ contains: contains.value, id: id.value.trim(), header: header.value });
  const clear = () => {
    for (const input of [contains, id, header]) input.value = "";
    search();
  };
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    search();
  };
  return h(
    "form",
    { class: "message-search", role: "search", onsubmit },
    [contains, id, header],
    h("div", "actions", h("button", "button", "Search"), renderButton("Clear", clear)),
  );
}

/**
 * Renders the navigation of a stream.
 * @param {(offset: string) => void} showOffset The empty string is the oldest offset.
 * @param {() => void} showNewest
 */
export function renderOffsetControls(showOffset, showNewest) {
  const input = renderInput({
    type: "number",
    min: 0,
    max: Number.MAX_SAFE_INTEGER,
    required: true,
    placeholder: "Offset",
    "aria-label": "Offset",
  });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    showOffset(String(input.valueAsNumber));
  };
  return h(
    "div",
    "selection",
    h("form", { class: "actions offset-form", onsubmit }, input, h("button", "button", "Go")),
    h(
      "div",
      "actions",
      renderButton("Oldest", () => showOffset("")),
      renderButton("Newest", showNewest),
    ),
  );
}
