// What every map starts from: the city's ground, in the page's theme.

import { Map as MapLibre, NavigationControl, ScaleControl } from "/vendor/maplibre-gl/maplibre-gl.mjs";
import { boundsOf, collection, middlesOf } from "./geometry.js";
import { LOCAL_FONT, backgroundLayer, cityLayers } from "./ground.js";
import { openTiles } from "./tiles.js";

const BLANK = { version: 8, sources: {}, layers: [] };
/** Each layer is fetched once, however many maps draw it. @type {Map<string, Promise<object[]>>} */
const fetched = new Map();

/** @typedef {{ layers: { url: string, kind: string, label: ?string }[], style: ?string, tiles: ?string }} Ground */

export class BaseMap {
  /** @type {MapLibre} */
  view;
  /** Whether anything has yet said where the city is. */
  isFramed = false;
  /** Kinds of layer to leave out at the next `redraw`. */
  hiddenKinds = [];
  #ready;
  #overlay;
  #margin;
  #layers;
  #tiles;
  #hasOwnStyle;
  #font = LOCAL_FONT;
  #drawn = [];
  #lifetime = new AbortController();

  /**
   * @param {HTMLElement} container
   * @param {Ground} ground
   * @param {{ sources: object, layers: (font: string[]) => object[], margin: object | number }} overlay
   */
  constructor(container, ground, { sources, layers, margin }) {
    this.view = new MapLibre({
      container,
      style: ground.style ?? BLANK,
      attributionControl: false,
      dragRotate: false,
      maxPitch: 0,
      maxZoom: 18,
      fadeDuration: 0,
      renderWorldCopies: false,
    });
    this.view.touchZoomRotate.disableRotation();
    this.view.keyboard.disableRotation();
    this.view.addControl(new NavigationControl({ showCompass: false }), "bottom-right");
    this.view.addControl(new ScaleControl(), "bottom-left");
    [this.#overlay, this.#margin, this.#layers, this.#hasOwnStyle] = [layers, margin, ground.layers, !ground.style];
    container.ariaBusy = "true";
    this.#ready = this.#open(ground, sources);
    addEventListener("themechange", () => this.redraw(), { signal: this.#lifetime.signal });
  }

  /** @param {() => void} action */
  async whenReady(action) {
    await this.#ready;
    if (!this.#lifetime.signal.aborted) action();
  }

  /** @param {string} source @param {object[]} features */
  setFeatures(source, features) {
    this.view.getContainer().ariaBusy = "true";
    this.whenReady(() => this.view.getSource(source).setData(collection(features)));
  }

  redraw() {
    this.view.getContainer().ariaBusy = "true";
    this.whenReady(() => this.#draw());
  }

  /** For a change of size that cannot wait to be noticed. */
  fitContainer() {
    const [canvas, container] = [this.view.getCanvas(), this.view.getContainer()];
    if (canvas.clientWidth !== container.clientWidth || canvas.clientHeight !== container.clientHeight)
      this.view.resize();
  }

  /** @param {?number[]} bounds West, south, east and north. @param {number} maxZoom */
  frame(bounds, maxZoom = 15) {
    if (!bounds) return;
    this.fitContainer();
    this.view.fitBounds(bounds, { padding: this.#margin, maxZoom, animate: false });
    this.isFramed = true;
  }

  remove() {
    this.#lifetime.abort();
    this.view.remove();
  }

  /** @param {Ground} ground @param {object} sources */
  async #open(ground, sources) {
    const loading = [this.#loadStyle(), openTiles(ground.tiles), ...ground.layers.map(({ url }) => load(url))];
    const [, tiles, ...shapes] = await Promise.all(loading);
    if (this.#lifetime.signal.aborted) return;
    const add = (id, features, more) =>
      this.view.addSource(id, { type: "geojson", data: collection(features), ...more });
    shapes.forEach((features, index) => {
      add(`shapes-${index}`, features);
      add(`middles-${index}`, middlesOf(features));
    });
    Object.entries(sources).forEach(([id, settings]) => add(id, [], settings));
    if (tiles) this.view.addSource("tiles", tiles.source);
    this.#tiles = tiles;
    this.#draw();
    // Water runs on far beyond a city.
    const ofKind = (isWanted) => boundsOf(shapes.filter((_, index) => isWanted(ground.layers[index].kind)).flat());
    this.frame(ofKind((kind) => kind === "districts") ?? ofKind((kind) => kind !== "water"));
    this.view.on("idle", () => (this.view.getContainer().ariaBusy = "false"));
  }

  /** A style that cannot be had gives way to a plain ground, since the alerts are still worth showing. */
  async #loadStyle() {
    const event = await Promise.race([this.view.once("style.load"), this.view.once("error")]);
    if (event.error && !this.#lifetime.signal.aborted) {
      console.error(`the base map's style cannot be loaded: ${event.error.message}`);
      this.#hasOwnStyle = true;
      await this.view.setStyle(BLANK, { diff: false }).once("style.load");
    } else if (!this.#hasOwnStyle) {
      // A style's server has only the fonts that the style names.
      const fonts = this.view.getStyle()?.layers.map(({ layout }) => layout?.["text-font"]);
      this.#font = fonts?.find((font) => font?.every?.((name) => typeof name === "string")) ?? LOCAL_FONT;
    }
  }

  #draw() {
    const { shapes, labels } = cityLayers(
      this.#layers,
      this.hiddenKinds,
      this.#font,
      !this.#hasOwnStyle || Boolean(this.#tiles),
    );
    const ground = this.#hasOwnStyle ? [backgroundLayer(), ...(this.#tiles?.layers() ?? [])] : [];
    const overlay = this.#overlay(this.#font);
    const isText = ({ type }) => type === "symbol";
    const layers = [
      ...ground,
      ...shapes,
      ...overlay.filter((layer) => !isText(layer)),
      ...labels,
      ...overlay.filter(isText),
    ];
    this.#drawn.forEach(({ id }) => this.view.removeLayer(id));
    layers.forEach((layer) => this.view.addLayer(layer));
    this.#drawn = layers;
  }
}

/** @param {string} url */
function load(url) {
  const read = async () => {
    try {
      const reply = await fetch(url);
      if (!reply.ok) throw new Error(`status ${reply.status}`);
      const geojson = await reply.json();
      return geojson.features ?? [geojson];
    } catch (error) {
      // The other layers are still worth showing.
      console.error(`the map layer ${url} cannot be loaded: ${error}`);
      fetched.delete(url);
      return [];
    }
  };
  if (!fetched.has(url)) fetched.set(url, read());
  return fetched.get(url);
}
