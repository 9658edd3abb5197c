// Users' permissions, topic permissions and limits.

import assert from "node:assert/strict";
import {
  addUser,
  clickButton,
  confirmDialog,
  createTestFunction,
  fillQueue,
  waitForValue,
} from "./fixture.js";

const test = createTestFunction();

test("a pattern lists the names that it matches", async ({ broker, page, open, channel }) => {
  for (const queue of ["Reports", "reports", "reports.secret"]) await fillQueue(channel, queue, []);
  await addUser(broker, [], {});
  await open("users");
  await clickButton(page.getByRole("row", { name: /^ann/ }), "Change");
  await page.getByLabel("Read").fill("reports");
  await page.getByText("Matches 2 queues: reports, reports.secret").waitFor();
  await page.getByText("For this name only, use ^reports$").waitFor();
  await page.getByLabel("Read").fill("^reports$");
  await page.getByText("Matches 1 queue: reports").waitFor();
  await page.getByLabel("Write").fill("default");
  await page.getByText("Matches 1 exchange: amq.default").waitFor();
  await page.getByLabel("Write").fill("(");
  await page.getByText("missing closing parenthesis").waitFor();
});

test("saving does not restore what was deleted elsewhere", async ({ broker, page, open }) => {
  await addUser(broker, [], {});
  await open("users");
  for (const [button, path, reason] of [
    ["Change", "permissions/%2F/ann", "has no permissions"],
    ["Edit", "users/ann", 'no user named "ann"'],
  ]) {
    await clickButton(page.getByRole("row", { name: /^ann/ }), button);
    await broker.callApi("DELETE", path);
    await clickButton(page, "Save");
    await page.getByRole("dialog").getByRole("alert").getByText(reason).waitFor();
    await clickButton(page, "Cancel");
    assert.equal((await broker.fetch("GET", path)).status, 404);
  }
});

test("a topic permission is added, changed and removed", async ({ broker, page, open }) => {
  const listWritePatterns = async () =>
    (await broker.callApi("GET", "topic-permissions")).map(({ write }) => write);
  await addUser(broker, [], {});
  await open("users");
  const row = page.getByRole("row", { name: /^ann/ });
  await clickButton(row, "Restrict topics");
  await page.getByLabel("Write").fill("^{username}\\.");
  for (const [exchange, reason] of [
    ["amq.topix", "amq.topix"],
    ["amq.direct", "ignores topic permissions"],
  ]) {
    await page.getByLabel("Exchange").fill(exchange);
    await clickButton(page, "Save");
    await page.getByRole("dialog").getByRole("alert").getByText(reason).waitFor();
  }
  await page.getByLabel("Exchange").fill("amq.topic");
  await confirmDialog(page, "Save");
  assert.deepEqual(await listWritePatterns(), ["^{username}\\."]);
  await clickButton(row, "Change topic permission");
  await page.getByLabel("Write").fill("^eu");
  await confirmDialog(page, "Save");
  assert.deepEqual(await listWritePatterns(), ["^eu"]);
  await clickButton(row, "Remove topic permission");
  await confirmDialog(page, "Remove");
  assert.deepEqual(await listWritePatterns(), []);
});

test("a user's limits are set and cleared", async ({ broker, page, open }) => {
  await addUser(broker, [], {});
  await open("users");
  const row = page.getByRole("row", { name: /^ann/ });
  await clickButton(row, "Limits");
  await page.getByLabel("Connections").fill("0");
  await page.getByLabel("Channels").fill("20");
  await confirmDialog(page, "Save");
  await row.getByText("max-channels 20").waitFor();
  await clickButton(row, "Limits");
  await page.getByLabel("Channels").fill("");
  await confirmDialog(page, "Save");
  await waitForValue(async () => (await broker.callApi("GET", "users/ann")).limits, { "max-connections": 0 });
});
