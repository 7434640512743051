"""Cuts a text into the words that a search compares, in any script."""

import re
import unicodedata
from collections.abc import Iterable

_ASCII_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# Thai, Lao, Burmese, Khmer, kana and Han have no spaces between words. Korean joins its particles to them.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_UNSPACED_RUN = re.compile(f"([{_UNSPACED}]+)")
_SPACE_IN_UNSPACED = re.compile(f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")


def parts_of(name: str) -> list[str]:
    """The parts of a text, or of a name such as `codeReview_v2`, as they are written."""
    if name.isascii():
        return _ASCII_WORD.findall(name)
    # `\w` would cut Hindi or Thai at each vowel sign, which is a mark and not a letter.
    kept = (each if unicodedata.category(each)[0] in "LMN" else " " for each in unicodedata.normalize("NFKC", name))
    runs = _UNSPACED_RUN.sub(r" \1 ", "".join(kept)).split()
    return [part for run in runs for part in (_ASCII_WORD.findall(run) if run.isascii() else [run])]


def pieces_of(text: str) -> list[str]:
    """The words as they are written. In a script without spaces, each character is a piece."""
    parts = parts_of(text.replace("'s ", " "))
    return [piece for part in parts for piece in (part if _UNSPACED_RUN.match(part) else [part])]


def joined(pieces: Iterable[str]) -> str:
    """Makes a text of pieces again."""
    return _SPACE_IN_UNSPACED.sub("", " ".join(pieces))


def words_of(text: str) -> list[str]:
    """In a script without spaces, each pair of neighbouring characters counts as a word."""
    if text.isascii():
        return [part.lower().removesuffix("s") for part in _ASCII_WORD.findall(text) if len(part) > 1]
    words = []
    for part in parts_of(text):
        if not part.isascii() and _UNSPACED_RUN.match(part):
            words += [part[at : at + 2] for at in range(max(1, len(part) - 1))]
        elif len(part) > 1:
            words.append(part.casefold().removesuffix("s"))
    return words
