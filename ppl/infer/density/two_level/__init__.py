"""Integrate out a Gaussian block that has many small groups of cells under a few shared ones, as a mixed model has.

The junction tree takes any block, one equation at a time. Here the data are first reduced to each group's sufficient
statistics, and the groups are then eliminated side by side, in loops that vectorise.

groups.py    Finds the shared cells and the groups.
rows.py      Writes the equations as a few weighted rows for each group.
integral.py  Eliminates the cells from those rows, as stages of a density, and draws them back.
"""
