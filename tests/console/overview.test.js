// The overview's warnings and charts.

import assert from "node:assert/strict";
import { readdirSync, truncateSync } from "node:fs";
import { join } from "node:path";
import {
  clickButton,
  confirmDialog,
  createTestFunction,
  waitForValue,
  fillQueue,
  rejectMessages,
} from "./fixture.js";

const test = createTestFunction();
const getWarnings = (page) =>
  page
    .locator(".notices .subject")
    .evaluateAll((elements) =>
      elements.map((notice) => [...notice.children].map((part) => part.textContent)),
    );

test("pending dead letters, dead-letter queues and backlogs without consumers are listed by severity", async ({
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "reports", ["a", "b", "c"]);
  await fillQueue(channel, "failed", []);
  await rejectMessages(channel, "jobs", "failed", ["x", "y"]);
  await rejectMessages(channel, "emails", "missing", ["z"]);
  await fillQueue(channel, "healthy", ["a"]);
  await channel.consume("healthy", () => {});
  await channel.consume("emails", () => {});
  await open();
  await waitForValue(
    () => getWarnings(page),
    [
      ["Held", "emails"],
      ["No consumers", "reports"],
      ["Dead letters", "failed"],
    ],
  );
  await page.getByText('The first was dead-lettered in "jobs", with the reason "rejected".').waitFor();

  await channel.consume("reports", () => {});
  await waitForValue(
    () => getWarnings(page),
    [
      ["Held", "emails"],
      ["Dead letters", "failed"],
    ],
  );
});

test("a queue with pending dead letters is listed before deeper queues", async ({ page, open, channel }) => {
  for (let number = 0; number < 10; number++) await fillQueue(channel, `deep-${number}`, ["a", "b"]);
  await rejectMessages(channel, "emails", "missing", ["z"]);
  await open();
  await waitForValue(async () => (await getWarnings(page))[0], ["Held", "emails"]);
  await page.getByRole("link", { name: "see all" }).click();
  await page.getByText("1–11 of 11").waitFor();
});

test("a poison message and a group that waits for its retry are labelled", async ({
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "thumbnails", ["a", "b"]);
  await channel.prefetch(1);
  let deliveryCount = 0;
  await channel.consume("thumbnails", (message) => ++deliveryCount <= 5 && channel.nack(message));
  await channel.assertQueue("orders", {
    arguments: { "x-ordered-groups": true, "x-delayed-retry-min": 3_600_000 },
  });
  for (const body of ["a", "b"])
    channel.sendToQueue("orders", Buffer.from(body), { headers: { "x-group-id": "g" } });
  await channel.consume("orders", (message) => channel.nack(message));
  await open("queues");
  await page.getByRole("row", { name: "thumbnails Poison message" }).waitFor();
  await page.getByRole("row", { name: "orders Waiting for a retry" }).waitFor();
});

test("a held message has its reason, and the purge dialog follows the count", async ({
  page,
  open,
  channel,
}) => {
  await rejectMessages(channel, "emails", "missing", ["z"]);
  await open("queue?name=emails");
  await page.getByText("Held: dead-lettered as rejected; the target queue is missing").waitFor();
  await clickButton(page, "Purge");
  await page.getByText("This deletes its 1 message for good.").waitFor();
  channel.sendToQueue("emails", Buffer.from("later"));
  await page.getByText("This deletes its 2 messages for good.").waitFor();
  await confirmDialog(page, "Purge");
  await page.getByText("Purged 2 messages.").waitFor();
});

test("a publish that is dropped as a duplicate says so", async ({ page, open, channel }) => {
  await channel.assertQueue("jobs", { arguments: { "x-message-deduplication": true } });
  await open("publish?key=jobs");
  await page.getByLabel("Headers").fill('{"x-deduplication-header": "k"}');
  await clickButton(page, "Publish");
  await page.getByText("Published to").waitFor();
  await page.getByLabel("Body", { exact: true }).fill("second");
  await clickButton(page, "Publish");
  await page.getByText("It was dropped as a duplicate").waitFor();
});

test("a corrupt queue is listed with the repair command", async ({ broker, page, open, channel }) => {
  await fillQueue(channel, "invoices", ["a", "b", "c"]);
  await broker.stop();
  const queues = join(broker.directory, "data/queues");
  const segment = readdirSync(queues, { recursive: true }).find((file) => file.endsWith(".mqd"));
  truncateSync(join(queues, segment), 10);
  await broker.start();
  await open();
  await waitForValue(() => getWarnings(page), [["Damaged", "invoices"]]);
  await page.getByText("hutchmq check --repair").first().waitFor();
});

test("an alarm shows on every page", async ({ broker, page, open }) => {
  await broker.stop();
  await broker.start("--disk-free-limit", "900000 GB");
  await open("connections");
  await page.getByRole("alert").getByText("the disk is nearly full").waitFor();
});

test("the charts update, except while paused", async ({ page, open, channel }) => {
  await page.clock.install();
  await open();
  await page.getByText("No queues yet.").waitFor();
  await fillQueue(channel, "jobs", ["a", "b", "c"]);
  const backlog = page.getByRole("region", { name: "Backlog" });
  await backlog.getByRole("img", { name: /peak of 3$/ }).waitFor();

  await clickButton(page, "Pause");
  await page.evaluate(() => {
    const originalFetch = fetch;
    window.requestedUrls = [];
    window.fetch = (url, options) => (window.requestedUrls.push(url), originalFetch(url, options));
  });
  await page.clock.runFor(10_000);
  assert.ok(!(await page.evaluate(() => window.requestedUrls)).includes("api/overview"));
  await fillQueue(channel, "jobs", ["d"]);
  await clickButton(page, "Resume");
  await backlog.getByRole("img", { name: /peak of 4$/ }).waitFor();
});

test("the page warns while the broker is unreachable, and then recovers", async ({
  broker,
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "jobs", ["a"]);
  await open();
  await waitForValue(() => getWarnings(page), [["No consumers", "jobs"]]);
  await broker.stop();
  const warning = page.getByText("may be out of date");
  await warning.waitFor();
  await page.getByText("Not connected").waitFor();
  assert.ok(await page.getByRole("region", { name: "Needs attention" }).isVisible());
  await broker.start();
  await warning.waitFor({ state: "detached" });
});
