"""Keep an estimate that has failed its checks from being returned as an answer.

Whoever runs a plan under "auto" reports its warnings here. A failure does not stop the user's call at once: the call
goes on to build what it would have returned, and then raises `Unreliable` with that as its `result`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from ppl.errors import Unreliable, warn
from ppl.infer.notices import failures
from ppl.infer.options import Options

P = ParamSpec("P")
T = TypeVar("T")

WHERE_THE_ATTEMPT_IS = "the attempt is this error's `.result`"

#: The failures of the call in hand, if that is `vouched`.
_failures: ContextVar[list[str] | None] = ContextVar("failures", default=None)


def vouched(function: Callable[P, T]) -> Callable[P, T]:
    """The function, which raises `Unreliable` if a failure was reported while it ran. If nested, the outer does."""

    @functools.wraps(function)
    def call(*args: P.args, **keywords: P.kwargs) -> T:
        if _failures.get() is not None:
            return function(*args, **keywords)
        reported: list[str] = []
        before = _failures.set(reported)
        try:
            answer = function(*args, **keywords)
        finally:
            _failures.reset(before)
        if reported:
            raise _unreliable(reported, answer)
        return answer

    return call


def report(warnings: Sequence[str], options: Options) -> None:
    """Give the warnings of a run, unless they reject its answer."""
    if warnings and not reject_failures(warnings, options):
        warn(warnings)


def reject_failures(warnings: Sequence[str], options: Options) -> bool:
    """Report the failures among some warnings, and tell whether there are any. A method that was named has none."""
    rejections = failures(warnings) if options.is_auto else []
    if not rejections:
        return False
    reported = _failures.get()
    if reported is None:  # as for draws that are made only when they are first read
        raise _unreliable(rejections, None)
    reported += rejections
    return True


def _unreliable(rejections: Sequence[str], attempt: Any) -> Unreliable:
    """The error gives every cause, and what to try for the first."""
    parts = [rejection.partition("; ") for rejection in dict.fromkeys(rejections)]
    hints = [remedy for _, _, remedy in parts if remedy][:1]
    if attempt is not None:
        hints.append(WHERE_THE_ATTEMPT_IS)
    error = Unreliable("; ".join(cause for cause, _, _ in parts), hint="; ".join(hints) or None)
    error.result = attempt
    return error
