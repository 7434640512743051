"""`swarmgate schema`, `key` and `classify`: small aids for writing a config."""

import json
import re
import sys
from enum import StrEnum
from typing import Annotated

import typer

from swarmgate.cli.options import AsJson, ConfigFile, load_config
from swarmgate.cli.output import console, fail, print_json, table
from swarmgate.config import json_schema
from swarmgate.config.key_values import new_secret, sha256_of
from swarmgate.core.priority import LABELS


class SchemaSubject(StrEnum):
    """What `swarmgate schema` can describe."""

    CONFIG = "config"
    API = "api"


def schema(of: Annotated[SchemaSubject, typer.Argument(case_sensitive=False)] = SchemaSubject.CONFIG) -> None:
    """Print the config's JSON Schema, or the OpenAPI description of /api."""
    from swarmgate.server import routes
    from swarmgate.server.api import openapi

    print_json(json_schema() if of is SchemaSubject.CONFIG else openapi.describe(routes.ROUTES))


def key(name: Annotated[str, typer.Argument()] = "my-team") -> None:
    """Make a new gateway key. It is printed, and stored nowhere."""
    variable = re.sub(r"\W", "_", name, flags=re.ASCII).upper() + "_KEY"
    secret = new_secret()
    # Only the key goes to standard output, so that a script can capture it.
    print(secret)
    entry = f'{{name: {json.dumps(name)}, key: "${{{variable}}}", scopes: [call]}}'
    print(f"Put it in the variable {variable}, and add to the config:\n\nkeys:\n  - {entry}", file=sys.stderr)
    hashed_entry = f'{{name: {json.dumps(name)}, key_sha256: "{sha256_of(secret)}", scopes: [call]}}'
    print(f"\nOr add its hash, which needs no variable and so no restart:\n\n  - {hashed_entry}", file=sys.stderr)


def classify(text: str, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Show the priority that the classifier gives a prompt, and the nearest examples."""
    from swarmgate.semantic.classifier import Classifier
    from swarmgate.semantic.embedder import Embedder, EmbedderUnavailable

    settings = load_config(config)
    try:
        classifier = Classifier(Embedder(settings.embedder), settings.classifier)
        judgement = classifier.judge(text)
    except EmbedderUnavailable as error:
        fail(str(error))
    scores = {label: round(score, 2) for label, score in zip(LABELS, judgement.scores, strict=True)}
    nearest = [
        {"likeness": round(likeness, 2), "priority": str(example.priority), "text": example.text}
        for example, likeness in judgement.nearest
    ]
    if as_json:
        print_json({"priority": str(judgement.priority), "scores": scores, "nearest": nearest})
    else:
        score_list = ", ".join(f"{label} {score:.2f}" for label, score in scores.items())
        print(f"{judgement.priority!s}\nScores: {score_list}\n")
        rows = [[str(cell) for cell in row.values()] for row in nearest]
        console().print(table(("Likeness", "Priority", "Nearest examples"), rows))
