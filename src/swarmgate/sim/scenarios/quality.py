"""Questions in many subjects, of which a big model has room for half. A step sends the rest to a small one.

Each subject is an agent, which scores each call by whether the model that answered was right.
"""

import asyncio
import csv
import random
import statistics
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from swarmgate.assembly import Node
from swarmgate.config import schema
from swarmgate.core.cost import Usage
from swarmgate.core.knobs import Knobs
from swarmgate.core.quality.outcomes import ScoreRequest
from swarmgate.core.record import Caller, CallRecord
from swarmgate.dialects.wire import ModelRequest
from swarmgate.runtime.calls.model import ModelCall
from swarmgate.runtime.calls.upstream import Dispatch
from swarmgate.sim.kit import csv_cells, virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.kit.lines import bounded_lines
from swarmgate.sim.kit.provider import Completion
from swarmgate.sim.kit.results import Figures, Results
from swarmgate.sim.kit.routes import BYTES_PER_TOKEN, PROVIDER, SimulatedReply, SizedPrompt
from swarmgate.store.ledger import outcomes as ledger_outcomes
from swarmgate.store.ledger.quality_report import quality_report
from swarmgate.store.ledger.sqlite import FILE_NAME
from swarmgate.store.ledger.writer import Ledger

WARM_UP_CALLS = 3_000  # These are left out of the figures.
QUESTIONS_MAX = 100_000
SLOTS = 12
MODELS = {
    "big": {"limits": {"concurrency": SLOTS}, "steps": {"standard": [{"when": {"queue_length": 4}, "model": "small"}]}},
    "small": {"limits": {"concurrency": 1_000}},
}
COLUMNS = {
    "stepped": ("Stepped", "{:.0%}"),
    "points_lost": ("Accuracy lost", "{:.1f} points"),
    "of_blind_loss": ("Of the blind loss", "{:.2f}"),
    "mean_wait_seconds": ("Mean wait", "{:.2f} s"),
    "interval_holds": ("Report's interval holds the truth", "{:.0%} of seeds"),
}
_ANSWER_SECONDS = 4.0  # On average.
_HEADINGS = ("subject", "prompt_characters", "small_is_right", "big_is_right")
_FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1}


class Question(NamedTuple):
    """One row of the file. Each model gets 1 if it answers rightly, and else 0."""

    subject: str
    prompt_characters: int
    small_is_right: int
    big_is_right: int

    @property
    def loss(self) -> int:
        return self.big_is_right - self.small_is_right

    def score(self, *, is_stepped: bool) -> int:
        return self.small_is_right if is_stepped else self.big_is_right


class Answered(NamedTuple):
    """What became of a question."""

    question: Question
    is_stepped: bool
    queued_seconds: float


def read_questions(path: Path) -> list[Question]:
    """Raises OSError or ValueError."""
    questions = []
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(bounded_lines(file), restval="")
        try:
            rows.fieldnames = [heading.strip().lower() for heading in rows.fieldnames or ()]
            if missing := [heading for heading in _HEADINGS if heading not in rows.fieldnames]:
                raise ValueError(f"the header lacks {', '.join(missing)}")
            for row in islice(rows, QUESTIONS_MAX + 1):
                subject, characters, small, big = (row[heading].strip() for heading in _HEADINGS)
                questions.append(
                    Question(subject, csv_cells.count(characters, of="characters"), _flag(small), _flag(big))
                )
        except (ValueError, csv.Error) as cause:
            raise ValueError(f"line {rows.line_num}: {cause}") from None
    if not WARM_UP_CALLS < len(questions) <= QUESTIONS_MAX:
        raise ValueError(f"it needs more than {WARM_UP_CALLS:,} rows, and at most {QUESTIONS_MAX:,}")
    return questions


def _flag(cell: str) -> int:
    if cell.lower() not in _FLAGS:
        raise ValueError(f"expected 1 for right or 0 for wrong, not {cell[:40]!r}")
    return _FLAGS[cell.lower()]


class _Models:
    """Both answer after a while. It is the scenario that knows which was right."""

    def __init__(self, rng: random.Random, input_tokens: int) -> None:
        self._seconds = _ANSWER_SECONDS * rng.uniform(0.5, 1.5)
        self._usage = Usage(input_tokens, 200)

    async def send(self, dispatch: Dispatch) -> SimulatedReply:
        await asyncio.sleep(self._seconds)
        return SimulatedReply(dispatch.knobs, Completion(self._usage, self._seconds, False, 0))


async def _ask(node: Node, number: int, question: Question, rng: random.Random, *, scores: bool) -> Answered:
    record = CallRecord("model", Caller(agent=question.subject), f"{PROVIDER}/big", node.clock.wall())
    prompt = SizedPrompt(f"question-{number}", 0, question.prompt_characters, signed=False)
    call = ModelCall(node.models, record, ModelRequest(b"", Knobs("big"), prompt), PROVIDER, "")
    await call.run(_Models(rng, round(question.prompt_characters / BYTES_PER_TOKEN)))
    is_stepped = bool(record.step)
    if scores:
        await node.scoring.score("", ScoreRequest(question.score(is_stepped=is_stepped), call=record.id))
    return Answered(question, is_stepped, record.queued_seconds)


async def run(questions: Sequence[Question], seed: int, *, scores: bool) -> Figures:
    """Calls arrive at random, twice as fast as the big model answers them."""
    rng = random.Random(seed)
    settings = {"providers": {PROVIDER: {"api": "external", "price_list": "none", "models": MODELS}}}
    asked = []
    with TemporaryDirectory() as folder:
        # Virtual time begins on a fixed day, which a ledger would soon find too old to keep.
        ledger = Ledger(Path(folder) / FILE_NAME, schema.Ledger(retention_days=36_500))
        ledger.start()
        try:
            async with cluster(settings, seed) as (node,), asyncio.TaskGroup() as group:
                node.scheduler.observers.append(ledger.add)
                node.scoring.observers.append(partial(ledger_outcomes.keep, ledger))
                for number, question in enumerate(rng.sample(questions, len(questions))):
                    await asyncio.sleep(rng.expovariate(2 * SLOTS / _ANSWER_SECONDS))
                    if number == WARM_UP_CALLS:
                        warm_at = node.clock.wall()
                    asked.append(group.create_task(_ask(node, number, question, rng, scores=scores)))
        finally:
            ledger.stop()
        return figures_of([each.result() for each in asked[WARM_UP_CALLS:]], Path(folder), warm_at)


def figures_of(answers: Sequence[Answered], ledger: Path, since: float) -> Figures:
    """The blind loss is that of stepping as many of the same questions, chosen at random."""
    losses = [answer.question.loss for answer in answers if answer.is_stepped]
    blind_loss = len(losses) * statistics.fmean(answer.question.loss for answer in answers)
    figures = {
        "stepped": len(losses) / len(answers),
        "points_lost": 100 * sum(losses) / len(answers),
        "of_blind_loss": sum(losses) / blind_loss if blind_loss else 1.0,
        "mean_wait_seconds": statistics.fmean(answer.queued_seconds for answer in answers),
    }
    for line in quality_report([ledger], since):
        if line.is_total and line.loss_low is not None and line.loss_high is not None:
            figures["interval_holds"] = float(line.loss_low <= statistics.fmean(losses) <= line.loss_high)
            figures["interval_width"] = line.loss_high - line.loss_low
    return figures


def summary_of(runs: Sequence[Figures]) -> Figures:
    """Medians, but for the share of the runs in which the report was right. To state no interval is to be wrong."""
    summary = {name: statistics.median(run[name] for run in runs if name in run) for name in runs[0]}
    summary["worst_of_blind_loss"] = max(run["of_blind_loss"] for run in runs)
    if any("interval_holds" in run for run in runs):
        summary["interval_holds"] = statistics.fmean(run.get("interval_holds", 0.0) for run in runs)
    return summary


def bench(seeds: int, questions: Sequence[Question]) -> Results:
    results = Results("quality", COLUMNS, seeds)
    for row, scores in (("Swarmgate, with no outcomes", False), ("Swarmgate, with outcomes", True)):
        results.rows[row] = summary_of([virtual_time.run(run(questions, seed, scores=scores)) for seed in range(seeds)])
    return results
