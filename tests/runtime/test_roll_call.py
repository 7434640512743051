import asyncio
import signal

import pytest
import yaml

from swarmgate import config
from swarmgate.runtime import roll_call
from swarmgate.runtime.roll_call import fingerprints_of
from tests.support.processes import served, swarmgate
from tests.support.running import Caller, until
from tests.support.valkey import valkey

ADMIN = {"name": "admin", "key": "admin-secret", "scopes": ["admin"]}
LEAVER = {"name": "leaver", "key": "leavers-secret"}


async def config_status(node):
    return (await node.status(key="admin-secret"))["config"]


async def until_status(node, **expected):
    async def is_so():
        return expected.items() <= (await config_status(node)).items()

    await until(is_so)


async def test_nodes_say_so_when_only_one_has_been_reloaded(stack, tmp_path):
    store = stack.enter_context(valkey())

    def settings(name, keys):
        return {"store": store.url, "data_dir": str(tmp_path / name), "keys": keys}

    processes = {name: stack.enter_context(served(settings(name, [ADMIN, LEAVER]))) for name in "ab"}
    a, b = (Caller(stack, process.url) for process in processes.values())
    processes["a"].config.write_text(yaml.safe_dump(settings("a", [ADMIN])))
    await a.post("/api/reload", key="admin-secret")
    for node in (a, b):
        await until_status(node, differing_sections=["keys"], nodes_differing=1)
    assert b"\nswarmgate_config_differs 1.0" in (await b.get("/metrics", key="admin-secret")).body
    shown = await b.get("/_dashboard", key="admin-secret")
    assert f":{processes['a'].pid} in: keys." in shown.json["config"]["notes"][0]
    assert b"secret" not in shown.body
    printed = await asyncio.to_thread(swarmgate, "status", "--url", b.url, "--key", "admin-secret")
    assert "config differs" in printed.stdout

    processes["b"].config.write_text(yaml.safe_dump(settings("b", [ADMIN, {"name": "new", "key": "${UNSET_HERE}"}])))
    processes["b"].send_signal(signal.SIGHUP)

    async def has_heard_of_the_refusal():
        return (await config_status(a))["refused_reloads"]

    await until(has_heard_of_the_refusal)
    assert "The last reload was refused on" in (await config_status(a))["notes"][1]

    processes["b"].config.write_text(yaml.safe_dump(settings("b", [ADMIN])))
    await b.post("/api/reload", key="admin-secret")
    await until_status(a, notes=[])


async def test_a_single_node_says_that_its_reload_was_refused(stack, tmp_path):
    process = stack.enter_context(served({"data_dir": str(tmp_path)}))
    node = Caller(stack, process.url)
    process.config.write_text("queue: nonsense")
    assert (await node.post("/api/reload")).status == 422
    assert len((await config_status(node))["refused_reloads"]) == 1
    assert "queue" in process.log.read_text().partition("The config was refused")[2]


async def test_a_difference_is_logged_once_and_only_after_the_grace(start, stack, monkeypatch, caplog):
    monkeypatch.setattr(roll_call, "CALL_SECONDS", 0.01)
    store = stack.enter_context(valkey())
    a, b = [await start(store=store.url, mode=mode) for mode in ("enforce", "observe")]
    for node in (a, b):
        await until_status(node, differing_sections=["mode"])
    await asyncio.sleep(0.1)
    assert "differs" not in caplog.text
    monkeypatch.setattr(roll_call, "GRACE_SECONDS", 0)
    await until(lambda: caplog.text.count("differs") >= 2)
    await asyncio.sleep(0.1)
    assert caplog.text.count("differs") == 2


@pytest.mark.parametrize(
    ("one", "other", "sections"),
    [
        ("data_dir: /a\npublic_url: http://a.example", "data_dir: /b", []),
        ("drain_seconds: 30", "{}", []),
        ("tools: {a: {}, b: {}}", "tools: {b: {}, a: {}}", []),
        ("keys: [{name: a, key: x}, {name: b, key: z}]", "keys: [{name: b, key: z}, {name: a, key: x}]", []),
        ("providers: {openai: {api_key: a}}", "providers: {openai: {api_key: b}}", ["providers"]),
        (
            "providers: {openai: {models: {a*: {}, ab*: {}}}}",
            "providers: {openai: {models: {ab*: {}, a*: {}}}}",
            ["providers"],
        ),
    ],
)
def test_only_what_changes_how_calls_are_served_counts(one, other, sections):
    first, second = (fingerprints_of(config.parse(text)) for text in (one, other))
    assert [name for name in first if first[name] != second[name]] == sections


async def test_a_node_that_is_killed_is_missed_and_one_that_shuts_down_is_not(start, stack, tmp_path, monkeypatch):
    store = stack.enter_context(valkey())
    watcher = await start(store=store.url, mode="observe")
    stopped, killed = (
        stack.enter_context(served({"store": store.url, "data_dir": str(tmp_path / name)})) for name in "ab"
    )
    await until_status(watcher, nodes_differing=2)
    stopped.terminate()
    await asyncio.to_thread(stopped.wait)
    killed.kill()
    monkeypatch.setattr(roll_call, "SILENT_SECONDS", 0)

    async def only_the_killed_one_is_missed():
        lost = (await watcher.get("/_dashboard")).json["nodes_lost"]
        return [each["name"].rpartition(":")[2] for each in lost] == [str(killed.pid)]

    await until(only_the_killed_one_is_missed)
