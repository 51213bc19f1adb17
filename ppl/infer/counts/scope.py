"""Which problems the method is for. That is told from the lines alone, before any cell is looked at."""

from __future__ import annotations

from ppl.distributions.continuous import EXPONENTIAL, GAMMA
from ppl.infer.continuous import names_read
from ppl.infer.log_joint import relevant
from ppl.infer.problem import Problem, is_unknown, unknowns
from ppl.infer.query import ExpectationQuery, ModeQuery, Query
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.expr import Expr
from ppl.ir.graph import Node
from ppl.ir.traversal import walk

#: Elimination is as quick for a sum whose table has fewer entries than this.
_FEWEST_ENTRIES = 1e7


def is_about_counts(problem: Problem, query: Query) -> bool:
    """Whether a count matters, and no continuous unknown has to be integrated out but for Gamma rates."""
    graph = problem.graph
    if not any(graph.nodes[name].is_count for name in graph.variables):
        return False
    asked = query.names
    if isinstance(query, ModeQuery):
        asked = query.names or tuple(unknowns(problem))
    read = names_read(problem, asked)
    matters = [graph.nodes[name] for name in graph.variables if name in read or name in asked]
    hidden = [node for node in matters if node.role == "random" and is_unknown(problem, node.name)]
    integrated = [node for node in hidden if node.name in read and not node.discrete]
    return any(node.is_count for node in hidden) and all(map(_is_gamma, integrated))


def _is_gamma(node: Node) -> bool:
    leaves = branches(node.body or ir.FAULT)
    return any(isinstance(leaf, ir.Dist) and leaf.family in (GAMMA, EXPONENTIAL) for leaf in leaves)


def has_wide_sum(problem: Problem, query: Query) -> bool:
    """Whether the evidence or the question rests on a sum of finite unknowns whose table would be huge."""
    graph = problem.graph
    exprs = [event.expr for event in problem.evidence.events]
    if isinstance(query, ExpectationQuery) and query.question.kind == "P":
        exprs.append(query.subject)
    if any(_largest_table(problem, expr, is_named=False) >= _FEWEST_ENTRIES for expr in exprs):
        return True
    asked = query.names or (graph.visible if isinstance(query, ModeQuery) else ())
    nodes = [graph.nodes[name] for name in relevant(graph, problem.evidence, asked)]
    return any(_largest_table(problem, node.expr, node.role != "random") >= _FEWEST_ENTRIES for node in nodes)


def _largest_table(problem: Problem, expr: Expr, is_named: bool) -> float:
    """A sum's table is over two terms and, if that is named or has more terms to come, over their total too."""
    largest = 0.0
    for part in walk(expr):
        if isinstance(part, ir.Reduce) and part.op == "add":
            widths = [_width(problem, part.args[1])] * min(part.index.size, 3)
            total = widths[0] * part.index.size if widths else 0
        elif isinstance(part, ir.Apply) and part.op in ("add", "sub"):
            widths = sorted(filter(None, (_width(problem, term) for term in part.args)))
            total = sum(widths)
        else:
            continue
        if len(widths) > 1:
            has_total = is_named or len(widths) > 2
            largest = max(largest, widths[-1] * widths[-2] * (total if has_total else 1))
    return largest


def _width(problem: Problem, term: Expr) -> int:
    """How many values a term has, if it is a finite unknown, or a sum of such. Otherwise this is 0."""
    if isinstance(term, ir.Apply) and term.op in ("add", "sub", "neg") and term.depth < ir.SHALLOW:
        return sum(_width(problem, inner) for inner in term.args)
    if not isinstance(term, ir.Read) or term.name not in problem.graph.nodes or not is_unknown(problem, term.name):
        return 0
    domain = problem.graph.nodes[term.name].domain
    return domain.size if domain is not None and domain.origin is not None else 0
