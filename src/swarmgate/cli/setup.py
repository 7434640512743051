"""`swarmgate init`, `check`, `schema`, `key` and `classify`: for writing a config."""

import json
import os
import re
import secrets
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import asdict

from swarmgate.cli.output import AsJson, ConfigFile, console, fail, load_config, print_json, table
from swarmgate.config import DEFAULT_FILE, Config, json_schema
from swarmgate.config.checks import split_target
from swarmgate.config.schema import Step
from swarmgate.core.priority import LABELS

# For each provider: the variables that may hold its key, its large model, and its small one.
_PROVIDERS = {
    "openai": (("OPENAI_API_KEY",), "gpt-6.2-sol", "gpt-6-luna"),
    "anthropic": (("ANTHROPIC_API_KEY",), "claude-sonnet-5-5", "claude-haiku-5-5"),
    "gemini": (("GOOGLE_API_KEY", "GEMINI_API_KEY"), "gemini-4-neon", "gemini-3.5-flash-lite"),
}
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
) -> None:
    """Write a config with steps for the providers whose keys are in the environment."""
    keys = {name: next(filter(os.environ.get, variables), None) for name, (variables, _, _) in _PROVIDERS.items()}
    names = [name for name, variable in keys.items() if variable] or list(_PROVIDERS)
    text = _OPENING.format(file=file.name)
    for name in names:
        variables, large, small = _PROVIDERS[name]
        key_line = f"api_key: ${{{keys[name] or variables[0]}}}"
        if not keys[name]:
            key_line = f"# {key_line}  # left out, callers' own keys are passed on"
        text += f"  {name}:\n    {key_line}\n    models:\n" + _MODEL.format(large=large, small=small)
    try:
        with file.open("w" if force else "x", encoding="utf-8") as out:
            out.write(text + _CLOSING)
    except FileExistsError:
        fail(f"{file} is already there. Pass --force to write over it.")
    except OSError as error:
        fail(f"Cannot write {file}: {error.strerror}")
    print(f"Wrote {file} for {', '.join(names)}. Put your own models' names in it, then run `swarmgate serve`.")


def check(file: Annotated[Path, typer.Argument()] = DEFAULT_FILE) -> None:
    """Name the key and the cause of each mistake in a config."""
    config = load_config(file)
    for warning in (*_idle_steps(config), *_unpriced_models(config)):
        print(f"{file}: warning: {warning}", file=sys.stderr)
    print(f"{file} is valid.")


def _idle_steps(config: Config) -> Iterator[str]:
    from swarmgate.runtime.catalog import abilities, section_of

    for path, provider, name, step in _steps(config):
        owner, target = split_target(config, provider, step.model or name)
        able = abilities(target, section_of(config.providers[owner], target))
        if step.effort and not (able.efforts or able.known or "*" in target):
            cause = f"will not be sent, since nothing says that {target} takes it"
            yield f"{path}.effort: {cause}. List the model's `efforts`."


def _unpriced_models(config: Config) -> Iterator[str]:
    from swarmgate.dialects import apis, prices

    if all(budget.usd is None for budget in config.budgets):
        return
    for provider, section in config.providers.items():
        price_list = apis.APIS[section.api].price_list
        for name, model in section.models.items():
            if not (model.price or (price_list and ("*" in name or prices.published(price_list, name)[0]))):
                yield f"providers.{provider}.models.{name}: has no known `price`, so a budget in usd refuses its calls."


def _steps(config: Config) -> Iterator[tuple[str, str, str, Step]]:
    """Each with its key, its provider and its model."""
    for provider, section in config.providers.items():
        for name, model in section.models.items():
            for priority, steps in asdict(model.steps).items():
                path = f"providers.{provider}.models.{name}.steps.{priority}"
                yield from ((f"{path}[{index}]", provider, name, step) for index, step in enumerate(steps))


class Subject(StrEnum):
    CONFIG = "config"
    API = "api"


def schema(of: Annotated[Subject, typer.Argument(case_sensitive=False)] = Subject.CONFIG) -> None:
    """Print the config's JSON Schema, or the OpenAPI description of /api."""
    from swarmgate.server import routes as api
    from swarmgate.server.api import openapi

    print_json(json_schema() if of is Subject.CONFIG else openapi.describe(api.ROUTES))


def key(name: Annotated[str, typer.Argument()] = "my-team") -> None:
    """Make a new gateway key. It is printed, and stored nowhere."""
    variable = re.sub(r"\W", "_", name, flags=re.ASCII).upper() + "_KEY"
    print(f"sg-{secrets.token_urlsafe(32)}")
    entry = f'{{name: {json.dumps(name)}, key: "${{{variable}}}", scopes: [call]}}'
    print(f"Put it in the variable {variable}, and add to the config:\n\nkeys:\n  - {entry}", file=sys.stderr)


def classify(text: str, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Show the priority that the classifier gives a prompt, and the nearest examples."""
    from swarmgate.semantic.classifier import Classifier
    from swarmgate.semantic.embedder import Embedder, EmbedderUnavailable

    loaded = load_config(config)
    try:
        judgement = Classifier(Embedder(loaded.embedder.folder), loaded.classifier).judge(text)
    except EmbedderUnavailable as error:
        fail(str(error))
    scores = {label: round(score, 2) for label, score in zip(LABELS, judgement.scores, strict=True)}
    nearest = [
        {"likeness": round(alike, 2), "priority": str(example.priority), "text": example.text}
        for example, alike in judgement.nearest
    ]
    if as_json:
        print_json({"priority": str(judgement.priority), "scores": scores, "nearest": nearest})
    else:
        listed = ", ".join(f"{label} {score:.2f}" for label, score in scores.items())
        print(f"{judgement.priority!s}\nScores: {listed}\n")
        rows = [[str(cell) for cell in row.values()] for row in nearest]
        console().print(table(("Likeness", "Priority", "Nearest examples"), rows))
