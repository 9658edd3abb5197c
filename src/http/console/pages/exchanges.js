// The list of exchanges.

/** @import { Column } from "../ui/table.js" */
/** @import { Exchange, PageContext } from "../types.js" */
import { canConfigure } from "../lib/access.js";
import { apiPath, createResource, getExchangePath } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { buildHref } from "../lib/route.js";
import { openDialog } from "../ui/dialog.js";
import { renderField, renderSelect } from "../ui/form.js";
import { renderPagedList } from "../ui/list.js";
import { createNameField } from "../ui/name-field.js";
import { renderBadge, renderHeading, renderLink, renderName, formatFlags } from "../ui/parts.js";
import { renderCreateButton, renderVhostSelect } from "../ui/vhost.js";

/** @type {Column<Exchange>[]} */
const COLUMNS = [
  { title: "Name", sort: "name", cell: (exchange) => renderLink("exchange", exchange) },
  { title: "Type", sort: "type", cell: (exchange) => renderBadge(exchange.type) },
  { title: "Virtual host", sort: "vhost", cell: (exchange) => renderName(exchange.vhost) },
  { title: "Kind", cell: (exchange) => h("span", "muted", formatFlags(exchange)) },
];

/** @param {PageContext} context */
export function renderExchangesPage(context) {
  const list = renderPagedList(context, {
    noun: "exchanges",
    url: (vhost) => (vhost ? apiPath`exchanges/${vhost}` : "api/exchanges"),
    columns: COLUMNS,
    emptyHint: "You see those of the virtual hosts in which you have permissions.",
  });
  const create = renderCreateButton("New exchange", createExchange, canConfigure);
  return [renderHeading("Exchanges", "Open one to see where a routing key leads.", create), list];
}

function createExchange() {
  const exchangeName = createNameField();
  const type = renderSelect(["direct", "topic", "fanout", "headers", "x-consistent-hash"]);
  const vhost = renderVhostSelect(canConfigure);
  openDialog({
    title: "New exchange",
    content: [
      exchangeName.node,
      h("div", "pair", renderField("Type", type), renderField("Virtual host", vhost)),
    ],
    submitLabel: "Create",
    async run() {
      const exchange = { vhost: vhost.value, name: exchangeName.read() };
      await createResource(getExchangePath(exchange), { type: type.value, durable: true }, "An exchange");
      location.hash = buildHref("exchange", exchange);
      return "Created the exchange.";
    },
  });
}
