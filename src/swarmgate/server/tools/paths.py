"""Names for what a request asks of its tool, such as `GET /search` or `tools/call fetch_page`.

A gate compares a call only with others of the same path, and status shows paths. So a path is short and printable,
and it leaves out what differs from call to call, which is also where secrets tend to be: ids, and the query.
"""

import re
from collections.abc import Sequence

from swarmgate.dialects import mcp

PATH_LENGTH_MAX = 80
_SEGMENTS_MAX = 6
_ID = "*"
# A segment is kept if it is a version, or a few words with no digits in them. Any other counts as an id.
_NAME = re.compile(r"v\d{1,2}([a-z]{1,5}\d?)?|[A-Za-z_.:$-]{1,32}")


def http_path(method: str, raw_path: str) -> str:
    """`raw_path` is what follows the tool's name in the URL, without the query."""
    segments = [segment for segment in raw_path.split("/", _SEGMENTS_MAX)[:_SEGMENTS_MAX] if segment]
    names = [segment if _NAME.fullmatch(segment) else _ID for segment in segments]
    return _fit_to_show(f"{method} /{'/'.join(names)}")


def mcp_path(work: Sequence[mcp.Message]) -> str:
    """For the requests that one POST carries. A batch takes longer than any of them, so it has a path of its own."""
    if len(work) > 1:
        return "batch"
    return _fit_to_show(f"{work[0].method} {work[0].name}").rstrip()


def _fit_to_show(path: str) -> str:
    path = path[:PATH_LENGTH_MAX]
    if path.isprintable():
        return path
    return "".join(character if character.isprintable() else "?" for character in path)
