// What is on the screen is true now, or says that it may not be.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { newHarbour } from "./harbour.js";
import { inspect, launchBrowser, mapIsDrawn, work } from "./stack.js";

const city = newHarbour();
let browser;

before(async () => {
  browser = await launchBrowser();
  await city.start();
});

after(() => Promise.all([browser?.close(), city.remove()]));

const queueOf = (page) => page.getByRole("region", { name: "Alerts" });
/** As a proxy in between may answer. */
const garble = (route) => route.fulfill({ body: "Down for maintenance" });

test("an alert's rows are asked for again after a failure, and its later ones appear", async (context) => {
  await city.raise("Smoke", { unit: "L1" });
  const page = await work(context, browser, city.urlFor(), { refusals: [503] });
  await page.route("**/evidence*", (route) => route.fulfill({ status: 503 }), { times: 1 });
  await queueOf(page).getByRole("link", { name: "Smoke" }).click();
  const rows = page.locator(".timeline > li");
  await rows.getByText("Smoke").first().waitFor();
  await city.send([{ unit: "L1", note: "Now flames", level: "warning" }]);
  await rows.getByText("Now flames").first().waitFor();
  assert.equal(await rows.count(), 2);
});

test("an arrival is still counted after an alert on show has grown worse", async (context) => {
  await city.raise("Leak", { unit: "L2" });
  const queue = queueOf(await work(context, browser, city.urlFor()));
  await queue.getByRole("link", { name: "Leak" }).hover();
  await city.raise("Newcomer");
  await queue.getByRole("button", { name: "1 new" }).waitFor();
  await city.send([{ unit: "L2", note: "Burst main", level: "critical" }]);
  await queue.getByText("Burst main").waitFor();
  assert.equal(await queue.getByRole("button", { name: "1 new" }).isVisible(), true);
});

test("a request that is never answered brings a warning, and the queue then recovers", async (context) => {
  await city.raise("Before the hang");
  const page = await work(context, browser, city.urlFor());
  const queue = queueOf(page);
  await queue.getByText("Before the hang").waitFor();
  let mend;
  const isMended = new Promise((resolve) => (mend = resolve));
  let requests = 0;
  await page.route(
    /\/alerts\?.*queue=waiting/,
    (route) => (requests += 1) > 1 && isMended.then(() => route.continue()),
  );
  await city.raise("During the hang");
  const warning = queue.getByRole("alert").filter({ hasText: "This queue may be out of date" });
  await warning.waitFor();
  await inspect(page, "queue-stale");
  mend();
  await queue.getByText("During the hang").waitFor();
  await warning.waitFor({ state: "detached" });
});

test("the map is not called live while the core fails to answer", async (context) => {
  const page = await work(context, browser, city.urlFor());
  const live = page.getByRole("button", { name: "Live", exact: true });
  await mapIsDrawn(page);
  await live.waitFor();
  await page.route("**/v1/city", garble);
  await page.getByRole("button", { name: "Out of date" }).waitFor();
  assert.equal(await page.getByText("feeds healthy").isVisible(), false);
  await page.unroute("**/v1/city");
  await live.waitFor();
});

test("the handover is read afresh for printing, with the silences in force, or is not printed", async (context) => {
  const page = await work(context, browser, `${city.urlFor()}/handover`);
  await page.getByText("No silence is in force").waitFor();
  await page.evaluate(() => (globalThis.print = () => (globalThis.printed = document.body.innerText)));
  await city.raise("At the last minute");
  const until = new Date(Date.now() + 3_600_000);
  await city.call("POST", "silences", { rule: "flagged", key: "P1", until, reason: "A pump is being tested" });
  await page.getByRole("button", { name: "Print" }).click();
  const printed = await (await page.waitForFunction(() => globalThis.printed)).jsonValue();
  assert.match(printed, /At the last minute.*Silences in force.*Key P1.*A pump is being tested/s);
  await inspect(page, "handover-silences");

  await page.evaluate(() => delete globalThis.printed);
  await page.route("**/v1/handover", garble);
  await page.getByRole("button", { name: "Print" }).click();
  await page.getByText("was not understood").first().waitFor();
  assert.equal(await page.evaluate(() => globalThis.printed), undefined);
});

test("one bad value in the address drops only its own filter", async (context) => {
  await city.raise("Far east", { lon: 35.53 });
  await city.raise("Far west");
  const queue = queueOf(
    await work(context, browser, `${city.urlFor()}/?severity=dire&zone=East+Quay&minutes=x&zone=No`),
  );
  await queue.getByText("Far east").waitFor();
  assert.deepEqual(await queue.locator(".title").allTextContents(), ["Far east"]);
});

test("a trial's result goes when the SQL changes", async (context) => {
  const page = await work(context, browser, `${city.urlFor()}/new-rule`);
  const editor = page.getByRole("textbox", { name: "The rule's SQL" });
  await editor.fill("SELECT * FROM calls WHERE id = 0");
  await page.getByLabel("Purpose").fill("tuning a rule");
  await page.getByRole("button", { name: "Try it" }).click();
  await page.getByText("It would have raised").waitFor();
  await editor.fill("SELECT * FROM calls");
  await page.getByText("has changed since the trial").waitFor();
  assert.equal(await page.getByText("It would have raised").count(), 0);
});

test("a saved query is named, another's answer does not stay under it, and a missing one is reported", async (context) => {
  await city.call("PUT", "queries/first", { sql: "SELECT 111 AS n" });
  const page = await work(context, browser, `${city.urlFor()}/query/first`);
  const [editor, answer] = [page.getByRole("textbox", { name: "SQL" }), page.getByRole("cell", { name: "222" })];
  await page.getByRole("heading", { name: "first" }).waitFor();
  await editor.fill("SELECT 222 AS n");
  await page.getByText("Edited", { exact: true }).waitFor();
  await page.getByLabel("Purpose").fill("a review");
  await page.getByRole("button", { name: "Run" }).click();
  await answer.waitFor();
  await page.getByRole("button", { name: "Save…" }).click();
  await page.getByRole("dialog").getByLabel("Name").fill("second");
  await page.getByRole("dialog").getByRole("button", { name: "Save", exact: true }).click();
  await page.getByRole("heading", { name: "second" }).waitFor();
  assert.equal(await answer.count(), 1);
  await editor.fill("SELECT 333 AS n");
  await page.getByText("The SQL has changed since this was run").waitFor();
  await editor.blur();
  await inspect(page, "query-edited");

  await page.goBack();
  await page.getByRole("heading", { name: "first" }).waitFor();
  await page.getByText("No answer yet").waitFor();
  await page.goto(`${city.urlFor()}/query/gone`);
  await page.getByRole("alert").getByText("There is no saved query named “gone”").waitFor();
});

test("a list that is answered before the city still shows its times in the city's zone", async (context) => {
  const page = await work(context, browser, `${city.urlFor()}/admin/edges`);
  await page.getByText(/^Since /).waitFor();
  const listed = page.waitForResponse("**/v1/edges");
  await page.route("**/v1/city", (route) => listed.then((reply) => reply.finished()).then(() => route.continue()));
  await page.reload();
  const [{ key_since }] = (await city.call("GET", "edges")).items;
  const local = new Date(key_since).toLocaleTimeString("en-GB", { timeZone: "Asia/Beirut" });
  await page.getByText(new RegExp(`^Since .*${local}`)).waitFor();
});
