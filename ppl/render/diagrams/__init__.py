"""Diagrams: a view says what to draw as a `Sketch`, and `painting` has Graphviz draw that.

- `plates` is the view of a model's text. `reads` finds what each line reads, and `slices` which plate is time.
  `coefficients` chooses the parameters that are left out.
- `cells` has the views with a node for each cell, and `bars` puts the marginals in those nodes.
- `markup` writes the labels.
- `layout/` places the shapes of a plate diagram, and `lattice` those of an unrolled chain or grid. Graphviz places all
  others, and routes the links.
"""
