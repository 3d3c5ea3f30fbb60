// An agency decides, an auditor checks, and what a user is no longer granted leaves their screen.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";

import { Harbour } from "./harbour.js";
import { PASSWORD, inspect, launchBrowser, signIn, work } from "./stack.js";

const city = new Harbour();
const CALLS = readFileSync(new URL("harbour/calls.toml", import.meta.url), "utf8");
let browser;

before(async () => {
  browser = await launchBrowser();
  await city.start();
  await city.send([{ note: "Smoke at the quay", level: "warning" }]);
  await city.until("feeds", ({ items }) => items[0].stored === 1);
  for (const role of ["analyst", "operator", "auditor"]) {
    await city.call("PUT", `users/${role}`, { roles: [role], password: PASSWORD });
    await city.call("PUT", `feeds/calls/grants/${role}`);
  }
});

after(() => Promise.all([browser?.close(), city.remove()]));

test("a double click decides one card, and the author follows and withdraws the other", async (context) => {
  for (const [name, least] of [
    ["first", 10],
    ["second", 20],
  ]) {
    await city.call("PUT", `rules/${name}`, { sql: `SELECT id, unit FROM calls WHERE id > ${least}` }, "analyst");
  }
  const page = await work(context, browser, `${city.url}/agency`);
  await page.getByRole("button", { name: "Approve" }).first().dblclick({ delay: 150 });
  await page.getByText("Approved by you").waitFor();
  await inspect(page, "approvals");
  assert.equal((await city.call("GET", "approvals")).items.length, 1);

  const own = await work(context, browser, `${city.url}/rules`, { username: "analyst" });
  await own.getByText("Approved by admin").waitFor();
  await inspect(own, "own-requests");
  await own.getByRole("button", { name: "Withdraw" }).click();
  await own.getByText("Withdrawn").waitFor();
  await page.getByText("It no longer waits").waitFor();
});

test("a card shows all that a contract changes, asks again before it destroys, and then shows the edge's mismatch", async (context) => {
  const contract = `retention = "30d"\n${CALLS.replace(/\]\s*$/, '{ name = "caller", type = "text" }]')}`;
  await city.call("POST", "feeds", { agency: "fire", contract }, "analyst");
  const page = await work(context, browser, `${city.url}/agency`);
  await page.getByText("The new field caller leaves the agency").waitFor();
  await page.getByRole("button", { name: "Approve", exact: true }).click();
  await page.getByRole("dialog").getByText("Every stored row that is older is deleted").waitFor();
  await inspect(page, "approve-destroying");
  assert.equal((await city.call("GET", "feeds")).items[0].contract_version, 1);
  await page.getByRole("button", { name: "Approve and destroy" }).click();
  await page.locator(".copy-box").getByText("citypro edge accept calls").waitFor();
  await inspect(page, "mismatch");
});

test("a purpose ends with its search, and an alert's panel empties when its grant goes", async (context) => {
  const page = await work(context, browser, `${city.url}/search?find=quay`, { username: "operator" });
  const panel = page.getByRole("complementary");
  await panel.getByLabel("Purpose").fill("case 7");
  await page.keyboard.press("Enter");
  await panel.getByText("Purpose: case 7").waitFor();
  await city.until("audit?actor=operator&text=case 7", ({ items }) => items.length === 1);
  await page.getByRole("searchbox").fill("smoke");
  await page.keyboard.press("Enter");
  await panel.getByRole("heading", { name: "Events of the last day" }).waitFor();
  await city.until("audit?actor=operator&text=smoke", ({ items }) => items.length > 0);
  assert.equal((await city.call("GET", "audit?actor=operator&text=case 7")).items.length, 1);

  await page.getByRole("region", { name: "Alerts" }).getByText("Smoke at the quay").click();
  await panel.getByRole("heading", { name: "Smoke at the quay" }).waitFor();
  page.removeAllListeners("console");
  await city.call("DELETE", "feeds/calls/grants/operator");
  await page.getByText("Smoke at the quay").first().waitFor({ state: "detached" });
  await page.getByText("No open alerts").waitFor();
  assert.equal(await page.getByText("Smoke at the quay").count(), 0);
});

test("an auditor finds who saw a feed last week and why, and prints the report whole", async (context) => {
  const purposes = Array.from({ length: 70 }, (_, number) =>
    `inquiry ${number} into ${"the harbour fire, ".repeat(8)}`.trim(),
  );
  for (const purpose of purposes) await city.call("POST", "query", { sql: "SELECT id FROM calls", purpose }, "analyst");
  await assert.rejects(city.call("POST", "query", { sql: "SELECT id FROM calls", purpose: "curious" }, "operator"));
  const page = await work(context, browser, city.url, { username: "auditor" });
  await page.getByRole("link", { name: "Who saw what" }).click();
  await page.getByLabel("Feed").selectOption("calls");
  await page.getByRole("row", { name: /operator calls View case 7/ }).waitFor();
  await page.getByRole("row", { name: /operator calls Query Refused curious/ }).waitFor();
  assert.equal(await page.getByRole("row", { name: /analyst calls Query inquiry/ }).count(), purposes.length);
  await inspect(page, "who-saw-what");

  await page.getByRole("link", { name: "Transparency report" }).click();
  await page.getByRole("cell", { name: purposes.at(-1) }).waitFor();
  await page.setViewportSize({ width: 720, height: 1000 });
  await page.emulateMedia({ media: "print" });
  const hidden = await page.evaluate(() => {
    const hides = (box) => box.scrollHeight > box.clientHeight + 1 || box.scrollWidth > box.clientWidth + 1;
    const boxes = [...globalThis.document.querySelectorAll("body, body *")].filter((box) => box.querySelector("table"));
    const clipping = boxes.filter((box) => hides(box) && globalThis.getComputedStyle(box).overflow !== "visible");
    const offThePaper = [...globalThis.document.querySelectorAll("td")].filter(
      (cell) => cell.getBoundingClientRect().right > 721,
    );
    return [...clipping, ...offThePaper].map((box) => box.className || box.tagName);
  });
  assert.deepEqual(hidden, []);
  const folder = process.env.CITYPRO_SCREENSHOTS;
  const printed = await page.pdf({ format: "A4", path: folder && `${folder}/report.pdf` });
  assert.ok(printed.toString("latin1").match(/\/Type \/Page\b/g).length >= 3);
});

/** What an authenticator shows for a secret in base 32, this many half minutes from now. */
function code(secret, steps) {
  const bits = [...secret].map((digit) =>
    "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567".indexOf(digit).toString(2).padStart(5, "0"),
  );
  const key = Buffer.from(
    bits
      .join("")
      .match(/.{8}/g)
      .map((byte) => parseInt(byte, 2)),
  );
  const counter = Buffer.alloc(8);
  counter.writeUInt32BE(Math.floor(Date.now() / 30_000) + steps, 4);
  const tag = createHmac("sha1", key).update(counter).digest();
  return String((tag.readUInt32BE(tag[19] % 16) % 2 ** 31) % 1e6).padStart(6, "0");
}

test("someone who must have a second factor sets it up, and signs in with it", async (context) => {
  await city.call("PUT", "users/chief", { roles: ["operator"], password: PASSWORD, require_second_factor: true });
  const page = await work(context, browser, city.url, { username: "chief", refusals: [401] });
  await page.getByLabel("Your password").fill(PASSWORD);
  await page.getByRole("button", { name: "Set it up" }).click();
  const secret = await page.locator(".copy-box pre").textContent();
  await inspect(page, "second-factor");
  await page.getByLabel("The code that it shows").fill(code(secret, 0));
  await page.getByRole("button", { name: "Turn it on" }).click();
  await page.getByText("No open alerts").waitFor();

  await page.context().clearCookies();
  await page.reload();
  await signIn(page, PASSWORD, "chief");
  await page.getByLabel("code").fill(code(secret, 1));
  await page.keyboard.press("Enter");
  await page.getByText("No open alerts").waitFor();
});

test("an administrator makes a group, and an agency grants to it until a date", async (context) => {
  const page = await work(context, browser, `${city.url}/admin/groups`);
  await page.getByRole("button", { name: "Add a group" }).click();
  await page.getByRole("dialog").getByLabel("Name").fill("night_shift");
  await page.getByRole("dialog").getByLabel("operator").check();
  await page.getByRole("button", { name: "Save" }).click();
  await page.getByRole("rowheader", { name: "night_shift" }).waitFor();
  await inspect(page, "groups");
  await page.goto(`${city.url}/agency/grants`);
  await page.getByLabel("The group to read calls").selectOption("night_shift");
  await page.getByLabel("The last day to read calls").fill("2099-01-31");
  await page.getByRole("button", { name: "Grant", exact: true }).click();
  await page.getByText("a group: operator; until 31 Jan 2099").waitFor();
  await page.getByText("cannot read").waitFor();
  await inspect(page, "grants-to-groups");
});
