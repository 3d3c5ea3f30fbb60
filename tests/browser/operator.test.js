// An operator's shift, in a city whose calls the tests send. Each test has a city of its own.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { json, text } from "node:stream/consumers";
import { after, before, test } from "node:test";

import { newHarbour } from "./harbour.js";
import { PASSWORD, inspect, launchBrowser, mapIsDrawn, signIn, visit } from "./stack.js";

let browser;

before(async () => (browser = await launchBrowser()));
after(() => browser?.close());

/** @param {import("node:test").TestContext} context @param {object[]} calls */
async function onShift(context, calls = []) {
  const city = newHarbour();
  await city.start();
  const { page, faults } = await visit(browser, city.urlFor());
  context.after(() => page.close().then(() => city.remove()));
  if (calls.length > 0) await city.send(calls);
  await signIn(page);
  const queue = page.getByRole("region", { name: "Alerts" });
  await queue.getByRole("button", { name: `Open ${calls.filter(({ level }) => level).length}` }).waitFor();
  const titles = () => queue.locator(".title").allTextContents();
  return {
    city,
    page,
    faults,
    queue,
    titles,
    panel: page.getByRole("complementary"),
    dialog: page.getByRole("dialog"),
  };
}

const alerts = (...notes) => notes.map((note) => ({ note, level: "warning" }));

test("an alert is taken, noted, handed over and resolved, and a colleague who comes second is told", async (context) => {
  const { city, page, faults, queue, panel, dialog } = await onShift(context, alerts("Smoke on the pier"));
  await city.call("PUT", "users/night", { roles: ["operator"], password: PASSWORD });
  await city.call("PUT", "feeds/calls/grants/night");
  await queue.getByText("Smoke on the pier").waitFor();
  await page.keyboard.press("j");
  await panel.locator(".timeline").getByText("Calls").waitFor();
  await page.keyboard.press("a");
  await panel.getByText("Acknowledged by admin").waitFor();

  await panel.getByRole("button", { name: "Notes and history" }).click();
  await panel.getByLabel("Note").fill("=1+1\n<b>الدخان كثيف</b>");
  await panel.getByRole("button", { name: "Add note" }).click();
  await panel.getByText("<b>الدخان كثيف</b>").waitFor();
  await panel.getByRole("button", { name: "Assign" }).click();
  await dialog.getByLabel("Operator").selectOption("night");
  await inspect(page, "assign");
  await dialog.getByRole("button", { name: "Assign" }).click();
  await panel.getByText("Assigned to night by admin").waitFor();
  await inspect(page, "history");

  await page.getByRole("link", { name: "Handover" }).click();
  await page.getByRole("row", { name: /Smoke on the pier.*Assigned to night.*=1\+1/ }).waitFor();
  await inspect(page, "handover");
  await page.emulateMedia({ media: "print" });
  assert.equal(await page.getByRole("navigation").isVisible(), false);
  await page.emulateMedia({ media: "screen" });
  await page.goBack();

  await panel.getByRole("button", { name: "Resolve" }).click();
  await inspect(page, "resolve");
  assert.deepEqual(faults, []);
  const [{ id, version }] = (await city.call("GET", "alerts")).items;
  await city.call("POST", `alerts/${id}/assign`, { to: "admin", version });
  await dialog.getByRole("button", { name: "False" }).click();
  await dialog.getByText("It has changed since you looked").waitFor();
  await panel.getByText("Assigned to admin", { exact: true }).waitFor();
  await page.keyboard.press("Escape");
  await dialog.waitFor({ state: "detached" });
  await page.keyboard.press("r");
  await dialog.getByRole("button", { name: "Real" }).waitFor();
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await panel.getByText("Resolved: real").waitFor();
  assert.deepEqual(
    faults.filter((fault) => !fault.includes("409")),
    [],
  );
});

/** Turns the sound on, counts the page's tones in `tones`, and gives how many one chime has. */
async function listen(page) {
  await page.evaluate(() => {
    const { start } = OscillatorNode.prototype;
    globalThis.tones = 0;
    OscillatorNode.prototype.start = function (...times) {
      globalThis.tones += 1;
      start.apply(this, times);
    };
  });
  await page.getByRole("button", { name: "Sound" }).click();
  return page.evaluate("tones");
}

test("an alert that a colleague assigns to you sounds, and stays in the banner until you accept it", async (context) => {
  const { city, page, faults, panel } = await onShift(context, [{ note: "Explosion", level: "critical" }]);
  await city.call("PUT", "users/night", { roles: ["operator"], password: PASSWORD });
  await city.call("PUT", "feeds/calls/grants/night");
  const banner = page.getByRole("region", { name: "Map" }).locator(".urgent");
  await banner.getByText("Explosion").waitFor();
  const [{ id }] = (await city.call("GET", "alerts")).items;
  const { version } = await city.call("POST", `alerts/${id}/acknowledge`, {}, "night");
  await banner.getByRole("link").waitFor({ state: "detached" });
  const sample = await listen(page);

  await city.call("POST", `alerts/${id}/assign`, { to: "admin", version }, "night");
  await banner.getByText("Critical, assigned to you").click();
  await panel.getByText("Not accepted yet").waitFor();
  assert.equal(await page.evaluate("tones"), 2 * sample);
  await inspect(page, "accept");
  await panel.getByRole("button", { name: "Accept" }).click();
  await banner.getByRole("link").waitFor({ state: "detached" });
  await panel.getByText("Not accepted yet").waitFor({ state: "detached" });
  await panel.getByRole("button", { name: "Notes and history" }).click();
  await panel.getByText("Accepted by admin").waitFor();
  assert.deepEqual(faults, []);
});

test("a critical alert shows a banner and sounds, and moves no row under the pointer", async (context) => {
  const { city, page, faults, queue, titles } = await onShift(context, alerts("First"));
  const sample = await listen(page);
  const first = queue.getByRole("link", { name: /First/ });
  await first.hover();
  const box = await first.boundingBox();

  await city.send([{ note: "Explosion", level: "critical" }]);
  const banner = page.getByRole("region", { name: "Map" }).locator(".urgent");
  await banner.getByText("Explosion").waitFor();
  await queue.getByRole("button", { name: "1 new" }).waitFor();
  assert.deepEqual([await titles(), await first.boundingBox()], [["First"], box]);
  assert.equal(await page.evaluate("tones"), 2 * sample);
  await inspect(page, "urgent");
  await banner.hover();
  await queue.getByText("Explosion").waitFor();

  await page.keyboard.press("u");
  await page.getByRole("heading", { name: "Explosion" }).waitFor();
  await page.keyboard.press("a");
  await banner.getByRole("link").waitFor({ state: "detached" });
  assert.deepEqual(faults, []);
});

test("alerts are gathered into an incident, filtered, and silenced", async (context) => {
  const calls = [...alerts("Smoke", "Flames"), { note: "Flood", level: "info", lon: 35.53 }];
  const { page, faults, queue, titles, panel, dialog } = await onShift(context, calls);
  await queue.getByLabel("Zone").selectOption("East Quay");
  await queue.getByRole("button", { name: "Open 1" }).waitFor();
  await page.reload();
  await queue.getByRole("link", { name: /Flood/ }).click();
  assert.deepEqual(await titles(), ["Flood"]);
  await panel.getByRole("button", { name: "Silence" }).click();
  await dialog.getByLabel("Reason").fill("A pump is being tested");
  await inspect(page, "silence");
  await dialog.getByRole("button", { name: "Silence" }).click();
  await queue.getByRole("button", { name: "Silenced 1" }).waitFor();

  await queue.getByRole("button", { name: "Clear filters" }).click();
  await queue.getByRole("link", { name: /Smoke/ }).click();
  await panel.getByRole("heading", { name: "Smoke" }).waitFor();
  await panel.getByRole("button", { name: "Gather with others" }).click();
  await dialog.getByLabel("Flames").check();
  await inspect(page, "gather");
  await dialog.getByRole("button", { name: "Gather" }).click();
  await panel.getByRole("link", { name: /Flames.*Incident 1/ }).waitFor();
  await panel.getByRole("button", { name: "Resolve" }).click();
  await dialog.getByLabel("And the rest of incident 1").check();
  await dialog.getByLabel("Flames").waitFor();
  await dialog.getByRole("button", { name: "Real" }).click();
  await queue.getByRole("button", { name: "Resolved 2" }).waitFor();

  await queue.getByRole("link", { name: "Silences" }).click();
  await page.getByRole("row", { name: /Key E3.*A pump is being tested/ }).waitFor();
  await inspect(page, "silences");
  await page.getByRole("button", { name: "End now" }).click();
  await page.getByText("No silences").waitFor();
  await page.getByRole("link", { name: "Control room" }).click();
  await queue.getByRole("link", { name: /Flood/ }).waitFor();
  assert.deepEqual(faults, []);
});

test("an alert that is three days old stays in the list and on the map, while the slider replays the hours", async (context) => {
  const ago = (minutes) => new Date(Date.now() - minutes * 60_000);
  const calls = [
    { note: "Gas leak", level: "warning", at: ago(3 * 1440) },
    { at: ago(95) },
    { at: ago(90) },
    { at: ago(5) },
  ];
  const { page, faults, queue } = await onShift(context, calls);
  const shown = (count) => page.locator(".legend label", { hasText: new RegExp(`^Calls${count}$`) }).waitFor();
  await shown(1);
  await queue.getByRole("link", { name: /Gas leak.*From history/ }).waitFor();
  await page.getByRole("link", { name: "Gas leak", exact: true }).waitFor();

  await page.getByRole("slider").fill("229");
  await shown(2);
  await page.reload();
  await shown(2);
  await page.getByRole("button", { name: "Replay" }).click();
  await shown(0);
  await page.getByRole("button", { name: "Live", exact: true }).waitFor();
  await shown(1);
  assert.deepEqual(faults, []);
});

test("ten thousand matches on one key are one alert and one call of a webhook, and the page still works", async (context) => {
  const heard = [];
  const receiver = createServer(async (request, response) => response.end(void heard.push(await json(request))));
  await once(receiver.listen(0, "127.0.0.1"), "listening");
  context.after(() => receiver.close().closeAllConnections());
  const { city, page, faults, queue, panel, dialog } = await onShift(context);
  await page.getByRole("link", { name: "Notifications" }).click();
  await page.getByRole("button", { name: "Add a route" }).click();
  await dialog.getByLabel("Name").fill("pager");
  await dialog.getByLabel("URL").fill(`http://127.0.0.1:${receiver.address().port}/hook`);
  await inspect(page, "route");
  await dialog.getByRole("button", { name: "Save" }).click();
  await page.getByText(/^whsec_/).waitFor();
  await page.getByRole("button", { name: "Test" }).click();
  await page.getByText("The test on pager was delivered").waitFor();
  await inspect(page, "notifications");

  await page.getByRole("link", { name: "Control room" }).click();
  const burst = () => city.send(Array(1000).fill({ unit: "E1", note: "Stuck sensor", level: "warning" }));
  await burst();
  const flood = (async () => {
    for (let sent = 1; sent < 10; sent += 1) await burst();
  })();
  await queue.getByRole("link", { name: /Stuck sensor/ }).click();
  await panel.getByRole("button", { name: "Acknowledge" }).click();
  await panel.getByText("Acknowledged by admin").waitFor();
  await flood;
  await panel.getByText("10,000 matches").waitFor();
  await queue.getByRole("button", { name: "In hand 1" }).waitFor();
  await page.getByRole("link", { name: "Notifications" }).click();
  await page.getByRole("row", { name: /pager.* 1 0 0 0/ }).waitFor();
  assert.deepEqual(
    heard.map(({ reason }) => reason),
    ["test", "raised"],
  );
  assert.deepEqual(faults, []);
});

test("awkward text stays text in the queue, a search and an export", async (context) => {
  const note = "<img src=x onerror=alert(1)> '; --\n=1+1";
  const { page, faults, titles, panel } = await onShift(context, [{ note, level: "info", unit: "03123456" }]);
  await page.locator(".legend label", { hasText: /^Calls1$/ }).waitFor();
  await page.keyboard.press("/");
  await page.keyboard.type("'; --\n");
  await panel.getByRole("definition").getByText("03123456").waitFor();
  assert.ok((await panel.getByRole("definition").allTextContents()).includes(note));
  assert.deepEqual(await titles(), [note.replace("\n", " ")]);
  await panel.getByRole("link", { name: /onerror/ }).click();
  const download = page.waitForEvent("download");
  await panel.getByRole("link", { name: "Save as CAP" }).click();
  assert.match(await text(await (await download).createReadStream()), /<value>03123456<.*<value>&lt;img src=x/s);
  assert.equal(await page.locator("img").count(), 0);
  assert.deepEqual(faults, []);
});

test("an alert that is raised while the connection is lost is there when it is back", async (context) => {
  const { city, page, queue } = await onShift(context);
  await mapIsDrawn(page);
  await page.context().setOffline(true);
  const outage = page.getByRole("alert").filter({ hasText: "What you see is as of" });
  await outage.waitFor();
  await inspect(page, "outage");
  await city.send([{ note: "Missed", level: "critical" }]);
  await city.until("alerts", ({ total }) => total === 1);
  assert.equal(await queue.getByText("Missed").count(), 0);
  await page.context().setOffline(false);
  await queue.getByText("Missed").waitFor();
  await page.getByRole("region", { name: "Map" }).locator(".urgent").getByText("Missed").waitFor();
  await outage.waitFor({ state: "detached" });
});

test("hundreds of alerts come a page at a time, and in clusters", async (context) => {
  const spread = (_, index) => ({ note: `Call ${index}`, level: "info", lon: 35.46 + index / 5000 });
  const { page, faults, queue, titles } = await onShift(context, Array.from({ length: 400 }, spread));
  await page.waitForFunction(() => {
    const counts = [...document.querySelectorAll(".marker")].map((marker) => Number(marker.textContent || 1));
    return counts.length < 30 && counts.reduce((sum, count) => sum + count, 0) === 400;
  });
  const firstPage = await titles();
  await queue.getByRole("button", { name: "Earlier alerts" }).click();
  await queue.getByText(firstPage[0], { exact: true }).waitFor({ state: "detached" });
  assert.equal(new Set([...firstPage, ...(await titles())]).size, 100);
  assert.deepEqual(faults, []);
});
