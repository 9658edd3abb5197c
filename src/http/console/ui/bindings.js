// Bindings: listing, adding and removing them.

/** @import { Child } from "../lib/dom.js" */
/** @import { Binding, ResourceId } from "../types.js" */
import { apiPath, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { parseTable, stringifyJson } from "../lib/json.js";
import { openDialog } from "./dialog.js";
import { renderField, renderInput, renderSelect, renderTextArea } from "./form.js";
import { createLocalList } from "./local-list.js";
import { renderButton, renderLink, renderName } from "./parts.js";

/**
 * Formats the routing key and the arguments that a binding matches.
 * @param {Binding} binding
 */
export function formatBindingPattern(binding) {
  const headers = Object.keys(binding.arguments).length > 0 && stringifyJson(binding.arguments);
  return [binding.routing_key, headers].filter(Boolean).join(" ") || '""';
}

/**
 * @param {"From" | "To"} end Whether to show each binding's source or its destination.
 * @param {() => Child} renderEmpty
 */
export function createBindingList(end, renderEmpty) {
  return createLocalList({
    noun: "bindings",
    columns: [
      { title: end, cell: end === "From" ? renderSource : renderDestination },
      { title: "Key", cell: (binding) => h("code", {}, renderName(formatBindingPattern(binding))) },
      {
        title: "Actions",
        kind: "buttons",
        cell: (binding) => binding.access.delete && renderButton("Unbind", () => unbind(binding)),
      },
    ],
    getKey: (binding) =>
      stringifyJson([binding.source, binding.destination_type, binding.destination, binding.properties_key]),
    getSearchText: (binding) =>
      `${end === "From" ? binding.source : binding.destination} ${formatBindingPattern(binding)}`,
    renderEmpty,
  });
}

/** @param {ResourceId} exchange */
export function addBinding(exchange) {
  const kind = renderSelect(["queue", "exchange"]);
  const to = renderInput({ required: true });
  const key = renderInput();
  const argumentsInput = renderTextArea(2);
  openDialog({
    title: ["Bind to ", renderName(exchange.name)],
    content: [
      h("div", "pair", renderField("Kind", kind), renderField("Name", to)),
      renderField("Binding key", key, "On a topic exchange, * is one word and # is any number."),
      renderField(
        "Arguments",
        argumentsInput,
        'For a headers exchange, such as {"x-match": "all", "region": "eu"}.',
      ),
    ],
    submitLabel: "Bind",
    async run() {
      const url = apiPath`bindings/${exchange.vhost}/e/${exchange.name}/${kind.value[0]}/${to.value}`;
      await sendRequest("POST", url, {
        routing_key: key.value,
        arguments: parseTable("Arguments", argumentsInput.value),
      });
      return "Added the binding.";
    },
  });
}

/** @param {Binding} binding */
function renderSource(binding) {
  return renderLink("exchange", { vhost: binding.vhost, name: binding.source });
}

/** @param {Binding} binding */
function renderDestination(binding) {
  return renderLink(binding.destination_type, { vhost: binding.vhost, name: binding.destination });
}

/** @param {Binding} binding */
function unbind(binding) {
  const { vhost, source, destination: to, destination_type: kind, properties_key } = binding;
  // `~` with no hash after it means no arguments. It keeps the keys `.` and `..` from being dot segments.
  const key = properties_key.includes("~") ? properties_key : `${properties_key}~`;
  openDialog({
    title: "Remove this binding?",
    content: h(
      "p",
      {},
      renderName(source),
      " will stop routing ",
      h("code", {}, renderName(formatBindingPattern(binding))),
      " to ",
      renderName(to),
      ".",
    ),
    submitLabel: "Unbind",
    danger: true,
    async run() {
      await sendRequest("DELETE", apiPath`bindings/${vhost}/e/${source}/${kind[0]}/${to}/${key}`);
      return "Removed the binding.";
    },
  });
}
