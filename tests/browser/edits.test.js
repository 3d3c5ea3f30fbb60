// Two people edit one thing, and neither loses work unseen.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, before, test } from "node:test";

import { Harbour } from "./harbour.js";
import { PASSWORD, inspect, launchBrowser, work } from "./stack.js";

const city = new Harbour();
let browser;

before(async () => {
  browser = await launchBrowser();
  await city.start();
});

after(() => Promise.all([browser?.close(), city.remove()]));

const item = async (collection, name) =>
  (await city.call("GET", collection)).items.find((own) => (own.name ?? own.username) === name);
const rows = async (sql) => (await city.call("POST", "query", { sql, purpose: "a test" })).rows;
const button = (within, name) => within.getByRole("button", { name, exact: true });

test("an older tab's save does not enable a user who has been disabled", async (context) => {
  await city.call("PUT", "users/night", { roles: ["operator"], password: PASSWORD });
  const page = await work(context, browser, `${city.url}/admin`, { refusals: [412] });
  await button(page, "Edit night").click();
  await page.getByLabel("Analyst").check();
  await city.call("PUT", "users/night", { disabled: true });
  await button(page, "Save").click();
  await page.getByRole("row", { name: /Disabled.*Their change stays/ }).waitFor();
  await inspect(page, "conflict-user");
  assert.deepEqual((await item("users", "night")).roles, ["operator"]);

  await button(page, "Save my changes on top").click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
  const { roles, disabled } = await item("users", "night");
  assert.deepEqual([roles.toSorted(), disabled], [["analyst", "operator"], true]);
});

test("a rule's title is saved on top of a colleague's new SQL", async (context) => {
  await city.call("PUT", "rules/smoke", { sql: "SELECT id FROM calls WHERE note = 'smoke'" });
  const page = await work(context, browser, `${city.url}/rules/smoke`, { refusals: [412] });
  await page.getByLabel("Title").fill("Smoke seen");
  const sql = "SELECT id FROM calls WHERE note = 'thick smoke'";
  await city.call("PUT", "rules/smoke", { sql });
  await button(page, "Save").click();
  await page.getByText("Someone has changed the rule smoke").waitFor();
  await inspect(page, "conflict-rule");
  assert.equal(await page.getByLabel("Title").inputValue(), "Smoke seen");
  await button(page, "Save my changes on top").click();
  await page.waitForURL("**/rules");
  const saved = await item("rules", "smoke");
  assert.deepEqual([saved.sql, saved.title], [sql, "Smoke seen"]);
});

test("a query saved under a name in use asks first, and is rolled back after it is deleted", async (context) => {
  await city.call("PUT", "queries/thefts", { sql: "SELECT 1 AS n", shared: true });
  await city.call("PUT", "queries/above", { sql: "SELECT * FROM views.thefts" });
  const page = await work(context, browser, `${city.url}/query`, { refusals: [412] });
  await page.getByRole("textbox", { name: "SQL" }).fill("SELECT 2 AS n");
  await button(page, "Save…").click();
  await page.getByLabel("Name").fill("Thefts");
  await page.getByLabel("Name").press("Enter");
  await page.getByText("There is a query thefts already").waitFor();
  assert.equal((await item("queries", "thefts")).shared, true);
  await button(page, "Replace it").click();
  await page.waitForURL("**/query/thefts");
  await page.getByRole("heading", { name: "thefts" }).waitFor();

  await button(page, "Save…").click();
  await button(page, "Delete thefts").click();
  await page.getByText("These saved queries will stop working: above.").waitFor();
  await button(page, "Delete").click();
  await page.getByText("There is no saved query named").waitFor();
  await button(page, "Save…").click();
  await page
    .getByRole("button", { name: /^Roll back to/ })
    .nth(1)
    .click();
  await inspect(page, "query-history");
  await button(page, "Save").click();
  await city.until("queries", ({ items }) => items.some(({ name, shared }) => name === "thefts" && shared));
  assert.deepEqual(await rows("SELECT * FROM views.above"), [[1]]);
});

test("a token's name that is in use leaves that token working", async (context) => {
  await city.call("PUT", "tokens/job", { roles: ["analyst"], days: 1 });
  const page = await work(context, browser, `${city.url}/account`, { refusals: [412] });
  await page.getByLabel("Name", { exact: true }).fill("job");
  await button(page, "Make a token").click();
  await page.getByText("There is a token job already").waitFor();
  assert.deepEqual((await item("tokens", "job")).roles, ["analyst"]);
});

test("an upload is shown and named first, and its table is rolled back, deleted and brought back", async (context) => {
  const page = await work(context, browser, `${city.url}/zones`);
  const upload = (name, text) =>
    page.getByLabel("Upload GeoJSON or CSV").setInputFiles({ name, mimeType: "text/csv", buffer: Buffer.from(text) });
  await upload("قائمة.csv", "unit\nE1\nE2\n");
  await page.getByText("The new table has 2 rows.").waitFor();
  await page.getByLabel("Its name in SQL").fill("watch");
  await button(page, "Add the table").click();
  await page.getByText("The table watch is saved.").waitFor();

  await upload("watch (1).csv", "unit\nE9\n");
  await page.getByText("There is a table watch already, with 2 rows.").waitFor();
  await inspect(page, "upload");
  await button(page, "Replace the table").click();
  await page.getByText("The table watch is saved.").waitFor();
  await page.reload();
  await button(page, "History of watch").click();
  await button(page, "Roll back").click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
  assert.deepEqual(await rows("SELECT * FROM watch ORDER BY unit"), [["E1"], ["E2"]]);

  await button(page, "Delete watch").click();
  await page.getByText("No rule or saved query reads it.").waitFor();
  await inspect(page, "delete-table");
  await button(page.getByRole("dialog"), "Delete").click();
  await page.getByText("Deleted", { exact: true }).waitFor();
  await button(page, "History of watch").click();
  await button(page, "Roll back").first().click();
  await button(page, "Delete watch").waitFor();
  assert.deepEqual(await rows("SELECT * FROM watch ORDER BY unit"), [["E1"], ["E2"]]);
});

test("a route for a rule that is not there is refused, and a failed message is sent again", async (context) => {
  let status = 410;
  const receiver = createServer((_, response) => response.writeHead(status).end());
  await once(receiver.listen(0, "127.0.0.1"), "listening");
  context.after(() => receiver.close().closeAllConnections());
  const page = await work(context, browser, `${city.url}/notifications`, { refusals: [400] });
  await button(page, "Add a route").click();
  await page.getByLabel("Name").fill("pager");
  await page.getByLabel("URL").fill(`http://127.0.0.1:${receiver.address().port}/`);
  await page.getByLabel("Rules").fill("Flagged");
  await button(page, "Save").click();
  await page.getByText("did you mean flagged?").waitFor();
  await page.getByLabel("Rules").fill("flagged");
  await button(page, "Save").click();
  await page.getByText(/^whsec_/).waitFor();

  await city.send([{ note: "Gas leak", level: "warning" }]);
  await button(page, "Undelivered").click();
  await page.getByRole("dialog").getByRole("cell", { name: /410/ }).waitFor();
  await inspect(page, "undelivered");
  status = 200;
  await button(page, "Resend").click();
  await city.until("notification-routes", ({ items }) => items[0].delivered === 1 && items[0].failed === 0);
});

test("a search finds an alert by its row's words, and says when it has cut the events short", async (context) => {
  await city.call("PUT", "rules/bare", { sql: "SELECT id FROM calls WHERE unit = 'L7'", title: "A ladder is out" });
  await city.until("rules/bare", ({ health }) => health);
  await city.send([...Array(12).fill({ note: "Rue Émile Eddé" }), { unit: "L7", note: "Rue Émile Eddé" }]);
  await city.until("events?purpose=test&text=L7", ({ items }) => items[0]?.alerts);
  const page = await work(context, browser, city.url);
  await page.getByRole("searchbox").fill("Emile Edde");
  await page.getByRole("searchbox").press("Enter");
  const panel = page.getByLabel("Search", { exact: true }).last();
  await button(panel, "Show more").click();
  await panel.locator(".events > li").nth(12).waitFor();
  await panel.getByRole("link", { name: /A ladder is out/ }).waitFor();
  await inspect(page, "search-accents");
});
