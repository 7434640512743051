"""Help with the slips that people make in YAML's syntax, whatever the keys mean."""

from contextlib import suppress
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.resolver import Resolver

NO_BREAK_SPACE = "\u00a0"
NO_BREAK_SPACE_HINT = "there is a non-breaking space, which YAML takes for a letter"
# By a phrase in PyYAML's description of the error. The first that is found gives the hint.
_HINTS_BY_PHRASE = {
    "\\t": "use spaces, not tabs",
    "escape": "write a Windows path in single quotes",
    "but got '{'": 'inside {...} or [...], put quotes around "${NAME}"',
    "'`'": "remove the lines of backticks that were copied with it",
    "another document": "remove the line `---`, since a config is one document",
    "mapping values are not allowed": "check the indentation, and that a space follows each colon up to here",
    "alias": 'put quotes around a pattern that begins with *, as in "*-bot"',
}
_LARGE_FILE_BYTES = 100_000

Pair = tuple[yaml.Node, yaml.Node]  # a key and its value


class TooManyNodes(Exception):
    """A file has more nodes than its reader will take."""


def compose(source: bytes | str, nodes_max: int) -> yaml.Node | None:
    """The file's tree of nodes. Raises YAMLError, TooManyNodes or RecursionError.

    PyYAML's own parser takes seconds over thousands of keys, so a large file goes to libyaml where that is installed.
    One that libyaml refuses is read again, since `describe_error` knows only PyYAML's words.
    """
    if len(source) > _LARGE_FILE_BYTES and yaml.__with_libyaml__:
        with suppress(yaml.YAMLError):
            return _BoundedComposer(yaml.CSafeLoader(source), nodes_max).get_single_node()
    return _BoundedComposer(yaml.SafeLoader(source), nodes_max).get_single_node()


class _BoundedComposer(Composer, Resolver):
    """Builds the tree from a parser's events. libyaml's own code for that crashes on deep nesting."""

    def __init__(self, parser: Any, nodes_max: int) -> None:
        Composer.__init__(self)
        Resolver.__init__(self)
        self.check_event = parser.check_event
        self.peek_event = parser.peek_event
        self.get_event = parser.get_event
        self._nodes_left = nodes_max

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise TooManyNodes
        return super().compose_node(parent, index)


def describe_error(error: yaml.YAMLError) -> str:
    """Says what is wrong, and where. The error's own text is not used: it quotes the line, which may hold a secret."""
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return "the file is not UTF-8 text: save it as UTF-8"
    mark = error.problem_mark
    message = f"line {mark.line + 1}: not valid YAML: {error.problem}"
    lines = (mark.buffer or "").split("\n")
    # PyYAML may notice a slip only on the line after it.
    suspect_lines = "".join(lines[max(0, mark.line - 1) : mark.line + 1])
    description = f"{error.context} {error.problem}"
    if NO_BREAK_SPACE in suspect_lines or NO_BREAK_SPACE in description:
        return f"{message}; {NO_BREAK_SPACE_HINT}"
    for phrase, hint in _HINTS_BY_PHRASE.items():
        if phrase in description:
            return f"{message}; {hint}"
    return message


def with_numbers_rejoined(pairs: list[Pair]) -> list[Pair]:
    """Mends numbers that were split at a comma. In `{tpm: 600,000}`, YAML sees `tpm: 600` and a second key, `000`."""
    joined: list[Pair] = []
    for key, value in pairs:
        if joined and _continues_number(joined[-1], key, value):
            number_key, start = joined.pop()
            whole = yaml.ScalarNode(start.tag, f"{start.value},{key.value}", start.start_mark, key.end_mark)
            joined.append((number_key, whole))
        else:
            joined.append((key, value))
    return joined


def _continues_number(previous: Pair, key: yaml.Node, value: yaml.Node) -> bool:
    """Whether `key` is really more digits of the previous value: it has no value, and only a comma lies between."""
    _, previous_value = previous
    is_bare_digits = key.value[:1].isdigit() and value.value == ""
    if not is_bare_digits or not isinstance(previous_value, yaml.ScalarNode):
        return False
    return bool(key.start_mark.index == previous_value.end_mark.index + 1)
