"""`swarmgate init --from`: secrets, what is left out, and the files that it reads and writes."""

import stat
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from swarmgate.cli import build_app
from tests.cli.converting import SOURCE, WRITTEN, convert, convert_text, entry, run
from tests.support.processes import swarmgate


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mode_of(file):
    return stat.S_IMODE(file.stat().st_mode)


# What is left out, and secrets


def test_whatever_is_left_out_is_named_and_its_value_is_not_shown():
    converted = convert(
        entry("m", "openai/m", {"novel": "SECRET"}, weight=2, extra_headers={"SECRET": "SECRET"}) | {"odd": "SECRET"},
        entry("aws", "bedrock/claude", aws_secret_access_key="SECRET"),
        entry("gcp", "vertex_ai/gemini", vertex_credentials="SECRET"),
        entry("rare", "rarity/m", api_key="SECRET"),
        entry("query", "openai/m", api_base="https://host/v1?key=SECRET"),
        entry("stored", "openai/m", litellm_credential_name="in-the-database"),
        entry("painter", "openai/m", {"mode": "image_generation"}),
        credential_list=[{"credential_name": "unused", "credential_values": {"api_key": "SECRET"}}],
        environment_variables={"OPENAI_API_KEY": "SECRET"},
        general_settings={"database_url": "postgresql://u:SECRET@db"},
        invented={"anything": "SECRET"},
    )
    left_out = converted.output.partition("Not carried over:")[2]
    named = ["model_info.novel", ".weight", ".extra_headers", "model_list[].odd", ".credential_values", "invented"]
    named += ["environment_variables.OPENAI_API_KEY", "general_settings.database_url", ".vertex_credentials"]
    named += [".aws_secret_access_key"]
    named += [f"deployment of {name} is left out" for name in ("rare", "query", "stored", "painter")]
    assert [name for name in named if name not in left_out] == []
    assert "SECRET" not in converted.output + converted.text


def test_the_environment_is_never_read(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "SECRET")
    converted = convert(entry("a", "openai/a", api_key="os.environ/OPENAI_API_KEY"), entry("b", "openai/b"))
    assert converted.providers["openai"]["api_key"] == "${OPENAI_API_KEY}"
    assert "SECRET" not in converted.output + converted.text
    assert mode_of(WRITTEN) == mode_of(SOURCE)
    refused = run("model_list: [{model_name: a, litellm_params: {model: openai/a, rpm: '${OPENAI_API_KEY}'}}]")
    assert "expected a plain number" in refused.stderr
    assert "secret" not in refused.stderr.lower()


@pytest.mark.parametrize(
    ("params", "sections"),
    [
        ({"api_key": "SECRET"}, {}),
        ({"api_base": "https://me:SECRET@host/v1"}, {}),
        ({"api_base": "https://host/SECRET/v1"}, {}),
        ({}, {"general_settings": {"master_key": "SECRET"}}),
    ],
)
@pytest.mark.parametrize("is_there", [False, True])
def test_a_file_with_a_secret_is_for_its_owner_only(params, sections, is_there):
    if is_there:
        WRITTEN.write_text("old")
        WRITTEN.chmod(0o644)
    converted = convert(entry("m", "openai/m", **params), **sections)
    assert "SECRET" in converted.text
    assert "SECRET" not in converted.output
    assert mode_of(WRITTEN) == 0o600


@pytest.mark.parametrize("key", ["sk-${SECRET}x", "$SECRET", "%SECRET%"])
def test_a_key_that_swarmgate_would_take_for_a_variable_is_moved_to_one(key):
    converted = convert(entry("a", "openai/a", api_key=key), entry("b", "openai/b", api_key=key))
    assert list(converted.providers) == ["litellm", "openai"]
    assert converted.providers["openai"]["api_key"] == "${IMPORTED_API_KEY_1}"
    assert "Put the whole value in IMPORTED_API_KEY_1" in converted.output
    assert "SECRET" not in converted.output + converted.text


# Files

CLEAN = """\
model_list:
  - model_name: no
    litellm_params: {model: openai/a, api_key: 007, tpm: 600000}
"""
WITH_ANCHORS = """\
first: &first {api_key: 007, model: openai/b}
second: &second {<<: *first, api_key: other, tpm: 600000}
model_list: [{model_name: no, litellm_params: {<<: [*first, *second], model: openai/a}}]
"""


@pytest.mark.parametrize(
    "source",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("600000", "600,000"),
        CLEAN.replace("600000", "'600_000'"),
        CLEAN.replace("model_list", "Model_List").replace("tpm", "TPM").replace("openai/", "OpenAI/"),
        WITH_ANCHORS,
    ],
)
def test_a_file_as_people_save_it_gives_the_same_config(source):
    clean = convert_text(CLEAN)
    assert clean.providers["openai"] == {
        "api": "openai",
        "api_key": "007",
        "models": {"a": {"limits": {"tpm": 600000}}},
    }
    assert clean.model("litellm/no") == {"deployments": ["openai/a"]}
    assert convert_text(source).text == clean.text


def test_included_files_extend_lists_and_replace_sections():
    Path("more").mkdir()
    first = {"include": ["second.yaml", "../litellm.yaml"], "model_list": [entry("m", "openai/b", weight=1)]}
    second = {"model_list": [entry("m", "openai/c")], "general_settings": {"master_key": "os.environ/NEW"}}
    Path("more/first.yaml").write_text(yaml.safe_dump(first))
    Path("more/second.yaml").write_text(yaml.safe_dump(second))
    converted = convert(entry("m", "openai/a"), include=["more/first.yaml"], general_settings={"master_key": "old"})
    assert converted.model("litellm/m")["deployments"] == ["openai/a", "openai/b", "openai/c"]
    assert converted.settings["keys"][0]["key"] == "${NEW}"
    assert "weight (line 7 of more/first.yaml)" in converted.output
    assert "general_settings (line 7) It is given again later" in converted.output


def test_no_file_is_written_over_unasked_and_the_source_never():
    WRITTEN.write_text("mine")
    assert "is already there" in run(CLEAN).stderr
    assert WRITTEN.read_text() == "mine"
    assert "is part of the config that is being converted" in run(CLEAN, "./litellm.yaml", "--force").stderr
    assert SOURCE.read_text() == CLEAN


def doubling(template):
    return "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {template.replace('N', str(n))}\n" for n in range(60))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "has no model_list"),
        ("providers: {openai: {}}", "has no model_list"),
        ("- a", "expected keys with values, not a list"),
        ("model_list: {a: b}", "line 1: model_list: expected a list"),
        ("model_list: [{model_name: a}]", "needs litellm_params"),
        ("model_list: [{model_name: a, litellm_params: {model: rarity/a}}]", "none of its models"),
        (CLEAN.replace("600000", "lots"), "line 3: model_list[].litellm_params.tpm: expected a plain number"),
        (CLEAN.replace("600000", "600.000"), "can be read two ways"),
        (CLEAN.replace("api_key: 007", "api_key:SECRET"), "put a space after each colon"),
        (CLEAN.replace("api_key: 007", "api_base: SECRET"), "expected a URL"),
        (CLEAN.replace("007", "\u201cSECRET\u201d"), "curly quotes"),
        (CLEAN.replace("007", "os.environ/"), "expected a variable's name"),
        (CLEAN.replace("007", '"SECRET'), "not valid YAML"),
        (CLEAN.replace("007", r'"\UFFFFFFFF"'), "not valid YAML"),
        (CLEAN.replace("    ", "\t"), "use spaces, not tabs"),
        (CLEAN.replace("    ", "    \u00a0"), "non-breaking space"),
        (CLEAN + "include: [gone.yaml]", "there is no file gone.yaml"),
        (CLEAN + "router_settings: {fallbacks: [no]}", "expected a model with its fallbacks"),
        (CLEAN.encode() + b"# \xe9", "not UTF-8"),
        ("#" * 1_000_001, "larger than 1,000,000 bytes"),
        ("a: " + "[" * 100_000, "nested too deeply"),
        ("a: &a [*a]", "nested too deeply"),
        (doubling("[*aN, *aN]"), "more than 100,000 values"),
        (doubling("{<<: [*aN, *aN]}"), "more than 100,000 values"),
        (yaml.safe_dump({"model_list": [entry("m", f"openai/{n}") for n in range(257)]}), "more than 256 deployments"),
    ],
    ids=lambda value: value if len(value) < 40 and isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(source, cause):
    result = run(source)
    assert result.exit_code == 1
    assert cause in result.stderr
    assert "SECRET" not in result.output
    assert not WRITTEN.exists()


def test_a_source_that_is_missing_is_named():
    result = CliRunner().invoke(build_app(), ["init", "--from", "gone.yaml"])
    assert result.exit_code == 1
    assert result.stderr == "gone.yaml: No such file or directory\n"


def test_a_name_that_the_terminal_cannot_show_is_escaped(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    SOURCE.write_text(CLEAN + "mod\u00e8le: 1\n", encoding="utf-8")
    assert r"mod\xe8le (line 4)" in swarmgate("init", "--from", SOURCE).stdout
