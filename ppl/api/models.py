"""`Model`, and the two ways to make one.

Each method hands the model's `State` to a function in the file that is named for its job. A file that a plain query
does not need is imported by the methods that do, so that such a query starts quickly.
"""

from __future__ import annotations

import os
import textwrap
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from ppl.api import binding, loading, model_queries, questions, stored
from ppl.api.arguments import Memory, Names, as_bytes, as_names, as_options
from ppl.api.misreadings import warn_of_unshared_priors
from ppl.api.plans import Plan
from ppl.api.records.states import reopened, state_from, state_record
from ppl.api.results import Posterior
from ppl.api.state import State
from ppl.api.values import Mode, Values
from ppl.api.working import as_kind
from ppl.data.scalars import as_count
from ppl.data.tables import as_table
from ppl.errors import DataError, listing, plural, warn
from ppl.infer.vouching import report, vouched
from ppl.runtime.guards import guarded, guarded_methods
from ppl.runtime.resources import as_path
from ppl.runtime.workers import using

if TYPE_CHECKING:
    import networkx as nx

    from ppl.api.density import Density
    from ppl.api.diagrams import Diagram
    from ppl.api.filters import Filter
    from ppl.api.fits import Fit, Penalty

    #: Starting values by name, which a mode is too, or a fit.
    Init = Mapping[str, Any] | Fit[Any] | None


@guarded
def model(text: str) -> Model:
    """The model that a text describes. Its imports are found from the current folder.

    >>> coin = model("heads[i] ~ Bernoulli(bias / 4); bias ~ DiscreteUniform(1..3)")
    >>> round(float(coin.given(heads=[1, 1, 0]).infer("bias")["bias"].prob(3)), 2)
    0.45
    """
    return Model(loading.from_string(text))


@guarded
def load(path: str | os.PathLike[str]) -> Model:
    """The model in a file, whose extension gives its format. It may be gzipped."""
    return Model(loading.from_file(as_path(path)))


@guarded_methods
class Model:
    """A model with its data. It never changes: every method returns a new value."""

    __slots__ = ("_state",)

    def __init__(self, state: State) -> None:
        self._state = state

    # Data and interventions

    def given(self, table: Any = None, /, **values: Any) -> Model:
        """The model with inputs, sizes or evidence bound, or parameters pinned. None unbinds."""
        return self._changed_to(binding.given(self._state, table, values))

    def cases(self, table: Any, shared: Sequence[str] = ()) -> Model:
        """Each row of a table as a case of the whole model. All cases share the parameters and the named variables."""
        with_cases = self._changed_to(binding.given_cases(self._state, as_table(table), as_names(shared)))
        warn_of_unshared_priors(with_cases._state)
        return with_cases

    def do(self, table: Mapping[str, Any] | None = None, /, **values: Any) -> Model:
        """The model after an intervention, which sets variables or cells and cuts them off from their parents."""
        if table is not None:
            if not hasattr(table, "keys"):
                raise DataError("`do` takes names with their values", hint='write `do(x=1)` or `do({"y[3]": 0})`')
            values = dict(table, **values)
        return self._changed_to(binding.intervened(self._state, values))

    def prior(self) -> Model:
        """The model with its inputs and labels, and no evidence of any kind, from data, cases or `observe` lines.

        Its variables keep their shapes until they are given other rows, so it serves for prior predictive checks, and
        for using a fitted model on new rows.

        >>> model("mu ~ Normal(0, 1); y[i] ~ Normal(mu, 1)").given(y=[5, 7, 6]).prior().sample(100)["y"].shape
        (100, 3)
        """
        from ppl.api.prior import without_evidence

        return Model(without_evidence(self._state))

    def _changed_to(self, state: State) -> Model:
        binding.warn_of_change(self._state, state)
        return Model(state)

    # Questions about its distribution

    def infer(
        self,
        *names: str,
        method: str = "auto",
        seed: int | None = None,
        filter: str | None = None,
        order: Sequence[str] = (),
        init: Init = None,
        memory: Memory = None,
        executor: Executor | None = None,
        **sampler: Any,
    ) -> Posterior:
        """The posterior of some names, cells or expressions, and by default of all unknowns.

        It is exact if the unknowns that matter are finite, linear-Gaussian or conjugate, and fit the budget.
        Otherwise `method="auto"` estimates and says so, and `method="exact"` raises. If no estimate passes its
        checks, "auto" raises `Unreliable`. `sampler` holds the method's options, such as `draws` and `chains`.
        `filter="t"` conditions each step of that plate on the past only.
        `order` lists names or cells to eliminate first. `executor` runs chains and blocks of cases on its workers.
        `init` starts the chains near some values by name, or near a mode or a fit.
        """
        options = as_options(method, seed, {**sampler, "init": init})
        with using(executor):
            return questions.infer(self._state, names, options, filter, order, memory)

    def explain(
        self,
        *names: str,
        method: str = "auto",
        filter: str | None = None,
        order: Sequence[str] = (),
        steps: bool | str = False,
        memory: Memory = None,
        **sampler: Any,
    ) -> Plan:
        """The plan that `infer` would run, and the methods that declined. In place of names, it takes one query.

        With `steps`, it shows the working as a textbook does. That may name a kind: "elimination", "junction-tree", or
        "map" for the most probable values. `order` lists the names or cells to eliminate first.
        """
        options = as_options(method, None, sampler, is_for_map=steps == "map")
        state, asked, kind = model_queries.inference_for(self._state, names, options, memory)
        if steps:
            return questions.explain_steps(state, asked, options, filter, order, memory, as_kind(steps) or kind)
        return questions.explain(state, asked, options, filter, order, memory)

    @vouched
    def query(
        self,
        text: str,
        *,
        method: str = "auto",
        seed: int | None = None,
        init: Init = None,
        memory: Memory = None,
        executor: Executor | None = None,
        **sampler: Any,
    ) -> Any:
        """The value of `P(a = 1, b > 2 | c = 0)` or `E(expr | ...)`. After `cases`, one for each row.

        It takes `Var(...)`, `do(x = 1)` among the conditions, and arithmetic on such values. A variable with labels
        and no value gives a table.

        >>> dice = model("a ~ DiscreteUniform(1..3); b ~ DiscreteUniform(1..3)")
        >>> dice.query("P(a | a + b = 3)").probs.tolist()
        [0.5, 0.5, 0.0]
        """
        options = as_options(method, seed, {**sampler, "init": init})
        with using(executor):
            result = model_queries.query(self._state, text, options, memory).result
        report(result.warnings, options)
        return result.value

    def log_evidence(self, *, memory: Memory = None, executor: Executor | None = None) -> Any:
        """The log probability or density of the evidence. After `cases` that share no unknown, one for each row."""
        with using(executor):
            return questions.log_evidence(self._state, memory)

    def log_partition(self, *, method: str = "exact", memory: Memory = None, **options: Any) -> Any:
        """log Z of the model's fields, added up: after `cases`, one for each row.

        Z is given what the fields read, and takes no notice of evidence on their own `var`s. The log of the total
        weight of what agrees with that evidence is `log_partition() + log_evidence()`.
        `method="bp"` gives the Bethe estimate and `method="mean-field"` a lower bound. Each takes its own options.

        >>> round(model("var a: 3; var b: 3; require a != b").log_partition(), 4)  # log 6
        1.7918
        """
        return questions.log_partition(self._state, method, options, memory)

    def map(
        self,
        *names: str,
        method: str = "auto",
        order: Sequence[str] = (),
        init: Init = None,
        memory: Memory = None,
        executor: Executor | None = None,
        **options: Any,
    ) -> Mode:
        """The most probable joint value of some names, with the rest summed out, and by default of all unknowns.

        Past the budget it takes a minimum cut or conditioning, or else toulbar2 for `time_limit` seconds, or else
        max-product with a warning. `method="bp"` is max-product, with the options of belief propagation.
        With `init`, a search over continuous values climbs to the peak that those values lead to.
        """
        checked = as_options(method, None, {**options, "init": init}, is_for_map=True)
        with using(executor):
            return questions.mode(self._state, names, checked, order, memory)

    def sample(
        self,
        n: int = 1,
        seed: int | None = None,
        *,
        names: Sequence[str] = (),
        method: str = "auto",
        memory: Memory = None,
        executor: Executor | None = None,
    ) -> Values:
        """Draws given the evidence: of every variable or of `names`, with the draws first.

        They are exact and independent, unless a warning names the sampler that they come from.
        """
        with using(executor):
            return questions.sample(self._state, names, as_count(n, 1), as_options(method, seed, {}), memory)

    def density(self, *, memory: Memory = None) -> Density:
        """The log density of the continuous unknowns and its gradient, as plain callables for other samplers."""
        from ppl.api.density import Density

        return Density(questions.problem_of(self._state, memory))

    def online(self, plate: str = "t", *, start: int = 0, memory: Memory = None) -> Filter:
        """A filter that takes one step of a time plate at a time. Its steps are labelled from `start`.

        >>> chain = model("z[0] ~ Bernoulli(0.5); z[t] ~ Table(z[t-1]) {0: 0.1; 1: 0.9}; x[t] ~ Normal(z[t], 1)")
        >>> round(float(chain.online().update(x=0.5).update(x=2.0)["z"].prob(1)), 3)
        0.818
        """
        from ppl.api.filters import start_filter

        return start_filter(self._state, plate, start, as_bytes(memory))

    # Learning its parameters

    def fit(
        self,
        *names: str,
        pseudocount: Penalty = 0,
        l1: Penalty = 0,
        l2: Penalty = 0,
        seed: int | None = None,
        init: Init = None,
        restarts: int | None = None,
        max_iterations: int = 5000,
        tolerance: float = 1e-11,
        floor: float | None = None,
        likelihood: str = "auto",
        steps: bool = False,
        memory: Memory = None,
        executor: Executor | None = None,
    ) -> Fit[Model]:
        """The most likely values of some `param`s and variables' `Table`s, and by default of all that are not pinned.

        It maximises the log likelihood, plus `pseudocount` times the log of each probability, less `l1` times the
        size of each unbounded parameter and `l2` / 2 times its square. Each is one number, or a dict by name.
        With hidden variables it searches from `restarts` starts; a `floor` keeps variances above that share of the
        data's. `init` has values by name to start from, or is an earlier fit or a mode.
        A field's `likelihood` is "exact" where that is affordable, and otherwise "pseudo"; either can be insisted on.
        `executor` runs the restarts, and blocks of EM's statistics, on its workers.
        With `steps`, the fit shows its working: the counts, or EM's expected counts and new values.
        """
        from ppl.api import estimating
        from ppl.api.fits import Fit

        penalties = estimating.as_penalties(pseudocount=pseudocount, l1=l1, l2=l2)
        options = estimating.as_search(seed, restarts, max_iterations, tolerance, floor, likelihood)
        with using(executor):
            budget = as_bytes(memory)
            outcome = estimating.estimate(self._state, as_names(names), penalties, options, budget, init, steps)
        warn(outcome.warnings)
        return Fit(outcome, Model)

    # Questions about its graph

    def graph(self, *, constants: bool = False, context: Mapping[str, Any] | None = None) -> nx.Graph:
        """The graph of the cells, such as "y[3]": an `nx.DiGraph`, or an `nx.Graph` if the model is one Markov net.

        In a chain graph, an undirected edge goes both ways. With `constants`, inputs and parameters are nodes too. In a
        `context` of values, the edges that they or the parameters' present values make idle are left out.

        >>> list(model("z ~ Bernoulli(0.5); x[i] ~ Normal(z, 1); plate i in 2").graph().edges)
        [('z', 'x[0]'), ('z', 'x[1]')]
        """
        from ppl.api import structure

        return structure.graph(self._state, constants, context)

    def factor_graph(self) -> nx.Graph:
        """The bipartite graph of the cells and of the conditionals, potentials and `observe` events that read them."""
        from ppl.api import structure

        return structure.factor_graph(self._state)

    def independent(self, a: Names, b: Names, given: Names | Mapping[str, Any] = (), *, evidence: bool = True) -> bool:
        """Whether the graph makes `a` and `b` independent given `given`. Each is a name, a cell, or a list of those.

        The model's evidence on other cells is given too, unless `evidence` is False. If `given` is a dict of values,
        the answer is for those values, and uses context-specific independence.

        >>> net = model("a ~ Bernoulli(0.5); b ~ Bernoulli(0.5); c = a or b")
        >>> net.independent("a", "b"), net.independent("a", "b", given="c"), net.independent("b", "c", {"a": 1})
        (True, False, True)
        """
        return self.active_trail(a, b, given, evidence=evidence) is None

    def active_trail(
        self, a: Names, b: Names, given: Names | Mapping[str, Any] = (), *, evidence: bool = True
    ) -> list[str] | None:
        """Why `independent` says no: the cells along a shortest active trail, which prints with its arrows. Or None."""
        from ppl.api import structure

        return structure.active_trail(self._state, a, b, given, evidence)

    # The same distribution in other forms

    def unroll(self) -> Model:
        """The same model with no plates: a variable such as `y[3]` for each cell, and its parameters still tied."""
        from ppl.api import saving

        state = saving.without_plates(self._state)
        return self if state is self._state else Model(state)

    def to_markov(self) -> ConvertedModel:
        """The same distribution as one field, with a variable for each cell. `.added` has the edges that it took.

        >>> model("a ~ Bernoulli(0.5); b ~ Bernoulli(0.5); c ~ Bernoulli((a + b) / 2)").to_markov().added
        [('a', 'b')]
        """
        from ppl.api import structure

        state, added = structure.to_markov(self._state)
        return ConvertedModel(state, added, directed=False)

    def to_bayes(self, order: Sequence[str] | None = None) -> ConvertedModel:
        """The same distribution as a DAG: the minimal I-map for an order of names or cells, parents first.

        By default the order keeps the arrows that there are, and adds no edge if that can be done.

        >>> model("var a: bool; var b: bool; var c: bool; factor a * c + c * b").to_bayes(["a", "b", "c"]).added
        [('a', 'b')]
        """
        from ppl.api import structure

        state, added = structure.to_bayes(self._state, order, questions.exact_joint)
        return ConvertedModel(state, added, directed=True)

    # Showing and keeping it

    def draw(
        self,
        path: str | os.PathLike[str] | None = None,
        view: str = "plates",
        *,
        observed: Names = (),
        order: Names = (),
    ) -> Diagram:
        """A diagram, which is also written to `path` if that is given: an .svg, .png, .pdf or .dot file.

        The view "plates" needs no data. "unrolled", "factors", "moral", "cliques" and "marginals" show every cell.
        Variables with data are shaded, and so are those named in `observed`.
        For "cliques", `order` lists the names or cells to eliminate first, as it does for `explain`.
        """
        from ppl.api import diagrams

        shaded = diagrams.checked_request(self._state, path, view, as_names(observed), as_names(order))
        if view == "marginals":
            return self.infer().draw(path)
        return diagrams.draw(self._state, view, shaded, as_names(order), path)

    def save(self, path: str | os.PathLike[str], *, data: bool = True) -> None:
        """Write a file in the format that its extension names. With `data=False`, leave out what was given.

        A `.ppl` file loads to the same model. A network's format holds the unrolled model, and only UAI's
        holds evidence.
        """
        from ppl.api import saving

        saving.save(self._state, as_path(path), data, self._heading())

    def _heading(self) -> str:
        """The comment that its text opens with."""
        return ""

    def __str__(self) -> str:
        from ppl.api import saving

        return self._heading() + saving.as_string(self._state.text)

    def __repr__(self) -> str:
        names = listing(name for name in self._state.text.outline.lines if "`" not in name) or "nothing"
        given = self._state.given_keys
        if given:
            return f"<Model of {names}, given {listing(given)}>"
        return f"<Model of {names}>"

    def _repr_latex_(self) -> str:
        from ppl.render.latex import typeset

        # Values that came later take the place of what the lines say.
        later = {"given": self._state.given_keys, "set by do": list(self._state.interventions)}
        return f"$${typeset(self._state.text.statements, later)}$$"

    def _repr_markdown_(self) -> str:
        """Markdown, because every notebook typesets the mathematics in that, and only some do in HTML."""
        from ppl.api import diagrams

        return f"{self._repr_latex_()}\n\n{diagrams.inset(self._state)}"

    def __reduce__(self) -> tuple[Any, ...]:
        return stored.reduced("model", state=state_record(self._state))

    @classmethod
    def _from_record(cls, record: stored.Record) -> Model:
        return cls(reopened(state_from(record["state"])))


@guarded_methods
class ConvertedModel(Model):
    """What `to_markov` and `to_bayes` give. Its methods give plain models."""

    __slots__ = ("_added", "_directed")

    def __init__(self, state: State, added: Sequence[tuple[str, str]], directed: bool) -> None:
        super().__init__(state)
        self._added = added
        self._directed = directed

    @property
    def added(self) -> list[tuple[str, str]]:
        """The edges that the graph had to gain. Each may hide an independence that the old graph showed."""
        return list(self._added)

    def summary(self) -> str:
        kind = "Bayes" if self._directed else "Markov"
        mark = "->" if self._directed else "--"
        edges = [f"{a} {mark} {b}" for a, b in self._added]
        change = "no edge added"
        if edges:
            change = f"{plural(len(edges), 'edge')} added: {listing(edges, 40)}"
        return textwrap.fill(f"As a {kind} net, with {change}.", 110)

    def _heading(self) -> str:
        from ppl.api import saving

        return saving.as_comment(self.summary())

    def __reduce__(self) -> tuple[Any, ...]:
        state = state_record(self._state)
        return stored.reduced("converted model", state=state, added=self.added, directed=self._directed)

    @classmethod
    def _from_record(cls, record: stored.Record) -> ConvertedModel:
        return cls(reopened(state_from(record["state"])), record["added"], record["directed"])
