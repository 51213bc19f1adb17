"""The intermediate representation: a DAG of plated nodes, each defined by one scalar expression over its indexes.

What it is made of:
- `domain`: the labels of a plate or of a finite variable. `layout`: where sequences of unequal length keep their cells.
- `expr`: the expressions. `ops` is the table of their operations, with `fraction` for one of those. `foreign` is the
  call of a fitted estimator.
- `graph`: the nodes, the evidence, and the graph itself.

What it means:
- `evaluate` computes an expression with NumPy. `faults` traces a NaN back to its cause. `repeated` computes one again
  when a few arrays have changed, and `watched` tells which arrays some work has read.

Passes over it:
- `traversal` walks and rewrites expressions, and `branching` takes their choices apart.
- `inlining` puts definitions in the place of their reads, and `ranges` simplifies for a part of a plate.
- `reads` tells which cells read which, and `order` finds an order in which to make them.
- `support` finds the values that an expression can take, and `degree` its degree as a polynomial.
- `evidence` turns events into values and bounds, and `validate` finds reads outside a plate.

Doing the same again for other data:
- `placeholders` stand for lengths and arrays. `templates` records what some work asks of those, and `copying` puts the
  real ones in its result.
"""
