import pytest

from swarmgate.semantic.words import parts_of, words_of


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("reviewHTTPHeaders, v22 a", ["review", "http", "header", "22"]),
        ("ÉCOLE e\u0301cole Straße", ["école", "école", "strasse"]),
        ("ПЕРЕВОД перевод", ["перевод", "перевод"]),
        ("हिन्दी अनुवाद", ["हिन्दी", "अनुवाद"]),
        ("用\uff33\uff31\uff2c查询天气。", ["用", "sql", "查询", "询天", "天气"]),
        ("แปล", ["แป", "ปล"]),
        ("🙂 \ud800", []),
    ],
)
def test_words_are_found_in_any_script(text, words):
    assert words_of(text) == words


def test_a_skills_name_keeps_its_vowel_signs():
    assert parts_of("हिन्दी_अनुवाद") == ["हिन्दी", "अनुवाद"]
