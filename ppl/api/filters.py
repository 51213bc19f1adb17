"""Online filtering. The model is laid over a short window of its time plate, which moves on with each step.

The window holds as many observations as the lags reach back to. All that is older lives on in the
belief that the forward algorithm carries, so a step's cost does not grow with the steps before it.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.api import stored
from ppl.api.keys import before_bracket, checked_keys
from ppl.api.plates import index_named
from ppl.api.records.beliefs import belief_from, belief_record, marginal_from, marginal_record
from ppl.api.records.states import state_from, state_record, unless_none
from ppl.api.state import State
from ppl.api.step_plans import Slice, StepPlans
from ppl.api.values import UnknownName
from ppl.api.windows import reach_of, time_axes, window_index
from ppl.data.conversion import as_data
from ppl.data.masks import without_masks
from ppl.elaborate.program import Program
from ppl.elaborate.text.outline import Outline
from ppl.elaborate.text.right_sides import family_of, leaves
from ppl.elaborate.time.horizon import Window
from ppl.errors import DataError, ImpossibleEvidence, ModelError, Unsupported, did_you_mean, listing
from ppl.infer import planner
from ppl.infer.elimination.online import Belief
from ppl.infer.elimination.queries import JUNCTION_TREE
from ppl.infer.marginals import Marginal
from ppl.infer.problem import Problem
from ppl.infer.query import FilterStepQuery
from ppl.infer.result import StepResult
from ppl.render.text import show_marginals
from ppl.runtime.guards import guarded_methods
from ppl.syntax import tree as t

#: Types whose values are single cells, with no labelled axes.
_PLAIN = frozenset([float, int, bool, str, np.float64, np.int64, np.bool_, np.str_])
_NO_PLANS = StepPlans()


class Progress(NamedTuple):
    """How far a filter has come."""

    taken: int = 0
    #: How many steps back the model reads, and that many of the latest slices.
    reach: int = 0
    recent: tuple[Slice, ...] = ()
    #: The shape of one slice of each name that has been given.
    shapes: Mapping[str, tuple[int, ...]] = {}
    #: All that the steps so far tell about later ones.
    belief: Any = None
    log_evidence: float = 0.0
    marginals: Mapping[str, Marginal] = {}

    def facing(self, new: Slice) -> Progress:
        """The progress with one more slice in its window, which has yet to be taken."""
        shapes = self.shapes
        if not new.keys() <= shapes.keys():
            shapes = {**shapes, **{name: array.shape for name, array in new.items()}}
        return Progress(self.taken, self.reach, (*self.recent, new), shapes, self.belief)

    @property
    def position(self) -> int:
        """Where the latest slice lies in the window."""
        return len(self.recent) - 1

    def after(self, step: StepResult) -> Progress:
        """The progress once its latest slice has been taken. A slice that no lag reaches any more is dropped."""
        recent = self.recent[1:] if len(self.recent) > self.reach else self.recent
        return Progress(self.taken + 1, self.reach, recent, self.shapes, step.belief, step.log_evidence, step.marginals)


def start_filter(state: State, plate: str, start: Any, memory: float) -> Filter:
    if not isinstance(start, numbers.Integral):
        raise ModelError(f"`start` is a whole number, but this is {start!r}")
    names = state.text.outline
    index = index_named(plate, names.indexes)
    axes = time_axes(names, index)
    if state.cases is not None:
        raise Unsupported("cases cannot be filtered online", hint="make the sequences a plate, as in `z[s, t]`")
    for key in state.interventions:
        if before_bracket(key) in axes:
            raise Unsupported(f"`{key}` is set by `do`, which cannot be filtered online", hint="write it as a line")
    for key, value in {**names.written, **state.values}.items():
        if value is not None and before_bracket(key) in axes:
            hint = "give it step by step, to `update`"
            raise DataError(f"`{key}` runs along `{plate}`, and is given already", hint=hint)
    return Filter(state, index, int(start), memory, Progress())


@guarded_methods
class Filter(Mapping[str, Marginal]):
    """The variables at the latest step, given all steps so far. `update` returns the next filter."""

    exact = True

    def __init__(self, state: State, index: str, start: int, memory: float, progress: Progress) -> None:
        self._state = state
        self._index = index
        self._start = start
        self._memory = memory
        self._progress = progress
        self._plans = _NO_PLANS
        #: For each name that runs along time, which of its axes that is. It is found at the first `update`.
        self._axes: dict[str, int] = {}

    @property
    def method(self) -> str:
        if isinstance(self._progress.belief, Belief | None):
            return str(JUNCTION_TREE)
        from ppl.infer.gaussian.posterior import FILTER  # which is slow to import

        return FILTER

    @property
    def step(self) -> int | None:
        """The label of the latest step."""
        if not self._progress.taken:
            return None
        return self._start + self._progress.taken - 1

    @property
    def log_evidence(self) -> float:
        return self._progress.log_evidence

    def __getitem__(self, name: str) -> Marginal:
        if name not in self._progress.marginals:
            contents = "it has the finite or else the normal variables, once `update` has been called"
            raise UnknownName(f"this filter has no `{name}`", hint=did_you_mean(str(name), self) or contents)
        return self._progress.marginals[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._progress.marginals)

    def __len__(self) -> int:
        return len(self._progress.marginals)

    def __repr__(self) -> str:
        return show_marginals(self, self.method, self.exact, self.log_evidence)

    def update(self, table: Mapping[str, Any] | None = None, /, **values: Any) -> Filter:
        """The filter after one more step with these observations and inputs. What is left out is missing."""
        if table is not None:
            if not hasattr(table, "keys"):
                raise DataError("`update` takes each value by name", hint="write it as `update(x=1.5)`")
            values = {**table, **values}
        names = self._state.text.outline
        if not self._axes:
            self._axes = time_axes(names, self._index)
        new = _as_slice(names, values, self._axes, self._progress.shapes)
        progress = self._progress.facing(new)
        if not progress.taken:
            progress = progress._replace(reach=reach_of(self._elaborate(progress), self._index))

        state = self._state
        plans = self._plans
        step = plans.take(progress.recent, progress.shapes, progress.belief)
        if step is None:
            program = self._elaborate(progress)
            time = window_index(program, self._index)
            problem = Problem(program.graph, program.evidence, self._memory)
            step = planner.answer(problem, FilterStepQuery(time, progress.position, progress.reach, progress.belief))
            if step.log_evidence == -np.inf:
                raise _impossible(new, self._start + progress.taken)
            state = state.having_seen(program)
            if progress.position == progress.reach:
                plans = plans.having_taken(step, program, time, self._memory, progress.recent, progress.shapes)

        following = Filter(state, self._index, self._start, self._memory, progress.after(step))
        following._axes = self._axes
        following._plans = plans
        return following

    def _elaborate(self, progress: Progress) -> Program:
        first = self._start + progress.taken - progress.position
        window = Window(self._index, range(first, first + progress.reach + 2), self._start)
        values = {**self._state.values, **self._window(progress)}
        return self._state._replace(values=values, horizon=window).elaborate()

    def _window(self, progress: Progress) -> dict[str, np.ndarray]:
        """The window's data. It ends with a step that has none, so that no variable ever counts as wholly observed."""
        length = progress.reach + 2
        arrays = {name: np.full((length, *shape), None) for name, shape in progress.shapes.items()}
        for position, values in enumerate(progress.recent):
            for name, array in values.items():
                arrays[name][position] = array[()]
        for name in self._state.text.outline.inputs.keys() & arrays.keys():
            # A `where` is evaluated at every step of the window, so the steps to come repeat the latest inputs.
            arrays[name][progress.position + 1 :] = arrays[name][progress.position, ...]
        return {name: np.moveaxis(array, 0, self._axes[name]) for name, array in arrays.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        progress = self._progress
        return stored.reduced(
            "filter",
            state=state_record(self._state),
            index=self._index,
            start=self._start,
            memory=self._memory,
            taken=progress.taken,
            reach=progress.reach,
            recent=list(progress.recent),
            shapes=dict(progress.shapes),
            belief=unless_none(belief_record, progress.belief),
            log_evidence=progress.log_evidence,
            marginals={name: marginal_record(marginal) for name, marginal in progress.marginals.items()},
        )

    @classmethod
    def _from_record(cls, record: stored.Record) -> Filter:
        progress = Progress(
            taken=record["taken"],
            reach=record["reach"],
            recent=tuple(record["recent"]),
            shapes=record["shapes"],
            belief=unless_none(belief_from, record["belief"]),
            log_evidence=record["log_evidence"],
            marginals={name: marginal_from(marginal) for name, marginal in record["marginals"].items()},
        )
        return cls(state_from(record["state"]), record["index"], record["start"], record["memory"], progress)


def _as_slice(
    names: Outline, values: Mapping[str, Any], axes: Mapping[str, int], shapes: Mapping[str, tuple[int, ...]]
) -> Slice:
    """Check the values of one step, against the model and against the `shapes` that they had before."""
    values = without_masks(dict(values))
    arrays = _like_those_before(values, shapes)
    if arrays is not None:
        return arrays
    arrays = {}
    for name, value in checked_keys(names, values).items():
        if value is None:
            continue
        array = np.array(value, dtype=object)
        if name not in axes:
            raise DataError(f"`{name}` does not run along time", hint="give it to the model, with `given`")
        if any(as_data(name, value).axes):
            raise DataError(f"one step of `{name}` cannot have labelled axes", hint="give a list or an array")
        if shapes.get(name, array.shape) != array.shape or array.ndim < axes[name]:
            hint = "leave out only the axis of time"
            raise DataError(f"one step of `{name}` cannot have shape {array.shape}", hint=hint)
        if name in names.lines and _has_axis_of_time(names, name, array):
            raise DataError(f"`{name}` is given more than one step", hint="call `update` once for each step")
        arrays[name] = array
    return arrays


def _like_those_before(values: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any] | None:
    """The slice, if it needs no more checks: it has only plain values, with the names and shapes of earlier steps."""
    arrays = {}
    for name, value in values.items():
        if name not in shapes:
            return None
        if value is None:
            continue
        if not _is_plain(value):
            return None
        arrays[name] = np.array(value, dtype=object)
        if arrays[name].shape != shapes[name]:
            return None
    return arrays


def _is_plain(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.dtype.kind in "fibU"
    if type(value) in (list, tuple):
        return all(item is None or type(item) in _PLAIN for item in value)
    return type(value) in _PLAIN


def _has_axis_of_time(names: Outline, variable: str, array: np.ndarray) -> bool:
    """Whether an array has an axis for every subscript of a variable whose cells are surely single numbers."""
    lines = names.lines[variable]
    target = lines[0].target
    if array.ndim < len(target.subscripts) or isinstance(target.type, t.Subscript):
        return False
    for line in lines:
        for family in map(family_of, leaves(line.value)):
            if family is None or family.event_rank:
                return False
    return True


def _impossible(new: Slice, step: int) -> ImpossibleEvidence:
    facts = listing(f"{name} = {array.tolist()!r}" for name, array in new.items()) or "what the model observes"
    message = f"the evidence is impossible: after the steps before it, {facts} cannot hold at step {step}"
    return ImpossibleEvidence(message, hint="the filter is unchanged, so the step can be given again")
