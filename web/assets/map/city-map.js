// The only module that uses MapLibre. src/map/binding.rs is its one caller.

import { Map as MapLibre, Marker, NavigationControl, ScaleControl } from "/vendor/maplibre-gl/maplibre-gl.mjs";
import { boundsOf, collection, middlesOf, point } from "./geometry.js";
import { styleLayers } from "./style.js";

const SVG = "http://www.w3.org/2000/svg";
const PICK_PIXELS = 6;
const MARGIN = { top: 60, right: 30, bottom: 80, left: 30 };

export class CityMap {
  #map;
  #ready;
  #cityLayers = [];
  #events = collection([]);
  /** @type {Map<string, Marker>} */
  #markers = new Map();
  /** Until a layer gives the city's extent, the events do. Undefined while layers are loading. */
  #isFramed;
  #hasFramedAlerts = false;
  #wanted;
  #lifetime = new AbortController();

  /**
   * @param {HTMLElement} container
   * @param {(feed: number, lon: number, lat: number) => void} onPick
   */
  constructor(container, onPick) {
    const map = new MapLibre({
      container,
      style: { version: 8, sources: { events: { type: "geojson", data: this.#events } }, layers: styleLayers([]) },
      attributionControl: false,
      dragRotate: false,
      maxPitch: 0,
      maxZoom: 18,
      fadeDuration: 0,
    });
    this.#map = map;
    map.touchZoomRotate.disableRotation();
    map.addControl(new NavigationControl({ showCompass: false }), "bottom-right");
    map.addControl(new ScaleControl(), "bottom-left");
    this.#ready = map.once("load");

    /** @param {{ x: number, y: number }} at */
    const dotAt = ({ x, y }) => {
      const box = [
        [x - PICK_PIXELS, y - PICK_PIXELS],
        [x + PICK_PIXELS, y + PICK_PIXELS],
      ];
      return map.getLayer("events") && map.queryRenderedFeatures(box, { layers: ["events"] })[0]?.properties;
    };
    map.on("mousemove", (move) => container.classList.toggle("over-dot", Boolean(dotAt(move.point))));
    map.on("click", (click) => {
      const dot = !click.originalEvent.target.closest(".marker") && dotAt(click.point);
      if (dot) onPick(dot.feed, dot.lon, dot.lat);
    });
    container.ariaBusy = "true";
    map.on("idle", () => (container.ariaBusy = String(this.#isFramed === undefined)));
    addEventListener("themechange", () => this.#whenReady(() => this.#restyle()), { signal: this.#lifetime.signal });
  }

  /** @param {{ url: string, kind: string, label: ?string }[]} layers */
  async setLayers(layers) {
    const loaded = await Promise.all(
      layers.map(async (layer) => ({ ...layer, features: await this.#load(layer.url) })),
    );
    this.#whenReady(() => {
      loaded.forEach(({ features }, index) => {
        this.#setSource(`shapes-${index}`, collection(features));
        this.#setSource(`middles-${index}`, collection(middlesOf(features)));
      });
      this.#cityLayers = layers;
      this.#restyle();
      // Water runs on far beyond a city.
      const districts = loaded.filter(({ kind }) => kind === "districts");
      const land = districts.length > 0 ? districts : loaded.filter(({ kind }) => kind !== "water");
      this.#isFramed ||= this.#frame(land.flatMap(({ features }) => features)) || this.#frame(this.#events.features);
      this.#frameAlerts();
    });
  }

  /** @param {Float64Array} dots Longitude, latitude, feed, colour and recency of each in turn. */
  setEvents(dots) {
    const features = [];
    for (let at = 0; at < dots.length; at += 5) {
      const [lon, lat, feed, colour, recency] = dots.subarray(at, at + 5);
      features.push(point([lon, lat], { lon, lat, feed, colour, recency }));
    }
    this.#events = collection(features);
    this.#whenReady(() => {
      this.#setSource("events", this.#events);
      if (this.#isFramed === false) this.#isFramed = this.#frame(features);
    });
  }

  /**
   * Alerts are links rather than pixels, so that a screen reader can name them.
   *
   * @param {{ href: string, title: string, place: { lon: number, lat: number }, severity: string, emphasis: string }[]} alerts
   */
  setAlerts(alerts) {
    const earlier = this.#markers;
    this.#markers = new Map();
    for (const alert of alerts) {
      const marker = this.#markers.get(alert.href) ?? earlier.get(alert.href) ?? this.#addMarker(alert);
      marker.getElement().dataset.emphasis = alert.emphasis;
      this.#markers.set(alert.href, marker);
      earlier.delete(alert.href);
    }
    earlier.forEach((marker) => marker.remove());
    this.#frameAlerts();
  }

  /** @param {number} lon @param {number} lat */
  reveal(lon, lat) {
    this.#wanted = this.#isFramed ? undefined : [lon, lat];
    if (this.#wanted) return;
    const { x, y } = this.#map.project([lon, lat]);
    const pane = this.#map.getContainer();
    const card = pane.parentElement.querySelector(".detail")?.offsetWidth ?? 0;
    const covered = card < pane.clientWidth * 0.6 ? card : 0;
    const isClear =
      x > MARGIN.left &&
      x < pane.clientWidth - covered - MARGIN.right * 2 &&
      y > MARGIN.top &&
      y < pane.clientHeight - MARGIN.bottom;
    if (!isClear) this.#map.easeTo({ center: [lon, lat], offset: [-covered / 2, 0] });
  }

  remove() {
    this.#lifetime.abort();
    this.#map.remove();
  }

  /** @param {() => void} action */
  async #whenReady(action) {
    await this.#ready;
    if (!this.#lifetime.signal.aborted) action();
  }

  /** @param {string} url */
  async #load(url) {
    try {
      const reply = await fetch(url, { signal: this.#lifetime.signal });
      if (!reply.ok) throw new Error(`status ${reply.status}`);
      const geojson = await reply.json();
      return geojson.features ?? [geojson];
    } catch (error) {
      // The other layers and the alerts are still worth showing.
      if (!this.#lifetime.signal.aborted) console.error(`the map layer ${url} cannot be loaded: ${error}`);
      return [];
    }
  }

  /** @param {string} id @param {object} data */
  #setSource(id, data) {
    this.#map.getContainer().ariaBusy = "true";
    const source = this.#map.getSource(id);
    if (source) source.setData(data);
    else this.#map.addSource(id, { type: "geojson", data });
  }

  #restyle() {
    this.#map.getContainer().ariaBusy = "true";
    this.#map.getLayersOrder().forEach((id) => this.#map.removeLayer(id));
    styleLayers(this.#cityLayers).forEach((layer) => this.#map.addLayer(layer));
  }

  /** Old events wait for a purpose. With no layers either, the alerts are all that says where the city is. */
  #frameAlerts() {
    if (this.#isFramed !== false || this.#hasFramedAlerts) return;
    const places = [...this.#markers.values()].map((marker) => point(marker.getLngLat().toArray(), {}));
    this.#hasFramedAlerts = this.#frame(places);
  }

  /** Fits the view to some features, and says whether they gave it anything to fit. @param {object[]} features */
  #frame(features) {
    const bounds = boundsOf(features);
    if (!bounds) return false;
    this.#map.fitBounds(bounds, { padding: MARGIN, maxZoom: 15, animate: false });
    queueMicrotask(() => this.#wanted && this.reveal(...this.#wanted));
    return true;
  }

  /** @param {{ href: string, title: string, place: { lon: number, lat: number }, severity: string }} alert */
  #addMarker({ href, title, place, severity }) {
    const icon = document.createElementNS(SVG, "svg");
    icon.appendChild(document.createElementNS(SVG, "use")).setAttribute("href", `/icons.svg#${severity}`);
    // The queue has the same links, and is the way through them by keyboard.
    const element = Object.assign(document.createElement("a"), {
      className: "marker",
      href,
      title,
      ariaLabel: title,
      tabIndex: -1,
    });
    element.dataset.severity = severity;
    element.append(icon);
    return new Marker({ element }).setLngLat(place).addTo(this.#map);
  }
}
