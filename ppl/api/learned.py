"""The model that `ppl.learn` gives, which can say how it was learned."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import networkx as nx

from ppl.api import stored
from ppl.api.edge_lists import OPENING, edge_lines
from ppl.api.models import Model
from ppl.api.records.states import reopened, state_from, state_record
from ppl.api.saving import as_comment
from ppl.api.state import State
from ppl.errors import Source, plural
from ppl.learning.structure.networks import Findings
from ppl.learning.structure.problem import Options
from ppl.runtime.guards import guarded_methods


@guarded_methods
class LearnedModel(Model):
    """Its methods give plain models. Of a dynamic net, the graphs and scores are those of its transition network."""

    __slots__ = ("_findings", "_notes", "_warnings")

    def __init__(self, state: State, findings: Findings, warnings: Sequence[str], notes: Sequence[str]) -> None:
        super().__init__(state)
        self._findings = findings
        self._warnings = warnings
        self._notes = notes
        # Its source opens with the summary, as its file does. So the models that come of it are drawn as it is.
        text = copy.copy(state.text)
        if not text.parsed:
            text.source = Source(text.source.name, self._heading())
        self._state = state._replace(text=text)

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings)

    @property
    def notes(self) -> list[str]:
        """What was done with the data."""
        return list(self._notes)

    @property
    def score(self) -> float | None:
        """Higher is better. BIC is the log-likelihood less log(rows) / 2 for each free parameter.

        That is -1/2 times a `Fit.bic`.
        """
        return self._findings.score

    @property
    def log_likelihood(self) -> float | None:
        return self._findings.log_likelihood

    @property
    def equivalence_class(self) -> nx.DiGraph:
        """The graph, with an edge going both ways where the independencies leave its direction open."""
        return self._findings.classes.copy()

    @property
    def undirected(self) -> list[tuple[str, str]]:
        """The model's edges whose direction the independencies leave open."""
        return [(a, b) for a, b in self._findings.dag.edges if self._findings.classes.has_edge(b, a)]

    @property
    def confidence(self) -> dict[tuple[str, str], float] | None:
        """For each pair that the model or any resample joins, the share of resamples that do, surest first."""
        arrows = self._findings.arrows
        if arrows is None:
            return None
        shares: dict[tuple[str, str], float] = {}
        for a, b in (*self._findings.dag.edges, *arrows):
            if (b, a) not in shares:
                either_way = arrows.get((a, b), 0) + arrows.get((b, a), 0)
                shares[a, b] = round(either_way, 12)
        surest_first = sorted(shares, key=lambda pair: -shares[pair])
        return {pair: shares[pair] for pair in surest_first}

    @property
    def dag(self) -> nx.DiGraph:
        """Each edge has `compelled`; after a bootstrap, `confidence` and `direction`, its arrow's share of that."""
        dag = self._findings.dag.copy()
        arrows = self._findings.arrows or {}
        confidence = self.confidence
        for a, b, details in dag.edges(data=True):
            details["directed"] = True
            details["compelled"] = not self._findings.classes.has_edge(b, a)
            if confidence is not None:
                share = confidence[a, b]
                details["confidence"] = share
                details["direction"] = arrows.get((a, b), 0) / share if share else 0.5
        return dag

    @property
    def _is_dynamic(self) -> bool:
        return self._state.program is None  # it has no cells until it is given its steps

    def graph(self, **options: Any) -> nx.Graph:
        """The graph of the cells, whose edges have the details of those of `dag`. That of a dynamic net is `dag`."""
        if self._is_dynamic:
            return self.dag
        graph = super().graph(**options)
        nx.set_edge_attributes(graph, dict(self.dag.edges))
        return graph

    def summary(self) -> str:
        findings = self._findings
        rows = plural(findings.rows, "transition" if self._is_dynamic else "row")
        edges = plural(len(findings.dag.edges), "edge")
        lines = [f"{OPENING} {findings.options.method} from {rows}: {edges}{_score_phrase(findings)}."]
        if self.undirected:
            lines.append("An edge shown as -- points the other way in some graph with the same independencies.")
            if findings.asymmetric:
                lines.append("The model has it from left to right, and the score may differ the other way.")
            else:
                lines.append("The data cannot tell its direction.")
        if findings.arrows is not None:
            lines.append("Beside each edge is the share of resamples that have it.")
        return "\n".join(lines + edge_lines(self.dag))

    def _heading(self) -> str:
        return as_comment(self.summary())

    def __reduce__(self) -> tuple[Any, ...]:
        return stored.reduced(
            "learned model",
            state=state_record(self._state),
            findings=_findings_record(self._findings),
            warnings=list(map(str, self._warnings)),
            notes=list(map(str, self._notes)),
        )

    @classmethod
    def _from_record(cls, record: stored.Record) -> LearnedModel:
        state = reopened(state_from(record["state"]))
        return cls(state, _findings_from(record["findings"]), record["warnings"], record["notes"])


def _score_phrase(findings: Findings) -> str:
    if findings.score is None:
        return ""
    name = findings.options.score.upper().replace("EU", "eu")
    meaning = "higher is better"
    if not findings.options.is_bayesian:
        meaning = f"log likelihood less a penalty; {meaning}"
    return f", {name} score {findings.score:,.1f} ({meaning})"


# Pickles

_PLAIN_FINDINGS = ("rows", "score", "log_likelihood", "freedom", "arrows", "asymmetric")


def _findings_record(findings: Findings) -> stored.Record:
    record = {field: getattr(findings, field) for field in _PLAIN_FINDINGS}
    record["method"] = findings.options.method
    record["score_name"] = findings.options.score
    record["dag"] = _graph_record(findings.dag)
    record["classes"] = _graph_record(findings.classes)
    return record


def _findings_from(record: stored.Record) -> Findings:
    return Findings(
        options=Options(record["method"], record["score_name"]),
        dag=_graph_from(record["dag"]),
        classes=_graph_from(record["classes"]),
        **{field: record[field] for field in _PLAIN_FINDINGS},
    )


def _graph_record(graph: nx.DiGraph) -> stored.Record:
    return {"nodes": list(graph.nodes(data=True)), "edges": list(graph.edges(data=True))}


def _graph_from(record: stored.Record) -> nx.DiGraph:
    graph = nx.DiGraph()
    graph.add_nodes_from(record["nodes"])
    graph.add_edges_from(record["edges"])
    return graph
