// The Quality view: what each step has lost and saved, beside the calls that took none.

import { searchBox } from "../lib/controls.js";
import { card, el, muted, setChildren, setText } from "../lib/dom.js";
import { counted, dollars, duration, NONE, whole } from "../lib/format.js";
import { badge, notice, tiles } from "../lib/marks.js";
import { Table } from "../lib/table.js";
import { rangePicker } from "./history/controls.js";
import { covered, ledgerNotices, NO_NAME, RANGE, Results } from "./history/results.js";
import { Sorting } from "./history/sorting.js";

export const refreshSeconds = 60;

const ROWS_MAX = 50;
const NAMED_AGENTS_MAX = 5;
const FROM_TOTALS =
  "For a range this large, losses rest on its latest scores, and turns and dollars a task may be left out. " +
  "swarmgate report --quality has them all.";
const ROWS_DELETED =
  "The rows of some of these calls have been deleted, so this is from totals, which may take in the whole of the " +
  "first and the last day. Turns and dollars a task are left out.";
const EXPLANATIONS = [
  "A step is a cheaper way to make a call. Its loss is how much lower its calls score, from 0 to 1, with a 95% " +
    "interval. It is marked where the whole interval is above 0.",
  "A loss needs scores, from POST /api/outcomes, for 20 stepped and 20 unstepped conversations or tasks. With a" +
    " * it is from all scores, since the random control has too few, and busy times may bias it.",
  "The grey figures are those of calls that took no step. Easy calls and busy times are on the stepped side, so" +
    " take a difference as a warning and not as proof. Savings are estimates.",
];

const sum = (lines, field) => lines.reduce((total, line) => total + line[field], 0);
const share = (value) => `${(value * 100).toFixed(1)}%`;
const known = (value, format) => ((value ?? null) === null ? NONE : format(value));
const identity = (line, step = line.step) => JSON.stringify([line.agent, line.model, step]);
const twoLines = (first, second) => [el("div", {}, first), el("div", { className: "muted second" }, second)];
const figure = (title, sort, field, format) => ({
  title,
  sort,
  className: "number",
  value: (line) => line[field],
  cell: (line) => known(line[field], format),
});

function compared(title, sort, field, format) {
  return {
    ...figure(title, sort, field, format),
    cell: (line) => twoLines(known(line[field], format), known(line.unstepped?.[field], format)),
  };
}

function loss(line) {
  if (line.loss === null) return muted("too few scores");
  const mean = line.loss.toFixed(2) + (line.loss_from === "control" ? "" : " *");
  return twoLines(
    line.loss_low > 0 ? badge("warn", mean) : mean,
    `${line.loss_low.toFixed(2)} to ${line.loss_high.toFixed(2)}`,
  );
}

const STEP_COLUMNS = [
  { title: "Step", className: "wide", cell: (line) => twoLines(line.step, `from ${line.model}`) },
  compared("Calls", "calls", "calls", whole),
  compared("Scores", "scores", "outcomes", whole),
  { ...figure("Loss", "loss", "loss"), cell: loss },
  figure("Dollars saved", "saved", "estimated_dollars_saved", dollars),
  figure("Waiting saved", "waiting", "estimated_wait_saved_seconds", duration),
  compared("Cut", "cut", "cut_share", share),
  compared("Empty", "empty", "empty_share", share),
  compared("Errors", "errors", "error_share", share),
  compared("Turns a conversation", "turns", "turns_per_conversation", (turns) => turns.toFixed(1)),
  compared("Dollars a task", "task", "dollars_per_task", dollars),
];
const AGENT_COLUMN = {
  title: "Agent",
  sort: "agent",
  firstOrder: "asc",
  value: (line) => line.agent,
  cell: (line) => line.agent || NO_NAME,
};

/** The lines of steps, each with the line of the same agent's calls that took none. */
function steppedLines(lines) {
  const byIdentity = new Map(lines.map((line) => [identity(line), line]));
  return lines.filter((line) => line.step).map((line) => ({ ...line, unstepped: byIdentity.get(identity(line, "")) }));
}

function keptBack(lines) {
  const agents = [
    ...new Set(lines.filter((line) => !line.is_total && line.calls_past_max_loss).map((line) => line.agent || NO_NAME)),
  ];
  const more = agents.length > NAMED_AGENTS_MAX ? ` and ${whole(agents.length - NAMED_AGENTS_MAX)} more` : "";
  return (
    agents.length > 0 &&
    notice(
      "warn",
      `Kept from a step for losing more than max_loss: ${agents.slice(0, NAMED_AGENTS_MAX).join(", ")}${more}.`,
    )
  );
}

function totals(lines) {
  const ofAll = lines.filter((line) => line.is_total);
  const stepped = ofAll.filter((line) => line.step);
  const isUnpriced = stepped.length > 0 && stepped.every((line) => line.estimated_dollars_saved === null);
  return tiles([
    ["Stepped calls", whole(sum(stepped, "calls"))],
    ["Scores", whole(sum(ofAll, "outcomes"))],
    ["Dollars saved", dollars(isUnpriced ? null : sum(stepped, "estimated_dollars_saved"))],
    ["Waiting saved", duration(sum(stepped, "estimated_wait_saved_seconds"))],
    ["Kept from a step", whole(sum(ofAll, "calls_past_max_loss"))],
  ]);
}

export function create(root) {
  const range = rangePicker("7d");
  const search = searchBox("q", "Find an agent, a model or a step");
  const sorting = new Sorting([AGENT_COLUMN, ...STEP_COLUMNS]);
  const steps = new Table({ columns: STEP_COLUMNS, key: identity, id: "quality-steps", empty: "No call took a step." });
  const agents = new Table({
    columns: sorting.columns,
    key: identity,
    id: "quality-agents",
    empty: "Nothing matches.",
  });
  const notices = el("div", { className: "stack" });
  const figures = el("dl", { className: "tiles" });
  const extent = el("p", { className: "muted extent" });
  const byAgent = el(
    "section",
    { className: "card" },
    el("div", { className: "toolbar card-head" }, el("h2", {}, "By agent"), search.root),
    agents.root,
  );
  const explanations = el(
    "div",
    { className: "muted explanations" },
    EXPLANATIONS.map((text) => el("p", {}, text)),
  );
  const results = new Results(
    "quality",
    RANGE,
    notices,
    figures,
    extent,
    card("Each step, over all agents", steps.root, explanations),
    byAgent,
  );
  root.append(el("div", { className: "toolbar" }, range.root), results.root);

  function load(state, signal) {
    for (const control of [range, search]) control.show(state);
    return results.load(state, signal);
  }

  function draw(data, state) {
    const leftOut =
      data.lines_left_out > 0 &&
      notice(
        "warn",
        `${counted(data.lines_left_out, "line")} with few calls are left out. swarmgate report --quality has them.`,
      );
    setChildren(notices, ledgerNotices(data), keptBack(data.lines), leftOut);
    setChildren(figures, totals(data.lines));
    const whyInexact = data.lacks_rows ? ROWS_DELETED : FROM_TOTALS;
    setText(extent, `${covered(data)}.${data.is_exact ? "" : ` ${whyInexact}`}`);
    const stepped = steppedLines(data.lines);
    steps.show(stepped.filter((line) => line.is_total));
    byAgent.hidden = stepped.length === 0;
    sorting.show(state, "calls");
    const wanted = (state.q ?? "").trim().toLowerCase();
    const rows = stepped.filter(
      (line) =>
        !line.is_total && [line.agent, line.model, line.step].some((name) => name.toLowerCase().includes(wanted)),
    );
    agents.show(sorting.sorted(rows).slice(0, ROWS_MAX), {
      hidden: Math.max(0, rows.length - ROWS_MAX),
      hint: "Find them by name, or sort another way.",
    });
  }

  return { load, draw, fetchedAt: results.fetchedAt };
}
