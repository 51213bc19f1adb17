"""Models and results for people, as text, diagrams, plots and notebook output; and for programs, as JSON and CSV.

- `text` and `fits` write aligned tables for a terminal, and `progress` a progress bar.
- `html` writes results for a notebook, and `latex` a model's statements. `symbols` sets names as mathematics.
- `records` writes JSON and CSV, and `frames` makes pandas tables. `joints` gives a joint all those forms.
- `diagrams/` draws a model's graph, and `plots/` its marginals.
- `lexer` highlights a model's text, for Pygments.

Names and labels come from users' data. Each format escapes them, so that they stay text.
"""
