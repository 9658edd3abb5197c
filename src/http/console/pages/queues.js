// The list of queues.

/** @import { PageContext } from "../types.js" */
import { canConfigure } from "../lib/access.js";
import { apiPath } from "../lib/api.js";
import { QUEUE_COLUMNS } from "../lib/diagnosis.js";
import { renderPagedList } from "../ui/list.js";
import { renderHeading } from "../ui/parts.js";
import { queueColumns } from "../ui/queue-columns.js";
import { createQueue } from "../ui/queue-settings.js";
import { renderCreateButton } from "../ui/vhost.js";

/** @param {PageContext} context */
export function renderQueuesPage(context) {
  const list = renderPagedList(context, {
    noun: "queues",
    url: (vhost) => (vhost ? apiPath`queues/${vhost}` : "api/queues"),
    columns: queueColumns,
    fields: QUEUE_COLUMNS,
    filter: { label: "Needs attention", parameter: "attention" },
    emptyHint: "Queues appear here once an application or a user declares them.",
  });
  return [renderHeading("Queues", null, renderCreateButton("New queue", createQueue, canConfigure)), list];
}
