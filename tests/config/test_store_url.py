import pytest

from swarmgate import config
from swarmgate.config.store_url import SCHEMES, Login, parse_sentinel_url


def test_a_sentinel_url_gives_its_sentinels_its_service_and_both_logins():
    url = "rediss+sentinel://app:p%2F@ss@one,two:5000,[::1]:5001/main/2"
    parsed = parse_sentinel_url(f"{url}?sentinel_username=watch&sentinel_password=a+b%26c&ssl_ca_certs=/ca.pem")
    assert parsed.sentinels == [("one", 26379), ("two", 5000), ("::1", 5001)]
    assert parsed.service == "main"
    assert parsed.db == 2
    assert parsed.store_login == Login("app", "p/@ss")
    assert parsed.sentinel_login == Login("watch", "a+b&c")
    assert parsed.tls_files == {"ssl_ca_certs": "/ca.pem"}
    assert "a+b" not in repr(parsed)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_scheme_is_accepted(scheme):
    assert config.from_mapping({"store": f"{scheme}://host:1/0"}).store.startswith(scheme)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("valkey+sentinel://:secret@one,two", "expected /service-name"),
        ("valkey+sentinel://:secret@one/main/first", "with a number as db"),
        ("valkey+sentinel://:secret@one,,two/main", "sentinel 2 is not written as host or host:port"),
        ("valkey+sentinel://one, two/main", "sentinel 2 is not"),
        ("valkey+sentinel://one:0/main", "sentinel 1 is not"),
        ("valkey+sentinel://one:70000/main", "sentinel 1 is not"),
        ("valkey+sentinel://app:secret/secret@one/main", "%2F"),
        ("valkey+sentinel://app:1/secret@one", "expected /service-name"),
        ("valkey+sentinel://one/main?sentinel_password=secret#secret", "%23"),
        ("valkey+sentinel://one/main?sentinel_password=secret&secret", "is none of sentinel_username"),
        ("valkey+sentinel://one/main?sentinel_password=", "sentinel_password is empty"),
        ("valkey+sentinel://one/main?sentinel_username=watch", "needs sentinel_password"),
        ("valkey+sentinel://one/main?ssl_ca_certs=/ca.pem", "needs TLS"),
        ("http+sentinel://:secret@one/main", "valkeys+sentinel://"),
        ("valkey://:secret@one:1,two:2/main", "valkey+sentinel://"),
    ],
)
def test_a_mistake_is_named_without_the_password(url, complaint):
    with pytest.raises(config.ConfigError) as caught:
        config.from_mapping({"store": url})
    assert "store: " in str(caught.value)
    assert complaint in str(caught.value)
    assert "secret" not in str(caught.value)
