// The Spend view: dollars by team, agent, model or day. A group's name narrows the view to that group.

import { linkTo, readAddress } from "../lib/address.js";
import { searchBox } from "../lib/controls.js";
import { el, setChildren, setText } from "../lib/dom.js";
import { compact, dollars, exactDollars, NONE, percent, whole } from "../lib/format.js";
import { meter, notice, tiles } from "../lib/marks.js";
import { Table } from "../lib/table.js";
import { ask, nameChips, rangeOf, rangePicker, segments } from "./history/controls.js";
import {
  covered,
  ledgerNotices,
  NO_NAME,
  picked,
  RANGE,
  Results,
  servedModelNote,
  spent,
  whenDaysBegin,
} from "./history/results.js";
import { Sorting } from "./history/sorting.js";
import { SERIES_COLOURS, TimeChart } from "./history/time-chart.js";

export const refreshSeconds = 60;

const DAY = 86400;
const ROWS_MAX = 100;
const DEFAULT_RANGE = "30d";
const NAMES = ["team", "key", "agent", "model"];
const GROUPS = { team: "By team", key: "By key", agent: "By agent", model: "By model", day: "By day" };
const POOLED = "(other)"; // The totals' name for the cheapest of a period that had too many.

const cachedShare = (group) => (group.input_tokens ? group.cached_tokens / group.input_tokens : null);
const link = (href, text) => (href ? el("a", { href, title: text }, text) : text);
const figure = (title, sort, value, format) => ({
  title,
  sort,
  value,
  className: "number",
  cell: (group) => format(value(group), group),
});

const COLUMNS = [
  {
    title: "Name",
    sort: "name",
    firstOrder: "asc",
    value: (group) => group.name,
    cell: (group) => link(group.narrowed, group.name),
  },
  figure(
    "Spend",
    "dollars",
    (group) => group.dollars,
    (_, group) => spent(group),
  ),
  { title: "Share", cell: (group) => (group.share === null ? NONE : meter(group.share)) },
  figure(
    "Calls",
    "calls",
    (group) => group.calls,
    (calls, group) => link(group.callsLink, whole(calls)),
  ),
  figure("Tokens in", "input", (group) => group.input_tokens, compact),
  figure("Cached", "cached", cachedShare, percent),
  figure("Tokens out", "output", (group) => group.output_tokens, compact),
  figure("Stepped", "stepped", (group) => group.stepped / group.calls, percent),
  figure("Saved by steps", "saved", (group) => group.dollars_saved, dollars),
];

/** A group as a row, with its links: to the spend within it, and to its calls. */
function rowOf(group, by, total, state) {
  const name = group.name || NO_NAME;
  const share = total.dollars && group.dollars !== null ? group.dollars / total.dollars : null;
  if (name === POOLED) return { ...group, share };
  const only = by === "day" ? { range: "", from: name, to: name } : { [by]: name };
  const within = { ...picked(state, [...RANGE, ...NAMES]), ...only };
  if (!within.from && !within.to) within.range ??= DEFAULT_RANGE;
  const next = (by === "model" || by === "day" ? ["team", "agent", "model"] : ["agent", "model"]).find(
    (kind) => !within[kind],
  );
  const narrowed = linkTo("spend", { ...within, by: next ?? "day" });
  return { ...group, name, share, narrowed, callsLink: linkTo("calls", { ...within, sort: "dollars" }) };
}

/** A bar for every day from the first that had calls to the last, split among the dearest groups and all others. */
function dailyBars({ days, dearest }) {
  const [first, last] = [0, -1].map((end) => Date.parse(Object.keys(days).at(end)) / 1000);
  const times = Array.from({ length: (last - first) / DAY + 1 }, (_, index) => first + index * DAY);
  const valuesOf = (byDay) => times.map((time) => byDay[new Date(time * 1000).toISOString().slice(0, 10)] ?? 0);
  const series = dearest.map((group, index) => ({
    label: group.name || NO_NAME,
    colour: SERIES_COLOURS[index],
    values: valuesOf(group.days),
  }));
  const rest = valuesOf(days).map((all, at) =>
    Math.max(
      0,
      series.reduce((left, each) => left - each.values[at], all),
    ),
  );
  if (!series.length) series.push({ label: "spend", colour: SERIES_COLOURS[0], values: rest });
  else if (rest.some((each) => each > 1e-9)) series.push({ label: "all others", colour: "series-rest", values: rest });
  return { times, seconds: DAY, series };
}

function notices(data, state) {
  return [
    ...ledgerNotices(data),
    Boolean(state.model || data.by === "model") && servedModelNote(state, DEFAULT_RANGE),
    data.has_more &&
      notice(
        "warn",
        `Only the ${whole(data.groups.length)} dearest are listed and searched. swarmgate report has all.`,
      ),
  ];
}

function totals({ total }) {
  return tiles([
    ["Spend", spent(total)],
    ["Calls", whole(total.calls)],
    ["Tokens in", compact(total.input_tokens)],
    ["Cached", percent(cachedShare(total))],
    ["Tokens out", compact(total.output_tokens)],
    ["Saved by steps", dollars(total.dollars_saved)],
  ]);
}

export function create(root) {
  const range = rangePicker(DEFAULT_RANGE);
  const grouping = segments("Grouping", GROUPS, (by) => ask({ by, sort: "", order: "", q: "" }));
  const chips = nameChips(NAMES, (kind) => (kind === "team" && readAddress().state.by === "key" ? { by: "" } : {}));
  const search = searchBox("q", "Find a name");
  const chart = new TimeChart({
    id: "chart-spend",
    stacked: true,
    format: dollars,
    tick: exactDollars,
    onRange: (since, until) => ask(rangeOf(since, until)),
  });
  const sorting = new Sorting(COLUMNS);
  const table = new Table({ columns: sorting.columns, key: (group) => group.name, id: "spend-groups" });
  const title = el("h2");
  const warnings = el("div", { className: "stack" });
  const figures = el("dl", { className: "tiles" });
  const extent = el("p", { className: "muted extent" });
  const list = el(
    "section",
    { className: "card" },
    el("div", { className: "toolbar card-head" }, title, search.root),
    table.root,
  );
  const results = new Results("spend", [...RANGE, ...NAMES, "by"], warnings, figures, extent, chart.root, list);
  root.append(el("div", { className: "toolbar" }, range.root, grouping.root, chips.root), results.root);

  function load(state, signal) {
    for (const control of [range, chips, search]) control.show(state);
    grouping.press(state.by ?? "team");
    grouping.button("key").hidden = !state.team;
    return results.load(state, signal);
  }

  function draw(data, state) {
    const { by } = data;
    setChildren(warnings, notices(data, state));
    setChildren(figures, totals(data));
    setText(extent, `${covered(data)}. ${whenDaysBegin(data)}`);
    chart.root.hidden = Object.keys(data.days).length < 2;
    const summary = `The dearest day cost ${dollars(Math.max(...Object.values(data.days)))}.`;
    if (!chart.root.hidden) chart.show({ title: "Spend each day", summary, ...dailyBars(data) });
    setText(title, GROUPS[by]);
    sorting.show(state, by === "day" ? "name" : "dollars");
    const wanted = (state.q ?? "").trim().toLowerCase();
    const rows = data.groups
      .map((group) => rowOf(group, by, data.total, state))
      .filter((row) => row.name.toLowerCase().includes(wanted));
    const shown = sorting.sorted(rows).slice(0, by === "day" ? Infinity : ROWS_MAX);
    const empty = data.groups.length ? "No name matches." : "No call began in this time.";
    table.show(shown, { hidden: rows.length - shown.length, hint: "Find them by name, or sort the other way.", empty });
  }

  return { load, draw, fetchedAt: results.fetchedAt };
}
