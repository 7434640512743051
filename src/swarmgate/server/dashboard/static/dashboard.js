"use strict";
// Names come from callers. They reach the page only as text nodes, through `el`.

const PRIORITIES = ["critical", "standard", "trivial"];
const ADVICE = ["yield", "step-down", "buffer", "prune"];
const TONES = { normal: "good", ok: "good", up: "good", yield: "warn", "step-down": "warn", draining: "warn", "context-full": "warn", left: "muted" };

const $ = (id) => document.getElementById(id);
const whole = (n) => Math.round(n).toLocaleString("en-US");
const dollars = (n) => `$${n.toFixed(2)}`;
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const cards = new Map();
let latestRequest = 0;

function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const badge = (word, text = word) => el("span", { className: `badge ${TONES[word] ?? "bad"}` }, text);
const meter = (share) => el("span", {}, el("meter", { value: share, high: 0.85, optimum: 0 }), `${Math.round(Math.min(1, share) * 100)}%`);

function fill(table, headings, rows, empty) {
  // A table that holds the keyboard's focus stands still, or the focus would be lost every second.
  if (table.querySelector(":focus-visible")) return;
  const row = (tag, cells) => el("tr", {}, ...cells.map((cell) => el(tag, {}, cell)));
  if (rows.length) table.replaceChildren(row("th", headings), ...rows.map((cells) => row("td", cells)));
  else table.replaceChildren(el("caption", { className: "muted" }, empty));
}

function newChart(holder, thresholds) {
  const axis = { stroke: () => colour("muted"), ticks: { show: false }, font: "11px system-ui" };
  const rule = { show: true, stroke: () => colour("line"), width: 1 };
  const chart = new uPlot({
    width: holder.clientWidth, height: 140, legend: { show: false }, cursor: { show: false }, padding: [6, 14, 0, 0],
    scales: { x: { time: false, range: (chart) => [-Math.max(30, Math.ceil((chart.data[0].length - 1) / 30) * 30), 0] }, y: { range: [0, 1] } },
    series: [{}, { stroke: () => colour("accent"), fill: () => `${colour("accent")}26`, width: 2, points: { show: false } }],
    axes: [
      { ...axis, size: 22, grid: { show: false }, incrs: [10, 30, 60], values: (_, ticks) => ticks.map((s) => (s ? `${s} s` : "now")) },
      { ...axis, size: 66, grid: rule, splits: thresholds, values: () => ADVICE },
    ],
  }, [[], []], holder);
  new ResizeObserver(() => chart.setSize({ width: holder.clientWidth, height: 140 })).observe(holder);
  return chart;
}

function newCard(gate, thresholds) {
  const card = { reading: el("span"), plot: el("div", { className: "chart", role: "img" }), counts: el("table"), notes: el("div") };
  const head = el("div", { className: "gate-head" }, el("h2", {}, gate.name, el("span", { className: "muted" }, ` · ${gate.kind}`)), card.reading);
  $("gates").append((card.root = el("article", { className: "card gate" }, head, card.plot, card.counts, card.notes)));
  card.chart = newChart(card.plot, thresholds);
  return card;
}

function drawGate(card, gate) {
  const samples = [...gate.history, gate.pressure];
  card.chart.setData([samples.map((_, index) => index + 1 - samples.length), samples]);
  card.plot.ariaLabel = `Pressure over two minutes: now ${gate.pressure.toFixed(2)}, at most ${Math.max(...samples).toFixed(2)}`;
  card.reading.replaceChildren(gate.state === "up" ? badge(gate.advice, `${gate.pressure.toFixed(2)} ${gate.advice}`) : badge(gate.state));
  const counts = (title, name) => [title, ...PRIORITIES.map((priority) => whole(gate[`${name}_by_priority`][priority]))];
  fill(card.counts, ["", ...PRIORITIES], [counts("Waiting", "waiting"), counts("Running", "running")]);
  const limits = gate.limits.map((limit) => el("p", {}, meter(limit.in_use / limit.size),
    ` of ${limit.name} ${whole(limit.limit)}${limit.learned ? " (learned)" : ""} `, limit.name === gate.bound_by ? badge("yield", "◀ binds now") : ""));
  const other = gate.bound_by && !gate.limits.some((limit) => limit.name === gate.bound_by) ? `Held by: ${gate.bound_by}. ` : "";
  const notes = gate.notes.map((note) => el("p", { className: "note" }, note));
  card.notes.replaceChildren(...limits, ...notes, el("p", { className: "muted" }, other, gate.kind === "model" ? `${whole(gate.tokens_in_flight)} tokens in flight` : ""));
}

function drawGates(view) {
  const shown = new Map(view.gates.map((gate) => [`${gate.kind}:${gate.name}`, gate]));
  for (const [key, card] of cards) {
    if (shown.has(key)) continue;
    card.chart.destroy();
    card.root.remove();
    cards.delete(key);
  }
  [...shown].forEach(([key, gate], order) => {
    if (!cards.has(key)) cards.set(key, newCard(gate, view.thresholds));
    cards.get(key).root.style.order = order;
    drawGate(cards.get(key), gate);
  });
  $("gates-hidden").textContent = view.gates_hidden ? `${view.gates_hidden} quieter gates are not shown. Use the filter to find one.` : "";
}

function tell(title, lines) {
  $("story-title").textContent = title;
  $("story-lines").replaceChildren(...lines.map((line) => el("li", {}, line)));
  $("story").showModal();
}

async function cancel(task) {
  if (!confirm(`Cancel ${task.name} and everything beneath it?`)) return;
  const response = await request(`api/tasks/${encodeURIComponent(task.name)}?owner=${encodeURIComponent(task.owner)}`, "DELETE");
  if (!response.ok) tell("It was not cancelled", [(await response.json()).error.message]);
  document.activeElement.blur();
}

function drawTables(view) {
  fill($("calls"), ["Time", "Agent", "Priority", "Served by", "Waited", "Outcome", ""], view.calls.map((call) => [
    new Date(call.ended_at * 1000).toLocaleTimeString("en-GB"), call.agent || "–", call.priority,
    `${call.served_by || call.asked}${call.stepped ? " ↓ stepped" : ""}`, `${call.queued_seconds.toFixed(1)} s`, badge(call.outcome),
    el("button", { onclick: () => tell(`${call.agent || "A caller"} asked for ${call.asked}`, call.story) }, "Why?"),
  ]), "No calls yet.");
  fill($("agents"), ["Agent", "State", "Load", "Context", "Warm"], view.agents.map((agent) => [
    agent.name, badge(agent.state), agent.load.toFixed(1), meter(agent.context_used), agent.warm.join(", "),
  ]), "No agent has registered.");
  fill($("tasks"), ["Task", "Priority", "Waiting", "Running", ""], view.tasks.map((task) => {
    const path = task.name.split("/");
    const name = path.length > 1 ? `${"\u2003".repeat(path.length - 2)}└ ${path.at(-1)}` : task.name;
    return [name, task.priority ?? "–", whole(task.waiting), whole(task.running), el("button", { ariaLabel: `Cancel ${task.name}`, onclick: () => cancel(task) }, "Cancel")];
  }), "No named task is running.");
  fill($("budgets"), ["Budget", "Waiting", "Spent", ""], view.budgets.map((budget) => [
    el("span", { title: budget.name }, budget.name), whole(budget.waiting), (budget.measure === "usd" ? dollars : whole)(budget.spent), meter(budget.spent / (budget.cap || 1)),
  ]), "No budget has been drawn on.");
}

function drawSummary(view) {
  const { totals } = view;
  const tiles = { Waiting: whole(totals.waiting), Running: whole(totals.running), "Calls since start": whole(totals.calls),
    "Stepped down": whole(totals.steps), Spent: dollars(totals.dollars), "Saved (estimate)": dollars(totals.dollars_saved) };
  $("totals").replaceChildren(...Object.entries(tiles).map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))));
  const troubles = [view.draining && "This node is draining", !view.store.healthy && "The store does not answer", view.ledger?.error, view.classifier.error].filter(Boolean);
  say(troubles.join(". ") || `Live · ${view.store.nodes} ${view.store.nodes > 1 ? "nodes" : "node"}`, troubles.length);
  $("welcome").hidden = Boolean(totals.calls + totals.waiting + totals.running);
  const variables = { anthropic: "ANTHROPIC_BASE_URL", gemini: "GOOGLE_GEMINI_BASE_URL", azure: "AZURE_OPENAI_ENDPOINT" };
  const lines = Object.entries(view.providers).map(([name, api]) => `export ${variables[api] ?? "OPENAI_BASE_URL"}=${new URL(name, location.href)}${variables[api] ? "" : "/v1"}`).join("\n");
  if ($("base-urls").textContent !== lines) $("base-urls").textContent = lines;
}

function say(text, isTrouble) {
  if ($("health").textContent !== text) Object.assign($("health"), { textContent: text, className: isTrouble ? "bad" : "" });
}

const request = (path, method = "GET") => fetch(path, { method, headers: { "x-swarmgate-key": sessionStorage.key ?? "" }, signal: AbortSignal.timeout(5000) });

async function refresh() {
  const number = ++latestRequest;
  let response, view;
  try {
    response = await request(`_dashboard?filter=${encodeURIComponent($("filter").value)}`);
    view = await response.json();
  } catch {
    return say("The gateway does not answer. What you see is old.", true);
  }
  if (number !== latestRequest) return;
  $("sign-in").hidden = response.ok;
  $("board").hidden = !response.ok;
  if (!response.ok) {
    $("sign-in-hint").textContent = sessionStorage.key ? view.error.message : "Give one that has the read scope. It is kept in this tab only.";
    return say("Locked");
  }
  drawSummary(view);
  drawGates(view);
  drawTables(view);
}

async function keepFresh() {
  if (!document.hidden && $("pause").ariaPressed === "false") await refresh().catch(console.error);
  setTimeout(keepFresh, 1000);
}

$("filter").oninput = refresh;
$("pause").onclick = () => {
  const paused = $("pause").ariaPressed === "false";
  Object.assign($("pause"), { ariaPressed: String(paused), textContent: paused ? "Resume" : "Pause" });
  if (paused) say("Paused");
};
$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.key = $("key").value.trim();
  refresh();
};
keepFresh();
