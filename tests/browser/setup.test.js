// A city with no file is set up in the dashboard alone.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import path from "node:path";
import { after, before, test } from "node:test";

import { PASSWORD, Server, inspect, launchBrowser, mapIsDrawn, signIn, visit, work } from "./stack.js";

const city = new Server("up");
const machine = mkdtempSync(path.join(tmpdir(), "citypro-setup-"));
const DISTRICTS = readFileSync(new URL("harbour/districts.geojson", import.meta.url), "utf8");
const SAMPLE = "id,at,note\n1,2025-03-01T18:30:00Z,smoke\n";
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

const button = (page, name) => page.getByRole("button", { name, exact: true });
const isDone = (page, name) => page.getByRole("listitem", { name }).getByText("Done", { exact: true }).waitFor();
const choose = (page, label, name, text) =>
  page.getByLabel(label).setInputFiles({ name, mimeType: "text/plain", buffer: Buffer.from(text) });

test("an empty city's administrator lands on the guide, and names it on top of a colleague's change", async (context) => {
  const page = await work(context, browser, city.url, { refusals: [503, 412] });
  await page.getByText("0 of 4 steps done").waitFor();
  assert.equal(await page.getByLabel("Time zone").locator(":checked").textContent(), "Pacific/Auckland");
  await inspect(page, "setup-empty");
  await page.getByLabel("The city's name").fill("Harbour");
  await page.getByLabel("Time zone").selectOption("Asia/Beirut");
  await page.getByRole("link", { name: "Control room" }).click();
  await page.getByRole("link", { name: "Set up the city" }).click();
  await page.getByLabel("The city's name").waitFor();

  await city.call("PUT", "city/settings", { attribution: "The harbour master" });
  let saves = 0;
  await page.route("**/city/settings", (route) =>
    route.request().method() === "PUT" && (saves += 1) === 1 ? route.fulfill({ status: 503 }) : route.continue(),
  );
  await button(page, "Save the name").click();
  await page.getByText("The server does not answer").waitFor();
  await button(page, "Save the name").click();
  await page.getByRole("row", { name: /Attribution.*Their change stays/ }).waitFor();
  await button(page, "Save my changes on top").click();
  await isDone(page, "Name the city");
  await page.getByRole("banner").getByText("Harbour").waitFor();
  const { timezone, attribution } = await city.call("GET", "city");
  assert.deepEqual([timezone, attribution], ["Asia/Beirut", "The harbour master"]);
});

test("districts are uploaded and replaced, and an operator's map follows", async (context) => {
  await city.call("PUT", "users/night", { roles: ["operator"], password: PASSWORD });
  const room = await work(context, browser, city.url, { username: "night" });
  await mapIsDrawn(room);
  const page = await work(context, browser, `${city.url}/setup`, { refusals: [400, 412] });
  await choose(page, "Upload districts", "list.csv", "unit\nE1\n");
  await button(page, "Add the layer").click();
  await page.getByRole("dialog").getByRole("alert").waitFor();
  await page.keyboard.press("Escape");

  await choose(page, "Upload districts", "Districts.geojson", DISTRICTS.replaceAll('"name"', '"Dist Name"'));
  await button(page, "Add the layer").click();
  await isDone(page, "Give it a map");
  const zone = (name) => room.getByLabel("Zone").getByRole("option", { name }).waitFor({ state: "attached" });
  await zone("East Quay");

  await choose(page, "Upload districts", "districts (1).geojson", DISTRICTS.replace("East Quay", "New Quay"));
  await button(page, "Add the layer").click();
  await page.getByText("There is a layer districts already").waitFor();
  await inspect(page, "setup-layer");
  const drawn = room.waitForResponse(
    async (reply) => /layers/.test(reply.url()) && /New Quay/.test(await reply.text()),
  );
  await button(page, "replace it").click();
  await Promise.all([drawn, zone("New Quay")]);
});

test("the guide leads on to a live feed and its first rule", async (context) => {
  const page = await work(context, browser, `${city.url}/admin`);
  await page.getByRole("link", { name: "Set up the city" }).click();
  await page.getByLabel("The agency that sends it").fill("fire");
  await button(page, "Add it, and connect its feed").click();
  await choose(page, "Drop a sample file", "calls.csv", SAMPLE);
  await button(page, "Register it").click();
  const command = await page.locator(".copy-box pre").textContent();
  mkdirSync(path.join(machine, "exports"));
  writeFileSync(path.join(machine, "exports/march.csv"), SAMPLE);
  const env = { ...process.env, PATH: path.dirname(path.resolve(process.env.CITYPRO_BIN)) };
  edge = spawn("/bin/sh", ["-c", `exec ${command}`], { cwd: machine, env, stdio: ["ignore", "ignore", "inherit"] });
  await page.getByRole("link", { name: "Go on setting up the city" }).click();
  await isDone(page, "Connect a feed");

  await button(page, "Grant calls to me").click();
  await page.getByRole("link", { name: "Write a rule" }).click();
  await page.getByRole("textbox", { name: "The rule's SQL" }).fill("SELECT * FROM calls");
  await page.getByLabel("Name", { exact: true }).fill("every_call");
  await button(page, "Turn it on").click();
  await page.waitForURL("**/rules");
  await page.goto(`${city.url}/setup`);
  await page.getByText("The city is set up.").waitFor();
  await inspect(page, "setup-done");
});

test("a base map's style is drawn as soon as it is saved", async (context) => {
  const host = createServer((_, response) => {
    response.writeHead(200, { "access-control-allow-origin": "*" });
    response.end(JSON.stringify({ version: 8, sources: {}, layers: [] }));
  });
  await once(host.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${host.address().port}/style.json`;
  const { page, faults } = await visit(browser, `${city.url}/setup`);
  context.after(() => page.close().then(() => host.close().closeAllConnections()));
  await signIn(page);
  await page.getByLabel("A MapLibre style").fill(url);
  await Promise.all([page.waitForResponse(url), button(page, "Save the base map").click()]);
  assert.deepEqual(faults, [`a request to ${url}`]);
});
