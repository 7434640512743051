"""`swarmgate check`: a config's mistakes, and warnings about what is valid but will not work as it was meant to."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import asdict

from swarmgate.cli.options import load_config
from swarmgate.config import DEFAULT_FILE, Config, policies, schema
from swarmgate.config.checks import split_target
from swarmgate.config.deployments import UNLISTED, members_of
from swarmgate.config.schema import GateSettings, Model, Step
from swarmgate.config.sites import as_list
from swarmgate.store.ledger.database import address_in
from swarmgate.telemetry.modes import NOTHING_IS_ENFORCED

_SEPARATOR = re.compile(r"[,\s]")


def check(
    file: Annotated[Path, typer.Argument()] = DEFAULT_FILE,
    named_file: Annotated[Path | None, typer.Option("--config", metavar="FILE", help="The same as FILE.")] = None,
) -> None:
    """Name the key and the cause of each mistake in a config."""
    from swarmgate.runtime.price_warnings import warnings_about_prices

    file = named_file or file
    config = load_config(file)
    checks = (
        _warnings_about_efforts,
        warnings_about_prices,
        _warnings_about_values,
        _warnings_about_pools,
        _warnings_about_quality,
    )
    for warning in (warning for warnings_about in checks for warning in warnings_about(config)):
        print(f"{file}: warning: {warning}", file=sys.stderr)
    model_note = _check_embedder(file, config)
    print(f"{file} is valid.")
    if model_note:
        print(model_note)
    if config.ledger.url:
        print(f"The ledger is in PostgreSQL, at {address_in(config)}. This check does not connect to it.")
    else:
        print(f"The ledger is in SQLite, at {address_in(config)}.")
    if not config.enforces:
        print(NOTHING_IS_ENFORCED)
    elif tried := config.unenforced_budgets:
        print(f"Counted, but not enforced: {', '.join(tried)}.")


def _check_embedder(file: Path, config: Config) -> str | None:
    """Load the model that the config names. Its failure is a warning, as the gateway may run on another machine."""
    from swarmgate.semantic.embedder import Embedder, EmbedderUnavailable
    from swarmgate.semantic.model_files import name_of

    if config.embedder == schema.Embedder():
        return None
    try:
        dimensions = Embedder(config.embedder, logs_failures=False).embed(["a text"]).shape[1]
    except EmbedderUnavailable as error:
        effect = "Tasks would be matched by their words alone"
        print(f"{file}: warning: embedder: {str(error).rstrip('.')}. {effect}.", file=sys.stderr)
        return None
    return f"The embedder is {name_of(config.embedder)}, with {dimensions:,} dimensions."


def _warnings_about_efforts(config: Config) -> Iterator[str]:
    """A step sends only what its model is known to accept, so an effort for an unknown model does nothing."""
    from swarmgate.runtime.listings import listing_of_pool

    for model_path, provider_name, model_name, model in _listed_models(config):
        for step_path, step in _steps(model_path, model):
            target_provider, target = split_target(config, provider_name, step.model or model_name)
            accepted = listing_of_pool(config, target_provider, target).abilities
            is_pattern = "*" in target
            if step.effort and not (accepted.efforts or accepted.known or is_pattern):
                cause = f"will not be sent, since nothing says that {target} takes it"
                yield f"{step_path}.effort: {cause}. List the model's `efforts`."


def _warnings_about_values(config: Config) -> Iterator[str]:
    for name, provider in config.providers.items():
        for key, values in (("api_key", provider.api_key or []), ("base_url", provider.base_url)):
            for value in as_list(values):
                if slip := _slip_in(value.strip()):
                    yield f"providers.{name}.{key}: {slip}"
                    break


def _slip_in(value: str) -> str | None:
    """The value may be a secret, so it is never quoted."""
    if value.lower().startswith("bearer "):
        return "begins with `Bearer`, which the gateway adds by itself. Write only the key."
    if value.startswith("{{"):
        return "looks like a template that was not filled in. To read an environment variable, write ${NAME}."
    if _SEPARATOR.search(value):
        return "has a comma or a space inside a value. Write several as [a, b]."
    return None


def _warnings_about_pools(config: Config) -> Iterator[str]:
    for path, provider_name, model_name, model in _listed_models(config):
        names = [member.name for member in members_of(config, provider_name, model_name)]
        if f"{provider_name}/{model_name}" in names or model.pool:
            continue
        for key in GateSettings.__struct_fields__:
            if getattr(model, key) != getattr(UNLISTED, key):
                yield f"{path}.{key}: has no effect. State it under each deployment, such as {names[0]}."


def _warnings_about_quality(config: Config) -> Iterator[str]:
    """A step with no `when` leaves no unstepped calls to compare with, but for those of the control."""
    for path, _, _, model in _listed_models(config):
        if model.quality is None or model.quality.max_loss is None:
            continue
        steps = list(_steps(path, model))
        if not steps:
            yield f"{path}.quality.max_loss: has no effect, since this model has no steps."
        for step_path, step in steps:
            is_critical = step_path.startswith(f"{path}.steps.critical")
            has_control = model.quality.control_share and not is_critical
            if step.when is None and not has_control and policies.step(step).name:
                cause = "it always applies and has no random control, so its loss is never learned"
                yield f"{step_path}: is not held by `max_loss`, since {cause}."


def _listed_models(config: Config) -> Iterator[tuple[str, str, str, Model]]:
    """For each model: its path in the config, its provider's name, its own name, and its section."""
    for provider_name, provider in config.providers.items():
        for model_name, model in provider.models.items():
            yield f"providers.{provider_name}.models.{model_name}", provider_name, model_name, model


def _steps(model_path: str, model: Model) -> Iterator[tuple[str, Step]]:
    """Each of a model's steps, after its path in the config."""
    for priority, steps in asdict(model.steps).items():
        for index, step in enumerate(steps):
            yield f"{model_path}.steps.{priority}[{index}]", step
