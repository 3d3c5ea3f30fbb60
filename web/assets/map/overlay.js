// How events are drawn: as dots, as clusters or as heat. Each feature is one cell of the core's grid.

import { feedColour, token } from "./ground.js";

export const SOURCES = {
  events: {},
  clustered: { cluster: true, clusterRadius: 56, clusterProperties: { count: ["+", ["get", "count"]] } },
  ring: {},
};

const IS_CLUSTER = ["any", ["has", "cluster_id"], [">", ["get", "count"], 1]];
const MAGNITUDE = ["log10", ["get", "count"]];

/** @param {number} oldest @param {number} newest */
const byRecency = (oldest, newest) => ["interpolate", ["exponential", 12], ["get", "recency"], 0, oldest, 1, newest];

/** @param {string} source @param {unknown} filter */
function dots(source, filter) {
  const radius = (oldest, newest) => ["+", byRecency(oldest, newest), ["min", 2, MAGNITUDE]];
  const paint = {
    "circle-color": feedColour(),
    "circle-opacity": byRecency(0.5, 1),
    "circle-radius": ["interpolate", ["linear"], ["zoom"], 11, radius(1.9, 3), 16, radius(4.5, 7)],
  };
  return { id: "dots", type: "circle", source, filter, paint, layout: { "circle-sort-key": ["get", "recency"] } };
}

/** @param {string[]} font */
function clusters(font) {
  const of = { source: "clustered", filter: IS_CLUSTER };
  const thousands = ["concat", ["round", ["/", ["get", "count"], 1000]], "k"];
  const paint = {
    "circle-color": token("raised"),
    "circle-radius": ["+", 10, ["*", 3.5, MAGNITUDE]],
    "circle-stroke-color": token("accent"),
    "circle-stroke-width": 1.5,
  };
  const layout = {
    "text-field": ["case", ["<", ["get", "count"], 1000], ["to-string", ["get", "count"]], thousands],
    "text-font": font,
    "text-size": 11,
    "text-allow-overlap": true,
  };
  return [
    dots("clustered", ["!", IS_CLUSTER]),
    { ...of, id: "clusters", type: "circle", paint },
    { ...of, id: "cluster-counts", type: "symbol", layout, paint: { "text-color": token("text") } },
  ];
}

function heat() {
  const ramp = [0, "transparent", 0.12, token("heat-low"), 0.5, token("heat-middle"), 1, token("heat-high")];
  const paint = {
    "heatmap-weight": ["get", "weight"],
    "heatmap-radius": Math.max(innerWidth, innerHeight) / 40,
    "heatmap-opacity": 0.8,
    "heatmap-color": ["interpolate", ["linear"], ["heatmap-density"], ...ramp],
  };
  return { id: "heat", type: "heatmap", source: "events", paint };
}

/** @param {?string} drawing @param {string[]} font */
export function overlayLayers(drawing, font) {
  const ring = { id: "ring", type: "line", source: "ring", paint: { "line-color": token("text"), "line-width": 1.5 } };
  if (drawing === "clusters") return [...clusters(font), ring];
  return [drawing === "heat" ? heat() : dots("events", true), ring];
}
