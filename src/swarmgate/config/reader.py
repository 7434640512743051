"""Reads YAML by the schema, and collects every mistake with its line and key.

YAML's own guesses at types are not used: `no` is a fine name for an agent and `007` a fine key. Each
value is read as what the schema says it is.
"""

import difflib
import math
import os
import re
from collections.abc import Iterable
from typing import Any, TypeVar

import yaml
from msgspec import inspect
from yaml.constructor import SafeConstructor

T = TypeVar("T")

VALUES_MAX = 100_000  # aliases can make a small file stand for a huge one
_VARIABLE = re.compile(r"\$\{([^}]*)\}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,\s_']\d{3})+(\.\d+)?")
_POINT_OR_GROUP = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SHAPES: dict[type[yaml.Node], str] = {yaml.MappingNode: "keys with values", yaml.SequenceNode: "a list"}


class ConfigError(Exception):
    """The config has mistakes. Each names its key and its cause."""

    def __init__(self, mistakes: list[str]) -> None:
        super().__init__("\n".join(mistakes))
        self.mistakes = mistakes


class _Unreadable(Exception):
    pass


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


def suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    near = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {near[0]!r}?" if near else f"use one of: {', '.join(choices)}"


def _syntax_mistake(error: yaml.YAMLError) -> str:
    # The error's own text quotes the line, which may hold a key.
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return "the file is not UTF-8 text: save it as UTF-8"
    problem = error.problem or ""
    hint = "; indent with spaces, not tabs" if "\\t" in problem else ""
    if "but got '{'" in problem:
        hint = '; inside {...} or [...], put quotes around "${NAME}"'
    elif "alias" in f"{error.context} {problem}":
        hint = '; put quotes around a pattern that begins with *, as in "*-bot"'
    return f"line {error.problem_mark.line + 1}: not valid YAML: {problem}{hint}"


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
            return None
        try:
            return self._typed(node, _choose(kind, node), path)
        except _Unreadable as cause:
            self._note(node, path, str(cause))
            return None

    def _typed(self, node: yaml.Node, kind: inspect.Type, path: str) -> Any:
        if isinstance(kind, inspect.StructType):
            return self._section(node, kind, path)
        if isinstance(kind, inspect.DictType):
            return self._entries(node, kind.value_type, path)
        if isinstance(kind, inspect.ListType):
            if isinstance(node, yaml.MappingNode):
                raise _Unreadable("expected a list: begin each item with '- '")
            items = node.value if isinstance(node, yaml.SequenceNode) else [node]
            values = (self.value(item, kind.item_type, f"{path}[{index}]") for index, item in enumerate(items))
            return [value for value in values if value is not None]
        if not isinstance(node, yaml.ScalarNode):
            raise _Unreadable(f"expected a single value, not {_SHAPES[type(node)]}")
        return _scalar(_VARIABLE.sub(_from_environment, node.value), kind)

    def _entries(self, node: yaml.Node, kind: inspect.Type, path: str) -> dict[str, Any]:
        entries = {}
        for key, item in self._pairs(node, path):
            # `openai:` with nothing under it is an entry with all its defaults.
            if item.tag.endswith(":null") and isinstance(kind, inspect.StructType):
                item = yaml.MappingNode("tag:yaml.org,2002:map", [], item.start_mark, item.end_mark)
            if (value := self.value(item, kind, _join(path, key.value))) is not None:
                entries[key.value] = value
        return entries

    def _section(self, node: yaml.Node, kind: inspect.StructType, path: str) -> Any:
        fields = {field.encode_name: field for field in kind.fields}
        values, mistakes_before, seen = {}, len(self.mistakes), set()
        for key, item in self._pairs(node, path):
            name = key.value.strip().lower().replace("-", "_")
            if name not in fields:
                self._note(key, _join(path, key.value), f"unknown key; {suggestion(name, fields)}")
            elif name in seen:
                self._note(key, _join(path, name), "given twice")
            elif (value := self.value(item, fields[name].type, _join(path, name))) is not None:
                values[fields[name].name] = value
            seen.add(name)
        missing = [name for name, field in fields.items() if field.required and field.name not in values]
        if missing and len(self.mistakes) == mistakes_before:
            raise _Unreadable(f"needs {' and '.join(missing)}")
        return None if missing else kind.cls(**values)

    def _pairs(self, node: yaml.Node, path: str) -> list[tuple[yaml.Node, yaml.Node]]:
        if not isinstance(node, yaml.MappingNode):
            raise _Unreadable(f"expected keys with values, not {_SHAPES.get(type(node), 'a single value')}")
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise _Unreadable("a key must be a single word")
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


def _choose(kind: inspect.Type, node: yaml.Node) -> inspect.Type:
    if not isinstance(kind, inspect.UnionType):
        return kind
    options = [option for option in kind.types if not isinstance(option, inspect.NoneType)]
    fitting = (o for o in options if isinstance(o, inspect.StructType) == isinstance(node, yaml.MappingNode))
    return next(fitting, options[0])


def _from_environment(match: re.Match[str]) -> str:
    if not (value := os.environ.get(match[1], "").strip()):
        raise _Unreadable(f"the environment variable {match[1]} is not set")
    return value


def _scalar(text: str, kind: inspect.Type) -> object:
    word = text.strip().lower()
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        return _number(word, kind)
    if isinstance(kind, inspect.BoolType):
        if word not in _BOOLEANS:
            raise _Unreadable(f"expected true or false, not {text!r}")
        return _BOOLEANS[word]
    if isinstance(kind, inspect.LiteralType):
        if word not in kind.values:
            raise _Unreadable(f"{text!r} is not a choice here; {suggestion(word, map(str, kind.values))}")
        return word
    return text.strip()


def _number(text: str, kind: inspect.IntType | inspect.FloatType) -> float:
    whole = isinstance(kind, inspect.IntType)
    if _POINT_OR_GROUP.fullmatch(text) and (whole or text.endswith("000")):
        raise _Unreadable(f"{text} can be read two ways: write {text.replace('.', '')} or {float(text):g}")
    try:
        number = float(re.sub(r"[,\s_']", "", text) if _GROUPED.fullmatch(text) else text)
    except ValueError:
        hint = "; write decimals with a point" if re.fullmatch(r"\d+,\d+", text) else ""
        raise _Unreadable(f"expected a plain number, not {text!r}{hint}") from None
    if not math.isfinite(number) or abs(number) > 1e15 or (whole and not number.is_integer()):
        raise _Unreadable(f"expected a {'whole' if whole else 'finite'} number below 10^15, not {text!r}")
    if kind.gt is not None and number <= kind.gt:
        raise _Unreadable(f"must be more than {kind.gt}, not {text}")
    if kind.ge is not None and number < kind.ge:
        raise _Unreadable(f"must be at least {kind.ge}, not {text}")
    if kind.le is not None and number > kind.le:
        raise _Unreadable(f"must be at most {kind.le}, not {text}")
    return int(number) if whole else number
