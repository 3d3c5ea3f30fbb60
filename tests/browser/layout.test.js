// The control room on smaller screens.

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

test("an open panel covers neither the urgent banner nor the map's controls, and the top bar keeps to a line or two", async (context) => {
  const { id } = await city.raise("Smoke");
  await city.raise("Explosion", { level: "critical" });
  const page = await work(context, browser, `${city.url}/alerts/${id}`);
  await page.locator(".timeline").waitFor();
  // A trial click fails if anything else would take it.
  const isInReach = (control) => control.click({ trial: true });
  const banner = page.locator(".urgent").getByRole("link", { name: "Explosion" });

  await page.route("**/v1/city", async (route) => {
    const info = await (await route.fetch()).json();
    await route.fulfill({ json: { ...info, name: "Greater Harbour and Islands", simulated: true } });
  });
  await page.getByText("Simulated").waitFor();
  await page.setViewportSize({ width: 1280, height: 720 });
  const bar = await page
    .locator(".top-bar")
    .evaluate((bar) => [bar.offsetHeight < 60, bar.scrollWidth <= bar.clientWidth]);
  await inspect(page, "width-1280");
  assert.deepEqual(bar, [true, true]);
  await page.unrouteAll({ behavior: "wait" });

  for (const width of [1024, 800]) {
    await page.setViewportSize({ width, height: 768 });
    await inspect(page, `width-${width}`);
    for (const name of ["Zoom in", "Live", "Replay"])
      await isInReach(page.locator(".map-pane").getByRole("button", { name }));
    await isInReach(page.locator(".legend summary"));
    await isInReach(banner);
  }

  await page.setViewportSize({ width: 390, height: 800 });
  await inspect(page, "width-390");
  assert.ok((await page.locator(".top-bar").boundingBox()).height < 100);
  await banner.click();
  await page.getByRole("heading", { name: "Explosion" }).waitFor();

  await page.goto(city.url);
  await page.locator(".legend:not([open])").waitFor();
  await inspect(page, "width-390-room");
  await page.goto(`${city.url}/cluster`);
  await page.waitForFunction(() => document.querySelector("nav [aria-current]")?.getBoundingClientRect().right <= 390);
});
