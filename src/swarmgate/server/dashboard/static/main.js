// The shell: it signs in, shows the view that the address names, and keeps that view fresh.
//
// A view is a module in views/. It exports `refreshSeconds`, and `create(root, { viewer, refresh })`, which fills
// `root` once and returns two functions. `load(state, signal)` fetches its data, and `draw(data, state)` shows it.
// `state` is the query in the address. The shell calls both, aborts a load that is overtaken, and shows errors.
// A view that may reuse or hide its data also returns `fetchedAt()`: the time of what it shows, or null for nothing.

import { linkTo, onAddressChange, readAddress } from "./lib/address.js";
import { el } from "./lib/dom.js";
import { forgetKey, get, RequestFailed } from "./lib/gateway.js";
import { drawSteadily } from "./lib/steady.js";
import { showFailure, showFresh, showLoading, showPaused, showSignedOut, showViewer } from "./header.js";
import { askForKey, hideSignIn, isAskingForKey, onKeyGiven } from "./sign-in.js";
import * as budgets from "./views/budgets.js";
import * as calls from "./views/calls.js";
import * as history from "./views/history.js";
import { picked, RANGE } from "./views/history/results.js";
import * as keys from "./views/keys.js";
import * as live from "./views/live.js";
import * as quality from "./views/quality.js";
import * as spend from "./views/spend.js";

const VIEWS = new Map([
  ["live", { title: "Live", module: live }],
  ["history", { title: "History", module: history, hasRange: true }],
  ["spend", { title: "Spend", module: spend, hasRange: true }],
  ["budgets", { title: "Budgets", module: budgets }],
  ["quality", { title: "Quality", module: quality, hasRange: true }],
  ["calls", { title: "Calls", module: calls, hasRange: true }],
  ["keys", { title: "Keys", module: keys, isForAdmins: true }],
]);
const RETRY_SECONDS = 2;

const nav = document.querySelector("nav");
const holder = document.querySelector("#views");
const pauseButton = document.querySelector("#pause");
const opened = new Map(); // The views that have been created, by name.
let viewer = null; // Null until the gateway has accepted the key, or said that it needs none.
let isPaused = false;
let loading = new AbortController();
let timer;

/** Loads and draws the view that the address names. With `steadily`, whatever the user aims at stays where it is. */
async function update({ steadily = false } = {}) {
  stopUpdating();
  const { signal } = loading;
  const apply = steadily ? drawSteadily : (draw) => draw();
  try {
    if (!viewer) {
      const reply = await get("_dashboard", {}, signal);
      if (signal.aborted) return;
      signIn(reply.viewer);
    }
    const { name, state } = readAddress();
    const focused = document.activeElement;
    const focusedCard = focused.closest(".card");
    const hadFocus = holder.contains(focused);
    const view = open(VIEWS.has(name) ? name : "live");
    if (VIEWS.get(name)?.hasRange) carryRange(state);
    if (!steadily) showLoading();
    const data = await view.load(state, signal);
    if (signal.aborted) return;
    apply(() => {
      view.draw(data, state);
      view.drawnAt = Date.now() / 1000;
      showFresh(view, isPaused);
    });
    if (hadFocus && !steadily) restoreFocus(focusedCard?.checkVisibility() ? focusedCard : view.root);
    updateAfter(view.refreshSeconds);
  } catch (error) {
    if (!signal.aborted) apply(() => fail(error));
  }
}

/** The range that is chosen in one view goes along to the others that have one. */
function carryRange(state) {
  for (const link of nav.children) {
    if (VIEWS.get(link.dataset.view).hasRange) link.href = linkTo(link.dataset.view, picked(state, RANGE));
  }
}

/** If the link or button that had the focus is gone, the Tab key goes on from `part`, and not from the page's top. */
function restoreFocus(part) {
  if (document.activeElement !== document.body && document.activeElement.checkVisibility()) return;
  part.tabIndex = -1;
  part.focus({ preventScroll: true });
}

function stopUpdating() {
  clearTimeout(timer);
  loading.abort();
  loading = new AbortController();
}

function updateAfter(seconds) {
  clearTimeout(timer);
  if (!isPaused && !document.hidden) timer = setTimeout(() => update({ steadily: true }), seconds * 1000);
}

function fail(error) {
  if (error.status === 401 || (error.status === 403 && !viewer)) return signOut(error);
  if (!(error instanceof RequestFailed)) console.error(error);
  const view = currentView();
  showFailure(error, view);
  updateAfter(error.isAway || !view ? RETRY_SECONDS : view.refreshSeconds);
}

function currentView() {
  return [...opened.values()].find((view) => !view.root.hidden);
}

function open(name) {
  const { title, module } = VIEWS.get(name);
  for (const [each, view] of opened) view.root.hidden = each !== name;
  for (const link of nav.children) link.ariaCurrent = link.dataset.view === name ? "page" : null;
  document.title = `${title} · Swarmgate`;
  if (!opened.has(name)) {
    const root = el("section", { id: `view-${name}`, className: "view", ariaLabel: title });
    holder.append(root);
    const refresh = () => update({ steadily: true });
    const view = { root, refreshSeconds: module.refreshSeconds, fetchedAt: () => view.drawnAt };
    opened.set(name, Object.assign(view, module.create(root, { viewer, refresh })));
  }
  return opened.get(name);
}

function signIn(accepted) {
  viewer = accepted;
  hideSignIn();
  showViewer(viewer);
  const offered = [...VIEWS].filter(([, view]) => viewer.is_admin || !view.isForAdmins);
  nav.replaceChildren(...offered.map(([name, { title }]) => el("a", { href: `#${name}`, "data-view": name }, title)));
}

/** Nothing that the key could read stays on the page. `refusal` is the gateway's, if it no longer takes the key. */
function signOut(refusal) {
  stopUpdating();
  viewer = null;
  setPaused(false);
  opened.clear();
  holder.replaceChildren();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  showSignedOut();
  askForKey(refusal);
  forgetKey();
}

function setPaused(value) {
  isPaused = value;
  pauseButton.textContent = isPaused ? "Resume" : "Pause";
}

pauseButton.onclick = () => {
  setPaused(!isPaused);
  if (!isPaused) return update();
  stopUpdating();
  showPaused(currentView());
};
document.querySelector("#sign-out").onclick = () => signOut();
document.addEventListener("visibilitychange", () => {
  if (!isAskingForKey()) updateAfter(0);
});
onAddressChange(update);
onKeyGiven(update);
update();
