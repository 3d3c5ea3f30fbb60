// The dashboard on a city with no base map, whose data is old and awkward.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";

import { Server, launchBrowser, mapIsDrawn, signIn, visit } from "./stack.js";

const MARKUP = "<img src=x onerror=alert(1)>";
const server = new Server("up", fileURLToPath(new URL("city/city.toml", import.meta.url)));
let browser;

before(async () => {
  browser = await launchBrowser();
  await server.start();
});

after(() => Promise.all([browser?.close(), server.remove()]));

/** @param {import("node:test").TestContext} context */
async function signedIn(context) {
  const { page, faults } = await visit(browser, server.url);
  context.after(() => page.close());
  await signIn(page);
  const queue = page.getByRole("region", { name: "Alerts" });
  await queue.getByRole("button", { name: "Open 2" }).waitFor();
  return { page, faults, queue };
}

/** @param {import("playwright-core").Page} page */
async function statePurpose(page) {
  await page.getByLabel("Purpose").fill("a review of April");
  await page.getByRole("button", { name: "Show", exact: true }).click();
}

test("a wrong password is refused with a reason, and the right one then works", async (context) => {
  const { page } = await visit(browser, server.url);
  context.after(() => page.close());
  await signIn(page, "not the password");
  assert.match(await page.getByRole("alert").textContent(), /password/i);
  await signIn(page);
  await page.getByRole("heading", { name: "Archive" }).waitFor();
  await page.getByRole("button", { name: "Sign out" }).waitFor();
});

test("old data opens on its own dates, and an open alert from before them is still shown", async (context) => {
  const { page, faults, queue } = await signedIn(context);
  await page.getByText("19 Apr 2020, 21:30 – 20 Apr 2020, 21:30").waitFor();
  await statePurpose(page);
  await page.locator(".legend label", { hasText: /^Reports2$/ }).waitFor();
  await queue.getByRole("link", { name: /سرقة دراجة.*2 Apr 2020, 09:15/ }).waitFor();
  await page.getByRole("button", { name: "Zoom out" }).click({ clickCount: 2 });
  await page.getByRole("link", { name: "Urgent: سرقة دراجة", exact: true }).waitFor();
  assert.equal(await queue.getByText("New", { exact: true }).count(), 0);
  assert.deepEqual(faults, []);
});

test("stepping back in time, or to an earlier alert, shows the events of then", async (context) => {
  const { page, faults, queue } = await signedIn(context);
  const eventsShown = (count) => page.locator(".legend label", { hasText: new RegExp(`^Reports${count}$`) }).waitFor();
  await statePurpose(page);
  await eventsShown(2);
  await page.getByRole("button", { name: "Earlier", exact: true }).click();
  await eventsShown(0);
  await page.getByRole("button", { name: "Latest" }).click();
  await eventsShown(2);
  await queue.getByRole("link", { name: /2 Apr 2020/ }).click();
  await page.getByRole("button", { name: "Nearby" }).click();
  await page.getByRole("button", { name: "Show the city as it was then" }).click();
  await page.getByText("1 Apr 2020, 09:15 – 2 Apr 2020, 09:15").waitFor();
  await page.getByText("Layers").click();
  await eventsShown(1);
  assert.deepEqual(faults, []);
});

test("long integers, phone numbers and markup stay exact text, also after a reload", async (context) => {
  const { page, faults, queue } = await signedIn(context);
  await queue.getByRole("link", { name: MARKUP }).click();
  await page.getByRole("heading", { name: MARKUP }).waitFor();
  await page.reload();
  const values = page.getByRole("complementary", { name: "Alert" }).locator(".finding").getByRole("definition");
  await values.first().waitFor();
  const expected = ["9007199254740993", "20 Apr 2020, 21:30:00", "03123456", MARKUP, "33.89000, 35.50000"];
  assert.deepEqual(await values.allTextContents(), expected);
  assert.equal(await page.locator("img").count(), 0);
  assert.deepEqual(faults, []);
});

test("clicking an event on the map shows its fields, unless its feed is hidden", async (context) => {
  const { page, faults } = await signedIn(context);
  const feed = page.locator(".legend label", { hasText: /^Reports2$/ });
  await statePurpose(page);
  await feed.waitFor();
  await mapIsDrawn(page);
  // With no base map, the view is fitted around the day's two events. One has an alert, and the other lies opposite.
  const map = await page.locator(".map").boundingBox();
  const marker = await page.getByRole("link", { name: `Urgent: ${MARKUP}`, exact: true }).boundingBox();
  const x = 2 * map.x + map.width - (marker.x + marker.width / 2);
  const y = 2 * map.y + map.height - 50 - (marker.y + marker.height / 2);

  await page.mouse.click(x, y);
  const card = page.getByRole("complementary", { name: "Nearby" });
  await card.getByRole("definition").getByText("+9613123456").waitFor();
  await card.getByRole("definition").getByText("9007199254740992").waitFor();
  await page.goto(server.url);
  await statePurpose(page);
  await feed.waitFor();
  await feed.click();
  await mapIsDrawn(page);
  await page.mouse.click(x, y);
  await card.getByRole("group").waitFor();
  assert.equal(await card.getByRole("definition").count(), 0);
  assert.deepEqual(faults, []);
});

test("signing out ends the session", async (context) => {
  const { page, faults } = await signedIn(context);
  await mapIsDrawn(page);
  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByLabel("Password").waitFor();
  // A poll may be under way as the session ends.
  assert.deepEqual(
    faults.filter((fault) => !fault.includes("401")),
    [],
  );
  await page.reload();
  await page.getByLabel("Password").waitFor();
});

test("a lost connection is plain to see, and a colleague's action shows once it is back", async (context) => {
  const { page, queue } = await signedIn(context);
  await server.stop();
  const outage = page.getByRole("alert").filter({ hasText: "What you see is as of" });
  await outage.waitFor();
  await server.start();
  await outage.waitFor({ state: "detached" });

  const colleague = await signedIn(context);
  await colleague.queue.getByRole("link", { name: MARKUP }).click();
  await colleague.page.getByRole("button", { name: "Acknowledge", exact: true }).click();
  await queue.getByRole("button", { name: "In hand 1" }).waitFor();
  await queue.getByRole("link", { name: MARKUP }).waitFor({ state: "detached" });
});
