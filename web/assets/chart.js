// Bars or lines, in the theme's colours. src/ui/chart.rs is the caller.

import { token } from "./map/ground.js";

const HEIGHT = 260;
/** The least room for a name that is set at a slant, and for one bar. */
const [NAME_WIDTH, BAR_WIDTH] = [20, 6];
const LONGEST_NAME = 32;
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

const ruler = document.createElement("canvas").getContext("2d");
const colourOf = (index) => token(`feed-${COLOURS[index % COLOURS.length]}`);
const font = () => `12px ${token("font")}`;

/** @param {string[]} texts */
function widest(texts) {
  ruler.font = font();
  return Math.ceil(Math.max(0, ...texts.map((text) => ruler.measureText(text ?? "").width)));
}

/** Names that start alike often differ at the end, so the middle goes. @param {string} text */
function shortened(text) {
  const letters = [...text];
  const half = LONGEST_NAME / 2;
  return letters.length > LONGEST_NAME ? [...letters.slice(0, half), "…", ...letters.slice(1 - half)].join("") : text;
}

/** Every name is shown: at a slant if need be, on a chart that is as wide as they take. */
function namedLayout(names, seriesCount, room) {
  const labels = names.map(shortened);
  const longest = widest(labels);
  const isSlanted = (longest + 12) * names.length > room - 120;
  const reach = isSlanted ? Math.ceil(longest * Math.SQRT1_2) : 0;
  const left = Math.max(0, reach - 40);
  return {
    width: Math.max(room, 120 + left + names.length * Math.max(NAME_WIDTH, seriesCount * BAR_WIDTH)),
    height: HEIGHT + reach,
    padding: [null, null, null, left],
    axis: { splits: () => [...names.keys()], values: () => labels, rotate: isSlanted ? 45 : 0, size: 40 + reach },
  };
}

/** @param {any} uPlot @param {Drawing} drawing @param {number} room */
function options(uPlot, { label, x, zone, names, series, bars }, room) {
  const { axis: byName, ...size } = names ? namedLayout(names, series.length, room) : { width: room, height: HEIGHT };
  const line = { stroke: token("line"), width: 1 };
  const axis = { stroke: token("text-soft"), font: font(), grid: line, ticks: line };
  const name = (place) => names[place] ?? "";
  const byNumber = {
    space: 24 + widest([x[0], x.at(-1)].map((at) => at.toLocaleString())),
    ...(x.every(Number.isInteger) && { incrs: WHOLE_STEPS }),
  };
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
  const drawn = ([label, values], index) => {
    const colour = colourOf(index);
    const isSecondRound = index >= COLOURS.length;
    // A value between two gaps has no line to show it.
    const points = values.includes(null) ? { show: true, size: 4, fill: colour } : {};
    if (!bars) return { label, stroke: colour, width: 2, dash: isSecondRound ? [6, 4] : undefined, points };
    // Each series takes its share of a step, side by side.
    const width = Math.min(Number.isFinite(step) ? step : margin, (x.at(-1) - x[0] + 2 * margin) / 8) * share;
    const starts = x.map((at) => at + (index - series.length / 2) * width);
    const disp = { x0: { unit: 1, values: () => starts }, size: { unit: 1, values: () => [width] } };
    return {
      label,
      stroke: colour,
      fill: isSecondRound ? token("surface") : colour,
      width: isSecondRound ? 2 : 0,
      points: { show: false },
      paths: uPlot.paths.bars({ disp }),
    };
  };
  const moment = isDaily ? "{D} {MMM} {YYYY}" : "{D} {MMM} {YYYY}, {HH}:{mm}";
  const shown = names ? (_, at) => (at === null ? "–" : name(at)) : zone ? moment : undefined;
  return {
    ...size,
    tzDate: zone ? (seconds) => uPlot.tzDate(new Date(seconds * 1000), zone) : undefined,
    // A colour's second series has a hollow marker. The horizontal axis is series 0.
    legend: { markers: { width: 2, fill: (_, at) => (at <= COLOURS.length ? colourOf(at - 1) : null) } },
    cursor: { drag: { x: false }, y: false },
    scales: {
      x: { time: Boolean(zone), range: () => [x[0] - margin, x.at(-1) + margin] },
      y: {
        range: (_, least, most) => uPlot.rangeNum(Math.min(0, least), Math.max(0, most) || (least ? 0 : 1), 0.1, true),
      },
    },
    axes: [
      { ...axis, grid: { show: false }, ...(names ? byName : zone ? byTime : byNumber) },
      { ...axis, size: (_, labels) => 24 + widest(labels ?? []), ...(isWhole && { incrs: WHOLE_STEPS }) },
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
