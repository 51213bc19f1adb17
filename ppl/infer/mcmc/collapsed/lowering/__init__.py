"""Turn a model into urns and the factors that count in them. What does not have that form raises `Unsupported`.

- `collapsing.py` puts the kernel's arrays together. Start there.
- `tables.py` finds the Dirichlets and the Betas, and gives each of their cells a slot.
- `cells.py` numbers the finite unknowns, and tabulates expressions over their values.
- `tokens.py` gives a hidden label to each outcome of a mixture that was summed by hand.
"""
