"""The `swarmgate` command as a real process."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from tests.support.outside import answers, free_port, started

SWARMGATE = [sys.executable, "-m", "swarmgate"]


def swarmgate(*arguments, **options):
    return subprocess.run([*SWARMGATE, *map(str, arguments)], capture_output=True, text=True, timeout=150, **options)


@contextmanager
def served(settings, *arguments, port=None, program=SWARMGATE, **options):
    """Gives the process, with its `url`, its `config` file and its `log` file."""
    with TemporaryDirectory() as folder, Path(folder, "log").open("wb") as log:
        config, port = Path(folder, "swarmgate.yaml"), port or free_port()
        config.write_text(yaml.safe_dump(settings))
        command, url = [*program, "serve", "--config", config, "--port", port, *arguments], f"http://127.0.0.1:{port}"
        with started(command, answers(f"{url}/healthz"), stderr=log, **options) as process:
            process.url, process.config, process.log = url, config, Path(log.name)
            yield process
