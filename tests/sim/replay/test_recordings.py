import pytest

from swarmgate.sim.replay import recordings

CLEAN = "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:17:03.5,4808,10\n2023-11-16 18:17:04,318,1200\n"


def read(tmp_path, content):
    path = tmp_path / "calls.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return recordings.read(path, "sim/big").calls


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("4808", "4.808E+03"),
        CLEAN.replace("18:17:04", "18:17:04 UTC").replace("2023-11-16 18:17:03.5", "1700158623500"),
        CLEAN.replace("\n", "\r\n") + ",,\r\n",
        "Calls of last week\n\n" + CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("03.5", "03,5").replace("4808", "4.808"),
        CLEAN.replace("4808", '"4,808"').replace("ContextTokens", " Input Tokens "),
        CLEAN.replace("2023-11-16 18:17:04", "11/16/2023 6:17:04 PM").replace("2023-11-16", "16.11.2023"),
    ],
)
def test_a_csv_as_spreadsheets_save_it_reads_like_a_clean_one(tmp_path, variant):
    assert variant != CLEAN
    assert read(tmp_path, variant) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (CLEAN.replace("2023-11-16", "01/02/2024"), "line 2: .* day or month first"),
        (CLEAN.replace("2023-11-16 18:", ""), "not a whole date and time"),
        (CLEAN.replace("318", "-1"), "line 3: input_tokens: '-1' is not a number of tokens"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("time,input\n1,2", "no header names output_tokens$"),
        (CLEAN.replace("1200", "1,200"), "line 3: .* more cells"),
        (CLEAN + "Total,5126,1210\n", "line 4: .* totals"),
        (CLEAN.replace("2023-11-16 18:17:04", "2032-11-16 18:17:04"), "span 3,288 days"),
        ('time,input,output,agent\n0,1,1,"a\n1,1,1,b\n', "line 2: .* close its quote"),
        ("time,input,output\n46095.75,1,1\n46095.875,1,1\n", "a spreadsheet's days"),
        ("time,input,output\n20260314,1,1\n", "two ways"),
        ("time,input,output\n1.76E+09,1,1\n", "lost its last digits"),
        ("time,input,output\n2026-03-14,1,1\n", "not a whole date and time"),
        ("x" * 100_000, "a line has"),
    ],
)
def test_an_unclear_csv_names_the_cause(tmp_path, content, told):
    with pytest.raises(ValueError, match=told):
        read(tmp_path, content)


def test_more_calls_than_the_limit_are_refused_before_any_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(recordings, "CALLS_MAX", 2)
    assert len(read(tmp_path, CLEAN)) == 2
    with pytest.raises(ValueError, match="more than 2 calls"):
        read(tmp_path, CLEAN + "not a row\n")
