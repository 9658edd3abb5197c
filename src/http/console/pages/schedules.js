// Schedules: messages that the broker publishes at the ticks of a cron expression.

/** @import { Column } from "../ui/table.js" */
/** @import { PageContext, ResourceId, Schedule } from "../types.js" */
import { canWrite, findVhost, getUserName } from "../lib/access.js";
import { apiPath, createResource, replaceResource, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { formatDuration, formatTimestamp } from "../lib/format.js";
import { parseTable, stringifyJson } from "../lib/json.js";
import { openDialog } from "../ui/dialog.js";
import { renderChoice, renderField, renderInput, renderTextArea } from "../ui/form.js";
import { renderPagedList } from "../ui/list.js";
import { createNameField } from "../ui/name-field.js";
import {
  renderBadge,
  renderButton,
  renderHeading,
  renderLink,
  renderName,
  renderVhostNote,
} from "../ui/parts.js";
import { renderCreateButton, renderFixedVhost, renderVhostSelect } from "../ui/vhost.js";

const PROPERTY_FIELDS = [
  { name: "content_type", label: "Content type", attributes: {} },
  { name: "message_id", label: "Message id", attributes: { placeholder: "One for each tick" } },
  { name: "expiration", label: "Time to live in ms", attributes: { type: "number", min: 0 } },
  { name: "priority", label: "Priority", attributes: { type: "number", min: 0, max: 255 } },
];

/** @type {Column<Schedule>[]} */
const COLUMNS = [
  {
    title: "Name",
    sort: "name",
    cell: (schedule) => [
      h("strong", {}, renderName(schedule.name)),
      renderVhostNote(schedule),
      schedule.user !== null && h("p", "muted", "as ", renderName(schedule.user)),
    ],
  },
  {
    title: "Ticks",
    cell: ({ cron, timezone }) => [h("code", {}, renderName(cron)), h("p", "muted", renderName(timezone))],
  },
  { title: "Target", cell: renderTarget },
  { title: "Last tick", kind: "number", cell: ({ last_tick }) => renderTick(last_tick) },
  { title: "Next tick", kind: "number", cell: ({ next_tick }) => renderTick(next_tick) },
  {
    title: "State",
    cell: ({ last_error }) =>
      last_error
        ? [renderBadge("Error", "bad"), h("p", "reason", renderName(last_error))]
        : renderBadge("Active", "good"),
  },
  {
    title: "Actions",
    kind: "buttons",
    cell: (schedule) => schedule.access.configure && renderActions(schedule),
  },
];

/** @param {PageContext} context */
export function renderSchedulesPage(context) {
  const list = renderPagedList(context, {
    noun: "schedules",
    url: (vhost) => (vhost ? apiPath`schedules/${vhost}` : "api/schedules"),
    columns: COLUMNS,
    parameters: { access: "true" },
    emptyHint: "You see your own, and those whose names you may read.",
  });
  const createButton = renderCreateButton("New schedule", () => openScheduleDialog(), canWrite);
  return [renderHeading("Schedules", "Each publishes one message at every tick.", createButton), list];
}

/** @param {ResourceId} schedule */
function getSchedulePath({ vhost, name }) {
  return apiPath`schedules/${vhost}/${name}`;
}

/** @param {Schedule} schedule */
function renderTarget({ vhost, exchange, routing_key }) {
  if (exchange === "") return renderLink("queue", { vhost, name: routing_key });
  return [
    renderLink("exchange", { vhost, name: exchange }),
    h("p", "muted", h("code", {}, renderName(routing_key))),
  ];
}

/** @param {string | null} tick In RFC 3339. */
function renderTick(tick) {
  if (tick === null) return h("span", "muted", "none");
  const timestamp = Date.parse(tick);
  const remainingMs = timestamp - Date.now();
  const text = remainingMs > 0 ? `in ${formatDuration(remainingMs)}` : `${formatDuration(-remainingMs)} ago`;
  return h("time", { datetime: tick, title: formatTimestamp(timestamp) }, text);
}

/** @param {Schedule} schedule */
function renderActions(schedule) {
  const vhost = findVhost(schedule.vhost);
  return h(
    "div",
    "actions",
    vhost && canWrite(vhost) && renderButton("Edit", () => openScheduleDialog(schedule)),
    renderButton("Delete", () => deleteSchedule(schedule), { kind: "danger" }),
  );
}

/** @param {Schedule} [existing] */
function createMessageFields(existing) {
  const properties = existing?.properties ?? {};
  const body = renderTextArea(4, existing?.payload);
  const initialText = body.value;
  const base64 = renderInput({ type: "checkbox", checked: existing?.payload_encoding === "base64" });
  const headers = renderInput({ value: properties.headers && stringifyJson(properties.headers) });
  const fields = PROPERTY_FIELDS.map(({ name, label, attributes }) => ({
    name,
    label,
    input: renderInput({ ...attributes, value: String(properties[name] ?? "") }),
  }));
  return {
    nodes: [
      renderField("Body", body),
      renderChoice("The body is Base64", base64),
      renderField("Headers", headers, "A JSON object."),
      h(
        "div",
        "pair",
        fields.map(({ label, input }) => renderField(label, input)),
      ),
    ],
    read: () => ({
      // A text area normalizes line breaks, so an unedited body is not taken from it.
      payload: existing && body.value === initialText ? existing.payload : body.value,
      payload_encoding: base64.checked ? "base64" : "string",
      properties: {
        ...properties,
        ...Object.fromEntries(fields.map(({ name, input }) => [name, input.value || undefined])),
        headers: headers.value ? parseTable("Headers", headers.value) : undefined,
      },
    }),
  };
}

/** @param {Schedule} [existing] */
function openScheduleDialog(existing) {
  const name = createNameField(existing?.name);
  const vhost = existing ? renderFixedVhost(existing.vhost) : renderVhostSelect(canWrite);
  const cron = renderInput({ required: true, value: existing?.cron, placeholder: "0 6 * * MON-FRI" });
  const timezone = renderInput({ required: true, value: existing?.timezone ?? "UTC" });
  const exchange = renderInput({ value: existing?.exchange, placeholder: "(default)" });
  const key = renderInput({ value: existing?.routing_key });
  const message = createMessageFields(existing);
  openDialog({
    title: existing ? "Edit schedule" : "New schedule",
    content: [
      existing &&
        existing.user !== getUserName() &&
        h("p", {}, "After you save it, it publishes with your permissions."),
      h("div", "pair", name.node, renderField("Virtual host", vhost)),
      h(
        "div",
        "pair",
        renderField(
          "Cron expression",
          cron,
          "Minute, hour, day, month, weekday. A sixth field goes first: the second.",
        ),
        renderField("Time zone", timezone, "An IANA name, such as Europe/Berlin."),
      ),
      h(
        "div",
        "pair",
        renderField("Exchange", exchange),
        renderField("Routing key", key, "With the default exchange, a queue's name."),
      ),
      ...message.nodes,
    ],
    submitLabel: existing ? "Save" : "Create",
    async run() {
      const url = getSchedulePath({ vhost: vhost.value, name: name.read() });
      const schedule = {
        cron: cron.value.trim(),
        timezone: timezone.value.trim(),
        exchange: exchange.value,
        routing_key: key.value,
        ...message.read(),
      };
      if (existing) await replaceResource(url, schedule);
      else await createResource(url, schedule, "A schedule");
      return existing ? "Saved the schedule." : "Created the schedule.";
    },
  });
}

/** @param {Schedule} schedule */
function deleteSchedule(schedule) {
  openDialog({
    title: ["Delete ", renderName(schedule.name), "?"],
    content: h("p", {}, "It publishes no more messages. Those that it has published stay in their queues."),
    submitLabel: "Delete",
    danger: true,
    run: () => sendRequest("DELETE", getSchedulePath(schedule)).then(() => "Deleted the schedule."),
  });
}
