// Virtual hosts.

import assert from "node:assert/strict";
import { clickButton, confirmDialog, createTestFunction } from "./fixture.js";

const test = createTestFunction();

test("a virtual host is created, changed, limited, protected and deleted", async ({ broker, page, open }) => {
  await open("vhosts");
  await clickButton(page, "New virtual host");
  await page.getByLabel("Name").fill("shop");
  await page.getByLabel("Tags").fill("eu, test");
  await page.getByLabel("Default queue type").selectOption("quorum");
  await confirmDialog(page, "Create");
  const row = page.getByRole("row", { name: /^shop/ });
  await clickButton(row, "Edit");
  await page.getByLabel("Description").fill("Orders");
  await confirmDialog(page, "Save");
  const { description, tags, default_queue_type } = await broker.callApi("GET", "vhosts/shop");
  assert.deepEqual([description, tags, default_queue_type], ["Orders", ["eu", "test"], "quorum"]);

  await clickButton(row, "Limits");
  await page.getByLabel("Queues").fill("1");
  await confirmDialog(page, "Save");
  await row.getByText("max-queues 1").waitFor();
  await broker.callApi("PUT", "queues/shop/first", { durable: true });
  assert.equal((await broker.fetch("PUT", "queues/shop/second", { durable: true })).status, 400);

  await clickButton(row, "Protect");
  await confirmDialog(page, "Protect");
  await row.getByText("Protected").waitFor();
  assert.equal(await row.getByRole("button", { name: "Delete" }).count(), 0);
  await clickButton(row, "Unprotect");
  await confirmDialog(page, "Unprotect");

  await clickButton(row, "Delete");
  const dialog = page.getByRole("dialog");
  await dialog.getByText("its 1 queue").waitFor();
  await page.getByLabel("Type its name").fill("shp");
  await clickButton(dialog, "Delete");
  await dialog.getByRole("alert").waitFor();
  await broker.callApi("GET", "vhosts/shop");
  await page.getByLabel("Type its name").fill("shop");
  await confirmDialog(page, "Delete");
  assert.equal((await broker.fetch("GET", "vhosts/shop")).status, 404);
});

test("only an administrator is offered changes", async ({ broker, page, open }) => {
  await broker.callApi("PUT", "users/ann", { password: "secret", tags: "monitoring" });
  await broker.callApi("PUT", "vhost-limits/%2F/max-queues", { value: 5 });
  await open("vhosts", "ann", "secret");
  await page.getByText("max-queues 5").waitFor();
  assert.equal(await page.getByRole("main").getByRole("button").count(), 0);
});
