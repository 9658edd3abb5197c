// The names of new objects.

import assert from "node:assert/strict";
import { clickButton, confirmDialog, createTestFunction } from "./fixture.js";

const test = createTestFunction();

for (const [route, noun, path, body] of [
  ["queues", "queue", "queues/%2F", { durable: true }],
  ["exchanges", "exchange", "exchanges/%2F", { type: "direct", durable: true }],
  ["users", "user", "users", { password: "secret" }],
  ["vhosts", "virtual host", "vhosts", {}],
])
  test(`a new ${noun}'s name is trimmed, and an existing or blank one is refused`, async ({
    broker,
    page,
    open,
  }) => {
    await broker.callApi("PUT", `${path}/orders`, body);
    await open(route);
    await clickButton(page, `New ${noun}`);
    const dialog = page.getByRole("dialog");
    const nameInput = dialog.getByLabel("Name", { exact: true });
    const refusals = [
      ["orders", "exists already"],
      [" ", "must not be blank"],
      ["orders ", "exists already"],
      ["ord\u200bers", "zero-width"],
    ];
    if (noun === "user") {
      await dialog.getByLabel("Password").fill("other");
      refusals.push(["team:bob", "must not contain a colon"]);
    }
    for (const [name, reason] of refusals) {
      await nameInput.fill(name);
      await clickButton(dialog, "Create");
      await dialog.getByRole("alert").getByText(reason).waitFor();
    }
    await nameInput.fill(" returns ");
    await confirmDialog(page, "Create");
    assert.equal((await broker.callApi("GET", `${path}/returns`)).name, "returns");
  });
