// The form for a queue's settings.

import assert from "node:assert/strict";
import { clickButton, confirmDialog, createTestFunction, fillQueue, waitForValue } from "./fixture.js";

const test = createTestFunction();
const getField = (page, label) => page.getByRole("dialog").getByLabel(label, { exact: true });

/** By queue type: the label, the text to enter, the argument and its expected value. */
const SAMPLES = {
  classic: [
    ["Length limit", "5", "x-max-length", 5],
    ["Size limit", "1.5 MiB", "x-max-length-bytes", 1_572_864],
    ["Overflow", "reject-publish", "x-overflow", "reject-publish"],
    ["Message TTL", "90s", "x-message-ttl", 90_000],
    ["Queue expiry", "2 d", "x-expires", 172_800_000],
    ["Dead-letter exchange", "amq.default", "x-dead-letter-exchange", ""],
    ["Dead-letter routing key", "failed", "x-dead-letter-routing-key", "failed"],
    ["Delivery limit", "-1", "x-delivery-limit", -1],
    ["Minimum retry delay", "250 ms", "x-delayed-retry-min", 250],
    ["Maximum retry delay", "10 min", "x-delayed-retry-max", 600_000],
    ["Retry multiplier", "1.5", "x-delayed-retry-multiplier", 1.5],
    ["Retry jitter", ".25", "x-delayed-retry-jitter", 0.25],
    ["Retry type", "failed", "x-delayed-retry-type", "failed"],
    ["Consumer timeout", "1 h", "x-consumer-timeout", 3_600_000],
    ["Rate limit", "20", "x-rate-limit", 20],
    ["Maximum priority", "9", "x-max-priority", 9],
    ["Deduplication window", "1 min", "x-cache-ttl", 60_000],
    ["Single active consumer", "", "x-single-active-consumer", true],
    ["Ordered groups", "", "x-ordered-groups", true],
    ["Deduplicate messages", "", "x-message-deduplication", true],
  ],
  quorum: [["Dead-letter strategy", "at-least-once", "x-dead-letter-strategy", "at-least-once"]],
  stream: [
    ["Maximum age", "7D", "x-max-age", "7D"],
    ["Segment size", "65536", "x-stream-max-segment-size-bytes", 65_536],
  ],
};

for (const [type, samples] of Object.entries(SAMPLES)) {
  test(`a ${type} queue is created with its settings`, async ({ broker, page, open }) => {
    await open("queues");
    await clickButton(page, "New queue");
    await getField(page, "Name").fill("jobs");
    await page.getByRole("dialog").getByText("Settings").click();
    // A field that the type lacks is hidden and ignored.
    await getField(page, type === "stream" ? "Message TTL" : "Maximum age").fill("invalid");
    await getField(page, "Queue type").selectOption(type);
    for (const [label, text] of samples) {
      const field = getField(page, label);
      const controlType = await field.evaluate((control) => control.type);
      if (controlType === "checkbox") await field.check();
      else if (controlType === "text") await field.fill(text);
      else await field.selectOption(text);
    }
    await confirmDialog(page, "Create");
    const expected = Object.fromEntries(samples.map(([, , name, value]) => [name, value]));
    assert.deepEqual((await broker.getQueue("jobs")).arguments, { ...expected, "x-queue-type": type });
  });
}

test("invalid text changes nothing, and only the edited settings are saved", async ({
  broker,
  page,
  open,
  channel,
}) => {
  const unchanged = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "", team: "billing" };
  const original = { ...unchanged, "x-max-length": 5, "x-message-ttl": 60_000, "x-max-lenght": 1 };
  await fillQueue(channel, "jobs", ["a", "b", "c"], original);
  const getArguments = async () => {
    const { "x-queue-type": type = "classic", ...others } = (await broker.getQueue("jobs")).arguments;
    assert.equal(type, "classic");
    return others;
  };
  await open("queue?name=jobs");
  await clickButton(page, "Edit settings");
  assert.equal(await getField(page, "Message TTL").inputValue(), "1 min");
  for (const [label, text, reason] of [
    ["Length limit", "1O", "must be an integer"],
    ["Length limit", "-3", "x-max-length"],
    ["Message TTL", "60", "must be a number with the unit"],
    ["Message TTL", "0.5 ms", "is “0.5 ms”"],
  ]) {
    await getField(page, label).fill(text);
    await clickButton(page, "Save");
    await page.getByRole("dialog").getByRole("alert").getByText(reason).waitFor();
  }
  assert.deepEqual(await getArguments(), original);

  await getField(page, "Length limit").fill("1");
  await getField(page, "Message TTL").fill("");
  await getField(page, "Keep x-max-lenght").uncheck();
  await confirmDialog(page, "Save");
  assert.deepEqual(await getArguments(), { ...unchanged, "x-max-length": 1 });
  await waitForValue(() => page.locator(".preview").allTextContents(), ["c"]);
});

test("a value that a policy determines is marked", async ({ broker, page, open, channel }) => {
  await fillQueue(channel, "jobs", [], { "x-max-length": 50 });
  await broker.callApi("PUT", "policies/%2F/short", { pattern: "jobs", definition: { "max-length": 10 } });
  await open("queue?name=jobs");
  await page.getByRole("region", { name: "Settings" }).getByText("10by policy").waitFor();
  await clickButton(page, "Edit settings");
  await page.getByText("A policy sets 10, which is in effect.").waitFor();
  await getField(page, "Length limit").fill("20");
  await confirmDialog(page, "Save");
  await page.getByText("A policy determines: Length limit.").waitFor();
});
