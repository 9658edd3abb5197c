// The layout around every page: navigation, the broker's alarms and the current user.

/** @import { Overview } from "../types.js" */
import { getUserName, showIfPermitted } from "../lib/access.js";
import { getJson, watchResponseTime } from "../lib/api.js";
import { h, svg } from "../lib/dom.js";
import { formatDuration } from "../lib/format.js";
import { patchChildren } from "../lib/patch.js";
import { startPolling, togglePause } from "../lib/poll.js";
import { buildHref } from "../lib/route.js";
import { logOut } from "../lib/session.js";
import { toggleTheme } from "../lib/theme.js";
import { toasts } from "./dialog.js";
import { renderButton, renderError, renderName, renderFinding } from "./parts.js";
import { SECTIONS, findSection } from "./sections.js";

export function renderBrand() {
  return h("span", "brand", h("img", { src: "icon.svg", alt: "" }), "hutchmq");
}

/**
 * Replaces the document body, and returns a function that displays a page in it.
 * @returns {(page: string, content: Node[]) => void}
 */
export function mountShell() {
  const nav = h("nav", { "aria-label": "Sections" });
  const about = h("div", "about");
  const alarms = h("div", { class: "alarms", role: "alert" });
  const pageContainer = h("div", "stack");
  const focusPage = () => pageContainer.querySelector("h1")?.focus();
  const skip = h("button", { class: "button skip", onclick: focusPage }, "Skip to the page");
  const sidebar = h(
    "header",
    "sidebar",
    renderBrand(),
    nav,
    h("div", "sidebar-footer", about, renderControls()),
  );
  document.body.replaceChildren(skip, sidebar, h("main", "stack", alarms, pageContainer), toasts);
  watchBroker(about, alarms);
  addEventListener("keydown", focusSearch);

  return (page, content) => {
    document.querySelector("dialog")?.close();
    nav.replaceChildren(...renderNavLinks(page));
    pageContainer.replaceChildren(...content);
    document.title = `${pageContainer.querySelector("h1")?.textContent} · hutchmq`;
    scrollTo(0, 0);
    focusPage();
  };
}

/** @param {string} currentPage */
function renderNavLinks(currentPage) {
  return SECTIONS.map((section) => {
    const link = h(
      "a",
      { href: buildHref(section.pages[0]), "aria-current": section === findSection(currentPage) && "page" },
      svg("svg", { viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: section.icon })),
      section.title,
    );
    // The first page explains why no other is available.
    return showIfPermitted(link, () => section === SECTIONS[0] || !section.findDenial());
  });
}

function renderControls() {
  const pause = renderButton("Pause", () => {
    const paused = togglePause();
    pause.textContent = paused ? "Resume" : "Pause";
    document.body.classList.toggle("paused", paused);
  });
  const userLabel = h("p", {}, "Logged in as ", renderName(getUserName()));
  return [
    userLabel,
    h("div", "actions", pause, renderButton("Theme", toggleTheme), renderButton("Log out", logOut)),
  ];
}

/**
 * @param {HTMLElement} about
 * @param {HTMLElement} alarms
 */
function watchBroker(about, alarms) {
  const showDisconnected = () =>
    patchChildren(about, h("p", "connection-status disconnected", "Not connected"));
  const showUnresponsive = () => {
    showDisconnected();
    patchChildren(
      alarms,
      renderError("The broker has stopped responding. This page shows its last known state."),
    );
  };
  startPolling({
    load: () => watchResponseTime(getJson("api/overview"), showUnresponsive),
    onData(/** @type {Overview} */ overview) {
      patchChildren(
        alarms,
        overview.findings
          .filter((finding) => finding.queue === null)
          .map((finding) => renderFinding(finding)),
      );
      const uptime = h("p", {}, `v${overview.product_version} · up ${formatDuration(overview.uptime)}`);
      patchChildren(about, h("p", "connection-status", renderName(overview.cluster_name)), uptime);
    },
    onError: showDisconnected,
  });
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const isTyping = document.activeElement?.matches("input, textarea, select");
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || isTyping || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
}
