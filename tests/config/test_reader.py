import pytest

from swarmgate import config

CLEAN = """\
providers:
  openai:
    models:
      m:
        limits: {rpm: 5000, tpm: 600000}
rules:
  - {agent: "security-*", priority: critical}
"""


def mistakes(source):
    with pytest.raises(config.ConfigError) as raised:
        config.parse(source)
    return str(raised.value)


def model(text):
    return f"providers: {{openai: {{models: {{m: {text}}}}}, anthropic: {{}}}}"


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("600000", "600,000").replace("5000", "5,000"),
        CLEAN.replace("600000", '"600,000"'),
        CLEAN.replace("600000", "600_000"),
        CLEAN.replace("600000", "600 000"),
        CLEAN.replace("600000", "6e5"),
        CLEAN.replace("      m:", "      m\u00a0:") + "tools:\n",
        CLEAN.replace("critical", "Critical").replace("rpm", "RPM"),
        CLEAN.replace("{rpm: 5000, tpm: 600000}", "{<<: {rpm: 1, tpm: 600000}, rpm: 5000}"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(variant):
    assert config.parse(variant) == config.parse(CLEAN)


@pytest.mark.parametrize(
    ("source", "told"),
    [
        (CLEAN.replace("tpm", "tmp"), "line 5: providers.openai.models.m.limits.tmp: unknown key; did you mean 'tpm'?"),
        (
            CLEAN.replace("critical", "critcal"),
            "rules[0].priority: 'critcal' is not a choice here; did you mean 'critical'?",
        ),
        (CLEAN.replace("600000", "600.000"), "can be read two ways"),
        (CLEAN.replace("600000", "-1"), "tpm: must be at least 1"),
        (CLEAN.replace("600000", "lots"), "expected a plain number"),
        (CLEAN.replace("tpm", "rpm"), "rpm: given twice"),
        (CLEAN.replace("  openai", "\topenai"), "spaces, not tabs"),
        (CLEAN.replace("  openai", "  metrics"), "cannot be a URL prefix"),
        (CLEAN.replace('"security-*"', "*-bot"), "put quotes"),
        (CLEAN.replace("security", "sécurité").encode("cp1252"), "UTF-8"),
        (CLEAN.replace('"security-*"', "\u201csecurity-*\u201d"), "curly quotes"),
        (CLEAN.replace("      m:", "      m\u200b:"), "invisible character U+200B"),
        (CLEAN.replace('"security-*"', ""), "rules[0].agent: has no value"),
        (CLEAN.replace("security-*", "security-*, audit-*"), "one pattern"),
        (CLEAN.replace("5000", "1.500"), "write 1500 or 1.5"),
        ("queue:\n\u00a0\u00a0max_tickets: 5", "non-breaking space"),
        ("queue:\n  max_tickets:\u00a05\n  max_megabytes: 1", "non-breaking space"),
        ('data_dir: "D:\\temp\\new"', "Windows path in single quotes"),
        ('data_dir: "C:\\Users"', "Windows path in single quotes"),
        ("providers: {openai: {api_key: $OPENAI_API_KEY}}", "write ${NAME}"),
        (model("{price: {input: 1,250}}"), "at most 999"),
        (model("{floors: {trivial: 0,05}}"), "decimals with a point"),
        (model("{floors: {standard: 0.5, trivial: 0.5}}"), "below 1"),
        (model("{fallbacks: [anthropic/x]}"), "another wire format"),
        (model("{fallbacks: [opnai/x]}"), "did you mean 'openai'?"),
        (model("{steps: {critical: [{when: {pressure: 0.5}, effort: low}]}}"), "never steps down"),
        (model("{steps: {trivial: [{when: {pressure: 0.5}}]}}"), "changes nothing"),
        (
            "providers: {openai: {api_key: '${NO_SUCH_VARIABLE}'}}",
            "api_key: the environment variable NO_SUCH_VARIABLE is not set",
        ),
        ("providers: {mine: {api: compatible}}", "base_url: expected a URL"),
        ("budgets: [{per: day}]", "needs a cap"),
        ("rules: [{agent: a}]", "needs priority"),
        ("- a list", "expected keys with values"),
        ("queue: " + "[" * 5000, "nested too deeply"),
        ("#" * 1_000_001, "larger than"),
    ],
    ids=lambda value: "" if len(value) > 40 else None,
)
def test_a_mistake_is_named_with_its_key_and_cause(source, told):
    assert told in mistakes(source)


def test_every_mistake_is_reported_at_once():
    assert len(mistakes(CLEAN.replace("tpm", "tmp").replace("critical", "x") + "queu: {}").splitlines()) == 3


@pytest.mark.parametrize(
    "slip",
    [
        "providers: {openai: {api_key: sk-SECRET: oops}}",
        "providers: {openai: {api_key:sk-SECRET}}",
        "providers: {openai: {api_key: \u201csk-SECRET\u201d}}",
        "tools: {db: {headers: {Authorization:Bearer sk-SECRET}}}",
        "tools: {db: {headers: {X-Keys: sk-a,sk-SECRET}}}",
    ],
)
def test_no_mistake_quotes_a_key(slip):
    assert "SECRET" not in mistakes(slip)


def test_what_only_looks_like_a_slip_is_read():
    read = config.parse('data_dir: a\u3000b\ntools:\n  db:\n    prometheus:\n    headers: {Accept: "text/html, */*"}')
    assert (read.data_dir, read.tools["db"].headers) == ("a\u3000b", {"Accept": "text/html, */*"})


def test_values_are_read_as_the_schema_says_and_from_the_environment(monkeypatch):
    monkeypatch.setenv("RATE", "60")
    text = "providers: {openai: {api_key: 007, models: {no: {limits: {rpm: '${RATE}'}}}}}"
    read = config.parse(text).providers["openai"]
    assert (read.api_key, read.models["no"].limits.rpm) == ("007", 60)


def test_no_config_fronts_the_three_hosted_providers():
    assert {name: provider.api_key for name, provider in config.parse("").providers.items()} == dict.fromkeys(
        ["openai", "anthropic", "gemini"]
    )
