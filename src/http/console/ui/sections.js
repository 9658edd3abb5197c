// The sections of the navigation, and the access that each requires.

/** @import { Role } from "../types.js" */
import { canWrite, hasRole, listVhosts } from "../lib/access.js";

/**
 * @typedef {object} Section
 * @property {string[]} pages The first is the target of its link.
 * @property {string} title
 * @property {string} icon An SVG path in a square of 20 units.
 * @property {() => string | undefined} findDenial Returns why the user cannot use the section, if so.
 */

/** @type {Section[]} */
export const SECTIONS = [
  {
    pages: [""],
    title: "Overview",
    icon: "M2 11h4l2.5-7 3.5 12 2-5h4",
    findDenial: () => (hasRole("monitoring") ? undefined : checkVhost()),
  },
  {
    pages: ["queues", "queue"],
    title: "Queues",
    icon: "M3 5v10M7.5 5v10M12 5v10M15.5 7.5 18 10l-2.5 2.5",
    findDenial: checkVhost,
  },
  {
    pages: ["exchanges", "exchange"],
    title: "Exchanges",
    icon: "M2 10h16M5 10c6 0 4-6 10-6h3M5 10c6 0 4 6 10 6h3",
    findDenial: checkVhost,
  },
  {
    pages: ["connections", "connection"],
    title: "Connections",
    icon: "M7 2v4M13 2v4M4 6h12v3a6 6 0 0 1-12 0zM10 15v3",
    findDenial: checkVhost,
  },
  {
    pages: ["publish"],
    title: "Publish",
    icon: "M18 2 2 8.5l6.5 3 3 6.5zM18 2l-9.5 9.5",
    findDenial: () => checkVhost() ?? checkWritePermission(),
  },
  {
    pages: ["schedules"],
    title: "Schedules",
    icon: "M10 2.5a7.5 7.5 0 1 0 0 15 7.5 7.5 0 0 0 0-15M10 6v4l3 2",
    findDenial: checkVhost,
  },
  {
    pages: ["shovels"],
    title: "Shovels",
    icon: "M2.5 4v12M17.5 4v12M6 10h8M11 7l3 3-3 3",
    findDenial: () => checkRole("policymaker", "monitoring") ?? checkVhost(),
  },
  {
    pages: ["policies", "operator-policies"],
    title: "Policies",
    icon: "M2 6h16M2 14h16M7 3.5v5M13 11.5v5",
    findDenial: () => checkRole("policymaker") ?? checkVhost(),
  },
  {
    pages: ["vhosts"],
    title: "Virtual hosts",
    icon: "M10 2.5 2 6.5l8 4 8-4zM2 10l8 4 8-4M2 13.5l8 4 8-4",
    findDenial: () => (hasRole("administrator") ? undefined : checkVhost()),
  },
  {
    pages: ["users"],
    title: "Users",
    icon: "M10 3a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7M3 18a7 5 0 0 1 14 0",
    findDenial: () => checkRole("administrator"),
  },
  {
    pages: ["definitions"],
    title: "Definitions",
    icon: "M4 2h8l4 4v12H4zM7.5 10h5M7.5 14h5",
    findDenial: () => checkRole("administrator"),
  },
  {
    pages: ["cluster"],
    title: "Cluster",
    icon: "M7.5 2.5h5v5h-5zM2 12.5h5v5H2zM13 12.5h5v5h-5zM8.5 7.5l-3 5M11.5 7.5l3 5M7 15h6",
    findDenial: () => checkRole("monitoring"),
  },
];

/** @param {string} page */
export function findSection(page) {
  return SECTIONS.find((section) => section.pages.includes(page));
}

function checkVhost() {
  return listVhosts().length > 0 ? undefined : "You have no virtual host.";
}

function checkWritePermission() {
  return listVhosts(canWrite).length > 0 ? undefined : "You have no write permission in any virtual host.";
}

/** @param {...Role} roles Any one is sufficient. */
function checkRole(...roles) {
  return roles.some(hasRole) ? undefined : `This page requires the role ${roles.join(" or ")}.`;
}
