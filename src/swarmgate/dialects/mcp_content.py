"""An agent's answer in A2A 1.0, as the result of an MCP tool."""

import base64
import re
from contextlib import suppress
from urllib.parse import quote

from swarmgate.dialects import a2a, a2a_files
from swarmgate.dialects.bodies import Json
from swarmgate.dialects.task_updates import answer_parts

_FIRST_VERSION_WITH_LINKS = "2025-06-18"
_ABSOLUTE_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:\S+")
_TEXT_TYPE = re.compile(r"text/.*|.*[/+](json|xml|yaml)")


def tool_result(a2a_result: Json, agent: str | None, version: str) -> Json:
    """The first block is the whole answer as text, since many hosts show their model nothing else."""
    progress = a2a.progress_of(a2a_result)
    answer = a2a.answer_of(a2a_result)
    state = progress.state or "completed"
    failed = state in a2a.FAILED_STATES
    text = answer
    if not failed and state != "completed":
        text += f"\n(The task is {state}. To go on, pass task_id {progress.task_id}.)"
    structured: Json = {"agent": agent, "state": state, "task_id": progress.task_id, "text": answer}
    parts = answer_parts(a2a_result)
    if values := [part["data"] for part in parts if part.get("data") is not None]:
        structured["data"] = values[0] if len(values) == 1 else values
    files = [part for part in parts if isinstance(part.get("raw"), str) or isinstance(part.get("url"), str)]
    if files:
        structured["files"] = [_description(file) for file in files]
    place = f"swarmgate://tasks/{quote(progress.task_id or '-', safe='')}/files"
    blocks = [_block(file, f"{place}/{number}", version) for number, file in enumerate(files, 1)]
    return {
        "content": [{"type": "text", "text": text}, *filter(None, blocks)],
        "structuredContent": structured,
        "isError": failed,
    }


def _description(file: Json) -> dict[str, str]:
    members = {"name": file.get("filename"), "media_type": file.get("mediaType"), "url": file.get("url")}
    return {name: value for name, value in members.items() if value and isinstance(value, str)}


def _block(file: Json, place: str, version: str) -> Json | None:
    """A host refuses a whole result for one block that it cannot read, so such a file is left to the text."""
    described = _description(file)
    name = described.get("name", "")
    media_type = described.get("media_type", "")
    typed = {"mimeType": media_type} if media_type else {}
    if not isinstance(file.get("raw"), str):
        url = described.get("url", "")
        if version < _FIRST_VERSION_WITH_LINKS or not _ABSOLUTE_URL.fullmatch(url):
            return None
        return {"type": "resource_link", "uri": url, "name": name or "file", **typed}
    try:
        content = a2a_files.decode_raw(file["raw"])
    except ValueError:
        return {"type": "text", "text": f"(The agent's file {name[:100]!r} is left out, since it is not base64.)"}
    resource = {"uri": f"{place}/{quote(name, safe='')}".rstrip("/"), **typed}
    bare_type = a2a_files.bare_type(media_type)
    if _TEXT_TYPE.fullmatch(bare_type):  # This includes SVG, which models read as text and refuse as an image.
        with suppress(UnicodeDecodeError):
            return {"type": "resource", "resource": resource | {"text": content.decode()}}
    letters = base64.b64encode(content).decode()
    if bare_type.startswith(("image/", "audio/")):
        return {"type": bare_type.partition("/")[0], "data": letters, "mimeType": bare_type}
    return {"type": "resource", "resource": resource | {"blob": letters}}
