"""What a word in a file or on the command line stands for."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ppl.errors import DataError

#: What R, pandas, spreadsheets, databases and people write in a cell that has no value. "None" is too common a label.
MISSING_WORDS = frozenset(
    {"", "?", "NA", "<NA>", "#NA", "N/A", "N/a", "n/a", "#N/A", "#n/a", "#N/A N/A", "N.A.", "n.a."}
    | {"NaN", "nan", "NAN", "-NaN", "-nan", "NaT", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
    | {"NULL", "Null", "null", "\\N"}
)
MISSING_NUMBER = "."  # as SAS and Stata write one
TRUTH_WORDS = {"true": True, "false": False}
BOOL_WORDS = TRUTH_WORDS | {"yes": True, "no": False}
EXACT = 2**53  # floats tell whole numbers apart up to here
NUMBER = re.compile(r"[-+]?((\d++\.?\d*+|\.\d++)([eE][-+]?\d++)?|[iI]nf(inity)?)", re.ASCII)
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # which an escape can write, but no file can hold
_GENOTYPE = re.compile(r"(([a-z])\2)+", re.IGNORECASE)  # AA, Aa and aa differ in case on purpose
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def parse_word(word: str) -> Any:
    """The number or truth value that a word spells, or else the word. An id too long for a float stays a word."""
    if not NUMBER.fullmatch(word):
        return TRUTH_WORDS.get(word.lower(), word)
    if not word.lstrip("+-").isdigit():
        return float(word)
    if abs(float(word)) < EXACT:
        return int(word)
    return word


def why_text(labels: Sequence[Any]) -> str | None:
    """A hint for labels that look meant as numbers."""
    if all(str(label).lower() in BOOL_WORDS for label in labels):
        return "compare it with one of them in quotes, or have data read as 1 and 0 by a line such as `data x[i]: bool`"
    not_numbers = [label for label in labels if isinstance(label, str) and not NUMBER.fullmatch(label)]
    if not not_numbers:
        return "give it as numbers, with no quotes"
    if len(not_numbers) <= len(labels) / 2:
        return f'its data is text because "{not_numbers[0]}" is not a plain number'
    return None


def composed(word: str) -> str:
    """A label in its one Unicode spelling: macOS stores an accent as a character of its own."""
    if word.isascii():
        return word
    half = _SURROGATE.search(word)
    if half is not None:
        raise DataError(f"the text {word[:40]!a} has {half[0]!a}, which is half of a character", hint="remove it")
    return unicodedata.normalize("NFC", word)


def cleaned(cell: str) -> str:
    """The word in a cell of a file."""
    word = cell.strip()
    if word.isascii() and "'" not in word:  # as most are
        return word
    return unescaped(composed(word))


def folded(word: str) -> str:
    """What is left of a label without its case, its padding, its invisible characters and the width of its letters."""
    if not (word.isascii() and word.isprintable()):
        word = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", word)))
    return " ".join(word.casefold().split())


def twins(labels: Iterable[Any], known: Collection[Any] = ()) -> tuple[str, str] | None:
    """Two labels that differ only in case, padding or a full stop, and so may be one label that is misspelt.

    Two that are both `known` are meant to differ.
    """
    first_spellings: dict[str, str] = {}
    for label in labels:
        if not isinstance(label, str):
            continue
        first = first_spellings.setdefault(folded(label).removesuffix("."), label)
        if first == label:
            continue
        if not all(word in known or _GENOTYPE.fullmatch(word) for word in (first, label)):
            return first, label
    return None


def escaped(word: str) -> str:
    """A word for a cell of a file. An apostrophe keeps a spreadsheet from taking text for a formula."""
    looks_like_formula = word.lstrip("'").startswith(_FORMULA_STARTS)
    if looks_like_formula and isinstance(parse_word(word), str):
        return "'" + word
    return word


def unescaped(word: str) -> str:
    """The word that `escaped` turns into this one."""
    bare = word.removeprefix("'")
    if escaped(bare) == word:
        return bare
    return word
