// The Budgets view: what is left of each budget, when it resets, and whether it refuses calls.

import { searchBox } from "../lib/controls.js";
import { card, el, muted, setChildren } from "../lib/dom.js";
import { counted, dateTime, dollars, duration, secondsUntil, whole } from "../lib/format.js";
import { get } from "../lib/gateway.js";
import { badge, meter, notice, tiles } from "../lib/marks.js";
import { Table } from "../lib/table.js";

export const refreshSeconds = 2;

const STATES = {
  fine: { tone: "good", text: "fine" },
  warned: { tone: "warn", text: "past its warning", meaning: "The share that warn_at names has been spent." },
  spent: { tone: "warn", text: "used up", meaning: "Nothing is left. No call has been refused lately." },
  refusing: { tone: "bad", text: "refusing calls", meaning: "What is left is less than a call may cost." },
};
const STORE_IS_AWAY = "The store does not answer, so these figures lack what other nodes have spent since it last did.";

export function create(root) {
  const search = searchBox("search", "Search by team, key, agent or model");
  const counts = el("dl", { id: "budget-counts", className: "tiles" });
  const notices = el("div", { id: "budget-notices", className: "notices" });
  const table = new Table({
    id: "budgets",
    key: (budget) => `${budget.name} ${budget.measure} ${budget.enforced}`,
    rowClass: (budget) => (budget.state === "refusing" ? "in-trouble" : ""),
    columns: [
      { title: "Budget", className: "wide", cell: (budget) => budget.name },
      { title: "State", cell: stateOf },
      { title: "Used", cell: (budget) => meter(budget.cap ? budget.spent / budget.cap : 1, STATES[budget.state].tone) },
      { title: "Spent", className: "number", cell: (budget) => amount(budget, budget.spent) },
      { title: "Reserved", className: "number", cell: (budget) => amount(budget, budget.reserved) },
      { title: "Left", className: "number", cell: (budget) => el("strong", {}, amount(budget, budget.left)) },
      { title: "Waiting", className: "number", cell: (budget) => whole(budget.waiting) },
      { title: "Resets", cell: resetOf },
    ],
  });
  const explanation =
    "A call reserves the most that it may cost, so a budget can refuse calls before all of it is spent.";
  root.append(
    el("div", { className: "toolbar" }, search.root),
    counts,
    notices,
    card("Budgets in this period", table.root, el("p", { className: "footnote muted" }, explanation)),
  );

  function load(state, signal) {
    return get("_dashboard", { budget_filter: state.search }, signal);
  }

  function draw({ budgets, budgets_hidden: hidden, budget_counts: tally, store }, state) {
    search.show(state);
    setChildren(counts, budgets.length ? tiles(countsOf(tally)) : []);
    setChildren(notices, !store.healthy && notice("bad", STORE_IS_AWAY));
    const empty = state.search?.trim() ? "No budget matches the search." : "The config has no budgets.";
    table.show(budgets, { hidden, hint: "Search to find one.", empty });
  }

  return { load, draw };
}

function countsOf({ total, refusing, past_warning: pastWarning }) {
  return [
    ["Budgets", whole(total)],
    ["Refusing calls", whole(refusing), refusing ? "bad" : ""],
    ["Past their warning", whole(pastWarning), pastWarning ? "warn" : ""],
  ];
}

function stateOf(budget) {
  if (!budget.enforced && budget.spent > budget.cap) return badge("warn", "not enforced, over its cap");
  const { tone, text, meaning } = STATES[budget.state];
  if (budget.unpriced_model) {
    const remedy = "Give the model a price, or its provider a default_price.";
    return [badge(tone, text, remedy), el("div", {}, muted(`${budget.unpriced_model} has no price`))];
  }
  return [badge(tone, text, meaning), !budget.enforced && muted(" · not enforced")];
}

function amount({ measure }, figure) {
  if (measure === "usd") return dollars(figure);
  return counted(figure, measure === "tokens" ? "token" : "call");
}

function resetOf({ resets_at: at }) {
  if (at === null) return muted("never: it is a task's");
  return [`in ${duration(secondsUntil(at))}`, muted(` · ${dateTime(at)}`)];
}
