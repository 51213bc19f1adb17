"""Elaboration: from a syntax tree and data to the IR's graph and its evidence. Start with `program.py`.

It goes in two passes, since the size of a plate may rest on any line or any data. The first reads each line into
`Term`s, which know their axes, and gathers clues about those. The second solves the axes and builds the nodes.

From the bottom up, each part imports only from those that are listed before it:

    text/            what the text says without any data: defs expanded, and what each name is
    plates/          axes, and how their labels are inferred
    terms.py         what an expression is read into
    sequences/       how sequences of unequal length are laid out
    context.py       what the steps share: symbols, plates, data and the nodes built so far
    decimals.py      makes 0.1 + 0.2 equal to 0.3
    near_one.py      keeps the digits of 1 - (1 - 1e-20) * (1 - 1e-30)
    domains/         reading domains and types, and what their labels mean
    time/            the steps of a time plate, and how a forecast stretches it
    expressions/     reading the longer kinds of expression
    predictors.py    a fitted `Learned`
    distributions/   reading what follows `~`
    reader.py        reading any expression, with one case for each kind
    binding/         data, observations and interventions
    statements/      reading each kind of line
    graph.py         the last step: order the nodes, and find which are discrete
    program.py       the steps, in order
    reuse.py         takes those steps only once for data that differs in its values and lengths
    networks.py      a shorter way for a network that another format has given as tables
    summaries.py     finds the parts of an elaborated text that reduce all the rows to known values
"""
