// The controls of the history's views. Each keeps its value in the address, and `show(state)` puts it back.

import { setState } from "../../lib/address.js";
import { el, setChildren } from "../../lib/dom.js";

const PRESETS = {
  "1h": "1 hour",
  "6h": "6 hours",
  "24h": "24 hours",
  "7d": "7 days",
  "30d": "30 days",
  "this-month": "This month",
  "last-month": "Last month",
};

/** Changes which rows are wanted. The list of calls then begins again, with its first page and a quick search. */
export function ask(changes, options) {
  setState({ ...changes, after: "", search: "" }, options);
}

/** A range for the address, from seconds since the epoch. */
export function rangeOf(since, until) {
  const text = (at) => new Date(at * 1000).toISOString().replace(/(:00)?\.\d+Z$/, "Z");
  return { range: "", from: text(Math.floor(since)), to: text(Math.ceil(until)) };
}

/** Buttons of which one is pressed. `options` has each value's text. */
export function segments(label, options, choose) {
  const buttons = Object.entries(options).map(([value, text]) =>
    el("button", { type: "button", value, onclick: () => choose(value) }, text),
  );
  const root = el("div", { className: "segments", role: "group", ariaLabel: label }, buttons);
  const press = (value) => buttons.forEach((button) => (button.ariaPressed = String(button.value === value)));
  return { root, press, button: (value) => buttons.find((button) => button.value === value) };
}

export function rangePicker(defaultRange) {
  const from = el("input", { type: "datetime-local", name: "from", required: true });
  const to = el("input", { type: "datetime-local", name: "to" });
  const fields = [
    el("label", {}, "From", from),
    el("label", {}, "To (empty for now)", to),
    el("button", { className: "primary" }, "Show"),
  ];
  const form = el("form", { className: "custom-range", hidden: true }, fields);
  const presets = segments("Range of time", { ...PRESETS, custom: "From and to…" }, (range) => {
    form.hidden = range !== "custom";
    if (form.hidden) ask({ range, from: "", to: "" });
    else from.focus();
  });
  form.onsubmit = (event) => {
    event.preventDefault();
    const range = rangeOf(new Date(from.value) / 1000, new Date(to.value || Date.now()) / 1000);
    ask({ ...range, ...(!to.value && { to: "" }) });
  };
  let shown = null;
  function show(state) {
    const isCustom = Boolean(state.from || state.to);
    presets.press(isCustom ? "custom" : (state.range ?? defaultRange));
    const range = [state.range, state.from, state.to].join();
    if (range === shown) return; // A refresh must not undo what is being typed.
    shown = range;
    form.hidden = !isCustom;
    from.value = localTime(state.from);
    to.value = localTime(state.to, { isEnd: true });
  }
  return { root: el("div", { className: "range" }, presets.root, form), show };
}

/** As the gateway reads a time: it is in UTC unless it says otherwise, and a date at the end includes its day. */
function localTime(text = "", { isEnd = false } = {}) {
  const isDate = /^\d{4}-\d\d-\d\d$/.test(text);
  const at = new Date(isDate || /(Z|[+-]\d\d:?\d\d)$/i.test(text) ? text : `${text}Z`);
  if (Number.isNaN(at.getTime())) return "";
  const minutes = (isDate && isEnd ? 24 * 60 : 0) - at.getTimezoneOffset();
  return new Date(at.getTime() + minutes * 60_000).toISOString().slice(0, 16);
}

/** A menu for `state[name]`. `options` are pairs of a value and its text; those that the data gives may come later. */
export function menu(name, label, options = []) {
  const root = el("select", { name, ariaLabel: label, onchange: () => ask({ [name]: root.value }) });
  function show(state, latestOptions = options) {
    options = latestOptions;
    const value = state[name] ?? "";
    const all = new Map([["", label], ...options]);
    if (!all.has(value)) all.set(value, value);
    setChildren(
      root,
      [...all].map(([each, text]) => el("option", { value: each }, text)),
    );
    root.value = value;
  }
  return { root, show };
}

/** A button for each whole name that the view is narrowed to, which lifts it. */
export function nameChips(kinds, alsoChanged = () => ({})) {
  const root = el("div", { className: "chips" });
  const chip = (kind, name) =>
    el(
      "button",
      { value: kind, ariaLabel: `Stop narrowing to ${kind} ${name}` },
      el("span", {}, `${kind}: ${name}`),
      "✕",
    );
  root.onclick = (event) => {
    const kind = event.target.closest("button")?.value;
    if (kind) ask({ [kind]: "", ...alsoChanged(kind) });
  };
  const show = (state) =>
    setChildren(
      root,
      kinds.filter((kind) => state[kind]).map((kind) => chip(kind, state[kind])),
    );
  return { root, show };
}
