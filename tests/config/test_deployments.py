import pytest

from swarmgate import config
from swarmgate.config.deployments import members_of
from swarmgate.config.sites import sites_of

PATH = "providers.openai.models.m.deployments"
OTHERS = """
  east: {api: azure, base_url: "https://east.example", api_key: e, models: {loop: {deployments: [openai/m]}}}
  west: {api: azure, base_url: "https://west.example"}
  both: {api: openai, api_key: b, models: {m: {deployments: [east/m, {model: both/m, order: 2}]}}}
  claude: {api: anthropic, api_key: c}
"""


def pool(deployments):
    return f"providers:\n  openai: {{api_key: k, models: {{m: {{deployments: {deployments}}}}}}}{OTHERS}"


def sites(provider):
    return sites_of("p", config.parse(f"providers: {{p: {provider}}}").providers["p"])


@pytest.mark.parametrize(
    ("source", "key", "cause"),
    [
        (pool("[eastt/m]"), f"{PATH}[0]", "did you mean 'east'?"),
        (pool("[east]"), f"{PATH}[0]", "provider/model"),
        (pool("[east/m, openai/m, {model: east/m, order: 2}]"), PATH, "east/m is listed twice"),
        (pool("[east/m, both/m]"), PATH, "east/m is listed twice"),
        (pool("[openai/m, east/loop]"), PATH, "is circular: openai/m lists east/loop lists openai/m"),
        (pool("[openai/m, claude/m]"), f"{PATH}[1]", "another wire format"),
        (pool("[west/m]"), f"{PATH}[0]", "needs an api_key or `auth: cloud` of its own"),
        (
            "providers: {openai: {base_url: [http://a, http://b], models: {m: {deployments: [openai/m@a]}}}}",
            f"{PATH}[0]",
            "leave out the part from @",
        ),
        (
            "providers: {openai: {base_url: ['http://[a', b], models: {m: {deployments: [openai/n]}}}}",
            "providers.openai.base_url[0]",
            "expected a URL",
        ),
        (pool("['east/m*']"), f"{PATH}[0]", "name one model"),
        (pool("[{model: east/m, odrer: 2}]"), f"line 2: {PATH}[0].odrer", "order"),
        ("providers: {openai: {api_key: [sk-a, sk-b, sk-a]}}", "providers.openai.api_key[2]", "listed twice"),
        ("providers: {openai: {api_key: []}}", "providers.openai.api_key", "from 1 to"),
        ("providers: {openai: {base_url: [http://a/v1, http://a/v1/]}}", "providers.openai.base_url[1]", "twice"),
        ("providers: {openai: {base_url: [http://a, b]}}", "providers.openai.base_url[1]", "expected a URL"),
        ("providers: {openai: {api_key: [a, b], base_url: [http://a, http://b]}}", "providers.openai", "both URLs"),
    ],
    ids=lambda value: "" if len(value) > 40 else None,
)
def test_a_mistake_in_a_pool_is_named(source, key, cause):
    with pytest.raises(config.ConfigError) as raised:
        config.parse(source)
    assert any(line.startswith(f"{key}: ") and cause in line for line in str(raised.value).splitlines()), raised.value
    assert "sk-a" not in str(raised.value)


def test_a_nested_list_keeps_its_own_order_within_its_place():
    members = members_of(config.parse(pool("[{model: openai/m, order: 2}, both/m]")), "openai", "m")
    assert [each.name for each in sorted(members, key=lambda each: each.order)] == ["east/m", "both/m", "openai/m"]


def test_a_sites_name_reveals_no_secret_and_outlasts_an_edit_of_the_list():
    first, second = sites("{api: openai, api_key: [sk-first, sk-second]}")
    assert sites("{api: openai, api_key: [sk-second, sk-third]}")[0].name == second.name != first.name
    replicas = sites("{api: compatible, base_url: ['http://me:secret@a:1/v1', 'http://a:1/secret/v1']}")
    assert replicas[0].name == "p@a:1" != replicas[1].name
    assert not any("secret" in each.name or "sk-" in each.name for each in (first, second, *replicas))
