"""What the user is told after a conversion. It names settings and models, and never shows a key or a provider's URL."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from swarmgate.cli.litellm.accounts import in_matching_order
from swarmgate.cli.litellm.conversion import Conversion
from swarmgate.cli.litellm.fronts import Front
from swarmgate.cli.litellm.reasons import reason_for
from swarmgate.cli.litellm.services import WireFormat
from swarmgate.cli.litellm.settings import Setting
from swarmgate.cli.output import printable
from swarmgate.client.setup import DEFAULT_URL
from swarmgate.config.schema import Api
from swarmgate.server.gateway import VERTEX_URL_SUFFIX

_WIDTH = 116
# For each wire format: the SDKs that can call it, and what follows the provider's name in their base URL.
_SDK_PATHS: dict[WireFormat, dict[str, str]] = {
    "openai": {"OpenAI's SDK": "/v1"},
    "anthropic": {"OpenAI's SDK": "/v1", "Anthropic's SDK": ""},
    "gemini": {"OpenAI's SDK": "/v1beta/openai", "Google's SDK": ""},
}
# The same for a front that has only a cloud's accounts, by that cloud's API and the wire format.
_CLOUD_SDK_PATHS: dict[tuple[Api, WireFormat], dict[str, str]] = {
    ("bedrock", "anthropic"): {"Anthropic's SDK, or boto3": ""},
    ("bedrock", "bedrock"): {"boto3": ""},
    ("vertex", "anthropic"): {"Anthropic's SDK for Vertex": "/v1"},
    ("vertex", "gemini"): {"Google's SDK for Vertex": VERTEX_URL_SUFFIX},
    ("vertex", "vertex"): {"Google's SDK for Vertex": VERTEX_URL_SUFFIX},
}


def summary(conversion: Conversion, root: Setting) -> str:
    settings = [setting for setting in root.walk() if not setting.is_empty]
    left_out = [(setting, reason) for setting in settings for reason in _why_left_out(setting)]
    carried = [setting for setting in settings if not setting.why_left_out]
    differences = [(setting, remark) for setting in carried for remark in setting.remarks]
    paragraphs = [
        _for_clients(conversion),
        _notes("Not carried over:", left_out, root.file),
        _notes("Carried over with a difference:", differences, root.file),
        _about_clouds(conversion.clouds),
        _wrapped(f"Set these variables: {', '.join(conversion.variables)}.") if conversion.variables else [],
    ]
    return "\n\n".join(text for lines in paragraphs if (text := "\n".join(map(printable, lines))))


def _about_clouds(clouds: Sequence[str]) -> list[str]:
    if not clouds:
        return []
    return [
        "With `auth: cloud`, the gateway signs in with whatever credentials the cloud's own library finds.",
        f"To install what that needs: pip install 'swarmgate[{','.join(clouds)}]'",
    ]


def _why_left_out(setting: Setting) -> list[str]:
    if setting.why_left_out:
        return [setting.why_left_out]
    return setting.omissions if setting.is_read else [reason_for(setting)]


def _for_clients(conversion: Conversion) -> Iterator[str]:
    yield "Give clients these base URLs:"
    for front in conversion.fronts:
        cloud_paths = _CLOUD_SDK_PATHS.get((front.default_account.service.api, front.wire_format))
        for sdk, path in (cloud_paths or _SDK_PATHS[front.wire_format]).items():
            yield f"  {DEFAULT_URL}/{front.name}{path} ({sdk})"
        yield from _wrapped(f"Models: {', '.join(_names(front))}", indent=4)
        if not front.serves_any_name:
            yield f"    Any other name is passed on to the provider {front.default_account.name}."
    if conversion.has_gateway_key:
        yield "The master key still works as their API key."
    else:
        yield "The file has no master key, so any API key will do. To listen beyond loopback, add `keys`."


def _names(front: Front) -> Iterator[str]:
    for name in in_matching_order(front.routes):
        group = front.routes[name].group
        yield name if name == group else f"{name} (in place of {group})"


def _notes(heading: str, notes: Iterable[tuple[Setting, str]], main_file: str) -> Iterator[str]:
    """Each text comes once, below all the settings that it is about."""
    places_by_text: dict[str, dict[tuple[str, str], set[int]]] = {}
    for setting, text in notes:
        places_by_text.setdefault(text, {}).setdefault((setting.path, setting.file), set()).add(setting.line)
    if places_by_text:
        yield heading
    for text, places in places_by_text.items():
        for (path, file), lines in places.items():
            numbers = f"line{'s' if len(lines) > 1 else ''} {', '.join(map(str, sorted(lines)))}"
            where = numbers if file == main_file else f"{numbers} of {file}"
            yield from _wrapped(f"{path.removesuffix('[]')} ({where})", indent=2)
        yield from _wrapped(text, indent=4)


def _wrapped(text: str, indent: int = 0) -> list[str]:
    margin = " " * indent
    return textwrap.wrap(
        text, _WIDTH, initial_indent=margin, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
    )
