// Fetching a view of the history, and what every such view says about its data.

import { linkTo, queryOf } from "../../lib/address.js";
import { el, setChildren } from "../../lib/dom.js";
import { clockTime, counted, dateTime, dollars, timeZone } from "../../lib/format.js";
import { request } from "../../lib/gateway.js";
import { notice } from "../../lib/marks.js";

export const RANGE = ["range", "from", "to"];
export const NO_NAME = "(none)";
const FILTERS = ["team", "key", "agent", "model", "task", "outcome", "priority"];
const DAY = 86400;
const TIMEOUT_SECONDS = 35; // The gateway gives up sooner, and says why.
const REUSED_MS = 60_000;

export const picked = (state, names) => Object.fromEntries(names.map((name) => [name, state[name]]));

export function fetchView(view, query, signal) {
  return request("GET", `_dashboard/history/${view}`, { query, signal, timeoutSeconds: TIMEOUT_SECONDS });
}

/**
 * The part of a view that shows the gateway's answer to those parts of the state that are in `asked`.
 *
 * It is dimmed while another answer loads, and hidden if that fails, so that no figure stands under the wrong question.
 */
export class Results {
  #view;
  #asked;
  #state = null;
  #query = null; // What #data is the answer to.
  #data;
  #fetchedAt = 0;
  #unusedFilters = el("div", { hidden: true });

  constructor(view, asked, ...children) {
    this.#view = view;
    this.#asked = asked;
    this.root = el("div", { className: "results stack", hidden: true }, this.#unusedFilters, ...children);
  }

  /** When the figures that are shown were fetched, in seconds since the epoch. Null if none are shown. */
  fetchedAt = () => (this.root.hidden ? null : this.#fetchedAt / 1000);

  /** A change to the rest of the state, such as a sort, fetches nothing. With `refreshes` false, nor does time. */
  async load(state, signal, { refreshes = true } = {}) {
    const asked = picked(state, this.#asked);
    const isSameQuery = queryOf(asked) === this.#query;
    const isRefresh = refreshes && (queryOf(state) === this.#state || Date.now() - this.#fetchedAt > REUSED_MS);
    this.#state = queryOf(state);
    setChildren(this.#unusedFilters, unusedFiltersNotice(state, this.#asked));
    this.#unusedFilters.hidden = !this.#unusedFilters.hasChildNodes();
    this.root.ariaBusy = String(!isSameQuery);
    if (isSameQuery && !isRefresh) return this.#shown(this.#data);
    try {
      const data = await fetchView(this.#view, asked, signal);
      this.#fetchedAt = Date.now();
      this.#query = queryOf(asked);
      this.#data = data;
      return this.#shown(data);
    } catch (error) {
      if (!signal.aborted && !isSameQuery) this.root.hidden = true;
      throw error;
    }
  }

  #shown(data) {
    this.root.hidden = false;
    this.root.ariaBusy = "false";
    return data;
  }
}

export const covered = ({ since, until }) =>
  `${since > 0 ? dateTime(since) : "The beginning"} to ${dateTime(until)} (${timeZone()})`;

/** Days are those of UTC, though times are shown in the browser's zone. */
export function whenDaysBegin({ until }) {
  const here = clockTime(Math.floor(until / DAY) * DAY).slice(0, 5);
  return `Days and months begin at midnight UTC${here === "00:00" ? "" : `, which is ${here} here`}.`;
}

/** A sum with a + lacks the cost of some calls. */
export const spent = (sums) => dollars(sums.dollars) + (sums.unpriced_calls && sums.dollars !== null ? "+" : "");

/** What the reader must know of any view's figures. */
export function ledgerNotices(data) {
  const unpriced = data.total?.unpriced_calls;
  const warnings = [
    data.write_error && `The latest calls are missing, since the ledger cannot be written: ${data.write_error}`,
    data.may_lack_nodes &&
      "This may be only a part of the calls. There are several nodes, and this SQLite ledger has only those that " +
        "share its data_dir, as the workers of one serve do. A ledger in PostgreSQL can have them all.",
    data.is_widened && "Only daily totals are left of some of this time, so the range was widened to whole days.",
    unpriced && `${counted(unpriced, "call")} could not be priced in full. A sum with a + lacks some of their cost.`,
  ];
  return warnings.filter(Boolean).map((text) => notice("warn", text));
}

/** For figures of one model, where a step to another model would otherwise seem never to have been taken. */
export function servedModelNote(state, defaultRange) {
  const href = linkTo("quality", { ...rangeIn(state, defaultRange), q: state.model });
  return el(
    "p",
    { className: "muted extent" },
    "A call counts at the model that served it, so one that was stepped to another model counts there. ",
    el("a", { href }, `Quality has the steps from ${state.model || "each model"}`),
    ".",
  );
}

function rangeIn(state, defaultRange) {
  return state.from || state.to ? picked(state, RANGE) : { range: state.range || defaultRange };
}

/** An address may hold a filter that only other views have. */
function unusedFiltersNotice(state, asked) {
  const unused = FILTERS.filter((name) => state[name] && !asked.includes(name));
  const href = linkTo("calls", picked(state, [...RANGE, ...FILTERS]));
  const text = `This view cannot be narrowed by ${unused.join(" or ")}, so that part of the address is ignored. `;
  return unused.length > 0 && notice("warn", text, el("a", { href }, "List those calls"), ".");
}
