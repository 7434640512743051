"""Reads YAML by the schema, and collects every mistake with its line and key.

YAML's own guesses at types are not used: `no` is a fine name for an agent and `007` a fine key. Each
value is read as what the schema says it is.
"""

import re
from typing import Any, TypeVar

import yaml
from msgspec import inspect
from yaml.constructor import SafeConstructor

from swarmgate.config import yaml_syntax
from swarmgate.config.schema import Config, When
from swarmgate.config.values import UnreadableValue, read_name, read_scalar, suggestion

T = TypeVar("T")

# YAML's aliases can make a small file stand for a huge one. This has room for 10,000 keys that use every setting.
VALUES_MAX = 200_000
_TOO_MANY_VALUES = f"the file holds more than {VALUES_MAX:,} values"
# This message never quotes the entry's name, because in `{api_key:secret}` YAML takes the secret for part of it.
_ENTRY_HAS_NO_VALUE = "has no value: put a space after each colon, and quotes around a value with a comma"
# The values under these keys are free text, so they may hold what would be a slip in a name.
_FREE_TEXT_PATHS = re.compile(r"classifier\.examples|.*\.(headers|labels)\.")
_DOLLAR_PATHS = re.compile(r"budgets\[\d+\]\.usd|providers\..*\.(default_)?price\.\w+")
_COLLECTIONS = (inspect.StructType, inspect.DictType, inspect.ListType)
_NODE_DESCRIPTIONS: dict[type[yaml.Node], str] = {yaml.MappingNode: "keys with values", yaml.SequenceNode: "a list"}


class ConfigError(Exception):
    """The config has mistakes. Each names its key and its cause.

    `readable` is what the file says apart from them, if that is known. It lacks each value that could not be read.
    """

    def __init__(self, mistakes: list[str], readable: Config | None = None) -> None:
        super().__init__("\n".join(mistakes))
        self.mistakes = mistakes
        self.readable = readable


def read(source: bytes | str, schema: type[T]) -> tuple[T, list[str]]:
    """Gives whatever could be read, and the mistakes in the rest. Raises ConfigError if nothing can be read."""
    reader = _Reader()
    try:
        root = _compose(source)
        value = None if root is None else reader.read(root, inspect.type_info(schema), "")
    except yaml.YAMLError as error:
        raise ConfigError([yaml_syntax.describe_error(error)]) from None
    except RecursionError:
        raise ConfigError(["the file is nested too deeply"]) from None
    return value or schema(), reader.mistakes


def _compose(source: bytes | str) -> yaml.Node | None:
    try:
        return yaml_syntax.compose(source, nodes_max=2 * VALUES_MAX)  # A value's key is a node too.
    except yaml_syntax.TooManyNodes:
        raise ConfigError([_TOO_MANY_VALUES]) from None
    except (OverflowError, ValueError):
        raise ConfigError(["the file has an escape, such as \\UFFFFFFFF, that stands for no character"]) from None


class _Reader:
    """Walks one file's YAML nodes beside the schema's types. It notes a mistake and goes on, to find them all at once.

    In each method, `expected` is the node's type in the schema, and `path` is its key, as in `rules[0].agent`.
    """

    def __init__(self) -> None:
        self.mistakes: list[str] = []
        self._values_read = 0
        self._merger = SafeConstructor()

    def read(self, node: yaml.Node, expected: inspect.Type, path: str) -> Any:
        """Gives None for a value that is empty or wrong, so that the caller leaves it out."""
        self._values_read += 1
        if self._values_read > VALUES_MAX:
            raise ConfigError([_TOO_MANY_VALUES])
        if _is_null(node):
            if _is_blank(node) and not _may_be_blank(expected):
                self._note_mistake(node, path, "has no value: give it one, or remove it")
            return None
        try:
            return self._read_as(node, _resolve_union(expected, node), path)
        except UnreadableValue as cause:
            self._note_mistake(node, path, str(cause))
            return None

    def _read_as(self, node: yaml.Node, expected: inspect.Type, path: str) -> Any:
        if isinstance(expected, inspect.StructType):
            return self._read_section(node, expected, path)
        if isinstance(expected, inspect.DictType):
            return self._read_entries(node, expected.value_type, path)
        if isinstance(expected, inspect.ListType):
            return self._read_list(node, expected.item_type, path)
        if not isinstance(node, yaml.ScalarNode):
            raise UnreadableValue(f"expected a single value, not {_NODE_DESCRIPTIONS[type(node)]}")
        is_free_text = _FREE_TEXT_PATHS.match(path) is not None
        is_dollars = _DOLLAR_PATHS.fullmatch(path) is not None
        return read_scalar(node.value, expected, is_free_text=is_free_text, is_dollars=is_dollars)

    def _read_list(self, node: yaml.Node, item_type: inspect.Type, path: str) -> list[Any]:
        """A single value counts as a list of one."""
        if isinstance(node, yaml.MappingNode):
            raise UnreadableValue("expected a list: begin each item with '- '")
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        values = (self.read(item, item_type, f"{path}[{index}]") for index, item in enumerate(items))
        return [value for value in values if value is not None]

    def _read_entries(self, node: yaml.Node, entry_type: inspect.Type, path: str) -> dict[str, Any]:
        """Reads a mapping whose keys the user chooses, such as `providers`."""
        entries = {}
        for key, item in self._pairs(node, path):
            if _is_null(item) and isinstance(entry_type, inspect.StructType):
                # `openai:` with nothing under it is an entry with all its defaults.
                item = yaml.MappingNode("tag:yaml.org,2002:map", [], item.start_mark, item.end_mark)
            try:
                if _is_blank(item):
                    raise UnreadableValue(_ENTRY_HAS_NO_VALUE)
                name = read_name(key.value)
            except UnreadableValue as cause:
                self._note_mistake(key, path, f"an entry {cause}")
                continue
            value = self.read(item, entry_type, _child_path(path, name))
            if value is not None:
                entries[name] = value
        return entries

    def _read_section(self, node: yaml.Node, expected: inspect.StructType, path: str) -> Any:
        """Reads a mapping whose keys the schema fixes, such as `limits`."""
        fields = {field.encode_name: field for field in expected.fields}
        mistakes_before = len(self.mistakes)
        values = {}
        names_seen = set()
        for key, item in self._pairs(node, path):
            name = key.value.strip(" ").lower().replace("-", "_")
            if name not in fields:
                # A key without a value is not quoted, because in `{api_key:secret}` it includes the secret.
                shown_path = path if item.value == "" else _child_path(path, key.value)
                hint = _hint_for_unknown_key(name, list(fields), path)
                self._note_mistake(key, shown_path, f"unknown key; {hint}")
            elif name in names_seen:
                self._note_mistake(key, _child_path(path, name), "given twice")
            else:
                field = fields[name]
                value = self.read(item, field.type, _child_path(path, name))
                if value is not None:
                    values[field.name] = value
            names_seen.add(name)
        missing = [name for name, field in fields.items() if field.required and field.name not in values]
        if not missing:
            return expected.cls(**values)
        if len(self.mistakes) > mistakes_before:
            return None  # A mistake that was just noted is probably why the key is missing.
        raise UnreadableValue(f"needs {' and '.join(missing)}")

    def _pairs(self, node: yaml.Node, path: str) -> list[yaml_syntax.Pair]:
        """A mapping's keys and values, including those that it merges in with `<<`. Its own keys win over those."""
        if not isinstance(node, yaml.MappingNode):
            found = _NODE_DESCRIPTIONS.get(type(node), "a single value")
            raise UnreadableValue(f"expected keys with values, not {found}")
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise UnreadableValue("a key must be a single word")
        own_pairs = yaml_syntax.with_numbers_rejoined(node.value)
        keys_seen = set()
        for key, _ in own_pairs:
            if key.value in keys_seen:
                self._note_mistake(key, _child_path(path, key.value), "given twice")
            keys_seen.add(key.value)
        merged = yaml.MappingNode(node.tag, own_pairs)
        self._merger.flatten_mapping(merged)
        last_pair_by_key = {key.value: (key, item) for key, item in merged.value}
        return list(last_pair_by_key.values())

    def _note_mistake(self, node: yaml.Node, path: str, cause: str) -> None:
        self.mistakes.append(f"line {node.start_mark.line + 1}: {path or 'the file'}: {cause}")


def _child_path(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _hint_for_unknown_key(name: str, known_names: list[str], path: str) -> str:
    if yaml_syntax.NO_BREAK_SPACE in name:
        return yaml_syntax.NO_BREAK_SPACE_HINT
    before_colon = name.partition(":")[0]
    if before_colon in known_names:
        return f"put a space after the colon of {before_colon!r}"
    if name == "model_list" and not path:
        return "this looks like LiteLLM's config, which `swarmgate init --from` converts"
    return suggestion(name, known_names)


def _is_null(node: yaml.Node) -> bool:
    return node.tag.endswith(":null")


def _is_blank(node: yaml.Node) -> bool:
    """Whether nothing at all follows the colon. That is often an oversight, which a written `null` is not."""
    return _is_null(node) and node.value == ""


def _may_be_blank(expected: inspect.Type) -> bool:
    """A section whose lines are all commented out is harmless.

    A blank `when` or a blank single value is not: without it, a step would always apply and a rule would match all.
    """
    if isinstance(expected, _COLLECTIONS):
        return True
    if not isinstance(expected, inspect.UnionType):
        return False
    first_option = expected.types[0]
    return isinstance(first_option, inspect.StructType) and first_option.cls is not When


def _resolve_union(expected: inspect.Type, node: yaml.Node) -> inspect.Type:
    """Picks from a union the type that has the node's shape. If none has, it picks the first, which will refuse it."""
    if not isinstance(expected, inspect.UnionType):
        return expected
    options = [option for option in expected.types if not isinstance(option, inspect.NoneType)]
    return next((option for option in options if isinstance(node, _node_kind_of(option))), options[0])


def _node_kind_of(expected: inspect.Type) -> type[yaml.Node]:
    if isinstance(expected, inspect.StructType | inspect.DictType):
        return yaml.MappingNode
    return yaml.SequenceNode if isinstance(expected, inspect.ListType) else yaml.ScalarNode
