// Two administrators of an agency withdraw and bring back its overlapping exports.

import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { after, before, test } from "node:test";

import { PASSWORD, Server, inspect, launchBrowser, work } from "./stack.js";

const folder = mkdtempSync(path.join(tmpdir(), "citypro-loads-"));
const city = new Server("up", path.join(folder, "city.toml"));
let browser;

function put(name, text) {
  writeFileSync(path.join(folder, "staged"), text);
  renameSync(path.join(folder, "staged"), path.join(folder, name));
}

const exported = (...ids) => `id,at\n${ids.map((id) => `${id},2025-03-01T10:00:00Z\n`).join("")}`;
const stores = (rows) => city.until("feeds", ({ items }) => items.find(({ name }) => name === "calls").stored === rows);

before(async () => {
  const fields =
    "time = 'at'\nkey = ['id']\nfields = [{ name = 'id', type = 'int' }, { name = 'at', type = 'timestamp' }]";
  const feeds = ["calls", "units"].map((feed) => {
    mkdirSync(path.join(folder, feed));
    put(`${feed}.toml`, `feed = '${feed}'\n${fields}`);
    const source = `source = { type = 'file', path = '${feed}', settle = '0s' }`;
    return `[[feeds]]\nagency = 'fire'\ncontract = '${feed}.toml'\n${source}\n`;
  });
  put("city.toml", feeds.join(""));
  put("calls/february.csv", exported(1, 2, 3));
  browser = await launchBrowser();
  await city.start();
  await stores(3);
  put("calls/march.csv", `${exported(2, 3, 4)}5,never\n`);
  await stores(4);
  await city.call("PUT", "users/chief", {
    roles: ["agency_administrator"],
    agencies: ["fire"],
    password: PASSWORD,
  });
  await city.call("PUT", "users/night", {
    roles: ["operator"],
    password: PASSWORD,
  });
  await city.call("PUT", "feeds/calls/grants/night");
});

after(async () => {
  await Promise.all([browser?.close(), city.remove()]);
  rmSync(folder, { recursive: true });
});

async function open(context, feed, as) {
  const page = await work(context, browser, `${city.url}/feeds/${feed}`, as);
  const card = page.locator("section").filter({ has: page.getByRole("heading", { name: "Loads" }) });
  return { page, card, dialog: page.getByRole("dialog") };
}

test("withdrawing asks first, a colleague who is too late is told, and either can bring the file back", async (context) => {
  const [own, colleague] = [
    await open(context, "calls"),
    await open(context, "calls", { username: "chief", refusals: [409] }),
  ];
  for (const { card } of [own, colleague]) await card.getByRole("button", { name: "Withdraw february.csv" }).click();
  await own.dialog.getByText("as if this file had never come").waitFor();
  await inspect(own.page, "loads-question");
  assert.deepEqual((await city.call("GET", "feeds/calls/loads")).orders, []);

  await own.dialog.getByRole("button", { name: "Withdraw" }).click();
  for (const { page } of [own, colleague]) await page.getByText("other files keep 2 rows").waitFor();
  await stores(3);
  await colleague.dialog.getByRole("button", { name: "Withdraw" }).click();
  await colleague.dialog.getByRole("alert").getByText("has already been withdrawn").waitFor();
  await colleague.dialog.getByRole("button", { name: "Cancel" }).click();
  await own.card.scrollIntoViewIfNeeded();
  await inspect(own.page, "loads");

  await colleague.card.getByRole("button", { name: "Bring back february.csv" }).click();
  await own.card.getByText("february.csv has been read again").waitFor();
  await stores(4);
});

test("a failing request says so and can be tried again, and so does an order that the edge cannot carry out", async (context) => {
  const { page, card } = await open(context, "calls", { refusals: [503] });
  const failure = { status: 503, json: { error: "the database is away" } };
  await page.route("**/load-orders", (route) => route.fulfill(failure), {
    times: 1,
  });
  await card.getByRole("button", { name: "Resend refused rows" }).click();
  await card.getByRole("alert").getByText("database is away").waitFor();
  await card.getByRole("button", { name: "Resend refused rows" }).click();
  await card.getByText("1 still refused").waitFor();
  assert.equal(await card.getByRole("alert").count(), 0);

  rmSync(path.join(folder, "calls/march.csv"));
  await card.getByRole("button", { name: "Reload march.csv" }).click();
  await card.getByRole("row", { name: /Not done.*march.csv has been moved away/ }).waitFor();
  await page.setViewportSize({ width: 390, height: 860 });
  await card.scrollIntoViewIfNeeded();
  await inspect(page, "loads-narrow");
});

test("there is no card for a feed with no loads, nor for someone who is not its agency's administrator", async (context) => {
  const empty = await open(context, "units");
  await empty.page.waitForResponse("**/feeds/units/loads");
  await empty.page.waitForResponse("**/feeds/units/loads");
  const operator = await open(context, "calls", { username: "night" });
  await operator.page.getByRole("heading", { name: "Calls", exact: true }).waitFor();
  await operator.page.waitForResponse("**/api/v1/feeds");
  assert.deepEqual([await empty.card.count(), await operator.card.count()], [0, 0]);
});
