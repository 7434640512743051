// A card with a chart over even stretches of time.

import { axis, colour, newChart } from "../../lib/chart.js";
import { el, setText } from "../../lib/dom.js";
import { dateTime, NONE } from "../../lib/format.js";

export const SERIES_COLOURS = ["series-1", "series-2", "series-3", "series-4", "series-5"];
const DAY = 86400;
const HEIGHT = 190;
const WHOLE_STEPS = Array.from({ length: 12 }, (_, power) => [1, 2, 5].map((each) => each * 10 ** power)).flat();
const TIME_LABELS = [
  [DAY * 28, "{MMM} {YYYY}"],
  [DAY, "{D} {MMM}"],
  [60, "{HH}:{mm}", null, null, "\n{D} {MMM}", null, null, null, 1],
  [1, "{HH}:{mm}:{ss}"],
];

export const utcDay = (at) => new Date(at * 1000).toLocaleDateString("en-GB", { dateStyle: "medium", timeZone: "UTC" });

/**
 * With `stacked` its series are bars on top of each other, and otherwise lines. `format` writes a value, and `tick` one
 * on the axis. `onRange(since, until)` is called when a stretch is dragged over.
 */
export class TimeChart {
  #options;
  #chart = null;
  #title = el("h2");
  #summary = el("p", { className: "muted summary" });
  #holder = el("div", { className: "time-chart", role: "img" });

  constructor(options) {
    this.#options = { tick: options.format, top: 0, ...options };
    this.root = el(
      "section",
      { className: "card chart-card", id: options.id },
      this.#title,
      this.#summary,
      this.#holder,
    );
  }

  /** `times` are when the stretches begin. A series is `{ label, colour, values }`, with null for a gap. */
  show({ title, summary, times, seconds, series }) {
    setText(this.#title, title);
    setText(this.#summary, summary);
    this.#holder.ariaLabel = `${title}. ${summary}`;
    this.#chart?.destroy();
    const { stacked } = this.#options;
    const sumUpTo = (last) =>
      times.map((_, at) => series.slice(0, last + 1).reduce((sum, each) => sum + each.values[at], 0));
    const drawn = series.map((each, index) => ({ ...each, heights: stacked ? sumUpTo(index) : each.values }));
    if (stacked) drawn.reverse(); // The tallest is drawn first, and the others in front of it.
    // A day's bar stands over its date. Any other stands between the times at which it begins and ends.
    const middles = times.map((time) => time + (seconds === DAY ? 0 : seconds / 2));
    const data = [middles, ...drawn.map((each) => each.heights)];
    this.#chart = newChart(this.#holder, this.#plot(times, seconds, middles[0] - seconds / 2, drawn), data);
  }

  #plot(times, seconds, leftEdge, drawn) {
    const { tick, top, isWhole, onRange } = this.#options;
    const isDaily = seconds >= DAY;
    const when = (_, __, ___, at) => (at === null ? "" : (isDaily ? utcDay : dateTime)(times[at]));
    // Charts of the same times share the pointer. They do not share its clicks, or each would report the same drag.
    const sync = { key: `${times[0]} ${seconds}`, filters: { pub: (event) => event === "mousemove" } };
    function zoom(chart) {
      const { left, width } = chart.select;
      const [since, until] = [left, left + width].map((x) => (chart.posToVal(x, "x") - leftEdge) / seconds);
      if (width > 0) onRange(times[0] + Math.floor(since) * seconds, times[0] + Math.ceil(until) * seconds);
    }
    return {
      height: HEIGHT,
      padding: [8, 22, 0, 0],
      ...(isDaily && { tzDate: (at) => uPlot.tzDate(new Date(at * 1000), "UTC") }),
      cursor: { y: false, points: { show: false }, sync, drag: { setScale: false, dist: 6 } },
      hooks: { setSelect: [zoom] },
      scales: {
        x: { range: [leftEdge, leftEdge + times.length * seconds] },
        y: { range: (_, __, highest) => [0, Math.max(top, highest * 1.08) || 1] },
      },
      axes: [
        axis({
          grid: { show: false },
          size: 36,
          space: 64,
          values: TIME_LABELS,
          ...(isDaily && { incrs: [1, 2, 4, 7, 14, 30, 90, 365].map((days) => days * DAY) }),
        }),
        axis({
          size: 54,
          values: (_, ticks) => ticks.map((value) => tick(value)),
          ...(isWhole && { incrs: WHOLE_STEPS }),
        }),
      ],
      series: [{ label: "When", value: when }, ...drawn.map((each) => this.#series(each))],
    };
  }

  #series({ label, colour: name, values }) {
    const { stacked, format } = this.#options;
    const value = (_, __, ___, at) => (at === null ? "" : values[at] === null ? NONE : format(values[at]));
    if (stacked)
      return {
        label,
        value,
        width: 0,
        fill: colour(name),
        points: { show: false },
        paths: uPlot.paths.bars({ size: [0.85, 60] }),
      };
    // A value between two gaps has no line, so it gets a point.
    const alone = () =>
      values.flatMap((each, at) => (each !== null && (values[at - 1] ?? values[at + 1] ?? null) === null ? [at] : []));
    return {
      label,
      value,
      width: 1.5,
      stroke: colour(name),
      points: { show: false, filter: alone, size: 5, fill: colour(name) },
    };
  }
}
