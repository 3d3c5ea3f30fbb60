// Measures the control room under load. scripts/measure-dashboard runs it; docs/dashboard.md has its figures.

import { setTimeout as sleep } from "node:timers/promises";

import { Harbour } from "./harbour.js";
import { Server, launchBrowser, mapIsDrawn, signIn, visit } from "./stack.js";

const [EVENTS, ALERTS, HOURS, BATCH] = [1_000_000, 10_000, 20, 20_000];
/** Targets. They are loose, since the default build is not optimised and the map may be drawn with no GPU. */
const [SLOWEST_QUEUE_MS, LARGEST_REPLY_BYTES, MOST_GROWTH] = [2000, 1 << 20, 1.15];

const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

/** @param {string} name @param {number} value @param {string} unit @param {number} [most] */
function report(name, value, unit, most = Infinity) {
  console.log(
    `${name.padEnd(56)} ${value.toFixed(unit === "MiB" ? 1 : 0).padStart(8)} ${unit}${value > most ? "  MISSED" : ""}`,
  );
  if (value > most) process.exitCode = 1;
}

/** The median of several tries, in milliseconds. */
async function timed(tries, action) {
  const times = [];
  for (let attempt = 0; attempt < tries; attempt += 1) {
    const began = performance.now();
    await action(attempt);
    times.push(performance.now() - began);
  }
  return median(times);
}

/** @param {Harbour} city */
async function fill(city) {
  const start = Date.now() - HOURS * 3_600_000;
  const near = (middle, reach) => middle + (Math.random() + Math.random() - 1) * reach;
  for (let first = 0; first < EVENTS; first += BATCH) {
    const call = (_, offset) => ({
      at: new Date(start + ((first + offset) / EVENTS) * HOURS * 3_600_000),
      note: `Call ${first + offset}`,
      level: offset % (EVENTS / ALERTS) === 0 ? "warning" : null,
      lon: near(35.5, 0.05),
      lat: near(33.89, 0.03),
    });
    await city.send(Array.from({ length: BATCH }, call));
  }
  await city.until("feeds", ({ items }) => items[0].stored === EVENTS);
  await city.until("alerts?limit=1", ({ total }) => total === ALERTS);
}

async function volume(page, city) {
  let largest = 0;
  page.on("requestfinished", async (request) => {
    const sizes = request.url().includes("/api/") && (await request.sizes().catch(() => undefined));
    largest = Math.max(largest, sizes?.responseBodySize ?? 0);
  });
  const queue = page.getByRole("region", { name: "Alerts" });
  const drawn = async (pattern) => {
    await page.locator(".legend .count").getByText(pattern).waitFor();
    await mapIsDrawn(page);
  };
  const opening = async () => {
    await signIn(page);
    await queue.getByRole("button", { name: "Open 10,000" }).waitFor();
    await page.locator(".marker.cluster").first().waitFor();
    await drawn(/^\d\d,\d{3}$/);
  };
  report("Signing in, to the queue and the last hour's map", await timed(1, opening), "ms");
  const wholeDay = async () => {
    await page.getByLabel("Length").selectOption("24 h");
    await drawn("1,000,000");
  };
  report("The map of all the events", await timed(1, wholeDay), "ms");

  const titles = queue.locator(".title");
  const turnPage = async () => {
    const first = await titles.first().textContent();
    await queue.getByRole("button", { name: "Earlier alerts" }).dispatchEvent("click");
    await queue.getByText(first, { exact: true }).waitFor({ state: "detached" });
  };
  report("The next page of the queue", await timed(9, turnPage), "ms", SLOWEST_QUEUE_MS);
  await page.goto(city.url);
  await drawn(/^\d\d,\d{3}$/);
  const arrive = async (attempt) => {
    await city.send([{ note: `News ${attempt}`, level: "warning" }]);
    await queue.getByText(`News ${attempt}`).waitFor();
  };
  report("From posting a row to its alert in the queue", await timed(9, arrive), "ms", SLOWEST_QUEUE_MS);
  const shown = await titles.allTextContents();
  const step = async (attempt) => {
    await page.keyboard.press("j");
    await page.getByRole("heading", { name: shown[attempt] }).waitFor();
  };
  report("From a key to the next alert's panel", await timed(9, step), "ms", SLOWEST_QUEUE_MS);
  report("The largest reply", largest / 1024, "KiB", LARGEST_REPLY_BYTES / 1024);
  report("Elements on the page", await page.locator("*").count(), "");
}

/** Works the demo's queue, and weighs the page once a minute. */
async function memory(page, minutes) {
  const devtools = await page.context().newCDPSession(page);
  const weigh = async () => {
    await devtools.send("HeapProfiler.collectGarbage");
    const { usedSize, backingStorageSize } = await devtools.send("Runtime.getHeapUsage");
    const wasm = await page.evaluate(
      async () => (await (await import("/dashboard.js")).default()).memory.buffer.byteLength,
    );
    const { nodes, jsEventListeners } = await devtools.send("Memory.getDOMCounters");
    const [script, buffers, rust] = [usedSize, backingStorageSize, wasm].map((bytes) => bytes / 2 ** 20);
    console.log(
      `script ${script.toFixed(1)} MiB, buffers ${buffers.toFixed(1)} MiB, wasm ${rust.toFixed(1)} MiB, ${nodes} nodes, ${jsEventListeners} listeners`,
    );
    return script + buffers + rust;
  };
  await signIn(page);
  await mapIsDrawn(page);
  const weights = [];
  for (let minute = 0; minute < minutes; minute += 1) {
    for (const key of ["j", "j", "a", "j", "k", "Escape"]) {
      await page.keyboard.press(key);
      await sleep(10_000);
    }
    weights.push(await weigh());
  }
  const third = Math.ceil(minutes / 3);
  const [early, late] = [median(weights.slice(0, third)), median(weights.slice(-third))];
  report("Memory, in the first third of the run", early, "MiB");
  report("Memory, in the last third", late, "MiB", early * MOST_GROWTH);
}

const [what, minutes = "30"] = process.argv.slice(2);
if (what !== "volume" && what !== "memory") {
  console.error("usage: scripts/measure-dashboard volume | memory [MINUTES]");
  process.exit(2);
}
const [server, browser] = [what === "volume" ? new Harbour() : new Server("demo"), await launchBrowser()];
try {
  await server.start();
  if (what === "volume") await fill(server);
  const { page, faults } = await visit(browser, server.url);
  await (what === "volume" ? volume(page, server) : memory(page, Number(minutes)));
  report("Errors in the console", faults.length, "", 0);
  faults.forEach((fault) => console.error(fault));
} finally {
  await Promise.all([browser.close(), server.remove()]);
}
