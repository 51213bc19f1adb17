"""Compile a schedule with its sizes and strides as constants.

`sum_product.py` reads each step from a table, which takes longer than the arithmetic of a small slice. For a slice that
repeats very often it pays to spend some tens of milliseconds on code for just those steps. The steps, their memory and
their signs of underflow are the same, and maxima agree to the last bit.

    passes.py        a forward or a backward pass, as a loop over the iterations. Start here.
    contractions.py  a step that multiplies two tables and sums some variables out
    scaling.py       a step that normalises a table, and watches for underflow
    trace.py         the trace back through maxima
    views.py         the tables in memory, and the cells of them that are still in registers
    vectors.py       a semiring's arithmetic on vectors of any width
"""
