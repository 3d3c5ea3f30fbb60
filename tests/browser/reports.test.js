// Asking an agency for a report, in the simulated city.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { Server, inspect, launchBrowser, work } from "./stack.js";

const server = new Server("demo");
let browser;

before(async () => {
  browser = await launchBrowser();
  await server.start();
  await server.until("reports", ({ items }) => items.some(({ name }) => name.includes("hospital_capacity")));
});

after(() => Promise.all([browser?.close(), server.remove()]));

test("an emptied field takes its default or is asked for, and asking again keeps the fields", async (context) => {
  const sql = "SELECT location FROM health.wards WHERE free_beds > 0 LIMIT 1";
  const [[{ coordinates }]] = (await server.call("POST", "query", { sql, purpose: "a test" })).rows;
  const place = coordinates.toReversed().join(", ");
  const page = await work(context, browser, `${server.url}/reports`);
  const [dialog, report] = [page.getByRole("dialog"), page.getByRole("button", { name: "Hospital capacity" })];
  const ask = dialog.getByRole("button", { name: "Ask", exact: true });
  await report.click();
  await dialog.getByLabel("Purpose").fill("a bus crash");
  await page.keyboard.press("Escape");
  await dialog.waitFor({ state: "detached" });
  await report.click();
  await dialog.getByLabel("Place").fill(" ");
  await ask.click();
  await dialog.getByText("Fill in “Place”").waitFor();

  await dialog.getByLabel("Place").fill(place);
  await dialog.getByLabel("Within (km)").clear();
  await ask.click();
  await dialog.getByText("Within (km): 5").waitFor();
  await dialog.getByRole("cell").first().waitFor();
  await inspect(page, "report-default");
  await dialog.getByRole("button", { name: "Ask again" }).click();
  const values = ["Place", "Within (km)", "Purpose"].map((label) => dialog.getByLabel(label).inputValue());
  assert.deepEqual(await Promise.all(values), [place, "5", "a bus crash"]);
});

test("a report shows its alert's place with the latitude first, as every page does", async (context) => {
  const route = "alerts?rule=collision_blocking_road";
  await server.until(route, ({ total }) => total > 0);
  const [{ id, place }] = (await server.call("GET", route)).items;
  const page = await work(context, browser, `${server.url}/alerts/${id}`);
  await page.getByRole("button", { name: "Hospital capacity" }).click();
  const shown = await page.getByRole("dialog").getByRole("definition").textContent();
  assert.equal(shown, `${place.lat.toFixed(5)}, ${place.lon.toFixed(5)}`);
});

test("the audit log spells a report's values and a silence's terms in words", async (context) => {
  const { name, parameters } = (await server.call("GET", "reports")).items.find((own) => /hospital_cap/.test(own.name));
  const place = parameters.find(({ type }) => type === "point").name;
  await server.call("POST", `reports/${name}`, { purpose: "a drill", parameters: { [place]: "POINT (35.5 33.9)" } });
  const area = { circle: { centre: { lon: 35.5, lat: 33.9 }, metres: 500 } };
  await server.call("POST", "silences", { area, until: new Date(Date.now() + 60_000), reason: "Road works" });
  const page = await work(context, browser, `${server.url}/audit?actor=admin`);
  await page.getByRole("cell", { name: /Area: Within 500 m of 33.90000, 35.50000.*Reason: Road works/ }).waitFor();
  await page.getByRole("cell", { name: /hospital_capacity · \w+: 33.90000, 35.50000/ }).waitFor();
  assert.doesNotMatch(await page.getByRole("table").innerText(), /[{}`]|POINT/);
  await inspect(page, "audit-words");
});
