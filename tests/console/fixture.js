// The binary on ephemeral ports, and a headless browser that is logged in to its console.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import amqp from "amqplib";
import { chromium, firefox } from "playwright-core";

/** The timeout of every wait. Long enough for a loaded machine; only a failing test reaches it. */
const TIMEOUT_MS = 30_000;
export const BROWSER_NAME = process.env.CONSOLE_BROWSER ?? "chromium";
export const BINARY = resolve(
  process.env.HUTCHMQ_BINARY ?? join(import.meta.dirname, "../../target/debug/hutchmq"),
);

export class Broker {
  directory = mkdtempSync(join(tmpdir(), "hutchmq-console-"));
  #addresses = { http: "127.0.0.1:0" };
  #child;

  /** Starts the broker, or restarts it on the same HTTP port. */
  async start(...flags) {
    const listen = ["--listen", "off", "--amqp-listen", "127.0.0.1:0", "--http-listen", this.#addresses.http];
    this.#child = spawn(BINARY, ["serve", ...listen, ...flags], {
      cwd: this.directory,
      env: {},
      stdio: ["ignore", "ignore", "pipe"],
    });
    await new Promise((ready, fail) => {
      const log = [];
      this.#child
        .on("error", fail)
        .on("close", () => fail(new Error(`the broker stopped:\n${log.join("\n")}`)));
      createInterface(this.#child.stderr).on("line", (line) => {
        log.push(line);
        const [, endpoint, address] = line.match(/listening for (\S+) on (\S+)/) ?? [];
        if (endpoint) this.#addresses[endpoint] = address;
        if (/\bready\b/.test(line)) ready();
      });
    });
  }

  async stop(signal = "SIGTERM") {
    if (this.#child.kill(signal)) await once(this.#child, "exit");
  }

  sendSignal(signal) {
    this.#child.kill(signal);
  }

  async remove() {
    await this.stop("SIGKILL");
    rmSync(this.directory, { recursive: true });
  }

  get amqpAddress() {
    return this.#addresses.amqp;
  }

  get url() {
    return `http://${this.#addresses.http}/`;
  }

  fetch(method, path, body, login = "guest:guest") {
    const headers = {
      Authorization: `Basic ${Buffer.from(login).toString("base64")}`,
      "Content-Type": "application/json",
    };
    return fetch(`${this.url}api/${path}`, { method, headers, body: body && JSON.stringify(body) });
  }

  async callApi(method, path, body) {
    const response = await this.fetch(method, path, body);
    const text = await response.text();
    assert.ok(response.ok, `${method} ${path}: ${response.status} ${text}`);
    return text && JSON.parse(text);
  }

  getQueue(name) {
    return this.callApi("GET", `queues/%2F/${encodeURIComponent(name)}`);
  }

  async peekBodies(queue) {
    const { messages } = await this.callApi("POST", `queues/%2F/${encodeURIComponent(queue)}/peek`, {});
    return messages.map((message) => message.payload);
  }

  /** Opens an AMQP channel on a new connection, which closes when the broker stops. */
  async connect(name = "test") {
    const connection = await amqp.connect(`amqp://${this.#addresses.amqp}`, {
      clientProperties: { connection_name: name },
    });
    connection.on("error", () => {});
    return connection.createConfirmChannel();
  }
}

/** Adds the user `ann` with the password `secret`, and with `permission` in `/` if it is given. */
export async function addUser(broker, tags, permission) {
  await broker.callApi("PUT", "users/ann", { password: "secret", tags });
  if (permission) await grantPermission(broker, permission);
}

/** Sets the permission of `ann` in `/`. A pattern that `permission` omits allows nothing. */
export function grantPermission(broker, permission) {
  return broker.callApi("PUT", "permissions/%2F/ann", { configure: "", write: "", read: "", ...permission });
}

/** Declares `queue` and publishes `bodies` to it. */
export async function fillQueue(channel, queue, bodies, queueArguments) {
  await channel.assertQueue(queue, { arguments: queueArguments });
  for (const body of bodies) channel.sendToQueue(queue, Buffer.from(body), { persistent: true });
  await channel.waitForConfirms();
}

/** Publishes `bodies` to `queue`, which dead-letters to the queue `target`, and rejects them. */
export async function rejectMessages(channel, queue, target, bodies) {
  // With a delivery limit, dead letters are held while their target is missing.
  await fillQueue(channel, queue, bodies, {
    "x-delivery-limit": 5,
    "x-dead-letter-exchange": "",
    "x-dead-letter-routing-key": target,
  });
  for (let remaining = bodies.length; remaining > 0; remaining--)
    channel.reject(await channel.get(queue), false);
}

/** Polls `probe` until it returns `expected`. */
export async function waitForValue(probe, expected) {
  const deadline = Date.now() + TIMEOUT_MS;
  for (;;) {
    const actual = await probe();
    try {
      return assert.deepEqual(actual, expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await sleep(50);
  }
}

/** Returns the path in the environment variable `variable`, or else the first of `names` on the PATH. */
function findExecutable(variable, ...names) {
  const candidates = process.env.PATH.split(delimiter).flatMap((directory) =>
    names.map((name) => join(directory, name)),
  );
  const path = process.env[variable] ?? candidates.find(existsSync);
  assert.ok(path, `put ${names.join(" or ")} on the PATH, or its path in ${variable}`);
  return path;
}

/** Launches the browser that `CONSOLE_BROWSER` selects. */
export function launchBrowser(options) {
  if (BROWSER_NAME === "firefox") {
    // This channel drives an unpatched Firefox over WebDriver BiDi. That needs playwright-core 1.64:
    // later versions require `emulation.setMediaFeaturesOverride`, which Firefox 157 lacks.
    const executablePath = findExecutable("FIREFOX", "firefox-esr", "firefox");
    return firefox.launch({ channel: "moz-firefox", executablePath, ...options });
  }
  assert.equal(
    BROWSER_NAME,
    "chromium",
    `CONSOLE_BROWSER is ${BROWSER_NAME}, but must be chromium or firefox`,
  );
  const executablePath = findExecutable("CHROMIUM", "chromium");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"], ...options });
}

export async function logIn(page, user = "guest", password = "guest") {
  await page.getByLabel("User").fill(user);
  await page.getByLabel("Password").fill(password);
  await page.keyboard.press("Enter");
}

export function clickButton(scope, name) {
  return scope.getByRole("button", { name, exact: true }).click();
}

/** Clicks `verb` in the open dialog, and waits until the dialog closes. */
export async function confirmDialog(page, verb) {
  await clickButton(page.getByRole("dialog"), verb);
  await page.getByRole("dialog").waitFor({ state: "detached" });
}

let browser;

/** Returns a `test` function that starts a new broker, and fails on a script error, CSP violation or cross-origin request. */
export function createTestFunction() {
  const downloadsPath = mkdtempSync(join(tmpdir(), "hutchmq-downloads-"));
  after(async () => {
    await (await browser)?.close();
    rmSync(downloadsPath, { recursive: true });
  });
  // Firefox sends no download event for a blob. A temporary file can be renamed while this reads it.
  const readDownloads = () =>
    readdirSync(downloadsPath).flatMap((file) => {
      try {
        return [readFileSync(join(downloadsPath, file))];
      } catch (error) {
        if (error.code !== "ENOENT") throw error;
        return [];
      }
    });
  return (name, body, options = {}) =>
    test(name, options, async (t) => {
      const broker = new Broker();
      t.after(() => broker.remove());
      await broker.start();
      const context = await (await (browser ??= launchBrowser({ downloadsPath }))).newContext();
      t.after(() => context.close());
      const page = await context.newPage();
      page.setDefaultTimeout(TIMEOUT_MS);

      const errors = [];
      page.on("pageerror", (error) => errors.push(error.message));
      page.on(
        "console",
        (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && errors.push(line.text()),
      );
      page.on(
        "request",
        (request) =>
          new URL(request.url()).origin !== new URL(broker.url).origin && errors.push(request.url()),
      );
      const open = async (route = "", ...login) => {
        await page.goto(`${broker.url}#/${route}`);
        await logIn(page, ...login);
        await page.getByRole("navigation").waitFor();
      };
      await body({ broker, page, open, readDownloads, channel: await broker.connect() });
      assert.deepEqual(errors, []);
    });
}
