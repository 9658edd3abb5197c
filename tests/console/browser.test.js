// The message browser's search, position and selection, and how it follows its queue.

import assert from "node:assert/strict";
import {
  clickButton,
  confirmDialog,
  createTestFunction,
  fillQueue,
  rejectMessages,
  waitForValue,
} from "./fixture.js";

const test = createTestFunction();
const getPreviews = (page) => page.locator(".preview").allTextContents();
const buildBodies = (count) => Array.from({ length: count }, (_, index) => `m${index}`);

async function search(page, label, text) {
  await page.getByLabel(label).fill(text);
  await clickButton(page, "Search");
}

test("messages are found by text, id and header, and all matches can be deleted", async ({
  broker,
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "jobs", []);
  for (const [index, body] of buildBodies(50).entries()) {
    const headers = { tenant: index % 2 ? "a=b" : "acme" };
    channel.sendToQueue("jobs", Buffer.from(body), { messageId: `id-${index}`, headers });
  }
  await channel.waitForConfirms();
  await open("queue?name=jobs");
  await search(page, "Text in the body", "9");
  await waitForValue(() => getPreviews(page), ["m9", "m19", "m29", "m39", "m49"]);
  await page.getByText("Found 5 among 50 messages.").waitFor();
  await search(page, "Message id", "id-39");
  await waitForValue(() => getPreviews(page), ["m39"]);
  await page.reload();
  await waitForValue(() => getPreviews(page), ["m39"]);
  await search(page, "Header=value", "tenant=acme");
  await page.getByText("No matching messages.").waitFor();

  await clickButton(page, "Clear");
  await search(page, "Header=value", "tenant=a=b");
  await page.getByText("Next continues the search.").waitFor();
  await clickButton(page, "Delete all matching");
  await confirmDialog(page, "Delete");
  await page.getByText("Deleted 25 messages.").waitFor();
  assert.deepEqual(
    await broker.peekBodies("jobs"),
    buildBodies(50).filter((_, index) => index % 2 === 0),
  );
});

test("a long search reports its progress, and can be stopped and continued", async ({
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "jobs", [...Array(70_000).fill("x"), "target"]);
  await open("queue?name=jobs");
  await page.locator(".preview").first().waitFor();
  // Defers the second request of the search, so that Stop is clicked while it is pending.
  let resumeRequest;
  const isStopped = new Promise((resolve) => (resumeRequest = resolve));
  let requestCount = 0;
  await page.route("**/peek", async (route) => {
    if (++requestCount === 2) await isStopped;
    await route.continue();
  });
  await search(page, "Text in the body", "target");
  await page.getByText(/Searching: read \d\d,\d{3} messages/).waitFor();
  await clickButton(page, "Stop");
  resumeRequest();
  await page.getByText(/Found 0 among .* Next continues the search\./).waitFor();
  await clickButton(page, "Next");
  await waitForValue(() => getPreviews(page), ["target"]);
});

test("the next page starts at its top, and a reload keeps the position and the selection", async ({
  broker,
  page,
  open,
  channel,
}) => {
  const bodies = buildBodies(45);
  await fillQueue(channel, "jobs", bodies);
  await page.setViewportSize({ width: 1280, height: 500 });
  await open("queue?name=jobs");
  await page.getByLabel("Select message 20").check();
  await page.evaluate(() => scrollTo(0, document.querySelector(".messages").offsetTop + 200));
  await clickButton(page, "Next");
  await waitForValue(() => getPreviews(page), bodies.slice(20, 40));
  const firstRow = await page.locator(".messages li").first().boundingBox();
  const list = await page.locator(".messages").boundingBox();
  assert.ok(firstRow.y >= Math.max(0, list.y - 1), `the first row is at y = ${firstRow.y}`);

  await page.getByLabel("Select message 3", { exact: true }).check();
  await page.reload();
  await waitForValue(() => getPreviews(page), bodies.slice(20, 40));
  await page.getByText("2 selected").waitFor();
  await clickButton(page, "Delete selected");
  await confirmDialog(page, "Delete");
  assert.deepEqual(
    await broker.peekBodies("jobs"),
    bodies.filter((body) => body !== "m19" && body !== "m22"),
  );
});

test("every page of a dead-letter queue can redrive, and an emptied last page shows the previous one", async ({
  broker,
  page,
  open,
  channel,
}) => {
  const bodies = buildBodies(20);
  await fillQueue(channel, "failed", []);
  await rejectMessages(channel, "jobs", "failed", bodies);
  await waitForValue(() => broker.peekBodies("failed"), bodies);
  await fillQueue(channel, "failed", Array(20).fill("no dead letter"));
  await rejectMessages(channel, "jobs", "failed", ["last"]);
  await waitForValue(async () => (await broker.peekBodies("failed")).length, 41);
  await open("queue?name=failed");
  await clickButton(page, "Next");
  await waitForValue(async () => (await getPreviews(page))[0], "no dead letter");
  await page.getByRole("button", { name: "Redrive all" }).waitFor();

  await clickButton(page, "Next");
  await waitForValue(() => getPreviews(page), ["last"]);
  await page.getByLabel("Select page").check();
  await clickButton(page, "Redrive selected");
  await confirmDialog(page, "Redrive");
  await waitForValue(() => getPreviews(page), Array(20).fill("no dead letter"));
  assert.deepEqual(await broker.peekBodies("jobs"), ["last"]);
});

test("the list follows its queue, unless a message is expanded", async ({ broker, page, open, channel }) => {
  await fillQueue(channel, "jobs", ["a", "b", "c"]);
  await open("queue?name=jobs");
  await waitForValue(() => getPreviews(page), ["a", "b", "c"]);
  await broker.callApi("PATCH", "queues/%2F/jobs", { arguments: { "x-max-length": 2 } });
  await waitForValue(() => getPreviews(page), ["b", "c"]);

  await page.locator("summary").last().click();
  await fillQueue(channel, "jobs", ["d"]);
  await page.getByText("The queue has changed.").waitFor();
  assert.deepEqual(await getPreviews(page), ["b", "c"]);
  await clickButton(page, "Reload");
  await waitForValue(() => getPreviews(page), ["c", "d"]);
  assert.equal(await page.locator("details[open] pre").textContent(), "c");
});

test("a delayed message can be deleted after it has fallen due", async ({ broker, page, open, channel }) => {
  await fillQueue(channel, "jobs", []);
  await open("queue?name=jobs&state=delayed");
  await page.getByText("No delayed messages.").waitFor();
  channel.sendToQueue("jobs", Buffer.from("soon"), { headers: { "x-delay": 6000 } });
  await channel.waitForConfirms();
  await clickButton(page, "Reload");
  await page.getByLabel("Select message 1").check();
  await waitForValue(async () => (await broker.getQueue("jobs")).messages_ready, 1);
  await clickButton(page, "Delete selected");
  await confirmDialog(page, "Delete");
  await page.getByText("Deleted 1 message.", { exact: true }).waitFor();
  assert.deepEqual(await broker.peekBodies("jobs"), []);
});

test("durations are rounded, not truncated", async ({ page, open, channel }) => {
  await fillQueue(channel, "jobs", []);
  for (const hours of [3, 71, 24 * 20]) {
    channel.sendToQueue("jobs", Buffer.from("later"), { headers: { "x-delay": hours * 3_600_000 + 29_000 } });
  }
  await channel.waitForConfirms();
  await open("queue?name=jobs");
  const getTimes = () => page.locator(".messages .time").allTextContents();
  await waitForValue(getTimes, ["due in 3 h", "due in 2 d 23 h", "due in 20 d"]);
});

test("long text in mixed scripts is split into short blocks, without changing it", async ({
  page,
  open,
  channel,
}) => {
  const header = "日本語 ".repeat(5000);
  const body = JSON.stringify({ text: "日本語 ".repeat(400_000) });
  await fillQueue(channel, "jobs", []);
  channel.sendToQueue("jobs", Buffer.from(body), { headers: { note: header } });
  await channel.waitForConfirms();
  await open("queue?name=jobs");
  await page.locator("summary").click();
  await page.getByText("Only the start is shown.").waitFor();
  const bodyBlocks = await page.locator("pre .text-block").allTextContents();
  const headerBlocks = await page.locator(".messages dd .text-block").allTextContents();
  assert.ok(bodyBlocks.length > 1 && body.startsWith(bodyBlocks.join("")));
  assert.equal(headerBlocks.join(""), header);
  assert.ok([...bodyBlocks, ...headerBlocks].every((text) => text.length <= 4000));
});

test("a stream is searched", async ({ page, open, channel }) => {
  await fillQueue(channel, "events", buildBodies(40), { "x-queue-type": "stream" });
  await open("queue?name=events");
  await search(page, "Text in the body", "m37");
  await waitForValue(() => page.locator(".messages .badge").allTextContents(), ["offset 37"]);
  assert.equal(await page.getByRole("button", { name: "Delete all matching" }).count(), 0);
});

test("a double click publishes one message", async ({ broker, page, open, channel }) => {
  await fillQueue(channel, "jobs", []);
  await open("publish?key=jobs");
  await page.getByLabel("Body", { exact: true }).fill("first");
  await clickButton(page, "Publish");
  await page.getByText("Published to").waitFor();
  // The second click of a double click. Firefox's driver reports each click as a first one.
  await page.getByRole("button", { name: "Publish", exact: true }).dispatchEvent("click", { detail: 2 });
  await page.getByText("Published to").waitFor();
  await page.getByLabel("Body", { exact: true }).fill("second");
  await page.getByLabel("Message id").press("Enter");
  await waitForValue(() => broker.peekBodies("jobs"), ["first", "second"]);
});
