# %% [markdown]
# # Elimination and treewidth
# Summing out a variable leaves a message on all its neighbours. How large do the messages get once there are loops?
#
# The numbers are made up. Your own file: any model, such as a `.ppl` or `.bif`, whose junction tree is then shown.

# %%
import course

import ppl
from ppl import graphs

grid = ppl.model("""
    plate r in rows, c in columns
    var s[r, c]: {-1, 1}
    factor 0.3 * s[r, c] * s[r+1, c]
    factor 0.3 * s[r, c] * s[r, c+1]
""")
small = ppl.load(course.own_file()) if course.own_file() else grid.given(rows=2, columns=3)

# %%
corner = list(small.graph())[-1]
print(small.explain(corner, steps=True))  # in a notebook, leave out `print` to have it typeset
# > Step 1: sum out s[0, 0]
# > tau_1(s[1, 0], s[0, 1]) = sum_s[0, 0] phi_1(s[0, 0], s[1, 0]) phi_4(s[0, 0], s[0, 1])
# > -1 2.3709 2
# > Z = sum_s[1, 2] Z(s[1, 2]) = 88.6035

# %%
chordal = graphs.triangulate(small)
print("edges added by triangulating:", sum(bool(added) for *_, added in chordal.edges(data="added")))
print("treewidth: at least {}, at most {}".format(*graphs.treewidth(small)))
# > edges added by triangulating: 2
# > treewidth: at least 2, at most 2

# %%
sides, largest = range(1, 9), {}
for name, shape in {"n by n grid": lambda n: (n, n), "chain of n²": lambda n: (1, n * n)}.items():
    trees = [graphs.junction_tree(grid.given(rows=shape(n)[0], columns=shape(n)[1])) for n in sides]
    largest[name] = [2 ** (max(map(len, tree)) - 1) for tree in trees]
    print(f"{name}, largest message:", *largest[name])
# > n by n grid, largest message: 1 4 8 16 32 64
# > chain of n², largest message: 1 2 2 2 2 2 2 2

# %%
tree, growth = course.panels("A junction tree: messages cross the separators", "The largest message")
course.diagram(tree, small.draw(view="cliques"))
for name, cells in largest.items():
    growth.semilogy(sides, cells, "o-", base=2, label=name)
growth.set(xlabel="n", ylabel="entries")
growth.legend()
course.show()

# %% [markdown]
# The cost is exponential in the treewidth, and only linear in the number of variables. An n by n grid has treewidth n.
# The best order is NP-hard to find, and the greedy one used here falls behind it on the larger grids.
#
# Try: `print(grid.given(rows=30, columns=30).explain())`. Then `rows=3, columns=300`, which has as many variables.
