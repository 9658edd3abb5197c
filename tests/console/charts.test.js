// The charts, which show the broker's history.

import assert from "node:assert/strict";
import { clickButton, createTestFunction, fillQueue, waitForValue } from "./fixture.js";

const test = createTestFunction();

test("the charts show a backlog that ended before the console was opened", async ({
  broker,
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "jobs", ["a", "b", "c"]);
  const readCompletedSample = async () => {
    const queue = await broker.callApi("GET", "queues/%2F/jobs?lengths_age=5&lengths_incr=5");
    return queue.messages_details.samples[1].sample;
  };
  await waitForValue(readCompletedSample, 3);
  await channel.purgeQueue("jobs");

  const backlog = page.getByRole("region", { name: "Backlog" });
  const rates = page.getByRole("region", { name: "Message rates" });
  await open();
  await backlog.getByRole("img", { name: /peak of 3$/ }).waitFor();
  await page.goto(`${broker.url}#/queue?vhost=%2F&name=jobs`);
  await page.getByRole("heading", { name: "jobs" }).waitFor();
  await backlog.getByRole("img", { name: /peak of 3$/ }).waitFor();
  assert.equal(await backlog.locator(".legend .ready dd").textContent(), "0");
  assert.doesNotMatch(await rates.getByRole("img").getAttribute("aria-label"), /peak of 0\/s$/);
});

test("the selected time range applies to both charts, and to the next page", async ({
  broker,
  page,
  open,
  channel,
}) => {
  await fillQueue(channel, "jobs", ["a"]);
  await open();
  const waitForHourRequest = (path) =>
    page.waitForRequest((request) => request.url().includes(path) && request.url().includes("_age=3600"));
  await Promise.all([
    waitForHourRequest("api/overview"),
    clickButton(page.getByRole("region", { name: "Backlog" }), "1 h"),
  ]);
  await waitForValue(() => page.getByRole("button", { name: "1 h", pressed: true }).count(), 2);
  await Promise.all([
    waitForHourRequest("api/queues/%2F/jobs"),
    page.goto(`${broker.url}#/queue?vhost=%2F&name=jobs`),
  ]);
});
