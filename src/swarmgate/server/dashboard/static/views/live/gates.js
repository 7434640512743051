// A card for each gate, and for each pool. A pool's card is a gate's card with a table of deployments beside it.

import { axis, colour, newChart } from "../../lib/chart.js";
import { el, muted, named, setChildren, setText } from "../../lib/dom.js";
import { counted, duration, NONE, percent, whole } from "../../lib/format.js";
import { badge, meter, notice } from "../../lib/marks.js";
import { Table } from "../../lib/table.js";
import { ADVICE, adviceBadge, AdviceLegend } from "./advice.js";

const PRIORITIES = ["critical", "standard", "trivial"];
const NEARLY_FULL = 0.9;

/** All the cards. Put `parts` in the page. */
export class GateCards {
  #pools = el("section", { id: "pools", ariaLabel: "Models with deployments" });
  #gates = el("section", { id: "gates", ariaLabel: "Gates" });
  #hiddenNote = el("p", { id: "gates-hidden", className: "muted" });
  #legend = new AdviceLegend();
  #cards = new Map(); // By kind and name.
  parts = [this.#pools, this.#gates, this.#hiddenNote, this.#legend.root];

  show(data) {
    const parts = [...data.models.map((pool) => ({ ...pool, kind: "pool" })), ...data.gates];
    // A chart's axis is fixed when it is made, so a reload that moves the thresholds makes new cards.
    const byKey = new Map(parts.map((part) => [`${data.thresholds} ${part.kind} ${part.name}`, part]));
    for (const [key, card] of this.#cards) {
      if (byKey.has(key)) continue;
      card.remove();
      this.#cards.delete(key);
    }
    [...byKey].forEach(([key, part], order) => {
      if (!this.#cards.has(key)) this.#cards.set(key, this.#newCard(part, data.thresholds));
      this.#cards.get(key).show(part, order);
    });
    setText(this.#hiddenNote, hiddenNote(data));
    this.#legend.root.hidden = parts.length === 0;
    this.#legend.show(data.thresholds);
  }

  #newCard(part, thresholds) {
    return part.kind === "pool"
      ? new PoolCard(this.#pools, part, thresholds)
      : new GateCard(this.#gates, part, thresholds);
  }
}

class GateCard {
  #reading = el("span");
  #plot = el("div", { className: "pressure", role: "img" });
  #counts = el("table", { className: "counts" });
  #notes = el("div", { className: "gate-notes" });
  #chart;

  constructor(holder, { name, kind }, thresholds) {
    const head = el("div", { className: "gate-head" }, el("h2", {}, name, muted(` · ${kind}`)), this.#reading);
    this.root = el("article", { className: "card gate" }, el("div", {}, head, this.#plot, this.#counts, this.#notes));
    holder.append(this.root);
    this.#chart = pressureChart(this.#plot, thresholds);
  }

  show(part, order) {
    this.root.style.order = order;
    this.root.dataset.level = part.verdict.level;
    const samples = [...part.history, part.pressure];
    this.#chart.setData([samples.map((_, index) => index + 1 - samples.length), samples]);
    const peak = Math.max(...samples);
    this.#plot.ariaLabel = `Pressure over two minutes: now ${part.pressure.toFixed(2)}, at most ${peak.toFixed(2)}`;
    setChildren(this.#reading, reading(part));
    setChildren(this.#counts, countsByPriority(part));
    setChildren(this.#notes, verdict(part), this.notes(part));
  }

  notes(gate) {
    const isHeldByOther = gate.bound_by && !gate.limits.some((limit) => limit.name === gate.bound_by);
    const facts = [
      isHeldByOther && gate.verdict.level === "ok" && `Held by: ${gate.bound_by}`,
      gate.kind === "model" && `${whole(gate.tokens_in_flight)} tokens in flight`,
      gate.cached_share !== null && `${percent(gate.cached_share)} of the model's input cached`,
    ];
    return [
      ...gate.limits.map((limit) => el("p", {}, limitInUse(limit, gate.bound_by))),
      ...gate.notes.map((note) => el("p", {}, note)),
      factsLine(facts),
    ];
  }

  remove() {
    this.#chart.destroy();
    this.root.remove();
  }
}

class PoolCard extends GateCard {
  #lessons = el("div", { className: "gate-notes" });
  #deployments = new Table({
    key: (each) => each.name,
    columns: [
      { title: "Deployment", cell: (each) => named(each.name) },
      { title: "Share of calls", className: "number", cell: (each) => percent(each.calls_share) },
      { title: "Input cached", className: "number", cell: (each) => percent(each.cached_share) },
      { title: "Order", className: "number", cell: (each) => String(each.order) },
      { title: "Pressure", cell: reading },
      { title: "Waiting", className: "number", cell: (each) => whole(each.waiting) },
      { title: "Running", className: "number", cell: (each) => whole(each.running) },
      { title: "Tightest limit", className: "wide", cell: tightestLimit },
    ],
  });

  constructor(holder, pool, thresholds) {
    super(holder, pool, thresholds);
    this.root.classList.add("pool");
    this.root.append(el("div", {}, this.#deployments.root, this.#lessons));
  }

  show(pool, order) {
    super.show(pool, order);
    this.#deployments.show(pool.deployments);
    const lessons = pool.deployments.flatMap((each) => each.notes.map((note) => `${each.name}: ${note}`));
    setChildren(
      this.#lessons,
      lessons.map((lesson) => el("p", {}, lesson)),
    );
  }

  notes(pool) {
    const cached = pool.cached_share !== null && `${percent(pool.cached_share)} of input cached`;
    return factsLine([`${counted(pool.recent_calls, "call")} in 5 min`, cached]);
  }
}

function pressureChart(holder, thresholds) {
  const secondsShown = (chart) => Math.max(30, Math.ceil((chart.data[0].length - 1) / 30) * 30);
  const timeLabels = (_, ticks) => ticks.map((seconds) => (seconds ? `${seconds} s` : "now"));
  return newChart(holder, {
    height: 140,
    padding: [6, 14, 0, 0],
    legend: { show: false },
    cursor: { show: false },
    scales: { x: { time: false, range: (chart) => [-secondsShown(chart), 0] }, y: { range: [0, 1] } },
    series: [{}, { stroke: colour("accent"), fill: colour("accent", "26"), width: 2, points: { show: false } }],
    axes: [
      axis({ size: 22, grid: { show: false }, incrs: [10, 30, 60], values: timeLabels }),
      axis({ size: 66, splits: thresholds, values: () => [...ADVICE.keys()].slice(1) }),
    ],
  });
}

/** Pressure measures how full a gate is, and can be low while calls wait long. The verdict then takes its place. */
function reading(part) {
  if ((part.state ?? "up") !== "up") return badge("bad", part.state);
  const { level, text } = part.verdict;
  if (level === "ok" || part.advice !== "normal") return adviceBadge(part.advice, part.pressure, level);
  return badge(level, part.waiting ? `waits of ${duration(part.longest_wait_seconds)}` : "needs a look", text);
}

function verdict({ verdict: { level, text } }) {
  return level !== "ok" && notice(level, text);
}

function countsByPriority(part) {
  const row = (title, counts) =>
    el(
      "tr",
      {},
      el("td", {}, title),
      PRIORITIES.map((each) => el("td", {}, whole(counts[each]))),
    );
  return [
    el(
      "tr",
      {},
      ["", ...PRIORITIES].map((title) => el("th", {}, title)),
    ),
    row("Waiting", part.waiting_by_priority),
    row("Running", part.running_by_priority),
  ];
}

function limitInUse(limit, boundBy) {
  const bar = meter(limit.share, limit.share >= NEARLY_FULL ? "warn" : "plain");
  const name = ` of ${limit.name} ${whole(limit.limit)}${limit.learned ? " (learned)" : ""} `;
  return [bar, name, limit.name === boundBy && badge("warn", "binds now")];
}

function tightestLimit({ limit, bound_by: boundBy }) {
  if (boundBy && boundBy !== limit?.name) return `Held by: ${boundBy}`;
  return limit ? limitInUse(limit, boundBy) : NONE;
}

function factsLine(facts) {
  return el("p", { className: "muted" }, facts.filter(Boolean).join(" · "));
}

function hiddenNote({ models_hidden: pools, gates_hidden: gates }) {
  const hidden = [pools && counted(pools, "quieter pool"), gates && counted(gates, "quieter gate")].filter(Boolean);
  return hidden.length ? `Not shown: ${hidden.join(" and ")}. Use the filter to find one.` : "";
}
