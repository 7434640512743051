// The Keys view's list of keys, and its audit.

import { linkTo } from "../../lib/address.js";
import { attempt, confirmed, showDialog } from "../../lib/dialogs.js";
import { el, muted, named } from "../../lib/dom.js";
import { dateTime, duration, secondsUntil } from "../../lib/format.js";
import { request } from "../../lib/gateway.js";
import { badge, notice } from "../../lib/marks.js";
import { Table } from "../../lib/table.js";

const EXPIRES_SOON_SECONDS = 7 * 86400;

export function keysTable(viewer, refresh) {
  const canRevoke = (key) => key.source === "api" && key.state === "live";
  return new Table({
    id: "keys-list",
    key: (key) => key.id,
    rowClass: (key) => (key.state === "live" ? "" : "muted"),
    columns: [
      {
        title: "Name",
        cell: (key) => el("a", { href: linkTo("calls", { key: key.name }), title: key.name }, key.name),
      },
      { title: "Team", cell: (key) => named(key.team) },
      { title: "State", className: "wide", cell: stateOf },
      { title: "Scopes", cell: (key) => key.scopes.join(", ") },
      { title: "Highest priority", cell: (key) => key.max_priority },
      { title: "Models", cell: modelsOf },
      { title: "Last used", cell: (key) => (key.last_used_at === null ? muted("never") : dateTime(key.last_used_at)) },
      { title: "Expires", cell: expiryOf },
      { title: "Made", cell: (key) => (key.source === "config" ? muted("in the config") : named(`by ${key.made_by}`)) },
      { title: "", className: "action", cell: (key) => canRevoke(key) && revokeButton(key, viewer, refresh) },
    ],
  });
}

function stateOf(key) {
  if (key.state !== "live") return badge("muted", key.state);
  return key.problem ? [badge("bad", "unusable"), ` ${key.problem}`] : badge("good", "live");
}

function modelsOf({ models, team }) {
  if (models === null) return muted(team ? "its team's" : "all");
  return named(models.join(", ") || "none");
}

function expiryOf({ expires_at: at, state }) {
  if (at === null) return muted("never");
  const secondsLeft = secondsUntil(at);
  const isSoon = state === "live" && secondsLeft < EXPIRES_SOON_SECONDS;
  return isSoon ? badge("warn", `in ${duration(secondsLeft)}`, dateTime(at)) : dateTime(at);
}

function revokeButton(key, viewer, refresh) {
  async function revoke() {
    const ownKey = key.name === viewer.name ? " You are signed in under this name." : "";
    const consequence = `Its calls will be refused on every node. This cannot be undone.${ownKey}`;
    if (!(await confirmed(`Revoke ${key.name}?`, consequence, "Revoke the key"))) return;
    await attempt(`Revoking ${key.name} failed`, async () => {
      const { note } = await request("DELETE", `api/keys/${encodeURIComponent(key.name)}`);
      if (note) await showDialog(`${key.name} is revoked`, notice("warn", note));
      refresh();
    });
  }
  return el("button", { ariaLabel: `Revoke ${key.name}`, onclick: revoke }, "Revoke");
}

export function auditTable() {
  return new Table({
    id: "key-audit",
    key: (change) => `${change.at} ${change.action} ${change.name}`,
    empty: "No key has been made or revoked at run time.",
    columns: [
      { title: "When", cell: (change) => dateTime(change.at) },
      { title: "Who", cell: (change) => named(change.by) },
      { title: "Did", cell: (change) => change.action },
      { title: "Key", cell: (change) => named(change.name) },
      { title: "Team", cell: (change) => named(change.team) },
    ],
  });
}
