// Controls that several views have.

import { readAddress, setState } from "./address.js";
import { el } from "./dom.js";

const TYPING_PAUSE_MS = 200;

/** A search box whose text is `state[name]`. Call `show(state)` at each drawing, since a link or Back may change it. */
export function searchBox(name, label) {
  const root = el("input", { type: "search", placeholder: label, ariaLabel: label, maxLength: 200 });
  let timer = null;
  root.oninput = () => {
    const view = readAddress().name;
    clearTimeout(timer);
    timer = setTimeout(() => {
      timer = null;
      if (readAddress().name === view) setState({ [name]: root.value }, { replace: true });
    }, TYPING_PAUSE_MS);
  };
  function show(state) {
    if (timer === null && root.value !== (state[name] ?? "")) root.value = state[name] ?? "";
  }
  return { root, show };
}

/** Text to be pasted elsewhere, with a button that copies it. */
export function copyable(text) {
  const block = el("pre", {}, text);
  const button = el("button", { type: "button" }, "Copy");
  const outcome = el("span", { className: "muted", role: "status" });
  button.onclick = async () => {
    outcome.textContent = (await copy(block)) ? "Copied" : "It is selected: copy it with your keyboard.";
  };
  return el("div", { className: "copyable" }, block, button, outcome);
}

async function copy(block) {
  try {
    await navigator.clipboard.writeText(block.textContent);
    return true;
  } catch {
    // A page that is served over plain HTTP, from another machine, has no `navigator.clipboard`.
    getSelection().selectAllChildren(block);
    return document.execCommand("copy");
  }
}
