"""Find a few cells of a Gaussian system without which the others fall into small groups."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

_MOST_SHARED = 8  # cells
_LARGEST_GROUP = 3


class Groups(NamedTuple):
    """The equations' columns are the places in a group, then the shared cells, and last the target."""

    #: The cells of each group, with the axes (group, place). A smaller group is filled up with -1.
    members: np.ndarray
    shared: np.ndarray
    #: For each cell of the system: its group, or else -1; and its column, which for a known cell is the target's.
    group_of: np.ndarray
    column_of: np.ndarray

    @property
    def size(self) -> int:
        return self.members.shape[1]

    @property
    def target(self) -> int:
        """The last column."""
        return self.size + len(self.shared)


def find_groups(unknown: np.ndarray, nodes: Iterable[slice], equations: Sequence[np.ndarray]) -> Groups | None:
    """Share the cells of one more node at a time, from the smallest, until the groups are small.

    `nodes` has each node's cells. Each array of `equations` has the cells that they read, as (equation, term).
    """
    is_grouped = unknown.copy()
    for cells in [slice(0, 0), *sorted(nodes, key=lambda cells: cells.stop - cells.start)]:
        is_grouped[cells] = False
        shared = np.flatnonzero(unknown & ~is_grouped)
        if len(shared) > _MOST_SHARED:
            return None
        leaders = _leaders(is_grouped, equations)
        if leaders is not None:
            return _numbered(is_grouped, leaders, shared)
    return None


def _leaders(is_grouped: np.ndarray, equations: Sequence[np.ndarray]) -> np.ndarray | None:
    """Give the first cell of each cell's group, or None if some group is too large.

    Each round passes the least number across each equation, so a small group is settled after a few.
    """
    nowhere = len(is_grouped)
    leaders = np.where(is_grouped, np.arange(nowhere), nowhere)
    for _ in range(_LARGEST_GROUP):
        before = leaders.copy()
        for cells in equations:
            least = before[cells].min(axis=1, keepdims=True)
            np.minimum.at(leaders, cells.ravel(), np.broadcast_to(least, cells.shape).ravel())
        leaders[~is_grouped] = nowhere
        if np.bincount(leaders[is_grouped]).max(initial=0) > _LARGEST_GROUP:
            return None
        if np.array_equal(leaders, before):
            return leaders
    return None


def _numbered(is_grouped: np.ndarray, leaders: np.ndarray, shared: np.ndarray) -> Groups:
    cells = np.flatnonzero(is_grouped)
    distinct, groups = np.unique(leaders[cells], return_inverse=True)
    members = side_by_side(cells, groups, len(distinct))
    size = members.shape[1]

    group_of = np.full(len(is_grouped), -1)
    group_of[cells] = groups
    column_of = np.full(len(is_grouped), size + len(shared))
    column_of[cells] = places_within(groups)
    column_of[shared] = size + np.arange(len(shared))
    return Groups(members, shared, group_of, column_of)


def places_within(groups: np.ndarray) -> np.ndarray:
    """For each item, count the earlier ones of its group."""
    order = np.argsort(groups, kind="stable")
    in_order = groups[order]
    places = np.empty(len(groups), int)
    places[order] = np.arange(len(groups)) - np.searchsorted(in_order, in_order)
    return places


def side_by_side(items: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Lay items out with the axes (group, place), and -1 where a group has no more."""
    places = places_within(groups)
    table = np.full((count, places.max(initial=-1) + 1), -1)
    table[groups, places] = items
    return table
