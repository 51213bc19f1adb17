# %% [markdown]
# # Mixed models: Laplace beside exact quadrature
# Each of 150 people answers yes or no twice. How much do people differ? The likelihood has an integral over each
# person's own effect. The Laplace approximation swaps the integrand for a normal curve of the same peak and curvature.
#
# The data is simulated, with a standard deviation of 2.5. Your own file: CSV with the columns `group` and `y`, 0 or 1.

# %%
import course
import numpy as np
from scipy.special import expit, log_expit
from scipy.stats import norm

import ppl

rng = np.random.default_rng(0)
person = np.repeat(np.arange(150), 2)
answers = rng.random(300) < expit(rng.normal(0, 2.5, 150)[person])
data = course.own_table("group", "y", otherwise={"group": person, "y": 1 * answers})

model = ppl.model("""
    param sd: positive
    u[g] ~ Normal(0, sd)
    y[i] ~ Bernoulli(logit=u[group[i]])
""").given(data)

# %%
_, group = np.unique(data["group"], return_inverse=True)
yeses = np.bincount(group, data["y"])[:, None]
noes = np.bincount(group)[:, None] - yeses
u = np.linspace(-25, 25, 2501)
likelihoods = np.exp(yeses * log_expit(u) + noes * log_expit(-u))  # by group and effect


def by_quadrature(sd):
    return np.log(likelihoods @ norm.pdf(u, 0, sd) * (u[1] - u[0])).sum()


def normal_curves(sd):
    """Give each group's peak, the integrand's height there, and the width that has its curvature."""
    peak = np.zeros_like(yeses)
    for _ in range(20):  # Newton's method
        curvature = (yeses + noes) * expit(peak) * expit(-peak) + 1 / sd**2
        peak += (yeses * expit(-peak) - noes * expit(peak) - peak / sd**2) / curvature
    return peak, expit(peak) ** yeses * expit(-peak) ** noes * norm.pdf(peak, 0, sd), curvature**-0.5


def by_laplace(sd):
    _, height, width = normal_curves(sd)
    return np.log(height * width * np.sqrt(2 * np.pi)).sum()


sds = np.arange(0.5, 5, 0.05)
exact = [by_quadrature(sd) for sd in sds]
laplace = [by_laplace(sd) for sd in sds]
print(f"Laplace: {sds[np.argmax(laplace)]:.2f}")
print(f"quadrature: {sds[np.argmax(exact)]:.2f}")
# > Laplace: 1.65
# > quadrature: 2.1

# %%
fit = model.fit()
print(f"ppl: {fit.params['sd']:.2f}, with a standard error of {fit.standard_errors['sd']:.2f}")
print(*fit.notes)
# > ppl: 2.11, with a standard error of 0.43
# > the integral over `u` is by quadrature

# %%
keenest = np.argmax(yeses - noes)
peak, height, width = (column[keenest] for column in normal_curves(2.5))
one, whole = course.panels("One who always says yes", "The log likelihood")
one.plot(u, likelihoods[keenest] * norm.pdf(u, 0, 2.5), label="the integrand")
one.plot(u, height * np.exp(-(((u - peak) / width) ** 2) / 2), label="Laplace's normal curve")
one.set(xlabel="effect", xlim=(-4, 14))
whole.plot(sds, exact, label="quadrature")
whole.plot(sds, laplace, label="Laplace")
whole.set(xlabel="sd")
one.legend(loc="upper right")
whole.legend()
course.show()

# %% [markdown]
# Two yeses rule out a low effect, but not a high one. So the integrand has a long tail, which the normal curve misses,
# and misses more the larger `sd` is. That pulls the estimate down. `fit` starts with Laplace, sees this, and mends it.
#
# Try: give each person 30 answers. Does `fit` still need quadrature?
