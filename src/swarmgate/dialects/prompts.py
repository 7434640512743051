"""Reads a prompt in any wire format, so that the conversation that it continues can be found.

A call repeats all the messages of the call before it, and adds some. So a conversation is recognized by a prefix
hash: a hash of the prompt's first so many messages. Messages stay raw JSON, because agents send hundreds of
kilobytes a call. Only the few that a prefix hash covers, and those that are new, are ever decoded.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter

from msgspec import Raw
from xxhash import xxh3_64_intdigest

from swarmgate.core.conversations import PromptAddition
from swarmgate.dialects.bodies import ABSENT, decode_or_none, has_value
from swarmgate.dialects.parts import (
    IMAGE_TOKENS,
    Part,
    add_media_and_signatures,
    children_of,
    hash_of_signature,
    is_array_or_object,
    is_string,
)

TURNS_BACK_MAX = 3  # how many earlier calls of a conversation are looked for
TEXT_CHARACTERS_MAX = 2_000
_OPENING_MESSAGES_MAX = 8  # how far to look for the user's first words
_BASE64_STRING = re.compile(rb'"(?:data:[\w/+.;-]{1,80},)?[\w+/=\\-]{4096,}')
_HASH_MULTIPLIER = 1_000_003
_HASH_MASK = 2**64 - 1
_MODEL_ROLES = ("assistant", "model")
_MODEL_TYPES = ("reasoning", "thought", "model_output")
_what_it_says = attrgetter("text", "id", "tool_use_id", "content", "source", "image_url", "toolUse", "toolResult")
_INSTRUCTION_ROLES = ("system", "developer")


class MessagePrompt:
    """A `Prompt` that is a list of messages after a fixed head, which is the system prompt and the tools.

    `reference` names something that the provider holds for the caller's account, such as an earlier response or a
    cache. It ties the call to its model, as a signature does. Each message is decoded and hashed at most once.
    """

    __slots__ = (
        "_children",
        "_head_hash",
        "_message_hashes",
        "_messages",
        "_prefix_hashes",
        "_reference",
        "history_on_server",
        "length",
        "size_bytes",
    )

    def __init__(
        self,
        size_bytes: int,
        head: Iterable[Raw],
        messages: list[Part],
        reference: Raw = ABSENT,
        *,
        history_on_server: bool = False,
    ) -> None:
        self.size_bytes = size_bytes
        self.length = len(messages)
        self.history_on_server = history_on_server
        self._messages = messages
        self._reference = reference
        self._children: dict[int, list[Part]] = {}  # by the message's index
        self._message_hashes: dict[int, int] = {}  # by the message's index
        self._prefix_hashes: dict[int, int] = {}  # by length
        self._head_hash = 0
        for raw in head:
            self._head_hash = xxh3_64_intdigest(raw, self._head_hash)

    def prefix_hash(self, length: int) -> int:
        """Covers the head, the first three messages and the last two, which is enough to tell conversations apart.

        Nodes of different releases find each other's conversations by this hash, so its value must not change.
        """
        if length in self._prefix_hashes:
            return self._prefix_hashes[length]
        covered = range(length) if length <= 5 else (0, 1, 2, length - 2, length - 1)
        combined = self._head_hash ^ length
        for index in covered:
            message_hash = self._message_hashes.get(index) or self._hash_message(index)
            combined = (combined * _HASH_MULTIPLIER + message_hash) & _HASH_MASK
        self._prefix_hashes[length] = combined
        return combined

    def earlier_lengths(self) -> Iterator[int]:
        """The lengths that earlier calls may have had, the latest first. Each ended where the model began to speak."""
        found = 0
        for index in range(self.length - 1, 0, -1):
            if _is_from_model(self._messages[index]) and not _is_from_model(self._messages[index - 1]):
                yield index
                found += 1
                if found == TURNS_BACK_MAX:
                    return
        # Some frameworks never repeat the model's answer, and only add to their own messages.
        if not found and self.length > 1 and self._messages[-2].role not in _INSTRUCTION_ROLES:
            yield self.length - 1

    def addition(self, start: int) -> PromptAddition:
        """The media and the signatures in the messages from index `start` on."""
        addition = PromptAddition()
        for index in range(start, self.length):
            message = self._messages[index]
            if message.tool_calls or message.reasoning_details or message.images or not is_string(message.content):
                add_media_and_signatures(message, self._children_at(index), addition)
        if has_value(self._reference):
            addition.signed = addition.sealed = True
            addition.signature_hash = hash_of_signature(memoryview(self._reference))
        return addition

    def structured_content(self, start: int) -> bytes:
        """The raw content of the messages from index `start` on, apart from any that is plain text."""
        contents = [message.content or message.parts or message.output for message in self._messages[start:]]
        return b"".join([content for content in contents if is_array_or_object(content)])

    def opening_text(self) -> str:
        """What the user first asked. The system prompt is left out, as it is the same for every task of an agent."""
        for index, message in enumerate(self._messages[:_OPENING_MESSAGES_MAX]):
            if message.role in _INSTRUCTION_ROLES or _is_from_model(message):
                continue
            candidates = [message.content, *(child.text for child in self._children_at(index))]
            decoded = (decode_or_none(raw) for raw in candidates if is_string(raw))
            texts = [text[:TEXT_CHARACTERS_MAX] for text in decoded if isinstance(text, str)]
            if texts:
                return " ".join(texts)[:TEXT_CHARACTERS_MAX]
        return ""

    def _children_at(self, index: int) -> list[Part]:
        children = self._children.get(index)
        if children is None:
            children = self._children[index] = children_of(self._messages[index])
        return children

    def _hash_message(self, index: int) -> int:
        message = self._messages[index]
        content: bytes | Raw = message.content or message.parts or message.output
        if is_array_or_object(message.content):
            # Clients move `cache_control` from call to call, and wrap a string in a block to carry it.
            # Hashing only what each block says gives both forms the same hash.
            content = b"".join(chain.from_iterable(map(_what_it_says, self._children_at(index))))
        message_hash = xxh3_64_intdigest(content)
        if tool_call := message.call_id or message.tool_calls or message.id:
            message_hash = xxh3_64_intdigest(tool_call, message_hash)
        self._message_hashes[index] = message_hash
        return message_hash


class OpaquePrompt:
    """A `Prompt` that has no messages, or none that we can read. All that is known of it is its size."""

    length = 0
    history_on_server = False

    def __init__(self, body: bytes, *, media_bytes: int, media_tokens: int) -> None:
        self.size_bytes = len(body)
        self._hash = xxh3_64_intdigest(body)
        self._addition = PromptAddition(media_bytes, media_tokens)

    @classmethod
    def of_json(cls, body: bytes) -> "OpaquePrompt":
        """A long string with no space in it is taken for a piece of media."""
        sizes = [match.end() - match.start() for match in _BASE64_STRING.finditer(body)]
        return cls(body, media_bytes=sum(sizes), media_tokens=IMAGE_TOKENS * len(sizes))

    def prefix_hash(self, length: int) -> int:
        return self._hash

    def earlier_lengths(self) -> Iterable[int]:
        return ()

    def addition(self, start: int) -> PromptAddition:
        return self._addition

    def opening_text(self) -> str:
        return ""


def _is_from_model(message: Part) -> bool:
    if message.role is not None:
        return message.role in _MODEL_ROLES
    # In Responses and Interactions, the model's reasoning and its tool calls are items with no role.
    return message.type is not None and (message.type in _MODEL_TYPES or message.type.endswith("_call"))
