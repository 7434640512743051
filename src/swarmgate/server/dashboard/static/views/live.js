// The Live view: what waits and runs now, on all nodes, and the last two minutes.

import { searchBox } from "../lib/controls.js";
import { card, el, setChildren, setText } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { get } from "../lib/gateway.js";
import { tiles } from "../lib/marks.js";
import { GateCards } from "./live/gates.js";
import { noticesOf, totalsOf } from "./live/summary.js";
import { agentsTable, callsTable, tasksTable } from "./live/tables.js";
import { Welcome } from "./live/welcome.js";

export const refreshSeconds = 1;

export function create(root, { refresh }) {
  const filter = searchBox("filter", "Filter by gate, agent or task");
  const nodes = el("span", { id: "nodes", className: "muted" });
  const totals = el("dl", { id: "totals", className: "tiles" });
  const notices = el("div", { id: "notices", className: "notices" });
  const welcome = new Welcome();
  const gates = new GateCards();
  const tasks = tasksTable(refresh);
  const calls = callsTable();
  const agents = agentsTable();
  root.append(
    el("div", { className: "toolbar" }, filter.root, nodes),
    totals,
    notices,
    welcome.root,
    ...gates.parts,
    card("Running tasks, the biggest first", tasks.root),
    card("Recent calls", calls.root),
    card("Agents", agents.root),
  );

  function load(state, signal) {
    return get("_dashboard", { filter: state.filter, base_url: location.origin + location.pathname }, signal);
  }

  function draw(data, state) {
    const options = (hidden, empty, hint = "Use the filter to find one.") => ({
      hidden,
      hint,
      empty: state.filter?.trim() ? "Nothing matches the filter." : empty,
    });
    filter.show(state);
    setText(nodes, counted(data.store.nodes, "node"));
    setChildren(totals, tiles(totalsOf(data)));
    setChildren(notices, noticesOf(data));
    welcome.show(data);
    gates.show(data);
    tasks.show(data.tasks, options(data.tasks_hidden, "No named task is running."));
    calls.show(data.calls, options(data.calls_hidden, "No calls yet.", "The Calls view has every call."));
    agents.show(data.agents, options(data.agents_hidden, "No agent has registered."));
  }

  return { load, draw };
}
