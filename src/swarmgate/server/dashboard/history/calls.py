"""The list of calls, and one call with its story."""

import math
import re
import time
from collections.abc import Callable

from swarmgate.core.endings import CONSEQUENCES
from swarmgate.core.priority import BY_LABEL
from swarmgate.core.record import CallRecord, started_at_of
from swarmgate.core.refusal import BadCall, Reason
from swarmgate.dialects.bodies import Json
from swarmgate.server.dashboard.history.parameters import Parameters
from swarmgate.store.ledger.call_filters import WHOLE_NAMES, CallFilter
from swarmgate.store.ledger.call_indexes import SORTS
from swarmgate.store.ledger.call_records import records_at, row_ids_of
from swarmgate.store.ledger.call_search import CallOrder, FoundPage, SortPosition, find_page
from swarmgate.store.ledger.connection import Connection
from swarmgate.telemetry.stories import story_of

SEARCH_SECONDS = {"quick": 0.7, "thorough": 20.0}
WORDS_MAX = 8
_ENDINGS = tuple(dict.fromkeys(each.outcome for each in CONSEQUENCES.values()))
_REFUSALS = tuple(reason.value for reason in Reason)
_FAILURES = tuple(outcome for outcome in _ENDINGS + _REFUSALS if outcome != "ok")
# What `outcome` may be, each with the outcomes that it stands for.
_OUTCOMES = {"any": (), "not-ok": _FAILURES, "refused": _REFUSALS} | {each: (each,) for each in _ENDINGS + _REFUSALS}
_ROW_ID = r"[0-9]{1,18}"
_PLACE = re.compile(rf"(-?[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?)_({_ROW_ID})")
_ROW_REFERENCE = re.compile(rf"row-({_ROW_ID})")


def calls_view(parameters: Parameters) -> Callable[[Connection], Json]:
    time_range = parameters.range("24h")
    search = parameters.text("q")
    priority = parameters.choice("priority", ["any", *BY_LABEL], "any")
    wanted = CallFilter(
        since=time_range.since,
        until=time_range.end or math.inf,  # Another node's clock may be ahead of ours.
        words=_words(search),
        names=parameters.names(WHOLE_NAMES),
        outcomes=_OUTCOMES[parameters.choice("outcome", _OUTCOMES, "any")],
        priority="" if priority == "any" else priority,
    )
    order = CallOrder(
        sort=parameters.choice("sort", SORTS, "time"),
        is_descending=parameters.choice("order", ["desc", "asc"], "desc") == "desc",
        after=_place(parameters.text("after")),
    )
    seconds = SEARCH_SECONDS[parameters.choice("search", SEARCH_SECONDS, "quick")]

    def read(database: Connection) -> Json:
        ends_at = time.monotonic() + seconds
        with_this_id = row_ids_of(database, search.lower())
        if with_this_id:
            page = FoundPage(with_this_id, None, None)
        else:
            page = find_page(database, wanted, order, lambda: time.monotonic() < ends_at)
        (oldest_at,) = database.execute("SELECT min(started_at) FROM calls").fetchone()
        return {
            "since": time_range.since,
            "until": time_range.until,
            "oldest_call_at": oldest_at,
            "is_found_by_id": bool(with_this_id),
            "outcomes": [name for name, outcomes in _OUTCOMES.items() if outcomes],
            "calls": [_row(row_id, record) for row_id, record in records_at(database, page.ids).items()],
            "next_after": page.next_after and f"{page.next_after.value!r}_{page.next_after.id}",
            "unsearched": page.unsearched and page.unsearched._asdict(),
        }

    return read


def call_view(parameters: Parameters) -> Callable[[Connection], Json]:
    reference = parameters.text("call").lower()
    by_row = _ROW_REFERENCE.fullmatch(reference)
    if not by_row and started_at_of(reference) is None:
        raise BadCall(f"`call` must be a call's id, which is 24 hexadecimal digits, not {reference[:40]!r}.")

    def read(database: Connection) -> Json:
        row_ids = [int(by_row[1])] if by_row else row_ids_of(database, reference)
        for row_id, record in records_at(database, row_ids).items():
            return _row(row_id, record) | {"story": story_of(record)}
        raise BadCall("The ledger has no such call. It may not have ended yet, or its row may have been deleted.", 404)

    return read


def _words(search: str) -> tuple[str, ...]:
    words = tuple(dict.fromkeys(search.split()))
    if len(words) > WORDS_MAX:
        raise BadCall(f"`q` has {len(words)} words, and a search takes at most {WORDS_MAX}.")
    return words


def _place(text: str) -> SortPosition | None:
    if not text:
        return None
    place = _PLACE.fullmatch(text)
    if place is None:
        raise BadCall("`after` must be as the link to the next page gave it. Leave it out for the first page.")
    return SortPosition(float(place[1]), int(place[2]))


def _row(row_id: int, record: CallRecord) -> Json:
    return {
        "id": record.id or f"row-{row_id}",  # Calls of format 1 have no id of their own.
        "started_at": record.started_at,
        "team": record.caller.team,
        "key": record.caller.key,
        "agent": record.caller.agent,
        "task": record.caller.task,
        "asked": record.asked,
        "served_by": record.served_by,
        "priority": str(record.priority),
        "queued_seconds": record.queued_seconds,
        "duration_seconds": record.duration_seconds,
        "tokens": record.usage.input + record.usage.output,
        "dollars": record.dollars,
        "unpriced": record.unpriced,
        "stepped": bool(record.step),
        "outcome": record.outcome,
    }
