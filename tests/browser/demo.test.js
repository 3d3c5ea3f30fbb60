// An operator at work in the simulated city.

import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { after, before, test } from "node:test";

import { Server, inspect, launchBrowser, mapIsDrawn, signIn, visit } from "./stack.js";

const server = new Server("demo");
let browser;

before(async () => {
  browser = await launchBrowser();
  await server.start();
});

after(() => Promise.all([browser?.close(), server.remove()]));

test("an operator signs in, sees a new alert arrive in the list and on the map, and acknowledges it", async () => {
  const { page, faults } = await visit(browser, server.url);
  await page.getByText("Simulated", { exact: true }).waitFor();
  await inspect(page, "sign-in");
  await signIn(page);
  await mapIsDrawn(page);
  const queue = page.getByRole("region", { name: "Alerts" });
  await queue.locator("li a").first().waitFor();

  const known = await queue.locator("li a").evaluateAll((links) => links.map((link) => link.pathname));
  const arrival = await page.waitForFunction((known) => {
    const markers = [...document.querySelectorAll('.marker[data-emphasis="new"]')];
    return markers.map((marker) => marker.pathname).find((href) => !known.includes(href));
  }, known);
  const href = await arrival.jsonValue();
  const [item, marker] = [queue.locator(`a[href^="${href}"]`), page.locator(`.marker[href^="${href}"]`)];
  await item.getByText("New", { exact: true }).waitFor();
  await inspect(page, "control-room");
  await item.click();

  const detail = page.getByRole("complementary", { name: "Alert" });
  assert.equal(await detail.getByRole("heading", { level: 2 }).textContent(), await marker.getAttribute("title"));
  await detail.locator(".timeline li").first().waitFor();
  await inspect(page, "alert");
  await detail.getByRole("button", { name: "Nearby" }).click();
  await detail.getByRole("group", { name: "What is nearby" }).waitFor();
  await inspect(page, "alert-nearby");
  await detail.getByRole("button", { name: "Acknowledge" }).click();
  await detail.getByText("Acknowledged by admin").waitFor();
  await item.waitFor({ state: "detached" });
  await queue.getByRole("button", { name: "In hand 1" }).click();
  await item.waitFor();

  await detail.getByRole("button", { name: "Resolve" }).click();
  await page.getByRole("dialog").getByRole("button", { name: "Real" }).click();
  await detail.getByText("Resolved: real").waitFor();
  await page.keyboard.press("Escape");
  await marker.waitFor({ state: "detached" });
  assert.deepEqual(faults, []);
  await page.close();
});

test("one box finds a zone and a street, and the map is drawn as clusters or heat, on any screen", async () => {
  const { page, faults } = await visit(browser, server.url);
  await signIn(page);
  const results = page.getByRole("complementary", { name: "Search" });
  const search = (words) =>
    page
      .getByRole("searchbox")
      .fill(words)
      .then(() => page.keyboard.press("Enter"));
  await search("street");
  await results.locator("summary", { hasText: "Police incidents" }).first().click();
  await inspect(page, "search");
  await results.getByRole("link", { name: "What is nearby" }).click();
  await page.getByRole("complementary", { name: "Nearby" }).getByText("0 m", { exact: true }).first().waitFor();
  await inspect(page, "nearby");
  await search("old town");
  await results.getByRole("link", { name: "Old Town", exact: true }).click();
  await page.waitForURL(/zone=Old\+Town/);

  for (const [drawing, width, height] of [
    ["Heat", 820, 1180],
    ["Clusters", 2560, 1440],
  ]) {
    await page.setViewportSize({ width, height });
    await page.goto(server.url);
    await page.getByRole("button", { name: drawing }).click();
    await page.locator(".legend label", { hasText: /^Police incidents\d/ }).waitFor();
    await inspect(page, drawing.toLowerCase());
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
  }
  assert.deepEqual(faults, []);
  await page.close();
});

test("an operator asks the traffic agency for a vehicle's record from an alert, with a purpose", async () => {
  const { page, faults } = await visit(browser, `${server.url}/?rule=collision_blocking_road`);
  await signIn(page);
  await page.getByRole("region", { name: "Alerts" }).locator("li a").last().click();
  const [panel, dialog] = [page.getByRole("complementary"), page.getByRole("dialog")];
  await panel.locator(".timeline li").nth(1).waitFor();
  await panel.getByRole("button", { name: "Traffic: A vehicle's record" }).waitFor();
  await inspect(page, "alert-with-reports");
  await panel.getByRole("button", { name: "Traffic: A vehicle's record" }).click();
  const plate = await dialog.getByLabel("Plate").inputValue();
  await dialog.getByLabel("Purpose").fill("tracing the driver");
  await inspect(page, "report-request");
  await dialog.getByRole("button", { name: "Ask" }).click();
  await dialog.getByRole("cell", { name: plate, exact: true }).waitFor();
  await inspect(page, "report");
  const download = page.waitForEvent("download");
  await dialog.getByRole("button", { name: "Save to print" }).click();
  assert.ok((await text(await (await download).createReadStream())).includes(plate));
  assert.ok((await server.call("GET", "audit")).items.some(({ purpose }) => purpose?.includes("tracing the driver")));
  assert.deepEqual(faults, []);
  await page.close();
});

test("every feed of the five agencies is healthy, and every rule is listed", async () => {
  const { page, faults } = await visit(browser, `${server.url}/feeds`);
  await signIn(page);
  await page.getByRole("link", { name: "7 of 7 feeds healthy" }).waitFor();
  assert.equal(await page.getByRole("rowheader").count(), 7);
  await inspect(page, "feeds");

  await page.getByRole("link", { name: "Rules" }).click();
  await page.getByRole("article").filter({ hasText: "Shots fired" }).getByText("At the police edge").waitFor();
  assert.equal(await page.getByRole("article").count(), 9);
  await inspect(page, "rules");
  assert.deepEqual(faults, []);
  await page.close();
});
