"""What a config would have done with recorded traffic, through the real scheduler in virtual time."""

import asyncio
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from swarmgate.assembly import Node
from swarmgate.config import Config
from swarmgate.core.cost import Usage
from swarmgate.core.knobs import THINKING_SHARE, Knobs
from swarmgate.core.prices import known_dollars
from swarmgate.core.priority import LABELS
from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.refusal import Refusal
from swarmgate.core.steps.lowering import effective_effort
from swarmgate.dialects.wire import ModelRequest
from swarmgate.runtime.calls.model import ModelCall
from swarmgate.runtime.calls.upstream import Dispatch
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.kit.provider import Completion
from swarmgate.sim.kit.results import Figures, percentile
from swarmgate.sim.kit.routes import BYTES_PER_TOKEN, SimulatedReply, SizedPrompt
from swarmgate.sim.replay.prompt_caches import PromptCaches, Route
from swarmgate.sim.replay.recordings import RecordedCall
from swarmgate.telemetry.deployment_use import UseByModel, total_of

ASSUMPTIONS = (
    "Calls are priced as plain text. What tiers, one-hour caches, searches and media added to their bills is left out.",
    "Only the limits that a config states apply: the provider never refuses, and never slows down.",
    "A conversation's next call follows its last answer, after the pause that was recorded.",
    "Thinking scales with effort: low is 17% of high, and medium 50%. The rest of an answer keeps its length.",
    "A model is as fast as it was recorded; one that was not, "
    "as fast as the model asked for; with no record, 80 tokens a second.",
    "A change of model or effort loses the prompt cache. A refused call is not tried again.",
    "A cache lasts as long as its model keeps one unasked, since a recording does not say if a call asked for longer.",
    "Each deployment has a cache of its own, so a conversation that moves is cold. "
    "A recording with no cached tokens stays uncached.",
)
_FIRST_TOKEN_TOKENS = 40  # the time to the first token, as the tokens that could be written in it
_SECONDS_PER_TOKEN = 1 / 80


@dataclass
class Replayed:
    """What became of the recorded calls under one config."""

    # By priority: when each call began, and how long it waited.
    waits: dict[str, list[tuple[float, float]]] = field(default_factory=lambda: {label: [] for label in LABELS})
    stepped: Counter[str] = field(default_factory=Counter)  # by agent
    spans: dict[str, tuple[float, float]] = field(default_factory=dict)  # of each task, or else conversation
    dollars: float = 0.0
    refused: int = 0
    unpriced: Counter[str] = field(default_factory=Counter)  # calls, by model
    use: UseByModel = field(default_factory=UseByModel)

    def add(self, call: RecordedCall, work: str, began_at: float, record: CallRecord) -> None:
        self.waits[LABELS[call.priority]].append((began_at, record.queued_seconds))
        self.use.add_call(record)
        self.dollars += record.dollars or 0.0
        self.refused += record.outcome != "ok"
        if record.unpriced:
            self.unpriced[record.served_by] += 1
        if record.step:
            self.stepped[call.agent or "(unnamed)"] += 1
        first, last = self.spans.get(work, (began_at, began_at))
        self.spans[work] = min(first, began_at), max(last, began_at + record.duration_seconds)

    def most_stepped(self, count: int) -> str:
        return ", ".join(f"{agent} ({calls:,})" for agent, calls in self.stepped.most_common(count))

    def deployments(self) -> list[dict[str, object]]:
        """A row for each deployment of each model that was called."""
        rows: list[dict[str, object]] = []
        for model, uses in sorted(self.use.models.items()):
            total = total_of(uses.values())
            for name, use in sorted(uses.items()):
                shares = {"calls_share": use.calls_share_of(total), "cached_share": use.cached_share}
                rows.append({"model": model, "deployment": name, "calls": use.calls, **shares})
        return rows

    def figures(self) -> Figures:
        """`dollars` is left out if it is unknown."""
        calls = sum(map(len, self.waits.values()))
        waits = {label: [seconds for _, seconds in each] for label, each in self.waits.items() if each}
        dollars = known_dollars(self.dollars, self.unpriced.total())
        return {
            **{f"{label}_wait_p95_seconds": percentile(seconds, 0.95) for label, seconds in waits.items()},
            "mean_task_seconds": statistics.fmean(last - first for first, last in self.spans.values()),
            **({} if dollars is None else {"dollars": dollars}),
            "unpriced_calls": self.unpriced.total(),
            "stepped": self.stepped.total() / calls,
            "refused": self.refused,
        }


@dataclass
class _Model:
    """Answers one conversation as its calls were answered, adjusted for what the plan changed."""

    paces: dict[str, float]
    call: RecordedCall
    caches: PromptCaches

    async def send(self, dispatch: Dispatch) -> SimulatedReply:
        call = self.call
        plan = dispatch.plan
        name = plan.model.name
        effort = effective_effort(plan.knobs, plan.model.abilities) or ""
        thinking = round(call.reasoning_tokens * _thinking_factor(call.effort, effort))
        wanted = call.output_tokens - call.reasoning_tokens + thinking
        output = min(wanted, plan.knobs.max_tokens or wanted)
        route = Route(name, effort, dispatch.deployment.name)
        cached = self.caches.cached_tokens(call, route, virtual_time.now())
        pace = self.paces.get(name) or self.paces.get(call.served_by, _SECONDS_PER_TOKEN)
        if name == call.served_by and call.served_seconds is not None:
            pace = call.served_seconds / (_FIRST_TOKEN_TOKENS + call.output_tokens)
        seconds = pace * (_FIRST_TOKEN_TOKENS + output)
        await asyncio.sleep(seconds)
        self.caches.note_answer(call, route, virtual_time.now(), plan.model.abilities.cache_seconds)
        usage = Usage(call.input_tokens, output, cached, 0, min(thinking, output))
        return SimulatedReply(plan.knobs, Completion(usage, seconds, output < wanted, 0))


def _thinking_factor(recorded_effort: str, effort: str) -> float:
    recorded_share = THINKING_SHARE.get(recorded_effort)
    share = THINKING_SHARE.get(effort)
    return share / recorded_share if recorded_share and share is not None else 1


def _served_seconds(call: RecordedCall) -> float:
    if call.served_seconds is None:
        return _SECONDS_PER_TOKEN * (_FIRST_TOKEN_TOKENS + call.output_tokens)
    return call.served_seconds


def _paces(calls: list[RecordedCall]) -> dict[str, float]:
    """For each model that was recorded: its usual seconds a token."""
    found: dict[str, list[float]] = defaultdict(list)
    for call in calls:
        if call.served_seconds is not None:
            found[call.served_by].append(call.served_seconds / (_FIRST_TOKEN_TOKENS + call.output_tokens))
    return {name: statistics.median(paces) for name, paces in found.items()}


def replay(calls: list[RecordedCall], config: Config, progress: Callable[[], None] = lambda: None) -> Replayed:
    """Raises ValueError if the config lacks a provider that the calls name."""
    if missing := {call.model.partition("/")[0] for call in calls} - config.providers.keys():
        names = ", ".join(sorted(missing))
        raise ValueError(f"the config has no provider named {names}; write models as provider/model")
    conversations: dict[str, list[RecordedCall]] = defaultdict(list)
    for number, call in enumerate(calls):
        conversations[call.conversation or f"call-{number}"].append(call)
    result = Replayed()
    paces = _paces(calls)
    models_that_cache = {call.served_by for call in calls if call.cached_tokens}

    async def converse(node: Node, name: str, turns: list[RecordedCall]) -> None:
        model = _Model(paces, turns[0], PromptCaches(models_that_cache))
        ended_at = turns[0].at
        for turn, call in enumerate(turns):
            await asyncio.sleep(max(0.0, call.at - ended_at))
            model.call = call
            began_at = virtual_time.now()
            ended_at = call.at + call.queued_seconds + _served_seconds(call)
            result.add(call, call.task.partition("/")[0] or name, began_at, await _call(node, model, name, turn))
            progress()

    async def run_all() -> None:
        offline = replace(config, store=None, classifier=replace(config.classifier, enabled=False))
        async with cluster(offline, 0) as (node,):
            async with asyncio.TaskGroup() as group:
                for name, turns in conversations.items():
                    await asyncio.sleep(turns[0].at - calls[0].at - virtual_time.now())
                    group.create_task(converse(node, name, turns))
            _add_idle_deployments(result.use, node)

    virtual_time.run(run_all())
    return result


def pooled_models(runs: Iterable[Replayed]) -> set[str]:
    """The models that have deployments under any of the configs, and are therefore worth comparing under all."""
    return {model for run in runs for model in run.use.pooled_models()}


def _add_idle_deployments(use: UseByModel, node: Node) -> None:
    """That a deployment would get no calls is a finding too."""
    for model in use.models:
        provider, _, name = model.partition("/")
        for deployment in node.models.catalog.entry(provider, name, "").pool.deployments:
            use.of(model, deployment.name)


async def _call(node: Node, model: _Model, conversation: str, turn: int) -> CallRecord:
    call = model.call
    provider, _, name = call.model.partition("/")
    caller = Caller(agent=call.agent, priority=call.priority, priority_source="header", pin=bool(call.pinned))
    prompt = SizedPrompt(conversation, turn, round(call.input_tokens * BYTES_PER_TOKEN), bool(call.signed))
    record = CallRecord("model", caller, call.model, node.clock.wall())
    request = ModelRequest(b"", Knobs(name, call.asked_effort or None, max_tokens=call.cap), prompt)
    with suppress(Refusal):
        await ModelCall(node.models, record, request, provider, "").run(model)
    return record
