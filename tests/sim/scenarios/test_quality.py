import pytest

from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios import quality
from tests.support.outside import public_data

HEADER = "subject,prompt_characters,small_is_right,big_is_right\n"


def test_stepping_first_what_loses_least_loses_a_quarter_less_than_stepping_blindly():
    questions = quality.read_questions(public_data("outcomes/outcomes.csv"))
    figures = quality.summary_of([virtual_time.run(quality.run(questions, seed, scores=True)) for seed in range(3)])
    assert figures["stepped"] == pytest.approx(0.5, abs=0.03)
    assert figures["of_blind_loss"] <= 0.75
    assert figures["interval_holds"] >= 2 / 3


def test_a_file_as_a_spreadsheet_saves_it_reads_the_same(tmp_path):
    path = tmp_path / "outcomes.csv"
    path.write_text(HEADER.upper() + 'law ,"1,200",FALSE,TRUE\n' * 3_001, "utf-8-sig", newline="\r\n")
    assert set(quality.read_questions(path)) == {("law", 1_200, 0, 1)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "header lacks subject"),
        (HEADER + "law,10,1\n", "line 2: expected 1"),
        (HEADER + "law,10,1,1\n", "3,000"),
        pytest.param(HEADER + "a," * 50_000, "100,000 characters", id="a long line"),
    ],
)
def test_a_mistaken_file_gets_its_cause(tmp_path, text, cause):
    (tmp_path / "outcomes.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        quality.read_questions(tmp_path / "outcomes.csv")
