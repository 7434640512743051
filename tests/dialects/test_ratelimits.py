from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmgate.core.limits.headers import LimitReading
from swarmgate.dialects import ratelimits
from tests.support.strategies import JSON


@pytest.mark.parametrize(
    ("text", "seconds"), [("6m0s", 360), ("16ms", 0.016), ("1h2m3.5s", 3723.5), ("10", 10), ("soon", None)]
)
def test_durations(text, seconds):
    assert ratelimits.duration_seconds(text) == seconds


def test_the_tighter_of_an_organisations_and_a_projects_limit_is_read():
    headers = {
        "x-ratelimit-limit-tokens": "1000",
        "x-ratelimit-remaining-tokens": "900",
        "x-ratelimit-limit-project-tokens": "500",
        "x-ratelimit-remaining-project-tokens": "400",
        "x-ratelimit-reset-project-tokens": "12s",
    }
    assert ratelimits.readings(headers, 0) == [LimitReading("tpm", 500, 400, 12)]


def test_anthropic_reports_input_and_output_apart():
    figures = {"limit": "60000", "remaining": "30000", "reset": (datetime.now(UTC) + timedelta(seconds=30)).isoformat()}
    headers = {
        f"anthropic-ratelimit-{unit}-{k}": v
        for unit in ("input-tokens", "output-tokens", "tokens")
        for k, v in figures.items()
    }
    assert [(reading.name, reading.per_minute) for reading in ratelimits.readings(headers, 0)] == [
        ("input_tpm", 60_000),
        ("output_tpm", 60_000),
    ]


def test_geminis_429_names_its_limit_and_its_delay():
    violation = {"quotaId": "GenerateContentInputTokensPerModelPerMinute", "quotaValue": "250000"}
    error = {"error": {"details": [{"violations": [violation]}, {"retryDelay": "36s"}]}}
    assert ratelimits.violated_quotas(error) == [LimitReading("input_tpm", 250_000, 0)]
    assert ratelimits.retry_after_seconds({}, error) == 36


@pytest.mark.parametrize(
    ("inner", "status"),
    [
        ({"code": "invalid_prompt"}, 400),
        ({"code": "context_length_exceeded"}, 400),
        ({"code": "image_parse_error"}, 400),
        ({"code": "content_policy_violation"}, 400),
        ({"type": "request_too_large"}, 400),
        ({"type": "permission_error"}, 400),
        ({"type": "invalid_request_error", "code": "rate_limit_exceeded"}, 429),
        ({"code": "server_error", "message": "invalid_state"}, 503),
        ({"type": "overloaded_error"}, 503),
    ],
)
def test_an_error_inside_a_stream_gets_the_status_of_whoever_is_at_fault(inner, status):
    assert ratelimits.status_of({"error": inner}) == status


NAMES = [name for row in (*ratelimits._OPENAI, *ratelimits._ANTHROPIC) for name in row[1:]] + [
    "retry-after",
    "retry-after-ms",
]
VALUES = st.text(max_size=30) | st.floats().map(str) | st.integers().map(str) | st.datetimes().map(datetime.isoformat)


@given(st.dictionaries(st.sampled_from(NAMES), VALUES), JSON, st.integers(300, 599))
def test_any_headers_and_any_error_give_sane_figures(headers, inner, status):
    error = {"error": inner}
    for reading in ratelimits.readings(headers, 1) + ratelimits.violated_quotas(error):
        assert reading.per_minute >= 1
        assert reading.remaining >= 0
    assert 0 <= (ratelimits.retry_after_seconds(headers, error) or 0) <= 3600
    assert ratelimits.ending_of(status, error).name != "ANSWERED"
    assert 400 <= ratelimits.status_of(error) < 600
