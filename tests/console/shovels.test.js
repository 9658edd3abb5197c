// Shovels. Each end is the test's own broker.

import assert from "node:assert/strict";
import { clickButton, confirmDialog, createTestFunction, fillQueue, waitForValue } from "./fixture.js";

const test = createTestFunction();

test("a shovel is created, paused, resumed, restarted and deleted", async ({
  broker,
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "old", ["a", "b"]);
  await fillQueue(channel, "new", []);
  await open("shovels");
  await clickButton(page, "New shovel");
  await page.getByLabel("Name").fill("drain");
  const source = page.getByRole("group", { name: "Source" });
  await source.getByLabel("URI").fill(`amqp://guest:guest@${broker.amqpAddress}`);
  await source.getByLabel("Queue").fill("old");
  const destination = page.getByRole("group", { name: "Destination" });
  await destination.getByLabel("URI").fill(`amqp://guest:guest@${broker.amqpAddress}`);
  await destination.getByLabel("Queue").fill("new");
  await page.getByLabel("Other keys").fill('{"reconect-delay": 1}');
  await clickButton(page, "Create");
  await page.getByRole("dialog").getByRole("alert").getByText("reconect-delay").waitFor();
  await page.getByLabel("Other keys").fill("");
  await confirmDialog(page, "Create");
  await waitForValue(() => broker.peekBodies("new"), ["a", "b"]);

  const row = page.getByRole("row", { name: /^drain/ });
  for (const [action, state] of [
    ["Pause", "Paused"],
    ["Resume", "Running"],
    ["Restart", "Running"],
  ]) {
    await clickButton(row, action);
    await confirmDialog(page, action);
    await row.getByText(state).waitFor();
  }
  await clickButton(row, "Delete");
  await confirmDialog(page, "Delete");
  assert.deepEqual(await broker.callApi("GET", "shovels"), []);
});

test("a failure is shown, and an edit keeps the passwords without displaying them", async ({
  broker,
  page,
  open,
}) => {
  await broker.callApi("PUT", "users/mover", { password: "hunter2" });
  await broker.callApi("PUT", "permissions/%2F/mover", { configure: ".*", write: ".*", read: ".*" });
  const uri = `amqp://mover:hunter2@${broker.amqpAddress}`;
  const value = {
    "src-uri": uri,
    "src-queue": "missing",
    "src-predeclared": true,
    "dest-uri": [uri, uri],
    "dest-exchange": "",
    "dest-exchange-key": "new",
    "ack-mode": "on-publish",
  };
  await broker.callApi("PUT", "parameters/shovel/%2F/drain", { value });
  await open("shovels");
  await page.getByText("Terminated").waitFor();
  await page.locator(".reason").getByText("missing").waitFor();
  await clickButton(page, "Edit");
  await page.getByLabel("Prefetch").fill("10");
  assert.doesNotMatch(await page.content(), /hunter2/);
  await confirmDialog(page, "Save");
  assert.deepEqual((await broker.callApi("GET", "parameters/shovel/%2F/drain")).value, {
    ...value,
    "src-prefetch-count": 10,
  });

  await broker.callApi("PATCH", "users/mover", { tags: "monitoring" });
  await clickButton(page, "Log out");
  await page.getByLabel("Password").waitFor();
  await open("shovels", "mover", "hunter2");
  await page.getByRole("row", { name: /^drain/ }).waitFor();
  assert.equal(await page.getByRole("button", { name: /New shovel|Edit|Delete|Restart/ }).count(), 0);
});
