"""Runs `swarmgate init --from` in the current folder."""

from dataclasses import dataclass
from pathlib import Path

import yaml
from typer.testing import CliRunner

from swarmgate.cli import build_app

SOURCE = Path("litellm.yaml")
WRITTEN = Path("swarmgate.yaml")


@dataclass
class Converted:
    output: str  # On one line, so that where it wraps does not matter.
    text: str

    @property
    def settings(self):
        return yaml.safe_load(self.text)

    @property
    def providers(self):
        return self.settings["providers"]

    def model(self, name):
        provider, _, model = name.partition("/")
        return self.providers[provider]["models"][model]


def entry(name, model, info=None, **params):
    return {"model_name": name, "litellm_params": {"model": model, **params}, **({"model_info": info} if info else {})}


def run(source, *arguments):
    SOURCE.write_bytes(source if isinstance(source, bytes) else source.encode())
    return CliRunner().invoke(build_app(), ["init", "--from", str(SOURCE), *arguments], catch_exceptions=False)


def convert_text(source):
    result = run(source, "--force")
    assert result.exit_code == 0, result.output
    return Converted(" ".join(result.output.split()), WRITTEN.read_text())


def convert(*entries, **sections):
    return convert_text(yaml.safe_dump({"model_list": list(entries), **sections}, sort_keys=False))
