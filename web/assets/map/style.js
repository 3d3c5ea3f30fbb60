// How each kind of layer is drawn. Colours come from styles/tokens.css, so the map follows the theme.

const FEED_COLOURS = 6;
const FONT = ["system-ui"];

/** @param {string} name */
const token = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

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
  layout: { "text-font": FONT, "text-size": 11, "text-max-width": 8, ...layout },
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

/**
 * The style's layers, bottom first: the city's shapes, the events, then the labels.
 *
 * @param {{ kind: keyof KINDS, label: ?string }[]} cityLayers The source of each is `shapes-N`, and of its areas'
 *   middles `middles-N`.
 */
export function styleLayers(cityLayers) {
  const shapes = [];
  const labels = [];
  cityLayers.forEach((layer, index) => {
    const drawing = KINDS[layer.kind]();
    shapes.push(
      ...drawing.shapes.map((shape, part) => ({ ...shape, id: `shape-${index}-${part}`, source: `shapes-${index}` })),
    );
    if (layer.label) {
      const layout = { ...drawing.label.layout, "text-field": ["to-string", ["get", layer.label]] };
      const source = layout["symbol-placement"] === "line" ? `shapes-${index}` : `middles-${index}`;
      labels.push({ ...drawing.label, id: `label-${index}`, source, layout });
    }
  });
  const background = { id: "background", type: "background", paint: { "background-color": token("map-outside") } };
  // Where labels collide the topmost wins, and the broad layers at the bottom matter most.
  return [background, ...shapes, events(), ...labels.reverse()];
}

function events() {
  const colours = Array.from({ length: FEED_COLOURS }, (_, index) => [index, token(`feed-${index}`)]).flat();
  /** @param {number} oldest @param {number} newest */
  const byRecency = (oldest, newest) => ["interpolate", ["exponential", 12], ["get", "recency"], 0, oldest, 1, newest];
  return {
    id: "events",
    type: "circle",
    source: "events",
    paint: {
      "circle-color": ["match", ["get", "colour"], ...colours, token("map-label")],
      "circle-opacity": byRecency(0.5, 1),
      "circle-radius": ["interpolate", ["linear"], ["zoom"], 11, byRecency(1.9, 3), 16, byRecency(4.5, 7)],
    },
  };
}
