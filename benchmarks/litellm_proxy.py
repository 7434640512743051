"""The LiteLLM proxy, in an environment of its own, with nothing to call but loopback."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from tests.support.outside import ROOT, answers, free_port, started

VERSION = os.environ.get("LITELLM_VERSION", "1.108.22")
HOME = ROOT / ".servers" / f"litellm-{VERSION}"
KEY = "sk-benchmark-0123456789abcdef0123456789abcdef"
NO_RETRIES_OR_COOLDOWNS = {"num_retries": 0, "disable_cooldowns": True}
_DOWNLOADS = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
_OFFLINE = {
    **{f"LITELLM_LOCAL_{name}": "True" for name in _DOWNLOADS},
    "LITELLM_MODE": "PRODUCTION",  # or it reads any .env that it finds
    "LITELLM_LOG": "ERROR",
    # Should it try another host all the same, it meets a closed port.
    **dict.fromkeys(("https_proxy", "http_proxy"), "http://127.0.0.1:9"),
    "no_proxy": "127.0.0.1",
}


def install():
    if not (HOME / "bin" / "litellm").exists():
        uv = Path(sys.executable).with_name("uv")
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, HOME], check=True)
        wanted = ["--python", HOME / "bin" / "python", "--compile-bytecode", f"litellm[proxy]=={VERSION}"]
        subprocess.run([uv, "pip", "install", "--quiet", *wanted], check=True)


def group(name, model, base_url, **parameters):
    """A model group with one deployment, on an OpenAI-compatible server."""
    deployment = {"model": f"openai/{model}", "api_base": base_url, "api_key": "sk-stored", **parameters}
    return {"model_name": name, "litellm_params": deployment}


@contextmanager
def litellm_proxy(groups, fallbacks=(), router_settings=NO_RETRIES_OR_COOLDOWNS):
    """One worker, with no database or callbacks. Gives the process, with its `url`."""
    settings = {
        "model_list": groups,
        "router_settings": {**router_settings, "fallbacks": list(fallbacks)},
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": KEY},
    }
    with TemporaryDirectory() as folder:
        config, port = Path(folder, "config.yaml"), free_port()
        config.write_text(yaml.safe_dump(settings))
        command = [HOME / "bin" / "litellm", "--config", config, "--host", "127.0.0.1", "--port", port]
        url, environment = f"http://127.0.0.1:{port}", {"PATH": os.environ["PATH"], "HOME": folder, **_OFFLINE}
        ready = answers(f"{url}/health/liveliness")
        with started(command, ready, env=environment, cwd=folder) as process:
            process.url = url
            yield process
