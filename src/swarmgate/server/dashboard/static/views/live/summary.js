// The top of the Live view: the totals, and everything that needs somebody's attention.

import { el } from "../../lib/dom.js";
import { counted, dollars, whole } from "../../lib/format.js";
import { notice } from "../../lib/marks.js";

const UNGATED_PATHS_SHOWN_MAX = 5;

export function totalsOf({ totals }) {
  const saved = totals.dollars === null && totals.steps ? null : totals.dollars_saved;
  const figures = [
    ["Waiting", whole(totals.waiting)],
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
  return [
    !data.store.healthy && "The store does not answer.",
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
    unpriced && `${counted(unpriced, "call")} could not be priced. Give the model a price, or its provider a default_price.`,
    data.ungated.length && ungatedPosts(data.ungated),
  ].filter(Boolean);
}

function observing() {
  const rest = " (mode: observe). No gate or budget holds, changes or refuses a call.";
  return el("span", {}, el("strong", {}, "Nothing is enforced"), rest);
}

function ungatedPosts(ungated) {
  const posts = ungated.reduce((sum, each) => sum + each.calls, 0);
  const paths = ungated.slice(0, UNGATED_PATHS_SHOWN_MAX).map((each) => `${each.provider} ${each.path} (${whole(each.calls)})`);
  if (ungated.length > paths.length) paths.push(`and ${ungated.length - paths.length} more`);
  return `${counted(posts, "POST")} passed no gate on this node: ${paths.join(", ")}. No limit, budget or ledger counts these.`;
}
