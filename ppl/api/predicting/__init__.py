"""`predict`: the model with new inputs, in which every unknown that the old data informed keeps its posterior.

Each prediction builds a second model, and puts a query about it to the planner. Start at `predict`.

    request    the arguments, checked
    old        the model that is predicted from: its outcomes, and what its data informed; `plates` has its plates
    subjects   what is predicted
    mentions   what the new data says of each plate
    readings   from that, which plates get new rows, which keep their members, and which gain some
    roles      which variables are drawn afresh, and which are kept
    building   the new model
    other_rows the rows that read other rows, as `cumsum(u)` does
    soft       the defs that give nothing to draw from
    growing    the old model with new members, or with the new rows of a Gaussian process
    answering  the answer: exact if it can be, and otherwise from the draws of the `past`
    idle       new data that can change nothing; `soft` has the variables that cannot be drawn afresh
    forecast   the next steps in time
"""
