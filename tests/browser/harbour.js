// The city in harbour/, and the calls that a test sends it.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { cpSync } from "node:fs";
import { createServer } from "node:net";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { PASSWORD, Server, newBackend } from "./stack.js";

const cityFile = (file) => fileURLToPath(new URL(`harbour/${file}`, import.meta.url));

export class Harbour extends Server {
  #lastId = 0;

  /** @param {string} [file] @param {string} [command] */
  constructor(file = "city.toml", command = "up") {
    super(command, cityFile(file));
  }

  /** The address at which someone opens the dashboard. @type {(username?: string) => string} */
  urlFor = () => this.url;

  /**
   * A call with a `level` raises an alert. By default it is of now, in West Quay, and has a unit of its own.
   *
   * @param {object[]} calls
   */
  async send(calls) {
    const line = (call) => {
      const id = (this.#lastId += 1);
      return `${JSON.stringify({ id, at: new Date(), unit: `E${id}`, note: "", level: null, lon: 35.48, lat: 33.89, ...call })}\n`;
    };
    const reply = await fetch(this.sources.calls, { method: "POST", body: calls.map(line).join("") });
    assert.ok(reply.ok, await reply.text());
  }

  /** Sends one call that raises an alert, and gives the alert. @param {string} note Its title, which no other has. */
  async raise(note, call = {}) {
    const route = `alerts?text=${encodeURIComponent(note)}`;
    await this.send([{ note, level: "warning", ...call }]);
    await this.until(route, ({ total }) => total === 1);
    return (await this.call("GET", route)).items[0];
  }

  /** Someone who may read the calls. @param {string} username @param {string[]} [roles] */
  async addColleague(username, roles = ["operator"]) {
    await this.call("PUT", `users/${username}`, { roles, password: PASSWORD });
    await this.call("PUT", `feeds/calls/grants/${username}`);
  }
}

async function freeUrl() {
  const listener = createServer();
  await once(listener.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${listener.address().port}`;
  await once(listener.close(), "close");
  return url;
}

/** Two cores on PostgreSQL, Kafka and S3 storage. `admin` browses at one. All else, and the edge, goes to the other. */
class HarbourOfTwoCores extends Harbour {
  #first = new Server("core", cityFile("city.toml"));
  #edge = new Server("edge", cityFile("city.toml"));

  constructor() {
    super("city.toml", "core");
  }

  urlFor = (username = "admin") => (username === "admin" ? this.#first.url : this.url);

  async start() {
    const backend = newBackend();
    const place = async (core) => {
      core.url = await freeUrl();
      core.environment = { ...backend, CITYPRO_PEER_URL: core.url };
    };
    await place(this.#first);
    await this.#first.start();
    cpSync(...[this.#first, this].map(({ data }) => path.join(data, "core/identity.v1.key")));
    await place(this);
    await super.start();

    const { token } = await this.call("POST", "edges", { name: "fire", agency: "fire" });
    const enrol = ["edge", "enroll", this.url, token, "--data", this.#edge.data];
    await promisify(execFile)(path.resolve(process.env.CITYPRO_BIN), enrol, { cwd: this.#edge.data });
    this.#edge.environment = { CITYPRO_BROKER: backend.CITYPRO_BROKER };
    await this.#edge.start();
    this.sources = this.#edge.sources;
  }

  async remove() {
    await this.#edge.remove();
    await Promise.all([this.#first.remove(), super.remove()]);
  }
}

/** For the tests that two-cores.test.js runs a second time. */
export const newHarbour = () => (process.env.CITYPRO_TEST_TWO_CORES ? new HarbourOfTwoCores() : new Harbour());
