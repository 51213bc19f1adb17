"""The posterior that `infer` and `predict` return.

What a plain query does not need is imported by the method that uses it, so that such a query starts quickly.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ppl.api.arguments import Names, as_names, as_options
from ppl.api.inferred import Inferred, Source
from ppl.api.keys import normal
from ppl.api.plates import names_of_time
from ppl.errors import Unsupported
from ppl.infer.marginals import Marginal
from ppl.infer.problem import is_unknown, unknowns
from ppl.infer.ragged import is_vast, listed, spread
from ppl.infer.vouching import vouched
from ppl.render.text import footer, show_marginals
from ppl.runtime.guards import guarded_methods

if TYPE_CHECKING:
    from ppl.api.asking.inquiry import Inquiry
    from ppl.api.evidence import EvidenceEstimate
    from ppl.render.joints import JointSummary, JointTable


@guarded_methods
class Posterior(Mapping[str, Marginal]):
    """Each asked name's `Marginal`, and how they were reached."""

    __slots__ = ("_every_name", "_inferred", "_inquiry", "_marginal_of")

    def __init__(self, inferred: Inferred) -> None:
        self._inferred = inferred
        self._inquiry: Inquiry | None = None
        # A query reads a marginal for each variable, so these two are kept at hand.
        self._every_name: Container[str] = inferred.problem.graph.nodes if inferred.asked is None else ()
        self._marginal_of = inferred.result.marginal

    # The marginals

    def __getitem__(self, name: str) -> Marginal:
        """The marginal of a name. That of any other variable, cell or expression is worked out from this posterior."""
        is_at_hand = type(name) is str and name in self._every_name
        marginal = self._marginal_of(name) if is_at_hand else self._marginal(name)
        if marginal._node.layout is None:
            return marginal
        return spread(marginal, self._inferred.problem.memory)

    def __iter__(self) -> Iterator[str]:
        if self._inferred.asked is None:
            return iter(unknowns(self._inferred.problem))
        return iter(self._inferred.asked)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def get(self, name: str, default: Any = None) -> Any:
        """The marginal of a name that was asked for or observed. Nothing further is worked out."""
        return default if self._held(name) is None else self[name]

    def _held(self, name: Any) -> Marginal | None:
        """A marginal over the axes that inference keeps it on. Those of ragged sequences are not the user's."""
        if not isinstance(name, str):
            return None
        inferred = self._inferred
        nodes = inferred.problem.graph.nodes
        if inferred.asked is None:
            if name in nodes:
                return inferred.result.marginal(name)
        elif name in inferred.asked:
            return inferred.result.marginal(inferred.asked[name])
        elif name in nodes and not is_unknown(inferred.problem, name):
            return inferred.result.marginal(name)
        return None if normal(name) == name else self._held(normal(name))

    def _marginal(self, name: str) -> Marginal:
        return self._held(name) or self._further().marginal(name)

    def _for_table(self) -> Mapping[str, Marginal]:
        """The marginals for a table, which lists only the cells that there are."""
        return _LazyMarginals(list(self), lambda name: listed(self._marginal(name)))

    def _for_file(self, name: str) -> Marginal:
        """A marginal for a file, which has it as an array unless that is vast."""
        marginal = self._marginal(name)
        return listed(marginal) if is_vast(marginal._node) else self[name]

    # How they were reached

    @property
    def method(self) -> str:
        return str(self._inferred.result.method)

    @property
    def exact(self) -> bool:
        return self._inferred.result.method.exact

    @property
    def log_evidence(self) -> Any:
        return self._inferred.result.log_evidence

    @property
    def warnings(self) -> list[str]:
        return [*self._inferred.state.require_program().warnings, *map(str, self._inferred.result.warnings)]

    @property
    def diagnostics(self) -> dict[str, Any]:
        """Figures on how an approximation went, such as "ess", the effective sample size of weighted draws."""
        return dict(self._inferred.result.diagnostics)

    @property
    def notes(self) -> list[str]:
        """What was done: columns that were left out, counts of missing cells, and components that were matched."""
        state = self._inferred.state
        return [*state.notes, *state.require_program().notes, *self._inferred.result.notes]

    # Further questions

    def _further(self) -> Inquiry:
        if self._inquiry is None:
            from ppl.api.asking.inquiry import Inquiry

            self._inquiry = Inquiry(self._inferred)
        return self._inquiry

    @vouched
    def query(self, text: str) -> Any:
        """The value of `P(b > 0)` or `E(a * b | c > 0)` in this posterior. After `cases`, one for each row."""
        return self._further().query(text).result.value

    def joint(self, *names: str) -> JointTable | JointSummary:
        """The joint of some names, cells or expressions: a table if they are finite, or else their `mean` and `cov`.

        With an index, as in "z[t-1]", "z[t]", there is one for each step.
        """
        return self._further().joint(as_names(names))

    @vouched
    def estimate_evidence(self, seed: int | None = None) -> EvidenceEstimate:
        """The log evidence and its standard error, by bridge sampling from the draws. An exact one has the error 0."""
        from ppl.api.evidence import estimate_evidence

        return estimate_evidence(self._inferred, seed)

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
        """The model with new inputs, in which what the old data informed keeps its posterior, matched by label.

        The new data is a table among the `names`, and keywords. With none, the outcomes are replicated. `steps` goes
        on in time. `along` names the plates that get new rows, and `new_labels` those that may gain members.
        """
        from ppl.api.predicting.predict import predict
        from ppl.api.predicting.request import as_request

        inferred = self._inferred
        if inferred.source is not None:
            raise Unsupported("this is a prediction already", hint="predict from the first posterior")
        options = as_options(method, seed, {"draws": draws})
        request = as_request(inferred.state, names, new, steps, along, new_labels, options)
        source = Source(inferred.state, inferred.result.joint_draws, request)
        return Posterior(predict(source, inferred.problem.memory))

    # Other forms

    def summary(self) -> str:
        """The marginals as readable tables."""
        return show_marginals(self._for_table(), self.method, self.exact, self.log_evidence)

    __repr__ = summary

    def _repr_html_(self) -> str:
        from ppl.render.html import marginals_html

        return marginals_html(self._for_table(), self.method, self.exact, self.log_evidence, self.warnings)

    def to_frame(self) -> Any:
        """A tidy pandas table: a row for each label of each finite cell, and one for each other cell."""
        from ppl.render.frames import marginals_frame

        return marginals_frame(self._for_table(), self.method, self.exact)

    @vouched
    def to_arviz(
        self,
        *,
        prior: bool | None = None,
        predictive: bool | Posterior | None = None,
        leave_out: str | None = None,
        seed: int | None = None,
    ) -> Any:
        """The draws, the data and each observation's log likelihood; and the prior and replicates, where possible.

        False leaves either of those out, and True insists on it. `predictive` may also be what `predict` returned.
        `leave_out` names a plate, each label of which then has one log likelihood for all that was observed there.
        """
        from ppl.api.exporting.groups import to_arviz

        given = predictive._inferred if isinstance(predictive, Posterior) else predictive
        return to_arviz(self._inferred, prior, given, leave_out, seed)

    def plot(self, *names: str, kind: str | None = None, path: Any = None) -> Any:
        """A matplotlib figure. `kind` is "bars", "density", "trace", "intervals", "band" or "image".

        After mean field, the kind "elbo" shows its bound after each sweep.
        """
        from ppl.api.ordinal import ordinal_variables
        from ppl.render.plots.figures import plot_marginals

        if kind == "elbo":
            return self._plot_bound(path)
        marginals: Mapping[str, Marginal] = self
        if names:
            marginals = {name: self[name] for name in as_names(names)}
        time = names_of_time(self._inferred.state, self._inferred.time)
        ordinal = ordinal_variables(self._inferred.state)
        return plot_marginals(marginals, kind, time, ordinal, footer(self.method, self.exact, None), path)

    def _plot_bound(self, path: Any) -> Any:
        from ppl.render.plots.figures import plot_ascent

        diagnostics = self.diagnostics
        if "elbo" not in diagnostics:
            raise Unsupported(f"{self.method} has no bound to plot", hint='infer with the method "mean-field"')
        return plot_ascent(diagnostics["elbo"], "evidence lower bound", self.method, diagnostics["converged"], path)

    def draw(self, path: Any = None) -> Any:
        """The network, with each cell's marginal in its node."""
        from ppl.api.diagrams import draw_marginals

        return draw_marginals(self._inferred.state, self.get, footer(self.method, self.exact, None), path)

    # Keeping it

    def save(self, path: Any) -> None:
        """Write the model, its data and this answer as an .npz file, which `ppl.load_posterior` opens."""
        from ppl.api.archives import save_posterior

        save_posterior(self._inferred, path)

    def __reduce__(self) -> tuple[Any, ...]:
        from ppl.api.records.posteriors import reduced

        return reduced(self._inferred)


class _LazyMarginals(Mapping[str, Marginal]):
    """Marginals that are worked out only if they are read."""

    def __init__(self, names: Sequence[str], marginal: Callable[[str], Marginal]) -> None:
        self._names = names
        self._marginal = marginal

    def __getitem__(self, name: str) -> Marginal:
        return self._marginal(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
