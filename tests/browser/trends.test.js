// A feed's page and a rule's, with their figures over time.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { newHarbour } from "./harbour.js";
import { PASSWORD, inspect, launchBrowser, work } from "./stack.js";

const city = newHarbour();
let browser;

before(async () => {
  browser = await launchBrowser();
  await city.start();
  await city.addColleague("night");
});

after(() => Promise.all([browser?.close(), city.remove()]));

const plot = (page, name) => page.getByRole("img", { name }).locator("canvas");

test("a feed's page plots its rate, delay and refusals, and never shows one period's under another's name", async (context) => {
  await city.send([{}, { at: "never" }, { at: new Date(Date.now() - 20_000) }]);
  const sum = (points) => points.reduce((rows, { figures }) => rows + (figures?.received ?? 0), 0);
  await city.until("feeds/calls/trend", ({ points }) => sum(points) === 3);
  const { points } = await city.call("GET", "feeds/calls/trend");
  assert.equal(points[0].figures, null);
  assert.ok(points.some(({ figures }) => figures?.delay_seconds > 0 && figures.delay_seconds < 20));

  const page = await work(context, browser, `${city.urlFor()}/feeds`, { refusals: [503] });
  await page.getByRole("link", { name: "Calls" }).click();
  await page.getByText("Rows per minute. In all 3 rows").waitFor();
  await page.getByText("In all 1 row refused.").waitFor();
  for (const name of ["Rate", "Delay", "Refusals"]) await plot(page, name).waitFor();
  await inspect(page, "feed");

  await page.route(/period=day/, () => {});
  await page.getByRole("button", { name: "1 day" }).click();
  await plot(page, "Rate").waitFor({ state: "detached" });
  await page.route(/period=week/, (route) => route.fulfill({ status: 503 }), { times: 1 });
  await page.getByRole("button", { name: "1 week" }).click();
  await page.getByRole("alert").getByText("The server does not answer").waitFor();
  await page.getByText("Rows per 2 hours. In all 3 rows").waitFor();
});

test("a rule's page counts its alerts, and what a colleague has made of them", async (context) => {
  const [{ id }] = [await city.raise("Smoke"), await city.raise("Flood")];
  const page = await work(context, browser, `${city.urlFor()}/rules`);
  await page.getByRole("link", { name: "Its alerts over time" }).click();
  await page.getByText("In all 2 alerts, 0 of them resolved as false.").waitFor();
  await city.call("POST", `alerts/${id}/resolve`, { outcome: "false" }, "night");
  await page.getByRole("button", { name: "1 hour" }).click();
  await page.getByText("Alerts per minute. In all 2 alerts, 1 of them resolved as false.").waitFor();
  await plot(page, "Alerts over time").waitFor();
  await inspect(page, "rule-alerts");
});

test("a feed's page goes when its grant does", async (context) => {
  await city.call("PUT", "users/guest", { roles: ["operator"], password: PASSWORD });
  await city.call("PUT", "feeds/calls/grants/guest");
  const page = await work(context, browser, `${city.urlFor("guest")}/feeds/calls`, { username: "guest" });
  await plot(page, "Rate").waitFor();
  assert.equal(await page.getByRole("button", { name: "Rename" }).count(), 0);
  await page.route("**/trend*", () => {});
  await city.call("DELETE", "feeds/calls/grants/guest");
  await page.getByText("There is no such feed").waitFor();
});

test("a colleague's renaming of a feed shows on every page, and in the SQL that they write", async (context) => {
  await city.addColleague("scribe", ["operator", "analyst"]);
  const page = await work(context, browser, city.urlFor("scribe"), { username: "scribe" });
  await page.locator(".legend").getByText("Calls").waitFor();
  await city.call("PUT", "feeds/calls/name", { name: "emergencies" });
  await page.locator(".legend").getByText("Emergencies").waitFor();
  await page.getByRole("link", { name: "Rules" }).click();
  await page.getByText("Reads: Emergencies").waitFor();
  await page.goto(`${city.urlFor("scribe")}/feeds/emergencies`);
  await page.getByRole("heading", { name: "Emergencies" }).waitFor();
  await page.getByRole("link", { name: "Query" }).click();
  await page.getByRole("link", { name: "Catalogue" }).click();
  await page.getByRole("link", { name: "emergencies" }).click();
  await page.getByRole("link", { name: "Query it" }).click();
  await page.getByRole("textbox", { name: "SQL" }).getByText("emergencies").waitFor();
  await page.getByLabel("Purpose").fill("a test");
  await page.getByRole("button", { name: "Run" }).click();
  await page.getByRole("columnheader", { name: "unit" }).waitFor();
});
