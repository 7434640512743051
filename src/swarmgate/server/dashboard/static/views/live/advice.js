// The words of advice that go with a pressure, and what each means.

import { el, muted, setChildren } from "../../lib/dom.js";
import { badge } from "../../lib/marks.js";

// From the lowest pressure to the highest.
export const ADVICE = new Map([
  ["normal", { tone: "good", meaning: "There is room. Callers go on as they are." }],
  ["yield", { tone: "warn", meaning: "It is getting busy. Callers should run their branches one at a time." }],
  [
    "step-down",
    { tone: "warn", meaning: "Model calls take the cheaper steps that the config sets for this pressure." },
  ],
  ["buffer", { tone: "bad", meaning: "Calls wait at the gate by priority, and speculative branches do not start." }],
  ["prune", { tone: "bad", meaning: "Speculative work is dropped, even if it is waiting. Required work never is." }],
]);

/** A gate whose verdict is bad looks so, whatever its advice. */
export function adviceBadge(advice, pressure, verdictLevel) {
  const { tone, meaning } = ADVICE.get(advice);
  return badge(verdictLevel === "bad" ? "bad" : tone, `${pressure.toFixed(2)} ${advice}`, meaning);
}

/** A folded note that explains pressure, and each word with the pressure from which it is given. */
export class AdviceLegend {
  #words = el("dl");
  root = el(
    "details",
    { id: "advice" },
    el("summary", {}, "What do pressure, yield, step-down, buffer and prune mean?"),
    el(
      "p",
      {},
      "Pressure runs from 0 (idle) to 1 (saturated). Each reply tells the caller that, and one word of advice.",
    ),
    this.#words,
  );

  show(thresholds) {
    const starts = [0, ...thresholds];
    const entries = [...ADVICE].flatMap(([word, { meaning }], index) => [
      el("dt", {}, word, muted(` from ${starts[index]}`)),
      el("dd", {}, meaning),
    ]);
    setChildren(this.#words, entries);
  }
}
