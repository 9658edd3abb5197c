// Exporting and importing definitions.

import assert from "node:assert/strict";
import { clickButton, confirmDialog, createTestFunction, fillQueue, waitForValue } from "./fixture.js";

const test = createTestFunction();

async function checkFile(page, definitions) {
  const buffer = Buffer.from(JSON.stringify(definitions));
  await page
    .getByLabel("File")
    .setInputFiles({ name: "definitions.json", mimeType: "application/json", buffer });
  await clickButton(page, "Check file");
}

test("a file is imported only after it is checked and confirmed", async ({ broker, page, open }) => {
  const queues = [{ vhost: "/", name: "jobs" }];
  await open("definitions");
  await checkFile(page, { queues, exchanges: [{ vhost: "/", name: "orders", type: "x-unknown" }] });
  await page.getByRole("region", { name: "Refusals" }).getByText("x-unknown").waitFor();

  await checkFile(page, {
    queues,
    policies: [{ vhost: "/", name: "mirror", pattern: "^$", definition: { "ha-mode": "all" } }],
  });
  await page.getByRole("dialog").getByText("ha-mode").waitFor();
  assert.deepEqual(await broker.callApi("GET", "queues"), []);
  await confirmDialog(page, "Import");
  await page.getByText("Imported the file.").waitFor();
  assert.equal((await broker.getQueue("jobs")).durable, true);
});

test("an export is downloaded, with the notes of a conversion for RabbitMQ", async ({
  broker,
  page,
  open,
  channel,
  readDownloads,
}) => {
  await fillQueue(channel, "jobs", []);
  await broker.callApi("PUT", "schedules/%2F/report", { cron: "@yearly", queue: "jobs", payload: "" });
  await open("definitions");
  await page.getByLabel("Convert it").check();
  await clickButton(page, "Download");
  await page.getByText("RabbitMQ has no schedules").waitFor();
  const expected = await broker.callApi("GET", "definitions?for=rabbitmq");
  await waitForValue(async () => (await readDownloads()).map((text) => JSON.parse(text)), [expected]);
});
