from swarmgate.dialects import mcp
from tests.support.provider import sse


def test_only_results_and_errors_answer_a_request():
    events = [
        b": ping\n\n",
        sse({"id": 1, "method": "elicitation/create", "params": {}}),
        sse({"method": "notifications/progress", "params": {}}),
        sse("not JSON"),
        sse({"id": 2, "result": {}}),
        sse([{"id": "three", "error": {"code": -32602}}]),
    ]
    assert mcp.answered_in(b"".join(events)) == [2, "three"]
