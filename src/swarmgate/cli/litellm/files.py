"""Reads a LiteLLM config and the files that it includes, within the bounds that Swarmgate's own config has."""

import os
from collections import deque
from pathlib import Path

import yaml

from swarmgate.cli.litellm.settings import Setting
from swarmgate.config import ConfigError, yaml_syntax

FILE_BYTES_MAX = 1_000_000  # With the files that it includes.
VALUES_MAX = 100_000
_FILES_MAX = 200
_MERGE_TAG = "tag:yaml.org,2002:merge"


class Files:
    """One config, which may be spread over several files. The bounds on size hold for all of them together."""

    def __init__(self, main: Path) -> None:
        """Raises ConfigError."""
        self.paths = [main]
        self._bytes_read = 0
        self._values_read = 0
        self.root = self._read(main)
        self._add_included(main)

    def holds(self, path: Path) -> bool:
        """Whether this path is one of the files, under any name."""
        try:
            return any(path.samefile(known) for known in self.paths)
        except OSError:
            return False

    def _add_included(self, main: Path) -> None:
        """In LiteLLM's order: all that one file includes comes before what those files include."""
        waiting = deque((main, item) for item in self.root.section("include").items())
        while waiting:
            includer, item = waiting.popleft()
            places = (includer.parent / item.text(), main.parent / item.text())
            path = next(filter(os.path.isfile, places), None)
            if path is None:
                item.refuse(f"there is no file {places[0]}")
            if self.holds(path):
                continue
            if len(self.paths) >= _FILES_MAX:
                item.refuse(f"the config is spread over more than {_FILES_MAX} files")
            self.paths.append(path)
            included = self._read(path)
            waiting.extend((path, item) for item in included.section("include").items())
            self._merge(included)

    def _merge(self, included: Setting) -> None:
        """A list grows. Any other section is added after the one of the same name, and so replaces it whole."""
        known = {section.name: section for section in self.root.children}
        for section in included.entries():
            earlier = known.get(section.name)
            if earlier and earlier.is_list and section.is_list:
                earlier.children += section.children
            elif section.name != "include":
                section.is_read = False
                self.root.children.append(section)
        self.root.children[:0] = [section for section in included.children if section.why_left_out]

    def _read(self, path: Path) -> Setting:
        root = Setting("", "", str(path), 1, is_read=True)
        try:
            with path.open("rb") as file:
                source = file.read(FILE_BYTES_MAX + 1)
            self._bytes_read += len(source)
            if self._bytes_read > FILE_BYTES_MAX:
                raise ConfigError([f"{path}: the config is larger than {FILE_BYTES_MAX:,} bytes"])
            if node := yaml.compose(source, Loader=yaml.SafeLoader):
                self._fill(root, node)
        except OSError as error:
            raise ConfigError([f"{path}: {error.strerror}"]) from None
        except yaml.YAMLError as error:
            raise ConfigError([f"{path}: {yaml_syntax.describe_error(error)}"]) from None
        except (ValueError, OverflowError):  # PyYAML lets these through, for an escape such as "\UFFFFFFFF".
            raise ConfigError([f"{path}: not valid YAML: an escape or a directive is out of range"]) from None
        except RecursionError:
            raise ConfigError([f"{path}: the file is nested too deeply"]) from None
        return root

    def _fill(self, setting: Setting, node: yaml.Node) -> None:
        """Each use of an anchor gets settings of its own, since one use may be carried over and another not."""
        self._count(setting, 1)
        if isinstance(node, yaml.ScalarNode):
            setting.scalar = None if node.tag.endswith(":null") else node.value.strip()
            return
        setting.is_list = isinstance(node, yaml.SequenceNode)
        pairs = [(item, item) for item in node.value] if setting.is_list else self._pairs(setting, node)
        for start, value in pairs:
            key = "" if setting.is_list else start.value.strip(" ")
            path = f"{setting.path}[]" if setting.is_list else f"{setting.path}.{key[:80]}".removeprefix(".")
            child = Setting(key, path, setting.file, start.start_mark.line + 1)
            setting.children.append(child)
            self._fill(child, value)

    def _pairs(self, setting: Setting, node: yaml.Node) -> list[yaml_syntax.Pair]:
        """A mapping's own keys and values, after those that it merges in with `<<` and does not override.

        The merging is done here and not by PyYAML, so that merges of merges count towards the bound on values.
        """
        if not isinstance(node, yaml.MappingNode):
            setting.refuse("`<<` merges only keys with values")
        self._count(setting, 1 + len(node.value))
        for key, value in node.value:
            _check_key(setting.file, key, value)
        pairs = yaml_syntax.with_numbers_rejoined(node.value)
        own = [(key, value) for key, value in pairs if key.tag != _MERGE_TAG]
        merged: dict[str, yaml_syntax.Pair] = {}
        for merge in (value for key, value in pairs if key.tag == _MERGE_TAG):
            sources = merge.value if isinstance(merge, yaml.SequenceNode) else [merge]
            for source in reversed(sources):  # The first of a list wins.
                merged |= {key.value: (key, value) for key, value in self._pairs(setting, source)}
        own_keys = {key.value for key, _ in own}
        return [pair for key, pair in merged.items() if key not in own_keys] + own

    def _count(self, setting: Setting, values: int) -> None:
        self._values_read += values
        if self._values_read > VALUES_MAX:
            raise ConfigError([f"{setting.file}: the config holds more than {VALUES_MAX:,} values"])


def _check_key(file: str, key: yaml.Node, value: yaml.Node) -> None:
    """No message quotes the key, because in `{api_key:secret}` YAML takes the secret for part of it."""
    if not isinstance(key, yaml.ScalarNode):
        cause = "a key must be a single word"
    elif yaml_syntax.NO_BREAK_SPACE in key.value:
        cause = yaml_syntax.NO_BREAK_SPACE_HINT
    elif ":" in key.value and value.value == "":
        cause = "a key has no value: put a space after each colon"
    else:
        return
    raise ConfigError([f"{file}: line {key.start_mark.line + 1}: {cause}"])
