import pytest

from swarmgate import config
from swarmgate.config import clouds


def provider(name, settings):
    return config.parse(f"providers: {{{name}: {settings}}}").providers[name]


@pytest.mark.parametrize(
    ("name", "settings", "url"),
    [
        ("bedrock", "{region: EU-West-1}", "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("aws", "{api: Bedrock, region: us-east-1, auth: Cloud}", "https://bedrock-runtime.us-east-1.amazonaws.com"),
        ("vertex", "{}", "https://aiplatform.googleapis.com"),
        ("vertex", "{location: us-east5, project: p, auth: cloud}", "https://us-east5-aiplatform.googleapis.com"),
    ],
)
def test_a_clouds_url_follows_from_its_place(name, settings, url):
    assert provider(name, settings).base_url == url


def test_a_region_is_read_from_a_url_of_aws():
    mantle = provider("anthropic", "{base_url: 'https://bedrock-mantle.us-west-2.api.aws/anthropic', auth: cloud}")
    assert (mantle.region, clouds.cloud_of(mantle)) == ("us-west-2", "aws")
    assert provider("azure", "{base_url: 'https://bedrock-runtime.us-west-2.amazonaws.com/openai'}").region is None


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("bedrock", "{auth: cloud}", "region: is needed"),
        ("bedrock", "{region: 'evil.example/'}", "region: expected a name"),
        ("bedrock", "{region: us-east-1, auth: cloud, api_key: k}", "keep one"),
        ("bedrock", "{region: us-east-1, profile: p}", "needs `auth: cloud`"),
        ("vertex", "{auth: cloud}", "project: is needed"),
        ("vertex", "{project: 'a/../b'}", "project: expected"),
        ("vertex", "{region: us-east5}", "write `location`"),
        ("openai", "{auth: cloud}", "auth: is for"),
        ("openai", "{project: p}", "is for `api: vertex`"),
    ],
)
def test_a_mistake_about_a_cloud_is_named(name, settings, cause):
    with pytest.raises(config.ConfigError, match=cause):
        provider(name, settings)


def test_a_missing_library_is_named_with_the_extra_that_installs_it(monkeypatch):
    monkeypatch.setitem(clouds.LIBRARIES, "azure", ("not_installed.identity",))
    with pytest.raises(config.ConfigError, match=r"pip install 'swarmgate\[azure\]'"):
        provider("azure", "{base_url: 'https://a.example', auth: cloud}")
