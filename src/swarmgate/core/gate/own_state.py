"""What one node tells the others about a gate. `peers.py` reads the same from them."""

from swarmgate.core.cost import Cost
from swarmgate.core.gate.feedback import Feedback
from swarmgate.core.gate.lanes import Lanes
from swarmgate.core.gate.lending import Lending
from swarmgate.core.gate.sync import PeerState, Strain
from swarmgate.core.gate.totals import Totals


def state_of(
    lanes: Lanes,
    lending: Lending,
    totals: Totals,
    feedback: Feedback,
    demand_above: tuple[Cost, ...],
    strain: Strain,
    now: float,
) -> PeerState:
    learner = feedback.learner
    refusals = learner.refusals
    return PeerState(
        waiting=lanes.waiting_by_priority(),
        running=tuple(totals.running),
        queued=lanes.queued_by_priority(),
        demand_above=demand_above,
        served=tuple(totals.served),
        future_calls=totals.future_calls,
        strain=strain.overall,
        learned=tuple(learner.learned.values()),
        learned_version=learner.version,
        lenders=lending.own_lenders(),
        tokens_in_flight=totals.held.footprint,
        findings=refusals.findings.shifted(-now) if refusals.findings.version else None,
        accepted=feedback.attempts.accepted,
        refusals_lead=refusals.own_lead,
        refused=feedback.attempts.refused,
        seconds_since_critical=now - totals.critical_came_at,
        future_trivial_calls=totals.future_trivial_calls,
        strain_above_trivial=strain.above_trivial,
        shares=lanes.news.own(now),
    )
