import { el, setChildren, setText } from "./dom.js";
import { counted } from "./format.js";
import { isHeld } from "./steady.js";

/**
 * A table in which each row keeps its element, and which says when it leaves rows out. Put `root` in the page.
 *
 * `key(row)` is a row's identity. A column is `{ title, cell, className, heading }`: `cell(row)` gives text, an element
 * or a list of these, and `heading()` may give an element to show in place of the title. The classes are "number",
 * "action" and "wide". On a narrow screen each row becomes a block, in which every cell has its title above it.
 */
export class Table {
  #columns;
  #key;
  #empty;
  #rowClass;
  #elements = new Map(); // By key.
  #headings = el("tr");
  #body = el("tbody");
  #table = el("table", {}, el("thead", {}, this.#headings), this.#body);
  #footnote = el("p", { className: "footnote muted" });
  #heldNote = el("p", { className: "held", hidden: true });

  constructor({ columns, key, empty = "Nothing to show.", id = "", rowClass = () => "" }) {
    this.#columns = columns;
    this.#key = key;
    this.#empty = empty;
    this.#rowClass = rowClass;
    const scroller = el("div", { className: "scroll" }, this.#table);
    this.root = el("div", { className: "list", ...(id && { id }) }, this.#heldNote, scroller, this.#footnote);
    this.#headings.append(...columns.map(({ className = "" }) => el("th", { className, scope: "col" })));
  }

  /** `hidden` is the number of rows that were left out, and `hint` says how to find them. */
  show(rows, { hidden = 0, hint = "", empty = this.#empty } = {}) {
    const byKey = new Map(rows.map((row) => [this.#key(row), row]));
    const isHolding = isHeld(this.root);
    this.#columns.forEach((column, index) => {
      setChildren(this.#headings.children[index], column.heading?.() ?? column.title);
    });
    if (isHolding) this.#refreshInPlace(byKey);
    else this.#arrange(byKey);
    this.#heldNote.hidden = !isHolding;
    this.#table.hidden = this.#elements.size === 0;
    const leftOut = hidden ? `${counted(hidden, "more row is", "more rows are")} not shown. ${hint}` : "";
    setText(this.#footnote, this.#table.hidden && !hidden ? empty : leftOut);
  }

  #arrange(byKey) {
    for (const [key, element] of this.#elements) {
      if (byKey.has(key)) continue;
      element.remove();
      this.#elements.delete(key);
    }
    [...byKey].forEach(([key, row], index) => {
      if (!this.#elements.has(key)) this.#elements.set(key, this.#newRow());
      const element = this.#elements.get(key);
      this.#fill(element, row);
      if (this.#body.children[index] !== element) this.#body.insertBefore(element, this.#body.children[index] ?? null);
    });
  }

  /** Figures stay live, but no row comes, goes or changes its place. One that would have gone is dimmed. */
  #refreshInPlace(byKey) {
    for (const [key, element] of this.#elements) {
      if (byKey.has(key)) this.#fill(element, byKey.get(key));
      else element.classList.add("gone");
    }
    const waiting = [...byKey.keys()].filter((key) => !this.#elements.has(key)).length;
    setText(this.#heldNote, `Rows paused while you are here${waiting ? ` · ${waiting} new` : ""}`);
  }

  #newRow() {
    return el(
      "tr",
      {},
      this.#columns.map(({ title, className = "" }) => el("td", { className, "data-title": title })),
    );
  }

  #fill(element, row) {
    element.className = this.#rowClass(row);
    this.#columns.forEach((column, index) => setChildren(element.children[index], column.cell(row)));
  }
}
