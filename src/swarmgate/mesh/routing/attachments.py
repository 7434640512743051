"""What a message's files and data say about the agent that it needs, by their names and types."""

import re
from urllib.parse import unquote

from swarmgate.dialects.a2a_files import DATA_TYPE, UNKNOWN_TYPE, bare_type, guess_type, is_covered
from swarmgate.dialects.bodies import Json, as_object, encode, objects_in
from swarmgate.mesh.listings import Profile

_PLAIN_TEXT = ("text", "text/plain")
_PARTS_READ_MAX = 20
_CHARACTERS_OF_A_PART_MAX = 400


def read_attachments(message: object) -> tuple[str, list[str]]:
    """Words that describe the parts which are not text, and their media types. It reads either version of A2A."""
    descriptions = []
    media_types = []
    for part in objects_in(as_object(message).get("parts"))[:_PARTS_READ_MAX]:
        if part.get("text") is None:
            description, media_type = _read_part(part)
            descriptions.append(description)
            media_types.append(media_type)
    return " ".join(re.findall(r"[^\W_]+", " ".join(descriptions))), list(dict.fromkeys(media_types))


def asks_for(profile: Profile, media_types: list[str]) -> bool:
    """Whether the agent says that it takes all of these."""
    modes = _modes_of(profile)
    return all(is_covered(each, modes) for each in media_types)


def refuses(profile: Profile, media_types: list[str]) -> bool:
    """Many cards name only text, as their template did, although their agent takes more. Those refuse nothing."""
    has_chosen = any(bare_type(mode) not in _PLAIN_TEXT for mode in _modes_of(profile))
    return has_chosen and not asks_for(profile, media_types)


def _modes_of(profile: Profile) -> list[str]:
    """A skill's own modes take the place of the card's."""
    return [mode for skill in profile.skills for mode in skill.input_modes or profile.input_modes]


def _read_part(part: Json) -> tuple[str, str]:
    if part.get("data") is not None:
        return encode(part["data"])[:_CHARACTERS_OF_A_PART_MAX].decode(errors="ignore"), DATA_TYPE
    old_file = as_object(part.get("file"))
    url = str(part.get("url") or old_file.get("uri") or "")[:_CHARACTERS_OF_A_PART_MAX]
    name_in_url = unquote(url.partition("?")[0].rpartition("/")[2])
    name = str(part.get("filename") or old_file.get("name") or name_in_url)[-_CHARACTERS_OF_A_PART_MAX:]
    media_type = bare_type(str(part.get("mediaType") or old_file.get("mimeType") or "")[:_CHARACTERS_OF_A_PART_MAX])
    if media_type in ("", UNKNOWN_TYPE):
        media_type = guess_type(name) or UNKNOWN_TYPE
    return f"{name} {media_type.removeprefix('application/')}", media_type
