// Exchanges with many bindings, and with unusual keys.

import assert from "node:assert/strict";
import { clickButton, confirmDialog, createTestFunction, fillQueue, waitForValue } from "./fixture.js";

const test = createTestFunction();

test("every binding and every reached queue is listed", async ({ broker, page, open }) => {
  const names = Array.from({ length: 120 }, (_, index) => `q${100 + index}`);
  await broker.callApi("POST", "definitions/%2F", {
    queues: names.map((name) => ({ name })),
    bindings: names.map((destination, index) => ({
      source: "amq.direct",
      destination,
      destination_type: "queue",
      routing_key: index < 40 ? "" : destination,
    })),
  });
  await open("exchange?name=amq.direct");
  const card = page.getByRole("region", { name: "Bindings" });
  await clickButton(card, "Next");
  await clickButton(card, "Next");
  await card.getByText("101–120 of 120").waitFor();
  await card.getByRole("link", { name: "q219" }).waitFor();
  await card.getByRole("searchbox").fill("q177");
  await waitForValue(() => card.getByRole("link").allTextContents(), ["q177"]);

  await clickButton(page, "Try the empty key");
  await waitForValue(() => page.locator(".trace-result a").allTextContents(), names.slice(0, 40));
});

test("a binding with any key can be removed", async ({ broker, page, open, channel }) => {
  const keys = ["", ".", "..", "~", "a b+c", "/"];
  await fillQueue(channel, "jobs", []);
  for (const key of keys) await channel.bindQueue("jobs", "amq.direct", key);
  await open("exchange?name=amq.direct");
  const buttons = page.getByRole("button", { name: "Unbind" });
  for (let remaining = keys.length; remaining > 0; remaining--) {
    await waitForValue(() => buttons.count(), remaining);
    await buttons.first().click();
    await confirmDialog(page, "Unbind");
  }
  assert.deepEqual(await broker.callApi("GET", "exchanges/%2F/amq.direct/bindings/source"), []);
});
