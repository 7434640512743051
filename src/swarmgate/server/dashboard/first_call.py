"""What the dashboard shows until the first call: a command that makes one, and each provider's base URL."""

import json
import re
import shlex
from typing import NamedTuple
from urllib.parse import quote

from swarmgate.config import Config, clouds
from swarmgate.config.schema import Provider
from swarmgate.dialects.apis import APIS
from swarmgate.dialects.bodies import Json
from swarmgate.server.http.trust import KEY_HEADER

# For a provider whose config names no model. Azure's names, and a self-hosted server's, cannot be guessed.
_USUAL_MODELS: dict[str | None, str] = {
    "openai": "gpt-6-luna",
    "anthropic": "claude-haiku-5-5",
    "gemini": "gemini-3.5-flash-lite",
    "vertex": "gemini-3.5-flash-lite",
    "bedrock": "us.anthropic.claude-sonnet-4-6",
}
_TAKES_NO_CHAT = re.compile(r"\*|embed|rerank|whisper|transcribe|tts|image|dall-e|sora|veo|moderation", re.IGNORECASE)
# For each API: its SDKs, and what follows the provider's name in their base URLs.
_SDKS: dict[str | None, dict[str, str]] = {
    "openai": {"OpenAI's SDK": "/v1"},
    "compatible": {"OpenAI's SDK": "/v1"},
    "azure": {"AzureOpenAI": ""},
    "anthropic": {"Anthropic's SDK": ""},
    "gemini": {"google-genai": ""},
    "bedrock": {"boto3 and AnthropicBedrock": ""},
    # google-genai keeps a project from the environment only if its base URL ends as Google's own does.
    "vertex": {"google-genai": clouds.vertex_url(clouds.GLOBAL).removeprefix("https:/"), "AnthropicVertex": "/v1"},
}
_PROMPT = "Say hello."
# It encloses the name of a variable of the shell. It is not printable, so it is in no name that a call could use.
_MARK = "\x7f"


class _Request(NamedTuple):
    """A call's path under its provider's name, its body, and any headers that its API demands."""

    path: str
    body: Json
    headers: dict[str, str] = {}


def base_urls(config: Config, gateway_url: str) -> list[Json]:
    return [
        {"provider": name, "sdk": sdk, "url": f"{gateway_url}/{name}{suffix}"}
        for name, provider in _proxied(config).items()
        for sdk, suffix in _SDKS[provider.api].items()
    ]


def first_call(config: Config, gateway_url: str, *, has_keys: bool) -> Json | None:
    """A command for a POSIX shell, and what to do before it is run. It goes to the provider that needs least."""
    providers = _proxied(config)
    if not providers:
        return None
    name = max(providers, key=lambda each: _readiness(providers[each]))
    provider = providers[name]
    command = _Command()
    model = _named_model(provider) or _unnamed_model(name, provider, command)
    request = _request_to(provider, model, command)
    headers = {"content-type": "application/json", **request.headers}
    if has_keys:
        headers[KEY_HEADER] = command.variable("SWARMGATE_KEY", "a gateway key that has the call scope")
    if not provider.has_credential:
        headers |= _callers_credential(name, provider, request.path, command)
    text = command.curl(f"{gateway_url}/{name}/{request.path}", headers, request.body)
    return {"command": text, "notes": command.notes}


class _Command:
    """Writes a curl command in which the shell expands our variables, and nothing else."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def variable(self, name: str, meaning: str) -> str:
        """What stands for the variable in the URL, a header or the body."""
        self.notes.append(f"First set {name} to {meaning}.")
        return f"{_MARK}{name}{_MARK}"

    def curl(self, url: str, headers: dict[str, str], body: Json) -> str:
        lines = [f"curl {self._quoted(url)}"]
        lines += [f"-H {self._quoted(f'{name}: {value}')}" for name, value in headers.items()]
        lines.append(f"-d {self._quoted(json.dumps(body, ensure_ascii=False))}")
        return " \\\n  ".join(lines)

    def _quoted(self, word: str) -> str:
        pieces = re.split(rf"{_MARK}(\w+){_MARK}", word)  # Every second one is a variable's name.
        return "".join(
            f'"${piece}"' if index % 2 else shlex.quote(piece) for index, piece in enumerate(pieces) if piece
        )


def _proxied(config: Config) -> dict[str, Provider]:
    return {name: each for name, each in config.providers.items() if each.base_url and each.api in _SDKS}


def _readiness(provider: Provider) -> tuple[bool, bool, bool]:
    return _named_model(provider) is not None, provider.has_credential, provider.api in _USUAL_MODELS


def _named_model(provider: Provider) -> str | None:
    return next((name for name in provider.models if not _TAKES_NO_CHAT.search(name)), None)


def _unnamed_model(name: str, provider: Provider, command: _Command) -> str:
    if model := _USUAL_MODELS.get(provider.api):
        command.notes.append(f"The config names no model of {name}. If it does not serve {model}, name another.")
        return model
    return command.variable("MODEL", f"the name of a model that {name} serves")


def _request_to(provider: Provider, model: str, command: _Command) -> _Request:
    messages = [{"role": "user", "content": _PROMPT}]
    contents = {"contents": [{"role": "user", "parts": [{"text": _PROMPT}]}]}
    match provider.api:
        case "anthropic":
            body = {"model": model, "max_tokens": 100, "messages": messages}
            return _Request("v1/messages", body, {"anthropic-version": "2023-06-01"})
        case "gemini":
            return _Request(f"v1beta/models/{_in_path(model)}:generateContent", contents)
        case "bedrock":
            body = {"messages": [{"role": "user", "content": [{"text": _PROMPT}]}]}
            return _Request(f"model/{_in_path(model)}/converse", body)
        case "vertex":
            publishers = f"v1/{_vertex_place(provider, command)}publishers"
            if "claude" not in model:
                return _Request(f"{publishers}/google/models/{_in_path(model)}:generateContent", contents)
            body = {"anthropic_version": "vertex-2023-10-16", "max_tokens": 100, "messages": messages}
            return _Request(f"{publishers}/anthropic/models/{_in_path(model)}:rawPredict", body)
    root = "openai/v1" if provider.api == "azure" else "v1"
    return _Request(f"{root}/chat/completions", {"model": model, "messages": messages})


def _in_path(model: str) -> str:
    return quote(model, safe="@")


def _vertex_place(provider: Provider, command: _Command) -> str:
    """With a credential of its own, the gateway puts in its own project."""
    if provider.has_credential:
        return ""
    project = provider.project or command.variable("GOOGLE_CLOUD_PROJECT", "your project's id")
    return f"projects/{project}/locations/{provider.location or clouds.GLOBAL}/"


def _callers_credential(name: str, provider: Provider, path: str, command: _Command) -> dict[str, str]:
    if provider.api == "vertex":
        token = command.variable("VERTEX_TOKEN", "the output of `gcloud auth print-access-token`")
        return {"authorization": f"Bearer {token}"}
    api = APIS[provider.api]
    variable = re.sub(r"\W|^(?=\d)", "_", f"{name.upper()}_API_KEY", flags=re.ASCII)
    key = command.variable(variable, f"your own key for {name}{', if it needs one' if api.self_hosted else ''}")
    return api.other_credential(key) or api.credential(key, path)
