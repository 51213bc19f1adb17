# %% [markdown]
# # Expectation propagation: TrueSkill
# Each player performs at their skill plus noise, and the better performance wins. A win cuts the normal prior off along
# a plane, so the posterior is not normal. How much is lost if each cut is replaced by the best normal factor?
#
# The games are made up. Your own file: CSV with the columns `winner` and `loser`, of players' names.

# %%
import warnings

import course
import numpy as np
from scipy.stats import norm

import ppl

trueskill = ppl.model("""
    skill[p] ~ Normal(25, 25/3)
    a[g] ~ Normal(skill[winner[g]], 25/6)
    b[g] ~ Normal(skill[loser[g]], 25/6)
    observe a[g] > b[g]
""")
games = {"winner": ["Ann", "Ann", "Bo", "Cy", "Bo"], "loser": ["Bo", "Cy", "Cy", "Ann", "Cy"]}
games = course.own_table("winner", "loser", otherwise=games)
print(trueskill.given(winner=list(games["winner"]), loser=list(games["loser"])).infer("skill", method="ep"))
# > skill[Ann] 26.2282 5.5374

# %% [markdown]
# With two players, all that the games tell is the gap between their skills. Its exact posterior fits on a grid.

# %%
warnings.filterwarnings("ignore", "the posterior is not near normal")  # as the second panel shows
gap = np.linspace(-60, 80, 1401)
prior = norm.pdf(gap, 0, 25 / 3 * np.sqrt(2))
for wins, panel in zip((1, 20), course.panels("One win", "Twenty wins in a row"), strict=True):
    exact = prior * norm.cdf(gap, 0, 25 / 6 * np.sqrt(2)) ** wins
    exact /= np.trapezoid(exact, gap)
    mean = np.trapezoid(gap * exact, gap)
    sd = np.sqrt(np.trapezoid((gap - mean) ** 2 * exact, gap))

    post = trueskill.given(winner=[0] * wins, loser=[1] * wins).infer("skill[0] - skill[1]", method="ep")
    ep = post["skill[0] - skill[1]"]
    print(f"{wins} of {wins}: exact {mean:.2f}, sd {sd:.2f}; EP {ep.mean:.2f}, sd {ep.sd:.2f}")
    panel.plot(gap, exact, "k", label="exact")
    panel.plot(gap, norm.pdf(gap, ep.mean, ep.sd), label="EP")
    panel.set(xlabel="the gap in skill", xlim=(-20, 50))
    panel.legend()
# > 1 of 1: exact 8.41, sd 8.26; EP 8.41, sd 8.26
# > 20 of 20: exact 16.55, sd 5.95; EP 16.36, sd 4.94
course.show()

# %% [markdown]
# With one site, EP has the exact mean and variance, and misses only the skew. With twenty, each is fitted as if the
# other nineteen were normal factors, which cut off the upper tail as well as the lower. The mean stays good, and the
# spread comes out too narrow. EP warns of that: `post.diagnostics["skewness"]` estimates the skew that it leaves out.
#
# Try: let the second player win five of the twenty. Why is the posterior then so nearly normal?
