// The little geometry that drawing needs.

/** @typedef {[number, number]} Position */

/** @param {object[]} features */
export const collection = (features) => ({ type: "FeatureCollection", features });

/** @param {Position} coordinates @param {object} properties */
export const point = (coordinates, properties) => ({
  type: "Feature",
  properties,
  geometry: { type: "Point", coordinates },
});

/** @param {{ lon: number, lat: number }} centre @param {number} metres */
export function circle({ lon, lat }, metres) {
  const [sides, degrees] = [64, metres / 111_195];
  const coordinates = Array.from({ length: sides + 1 }, (_, side) => {
    const angle = (2 * Math.PI * side) / sides;
    return [lon + (degrees * Math.cos(angle)) / Math.cos((lat * Math.PI) / 180), lat + degrees * Math.sin(angle)];
  });
  return { type: "Feature", properties: {}, geometry: { type: "LineString", coordinates } };
}

/**
 * The box around some features as [west, south, east, north], or null if they have no positions.
 *
 * @param {object[]} features
 */
export function boundsOf(features) {
  const bounds = [Infinity, Infinity, -Infinity, -Infinity];
  /** @param {unknown[]} part */
  const visit = (part) => {
    if (typeof part[0] !== "number") return part.forEach(visit);
    for (const axis of [0, 1]) {
      bounds[axis] = Math.min(bounds[axis], part[axis]);
      bounds[axis + 2] = Math.max(bounds[axis + 2], part[axis]);
    }
  };
  features.forEach((feature) => visit(feature.geometry?.coordinates ?? []));
  return bounds.every(Number.isFinite) && Math.abs(bounds[1]) <= 90 && Math.abs(bounds[3]) <= 90 ? bounds : null;
}

/**
 * One point for each area, in its largest part. MapLibre would label every part, in every tile.
 *
 * @param {object[]} features
 */
export function middlesOf(features) {
  return features.flatMap(({ geometry, properties }) => {
    const polygons = { Polygon: [geometry?.coordinates], MultiPolygon: geometry?.coordinates }[geometry?.type] ?? [];
    const [largest] = polygons.map(([outline = []]) => centroid(outline)).sort((a, b) => b.area - a.area);
    return largest?.area > 0 ? [point(largest.middle, properties)] : [];
  });
}

/** @param {Position[]} ring */
function centroid(ring) {
  let [twiceArea, x, y] = [0, 0, 0];
  for (let index = 1; index < ring.length; index += 1) {
    const [[x0, y0], [x1, y1]] = [ring[index - 1], ring[index]];
    const cross = x0 * y1 - x1 * y0;
    twiceArea += cross;
    x += (x0 + x1) * cross;
    y += (y0 + y1) * cross;
  }
  return { area: Math.abs(twiceArea / 2), middle: [x / (3 * twiceArea), y / (3 * twiceArea)] };
}
