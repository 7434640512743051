import pytest

from swarmgate.dialects import a2a


def texts(*words):
    return {"parts": [{"text": word} for word in words]}


def task(state, artifacts, said):
    return {"task": {"id": "t", "status": {"state": f"TASK_STATE_{state}", "message": said}, "artifacts": artifacts}}


@pytest.mark.parametrize(
    ("result", "answer"),
    [
        ({"message": texts("Hel", "lo")}, "Hello"),
        (task("COMPLETED", [texts("Hel", "lo"), texts("again")], texts("Done.")), "Hello\nagain"),
        (task("COMPLETED", [], texts("Done.")), "Done."),
        (task("INPUT_REQUIRED", [texts("A draft")], texts("Which city?")), "A draft\nWhich city?"),
        (task("FAILED", [texts("Half")], texts("Out of paper.")), "Half\nOut of paper."),
    ],
)
def test_an_answer_joins_its_chunks_and_says_why_a_task_has_not_completed(result, answer):
    assert a2a.answer_of(result) == answer


@pytest.mark.parametrize(
    ("part", "shown"),
    [
        ({"data": {"total": 3}}, '{"total":3}'),
        ({"url": "https://files.example/a.pdf"}, "https://files.example/a.pdf"),
        ({"raw": "AAAA", "filename": "a.pdf"}, "a.pdf"),
        ({"raw": "AAAA"}, "[a file]"),
    ],
)
def test_a_part_that_is_not_text_gets_a_line_of_its_own_in_the_answer(part, shown):
    assert a2a.answer_of({"message": {"parts": [part]}}) == shown
    assert a2a.answer_of({"message": {"parts": [{"text": "See"}, part, {"text": "above"}]}}) == f"See\n{shown}\nabove"


@pytest.mark.parametrize(
    ("result", "kind"),
    [
        ({"taskId": "t", "parts": []}, "message"),
        ({"taskId": "t", "status": {"state": "working"}}, "statusUpdate"),
        ({"taskId": "t", "artifact": {"parts": []}}, "artifactUpdate"),
        ({"id": "t", "status": {"state": "working"}}, "task"),
    ],
)
def test_a_result_without_a_kind_is_known_by_its_members(result, kind):
    assert a2a.kind_and_payload(result) == (kind, result)
    assert a2a.progress_of(result).task_id == "t"


@pytest.mark.parametrize("value", [[1, 2], "text", 0])
def test_data_that_is_no_object_is_wrapped_for_the_old_version_and_unwrapped_again(value):
    part = {"data": value, "metadata": {"unit": "m"}}
    old = a2a.translate_result("0.3", a2a.SEND, {"message": {"parts": [part]}})
    wrapped = {"kind": "data", "data": {"value": value}, "metadata": {"unit": "m", "data_part_compat": True}}
    assert old["parts"] == [wrapped]
    assert a2a.translate_result("1.0", a2a.SEND, old)["message"]["parts"] == [part]


def test_an_object_that_only_looks_like_a_wrapper_is_kept():
    old = {"kind": "message", "parts": [{"kind": "data", "data": {"value": 1}}]}
    assert a2a.translate_result("1.0", a2a.SEND, old)["message"]["parts"] == [{"data": {"value": 1}}]
