// One exchange: its routing diagram, which highlights the broker's trace of a routing key, and its bindings.

/** @import { RouteNode } from "../lib/topology.js" */
/** @import { ResourceId, PageContext } from "../types.js" */
import { canWrite, listVhosts } from "../lib/access.js";
import { getExchangePath, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatPlural } from "../lib/format.js";
import { parseTable } from "../lib/json.js";
import { patchChildren } from "../lib/patch.js";
import { startPolling } from "../lib/poll.js";
import { buildHref, getResourceId } from "../lib/route.js";
import { loadRoutes } from "../lib/topology.js";
import { addBinding, createBindingList } from "../ui/bindings.js";
import { renderDiagram } from "../ui/diagram.js";
import { openDialog } from "../ui/dialog.js";
import { renderField, renderInput } from "../ui/form.js";
import { createLiveRegion } from "../ui/live.js";
import {
  renderButton,
  renderCard,
  renderEmptyState,
  toDescriptionRows,
  renderDescriptionList,
  renderHeading,
  renderLink,
  renderName,
  renderError,
  formatFlags,
} from "../ui/parts.js";

/** Longer than the default, because bindings rarely change and can be numerous. */
const POLL_INTERVAL_MS = 5000;

/** @param {PageContext} context */
export function renderExchangePage({ query, signal }) {
  const resourceId = getResourceId(query);
  const routing = createRoutingCard(resourceId, signal);
  const bindingList = createBindingList("To", () =>
    resourceId.name
      ? renderEmptyState("No bindings.", "What is published here reaches no queue.")
      : renderEmptyState("None needed.", "It routes to the queue that the key names."),
  );
  const bindingActions = h("div", "actions");
  const settings = h("div");
  const actions = h("div", "actions");
  const details = h("div", "split", renderCard("Bindings", bindingList.node, bindingActions), settings);
  const isBuiltIn = resourceId.name === "" || resourceId.name.startsWith("amq.");
  const publishHref = buildHref("publish", { vhost: resourceId.vhost, exchange: resourceId.name });
  const view = createLiveRegion(h("div", "stack", routing.node, details), {
    signal,
    intervalMs: POLL_INTERVAL_MS,
    load: () => loadRoutes(resourceId),
    onData({ exchange, bindings, root }) {
      const { access } = exchange;
      routing.show(root);
      bindingList.setRows(bindings);
      patchChildren(
        actions,
        access?.write &&
          !exchange.internal &&
          h("a", { class: "button", href: publishHref }, "Publish a message"),
        access?.configure &&
          !isBuiltIn &&
          renderButton("Delete exchange", () => deleteExchange(resourceId), { kind: "danger" }),
      );
      const canBind =
        resourceId.name !== "" &&
        access?.read &&
        listVhosts(canWrite).some(({ name }) => name === resourceId.vhost);
      patchChildren(bindingActions, canBind && renderButton("Add binding", () => addBinding(resourceId)));
      const rows = renderDescriptionList([
        ["Type", exchange.type],
        ["Kind", formatFlags(exchange)],
        ...toDescriptionRows(exchange.arguments),
      ]);
      patchChildren(settings, renderCard("Settings", rows));
    },
  });
  return [
    renderHeading(
      renderName(resourceId.name || "(default)"),
      ["Exchange in the virtual host ", renderName(resourceId.vhost)],
      actions,
    ),
    view.node,
  ];
}

/**
 * @param {ResourceId} exchange
 * @param {AbortSignal} signal
 */
function createRoutingCard(exchange, signal) {
  const key = renderInput({ type: "search", placeholder: "Type a key to see where it goes" });
  const headers = renderInput({ placeholder: '{"region": "eu"}' });
  const traceResult = h("div", { class: "trace-result", role: "status" });
  const diagramContainer = h("div");
  /** @type {RouteNode | undefined} */
  let root;
  /** @type {Set<string> | undefined} */
  let reached;
  const drawDiagram = () =>
    root && patchChildren(diagramContainer, renderDiagram(exchange.vhost, root, reached));

  let isEmptyKeyRequested = false;
  const traceEmptyKey = () => {
    isEmptyKeyRequested = true;
    key.focus();
    refreshTrace();
  };

  const refreshTrace = startPolling({
    signal,
    intervalMs: POLL_INTERVAL_MS,
    /** @returns {Promise<string[] | undefined>} */
    async load() {
      if (!key.value && !headers.value && !isEmptyKeyRequested) return undefined;
      const message = {
        routing_key: key.value,
        properties: { headers: parseTable("Headers", headers.value) },
      };
      return (await sendRequest("POST", `${getExchangePath(exchange)}/trace`, message)).queues;
    },
    onData(queues) {
      reached = queues && new Set(queues);
      patchChildren(
        traceResult,
        queues
          ? renderTraceResult(exchange.vhost, queues)
          : h(
              "div",
              "toolbar",
              h("p", "muted", "Trying a key publishes nothing."),
              renderButton("Try the empty key", traceEmptyKey),
            ),
      );
      drawDiagram();
    },
    onError(error) {
      reached = undefined;
      patchChildren(traceResult, renderError(error));
      drawDiagram();
    },
  });
  key.oninput = headers.oninput = () => {
    isEmptyKeyRequested = false;
    refreshTrace();
  };
  const traceForm = h(
    "div",
    "inset stack",
    h("div", "pair", renderField("Routing key", key), renderField("Headers", headers)),
    traceResult,
  );
  const show = (/** @type {RouteNode} */ loaded) => {
    root = loaded;
    drawDiagram();
  };
  return { node: renderCard("Routing", [traceForm, diagramContainer]), show };
}

/**
 * @param {string} vhost
 * @param {string[]} queues
 */
function renderTraceResult(vhost, queues) {
  if (queues.length === 0)
    return h(
      "p",
      {},
      h("strong", {}, "Reaches no queue."),
      " Such a message is dropped, or returned if its publisher asks.",
    );
  const links = queues
    .toSorted()
    .flatMap((queue, index) => [index > 0 && ", ", renderLink("queue", { vhost, name: queue })]);
  return h("p", {}, h("strong", {}, `Reaches ${formatPlural(queues.length, "queue")}: `), links);
}

/** @param {ResourceId} exchange */
function deleteExchange(exchange) {
  openDialog({
    title: ["Delete ", renderName(exchange.name), "?"],
    content: h(
      "p",
      {},
      "Its bindings are deleted too, and publishing to it will fail. Queues keep their messages.",
    ),
    submitLabel: "Delete",
    danger: true,
    async run() {
      await sendRequest("DELETE", getExchangePath(exchange));
      location.hash = buildHref("exchanges");
      return "Deleted the exchange.";
    },
  });
}
