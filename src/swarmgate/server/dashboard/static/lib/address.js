// The view and its state are in the URL's fragment, such as `#calls?agent=reviewer`, so that a link shows the same.

const CHANGED = "statechange";

/** The view's name, and its state as an object of strings. */
export function readAddress() {
  const [, name, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { name, state: Object.fromEntries(new URLSearchParams(query)) };
}

/** The `href` of a view in some state. Empty values are left out. */
export function linkTo(name, state = {}) {
  const query = queryOf(state);
  return query ? `#${name}?${query}` : `#${name}`;
}

/** Changes a part of this view's state, which loads it again. With `replace`, Back skips the change, as for typing. */
export function setState(changes, { replace = false } = {}) {
  const { name, state } = readAddress();
  history[replace ? "replaceState" : "pushState"](null, "", linkTo(name || "live", { ...state, ...changes }));
  dispatchEvent(new Event(CHANGED));
}

export function onAddressChange(listener) {
  for (const event of ["hashchange", CHANGED]) addEventListener(event, () => listener());
}

export function queryOf(values) {
  const given = Object.entries(values).filter(([, value]) => (value ?? "") !== "");
  return new URLSearchParams(given).toString();
}
