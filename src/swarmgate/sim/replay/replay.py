"""What a config would have done with recorded traffic, through the real scheduler in virtual time."""

import asyncio
from itertools import count

from msgspec.structs import replace

from swarmgate.assembly import Node
from swarmgate.config import Config
from swarmgate.core.clock import Clock
from swarmgate.core.priority import BY_LABEL
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.replay import coverage, notes, order
from swarmgate.sim.replay.calls import CallMaker
from swarmgate.sim.replay.gate_limits import GateLimits
from swarmgate.sim.replay.losses import ExpectedLosses, teach
from swarmgate.sim.replay.prompt_caches import PromptCaches
from swarmgate.sim.replay.provider import ModelHabits, RecordedAnswer
from swarmgate.sim.replay.recorded import Progress, RecordedCall, Recording, no_progress
from swarmgate.sim.replay.tally import Replayed
from swarmgate.telemetry.deployment_use import UseByModel


def replay(recording: Recording, config: Config, progress: Progress = no_progress) -> Replayed:
    """Raises ValueError if the config lacks a provider that the calls name, or a model's name is malformed."""
    model_calls = [call for call in recording.calls if call.kind == "model"]
    # A provider that never answered may have been taken out of the config for that reason.
    needing_a_provider = [call for call in model_calls if call.outcome == "ok"] or model_calls
    if missing := {call.model.partition("/")[0] for call in needing_a_provider} - config.providers.keys():
        names = ", ".join(sorted(missing))
        raise ValueError(f"the config has no provider named {names}; write models as provider/model")
    try:
        return virtual_time.run(_replay(recording, config, progress))
    except* ValueError as errors:
        raise errors.exceptions[0] from None


async def _replay(recording: Recording, config: Config, progress: Progress) -> Replayed:
    calls = recording.calls
    result = Replayed(not_applied=coverage.not_applied(config, recording), losses=ExpectedLosses(recording.outcomes))
    habits = ModelHabits(calls)
    limits = GateLimits(recording.limits)
    conversation_numbers = count()
    calls_done = count(1)

    def begin_conversation() -> order.MakeCall:
        number = next(conversation_numbers)
        caches = PromptCaches(habits.read_caches)

        async def make_call(call: RecordedCall, turn: int) -> None:
            began_at = virtual_time.now()
            if record := await maker.make(RecordedAnswer(call, habits, caches), str(number), turn):
                result.add(record, (call.key, call.root_task) if call.task else number, began_at)
            progress(next(calls_done), len(calls))

        return make_call

    node = Node(_as_replayed(config), clock=_clock_from(calls[0].at), seed=0, keeps_ledger=False, traces=False)
    node.scheduler.amend_policy = limits.amend_policy
    teach(node.models.losses, recording.outcomes, until=calls[-1].at)
    async with node:
        classifier = config.classifier
        maker = CallMaker(node, BY_LABEL[classifier.max_priority] if classifier.enabled else None)
        await order.play(calls, begin_conversation)
        # Gates that the config lists, but that no call came near, would only lengthen the list.
        result.limits = {gate: used for gate, used in limits.used.items() if gate in maker.gates_asked}
        _add_idle_deployments(result.use, node)
    result.notes = notes.on_run(config, recording, result, maker)
    return result


def _as_replayed(config: Config) -> Config:
    """A config that only observes would change nothing. The question is what it would do if it were enforced."""
    return replace(
        config,
        mode="enforce",
        budgets=[replace(budget, enforce=True) for budget in config.budgets],
        store=None,
        classifier=replace(config.classifier, enabled=False),
    )


def _clock_from(first_call_at: float) -> Clock:
    """Its wall time is that of the recording, so that budgets begin again when they really did."""
    loop_time = asyncio.get_running_loop().time
    return Clock(loop_time, lambda: first_call_at + loop_time())


def _add_idle_deployments(use: UseByModel, node: Node) -> None:
    """That a deployment would get no calls is a finding too."""
    for model in use.models:
        provider, _, name = model.partition("/")
        for deployment in node.models.catalog.entry(provider, name, "").pool.deployments:
            use.of(model, deployment.name)
