// What the broker allows the current user, and the virtual host that they have chosen. An object's own
// `access` field has the permissions that depend on its name.

/** @import { Access, Role, VhostAccess } from "../types.js" */

const VHOST_KEY = "hutchmq.vhost";
const OBSERVER_ATTRIBUTE = "data-observes-access";
/** The patterns that match no name. */
const EMPTY_PATTERNS = ["", "^$"];

/** @typedef {(vhost: VhostAccess) => boolean} VhostPredicate */

/** @type {Access} */
let access = { name: "", roles: [], vhosts: [] };
/** @type {WeakMap<Element, () => void>} */
const observers = new WeakMap();

/** @param {Access} newAccess */
export function setAccess(newAccess) {
  if (JSON.stringify(newAccess) === JSON.stringify(access)) return;
  access = newAccess;
  notifyObservers();
}

export function getUserName() {
  return access.name;
}

/** @param {Role} role */
export function hasRole(role) {
  return access.roles.includes(role);
}

/**
 * Returns the visible virtual hosts that satisfy `predicate`, sorted by name.
 * @param {VhostPredicate} [predicate]
 */
export function listVhosts(predicate = () => true) {
  return access.vhosts.filter(predicate);
}

/** @param {string} name */
export function findVhost(name) {
  return access.vhosts.find((vhost) => vhost.name === name);
}

/** @type {VhostPredicate} Whether the user may declare some queues and exchanges. */
export const canConfigure = ({ permission }) => !EMPTY_PATTERNS.includes(permission?.configure ?? "");

/** @type {VhostPredicate} Whether the user may publish to some exchanges. */
export const canWrite = ({ permission }) => !EMPTY_PATTERNS.includes(permission?.write ?? "");

/** @type {VhostPredicate} Whether the user may change policies and shovels. */
export const canManagePolicies = (vhost) => vhost.manage_policies;

/** @param {{ user: string }} connection */
export function canCloseConnection({ user }) {
  return hasRole("administrator") || user === access.name;
}

/** Returns the empty name if the user has chosen all virtual hosts, or one that is no longer visible. */
export function getChosenVhost() {
  return findVhost(sessionStorage.getItem(VHOST_KEY) ?? "")?.name ?? "";
}

/** @param {string} name The empty name selects all virtual hosts. */
export function chooseVhost(name) {
  sessionStorage.setItem(VHOST_KEY, name);
  notifyObservers();
}

/**
 * Calls `update` now, and after each change of the access or the chosen virtual host while `element` is in
 * the document.
 * @template {Element} E
 * @param {E} element
 * @param {() => void} update
 */
export function observeAccess(element, update) {
  element.setAttribute(OBSERVER_ATTRIBUTE, "");
  observers.set(element, update);
  update();
  return element;
}

/**
 * Hides `element` while `isPermitted` returns false.
 * @param {HTMLElement} element
 * @param {() => boolean} isPermitted
 */
export function showIfPermitted(element, isPermitted) {
  return observeAccess(element, () => element.toggleAttribute("hidden", !isPermitted()));
}

function notifyObservers() {
  for (const element of document.querySelectorAll(`[${OBSERVER_ATTRIBUTE}]`)) observers.get(element)?.();
}
