"""A gateway takes up what an earlier one wrote, in either database."""

from swarmgate.store.ledger.database import rows
from swarmgate.store.ledger.learned_limits import LearnedLimit, read_learned_limits
from swarmgate.store.ledger.outcomes import outcomes_in
from swarmgate.store.ledger.tables import LIMITS


async def test_a_gateway_reads_back_what_it_wrote_before_a_restart(start, stack, ledger_address, ledger_settings):
    settings = {"budgets": [{"calls": 2, "per": "month"}], **ledger_settings}
    limit = LearnedLimit(1.5, "model", "openai/m", "rpm", "headers", 600.0, 1.0)
    gateway = await start(**settings)
    first = await gateway.chat(agent="writer", task="essay")
    second = await gateway.chat(agent="writer")
    assert (await gateway.post("/api/outcomes", {"call": second["call"], "score": 0.25})).status == 200
    gateway.node.ledger.keep_feedback("reader", b"\0vectors")
    gateway.node.ledger.keep(LIMITS, limit.row)
    await stack.aclose()

    gateway = await start(**settings)
    assert (await gateway.chat())["reason"] == "budget"
    [(group, outcome)] = outcomes_in([ledger_address])
    assert gateway.node.models.losses.outcomes_of(group) == [outcome]
    for subject in ({"call": first["call"]}, {"task": "essay"}):
        assert (await gateway.post("/api/outcomes", {**subject, "score": 1})).json["outcomes"] == 1
    assert read_learned_limits(ledger_address) == [limit]
    assert list(rows([ledger_address], "SELECT agent, vectors FROM feedback")) == [("reader", b"\0vectors")]
    assert (await gateway.status())["ledger"]["error"] is None
