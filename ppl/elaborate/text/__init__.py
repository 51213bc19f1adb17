"""What a model's text says without any data.

notation.py       turns the blackboard's shorthands into plain statements, with the next three
short_names.py    spells out `Cat` and the like
bars.py           reads `y | x ~ ...`
measures.py       tells `p(...)` and `E[...]` from the user's own names, and takes them apart
imports.py        gathers the defs that a file can call
macros.py         expands them
naming.py         tells which names are indexes, and makes up new names
calls.py          matches a call with its def: the arguments, and the variable that is returned
densities.py      makes the factors on that variable a part of its distribution
factors.py        makes them evidence again, if they do not integrate to 1
lines.py          gives all the lines for one name the same subscripts
right_sides.py    tells a distribution from a plain value
literals.py       takes the arrays that are written out as data, and writes data as arrays
constants.py      tells the number `pi` from a name of the user's own
outline.py        runs those steps, and tells what each name is
"""
