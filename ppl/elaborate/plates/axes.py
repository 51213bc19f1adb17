"""Infer domains by unification.

An `Axis` stands for a domain that is not known yet: a plate's range, an array's axis or a variable's values. Uses merge
axes, as `x[i]` merges the plate of `i` with the axis of `x`. Declarations and data leave clues on them. The strongest
clue gives the labels, and every other clue must agree with it.

Merged axes form a union-find forest. All that is known of them is kept at their `root`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from ppl.data.tables import sort_labels
from ppl.elaborate.plates.dates import as_time, nanoseconds
from ppl.elaborate.text.lines import is_hidden, written_name
from ppl.errors import DataError, Error, Incomplete, ModelError, Span, TooLarge, Unsupported, plural
from ppl.ir.domain import Domain, Label, tidy
from ppl.ir.placeholders import counting
from ppl.syntax.printer import show_label

LARGEST_DOMAIN = 1 << 31


class Kind(IntEnum):
    """The kinds of clue, from the strongest to the weakest, and what `find` gives for each."""

    DECLARED = 0  # a Domain, or None while it rests on a size that is read off the data
    KEYS = 1  # the labels in a key column; those of all key columns count
    LABELLED = 2  # the labels of an array's axis, or of a categorical type
    LENGTH = 3  # a number of entries
    VALUES = 4  # labels that occur in data
    WRITTEN = 5  # labels that occur in the text


class Clue(NamedTuple):
    """Something that the text or the data says about an axis."""

    kind: Kind
    find: Callable[[], Any]
    #: For messages: who says so, such as "the plate `i`".
    who: str
    span: Span | None
    #: The name whose data it comes from.
    data: str | None = None
    #: Whether `what` is a phrase such as "this array", which means something only beside its span.
    is_anonymous: bool = False
    #: Whether it is a categorical type, which lists its labels in order.
    is_categorical: bool = False
    #: Whether it declares a size that nothing gives, such as the `n` of `plate i in n`.
    is_open_size: bool = False
    #: Whether it is the one axis of some data.
    is_vector: bool = False
    #: Whether it is a table's row of one number, which implies two labels: failure and success.
    is_success_row: bool = False
    #: For the labels or the length of an axis of some data: the shape of that data.
    shape: tuple[int, ...] | None = None

    @property
    def what(self) -> str:
        if self.shape is None:
            return self.who
        return f"{self.who} (of shape {self.shape})"

    @property
    def located(self) -> str:
        """Who says so, for a message that points elsewhere."""
        if self.is_anonymous and self.span:
            return f"the {self.what.removeprefix('this ')} at {self.span}"
        return self.what


def declared(domain: Domain, what: str, span: Span | None) -> Clue:
    return Clue(Kind.DECLARED, lambda: domain, what, span)


def anonymous(kind: Kind, find: Callable[[], Any], noun: str, span: Span | None) -> Clue:
    """A clue from a piece of the text that has no name, such as an "array"."""
    return Clue(kind, find, f"this {noun}", span, is_anonymous=True)


class Solution(NamedTuple):
    domain: Domain
    #: The clue that gave the labels.
    source: Clue


class Stretch(NamedTuple):
    """How a time plate has been given other labels than its data has."""

    #: For a forecast, the labels that it had. None for a window of online filtering.
    past: Domain | None
    #: The position of the plate's first label, which lies before a later window.
    first: int = 0


@dataclass(eq=False)
class Axis:
    clues: list[Clue] = field(default_factory=list)
    span: Span | None = None
    #: The indexes that run over it.
    names: list[str] = field(default_factory=list)
    #: Axes whose labels are all labels of this one, as the branches of an `if` are of its result.
    parts: list[Axis] = field(default_factory=list)
    #: Whether something needs its labels. The values of a plain column of numbers have none.
    needed: bool = True
    #: Whether some value that it stands for is a plain number, of no domain.
    open: bool = False
    #: Whether it is subscripted with an offset, or with `first` or `last`.
    lagged: bool = False
    #: Whether an index that runs over it is used as a number.
    counted: bool = False
    #: Whether an `unordered` line names it.
    unordered: bool = False
    #: Whether something in the model, such as a `<`, rests on the order of its labels.
    ranked: bool = False
    #: What to suggest where an array has this axis and should not.
    hint_if_extra: str | None = None
    #: Once it is solved, the clue that gave the labels.
    source: Clue | None = None
    stretched: Stretch | None = None
    _parent: Axis | None = None
    _domain: Domain | None = None
    _solving: bool = False

    @classmethod
    def of(cls, clue: Clue) -> Axis:
        return cls([clue], clue.span)

    # Gathering clues

    @property
    def root(self) -> Axis:
        root = self
        while root._parent is not None:
            root = root._parent
        return root

    def unify(self, other: Axis) -> None:
        root = self.root
        merged = other.root
        if root._weight < merged._weight:
            root, merged = merged, root  # union by size keeps the trees shallow
        root.needed = True
        if root is merged:
            return
        merged._parent = root
        root.clues += merged.clues
        root.names += merged.names
        root.parts += merged.parts
        root.lagged |= merged.lagged
        root.open |= merged.open
        root.unordered |= merged.unordered
        root.ranked |= merged.ranked
        root.span = root.span or merged.span

    @property
    def _weight(self) -> int:
        return len(self.clues) + len(self.names)

    def add(self, clue: Clue) -> None:
        self.root.clues.append(clue)

    def has(self, *kinds: Kind) -> bool:
        return any(clue.kind in kinds for clue in self.root.clues)

    def clues_of(self, *kinds: Kind) -> list[Clue]:
        return [clue for clue in self.root.clues if clue.kind in kinds]

    @property
    def declarations(self) -> list[Clue]:
        """The clues that fix its labels, whatever the data is."""
        return [clue for clue in self.clues_of(Kind.DECLARED) if not clue.is_open_size]

    # What is known of it

    @property
    def name(self) -> str | None:
        """An index that runs over it, by preference one of the model's own."""
        names = self.root.names
        if not names:
            return None
        return written_name(min(names, key=is_hidden)) or None

    @property
    def title(self) -> str:
        return f"the plate `{self.name}`" if self.name else "an axis"

    @property
    def finite(self) -> bool:
        """Whether it has labels: either something needs them, or it is made of parts that all have some."""
        root = self.root
        if root.needed:
            return True
        stack = [root]
        reached = {root}
        while stack:
            axis = stack.pop()
            if axis.needed or axis._solving:
                continue
            if axis.open or not axis.parts:
                return False
            parts = {part.root for part in axis.parts} - reached
            reached |= parts
            stack += parts
        is_final = root._domain is not None and not any(axis._solving for axis in reached)
        root.needed = is_final  # so that each link of a long chain of choices does not search all those before it
        return True

    @property
    def domain(self) -> Domain:
        """Its labels. Asking solves it, so that later clues have no say."""
        root = self.root
        if root._domain is None:
            if root._solving:
                raise _undetermined(root)
            root._solving = True
            try:
                root._domain = root._solve()
            finally:
                root._solving = False
        return root._domain

    def stretch(self, domain: Domain, how: Stretch) -> None:
        self.root._domain = domain
        self.root.stretched = how

    @property
    def is_window(self) -> bool:
        stretched = self.root.stretched
        return stretched is not None and stretched.past is None

    @property
    def past(self) -> Domain:
        """The labels, without any that a forecast has added."""
        stretched = self.root.stretched
        if stretched is None:
            return self.domain
        if stretched.past is None:
            raise Unsupported(f"online, {self.title} has no last label and no size", self.root.span)
        return stretched.past

    # Solving

    def _solve(self) -> Domain:
        declarations = [Solution(clue.find(), clue) for clue in self.clues_of(Kind.DECLARED)]
        declarations = [solution for solution in declarations if solution.domain is not None]
        solution = declarations[0] if declarations else self._infer()
        domain, self.source = solution
        if not domain.size:
            raise DataError(f"{self.source.what} leaves {self.title} with no labels", self.source.span)
        if domain.size > LARGEST_DOMAIN:
            raise TooLarge(f"{self.title} has more labels than the limit of {LARGEST_DOMAIN:,}", self.source.span)
        for other, clue in declarations:
            if other != domain:
                raise _disagreement(self, solution, clue, f"has the labels {other}")
        for clue in self.clues_of(Kind.LENGTH):
            length = clue.find()
            if length != domain.size:
                raise _disagreement(self, solution, clue, f"has {plural(length, 'entry', 'entries')}")
        return domain

    def _infer(self) -> Solution:
        """The labels of an axis that nothing declares."""
        labelled = self.from_clues(Kind.KEYS, Kind.LABELLED)
        if labelled is not None:
            return labelled
        by_length = self.from_clues(Kind.LENGTH)
        solution = self._from_parts(by_length) or by_length or self.from_clues(Kind.VALUES, Kind.WRITTEN)
        if solution is None:
            raise _undetermined(self)
        return solution

    def from_clues(self, *kinds: Kind) -> Solution | None:
        """The labels that the clues of one kind give: the first of `kinds` that gives any."""
        for kind in kinds:
            solution = self._from_length() if kind == Kind.LENGTH else self._from_labels(kind)
            if solution is not None:
                return solution
        return None

    def _from_length(self) -> Solution | None:
        clues = self.clues_of(Kind.LENGTH)
        if not clues:
            return None
        return Solution(Domain(counting(0, clues[0].find())), clues[0])

    def _from_labels(self, kind: Kind) -> Solution | None:
        listings = [_Listing(clue.find(), clue) for clue in self.clues_of(kind)]
        if kind == Kind.LABELLED:
            listings = [listing for listing in listings if not _picks_cells(self, listing)]
        elif kind != Kind.KEYS:
            listings = [listing for listing in listings if listing.labels]
        if not listings:
            return None
        if kind == Kind.LABELLED:
            _refuse_two_orders(self, listings)
        listing = _combined(listings, kind)
        domain = _in_time_order(self, listing) if self.root.lagged else Domain(listing.labels)
        return Solution(domain, listing.clue)

    def _from_parts(self, by_length: Solution | None) -> Solution | None:
        """The labels of all its parts. They give way to a length, unless they are declared and as many."""
        parts = [part.root for part in self.parts if not part.root._solving]
        if not parts or self.open or any(part.open for part in parts):
            return None
        labels: list[Label] = []
        for part in parts:
            labels += part._labels_as_part()
        for clue in self.clues_of(Kind.WRITTEN):
            labels += clue.find()
        if not labels:
            return None
        domain = Domain(dict.fromkeys(labels))
        if domain.numeric and domain != parts[0]._domain:
            domain = Domain(sorted(domain.labels))
        if by_length is not None:
            are_as_many = by_length.domain.size == domain.size
            if not (are_as_many and parts[0].has(Kind.DECLARED)):
                return None
        return Solution(domain, anonymous(Kind.WRITTEN, lambda: labels, "expression", self.span))

    def _labels_as_part(self) -> Sequence[Label]:
        """The labels, or none for an axis that only repeats those of the one that is asking."""
        try:
            return self.domain.labels
        except Incomplete:
            if self.clues or not self.parts:
                raise
            return ()


class _Listing(NamedTuple):
    """The labels that a clue lists."""

    labels: Sequence[Any]
    clue: Clue


def _picks_cells(axis: Axis, listing: _Listing) -> bool:
    """Whether labelled data such as `{3: 1}` only names some positions of a bare array."""
    length = next((clue.find() for clue in axis.clues_of(Kind.LENGTH)), 0)
    if listing.clue.data is None or len(listing.labels) >= length:
        return False
    return all(label in range(length) for label in listing.labels)


def _refuse_two_orders(axis: Axis, listings: Sequence[_Listing]) -> None:
    """Data with no labels goes by position, so the labelled data beside it must agree on what the positions are."""
    bare = next((clue for clue in axis.clues_of(Kind.LENGTH) if clue.data), None)
    if bare is None:
        return
    of_data = [listing for listing in listings if listing.clue.data and not listing.clue.is_categorical]
    whole = [listing for listing in of_data if len(listing.labels) == bare.find()]
    for other in whole[1:]:
        first = whole[0]
        if tuple(other.labels) != tuple(first.labels) and set(other.labels) == set(first.labels):
            raise DataError(
                f"`{first.clue.data}` and `{other.clue.data}` list the labels of {axis.title} in different orders, "
                f"and `{bare.data}` has none to tell which it follows",
                bare.span,
                f"give `{bare.data}` labels too, as a series or a dict; or put the others in one order",
            )


def _combined(listings: Sequence[_Listing], kind: Kind) -> _Listing:
    """The longest of some arrays' labels. For the other kinds their union, sorted unless they have one order."""
    if kind == Kind.LABELLED:
        return max(listings, key=lambda listing: len(listing.labels))
    labels = [label for listing in listings for label in listing.labels]
    keys_agree = kind == Kind.KEYS and len({tuple(listing.labels) for listing in listings}) == 1
    if keys_agree or kind == Kind.WRITTEN:
        return _Listing(list(dict.fromkeys(labels)), listings[0].clue)
    return _Listing(sort_labels(labels), listings[0].clue)


def _in_time_order(axis: Axis, listing: _Listing) -> Domain:
    """The labels of a plate that is stepped through: whole numbers with their gaps filled, or dates in order."""
    labels: list[Any] = [tidy(label) for label in listing.labels]
    clue = listing.clue
    if all(isinstance(label, int) for label in labels):
        domain = Domain(range(min(labels), max(labels) + 1))
    elif clue.data is None or clue.is_categorical:
        domain = Domain(labels)
    else:
        texts = [label for label in labels if isinstance(label, str)]
        for text in texts:
            if as_time(text) is None:
                raise _not_a_time(axis, text, clue)
        domain = Domain(sorted(set(texts), key=nanoseconds) if texts == labels else sort_labels(labels))
    if clue.kind == Kind.LABELLED and clue.data:
        _refuse_doubtful_order(axis, listing, domain)
    return domain


def _refuse_doubtful_order(axis: Axis, listing: _Listing, domain: Domain) -> None:
    """To sort an array by its labels is in doubt if those are row numbers, or if other data has no labels."""
    beside_bare_data = any(clue.data for clue in axis.clues_of(Kind.LENGTH))
    are_row_numbers = domain.labels == range(len(listing.labels))
    if not beside_bare_data and not are_row_numbers:
        return
    positions = [domain.position(label) or 0 for label in listing.labels]
    if positions != sorted(positions):
        clue = listing.clue
        hint = "sort it by its labels, or drop them to keep its order: `sort_index()`, `reset_index(drop=True)`"
        raise DataError(f"the labels of `{clue.data}` along {axis.title} are not in order", clue.span, hint)


def _not_a_time(axis: Axis, label: str, clue: Clue) -> DataError:
    message = f"{axis.title} is stepped through in order, but the label {show_label(label)} gives none"
    hint = f"give numbers or dates such as 2024-01-31, or declare the order: `plate {axis.name or 't'} in {{...}}`"
    if re.match(r"\d\d?[-/.]\d\d?[-/.]\d\d", label):
        message += ", since it does not tell which is its day, its month and its year"
    if re.match(r"\d\d?[-/.]\d\d?[-/.]\d{4}", label):
        hint += "; for a file, pass `--dates day-first` or `--dates month-first` (`dates=` in `ppl.read_table`)"
    return DataError(message, clue.span, hint)


def _undetermined(root: Axis) -> Incomplete:
    if root.name and not all(map(is_hidden, root.names)):
        hint = f"add a line such as `plate {root.name} in 10`, or give data that has this axis"
        return Incomplete(f"nothing determines {root.title}", root.span, hint)
    if root.name and root.lagged:  # a sequence or a grid, made by a def
        hint = "give data for it, or subscript it with plates of known size in another line"
        return Incomplete(f"nothing determines the length of this along its index `{root.name}`", root.span, hint)
    hint = 'give it a type such as `{"low", "high"}` or `vector[3]`, or give data for it'
    return Incomplete("nothing determines the labels of this", root.span, hint)


def _disagreement(root: Axis, solution: Solution, clue: Clue, claim: str) -> Error:
    domain, source = solution
    message = f"{clue.what} {claim}"
    if root.name:
        message += f" along {root.title}"
    if source.kind == Kind.LENGTH:
        contrast = f"but {source.what} has {plural(domain.size, 'entry', 'entries')}"
    else:
        contrast = f"but {source.what} has {plural(domain.size, 'label')}, {domain}"
    if clue.is_vector and source.data is None:
        contrast += f", which needs shape ({domain.size},)"
    hint = "these are used as one domain: make them agree"
    if root.lagged and source.data is not None:
        hint += "; the plate counts the gaps between its labels too"
    error = DataError if clue.data or source.data else ModelError
    return error(message, clue.span, hint, [(contrast, source.span)])
