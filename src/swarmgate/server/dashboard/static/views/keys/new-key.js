import { copyable } from "../../lib/controls.js";
import { attempt, showDialog } from "../../lib/dialogs.js";
import { card, el, muted } from "../../lib/dom.js";
import { request } from "../../lib/gateway.js";

const PRIORITIES = ["critical", "standard", "trivial"];
const SCOPES = {
  call: "make calls",
  read: "see the dashboard, status and metrics",
  register: "register agents and report load",
  admin: "do everything",
};
const TIMEOUT_SECONDS = 30; // The gateway first asks the other nodes whether they share its ledger.

/** The form that makes a key, and shows its secret once. The gateway checks the fields, and names any mistake. */
export class NewKeyForm {
  #submit = el("button", { className: "primary" }, "Make the key");
  #form;
  #refresh;
  #opener;

  constructor(refresh) {
    this.#refresh = refresh;
    const priorities = PRIORITIES.map((priority) => el("option", {}, priority));
    const close = el("button", { type: "button", onclick: () => this.#close() }, "Close");
    this.#form = el(
      "form",
      { id: "new-key", autocomplete: "off", onsubmit: (event) => this.#make(event) },
      field("Name", { name: "name", required: true }),
      field("Team (optional)", { name: "team" }),
      field("Models (optional)", { name: "models", placeholder: "Such as openai/gpt-6*, local/*" }),
      field("Expires (optional)", { name: "expires", placeholder: "Such as 30d or 2027-06-30" }),
      el("label", {}, "Highest priority", el("select", { name: "max_priority" }, priorities)),
      el("fieldset", {}, el("legend", {}, "Scopes"), Object.entries(SCOPES).map(scopeBox)),
      el("div", { className: "buttons" }, this.#submit, close),
    );
    this.root = card("A new key", this.#form);
    this.root.hidden = true;
  }

  /** The focus goes back to `opener` when the form closes. */
  open(opener) {
    this.#opener = opener;
    this.root.hidden = false;
    this.#form.elements.name.focus();
  }

  #close() {
    this.root.hidden = true;
    this.#form.reset();
    this.#opener.focus();
  }

  async #make(event) {
    event.preventDefault();
    this.#submit.disabled = true;
    await attempt("Making the key failed", async () => {
      const made = await request("POST", "api/keys", { body: orderIn(this.#form), timeoutSeconds: TIMEOUT_SECONDS });
      this.#close();
      this.#refresh();
      await showSecret(made);
    });
    this.#submit.disabled = false;
    if (!this.root.hidden && document.activeElement === document.body) this.#submit.focus(); // Disabling it lost that.
  }
}

function field(title, properties) {
  return el("label", {}, title, el("input", { spellcheck: false, autocapitalize: "none", ...properties }));
}

function scopeBox([scope, meaning]) {
  const box = el("input", { type: "checkbox", name: "scopes", value: scope, defaultChecked: scope === "call" });
  return el("label", {}, box, scope, muted(`(${meaning})`));
}

/** A blank field is left out. */
function orderIn(form) {
  const values = new FormData(form);
  const filled = [...values].filter(([, value]) => value.trim());
  return { ...Object.fromEntries(filled), scopes: values.getAll("scopes") };
}

function showSecret({ name, key }) {
  const warning = el("p", {}, "Copy it now. Only its hash is kept, so it cannot be shown again.");
  return showDialog(`The key ${name}`, [warning, copyable(key)], [el("button", {}, "Done")], { outlastsView: true });
}
