// The layout and the contrast of every page.

import assert from "node:assert/strict";
import { clickButton, createTestFunction, fillQueue, rejectMessages } from "./fixture.js";
import { findContrastDefects, findLayoutDefects } from "./layout-checks.js";

const test = createTestFunction();
const LONG_NAME = "long".repeat(40);
const VIEWS = [
  { name: "1280 px", width: 1280, fontSize: "", colorScheme: "light" },
  { name: "1280 px, dark", width: 1280, fontSize: "", colorScheme: "dark" },
  { name: "phone", width: 360, fontSize: "", colorScheme: "light" },
  { name: "phone, text at 200%", width: 360, fontSize: "175%", colorScheme: "light" },
];

async function findDefects(page, subject) {
  const defects = [];
  for (const { name, width, ...style } of VIEWS) {
    await page.setViewportSize({ width, height: 800 });
    await page.evaluate((style) => void Object.assign(document.documentElement.style, style), style);
    const viewDefects = [await page.evaluate(findLayoutDefects), await page.evaluate(findContrastDefects)];
    defects.push(...viewDefects.flat().map((defect) => `${subject} (${name}): ${defect}`));
  }
  return defects;
}

test("no text overflows, overlaps or lacks contrast", async ({ broker, page, open, channel }) => {
  await fillQueue(channel, LONG_NAME, ["body".repeat(100)]);
  await channel.bindQueue(LONG_NAME, "amq.topic", LONG_NAME);
  await fillQueue(channel, "failed", []);
  await rejectMessages(channel, "jobs", "failed", ['{"order": 1, "gift": "no"}']);
  await rejectMessages(channel, "emails", "missing", ["held"]);
  await fillQueue(channel, "emails", ["unacked"], (await broker.getQueue("emails")).arguments);
  await channel.consume("emails", () => {});
  await fillQueue(channel, "events", ["a"], { "x-queue-type": "stream" });
  const [connection] = await broker.callApi("GET", "connections");
  await open();
  const sections = await page
    .locator("nav a")
    .evaluateAll((links) => links.map((link) => link.hash.slice("#/".length)));
  const defects = [];
  for (const route of [
    ...sections,
    "operator-policies",
    "exchange?name=amq.topic",
    `connection?${new URLSearchParams({ name: connection.name })}`,
    ...[LONG_NAME, "events", "emails", "failed"].map((name) => `queue?name=${name}`),
  ]) {
    await page.goto(`${broker.url}#/${route}`);
    await page.reload();
    await page.locator(".card:visible").first().waitFor();
    if (route.startsWith("queue?")) await page.locator(".messages summary").first().click();
    defects.push(...(await findDefects(page, route.slice(0, 30) || "overview")));
  }
  await clickButton(page, "Edit settings");
  defects.push(...(await findDefects(page, "settings")));
  assert.deepEqual(defects, []);
});

test("the widest values of tiles do not wrap", async ({ page, open }) => {
  await open();
  await clickButton(page, "Pause");
  await page.locator(".tile").first().waitFor();
  for (const value of ["1,023.9 MiB", "123,456,789", "9 h 59 min"]) {
    await page.locator(".tile .value").evaluateAll((elements, value) => {
      for (const element of elements) element.textContent = value;
    }, value);
    assert.deepEqual(await findDefects(page, value), []);
  }
});
