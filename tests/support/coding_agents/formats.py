"""Writes a model's reply in Messages, Responses and Gemini's format."""

import json
import uuid
from dataclasses import dataclass

OUTPUT_TOKENS = 20


@dataclass
class ToolCall:
    name: str
    arguments: dict | str  # A text is the input of one of Responses' custom tools.
    namespace: str | None = None


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _named_events(events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def messages(reply, model, input_tokens, *, streams):
    if isinstance(reply, ToolCall):
        block = {"type": "tool_use", "id": _id("toolu"), "name": reply.name, "input": reply.arguments}
        opening = block | {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
        ending = {"stop_reason": "tool_use", "stop_sequence": None}
    else:
        block = {"type": "text", "text": reply}
        opening = block | {"text": ""}
        delta = {"type": "text_delta", "text": reply}
        ending = {"stop_reason": "end_turn", "stop_sequence": None}
    usage = {"input_tokens": input_tokens, "output_tokens": OUTPUT_TOKENS}
    message = {"id": _id("msg"), "type": "message", "role": "assistant", "model": model, "usage": usage}
    if not streams:
        return json.dumps(message | ending | {"content": [block]})
    return _named_events(
        [
            {"type": "message_start", "message": message | {"content": [], "stop_reason": None}},
            {"type": "content_block_start", "index": 0, "content_block": opening},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": ending, "usage": usage},
            {"type": "message_stop"},
        ]
    )


def _response_item(reply):
    if not isinstance(reply, ToolCall):
        content = [{"type": "output_text", "text": reply, "annotations": []}]
        return {"type": "message", "id": _id("msg"), "role": "assistant", "status": "completed", "content": content}
    item = {"id": _id("fc"), "call_id": _id("call"), "name": reply.name, "status": "completed"}
    if reply.namespace:
        item["namespace"] = reply.namespace
    if isinstance(reply.arguments, str):
        return item | {"type": "custom_tool_call", "input": reply.arguments}
    return item | {"type": "function_call", "arguments": json.dumps(reply.arguments)}


def responses(reply, model, input_tokens, *, streams):
    item = _response_item(reply)
    usage = {"input_tokens": input_tokens, "output_tokens": OUTPUT_TOKENS, "total_tokens": input_tokens + OUTPUT_TOKENS}
    opening = {"id": _id("resp"), "object": "response", "created_at": 1, "model": model}
    response = opening | {"status": "completed", "output": [item], "usage": usage}
    if not streams:
        return json.dumps(response)
    events = [{"type": "response.created", "response": opening | {"status": "in_progress", "output": []}}]
    if isinstance(reply, ToolCall):
        events.append({"type": "response.output_item.added", "output_index": 0, "item": item})
    else:
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        events.append({"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}})
        events.append({"type": "response.output_text.delta", "delta": reply, **place})
    events.append({"type": "response.output_item.done", "output_index": 0, "item": item})
    events.append({"type": "response.completed", "response": response})
    return _named_events(event | {"sequence_number": number} for number, event in enumerate(events))


def gemini(reply, model, input_tokens, *, streams):
    is_call = isinstance(reply, ToolCall)
    part = {"functionCall": {"name": reply.name, "args": reply.arguments}} if is_call else {"text": reply}
    usage = {
        "promptTokenCount": input_tokens,
        "candidatesTokenCount": OUTPUT_TOKENS,
        "totalTokenCount": input_tokens + OUTPUT_TOKENS,
    }
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP", "index": 0}
    text = json.dumps({"candidates": [candidate], "usageMetadata": usage, "modelVersion": model})
    return f"data: {text}\r\n\r\n" if streams else text
