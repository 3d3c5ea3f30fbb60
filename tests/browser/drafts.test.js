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
  await page.getByLabel("Name", { exact: true }).fill("spare");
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

test("unsaved SQL is set aside when another query is opened", async (context) => {
  for (const name of ["one", "two"]) await city.call("PUT", `queries/${name}`, { sql: `SELECT '${name}' AS n` });
  const page = await work(context, browser, `${city.url}/query`);
  const editor = page.getByRole("textbox", { name: "SQL" });
  const open = async (name) => {
    await page.getByText(`views.${name}`).click();
    await page.locator(`.table-list a[href="/query/${name}"]`).click();
    await page.getByRole("heading", { name }).waitFor();
  };
  await editor.fill("SELECT 333");
  await open("one");
  await editor.getByText("one").waitFor();
  await editor.fill("SELECT 444");
  await open("two");
  await editor.getByText("two").waitFor();
  await inspect(page, "query-set-aside");
  await page.getByRole("link", { name: "Go back to it" }).click();
  await editor.getByText("444").waitFor();
  await page.getByRole("link", { name: "Open it as a new query" }).click();
  await editor.getByText("333").waitFor();
  await page.getByText("Your unsaved edit of one is kept").waitFor();
  assert.doesNotMatch(await stored(page), /333|444/);
});

test("the forms for a user, a group and a route keep what was typed, but no password", async (context) => {
  const page = await work(context, browser, `${city.url}/admin`);
  const dialog = page.getByRole("dialog");
  const reopen = async (name) => {
    await page.keyboard.press("Escape");
    await dialog.waitFor({ state: "detached" });
    await page.getByRole("button", { name }).click();
    await dialog.getByText("Your unsaved changes are back").waitFor();
  };
  await city.addColleague("leaver");
  await page.reload();
  await page.getByRole("button", { name: "Edit leaver" }).click();
  await dialog.getByLabel("Auditor").check();
  await dialog.getByLabel("New password").fill("a secret for the leaver");
  await city.call("PUT", "users/leaver", { disabled: true });
  await page.keyboard.press("Escape");
  await page.getByRole("link", { name: "Groups" }).click();
  await page.getByRole("link", { name: "Users" }).click();
  await reopen("Edit leaver");
  const ticks = ["Auditor", "Disabled"].map((label) => dialog.getByLabel(label).isChecked());
  assert.deepEqual(
    [await Promise.all(ticks), await dialog.getByLabel("New password").inputValue()],
    [[true, true], ""],
  );
  await page.keyboard.press("Escape");

  for (const [link, opener] of [
    ["Notifications", "Add a route"],
    ["Groups", "Add a group"],
  ]) {
    await page.getByRole("link", { name: "Admin", exact: true }).click();
    await page.getByRole("link", { name: link }).click();
    await page.getByRole("button", { name: opener }).click();
    await dialog.getByLabel("Name").fill("nights");
    await reopen(opener);
    assert.equal(await dialog.getByLabel("Name").inputValue(), "nights");
    await page.keyboard.press("Escape");
  }
  await reopen("Add a group");
  await dialog.getByRole("button", { name: "Save" }).click();
  await dialog.waitFor({ state: "detached" });
  await page.getByRole("button", { name: "Add a group" }).click();
  assert.equal(await dialog.getByLabel("Name").inputValue(), "");
});

test("a contract's review outlasts another page, even while the contract is not valid, and is never stored", async (context) => {
  const page = await work(context, browser, `${city.url}/connect`);
  const buffer = Buffer.from("at,phone\n2025-03-01T18:30:00Z,+9613000001\n");
  await page.getByLabel("Drop a sample file").setInputFiles({ name: "rescues.csv", mimeType: "text/csv", buffer });
  await page.getByLabel("How phone leaves").selectOption("As a phone number's pseudonym");
  await page.getByLabel("Feed", { exact: true }).fill("lifeboats");
  await page.getByRole("link", { name: "Feeds", exact: true }).click();
  await page.getByLabel("How phone leaves").waitFor({ state: "detached" });
  await page.goBack();
  await page.getByLabel("Calling code").waitFor();
  assert.equal(await page.getByLabel("Feed", { exact: true }).inputValue(), "lifeboats");
  assert.equal(await stored(page), "[{},{}]");
  await page.getByRole("button", { name: "Start again" }).click();
  await page.getByLabel("Drop a sample file").waitFor();
});
