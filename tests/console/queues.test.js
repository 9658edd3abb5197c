// The list of queues, and changes to a queue.

import assert from "node:assert/strict";
import { clickButton, confirmDialog, createTestFunction, waitForValue, fillQueue } from "./fixture.js";

const test = createTestFunction();
const getQueueNames = (page) => page.locator("tbody tr td:first-child a").allTextContents();

test("10,000 queues are paged, searched and sorted by the broker", async ({
  broker,
  page,
  open,
  channel,
}) => {
  const queues = Array.from({ length: 10_000 }, (_, number) => ({
    vhost: "/",
    name: `q-${String(number).padStart(5, "0")}`,
    durable: true,
  }));
  await broker.callApi("POST", "definitions", { queues });
  await fillQueue(channel, "q-07777", ["a", "b"]);
  const lengths = [];
  page.on(
    "response",
    (response) =>
      response.url().includes("api/queues") &&
      response.json().then(
        (json) => lengths.push(json.items.length),
        () => {},
      ),
  );
  await open("queues");
  await page.getByText("1–50 of 10,000").waitFor();
  await clickButton(page, "Next");
  await waitForValue(async () => (await getQueueNames(page))[0], "q-00050");
  await clickButton(page, "Ready");
  await waitForValue(async () => (await getQueueNames(page))[0], "q-07777");

  await page.keyboard.press("/");
  await page.keyboard.type("04242");
  await waitForValue(() => getQueueNames(page), ["q-04242"]);
  await page.reload();
  await waitForValue(() => getQueueNames(page), ["q-04242"]);
  await page.getByRole("searchbox").fill("(.*");
  await page.getByText("No queues match.").waitFor();
  assert.equal(Math.max(...lengths), 50);
});

test("updates that reorder rows keep the focus and the selection", async ({ page, open, channel }) => {
  await fillQueue(channel, "first", ["a", "b", "c"]);
  await fillQueue(channel, "second", ["a", "b"]);
  await fillQueue(channel, "third", ["a"]);
  await open("queues?sort=messages_ready&sort_reverse=true");
  const third = page.getByRole("link", { name: "third" });
  await third.focus();
  await third.evaluate((link) => getSelection().selectAllChildren(link));
  await fillQueue(channel, "third", ["b", "c", "d", "e"]);
  await waitForValue(() => getQueueNames(page), ["third", "first", "second"]);
  assert.deepEqual(await page.evaluate(() => [document.activeElement.textContent, String(getSelection())]), [
    "third",
    "third",
  ]);
});

test("a name with markup and URL syntax is rendered as text and links to its queue", async ({
  broker,
  page,
  open,
  channel,
}) => {
  const name = `<img src=x> "a/../b" ?c=%2F&d+#é`;
  await fillQueue(channel, name, ["a"]);
  await open("queues");
  await page.getByRole("link", { name }).click();
  await page.getByRole("heading", { name }).waitFor();
  await clickButton(page, "Purge");
  assert.equal(await page.locator(":is(main, dialog) img").count(), 0);
  await confirmDialog(page, "Purge");
  assert.deepEqual(await broker.peekBodies(name), []);
});

test("a name that a browser would resolve as a path is rejected", async ({ page, open, channel }) => {
  await fillQueue(channel, "..", ["a"]);
  await open("queue?name=..");
  await page.getByRole("alert").getByText("cannot ask for the name").waitFor();
  assert.equal(await page.getByRole("button", { name: "Purge" }).count(), 0);
});

test("deletion requires confirmation, and works with the keyboard alone", async ({
  broker,
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "jobs", ["a"]);
  await open("queue?name=jobs");
  const dialog = page.getByRole("dialog");
  await page.getByRole("button", { name: "Delete queue" }).waitFor();
  for (const key of ["Tab", "Tab", "Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  await dialog.getByText("its 1 message for good").waitFor();
  await page.keyboard.press("Enter");
  await dialog.waitFor({ state: "detached" });
  assert.deepEqual(await broker.peekBodies("jobs"), ["a"]);

  for (const key of ["Enter", "Tab", "Enter"]) await page.keyboard.press(key);
  await page.getByText("No queues yet.").waitFor();
  assert.deepEqual(await broker.callApi("GET", "queues"), []);
});

test("a queue is paused and resumed", async ({ broker, page, open, channel }) => {
  await fillQueue(channel, "jobs", ["a"]);
  await open("queue?name=jobs");
  await clickButton(page, "Pause queue");
  await confirmDialog(page, "Pause");
  await page.getByText("accepts publishes, but delivers no messages.").waitFor();
  assert.equal((await broker.getQueue("jobs")).state, "paused");
  await clickButton(page, "Resume queue");
  await confirmDialog(page, "Resume");
  assert.equal((await broker.getQueue("jobs")).state, "running");
});

test("a stalled consumer is listed on its queue, and closing it requeues its messages", async ({
  broker,
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "jobs", ["a", "b"]);
  const worker = await broker.connect("worker-7");
  await worker.prefetch(1);
  await worker.consume("jobs", () => {});
  await open("queue?name=jobs");
  const consumers = page.getByRole("region", { name: "Consumers" });
  await consumers.getByText("Full").waitFor();
  await consumers.getByRole("link").click();
  await page.getByText("worker-7").waitFor();
  await clickButton(page, "Close connection");
  await confirmDialog(page, "Close connection");
  await waitForValue(async () => (await broker.getQueue("jobs")).messages_ready, 2);
  await waitForValue(() => page.locator("tbody td:nth-child(2)").allTextContents(), ["test"]);
});

test("other users' consumers are not reported as absent", async ({ broker, page, open, channel }) => {
  await fillQueue(channel, "jobs", []);
  await channel.consume("jobs", () => {});
  await broker.callApi("PUT", "users/ann", { password: "secret", tags: "management" });
  await broker.callApi("PUT", "permissions/%2F/ann", { configure: "", write: "", read: ".*" });
  await open("queue?name=jobs", "ann", "secret");
  await page.getByRole("region", { name: "Consumers" }).getByText("other users").waitFor();
});

test("a missing queue shows an error", async ({ page, open }) => {
  await open("queue?name=nowhere");
  await page.getByRole("alert").getByText("nowhere").waitFor();
});
