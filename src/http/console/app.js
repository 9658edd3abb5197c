// The entry point: shows the login form or the console, and the page that the URL fragment selects.

/** @import { PageContext } from "./types.js" */
import { hasRole, observeAccess, setAccess } from "./lib/access.js";
import { ApiError, getJson } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { startPolling } from "./lib/poll.js";
import { getCurrentRoute, buildHref } from "./lib/route.js";
import { endSession, getCredentials } from "./lib/session.js";
import { applyTheme } from "./lib/theme.js";
import { renderClusterPage } from "./pages/cluster.js";
import { renderConnectionPage, renderConnectionsPage } from "./pages/connections.js";
import { renderDefinitionsPage } from "./pages/definitions.js";
import { renderExchangePage } from "./pages/exchange.js";
import { renderExchangesPage } from "./pages/exchanges.js";
import { showConnectingPage, showLoginPage } from "./pages/login.js";
import { renderOverviewPage } from "./pages/overview.js";
import { renderOperatorPoliciesPage, renderPoliciesPage } from "./pages/policies.js";
import { renderPublishPage } from "./pages/publish.js";
import { renderQueuePage } from "./pages/queue.js";
import { renderQueuesPage } from "./pages/queues.js";
import { renderSchedulesPage } from "./pages/schedules.js";
import { renderShovelsPage } from "./pages/shovels.js";
import { renderUsersPage } from "./pages/users.js";
import { renderVhostsPage } from "./pages/vhosts.js";
import { renderEmptyState, renderHeading } from "./ui/parts.js";
import { findSection } from "./ui/sections.js";
import { mountShell } from "./ui/shell.js";

const ACCESS_POLL_INTERVAL_MS = 3000;

/** @type {Map<string, (context: PageContext) => Node[]>} */
const PAGES = new Map([
  ["", renderOverviewPage],
  ["queues", renderQueuesPage],
  ["queue", renderQueuePage],
  ["exchanges", renderExchangesPage],
  ["exchange", renderExchangePage],
  ["connections", renderConnectionsPage],
  ["connection", renderConnectionPage],
  ["publish", renderPublishPage],
  ["schedules", renderSchedulesPage],
  ["shovels", renderShovelsPage],
  ["policies", renderPoliciesPage],
  ["operator-policies", renderOperatorPoliciesPage],
  ["vhosts", renderVhostsPage],
  ["users", renderUsersPage],
  ["definitions", renderDefinitionsPage],
  ["cluster", renderClusterPage],
]);

function renderUnknownPage() {
  return [
    renderHeading("No such page"),
    renderEmptyState("No page matches this URL.", h("a", { href: buildHref("") }, "Go to the overview")),
  ];
}

/**
 * @param {string} title
 * @param {string} denial
 */
function renderDeniedPage(title, denial) {
  const hint = hasRole("administrator")
    ? ["See ", h("a", { href: buildHref("users") }, "the users' permissions"), "."]
    : "An administrator can grant you access.";
  return [renderHeading(title), h("div", "card", renderEmptyState(denial, hint))];
}

function showConsole() {
  const showPage = mountShell();
  let pageAbort = new AbortController();
  /** @type {string | undefined} */
  let shownDenial;
  const showCurrentPage = () => {
    pageAbort.abort();
    pageAbort = new AbortController();
    const { page, query } = getCurrentRoute();
    const section = findSection(page);
    shownDenial = section?.findDenial();
    if (section && shownDenial) showPage(page, renderDeniedPage(section.title, shownDenial));
    else showPage(page, (PAGES.get(page) ?? renderUnknownPage)({ query, signal: pageAbort.signal }));
  };
  addEventListener("hashchange", showCurrentPage);
  showCurrentPage();
  observeAccess(document.body, () => {
    if (findSection(getCurrentRoute().page)?.findDenial() !== shownDenial) showCurrentPage();
  });
}

/** Shows the console once the user's access is loaded, and keeps that current. */
function startSession() {
  let isConsoleShown = false;
  showConnectingPage();
  startPolling({
    intervalMs: ACCESS_POLL_INTERVAL_MS,
    load: () => getJson("api/access"),
    onData(access) {
      setAccess(access);
      if (isConsoleShown) return;
      isConsoleShown = true;
      showConsole();
    },
    onError(error) {
      if (error instanceof ApiError && error.status === 403)
        endSession("You were logged out, because your user no longer has a role that may use the console.");
      else if (!isConsoleShown) showConnectingPage(error);
    },
  });
}

applyTheme();
if (getCredentials() === null) showLoginPage(startSession);
else startSession();
