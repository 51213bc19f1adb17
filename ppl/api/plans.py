"""The plan that `explain` returns: the planner's own, in words and figures."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from ppl.api import stored
from ppl.api.working import Working
from ppl.errors import listing, show_bytes, show_count
from ppl.infer import plan as planned

_CLIQUES_SHOWN = 12


@dataclass(frozen=True)
class Plan:
    """How a query would be answered, and at what cost."""

    method: str
    exact: bool
    reason: str
    #: The maximal cliques. One that repeats along a plate is listed once, with that plate's index.
    cliques: tuple[tuple[str, ...], ...]
    #: The size of the largest clique, less one.
    width: int
    #: The cells of all cliques' tables, repeats included.
    cells: int
    #: About how much memory running it takes.
    bytes: int
    #: The methods that were asked first, each with its reason for declining.
    declined: dict[str, str]
    #: The working, if it was asked for. The plan then shows that in its own place.
    steps: Working | None = field(default=None, repr=False)

    def __str__(self) -> str:
        if self.steps is not None:
            return self.steps.text
        lines = [
            f"method: {self.method}",
            f"reason: {self.reason}",
            f"cost: width {self.width}, {show_count(self.cells)} cells, about {show_bytes(self.bytes)}",
        ]
        if self.cliques:
            largest = sorted(self.cliques, key=len, reverse=True)[:_CLIQUES_SHOWN]
            lines.append("cliques:")
            lines += [f"  {listing(clique, 12, ',').replace(' , ', ', ')}" for clique in largest]
            if len(self.cliques) > len(largest):
                lines.append(f"  and {len(self.cliques) - len(largest):,} more")
        if self.declined:
            lines.append("declined:")
            lines += [f"  {method}: {reason}" for method, reason in self.declined.items()]
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def __hash__(self) -> int:
        return hash((self.method, self.reason))

    def __reduce__(self) -> tuple[Any, ...]:
        return stored.reduced("plan", plan=asdict(self))

    @classmethod
    def _from_record(cls, record: stored.Record) -> Plan:
        fields = record["plan"]
        steps = fields.get("steps")
        return cls(**fields | {"steps": steps and Working(**steps)})

    def _repr_markdown_(self) -> str | None:
        return None if self.steps is None else self.steps.markdown

    def _repr_html_(self) -> str | None:
        from ppl.render.html import plan_html

        if self.steps is not None:
            return None
        facts = {
            "method": self.method,
            "reason": self.reason,
            "width": str(self.width),
            "cells": show_count(self.cells),
            "bytes": f"about {show_bytes(self.bytes)}",
        }
        return plan_html(facts, self.cliques, self.declined)


def explained(plan: planned.Plan, steps: Working | None = None) -> Plan:
    description = plan.describe()
    return Plan(
        str(plan.method),
        plan.method.exact,
        description.reason,
        description.cliques,
        description.width,
        description.cells,
        int(description.bytes),
        dict(plan.declined),
        steps,
    )
