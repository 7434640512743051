"""`swarmgate init`."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from swarmgate.cli.output import fail, printable
from swarmgate.config import DEFAULT_FILE, ConfigError

_OWNER_ONLY = 0o600
_USUAL_MODE = 0o666  # The umask narrows it.


@dataclass(frozen=True)
class _HostedProvider:
    """What a first config says about one provider: where its key is, and which models to step between."""

    name: str
    key_variables: tuple[str, ...]
    large_model: str
    small_model: str

    def key_variable_in_use(self) -> str | None:
        """The first of its variables that is set in this environment."""
        return next((variable for variable in self.key_variables if os.environ.get(variable)), None)


_PROVIDERS = (
    _HostedProvider("openai", ("OPENAI_API_KEY",), "gpt-6.2-sol", "gpt-6-luna"),
    _HostedProvider("anthropic", ("ANTHROPIC_API_KEY",), "claude-sonnet-5-5", "claude-haiku-5-5"),
    _HostedProvider("gemini", ("GOOGLE_API_KEY", "GEMINI_API_KEY"), "gemini-4-neon", "gemini-3.5-flash-lite"),
)
_OPENING = """\
# Swarmgate's config. After a change, run `swarmgate check {file}`.
# A model that is not listed here passes too, and limits that are left out are learned.
providers:
"""
_MODEL = """\
      {large}:
        # limits: {{rpm: 5000, tpm: 600000}}
        steps:  # under pressure, less important calls think less; critical ones are never changed
          standard:
            - {{when: {{pressure: 0.5}}, effort: medium}}
            - {{when: {{pressure: 0.7}}, model: {small}, effort: medium}}
          trivial:
            - {{when: {{pressure: 0.3}}, model: {small}, effort: medium}}
            - {{when: {{pressure: 0.7}}, model: {small}, effort: low}}
"""
_CLOSING = """
# A priority for calls that declare none, by the name in their x-swarmgate-agent header:
# rules:
#   - {agent: "security-*", priority: critical}

# budgets:
#   - {priority: trivial, usd: 20, per: day}
"""


def init(
    file: Annotated[Path, typer.Argument()] = DEFAULT_FILE,
    force: Annotated[bool, typer.Option("--force", help="Write over a file that is there.")] = False,
    source: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Convert this config of a LiteLLM proxy.")
    ] = None,
) -> None:
    """Write a config with steps for the providers whose keys are in the environment, or convert LiteLLM's."""
    if source is not None:
        _convert_from_litellm(source, file, force=force)
        return
    providers_with_keys = [provider for provider in _PROVIDERS if provider.key_variable_in_use()]
    providers = providers_with_keys or _PROVIDERS
    text = _OPENING.format(file=file.name) + "".join(map(_provider_section, providers)) + _CLOSING
    _write(file, text, force=force, is_private=False)
    names = ", ".join(provider.name for provider in providers)
    print(f"Wrote {file} for {names}. Put your own models' names in it, then run `swarmgate serve`.")


def _convert_from_litellm(source: Path, file: Path, *, force: bool) -> None:
    from swarmgate.cli.litellm.conversion import convert
    from swarmgate.cli.litellm.files import Files
    from swarmgate.cli.litellm.summary import summary

    try:
        files = Files(source)
        conversion = convert(files.root)
    except ConfigError as error:
        fail("\n".join(map(printable, error.mistakes)))
    if files.holds(file):
        fail(f"{file} is part of the config that is being converted. Name another file to write.")
    _write(file, conversion.text, force=force, is_private=conversion.holds_secrets)
    privacy = " It may hold secrets, so only its owner can read it." if conversion.holds_secrets else ""
    report = f"Wrote {file} from {source}.{privacy}\n\n{summary(conversion, files.root)}"
    encoding = sys.stdout.encoding or "utf-8"  # The report quotes names, which the terminal may be unable to show.
    print(report.encode(encoding, "backslashreplace").decode(encoding))
    print("Then run `swarmgate serve`." if file == DEFAULT_FILE else f"Then run `swarmgate serve --config {file}`.")


def _write(file: Path, text: str, *, force: bool, is_private: bool) -> None:
    def opener(path: str, flags: int) -> int:
        return os.open(path, flags, _OWNER_ONLY if is_private else _USUAL_MODE)

    try:
        with open(file, "w" if force else "x", encoding="utf-8", opener=opener) as output:
            if is_private and file.is_file():  # A file that was already there has kept its mode.
                file.chmod(_OWNER_ONLY)
            output.write(text)
    except FileExistsError:
        fail(f"{file} is already there. Pass --force to write over it.")
    except OSError as error:
        fail(f"Cannot write {file}: {error.strerror}")


def _provider_section(provider: _HostedProvider) -> str:
    """The section names the variable that holds the key, so that the key itself is never written to the file."""
    if variable := provider.key_variable_in_use():
        key_line = f"api_key: ${{{variable}}}"
    else:
        key_line = f"# api_key: ${{{provider.key_variables[0]}}}  # left out, callers' own keys are passed on"
    models = _MODEL.format(large=provider.large_model, small=provider.small_model)
    return f"  {provider.name}:\n    {key_line}\n    models:\n{models}"
