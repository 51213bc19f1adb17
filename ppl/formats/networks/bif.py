"""BIF 0.15, the Bayesian Interchange Format, in which the usual benchmark networks are published.

    variable wet { type discrete [ 2 ] { yes, no }; }
    probability ( wet | rain ) { (yes) 0.9, 0.1; (no) 0.2, 0.8; }

A file is `network`, `variable` and `probability` blocks, with any prose between them. A comment may stand anywhere, and
a comma counts as a space. Tables go straight into arrays. Labels stay text, whatever they look like.

It is specified in Fabio Cozman's "The Interchange Format for Bayesian Networks", as the forerunner of XMLBIF:
https://www.cs.cmu.edu/~fgcozman/Research/InterchangeFormat/
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ppl.data.words import composed
from ppl.errors import ModelError, Source, Span, did_you_mean, plural
from ppl.formats.networks.bif_rows import usual_table
from ppl.formats.networks.builder import ROW_TOLERANCE, NetworkBuilder, sums_to_one
from ppl.formats.networks.tabulate import Conditional, tabulate
from ppl.ir.graph import Graph
from ppl.runtime.resources import read_source
from ppl.syntax import tree as t

# The repeats are possessive (`*+` and `++`), so that a damaged file cannot make a pattern backtrack for long.
_QUOTED = r'"[^"\n]*+"'
_GAP = r"[\s,]*+"
_WORD_START = r"(?<![^\s,;{}])"
_WORD = re.compile(rf'{_QUOTED}|[^\s,|"]+')
_KEYWORDS = ("network", "variable", "probability", "property", "type", "discrete", "default", "table")

#: What matters in a search for remarks: quotes, which hide them, braces, comments and the keyword `property`.
_MARK = re.compile(
    rf'{_QUOTED}|[{{}}]|(?P<comment>//[^\n]*+|/\*.*?(?:\*/|\Z))|{_WORD_START}(?P<property>property)(?=[\s"])', re.S
)
_REST_OF_PROPERTY = re.compile(rf'(?:{_QUOTED}|[^;"])*+;?')

_BLOCK_KIND = rf"{_WORD_START}(?:network|variable|probability)\b"
_IN_PARENTHESES = rf'(?:[^(){{}}"]++|{_QUOTED}|\([^(){{}}]*+\))*+'
_INSIDE = rf'(?:[^{{}}"]++|{_QUOTED})'
_BLOCK = re.compile(
    rf"""
    (?P<kind>{_BLOCK_KIND})
    (?P<head>
        {_GAP} [^\s,;(){{}}"]++ {_GAP}  # one name, which may even be a keyword
        | (?: {_QUOTED} | \({_IN_PARENTHESES}\) | (?!{_BLOCK_KIND}) [^{{}}"] )*+  # a later keyword shows this was prose
    )
    \{{ (?P<body> (?: {_INSIDE} | \{{ {_INSIDE}*+ \}} )*+ ) \}}
    """,
    re.VERBOSE,
)
#: Braces in prose hold a list, such as {low, high}. Any others belong to a block that is broken or of an unknown kind.
_PROSE = re.compile(r"(?:[^{}]++|\{\s*+[^{};]++\})*+")
_TYPE = re.compile(
    rf"{_GAP}type[\s,]++discrete{_GAP}\[{_GAP}(?P<size>[0-9]{{1,9}}){_GAP}\]{_GAP}\{{(?P<labels>.*)\}}[\s,;]*+", re.S
)
_ROW = re.compile(rf"[\s,;]*+(?:\((?P<labels>{_IN_PARENTHESES})\)|(?P<keyword>table|default)\b)(?P<numbers>[^;]*+);")


class _Block(NamedTuple):
    """A block, as in `kind head { body }`."""

    kind: str
    head: Span
    body: Span


@np.errstate(all="ignore")  # a sum of infinities is refused with the rest
def read(path: Path) -> tuple[Source, list[t.Statement]]:
    """The file's text, and a definition for each of its variables."""
    source = read_source(path)
    text = _without_remarks(source.text)
    network = NetworkBuilder(source)
    probability_blocks = []
    for block in _blocks(source, text):
        names = _names(text, block)
        if block.kind == "variable":
            network.declare(names[0], _labels(text, block, names[0]), block.head)
        else:
            probability_blocks.append((names, block))

    tables: dict[object, np.ndarray] = {}  # large networks repeat their tables, so each is read only once
    for (name, *parents), block in probability_blocks:
        shape = network.shape(name, parents, block.head)
        parent_labels = tuple([network.labels[parent] for parent in parents])
        body = text[block.body.start : block.body.end]
        key = (body, parent_labels, shape)
        table = tables.get(key)
        if table is None:
            table = usual_table(body, parent_labels, shape)
        if table is None:
            table = _TableReader(text, block, parent_labels, shape).read()
        tables[key] = table
        network.define(name, parents, table, block.head)
    return source, network.statements()


# Finding the blocks


def _without_remarks(text: str) -> str:
    """The text with spaces in place of its comments and properties, so that all else keeps its position."""
    if "//" not in text and "/*" not in text and "property" not in text:
        return text
    pieces = []
    copied = 0
    for start, end in _remarks(text):
        pieces.append(text[copied:start])
        pieces.append(" " * (end - start))
        copied = end
    pieces.append(text[copied:])
    return "".join(pieces)


def _remarks(text: str) -> Iterator[tuple[int, int]]:
    """The start and the end of each comment and each property."""
    position = 0
    depth = 0
    while mark := _MARK.search(text, position):
        position = mark.end()
        if mark[0] == "{":
            depth += 1
        elif mark[0] == "}":
            depth -= 1
        elif mark["comment"]:
            yield mark.span()
        elif mark["property"] and depth == 1:  # in prose or among labels, it is only a word
            position = _end_of(_REST_OF_PROPERTY, text, position, len(text))
            yield mark.start(), position


def _end_of(pattern: re.Pattern[str], text: str, start: int, end: int) -> int:
    """How far a pattern that may match nothing reaches."""
    match = pattern.match(text, start, end)
    return match.end() if match else start


def _blocks(source: Source, text: str) -> Iterator[_Block]:
    """The `variable` and `probability` blocks. All that lies between blocks must be prose."""
    position = 0
    for match in _BLOCK.finditer(text):
        start, end = match.span()
        if not text[position:start].isspace():
            _check_prose(source, text, position, start)
        position = end
        kind = match["kind"]
        if kind != "network":
            head = _stripped(source, text, *match.span("head"))
            yield _Block(kind, head, Span(source, *match.span("body")))
    _check_prose(source, text, position, len(text))


def _check_prose(source: Source, text: str, start: int, end: int) -> None:
    brace = _end_of(_PROSE, text, start, end)
    if brace < end:
        line_start = max(start, text.rfind("\n", start, brace))
        hint = "a BIF file is `network`, `variable` and `probability` blocks, each closed by `}`"
        raise ModelError("this is not a whole block", _stripped(source, text, line_start, brace + 1), hint)


def _stripped(source: Source, text: str, start: int, end: int) -> Span:
    """The span from `start` to `end`, without the spaces at its ends."""
    part = text[start:end]
    return Span(source, end - len(part.lstrip()), start + len(part.rstrip()))


# Names and labels


def _words(text: str) -> list[str]:
    if '"' not in text:
        return _WORD.findall(text)
    return [word.strip('"') for word in _WORD.findall(text)]


def _names(text: str, block: _Block) -> list[str]:
    """The names in the head of a block: `a`, or `( a | b, c )`."""
    head = text[block.head.start : block.head.end].strip(", \t\n")
    if head.isidentifier():
        return [head]
    if head.startswith("("):
        head = head[1:].removesuffix(")")
    names = _words(head)
    if not names or (block.kind == "variable" and len(names) > 1):
        hint = "put a name with spaces in double quotes"
        raise ModelError(f"this `{block.kind}` block needs one name", block.head, hint)
    return names


def _split_labels(text: str, count: int) -> list[str]:
    """The labels in a list that should have `count` of them.

    Some programs write `very low, high` with no quotes. So spaces part labels only where commas alone give too few.
    """
    if '"' not in text:
        phrases = list(filter(None, map(str.strip, text.split(","))))
        if len(phrases) >= count:
            return phrases
    return _words(text)


def _labels(text: str, block: _Block, name: str) -> list[str]:
    """The labels that a `variable` block declares."""
    declaration = _TYPE.fullmatch(text, block.body.start, block.body.end)
    if declaration is None:
        raise ModelError(f"`{name}` is not a discrete variable", block.head, "write `type discrete [ 2 ] { yes, no };`")
    size = int(declaration["size"])
    labels = _split_labels(declaration["labels"], size)
    distinct = len(set(labels))
    if not labels or len(labels) != size or distinct != size:
        message = f"`{name}` is said to have {size} labels, but lists {distinct} different ones"
        raise ModelError(message, block.head, "make the two agree")
    return labels


# Tables


class _TableReader:
    """The table in a `probability` block, which has a row for each combination of the parents' labels.

    Rows are numbered with the last parent varying fastest. Each entry of the block gives one row by its labels, or all
    rows (`table`), or the rows that no other entry gives (`default`).
    """

    def __init__(
        self, text: str, block: _Block, parent_labels: Sequence[Sequence[str]], shape: tuple[int, ...]
    ) -> None:
        self._text = text
        self._block = block
        self._parent_labels = parent_labels
        self._shape = shape
        self._row_count = math.prod(shape[:-1])
        #: By a row's number, or by None for the default: its probabilities, and the entry that gave them.
        self._rows: dict[int | None, list[float]] = {}
        self._entries: dict[int | None, re.Match[str]] = {}
        #: For each parent, the positions of its labels. Few files need these.
        self._positions: list[dict[str, int]] = []

    def read(self) -> np.ndarray:
        """The table, with an axis for each parent and then the variable's."""
        entries = self._split_entries()
        # Nearly every file spells a row's labels in this one way, which can be looked up whole.
        combinations = itertools.islice(itertools.product(*self._parent_labels), len(entries))
        usual_spellings = {", ".join(labels): row for row, labels in enumerate(combinations)}
        for entry in entries:
            labels, keyword, numbers = entry.groups()
            try:
                values = list(map(float, numbers.replace(",", " ").split()))
            except ValueError:
                raise self._fault(entry, "this row holds something that is not a number") from None
            if keyword == "table":
                self._add_all_rows(entry, values)
                continue
            if len(values) != self._shape[-1]:
                raise self._wrong_length(entry, len(values), self._shape[-1])
            row = usual_spellings.get(labels)
            if row is None and keyword != "default":
                row = self._row_number(entry)
            if row in self._rows:
                raise self._given_twice(entry)
            self._rows[row] = values
            self._entries[row] = entry
        table = self._assemble()
        self._check_probabilities(table)
        return table.reshape(self._shape)

    def _split_entries(self) -> list[re.Match[str]]:
        """The block's entries, each of which ends in a semicolon."""
        text = self._text
        source, position, end = self._block.body
        entries = []
        while entry := _ROW.match(text, position, end):
            entries.append(entry)
            position = entry.end()
        if text[position:end].replace(",", "").replace(";", "").strip():
            hint = "write `(yes, no) 0.1, 0.9;` or `table 0.1, 0.9;`"
            raise ModelError("this is not a row of a table", _stripped(source, text, position, end), hint)
        return entries

    def _add_all_rows(self, entry: re.Match[str], values: list[float]) -> None:
        """Take in a `table` entry, in which the variable's own labels vary slowest."""
        needed = math.prod(self._shape)
        if len(values) != needed:
            raise self._wrong_length(entry, len(values), needed)
        if any(row is not None for row in self._rows):
            raise self._given_twice(entry)
        for row in range(self._row_count):
            self._rows[row] = values[row :: self._row_count]
            self._entries[row] = entry

    def _row_number(self, entry: re.Match[str]) -> int:
        """The row that an entry's labels stand for, however they are spelt."""
        parent_count = len(self._parent_labels)
        words = [composed(word) for word in _split_labels(entry["labels"], parent_count)]
        if len(words) != parent_count:
            raise self._fault(entry, f"this row has {plural(len(words), 'label')} for {plural(parent_count, 'parent')}")
        if not self._positions:
            for labels in self._parent_labels:
                self._positions.append({label: n for n, label in enumerate(labels)})
        row = 0
        for word, positions in zip(words, self._positions, strict=True):
            if word not in positions:
                raise self._fault(entry, f"`{word}` is not a label of its parent", did_you_mean(word, positions))
            row = row * len(positions) + positions[word]
        return row

    def _assemble(self) -> np.ndarray:
        """All the rows, as an array of shape (row, label)."""
        rows = self._rows
        if None in rows:
            table = np.tile(rows[None], (self._row_count, 1))
            for row, values in rows.items():
                if row is not None:
                    table[row] = values
            return table
        if len(rows) < self._row_count:
            combinations = enumerate(itertools.product(*self._parent_labels))
            absent = next(labels for row, labels in combinations if row not in rows)
            message = f"this table has no row for ({', '.join(absent)})"
            raise ModelError(message, self._block.head, "add it, or a `default` row")
        return np.array([rows[row] for row in range(self._row_count)])

    def _check_probabilities(self, table: np.ndarray) -> None:
        """Refuse the entry of the first row that is not a distribution."""
        sums = table.sum(axis=1)
        if table.min() >= 0 and abs(sums - 1).max() <= ROW_TOLERANCE:
            return
        is_good = (table.min(axis=1) >= 0) & sums_to_one(table)
        row = int(np.argmin(is_good))
        entry = self._entries.get(row) or self._entries[None]
        raise self._fault(entry, f"probabilities must be zero or more and sum to 1, but these sum to {sums[row]:.6g}")

    def _wrong_length(self, entry: re.Match[str], length: int, needed: int) -> ModelError:
        return self._fault(entry, f"this row has {plural(length, 'number')}, where {needed} are needed")

    def _given_twice(self, entry: re.Match[str]) -> ModelError:
        return self._fault(entry, "this row is given twice", "remove one")

    def _fault(self, entry: re.Match[str], message: str, hint: str | None = None) -> ModelError:
        span = _stripped(self._block.body.source, self._text, *entry.span())
        return ModelError(message, span, hint)


# Writing


def write(graph: Graph) -> str:
    """The text of a file that holds a model with no plates."""
    conditionals = tabulate(graph)
    lines = ["network unknown {", "}"]
    labels = {}
    for conditional in conditionals:
        words = [_quoted(word) for word in conditional.words("BIF", unfit='"')]
        labels[conditional.name] = words
        lines.append(f"variable {_quoted(conditional.name)} {{")
        lines.append(f"  type discrete [ {len(words)} ] {{ {', '.join(words)} }};")
        lines.append("}")
    for conditional in conditionals:
        lines += _probability_block(conditional, labels)
    return "\n".join(lines) + "\n"


def _probability_block(conditional: Conditional, labels: Mapping[str, Sequence[str]]) -> list[str]:
    """The lines of a variable's table. `labels` has those of every variable, as they are written."""
    family = _quoted(conditional.name)
    heads = ["table"]
    if conditional.parents:
        family += " | " + ", ".join(map(_quoted, conditional.parents))
        parent_labels = [labels[parent] for parent in conditional.parents]
        heads = [f"({', '.join(combination)})" for combination in itertools.product(*parent_labels)]
    rows = [f"  {head} {row};" for head, row in zip(heads, conditional.rows(", "), strict=True)]
    return [f"probability ( {family} ) {{", *rows, "}"]


def _quoted(word: str) -> str:
    """The word, in quotes if it needs them."""
    if re.fullmatch(r"[\w.-]+", word) and word not in _KEYWORDS:
        return word
    return f'"{word}"'
