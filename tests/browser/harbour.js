// The city in harbour/, and the calls that a test sends it.

import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";

import { Server } from "./stack.js";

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
}
