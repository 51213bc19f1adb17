# %% [markdown]
# # Data association
# A blip comes from one of three aircraft. Which independences appear once we know which?
#
# The numbers are made up. Your own file: CSV with the column `expected`, a position for each aircraft.

# %%
import course
import numpy as np

import ppl

radar = ppl.model("""
    x[i] ~ Normal(expected[i], 2)
    z ~ DiscreteUniform(i)
    y ~ Normal(x[z], 1)
""").given(course.own_table("expected", otherwise={"expected": [0, 4, 10]}))

# %%
print("y and x[1] are independent given z:", radar.independent("y", "x[1]", given="z"))
print("y and x[1] are independent given z = 0:", radar.independent("y", "x[1]", given={"z": 0}))
print("P(z | y = 3) =", radar.given(y=3).infer()["z"].probs.round(4))
# > y and x[1] are independent given z: False
# > y and x[1] are independent given z = 0: True
# > P(z | y = 3) = [0.3083 0.6861 0.0056]

# %%
sky = ppl.model("""
    x[i] ~ Normal(expected[i], 2)
    z[b] ~ DiscreteUniform(i)
    y[b] ~ Normal(x[z[b]], 1)
""").given(expected=3.0 * np.arange(200), y=[10, 11, 14, 300, 301, 450])
crowded = sky.infer()
print(f"The 200^6 assignments of 6 blips take {sky.explain().cells:,} cells. Exact: {crowded.exact}")
print("P(blip 0 is from aircraft 3) =", crowded["z"].probs[0, 3].round(4))
# > The 200^6 assignments of 6 blips take 1,324,800 cells. Exact: True
# > P(blip 0 is from aircraft 3) = 0.5151

# %%
blips = np.linspace(-5, 15, 41)
sources = [radar.given(y=y).infer("z")["z"] for y in blips]
graph, odds = course.panels("Any x[i] may be the parent that counts", "Whose blip is it?")
course.diagram(graph, radar.draw(view="unrolled", observed="y"))
odds.plot(blips, [z.probs for z in sources], label=[f"z = {i}" for i in sources[0].labels])
odds.set(xlabel="y", ylabel="P(z | y)")
odds.legend(loc="center right")
course.show()

# %% [markdown]
# The graph must keep every arrow into y, since each matters for some z. For one value of z, all but one are idle.
# That is context-specific independence, which no graph of the variables can show. Inference can use it all
# the same: an aircraft need only know which of the 6 blips are its own, and that is one of 64 subsets.
#
# Try: two blips, `y[b] ~ Normal(x[z[b]], 1)`, with `observe z[0] != z[1]`. How does one blip help to place the other?
