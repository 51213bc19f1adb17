"""Models in files: the language's own `.ppl`, and the networks of other programs.

- `extensions` tells a file's format by its name.
- `networks` reads and writes the formats of other programs.

The rest write statements in the language itself:

- `saving` puts a model's data and interventions into its text.
- `fitted` does the same for fitted values.
- `frozen` writes the values of summaries, such as `mean(x)`, in the place of their formulas.
- `carried` writes the posteriors of a fit's groups as their distributions.
- `unrolled` writes a line for each cell of the plates, and `expressions` the formulas in those lines.
- `conversion` writes a Markov net or a Bayes net that has the same distribution.
- `unordered` adds the line which says that the labels that came from data have no order.
"""
