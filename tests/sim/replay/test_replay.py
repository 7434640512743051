import json

import yaml

from swarmgate.sim.scenarios import pr_day
from tests.support.browser import browser_page
from tests.support.processes import swarmgate


async def test_configs_are_compared_in_a_table_and_on_a_page(tmp_path):
    rows = [f"{n / 10},8000,500,{('critical', 'trivial')[n % 2]},</script>{n % 2}" for n in range(300)]
    (tmp_path / "calls.csv").write_text("\n".join(["timestamp,input,output,priority,agent", *rows]))
    for name in ("plain", "steps"):
        (tmp_path / name).write_text(yaml.safe_dump(pr_day.settings(steps=name == "steps")))
    command = ("replay", "calls.csv", "--config", "plain", "--config", "steps")
    ran = swarmgate(*command, "--html", "page.html", "--json", cwd=tmp_path)
    plain, steps = json.loads(ran.stdout)["rows"].values()
    assert steps["trivial_wait_p95_seconds"] < 5
    assert plain["trivial_wait_p95_seconds"] > 100
    assert steps["dollars"] < 0.6 * plain["dollars"]
    assert list(json.loads(ran.stdout)["stepped"]["steps"]) == ["</script>1"]
    table = swarmgate(*command, cwd=tmp_path).stdout
    for name, figures in {"plain": plain, "steps": steps}.items():
        (row,) = (line.split() for line in table.splitlines() if line.startswith(name))
        assert f"{figures['dollars']:,.2f}" in row
    async with browser_page() as page:
        await page.goto((tmp_path / "page.html").as_uri())
        assert await page.locator("section").first.locator("td:first-child").all_inner_texts() == ["plain", "steps"]
        assert await page.locator("canvas").count() == 2
        assert page.errors == []


def test_calls_most_of_a_year_apart_are_replayed_and_an_unknown_price_is_named(tmp_path):
    piped = "timestamp,input_tokens,output_tokens\n0,1,1\n30000000,1,1\n"
    ran = swarmgate("replay", "/dev/stdin", "--model", "openai/unheard-of", cwd=tmp_path, input=piped)
    assert "2 calls" in ran.stdout
    assert "missing from the dollars: openai/unheard-of" in ran.stderr
