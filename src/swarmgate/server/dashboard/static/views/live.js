// The Live view: what waits and runs now, on all nodes, and the last two minutes.

import { searchBox } from "../lib/controls.js";
import { card, el, setChildren, setText } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { get } from "../lib/gateway.js";
import { tiles } from "../lib/marks.js";
import { GateCards } from "./live/gates.js";
import { noticesOf, totalsOf } from "./live/summary.js";
import { agentsTable, callsTable, tasksTable } from "./live/tables.js";

export const refreshSeconds = 1;

export function create(root, { refresh }) {
  const filter = searchBox("filter", "Filter by gate, agent or task");
  const nodes = el("span", { id: "summary", className: "muted" });
  const notices = el("div", { id: "notices" });
  const totals = el("dl", { id: "totals", className: "tiles" });
  const gates = new GateCards();
  const tasks = tasksTable(refresh);
  const calls = callsTable();
  const agents = agentsTable();
  root.append(
    el("div", { className: "toolbar" }, filter.root, nodes),
    totals,
    notices,
    ...gates.parts,
    card("Running tasks", tasks.root),
    card("Recent calls", calls.root),
    card("Agents", agents.root),
  );

  function load(state) {
    return get("_dashboard", { filter: state.filter, base_url: location.origin + location.pathname });
  }

  function draw(data, state) {
    filter.show(state);
    setText(nodes, counted(data.store.nodes, "node"));
    setChildren(totals, tiles(totalsOf(data)));
    setChildren(notices, noticesOf(data));
    gates.show(data);
    tasks.show(data.tasks);
    calls.show(data.calls);
    agents.show(data.agents);
  }

  return { load, draw };
}
