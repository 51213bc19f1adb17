"""Monte Carlo methods that draw forwards, each node given its parents.

- `method.py` offers them to the planner, and `exact_draws.py` offers estimates from draws that need no weights.
- `importance.py` is likelihood weighting, and `rejection.py` rejection sampling. Both draw through `proposals.py`.
- `particles.py` is the particle filter and smoother, and `timeline.py` cuts a model into the steps that they take.
- `resampling.py` measures weighted draws, and makes their weights equal.
- `rows.py` finds a plate whose rows are independent, so that each can have weights of its own.
"""
