"""Finds the ids of things that a provider stores for an account, by searching a body and not decoding it."""

import re

from swarmgate.dialects.parts import hash_of_signature

FILE_KEYS = (
    *(b'"file_id"', b'"file_ids"', b'"vector_store_ids"', b'"container"', b'"container_id"'),
    *(b'"skill_id"', b'"tunnel_id"'),
    *(b'"fileUri"', b'"file_uri"', b'"fileSearchStoreNames"', b'"file_search_store_names"'),
)
# The value must be a string or an array. A tool's parameter of the same name has an object there: its schema.
_FIRST_STRING = re.compile(rb'\s*:\s*(?:\[\s*)?("[^"]*")')
_IDS_MAX = 8


def hashes_of_ids(body: bytes, keys: tuple[bytes, ...]) -> list[int]:
    """Of the first few ids under these keys."""
    hashes: list[int] = []
    for key in keys:
        at = body.find(key)
        while at >= 0 and len(hashes) < _IDS_MAX:
            if match := _FIRST_STRING.match(body, at + len(key)):
                hashes.append(hash_of_signature(match[1]))
            at = body.find(key, at + len(key))
    return hashes
