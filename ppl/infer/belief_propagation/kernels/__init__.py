"""The fast form of belief propagation, on plain arrays. It knows nothing of the language.

network.py      the input: a finite factor graph
runs.py         a run's options, its reports and its result
propagation.py  the way in, which chooses one of the next two
messages.py     sweeps over any network, whose steps are in `factors.py` and `variables.py`
odds.py         quicker sweeps, for binary variables in pairs and parity checks
fixed_points.py runs from opposed starts, which `patterns.py` makes, unless `uniqueness.py` shows that one will do
gaussian.py     messages on a Gaussian field
"""
