// A cluster in the console, opened through a follower.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { BINARY, Broker, clickButton, confirmDialog, launchBrowser, logIn, waitForValue } from "./fixture.js";

async function allocateAddress() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const address = `127.0.0.1:${server.address().port}`;
  await once(server.close(), "close");
  return address;
}

/** Forms a cluster whose first node leads, and logs in to the console of the second. */
async function startCluster(t) {
  const brokers = [new Broker(), new Broker(), new Broker()];
  const addresses = await Promise.all(brokers.map(allocateAddress));
  const secretFile = join(brokers[0].directory, "secret");
  writeFileSync(secretFile, "a secret of at least 16 bytes");
  for (const [index, broker] of brokers.entries()) {
    t.after(() => broker.remove());
    await broker.start(
      `--cluster-listen=${addresses[index]}`,
      `--cluster-peers=${addresses}`,
      `--cluster-secret-file=${secretFile}`,
    );
  }
  await promisify(execFile)(BINARY, ["cluster", "init", addresses[0], "--secret-file", secretFile]);
  const browser = await launchBrowser();
  t.after(() => browser.close());
  const page = await browser.newPage();
  await page.goto(brokers[1].url);
  await logIn(page);
  return { brokers, addresses, page };
}

test("the overview lists each member, and marks one that has stopped", async (t) => {
  const { brokers, addresses, page } = await startCluster(t);
  const card = page.getByRole("region", { name: "Cluster" });
  await card.getByText("3 of 3 voters reachable").waitFor();
  await waitForValue(() => card.getByRole("cell", { name: "Leader" }).count(), 1);
  await brokers[2].stop("SIGKILL");
  await card.getByText("2 of 3 voters reachable").waitFor();
  await card.getByRole("row").filter({ hasText: addresses[2] }).getByText("unreachable").waitFor();
});

test("the cluster page moves the leadership and removes a member", async (t) => {
  const { brokers, addresses, page } = await startCluster(t);
  await page.getByRole("link", { name: "Cluster" }).click();
  await page.getByRole("region", { name: "This node" }).waitFor();
  const getRow = (address) => page.getByRole("row").filter({ hasText: address });
  await clickButton(getRow(addresses[2]), "Make leader");
  await confirmDialog(page, "Make leader");
  assert.equal((await brokers[1].callApi("GET", "cluster")).leader, addresses[2]);

  await getRow(addresses[0]).getByRole("button", { name: "Make leader" }).waitFor();
  await clickButton(getRow(addresses[0]), "Remove");
  await confirmDialog(page, "Remove");
  await page.getByText("2 of 2 voters reachable").waitFor();
  await brokers[2].stop("SIGKILL");
  await page.getByText("None: no message is confirmed").waitFor();
});
