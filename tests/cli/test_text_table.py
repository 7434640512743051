import io

import pytest
from rich.console import Console

from swarmgate.cli.output import table_of

ROW = {"Gate": "practice/big", "Waiting (c/s/t)": "45 (0/45/0)", "Advice": "step-down", "Held by": "concurrency"}


class Terminal(io.StringIO):
    def isatty(self):
        return True


def printed(stream, width):
    Console(file=stream, width=width, color_system=None).print(table_of([ROW]))
    return stream.getvalue()


@pytest.mark.parametrize(("width", "parts"), [(30, 3), (45, 2), (55, 2), (56, 1)])
def test_a_narrow_terminal_gets_more_tables_and_no_broken_cell(width, parts):
    text = printed(Terminal(), width)
    assert [each for each in [*ROW, *ROW.values()] if each not in text] == []
    assert text.count("practice/big") == parts
    assert max(map(len, text.splitlines())) <= width


def test_a_pipe_gets_one_table():
    assert printed(io.StringIO(), 45).count("Gate") == 1
