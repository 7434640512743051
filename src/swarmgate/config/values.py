"""One value of the config, as people type it: read as what the schema says it is, or refused with the cause."""

import difflib
import math
import os
import re
from collections.abc import Iterable

from msgspec import inspect

_VARIABLE = re.compile(r"\$\{([^}]*)\}")
_SHELL_VARIABLE = re.compile(r"\$([A-Z][A-Z0-9_]*)|%([A-Z][A-Z0-9_]*)%")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,\s_']\d{3})+(\.\d+)?")
_POINT_OR_GROUP = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_CURLY_QUOTES = tuple("\u2018\u2019\u201c\u201d\u201e")
_WIDE_SPACE = "\u3000"  # the ordinary one in Chinese and Japanese
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Unreadable(Exception):
    """The cause, without the value if that is text: it may be a key."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    near = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {near[0]!r}?" if near else f"use one of: {', '.join(choices)}"


def scalar(typed: str, kind: inspect.Type, *, is_prose: bool) -> object:
    text = _VARIABLE.sub(_from_environment, typed).strip()
    if isinstance(kind, inspect.StrType):
        if not is_prose:
            name(typed)  # the slips are in what was typed: a variable may hold anything
        return text
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        return _number(text.lower(), kind)
    if isinstance(kind, inspect.BoolType):
        if text.lower() not in _BOOLEANS:
            raise Unreadable(f"expected true or false, not {text!r}")
        return _BOOLEANS[text.lower()]
    assert isinstance(kind, inspect.LiteralType)
    if text.lower() not in kind.values:
        raise Unreadable(f"{text!r} is not a choice here; {suggestion(text, map(str, kind.values))}")
    return text.lower()


def name(typed: str) -> str:
    """A name, a pattern, a path or a key. Each of these slips would give one that silently matches nothing."""
    text = typed.strip()
    if text.startswith(_CURLY_QUOTES):
        raise Unreadable('has curly quotes: use straight ones, "like these"')
    if odd := next((each for each in text.replace(_WIDE_SPACE, "") if not each.isprintable()), None):
        hint = "; write a Windows path in single quotes" if odd < " " else ""
        raise Unreadable(f"has the invisible character U+{ord(odd):04X}{hint}")
    if _SHELL_VARIABLE.fullmatch(text):
        raise Unreadable("to read an environment variable, write ${NAME}")
    if "*" in text and ", " in text:
        raise Unreadable("expected one pattern: give each an entry of its own")
    return text


def _from_environment(match: re.Match[str]) -> str:
    if not (value := os.environ.get(match[1], "").strip()):
        raise Unreadable(f"the environment variable {match[1]} is not set")
    return value


def _number(text: str, kind: inspect.IntType | inspect.FloatType) -> float:
    whole = isinstance(kind, inspect.IntType)
    may_be_thousands = (whole or text.endswith("0")) and (kind.le is None or kind.le >= 1000)
    if may_be_thousands and _POINT_OR_GROUP.fullmatch(text):
        raise Unreadable(f"{text} can be read two ways: write {text.replace('.', '')} or {float(text):g}")
    try:
        number = float(re.sub(r"[,\s_']", "", text) if _GROUPED.fullmatch(text) else text)
    except ValueError:
        hint = "; write decimals with a point" if re.fullmatch(r"\d+,\d+", text) else ""
        raise Unreadable(f"expected a plain number, not {text!r}{hint}") from None
    if not math.isfinite(number) or abs(number) > 1e15 or (whole and not number.is_integer()):
        raise Unreadable(f"expected a {'whole' if whole else 'finite'} number below 10^15, not {text!r}")
    if kind.gt is not None and number <= kind.gt:
        raise Unreadable(f"must be more than {kind.gt}, not {text}")
    if kind.ge is not None and number < kind.ge:
        raise Unreadable(f"must be at least {kind.ge}, not {text}")
    if kind.le is not None and number > kind.le:
        raise Unreadable(f"must be at most {kind.le}, not {text}")
    return int(number) if whole else number
