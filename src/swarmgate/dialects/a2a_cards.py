"""Serving an agent card over HTTP: how clients may cache it, and what it says about keys."""

import hashlib
from collections.abc import Mapping
from email.utils import formatdate
from typing import NamedTuple

from swarmgate.dialects.bodies import Json, encode

MAX_AGE_SECONDS = 5  # Skills come and go with the agents that have them.


class CardReply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes | None


def card_reply(card: Json, request_headers: Mapping[str, str], changed_at: float) -> CardReply:
    """The card, or 304 if the client has it. `changed_at` is the time of day of its last change.

    Only the ETag can make it 304: a date is too coarse, and differs from node to node. The card is `private`,
    because it may have taken a key to get it.
    """
    body = encode(card)
    etag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
    headers = {
        "etag": etag,
        "cache-control": f"private, max-age={MAX_AGE_SECONDS}",
        "last-modified": formatdate(changed_at, usegmt=True),
    }
    known = {tag.strip().removeprefix("W/") for tag in request_headers.get("if-none-match", "").split(",")}
    if etag in known or "*" in known:
        return CardReply(304, headers, None)
    return CardReply(200, headers | {"content-type": "application/json"}, body)


def key_requirements(header: str) -> Json:
    """The members of a card which say that every call needs a key, in this header or as a bearer token.

    Both versions read `securitySchemes`, so each scheme is there in both shapes, as the official SDK writes it.
    """
    schemes = {
        "key": {
            "apiKeySecurityScheme": {"location": "header", "name": header},
            "type": "apiKey",
            "in": "header",
            "name": header,
        },
        "bearer": {"httpAuthSecurityScheme": {"scheme": "bearer"}, "type": "http", "scheme": "bearer"},
    }
    return {
        "securitySchemes": schemes,
        "securityRequirements": [{"schemes": {name: {"list": []}}} for name in schemes],
        "security": [{name: []} for name in schemes],
    }
