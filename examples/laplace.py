# %% [markdown]
# # Laplace's approximation, and its correction by weights
# Put a normal at the peak of the posterior, with the same curvature. When is that good, and how can we tell?
#
# The counts are made up. Your own file: CSV with the column `count`, of whole numbers.

# %%
import warnings

import course
import numpy as np
from scipy.stats import gamma, norm

import ppl

model = ppl.model("""
    rate ~ Gamma(1, 1)
    count[i] ~ Poisson(rate)
""")
counts = np.asarray(course.own_table("count", otherwise={"count": [0, 1, 0]})["count"])
few, many, two = course.panels("A few counts", "Twenty times as many", "Two peaks")

# %% [markdown]
# The exact posterior is Gamma(a, b). In u = log(rate) its log density is a u - b exp(u), which has its peak at
# log(a / b) and the curvature a. So the normal is N(log(a / b), 1 / a), and its evidence is Stirling's formula.

# %%
for data, panel in ((counts, few), (np.tile(counts, 20), many)):
    a = 1 + data.sum()
    b = 1 + len(data)
    normal = norm(np.log(a / b), a**-0.5)
    exact = model.given(count=data).infer()
    post = model.given(count=data).infer(method="laplace", seed=0)

    plain_mean = np.exp(normal.mean() + normal.var() / 2)
    print(f"mean: exact {exact['rate'].mean:.3f}, normal {plain_mean:.3f}, corrected {post['rate'].mean:.3f}")
    plain_error = post.diagnostics["log_evidence_at_mode"] - exact.log_evidence
    print(
        f"error in the log evidence: normal {plain_error:.3f}, corrected {post.log_evidence - exact.log_evidence:.3f}"
    )

    u = np.linspace(*normal.interval(1 - 1e-5), 200)
    panel.hist(np.log(post["rate"].draws[0]), np.linspace(u[0], u[-1], 40), density=True, alpha=0.3, label="corrected")
    panel.plot(u, gamma.pdf(np.exp(u), a, scale=1 / b) * np.exp(u), "k", label="exact")
    panel.plot(u, normal.pdf(u), label="the normal")
    panel.set(xlabel="log(rate)")
    panel.legend()
# > mean: exact 0.500, normal 0.642, corrected 0.5 ± 0.02
# > error in the log evidence: normal -0.041, corrected 0 ± 0.005
# > mean: exact 0.344, normal 0.353, corrected 0.344 ± 0.005
# > error in the log evidence: normal -0.004, corrected 0 ± 0.005

# %% [markdown]
# One normal cannot see a second peak, and nor can weights on its draws, which never go there. So `ppl` searches for
# peaks, gives each its own normal, and warns that there may be more.

# %%
warnings.filterwarnings("ignore", "the posterior has 2 peaks")
outliers = ppl.model("m ~ Normal(1, 5); y[i] ~ Cauchy(m, 1)").given(y=[-6, 6]).infer(method="laplace", seed=0)
print(outliers.warnings[0])
# > the posterior has 2 peaks

m = np.linspace(-12, 12, 481)
density = norm.pdf(m, 1, 5) / ((1 + (m + 6) ** 2) * (1 + (m - 6) ** 2))
two.hist(outliers["m"].draws[0], m[::10], density=True, alpha=0.3, label="corrected")
two.plot(m, density / np.trapezoid(density, m), "k", label="exact")
two.set(xlabel="m")
two.legend()
course.show()

# %% [markdown]
# The normal misses the skew: it has too little mass to the left, and too much to the right. That error falls as 1 / a.
# Weighing its draws by the exact density over the normal's removes it, so long as the weights have no heavy tail.
# `post.diagnostics["pareto_k"]` measures that tail, and above 0.7 the answer is not to be trusted.
#
# Try: the prior Gamma(0.1, 0.1), with counts that are all 0. How far off is the normal's mean then?
