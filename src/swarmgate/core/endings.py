"""How an attempt can end, and what follows from each ending.

This is the only vocabulary for endings, whether the attempt went to a model, a tool or an agent, or was made by
the holder of a lease. `CONSEQUENCES` says what each ending is charged and what it shows. A kind of call only reports
an ending, with the usage if it knows any, and `estimate.py` turns the table's words into amounts.
"""

from enum import Enum, auto

from msgspec import Struct

from swarmgate.core.record import Kind


class Ending(Enum):
    """What became of one sending of a call."""

    ANSWERED = auto()  # The whole answer came.
    IN_BACKGROUND = auto()  # The service took the work, and will finish it without telling us what it used.
    WORK_FAILED = auto()  # An agent answered that it could not do the task.
    WORK_STOPPED = auto()  # An agent answered that it had stopped the task, as somebody asked it to.
    DECLINED = auto()  # An agent said that there is a mistake in the task, and did not begin it.
    REJECTED = auto()  # The service found a mistake in the call, so the same call would fail again.
    THROTTLED = auto()  # The service said that calls come too fast.
    FLEX_REFUSED = auto()  # There was no room in the flex tier, which a step had asked for. Other tiers may have.
    OUT_OF_MONEY = auto()  # The account has used up its money, or its quota for the day.
    NOT_SERVED = auto()  # The provider does not have the model, or does not take the gateway's own key.
    FAILED = auto()  # The service said that it had failed.
    OVERLOADED = auto()  # The service said that it has too much to do.
    UNREACHED = auto()  # No connection was made, so the call certainly did not arrive.
    NO_CREDENTIAL = auto()  # It could not be sent, because its cloud gave the gateway no credential.
    LOST = auto()  # The call may have arrived, but the time ran out or the connection closed before any answer.
    BROKEN = auto()  # An answer began, and stopped short.
    ABANDONED = auto()  # The caller left, or was cancelled, after the call had been sent.
    OUTWAITED = auto()  # The caller left after waiting far longer than a tool's answers usually take.
    NOT_SENT = auto()  # The attempt ended at the gate.

    __hash__ = object.__hash__  # Enum's own is written in Python, and every attempt looks its ending up several times.


# One prompt can draw these wherever it is sent, from a service that is well.
MAY_BE_A_PROMPTS_OWN = (Ending.FAILED, Ending.LOST, Ending.BROKEN)


class Charge(Enum):
    """What an attempt is charged when its usage is not known. Known usage replaces any of these but NOTHING."""

    NOTHING = auto()
    # One request and no tokens. Budgets pay tools and agents by the request, but models only for their tokens.
    REQUEST = auto()
    # What the attempt was expected to use.
    ESTIMATE = auto()
    # What may have been produced unseen: the input, and the whole cap unless the answer was to be streamed.
    UNSEEN = auto()


class Evidence(Enum):
    """What an ending shows about the health of the service."""

    WELL = auto()
    LIMITED = auto()  # It is up, and may have a limit that we have reached.
    FAILING = auto()
    UNCLEAR = auto()  # The fault may be the service's or the call's. Only the endings of other calls can tell.
    NONE = auto()


class Consequences(Struct, frozen=True):
    """One row of the table."""

    quota: Charge
    budget: Charge
    evidence: Evidence
    shows_overload: bool  # More load makes this ending likelier, so a learned slot limit is lowered.
    outcome: str  # The word in the ledger and the metrics, if the call ends with this attempt.


# A budget is money, so it is charged the most that may have been billed. A quota only has to follow the
# provider's count, and charging it whole caps would hold up everybody's calls for tokens that were never written.
# fmt: off
CONSEQUENCES = {
    #                                  quota            budget           evidence          overload  outcome
    Ending.ANSWERED:      Consequences(Charge.ESTIMATE, Charge.ESTIMATE, Evidence.WELL,    False,    "ok"),
    Ending.IN_BACKGROUND: Consequences(Charge.UNSEEN,   Charge.UNSEEN,   Evidence.WELL,    False,    "ok"),
    Ending.WORK_FAILED:   Consequences(Charge.ESTIMATE, Charge.ESTIMATE, Evidence.UNCLEAR, False,    "error"),
    Ending.WORK_STOPPED:  Consequences(Charge.ESTIMATE, Charge.ESTIMATE, Evidence.NONE,    False,    "ok"),
    Ending.DECLINED:      Consequences(Charge.REQUEST,  Charge.REQUEST,  Evidence.UNCLEAR, False,    "error"),
    Ending.REJECTED:      Consequences(Charge.REQUEST,  Charge.REQUEST,  Evidence.WELL,    False,    "rejected"),
    Ending.THROTTLED:     Consequences(Charge.REQUEST,  Charge.REQUEST,  Evidence.LIMITED, False,    "error"),
    Ending.FLEX_REFUSED:  Consequences(Charge.NOTHING,  Charge.NOTHING,  Evidence.NONE,    False,    "error"),
    Ending.OUT_OF_MONEY:  Consequences(Charge.REQUEST,  Charge.REQUEST,  Evidence.FAILING, False,    "error"),
    Ending.NOT_SERVED:    Consequences(Charge.REQUEST,  Charge.REQUEST,  Evidence.FAILING, False,    "rejected"),
    Ending.FAILED:        Consequences(Charge.ESTIMATE, Charge.REQUEST,  Evidence.FAILING, False,    "error"),
    Ending.OVERLOADED:    Consequences(Charge.ESTIMATE, Charge.REQUEST,  Evidence.FAILING, True,     "error"),
    Ending.UNREACHED:     Consequences(Charge.NOTHING,  Charge.NOTHING,  Evidence.FAILING, False,    "unreached"),
    Ending.NO_CREDENTIAL: Consequences(Charge.NOTHING,  Charge.NOTHING,  Evidence.FAILING, False,    "error"),
    Ending.LOST:          Consequences(Charge.ESTIMATE, Charge.UNSEEN,   Evidence.FAILING, True,     "error"),
    Ending.BROKEN:        Consequences(Charge.ESTIMATE, Charge.UNSEEN,   Evidence.FAILING, False,    "broken"),
    Ending.ABANDONED:     Consequences(Charge.ESTIMATE, Charge.UNSEEN,   Evidence.NONE,    False,    "left"),
    Ending.OUTWAITED:     Consequences(Charge.ESTIMATE, Charge.UNSEEN,   Evidence.NONE,    True,     "left"),
    Ending.NOT_SENT:      Consequences(Charge.NOTHING,  Charge.NOTHING,  Evidence.NONE,    False,    "left"),
}
# fmt: on

# Users' queries and alerts rely on these words, so they stay although they differ between the kinds of call.
_OUTCOMES_OF_ONE_KIND = {("model", Ending.UNREACHED): "error", ("tool", Ending.BROKEN): "error"}


def outcome_of(ending: Ending, kind: Kind, *, answer_began: bool) -> str:
    """The word for the ledger and the metrics. Once the caller has part of an answer, any error has broken it."""
    outcome = _OUTCOMES_OF_ONE_KIND.get((kind, ending)) or CONSEQUENCES[ending].outcome
    if answer_began and outcome in ("error", "rejected"):
        return "broken"
    return outcome


def ending_of_status(status: int) -> Ending:
    """What an HTTP status means by itself, from a model or a tool."""
    if status < 400:
        return Ending.ANSWERED
    if status == 429:
        return Ending.THROTTLED
    if status in (504, 524):  # A proxy gave up on the service, which may have gone on with the work.
        return Ending.LOST
    if status in (408, 502, 503, 529):
        return Ending.OVERLOADED
    # 501 says that the service lacks the method that was asked for.
    return Ending.FAILED if status >= 500 and status != 501 else Ending.REJECTED
