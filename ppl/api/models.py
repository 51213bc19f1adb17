"""`Model`, and the two ways to make one."""

from __future__ import annotations

import contextlib
import numbers
import os
import re
import textwrap
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ppl.api.arguments import as_bytes, as_count, as_names, as_order, as_sampling, as_seed
from ppl.api.exports import Density
from ppl.api.online import Filter, start_filter
from ppl.api.results import Mode, Posterior, Values, time_index
from ppl.api.state import State, Text, normal, select_columns
from ppl.codegen.gradient import Evaluator
from ppl.data.tables import Table, as_table
from ppl.elaborate.imports import inline_imports
from ppl.elaborate.outline import question_name
from ppl.errors import DataError, ModelError, ModelWarning, Source, TooLarge, Unsupported, listing
from ppl.formats.bif import read_bif
from ppl.formats.saving import with_data
from ppl.formats.unrolled import unrolled
from ppl.infer import measures, posteriors, queries
from ppl.infer.density import continuous_unknowns, target_for
from ppl.infer.estimates import Sampling, any_draws
from ppl.infer.explanation import Plan, describe, describe_estimate
from ppl.infer.marginals import as_labels
from ppl.infer.mcmc import sampled_names
from ppl.infer.optimise import OPTIMISED, optimise
from ppl.infer.planner import plan
from ppl.infer.queries import Setting
from ppl.infer.starts import find_start
from ppl.lower.factors import Goal
from ppl.resources import extension, read_source, without_collecting, write_text
from ppl.syntax import printer
from ppl.syntax import tree as t
from ppl.syntax.parser import parse, parse_questions


def model(text: str) -> Model:
    """The model that a text describes. Its imports are found from the current folder.

    >>> coin = model("heads[i] ~ Bernoulli(bias / 4); bias ~ DiscreteUniform(1..3)")
    >>> round(float(coin.given(heads=[1, 1, 0]).infer("bias")["bias"].prob(3)), 2)
    0.45
    """
    if not isinstance(text, str) or re.fullmatch(r"[^\s~=#]+\.(ppl|bif)(\.gz)?", text):
        raise ModelError("`ppl.model` takes the text of a model", hint="to read a file, use `ppl.load(path)`")
    return _parsed(Source("<model>", text), Path(), ())


@without_collecting()
def load(path: str | os.PathLike[str]) -> Model:
    """The model in a `.ppl` or `.bif` file, which may be gzipped."""
    path = Path(path)
    if extension(path) not in (".ppl", ".bif"):
        raise DataError(
            f"cannot tell the format of {path}", hint="a model's file ends in .ppl or .bif, or in those and .gz"
        )
    source = read_source(path)
    if extension(path) == ".ppl":
        return _parsed(source, path.parent, (path.resolve(),))
    return Model(State(Text(read_bif(source), source, False), {}, {}).settled())


def _parsed(source: Source, folder: Path, trail: tuple[Path, ...]) -> Model:
    own = parse(source)
    verbatim = not any(isinstance(line, t.Import) for line in own)
    return _warned(Model(State(Text(inline_imports(own, folder, trail), source, verbatim), {}, {}).settled()), None)


def _warned(new: Model, old: Model | None) -> Model:
    """Issue the warnings that a model has and the one before it had not."""
    program, before = new._state.program, old and old._state.program
    if program is not None and program is not before:
        _warn(message for message in program.warnings if not before or message not in before.warnings)
    return new


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, ModelWarning, stacklevel=3)


class Model:
    """A model with its data. It never changes: every method returns a new value."""

    __slots__ = ("_state",)

    def __init__(self, state: State) -> None:
        self._state = state

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._state._replace(program=None, evidence=None),)

    def __str__(self) -> str:
        text = self._state.text
        return textwrap.dedent(text.source.text).strip("\n") + "\n" if text.verbatim else printer.write(text.statements)

    def __repr__(self) -> str:
        state = self._state
        given = [key for key, value in state.values.items() if value is not None]
        names = listing(name for name in state.text.outline.lines if "`" not in name)
        return f"<Model of {names or 'nothing'}{f', given {listing(given)}' * bool(given)}>"

    def given(self, table: Any = None, /, **values: Any) -> Model:
        """The model with inputs, sizes or evidence bound, or parameters pinned. None unbinds."""
        state = self._state
        if type(table) is dict and not state.text.outline.data:
            table, values = None, {**{str(key): x for key, x in table.items()}, **values}
        if table is None and not state.text.outline.data:
            return _warned(Model(state.given(values)), self)
        return _warned(
            Model(state.given(*select_columns(state, Table({}) if table is None else as_table(table), values))), self
        )

    def _given_all(self, tables: Sequence[Table], values: Mapping[str, Any]) -> Model:
        """Several tables at once, so that a column of one is not taken for a misspelling of another's."""
        state = self._state
        columns: dict[str, Any] = {}
        notes: tuple[str, ...] = ()
        pending = state._replace(values=dict.fromkeys([*values, *[normal(key) for x in tables for key in x.columns]]))
        for table in (*tables, Table(values)):
            found, more = select_columns(pending, table, {})
            if table.title and (twice := sorted(found.keys() & columns.keys())):
                raise DataError(f"`{twice[0]}` is in {table.title}, and in a file before it", hint="remove it from one")
            columns, notes = columns | found, notes + more
        return _warned(Model(state.given(columns, notes)), self) if columns else self

    def _validate(self, memory: Any) -> None:
        """Compute every table, or else a start or a draw, to bring out invalid values and impossible evidence."""
        try:
            self.infer(method="exact", memory=memory)
        except (TooLarge, Unsupported):
            setting, rng = self._ask((), memory)[0], np.random.default_rng(0)
            with contextlib.suppress(TooLarge, Unsupported):
                if names := continuous_unknowns(setting):
                    find_start(target := target_for(setting, names), Evaluator(target.function), rng)
                else:
                    self.sample(seed=0, memory=memory)

    def cases(self, table: Any, shared: Sequence[str] = ()) -> Model:
        """Each row of a table as a case of the whole model. All cases share the parameters and the named variables."""
        columns, notes = select_columns(self._state, as_table(table), {})
        result = _warned(Model(self._state.in_cases(columns, as_names(shared), notes)), self)
        if result._state.program is not None and result._state.evidence is not None:
            graph, observed = result._state.program.graph, result._state.evidence.values
            for node in (graph.nodes[name] for name in graph.visible if name not in observed):
                if (
                    node.role == "random"
                    and not node.discrete
                    and graph.case in node.axes
                    and graph.is_constant(node.expr)
                ):
                    _warn(
                        [
                            f"each case has its own `{node.name}`, which is never observed; "
                            f'to have one for all, pass `shared=["{node.name}"]`'
                        ]
                    )
        return result

    def do(self, table: Mapping[str, Any] | None = None, /, **values: Any) -> Model:
        """The model after an intervention, which sets variables or cells and cuts them off from their parents."""
        return _warned(Model(self._state.intervened({**(table or {}), **values})), self)

    def _ask(self, names: Sequence[Any], memory: Any) -> tuple[Setting, dict[str, str]]:
        """The setting in which each of some names, cells or expressions is a node, and those nodes."""
        program, evidence = self._state.require()
        asked = {name: normal(name) for name in as_names(names)} if names else {}
        if odd := {name: parse_questions(text) for name, text in asked.items() if text not in program.graph.nodes}:
            for found in odd.values():
                if len(found) != 1 or isinstance(found[0], t.Measure):
                    hint = "give each name as an argument of its own, and ask `P(...)` and `E(...)` with `query`"
                    raise ModelError("this is not one name, cell or expression", found[0].span, hint)
            program, evidence = self._state.asking([found[0] for found in odd.values()])
            asked |= {name: question_name(found[0]) for name, found in odd.items()}
        return Setting(program.graph, evidence, as_bytes(memory)), asked

    def _goal(self, setting: Setting, asked: Mapping[str, str], filter: str | None, order: Sequence[str]) -> Goal:
        graph = setting.graph
        names = tuple(dict.fromkeys(asked.values())) if asked else graph.visible
        return posteriors.goal_for(
            setting, names, time_index(graph, filter) if filter else None, as_order(setting, order)
        )

    def infer(
        self,
        *names: str,
        method: str = "auto",
        seed: int | None = None,
        filter: str | None = None,
        order: Sequence[str] = (),
        memory: float | str | None = None,
        **sampler: Any,
    ) -> Posterior:
        """The posterior of some names, cells or expressions, and by default of all unknowns.

        It is exact if all that they and the evidence depend on is finite. Otherwise it is estimated: by NUTS if
        evidence lies below a continuous unknown, and by independent draws if not. `sampler` is any of `draws`,
        `chains`, `warmup`, `target_accept` and `max_depth`. `filter="t"` conditions each step of that plate on
        the past only. `order` lists names or cells to eliminate first. Work past `memory` raises `TooLarge`.
        """
        setting, asked = self._ask(names, memory)
        wanted = tuple(dict.fromkeys(asked.values())) if asked else setting.graph.visible
        time, sampling = time_index(setting.graph, filter) if filter else None, as_sampling(method, seed, sampler)
        for key, name in asked.items():
            if (
                time
                and "`" in name
                and all(index.domain is not time.domain for index in setting.graph.nodes[name].axes)
            ):
                raise ModelError(f"`{key}` has no steps to filter along", hint="ask for the whole variable")
        answer = posteriors.marginals(setting, wanted, time, as_order(setting, order) if order else (), sampling)
        if answer.estimate is not None and answer.estimate.stats is not None:
            _warn(answer.warnings)
        return Posterior(self._state, setting, asked or None, answer, time)

    def density(self, *, memory: float | str | None = None) -> Density:
        """The log density of the continuous unknowns and its gradient, as plain callables for other samplers."""
        setting = self._ask((), memory)[0]
        return Density(target_for(setting, sampled_names(setting, setting.graph.visible)))

    def online(self, plate: str = "t", *, start: int = 0, memory: float | str | None = None) -> Filter:
        """A filter that takes one step of a time plate at a time. Its steps are labelled from `start`.

        >>> chain = model("z[0] ~ Bernoulli(0.5); z[t] ~ Table(z[t-1]) {0: 0.1; 1: 0.9}; x[t] ~ Normal(z[t], 1)")
        >>> round(float(chain.online().update(x=0.5).update(x=2.0)["z"].prob(1)), 3)
        0.818
        """
        if not isinstance(start, numbers.Integral):
            raise ModelError(f"`start` is a whole number, but this is {start!r}")
        return start_filter(self._state, plate, int(start), as_bytes(memory))

    def explain(
        self, *names: str, filter: str | None = None, order: Sequence[str] = (), memory: float | str | None = None
    ) -> Plan:
        """The plan that `infer` would run, without running it."""
        setting, asked = self._ask(names, memory)
        try:
            return describe(
                plan(*setting[:2], self._goal(setting, asked, filter, order), setting.memory), setting.memory
            )
        except Unsupported as why:
            if filter:
                raise
            return describe_estimate(setting, [*asked.values()] or setting.graph.visible, why)

    def query(
        self,
        text: str,
        *,
        method: str = "auto",
        seed: int | None = None,
        memory: float | str | None = None,
        **sampler: Any,
    ) -> Any:
        """The value of `P(a = 1, b > 2 | c = 0)` or `E(expr | ...)`. After `cases`, one for each row."""
        value, _, messages = self._measure(text, as_sampling(method, seed, sampler), memory)
        _warn(messages)
        return value

    def _measure(self, text: str, sampling: Sampling | None, memory: Any) -> tuple[Any, str, list[str]]:
        found = parse_questions(text)
        if len(found) != 1 or not isinstance(found[0], t.Measure):
            raise ModelError("a query is one `P(...)` or `E(...)`", found[0].span, "for a distribution, use `infer`")
        program, evidence = self._state.asking(found)
        (question,) = program.questions.values()
        value, method, messages = measures.measure(
            Setting(program.graph, evidence, as_bytes(memory)), question, sampling
        )
        return value, method, [*(x for x in program.warnings if x not in self._state.require()[0].warnings), *messages]

    def log_evidence(self, *, memory: float | str | None = None) -> Any:
        """The log probability or density of the evidence. After `cases` that share no unknown, one for each row."""
        solution = queries.solve(self._ask((), memory)[0], Goal())
        _warn(queries.impossible_rows(solution))
        return solution.log_total

    def map(self, *names: str, order: Sequence[str] = (), memory: float | str | None = None) -> Mode:
        """The most probable joint value of some names, with the rest summed out, and by default of all unknowns."""
        setting, asked = self._ask(names, memory)
        wanted, method = list(dict.fromkeys(asked.values())), posteriors.EXACT
        try:
            values, solution = queries.most_probable(setting, wanted, as_order(setting, order))
            log_prob, messages = solution.log_total, queries.impossible_rows(solution)
        except Unsupported:
            if not continuous_unknowns(setting, wanted or setting.graph.visible):
                raise
            (values, log_prob, messages), method = optimise(setting, wanted), OPTIMISED
        nodes = {key: setting.graph.nodes[name] for key, name in (asked or {name: name for name in values}).items()}
        labels = {key: as_labels(node, values[node.name]) for key, node in nodes.items()}
        mode = Mode(
            {key: x if x.shape else x.item() for key, x in labels.items()},
            {key: node.axes for key, node in nodes.items()},
        )
        mode.log_prob, mode.method = log_prob, method
        _warn(messages)
        return mode

    def sample(
        self, n: int = 1, seed: int | None = None, *, names: Sequence[str] = (), memory: float | str | None = None
    ) -> Values:
        """Draws given the evidence: of every variable or of `names`, with the draws first.

        They are exact and independent, unless a warning says that they come from NUTS.
        """
        setting, asked = self._ask(as_names(names), memory)
        nodes = {
            key: setting.graph.nodes[name] for key, name in (asked or {x: x for x in setting.graph.visible}).items()
        }
        values, messages = any_draws(setting, [node.name for node in nodes.values()], as_count(n, 1), as_seed(seed))
        _warn(messages)
        return Values(
            {key: as_labels(node, values[node.name]) for key, node in nodes.items()},
            {key: x.axes for key, x in nodes.items()},
        )

    def unroll(self) -> Model:
        """The same model with no plates: a variable such as `y[3]` for each cell, and its parameters still tied."""
        program, evidence = self._state.require()
        if not any(program.graph.nodes[name].axes for name in program.graph.variables):
            return self
        text = printer.write(unrolled(program.graph, evidence, self._state.text.span))
        return _parsed(Source("<unrolled>", text), Path(), ())

    def save(self, path: str | os.PathLike[str], *, data: bool = True) -> None:
        """Write a `.ppl` file that loads to the same model. With `data=False`, leave out what was given."""
        path, state = Path(path), self._state
        if extension(path) != ".ppl":
            raise DataError(f"cannot write the format of {path}", hint="a model is saved as .ppl or .ppl.gz")
        names = (
            {key if key in state.text.outline.inputs else key.partition("[")[0] for key in state.values}
            | state.values.keys()
            if data
            else set()
        )
        if not names and not state.interventions:
            return write_text(path, str(self))
        if data and (
            state.cases
            or any(getattr(x, "present", None) is not None and x.present.ndim > 1 for x in state.values.values())
        ):
            raise Unsupported(
                "a model's text cannot hold a table of cases or sequences",
                hint="keep it in its own file, and pass `data=False`",
            )
        program, evidence = (state._replace(cases=None, values={}).settled() if state.cases else state).require()
        old = state.text.statements
        new = with_data(old, program.graph, evidence, names, program.interventions, state.text.span)
        added = tuple(new[: len(old)]) == old
        return write_text(path, str(self) + printer.write(new[len(old) :]) if added else printer.write(new))


def _restore(state: State) -> Model:
    return Model(state.settled())
