// No request is awaited for ever, and nothing that has expired is offered.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { Harbour } from "./harbour.js";
import { launchBrowser, work } from "./stack.js";

const city = new Harbour();
let browser;

before(async () => {
  browser = await launchBrowser();
  await city.start();
});

after(() => Promise.all([browser?.close(), city.remove()]));

const button = (page, name) => page.getByRole("button", { name, exact: true });
const hang = (page, pattern) => page.route(pattern, () => {}, { times: 1 });

test("a save that hangs can be stopped, gives up by itself, and keeps what was typed", async (context) => {
  const page = await work(context, browser, `${city.url}/admin/groups`);
  await page.clock.install();
  await button(page, "Add a group").click();
  await page.getByLabel("Name").fill("nights");
  await hang(page, "**/groups/nights");
  await button(page, "Save").click();
  await Promise.all([page.waitForEvent("requestfailed"), button(page, "Stop waiting").click()]);
  await page.getByText("You have stopped waiting. It may have been done even so.").waitFor();

  await hang(page, "**/groups/nights");
  await button(page, "Save").click();
  await button(page, "Stop waiting").waitFor();
  await page.clock.fastForward("01:01");
  await page.getByText("The server has not answered in time").waitFor();
  await button(page, "Save").click();
  await page.getByRole("rowheader", { name: "nights" }).waitFor();
});

test("a plan, an export, a trial and a report that hang can each be cancelled", async (context) => {
  const page = await work(context, browser, `${city.url}/query`);
  const cancel = async (start, pattern) => {
    await hang(page, pattern);
    await button(page, start).click();
    const isEnded = (request) => request.method() === "POST";
    await Promise.all([page.waitForEvent("requestfailed", isEnded), button(page, "Cancel").click()]);
    await button(page, start).click({ trial: true });
  };
  await page.getByRole("textbox", { name: "SQL" }).fill("SELECT 1 AS n");
  await page.getByLabel("Purpose").fill("a test");
  await cancel("Explain", "**/query/explain");
  await button(page, "Run").click();
  await button(page, "CSV").waitFor();
  await cancel("CSV", "**/v1/query");

  await page.goto(`${city.url}/rules/flagged`);
  await page.getByLabel("Purpose").fill("a test");
  await cancel("Try it", "**/trials");

  const report = { name: "beds", title: "Beds", description: "", agency: null, parameters: [], reads: [], terms: [] };
  await page.route("**/v1/reports", (route) => route.fulfill({ json: { items: [report] } }));
  await page.goto(`${city.url}/reports`);
  await button(page, "Beds").click();
  await page.getByLabel("Purpose").fill("a test");
  await cancel("Ask", "**/reports/beds");
});

test("a restored command whose token has expired says so, and offers a new one", async (context) => {
  const page = await work(context, browser, `${city.url}/connect`);
  const expire = async (route) => {
    const invitation = await (await route.fetch()).json();
    await route.fulfill({ json: { ...invitation, expires_at: new Date(Date.now() - 1000) } });
  };
  await page.route("**/v1/edges", expire, { times: 1 });
  const buffer = Buffer.from("id,at\n1,2025-03-01T18:30:00Z\n");
  await page.getByLabel("Drop a sample file").setInputFiles({ name: "hydrants.csv", mimeType: "text/csv", buffer });
  await button(page, "Register it").click();
  await page.getByText("The command's token expired").waitFor();
  await page.reload();
  await page.getByText("The command's token expired").waitFor();
  assert.equal(await page.locator(".copy-box").count(), 0);
  await button(page, "Make a new token").click();
  await page.locator(".copy-box").getByText("--feed hydrants").waitFor();
});
