// Dialogs: a call's story, a question before an action, and the error of an action that failed.

import { readAddress } from "./address.js";
import { el } from "./dom.js";
import { RequestFailed } from "./gateway.js";
import { notice } from "./marks.js";

/**
 * Resolves, once it is closed, to the `value` of the button that closed it. Nothing of it then stays on the page.
 * It closes when the address names another view, unless it `outlastsView`, as what cannot be shown again must.
 */
export function showDialog(title, content, buttons = [el("button", {}, "Close")], { outlastsView = false } = {}) {
  const form = el("form", { method: "dialog", className: "buttons" }, buttons);
  const dialog = el("dialog", { ariaLabel: title, opener: document.activeElement }, el("h2", {}, title), content, form);
  document.body.append(dialog);
  dialog.showModal();
  const view = readAddress().name;
  function closeInAnotherView() {
    if (readAddress().name !== view) dialog.close();
  }
  if (!outlastsView) addEventListener("hashchange", closeInAnotherView);
  return new Promise((resolve) => {
    dialog.onclose = () => {
      removeEventListener("hashchange", closeInAnotherView);
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}

export function tellStory(title, sentences) {
  return showDialog(
    title,
    el(
      "ol",
      {},
      sentences.map((sentence) => el("li", {}, sentence)),
    ),
  );
}

/** Resolves to whether the user agreed. `action` is the text of the button that agrees. */
export async function confirmed(question, consequence, action) {
  const buttons = [el("button", {}, "Keep it"), el("button", { value: "yes", className: "danger" }, action)];
  return (await showDialog(question, el("p", {}, consequence), buttons)) === "yes";
}

/** Runs something that the user asked for. If it fails, a dialog with this title says why. */
export async function attempt(titleOfFailure, action) {
  try {
    await action();
  } catch (error) {
    if (!(error instanceof RequestFailed)) console.error(error);
    await showDialog(titleOfFailure, notice("bad", error.message));
  }
}
