"""The working of a linear-Gaussian part: the Kalman filter's prediction, gain and update, and then the smoother.

A part that is no chain is a single update, which is written as the conjugate one that it is: precisions add.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.gaussian.filtering import Schedule
from ppl.infer.gaussian.kernels.ordering import parents_first
from ppl.infer.gaussian.kernels.system import ROWS
from ppl.infer.gaussian.lowering.state_space import state_space
from ppl.infer.gaussian.posterior import Gaussian
from ppl.infer.gaussian.textbook import Normal, Step, information_update, kalman_filter, rts_smoother
from ppl.ir.layout import labels_at
from ppl.working import notation as n
from ppl.working.network import SMALLER
from ppl.working.notation import NOTHING, Math
from ppl.working.sheet import Axis, Block, NoWorking, Section, headings, quantity, sections_for, table

_MOST_ENTRIES = 10_000_000  # of the dense equations, which have a column for every cell
_MOST_IN_A_STEP = 2000  # equations
_MOST_WORK = 2e10  # multiply-adds
_FIRST_STEPS = 10  # of a chain that is too long to work through
_WORST_CONDITION = 1e10  # of a covariance that is inverted

LOST_DIGITS = "the book's form loses its digits here, as it does under a very wide prior"

_LEGEND = (
    "The state has the mean m and the covariance P, and a minus marks their predictions. "
    "A, b, Q, C and R are given again only when they change."
)
_TRANSITION = Math("state = A (the state before) + b + Normal(0, Q)", r"x_t = A x_{t-1} + b + \mathcal{N}(0, Q)")
_OBSERVATION = Math("y = C state + Normal(0, R)", r"y_t = C x_t + \mathcal{N}(0, R)")
_READINGS = "Here y is what was observed, less any known term in its mean."
_M_PREDICTED = Math("m-", "m^-")
_P_PREDICTED = Math("P-", "P^-")
_SMOOTHER_GAIN = Math("P A_next' (P-_next)^-1", r"P A_{t+1}^\top (P^-_{t+1})^{-1}")
_SMOOTHED_MEAN = Math("m + G (m*_next - m-_next)", r"m + G\, (m^*_{t+1} - m^-_{t+1})")
_SMOOTHED_COV = Math("P + G (P*_next - P-_next) G'", r"P + G\, (P^*_{t+1} - P^-_{t+1})\, G^\top")


class KalmanWorking:
    """The sections of one part's working. Making it runs the filter."""

    def __init__(self, solved: Gaussian) -> None:
        self._solved = solved
        self._timeline = solved.filtering.timeline
        (factors, keys), self._is_chain = _schedule(solved)
        times, step_of_factor = np.unique(keys, return_inverse=True)
        heights = np.bincount(step_of_factor, solved.system.factors[factors, ROWS])
        cells = len(solved.system.values)
        count = len(times)
        if heights.sum() * cells > _MOST_ENTRIES:
            count = min(count, _FIRST_STEPS)
        if heights[:count].sum() * cells > _MOST_ENTRIES or heights.max() > _MOST_IN_A_STEP:
            raise NoWorking("its matrices are too large to write out", hint=SMALLER)
        self._omitted = len(times) - count
        self._times = times[:count]

        taken = step_of_factor < count
        self._steps, self._states = state_space(solved.system, factors[taken], keys[taken])
        if sum(len(state) ** 3 for state in self._states) > _MOST_WORK:
            raise NoWorking("its matrices are too large to write out", hint=SMALLER)
        self._filtered = kalman_filter(self._steps)

    def sections(self, is_filtered: bool) -> list[Section]:
        if not self._is_chain:
            updates = sections_for(len(self._steps), self._update, "update")
            posteriors = [self._static_posterior(step) for step in range(len(self._steps))]
            return [*updates, *self._cut_short("update"), self._answer("The posterior", posteriors)]

        steps = sections_for(len(self._steps), self._step, "step")
        sections = [Section("The Kalman filter", [_TRANSITION, _OBSERVATION, _READINGS, _LEGEND]), *steps]
        if is_filtered or self._omitted:
            posteriors = [step.updated for step in self._filtered]
            return [*sections, *self._cut_short("step"), self._answer("Given the past", posteriors, in_time_only=True)]
        return [*sections, *self._smoother()]

    def _cut_short(self, noun: str) -> list[Section]:
        if not self._omitted:
            return []
        sentence = f"Cut short: the {self._omitted:,} {noun}s after these are not worked."
        if self._is_chain:
            sentence += " Nor is the smoother, which starts from the last."
        return [Section("", [sentence])]

    # Names

    def _cell(self, cell: int) -> Math:
        node, _ = self._solved.describe(cell)
        place = (cell - self._solved.layout.spans[node.name].start) % int(np.prod(node.shape))
        return n.cell(node.name, labels_at(node.axes, np.unravel_index(place, node.shape)))

    def _state(self, step: int) -> Math:
        cells = n.listed(map(self._cell, self._states[step].tolist()))
        return n.phrase(n.words("The state:"), cells if cells.text else n.words("nothing unknown"))

    def _title(self, step: int) -> str:
        time = self._timeline.time
        assert time is not None
        position = int(self._timeline.step_of(self._times[step]))
        if position < 0:
            return "before the first step"
        if position == time.size:
            return "after the last step"
        return f"at {time.name} = {n.label(time.domain.labels[position]).text}"

    # The filter

    def _matrices(self, step: int) -> list[Block]:
        """Those of the model's matrices that are not as they were at the step before."""
        now = self._steps[step]
        blocks: list[Block] = []
        for letter, matrix in zip(Step._fields, now, strict=True):
            before = getattr(self._steps[step - 1], letter) if step else np.zeros(0)
            is_same = before.shape == matrix.shape and np.allclose(before, matrix, rtol=1e-12, atol=0)
            if matrix.size and (letter == "y" or not is_same):
                blocks.append(quantity(n.symbol(letter), NOTHING, matrix))
        return blocks

    def _step(self, step: int) -> Section:
        filtered = self._filtered[step]
        model = self._steps[step]
        blocks = [self._state(step), *self._matrices(step)]
        mean = Math("A m + b", "A m + b") if model.A.size else n.symbol("b")
        cov = Math("A P A' + Q", r"A P A^\top + Q") if model.A.size else n.symbol("Q")
        if model.b.size:
            blocks.append(quantity(_labelled("prediction", _M_PREDICTED), mean, filtered.predicted.mean))
            blocks.append(quantity(_labelled("prediction", _P_PREDICTED), cov, filtered.predicted.cov))
        if model.b.size and model.y.size:
            blocks += self._correction(step)
        elif model.b.size:
            blocks.append("Nothing is observed, so m and P are the prediction.")
        return Section(f"Filter {self._title(step)}", blocks)

    def _correction(self, step: int) -> list[Block]:
        filtered = self._filtered[step]
        innovation = self._steps[step].y - filtered.forecast.mean
        lines = [
            ("innovation", "v", Math("y - C m-", "y - C m^-"), innovation),
            ("innovation", "S", Math("C P- C' + R", r"C P^- C^\top + R"), filtered.forecast.cov),
            ("gain", "K", Math("P- C' S^-1", r"P^- C^\top S^{-1}"), filtered.gain),
            ("update", "m", Math("m- + K v", "m^- + K v"), filtered.updated.mean),
            ("update", "P", Math("P- - K S K'", r"P^- - K S K^\top"), filtered.updated.cov),
        ]
        return [quantity(_labelled(stage, n.symbol(letter)), formula, value) for stage, letter, formula, value in lines]

    # A single update

    def _static_posterior(self, step: int) -> Normal:
        model = self._steps[step]
        if _has_precision(model):
            return information_update(Normal(model.b, model.Q), model).updated
        return self._filtered[step].updated

    def _update(self, step: int) -> Section:
        model = self._steps[step]
        blocks: list[Block] = [self._state(step)]
        if not model.b.size:
            return Section("A Gaussian update", blocks)
        blocks.append(quantity(_labelled("prior mean", _M_PREDICTED), NOTHING, model.b))
        blocks.append(quantity(_labelled("prior covariance", _P_PREDICTED), NOTHING, model.Q))
        if not model.y.size:
            return Section("A Gaussian update", [*blocks, "Nothing is observed, so that is the posterior."])
        blocks += [_OBSERVATION, _READINGS]
        blocks += [quantity(n.symbol(letter), NOTHING, getattr(model, letter)) for letter in "yC"]
        is_independent = np.count_nonzero(model.R) == np.count_nonzero(np.diag(model.R))
        if is_independent:
            blocks.append(quantity(n.phrase(n.words("the diagonal of"), n.symbol("R")), NOTHING, np.diag(model.R)))
        else:
            blocks.append(quantity(n.symbol("R"), NOTHING, model.R))
        if not _has_precision(model):
            return Section("A Gaussian update", [*blocks, *self._correction(step)])

        informed = information_update(Normal(model.b, model.Q), model)
        lines = [
            ("statistic", "J", Math("C' R^-1 C", r"C^\top R^{-1} C"), informed.precision),
            ("statistic", "h", Math("C' R^-1 y", r"C^\top R^{-1} y"), informed.potential),
            ("posterior", "P", Math("((P-)^-1 + J)^-1", r"((P^-)^{-1} + J)^{-1}"), informed.updated.cov),
            ("posterior", "m", Math("P ((P-)^-1 m- + h)", r"P\, ((P^-)^{-1} m^- + h)"), informed.updated.mean),
        ]
        blocks += [
            quantity(_labelled(stage, n.symbol(letter)), formula, value) for stage, letter, formula, value in lines
        ]
        return Section("A Gaussian update", blocks)

    # The smoother

    def _smoother(self) -> list[Section]:
        smoothed = rts_smoother(self._steps, self._filtered)
        last = len(smoothed) - 1

        def write(position: int) -> Section:
            step = last - 1 - position
            gain, posterior = smoothed[step]
            blocks: list[Block] = [self._state(step)]
            if gain.size:
                blocks += [
                    quantity(_labelled("gain", n.symbol("G")), _SMOOTHER_GAIN, gain),
                    quantity(_labelled("smoothed", Math("m*", "m^*")), _SMOOTHED_MEAN, posterior.mean),
                    quantity(_labelled("smoothed", Math("P*", "P^*")), _SMOOTHED_COV, posterior.cov),
                ]
            return Section(f"Smooth {self._title(step)}", blocks)

        start = "It goes backwards from the last step, where the smoothed m* and P* are the filter's m and P."
        answer = self._answer("Given all the evidence", [step.posterior for step in smoothed])
        return [Section("The Rauch-Tung-Striebel smoother", [start]), *sections_for(last, write, "step"), answer]

    def _answer(self, title: str, beliefs: Sequence[Normal], in_time_only: bool = False) -> Section:
        """The mean and the standard deviation of each cell, from the first state that holds it."""
        moments: dict[int, tuple[float, float]] = {}
        for state, belief in zip(self._states, beliefs, strict=True):
            deviations = np.sqrt(np.maximum(np.diag(belief.cov), 0))
            for cell, mean, deviation in zip(state.tolist(), belief.mean, deviations, strict=True):
                if not in_time_only or self._solved.filtering.cell_keys[cell] >= 0:
                    moments.setdefault(cell, (mean, deviation))
        cells = sorted(moments)
        rows = Axis(NOTHING, len(cells), lambda position: self._cell(cells[position]))
        values = np.array([moments[cell] for cell in cells])
        self._confirm(cells, values.reshape(-1, 2), in_time_only)
        columns = headings(n.words("mean"), n.words("sd"))
        return Section("The answer", [table(n.words(title), NOTHING, [rows], columns, values)])

    def _confirm(self, cells: Sequence[int], moments: np.ndarray, is_filtered: bool) -> None:
        """The book subtracts one covariance from another, so make sure that the digits which are shown are left."""
        solved = self._solved
        expected = np.zeros((len(solved.system.values), 2))
        for name in {solved.layout.node_of(cell) for cell in cells}:
            node = solved.layout.hidden[name]
            means, variances = solved.filtering.moments(node) if is_filtered else solved.moments(name)
            expected[solved.layout.spans[name]] = np.column_stack([means.ravel(), np.sqrt(variances).ravel()])
        expected = expected[list(cells)]
        if not np.allclose(moments, expected, rtol=1e-5, atol=1e-6 * expected[:, 1].max(initial=0) + 1e-12):
            raise NoWorking(LOST_DIGITS, hint="`infer` works with square roots, and is not affected")


def _schedule(solved: Gaussian) -> tuple[Schedule, bool]:
    """The factors in order, and whether they form a chain. If they cannot be put in time, they are all one step."""
    system = solved.system
    if solved.part.events or solved.layout.flat(system).size:
        raise NoWorking("a Gaussian update starts from a normal prior, and this model has a flat one or a factor")
    try:
        return solved.filtering.schedule, solved.filtering.timeline.time is not None
    except Unsupported:
        factors, _ = parents_first(system, system.defining_factors())
        return Schedule(factors, np.zeros(len(factors), dtype=int)), False


def _has_precision(step: Step) -> bool:
    """Whether a prior's covariance can be inverted, which it cannot if a cell has no noise of its own."""
    return bool(step.b.size and step.y.size and np.linalg.cond(step.Q) < _WORST_CONDITION)


def _labelled(stage: str, name: Math) -> Math:
    return n.phrase(n.words(f"{stage}:"), name)
