// The ground that the map is drawn on, other than the city file's layers.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import path from "node:path";
import { after, before, test } from "node:test";

import { Server, launchBrowser, mapIsDrawn, signIn, visit } from "./stack.js";

const folder = mkdtempSync(path.join(tmpdir(), "citypro-ground-"));
let browser;

before(async () => (browser = await launchBrowser()));
after(() => browser?.close().then(() => rmSync(folder, { recursive: true })));

/** A PMTiles file whose one vector tile floods the world. */
function flood() {
  const field = (tag, bytes) => [(tag << 3) | 2, bytes.length, ...bytes];
  const square = [9, 0, 0, 26, 0x80, 0x40, 0, 0, 0x80, 0x40, 0xff, 0x3f, 0, 15];
  const layer = [120, 2, ...field(1, Buffer.from("water")), ...field(2, [24, 3, ...field(4, square)]), 40, 0x80, 0x20];
  const tile = Buffer.from(field(3, layer));
  const parts = [
    Buffer.from([1, 0, 1, tile.length, 1]),
    Buffer.from('{"vector_layers":[{"id":"water"}]}'),
    Buffer.alloc(0),
    tile,
  ];
  const header = Buffer.alloc(127);
  header.write("PMTiles\x03");
  parts.reduce((offset, part, index) => {
    header.writeBigUInt64LE(BigInt(offset), 8 + 16 * index);
    header.writeBigUInt64LE(BigInt(part.length), 16 + 16 * index);
    return offset + part.length;
  }, header.length);
  // In order, with nothing compressed, and of vectors.
  header.set([1, 1, 1, 1], 96);
  [-180, -85, 180, 85].forEach((degrees, index) => header.writeInt32LE(degrees * 1e7, 102 + 4 * index));
  return Buffer.concat([header, ...parts]);
}

/** Gives the colour in the middle of the map, and what went wrong. @param {string} setting */
async function groundOf(context, setting) {
  writeFileSync(path.join(folder, "city.toml"), `base_map = ${setting}`);
  const server = new Server("up", path.join(folder, "city.toml"));
  await server.start();
  const { page, faults } = await visit(browser, server.url);
  context.after(() => page.close().then(() => server.remove()));
  await signIn(page);
  await mapIsDrawn(page);
  const { x, y, width, height } = await page.locator(".map").boundingBox();
  const picture = await page.screenshot({ clip: { x: x + width / 2, y: y + height / 2, width: 1, height: 1 } });
  const colour = await page.evaluate(
    async (bytes) => {
      const canvas = new OffscreenCanvas(1, 1).getContext("2d");
      canvas.drawImage(await createImageBitmap(new Blob([new Uint8Array(bytes)])), 0, 0);
      return [...canvas.getImageData(0, 0, 1, 1).data.slice(0, 3)];
    },
    [...picture],
  );
  return { colour: `#${Buffer.from(colour).toString("hex")}`, faults, page };
}

test("a PMTiles file is drawn in the theme's colours, with nothing fetched from elsewhere", async (context) => {
  writeFileSync(path.join(folder, "city.pmtiles"), flood());
  const { colour, faults, page } = await groundOf(context, '{ pmtiles = "city.pmtiles" }');
  const water = await page.evaluate(() => getComputedStyle(document.body).getPropertyValue("--map-water"));
  assert.deepEqual([colour, faults], [water, []]);
});

test("a style is fetched from its own host, and a map whose style is missing still opens", async (context) => {
  const style = {
    version: 8,
    sources: {},
    layers: [{ id: "all", type: "background", paint: { "background-color": "#123456" } }],
  };
  const host = createServer((request, response) => {
    response.writeHead(request.url === "/style.json" ? 200 : 404, { "access-control-allow-origin": "*" });
    response.end(JSON.stringify(style));
  });
  await once(host.listen(0, "127.0.0.1"), "listening");
  context.after(() => host.close().closeAllConnections());
  const url = `http://127.0.0.1:${host.address().port}/style.json`;
  const { colour, faults } = await groundOf(context, `{ style = { url = "${url}" } }`);
  assert.deepEqual([colour, faults], ["#123456", [`a request to ${url}`]]);

  const missing = await groundOf(context, `{ style = { url = "${url}.gone" } }`);
  assert.ok(missing.faults.some((fault) => fault.includes("the base map's style cannot be loaded")));
});
