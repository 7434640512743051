import pytest

from swarmgate.dialects import a2a_tasks
from swarmgate.dialects.a2a_tasks import ListQuery, list_result


def task(name, second, state="COMPLETED", context="c"):
    status = {"state": f"TASK_STATE_{state}", "timestamp": a2a_tasks.timestamp(second)}
    return {"id": name, "contextId": context, "status": status, "history": [1, 2, 3], "artifacts": [{"parts": []}]}


def listed(tasks, **params):
    return list_result(tasks, ListQuery.of(params))


def ids(result):
    return "".join(each["id"] for each in result["tasks"])


def test_pages_go_from_the_newest_task_and_hold_while_tasks_come_and_go():
    tasks = [task("a", 1), task("c", 2), task("b", 2), task("d", 3), {"id": "z", "status": {}}]
    first = listed(tasks, pageSize=2)
    assert (ids(first), first["pageSize"], first["totalSize"]) == ("dc", 2, 5)
    tasks[1] = task("new", 9)
    second = listed(tasks, pageSize=2, pageToken=first["nextPageToken"])
    assert ids(second) == "ba"
    last = listed(tasks, pageSize=2, pageToken=second["nextPageToken"])
    assert (ids(last), last["nextPageToken"]) == ("z", "")


def test_an_empty_list_still_has_every_member():
    assert listed([]) == {"tasks": [], "nextPageToken": "", "pageSize": 50, "totalSize": 0}


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"contextId": "other"}, "c"),
        ({"status": "TASK_STATE_INPUT_REQUIRED"}, "b"),
        ({"status": 6}, "b"),
        ({"status": "TASK_STATE_UNSPECIFIED", "contextId": "", "pageToken": "", "pageSize": None}, "cba"),
        ({"statusTimestampAfter": "1970-01-01T00:00:02Z"}, "cb"),
        ({"statusTimestampAfter": "1970-01-01T01:00:02.001+01:00"}, "c"),
    ],
)
def test_filters(params, expected):
    tasks = [task("a", 1), task("b", 2, "INPUT_REQUIRED"), task("c", 3, context="other")]
    assert ids(listed(tasks, **params)) == expected


def test_artifacts_and_history_are_shown_as_asked():
    tasks = [task("a", 1)]
    assert "artifacts" not in listed(tasks)["tasks"][0]
    assert listed(tasks, includeArtifacts=True)["tasks"] == tasks
    assert listed(tasks, historyLength=2)["tasks"][0]["history"] == [2, 3]
    assert "history" not in listed(tasks, historyLength=0)["tasks"][0]
