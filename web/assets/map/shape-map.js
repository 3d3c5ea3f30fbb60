// A small map of some GeoJSON.

import { BaseMap } from "./base-map.js";
import { boundsOf } from "./geometry.js";
import { feedColour, token } from "./ground.js";

const IS_POINT = ["==", ["geometry-type"], "Point"];
const IS_AREA = ["==", ["geometry-type"], "Polygon"];
const IS_PIN = ["all", IS_POINT, ["has", "pin"]];

/** @param {string[]} font */
function layers(font) {
  const colour = ["case", ["has", "colour"], feedColour(), token("action")];
  const layer = (id, type, filter, paint, layout = {}) => ({ id, type, source: "shown", filter, paint, layout });
  const circle = (radius, outline) => ({
    "circle-color": colour,
    "circle-radius": radius,
    "circle-stroke-color": token("surface"),
    "circle-stroke-width": outline,
  });
  const text = { "text-font": font, "text-size": 12, "text-allow-overlap": true };
  return [
    layer("shown-areas", "fill", IS_AREA, { "fill-color": colour, "fill-opacity": 0.15 }),
    layer("shown-lines", "line", ["!", IS_POINT], { "line-color": colour, "line-width": 2 }),
    layer(
      "shown-names",
      "symbol",
      ["all", IS_AREA, ["has", "name"]],
      { "text-color": token("text"), "text-halo-color": token("surface"), "text-halo-width": 1.5 },
      { ...text, "text-allow-overlap": false, "text-field": ["to-string", ["get", "name"]] },
    ),
    layer("shown-points", "circle", IS_POINT, circle(4.5, 1)),
    layer("shown-pins", "circle", IS_PIN, circle(10, 2)),
    layer(
      "shown-numbers",
      "symbol",
      IS_PIN,
      { "text-color": token("surface") },
      { ...text, "text-field": ["get", "pin"] },
    ),
  ];
}

/** A map is slow to make, and someone who steps through alerts needs one after another. So the last is kept. */
let spare;

const featuresOf = (geojson) =>
  geojson.features ?? [geojson.geometry ? geojson : { type: "Feature", geometry: geojson }];

export class ShapeMap {
  #base;
  #ground;
  #isDrawnOn;
  #hasShown = false;

  /**
   * @param {HTMLElement} container
   * @param {import("./base-map.js").Ground} ground
   * @param {?(lon: number, lat: number) => void} onClick
   */
  constructor(container, ground, onClick) {
    this.#isDrawnOn = Boolean(onClick);
    this.#ground = JSON.stringify(ground);
    if (spare && spare.ground !== this.#ground) {
      spare.base.remove();
      spare = undefined;
    }
    if (spare && !onClick) {
      [this.#base, spare] = [spare.base, undefined];
      container.append(this.#base.view.getContainer());
      this.#base.fitContainer();
      return;
    }
    const inner = container.appendChild(document.createElement("div"));
    this.#base = new BaseMap(inner, ground, { sources: { shown: {} }, layers, margin: 32 });
    if (onClick) {
      this.#base.view.doubleClickZoom.disable();
      this.#base.view.on("click", ({ lngLat }) => onClick(lngLat.lng, lngLat.lat));
    } else {
      // The wheel belongs to the page around it.
      this.#base.view.scrollZoom.disable();
    }
  }

  /** @param {object} geojson */
  show(geojson) {
    this.#base.setFeatures("shown", featuresOf(geojson));
    // A map that is being drawn on must hold still.
    if (!(this.#isDrawnOn && this.#hasShown)) this.fit(geojson);
    this.#hasShown = true;
  }

  /** @param {object} geojson */
  fit(geojson) {
    this.#base.whenReady(() => this.#base.frame(boundsOf(featuresOf(geojson)), 16));
  }

  remove() {
    this.#base.view.getContainer().remove();
    if (spare || this.#isDrawnOn) return this.#base.remove();
    spare = { base: this.#base, ground: this.#ground };
    this.#base.setFeatures("shown", []);
  }
}
