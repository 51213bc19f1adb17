"""Exact answers for noisy-or networks, in a time that is exponential only in the positive findings.

A *finding* is a two-valued variable that is negative only if all its *links* are silent, each of which listens to one
*cause*, such as a disease:

    P(negative | x) = product over the links of P(silent | x[d])

A negative finding is then one small table for each cause, and joins nothing. A positive one is a running OR along its
links. Quickscore (Heckerman, 1989) writes that as a difference, whose alternating sum loses digits. Here the causes are
summed out one by one, with a table over the subsets of the positive findings that have fired so far. All its terms
are positive.

    lowering/        finds the findings in the model's expressions, and computes their links
    kernels/         the sweep over the causes
    solver.py        that sweep, as a solver of a ground factor graph
    prepared.py      a solver for each case of a problem
    answers.py       marginals and draws, by the model's names
    named_values.py  marginals of the real numbers that have names on the way to a finding
    pinning.py       questions about a few findings that were not observed
    modes.py         a smaller problem with the same mode
    method.py        the method as the planner sees it
"""
