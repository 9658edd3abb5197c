// The connections, and the unacked messages that they hold.

import { clickButton, confirmDialog, createTestFunction, fillQueue, waitForValue } from "./fixture.js";

const test = createTestFunction();
const getColumn = (page, title) => page.locator(`td[data-title="${title}"]`).allTextContents();

test("connections are searched by client, user and address", async ({ broker, page, open }) => {
  await broker.connect("Billing-Worker");
  const [{ name }] = await broker.callApi("GET", "connections?search=test");
  await open("connections?sort=connected_at");
  for (const [text, clients] of [
    ["billing-w", ["Billing-Worker"]],
    ["GUEST", ["test", "Billing-Worker"]],
    [name, ["test"]],
  ]) {
    await page.getByRole("searchbox").fill(text);
    await waitForValue(() => getColumn(page, "Client"), clients);
  }
  await page.getByRole("searchbox").fill("nobody");
  await page.getByText("No connections match.").waitFor();
});

test("a connection shows the queues of its unacked messages", async ({ broker, page, open, channel }) => {
  await fillQueue(channel, "jobs", ["a", "b", "c"]);
  await fillQueue(channel, "mail", ["d"]);
  const worker = await broker.connect("worker");
  await worker.consume("jobs", () => {}, { consumerTag: "resizer" });
  await worker.get("mail");
  await open("connections");
  await clickButton(page, "Unacked");
  await waitForValue(() => getColumn(page, "Client"), ["worker", "test"]);
  await waitForValue(() => getColumn(page, "Unacked"), ["4", "0"]);
  await page.getByRole("row", { name: "worker" }).getByRole("link", { name: "jobs" }).waitFor();

  await page.getByRole("row", { name: "worker" }).getByRole("link").first().click();
  const unacked = page.getByRole("region", { name: "Unacked messages" });
  await waitForValue(() => unacked.locator("td").allTextContents(), ["jobs", "3", "mail", "1"]);
  await clickButton(page, "Close connection");
  await confirmDialog(page, "Close connection");
  await waitForValue(async () => (await broker.getQueue("jobs")).messages_ready, 3);
});
