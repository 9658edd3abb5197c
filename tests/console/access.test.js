// Offering only what the user may do, and keeping the chosen virtual host.

import assert from "node:assert/strict";
import {
  addUser,
  clickButton,
  confirmDialog,
  createTestFunction,
  fillQueue,
  grantPermission,
  rejectMessages,
  waitForValue,
} from "./fixture.js";

const test = createTestFunction();
const getSections = (page) => page.getByRole("navigation").getByRole("link").allTextContents();
const getActions = (page) => page.locator(".heading .button:visible").allTextContents();
const countButtons = (page, name) => page.getByRole("button", { name }).count();

test("a user without a virtual host is told so, until one is granted", async ({ broker, page, open }) => {
  await addUser(broker, "management");
  await open("queues", "ann", "secret");
  await page.getByText("You have no virtual host.").waitFor();
  assert.deepEqual(await getSections(page), ["Overview"]);
  await grantPermission(broker, { read: ".*" });
  await page.getByText("No queues yet.").waitFor();
  assert.deepEqual(await getActions(page), []);
  assert.ok(!(await getSections(page)).includes("Publish"));
  await grantPermission(broker, { configure: ".*", write: ".*" });
  await waitForValue(() => getActions(page), ["New queue"]);
  assert.ok((await getSections(page)).includes("Publish"));
});

test("a page that needs a role names it, and follows a change of roles", async ({ broker, page, open }) => {
  await addUser(broker, "management", {});
  await open("users", "ann", "secret");
  await page.getByText("This page requires the role administrator.").waitFor();
  await broker.callApi("PATCH", "users/ann", { tags: "administrator" });
  await page.getByRole("row", { name: /^guest/ }).waitFor();
  await broker.callApi("PATCH", "users/ann", { tags: "" });
  await page.getByText("no longer has a role").waitFor();
});

test("a queue offers the actions that the permission allows", async ({ broker, page, open, channel }) => {
  await fillQueue(channel, "failed", []);
  await rejectMessages(channel, "jobs", "failed", ["a"]);
  await channel.bindQueue("failed", "amq.direct", "key");
  await addUser(broker, "management", { read: "^failed$" });
  await open("queue?name=failed", "ann", "secret");
  await waitForValue(() => getActions(page), ["Purge"]);
  assert.equal(await countButtons(page, /Redrive|Unbind|Edit/), 0);
  await grantPermission(broker, { configure: "^failed$" });
  await waitForValue(() => getActions(page), ["Pause queue", "Delete queue"]);
  assert.equal(await countButtons(page, "Delete selected"), 0);
  await grantPermission(broker, { write: ".*", read: ".*" });
  await waitForValue(() => countButtons(page, /Redrive all|Unbind/), 2);
});

test("another connection's exclusive queue offers no changes", async ({ page, open, channel }) => {
  await channel.assertQueue("private", { exclusive: true });
  await open("queue?name=private");
  await waitForValue(() => getActions(page), ["Publish a message"]);
});

test("a monitoring user cannot change exchanges or close connections", async ({
  broker,
  page,
  open,
  channel,
}) => {
  await channel.assertExchange("orders", "topic");
  await addUser(broker, "monitoring");
  await open("exchange?name=orders", "ann", "secret");
  await page.getByText("No bindings.").waitFor();
  assert.deepEqual(await getActions(page), []);
  assert.equal(await countButtons(page, "Add binding"), 0);
  await page.getByRole("link", { name: "Connections" }).click();
  await page.locator("tbody a").first().waitFor();
  assert.equal(await countButtons(page, /^Close/), 0);
  await page.locator("tbody a").first().click();
  await page.getByRole("region", { name: "Client" }).waitFor();
  assert.equal(await countButtons(page, /^Close/), 0);
});

test("the chosen virtual host applies to other lists and to forms", async ({ broker, page, open }) => {
  await broker.callApi("PUT", "vhosts/shop");
  await open("queues");
  await page.getByLabel("Virtual host").selectOption("shop");
  await page.getByRole("link", { name: "Exchanges" }).click();
  await clickButton(page, "New exchange");
  await page.getByRole("dialog").getByLabel("Name").fill("orders");
  await confirmDialog(page, "Create");
  await broker.callApi("GET", "exchanges/shop/orders");
  await page.getByRole("link", { name: "Publish", exact: true }).click();
  await page.getByLabel("Body", { exact: true }).waitFor();
  await page.reload();
  assert.equal(await page.getByLabel("Virtual host").inputValue(), "shop");

  await broker.callApi("DELETE", "vhosts/shop");
  await page.reload();
  assert.equal(await page.getByLabel("Virtual host").inputValue(), "/");
});

test("an object that is deleted elsewhere says so and offers no actions", async ({
  broker,
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "jobs", []);
  await channel.assertExchange("orders", "topic");
  await waitForValue(async () => (await broker.callApi("GET", "connections")).length, 1);
  const connection = encodeURIComponent((await broker.callApi("GET", "connections"))[0].name);
  await open();
  for (const [route, path] of [
    ["queue?name=jobs", "queues/%2F/jobs"],
    ["exchange?name=orders", "exchanges/%2F/orders"],
    [`connection?name=${connection}`, `connections/${connection}`],
  ]) {
    await page.goto(`${broker.url}#/${route}`);
    await page.locator(".heading .danger:visible").first().waitFor();
    await broker.callApi("DELETE", path);
    await page.getByText("deleted or closed after you opened it").waitFor();
    assert.deepEqual(await getActions(page), [], route);
  }
});
