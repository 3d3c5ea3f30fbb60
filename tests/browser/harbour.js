// The city in harbour/, and the calls that a test sends it.

import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";

import { PASSWORD, Server } from "./stack.js";

export class Harbour extends Server {
  #lastId = 0;

  /** @param {string} [file] */
  constructor(file = "city.toml") {
    super("up", fileURLToPath(new URL(`harbour/${file}`, import.meta.url)));
  }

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
