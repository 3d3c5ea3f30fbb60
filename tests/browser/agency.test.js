// A new agency joins: an administrator appoints someone, who connects a feed and grants it, and an auditor looks on.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { after, before, test } from "node:test";

import { Harbour } from "./harbour.js";
import { PASSWORD, download, inspect, launchBrowser, work } from "./stack.js";

const city = new Harbour();
const machine = mkdtempSync(path.join(tmpdir(), "citypro-agency-"));
const warden = { username: "warden" };
const SAMPLE = `Rescue ID,Called At,Caller Phone,Skipper,People Aboard,Latitude,Longitude
R-1,2025-03-01 18:30:00,+9613000001,private-one,4,33.90,35.48
R-2,2025-03-01 19:05:00,+9613000002,private-two,2,33.91,35.50
R-3,2025-03-02 06:10:00,03 000 001,private-three,11,33.92,35.49
`;
let browser, edge;

before(async () => {
  browser = await launchBrowser();
  await city.start();
});

after(async () => {
  if (edge?.kill()) await once(edge, "exit");
  rmSync(machine, { recursive: true, force: true });
  await Promise.all([browser?.close(), city.remove()]);
});

test("an administrator adds an agency, and someone to administer it", async (context) => {
  const page = await work(context, browser, `${city.url}/admin/agencies`);
  await page.getByLabel("A new agency's name").fill("coast_guard");
  await page.getByRole("button", { name: "Add an agency" }).click();
  await page.getByRole("rowheader", { name: "Coast guard" }).waitFor();
  await inspect(page, "agencies");

  await page.getByRole("link", { name: "Users" }).click();
  await page.getByRole("button", { name: "Add a user" }).click();
  const form = page.getByRole("dialog");
  await form.getByLabel("Username").fill("warden");
  await form.getByLabel("Agency administrator").check();
  await form.getByLabel("Coast guard").check();
  await form.getByLabel("New password").fill(PASSWORD);
  await inspect(page, "user");
  await form.getByRole("button", { name: "Save" }).click();
  await page.getByRole("row", { name: /warden Agency administrator coast_guard/ }).waitFor();
  await inspect(page, "users");
});

test("an agency goes from a sample file to a live feed, whose private fields stay at home", async (context) => {
  const page = await work(context, browser, city.url, warden);
  await page.getByText("Nothing is waiting").waitFor();
  await page.getByRole("link", { name: "Connect a feed" }).click();
  await page.getByLabel("Drop a sample file").waitFor();
  await inspect(page, "connect-sample");
  await page
    .getByLabel("Drop a sample file")
    .setInputFiles({ name: "rescues.csv", mimeType: "text/csv", buffer: Buffer.from(SAMPLE) });
  await page.getByRole("cell", { name: "private-one" }).waitFor();
  await page.getByLabel("How skipper leaves").selectOption("Never");
  await page.getByLabel("How caller_phone leaves").selectOption("As a phone number's pseudonym");
  await page.getByLabel("Calling code").fill("961");
  await page.getByLabel("How location leaves").selectOption("Only to 500 m");
  await page.getByRole("columnheader", { name: "latitude" }).waitFor({ state: "detached" });
  await page.getByLabel("Times are in").selectOption("Asia/Beirut");
  await page.getByRole("cell", { name: "(a pseudonym)" }).first().waitFor();
  assert.equal(await page.getByRole("cell", { name: "private-one" }).count(), 0);
  await inspect(page, "connect-review");
  await page.getByRole("button", { name: "Register it" }).click();

  await page.getByText("Waiting for the edge").waitFor();
  const command = await page.locator(".copy-box pre").textContent();
  mkdirSync(path.join(machine, "exports"));
  writeFileSync(path.join(machine, "exports/march.csv"), `${SAMPLE}R-4,2025-03-02 07:00:00,,,many,33.9,35.5\n`);
  const env = { ...process.env, PATH: path.dirname(path.resolve(process.env.CITYPRO_BIN)) };
  edge = spawn("/bin/sh", ["-c", `exec ${command}`], { cwd: machine, env, stdio: ["ignore", "ignore", "inherit"] });
  await page.getByText("3 rows accepted, 1 refused, 3 stored.").waitFor();
  await inspect(page, "connect-run");
  await page.getByRole("link", { name: "See its health" }).click();
  await page.getByText(/Refused since its edge started: .*people_aboard/).waitFor();
  await inspect(page, "feed-health");

  await page.goto(`${city.url}/agency/grants`);
  await page.getByLabel("Grant rescues to").fill("admin");
  await page.getByRole("button", { name: "Grant", exact: true }).click();
  const revoke = page.getByRole("button", { name: "Take rescues from admin" });
  await revoke.waitFor();
  await inspect(page, "grants");
  const question = { sql: "SELECT * FROM rescues ORDER BY called_at", purpose: "planning patrols" };
  const { rows } = await city.call("POST", "query", question);
  assert.equal(new Date(rows[0][1]).toISOString(), "2025-03-01T16:30:00.000Z");
  assert.ok(rows[0][2] === rows[2][2] && rows[0][2] !== rows[1][2]);
  assert.doesNotMatch(JSON.stringify(rows), /private-|961300000/);
  await revoke.click();
  await page.getByText("Nobody", { exact: true }).waitFor();
  await assert.rejects(city.call("POST", "query", question), /grant/);
});

test("another's rule runs on the agency's edge only once it approves, and it can revoke the edge", async (context) => {
  const page = await work(context, browser, `${city.url}/agency/grants`, warden);
  await city.call("PUT", "users/analyst", { roles: ["analyst"], password: PASSWORD });
  await page.getByLabel("Grant rescues to").fill("analyst");
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Take rescues from analyst" }).waitFor();
  await city.call("PUT", "rules/crowded", { sql: "SELECT * FROM rescues WHERE people_aboard > 10" }, "analyst");
  await assert.rejects(city.call("GET", "rules/crowded", undefined, "analyst"));
  await page.getByRole("link", { name: "Approvals" }).click();
  await page.getByRole("button", { name: "Approve" }).click();
  await page.getByText("Approved by you").waitFor();
  assert.equal((await city.call("GET", "rules/crowded", undefined, "analyst")).edge, "coast_guard-rescues");

  await page.getByRole("link", { name: "Edges" }).click();
  await page.getByRole("button", { name: "Revoke" }).waitFor();
  await inspect(page, "edges");
  await page.getByRole("button", { name: "Revoke" }).click();
  await page.getByRole("dialog").getByRole("button", { name: "Revoke" }).click();
  await page.getByText("Not enrolled").waitFor();
});

test("an auditor finds who looked and why, and saves the report", async (context) => {
  await city.call("PUT", "users/auditor", { roles: ["auditor"], password: PASSWORD });
  const page = await work(context, browser, city.url, { username: "auditor" });
  await page.getByRole("rowheader", { name: "warden" }).first().waitFor();
  await inspect(page, "audit");
  await page.getByLabel("Action").fill("query");
  await page.getByRole("button", { name: "Filter" }).click();
  await page.getByRole("rowheader", { name: "warden" }).first().waitFor({ state: "detached" });
  await page
    .getByRole("row", { name: /admin Query .*rescues.* planning patrols/ })
    .first()
    .waitFor();

  await page.getByRole("link", { name: "Transparency report" }).click();
  await page.getByRole("cell", { name: "planning patrols" }).waitFor();
  await inspect(page, "audit-report");
  assert.match((await download(page, "Save to publish")).text, /rescues/);
});

test("a token is shown once, works, and stops when it is revoked", async (context) => {
  const page = await work(context, browser, `${city.url}/account`);
  await page.getByLabel("Name", { exact: true }).fill("notebook");
  await page.getByLabel("Analyst").check();
  await page.getByRole("button", { name: "Make a token" }).click();
  const headers = { authorization: `Bearer ${await page.locator(".copy-box pre").textContent()}` };
  const status = async () => (await fetch(`${city.url}/api/v1/catalog`, { headers })).status;
  assert.equal(await status(), 200);
  await page.getByRole("rowheader", { name: "notebook" }).waitFor();
  await inspect(page, "account");
  await page.getByRole("button", { name: "Revoke" }).click();
  await page.getByRole("dialog").getByRole("button", { name: "Revoke" }).click();
  await page.getByRole("rowheader", { name: "notebook" }).waitFor({ state: "detached" });
  assert.equal(await status(), 401);
});
