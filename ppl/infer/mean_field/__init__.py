"""Mean field: the product q of independent factors that is nearest to the posterior, found by coordinate ascent.

For any q, the evidence lower bound E[log p(z, y)] + H(q) falls short of log p(y) by KL(q || posterior). With the other
factors held, it is greatest at q(z_i) ∝ exp E[log p(z, y) | z_i]. Where the conditionals are finite or conjugate, the
expected log joint is linear in each factor's expected sufficient statistics, and its gradient in those is the factor's
best natural parameter. That is variational message passing (Winn and Bishop, 2005).

Read `terms.py` first, for the expected log joint and its gradients, and then `factors/`, for the updates. `ascent.py`
sweeps over the factors from each of the `starts.py`. `lowering/` makes the terms and the factors from a model.
`approximation.py` writes q as a model, of which any question can be asked, and `marginals.py` reads its factors off.
`checks.py` judges it, with the weights of `importance.py`, the flips of `exploring.py`, and `optima.py`. `method.py`,
`suitability.py` and `answers.py` are what the planner sees.
"""
