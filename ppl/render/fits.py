"""A fit as text: a table of its estimates, how they were found, and its scores."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.errors import listing
from ppl.render.text import MOST_ROWS, amount, first_cells, number, plain, table


def show_fit(fit: Any, errors: Mapping[str, Any] | None) -> str:
    """The text of a `ppl.Fit`. `errors` has the standard errors, with NaN where there is none."""
    lines = []
    if fit.params:
        lines += _estimates(fit, errors or {})
        lines.append("")
    lines += _methods(fit)
    if not math.isnan(fit.log_likelihood):
        scores = f"log likelihood {number(fit.log_likelihood)}"
        if not fit.exact:
            scores += " (approximate)"
        if not math.isnan(fit.bic):
            scores += f"; BIC {number(fit.bic)} (lower is better)"
        lines.append(scores)
    return "\n".join(lines)


def _estimates(fit: Any, errors: Mapping[str, Any]) -> list[str]:
    has_errors = not all(np.isnan(error).all() for error in errors.values())
    headings = ["", "estimate"]
    if has_errors:
        headings.append("std. error")
    rows = [headings]
    left_out = 0
    for name, value in fit.params.items():
        estimates = np.asarray(value)
        for title, cell in first_cells(name, fit.coords[name]):
            row = [title, number(estimates[cell])]
            if has_errors:
                row.append(amount(np.asarray(errors[name])[cell]))
            rows.append(row)
        left_out += max(0, estimates.size - MOST_ROWS)
    lines = [table(rows)]
    if left_out:
        lines.append(f"... and {left_out:,} more; --json gives them all")
    return lines


def _methods(fit: Any) -> list[str]:
    """The method that found each parameter, and whether they converged."""
    outcome = "converged" if fit.converged else "NOT converged"
    iterations = len(fit.history) - 1
    if iterations > 1:
        outcome += f" after {iterations:,} iterations"
    names_by_method: dict[str, list[str]] = {}
    for name, method in fit.methods.items():
        names_by_method.setdefault(method, []).append(plain(name))
    if len(names_by_method) == 1:
        (method,) = names_by_method
        return [f"{method}; {outcome}"]
    lines = [f"{listing(names)}: {method}" for method, names in names_by_method.items()]
    return [*lines, outcome]
