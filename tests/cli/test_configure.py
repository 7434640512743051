import json
import re
from importlib.metadata import version

import pytest

from swarmgate import config
from swarmgate.config import clouds
from swarmgate.config.deployments import UNLISTED, section_of
from tests.support.outside import ROOT
from tests.support.processes import swarmgate


@pytest.mark.parametrize(
    ("keys", "providers"),
    [(["ANTHROPIC_API_KEY", "GEMINI_API_KEY"], ["anthropic", "gemini"]), ([], ["openai", "anthropic", "gemini"])],
)
def test_init_writes_a_valid_config_for_the_keys_in_the_environment(tmp_path, monkeypatch, keys, providers):
    for key in keys:
        monkeypatch.setenv(key, "SECRET")
    assert swarmgate("init", cwd=tmp_path).returncode == 0
    again = swarmgate("init", cwd=tmp_path)
    assert again.returncode == 1
    assert "is already there" in again.stderr
    checked = swarmgate("check", "swarmgate.yaml", cwd=tmp_path)
    assert checked.stderr == ""
    assert checked.returncode == 0
    assert list(config.load(tmp_path / "swarmgate.yaml").providers) == providers
    assert "SECRET" not in (tmp_path / "swarmgate.yaml").read_text()


def test_init_offers_flex_to_trivial_work_wherever_there_is_one(tmp_path, monkeypatch):
    keys = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "AZURE_OPENAI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"]
    places = {"AZURE_OPENAI_ENDPOINT": "https://east.example", "AWS_REGION": "us-east-1", "GOOGLE_CLOUD_PROJECT": "p"}
    for name, value in (dict.fromkeys(keys, "k") | places | {"GOOGLE_GENAI_USE_VERTEXAI": "true"}).items():
        monkeypatch.setenv(name, value)
    swarmgate("init", cwd=tmp_path)
    file = tmp_path / "swarmgate.yaml"
    assert swarmgate("check", file).stderr == ""
    models = {name: model for name, each in config.load(file).providers.items() for model in each.models.values()}
    with_flex = [name for name, model in models.items() if model.steps.trivial[0].service_tier == "flex"]
    assert with_flex == ["openai", "gemini", "azure", "bedrock", "vertex"]
    assert models["openai"].price.tiers == {"flex": 0.5}
    assert models["gemini"].price is None  # The price list has its flex tier.
    assert "# default_price: " in file.read_text()


def test_the_patterns_of_init_cover_the_coding_agents_models_and_no_other_kind(tmp_path):
    large = {
        "openai": {"gpt-6.3-astra", "gpt-6.2-sol", "gpt-5.6-terra"},
        "anthropic": {"claude-opus-5-6", "claude-sonnet-4-6", "claude-sonnet-4-5-20250929"},
        "gemini": {"gemini-3.1-pro-preview-customtools", "gemini-3.1-pro-preview", "gemini-4-neon"},
    }
    others = {
        "openai": {"gpt-6-luna", "gpt-5.4-nano", "gpt-image-2.5-flare", "text-embedding-3-large", "gpt-6-astra-law"},
        "anthropic": {"claude-haiku-5-5"},
        "gemini": {"gemini-3.5-flash-lite", "gemini-3-pro-image-preview", "gemini-2.5-pro-tts", "gemini-embedding-2"},
    }
    swarmgate("init", cwd=tmp_path)
    providers = config.load(tmp_path / "swarmgate.yaml").providers
    for name, models in large.items():
        assert {model for model in models | others[name] if section_of(providers[name], model) != UNLISTED} == models


def test_check_names_mistakes_and_warns_of_a_step_that_can_do_nothing(tmp_path):
    file = tmp_path / "c.yaml"
    file.write_text("provders: {}")
    mistaken = swarmgate("check", file)
    assert mistaken.returncode == 1
    assert "did you mean 'providers'" in mistaken.stderr
    file.write_text("providers: {openai: {models: {mine: {steps: {trivial: [{effort: low}]}}}}}")
    warned = swarmgate("check", file)
    assert warned.returncode == 0
    assert "List the model's `efforts`" in warned.stderr


def test_classify_shows_the_verdict_and_the_nearest_examples(embedder, tmp_path):
    shown = json.loads(swarmgate("classify", "Attackers stole our database passwords", "--json", cwd=tmp_path).stdout)
    assert shown["priority"] == "critical"
    assert shown["nearest"][0]["priority"] == "critical"


def test_a_command_makes_a_new_key():
    first, second = (swarmgate("key", "ci").stdout.strip() for _ in range(2))
    assert first != second
    assert len(first) > 40


def test_check_warns_of_a_model_that_a_dollar_budget_would_refuse(tmp_path):
    models = "{gpt-6-luna: {}, my-own: {}, priced: {price: {input: 1}}}"
    file = tmp_path / "a.yaml"
    file.write_text(f"providers: {{openai: {{models: {models}}}}}\nbudgets: [{{usd: 1, per: day}}]")
    warning, about_default = swarmgate("check", file).stderr.splitlines()
    assert "models.my-own: has no known `price`" in warning
    assert "providers.openai: has no `default_price`" in about_default


def test_check_warns_of_limits_and_prices_that_do_not_reach_a_pools_deployments(tmp_path):
    pool = "{gpt-6-luna: {deployments: [local/qwen], limits: {rpm: 5}}}"
    local = "{api: compatible, base_url: 'http://127.0.0.1:9/v1'}"
    file = tmp_path / "a.yaml"
    file.write_text(f"providers: {{openai: {{models: {pool}}}, local: {local}}}\nbudgets: [{{usd: 1, per: day}}]")
    price, _about_default, _about_local, limits = swarmgate("check", file).stderr.splitlines()
    assert "local/qwen has no known `price`" in price
    assert "gpt-6-luna.limits: has no effect" in limits


@pytest.mark.parametrize(
    ("key", "slip"),
    [("sk-a,sk-b", "has a comma"), ("Bearer sk-a", "begins with `Bearer`"), ("{{ sk-a }}", "looks like a template")],
)
def test_check_warns_of_a_slip_in_a_key_and_does_not_show_the_key(tmp_path, key, slip):
    file = tmp_path / "a.yaml"
    file.write_text(f"providers: {{openai: {{base_url: 'http://127.0.0.1:9/v1', api_key: '{key}'}}}}")
    (warning,) = swarmgate("check", "--config", file).stderr.splitlines()
    assert f"providers.openai.api_key: {slip}" in warning
    assert "sk-" not in warning


def test_the_command_says_its_version():
    assert swarmgate("--version").stdout == f"swarmgate {version('swarmgate')}\n"


def test_schema_prints_the_configs_or_the_apis():
    assert "providers" in json.loads(swarmgate("schema").stdout)["$defs"]["Config"]["properties"]
    assert "/api/status" in json.loads(swarmgate("schema", "api").stdout)["paths"]


def test_the_image_installs_every_extra():
    (extras,) = re.findall(r"pip install .*'\.\[(.+)\]'", (ROOT / "Dockerfile").read_text())
    assert set(extras.split(",")) == {*clouds.LIBRARIES, "postgres"}
