"""How a gate, a deployment or a pool is doing, in a word and in a sentence.

Pressure alone cannot say that: it follows the length of a queue, and a short queue may not have moved for long.
"""

from typing import Literal, TypedDict

from swarmgate.core.advice import Advice
from swarmgate.server.api.gate_status import GateStatus
from swarmgate.server.api.model_status import ModelStatus
from swarmgate.telemetry.stories import LIMITS_IN_WORDS

NOTICED_WAIT_SECONDS = 1.0
BAD_WAIT_SECONDS = 10.0
NEARLY_FULL_SHARE = 0.9

Level = Literal["ok", "warn", "bad"]
_WORST_FIRST: tuple[Level, ...] = ("bad", "warn", "ok")


class Verdict(TypedDict):
    level: Level
    text: str


_OF_STATES: dict[str, Verdict] = {
    "paused": {"level": "warn", "text": "It is paused after several 429s."},
    "down": {"level": "bad", "text": "It is failing."},
    "out-of-money": {"level": "bad", "text": "Its account is out of money, or of its quota for the day."},
}


def verdict_of_gates(gates: list[GateStatus]) -> Verdict:
    """Of one gate, or of all those of one deployment."""
    findings = [_OF_STATES.get(gate["state"]) for gate in gates]
    findings.append(_of_queues(gates))
    if fullest := max(gates, key=lambda gate: gate["pressure"], default=None):
        findings.append(_of_quotas(gates) or _of_pressure(fullest["pressure"], fullest["advice"]))
    return _joined(findings)


def verdict_of_pool(pool: ModelStatus, gates: list[GateStatus]) -> Verdict:
    """One deployment in trouble is only a warning, since the others take its calls."""
    deployments = pool["deployments"]
    unwell = sum(each["state"] != "up" for each in deployments)
    findings = [_of_queues(gates), _of_pressure(pool["pressure"], pool["advice"])]
    if unwell:
        text = f"Deployments that are paused or failing: {unwell} of {len(deployments)}."
        findings.append({"level": "bad" if unwell == len(deployments) else "warn", "text": text})
    return _joined(findings)


def _of_queues(gates: list[GateStatus]) -> Verdict:
    waiting = sum(gate["waiting"] for gate in gates)
    if not waiting:
        return {"level": "ok", "text": "No call is waiting."}
    slowest = max(gates, key=lambda gate: gate["longest_wait_seconds"])
    seconds = slowest["longest_wait_seconds"]
    level: Level = "bad" if seconds >= BAD_WAIT_SECONDS else "warn" if seconds >= NOTICED_WAIT_SECONDS else "ok"
    subject = "1 call has waited" if waiting == 1 else f"{waiting:,} calls have waited up to"
    limit = slowest["bound_by"]
    reason = f" for {LIMITS_IN_WORDS.get(limit, limit)}" if limit else ""
    return {"level": level, "text": f"{subject} {seconds:.{0 if seconds >= 1 else 1}f} s{reason}."}


def _of_quotas(gates: list[GateStatus]) -> Verdict | None:
    quotas = [limit for gate in gates for limit in gate["limits"] if limit["used_last_minute"] is not None]
    fullest = max(quotas, key=lambda limit: limit["share"], default=None)
    if fullest is None or fullest["share"] < NEARLY_FULL_SHARE:
        return None
    text = f"The last minute used {fullest['share']:.0%} of {LIMITS_IN_WORDS[fullest['name']]}."
    return {"level": "warn", "text": text}


def _of_pressure(pressure: float, advice: Advice) -> Verdict | None:
    if advice is Advice.NORMAL:
        return None
    return {"level": "bad" if advice is Advice.PRUNE else "warn", "text": f"Pressure is {pressure:.2f}."}


def _joined(findings: list[Verdict | None]) -> Verdict:
    found = sorted(filter(None, findings), key=lambda each: _WORST_FIRST.index(each["level"]))
    return {"level": found[0]["level"], "text": " ".join(dict.fromkeys(each["text"] for each in found))}
