// Exchanges and their routing diagram.

import assert from "node:assert/strict";
import { clickButton, confirmDialog, createTestFunction, waitForValue, fillQueue } from "./fixture.js";

const test = createTestFunction();
const getHighlightedQueues = async (page) =>
  (await page.locator(".route-node.queue.highlighted a").allTextContents()).sort();

async function declareAndBind(channel, queue, ...binding) {
  await channel.assertQueue(queue);
  await channel.bindQueue(queue, ...binding);
}

test("a routing key highlights the queues that it reaches, including through exchange bindings", async ({
  broker,
  page,
  open,
  channel,
}) => {
  await channel.assertExchange("orders", "topic", { alternateExchange: "amq.fanout" });
  await channel.assertExchange("europe", "topic");
  await channel.bindExchange("europe", "orders", "order.*.eu");
  await channel.bindExchange("orders", "europe", "loop");
  await declareAndBind(channel, "billing", "orders", "order.paid.*");
  await declareAndBind(channel, "vat", "europe", "#");
  await declareAndBind(channel, "strays", "amq.fanout", "");
  await open("exchange?name=orders");
  for (const [key, queues] of [
    ["order.paid.us", ["billing"]],
    ["order.paid.eu", ["billing", "vat"]],
    ["typo", ["strays"]],
    ["", []],
  ]) {
    await page.getByLabel("Routing key").fill(key);
    await waitForValue(() => getHighlightedQueues(page), queues);
  }
  assert.equal((await broker.callApi("GET", "overview")).queue_totals.messages, 0);
});

test("an alternate exchange that a policy sets is drawn", async ({ broker, page, open, channel }) => {
  await channel.assertExchange("orders", "topic");
  await declareAndBind(channel, "strays", "amq.fanout", "");
  const definition = { "alternate-exchange": "amq.fanout" };
  await broker.callApi("PUT", "policies/%2F/catch", { pattern: "^orders$", definition });
  await open("exchange?name=orders");
  await page.getByLabel("Routing key").fill("typo");
  await waitForValue(() => getHighlightedQueues(page), ["strays"]);
});

test("headers highlight the matching queues of a headers exchange", async ({ page, open, channel }) => {
  await declareAndBind(channel, "eu", "amq.headers", "", { region: "eu" });
  await open("exchange?name=amq.headers");
  await page.getByLabel("Headers").fill('{"region": "us"}');
  await page.getByText("Reaches no queue.").waitFor();
  await page.getByLabel("Headers").fill('{"region": "eu"}');
  await waitForValue(() => getHighlightedQueues(page), ["eu"]);
});

test("a matching queue is drawn even beyond the display limit", async ({ page, open, channel }) => {
  for (let number = 10; number < 50; number++)
    await declareAndBind(channel, `q${number}`, "amq.direct", `k${number}`);
  await open("exchange?name=amq.direct");
  await page.getByText("and 10 more").waitFor();
  await page.getByLabel("Routing key").fill("k49");
  await waitForValue(() => getHighlightedQueues(page), ["q49"]);
});

test("the default exchange routes by a queue's name", async ({ page, open, channel }) => {
  await fillQueue(channel, "jobs", []);
  await open("exchanges");
  await page.getByRole("link", { name: "(default)" }).click();
  await page.getByLabel("Routing key").fill("jobs");
  await page.getByText("Reaches 1 queue: jobs").waitFor();
});

test("an exchange is created, bound, unbound and deleted", async ({ broker, page, open, channel }) => {
  const getBindingKeys = async () =>
    (await broker.callApi("GET", "exchanges/%2F/events/bindings/source")).map(
      (binding) => binding.routing_key,
    );
  await fillQueue(channel, "audit", []);
  await open("exchanges");
  await clickButton(page, "New exchange");
  await page.getByLabel("Name").fill("events");
  await page.getByLabel("Type").selectOption("topic");
  await confirmDialog(page, "Create");
  await clickButton(page, "Add binding");
  await page.getByLabel("Name").fill("audit");
  await page.getByLabel("Binding key").fill("a/%~.#");
  await confirmDialog(page, "Bind");
  assert.deepEqual(await getBindingKeys(), ["a/%~.#"]);
  await clickButton(page, "Unbind");
  await confirmDialog(page, "Unbind");
  assert.deepEqual(await getBindingKeys(), []);
  await clickButton(page, "Delete exchange");
  await confirmDialog(page, "Delete");
  assert.equal((await broker.fetch("GET", "exchanges/%2F/events")).status, 404);
});
