// A chart shows the whole answer, or says what it leaves out.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { Harbour } from "./harbour.js";
import { inspect, launchBrowser, work } from "./stack.js";

const city = new Harbour();
let browser;

before(async () => {
  browser = await launchBrowser();
  await city.start();
});

after(() => Promise.all([browser?.close(), city.remove()]));

/** Gives the series in the legend, and each text on the canvas with its left edge. */
async function chart(context, sql) {
  const page = await work(context, browser, `${city.url}/query`);
  await page.getByRole("textbox", { name: "SQL" }).fill(sql);
  await page.getByLabel("Purpose").fill("a review");
  await page.getByRole("button", { name: "Run" }).click();
  await page.evaluate(() => {
    const { fillText } = CanvasRenderingContext2D.prototype;
    globalThis.texts = [];
    CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
      const start = { x: x - this.measureText(text).actualBoundingBoxLeft, y };
      globalThis.texts.push({ text, left: this.getTransform().transformPoint(start).x });
      fillText.call(this, text, x, y);
    };
  });
  await page.getByRole("button", { name: "Chart" }).click();
  await page.waitForFunction(() => globalThis.texts.length > 0);
  await page.locator(".u-legend").scrollIntoViewIfNeeded();
  const series = (await page.locator(".u-legend .u-label").allTextContents()).slice(1);
  return { page, series, texts: await page.evaluate(() => globalThis.texts) };
}

const upTo = (count) => Array.from({ length: count }, (_, at) => at + 1);
const numbers = (name, count) => `(VALUES ${upTo(count).map((number) => `(${number})`)}) AS ${name}s(${name})`;

test("an hour, a district and a count give a series for each district, the seventh too", async (context) => {
  const { page, series } = await chart(
    context,
    `SELECT h, 'District ' || d AS district, 10 * d + h % 5 AS calls FROM ${numbers("h", 24)}, ${numbers("d", 7)} ORDER BY h, d`,
  );
  assert.deepEqual(
    series,
    upTo(7).map((number) => `District ${number}`),
  );
  await page.locator(".u-over").hover({ position: { x: 2, y: 50 } });
  await page.locator(".u-series", { hasText: "District 7" }).getByText("71").waitFor();
  await inspect(page, "chart-districts");
});

test("series that are left out are named", async (context) => {
  const { page, series } = await chart(
    context,
    `SELECT 'Day ' || h AS day, d, d + h AS calls FROM ${numbers("h", 3)}, ${numbers("d", 14)} ORDER BY h, d`,
  );
  assert.equal(series.length, 12);
  await page.getByText("Only the first 12 of 14 series are drawn. Left out: 13, 14.").waitFor();
  await inspect(page, "chart-left-out");
});

test("every bar has its name, and no label is cut off", async (context) => {
  const { page, texts } = await chart(
    context,
    `SELECT 'Neighbourhood number ' || n AS name, n * 125000 AS people FROM ${numbers("n", 40)} ORDER BY n`,
  );
  const drawn = new Set(texts.map(({ text }) => text));
  const wanted = ["5,000,000", ...upTo(40).map((number) => `Neighbourhood number ${number}`)];
  await inspect(page, "chart-names");
  assert.deepEqual(
    wanted.filter((text) => !drawn.has(text)),
    [],
  );
  assert.deepEqual(
    texts.filter(({ left }) => left < 0),
    [],
  );
});
