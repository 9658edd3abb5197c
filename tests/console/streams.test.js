// The page of a stream.

import assert from "node:assert/strict";
import { clickButton, createTestFunction, fillQueue, waitForValue } from "./fixture.js";

const test = createTestFunction();
const STREAM = { "x-queue-type": "stream" };
const STREAM_ROUTE = "queue?name=events";
const getFirstLabel = async (page) => (await page.locator(".messages .badge").allTextContents())[0];

test("a stream is browsed by offset, and offers no deletion", async ({ page, open, channel }) => {
  await fillQueue(
    channel,
    "events",
    Array.from({ length: 70 }, (_, offset) => `event ${offset}`),
    STREAM,
  );
  await open(STREAM_ROUTE);
  await waitForValue(() => getFirstLabel(page), "offset 0");
  assert.equal(await page.getByRole("button", { name: /Purge|Delete selected/ }).count(), 0);
  assert.equal(await page.locator(".notice").count(), 0);

  await clickButton(page, "Newest");
  await waitForValue(() => getFirstLabel(page), "offset 50");
  await clickButton(page, "Previous");
  await waitForValue(() => getFirstLabel(page), "offset 30");
  await page.getByRole("spinbutton", { name: "Offset" }).fill("7");
  await clickButton(page, "Go");
  await waitForValue(() => getFirstLabel(page), "offset 7");
  await clickButton(page, "Next");
  await waitForValue(() => getFirstLabel(page), "offset 27");
});

test("the lag of a named consumer follows its acks", async ({ page, open, channel }) => {
  await fillQueue(channel, "events", ["a", "b", "c"], STREAM);
  const deliveries = [];
  await channel.prefetch(10);
  await channel.consume("events", (delivery) => deliveries.push(delivery), {
    arguments: { "x-stream-offset": "first", "x-stream-consumer-name": "<b>billing</b>" },
  });
  await waitForValue(() => deliveries.length, 3);
  channel.ack(deliveries[0]);
  await open(STREAM_ROUTE);
  const getCells = () =>
    page.getByRole("region", { name: "Named consumers" }).locator("td").allTextContents();
  await waitForValue(getCells, ["<b>billing</b>", "1", "2"]);
  channel.ack(deliveries[2], true);
  await waitForValue(getCells, ["<b>billing</b>", "3", "0"]);
});
