"""What `ppl run` asks of a model, and what it finds."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ppl.api import model_queries, questions
from ppl.api.arguments import as_options
from ppl.api.queries.answering import Answer, texts_of_queries
from ppl.api.results import Posterior
from ppl.api.state import State
from ppl.errors import ModelError, TooLarge, Unsupported
from ppl.infer import planner
from ppl.infer.marginals import Marginal
from ppl.infer.problem import Problem
from ppl.infer.query import EvidenceQuery
from ppl.infer.result import MethodName, ValueResult, together
from ppl.infer.vouching import reject_failures
from ppl.render.records import marginal_record, query_record
from ppl.render.text import show_marginals


class Answers(NamedTuple):
    #: None if only `P(...)` and `E(...)` were asked.
    posterior: Posterior | None
    #: By the text of each.
    queries: dict[str, Answer]
    method: MethodName
    log_evidence: Any
    #: The warnings about the marginals or else the evidence, and then those about each value.
    messages: list[list[str]]

    @property
    def marginals(self) -> Mapping[str, Marginal]:
        return {} if self.posterior is None else self.posterior

    @property
    def values(self) -> dict[str, Any]:
        """The value of each query, by its title."""
        return {title: result.value for result, title in self.queries.values()}

    def record(self, whole: bool) -> dict[str, Any]:
        """What `--json` writes. Unless it is to be `whole`, it has only how the answers were reached."""
        posterior = self.posterior
        record = {
            "method": str(self.method),
            "exact": self.method.exact,
            "log_evidence": self.log_evidence,
            "warnings": list(itertools.chain.from_iterable(self.messages)),
        }
        if posterior is not None and posterior.diagnostics:
            record["diagnostics"] = posterior.diagnostics
        if whole:
            record["variables"] = {}
            if posterior is not None:
                record["variables"] = {name: marginal_record(posterior._for_file(name)) for name in posterior}
            record["queries"] = {text: query_record(query.result.value) for text, query in self.queries.items()}
        return record

    def __str__(self) -> str:
        marginals = {} if self.posterior is None else self.posterior._for_table()
        return show_marginals(marginals, str(self.method), self.method.exact, self.log_evidence, self.values)


def answer(state: State, args: argparse.Namespace) -> Answers:
    names, texts = _asked(state, args)
    options = as_options(args.method, args.seed, args.options)
    queries = {text: model_queries.query(state, text, options, args.memory) for text in texts}
    results = [query.result for query in queries.values()]
    messages = [list(result.warnings) for result in results]
    reject_failures(list(itertools.chain.from_iterable(messages)), options)
    methods = [result.method for result in results]

    posterior = None
    log_evidence = None
    if names or not texts:
        posterior = questions.infer(state, names, options, args.filter, memory=args.memory)
        log_evidence = posterior.log_evidence
        methods.insert(0, posterior._inferred.result.method)
        messages.insert(0, [*state.require_program().warnings, *posterior._inferred.result.warnings])
    else:
        evidence = _exact_evidence(questions.problem_of(state, args.memory))
        if evidence is not None:
            log_evidence = evidence.value
            messages.insert(0, list(evidence.warnings))
    return Answers(posterior, queries, _overall(methods), log_evidence, messages)


def posterior_of(answers: Answers, state: State, args: argparse.Namespace) -> Posterior:
    """The posterior behind some answers. If they are only of `P(...)` and `E(...)`, it is that of all the unknowns."""
    if answers.posterior is not None:
        return answers.posterior
    return questions.infer(state, (), as_options(args.method, args.seed, args.options), memory=args.memory)


def _asked(state: State, args: argparse.Namespace) -> tuple[list[str], list[str]]:
    """The names, and the texts of the `P(...)` and `E(...)`: those of the command, or else those of the file."""
    names = args.names
    texts = args.query
    if not names and not texts:
        program = state.require_program()
        names = [name.removeprefix("`") for name in program.asked]
        texts = texts_of_queries(state)
    if texts and args.filter:
        message = f"`{texts[0]}` is given all the evidence, and cannot be filtered"
        raise ModelError(message, hint="name a variable instead")
    return names, texts


def _exact_evidence(problem: Problem) -> ValueResult | None:
    """Nobody asked for the log evidence, so it is shown only where it is exact."""
    try:
        return planner.answer(problem, EvidenceQuery())
    except (Unsupported, TooLarge):
        return None


def _overall(methods: Sequence[MethodName]) -> MethodName:
    """A report is only as exact as its least exact answer."""
    for method in methods:
        if not method.exact:
            return method
    return together(methods)
