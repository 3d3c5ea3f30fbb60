// Bars or lines, in the theme's colours. src/ui/chart.rs is the caller.

import { token } from "./map/ground.js";

const HEIGHT = 260;
const DAY = 86400;
/** Grey is left for last. */
const COLOURS = [2, 4, 1, 3, 5, 0];
const WHOLE_STEPS = Array.from({ length: 19 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();

/**
 * @typedef {object} Drawing
 * @property {string} label Of the horizontal axis.
 * @property {number[]} x Rising. Seconds, if there is a `zone`.
 * @property {?string} zone
 * @property {?string[]} names For each place, if they are categories.
 * @property {[string, (?number)[]][]} series
 * @property {boolean} bars
 */

/** @param {any} uPlot @param {Drawing} drawing @param {number} width */
function options(uPlot, { label, x, zone, names, series, bars }, width) {
  const line = { stroke: token("line"), width: 1 };
  const axis = { stroke: token("text-soft"), font: `12px ${token("font")}`, grid: line, ticks: line };
  const name = (place) => names[place] ?? "";
  const clipped = (text) => (text.length > 18 ? `${text.slice(0, 17)}…` : text);
  const byName = { incrs: [1, 2, 5, 10, 20, 50], space: 110, values: (_, at) => at.map(name).map(clipped) };
  const isDaily = zone === "UTC" && x.every((seconds) => seconds % DAY === 0);
  const byTime = {
    ...(isDaily && { incrs: [1, 2, 3, 7, 15, 30, 60, 90, 180, 365, 3650].map((days) => days * DAY) }),
    values: [
      [28 * DAY, "{MMM} {YYYY}"],
      [DAY, "{D} {MMM}"],
      [60, "{HH}:{mm}", "\n{D} {MMM}", null, "\n{D} {MMM}", null, null, null, 1],
      [0.001, "{HH}:{mm}:{ss}"],
    ],
  };
  const step = x.slice(1).reduce((least, next, at) => Math.min(least, next - x[at] || least), Infinity);
  const margin = Number.isFinite(step) ? step * (bars ? 0.6 : 0) : isDaily ? 3 * DAY : zone ? 3600 : 1;
  const isWhole = series.every(([, values]) => values.every((value) => Number.isInteger(value ?? 0)));
  const share = 0.8 / series.length;
  const drawn = ([label], index) => {
    const colour = token(`feed-${COLOURS[index % COLOURS.length]}`);
    if (!bars) return { label, stroke: colour, width: 2 };
    // Each series takes its share of a step, side by side.
    const width = Math.min(Number.isFinite(step) ? step : margin, (x.at(-1) - x[0] + 2 * margin) / 8) * share;
    const starts = x.map((at) => at + (index - series.length / 2) * width);
    const disp = { x0: { unit: 1, values: () => starts }, size: { unit: 1, values: () => [width] } };
    return {
      label,
      stroke: colour,
      fill: colour,
      width: 0,
      points: { show: false },
      paths: uPlot.paths.bars({ disp }),
    };
  };
  const moment = isDaily ? "{D} {MMM} {YYYY}" : "{D} {MMM} {YYYY}, {HH}:{mm}";
  const shown = names ? (_, at) => (at === null ? "–" : name(at)) : zone ? moment : undefined;
  return {
    width,
    height: HEIGHT,
    tzDate: zone ? (seconds) => uPlot.tzDate(new Date(seconds * 1000), zone) : undefined,
    cursor: { drag: { x: false }, y: false },
    scales: {
      x: { time: Boolean(zone), range: () => [x[0] - margin, x.at(-1) + margin] },
      y: { range: (_, least, most) => uPlot.rangeNum(Math.min(0, least), Math.max(0, most), 0.1, true) },
    },
    axes: [
      { ...axis, grid: { show: false }, ...(names ? byName : zone ? byTime : {}) },
      { ...axis, size: 64, ...(isWhole && { incrs: WHOLE_STEPS }) },
    ],
    series: [{ label, value: shown }, ...series.map(drawn)],
  };
}

export class Chart {
  #plot;
  #ended = new AbortController();

  /** @param {HTMLElement} container @param {string} json A {@link Drawing}. */
  constructor(container, json) {
    const drawing = JSON.parse(json);
    const { signal } = this.#ended;
    container.ariaBusy = "true";
    import("/vendor/uplot/uPlot.esm.js").then(({ default: uPlot }) => {
      if (signal.aborted) return;
      const draw = () => {
        this.#plot?.destroy();
        const data = [drawing.x, ...drawing.series.map(([, values]) => values)];
        this.#plot = new uPlot(options(uPlot, drawing, container.clientWidth), data, container);
      };
      draw();
      container.ariaBusy = "false";
      addEventListener("themechange", draw, { signal });
      addEventListener("resize", draw, { signal });
    });
  }

  remove() {
    this.#ended.abort();
    this.#plot?.destroy();
  }
}
