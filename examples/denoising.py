# %% [markdown]
# # Denoising an image
# One pixel in six has been flipped. How many come back, if we believe only that neighbours tend to agree?
#
# The image and its noise are simulated. Your own file: a black and white PNG, to which the noise is added.

# %%
import course
import matplotlib.pyplot as plt
import numpy as np

import ppl

r, c = np.mgrid[-32:32, -32:32]
clean = np.where((abs(np.hypot(r, c) - 22) < 5) | (np.maximum(abs(r), abs(c)) < 8), 1, -1)
if course.own_file():
    grey = np.atleast_3d(plt.imread(course.own_file()))[:, :, 0]
    clean = np.where(grey < grey.mean(), 1, -1)
noisy = np.where(np.random.default_rng(0).random(clean.shape) < 1 / 6, -clean, clean)

ising = ppl.model("""
    var s[r, c]: {-1, 1}
    factor J * s[r, c] * s[r+1, c]
    factor J * s[r, c] * s[r, c+1]
    pixel[r, c]: {-1, 1} ~ Bernoulli(if s[r, c] == 1 then 5/6 else 1/6)
""").given(pixel=noisy, J=0.7)

# %%
belief = ising.infer("s", method="bp")["s"].prob(1)
restored = np.where(belief > 0.5, 1, -1)
print(f"wrong pixels: {np.sum(noisy != clean)} before, {np.sum(restored != clean)} after")
# > wrong pixels: 697 before, 71 after

# %%
mode = ising.map("s")
print(f"the likeliest image, by a {mode.method}: {np.sum(mode['s'] != clean)} wrong")
# > the likeliest image, by a minimum cut: 75 wrong

# %%
pictures = {"clean": clean, "noisy": noisy, "P(ink)": belief, "restored": restored, "likeliest": mode["s"]}
for panel, pixels in zip(course.panels(*pictures, height=3.5), pictures.values(), strict=True):
    course.image(panel, pixels)
course.show()

# %% [markdown]
# Exact marginals on this grid would need tables of 2⁶⁴ cells. Loopy belief propagation passes messages as if the grid
# were a tree. Its probabilities are too sure, but its decisions are good.
#
# The likeliest whole image is exact all the same. Let each pixel join the ink's side or the paper's, and let each
# pair of neighbours that are parted cost 2J: the cheapest way is a minimum cut. That takes two colours, and J above 0.
#
# Try: J = 0.2, and J = 2. Then compare the beliefs with those of `method="gibbs"`.
