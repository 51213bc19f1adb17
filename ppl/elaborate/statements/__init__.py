"""Reading each kind of line.

names.py         gives each name its symbol, in whatever order they are used
variables.py     `x = ...`, `x ~ ...` and `var x`
inputs.py        `data` and `param` lines, and the names that only data gives
cells.py         what those two share: a cell's axes, its guard and its type
questions.py     `observe` and `query`
table_axes.py    which parts of a query are the axes of a table
potentials.py    `factor`, `potential` and `require`
fields.py        joins the `var`s and their potentials into Markov random fields
step_checks.py   drops the checks of packed reads that cannot fail
"""
