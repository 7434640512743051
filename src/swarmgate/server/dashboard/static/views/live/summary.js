// The top of the Live view: the totals, and everything that needs somebody's attention.

import { linkTo } from "../../lib/address.js";
import { el } from "../../lib/dom.js";
import { counted, dollars, duration, whole } from "../../lib/format.js";
import { notice } from "../../lib/marks.js";

const NAMES_SHOWN_MAX = 3;

export function totalsOf(data) {
  const { totals } = data;
  const queues = [...data.models, ...data.gates].filter((part) => part.waiting);
  const waitingTone = ["bad", "warn"].find((level) => queues.some((part) => part.verdict.level === level));
  const saved = totals.dollars === null && totals.steps ? null : totals.dollars_saved;
  const figures = [
    ["Waiting", whole(totals.waiting), waitingTone],
    ["Running", whole(totals.running)],
    ["Calls since start", whole(totals.calls)],
    ["Stepped down", whole(totals.steps)],
    ["Spent", dollars(totals.dollars)],
    ["Saved (estimate)", dollars(saved)],
  ];
  if (totals.unpriced_calls) figures.push(["Unpriced calls", whole(totals.unpriced_calls)]);
  return figures;
}

/** The worst first. */
export function noticesOf(data) {
  return [...failures(data).map((text) => notice("bad", text)), ...warnings(data).map((text) => notice("warn", text))];
}

function failures(data) {
  const failing = data.credentials.filter((each) => each.error);
  const inTrouble = [...data.models, ...data.gates].filter((part) => part.verdict.level === "bad");
  return [
    budgetsIn("refusing", data.budgets, "Refusing calls"),
    ...inTrouble.slice(0, NAMES_SHOWN_MAX).map((part) => `${part.name}: ${part.verdict.text}`),
    inTrouble.length > NAMES_SHOWN_MAX && `More gates below are in trouble: ${inTrouble.length - NAMES_SHOWN_MAX}.`,
    !data.store.healthy && "The store does not answer.",
    data.nodes_lost.length && lostNodes(data.nodes_lost),
    data.ledger?.error,
    data.classifier.error,
    ...failing.map((each) => `The cloud credential for ${each.provider} cannot be had: ${each.error}`),
  ].filter(Boolean);
}

function warnings(data) {
  const unpriced = data.totals.unpriced_calls;
  return [
    data.mode === "observe" && observing(),
    data.draining && "This node is draining.",
    ...data.config.notes,
    budgetsIn("warned", data.budgets, "Past the warning"),
    data.nodes_silent && `${counted(data.nodes_silent, "node")} did not answer in time, so rows may be missing.`,
    unpriced &&
      `${counted(unpriced, "call")} could not be priced. Give the model a price, or its provider a default_price.`,
    data.ungated.length && ungatedPosts(data.ungated),
  ].filter(Boolean);
}

function budgetsIn(state, budgets, heading) {
  const names = budgets.filter((budget) => budget.state === state).map(budgetInWords);
  if (!names.length) return null;
  const link = el("a", { href: linkTo("budgets") }, "See the budgets");
  return el("span", {}, el("strong", {}, `${heading}: `), `${someOf(names, "; ")}. `, link);
}

function budgetInWords({ name, unpriced_model: model }) {
  return `the budget of ${name}${model ? `, because ${model} has no price` : ""}`;
}

function lostNodes(nodes) {
  const names = nodes.map(({ name, seconds }) => `${name}, last heard ${duration(seconds)} ago`);
  const heading = `${counted(nodes.length, "node")} fell silent without shutting down`;
  return `${heading}: ${someOf(names, "; ")}. Calls that waited or ran there are no longer counted here.`;
}

function observing() {
  const rest = " (mode: observe). No gate or budget holds, changes or refuses a call.";
  return el("span", {}, el("strong", {}, "Nothing is enforced"), rest);
}

function ungatedPosts(ungated) {
  const posts = ungated.reduce((sum, each) => sum + each.calls, 0);
  const paths = someOf(
    ungated.map((each) => `${each.provider} ${each.path} (${whole(each.calls)})`),
    ", ",
  );
  return `${counted(posts, "POST")} passed no gate on this node: ${paths}. No limit, budget or ledger counts these.`;
}

function someOf(names, separator) {
  const more = names.length > NAMES_SHOWN_MAX ? [`and ${names.length - NAMES_SHOWN_MAX} more`] : [];
  return [...names.slice(0, NAMES_SHOWN_MAX), ...more].join(separator);
}
