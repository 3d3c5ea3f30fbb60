// Two operators act on the same alerts.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { newHarbour } from "./harbour.js";
import { inspect, launchBrowser, work } from "./stack.js";

const city = newHarbour();
let browser;

before(async () => {
  browser = await launchBrowser();
  await city.start();
  await city.addColleague("night");
});

after(() => Promise.all([browser?.close(), city.remove()]));

async function open(context, alert, as) {
  const page = await work(context, browser, `${city.urlFor(as?.username)}/alerts/${alert.id}`, as);
  const panel = page.getByRole("complementary");
  await panel.getByRole("heading", { name: alert.title }).waitFor();
  return { page, panel, dialog: page.getByRole("dialog") };
}

const present = ({ id }) => city.call("GET", `alerts/${id}`);
const notes = async ({ id }) =>
  (await city.call("GET", `alerts/${id}/history`)).items.flatMap(({ comment }) => comment ?? []);

test("a note typed after R stays a note, and resolving succeeds on a second try after a colleague acts", async (context) => {
  const alert = await city.raise("Smoke on the pier");
  const { page, panel, dialog } = await open(context, alert, { refusals: [409] });
  const note = "a jogger saw / just a barbecue ?";
  await page.keyboard.type(`r${note}`);
  assert.equal(await dialog.getByLabel("Note").inputValue(), note);
  assert.equal((await present(alert)).status, "open");
  await page.keyboard.press("Escape");
  await dialog.waitFor({ state: "detached" });
  await page.keyboard.press("r");
  assert.equal(await dialog.getByLabel("Note").inputValue(), note);

  const colleague = await open(context, alert, { username: "night" });
  await colleague.panel.getByRole("button", { name: "Acknowledge" }).click();
  await dialog.getByRole("listitem").getByText("Acknowledged by night").waitFor();
  await dialog.getByRole("button", { name: "False" }).click();
  await dialog.getByRole("alert").getByText("Try again if you still mean to").waitFor();
  assert.equal((await present(alert)).status, "acknowledged");
  await inspect(page, "resolve-conflict");
  await dialog.getByRole("button", { name: "False" }).click();
  await dialog.waitFor({ state: "detached" });
  await panel.getByText("Resolved: false").waitFor();
  assert.deepEqual(await notes(alert), [note]);
  await page.keyboard.press("r");
  assert.equal(await dialog.getByLabel("Note").inputValue(), "");
});

test("assigning succeeds on a second try, and a note outlives a colleague's resolving first", async (context) => {
  const alert = await city.raise("Gas leak");
  const { panel, dialog } = await open(context, alert, { refusals: [409] });
  await panel.getByRole("button", { name: "Assign" }).click();
  await dialog.getByLabel("Operator").selectOption("night");
  await city.call("POST", `alerts/${alert.id}/acknowledge`, {}, "night");
  await dialog.getByRole("button", { name: "Assign" }).click();
  await dialog.getByText("It has changed since you looked").waitFor();
  await dialog.getByRole("button", { name: "Assign" }).click();
  await dialog.waitFor({ state: "detached" });
  await panel.getByText("Assigned to night").waitFor();

  await panel.getByRole("button", { name: "Resolve" }).click();
  await dialog.getByLabel("Note").fill("The valve is shut");
  await city.call("POST", `alerts/${alert.id}/resolve`, { outcome: "real" }, "night");
  await dialog.getByText("Resolved as real by night").waitFor();
  await dialog.getByRole("button", { name: "Add the note" }).click();
  await dialog.waitFor({ state: "detached" });
  assert.deepEqual(await notes(alert), ["The valve is shut"]);
});

test("the rest of an incident is listed, and what a colleague has in hand closes only if it is ticked", async (context) => {
  const alerts = [];
  for (const title of ["Alarm", "Sparks", "Fumes", "Embers"]) alerts.push(await city.raise(title));
  alerts.push(await city.raise("Blaze", { level: "critical" }));
  const [alarm, , fumes, embers, blaze] = alerts;
  await city.call("POST", "incidents", { alerts: alerts.map(({ id }) => id) });
  for (const { id } of [blaze, embers]) await city.call("POST", `alerts/${id}/acknowledge`, {}, "night");
  const { page, panel, dialog } = await open(context, alarm);
  await panel.getByRole("button", { name: "Resolve" }).click();
  await dialog.getByLabel("And the rest of incident").check();
  assert.equal(await dialog.getByLabel("Critical · Acknowledged by night · Blaze").isChecked(), false);
  assert.equal(await dialog.getByLabel("Warning · Open · Fumes").isChecked(), true);
  await city.call("POST", `alerts/${fumes.id}/acknowledge`, {}, "night");
  assert.equal(await dialog.getByLabel("Acknowledged by night · Fumes").isChecked(), false);
  await dialog.getByLabel("Embers").check();
  await inspect(page, "resolve-incident");
  await dialog.getByRole("button", { name: "False" }).click();
  await dialog.waitFor({ state: "detached" });
  const outcomes = (await Promise.all(alerts.map(present))).map(({ outcome }) => outcome);
  assert.deepEqual(outcomes, ["false", "false", null, "false", null]);
});

test("an alert of the incident that is taken at the last moment is left alone, and named", async (context) => {
  const [first, second] = [await city.raise("Siren"), await city.raise("Collapse")];
  await city.call("POST", "incidents", { alerts: [first.id, second.id] });
  const { page, panel, dialog } = await open(context, first, { refusals: [409] });
  await page.route(
    `**/${second.id}/resolve`,
    async (route) => {
      await city.call("POST", `alerts/${second.id}/acknowledge`, {}, "night");
      await route.continue();
    },
    { times: 1 },
  );
  await panel.getByRole("button", { name: "Resolve" }).click();
  await dialog.getByLabel("And the rest of incident").check();
  await dialog.getByRole("button", { name: "Real" }).click();
  await dialog.getByText("“Collapse” was left alone").waitFor();
  assert.deepEqual([(await present(first)).status, (await present(second)).status], ["resolved", "acknowledged"]);
  await dialog.getByLabel("Acknowledged by night · Collapse").check();
  await dialog.getByRole("button", { name: "Real" }).click();
  await dialog.waitFor({ state: "detached" });
  assert.equal((await present(second)).status, "resolved");
});

test("a silence of an area holds every key in it", async (context) => {
  const { panel, dialog } = await open(context, await city.raise("Drill", { lon: 35.53 }));
  await panel.getByRole("button", { name: "Silence" }).click();
  assert.equal(await dialog.getByLabel("Only its key").isChecked(), true);
  await dialog.getByLabel("Area").selectOption("Within 500 m of this alert");
  await dialog.getByLabel("Reason").fill("An exercise");
  await dialog.getByRole("button", { name: "Silence" }).click();
  await dialog.waitFor({ state: "detached" });
  const [{ id, terms }] = (await city.call("GET", "silences")).items;
  assert.equal(terms.key, null);
  assert.equal((await city.raise("Another unit", { lon: 35.53 })).silence, id);
});
