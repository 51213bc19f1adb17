# %% [markdown]
# # The best tree when direction matters
# Mutual information is symmetric. But a number given a class is a Gaussian, and a class given a number is a softmax,
# and those score differently. Which tree is best then?
#
# The data is Fisher's irises, from scikit-learn. Your own file: any CSV.

# %%
import course
from sklearn.datasets import load_iris

import ppl

iris = load_iris()
flowers = dict(zip(["sepal_length", "sepal_width", "petal_length", "petal_width"], iris.data.T, strict=True))
flowers["species"] = iris.target_names[iris.target]

# %%
pair = {name: flowers[name] for name in ("species", "petal_length")}
for edge in (("species", "petal_length"), ("petal_length", "species")):
    print(" -> ".join(edge), f"scores {ppl.learn(pair, required=[edge]).score:.1f}")
# > species -> petal_length scores -241.1
# > petal_length -> species scores -329.4

# %%
tree = ppl.learn(course.own_file() or flowers, "arborescence")
print(*sorted(f"{a} -> {b}" for a, b in tree.graph().edges), sep="\n")
# > petal_length -> sepal_length
# > sepal_width -> species
# > species -> petal_length
# > species -> petal_width

# %%
(panel,) = course.panels("The best graph with at most one parent each")
# No independence tells a tree's directions, so `tree.draw()` has no arrows. Requiring its edges puts them in.
arrows = ppl.learn(course.own_file() or flowers, required=list(tree.dag.edges), max_parents=1)
course.diagram(panel, arrows.draw(view="unrolled"))
course.show()

# %% [markdown]
# With a cost for each direction of each edge, a spanning tree is no longer enough. The answer is the minimum spanning
# arborescence, which the algorithm of Chu, Liu and Edmonds finds exactly.
#
# Try: force another root with `root="petal_width"`. How much does the score fall? Would it, in a Chow-Liu tree?
