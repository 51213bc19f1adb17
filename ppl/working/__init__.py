"""The working that `explain(steps=True)` and `fit(steps=True)` show: what a student writes by hand, with real numbers.

The arithmetic is that of the textbook forms in `infer/`. These files give those their input, and name what comes out.

    choice.py       which working a question gets. Start here.
    network.py      a finite model as the book has it, with a variable for each cell and a list of factors
    tabulation.py   the numbers in those factors
    factors.py      how factors, the evidence and the normalisation are written
    elimination.py, cliques.py, chains.py, kalman.py, conjugate.py, fitting.py      one algorithm each
    trees.py        the junction tree for an order, which diagrams draw too
    arrays.py       a table with a row for each cell of an array
    sheet.py        the sections, formulas and tables that they write, and how those are cut short
    notation.py     symbols, each as plain text and as LaTeX
    writing.py      a sheet for a terminal, a notebook and JSON
"""
