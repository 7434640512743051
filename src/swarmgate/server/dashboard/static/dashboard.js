"use strict";
// Names come from callers. They reach the page only as text nodes, through `el`.

const PRIORITIES = ["critical", "standard", "trivial"];
const ADVICE = ["yield", "step-down", "buffer", "prune"];
const TONES = { normal: "good", ok: "good", up: "good", yield: "warn", "step-down": "warn", draining: "warn", "context-full": "warn", left: "muted" };
const UNGATED_PATHS_SHOWN_MAX = 5;

const $ = (id) => document.getElementById(id);
const whole = (n) => Math.round(n).toLocaleString("en-US");
const dollars = (n) => (n === null ? "unknown" : `$${n.toFixed(2)}`);
const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const percent = (share) => (share === null ? "–" : `${Math.round(share * 100)}%`);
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

// A pool's card is a gate's card with a table of deployments beside it.
function newCard(holder, name, kind, thresholds) {
  const card = { reading: el("span"), plot: el("div", { className: "chart", role: "img" }), counts: el("table"), notes: el("div") };
  const head = el("div", { className: "gate-head" }, el("h2", {}, name, el("span", { className: "muted" }, ` · ${kind}`)), card.reading);
  card.root = el("article", { className: "card gate" }, el("div", {}, head, card.plot, card.counts, card.notes));
  if (kind === "pool") {
    Object.assign(card, { deployments: el("table"), lessons: el("div") });
    card.root.classList.add("pool");
    card.root.append(el("div", { className: "scroll" }, card.deployments, card.lessons));
  }
  holder.append(card.root);
  card.chart = newChart(card.plot, thresholds);
  return card;
}

const reading = (part) => ((part.state ?? "up") === "up" ? badge(part.advice, `${part.pressure.toFixed(2)} ${part.advice}`) : badge(part.state));
const limitInUse = (limit, boundBy) => [meter(limit.in_use / limit.size),
  ` of ${limit.name} ${whole(limit.limit)}${limit.learned ? " (learned)" : ""} `, limit.name === boundBy ? badge("yield", "◀ binds now") : ""];

function drawLoad(card, part) {
  const samples = [...part.history, part.pressure];
  card.chart.setData([samples.map((_, index) => index + 1 - samples.length), samples]);
  card.plot.ariaLabel = `Pressure over two minutes: now ${part.pressure.toFixed(2)}, at most ${Math.max(...samples).toFixed(2)}`;
  card.reading.replaceChildren(reading(part));
  const counts = (title, name) => [title, ...PRIORITIES.map((priority) => whole(part[`${name}_by_priority`][priority]))];
  fill(card.counts, ["", ...PRIORITIES], [counts("Waiting", "waiting"), counts("Running", "running")]);
}

function drawGate(card, gate) {
  drawLoad(card, gate);
  const limits = gate.limits.map((limit) => el("p", {}, ...limitInUse(limit, gate.bound_by)));
  const other = gate.bound_by && !gate.limits.some((limit) => limit.name === gate.bound_by) ? `Held by: ${gate.bound_by}. ` : "";
  const notes = gate.notes.map((note) => el("p", { className: "note" }, note));
  const tokens = gate.kind === "model" ? `${whole(gate.tokens_in_flight)} tokens in flight` : "";
  const cached = gate.cached_share === null ? "" : ` · ${percent(gate.cached_share)} of the model's input cached`;
  card.notes.replaceChildren(...limits, ...notes, el("p", { className: "muted" }, other, tokens, cached));
}

function drawPool(card, pool) {
  drawLoad(card, pool);
  const cached = pool.cached_share === null ? "" : ` · ${percent(pool.cached_share)} of input cached`;
  card.notes.replaceChildren(el("p", { className: "muted" }, `${whole(pool.recent_calls)} ${pool.recent_calls === 1 ? "call" : "calls"} in 5 min${cached}`));
  const tightest = ({ limit, bound_by: boundBy }) => {
    if (boundBy && boundBy !== limit?.name) return `Held by: ${boundBy}`;
    return limit ? el("span", {}, ...limitInUse(limit, boundBy)) : "–";
  };
  fill(card.deployments, ["Deployment", "Share of calls", "Input cached", "Order", "Pressure", "Waiting", "Running", "Tightest limit"], pool.deployments.map((each) => [
    el("span", { title: each.name }, each.name), percent(each.calls_share), percent(each.cached_share),
    String(each.order), reading(each), whole(each.waiting), whole(each.running), tightest(each),
  ]));
  card.lessons.replaceChildren(...pool.deployments.flatMap((each) => each.notes.map((note) => el("p", { className: "note" }, `${each.name}: ${note}`))));
}

function drawCards(view) {
  const shown = new Map([
    ...view.models.map((pool) => [`pool:${pool.name}`, { part: pool, kind: "pool", holder: $("pools"), draw: drawPool }]),
    ...view.gates.map((gate) => [`${gate.kind}:${gate.name}`, { part: gate, kind: gate.kind, holder: $("gates"), draw: drawGate }]),
  ]);
  for (const [key, card] of cards) {
    if (shown.has(key)) continue;
    card.chart.destroy();
    card.root.remove();
    cards.delete(key);
  }
  [...shown].forEach(([key, { part, kind, holder, draw }], order) => {
    if (!cards.has(key)) cards.set(key, newCard(holder, part.name, kind, view.thresholds));
    cards.get(key).root.style.order = order;
    draw(cards.get(key), part);
  });
  const hidden = [view.models_hidden && `${view.models_hidden} quieter pools`, view.gates_hidden && `${view.gates_hidden} quieter gates`].filter(Boolean);
  $("gates-hidden").textContent = hidden.length ? `${hidden.join(" and ")} are not shown. Use the filter to find one.` : "";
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
    `${call.deployment || call.served_by || call.asked}${call.stepped ? " ↓ stepped" : ""}`, `${call.queued_seconds.toFixed(1)} s`, badge(call.outcome),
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
  fill($("budgets"), ["Budget", "Waiting", "Spent", "", ""], view.budgets.map((budget) => [
    el("span", { title: budget.name }, budget.name), whole(budget.waiting), (budget.measure === "usd" ? dollars : whole)(budget.spent), meter(budget.spent / (budget.cap || 1)),
    budget.enforced ? "" : el("span", { className: "warn" }, budget.spent > budget.cap ? "not enforced, over its cap" : "not enforced"),
  ]), "No budget has been drawn on.");
}

function drawNotices(view) {
  $("observing").hidden = view.mode !== "observe";
  const lines = view.credentials.filter((each) => each.error).map((each) => `The cloud credential for ${each.provider} cannot be had: ${each.error}`);
  if (view.totals.unpriced_calls) lines.push(`${counted(view.totals.unpriced_calls, "call")} could not be priced. Give the model a price, or its provider a default_price.`);
  if (view.ungated.length) {
    const posts = counted(view.ungated.reduce((sum, each) => sum + each.calls, 0), "POST");
    const paths = view.ungated.slice(0, UNGATED_PATHS_SHOWN_MAX).map((each) => `${each.provider} ${each.path} (${whole(each.calls)})`);
    if (view.ungated.length > paths.length) paths.push(`and ${view.ungated.length - paths.length} more`);
    lines.push(`${posts} passed no gate on this node: ${paths.join(", ")}. No limit, budget or ledger counts these.`);
  }
  // Text that has not changed stays in place, so that it can be selected and copied.
  if ($("notices").textContent !== lines.join("")) $("notices").replaceChildren(...lines.map((line) => el("p", { className: "note" }, line)));
}

function drawSummary(view) {
  const { totals } = view;
  const saved = totals.dollars === null && totals.steps ? null : totals.dollars_saved;
  const tiles = { Waiting: whole(totals.waiting), Running: whole(totals.running), "Calls since start": whole(totals.calls),
    "Stepped down": whole(totals.steps), Spent: dollars(totals.dollars), "Saved (estimate)": dollars(saved) };
  if (totals.unpriced_calls) tiles["Unpriced calls"] = whole(totals.unpriced_calls);
  $("totals").replaceChildren(...Object.entries(tiles).map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))));
  const troubles = [view.draining && "This node is draining", !view.store.healthy && "The store does not answer", view.ledger?.error, view.classifier.error,
    view.credentials.some((each) => each.error) && "A cloud credential is failing"].filter(Boolean);
  say(troubles.join(". ") || `Live · ${view.store.nodes} ${view.store.nodes > 1 ? "nodes" : "node"}`, troubles.length);
  $("welcome").hidden = Boolean(totals.calls + totals.waiting + totals.running);
  const variables = { anthropic: "ANTHROPIC_BASE_URL", gemini: "GOOGLE_GEMINI_BASE_URL", azure: "AZURE_OPENAI_ENDPOINT",
    bedrock: "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", vertex: "GOOGLE_VERTEX_BASE_URL" };
  const suffix = (api) => (api === "vertex" ? "/aiplatform.googleapis.com" : variables[api] ? "" : "/v1");
  const lines = Object.entries(view.providers).map(([name, api]) => `export ${variables[api] ?? "OPENAI_BASE_URL"}=${new URL(name, location.href)}${suffix(api)}`).join("\n");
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
  drawNotices(view);
  drawCards(view);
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
