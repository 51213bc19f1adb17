"""One transition of the No-U-Turn sampler (Hoffman and Gelman, 2014), and the tuning of its step size.

Hamiltonian Monte Carlo gives the position q a random momentum p, and follows the pair along a path on which the energy
H = -log density(q) + p·p / 2 is nearly constant. NUTS doubles that trajectory, forwards or backwards in time at random,
until it starts to turn back on itself. The next draw is one of its points, which have the weights exp(-H). That is the
multinomial form of the sampler (Betancourt, "A Conceptual Introduction to Hamiltonian Monte Carlo", 2017).

The doublings form a binary tree whose leaves are leapfrog steps. The paper builds it by recursion. Here the leaves are
made in order, and subtrees are merged as carries are in counting in binary.

The inverse of the mass matrix is A A', for a linear map A. Momenta are kept in the coordinates in which they are
standard normal, so the position moves at the velocity A p, and the force on p is A' times the gradient.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.infer.mcmc.nuts.kernels.metric import MassMatrix as MassMatrix
from ppl.infer.mcmc.nuts.kernels.metric import set_force, stretch_vector
from ppl.native.calls import draw, run
from ppl.native.kernels import inlined, kernel, step

#: The columns of `stats`, under ArviZ's names and by number.
STATS = ("lp", "acceptance_rate", "step_size", "tree_depth", "n_steps", "diverging", "energy")
LOG_DENSITY, ACCEPTANCE_RATE, STEP_SIZE_USED, TREE_DEPTH, LEAPFROG_STEPS, DIVERGING, ENERGY = range(len(STATS))

#: The entries of `tuning`. `_dual_averaging` says what the first six are.
STEP_SIZE, MEAN_LOG_STEP, SHORTFALL, ITERATION, ANCHOR, TARGET_ACCEPT, IS_ADAPTING, MAX_DEPTH, TOLERANCE = range(9)

#: A trajectory has diverged if its energy rises by the `TOLERANCE`, which is usually this much.
DIVERGENCE = 1000.0

#: A tree of less depth is never taken to have turned. In one or two dimensions a single step often reverses the
#: momentum, and to stop there would make the chain a random walk. The rule is the same from any point, so it is sound.
_SHALLOWEST_TURN = 2

# The constants of dual averaging, which the paper calls γ, t₀ and κ.
_SHRINKAGE = 0.1
_DELAY = 10
_FORGETTING = 0.75

# The rows of an end of the trajectory, and of the momenta of a subtree.
_POSITION, _MOMENTUM, _FORCE = range(3)
_FIRST, _LAST, _SUM = range(3)
# The entries of `_Trajectory.totals`.
_START_ENERGY, _LOWEST_ENERGY, _WEIGHT, _SUBTREE_WEIGHT, _PROPOSAL_ENERGY, _ACCEPTANCE, _STEPS, _TOLERANCE = range(8)
# How the building of a subtree ends.
_COMPLETE, _TURNED, _DIVERGED = range(3)


class _Density(NamedTuple):
    """A native function that reads `position`, and writes to `result` the log density's gradient and then its value."""

    function: int
    arrays: int
    position: np.ndarray
    result: np.ndarray


class _Random(NamedTuple):
    """The addresses of NumPy's standard normal and uniform, and of the generator that they take."""

    normal: int
    uniform: int
    generator: int


class _Trajectory(NamedTuple):
    """What is kept of a trajectory while it grows. Its size is logarithmic in the number of steps."""

    #: Its earliest and its latest point, as (side, position or momentum or force, coordinate).
    ends: np.ndarray
    #: The momenta of some subtrees, as (subtree, first or last or sum, coordinate). Those that wait for a sibling come
    #: first, by their depth. Then come the newest subtree, and the whole trajectory.
    momenta: np.ndarray
    newest: int
    whole: int
    #: The point that is chosen so far in the subtree that is being built, laid out as a draw is.
    proposal: np.ndarray
    #: Energies and running sums. Weights are relative to that of the lowest energy so far, so none overflows.
    totals: np.ndarray
    #: Room for a velocity or a force.
    vector: np.ndarray


def empty_trajectory(size: int, max_depth: int) -> _Trajectory:
    return _Trajectory(
        ends=np.empty((2, 3, size)),
        momenta=np.empty((max_depth + 2, 3, size)),
        newest=max_depth,
        whole=max_depth + 1,
        proposal=np.empty((2, size + 1)),
        totals=np.empty(8),
        vector=np.empty(size),
    )


@kernel(
    "i8(i8[::1], f8[::1], f8[::1], f8[::1], f8[:, ::1], f8[::1],"
    " f8[:, :, ::1], f8[:, :, ::1], i8, i8, f8[:, ::1], f8[::1], f8[::1],"
    " f8[::1], f8[:, :, ::1], f8[:, ::1], i8)",
    reorder=True,
)
def transitions(
    addresses: np.ndarray,
    position: np.ndarray,
    result: np.ndarray,
    scale: np.ndarray,
    directions: np.ndarray,
    stretch: np.ndarray,
    ends: np.ndarray,
    momenta: np.ndarray,
    newest: int,
    whole: int,
    proposal: np.ndarray,
    totals: np.ndarray,
    vector: np.ndarray,
    tuning: np.ndarray,
    draws: np.ndarray,
    stats: np.ndarray,
    budget: int,
) -> int:
    """Fill in `draws[1:]` from `draws[0]`, until they are full or `budget` gradients are spent, and say how many.

    The first arguments are the fields of a `_Density`, a `_Random`, a `MassMatrix` and a `_Trajectory`. A draw has two
    rows, which are the density's `position` and its `result` there.
    """
    density = _Density(addresses[0], addresses[1], position, result)
    random = _Random(addresses[2], addresses[3], addresses[4])
    mass = MassMatrix(scale, directions, stretch)
    trajectory = _Trajectory(ends, momenta, newest, whole, proposal, totals, vector)

    max_depth = int(tuning[MAX_DEPTH])
    totals[_TOLERANCE] = tuning[TOLERANCE]
    for n in range(1, len(draws)):
        _copy(draws[n - 1], draws[n])
        _transition(trajectory, density, mass, random, tuning[STEP_SIZE], max_depth, draws[n], stats[n])
        if tuning[IS_ADAPTING]:
            _dual_averaging(tuning, trajectory.totals[_ACCEPTANCE] / trajectory.totals[_STEPS])
        budget -= int(stats[n, LEAPFROG_STEPS])
        if budget <= 0:
            return n
    return len(draws) - 1


@step
def _transition(
    trajectory: _Trajectory,
    density: _Density,
    mass: MassMatrix,
    random: _Random,
    step_size: float,
    max_depth: int,
    point: np.ndarray,
    stats: np.ndarray,
) -> None:
    """Replace `point` by the next draw: double a trajectory from it until that turns, and choose one of its points."""
    totals = trajectory.totals
    _start_trajectory(trajectory, mass, random, point)
    energy = totals[_START_ENERGY]
    outcome = _COMPLETE
    depth = 0
    while depth < max_depth:
        side = int(_uniform(random) < 0.5)
        _face(trajectory, side)
        outcome = _build_subtree(trajectory, density, mass, random, step_size, side, depth)
        if outcome != _COMPLETE:  # no point of such a subtree may be chosen, or the chain would not be reversible
            break
        depth += 1

        # Moving with the probability min(1, new weight / old weight) favours the half that is further from the start.
        if _uniform(random) * totals[_WEIGHT] < totals[_SUBTREE_WEIGHT]:
            _copy(trajectory.proposal, point)
            energy = totals[_PROPOSAL_ENERGY]
        totals[_WEIGHT] += totals[_SUBTREE_WEIGHT]

        if _merge(trajectory.momenta, trajectory.whole, trajectory.newest) and depth >= _SHALLOWEST_TURN:
            break
        for d in range(len(mass.scale)):
            trajectory.momenta[trajectory.whole, _SUM, d] = trajectory.momenta[trajectory.newest, _SUM, d]

    stats[LOG_DENSITY] = point[1, -1]
    stats[ACCEPTANCE_RATE] = totals[_ACCEPTANCE] / totals[_STEPS]
    stats[STEP_SIZE_USED] = step_size
    stats[TREE_DEPTH] = depth
    stats[LEAPFROG_STEPS] = totals[_STEPS]
    stats[DIVERGING] = outcome == _DIVERGED
    stats[ENERGY] = energy


@step
def _start_trajectory(trajectory: _Trajectory, mass: MassMatrix, random: _Random, point: np.ndarray) -> None:
    """Draw a standard normal momentum, and make a trajectory that has just this point."""
    ends = trajectory.ends
    size = len(mass.scale)
    energy = -point[1, size]
    for d in range(size):
        momentum = draw(random.normal, random.generator)
        energy += 0.5 * momentum * momentum
        trajectory.momenta[trajectory.whole, _SUM, d] = momentum
        ends[0, _MOMENTUM, d] = ends[1, _MOMENTUM, d] = momentum
        ends[0, _POSITION, d] = ends[1, _POSITION, d] = point[0, d]

    force = trajectory.vector
    set_force(mass, point[1], force)
    for d in range(size):
        ends[0, _FORCE, d] = ends[1, _FORCE, d] = force[d]

    totals = trajectory.totals
    totals[_START_ENERGY] = totals[_LOWEST_ENERGY] = totals[_PROPOSAL_ENERGY] = energy
    totals[_WEIGHT] = 1.0
    totals[_ACCEPTANCE] = totals[_STEPS] = 0.0


@step
def _face(trajectory: _Trajectory, side: int) -> None:
    """Take the end on one side as the trajectory's last, so that a subtree which grows there comes after it."""
    momenta = trajectory.momenta
    for d in range(momenta.shape[2]):
        momenta[trajectory.whole, _FIRST, d] = trajectory.ends[1 - side, _MOMENTUM, d]
        momenta[trajectory.whole, _LAST, d] = trajectory.ends[side, _MOMENTUM, d]


@step
def _build_subtree(
    trajectory: _Trajectory,
    density: _Density,
    mass: MassMatrix,
    random: _Random,
    step_size: float,
    side: int,
    depth: int,
) -> int:
    """Take 2^depth leapfrog steps from one end, unless they diverge or some subtree of them turns. Say which."""
    totals = trajectory.totals
    momenta = trajectory.momenta
    signed_step = step_size * (2 * side - 1)
    totals[_SUBTREE_WEIGHT] = 0.0
    for leaf in range(1 << depth):
        energy = _leapfrog(trajectory, density, mass, side, signed_step)
        totals[_STEPS] += 1
        if not -math.inf < energy < totals[_START_ENERGY] + totals[_TOLERANCE]:
            return _DIVERGED
        totals[_ACCEPTANCE] += _metropolis_acceptance(totals[_START_ENERGY], energy)
        _multinomial_sample(trajectory, density, random, energy)

        # Each trailing 1 in the leaf's number is a subtree that this leaf completes.
        level = 0
        while (leaf >> level) & 1:
            if _merge(momenta, level, trajectory.newest) and level + 1 >= _SHALLOWEST_TURN:
                return _TURNED
            level += 1
        for part in range(3):
            for d in range(momenta.shape[2]):
                momenta[level, part, d] = momenta[trajectory.newest, part, d]
    return _COMPLETE


@inlined  # within the loop over leaves, the compiler vectorises it for shorter vectors
def _leapfrog(trajectory: _Trajectory, density: _Density, mass: MassMatrix, side: int, step_size: float) -> float:
    """Move one end by a leapfrog step of size ε, make the new point the newest subtree, and give its energy.

    The step is p += ε/2 force(q), then q += ε A p, then p += ε/2 force(q). It is reversible, and preserves volume.
    """
    position = trajectory.ends[side, _POSITION]
    momentum = trajectory.ends[side, _MOMENTUM]
    force = trajectory.ends[side, _FORCE]
    size = len(position)

    velocity = trajectory.vector
    for d in range(size):
        velocity[d] = momentum[d] = momentum[d] + 0.5 * step_size * force[d]
    stretch_vector(mass, velocity)
    for d in range(size):
        density.position[d] = position[d] = position[d] + step_size * mass.scale[d] * velocity[d]

    run(density.function, density.arrays, 0)
    new_force = trajectory.vector
    set_force(mass, density.result, new_force)

    leaf = trajectory.momenta[trajectory.newest]
    kinetic_energy = 0.0
    for d in range(size):
        p = momentum[d] + 0.5 * step_size * new_force[d]
        force[d] = new_force[d]
        momentum[d] = p
        leaf[_FIRST, d] = leaf[_LAST, d] = leaf[_SUM, d] = p
        kinetic_energy += 0.5 * p * p
    return kinetic_energy - density.result[size]


@step
def _metropolis_acceptance(start_energy: float, energy: float) -> float:
    """The probability with which plain Hamiltonian Monte Carlo would accept a point. The step size is tuned by it."""
    if energy < start_energy:
        return 1.0
    return math.exp(start_energy - energy)


@step
def _multinomial_sample(trajectory: _Trajectory, density: _Density, random: _Random, energy: float) -> None:
    """Make the newest point the proposal, with the probability of its share in the subtree's weight so far.

    When the subtree is complete, each of its points has thus been chosen in proportion to exp(-energy).
    """
    totals = trajectory.totals
    if energy < totals[_LOWEST_ENERGY]:
        shrink = math.exp(energy - totals[_LOWEST_ENERGY])
        totals[_WEIGHT] *= shrink
        totals[_SUBTREE_WEIGHT] *= shrink
        totals[_LOWEST_ENERGY] = energy
    weight = math.exp(totals[_LOWEST_ENERGY] - energy)
    totals[_SUBTREE_WEIGHT] += weight

    if _uniform(random) * totals[_SUBTREE_WEIGHT] <= weight:
        size = len(density.position)
        totals[_PROPOSAL_ENERGY] = energy
        for d in range(size):
            trajectory.proposal[0, d] = density.position[d]
            trajectory.proposal[1, d] = density.result[d]
        trajectory.proposal[1, size] = density.result[size]


@step
def _merge(momenta: np.ndarray, early: int, late: int) -> bool:
    """Make the subtree `late` the two together, and say whether they make a U-turn.

    A turn can hide at the seam. So, as in Stan, each half is also tested with the nearest point of the other.
    """
    whole_at_first = whole_at_last = 0.0
    early_at_first = early_at_last = 0.0
    late_at_first = late_at_last = 0.0
    for d in range(momenta.shape[2]):
        first = momenta[early, _FIRST, d]
        before_seam = momenta[early, _LAST, d]
        after_seam = momenta[late, _FIRST, d]
        last = momenta[late, _LAST, d]
        early_sum = momenta[early, _SUM, d]
        late_sum = momenta[late, _SUM, d]

        whole_at_first += (early_sum + late_sum) * first
        whole_at_last += (early_sum + late_sum) * last
        early_at_first += (early_sum + after_seam) * first
        early_at_last += (early_sum + after_seam) * after_seam
        late_at_first += (late_sum + before_seam) * before_seam
        late_at_last += (late_sum + before_seam) * last

        momenta[late, _FIRST, d] = first
        momenta[late, _SUM, d] = early_sum + late_sum
    return (
        is_turning(whole_at_first, whole_at_last)
        or is_turning(early_at_first, early_at_last)
        or is_turning(late_at_first, late_at_last)
    )


@step
def is_turning(at_first: float, at_last: float) -> bool:
    """The no-U-turn criterion, given ρ·p at the two ends of a path whose momenta add up to ρ.

    The sum points from one end to the other. So the path grows longer only while both products are positive.
    """
    return not (at_first > 0 and at_last > 0)


@step
def _dual_averaging(tuning: np.ndarray, acceptance: float) -> None:
    """Move the step size towards one whose mean acceptance is the target (Hoffman and Gelman, section 3.2).

    After t iterations, the `SHORTFALL` H is about the mean of target - acceptance, and log ε = `ANCHOR` - √t H / γ.
    Those steps keep exploring. The one that is kept after the warm-up is their weighted mean, `MEAN_LOG_STEP`.
    """
    iteration = tuning[ITERATION] + 1
    tuning[ITERATION] = iteration
    tuning[SHORTFALL] += (tuning[TARGET_ACCEPT] - acceptance - tuning[SHORTFALL]) / (iteration + _DELAY)
    log_step = tuning[ANCHOR] - math.sqrt(iteration) / _SHRINKAGE * tuning[SHORTFALL]
    tuning[MEAN_LOG_STEP] += (log_step - tuning[MEAN_LOG_STEP]) * iteration**-_FORGETTING
    tuning[STEP_SIZE] = math.exp(log_step)


@step
def _uniform(random: _Random) -> float:
    return draw(random.uniform, random.generator)


@step
def _copy(source: np.ndarray, point: np.ndarray) -> None:
    """Copy a position, with its gradient and its log density."""
    size = point.shape[1] - 1
    for d in range(size):
        point[0, d] = source[0, d]
        point[1, d] = source[1, d]
    point[1, size] = source[1, size]
