import { copyable } from "../../lib/controls.js";
import { el, setChildren } from "../../lib/dom.js";
import { Table } from "../../lib/table.js";

/** The card that is shown until the first call: a command that makes one, and the base URL to give each SDK. */
export class Welcome {
  #firstCall = el("div");
  #shownCall;
  #baseUrls = new Table({
    id: "base-urls",
    key: (each) => `${each.provider} ${each.sdk}`,
    empty: "The config has no provider that the gateway can call.",
    columns: [
      { title: "Provider", cell: (each) => each.provider },
      { title: "Client", cell: (each) => each.sdk },
      { title: "Base URL", className: "wide", cell: (each) => el("code", {}, each.url) },
    ],
  });
  root = el(
    "section",
    { id: "welcome", className: "card", hidden: true },
    el("h2", {}, "No calls yet"),
    this.#firstCall,
    el("h3", {}, "An agent needs only a new base URL"),
    this.#baseUrls.root,
    el(
      "p",
      { className: "muted" },
      "To watch a simulated swarm, with no key, run ",
      el("code", {}, "swarmgate demo"),
      ".",
    ),
  );

  show({ totals, first_call: call, base_urls: baseUrls }) {
    this.root.hidden = totals.calls + totals.waiting + totals.running > 0;
    if (this.root.hidden) return;
    this.#baseUrls.show(baseUrls);
    if (this.#shownCall === JSON.stringify(call)) return; // Drawing it again would wipe out "Copied".
    this.#shownCall = JSON.stringify(call);
    const invitation = ["Paste this into a shell, and the call appears here.", ...(call?.notes ?? [])].join(" ");
    setChildren(this.#firstCall, call && [el("p", {}, invitation), copyable(call.command)]);
  }
}
