// The API's own words do not reach operators.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { Harbour } from "./harbour.js";
import { download, launchBrowser, work } from "./stack.js";

const city = new Harbour();
let browser;

before(async () => {
  browser = await launchBrowser();
  await city.start();
});

after(() => Promise.all([browser?.close(), city.remove()]));

test("an alert of the platform's links to its feed, sets names as code, and offers a file in place of a route", async (context) => {
  const alert = await city.raise("A conflict");
  const overridden = `/api/v1/alerts/${alert.id}/overridden`;
  const data = { feed: "calls", reason: "`note` is missing", overridden };
  const page = await work(context, browser, city.url);
  const json = { ...alert, rule: "platform.city_file_conflict", data };
  await page.route(`**/v1/alerts/${alert.id}`, (route) => route.fulfill({ json }));
  await page.route(`**${overridden}`, (route) => route.fulfill({ json: { kind: "table", name: "t", content: "a\n" } }));
  await page.getByRole("region", { name: "Alerts" }).getByRole("link", { name: "A conflict" }).click();
  const panel = page.getByRole("complementary");
  await panel.getByRole("link", { name: "calls" }).waitFor();
  assert.doesNotMatch(await panel.innerText(), /`|\/api\//);
  assert.deepEqual(await download(page, "Save the edit that was replaced"), { name: "t.csv", text: "a\n" });
});
