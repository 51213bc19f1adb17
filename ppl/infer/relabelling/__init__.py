"""Label switching: the components of a mixture can change places, so draws must be matched before they are averaged.

`matching.py` is the way in. Unless `glance.py` rules them out, symmetries are found from the model's `lines.py`:

- `candidates.py` reads off what would have to be permuted together,
- `invariance.py` checks which labels can then change places and leave each line as it was,
- `groups.py` cuts the cells into groups that are relabelled apart, and drops those that no data is mixed by.

`symmetry.py` is the result, which permutes draws. `assignment.py` finds each draw's permutation, from plain arrays.
`order.py` has the order in which the components are given. `fit` sorts its labels by that too.
"""
