// The History view: calls, waits, pressure, steps and refusals over time.

import { linkTo } from "../lib/address.js";
import { el, setChildren, setText } from "../lib/dom.js";
import { compact, counted, dateTime, dollars, duration, exact, percent, whole } from "../lib/format.js";
import { tiles } from "../lib/marks.js";
import { Table } from "../lib/table.js";
import { ask, menu, rangeOf, rangePicker } from "./history/controls.js";
import { covered, ledgerNotices, NO_NAME, picked, RANGE, Results, servedModelNote, spent } from "./history/results.js";
import { SERIES_COLOURS, TimeChart } from "./history/time-chart.js";

export const refreshSeconds = 30;

const DEFAULT_RANGE = "24h";
const NAMES = ["team", "model"];
const PRIORITY_COLOURS = { critical: "series-4", standard: "series-1", trivial: "series-2" };
const COUNTS = { stacked: true, isWhole: true, format: whole, tick: compact };

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const refused = (bucket) => sum(Object.values(bucket.refusals));
const twoPlaces = (number) => number.toFixed(2);
const shareOf = (part, total) => percent(total.calls ? part / total.calls : null);
const ifCalls = (buckets, field) => buckets.map((bucket) => (bucket.calls ? bucket[field] : null));

function byPriority(buckets, field, missing) {
  return Object.entries(PRIORITY_COLOURS).map(([label, colour]) => ({
    label,
    colour,
    values: buckets.map((each) => each[field][label] ?? missing),
  }));
}

function byReason(buckets) {
  const reasons = [...new Set(buckets.flatMap((bucket) => Object.keys(bucket.refusals)))].sort();
  const colours = ["bad", ...SERIES_COLOURS, "muted", "text"];
  const series = reasons.map((label, index) => ({
    label,
    colour: colours[index % colours.length],
    values: buckets.map((each) => each.refusals[label] ?? 0),
  }));
  return series.length ? series : [{ label: "refused", colour: "bad", values: buckets.map(refused) }];
}

// For each chart: its options, and what it shows of the gateway's answer.
const CHARTS = [
  {
    options: { id: "chart-calls", ...COUNTS },
    title: "Calls",
    summary: ({ buckets, bucket_seconds }) =>
      `At most ${whole(Math.max(...buckets.map((each) => each.calls)))} in ${duration(bucket_seconds)}.`,
    series: (buckets) => byPriority(buckets, "calls_by_priority", 0),
  },
  {
    options: { id: "chart-waits", format: duration, tick: (seconds) => `${exact(seconds)} s`, top: 0.5 },
    title: "Mean wait",
    summary: ({ total }) =>
      `The time in a queue before a call is sent. The longest was ${duration(total.max_wait_seconds)}.`,
    series: (buckets) => byPriority(buckets, "wait_seconds_by_priority", null),
  },
  {
    options: { id: "chart-pressure", format: twoPlaces, top: 1 },
    title: "Pressure",
    summary: ({ total }) =>
      `What calls met at their gates, from 0 (idle) to 1 (saturated). The highest was ${twoPlaces(total.max_pressure)}.`,
    series: (buckets) => [
      { label: "highest", colour: "series-3", values: ifCalls(buckets, "max_pressure") },
      { label: "mean", colour: "series-1", values: ifCalls(buckets, "mean_pressure") },
    ],
  },
  {
    options: { id: "chart-steps", ...COUNTS },
    title: "Steps",
    summary: ({ total }) =>
      `${counted(total.stepped, "call was", "calls were")} made cheaper, saving about ${dollars(total.dollars_saved)}.`,
    series: (buckets) => [{ label: "stepped", colour: "series-5", values: buckets.map((each) => each.stepped) }],
  },
  {
    options: { id: "chart-refusals", ...COUNTS },
    title: "Refusals",
    summary: ({ buckets }) =>
      `Queues, budgets and limits refused ${counted(sum(buckets.map(refused)), "call")}. ` +
      "A call that its key may not make (403) is under Failures.",
    series: byReason,
  },
  {
    options: { id: "chart-failures", ...COUNTS },
    title: "Failures",
    summary: ({ total, buckets }) =>
      `${counted(total.failed - sum(buckets.map(refused)), "other call")} failed: rejected by a provider or for a ` +
      "key's rights, ended in an error, or left by the caller.",
    series: (buckets) => [
      { label: "failed", colour: "series-3", values: buckets.map((each) => each.failed - refused(each)) },
    ],
  },
];

const COLUMNS = [
  { title: "From", cell: (bucket) => el("a", { href: bucket.link }, dateTime(bucket.since)) },
  { title: "Calls", className: "number", cell: (bucket) => whole(bucket.calls) },
  { title: "Mean wait", className: "number", cell: (bucket) => duration(bucket.mean_wait_seconds) },
  { title: "Longest wait", className: "number", cell: (bucket) => duration(bucket.max_wait_seconds) },
  { title: "Highest pressure", className: "number", cell: (bucket) => twoPlaces(bucket.max_pressure) },
  { title: "Stepped", className: "number", cell: (bucket) => whole(bucket.stepped) },
  { title: "Refused", className: "number", cell: (bucket) => whole(refused(bucket)) },
  { title: "Failed", className: "number", cell: (bucket) => whole(bucket.failed - refused(bucket)) },
];

function totals({ total, buckets }, callsLink) {
  const link = (state, text) => el("a", { href: callsLink(state) }, text);
  const refusals = sum(buckets.map(refused));
  return tiles([
    ["Calls", link({}, whole(total.calls))],
    ["Mean wait", duration(total.mean_wait_seconds)],
    ["Longest wait", link({ sort: "wait" }, duration(total.max_wait_seconds))],
    ["Stepped", shareOf(total.stepped, total)],
    ["Refused", link({ outcome: "refused" }, whole(refusals))],
    ["Refused or failed", link({ outcome: "not-ok" }, whole(total.failed))],
    ["Spend", link({ sort: "dollars" }, spent(total))],
  ]);
}

export function create(root) {
  const range = rangePicker(DEFAULT_RANGE);
  const menus = { team: menu("team", "All teams"), model: menu("model", "All models and tools") };
  const charts = CHARTS.map(
    ({ options }) => new TimeChart({ ...options, onRange: (since, until) => ask(rangeOf(since, until)) }),
  );
  const table = new Table({ columns: COLUMNS, key: (bucket) => bucket.began_at, id: "buckets" });
  const notices = el("div", { className: "stack" });
  const figures = el("dl", { className: "tiles" });
  const extent = el("p", { className: "muted extent" });
  const body = el(
    "div",
    { className: "stack" },
    el(
      "div",
      { className: "charts" },
      charts.map((chart) => chart.root),
    ),
    el("details", { className: "card" }, el("summary", {}, "The same figures as a table"), table.root),
  );
  const results = new Results("timeline", [...RANGE, ...NAMES], notices, figures, extent, body);
  root.append(el("div", { className: "toolbar" }, range.root, menus.team.root, menus.model.root), results.root);

  function load(state, signal) {
    for (const control of [range, menus.team, menus.model]) control.show(state);
    return results.load(state, signal);
  }

  function draw(data, state) {
    const { buckets, bucket_seconds: seconds } = data;
    const callsLink = (more) =>
      linkTo("calls", { ...picked(state, NAMES), ...rangeOf(data.since, data.until), ...more });
    for (const kind of NAMES)
      menus[kind].show(
        state,
        data.choices[kind].map((name) => [name || NO_NAME, name || NO_NAME]),
      );
    setChildren(notices, ledgerNotices(data), state.model ? servedModelNote(state, DEFAULT_RANGE) : null);
    setChildren(figures, totals(data, callsLink));
    body.hidden = data.total.calls === 0;
    const hint = body.hidden
      ? "No call began in this time."
      : `Each point is ${duration(seconds)}. Drag over a chart to look closer.`;
    setText(extent, `${covered(data)}. ${hint}`);
    if (body.hidden) return;
    const times = buckets.map((bucket) => bucket.began_at);
    CHARTS.forEach(({ title, summary, series }, index) =>
      charts[index].show({ title, summary: summary(data), times, seconds, series: series(buckets) }),
    );
    const busy = buckets.filter((bucket) => bucket.calls).reverse();
    table.show(
      busy.map((bucket) => {
        const since = Math.max(bucket.began_at, data.since);
        return { ...bucket, since, link: callsLink(rangeOf(since, Math.min(bucket.began_at + seconds, data.until))) };
      }),
    );
  }

  return { load, draw, fetchedAt: results.fetchedAt };
}
