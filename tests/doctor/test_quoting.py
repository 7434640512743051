import pytest

from swarmgate import config
from swarmgate.doctor.quoting import Quoter

SETTINGS = {
    "store": "redis://:p%40ss@127.0.0.1",
    "providers": {"openai": {"api_key": ["sk-proj-abcdefghijklmnop", "k"], "base_url": "http://a/tenant-secret-path"}},
}


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("Bad key 'sk-proj-abcdefghijklmnop'", "Bad key '[hidden]'"),
        ("Bad key sk-proj-abcdefgh, cut short", "Bad key [hidden], cut short"),
        ("Bad key sk-pr*********mnop", "Bad key [hidden]"),
        ("The key k is unknown", "The key [hidden] is unknown"),
        ("Neither p@ss nor p%40ss", "Neither [hidden] nor [hidden]"),
        ("No route tenant-secret-path", "No route [hidden]"),
        ("Token eyJhbGciOiJSUzI1NiIsInR5cCI6IkpXVCJ9.x expired", "Token [hidden] expired"),
        ("No claude-sonnet-4-5-20250929 here", "No claude-sonnet-4-5-20250929 here"),
        ("\x1b[2Jgone\r\n  ok \u202e", "[2Jgone ok"),
        ("a " * 117 + "sk-proj-abcdefghijklmnop", "a " * 117 + "[hidde..."),
    ],
)
def test_text_is_quoted_without_secrets_or_control_characters(said, shown):
    assert Quoter(config.from_mapping(SETTINGS)).quote(said) == shown
