"""The `Fit` that `Model.fit` gives. What needs pandas or matplotlib is imported by the method that uses it."""

from __future__ import annotations

import contextlib
import math
import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cache, cached_property, partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ppl.api import saving, stored
from ppl.api.arguments import Names, as_options
from ppl.api.inferred import Source
from ppl.api.records.states import reopened, state_from, state_record
from ppl.api.results import Posterior
from ppl.api.state import State
from ppl.api.training import as_fitted
from ppl.api.values import Coords, Estimates, estimates_from
from ppl.api.working import Working
from ppl.errors import TooLarge, Unsupported, warn
from ppl.formats.extensions import format_of
from ppl.infer.notices import failures
from ppl.infer.problem import DEFAULT_MEMORY
from ppl.infer.vouching import vouched
from ppl.ir.domain import Domain
from ppl.ir.expr import Index
from ppl.ir.graph import Node
from ppl.runtime.guards import guarded_methods
from ppl.runtime.resources import as_path

#: One size for all the parameters, or one by name.
Penalty = float | Mapping[str, float]
#: The class `Model`, which is built on this file.
M = TypeVar("M")
T = TypeVar("T")

_MOST_ERRORS_SHOWN = 200


class Effects(NamedTuple):
    """What the data says of the hidden continuous variables, at the fitted values."""

    modes: Estimates
    sds: Estimates


class Outcome(NamedTuple):
    """What came of fitting. `Fit` says what each field is. Those that take time are functions."""

    params: Estimates
    estimators: dict[str, Any]
    log_likelihood: float
    history: np.ndarray
    converged: bool
    methods: dict[str, str]
    warnings: list[str]
    notes: list[str]
    #: Those of the notes that are on other fits which are as good.
    ties: Sequence[str]
    standard_errors: Callable[[], Estimates]
    degrees_of_freedom: Callable[[], float]
    observations: Callable[[], int]
    #: The fitted model with its data still bound.
    with_data: Callable[[], State]
    #: The same without its rows of data. Pinned parameters and the other inputs are written in it.
    without_data: Callable[[], State]
    #: None for a fit that release 0.1 made.
    effects: Callable[[], Effects] | None
    exact: bool
    #: Whether some effects have no closed form and a singular covariance, along whose ridge a sampler only crawls.
    defeats_samplers: bool
    steps: Working | None = None


@guarded_methods
class Fit(Generic[M]):
    """Fitted values, and how they were reached."""

    def __init__(self, outcome: Outcome, as_model: Callable[[State], M]) -> None:
        self._outcome = outcome
        self._as_model = as_model
        #: For each parameter, and for each table under the name of its variable: an array, labelled by `coords`.
        self.params = outcome.params
        #: For each variable that is `Learned`: the fitted estimator or, if indexes are among its parents, one by label.
        self.estimators = outcome.estimators
        #: The log probability or density of the data, with no penalty. NaN after a fit by pseudo-likelihood.
        self.log_likelihood = outcome.log_likelihood
        #: The log likelihood with the penalties, at the start and after each iteration. It never falls.
        self.history = outcome.history
        self.converged = outcome.converged
        #: False if hidden variables were integrated out approximately. `notes` and `warnings` say how well.
        self.exact = outcome.exact
        #: For each name, how it was fitted.
        self.methods = outcome.methods
        self.warnings = outcome.warnings
        #: Columns that were left out, counts of missing cells, and other fits that are as good.
        self.notes = outcome.notes
        #: The working, if it was asked for.
        self.steps = outcome.steps

    @property
    def method(self) -> str:
        return "; ".join(dict.fromkeys(self.methods.values()))

    @cached_property
    def coords(self) -> Coords:
        """For each name, the labels along its axes. A table has its parents' first, and then its own."""
        return self.params.coords

    @cached_property
    def standard_errors(self) -> Estimates:
        """From the observed information. NaN under a penalty, on an edge, and where the data leaves a value open."""
        return self._outcome.standard_errors()

    @cached_property
    def _effects(self) -> Effects:
        if self._outcome.effects is None:
            raise Unsupported("this fit was made by a release that predicted no effects", hint="fit it again")
        return self._outcome.effects()

    @property
    def effects(self) -> Estimates:
        """For each hidden continuous variable, such as the groups' effects: its most probable values."""
        return self._effects.modes

    @property
    def effect_sds(self) -> Estimates:
        """The standard deviations of those given the data, with the fitted values taken as exact."""
        return self._effects.sds

    @cached_property
    def degrees_of_freedom(self) -> float:
        """How many numbers were estimated. NaN with an estimator, which does not say."""
        return self._outcome.degrees_of_freedom()

    @cached_property
    def observations(self) -> int:
        """How many rows, cases or steps have data."""
        return self._outcome.observations()

    @property
    def aic(self) -> float:
        """2 * degrees of freedom - 2 * log likelihood. Lower is better."""
        return 2 * self.degrees_of_freedom - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """degrees of freedom * log(observations) - 2 * log likelihood. Lower is better."""
        return self.degrees_of_freedom * math.log(self.observations) - 2 * self.log_likelihood

    @cached_property
    def model(self) -> M:
        """The model with the fitted values written in it, and its data still bound."""
        return self._as_model(self._outcome.with_data())

    @vouched
    def predict(
        self,
        *names: Any,
        steps: int | None = None,
        along: Names | None = None,
        new_labels: Names = (),
        method: str = "auto",
        seed: int | None = None,
        draws: int | None = None,
        **new: Any,
    ) -> Posterior:
        """As `Posterior.predict`, with the fitted values taken as exact."""
        from ppl.api.predicting.predict import predict
        from ppl.api.predicting.request import as_request

        state = self._outcome.with_data()

        def predicted_by(method: str) -> Posterior:
            options = as_options(method, seed, {"draws": draws})
            request = as_request(state, names, new, steps, along, new_labels, options)
            return Posterior(predict(Source(state, None, request), DEFAULT_MEMORY))

        if method == "auto" and self._outcome.defeats_samplers:
            with contextlib.suppress(Unsupported):
                prediction = predicted_by("laplace")
                if not failures(prediction.warnings):
                    return prediction
        return predicted_by(method)

    def save(self, path: str | os.PathLike[str], *, data: bool | None = None) -> None:
        """Write the fitted model, in the format that the extension names. With `data=True`, its data too.

        What the data said of an unknown that its rows share, such as a group's effect, is written in. If the text can
        only hold that by holding the data, it does, unless `data` is False.
        """
        from ppl.api.carrying import fit_to_save

        if data:
            saving.save(self._outcome.with_data(), as_path(path), data=True)
            return
        may_keep_data = data is None and format_of(as_path(path)) is None
        chosen = fit_to_save(self._outcome.with_data(), self._outcome.without_data(), may_keep_data)
        saving.save(chosen.state, as_path(path), chosen.has_data, chosen.heading)
        warn(chosen.warnings)

    def summary(self) -> str:
        """The values as readable tables, with standard errors if there are few."""
        from ppl.render.fits import show_fit

        notes = [f"note: {note}" for note in self._outcome.ties]
        return "\n".join([show_fit(self, self._shown_errors()), *notes])

    def __repr__(self) -> str:
        if self.steps is None:
            return self.summary()
        return f"{self.steps.text}\n\n{self.summary()}"

    def _repr_markdown_(self) -> str | None:
        """A notebook prefers HTML, but typesets a working only in Markdown. So a fit offers just one of the two."""
        if self.steps is None:
            return None
        lines = [*self.summary().splitlines(), *[f"warning: {warning}" for warning in self.warnings]]
        as_code = textwrap.indent("\n".join(lines), "    ")
        return f"{self.steps.markdown}\n\n{as_code}"

    def _repr_html_(self) -> str | None:
        from ppl.render.html import values_html

        if self.steps is not None:
            return None
        _, _, below_table = self.summary().rpartition("\n\n")
        notes = below_table.splitlines()
        notes += [f"warning: {warning}" for warning in self.warnings]
        return values_html(self.params, self.coords, notes, self._shown_errors())

    def _shown_errors(self) -> Estimates | None:
        count = sum(map(np.size, self.params.values()))
        return self.standard_errors if count <= _MOST_ERRORS_SHOWN else None

    def plot(self, path: Any = None) -> Any:
        """A matplotlib figure of `history`."""
        from ppl.render.plots.figures import plot_history

        return plot_history(self.history, self.log_likelihood, self.method, self.converged, path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Native code and the data's statistics stay behind, so all that needs them is worked out first."""
        outcome = self._outcome
        optional = {}
        if outcome.effects is not None:
            optional["effects"] = _unless_too_large(lambda: [estimates._record() for estimates in self._effects])
        return stored.reduced(
            "fit",
            **optional,
            params=dict(self.params),
            coords=self.coords,
            estimators=self.estimators,
            log_likelihood=self.log_likelihood,
            history=self.history,
            converged=self.converged,
            methods=self.methods,
            warnings=list(map(str, self.warnings)),
            notes=list(map(str, self.notes)),
            ties=list(map(str, outcome.ties)),
            standard_errors=_unless_too_large(lambda: dict(self.standard_errors)),
            degrees_of_freedom=_unless_too_large(lambda: self.degrees_of_freedom),
            observations=self.observations,
            with_data=_unless_too_large(lambda: state_record(outcome.with_data())),
            without_data=_unless_too_large(lambda: state_record(outcome.without_data())),
            exact=self.exact,
            defeats_samplers=outcome.defeats_samplers,
            steps=self.steps and asdict(self.steps),
        )

    @classmethod
    def _from_record(cls, record: stored.Record) -> Fit[Any]:
        return cls(outcome_from(record), stored.class_of("model"))


def _unless_too_large(work_out: Callable[[], T]) -> T | None:
    try:
        return work_out()
    except TooLarge:
        return None


def outcome_from(record: stored.Record) -> Outcome:
    nodes = {}
    for name, coords in record["coords"].items():
        axes = tuple(Index(axis, Domain(labels)) for axis, labels in coords.items())
        nodes[name] = Node(name, "param", axes, None)

    def kept(field: str) -> Any:
        if record[field] is None:
            hint = "fit it again, with a larger `memory`"
            raise TooLarge("this was too large to work out when the fit was pickled", hint=hint)
        return record[field]

    @cache
    def state(field: str) -> State:
        state = reopened(state_from(kept(field)))
        is_of_earlier_release = field == "with_data" and not state.fitted_to
        return as_fitted(state) if is_of_earlier_release else state

    def effects() -> Effects:
        return Effects(*map(estimates_from, kept("effects")))

    return Outcome(
        params=Estimates(record["params"], nodes),
        estimators=record["estimators"],
        log_likelihood=record["log_likelihood"],
        history=record["history"],
        converged=record["converged"],
        methods=record["methods"],
        warnings=record["warnings"],
        notes=record["notes"],
        ties=record["ties"],
        standard_errors=lambda: Estimates(kept("standard_errors"), nodes),
        degrees_of_freedom=partial(kept, "degrees_of_freedom"),
        observations=partial(kept, "observations"),
        with_data=partial(state, "with_data"),
        without_data=partial(state, "without_data"),
        effects=effects if "effects" in record else None,
        exact=record.get("exact", True),
        defeats_samplers=record.get("defeats_samplers", False),
        steps=Working(**record["steps"]) if record.get("steps") else None,
    )
