// The cluster page, over two workers on PostgreSQL and Kafka.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";

import { Server, inspect, launchBrowser, newBackend, signIn, visit } from "./stack.js";

let browser, server, spare, broken;

before(async () => {
  const { CITYPRO_BROKER: broker, CITYPRO_DATABASE: database } = newBackend();
  const backend = ["--broker", broker, "--database", database];
  server = new Server("up", fileURLToPath(new URL("city/city.toml", import.meta.url)), ...backend);
  spare = new Server("cep", "--name", "spare", "--cpu", "0.5", ...backend);
  const engine = ["sh", "-c", "echo 'error: the cluster at flink:8081 does not answer' >&2; exit 1"];
  broken = new Server("cep", "--name", "broken", ...backend, "--engine", "flink", "--", ...engine);
  await server.start();
  browser = await launchBrowser();
});

after(() => Promise.all([browser?.close(), server?.remove(), spare?.remove(), broken?.remove()]));

test("an administrator sees the workers and their rules, moves a rule, drains a worker and changes the policy", async () => {
  const { page, faults } = await visit(browser, server.url);
  await signIn(page);
  // A rule that wants rows which have left their edge runs in the cluster.
  await page.getByRole("link", { name: "Cluster" }).click();
  const api = `${server.url}/api/v1`;
  while ((await (await page.request.get(`${api}/feeds`)).json()).items[0].stored === 0) await page.waitForTimeout(200);
  for (const rule of ["all_reports", "reports_again"]) {
    const data = { sql: "SELECT * FROM reports", start: "earliest" };
    assert.ok((await page.request.put(`${api}/rules/${rule}`, { data, headers: { "x-citypro-request": "1" } })).ok());
  }
  const first = page.getByRole("article", { name: /^worker-/ });
  await first.getByText("Rules: 2. Feeds: 1.").waitFor();
  await first.getByText("Coordinator").waitFor();
  await page.getByRole("row", { name: /All reports.*millicores/ }).waitFor();

  await spare.start();
  const second = page.getByRole("article", { name: "spare" });
  await second.getByText("of 0.5 cores").waitFor();
  await page.getByRole("button", { name: "Move all_reports" }).click();
  await page.getByRole("button", { name: "Move it" }).click();
  await page.getByRole("row", { name: /All reports.*spare.*admin moved it/ }).waitFor();
  await second.getByText("Rules: 1. Feeds: 1.").waitFor();
  await broken.start();
  await page
    .getByRole("article", { name: "broken" })
    .getByText("down: the cluster at flink:8081 does not answer")
    .waitFor();
  await server.call("PUT", "rules/pinned", { sql: "SELECT * FROM reports", engine: "flink" });
  await page.getByRole("row", { name: /Pinned.*Not running.*pinned to the flink engine/ }).waitFor();
  await inspect(page, "cluster");

  await second.getByRole("button", { name: "Drain" }).click();
  await second.getByText("Drained").waitFor();
  await page.getByRole("row", { name: /All reports.*its worker is being drained/ }).waitFor();
  await page.getByRole("button", { name: "Change policy" }).click();
  await page.getByRole("combobox", { name: "Policy" }).selectOption("VISIRI");
  await page.getByRole("button", { name: "Use it" }).click();
  await page.getByText("Policy: VISIRI").waitFor();
  await page.getByLabel("Find a rule").fill("again");
  await page.getByText("No moves").waitFor();
  assert.equal(await page.getByRole("rowheader").count(), 1);
  assert.deepEqual(faults, []);

  await first.getByRole("button", { name: "Drain" }).click();
  await first.getByText("No other worker could take the rules").waitFor();
  await spare.stop();
  await second.getByText("Gone").waitFor();
});
