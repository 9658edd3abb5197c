// Schedules.

import assert from "node:assert/strict";
import { clickButton, confirmDialog, createTestFunction, fillQueue, waitForValue } from "./fixture.js";

const test = createTestFunction();

test("a schedule is created, publishes, reports its error and is deleted", async ({
  broker,
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "jobs", []);
  await open("schedules");
  await clickButton(page, "New schedule");
  await page.getByLabel("Name").fill("ping");
  await page.getByLabel("Cron expression").fill("often");
  await page.getByLabel("Routing key").fill("jobs");
  await page.getByLabel("Body", { exact: true }).fill("hello");
  await page.getByLabel("Priority").fill("3");
  await clickButton(page, "Create");
  await page.getByRole("dialog").getByRole("alert").getByText("often").waitFor();
  await page.getByLabel("Cron expression").fill("* * * * * *");
  await confirmDialog(page, "Create");
  await waitForValue(async () => (await broker.peekBodies("jobs"))[0], "hello");
  assert.equal((await broker.callApi("GET", "schedules/%2F/ping")).properties.priority, 3);

  await channel.deleteQueue("jobs");
  const row = page.getByRole("row", { name: /^ping/ });
  await row.getByText('no queue named "jobs"').waitFor();
  await clickButton(row, "Delete");
  await confirmDialog(page, "Delete");
  assert.deepEqual(await broker.callApi("GET", "schedules"), []);
});

test("an edit keeps the parts of the message that it does not change", async ({
  broker,
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "jobs", []);
  const properties = { headers: { tenant: 7 }, reply_to: "replies", delivery_mode: 1 };
  await broker.callApi("PUT", "schedules/%2F/report", {
    cron: "@yearly",
    queue: "jobs",
    payload: "a\r\nb",
    properties,
  });
  await open("schedules");
  await clickButton(page, "Edit");
  await page.getByLabel("Time zone").fill("Europe/Berlin");
  await confirmDialog(page, "Save");
  const schedule = await broker.callApi("GET", "schedules/%2F/report");
  assert.deepEqual(
    [schedule.timezone, schedule.payload, schedule.properties],
    ["Europe/Berlin", "a\r\nb", properties],
  );
});
