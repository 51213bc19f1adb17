"""The search for a maximum, which `fit`, `map` and `learn` share. Everything here maximises.

- `objective.py` says what a function to be maximised is.
- `newton.py` is Newton's method with its line search, for objectives whose Hessian is known.
- `lasso.py` gives Newton's step under an L1 penalty.
- `lbfgs.py` is one run of L-BFGS, for objectives of which only the gradient is known.
- `ascent.py` is the search around that: rounds of L-BFGS, each preconditioned by what `hessian.py` measures.
- `bfgs.py` reaches a plain peak of few coordinates in far fewer gradients, for objectives where those are dear.
- `concave.py` is L-BFGS alone, for a concave function of very many coordinates under a penalty.
- `multistart.py` looks among many candidates for the highest peak, with the kernel in `short_ascents.py`.
- `starts.py` scales a random start to the objective, and `plateaus.py` tells why a search found no single peak.
"""
