"""The docs' configs load, their snippets run, and their references are complete."""

import asyncio
import os
import re
import subprocess
import sys

import jsonschema
import pytest
import yaml

from swarmgate import config
from tests.support.outside import ROOT
from tests.support.running import until
from tests.surface.listing import surface

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(language, text):
    return re.findall(rf"```{language}[^\n]*\n(.*?)```", text, re.DOTALL)


CONFIGS = blocks("yaml", "".join(PAGES.values()))
CONFIGS += [path.read_text() for path in [ROOT / "deploy" / "gateway.yaml", *sorted(ROOT.glob("examples/*.yaml"))]]


@pytest.mark.parametrize("text", CONFIGS, ids=lambda _: "")
def test_a_config_loads_and_fits_the_schema(text, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, name)
    assert config.parse(text) != config.parse("")
    jsonschema.validate(yaml.safe_load(text), config.json_schema())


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
    assert ran.returncode == 0, ran.stderr
    assert printed in ran.stdout, ran.stderr


@pytest.mark.parametrize(
    ("page", "pattern"),
    [
        ("config.md", r"config .*?(\w+)$"),
        ("library.md", r"name (?:\w+\.)?([a-zA-Z]\w*)$"),
        ("library.md", r"argument [a-z_]+\((\w+)\)$"),
        ("commands.md", r"command .* (\S+)$"),
        ("commands.md", r"flag .* (--\S+)$"),
        ("http.md", r"route ([A-Z]+ \S+)$"),
        ("http.md", r"header of a (?:call|reply): (?:x-swarmgate-)?(\S+)$"),
        ("watching.md", r"metric swarmgate_(\w+?)(?:_bucket|_count|_sum)?$"),
    ],
)
def test_a_reference_names_all_of_its_part_of_the_surface(page, pattern):
    names = {found[1] for line in surface() if " = " not in line and (found := re.match(pattern, line))}
    assert names
    assert sorted(name for name in names if name not in PAGES[page]) == []


def test_every_link_leads_somewhere():
    links = [(page, *link) for page, text in PAGES.items() for link in re.findall(r"\]\(([^:#)]*)#?([^:)]*)\)", text)]
    assert links
    for page, path, anchor in links:
        target = (ROOT if page == "README.md" else ROOT / "docs") / (path or page)
        assert target.exists(), (page, path)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in anchors, (page, anchor)
