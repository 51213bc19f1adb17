"""From the model's graph to the sums of products that this method takes.

In the order of their use:

    fields.py     an undirected field becomes uniform variables and evidence
    factors.py    the model becomes a factor graph whose plates are still folded
    idle.py       the edges that known values make idle are dropped; `sure.py` finds those values
    sums.py       a wide log-potential is taken apart into its terms
    split.py      a wide reduction becomes a chain of running results
    anchors.py    a read of one cell of a long plate moves into the plate
    regions.py    the variables are grouped by the plates that can stay folded
    unrolling.py  each region's other plates are unrolled into numbered variables and blocks of tables
    width.py      a graph that is far too wide is refused early
    stages.py     each region becomes a `SumProduct`, with its contraction tree
"""
