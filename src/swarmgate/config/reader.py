"""Reads YAML by the schema, and collects every mistake with its line and key.

YAML's own guesses at types are not used: `no` is a fine name for an agent and `007` a fine key. Each
value is read as what the schema says it is.
"""

import re
from typing import Any, TypeVar

import yaml
from msgspec import inspect
from yaml.constructor import SafeConstructor

from swarmgate.config.schema import When
from swarmgate.config.values import Unreadable, name, scalar, suggestion

T = TypeVar("T")

VALUES_MAX = 100_000  # aliases can make a small file stand for a huge one
_NO_BREAK_SPACE = "\u00a0"
_SYNTAX_HINTS = {
    _NO_BREAK_SPACE: "there is a non-breaking space, which YAML takes for a letter",
    "\\t": "use spaces, not tabs",
    "escape": "write a Windows path in single quotes",
    "but got '{'": 'inside {...} or [...], put quotes around "${NAME}"',
    "alias": 'put quotes around a pattern that begins with *, as in "*-bot"',
}
# Such a key is never quoted: in `{api_key:secret}` YAML takes it all for one.
_NO_VALUE = "has no value: put a space after each colon, and quotes around a value with a comma"
_PROSE = re.compile(r"classifier\.examples|.*\.(headers|labels)\.")
_COLLECTIONS = (inspect.StructType, inspect.DictType, inspect.ListType)
_SHAPES: dict[type[yaml.Node], str] = {yaml.MappingNode: "keys with values", yaml.SequenceNode: "a list"}


class ConfigError(Exception):
    """The config has mistakes. Each names its key and its cause."""

    def __init__(self, mistakes: list[str]) -> None:
        super().__init__("\n".join(mistakes))
        self.mistakes = mistakes


def read(source: bytes | str, schema: type[T]) -> tuple[T, list[str]]:
    """Whatever could be read, and the mistakes in the rest."""
    reader = _Reader()
    try:
        root = yaml.compose(source, Loader=yaml.SafeLoader)
        value = root and reader.value(root, inspect.type_info(schema), "")
    except yaml.YAMLError as error:
        raise ConfigError([_syntax_mistake(error)]) from None
    except RecursionError:
        raise ConfigError(["the file is nested too deeply"]) from None
    return value or schema(), reader.mistakes


def _syntax_mistake(error: yaml.YAMLError) -> str:
    # The error's own text quotes the line, which may hold a key.
    if not isinstance(error, yaml.MarkedYAMLError) or not (mark := error.problem_mark):
        return "the file is not UTF-8 text: save it as UTF-8"
    line = "".join((mark.buffer or "").split("\n")[max(0, mark.line - 1) : mark.line + 1])  # and the one before
    clues = f"{error.context} {error.problem} {_NO_BREAK_SPACE * (_NO_BREAK_SPACE in line)}"
    hint = next((f"; {hint}" for clue, hint in _SYNTAX_HINTS.items() if clue in clues), "")
    return f"line {mark.line + 1}: not valid YAML: {error.problem}{hint}"


class _Reader:
    def __init__(self) -> None:
        self.mistakes: list[str] = []
        self._values = 0

    def value(self, node: yaml.Node, kind: inspect.Type, path: str) -> Any:
        """None stands for a value that is empty or wrong."""
        self._values += 1
        if self._values > VALUES_MAX:
            raise ConfigError([f"the file holds more than {VALUES_MAX:,} values"])
        if node.tag.endswith(":null"):
            if node.value == "" and not _may_be_empty(kind):
                self._note(node, path, "has no value: give it one, or remove it")
            return None
        try:
            return self._typed(node, _choose(kind, node), path)
        except Unreadable as cause:
            self._note(node, path, str(cause))
            return None

    def _typed(self, node: yaml.Node, kind: inspect.Type, path: str) -> Any:
        if isinstance(kind, inspect.StructType):
            return self._section(node, kind, path)
        if isinstance(kind, inspect.DictType):
            return self._entries(node, kind.value_type, path)
        if isinstance(kind, inspect.ListType):
            if isinstance(node, yaml.MappingNode):
                raise Unreadable("expected a list: begin each item with '- '")
            items = node.value if isinstance(node, yaml.SequenceNode) else [node]
            values = (self.value(item, kind.item_type, f"{path}[{index}]") for index, item in enumerate(items))
            return [value for value in values if value is not None]
        if not isinstance(node, yaml.ScalarNode):
            raise Unreadable(f"expected a single value, not {_SHAPES[type(node)]}")
        return scalar(node.value, kind, is_prose=_PROSE.match(path) is not None)

    def _entries(self, node: yaml.Node, kind: inspect.Type, path: str) -> dict[str, Any]:
        entries = {}
        for key, item in self._pairs(node, path):
            # `openai:` with nothing under it is an entry with all its defaults.
            if item.tag.endswith(":null") and isinstance(kind, inspect.StructType):
                item = yaml.MappingNode("tag:yaml.org,2002:map", [], item.start_mark, item.end_mark)
            try:
                if item.value == "" and item.tag.endswith(":null"):
                    raise Unreadable(_NO_VALUE)
                if (value := self.value(item, kind, _join(path, word := name(key.value)))) is not None:
                    entries[word] = value
            except Unreadable as cause:
                self._note(key, path, f"an entry {cause}")
        return entries

    def _section(self, node: yaml.Node, kind: inspect.StructType, path: str) -> Any:
        fields = {field.encode_name: field for field in kind.fields}
        values, mistakes_before, seen = {}, len(self.mistakes), set()
        for key, item in self._pairs(node, path):
            word = key.value.strip(" ").lower().replace("-", "_")
            if word not in fields:
                hint = _SYNTAX_HINTS[_NO_BREAK_SPACE] if _NO_BREAK_SPACE in word else suggestion(word, fields)
                self._note(key, path if item.value == "" else _join(path, key.value), f"unknown key; {hint}")
            elif word in seen:
                self._note(key, _join(path, word), "given twice")
            elif (value := self.value(item, fields[word].type, _join(path, word))) is not None:
                values[fields[word].name] = value
            seen.add(word)
        missing = [word for word, field in fields.items() if field.required and field.name not in values]
        if missing and len(self.mistakes) == mistakes_before:
            raise Unreadable(f"needs {' and '.join(missing)}")
        return None if missing else kind.cls(**values)

    def _pairs(self, node: yaml.Node, path: str) -> list[tuple[yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode):
            raise Unreadable(f"expected keys with values, not {_SHAPES.get(type(node), 'a single value')}")
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise Unreadable("a key must be a single word")
        seen = set()
        own = _with_numbers_rejoined(node.value)
        for key, _ in own:
            if key.value in seen:
                self._note(key, _join(path, key.value), "given twice")
            seen.add(key.value)
        merged = yaml.MappingNode(node.tag, own)
        SafeConstructor().flatten_mapping(merged)
        return list({key.value: (key, item) for key, item in merged.value}.values())

    def _note(self, node: yaml.Node, path: str, cause: str) -> None:
        self.mistakes.append(f"line {node.start_mark.line + 1}: {path or 'the file'}: {cause}")


def _with_numbers_rejoined(pairs: list[tuple[yaml.Node, yaml.Node]]) -> list[tuple[yaml.Node, yaml.Node]]:
    """In `{tpm: 600,000}` YAML sees two keys, the second of them `000`."""
    joined: list[tuple[yaml.Node, yaml.Node]] = []
    for key, item in pairs:
        last_key, last = joined[-1] if joined else (key, None)
        is_bare_digits = key.value[:1].isdigit() and item.value == ""
        if is_bare_digits and isinstance(last, yaml.ScalarNode) and key.start_mark.index == last.end_mark.index + 1:
            joined[-1] = last_key, yaml.ScalarNode(last.tag, f"{last.value},{key.value}", last.start_mark, key.end_mark)
        else:
            joined.append((key, item))
    return joined


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _may_be_empty(kind: inspect.Type) -> bool:
    """A section whose lines are commented out is harmless. Left out, `when` or a rule's `agent` would match all."""
    first = kind.types[0] if isinstance(kind, inspect.UnionType) else None
    return isinstance(kind, _COLLECTIONS) or (isinstance(first, inspect.StructType) and first.cls is not When)


def _choose(kind: inspect.Type, node: yaml.Node) -> inspect.Type:
    if not isinstance(kind, inspect.UnionType):
        return kind
    options = [option for option in kind.types if not isinstance(option, inspect.NoneType)]
    fitting = (o for o in options if isinstance(o, inspect.StructType) == isinstance(node, yaml.MappingNode))
    return next(fitting, options[0])
