# %% [markdown]
# # Diagnosis in a large noisy-or network
# Any of 100 diseases may cause any of 500 findings. A table for one finding would have 2^100 rows. Can we still be
# exact?
#
# The network is simulated. Your own file: CSV with the column `prevalence`, a probability for each disease.

# %%
import course
import numpy as np

import ppl

table = course.own_table("prevalence", otherwise={"prevalence": np.full(100, 0.01)})
prevalence = np.asarray(table["prevalence"])
rng = np.random.default_rng(0)
strength = rng.beta(0.02, 3, (500, len(prevalence)))  # most links are weak, but none is zero
strength[:10, :2] = rng.uniform(0.3, 0.9, (10, 2))

clinic = ppl.model("""
    disease[d] ~ Bernoulli(prevalence[d])
    finding[f] ~ Bernoulli(1 - 0.999 * prod(1 - strength[f] * disease))
""").given(prevalence=prevalence, strength=strength)

# %%
patients = [clinic.given(finding=np.arange(500) < positives) for positives in range(0, 11, 2)]
plans = [patient.explain() for patient in patients]
posteriors = [patient.infer() for patient in patients]
print(plans[-1].method, "has the widths", [plan.width for plan in plans])
print("Diseases 0 and 1, given 10 positive findings:", posteriors[-1]["disease"].prob(1)[:2].round(4))
# > noisy-or elimination has the widths [0, 2, 4, 6, 8, 10]
# > Diseases 0 and 1, given 10 positive findings: [0.1123 0.8889]

# %%
cost, beliefs = course.panels("Only the positive findings cost", "The first two diseases")
cost.semilogy(range(0, 11, 2), [plan.cells for plan in plans], "o-")
cost.set(xlabel="positive findings, of 500", ylabel="cells computed")
beliefs.plot(range(0, 11, 2), [post["disease"].prob(1)[:2] for post in posteriors], "o-", label=["0", "1"])
beliefs.set(xlabel="positive findings, of 500", ylabel="P(disease | findings)")
beliefs.legend(title="disease")
course.show()

# %% [markdown]
# A finding is negative only if every disease fails to cause it. That is a product, with a factor for each disease, so
# it joins none of them. A positive finding does join them: they compete to explain it. But to sum the diseases out one
# by one, it is enough to remember which of the positive findings have been explained so far.
#
# Try: write the finding as `Bernoulli(logit=strength[f] . disease - 5)`. Why is that no longer exact?
