// The Live view's lists of tasks, calls and agents.

import { linkTo } from "../../lib/address.js";
import { attempt, confirmed, tellStory } from "../../lib/dialogs.js";
import { el, muted, named } from "../../lib/dom.js";
import { clockTime, dollars, duration, NONE, whole } from "../../lib/format.js";
import { request } from "../../lib/gateway.js";
import { badge, meter, outcomeBadge } from "../../lib/marks.js";
import { Table } from "../../lib/table.js";

const AGENT_TONES = { up: "good", draining: "warn", "context-full": "warn" };

export function tasksTable(refresh) {
  return new Table({
    id: "tasks",
    key: (task) => JSON.stringify([task.owner, task.name]),
    columns: [
      { title: "Task", className: "wide", cell: taskName },
      { title: "Key", cell: (task) => named([task.team, task.owner].filter(Boolean).join(" · ")) },
      { title: "Agents", cell: (task) => named(task.agents.join(", ")) },
      { title: "Gates", cell: (task) => named(task.gates.join(", ")) },
      { title: "Priority", cell: (task) => task.priority ?? NONE },
      { title: "Calls", className: "number", cell: (task) => whole(task.calls) },
      { title: "Waiting", className: "number", cell: (task) => whole(task.waiting) },
      { title: "Running", className: "number", cell: (task) => whole(task.running) },
      { title: "Age", className: "number", cell: (task) => duration(task.age_seconds) },
      { title: "Spent", className: "number", cell: (task) => dollars(task.dollars) },
      { title: "", className: "action", cell: (task) => task.can_cancel && cancelButton(task, refresh) },
    ],
  });
}

/** It links to the task's calls in the ledger. The names of the tasks above it are dimmed. */
function taskName({ name }) {
  const ownNameAt = name.lastIndexOf("/") + 1;
  return el("a", { href: linkTo("calls", { task: name }) }, muted(name.slice(0, ownNameAt)), name.slice(ownNameAt));
}

function cancelButton(task, refresh) {
  async function cancel() {
    const consequence = "Its calls end, and so do those of every task beneath it.";
    if (!(await confirmed(`Cancel ${task.name}?`, consequence, "Cancel the task"))) return;
    await attempt(`Cancelling ${task.name} failed`, async () => {
      await request("DELETE", `api/tasks?${new URLSearchParams({ task: task.name, owner: task.owner })}`);
      refresh();
    });
  }
  return el("button", { ariaLabel: `Cancel ${task.name}`, onclick: cancel }, "Cancel");
}

export function callsTable() {
  return new Table({
    id: "recent-calls",
    key: (call) => call.id || `${call.ended_at} ${call.agent}`, // A node of an earlier release sends no id.
    columns: [
      { title: "Time", cell: (call) => clockTime(call.ended_at) },
      { title: "Agent", cell: (call) => named(call.agent) },
      { title: "Task", cell: (call) => named(call.task) },
      { title: "Priority", cell: (call) => call.priority },
      { title: "Served by", cell: servedBy },
      { title: "Waited", className: "number", cell: (call) => duration(call.queued_seconds) },
      { title: "Outcome", cell: (call) => outcomeBadge(call.outcome) },
      { title: "", className: "action", cell: storyButton },
    ],
  });
}

function servedBy(call) {
  return named(`${call.deployment || call.served_by || call.asked}${call.stepped ? " ↓ stepped" : ""}`);
}

function storyButton(call) {
  return el(
    "button",
    { onclick: () => tellStory(`${call.agent || "A caller"} asked for ${call.asked}`, call.story) },
    "Why?",
  );
}

export function agentsTable() {
  return new Table({
    id: "agents",
    key: (agent) => agent.name,
    columns: [
      { title: "Agent", cell: (agent) => named(agent.name) },
      { title: "State", cell: (agent) => badge(AGENT_TONES[agent.state] ?? "bad", agent.state) },
      { title: "Load", className: "number", cell: (agent) => agent.load.toFixed(1) },
      { title: "Context", cell: (agent) => meter(agent.context_used) },
      { title: "Warm", cell: (agent) => named(agent.warm.join(", ")) },
      { title: "Note", cell: (agent) => muted(agent.note) },
    ],
  });
}
