"""The rules of A2A's JSON-RPC binding at `/mesh`, as seen on the wire."""

import json

import httpx
import pytest
from a2a import types
from a2a.client import A2ACardResolver, AuthInterceptor, ClientConfig, CredentialService, create_client
from a2a.compat.v0_3 import types as old_types
from a2a.utils.errors import VersionNotSupportedError

from tests.support.agents import RealAgent, register, rpc_result, send, task_in
from tests.support.provider import replying
from tests.support.running import ours

CARD = "/mesh/.well-known/agent-card.json"
ERROR_INFO = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "domain": "a2a-protocol.org"}
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
KEYS = [{"name": "team", "key": "team-key", "scopes": ["call", "register"]}]


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


SEND = request("SendMessage", message=MESSAGE)
OLD_SEND = request("message/send", message=MESSAGE | {"role": "user", "parts": [{"kind": "text", "text": "hi"}]})


async def call(gateway, body, headers=None, path="/mesh"):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"content-type": "application/json", **ours(capability="echo"), **(headers or {})}
    return await gateway.request("POST", path, headers, data=data)


async def error_of(gateway, body, **options):
    got = await call(gateway, body, **options)
    assert got.status == 200
    return got.json["error"]


async def test_a_wrong_request_gets_its_code_and_its_cause_and_reaches_no_agent(scripted_mesh, provider):
    hook = {"url": "http://127.0.0.1:1/"}
    for body, code, cause in [
        (b"{", -32700, "not valid JSON"),
        ([SEND], -32600, "batches"),
        (3, -32600, "one JSON-RPC request"),
        (SEND | {"jsonrpc": "1.0"}, -32600, "2.0"),
        (SEND | {"id": True}, -32600, "id"),
        (SEND | {"id": {}}, -32600, "id"),
        (SEND | {"method": None}, -32600, "method"),
        (request("Shout"), -32601, "ListTasks"),
        (SEND | {"params": [MESSAGE]}, -32602, "object"),
        (request("SendMessage"), -32602, "message"),
        (request("SendMessage", message={"parts": "hi"}), -32602, "params.message.parts"),
        (request("SendMessage", message={"parts": [{"text": 1}]}), -32602, "params.message.parts[0].text"),
        (request("SendMessage", message=MESSAGE | {"taskId": "a", "task_id": "b"}), -32602, "once"),
        (request("SendMessage", message=MESSAGE, configuration={"historyLength": -1}), -32602, "historyLength"),
        (request("GetTask", id="mine", ID="theirs"), -32602, "once"),
        (request("GetTask"), -32602, "id"),
        (request("GetTask", id="t", history_length=-1), -32602, "historyLength"),
        (request("CancelTask", id=""), -32602, "id"),
        (request("SubscribeToTask", id=["t"]), -32602, "id"),
        (request("ListTasks", pageSize=0), -32602, "pageSize"),
        (request("ListTasks", page_size=101), -32602, "pageSize"),
        (request("ListTasks", pageToken="é"), -32602, "pageToken"),
        (request("ListTasks", pageToken="AAAA"), -32602, "pageToken"),
        (request("ListTasks", status="asleep"), -32602, "TASK_STATE_WORKING"),
        (request("ListTasks", status=99), -32602, "TASK_STATE_WORKING"),
        (request("ListTasks", statusTimestampAfter="yesterday"), -32602, "statusTimestampAfter"),
        (request("CreateTaskPushNotificationConfig", taskId="t", **hook), -32003, "subscribe"),
        (request("tasks/pushNotificationConfig/get", id="t"), -32003, "subscribe"),
        (request("SendMessage", message=MESSAGE, configuration={"taskPushNotificationConfig": hook}), -32003, "poll"),
        (request("message/send", message=MESSAGE, configuration={"push_notification_config": hook}), -32003, "poll"),
        (request("GetExtendedAgentCard"), -32004, "extended card"),
        (request("agent/getAuthenticatedExtendedCard"), -32007, "extended card"),
    ]:
        error = await error_of(scripted_mesh, body)
        assert error["code"] == code, body
        assert cause in error["message"], body
    assert not provider.seen


async def test_an_error_repeats_the_id_of_its_request_if_that_is_one(start):
    gateway = await start()
    for sent, repeated in [("a", "a"), (0, 0), (1.5, 1.5), (None, None), (True, None), ([1], None)]:
        assert (await call(gateway, request("Shout") | {"id": sent})).json["id"] == repeated


async def test_an_unknown_version_is_refused_in_the_header_and_in_the_query(mesh, stack):
    agent = RealAgent("a")
    gateway = await mesh(agent)
    for options in [
        {"headers": {"A2A-Version": "99.0"}},
        {"headers": {"A2A-Version": "1.1"}},
        {"headers": {"A2A-Version": "latest"}},
        {"path": "/mesh?A2A-Version=0.5"},
    ]:
        error = await error_of(gateway, SEND, **options)
        assert error["code"] == -32009
        assert error["data"] == [ERROR_INFO | {"reason": "VERSION_NOT_SUPPORTED"}]
        assert "1.0 or 0.3" in error["message"]
    with pytest.raises(VersionNotSupportedError):
        client = await create_client(f"{gateway.url}/mesh", ClientConfig(httpx_client=from_the_future(stack)))
        await send(client, "hi")
    assert not agent.seen


def from_the_future(stack):
    async def name_a_later_version(request):
        request.headers["a2a-version"] = "2.0"

    http = httpx.AsyncClient(event_hooks={"request": [name_a_later_version]})
    stack.push_async_callback(http.aclose)
    return http


async def test_requests_as_people_write_them_are_served(scripted_mesh, provider):
    provider.usually = replying(rpc_result({"task": task_in("COMPLETED")}))
    for body, options in [
        ({"method": "SendMessage", "params": {"message": {"parts": [{"text": "hi"}]}}}, {}),
        (SEND, {"headers": {"a2a-version": ""}}),
        (SEND, {"headers": {"a2a-version": "1"}}),
        (SEND, {"headers": {"a2a-version": "1.0.3"}}),
        (OLD_SEND, {"headers": {"a2a-version": "0.3.0"}}),
        (SEND, {"path": "/mesh/?A2A-Version=1.0"}),
        (SEND, {"headers": {"content-type": "application/x-www-form-urlencoded"}}),
        (SEND, {"headers": {"content-type": "text/plain;charset=UTF-8"}}),
        (request("SendMessage", message=MESSAGE, configuration={"taskPushNotificationConfig": None}), {}),
    ]:
        assert "result" in (await call(scripted_mesh, body, **options)).json, (body, options)


async def test_a_body_that_is_not_json_and_does_not_claim_to_be_has_the_wrong_content_type(start):
    gateway = await start()
    for content_type, code in [("text/xml", -32005), ("Application/JSON; charset=utf-8", -32700), ("", -32700)]:
        assert (await error_of(gateway, b"<hi/>", headers={"content-type": content_type}))["code"] == code


async def test_members_in_snake_case_reach_the_agent_in_camel_case(scripted_mesh, provider):
    provider.usually = replying(rpc_result({"task": task_in("COMPLETED")}))
    part = {"data": {"task_id": "the caller's own"}, "media_type": "application/json"}
    message = {"message_id": "m", "parts": [{"text": "hi"}, part]}
    await call(scripted_mesh, request("SendMessage", message=message, configuration={"history_length": "2"}))
    params = provider.seen[0].json["params"]
    assert params["message"]["messageId"] == "m"
    assert params["message"]["parts"][1] == {"data": {"task_id": "the caller's own"}, "mediaType": "application/json"}
    assert params["configuration"]["historyLength"] == 2


async def test_history_is_cut_to_the_asked_length_even_if_the_agent_sends_more(scripted_mesh, provider):
    history = [{"messageId": name, "parts": []} for name in "abc"]
    provider.usually = replying(rpc_result({"task": task_in("INPUT_REQUIRED") | {"history": history}}))
    got = await call(scripted_mesh, request("SendMessage", message=MESSAGE, configuration={"historyLength": 0}))
    task = got.json["result"]["task"]
    assert "history" not in task
    provider.usually = replying(rpc_result(task_in("INPUT_REQUIRED") | {"history": history}))
    got = await call(scripted_mesh, request("GetTask", id=task["id"], historyLength=2))
    assert [each["messageId"] for each in got.json["result"]["history"]] == ["b", "c"]


async def test_our_errors_name_their_reason_in_1_0_and_have_no_list_in_0_3(start):
    gateway = await start()
    error = await error_of(gateway, request("GetTask", id="unknown"))
    assert error["data"] == [ERROR_INFO | {"reason": "TASK_NOT_FOUND"}]
    assert "data" not in await error_of(gateway, request("tasks/get", id="unknown"))
    assert "data" not in await error_of(gateway, request("tasks/get"))


async def test_a_refusal_keeps_its_status_as_its_code_and_an_object_as_its_data(start):
    got = await call(await start(), SEND)
    assert got.json["error"]["code"] == 404
    assert got.json["error"]["data"] == {"reason": got["reason"], "retry_after_seconds": None}


INFO = ERROR_INFO | {"reason": "CONTENT_TYPE_NOT_SUPPORTED"}
HELP = {"@type": "type.googleapis.com/google.rpc.Help"}


@pytest.mark.parametrize(
    ("body", "code", "sent", "received"),
    [
        (SEND, -32005, None, [INFO]),
        (SEND, -32005, {"type": "a/b", "part": 1}, [INFO | {"metadata": {"type": "a/b", "part": "1"}}]),
        (SEND, -32005, "a/b", [INFO | {"metadata": {"detail": "a/b"}}]),
        (SEND, -32005, [HELP], [INFO, HELP]),
        (SEND, -32005, [HELP, INFO], [HELP, INFO]),
        (SEND, -32602, {"field": "a"}, {"field": "a"}),
        (SEND, 1234, {"own": 1}, {"own": 1}),
        (OLD_SEND, -32005, [INFO | {"metadata": {"type": "a/b"}}, HELP], {"type": "a/b", "details": [HELP]}),
        (OLD_SEND, -32005, {"type": "a/b"}, {"type": "a/b"}),
    ],
)
async def test_an_agents_error_takes_the_callers_shape(scripted_mesh, provider, body, code, sent, received):
    provider.usually = replying({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": "No.", "data": sent}})
    assert await error_of(scripted_mesh, body) == {"code": code, "message": "No.", "data": received}


async def test_the_card_can_be_cached_until_the_skills_change(mesh):
    gateway = await mesh(RealAgent("a"))
    first = await gateway.get(CARD)
    etag = first.headers["etag"]
    assert first.headers["cache-control"] == "private, max-age=5"
    for known in (etag, f'"other", W/{etag}', "*"):
        again = await gateway.request("GET", CARD, {"if-none-match": known})
        assert (again.status, again.body, again.headers["etag"]) == (304, b"", etag)
        assert again.headers["last-modified"] == first.headers["last-modified"]
    await register(gateway, "b", url="http://127.0.0.1:1/", skills=[{"id": "sums"}])
    changed = await gateway.request("GET", CARD, {"if-none-match": etag})
    assert changed.headers["etag"] != etag
    assert {skill["id"] for skill in changed.json["skills"]} == {"echo", "sums"}


async def test_without_keys_the_card_asks_for_none_and_it_offers_every_kind_of_part(start):
    card = (await (await start()).get(CARD)).json
    assert not card.keys() & {"securitySchemes", "securityRequirements", "security"}
    assert card["defaultInputModes"] == card["defaultOutputModes"] == ["text/plain", "application/json", "*/*"]


class OneCredential(CredentialService):
    def __init__(self, scheme):
        self.scheme = scheme

    async def get_credentials(self, security_scheme_name, context):
        return "team-key" if security_scheme_name == self.scheme else None


@pytest.mark.parametrize("scheme", ["key", "bearer"])
async def test_the_official_client_sends_its_key_where_the_card_says(start, stack, scheme):
    gateway = await start(keys=KEYS)
    await register(gateway, "a", ours(key="team-key"), url=(await RealAgent("a").start(stack)).url)
    http = await stack.enter_async_context(httpx.AsyncClient(headers=ours(capability="echo")))
    resolver = A2ACardResolver(http, f"{gateway.url}/mesh")
    card = await resolver.get_agent_card(http_kwargs={"headers": ours(key="team-key")})
    interceptors = [AuthInterceptor(OneCredential(scheme))]
    client = await create_client(card, ClientConfig(streaming=False, httpx_client=http), interceptors=interceptors)
    assert (await send(client, "hi")).status.state == types.TaskState.TASK_STATE_COMPLETED


async def test_a_client_of_0_3_reads_the_same_schemes_and_a_stranger_learns_only_the_header(start):
    gateway = await start(keys=KEYS)
    card = old_types.AgentCard.model_validate((await gateway.get(CARD, key="team-key")).json)
    assert card.security == [{"key": []}, {"bearer": []}]
    assert card.security_schemes["key"].root.name == "x-swarmgate-key"
    assert card.security_schemes["bearer"].root.scheme == "bearer"
    refused = await gateway.get(CARD)
    assert refused.status == 401
    assert refused.headers["www-authenticate"].startswith("Bearer")
    assert "x-swarmgate-key" in refused.message


async def test_a_wrong_choice_of_what_hanging_up_does_is_refused(start):
    error = await error_of(await start(), SEND, headers=ours(on_hang_up="stop"))
    assert error["code"] == -32602
    assert "continue or cancel" in error["message"]


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_with_no_header_a_file_reaches_the_only_agent_and_its_task_is_listed_and_stays_finished(mesh, version):
    gateway = await mesh(RealAgent("a", version=version))

    async def reply_to(method, **params):
        return (await gateway.post("/mesh", request(method, **params))).json

    file = {"raw": "aGk=", "mediaType": "application/x-unheard-of"}
    task = (await reply_to("SendMessage", message=MESSAGE | {"parts": [file]}))["result"]["task"]
    assert task["status"]["state"] == "TASK_STATE_COMPLETED"

    page = (await reply_to("ListTasks", context_id=task["contextId"], page_size=2))["result"]
    assert [each["id"] for each in page["tasks"]] == [task["id"]]
    assert "artifacts" not in page["tasks"][0]
    assert page["nextPageToken"] == ""
    assert (await reply_to("ListTasks", context_id="unknown"))["result"]["tasks"] == []

    for reply, reason in [
        (await reply_to("CancelTask", id=task["id"]), "TASK_NOT_CANCELABLE"),
        (await reply_to("SubscribeToTask", id=task["id"]), "UNSUPPORTED_OPERATION"),
        (await reply_to("SendMessage", message=MESSAGE | {"taskId": task["id"]}), "UNSUPPORTED_OPERATION"),
    ]:
        assert reply["error"]["data"][0]["reason"] == reason
