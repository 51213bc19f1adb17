"""The lessons' answers, worked without ppl: by hand, by enumeration, by dense algebra or by scikit-learn.

A function in MODELS gives numbers that its `.ppl` lesson must state. One in SCRIPTS checks its script's variables.
"""

from itertools import product

import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import expit, gammaln, softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import mutual_info_score
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import BernoulliNB

import ppl

normal = stats.norm.pdf


def chance(event, weight, n, values=(0, 1)):
    """The mean of `event` over all settings of n variables, by brute force."""
    settings = list(product(values, repeat=n))
    return np.average([event(*x) for x in settings], weights=[weight(*x) for x in settings], axis=0)


def coin(p, x):
    return p if x else 1 - p


def ridge(x, y):
    cov = np.linalg.inv(x.T @ x + np.eye(x.shape[1]))
    return cov @ x.T @ y, np.sqrt(np.diag(cov))


def association():
    p = normal(3, [0, 4, 10], 5**0.5)
    return [*p[:2] / p.sum(), 4 - 0.8 * p[1] / p.sum()]


def forward(rolls):
    """P(loaded) after each roll."""
    belief, found = np.array([0.5, 0.5]), []
    for roll in rolls:
        belief = belief * [1 / 6, 0.5 if roll == 6 else 0.1]
        found.append(belief[1] / belief.sum())
        belief = belief / belief.sum() @ [[0.95, 0.05], [0.1, 0.9]]
    return found


def chain_graph():
    def bob(his, hers):
        return chance(lambda a, b: b, lambda a, b: np.exp((-1 - 2 * hers) * a + (-1 - 2 * his) * b + 2 * a * b), 2)

    return [(bob(0, hers) + bob(1, hers)) / 2 for hers in (0, 1)]


def hamming():
    checks = np.array([[n >> k & 1 for n in range(1, 8)] for k in range(3)])
    words = [x for x in product((0, 1), repeat=7) if not (checks @ x % 2).any()]
    return min(words, key=lambda x: np.not_equal(x, [0, 1, 1, 0, 1, 1, 1]).sum())[4]


def queens():
    placings = [()]
    for row in range(10):
        placings = [
            (*above, column)
            for above in placings
            for column in range(10)
            if all(abs(column - other) not in (0, row - r) for r, other in enumerate(above))
        ]
    return np.mean([placing[0] == 0 for placing in placings])


def denoising():
    def weight(*cells):
        s = np.reshape(cells, (3, 3))
        return np.exp(0.5 * (s[1:] * s[:-1]).sum() + 0.5 * (s[:, 1:] * s[:, :-1]).sum() + s.sum() - 2 * s[1, 1])

    return chance(lambda *s: s[4] == 1, weight, 9, (-1, 1))


def diagnosis():
    def weight(cold, flu, allergy):
        prior = coin(0.1, cold) * coin(0.02, flu) * coin(0.05, allergy)
        return prior * (1 - 0.99 * 0.9**cold * 0.1**flu) * 0.3**cold * 0.8**flu * 0.1**allergy

    return chance(lambda cold, flu, allergy: flu, weight, 3)


def dynamic_net():
    def weight(*x):
        worn, oiled = x[:4], x[4:]
        p = coin(0.1, worn[0]) * coin(0.9, oiled[0])
        for t in (1, 2, 3):
            p *= coin([0.3, 0.8][oiled[t - 1]], oiled[t]) * coin(worn[t - 1] or [0.3, 0.02][oiled[t - 1]], worn[t])
        return p * np.prod([coin(0.9 if worn[t] else [0.5, 0.05][oiled[t]], t > 1) for t in range(4)])

    return chance(lambda *x: x[3], weight, 8)


def eight_schools():
    y, error = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
    mu, tau = np.meshgrid(np.arange(-20, 30, 0.2) + 0.1, np.arange(0, 60, 0.2) + 0.1)
    p = normal(mu, 0, 5) / (25 + tau**2) * normal(y, mu[..., None], np.hypot(tau[..., None], error)).prod(-1)
    return p[mu > 0].sum() / p.sum()


def hybrid():
    heat = np.arange(-20, 60, 0.01)
    broken, whole = (p * normal([[20], [21], [30]], heat, sd) for p, sd in ((0.05, 10), (0.95, 1)))
    p = normal(heat, 20, 5) * (broken + whole).prod(0)
    return np.average([heat, broken[2] / (broken + whole)[2]], axis=1, weights=p)


def logistic():
    x = np.column_stack([np.ones(6), [0.5, -1.2, 2, -0.3, 1.1, -2.2]])
    return LogisticRegression(fit_intercept=False, tol=1e-10).fit(x, [1, 0, 1, 1, 1, 0]).coef_[0]


def spelling():
    def weight(a, b):
        word = f"th{a}n{b}"
        harsh = sum(not set(word[t : t + 3]) & set("aei") for t in range(3))
        return np.exp(3 * ("ing" in word) + 2 * ("ank" in word) - 4 * harsh)

    return chance(lambda a, b: [a + b == "ig", a + b == "ak"], weight, 2, "aeghiknt")


def tracker():
    steps = np.tril(np.ones((4, 4)))
    noise = np.linalg.inv(steps[[0, 1, 3]].T @ steps[[0, 1, 3]] + np.eye(4))
    return [steps[2] @ ridge(steps[[0, 1, 3]], [1, 2, 5])[0], (steps[2] @ noise @ steps[2]) ** 0.5]


def student():
    """P(J = 1), by summing over all the assignments of the variables above it."""
    grade = {(0, 0): [0.3, 0.4, 0.3], (0, 1): [0.05, 0.25, 0.7], (1, 0): [0.9, 0.08, 0.02], (1, 1): [0.5, 0.3, 0.2]}
    job = [[0.1, 0.5], [0.6, 0.9]]
    total = 0
    for c, d, i, s, letter, g in product(*[(0, 1)] * 5, range(3)):
        above = 0.5 * coin([0.6, 0.2][c], d) * coin(0.3, i) * grade[i, d][g]
        total += above * coin([0.05, 0.8][i], s) * coin([0.9, 0.6, 0.01][g], letter) * job[letter][s]
    return total


def mean_field():
    """The precision of (a, b) has 5 on its diagonal and 4 off it, and the bound falls short by half of log(25 / 9)."""
    log_evidence = stats.norm(10, 1.5).logpdf(12)
    return [5 + 8 / 9, np.sqrt(5 / 9), np.sqrt(1 / 5), log_evidence, log_evidence - np.log(25 / 9) / 2]


def population():
    n = np.arange(250)
    survival = stats.binom.pmf(n, n[:, None], 0.6)
    arrival = stats.poisson.pmf(n - n[:, None], 40)
    belief = np.eye(250)[0]
    for seen in [9, 11, 22, 31]:
        belief = belief @ survival @ arrival * stats.binom.pmf(seen, n, 0.2)
    mean = np.average(n, weights=belief)
    return [mean, np.sqrt(np.average((n - mean) ** 2, weights=belief))]


def topics():
    """Each way to label the nine words has the weight of two Dirichlet integrals."""
    doc, word = np.repeat(range(3), 3), [0, 1, 0, 2, 3, 2, 1, 0, 3]
    z = np.array(list(product(range(2), repeat=9)))
    theta = 0.5 + np.einsum("nd,znk->zdk", np.eye(3)[doc], np.eye(2)[z])
    phi = 0.2 + np.einsum("nv,znk->zkv", np.eye(4)[word], np.eye(2)[z])
    p = softmax(sum((gammaln(x).sum(-1) - gammaln(x.sum(-1))).sum(-1) for x in (theta, phi)))
    return p @ (z[:, [0]] == z[:, [6, 8]])


MODELS = {
    "association": association,
    "casino": lambda: forward([3, 1, 5, 2, 4, 1, 6, 6, 2, 6, 6, 6])[-1],
    "chain_graph": chain_graph,
    "codes": hamming,
    "coin": lambda: stats.beta(8, 4).sf(0.5),
    "conditioning": queens,
    "counting": lambda: [1 / 4, 2 / 3],
    "decoding": lambda: divmod(np.argmax([0.05, 0.4, 0.3, 0.25]), 2),
    "denoising": denoising,
    "diagnosis": diagnosis,
    "discriminant": lambda: 1 / (1 + normal(160, 180, 30) / normal(160, 150, 10)),
    "dynamic_net": dynamic_net,
    "eight_schools": eight_schools,
    "gaussian_field": lambda: np.sqrt([1 * 3 / 4, 2 * 2 / 4]),  # a Brownian bridge
    "gaussian_net": lambda: np.polyfit([14, 18, 19, 23, 26], [30, 41, 40, 52, 57], 1)[0],
    "hybrid": hybrid,
    "influence": lambda: 0.05 * stats.binom.sf([1, 2], 39, 0.025).mean() / stats.binom.sf(2, 40, 0.025),
    "links": lambda: [20 + 5, 3 / (2 + 3), 4 * 2, 5 / (1 + 2 + 5)],
    "logistic": logistic,
    "markov_chain": lambda: 0.25 + 0.75 * 0.6 ** np.array([1, 2, 7, 30]),
    "mean_field": mean_field,
    "missing": lambda: (3 + 4 / 3) / 8,
    "mixture": lambda: np.sqrt((5 * np.var([0.8, 1.4, 0.2, 1.1, 1.5]) + 3 * np.var([5.3, 4.6, 5.1])) / 8),
    "moments": lambda: np.arctanh((16 - 4) / 20),
    "monty_hall": lambda: np.array([1 / 2, 1]) / 1.5,
    "multilabel": lambda: chance(lambda *x: x[1], lambda a, b, c: np.exp(a * (2 + 2 * b - 3 * c) - b / 2), 3),
    "naive_bayes": lambda: 6 / 13,
    "population": population,
    "potentials": lambda: 32 / 82,
    "regression": lambda: np.concatenate(ridge(np.column_stack([np.ones(4), range(-1, 3)]), [-1, 1, 2, 5])),
    "spelling": spelling,
    "sprinkler": lambda: [0.99 * 0.8 + 0.01 * 0.99, 0.16038 / (0.16038 + 0.288), 0.00198 / (0.00198 + 0.288)],
    "student": student,
    "topics": topics,
    "tracker": tracker,
    "trees": lambda: 0.8 * (0.95 + 0.675) / (0.8 * (0.95 + 0.675) + 0.2 * (0.95 + 0.3)),
}


def check_casino(rolls, answers, **_):
    assert_allclose(answers["filtered"], forward(rolls), atol=1e-9)


def check_chow_liu(table, tree, **_):
    x = table[list(tree.graph())].to_numpy()
    information = np.zeros((x.shape[1],) * 2)
    for a, b in product((0, 1), repeat=2):
        joint = (x == a).T @ (1.0 * (x == b)) / len(x)
        information += joint * np.log(np.maximum(joint, 1e-300) / np.outer((x == a).mean(0), (x == b).mean(0)))
    assert_allclose(information[0, 1], mutual_info_score(x[:, 0], x[:, 1]))
    best = -sparse.csgraph.minimum_spanning_tree(-np.triu(information, 1)).sum()
    unsmoothed = ppl.learn(table[list(tree.graph())], "chow-liu", pseudocount=0)
    assert_allclose(unsmoothed.log_likelihood, len(x) * (best - information.trace()))
    assert 0 <= unsmoothed.log_likelihood - tree.log_likelihood < 1


def check_diagnosis(prevalence, strength, posteriors, **_):
    """Two positive findings, by inclusion and exclusion."""
    joint = 0
    for sign, start, stop in ((1, 0, 0), (-1, 0, 1), (-1, 1, 2), (1, 0, 2)):
        on = prevalence * (1 - strength[2:]).prod(axis=0) * (1 - strength[start:stop]).prod(axis=0)
        either = on + 1 - prevalence
        joint += sign * 0.999 ** (stop - start) * either.prod() * np.append(on / either, 1)
    assert_allclose(posteriors[1]["disease"].prob(1), joint[:-1] / joint[-1], rtol=1e-6, atol=1e-12)


def check_digits(x, fits, **_):
    ours = fits["sigmoid belief net"].params
    inputs = np.column_stack([x[::2, :36], np.ones(len(x[::2]))])
    weights = np.append(ours["W"][36, :36], ours["b"][36])
    slope = inputs.T @ (x[::2, 36] - expit(inputs @ weights))
    assert_allclose(slope[:-1], weights[:-1], atol=1e-2)  # at the peak, the likelihood's slope cancels the penalty's


def check_discriminant(x, y, fits, **_):
    groups = [x[y == k] for k in range(3)]
    total = sum(
        stats.multivariate_normal(g.mean(0), np.cov(g.T, bias=True)).logpdf(g).sum() + len(g) * np.log(len(g) / len(x))
        for g in groups
    )
    assert_allclose(fits["own covariances"].bic, 17 * np.log(len(x)) - 2 * total)


def check_exponential_families(examples, **_):
    peers = [
        stats.bernoulli(0.75), stats.binom(4, 0.75), stats.geom(0.25, -1), stats.nbinom(2, 0.4), stats.poisson(3),
        stats.gamma(3, scale=0.5), stats.rv_discrete(values=(range(3), [0.2, 0.3, 0.5])),
        stats.multinomial(4, [0.2, 0.3, 0.5]), stats.norm(1, 2), stats.multivariate_normal([1, 0], [[2, 1], [1, 2]]),
    ]  # fmt: skip
    for (p, x), peer in zip(examples, peers, strict=True):
        form = p.log_base_measure(x) + p.natural_parameters @ p.sufficient_statistics(x) - p.log_normaliser()
        assert_allclose(form, peer.logpdf(x) if peer in (peers[5], *peers[8:]) else peer.logpmf(x))


def check_gaussian_field(data, h, **_):
    rows, columns = h.mean.shape
    down, across = (np.diff(np.eye(n), axis=0) for n in (rows, columns))
    gauges = np.eye(rows * columns)[data["row"] * columns + data["column"]]
    laplacian = np.kron(down.T @ down, np.eye(columns)) + np.kron(np.eye(rows), across.T @ across)
    cov = np.linalg.inv(4 * laplacian + 0.002 * np.eye(rows * columns) + 100 * gauges.T @ gauges)
    assert_allclose(h.mean.ravel(), cov @ gauges.T @ data["height"] * 100, atol=1e-8)
    assert_allclose(h.sd.ravel(), np.diag(cov) ** 0.5)


def check_logistic(data, fits, **_):
    x = np.column_stack([np.ones(100), data["x"]])
    peer = LogisticRegression(C=4, fit_intercept=False, tol=1e-10).fit(x, data["y"])
    assert_allclose(fits["L2 penalty"].params["w"], peer.coef_[0], atol=1e-4)


def check_messages(exact, beliefs, **_):
    pair, first = np.exp(1.5 * np.eye(2)), np.diag([np.e, 1])
    ring = pair @ pair @ first @ pair @ pair  # once round from x[2]; messages settle on its leading eigenvector
    assert_allclose(exact.prob(0)[2], ring[0, 0] / ring.trace())
    assert_allclose(beliefs.prob(0)[2], np.linalg.eigh(ring)[1][0, -1] ** 2, atol=1e-5)


def check_mixed(fit, sds, exact, **_):
    assert_allclose(fit.log_likelihood, max(exact), atol=2e-3)
    assert_allclose(fit.params["sd"], sds[np.argmax(exact)], atol=0.03)


def check_mixture(x, best, **_):
    peer = GaussianMixture(3, tol=1e-8, random_state=0).fit(x)
    assert_allclose(best.bic, peer.bic(x), atol=0.01)


def check_naive_bayes(x, y, guess, **_):
    counts = np.bincount(y[::2]) + 1
    peer = BernoulliNB(class_prior=counts / counts.sum()).fit(x[::2, :32], y[::2])
    assert_allclose(guess.probs, peer.predict_proba(x[1::2, :32]), atol=1e-9)


def check_regression(data, bayes, **_):
    peer = Ridge(0.2**2 / 2**2, fit_intercept=False).fit(np.vander(data["x"], 8, increasing=True), data["y"])
    assert_allclose(bayes.map()["w"], peer.coef_, atol=1e-4)


def check_sampling(exact, **_):
    def weight(fault, hot):
        return coin(0.02, fault) * coin([0.01, 0.9][fault], hot) * [0.1**4 * 0.9, 0.5**5][hot]

    assert_allclose(exact, chance(lambda fault, hot: fault, weight, 2))


def check_tracker(readings, tracks, **_):
    sums, seen = np.tril(np.ones((60, 60))), ~np.isnan(readings[:, 0])
    velocity = sums * ([2] + [0.15] * 59)
    position = np.column_stack([np.full(60, 100), sums[:, 1:] @ velocity[1:]])  # of independent standard normals
    assert_allclose(tracks["smoothed"].mean, position @ ridge(position[seen], readings[seen])[0], atol=1e-6)


SCRIPTS = {name.removeprefix("check_"): check for name, check in list(globals().items()) if name.startswith("check_")}
