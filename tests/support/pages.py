"""Follows a page of the docs as its reader would, and compares what happens with what the page shows.

| A fenced block | Is |
|---|---|
| Whose first line is a comment with a file's name, as in `# swarmgate.yaml` | Saved as that file |
| `console` | Commands, which follow `$ `, each with its output. A line `...` stands for any lines |
| `text` | Something that the reader is shown elsewhere, which the test must fetch and `compare` |
| Any other | Passed over |

A test takes the page's commands and texts in order, and names each by its beginning. It fails if it leaves one out.
Only ports are changed. Output must be the same but for the padding of tables, and the figures that the test says vary.
Each of `varies` is a regular expression for such a figure. If it has a group, only that group may vary.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

import typer.main

from swarmgate.cli import build_app
from tests.support.outside import ROOT, free_port, listens, wait_for

# Figures that vary, for `varies`.
SECONDS = r"\d+\.\d+ s\b"
CLOCK = r"\d\d:\d\d:\d\d"
DATE = r"\d{4}-\d\d-\d\d"

_HANG_SECONDS = 150  # It only turns a hang into a failure.


@dataclass
class _File:
    name: str
    text: str


@dataclass
class _Shown:
    """A command and its output. For a `text` block, the command is the text itself."""

    command: str
    output: str


def _steps_of(page):
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if named := re.match(r"# ([\w-]+\.\w+)\n", block):
            yield _File(named[1], block)
        elif language == "console":
            for part in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                yield _Shown(*re.split(r"(?<!\\)\n", part, maxsplit=1))
        elif language == "text":
            yield _Shown(block, block)


def _masked(match):
    start, end = match.span(match.lastindex or 0)
    return f"{match.string[match.start() : start]}#{match.string[end : match.end()]}"


def _comparable(text, varies):
    text = re.sub("─+", "─", text)
    for pattern in varies:
        text = re.sub(pattern, _masked, text)
    return "".join(" ".join(line.split()) + "\n" for line in text.strip().splitlines())


def is_as_shown(output, shown, varies=()):
    lines = _comparable(shown, varies).splitlines(keepends=True)
    pattern = "".join(r"(?:.*\n)*" if line == "...\n" else re.escape(line) for line in lines)
    return re.fullmatch(pattern, _comparable(output, varies)) is not None


def _check(output, shown, varies):
    assert is_as_shown(output, shown, varies), f"The page shows:\n{shown}\nBut the reader gets:\n{output}"


def eventually(condition):
    """Waits until `condition()` gives something true, and returns that."""
    deadline = time.monotonic() + _HANG_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


class Terminal:
    """One command that is running, with all the processes that it starts."""

    def __init__(self, stack, line, shown, folder):
        self._shown = shown
        self._log = stack.enter_context(NamedTemporaryFile())  # noqa: SIM115
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1", "no_proxy": "127.0.0.1"}
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._log, "stderr": self._log}
        self.process = subprocess.Popen(
            ["bash", "-c", line], cwd=folder, env=environment, start_new_session=True, **streams
        )
        stack.callback(self.process.wait)
        stack.callback(self.signal, signal.SIGKILL)

    @property
    def output(self):
        return Path(self._log.name).read_text()

    def signal(self, number):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def finish(self, varies=()):
        """Waits for the command to succeed, checks its output, and gives that."""
        status = self.process.wait(_HANG_SECONDS)
        _check(self.output, self._shown, varies)
        assert status == 0, self.output
        return self.output


class Reader(ExitStack):
    """Works through the page `name` in `folder`. Each of `ports` is swapped for a free one."""

    def __init__(self, name, folder, ports):
        super().__init__()
        self._folder = folder
        self._exports = []
        free_ports = set()
        while len(free_ports) < len(ports):
            free_ports.add(free_port())
        self._ports = dict(zip(ports, free_ports, strict=True))
        self._steps = deque(_steps_of(self.swapped((ROOT / "docs" / name).read_text())))

    def __exit__(self, error_type, *details):
        super().__exit__(error_type, *details)
        assert error_type or not self._steps, f"The test stops before {self._steps[0]}"

    def swapped(self, text):
        return re.sub(r"\b\d{4,5}\b", lambda number: str(self._ports.get(int(number[0]), number[0])), text)

    def run(self, beginning, varies=(), *, tries=1):
        """Runs the next command, and gives its output. `tries` is for one that can be repeated, and may lose a race."""
        step = self._next(beginning)
        for _ in range(tries - 1):
            with suppress(AssertionError):
                return self._open(step).finish(varies)
        return self._open(step).finish(varies)

    def begin(self, beginning):
        """Starts the next command, which the test must later `finish`."""
        return self._open(self._next(beginning))

    def serve(self, beginning, port, varies=()):
        """Starts the next command, which is a server on the page's `port`. The page shows how its output begins."""
        step = self._next(beginning)
        terminal = self._open(step)
        wait_for(terminal.process, listens(self._ports[port]))
        eventually(lambda: terminal.output.count("\n") >= step.output.count("\n"))
        _check(terminal.output, f"{step.output}...", varies)
        return terminal

    def compare(self, beginning, text, varies=()):
        """Checks the next `text` block against what the test has fetched."""
        _check(text, self._next(beginning).output, varies)

    def _next(self, beginning):
        """On the way it saves files, and notes the variables that the reader exports."""
        while True:
            step = self._steps.popleft()
            if isinstance(step, _File):
                (self._folder / step.name).write_text(step.text)
            elif step.command.startswith("export "):
                self._exports.append(step.command)
            else:
                assert step.command.startswith(self.swapped(beginning)), step.command
                return step

    def _open(self, step):
        line = "\n".join([*self._exports, self._with_default_ports_swapped(step.command)])
        return Terminal(self, line, step.output, self._folder)

    def _with_default_ports_swapped(self, line):
        """Spells out each option of ours whose default has a port. One that the page states comes later, and wins."""
        name, *rest = line.split(" ")
        if name != "swarmgate":
            return line
        command = typer.main.get_command(build_app())
        words = [name]
        while hasattr(command, "commands"):
            words.append(rest.pop(0))
            command = command.commands[words[-1]]
        for option in command.params:
            if (value := self.swapped(str(option.default))) != str(option.default):
                words += [option.opts[0], shlex.quote(value)]
        return " ".join([*words, *rest])
