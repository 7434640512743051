import asyncio
import sys

import yaml

from tests.support.processes import swarmgate
from tests.support.provider import TEXT

PROGRAM = """
import sys, anthropic, openai
from google import genai
hi = [{"role": "user", "content": "hi"}]
print(openai.OpenAI().chat.completions.create(model="m", messages=hi).choices[0].message.content)
print(anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages=hi).content[0].text)
client = genai.Client()
print(client.models.generate_content(model="m", contents="hi").text)
sys.exit(7)
"""


async def test_run_points_all_three_sdks_at_a_gateway_of_its_own(provider, tmp_path):
    urls = {"openai": f"{provider.url}/v1", "anthropic": provider.url, "gemini": provider.url}
    (tmp_path / "swarmgate.yaml").write_text(
        yaml.safe_dump({"providers": {name: {"base_url": url, "api_key": "k"} for name, url in urls.items()}})
    )
    ran = await asyncio.to_thread(
        swarmgate, "run", "--priority", "low", "--", sys.executable, "-c", PROGRAM, cwd=tmp_path
    )
    assert ran.returncode == 7, ran.stderr
    assert ran.stdout.splitlines() == [TEXT] * 3
    summary = [line.split()[:3] for line in ran.stderr.splitlines() if "/m " in line]
    assert summary == [[f"{name}/m", "trivial", "1"] for name in sorted(urls)]


async def test_run_without_a_config_keeps_the_base_url_that_the_program_had(provider, tmp_path, monkeypatch):
    for name, value in {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "mine"}.items():
        monkeypatch.setenv(name, value)
    ran = await asyncio.to_thread(
        swarmgate, "run", "--", sys.executable, "-c", "\n".join(PROGRAM.splitlines()[:5]), cwd=tmp_path
    )
    assert ran.stdout.strip() == TEXT
    assert provider.seen[0].headers["authorization"] == "Bearer mine"
    assert "openai/m" in ran.stderr
