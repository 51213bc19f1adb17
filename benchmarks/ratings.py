"""How the time and the memory of TrueSkill by expectation propagation grow with the games."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import ppl
from benchmarks import scale

STEADY = """
plate p in players
skill[p] ~ Normal(25, 25/3)
a[g] ~ Normal(skill[winner[g]], 25/6)
b[g] ~ Normal(skill[loser[g]], 25/6)
observe a[g] > b[g]
"""
DRIFTING = """
plate p in players, t in 100
skill[p, 0] ~ Normal(25, 25/3)
skill[p, t] ~ Normal(skill[p, t-1], 0.25)
a[g] ~ Normal(skill[winner[g], season[g]], 25/6)
b[g] ~ Normal(skill[loser[g], season[g]], 25/6)
observe a[g] > b[g]
"""


def _rating(text: str, players_for: Callable[[int], int], games: int) -> scale.Task:
    """Simulate games between players who meet at random. The task goes from the text to each skill's mean and sd."""
    players = players_for(games)
    rng = np.random.default_rng(0)
    skill = rng.normal(25, 25 / 3, players)
    first = rng.integers(players, size=games)
    second = (first + rng.integers(1, players, size=games)) % players
    first_wins = rng.normal(skill[first], 25 / 6) > rng.normal(skill[second], 25 / 6)
    winner, loser = np.where(first_wins, [first, second], [second, first])
    seasons = {"season": np.arange(games) * 100 // games} if text is DRIFTING else {}

    def task() -> None:
        league = ppl.model(text).given(seasons, players=players, winner=winner, loser=loser)
        post = league.infer("skill", method="ep")
        if not (post.diagnostics["converged"] and np.all(post["skill"].sd > 0)):
            raise SystemExit("expectation propagation did not converge, so the times mean nothing")

    return task


#: Each league's model, and its players for a number of games.
LEAGUES = {
    "12 players": (STEADY, lambda games: 12),
    "A player for each 10 games": (STEADY, lambda games: games // 10),
    "A player for each 100 games, over 100 seasons": (DRIFTING, lambda games: games // 100),
}


def _prepared(title: str, games: int) -> scale.Task:
    return _rating(*LEAGUES[title], games)


def table() -> Iterator[str]:
    _rating(STEADY, lambda games: games // 10, 20_000)()  # loads the factorised form, which a small league does not use
    return scale.table("ratings", [scale.Work(title, "games", 10_000, partial(_prepared, title)) for title in LEAGUES])
