// Tables that are sorted by a click on a heading. The sort is `state.sort` and `state.order`.

import { el } from "../../lib/dom.js";
import { ask } from "./controls.js";

const ARROWS = { desc: " ▾", asc: " ▴" };

/** A column can be sorted by if it has a `sort`, its name in the address. `value(row)` is what is compared. */
export class Sorting {
  #byName = new Map();
  #buttons = new Map(); // Each keeps its element, and so the focus, when its arrow changes.

  constructor(columns) {
    this.columns = columns.map((column) => (column.sort ? this.#sortable(column) : column));
  }

  show(state, defaultSort) {
    this.sort = this.#byName.has(state.sort) ? state.sort : defaultSort;
    this.order = state.order in ARROWS ? state.order : (this.#byName.get(this.sort).firstOrder ?? "desc");
    for (const [name, button] of this.#buttons) {
      const { title } = this.#byName.get(name);
      const isChosen = name === this.sort;
      button.textContent = title + (isChosen ? ARROWS[this.order] : "");
      button.ariaPressed = String(isChosen);
      button.ariaLabel = isChosen ? `${title}, sorted in ${this.order}ending order` : `Sort by ${title}`;
    }
  }

  /** What is unknown comes last in either order. */
  sorted(rows) {
    const { value } = this.#byName.get(this.sort);
    const sign = this.order === "asc" ? 1 : -1;
    const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
    const known = rows.filter((row) => value(row) !== null).sort((a, b) => sign * compare(value(a), value(b)));
    return [...known, ...rows.filter((row) => value(row) === null)];
  }

  #sortable(column) {
    const button = el("button", { className: "sort", type: "button" });
    button.onclick = () => {
      const reversed = this.order === "desc" ? "asc" : "desc";
      ask({ sort: column.sort, order: column.sort === this.sort ? reversed : (column.firstOrder ?? "desc") });
    };
    this.#byName.set(column.sort, column);
    this.#buttons.set(column.sort, button);
    return { ...column, heading: () => button };
  }
}
