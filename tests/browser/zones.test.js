// Drawing zones, while a colleague changes the same table.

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

/** A table of one small zone, far from the city. */
function island(name) {
  const ring = JSON.parse("[[20, 10], [20.01, 10], [20.01, 10.01], [20, 10]]");
  const geometry = { type: "Polygon", coordinates: [ring] };
  return { type: "FeatureCollection", features: [{ type: "Feature", properties: { name }, geometry }] };
}

async function draw(page, name) {
  for (const [x, y] of JSON.parse("[[300, 120], [520, 160], [480, 330]]"))
    await page.locator('[aria-busy="false"] canvas').click({ position: { x, y } });
  await page.getByLabel("then name it").fill(name);
  await button(page, "Add the zone").click();
}

test("opening a table moves the map to it, and a colleague's save just after one's own is not overwritten", async (context) => {
  await city.call("PUT", "tables/islands", island("Rock"));
  const page = await work(context, browser, `${city.url}/zones`, { refusals: [412] });
  await button(page, "Open islands").click();
  await button(page, "Remove Rock").waitFor();
  await draw(page, "Reef");
  let sent;
  const followClosely = async (route) => {
    sent = route.request().postDataJSON();
    const response = await route.fetch();
    await city.call("PUT", "tables/islands", island("Theirs"));
    await route.fulfill({ response });
  };
  await page.route("**/tables/islands", followClosely, { times: 1 });
  await button(page, "Save the table").click();
  await page.getByText("The table islands is saved.").waitFor();
  assert.deepEqual(sent.features[1].geometry.coordinates[0][0].map(Math.round), [20, 10]);

  await button(page, "Remove Rock").click();
  await button(page, "Save the table").click();
  await page.getByText("There is a table islands already, with 1 row.").waitFor();
  await button(page, "Replace the table").click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await draw(page, "Shoal");
  await button(page, "Save the table").click();
  await page.getByText("The table islands is saved.").waitFor();
});

test("zones that are not saved outlast another page, and opening a table asks first", async (context) => {
  await city.call("PUT", "tables/atolls", island("Ring"));
  const page = await work(context, browser, `${city.url}/zones`);
  await draw(page, "Fuel quay");
  await page.getByRole("link", { name: "Rules" }).click();
  await page.getByRole("link", { name: "Zones and lists" }).click();
  await page.getByText("Your unsaved changes are back").waitFor();
  await button(page, "Open atolls").click();
  await button(page, "Keep them").click();
  await button(page, "Remove Fuel quay").waitFor();
  await button(page, "Discard them").click();
  await button(page, "Remove Fuel quay").waitFor({ state: "detached" });
  await button(page, "Open atolls").click();
  await button(page, "Remove Ring").waitFor();
});
