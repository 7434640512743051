// The top of the page: who is signed in, and whether what is shown is fresh.

import { setText } from "./lib/dom.js";
import { clockTime } from "./lib/format.js";

const health = document.querySelector("#health");
const problem = document.querySelector("#problem");

export function showViewer(viewer) {
  for (const part of document.querySelectorAll("nav, #pause")) part.hidden = false;
  document.querySelector("#viewer").hidden = !viewer.has_keys;
  setText(document.querySelector("#viewer-name"), viewer.is_admin ? `${viewer.name} · admin` : viewer.name);
}

export function showSignedOut() {
  for (const part of document.querySelectorAll("nav, #pause, #viewer, #problem")) part.hidden = true;
  say("out", "Signed out");
}

export function showLoading() {
  say("loading", "Loading…");
}

export function showFresh(view, isPaused) {
  problem.hidden = true;
  view.root.classList.remove("stale");
  if (isPaused) showPaused(view);
  else say("live", view.refreshSeconds > 5 ? `Updated ${clockTime(view.fetchedAt())}` : "Live");
}

export function showPaused(view) {
  const fetchedAt = view?.fetchedAt();
  say("paused", fetchedAt ? `Paused at ${clockTime(fetchedAt)}` : "Paused");
}

/** `view` is the one that is shown, if there is one. Any figures that it still shows are marked as old. */
export function showFailure(error, view) {
  const fetchedAt = view?.fetchedAt();
  const age = fetchedAt ? ` The figures below are old: they are from ${clockTime(fetchedAt)}.` : "";
  setText(problem, error.message + age);
  problem.hidden = false;
  view?.root.classList.add("stale");
  say("failed", error.isAway ? "No answer" : "Not updated");
}

function say(state, text) {
  health.dataset.state = state;
  setText(health, text);
}
