// The dialog with one call's story. It is open exactly while the address names a call.

import { linkTo, onAddressChange, readAddress, setState } from "../../lib/address.js";
import { showDialog } from "../../lib/dialogs.js";
import { el, muted } from "../../lib/dom.js";
import { dateTime } from "../../lib/format.js";
import { notice } from "../../lib/marks.js";
import { fetchView, picked, RANGE } from "./results.js";

let open = null; // The id of the call whose story is open, and the dialog's content.

const addressedCall = () => (readAddress().name === "calls" && readAddress().state.call) || null;

function facts(call) {
  const link = (kind, name) =>
    name && el("a", { href: linkTo("calls", { ...picked(readAddress().state, RANGE), [kind]: name }) }, name);
  const all = {
    Began: dateTime(call.started_at),
    Team: link("team", call.team),
    Key: link("key", call.key),
    Agent: link("agent", call.agent),
    Task: link("task", call.task),
    "Asked for": call.asked,
    Id: call.id,
  };
  const given = Object.entries(all).filter(([, value]) => value);
  return el(
    "dl",
    { className: "facts" },
    given.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
  );
}

async function fill(content, id) {
  try {
    const call = await fetchView("call", { call: id });
    content.replaceChildren(
      el(
        "ol",
        {},
        call.story.map((sentence) => el("li", {}, sentence)),
      ),
      facts(call),
    );
  } catch (error) {
    content.replaceChildren(notice("bad", error.message));
  }
}

export async function showAddressedStory() {
  const id = addressedCall();
  if (!id || open?.id === id) return;
  const story = { id, content: el("div", { id: "call-story", ariaLive: "polite" }, muted("Loading…")) };
  open = story;
  fill(story.content, id);
  await showDialog("The story of a call", story.content);
  if (open !== story) return;
  open = null;
  // Signing out closes every dialog and empties the page. The address then stays, for whoever signs in.
  if (addressedCall() === id && document.querySelector("#view-calls")) setState({ call: "" });
}

onAddressChange(() => {
  if (open && open.id !== addressedCall()) open.content.closest("dialog")?.close();
});
