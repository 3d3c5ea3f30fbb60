// Two administrators rename, remove and restore.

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

test("a rename that a colleague has overtaken keeps what was typed, and then goes through", async (context) => {
  const page = await work(context, browser, `${city.url}/feeds/calls`, { refusals: [412] });
  const dialog = page.getByRole("dialog");
  await page.getByRole("button", { name: "Rename calls" }).click();
  await dialog.getByLabel("Name").fill("harbour_calls");
  await city.call("PUT", "feeds/calls/name", { name: "alarms" });
  await dialog.getByRole("button", { name: "Rename" }).click();
  await dialog.getByText("meanwhile").waitFor();
  assert.equal(await dialog.getByLabel("Name").inputValue(), "harbour_calls");
  await inspect(page, "rename");
  await dialog.getByRole("button", { name: "Rename" }).click();
  await page.getByRole("button", { name: "Rename harbour_calls" }).waitFor();
  assert.deepEqual((await city.call("GET", "city")).names, [{ kind: "feed", id: "calls", name: "harbour_calls" }]);
});

test("a feed that a rule reads cannot be removed, and the dialog names the rule", async (context) => {
  const [rule] = (await city.call("GET", "rules")).items;
  const page = await work(context, browser, `${city.url}/feeds/calls`);
  await page.getByRole("button", { name: /^Remove / }).click();
  await page.getByRole("dialog").getByText(rule.name).waitFor();
  assert.ok(await page.getByRole("dialog").getByRole("button", { name: "Remove" }).isDisabled());
});

test("a removal that fails says so, and one that succeeds can be undone from another screen", async (context) => {
  const [{ agency }] = (await city.call("GET", "feeds")).items;
  const contract = "feed = 'tides'\ntime = 'at'\nfields = [{ name = 'at', type = 'timestamp' }]";
  await city.call("POST", "feeds", { agency, contract });
  const colleague = await work(context, browser, `${city.url}/feeds`);
  const page = await work(context, browser, `${city.url}/feeds/tides`, { refusals: [503] });
  const dialog = page.getByRole("dialog");
  const failing = (route) => route.fulfill({ status: 503, json: { error: "the database cannot be reached" } });
  await page.route("**/api/v1/feeds/tides", failing, { times: 1 });
  await page.getByRole("button", { name: "Remove tides" }).click();
  await dialog.getByRole("button", { name: "Remove" }).click();
  await dialog.getByText("cannot be reached").waitFor();
  await dialog.getByRole("button", { name: "Remove" }).click();

  const restore = colleague.getByRole("button", { name: "Restore tides" });
  await restore.waitFor();
  await inspect(colleague, "removed");
  await restore.click();
  await colleague.getByRole("link", { name: "Tides" }).waitFor();
  assert.deepEqual((await city.call("GET", "removed")).items, []);
});
