"""Every word with which the gateway explains a call has its row on the troubleshooting page, and no other has one."""

import pytest

from swarmgate.core.endings import CONSEQUENCES
from swarmgate.core.refusal import Reason
from swarmgate.telemetry.stories import LIMITS_IN_WORDS
from tests.test_docs import PAGES, table_entries, table_rows

PAGE = PAGES["troubleshooting.md"]


@pytest.mark.parametrize(
    ("heading", "words"),
    [
        ("Reason", {reason.value for reason in Reason}),
        ("Outcome", {consequences.outcome for consequences in CONSEQUENCES.values()}),
        ("Waited for", set(LIMITS_IN_WORDS)),
    ],
)
def test_each_word_has_one_row_that_says_what_to_do(heading, words):
    assert sorted(table_entries(PAGE, heading)) == sorted(words)
    assert all(row[-1] for row in table_rows(PAGE, heading))


def test_each_reason_is_listed_with_its_status():
    statuses = {reason.strip("`"): int(status) for reason, status, *_ in table_rows(PAGE, "Reason")}
    assert statuses == {reason.value: reason.status for reason in Reason}
