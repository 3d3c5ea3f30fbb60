// An analyst writes a rule, and draws the zones that it reads.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { Harbour } from "./harbour.js";
import { inspect, launchBrowser, work } from "./stack.js";

const city = new Harbour();
let browser;

before(async () => {
  browser = await launchBrowser();
  await city.start();
  const call = (_, at) => ({
    at: new Date(Date.now() - (30 - at) * 1_200_000),
    lon: 35.47 + at / 1000,
    note: at % 3 ? "smell" : "smoke",
  });
  await city.send(Array.from({ length: 30 }, call));
  await city.until("feeds", ({ items }) => items[0].stored === 30);
});

after(() => Promise.all([browser?.close(), city.remove()]));

test("a rule is checked as it is typed, tried on history, turned on, edited and rolled back", async (context) => {
  const page = await work(context, browser, `${city.url}/rules`);
  await page.getByRole("link", { name: "New rule" }).click();
  const [editor, first] = [
    page.getByRole("textbox", { name: "The rule's SQL" }),
    "SELECT *\nFROM calls\nWHERE note = 'smoke'",
  ];
  await editor.fill("SELECT *\nFROM calls\nWHERE notes = 'smoke'");
  await page.getByRole("alert").getByText("Line 3, column 7").waitFor();
  assert.equal(await page.locator(".cm-lintRange-error").textContent(), "notes");
  await inspect(page, "rule-mistake");

  await editor.fill(first);
  await page.getByText("It is valid.").waitFor();
  await page.getByLabel("Purpose").fill("tuning a rule");
  await page.getByRole("button", { name: "Try it" }).click();
  await page.getByText("It would have raised 10 alerts, from 10 results in 30 rows.").waitFor();
  await page.getByLabel("Name", { exact: true }).fill("smoke");
  await page.getByLabel("Title").fill("Smoke seen by {unit}");
  await inspect(page, "rule-trial");
  await page.getByRole("button", { name: "Turn it on" }).click();
  await page.getByRole("link", { name: "Edit smoke" }).waitFor();
  await city.until("rules/smoke", (rule) => rule.health);
  await city.send([{ note: "smoke", unit: "L4" }]);
  await city.until("alerts", ({ items }) => items[0]?.title === "Smoke seen by L4");

  await page.getByRole("link", { name: "Edit smoke" }).click();
  await page.getByText("1 alert: 1 not resolved").waitFor();
  await editor.fill(first.replace("smoke", "fire"));
  await page.getByRole("button", { name: "Save", exact: true }).click();
  await page.getByRole("article").getByText("'fire'").waitFor();
  await page.getByRole("link", { name: "Edit smoke" }).click();
  await page.getByRole("button", { name: "Roll back to edit 1" }).click();
  await page.getByText("Save to roll back").waitFor();
  await inspect(page, "rule-history");
  await page.getByRole("button", { name: "Save", exact: true }).click();
  await page.getByRole("article").getByText("'smoke'").waitFor();
  assert.equal((await city.call("GET", "rules/smoke")).sql, first);
});

test("an edit that would empty a rule's windows asks first", async (context) => {
  const withheld = new Harbour("withheld.toml");
  context.after(() => withheld.remove());
  await withheld.start();
  const counting = (size) =>
    `SELECT unit, COUNT(*) AS n FROM TUMBLE(calls, at, INTERVAL '${size}' HOUR) GROUP BY unit, window_start, window_end`;
  await withheld.call("PUT", "rules/busy", { sql: counting(1) });
  const page = await work(context, browser, `${withheld.url}/rules/busy`, { refusals: [409] });
  await page.getByText("It is valid.").waitFor();
  await page.getByRole("textbox", { name: "The rule's SQL" }).fill(counting(2));
  await page.getByRole("button", { name: "Save", exact: true }).click();
  const warning = await page.getByRole("dialog").getByText("would lose").textContent();
  assert.doesNotMatch(warning, /reset_state/);
  assert.equal((await withheld.call("GET", "rules/busy")).sql, counting(1));
  await page.getByRole("button", { name: "Save and reset" }).click();
  await page.waitForURL("**/rules");
  assert.equal((await withheld.call("GET", "rules/busy")).sql, counting(2));
  // Before its server goes, or it would log the lost connection.
  await page.close();
});

test("a late call raises an alert that says so, and a rule's card says what it waits for", async (context) => {
  const sql =
    "SELECT unit, COUNT(*) AS n FROM TUMBLE(calls, at, INTERVAL '1' MINUTE) WHERE note = 'late' GROUP BY unit, window_start";
  await city.call("PUT", "rules/stragglers", { sql, title: "Stragglers of {unit}" });
  await city.send([{}]);
  await city.send([{ at: new Date(Date.now() - 1_800_000), note: "late", unit: "L1" }]);
  const page = await work(context, browser, city.url);
  await page
    .getByRole("link", { name: /Stragglers of L1/ })
    .getByText("Raised late")
    .waitFor();
  await inspect(page, "late-alert");

  const still = new Harbour();
  context.after(() => still.remove());
  await still.start();
  await still.call("PUT", "rules/stragglers", { sql });
  await still.until("rules/stragglers", ({ health }) => health);
  await still.send([{ at: new Date(Date.now() - 86_400_000), note: "late" }]);
  const rules = await work(context, browser, `${still.url}/rules`);
  await rules.getByText("for newer rows of calls from the fire edge").waitFor();
  await inspect(rules, "rule-waiting");
  await rules.close();
});

test("a zone is drawn on the map, and a list is uploaded, for SQL to read", async (context) => {
  const page = await work(context, browser, `${city.url}/zones`);
  const map = page.locator('[aria-busy="false"] canvas');
  for (const [x, y] of [
    [300, 120],
    [520, 160],
    [480, 330],
    [280, 290],
  ])
    await map.click({ position: { x, y } });
  await page.getByLabel("then name it").fill("Fuel quay");
  await page.getByRole("button", { name: "Add the zone" }).click();
  await page.getByLabel("Table", { exact: true }).fill("hazards");
  await page.getByRole("button", { name: "Save the table" }).click();
  await page.getByText("The table hazards is saved.").waitFor();
  await page
    .getByLabel("Upload GeoJSON or CSV")
    .setInputFiles({ name: "Crews.csv", mimeType: "text/csv", buffer: Buffer.from("unit,base\nE1,المرفأ\n") });
  await page.getByRole("button", { name: "Add the table" }).click();
  await page.getByText("The table crews is saved.").waitFor();

  await page.reload();
  await page.getByRole("button", { name: "Open hazards" }).click();
  await page.getByRole("button", { name: "Remove Fuel quay" }).waitFor();
  await inspect(page, "zones");
  const { rows } = await city.call("POST", "query", {
    sql: "SELECT name, base, geometry FROM hazards, crews",
    purpose: "a test",
  });
  assert.deepEqual(
    rows.map(([name, base, shape]) => [name, base, shape.coordinates.flat(9).length / 2]),
    [["Fuel quay", "المرفأ", 5]],
  );
});
