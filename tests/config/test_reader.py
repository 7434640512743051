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
    assert variant != CLEAN
    assert config.parse(variant) == config.parse(CLEAN)


MODEL = "providers.openai.models.m"


@pytest.mark.parametrize(
    ("source", "key", "cause"),
    [
        (CLEAN.replace("tpm", "tmp"), f"line 5: {MODEL}.limits.tmp", "unknown key; did you mean 'tpm'?"),
        (
            CLEAN.replace("critical", "critcal"),
            "line 7: rules[0].priority",
            "'critcal' is not a choice here; did you mean 'critical'?",
        ),
        (CLEAN.replace("600000", "600.000"), f"line 5: {MODEL}.limits.tpm", "can be read two ways"),
        (CLEAN.replace("600000", "-1"), f"line 5: {MODEL}.limits.tpm", "must be at least 1"),
        (CLEAN.replace("600000", "lots"), f"line 5: {MODEL}.limits.tpm", "expected a plain number"),
        (CLEAN.replace("tpm", "rpm"), f"line 5: {MODEL}.limits.rpm", "given twice"),
        (CLEAN.replace("  openai", "  metrics"), "providers.metrics", "cannot be a URL prefix"),
        (CLEAN.replace('"security-*"', "\u201csecurity-*\u201d"), "line 7: rules[0].agent", "curly quotes"),
        (CLEAN.replace("      m:", "      m\u200b:"), "line 4: providers.openai.models", "invisible character U+200B"),
        (CLEAN.replace('"security-*"', ""), "line 7: rules[0].agent", "has no value"),
        (CLEAN.replace("security-*", "security-*, audit-*"), "line 7: rules[0].agent", "one pattern"),
        (CLEAN.replace("5000", "1.500"), f"line 5: {MODEL}.limits.rpm", "write 1500 or 1.5"),
        ("queue:\n\u00a0\u00a0max_tickets: 5", "line 2: \u00a0\u00a0max_tickets", "non-breaking space"),
        ('data_dir: "D:\\temp\\new"', "line 1: data_dir", "Windows path in single quotes"),
        ("providers: {openai: {api_key: $OPENAI_API_KEY}}", "line 1: providers.openai.api_key", "write ${NAME}"),
        (model("{price: {input: 1,250}}"), f"line 1: {MODEL}.price.input", "at most 999"),
        (model("{floors: {trivial: 0,05}}"), f"line 1: {MODEL}.floors.trivial", "decimals with a point"),
        (model("{floors: {standard: 0.5, trivial: 0.5}}"), f"{MODEL}.floors", "below 1"),
        (model("{fallbacks: [anthropic/x]}"), f"{MODEL}.fallbacks[0]", "another wire format"),
        (model("{fallbacks: [opnai/x]}"), f"{MODEL}.fallbacks[0]", "did you mean 'openai'?"),
        (
            model("{steps: {critical: [{when: {pressure: 0.5}, effort: low}]}}"),
            f"{MODEL}.steps.critical[0].when",
            "never steps down",
        ),
        (model("{steps: {trivial: [{when: {pressure: 0.5}}]}}"), f"{MODEL}.steps.trivial[0]", "changes nothing"),
        (
            "providers: {openai: {api_key: '${NO_SUCH_VARIABLE}'}}",
            "line 1: providers.openai.api_key",
            "the environment variable NO_SUCH_VARIABLE is not set",
        ),
        ("providers: {mine: {api: compatible}}", "providers.mine.base_url", "expected a URL"),
        (CLEAN.replace("rpm: ", "rpm:"), f"line 5: {MODEL}.limits", "put a space after the colon of 'rpm'"),
        ("model_list: [{model_name: smart}]", "line 1: model_list", "`swarmgate init --from`"),
        ("budgets: [{per: day}]", "budgets[0]", "needs a cap"),
        ("rules: [{agent: a}]", "rules[0]", "needs a priority"),
        ("budgets: [{usd: 1}]", "line 1: budgets[0]", "needs per"),
    ],
    ids=lambda value: "" if len(value) > 40 else None,
)
def test_a_mistake_is_named_with_its_key_and_cause(source, key, cause):
    first_mistake = mistakes(source).splitlines()[0]
    assert first_mistake.startswith(f"{key}: ")
    assert cause in first_mistake


@pytest.mark.parametrize(
    ("source", "place", "cause"),
    [
        (CLEAN.replace("  openai", "\topenai"), "line 2", "spaces, not tabs"),
        (CLEAN.replace('"security-*"', "*-bot"), "line 7", "put quotes"),
        ("queue:\n  max_tickets:\u00a05\n  max_megabytes: 1", "line 3", "non-breaking space"),
        ('data_dir: "C:\\Users"', "line 1", "Windows path in single quotes"),
        ("- a list", "line 1", "expected keys with values"),
        (CLEAN.replace("security", "sécurité").encode("cp1252"), "the file", "UTF-8"),
        ('store: "\\UFFFFFFFF"', "the file", "no character"),
        ('store: "\\U00110000"', "the file", "no character"),
        ("queue: " + "[" * 5000, "the file", "nested too deeply"),
        ("#" * (config.FILE_BYTES_MAX + 1), "the file", "larger than"),
    ],
    ids=lambda value: "" if len(value) > 40 else None,
)
def test_a_mistake_that_has_no_key_is_named_with_its_place_and_cause(source, place, cause):
    told = mistakes(source)
    assert told.startswith(place)
    assert cause in told


def test_an_empty_variable_is_not_said_to_be_unset(monkeypatch):
    monkeypatch.setenv("KEY", "")
    assert mistakes("providers: {openai: {api_key: '${KEY}'}}").endswith("the environment variable KEY is empty")


def test_a_missing_api_is_not_also_reported_as_another_wire_format():
    source = "providers: {mine: {base_url: 'http://127.0.0.1:1', models: {big: {fallbacks: [mine/small]}}}}"
    [mistake] = mistakes(source).splitlines()
    assert mistake.startswith("providers.mine.api: is needed")


@pytest.mark.parametrize("name", ["swarmgate.yml", "swarmgate.yaml.txt"])
def test_a_misnamed_config_is_not_passed_over_in_silence(tmp_path, monkeypatch, caplog, name):
    monkeypatch.chdir(tmp_path)
    misnamed = tmp_path / name
    misnamed.write_text(CLEAN)
    assert not config.load(None).rules
    assert f"{name} is not read under that name" in caplog.text
    assert config.load(misnamed).rules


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
    assert read.data_dir == "a\u3000b"
    assert read.tools["db"].headers == {"Accept": "text/html, */*"}


def test_values_are_read_as_the_schema_says_and_from_the_environment(monkeypatch):
    monkeypatch.setenv("RATE", "60")
    text = "providers: {openai: {api_key: 007, models: {no: {limits: {rpm: '${RATE}'}}}}}"
    read = config.parse(text).providers["openai"]
    assert read.api_key == "007"
    assert read.models["no"].limits.rpm == 60


def test_no_config_fronts_the_three_hosted_providers():
    assert {name: provider.api_key for name, provider in config.parse("").providers.items()} == dict.fromkeys(
        ["openai", "anthropic", "gemini"]
    )
