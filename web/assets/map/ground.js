// How the ground is drawn. Colours come from styles/tokens.css, so the map follows the theme.

const FEED_COLOURS = 6;
export const LOCAL_FONT = ["system-ui"];

/** @param {string} name */
export const token = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** @param {...number} stops Pairs of a zoom and the size at that zoom. */
const byZoom = (...stops) => ["interpolate", ["exponential", 1.6], ["zoom"], ...stops];

/** @param {string} colour @param {unknown} width @param {object} [more] */
const line = (colour, width, more) => ({
  type: "line",
  layout: { "line-join": "round" },
  paint: { "line-color": token(colour), "line-width": width, ...more },
});

/** @param {string} colour @param {number} [opacity] */
const fill = (colour, opacity = 1) => ({
  type: "fill",
  paint: { "fill-color": token(colour), "fill-opacity": opacity },
});

/** @param {string} colour @param {number} minzoom @param {object} layout */
const text = (colour, minzoom, layout) => ({
  type: "symbol",
  minzoom,
  layout: { "text-font": LOCAL_FONT, "text-size": 11, "text-max-width": 8, ...layout },
  paint: { "text-color": token(colour), "text-halo-color": token("map-land"), "text-halo-width": 1.5 },
});

const ALONG_ROAD = { "symbol-placement": "line" };
const CAPITALS = { "text-transform": "uppercase", "text-letter-spacing": 0.12, "text-size": 12 };

const KINDS = {
  districts: () => ({ shapes: [fill("map-land"), line("map-border", 1)], label: text("map-label", 0, CAPITALS) }),
  water: () => ({ shapes: [fill("map-water")], label: text("map-label", 12, {}) }),
  parks: () => ({ shapes: [fill("map-park")], label: text("map-park-label", 13, {}) }),
  streets: () => ({
    shapes: [line("map-street", byZoom(11, 0.6, 13, 1.1, 17, 9))],
    label: text("map-label", 14.5, ALONG_ROAD),
  }),
  highways: () => ({
    shapes: [line("map-highway", byZoom(11, 1.4, 13, 2.6, 17, 14))],
    label: text("map-label", 13.5, ALONG_ROAD),
  }),
  zones: () => ({
    shapes: [fill("map-zone", 0.08), line("map-zone", 1, { "line-dasharray": [3, 3], "line-opacity": 0.7 })],
    label: text("map-zone", 13, {}),
  }),
};

/** The layers of vector tiles that are drawn, bottom first, by their names in Protomaps' and OpenMapTiles' schemas. */
const TILE_LAYERS = [
  [["earth"], () => fill("map-land")],
  [["park"], () => fill("map-park")],
  [
    ["landuse"],
    () => ({ ...fill("map-park"), filter: ["in", ["get", "kind"], ["literal", ["park", "forest", "wood"]]] }),
  ],
  [["water"], () => ({ ...fill("map-water"), filter: ["==", ["geometry-type"], "Polygon"] })],
  [["buildings", "building"], () => fill("map-street", 0.6)],
  [["roads", "transportation"], () => line("map-highway", byZoom(11, 0.5, 13, 1.1, 17, 8))],
  [["roads", "transportation_name"], () => text("map-label", 14, { ...ALONG_ROAD, "text-field": ["get", "name"] })],
  [["places", "place"], () => text("map-label", 0, { ...CAPITALS, "text-field": ["get", "name"] })],
];

export const backgroundLayer = () => ({
  id: "background",
  type: "background",
  paint: { "background-color": token("map-outside") },
});

/** @param {string[]} names The layers that the tiles have. */
export const tileLayers = (names) =>
  TILE_LAYERS.flatMap(([spellings, draw], index) =>
    spellings
      .filter((name) => names.includes(name))
      .map((name) => ({ ...draw(), id: `tiles-${index}-${name}`, source: "tiles", "source-layer": name })),
  );

/**
 * The city file's layers. The source of each is `shapes-N`, and of its areas' middles `middles-N`.
 *
 * @param {{ kind: keyof KINDS, label: ?string }[]} layers
 * @param {string[]} hiddenKinds
 * @param {string[]} font
 * @param {boolean} isOverTiles Districts are then only outlined.
 */
export function cityLayers(layers, hiddenKinds, font, isOverTiles) {
  const shapes = [];
  const labels = [];
  layers.forEach((layer, index) => {
    if (hiddenKinds.includes(layer.kind)) return;
    const drawing = KINDS[layer.kind]();
    const parts = drawing.shapes.slice(isOverTiles && layer.kind === "districts" ? 1 : 0);
    shapes.push(...parts.map((shape, part) => ({ ...shape, id: `shape-${index}-${part}`, source: `shapes-${index}` })));
    if (layer.label) {
      const layout = { ...drawing.label.layout, "text-font": font, "text-field": ["to-string", ["get", layer.label]] };
      const source = layout["symbol-placement"] === "line" ? `shapes-${index}` : `middles-${index}`;
      labels.push({ ...drawing.label, id: `label-${index}`, source, layout });
    }
  });
  // Where labels collide the topmost wins, and the broad layers at the bottom matter most.
  return { shapes, labels: labels.reverse() };
}

/** The `--feed-N` token that a feature's `colour` names. */
export function feedColour() {
  const colours = Array.from({ length: FEED_COLOURS }, (_, index) => [index, token(`feed-${index}`)]).flat();
  return ["match", ["get", "colour"], ...colours, token("map-label")];
}
