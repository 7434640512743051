"""The docs' configs load, their snippets run, and their references are complete."""

import asyncio
import os
import re
import subprocess
import sys
from functools import cache
from itertools import accumulate, pairwise, product, takewhile

import jsonschema
import pytest
import yaml

from swarmgate import config
from tests.support.outside import ROOT
from tests.support.running import until
from tests.surface.listing import surface

DOCS = ROOT / "docs"
PATHS = {path.name: path for path in sorted(ROOT.glob("*.md"))}
PATHS |= {path.relative_to(DOCS).as_posix(): path for path in sorted(DOCS.rglob("*.md"))}
PAGES = {name: path.read_text() for name, path in PATHS.items()}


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
    gateway = await start(providers={"inhouse": {"api": "external"}}, tools={"postgres": {}})
    environment = os.environ | {"SWARMGATE_URL": gateway.url, "OPENAI_API_KEY": "unused"}
    *workers, program = [block for block in blocks("python", PAGES[page]) if page != "mesh.md" or "embed(" not in block]
    for worker in workers:
        request.getfixturevalue("embedder")
        stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", worker], env=environment)).kill)
        await until(lambda: gateway.node.mesh.registry.agents)
    ran = await asyncio.to_thread(
        subprocess.run, [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    assert printed in ran.stdout, ran.stderr


def test_every_link_leads_somewhere():
    links = [(page, *link) for page, text in PAGES.items() for link in re.findall(r"\]\(([^:#)]*)#?([^:)]*)\)", text)]
    assert links
    for page, path, anchor in links:
        target = PATHS[page].parent / path if path else PATHS[page]
        assert target.exists(), (page, path)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in anchors, (page, anchor)


# Each reference page has a reader below. It lists what the page documents, in the words of `released.txt`, so that
# a name counts only where it stands as an entry of its own, under the section, command or function that it belongs to.


def code_in(text):
    """The text of each code span. A span may be wrapped over two lines, and in a table its `|` is escaped."""
    return [" ".join(span.split()).replace("\\|", "|") for span in re.findall(r"`([^`]+)`", text)]


def paragraphs(page):
    """A whole table counts as one paragraph. Examples are left out, since to use a name is not to document it."""
    without_examples = re.sub(r"```.*?```", "", page, flags=re.DOTALL)
    return re.split(r"\n\n+", without_examples.strip())


def cells_of(row):
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]]


def table_rows(text, first_heading):
    """The cells of each row, in every table whose first column has this heading."""
    for paragraph in paragraphs(text):
        if paragraph.startswith(f"| {first_heading} |"):
            _headings, _rule, *rows = paragraph.splitlines()
            yield from map(cells_of, rows)


def table_entries(text, first_heading):
    """What those tables have rows for: the names in their first column."""
    return [name for row in table_rows(text, first_heading) for name in code_in(row[0])]


def documented_config_keys(page):
    """A section that begins "Under `tools.*`" and has a row for `url` documents `tools.*.url`."""
    for section in page.split("\n## "):
        places = re.search(r"^Under .*", section, re.MULTILINE)
        prefixes = [f"{path}." for path in code_in(places[0])] if places else [""]
        for key in table_entries(section, "Key"):
            # The row for `limits.rpm` also documents `limits`, which holds nothing but such keys.
            for path in accumulate(key.split("."), lambda parent, child: f"{parent}.{child}"):
                yield from (f"config {prefix}{path}" for prefix in prefixes)


def documented_commands(page):
    """A flag and its choices count only in the synopsis of their own command."""
    for synopsis in table_entries(page, "Command"):
        words = list(takewhile(re.compile(r"[a-z][a-z-]*").fullmatch, synopsis.split()))
        yield from (f"command {command}" for command in accumulate(words, "{} {}".format))
        command = " ".join(words)
        for flag, choices in re.findall(r"(--[a-z][a-z-]*)(?: (\w+(?:\|\w+)+))?", synopsis):
            yield f"flag {command} {flag}"
            yield from (f"flag {command} {flag} {choice}" for choice in choices.split("|") if choice)


def documented_routes_and_headers(page):
    yield from (f"route {route}" for route in table_entries(page, "Route"))
    for place in ("a call", "a reply", "a tool's reply"):
        yield from (f"header of {place}: {name}" for name in table_entries(page, f"On {place}"))


def documented_metrics(page):
    for names, labels, meaning in table_rows(page, "Metric"):
        suffixes = ("_bucket", "_count", "_sum") if "histogram" in meaning else ("",)
        for name, suffix in product(code_in(names), suffixes):
            yield f"metric {name}{suffix}"
            yield from (f"metric {name}{suffix} {{{label}}}" for label in code_in(labels))


# The library's page gives these no signature, and says that they are like another function.
SAME_ARGUMENTS = {
    "delegate": "delegate_sync",
    "delegate_stream": "delegate_stream_sync",
    "fan_out": "fan_out_sync",
    "Worker.run": "Worker.serve",
}
NAME_OR_SIGNATURE = re.compile(r"(?:await |@)?(\w+)(?:\((.*)\))?")


def documented_library(page):
    """A member counts only in a paragraph or table that names its class, and an argument only in its own signature.

    A signature may leave arguments to a table that directly follows its paragraph, by ending in `...`.
    """
    for paragraph, following in pairwise([*paragraphs(page), ""]):
        mentions = [match.groups() for span in code_in(paragraph) if (match := NAME_OR_SIGNATURE.fullmatch(span))]
        classes = [name for name, _ in mentions if name[0].isupper()]
        for name, signature in mentions:
            arguments = re.findall(r"(?:^|, )(\w+)", signature or "")
            if signature and signature.endswith("..."):
                arguments += table_entries(following, "Argument")
            for full_name in (name, *(f"{owner}.{name}" for owner in classes)):
                yield f"name {full_name}"
                for function in {full_name, SAME_ARGUMENTS.get(full_name, full_name)}:
                    yield from (f"argument {function}({argument})" for argument in arguments)


# For each page: its reader, and the lines of the surface that it must document.
REFERENCES = {
    "config.md": (documented_config_keys, r"config \S+"),
    "commands.md": (documented_commands, r"command .*|flag .* --.*"),
    "http.md": (documented_routes_and_headers, r"route [A-Z]+ \S+|header of [^:]+: \S+"),
    # Every histogram's buckets have the label `le`.
    "watching.md": (documented_metrics, r"metric (?!.*\{le\}).*"),
    # Users are handed a Job, a Refused or an Update, so the page gives their members and not their constructors.
    "library.md": (documented_library, r"name (\w+\.)?[a-zA-Z]\w*|argument (?!Job\(|Refused\(|Update\()[\w.]+\(\w+\)"),
}


@cache
def surface_for(page):
    _reader, pattern = REFERENCES[page]
    return {line for line in surface() if re.fullmatch(pattern, line)}


def undocumented(page, text):
    reader, _pattern = REFERENCES[page]
    return sorted(surface_for(page) - set(reader(text)))


@pytest.mark.parametrize("page", REFERENCES)
def test_a_reference_names_all_of_its_part_of_the_surface(page):
    assert surface_for(page)
    assert undocumented(page, PAGES[page]) == []


@pytest.mark.parametrize(
    ("page", "entry", "word", "missed"),
    [
        ("config.md", r"(## A tool\n.*?)\| `url` [^\n]*\n", "url", "config tools.*.url"),
        ("config.md", r"(## A rule\n.*?)\| `key` [^\n]*\n", "key", "config rules[].key"),
        ("commands.md", r"(`swarmgate report [^`]*) \[--json\]", "--json", "flag swarmgate report --json"),
        ("commands.md", r"(--by [^`]*)\\\|key", "key", "flag swarmgate report --by key"),
        ("commands.md", r"()\| `swarmgate key [^\n]*\n", "key", "command swarmgate key"),
        ("http.md", r"()`GET /api/pressure`, ", "GET /api/pressure", "route GET /api/pressure"),
        ("http.md", r"()`retry-after`, ", "retry-after", "header of a reply: retry-after"),
        (
            "http.md",
            r"(On a tool's reply.*?)\| `x-swarmgate-pressure` [^\n]*\n",
            "x-swarmgate-pressure",
            "header of a tool's reply: x-swarmgate-pressure",
        ),
        ("watching.md", r"()\| `swarmgate_agents` [^\n]*\n", "agents", "metric swarmgate_agents"),
        ("watching.md", r"(_gate_down` \| `kind`), `gate`", "gate", "metric swarmgate_gate_down {gate}"),
        ("library.md", r'(`embed\([^`]*), agent=""', "agent", "argument embed(agent)"),
        ("library.md", r"(\| Argument \|.*?)\| `agent` [^\n]*\n", "agent", "argument task(agent)"),
    ],
    ids=lambda value: value if value.endswith(".md") else "",
)
def test_an_entry_that_is_removed_is_missed_though_its_word_is_still_on_the_page(page, entry, word, missed):
    """In the pattern `entry`, the group finds the place and is kept. What follows it is removed."""
    shortened, removals = re.subn(entry, r"\1", PAGES[page], count=1, flags=re.DOTALL)
    assert removals == 1
    assert word in shortened
    assert undocumented(page, shortened) == [missed]
