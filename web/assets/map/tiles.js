// A PMTiles file as the ground: pictures as they are, or vectors in the page's colours.

import { addProtocol } from "/vendor/maplibre-gl/maplibre-gl.mjs";
import { tileLayers } from "./ground.js";

const VECTOR_TILES = 1;
let library;

/** The library is a classic script, and is fetched only by a city that needs it. */
function loadLibrary() {
  return new Promise((resolve, reject) => {
    const onload = () => {
      addProtocol("pmtiles", new globalThis.pmtiles.Protocol().tile);
      resolve(globalThis.pmtiles);
    };
    const script = { src: "/vendor/pmtiles/pmtiles.js", onload, onerror: reject };
    document.head.append(Object.assign(document.createElement("script"), script));
  });
}

/**
 * Gives nothing if there is no file, or it cannot be read.
 *
 * @param {?string} path
 */
export async function openTiles(path) {
  if (!path) return undefined;
  try {
    const { PMTiles } = await (library ??= loadLibrary());
    const address = new URL(path, location.origin).href;
    const [file, url] = [new PMTiles(address), `pmtiles://${address}`];
    if ((await file.getHeader()).tileType !== VECTOR_TILES) {
      const layers = () => [{ id: "tiles", type: "raster", source: "tiles" }];
      return { source: { type: "raster", url, tileSize: 256 }, layers };
    }
    const names = (await file.getMetadata()).vector_layers.map(({ id }) => id);
    return { source: { type: "vector", url }, layers: () => tileLayers(names) };
  } catch (error) {
    console.error(`the base map's tiles cannot be loaded: ${error}`);
    return undefined;
  }
}
