"""One answer of the stand-in provider, written as OpenAI's Chat Completions and as Anthropic's Messages."""

import json
import secrets
import time
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

Json = dict[str, Any]


@dataclass(frozen=True)
class Answer:
    """What a model says to one call. Each word counts as one token."""

    model: str
    words: list[str]  # Each but the first begins with its space.
    input_tokens: int
    is_cut: bool


class Stream(NamedTuple):
    """The events of a streamed answer: those before its text, one for each word, and those after it."""

    opening: bytes
    words: list[bytes]
    closing: bytes


class ReplyFormat(Protocol):
    """How one API writes its replies."""

    def whole(self, answer: Answer) -> Json: ...

    def stream(self, answer: Answer, *, wants_usage: bool) -> Stream: ...

    def error(self, status: int, message: str) -> Json: ...


class ChatReplies:
    """OpenAI's Chat Completions."""

    def whole(self, answer: Answer) -> Json:
        message = {"role": "assistant", "content": "".join(answer.words)}
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason(answer)}
        return self._head(answer, "chat.completion") | {"choices": [choice], "usage": self._usage(answer)}

    def stream(self, answer: Answer, *, wants_usage: bool) -> Stream:
        head = self._head(answer, "chat.completion.chunk")

        def chunk(delta: Json, finish_reason: str | None = None) -> bytes:
            return _data(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

        closing = chunk({}, self._finish_reason(answer))
        if wants_usage:
            closing += _data(head | {"choices": [], "usage": self._usage(answer)})
        words = [chunk({"content": word}) for word in answer.words]
        return Stream(chunk({"role": "assistant", "content": ""}), words, closing + b"data: [DONE]\n\n")

    def error(self, status: int, message: str) -> Json:
        if status == 429:
            return {"error": {"message": message, "type": "requests", "code": "rate_limit_exceeded"}}
        return {"error": {"message": message, "type": "invalid_request_error", "code": None}}

    def _head(self, answer: Answer, kind: str) -> Json:
        reply_id = f"chatcmpl-{secrets.token_hex(4)}"
        return {"id": reply_id, "object": kind, "created": int(time.time()), "model": answer.model}

    def _finish_reason(self, answer: Answer) -> str:
        return "length" if answer.is_cut else "stop"

    def _usage(self, answer: Answer) -> Json:
        return {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": len(answer.words),
            "total_tokens": answer.input_tokens + len(answer.words),
        }


class MessagesReplies:
    """Anthropic's Messages."""

    def whole(self, answer: Answer) -> Json:
        return {
            "id": f"msg_{secrets.token_hex(4)}",
            "type": "message",
            "role": "assistant",
            "model": answer.model,
            "content": [{"type": "text", "text": "".join(answer.words)}],
            "stop_reason": "max_tokens" if answer.is_cut else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": answer.input_tokens, "output_tokens": len(answer.words)},
        }

    def stream(self, answer: Answer, *, wants_usage: bool) -> Stream:
        """Anthropic's streams always have their usage."""
        whole = self.whole(answer)
        empty: Json = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 0}}
        ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        opening = _named("message_start", message=empty)
        opening += _named("content_block_start", index=0, content_block={"type": "text", "text": ""})
        deltas = [{"type": "text_delta", "text": word} for word in answer.words]
        closing = _named("content_block_stop", index=0)
        closing += _named("message_delta", delta=ending, usage=whole["usage"])
        closing += _named("message_stop")
        return Stream(opening, [_named("content_block_delta", index=0, delta=delta) for delta in deltas], closing)

    def error(self, status: int, message: str) -> Json:
        kind = "rate_limit_error" if status == 429 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "message": message}}


def _data(value: Json) -> bytes:
    return f"data: {json.dumps(value)}\n\n".encode()


def _named(kind: str, **members: object) -> bytes:
    return f"event: {kind}\n".encode() + _data({"type": kind, **members})
