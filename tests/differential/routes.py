"""Each kind of route through the gateway, with a call for it and the answer, whole and as events."""

import json
from dataclasses import dataclass

TEXT = "héllo 🐝"
INPUT_TOKENS = 11
OUTPUT_TOKENS = 7
HI = [{"role": "user", "content": "hi"}]


def dumps(value):
    return json.dumps(value, ensure_ascii=False).encode()


def event(value):
    name = b"event: %s\n" % value["type"].encode() if "type" in value else b""
    return name + b"data: " + dumps(value) + b"\n\n"


@dataclass(frozen=True)
class Route:
    prefix: str  # on the gateway; it stands for the server's root
    path: str
    asked: dict
    whole: bytes
    events: list
    stream_members: dict | None = None
    stream_path: str = ""
    is_model: bool = True

    def path_for(self, stream):
        return self.stream_path if stream and self.stream_path else self.path

    def request(self, stream):
        return dumps(self.asked | (self.stream_members or {}) if stream else self.asked)


def _chat(prefix, path, **options):
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    whole = {"choices": [{"index": 0, "message": {"content": TEXT}, "finish_reason": "stop"}], "usage": usage}
    events = [
        event({"choices": [{"index": 0, "delta": {"content": TEXT}}]}),
        event({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}),
        event({"choices": [], "usage": usage}),
        b"data: [DONE]\n\n",
    ]
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    return Route(prefix, path, {"model": "m", "messages": HI}, dumps(whole), events, streamed, **options)


def _responses():
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    output = [{"type": "message", "content": [{"type": "output_text", "text": TEXT}]}]
    whole = {"id": "resp_1", "object": "response", "status": "completed", "output": output, "usage": usage}
    events = [
        event({"type": "response.created", "response": {"id": "resp_1", "status": "in_progress"}}),
        event({"type": "response.output_text.delta", "delta": TEXT}),
        event({"type": "response.completed", "response": whole}),
    ]
    return Route("/openai", "/v1/responses", {"model": "m", "input": "hi"}, dumps(whole), events, {"stream": True})


def _messages():
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    whole = {"type": "message", "content": [{"type": "text", "text": TEXT}], "stop_reason": "end_turn", "usage": usage}
    events = [
        event({"type": "message_start", "message": {"content": [], "usage": usage | {"output_tokens": 1}}}),
        event({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": TEXT}}),
        event({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 7}}),
        event({"type": "message_stop"}),
    ]
    asked = {"model": "m", "max_tokens": 99, "messages": HI}
    return Route("/anthropic", "/v1/messages", asked, dumps(whole), events, {"stream": True})


def _gemini():
    usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
    said = {"content": {"role": "model", "parts": [{"text": TEXT}]}}
    whole = {"candidates": [said | {"finishReason": "STOP"}], "usageMetadata": usage}
    events = [event({"candidates": [said]}), event({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage})]
    asked = {"contents": [{"parts": [{"text": "hi"}]}]}
    stream_path = "/v1beta/models/m:streamGenerateContent?alt=sse"
    return Route("/gemini", "/v1beta/models/m:generateContent", asked, dumps(whole), events, stream_path=stream_path)


def _mcp():
    asked = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo"}}
    whole = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": TEXT}]}}
    events = [event({"jsonrpc": "2.0", "method": "notifications/progress"}), event(whole)]
    return Route("/tools/kit", "/mcp", asked, dumps(whole), events, is_model=False)


ROUTES = {
    "chat": _chat("/openai", "/v1/chat/completions"),
    "responses": _responses(),
    "messages": _messages(),
    "gemini": _gemini(),
    "ungated": _chat("/openai", "/v1/files/f", is_model=False),
    "tool": _chat("/tools/db", "/items", is_model=False),
    "mcp": _mcp(),
}
