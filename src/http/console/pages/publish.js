// Publishing a test message.

/** @import { ResourceId, PageContext } from "../types.js" */
import { canWrite } from "../lib/access.js";
import { getExchangePath, sendRequest } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { parseTable, tokenizeIndented } from "../lib/json.js";
import { renderChoice, renderField, renderForm, renderInput, renderTextArea } from "../ui/form.js";
import { renderCard, renderHeading, renderLink } from "../ui/parts.js";
import { renderVhostSelect } from "../ui/vhost.js";

/** @param {PageContext} context */
export function renderPublishPage({ query }) {
  const vhost = renderVhostSelect(canWrite, query.get("vhost") ?? undefined);
  const exchange = renderInput({ value: query.get("exchange") ?? "", placeholder: "(default)" });
  const key = renderInput({ value: query.get("key") ?? "" });
  const body = renderTextArea(8);
  const headers = renderInput();
  const contentType = renderInput();
  const id = renderInput();
  const persistent = renderInput({ type: "checkbox", checked: true });
  const base64 = renderInput({ type: "checkbox" });
  const result = h("div", { role: "status" });

  const fields = [
    h("div", "pair", renderField("Virtual host", vhost), renderField("Exchange", exchange)),
    renderField("Routing key", key, "With the default exchange, this is the name of a queue."),
    renderField("Body", body),
    renderField("Headers", headers, 'A JSON object. {"x-delay": 5000} makes the message wait five seconds.'),
    h(
      "div",
      "pair",
      renderField("Content type", contentType, "If left empty, JSON is marked as such."),
      renderField("Message id", id),
    ),
    h("div", "toolbar", renderChoice("Persistent", persistent), renderChoice("The body is Base64", base64)),
  ];
  const submit = async () => {
    result.replaceChildren();
    const to = { vhost: vhost.value, name: exchange.value };
    const { routed, duplicate } = await sendRequest("POST", `${getExchangePath(to)}/publish`, {
      routing_key: key.value,
      payload: body.value,
      payload_encoding: base64.checked ? "base64" : "string",
      properties: {
        delivery_mode: persistent.checked ? 2 : 1,
        headers: parseTable("Headers", headers.value),
        content_type:
          contentType.value ||
          (!base64.checked && tokenizeIndented(body.value) ? "application/json" : undefined),
        message_id: id.value || undefined,
      },
    });
    if (duplicate) result.append(h("p", "result warn", "It was dropped as a duplicate, and was not kept."));
    else result.append(routed ? renderPublished(to, key.value) : renderUnroutable(to));
  };
  const content = h(
    "div",
    "inset",
    renderForm(fields, [h("button", "button primary", "Publish"), result], submit),
  );
  return [
    renderHeading("Publish", "Consumers receive it like any other message."),
    h("div", "narrow", renderCard("Test message", content)),
  ];
}

/**
 * @param {ResourceId} exchange
 * @param {string} key
 */
function renderPublished(exchange, key) {
  const targetLink = exchange.name
    ? renderLink("exchange", exchange)
    : renderLink("queue", { vhost: exchange.vhost, name: key });
  return h("p", "result good", "Published to ", targetLink, ".");
}

/** @param {ResourceId} exchange */
function renderUnroutable(exchange) {
  return h(
    "p",
    "result warn",
    "It reached no queue and was not kept. See the routes of ",
    renderLink("exchange", exchange),
    ".",
  );
}
