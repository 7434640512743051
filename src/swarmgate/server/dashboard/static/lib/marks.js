// Small signs of how things stand. A tone is "good", "warn", "bad" or "muted", and has a symbol as well as a colour.

import { el } from "./dom.js";
import { percent } from "./format.js";

const OUTCOME_TONES = { ok: "good", left: "muted", cancelled: "muted", pruned: "warn" };

export const badge = (tone, text, title = "") => el("span", { className: `badge ${tone}`, title }, text);

export const outcomeBadge = (outcome) => badge(OUTCOME_TONES[outcome] ?? "bad", outcome);

export const notice = (tone, ...children) => el("p", { className: `notice ${tone}` }, ...children);

/** A bar and its percentage, which may pass 100. */
export function meter(share, tone = "plain") {
  const bar = el("progress", { value: Math.min(1, share), ariaHidden: "true" });
  return el("span", { className: `meter meter-${tone}` }, bar, percent(share));
}

/** The children of a `<dl class="tiles">`, from `[name, value, tone]` for each tile. The tone may be left out. */
export function tiles(figures) {
  return figures.map(([name, value, tone = ""]) =>
    el("div", {}, el("dt", {}, name), el("dd", { className: tone }, value)),
  );
}
