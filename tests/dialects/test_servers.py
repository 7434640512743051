"""No vLLM or SGLang server wrote these pages. They have the names and labels that those servers' sources define."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmgate.core.limits.server_watch import Gauges
from swarmgate.dialects.exposition import LINES_MAX, Unreadable
from swarmgate.dialects.servers import SERVERS, may_refuse_priority, slots_in, with_priority

VLLM_WITH_TWO_ENGINES = """
# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{engine="0",model_name="m"} 7.0
vllm:num_requests_running{engine="1",model_name="m"} 5.0
vllm:num_requests_waiting{engine="0",model_name="m"} 2.0
vllm:num_requests_waiting{engine="1",model_name="m"} 0.0
vllm:num_requests_waiting_by_reason{engine="0",model_name="m",reason="capacity"} 2.0
vllm:kv_cache_usage_perc{engine="0",model_name="m"} 0.75
vllm:kv_cache_usage_perc{engine="1",model_name="m"} 0.25
vllm:gpu_cache_usage_perc{engine="0",model_name="m"} 0.75
"""
SGLANG_WITH_RANKS_AND_PRIORITIES = """
sglang:num_running_reqs{dp_rank="0",tp_rank="0",priority=""} 6.0
sglang:num_running_reqs{dp_rank="0",tp_rank="0",priority="1"} 2.0
sglang:num_running_reqs{dp_rank="0",tp_rank="0",priority="None"} 4.0
sglang:num_running_reqs{dp_rank="0",tp_rank="1",priority=""} 6.0
sglang:num_running_reqs{dp_rank="1",tp_rank="2",priority=""} 3.0
sglang:num_queue_reqs{dp_rank="0",tp_rank="0",priority=""} 1.0
sglang:token_usage{dp_rank="0",tp_rank="0",priority=""} 0.5
"""
COUNTS = "vllm:num_requests_running 1\nvllm:num_requests_waiting 0\n"


@pytest.mark.parametrize(
    ("server", "page", "gauges"),
    [
        ("vllm", VLLM_WITH_TWO_ENGINES, Gauges(12, 2, 0.5)),
        ("vllm", COUNTS + "vllm:gpu_cache_usage_perc 0.3", Gauges(1, 0, 0.3)),
        ("vllm", COUNTS + "vllm:kv_cache_usage_perc NaN", Gauges(1, 0, None)),
        ("vllm", COUNTS + "vllm:kv_cache_usage_perc 40", Gauges(1, 0, None)),
        ("sglang", SGLANG_WITH_RANKS_AND_PRIORITIES, Gauges(9, 1, 0.5)),
        ("sglang", SGLANG_WITH_RANKS_AND_PRIORITIES.replace(":", "_"), Gauges(9, 1, 0.5)),
        (
            "llama.cpp",
            "llamacpp:requests_processing 2\nllamacpp:requests_deferred 3\nllamacpp:kv_cache_usage_ratio 1",
            Gauges(2, 3, None),
        ),
    ],
    ids=lambda value: "",
)
def test_each_call_is_counted_once(server, page, gauges):
    assert SERVERS[server].gauges_in(page) == gauges


@pytest.mark.parametrize("running", [" NaN", " +Inf", " -1", " 1e300", " " + "9" * 400, " many", '{a="b 1', "", "_x 1"])
def test_a_count_that_makes_no_sense_is_no_reading(running):
    with pytest.raises(Unreadable):
        SERVERS["vllm"].gauges_in(f"vllm:num_requests_waiting 0\nvllm:num_requests_running{running}")


def test_a_page_with_too_many_series_is_not_parsed():
    with pytest.raises(Unreadable, match="more than"):
        SERVERS["vllm"].gauges_in(COUNTS * LINES_MAX)


@given(st.text('{}=",\\ #a1.e-\t', max_size=20))
def test_no_garbage_raises_anything_else(garbage):
    with suppress(Unreadable):
        assert SERVERS["vllm"].gauges_in(f"{COUNTS}vllm:num_requests_running{garbage}").running >= 1


@pytest.mark.parametrize("page", [b"<html>", b"[]", b'{"total_slots": 0}', b'{"total_slots": true}', b"{}"])
def test_only_a_real_number_of_slots_is_believed(page):
    assert slots_in(page) is None


def test_a_priority_is_added_without_touching_another_byte():
    body = b' { "model" : "m", "metadata": {"priority": 1.50} }'
    assert with_priority(body, -1) == b' {"priority":-1, "model" : "m", "metadata": {"priority": 1.50} }'
    assert with_priority(body, None) is body


@pytest.mark.parametrize("own", [b'"priority":-9', b'"pri\\u006frity":-9', b'"priority":-9,"priority":-9'])
def test_a_callers_own_priority_goes_however_it_is_written(own):
    body = b'{"model":"m",%s,"top_p":1.50}' % own
    assert with_priority(body, 1) == b'{"priority":1,"model":"m","top_p":1.50}'
    assert json.loads(with_priority(body, None)) == {"model": "m", "top_p": 1.5}


def test_giving_way_to_a_higher_priority_is_no_refusal_of_priorities():
    assert not may_refuse_priority(503, b'{"message": "The request is aborted by a higher priority request."}')
