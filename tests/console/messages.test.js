// The message browser, and publishing.

import assert from "node:assert/strict";
import {
  clickButton,
  confirmDialog,
  createTestFunction,
  waitForValue,
  fillQueue,
  rejectMessages,
} from "./fixture.js";

const test = createTestFunction();
const getPreviews = (page) => page.locator(".preview").allTextContents();

async function expandBody(page, index) {
  await page.locator("summary").nth(index).click();
  return page.locator("details").nth(index).locator("pre").textContent();
}

test("JSON is indented and keeps its numbers, escapes and duplicate keys", async ({
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "jobs", [
    String.raw`{"id":12345678901234567890,"id":1.10,"a":[{ },1e999],"s":"\u00e9\",{"}`,
  ]);
  await open("queue?name=jobs");
  const lines = [
    "{",
    '  "id": 12345678901234567890,',
    '  "id": 1.10,',
    '  "a": [',
    "    {},",
    "    1e999",
    "  ],",
    String.raw`  "s": "\u00e9\",{"`,
    "}",
  ];
  assert.equal(await expandBody(page, 0), lines.join("\n"));
});

test("markup in bodies and headers is rendered as text", async ({ page, open, channel }) => {
  const markup = "<img src=x><b>bold</b>";
  await fillQueue(channel, "jobs", []);
  channel.sendToQueue("jobs", Buffer.from(`${markup}\u202e`), {
    contentType: "text/html",
    headers: { [markup]: markup, "x-death": [null, 7] },
  });
  await channel.waitForConfirms();
  await open("queue?name=jobs");
  assert.equal(await expandBody(page, 0), `${markup}\\u202e`);
  assert.equal(await page.locator(".messages .description-list").getByText(markup).count(), 2);
  assert.equal(await page.locator("main :is(img, b)").count(), 0);
});

test("the last error is previewed by its last line, and rendered as text", async ({
  page,
  open,
  channel,
}) => {
  const error = "Traceback:\n  <b>send</b>\n<img src=x>\u001b[2J\n";
  await fillQueue(channel, "jobs", []);
  for (const header of [error, { nested: 7 }]) {
    channel.sendToQueue("jobs", Buffer.from("job"), { headers: { "x-last-error": header } });
  }
  await channel.waitForConfirms();
  await open("queue?name=jobs");
  assert.equal(await page.locator(".error-preview").textContent(), "<img src=x>\\u001b[2J");
  await page.locator("summary").first().click();
  assert.equal(await page.locator(".last-error pre").textContent(), error.replace("\u001b", "\\u001b"));
  assert.equal(await page.locator("main :is(img, b)").count(), 0);
});

test("binary is shown as hexadecimal, and a long body is truncated but downloads in full", async ({
  page,
  open,
  channel,
  readDownloads,
}) => {
  const long = Buffer.alloc(300_000, 0xfe);
  await fillQueue(channel, "jobs", [[0xff, 0x00, 0x41], long]);
  await open("queue?name=jobs");
  assert.match(await expandBody(page, 0), /^0000 {2}ff 00 41 +\.\.A$/);
  assert.equal((await expandBody(page, 1)).split("\n").length, 128);
  await clickButton(page.locator("details").last(), "Download");
  await waitForValue(() => readDownloads().some((content) => content.equals(long)), true);
});

test("messages are paged and filtered by state, and stay in their queue", async ({
  broker,
  page,
  open,
  channel,
}) => {
  const bodies = Array.from({ length: 23 }, (_, number) => `m${number}`);
  await fillQueue(channel, "jobs", bodies);
  channel.sendToQueue("jobs", Buffer.from("later"), { headers: { "x-delay": 3_600_000 } });
  await channel.waitForConfirms();
  await open("queue?name=jobs");
  await waitForValue(() => getPreviews(page), bodies.slice(0, 20));
  await clickButton(page, "Next");
  await waitForValue(() => getPreviews(page), [...bodies.slice(20), "later"]);
  await clickButton(page, "Previous");
  await waitForValue(() => getPreviews(page), bodies.slice(0, 20));
  await page.getByRole("radio", { name: "delayed" }).check();
  await waitForValue(() => getPreviews(page), ["later"]);
  await page.getByRole("radio", { name: "held" }).check();
  await page.getByText("No held messages.").waitFor();
  assert.deepEqual(await broker.peekBodies("jobs"), [...bodies, "later"]);
});

test("dead letters show their reason, and can be deleted or redriven", async ({
  broker,
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "failed", []);
  await rejectMessages(channel, "jobs", "failed", ["a", "b", "c", "d"]);
  await waitForValue(() => broker.peekBodies("failed"), ["a", "b", "c", "d"]);
  await open("queue?name=failed");
  await expandBody(page, 0);
  assert.match(await page.locator(".death").textContent(), /^Rejected by a consumer in jobs, on /);

  await page.getByLabel("Select message 2").check();
  await clickButton(page, "Delete selected");
  await confirmDialog(page, "Delete");
  await waitForValue(() => getPreviews(page), ["a", "c", "d"]);

  await page.getByLabel("Select message 3").check();
  await clickButton(page, "Redrive selected");
  await confirmDialog(page, "Redrive");
  await waitForValue(() => getPreviews(page), ["a", "c"]);

  await clickButton(page, "Redrive all");
  await confirmDialog(page, "Redrive");
  await page.getByText("Moved 2 messages back.").waitFor();
  assert.deepEqual(
    [await broker.peekBodies("jobs"), await broker.peekBodies("failed")],
    [["d", "a", "c"], []],
  );

  await page.goto(`${broker.url}#/queue?name=jobs`);
  await page.locator(".notice").getByText("No consumers").waitFor();
  assert.equal(await page.getByRole("button", { name: "Redrive all" }).count(), 0);
});

test("a test message is published verbatim, and large integers are not rounded", async ({
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "jobs", []);
  await open("queue?name=jobs");
  await page.getByRole("link", { name: "Publish a message" }).click();
  await page.getByLabel("Body", { exact: true }).fill('["é"]');
  await page.getByLabel("Headers").fill("[1]");
  await clickButton(page, "Publish");
  await page.getByText("Headers must be a JSON object").waitFor();
  await page.getByLabel("Headers").fill('{"order": 9007199254740993}');
  await clickButton(page, "Publish");
  await page.getByRole("status").getByRole("link", { name: "jobs" }).click();
  assert.equal(await expandBody(page, 0), '[\n  "é"\n]');
  await page.getByText("9007199254740993").waitFor();
  const { content, properties } = await channel.get("jobs");
  assert.deepEqual(
    [String(content), properties.contentType, properties.deliveryMode],
    ['["é"]', "application/json", 2],
  );
});

test("an unroutable test message is not reported as published", async ({ page, open }) => {
  await open("publish?exchange=amq.topic&key=typo");
  await page.getByRole("option", { name: "/" }).waitFor({ state: "attached" });
  await clickButton(page, "Publish");
  await page.getByText("It reached no queue").waitFor();
});
