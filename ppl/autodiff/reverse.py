"""The reverse pass over a program's statements.

Each array has an *adjoint*: an array of the same shape, which ends as the derivative of the result in each cell. The
statements are taken from last to first, and each adds its own array's adjoint, times its derivatives, to the adjoints
of the arrays that it read. An array gets an adjoint once something has read it, so one that has none by its turn does
not matter to the result.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ppl.autodiff import matrices
from ppl.autodiff.derivatives import adjoints
from ppl.autodiff.staging import Stages, is_temporary
from ppl.autodiff.statements import Assign, Factorise, Nest, Scan, Statement
from ppl.ir import expr as ir
from ppl.ir.expr import Expr


def adjoint_name(name: str) -> str:
    return name + "`adjoint"


def declare_adjoint(stages: Stages, name: str) -> str:
    """Give an array an adjoint, if it has none yet, and return its name."""
    adjoint = adjoint_name(name)
    if adjoint not in stages.storage:
        stages.storage[adjoint] = stages.storage[name]._replace(initial=0)
    return adjoint


def chain_rule(stages: Stages, value: Expr, seed: Expr, stored: Mapping[Expr, Expr], is_regular: bool) -> list[Assign]:
    """Give the assignments that add `seed` times the derivatives of a value to the adjoints of the cells it reads."""
    derivatives = adjoints(value, seed, stages.storage, stored, is_regular)
    return [Assign(_adjoint_cell(stages, read), derivative, "add") for read, derivative in derivatives.items()]


def add_reverse_pass(stages: Stages, statements: Sequence[Statement]) -> None:
    """Append the reverse of some statements. An `External` one adds to its adjoint itself."""
    for statement in reversed(statements):
        match statement:
            case Nest():
                _reverse_nest(stages, statement)
            case Scan():
                _reverse_scan(stages, statement)
            case Factorise():
                _reverse_factorisation(stages, statement)


def _has_adjoint(stages: Stages, name: str) -> bool:
    return adjoint_name(name) in stages.storage


def _adjoint_cell(stages: Stages, read: ir.Read) -> ir.Read:
    return ir.Read(declare_adjoint(stages, read.name), read.args)


def _reverse_nest(stages: Stages, nest: Nest) -> None:
    for target, value, op in nest.assigns:
        if not _has_adjoint(stages, target.name) or op not in (None, "add"):
            continue
        stored: dict[Expr, Expr] = {}
        if op is None:  # the target still holds the value, so a rule can read it there
            stored[value] = target
        assigns = chain_rule(stages, value, _adjoint_cell(stages, target), stored, target.name in stages.regular)
        if assigns:
            stages.append(Nest(nest.indexes, assigns))


def _reverse_scan(stages: Stages, scan: Scan) -> None:
    """The reverse of a scan is a scan in the other direction."""
    written = list(_arrays_written(scan))
    for name in written:
        if not is_temporary(name):  # the next step reads it, though no statement after it in this step need do so
            declare_adjoint(stages, name)
    with stages.scan(scan.along, not scan.backwards, map(adjoint_name, written)):
        add_reverse_pass(stages, scan.statements)


def _arrays_written(statement: Statement) -> Iterator[str]:
    match statement:
        case Nest():
            for assign in statement.assigns:
                yield assign.target.name
        case Scan():
            for inner in statement.statements:
                yield from _arrays_written(inner)
        case Factorise() if statement.inversion is not None:
            yield from statement.inversion


def _reverse_factorisation(stages: Stages, statement: Factorise) -> None:
    """Add to the adjoint of the matrix that was factorised, unless that failed."""
    source, axes = stages.sources[statement.matrices.name]
    batch = statement.matrices.args
    i, j = axes[-2:]

    def matrix(name: str) -> ir.Array:
        return ir.array([i.domain] * 2, lambda row, column: ir.Read(name, [*batch, row, column]))

    shares = []
    if statement.inversion is None:
        result = statement.matrices.name
        if _has_adjoint(stages, result):
            work = stages.declare(stages.storage[result].shape, plain=True)
            steps, share = matrices.through_cholesky(
                statement.matrices, matrix(adjoint_name(result)), work, statement.indexes
            )
            for step in steps:
                stages.append(step)
            stages.note_written([work])
            shares.append(share)
    else:
        result = statement.inversion.inverse
        log_determinant = statement.inversion.log_determinant
        if _has_adjoint(stages, result):
            shares.append(matrices.through_inverse(matrix(result), matrix(adjoint_name(result))))
        if _has_adjoint(stages, log_determinant):
            adjoint = ir.Read(adjoint_name(log_determinant), batch)
            shares.append(matrices.through_log_determinant(matrix(result), adjoint))
    if shares:
        total = ir.apply("add", *[share[i, j] for share in shares])
        failed = ir.apply("missing", matrix(result)[i, j])
        stages.assign(_adjoint_cell(stages, source), ir.select(failed, 0.0, total), axes, "add")
