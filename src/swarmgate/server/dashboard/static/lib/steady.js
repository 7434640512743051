// While the page refreshes by itself, the row that the user points at or has tabbed to must not move.

const ROW = ".list tr";

let isSteady = false;
let pointedAt = null;

/** Whether a table must keep its rows where they are. It never must when the user has asked for other rows. */
export function isHeld(tableRoot) {
  return isSteady && rowsAimedAt().some((row) => tableRoot.contains(row));
}

/** Runs `draw`, and then makes up for whatever grew or shrank above the row that is aimed at. */
export function drawSteadily(draw) {
  const [row] = rowsAimedAt();
  if (!row) removeSlack();
  const top = row?.getBoundingClientRect().top;
  isSteady = true;
  try {
    draw();
  } finally {
    isSteady = false;
  }
  if (row?.offsetParent) scrollByForce(row.getBoundingClientRect().top - top);
}

/** The row under the pointer, and then the one with the focus, as far as there are such rows. */
function rowsAimedAt() {
  // The focus goes back to its row when a dialog closes, so that row must still be there.
  const focused = document.querySelector("dialog[open]")?.opener ?? document.querySelector(":focus-visible");
  return [pointedAt, focused?.closest(ROW)].filter((row) => row?.offsetParent);
}

/** Where the page has no room to scroll that far, it is given slack above or below. */
function scrollByForce(pixels) {
  if (Math.abs(pixels) < 1) return;
  const { style } = document.querySelector("#views");
  const target = scrollY + pixels;
  if (target < 0) style.paddingTop = `${parseFloat(style.paddingTop || 0) - target}px`;
  document.body.style.minHeight = `${target + innerHeight}px`;
  scrollTo(scrollX, target);
}

function removeSlack() {
  document.querySelector("#views").style.paddingTop = "";
  document.body.style.minHeight = "";
}

// `:hover` would not do, because on a touch screen it lasts after the finger has gone.
addEventListener("pointerover", (event) => (pointedAt = event.target.closest?.(ROW)));
addEventListener("pointerout", () => (pointedAt = null));
