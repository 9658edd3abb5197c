// Sends sample traffic through a broker for a minute, and saves a screenshot of each page in
// `screenshots/`. docs/console.png is a copy of `overview-light.png`.

import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Broker, fillQueue, launchBrowser, logIn, rejectMessages } from "./fixture.js";

const CHART_MS = 62_000;
const TICK_MS = 100;
const VIEWS = {
  light: { colorScheme: "light", width: 1360, height: 1060 },
  dark: { colorScheme: "dark", width: 1360, height: 1060 },
  phone: { colorScheme: "light", width: 390, height: 1500 },
};
const PAGES = {
  overview: { route: "" },
  queues: { route: "queues" },
  queue: { route: "queue?name=billing.failed", prepare: (page) => page.locator("summary").first().click() },
  exchange: { route: "exchange?name=orders", prepare: enterRoutingKey },
  connections: { route: "connections" },
  publish: { route: "publish?exchange=orders" },
  users: { route: "users", prepare: (page) => page.getByRole("button", { name: "New user" }).click() },
};

async function enterRoutingKey(page) {
  await page.getByLabel("Routing key").fill("order.paid.eu");
  await page.getByText("Reaches").waitFor();
}

function buildOrders(count) {
  const order = (id) => ({
    order: 48_210 + id,
    customer: `c_${7300 + id * 37}`,
    total: { amount: 19.5 + id, currency: "EUR" },
    gift: false,
  });
  return Array.from({ length: count }, (_, id) => JSON.stringify(order(id)));
}

async function setUp(channel) {
  await fillQueue(channel, "billing.failed", []);
  await rejectMessages(channel, "billing", "billing.failed", buildOrders(37));
  await rejectMessages(channel, "webhooks", "webhooks.failed", buildOrders(4));
  await fillQueue(channel, "reports.nightly", buildOrders(1284));
  for (const queue of ["shipping", "search.index", "emails", "refunds", "vat.records"])
    await fillQueue(channel, queue, []);
  await channel.assertExchange("orders", "topic");
  await channel.assertExchange("europe", "topic");
  await channel.bindExchange("europe", "orders", "order.*.eu");
  await channel.bindQueue("vat.records", "europe", "*.paid.*");
  const keys = {
    billing: "order.paid.*",
    shipping: "order.packed.*",
    "search.index": "#",
    emails: "order.placed.*",
    refunds: "order.refunded.*",
  };
  for (const [queue, key] of Object.entries(keys)) await channel.bindQueue(queue, "orders", key);
  for (const body of buildOrders(212))
    channel.sendToQueue("emails", Buffer.from(body), { headers: { "x-delay": 3_600_000 } });
}

/** Starts rate-limited consumers and a publisher with a varying rate. Returns a function that stops them. */
async function startTraffic(broker) {
  const workers = [];
  for (const [queue, perTick] of Object.entries({
    billing: 12,
    shipping: 12,
    "search.index": 21,
    emails: 12,
    "vat.records": 12,
  })) {
    const channel = await broker.connect(`${queue}-worker`);
    const unacked = [];
    await channel.prefetch(50);
    await channel.consume(queue, (message) => unacked.push(message));
    workers.push(() => unacked.splice(0, perTick).forEach((message) => channel.ack(message)));
  }
  const shop = await broker.connect("shop");
  const keys = ["order.placed.us", "order.paid.eu", "order.packed.us"];
  let tick = 0;
  const timer = setInterval(() => {
    tick += 1;
    const rate = 20 + 9 * Math.sin(tick / 55) + 4 * Math.sin(tick / 17);
    buildOrders(Math.round(rate)).forEach((body, index) =>
      shop.publish("orders", keys[index % keys.length], Buffer.from(body)),
    );
    workers.forEach((work) => work());
  }, TICK_MS);
  return () => clearInterval(timer);
}

async function takeScreenshots(page, url) {
  for (const [name, { route, prepare }] of Object.entries(PAGES)) {
    await page.goto(`${url}#/${route}`);
    await page.locator(".card:visible").first().waitFor();
    await prepare?.(page);
    for (const [view, { colorScheme, ...size }] of Object.entries(VIEWS)) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize(size);
      await page.screenshot({ path: join(import.meta.dirname, "screenshots", `${name}-${view}.png`) });
    }
  }
}

const broker = new Broker();
const browser = await launchBrowser();
let stopTraffic;
try {
  await broker.start();
  await setUp(await broker.connect("set-up"));
  stopTraffic = await startTraffic(broker);
  const page = await browser.newPage();
  await page.goto(broker.url);
  await logIn(page);
  await sleep(CHART_MS);
  await takeScreenshots(page, broker.url);
} finally {
  stopTraffic?.();
  await browser.close();
  await broker.remove();
}
