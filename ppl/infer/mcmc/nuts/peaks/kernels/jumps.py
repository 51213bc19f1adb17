"""Metropolis jumps between the peaks of a density π.

The coordinates are cut into blocks. Peak k of a block has an approximation with the mean m and the covariance A A', so
that z = A⁻¹ (x - m) is about standard normal there. A jump from k to k' keeps z, and proposes x' = m' + A' z.

The chain's state has a peak for each block beside the position, with the joint density π(x) r(k | x). The
*responsibility* r is the share of k in a mixture of the approximations. Summing k out leaves π, whatever they are
(Pompe, Holmes and Łatuszyński, "A framework for adaptive MCMC targeting multimodal distributions", 2020).

In many dimensions, no two peaks have quite the same shape in z, and few such jumps are accepted. A *tempered* jump then
lets z follow Hamilton's equations while its log density changes by degrees from that of one peak to that of the other.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.native.calls import draw, run
from ppl.native.kernels import inlined, kernel, step, subroutine

#: The responsibilities are those of Student's t with these degrees of freedom, so a far tail goes to the nearest peak.
_FREEDOM = 4.0

# The rows of the room to work in.
_STANDARD, _MOMENTUM, _FORCE, _SPARE = range(4)
ROWS_OF_ROOM = 4


class Charts(NamedTuple):
    """The approximations. Each map is A = diag(scale) (I + U' diag(stretch) U), as a mass matrix of NUTS is."""

    #: The coordinates, block after block, and where each block starts among those.
    coordinates: np.ndarray
    starts: np.ndarray
    #: For each block: how many peaks it has, how many rows its U has, and the leapfrog steps in one of its jumps.
    counts: np.ndarray
    ranks: np.ndarray
    leapfrog_steps: np.ndarray
    #: These two are over (peak, coordinate), and U is over (peak, row, coordinate).
    means: np.ndarray
    scales: np.ndarray
    directions: np.ndarray
    #: Over (peak, block, row).
    stretches: np.ndarray
    #: Over (peak, block): log det A, and the step size that suits NUTS there.
    log_volumes: np.ndarray
    step_sizes: np.ndarray


class Turns(NamedTuple):
    """The angles that are kept to one turn each, and where those turns start.

    An angle's number has a normal weight with a wide spread, whose sum over all the turns is constant. So on one turn
    the weight must be taken off again.
    """

    angles: np.ndarray
    starts: np.ndarray
    winding_sd: float


class _Walker(NamedTuple):
    """A native density, NumPy's generator as `transitions` takes it, the peak of each block, and room to work in."""

    function: int
    arrays: int
    normal: int
    uniform: int
    generator: int
    position: np.ndarray
    result: np.ndarray
    peaks: np.ndarray
    room: np.ndarray
    turns: Turns


_ARGUMENTS = (
    "i8[::1], i8[::1], i8[::1], i8[::1], i8[::1], f8[:, ::1], f8[:, ::1], f8[:, :, ::1], f8[:, :, ::1], f8[:, ::1],"
    " f8[:, ::1], i8[::1], f8[::1], f8[::1], i8[::1], f8[:, ::1], i8[::1], f8[::1], f8"
)


@kernel(f"f8({_ARGUMENTS}, f8[:, ::1], f8[:, ::1], f8[::1], f8[:, ::1], f8[::1], i8, i8)", native=True)
def jumps(
    coordinates: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    ranks: np.ndarray,
    leapfrog_steps: np.ndarray,
    means: np.ndarray,
    scales: np.ndarray,
    directions: np.ndarray,
    stretches: np.ndarray,
    log_volumes: np.ndarray,
    step_sizes: np.ndarray,
    addresses: np.ndarray,
    position: np.ndarray,
    result: np.ndarray,
    peaks: np.ndarray,
    room: np.ndarray,
    angles: np.ndarray,
    turn_starts: np.ndarray,
    winding_sd: float,
    previous: np.ndarray,
    point: np.ndarray,
    mass_scale: np.ndarray,
    mass_directions: np.ndarray,
    mass_stretch: np.ndarray,
    trial_block: int,
    trial_peak: int,
) -> float:
    """Follow a transition of NUTS from `previous` to `point` by jumps, and write the mass matrix for the next one.

    The first arguments are the fields of `Charts` and of a `_Walker`. Points are laid out as `transitions` has them.
    With a `trial_block` that is not negative, it only gives the log Metropolis ratio of one jump to `trial_peak`.
    """
    charts = Charts(
        coordinates,
        starts,
        counts,
        ranks,
        leapfrog_steps,
        means,
        scales,
        directions,
        stretches,
        log_volumes,
        step_sizes,
    )
    turns = Turns(angles, turn_starts, winding_sd)
    walker = _Walker(
        addresses[0], addresses[1], addresses[2], addresses[3], addresses[4], position, result, peaks, room, turns
    )
    if trial_block >= 0:
        return _propose(charts, walker, trial_block, trial_peak, point)

    _confirm_transition(charts, walker, previous, point)
    for block in range(len(counts)):
        if counts[block] > 1:
            _draw_peak(charts, walker, block, point[0])
            _jump(charts, walker, block, point)
    _write_mass_matrix(charts, peaks, mass_scale, mass_directions, mass_stretch)
    return 0.0


@step
def _confirm_transition(charts: Charts, walker: _Walker, previous: np.ndarray, point: np.ndarray) -> None:
    """NUTS is reversible for π, and took its mass matrix from the peaks. So it is accepted by the ratio of the r."""
    log_ratio = _log_unwinding(walker.turns, point[0]) - _log_unwinding(walker.turns, previous[0])
    for block in range(len(charts.counts)):
        if charts.counts[block] > 1:
            log_ratio += _log_responsibility(charts, walker, block, walker.peaks[block], point[0])
            log_ratio -= _log_responsibility(charts, walker, block, walker.peaks[block], previous[0])
    if not _accepts(walker, log_ratio):
        _set_point(point, previous[0], previous[1])


@step
def _draw_peak(charts: Charts, walker: _Walker, block: int, position: np.ndarray) -> None:
    """Draw a block's peak from r(k | x). Each in turn takes the place with its share of the weight so far."""
    log_total = -math.inf
    for peak in range(charts.counts[block]):
        log_weight = _log_approximation(charts, walker, block, peak, position)
        log_total = _log_sum(log_total, log_weight)
        if _accepts(walker, log_weight - log_total):
            walker.peaks[block] = peak


@step
def _jump(charts: Charts, walker: _Walker, block: int, point: np.ndarray) -> None:
    """Try as many jumps as a block has peaks. Each may be to the present one, or two like peaks would alternate."""
    count = charts.counts[block]
    for _ in range(count):
        peak = int(count * draw(walker.uniform, walker.generator))
        if peak != walker.peaks[block] and _accepts(walker, _propose(charts, walker, block, peak, point)):
            walker.peaks[block] = peak
            _set_point(point, walker.position, walker.result)


@subroutine()
def _propose(charts: Charts, walker: _Walker, block: int, peak: int, point: np.ndarray) -> float:
    """Leave the density at the end of a jump to a peak, and give the log of its Metropolis ratio."""
    old_peak = walker.peaks[block]
    standard = walker.room[_STANDARD]
    log_ratio = charts.log_volumes[peak, block] - charts.log_volumes[old_peak, block]
    log_ratio -= point[1, -1] + _log_responsibility(charts, walker, block, old_peak, point[0])

    if charts.leapfrog_steps[block] == 0:
        for d in range(len(standard)):
            walker.position[d] = point[0, d]
        _standardise(charts, block, old_peak, point[0], standard)
        _place(charts, block, peak, standard, walker.position)
        run(walker.function, walker.arrays, 0)
    else:
        for each in range(len(charts.counts)):
            _standardise(charts, each, walker.peaks[each], point[0], standard)
        log_ratio -= _temper(charts, walker, block, peak)
        _evaluate_in(charts, walker, block, peak)

    log_ratio += walker.result[-1] + _log_responsibility(charts, walker, block, peak, walker.position)
    log_ratio += _log_unwinding(walker.turns, walker.position) - _log_unwinding(walker.turns, point[0])
    if not -math.inf < log_ratio < math.inf:
        return -math.inf
    return log_ratio


@step
def _temper(charts: Charts, walker: _Walker, block: int, peak: int) -> float:
    """Move z by leapfrog steps under (1 - λ) log π(x) + λ log π(x'), as λ rises. Give the gain in kinetic energy.

    The steps preserve volume, and the jump back would retrace them. So the ratio needs only the energies at the ends.
    """
    old_peak = walker.peaks[block]
    standard = walker.room[_STANDARD]
    momentum = walker.room[_MOMENTUM]
    size = len(standard)
    step_size = 0.5 * min(
        _step_size(charts, walker.peaks, block, old_peak), _step_size(charts, walker.peaks, block, peak)
    )

    gain = 0.0
    for d in range(size):
        momentum[d] = draw(walker.normal, walker.generator)
        gain -= 0.5 * momentum[d] ** 2
    steps = charts.leapfrog_steps[block]
    for number in range(steps):
        share = (number + 0.5) / steps
        for d in range(size):
            standard[d] += 0.5 * step_size * momentum[d]
        _kick(charts, walker, block, old_peak, (1 - share) * step_size)
        _kick(charts, walker, block, peak, share * step_size)
        for d in range(size):
            standard[d] += 0.5 * step_size * momentum[d]
    for d in range(size):
        gain += 0.5 * momentum[d] ** 2
    return gain


@subroutine()
def _kick(charts: Charts, walker: _Walker, block: int, peak: int, time: float) -> None:
    """Let the force of one peak, which is A' times the gradient, work on the momentum for a time."""
    _evaluate_in(charts, walker, block, peak)
    force = walker.room[_FORCE]
    for each in range(len(charts.counts)):
        its_peak = peak if each == block else walker.peaks[each]
        for d in _coordinates_of(charts, each):
            force[d] = charts.scales[its_peak, d] * walker.result[d]
        _stretch(charts, each, its_peak, force, False)
    for d in range(len(force)):
        walker.room[_MOMENTUM, d] += time * force[d]


@subroutine()
def _evaluate_in(charts: Charts, walker: _Walker, block: int, peak: int) -> None:
    """Evaluate the density at the position that z stands for, if one block is in this peak."""
    for each in range(len(charts.counts)):
        its_peak = peak if each == block else walker.peaks[each]
        _place(charts, each, its_peak, walker.room[_STANDARD], walker.position)
    run(walker.function, walker.arrays, 0)


@step
def _log_unwinding(turns: Turns, position: np.ndarray) -> float:
    """The log of the factor that turns π into the density of the angles on their turns."""
    total = 0.0
    for number in range(len(turns.angles)):
        angle = position[turns.angles[number]]
        if not 0 <= angle - turns.starts[number] < 2 * math.pi:
            return -math.inf
        total += 0.5 * (angle / turns.winding_sd) ** 2
    return total


@subroutine()
def _log_responsibility(charts: Charts, walker: _Walker, block: int, peak: int, position: np.ndarray) -> float:
    log_total = -math.inf
    log_own = 0.0
    for each in range(charts.counts[block]):
        log_weight = _log_approximation(charts, walker, block, each, position)
        log_total = _log_sum(log_total, log_weight)
        if each == peak:
            log_own = log_weight
    return log_own - log_total


@subroutine()
def _log_approximation(charts: Charts, walker: _Walker, block: int, peak: int, position: np.ndarray) -> float:
    """The log density of a peak's t distribution, but for a constant that the block's peaks share."""
    standard = walker.room[_SPARE]
    _standardise(charts, block, peak, position, standard)
    squares = 0.0
    for d in _coordinates_of(charts, block):
        squares += standard[d] ** 2
    size = charts.starts[block + 1] - charts.starts[block]
    return -charts.log_volumes[peak, block] - 0.5 * (_FREEDOM + size) * math.log1p(squares / _FREEDOM)


@step
def _standardise(charts: Charts, block: int, peak: int, position: np.ndarray, standard: np.ndarray) -> None:
    """Set a block of `standard` to z = A⁻¹ (x - m)."""
    for d in _coordinates_of(charts, block):
        standard[d] = (position[d] - charts.means[peak, d]) / charts.scales[peak, d]
    _stretch(charts, block, peak, standard, True)


@step
def _place(charts: Charts, block: int, peak: int, standard: np.ndarray, position: np.ndarray) -> None:
    """Set a block of `position` to x = m + A z."""
    for d in _coordinates_of(charts, block):
        position[d] = standard[d]
    _stretch(charts, block, peak, position, False)
    for d in _coordinates_of(charts, block):
        position[d] = charts.means[peak, d] + charts.scales[peak, d] * position[d]


@step
def _stretch(charts: Charts, block: int, peak: int, vector: np.ndarray, undo: bool) -> None:
    """Multiply a block of a vector in place by I + U' diag(stretch) U, or by its inverse."""
    for row in range(charts.ranks[block]):
        stretch = charts.stretches[peak, block, row]
        along = 0.0
        for d in _coordinates_of(charts, block):
            along += charts.directions[peak, row, d] * vector[d]
        along *= -stretch / (1 + stretch) if undo else stretch
        for d in _coordinates_of(charts, block):
            vector[d] += along * charts.directions[peak, row, d]


@step
def _write_mass_matrix(
    charts: Charts, peaks: np.ndarray, scale: np.ndarray, directions: np.ndarray, stretch: np.ndarray
) -> None:
    """Join the maps of the blocks' peaks into one. It takes in their step size, so that NUTS tunes just a multiple."""
    step_size = _step_size(charts, peaks, 0, peaks[0])
    first_row = 0
    for block in range(len(peaks)):
        peak = peaks[block]
        for d in _coordinates_of(charts, block):
            scale[d] = step_size * charts.scales[peak, d]
        for row in range(charts.ranks[block]):
            stretch[first_row + row] = charts.stretches[peak, block, row]
            for d in _coordinates_of(charts, block):
                directions[first_row + row, d] = charts.directions[peak, row, d]
        first_row += charts.ranks[block]


@step
def _step_size(charts: Charts, peaks: np.ndarray, block: int, peak: int) -> float:
    """The least of the step sizes of the blocks' peaks, if one block is in this peak."""
    least = charts.step_sizes[peak, block]
    for each in range(len(peaks)):
        if each != block:
            least = min(least, charts.step_sizes[peaks[each], each])
    return least


@inlined
def _coordinates_of(charts: Charts, block: int) -> np.ndarray:
    return charts.coordinates[charts.starts[block] : charts.starts[block + 1]]


@step
def _accepts(walker: _Walker, log_ratio: float) -> bool:
    return draw(walker.uniform, walker.generator) < math.exp(min(log_ratio, 0.0))


@step
def _log_sum(first: float, second: float) -> float:
    return max(first, second) + math.log1p(math.exp(-abs(first - second)))


@step
def _set_point(point: np.ndarray, position: np.ndarray, result: np.ndarray) -> None:
    for d in range(len(result) - 1):
        point[0, d] = position[d]
    for d in range(len(result)):
        point[1, d] = result[d]
