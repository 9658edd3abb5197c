// The controls that select a virtual host, and that depend on the chosen one.

/** @import { VhostPredicate } from "../lib/access.js" */
import { chooseVhost, getChosenVhost, listVhosts, observeAccess, showIfPermitted } from "../lib/access.js";
import { h } from "../lib/dom.js";
import { escapeControls } from "../lib/format.js";
import { replaceQuery } from "../lib/route.js";
import { renderButton } from "./parts.js";

/**
 * Renders a list's filter. The `vhost` in `query` becomes the chosen one, and defaults to it.
 * @param {URLSearchParams} query
 * @param {(vhost: string) => void} onChange
 */
export function renderVhostFilter(query, onChange) {
  const initialVhost = query.get("vhost") ?? getChosenVhost();
  chooseVhost(initialVhost);
  if (initialVhost) {
    query.set("vhost", initialVhost);
    replaceQuery(query);
  }
  const select = renderOptionalVhostSelect(initialVhost, "All virtual hosts");
  select.ariaLabel = "Virtual host";
  select.onchange = () => {
    chooseVhost(select.value);
    onChange(select.value);
  };
  return select;
}

/**
 * Renders a choice among the visible virtual hosts and the empty name.
 * @param {string} initialVhost
 * @param {string} emptyLabel The label of the empty name.
 */
export function renderOptionalVhostSelect(initialVhost, emptyLabel) {
  return createSelect(() => ["", ...listVhostNames()], initialVhost, emptyLabel);
}

/**
 * Renders a form's choice among the virtual hosts that satisfy `predicate`.
 * @param {VhostPredicate} [predicate]
 * @param {string} [preferredVhost]
 */
export function renderVhostSelect(predicate, preferredVhost = getChosenVhost()) {
  const names = listVhostNames(predicate);
  // Preselecting another one than the preferred could send a request to the wrong virtual host unnoticed.
  const initialVhost = preferredVhost
    ? names.find((name) => name === preferredVhost)
    : (names.find((name) => name === "/") ?? names[0]);
  const select = createSelect(() => listVhostNames(predicate), initialVhost);
  select.required = true;
  return select;
}

/**
 * Renders the virtual host of an existing object, which cannot be changed.
 * @param {string} vhost
 */
export function renderFixedVhost(vhost) {
  return h("select", { disabled: true }, renderOption(vhost));
}

/**
 * Renders a button that is visible while `predicate` holds for the chosen virtual host, or for any if all
 * are chosen.
 * @param {string} text
 * @param {() => void} action
 * @param {VhostPredicate} predicate
 */
export function renderCreateButton(text, action, predicate) {
  return showIfPermitted(renderButton(text, action, { kind: "primary" }), () => {
    const chosenVhost = getChosenVhost();
    return listVhostNames(predicate).some((name) => !chosenVhost || name === chosenVhost);
  });
}

/** @param {VhostPredicate} [predicate] */
function listVhostNames(predicate) {
  return listVhosts(predicate).map(({ name }) => name);
}

/**
 * The selected name remains an option after it is no longer in `listNames()`.
 * @param {() => string[]} listNames
 * @param {string | undefined} initialName
 * @param {string} [emptyLabel]
 */
function createSelect(listNames, initialName, emptyLabel) {
  const select = h("select", {}, initialName !== undefined && renderOption(initialName));
  return observeAccess(select, () => {
    const selectedNames = [...select.selectedOptions].map((option) => option.value);
    const names = [...new Set([...listNames(), ...selectedNames])];
    select.replaceChildren(...names.map((name) => renderOption(name, emptyLabel)));
    select.selectedIndex = names.indexOf(selectedNames[0]);
  });
}

/**
 * @param {string} vhost
 * @param {string} [emptyLabel]
 */
function renderOption(vhost, emptyLabel) {
  return h("option", { value: vhost }, escapeControls(vhost) || emptyLabel);
}
