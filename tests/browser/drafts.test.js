// What is typed outlasts the form that it was typed in, but not the sign-in.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { Harbour } from "./harbour.js";
import { PASSWORD, inspect, launchBrowser, signIn, work } from "./stack.js";

const city = new Harbour();
let browser;

before(async () => {
  browser = await launchBrowser();
  await city.start();
  await city.addColleague("night", ["operator", "analyst"]);
});

after(() => Promise.all([browser?.close(), city.remove()]));

const stored = (page) => page.evaluate(() => JSON.stringify([{ ...sessionStorage }, { ...localStorage }]));

test("a note outlasts another tab, another alert and a failed request, and is its writer's alone", async (context) => {
  const [alert] = [await city.raise("Smoke"), await city.raise("Flood")];
  const page = await work(context, browser, `${city.url}/alerts/${alert.id}?tab=history`, { refusals: [503] });
  const [panel, queue] = [page.getByRole("complementary"), page.getByRole("region", { name: "Alerts" })];
  const note = panel.getByLabel("Note");
  const turnTo = async (title) => {
    await queue.getByRole("link", { name: title }).click();
    await panel.getByRole("heading", { name: title }).waitFor();
  };
  await note.fill("Caller is Émile");
  await panel.getByRole("button", { name: "Evidence" }).click();
  await note.waitFor({ state: "detached" });
  await panel.getByRole("button", { name: "Notes and history" }).click();
  assert.equal(await note.inputValue(), "Caller is Émile");
  await turnTo("Flood");
  assert.equal(await note.inputValue(), "");
  await turnTo("Smoke");
  assert.doesNotMatch(await stored(page), /Caller/);

  await page.route("**/comments", (route) => route.fulfill({ status: 503 }), { times: 1 });
  await panel.getByRole("button", { name: "Add note" }).click();
  await panel.getByText("The server does not answer").waitFor();
  await panel.getByRole("button", { name: "Add note" }).click();
  await panel.getByRole("listitem").getByText("Caller is Émile").waitFor();
  await turnTo("Flood");
  await turnTo("Smoke");
  assert.equal(await note.inputValue(), "");

  await note.fill("Not for the next shift");
  await page.getByRole("button", { name: "Sign out" }).click();
  await signIn(page, PASSWORD, "night");
  assert.equal(await note.inputValue(), "");
});

test("a new rule outlasts another feed or template, Back and a reload, until it is saved", async (context) => {
  await city.call("POST", "feeds", {
    agency: "fire",
    contract:
      'feed = "tides"\ntime = "at"\nfields = [{ name = "at", type = "timestamp" }, { name = "gauge", type = "text" }]',
  });
  await city.call("PUT", "feeds/tides/grants/admin");
  const page = await work(context, browser, `${city.url}/rules`);
  const [editor, sql] = [page.getByRole("textbox", { name: "The rule's SQL" }), "SELECT * FROM calls WHERE id = 77"];
  await page.getByRole("link", { name: "New rule" }).click();
  await page.getByLabel("Start from", { exact: true }).selectOption("A row matches");
  await page.getByLabel("On the feed").selectOption("tides");
  await editor.getByText("tides").waitFor();
  await editor.fill(sql);
  await page.getByLabel("Name", { exact: true }).fill("lucky");
  await page.getByLabel("On the feed").selectOption("calls");
  await page.getByRole("button", { name: "Replace it with the template" }).waitFor();
  assert.equal(await editor.textContent(), sql);

  await page.goBack();
  await page.getByRole("link", { name: "New rule" }).click();
  await editor.getByText("77").waitFor();
  await page.reload();
  await editor.getByText("77").waitFor();
  await page.getByText("Your unsaved changes are back.").waitFor();
  await page.getByRole("button", { name: "Turn it on" }).click();
  await page.getByRole("link", { name: "Edit lucky" }).waitFor();
  assert.equal((await city.call("GET", "rules/lucky")).sql, sql);
  await page.getByRole("link", { name: "New rule" }).click();
  assert.equal(await page.getByLabel("Name", { exact: true }).inputValue(), "");
  assert.doesNotMatch(await stored(page), /77/);
});

test("a draft of a rule that has been edited meanwhile says so, and can be discarded", async (context) => {
  const sql = "SELECT * FROM calls WHERE id = 88";
  await city.call("PUT", "rules/shared", { sql, title: "First" });
  const page = await work(context, browser, `${city.url}/rules/shared`);
  await page.getByLabel("Title").fill("Mine");
  await city.call("PUT", "rules/shared", { sql, title: "Theirs" });
  await page.reload();
  await page.getByText("it has been edited since you made them").waitFor();
  assert.equal(await page.getByLabel("Title").inputValue(), "Mine");
  await inspect(page, "rule-draft");
  await page.getByRole("button", { name: "Discard them" }).click();
  assert.equal(await page.getByLabel("Title").inputValue(), "Theirs");
  assert.doesNotMatch(await stored(page), /Mine/);
});

test("an edit of a saved query outlasts a visit to another page", async (context) => {
  await city.call("PUT", "queries/sums", { sql: "SELECT 111" });
  const page = await work(context, browser, `${city.url}/query/sums`);
  const editor = page.getByRole("textbox", { name: "SQL" });
  await editor.getByText("111").waitFor();
  await editor.fill("SELECT 222");
  await page.getByRole("link", { name: "Feeds", exact: true }).click();
  await editor.waitFor({ state: "detached" });
  await page.goBack();
  await page.getByRole("heading", { name: "sums" }).waitFor();
  assert.equal(await editor.textContent(), "SELECT 222");
  await page.getByRole("button", { name: "Discard the edits" }).click();
  await editor.getByText("111").waitFor();
});

test("the commands that enrol an edge outlast a reload, and go at sign-out", async (context) => {
  await city.call("PUT", "users/chief", { roles: ["agency_administrator"], agencies: ["fire"], password: PASSWORD });
  const page = await work(context, browser, `${city.url}/agency/edges`, { username: "chief" });
  const command = page.locator(".copy-box pre");
  await page.getByRole("button", { name: "Add an edge" }).click();
  await page.getByLabel("Name").fill("spare");
  await page.getByRole("button", { name: "Make its token" }).click();
  const enrol = await command.textContent();
  await page.reload();
  assert.equal(await command.textContent(), enrol);

  await page.goto(`${city.url}/connect`);
  const buffer = Buffer.from("id,at\n1,2025-03-01T18:30:00Z\n");
  await page.getByLabel("Drop a sample file").setInputFiles({ name: "hydrants.csv", mimeType: "text/csv", buffer });
  await page.getByRole("button", { name: "Register it" }).click();
  await page.getByLabel("Folder", { exact: true }).fill("nightly");
  const join = await command.textContent();
  await page.reload();
  assert.equal(await command.textContent(), join);
  assert.match(join, /--files 'nightly'/);
  assert.equal(await page.evaluate(() => localStorage.length), 0);

  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByLabel("Username").waitFor();
  assert.equal(await stored(page), "[{},{}]");
  await signIn(page, PASSWORD, "chief");
  await page.getByLabel("Drop a sample file").waitFor();
});
