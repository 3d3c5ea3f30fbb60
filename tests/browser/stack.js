// Starts the real program and a real browser.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import axe from "axe-core";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

export const PASSWORD = "a password for the tests";
/** Only a failing test waits this long. */
const PATIENCE_MS = Number(process.env.CITYPRO_PATIENCE_MS ?? 180_000);

/** A `citypro` process, with a data folder of its own. */
export class Server {
  url = "";
  /** Where each feed that listens takes rows. */
  sources = {};
  data = mkdtempSync(path.join(tmpdir(), "citypro-browser-"));
  /** Variables of its own. */
  environment = {};
  #tokens = {};
  #arguments;
  #process;

  /** @param {...string} command */
  constructor(...command) {
    this.#arguments = command;
  }

  /** Started again, it keeps its data and its address. */
  async start() {
    assert.ok(process.env.CITYPRO_BIN, "set CITYPRO_BIN to the citypro binary, or use scripts/test");
    const listen = this.url ? new URL(this.url).host : "127.0.0.1:0";
    const end = this.#arguments.includes("--") ? this.#arguments.indexOf("--") : this.#arguments.length;
    const command = this.#arguments.toSpliced(end, 0, "--data", this.data, "--listen", listen);
    this.#process = spawn(process.env.CITYPRO_BIN, command, {
      env: { ...process.env, CITYPRO_ADMIN_PASSWORD: PASSWORD, ...this.environment },
      stdio: ["ignore", "pipe", "inherit"],
    });
    this.url = await new Promise((resolve, reject) => {
      this.#process
        .on("error", reject)
        .on("exit", (status) => reject(new Error(`citypro ended with status ${status}`)));
      createInterface(this.#process.stdout).on("line", (line) => {
        const [, feed, source] = line.match(/^Feed (\w+): (\S+)/) ?? [];
        if (feed) this.sources[feed] = `http://${source}/`;
        const address = line.match(/(?:Dashboard|Worker|Edge \S+):\s+(http\S+)/);
        if (address) resolve(new URL(address[1]).origin);
      });
    });
  }

  /** Calls the API. @param {string} method @param {string} route @param {object} [body] @param {string} [username] */
  async call(method, route, body, username = "admin") {
    if (route !== "login")
      this.#tokens[username] ??= (await this.call("POST", "login", { username, password: PASSWORD })).token;
    const headers = { authorization: `Bearer ${this.#tokens[username]}` };
    const request = { method, headers, body: JSON.stringify(body) };
    const response = await fetch(`${this.url}/api/v1/${route}`, request);
    const reply = await response.text();
    assert.ok(response.ok, reply);
    return reply && JSON.parse(reply);
  }

  /** Waits until a route's reply is as wanted. @param {string} route @param {(reply: object) => boolean} isWanted */
  async until(route, isWanted) {
    const deadline = Date.now() + PATIENCE_MS;
    while (!isWanted(await this.call("GET", route))) {
      assert.ok(Date.now() < deadline, `${route} never gave what was wanted`);
      await sleep(100);
    }
  }

  async stop() {
    if (this.#process?.kill()) await once(this.#process, "exit");
  }

  async remove() {
    await this.stop();
    rmSync(this.data, { recursive: true, force: true });
  }
}

/** The variables that put a city on Kafka, a new PostgreSQL database and S3 storage. */
export function newBackend() {
  const { CITYPRO_TEST_KAFKA: kafka, CITYPRO_TEST_POSTGRES: postgres, CITYPRO_TEST_PSQL: psql } = process.env;
  assert.ok(kafka && postgres && psql, "run this test through scripts/test, which starts its servers");
  const name = `browser_${randomUUID().replaceAll("-", "")}`;
  execFileSync(psql, ["--quiet", "--command", `CREATE DATABASE ${name}`, postgres]);
  return {
    CITYPRO_BROKER: `kafka://${kafka}`,
    CITYPRO_DATABASE: new URL(name, postgres).href,
    CITYPRO_STORAGE: `s3://citypro/${name}`,
    AWS_ENDPOINT: process.env.CITYPRO_TEST_S3,
    AWS_ACCESS_KEY_ID: "citypro",
    AWS_SECRET_ACCESS_KEY: "sesame",
    AWS_ALLOW_HTTP: "true",
    NO_PROXY: "127.0.0.1",
  };
}

export function launchBrowser() {
  const onPath = process.env.PATH.split(path.delimiter).map((folder) => path.join(folder, "chromium"));
  const executablePath = process.env.CITYPRO_CHROMIUM || onPath.find(existsSync);
  assert.ok(executablePath, "there is no chromium on PATH; install it, or set CITYPRO_CHROMIUM");
  return chromium.launch({ executablePath, args: ["--enable-unsafe-swiftshader", "--disable-quic"] });
}

/**
 * A page in a session of its own, and a list that gathers its errors and its requests to any other host.
 *
 * @param {import("playwright-core").Browser} browser
 * @param {string} url
 */
export async function visit(browser, url) {
  // The browser's zone is not the city's, so a time shown in it would be wrong.
  const settings = { viewport: { width: 1440, height: 860 }, colorScheme: "dark", timezoneId: "Pacific/Auckland" };
  const page = await browser.newPage({ ...settings, reducedMotion: "reduce" });
  page.setDefaultTimeout(PATIENCE_MS);
  const faults = [];
  page.on("pageerror", (error) => faults.push(String(error)));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("request", (request) => {
    const { origin, protocol } = new URL(request.url());
    if (protocol !== "data:" && origin !== new URL(url).origin) faults.push(`a request to ${request.url()}`);
  });
  await page.goto(url);
  return { page, faults };
}

/** @param {Page} page */
export async function signIn(page, password = PASSWORD, username = "admin") {
  await page.getByLabel("Username").fill(username);
  await page.getByLabel("Password").fill(password);
  await page.getByRole("button", { name: "Sign in" }).click();
}

/**
 * Gathers the requests that were under way at some point during a sign-out, and were rightly refused for it.
 *
 * @param {Page} page
 */
function overtakenBySignOut(page) {
  const [underWay, racing] = [new Set(), new Set()];
  /** @type {string[]} */
  const refused = [];
  page.on("request", (request) => {
    underWay.add(request);
    if ([...underWay].some((other) => other.url().endsWith("/logout"))) {
      underWay.forEach((other) => racing.add(other));
    }
  });
  page.on("response", (response) => {
    if (response.status() === 401 && racing.has(response.request())) refused.push(response.url());
  });
  page.on("requestfinished", (request) => underWay.delete(request));
  page.on("requestfailed", (request) => underWay.delete(request));
  return refused;
}

/**
 * A page that `username` is signed in to. The test fails if anything but the `refusals` went wrong on it.
 *
 * @param {import("node:test").TestContext} context
 * @param {import("playwright-core").Browser} browser
 * @param {string} url
 * @param {{username?: string, refusals?: number[]}} [as] `refusals` are HTTP statuses, which Chromium logs as errors.
 */
export async function work(context, browser, url, { username, refusals = [] } = {}) {
  const { page, faults } = await visit(browser, url);
  const overtaken = overtakenBySignOut(page);
  context.after(async () => {
    await page.close();
    const statuses = faults.map((fault) => Number(fault.match(/responded with a status of (\d+)/)?.[1]) || fault);
    for (let left = overtaken.length; left > 0 && statuses.includes(401); left--) {
      statuses.splice(statuses.lastIndexOf(401), 1);
    }
    assert.deepEqual(statuses, refusals);
  });
  await signIn(page, PASSWORD, username);
  return page;
}

/** Clicks a button, and gives the name and the text of the file that it saves. @param {Page} page @param {string} name */
export async function download(page, name) {
  const [file] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name }).click()]);
  return { name: file.suggestedFilename(), text: readFileSync(await file.path(), "utf8") };
}

/** @param {Page} page */
export function mapIsDrawn(page) {
  return page.locator('.map-pane[aria-busy="false"] > .map[aria-busy="false"]').waitFor();
}

/**
 * Checks the page's accessibility in both themes, and keeps a picture of each if CITYPRO_SCREENSHOTS names a folder.
 *
 * @param {Page} page
 * @param {string} name
 */
export async function inspect(page, name) {
  const folder = process.env.CITYPRO_SCREENSHOTS;
  await page.evaluate(axe.source);
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    await page.locator(`html[data-theme="${colorScheme}"]`).waitFor();
    const { violations } = await page.evaluate(() => globalThis.axe.run({ resultTypes: ["violations"] }));
    if (folder) {
      mkdirSync(folder, { recursive: true });
      await page.waitForFunction(() => !document.querySelector('[aria-busy="true"]'));
      await page.screenshot({ path: path.join(folder, `${name}-${colorScheme}.png`) });
    }
    const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
    assert.deepEqual(
      serious.map(({ id, nodes }) => `${id} at ${nodes[0].target}: ${nodes[0].failureSummary}`),
      [],
    );
  }
}
