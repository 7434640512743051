import json

import pytest
import yaml

from swarmgate.sim import pr_day, recordings
from tests.support.browser import browser_page
from tests.support.processes import swarmgate

CLEAN = "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:17:03.5,4808,10\n2023-11-16 18:17:04,318,1200\n"


def read(tmp_path, content):
    (path := tmp_path / "calls.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return recordings.read(path, "sim/big")


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("4808", "4.808E+03"),
        CLEAN.replace("\n", "\r\n") + ",,\r\n",
        "Calls of last week\n\n" + CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("03.5", "03,5").replace("4808", "4.808"),
        CLEAN.replace("4808", '"4,808"').replace("ContextTokens", " Input Tokens "),
        CLEAN.replace("2023-11-16 18:17:04", "11/16/2023 6:17:04 PM").replace("2023-11-16", "16.11.2023"),
    ],
)
def test_a_csv_as_spreadsheets_save_it_reads_like_a_clean_one(tmp_path, variant):
    assert read(tmp_path, variant) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (CLEAN.replace("2023-11-16", "01/02/2024"), "line 2: .* day or month first"),
        (CLEAN.replace("2023-11-16 18:", ""), "not a whole date and time"),
        (CLEAN.replace("318", "-1"), "line 3: '-1' is not a number of tokens"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("a,b\n1,2", "no header"),
    ],
)
def test_an_unclear_csv_names_the_cause(tmp_path, content, told):
    with pytest.raises(ValueError, match=told):
        read(tmp_path, content)


async def test_configs_are_compared_in_a_table_and_on_a_page(tmp_path):
    rows = [f"{n / 10},8000,500,{('critical', 'trivial')[n % 2]},</script>{n % 2}" for n in range(300)]
    (tmp_path / "calls.csv").write_text("\n".join(["seconds,input,output,priority,agent", *rows]))
    for name in ("plain", "steps"):
        (tmp_path / name).write_text(yaml.safe_dump(pr_day.settings(steps=name == "steps")))
    ran = swarmgate(
        "replay", "calls.csv", "--config", "plain", "--config", "steps", "--html", "page.html", "--json", cwd=tmp_path
    )
    plain, steps = json.loads(ran.stdout)["rows"].values()
    assert steps["trivial_wait_p95_seconds"] < 5 < 100 < plain["trivial_wait_p95_seconds"]
    assert (steps["dollars"] < 0.6 * plain["dollars"], list(json.loads(ran.stdout)["stepped"]["steps"])) == (
        True,
        ["</script>1"],
    )
    async with browser_page() as page:
        await page.goto((tmp_path / "page.html").as_uri())
        assert (await page.locator("canvas").count(), page.errors) == (2, [])
