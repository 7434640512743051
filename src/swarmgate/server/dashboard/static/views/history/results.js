// Fetching a view of the history, and what every such view says about its data.

import { queryOf } from "../../lib/address.js";
import { el } from "../../lib/dom.js";
import { dateTime } from "../../lib/format.js";
import { request } from "../../lib/gateway.js";
import { notice } from "../../lib/marks.js";

export const RANGE = ["range", "from", "to"];
export const NO_NAME = "(none)";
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

  constructor(view, asked, ...children) {
    this.#view = view;
    this.#asked = asked;
    this.root = el("div", { className: "results stack", hidden: true }, ...children);
  }

  /** A change to the rest of the state, such as a sort, fetches nothing. With `refreshes` false, nor does time. */
  async load(state, signal, { refreshes = true } = {}) {
    const asked = picked(state, this.#asked);
    const isSameQuery = queryOf(asked) === this.#query;
    const isRefresh = refreshes && (queryOf(state) === this.#state || Date.now() - this.#fetchedAt > REUSED_MS);
    this.#state = queryOf(state);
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

export const covered = ({ since, until }) => `${since > 0 ? dateTime(since) : "The beginning"} to ${dateTime(until)}`;

export const widenedNotice = (data) =>
  data.is_widened &&
  notice("warn", "Only daily totals are left of some of this time, so the range was widened to whole days.");

export function ledgerNotice(data) {
  return (
    data.write_error &&
    notice("warn", `The latest calls are missing, since the ledger cannot be written: ${data.write_error}`)
  );
}
