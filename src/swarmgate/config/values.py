"""Reads one value of the config, as people type it, or refuses it and says why."""

import difflib
import math
import os
import re
from collections.abc import Iterable
from itertools import filterfalse

from msgspec import inspect

_VARIABLE = re.compile(r"\$\{([^}]*)\}")
_VARIABLE_MISSPELLED = re.compile(r"os\.environ/\w+|\$\{\w+")  # LiteLLM's spelling, or a brace left open
_VARIABLE_IN_SHELL_SPELLING = re.compile(r"\$([A-Z][A-Z0-9_]*)|%([A-Z][A-Z0-9_]*)%")
_VARIABLE_WITH_DEFAULT = re.compile(r"\w+:.*")
_GROUPED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([,\s_']\d{3})+(\.\d+)?")
_POINT_BEFORE_THREE_DIGITS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_CURLY_QUOTES = tuple("\u2018\u2019\u201c\u201d\u201e")
_WIDE_SPACE = "\u3000"  # Python calls it unprintable, but it is the ordinary space in Chinese and Japanese.
_DOLLAR_SIGN = re.compile(r"^\$\s*(?=[\d.])|(?<=\d)\s*(\$|usd)$")
_PERCENTAGE = re.compile(r"(\d+(?:\.\d+)?)\s*%")
_VARIABLE_HINT = "to read an environment variable, write ${NAME}"
_SHARE_HINT = "; write a share as 0.8 or 80%"
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_CHOICES_SHOWN_MAX = 40

_NumberType = inspect.IntType | inspect.FloatType


class UnreadableValue(Exception):
    """Says why a value cannot be read. It never quotes a value that should be a string, since that may be a secret."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the choice that is closest to it, or else all the choices."""
    choices = list(choices)
    closest = difflib.get_close_matches(word.lower(), choices, n=1)
    if closest:
        return f"did you mean {closest[0]!r}?"
    unshown = len(choices) - _CHOICES_SHOWN_MAX
    return f"use one of: {', '.join(choices[:_CHOICES_SHOWN_MAX])}" + (f" and {unshown:,} more" if unshown > 0 else "")


def read_scalar(
    written: str, expected: inspect.Type, *, is_free_text: bool = False, is_dollars: bool = False
) -> object:
    """Fills in environment variables, and converts the result to the type that the schema expects."""
    text = _VARIABLE.sub(_environment_value, written).strip()
    if isinstance(expected, inspect.StrType):
        if not is_free_text:
            # Only what was written in the file is checked, because a variable may hold anything.
            read_name(written)
            if _VARIABLE_MISSPELLED.fullmatch(written.strip()):
                raise UnreadableValue(_VARIABLE_HINT)
        return text
    if isinstance(expected, _NumberType):
        return _read_number(_DOLLAR_SIGN.sub("", text.lower()) if is_dollars else text.lower(), expected)
    if isinstance(expected, inspect.BoolType):
        if text.lower() not in _BOOLEANS:
            raise UnreadableValue(f"expected true or false, not {text!r}")
        return _BOOLEANS[text.lower()]
    assert isinstance(expected, inspect.LiteralType)
    if text.lower() not in expected.values:
        raise UnreadableValue(f"{text!r} is not a choice here; {suggestion(text, map(str, expected.values))}")
    return text.lower()


def read_name(written: str) -> str:
    """Reads a name, a pattern, a path or a key. It refuses the slips that would make one silently match nothing."""
    text = written.strip()
    if text.startswith(_CURLY_QUOTES):
        raise UnreadableValue('has curly quotes: use straight ones, "like these"')
    for character in filterfalse(str.isprintable, text):
        if character != _WIDE_SPACE:
            # A control character usually comes from a backslash in double quotes, as in "D:\temp".
            hint = "; write a Windows path in single quotes" if character < " " else ""
            raise UnreadableValue(f"has the invisible character U+{ord(character):04X}{hint}")
    if _VARIABLE_IN_SHELL_SPELLING.fullmatch(text):
        raise UnreadableValue(_VARIABLE_HINT)
    if "*" in text and ", " in text:
        raise UnreadableValue("expected one pattern: give each an entry of its own")
    return text


def _environment_value(reference: re.Match[str]) -> str:
    variable = reference[1]
    value = os.environ.get(variable, "").strip()
    if not value and _VARIABLE_WITH_DEFAULT.fullmatch(variable):
        # The default is not quoted, since it may be a secret.
        raise UnreadableValue("an environment variable takes no default here: write ${NAME}, and set it")
    if not value:
        state = "is empty" if variable in os.environ else "is not set"
        raise UnreadableValue(f"the environment variable {variable} {state}")
    return value


def _read_number(text: str, expected: _NumberType) -> float:
    if expected.le == 1 and (percentage := _PERCENTAGE.fullmatch(text)):
        share = float(f"{percentage[1]}e-2")  # Dividing by 100 would not always give the number that 0.007 does.
        _check_bounds(share, text, expected)
        return share
    must_be_whole = isinstance(expected, inspect.IntType)
    if _point_may_group_thousands(text, expected):
        raise UnreadableValue(f"{text} can be read two ways: write {text.replace('.', '')} or {float(text):g}")
    ungrouped = re.sub(r"[,\s_']", "", text) if _GROUPED_THOUSANDS.fullmatch(text) else text
    try:
        number = float(ungrouped)
    except ValueError:
        hint = "; write decimals with a point" if re.fullmatch(r"\d+,\d+", text) else ""
        raise UnreadableValue(f"expected a plain number, not {text!r}{hint}") from None
    if not math.isfinite(number) or abs(number) > 1e15 or (must_be_whole and not number.is_integer()):
        adjective = "whole" if must_be_whole else "finite"
        raise UnreadableValue(f"expected a {adjective} number below 10^15, not {text!r}")
    _check_bounds(number, text, expected)
    return int(number) if must_be_whole else number


def _point_may_group_thousands(text: str, expected: _NumberType) -> bool:
    """In much of Europe, `1.500` means 1500. It is taken for a decimal only where that reading is clearly meant."""
    if not _POINT_BEFORE_THREE_DIGITS.fullmatch(text):
        return False
    is_odd_as_decimal = isinstance(expected, inspect.IntType) or text.endswith("0")
    allows_thousands = expected.le is None or expected.le >= 1000
    return is_odd_as_decimal and allows_thousands


def _check_bounds(number: float, text: str, expected: _NumberType) -> None:
    if expected.gt is not None and number <= expected.gt:
        raise UnreadableValue(f"must be more than {expected.gt}, not {text}")
    if expected.ge is not None and number < expected.ge:
        raise UnreadableValue(f"must be at least {expected.ge}, not {text}")
    if expected.le is not None and number > expected.le:
        raise UnreadableValue(f"must be at most {expected.le}, not {text}{_SHARE_HINT if expected.le == 1 else ''}")
