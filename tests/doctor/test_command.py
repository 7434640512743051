import asyncio
import json

import yaml

from tests.support.processes import swarmgate
from tests.support.provider import error


async def test_a_failure_is_printed_with_its_remedy_and_sets_the_status(provider, tmp_path):
    provider.usually = error(401, message="\x1b[31m[bold]No such key: private-key[/bold]")
    local = {"api": "compatible", "base_url": f"{provider.url}/v1", "api_key": "private-key"}
    (tmp_path / "swarmgate.yaml").write_text(yaml.safe_dump({"providers": {"local": local}}))
    ran = await asyncio.to_thread(swarmgate, "doctor", cwd=tmp_path)
    assert ran.returncode == 1
    assert ran.stderr == ""
    assert "[31m[bold]No such key: [hidden][/bold]" in ran.stdout
    assert "\x1b" not in ran.stdout
    assert "Check that `api_key` is whole" in ran.stdout
    assert ran.stdout.endswith("ok: 1, unchecked: 0, warning: 1, failed: 1\n")


async def test_warnings_and_what_was_not_checked_are_no_failure(provider, tmp_path):
    local = {"api": "compatible", "base_url": f"{provider.url}/v1"}
    file = tmp_path / "other.yaml"
    file.write_text(yaml.safe_dump({"providers": {"local": local}, "tools": {"search": {"url": provider.url}}}))
    ran = await asyncio.to_thread(swarmgate, "doctor", "--config", file, "--json")
    assert ran.returncode == 0
    report = json.loads(ran.stdout)
    assert report["ok"] is True
    assert [each["verdict"] for each in report["findings"]] == ["ok", "warning", "ok", "unchecked"]


def test_a_mistake_in_the_config_is_a_finding_too(tmp_path):
    (tmp_path / "other.yaml").write_text("stor: redis://127.0.0.1\n")
    ran = swarmgate("doctor", "other.yaml", "--json", cwd=tmp_path)
    assert ran.returncode == 1
    [finding] = json.loads(ran.stdout)["findings"]
    assert finding["subject"] == "config"
    assert "did you mean 'store'?" in finding["message"]
