"""Money, shares, dates and lists, as people type them."""

import pytest

from swarmgate import config
from swarmgate.config.key_values import read_expiry

CLEAN = """\
providers:
  openai:
    api_key: [key-a, key-b]
    default_price: {input: 8, output: 40}
    models:
      sol:
        deployments: [openai/sol, local/sol]
        reserve: {critical: 0.007}
  local:
    api: compatible
    base_url: [http://a/v1, http://b/v1]
    api_key: unused
teams:
  search: {weight: 3, models: [openai/sol]}
budgets:
  - {model: "openai/s*", usd: 1500, per: month, warn_at: 0.8}
"""


def changed(clean, typed):
    assert clean in CLEAN
    return CLEAN.replace(clean, typed)


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("1500", "$1500"),
        ("1500", "$1,500.00"),
        ("1500", "1500 USD"),
        ("input: 8", "input: $8"),
        ("0.8", "80%"),
        ("0.007", "0.7 %"),
    ],
)
def test_a_unit_may_be_written(clean, typed):
    assert config.parse(changed(clean, typed)) == config.parse(CLEAN)


@pytest.mark.parametrize(
    ("clean", "typed", "mistake"),
    [
        ("1500", "\u20ac1500", "usd: expected a plain number"),
        ("1500", "$1.500", "usd: 1.500 can be read two ways"),
        ("1500", "80%", "usd: expected a plain number"),
        ("weight: 3", "weight: $3", "weight: expected a plain number"),
        ("0.8", "120%", "warn_at: must be at most 1"),
        ("0.8", "80", "write a share as 0.8 or 80%"),
        ("[key-a, key-b]", "SECRET, SECRET2", "openai.api_key: expected one key"),
        ("[key-a, key-b]", "SECRET,SECRET2", "openai.api_key: expected one key"),
        ("unused", "SECRET, SECRET2", "local.api_key: expected one key"),
        ("unused", "os.environ/KEY", "write ${NAME}"),
        ("unused", '"${KEY"', "write ${NAME}"),
        ("unused", "${KEY:-SECRET}", "takes no default"),
        ("[http://a/v1, http://b/v1]", "http://a/v1,http://b/v1", "base_url: expected one URL"),
        ("[http://a/v1, http://b/v1]", "\n      http://a/v1\n      http://b/v1", "base_url: expected one URL"),
        ("[openai/sol, local/sol]", "openai/sol, local/sol", "deployments[0]: expected one model"),
        ("[openai/sol]", "[openai]", "write openai/*"),
        ("openai/s*", "openai", "write openai/*"),
        ("openai/s*", "OpenAI/s*", "did you mean 'openai'?"),
        ("openai/s*", "opnai/s*", "did you mean 'openai'?"),
        ("openai/s*", "openai/a, openai/b", "give each a budget"),
        ("teams:", "---\nteams:", "remove the line `---`"),
        ("providers:", "```yaml\nproviders:", "backticks"),
        ("api: compatible", "api:compatible", "a space follows each colon"),
    ],
)
def test_what_would_be_misread_is_refused_with_its_cause(clean, typed, mistake):
    with pytest.raises(config.ConfigError) as raised:
        config.parse(changed(clean, typed))
    assert mistake in str(raised.value)
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    ("clean", "typed"),
    [("unused", "not needed"), ("unused", "a,b"), ("local/sol", "local/Sol 7B"), ("openai/s*", "meta-llama/*")],
)
def test_what_only_looks_like_a_slip_is_kept(clean, typed):
    assert typed in repr(config.parse(changed(clean, typed)))


@pytest.mark.parametrize("typed", ["2027-6-30", "2027/06/30", "20270630", "30 June 2027", "Jun 30th, 2027"])
def test_an_expiry_may_be_any_date_that_has_one_reading(typed):
    assert read_expiry(typed) == read_expiry("2027-06-30")


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("06/07/2027", "which number is the month"),
        ("2027-06-30 17:00 CET", "is not a date"),
        ("today", "is not a date"),
        ("2027" + " " * 100_000 + "x", "is not a date"),
    ],
    ids=lambda value: value[:30],
)
def test_an_expiry_that_is_unclear_is_refused(typed, cause):
    with pytest.raises(ValueError, match=cause):
        read_expiry(typed)
