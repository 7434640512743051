// The Keys view, for an admin: every key, a form that makes one, and who made or revoked which.

import { searchBox } from "../lib/controls.js";
import { card, el, setChildren } from "../lib/dom.js";
import { get } from "../lib/gateway.js";
import { notice } from "../lib/marks.js";
import { NewKeyForm } from "./keys/new-key.js";
import { auditTable, keysTable } from "./keys/tables.js";

export const refreshSeconds = 5;

export function create(root, { viewer, refresh }) {
  const search = searchBox("search", "Search by name, team or maker");
  const form = new NewKeyForm(refresh);
  const makeButton = el(
    "button",
    { id: "make-key", className: "primary", hidden: true, onclick: () => form.open(makeButton) },
    "Make a key",
  );
  const notices = el("div", { className: "notices" });
  const keys = keysTable(viewer, refresh);
  const audit = auditTable();
  root.append(
    el("div", { className: "toolbar" }, search.root, makeButton),
    notices,
    form.root,
    card("Keys", keys.root),
    card("Who made or revoked which", audit.root),
  );

  async function load(state, signal) {
    const list = await get("api/keys", { search: state.search }, signal);
    // The audit is only in the ledger. While that cannot be read, the keys are still worth showing.
    const changes = list.ledger_error ? null : await get("api/key-audit", {}, signal);
    return { list, changes };
  }

  function draw({ list, changes }, state) {
    search.show(state);
    makeButton.hidden = Boolean(list.cannot_make);
    setChildren(
      notices,
      list.ledger_error && notice("bad", `The ledger cannot be read, so this list may be old: ${list.ledger_error}`),
      list.cannot_make && notice("warn", list.cannot_make),
    );
    const empty = state.search?.trim()
      ? "No key matches the search."
      : "This gateway has no keys, so anybody who reaches it may call.";
    keys.show(withIds(list.keys), { hidden: list.total - list.keys.length, hint: "Search to find one.", empty });
    if (changes)
      audit.show(changes.changes, { hidden: changes.total - changes.changes.length, hint: "They are older." });
  }

  return { load, draw };
}

/** A name does not tell keys apart: the config may list it twice, and a revoked key's name may be used again. */
function withIds(keys) {
  return keys.map((key, index) => ({ ...key, id: `${key.name} ${key.made_at ?? index}` }));
}
