# %% [markdown]
# # After the fit: radon in houses
# Radon seeps up from the soil, so it differs between counties, and is highest in basements. Is the model any good, does
# the soil's uranium improve it, and what should we expect in a county that nobody has measured?
#
# The data is simulated after the Minnesota survey in Gelman and Hill (2007). Your own file: CSV with a row for each
# house, and the columns `county`, `floor` (0 for a basement), `log_radon` and `uranium_ppm`.

# %%
import subprocess
import sys
import tempfile
from pathlib import Path

import arviz as az
import course
import numpy as np
import pandas as pd

import ppl

rng = np.random.default_rng(0)
uranium = rng.lognormal(0, 0.4, 30).round(2)
level = rng.normal(1.5 + 0.7 * np.log(uranium), 0.2)
county = np.append(np.arange(30), rng.integers(30, size=210))
floor = rng.binomial(1, 0.2, 240)
simulated = pd.DataFrame(
    {
        "county": [f"county {number:02}" for number in county],
        "floor": floor,
        "log_radon": rng.normal(level[county] - 0.65 * floor, 0.7),
        "uranium_ppm": uranium[county],
    }
)
houses = course.own_table("county", "floor", "log_radon", "uranium_ppm", otherwise=simulated)

common = """
    mean ~ Normal(1, 1); upstairs ~ Normal(0, 1)
    spread: positive ~ Normal(0, 1); noise: positive ~ Normal(0, 1)
    log_radon[i] ~ Normal(level[county[i]] + upstairs * floor[i], noise)
"""
plain = ppl.model(common + "level[c] ~ Normal(mean, spread)").given(houses)
with_soil = ppl.model(
    common
    + """
    data uranium_ppm[c] by county
    soil ~ Normal(0, 1)
    level[c] ~ Normal(mean + soil * log(uranium_ppm[c]), spread)
    """
).given(houses)

# %% [markdown]
# ## 1. Does the prior make plausible data?
# Homes have from about 0.1 to 100 pCi/L. The prior should cover that, and not much more.

# %%
imagined = with_soil.prior().sample(1000, seed=0)["log_radon"]
low, high = np.quantile(imagined, [0.05, 0.95])
print(f"before the data, 90% of log radon is between {low:.1f} and {high:.1f}")
# > before the data, 90% of log radon is between -1.9 ± 0.3 and 4 ± 0.3

# %% [markdown]
# ## 2. Fit, and ask

# %%
post = with_soil.infer(seed=0)
print(f"upstairs has {post['exp(upstairs)'].mean:.2f} times the radon of a basement")
print(f"P(soil > 0) = {post.query('P(soil > 0)'):.2f}")
# > upstairs has 0.56 ± 0.02 times the radon of a basement
# > P(soil > 0) = 1 ± 0.01

# %% [markdown]
# ## 3. Do replicates look like the data?
# Each draw of the unknowns gives all the houses again. A share near 0 or 1 would show what the model misses.

# %%
replicates = post.predict(seed=0)["log_radon"].draws.reshape(-1, len(houses))
share = np.mean(replicates.min(axis=1) < houses["log_radon"].min())
print(f"replicates with a lower least value than the data's: {share:.2f}")
# > replicates with a lower least value than the data's: 0.09 ± 0.03

# %% [markdown]
# ## 4. Which model predicts a left-out house better?

# %%
exports = {"plain": plain.infer(seed=0).to_arviz(), "with soil": post.to_arviz()}
ranking = az.compare(exports)
print("best:", ranking.index[0])
# > best: with soil

# %% [markdown]
# ## 5. A new county
# A known county keeps its posterior. A new one is drawn from the population, given its uranium, and so is less certain.

# %%
known = houses.iloc[0]
rows = pd.DataFrame({"county": [known["county"], "new"], "floor": 0, "uranium_ppm": known["uranium_ppm"]})
ahead = post.predict("log_radon", rows, new_labels="c", seed=0)
known_level = ahead[f'level["{known["county"]}"]']
new_level = ahead['level["new"]']
print(f"the sd of a known county's level: {known_level.sd:.2f}, and of a new one's: {new_level.sd:.2f}")
print(f"P(a basement there has over 4 pCi/L) = {ahead.query('P(log_radon[1] > log(4))'):.2f}")
# > the sd of a known county's level: 0.15 ± 0.02, and of a new one's: 0.17 ± 0.03
# > P(a basement there has over 4 pCi/L) = 0.59 ± 0.04

# %% [markdown]
# ## 6. Tomorrow
# The file has the model, the data and the draws. Another process predicts from it, and samples nothing again.

# %%
with tempfile.TemporaryDirectory() as folder:
    post.save(Path(folder, "radon.npz"))
    rows.to_csv(Path(folder, "rows.csv"), index=False)
    command = "predict radon.npz log_radon --data rows.csv --new-labels c --seed 0 --save ahead.npz"
    subprocess.run([sys.executable, "-m", "ppl", *command.split()], cwd=folder, check=True, capture_output=True)
    tomorrow = ppl.load_posterior(Path(folder, "ahead.npz"))
print("the same draws:", np.array_equal(tomorrow["log_radon"].draws, ahead["log_radon"].draws))
# > the same draws: True

# %%
before, after, counties = course.panels("From the prior", "Replicates", "A county's level")
for panel, drawn in ((before, imagined), (after, replicates)):
    bins = np.linspace(*np.quantile(drawn, [0.001, 0.999]), 30)
    for one in drawn[:: len(drawn) // 20]:
        panel.hist(one, bins, histtype="step", color="C0", alpha=0.3)
    panel.hist(houses["log_radon"], bins, histtype="step", color="black", linewidth=2.5)
    panel.set(xlabel="log radon", yticks=[])
counties.hist(known_level.draws.ravel(), 40, alpha=0.6, label="measured")
counties.hist(new_level.draws.ravel(), 40, alpha=0.6, label="new")
counties.set(xlabel="log radon", yticks=[])
counties.legend()
course.show()

# %% [markdown]
# The black outline is the data. The prior allows it among much else, and the replicates hug it.
#
# Try: write `StudentT(4, ...)` for the houses' `Normal`. Does `az.compare` prefer it? Would it on your own data?
