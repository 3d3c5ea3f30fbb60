// The control room's map. src/map/binding.rs is its one caller.

import { Marker } from "/vendor/maplibre-gl/maplibre-gl.mjs";
import { BaseMap } from "./base-map.js";
import { boundsOf, circle, point } from "./geometry.js";
import { SOURCES, overlayLayers } from "./overlay.js";

const SVG = "http://www.w3.org/2000/svg";
const PICK_PIXELS = 6;
/** A click looks around itself this far, and at least 100 m. */
const NEARBY_PIXELS = 30;
const MARGIN = { top: 60, right: 30, bottom: 110, left: 30 };

/** @typedef {{ lon: number, lat: number }} Place */
/** @typedef {{ key: string, href: ?string, title: string, place: Place, severity: string, count: ?string, emphasis: string }} AlertMarker */

export class CityMap {
  #base;
  #drawing = null;
  #events = [];
  /** @type {Map<string, Marker>} */
  #markers = new Map();
  /** Whether the view is only a guess from the alerts, which the events may better. */
  #isGuessed = false;

  /**
   * @param {HTMLElement} container
   * @param {import("./base-map.js").Ground} ground
   * @param {(bounds: string) => void} onMove
   * @param {(lon: number, lat: number, metres: number, feed: ?string) => void} onPick
   */
  constructor(container, ground, onMove, onPick) {
    const layers = (font) => overlayLayers(this.#drawing, font);
    this.#base = new BaseMap(container, ground, { sources: SOURCES, layers, margin: MARGIN });
    const { view } = this.#base;
    this.#base.whenReady(() => {
      const report = () => onMove(view.getBounds().toArray().flat().join());
      view.on("moveend", report);
      view.on("mousemove", (move) => container.classList.toggle("over-dot", Boolean(this.#featureAt(move.point))));
      view.on("click", (click) => click.originalEvent.target.closest(".marker") || this.#pick(click, onPick));
      report();
    });
  }

  /** @param {Record<string, { colour: number, span: number[], cells: number[][] }>} layers By feed. */
  setEvents(layers) {
    const counts = Object.values(layers).flatMap(({ cells }) => cells.map(([, , count]) => count));
    // Heat is relative to the view, so that it reads alike with a hundred events and with a million. The busiest
    // twentieth of cells count alike, or a few sensors would outshine the city.
    const most = counts.sort((a, b) => a - b)[Math.floor(counts.length * 0.95)];
    const weight = Math.min(1, 500 / counts.length) / most;
    this.#events = Object.entries(layers).flatMap(([feed, { colour, span, cells }]) =>
      cells.map(([lon, lat, count, time]) => {
        const recency = (time - span[0]) / (span[1] - span[0]);
        return point([lon, lat], { feed, colour, lon, lat, count, recency, weight: Math.min(count, most) * weight });
      }),
    );
    this.#showEvents();
  }

  /** @param {?string} drawing @param {boolean} showsZones */
  setDrawing(drawing, showsZones) {
    this.#drawing = drawing;
    this.#base.hiddenKinds = showsZones ? [] : ["zones"];
    this.#base.redraw();
    this.#showEvents();
  }

  /**
   * Alerts are links rather than pixels, so that a screen reader can name them.
   *
   * @param {AlertMarker[]} alerts
   */
  setMarkers(alerts) {
    const earlier = this.#markers;
    this.#markers = new Map();
    for (const alert of alerts) {
      const marker = this.#markers.get(alert.key) ?? earlier.get(alert.key) ?? this.#addMarker(alert);
      marker.getElement().dataset.emphasis = alert.emphasis;
      if (alert.href) marker.getElement().href = alert.href;
      this.#markers.set(alert.key, marker);
      earlier.delete(alert.key);
    }
    earlier.forEach((marker) => marker.remove());
    // Old events wait for a purpose. With no layers either, the alerts are all that says where the city is.
    this.#base.whenReady(() => {
      if (this.#base.isFramed || alerts.length === 0) return;
      this.#base.frame(boundsOfPlaces(alerts.map(({ place }) => place)), alerts.some(({ count }) => count) ? 11 : 14);
      this.#isGuessed = true;
    });
  }

  /** @param {?[Place, ?number]} ring Its centre, and its radius in metres. */
  setRing(ring) {
    this.#base.setFeatures("ring", ring ? [circle(ring[0], ring[1] ?? 300)] : []);
  }

  /** @param {Place[]} places */
  frameEvents(places) {
    this.#base.whenReady(() => {
      if (places.length === 0 || (this.#base.isFramed && !this.#isGuessed)) return;
      this.#base.frame(boundsOfPlaces(places));
      this.#isGuessed = false;
    });
  }

  /** @param {number[]} bounds */
  frame(bounds) {
    this.#base.whenReady(() => this.#base.frame(bounds));
  }

  /** @param {Place} place */
  reveal(place) {
    const { view } = this.#base;
    this.#base.whenReady(() => {
      if (!this.#base.isFramed) return;
      // A panel may just have taken some of the map's room.
      this.#base.fitContainer();
      const [{ x, y }, { clientWidth, clientHeight }] = [view.project(place), view.getContainer()];
      const isClear =
        x > MARGIN.left && x < clientWidth - MARGIN.right && y > MARGIN.top * 2 && y < clientHeight - MARGIN.bottom;
      if (!isClear) view.easeTo({ center: place });
    });
  }

  remove() {
    this.#base.remove();
  }

  #showEvents() {
    const isClustered = this.#drawing === "clusters";
    this.#base.setFeatures("events", isClustered ? [] : this.#events);
    this.#base.setFeatures("clustered", isClustered ? this.#events : []);
  }

  /** @param {{ x: number, y: number }} at */
  #featureAt({ x, y }) {
    const { view } = this.#base;
    const box = [-PICK_PIXELS, PICK_PIXELS].map((offset) => [x + offset, y + offset]);
    const layers = ["dots", "clusters"].filter((id) => view.getLayer(id));
    return layers.length > 0 ? view.queryRenderedFeatures(box, { layers })[0] : undefined;
  }

  /** A cluster opens up. Anywhere else is asked about. */
  #pick({ point: at, lngLat }, onPick) {
    const { view } = this.#base;
    const picked = this.#featureAt(at)?.properties;
    if (picked?.cluster) return this.#zoomInOn(lngLat);
    const reach = lngLat.distanceTo(view.unproject([at.x + NEARBY_PIXELS, at.y]));
    const metres = Math.min(50_000, Math.max(100, Math.round(reach / 50) * 50));
    const [lon, lat] = [picked?.lon ?? lngLat.lng, picked?.lat ?? lngLat.lat].map((degrees) =>
      Number(degrees.toFixed(6)),
    );
    onPick(lon, lat, metres, picked?.feed);
  }

  #zoomInOn(center) {
    this.#base.view.easeTo({ center, zoom: this.#base.view.getZoom() + 2 });
  }

  /** @param {AlertMarker} alert */
  #addMarker({ title, place, severity, count }) {
    const icon = document.createElementNS(SVG, "svg");
    icon.appendChild(document.createElementNS(SVG, "use")).setAttribute("href", `#icon-${severity}`);
    // The queue has the same alerts, and is the way through them by keyboard.
    const element = Object.assign(document.createElement(count ? "button" : "a"), {
      className: count ? "marker cluster" : "marker",
      title,
      ariaLabel: title,
      tabIndex: -1,
    });
    element.dataset.severity = severity;
    element.append(icon, count ?? "");
    if (count) element.addEventListener("click", () => this.#zoomInOn(place));
    return new Marker({ element }).setLngLat(place).addTo(this.#base.view);
  }
}

/** @param {Place[]} places */
const boundsOfPlaces = (places) => boundsOf(places.map(({ lon, lat }) => point([lon, lat], {})));
