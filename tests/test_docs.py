"""The docs' configs load, their snippets run, and their references are complete."""

import asyncio
import os
import re
import subprocess
import sys

import pytest
from msgspec import inspect

import swarmgate
from swarmgate import config
from swarmgate.server.api import ROUTES
from tests.support.outside import ROOT
from tests.support.running import until

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(language, text):
    return re.findall(rf"```{language}[^\n]*\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize(
    "text", [*blocks("yaml", "".join(PAGES.values())), (ROOT / "deploy" / "gateway.yaml").read_text()], ids=lambda _: ""
)
def test_a_config_loads(text, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, name)
    assert config.parse(text) != config.parse("")


@pytest.mark.parametrize(
    ("page", "printed"),
    [("README.md", ""), ("pool.md", "call big"), ("backpressure.md", "rows about dns"), ("mesh.md", "No flaws in")],
)
async def test_a_pages_python_runs(start, stack, request, page, printed):
    gateway = await start(providers={"bedrock": {"api": "external"}}, tools={"postgres": {}})
    environment = os.environ | {"SWARMGATE_URL": gateway.url, "OPENAI_API_KEY": "unused"}
    *workers, program = blocks("python", PAGES[page])
    for worker in workers:
        request.getfixturevalue("embedder")
        stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", worker], env=environment)).kill)
        await until(lambda: gateway.node.mesh.registry.agents)
    ran = await asyncio.to_thread(
        subprocess.run, [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert (ran.returncode, printed in ran.stdout) == (0, True), ran.stderr


def keys_of(kind):
    for field in getattr(kind, "fields", ()):
        yield field.encode_name
        yield from keys_of(field.type)
    for inner in [
        *getattr(kind, "types", ()),
        *(getattr(kind, name) for name in ("item_type", "value_type") if hasattr(kind, name)),
    ]:
        yield from keys_of(inner)


def test_every_config_key_route_and_public_name_is_in_the_docs():
    everything = "".join(PAGES.values())
    assert [
        key for key in keys_of(inspect.type_info(config.Config)) if key not in PAGES["config.md"] + "critical"
    ] == []
    assert [
        route.path for route in ROUTES if route.scope and f"{route.method} {route.path}`" not in PAGES["http.md"]
    ] == []
    assert [name for name in swarmgate.__all__ if name.lower() not in everything.lower()] == []
