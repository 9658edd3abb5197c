// A login across tabs, and a broker that stops responding.

import assert from "node:assert/strict";
import { clickButton, confirmDialog, createTestFunction, logIn } from "./fixture.js";

const test = createTestFunction();

test("a new tab is logged in, and a logout applies to every tab", async ({ broker, page, open }) => {
  await open();
  const tab = await page.context().newPage();
  await tab.goto(`${broker.url}#/queues`);
  await tab.getByRole("heading", { name: "Queues" }).waitFor();
  assert.equal(await tab.evaluate(() => localStorage.length + document.cookie.length), 0);
  await clickButton(tab, "Log out");
  await tab.getByLabel("Password").waitFor();
  await tab.close();
  await page.getByLabel("Password").waitFor();
});

test("a password that is changed elsewhere is explained", async ({ broker, page, open }) => {
  await open("queues");
  await broker.callApi("PATCH", "users/guest", { password: "better" });
  await page.getByRole("alert").getByText("your password was changed").waitFor();
  await logIn(page, "guest", "better");
  await page.getByRole("heading", { name: "Queues" }).waitFor();
});

test("a frozen broker is noticed before the request timeout, and a dialog survives it", async ({
  broker,
  page,
  open,
}) => {
  await open("queues");
  await page.getByText("No queues yet.").waitFor();
  broker.sendSignal("SIGSTOP");
  const warning = page.getByText("The broker has stopped responding.");
  await warning.waitFor({ timeout: 12_000 });
  await clickButton(page, "New queue");
  await page.getByRole("dialog").getByLabel("Name", { exact: true }).fill("jobs");
  await clickButton(page, "Create");
  await page.getByText("Waiting for the broker…").waitFor();
  broker.sendSignal("SIGCONT");
  await page.getByRole("heading", { name: "jobs" }).waitFor();
  await warning.waitFor({ state: "detached" });
});

test("a dialog that is opened during an outage works after it", async ({ broker, page, open }) => {
  await open("exchanges");
  await broker.stop();
  await page.getByText("Not connected").waitFor();
  await clickButton(page, "New exchange");
  await page.getByRole("dialog").getByLabel("Name").fill("orders");
  await clickButton(page, "Create");
  await page.getByRole("dialog").getByText("does not respond").waitFor();
  await broker.start();
  await confirmDialog(page, "Create");
  await broker.callApi("GET", "exchanges/%2F/orders");
});
