# %% [markdown]
# # Monte Carlo, with early and late evidence
# To draw from a Bayes net, draw parents before children. Why is evidence on a cause easy, and on an effect hard?
#
# The numbers are made up. Your own file: CSV with the column `sign`, of 0s and 1s, as the late evidence.

# %%
import warnings

import course
import numpy as np

import ppl

model = ppl.model("""
    plate k in K
    fault ~ Bernoulli(0.02)
    hot ~ Table(fault) { 0: 0.01; 1: 0.9 }
    sign[k] ~ Table(hot) { 0: 0.1; 1: 0.5 }
""")
signs = course.own_table("sign", otherwise={"sign": [1, 1, 0, 1, 1]})["sign"]
model = model.given(K=len(signs))

# %%
early = model.do(fault=1).sample(10_000, seed=0)  # a root can just be set, and every draw counts
print(f"early: P(hot | fault) = {early['hot'].mean():.3f}")

draws = model.sample(10_000, seed=0)  # an effect cannot, so keep the draws that happen to agree
print(f"late: {np.all(draws['sign'] == np.array(signs), axis=1).sum()} of 10,000 draws agree")
# > early: P(hot | fault) = 0.9 ± 0.012
# > late: 10 ± 9 of 10,000 draws agree

# %%
late = model.given(sign=signs)
exact = late.query("P(fault = 1)")
print(f"exact: {exact:.4f}")
(panel,) = course.panels("Three ways round the rare evidence")
# Short runs are rough, as the figure shows.
warnings.filterwarnings("ignore", "the weights|the draws are worth too few|the chains disagree somewhat")
for method in ("rejection", "importance", "gibbs"):
    sizes = [100, 400, 1600, 6400]
    estimates = [late.infer("fault", method=method, draws=n, seed=0)["fault"].prob(1) for n in sizes]
    print(f"{method}: {estimates[-1]:.2f}")
    panel.semilogx(sizes, estimates, "o-", label=method)
# > exact: 0.5884
# > rejection: 0.59 ± 0.03
# > importance: 0.59 ± 0.12
# > gibbs: 0.59 ± 0.04
panel.axhline(exact, color="k", linestyle=":", label="exact")
panel.set(xlabel="draws (for rejection, those that are kept)", ylabel="P(fault | signs)")
panel.legend()
course.show()

# %% [markdown]
# Ancestral sampling cannot see the evidence coming. Rejection throws away the draws that miss it, importance sampling
# weighs them by how well they fit, and Gibbs sampling starts from the evidence and redraws one variable at a time.
#
# Try: twenty signs. Which method gives up first? Then make `hot` a perfect copy of `fault`: what does that do to Gibbs?
