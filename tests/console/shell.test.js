// Logging in, users and themes.

import assert from "node:assert/strict";
import {
  BROWSER_NAME,
  clickButton,
  confirmDialog,
  createTestFunction,
  waitForValue,
  fillQueue,
  logIn,
} from "./fixture.js";

const test = createTestFunction();

test("a wrong password is rejected, and a session lasts until logout", async ({ broker, page }) => {
  await page.goto(`${broker.url}#/queues`);
  await logIn(page, "guest", "wrong");
  await page.getByRole("alert").waitFor();
  assert.equal(await page.getByRole("navigation").count(), 0);
  await logIn(page);
  await page.getByRole("heading", { name: "Queues" }).waitFor();
  await page.reload();
  await clickButton(page, "Log out");
  await page.getByLabel("Password").waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});

test("a user is created, granted a virtual host, changed and deleted", async ({ broker, page, open }) => {
  const whoami = (login) => broker.fetch("GET", "whoami", undefined, login);
  await open("users");
  await clickButton(page, "New user");
  await page.getByLabel("Name").fill("guest");
  await page.getByLabel("Password").fill("pâss:wörd");
  await page.getByLabel("monitoring").check();
  await clickButton(page, "Create");
  await page.getByText("exists already").waitFor();
  await page.getByLabel("Name").fill("ops");
  await confirmDialog(page, "Create");
  assert.deepEqual((await (await whoami("ops:pâss:wörd")).json()).tags, ["monitoring"]);

  const row = page.getByRole("row", { name: /^ops/ });
  await clickButton(row, "Grant");
  await page.getByLabel("Write").fill("^jobs$");
  await confirmDialog(page, "Save");
  await clickButton(row, "Grant");
  await clickButton(page, "Save");
  await page.getByText("They have permissions there already.").waitFor();
  await clickButton(page, "Cancel");
  assert.equal((await broker.callApi("GET", "permissions/%2F/ops")).write, "^jobs$");
  await clickButton(row, "Edit");
  await page.getByLabel("policymaker").check();
  await confirmDialog(page, "Save");
  assert.deepEqual((await (await whoami("ops:pâss:wörd")).json()).tags.sort(), ["monitoring", "policymaker"]);
  await clickButton(row, "Revoke");
  await confirmDialog(page, "Revoke");
  await row.getByText("No virtual host").waitFor();
  await clickButton(row, "Delete");
  await confirmDialog(page, "Delete");
  assert.equal((await whoami("ops:pâss:wörd")).status, 401);
});

test("changing one's own password does not end the session", async ({ broker, page, open }) => {
  await open("users");
  await clickButton(page, "Edit");
  await page.getByLabel("New password").fill("better");
  await confirmDialog(page, "Save");
  await page.reload();
  await page.getByRole("row", { name: /^guest/ }).waitFor();
  assert.equal((await broker.fetch("GET", "whoami")).status, 401);
});

test("a restricted user sees only what is permitted, until the user is deleted", async ({
  broker,
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "jobs", ["secret"]);
  await broker.callApi("PUT", "users/zoë", { password: "pâss:wörd", tags: ["management"] });
  await broker.callApi("PUT", "permissions/%2F/zoë", { configure: "", write: "", read: "" });
  await open("", "zoë", "pâss:wörd");
  await page.getByRole("region", { name: "Needs attention" }).getByRole("link", { name: "jobs" }).click();
  await page.getByRole("region", { name: "Messages" }).getByText("the read permission").waitFor();
  assert.equal(await page.getByRole("link", { name: "Users" }).count(), 0);
  await broker.callApi("DELETE", "users/zoë");
  await page.getByLabel("Password").waitFor();
});

const isDark = (page) =>
  page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]) < 128);

test("a chosen theme survives a reload", async ({ page, open }) => {
  await open();
  assert.equal(await isDark(page), false);
  await clickButton(page, "Theme");
  await page.reload();
  await waitForValue(() => isDark(page), true);
});

test(
  "the theme follows the system until one is chosen",
  async ({ page, open }) => {
    await open();
    await page.emulateMedia({ colorScheme: "dark" });
    await waitForValue(() => isDark(page), true);
    await clickButton(page, "Theme");
    await waitForValue(() => isDark(page), false);
  },
  { skip: BROWSER_NAME === "firefox" && "Firefox cannot emulate the system's colour scheme" },
);
