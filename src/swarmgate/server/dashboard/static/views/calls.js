// The Calls view: the ledger's calls, a page at a time. `state.call` is the one whose story is open.

import { linkTo, readAddress, setState } from "../lib/address.js";
import { searchBox } from "../lib/controls.js";
import { el, muted, setChildren, setText } from "../lib/dom.js";
import { clockTime, counted, dateTime, dollars, duration, NONE, whole } from "../lib/format.js";
import { notice, outcomeBadge } from "../lib/marks.js";
import { Table } from "../lib/table.js";
import { ask, menu, nameChips, rangePicker } from "./history/controls.js";
import { covered, ledgerNotices, RANGE, Results } from "./history/results.js";
import { Sorting } from "./history/sorting.js";
import { showAddressedStory } from "./history/story.js";

export const refreshSeconds = 30;

const NAMES = ["team", "key", "agent", "model", "task"];
const ASKED = [...RANGE, ...NAMES, "q", "outcome", "priority", "sort", "order", "after", "search"];
const OUTCOME_GROUPS = {
  "not-ok": "all but ok",
  refused: "refused by a queue, budget or limit",
  rejected: "rejected, or not allowed for its key",
};
// For each sort: the calls that come before a value in descending order, and those in ascending order.
const BEYOND = {
  time: (at) => ["began after", "began before"].map((words) => `${words} ${dateTime(at)}`),
  wait: (ms) => ["waited longer", "waited less"].map((words) => `${words} than ${duration(ms / 1000)}`),
  duration: (ms) => ["took longer", "took less"].map((words) => `${words} than ${duration(ms / 1000)}`),
  dollars: (amount) => ["cost more", "cost less"].map((words) => `${words} than ${dollars(Math.max(0, amount))}`),
  tokens: (tokens) => ["used more", "used fewer"].map((words) => `${words} than ${whole(tokens)} tokens`),
};

const began = (at) =>
  `${new Date(at * 1000).toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${clockTime(at)}`;
const linkWith = (changes) => linkTo("calls", { ...readAddress().state, ...changes });

/** A name that narrows the list to its calls. It takes no stop of the Tab key, since the story has the same link. */
function name(kind, text) {
  return text
    ? el(
        "a",
        {
          className: "name",
          title: text,
          tabIndex: -1,
          href: linkWith({ [kind]: text, after: "", search: "", call: "" }),
        },
        text,
      )
    : muted(NONE);
}

function model(call) {
  const served = call.served_by || call.asked;
  return [
    name("model", served),
    (call.stepped || served !== call.asked) &&
      el("span", { className: "muted", title: `It asked for ${call.asked}` }, call.stepped ? " ↓ step" : " ↪"),
  ];
}

const COLUMNS = [
  { title: "Time", sort: "time", cell: (call) => began(call.started_at) },
  { title: "Team", cell: (call) => name("team", call.team) },
  { title: "Agent", cell: (call) => name("agent", call.agent) },
  { title: "Task", cell: (call) => name("task", call.task) },
  { title: "Model or tool", cell: model },
  { title: "Priority", cell: (call) => call.priority },
  { title: "Wait", sort: "wait", className: "number", cell: (call) => duration(call.queued_seconds) },
  { title: "Duration", sort: "duration", className: "number", cell: (call) => duration(call.duration_seconds) },
  { title: "Tokens", sort: "tokens", className: "number", cell: (call) => whole(call.tokens) },
  {
    title: "Cost",
    sort: "dollars",
    className: "number",
    cell: (call) => (call.dollars === null && !call.unpriced ? NONE : dollars(call.dollars)),
  },
  { title: "Outcome", cell: (call) => outcomeBadge(call.outcome) },
  {
    title: "",
    className: "action",
    cell: (call) => el("button", { value: call.id, onclick: () => setState({ call: call.id }) }, "Story"),
  },
];

/** Says what a search that ran out of time did search, and offers to go on. */
function unfinished({ beyond_value: value, before_latest_calls: latest }, { sort, order }, state) {
  const searched =
    latest === null
      ? `It covered every call that ${BEYOND[sort](value)[order === "asc" ? 1 : 0]}, and only some of the others.`
      : `It covered only the latest ${counted(latest, "call")}, since the ledger is still being indexed.`;
  const goOn = el(
    "button",
    { className: "primary", onclick: () => setState({ search: "thorough" }) },
    "Search the rest",
  );
  const next = state.search === "thorough" ? "Choose a shorter range to search them all." : goOn;
  return notice("warn", `This search is not finished, so calls may be missing. ${searched} `, next);
}

function extentOf(data) {
  if (data.is_found_by_id) return "This call was found by its id, whatever the range and the filters.";
  const isCut = data.oldest_call_at !== null && data.oldest_call_at > data.since;
  return `${covered(data)}.${isCut ? ` The oldest call in the ledger is from ${dateTime(data.oldest_call_at)}.` : ""}`;
}

export function create(root) {
  const range = rangePicker("24h");
  const search = searchBox("q", "Agent, task, model, key, team or call id");
  search.root.addEventListener("input", () => {
    const { state } = readAddress();
    if (state.after || state.search) ask({}, { replace: true });
  });
  const outcome = menu("outcome", "Any outcome");
  const priority = menu(
    "priority",
    "Any priority",
    ["critical", "standard", "trivial"].map((each) => [each, each]),
  );
  const chips = nameChips(NAMES);
  const sorting = new Sorting(COLUMNS);
  const table = new Table({ columns: sorting.columns, key: (call) => call.id, id: "call-list" });
  const notices = el("div", { className: "stack" });
  const extent = el("p", { className: "muted extent" });
  const turnTo = (after) => {
    setState({ after });
    scrollTo(0, 0);
  };
  const first = el("button", { onclick: () => turnTo("") }, "First page");
  const next = el("button", { onclick: () => turnTo(next.value) }, "Next page");
  const pager = el("div", { className: "buttons" }, first, next);
  const results = new Results("calls", ASKED, notices, extent, el("section", { className: "card" }, table.root, pager));
  const filters = el("div", { className: "toolbar" }, search.root, outcome.root, priority.root, chips.root);
  root.append(el("div", { className: "toolbar" }, range.root), filters, results.root);

  function load(state, signal) {
    for (const control of [range, search, outcome, priority, chips]) control.show(state);
    showAddressedStory();
    return results.load(state, signal, { refreshes: state.search !== "thorough" && !state.call });
  }

  function draw(data, state) {
    outcome.show(
      state,
      data.outcomes.map((each) => [each, OUTCOME_GROUPS[each] ?? each]),
    );
    sorting.show(state, "time");
    setChildren(notices, ledgerNotices(data), data.unsearched && unfinished(data.unsearched, sorting, state));
    setText(extent, extentOf(data));
    table.show(data.calls, {
      empty: data.unsearched ? "No call has matched so far." : "No call in this time matches.",
    });
    first.disabled = !state.after;
    next.disabled = !data.next_after;
    next.value = data.next_after ?? "";
    pager.hidden = first.disabled && next.disabled;
  }

  return { load, draw, fetchedAt: results.fetchedAt };
}
