"""Maximum likelihood for the values of `param`s and `Table`s. Start reading at `estimation.py`.

specialising.py   Copies a def for each of its calls, so that each has values of its own.
selection.py      Chooses what is to be fitted, and makes it unknown in the model.
groups.py         Splits the likelihood into groups of parameters that can be fitted apart.
terms.py          Writes a group's likelihood as a sum of terms.
uses.py           Gives each parameter the type that its uses need.
floors.py         Keeps variances from collapsing to zero.
penalties.py      Gives each parameter its pseudocount, `l1` and `l2`.
planning.py       Does all that, and finds each group's form. The plan is kept for new data.
estimation.py     Fits each group by the first method that suits it.
methods/          Closed forms, regression, EM and gradient ascent.
fields/           The methods for undirected fields, whose normaliser depends on the parameters.
latent/           The method for hidden real variables, which are integrated out, as in a mixed model.
search/           Starts, restarts, and the choice among equal peaks.
sample_size.py    Counts the rows that have data, for BIC.
column_labels.py  Counts the entries of tables that are for another column's labels, which BIC leaves out.
design.py         Turns a linear predictor into a design matrix.
likelihood.py     Compiles a group's likelihood and its gradient, and finds standard errors from them.
coordinates.py    Maps unconstrained numbers to the parameters' values.
frames.py         Whitens a covariance of random effects by their inputs, for those numbers.
records.py        Has what every method is given, and what it gives back.
"""
