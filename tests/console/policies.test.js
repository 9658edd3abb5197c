// Policies and operator policies.

import assert from "node:assert/strict";
import { clickButton, confirmDialog, createTestFunction, fillQueue } from "./fixture.js";

const test = createTestFunction();

test("a policy is created, changed and deleted", async ({ broker, page, open, channel }) => {
  const getDefinition = async () => (await broker.getQueue("logs.web")).effective_policy_definition;
  await fillQueue(channel, "logs.web", []);
  await fillQueue(channel, "jobs", []);
  await open("policies");
  await clickButton(page, "New policy");
  await page.getByLabel("Name", { exact: true }).fill("capped");
  await page.getByLabel("Pattern").fill("^logs\\.");
  await page.getByText("Matches 1 queue: logs.web").waitFor();
  await clickButton(page, "Create");
  await page.getByText("Fill in at least one setting.").waitFor();
  await page.getByLabel("Length limit").fill("100");
  await confirmDialog(page, "Create");
  assert.deepEqual(await getDefinition(), { "max-length": 100 });

  await clickButton(page, "Edit");
  await page.getByLabel("Message TTL").fill("1 min");
  await confirmDialog(page, "Save");
  assert.deepEqual(await getDefinition(), { "max-length": 100, "message-ttl": 60_000 });
  await clickButton(page, "Delete");
  await confirmDialog(page, "Delete");
  assert.deepEqual(await broker.callApi("GET", "policies"), []);
});

test("an edit keeps the keys that have no field", async ({ broker, page, open }) => {
  const policy = {
    pattern: "",
    "apply-to": "all",
    definition: { "ha-mode": "all", "alternate-exchange": "strays" },
  };
  await broker.callApi("PUT", "policies/%2F/imported", policy);
  await open("policies");
  await clickButton(page, "Edit");
  await page.getByLabel("Priority", { exact: true }).fill("2");
  await confirmDialog(page, "Save");
  assert.deepEqual(await broker.callApi("GET", "policies"), [
    { ...policy, vhost: "/", name: "imported", priority: 2 },
  ]);
});

test("an operator policy has only its own keys, and a policymaker cannot change it", async ({
  broker,
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "jobs", [], { "x-max-length": 1000 });
  await open("policies");
  await page.getByRole("link", { name: "See operator policies" }).click();
  await clickButton(page, "New operator policy");
  assert.equal(await page.getByLabel("Dead-letter exchange").count(), 0);
  await page.getByLabel("Name", { exact: true }).fill("cap");
  await page.getByLabel("Pattern").fill(".*");
  await page.getByLabel("Length limit").fill("10");
  await confirmDialog(page, "Create");
  assert.equal((await broker.getQueue("jobs")).effective_arguments["x-max-length"], 10);

  await broker.callApi("PUT", "users/ann", { password: "secret", tags: "policymaker" });
  await broker.callApi("PUT", "permissions/%2F/ann", { configure: "", write: "", read: "" });
  await clickButton(page, "Log out");
  await page.getByLabel("Password").waitFor();
  await open("operator-policies", "ann", "secret");
  await page.getByRole("row", { name: /^cap/ }).waitFor();
  assert.equal(await page.getByRole("button", { name: /New|Edit|Delete/ }).count(), 0);
  await page.getByRole("link", { name: "See policies" }).click();
  await page.getByRole("button", { name: "New policy" }).waitFor();
});
