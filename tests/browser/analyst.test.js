// An analyst's questions, in the simulated city.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { PASSWORD, Server, download, inspect, launchBrowser, work } from "./stack.js";

const server = new Server("demo");
const analyst = { username: "analyst" };
const GRANTED = ["police_incidents", "traffic_readings", "traffic.vehicles", "traffic.offences", "traffic.keepers"];
let browser;

before(async () => {
  browser = await launchBrowser();
  await server.start();
  await server.call("PUT", "users/analyst", { roles: ["analyst"], password: PASSWORD });
  await server.until("catalog", ({ items }) => GRANTED.every((name) => items.some((table) => table.name === name)));
  for (const name of [...GRANTED, "public.sensitive_sites"]) await server.call("PUT", `feeds/${name}/grants/analyst`);
  await server.until("feeds", ({ items }) => items.every((feed) => feed.stored > 0));
});

after(() => Promise.all([browser?.close(), server.remove()]));

/** @param {import("playwright-core").Page} page @param {string} sql */
async function run(page, sql) {
  await page.getByRole("textbox", { name: "SQL" }).fill(sql);
  await page.getByLabel("Purpose").fill("the monthly review");
  await page.getByRole("button", { name: "Run" }).click();
}

test("a query is completed as it is typed, and its answer is a table, a chart, a map and a file", async (context) => {
  const page = await work(context, browser, server.url, analyst);
  const [editor, answer] = [page.getByRole("textbox", { name: "SQL" }), page.getByRole("region", { name: "Answer" })];
  const tables = page.getByRole("complementary", { name: "Tables" });
  await tables.getByText("police_incidents").click();
  assert.equal(await tables.getByText("card_transactions").count(), 0);
  await editor.pressSequentially("SELECT * FROM police_in");
  await page.getByRole("option", { name: "police_incidents" }).click();
  assert.equal(await editor.textContent(), "SELECT * FROM police_incidents");
  await editor.press("Control+Enter");
  await page.getByText("Say why you need the data").waitFor();

  await run(page, "SELECT kind, COUNT(*) AS vehicles\nFROM traffic.vehicles\nGROUP BY kind\nORDER BY vehicles DESC");
  await answer.getByRole("cell", { name: "van", exact: true }).waitFor();
  await answer.getByRole("button", { name: "Chart" }).click();
  await answer.locator(".chart canvas").waitFor();
  await inspect(page, "query-chart");
  await page.getByRole("button", { name: "Explain" }).click();
  await page.getByRole("row", { name: /traffic\.vehicles The traffic edge/ }).waitFor();
  await inspect(page, "query-plan");

  await run(
    page,
    "SELECT i.reported_at, i.category, i.address, v.kind, v.is_insured, i.location\n" +
      "FROM police_incidents AS i\nLEFT JOIN traffic.vehicles AS v ON v.plate = i.plate\nORDER BY v.kind, i.reported_at",
  );
  await answer.getByRole("columnheader", { name: "is_insured" }).waitFor();
  await inspect(page, "query-table");
  await answer.getByRole("button", { name: "Map" }).click();
  await answer.locator("canvas").waitFor();
  await inspect(page, "query-map");
  const { features } = JSON.parse((await download(page, "GeoJSON")).text);
  assert.equal(features[0].geometry.type, "Point");
});

test("long integers, markup and formulas stay exact text in an answer and its export", async (context) => {
  const page = await work(context, browser, server.url, analyst);
  await run(page, "SELECT 9007199254740993 AS id, '<b>شارع</b>' AS street, '=1+1' AS note");
  await page.getByRole("columnheader", { name: "street" }).waitFor();
  assert.deepEqual(await page.getByRole("cell").allTextContents(), ["9007199254740993", "<b>شارع</b>", "=1+1"]);
  assert.match((await download(page, "CSV")).text, /9007199254740993,<b>شارع<\/b>,"?'=1\+1/);
});

test("a capped answer says so, a mistake is explained, and a long query is cancelled", async (context) => {
  const page = await work(context, browser, server.url, { ...analyst, refusals: [400] });
  await run(page, "SELECT * FROM traffic.vehicles");
  await page.getByText("Incomplete.").waitFor();
  await page.getByRole("button", { name: "Later rows" }).click();
  await page.getByText("101–200 of 500").waitFor();
  await inspect(page, "query-capped");
  assert.match((await download(page, "CSV")).name, /incomplete/);

  await run(page, "SELECT adress FROM police_incidents");
  await page.getByRole("alert").getByText("adress").waitFor();
  await inspect(page, "query-mistake");

  const copies = [..."abcdefgh"].map((name) => `traffic_readings AS ${name}`);
  const sum = [..."abcdefgh"].map((name) => `${name}.speed_kmh`).join(" + ");
  await run(page, `SELECT MAX(${sum}) FROM ${copies.join(", ")}`);
  await page.getByRole("button", { name: "Cancel" }).click();
  await page.getByText("Cancelled").waitFor();
});

test("a saved query has an address, and SQL reads it as a view", async (context) => {
  const page = await work(context, browser, server.url, analyst);
  await page.getByRole("textbox", { name: "SQL" }).fill("SELECT 6 * 7 AS answer");
  await page.getByRole("button", { name: "Save…" }).click();
  await page.getByRole("dialog").getByLabel("Name").fill("product");
  await inspect(page, "query-save");
  await page.getByRole("dialog").getByRole("button", { name: "Save", exact: true }).click();
  await page.waitForURL("**/query/product");
  await page.reload();
  await page.getByRole("textbox", { name: "SQL" }).getByText("answer").waitFor();
  await run(page, "SELECT answer + 1 FROM views.product");
  await page.getByRole("cell", { name: "43" }).waitFor();
});

test("the catalogue shows a feed's days, and a report is filled at its agency", async (context) => {
  const page = await work(context, browser, `${server.url}/catalog`, analyst);
  await page.getByRole("link", { name: "traffic.keepers" }).waitFor();
  await inspect(page, "catalogue");
  await page.getByRole("link", { name: "police_incidents" }).click();
  await page.locator(".chart canvas").waitFor();
  await inspect(page, "catalogue-feed");

  const sql = "SELECT plate FROM traffic.vehicles ORDER BY plate LIMIT 1";
  const [[plate]] = (await server.call("POST", "query", { sql, purpose: "a test" })).rows;
  await page.getByRole("link", { name: "Reports" }).click();
  const report = page.getByRole("button", { name: "Traffic: A vehicle's record" });
  await report.waitFor();
  await inspect(page, "reports");
  await report.click();
  await page.getByLabel("Plate").fill(plate);
  await page.getByLabel("Purpose").fill("a hit and run");
  await page.getByRole("button", { name: "Ask", exact: true }).click();
  await page.getByRole("cell", { name: plate }).waitFor();
  await inspect(page, "report");
  const { text } = await download(page, "Save to print");
  assert.ok(text.includes(plate) && text.includes("a hit and run"));
});

test("a question that needs approval is answered once the agency gives it, and the agency sees who asked", async (context) => {
  const page = await work(context, browser, server.url, { ...analyst, refusals: [409] });
  await run(page, "SELECT COUNT(*) AS keepers FROM traffic.keepers WHERE plate = 'B 000000'");
  await page.getByRole("alert").getByText("approval").waitFor();
  await inspect(page, "query-waiting");

  const agency = await work(context, browser, `${server.url}/agency`);
  await agency.getByText("B 000000").waitFor();
  await inspect(agency, "approvals");
  await agency.getByRole("button", { name: "Approve" }).click();
  await agency.getByText("Approved by admin").waitFor();
  await page.getByRole("button", { name: "Run" }).click();
  await page.getByRole("columnheader", { name: "keepers" }).waitFor();

  await agency.getByRole("link", { name: "Who asked" }).click();
  await agency.getByRole("row", { name: /analyst traffic\.keepers Query the monthly review/ }).waitFor();
  await inspect(agency, "readers");
});

test("every template is a valid rule", async (context) => {
  const page = await work(context, browser, `${server.url}/new-rule`, analyst);
  await page.getByLabel("On the feed").selectOption({ label: "police_incidents" });
  const templates = (await page.getByLabel("Start from", { exact: true }).locator("option").allTextContents()).slice(1);
  assert.ok(templates.length > 0);
  for (const label of templates) {
    const checking = page.waitForResponse("**/rule-checks");
    await page.getByLabel("Start from", { exact: true }).selectOption({ label });
    const { feeds, mistake } = await (await checking).json();
    assert.deepEqual([label, feeds, mistake ?? null], [label, ["police_incidents"], null]);
  }
});
