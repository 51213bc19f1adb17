"""Give each covariance of random effects the frame of their design, as `frames.py` describes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.distributions.multivariate import MV_NORMAL
from ppl.errors import quoted
from ppl.infer.latent_gaussian.model import LatentGaussian
from ppl.infer.starts.concavity import distributions_of
from ppl.learning.parameters.frames import Frame
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.records import Estimate
from ppl.learning.parameters.search.starts import any_start
from ppl.learning.parameters.uses import uses

_REMOTE = 10.0  # standard deviations of an input
_MOST_ROUNDING = 1e-5  # of a whitened covariance, for a search to find its peak and the curvature there


def with_frames(group: Group, model: LatentGaussian) -> Group:
    """Give the group with a frame for each covariance whose effects have inputs that the data fixes."""
    if not any(parameter.kind == "covariance" for parameter in group.parameters.values()):
        return group
    parameters = dict(group.parameters)
    for use in uses(group):
        parameter = parameters[use.read.name]
        effects = use.term.node.name
        if parameter.kind == "covariance" and parameter.spread is None and effects in model.hidden:
            frame = parameter.frame or Frame.of(_design(model, effects))
            parameters[parameter.name] = replace(parameter, frame=frame)
    return replace(group, parameters=parameters)


def _design(model: LatentGaussian, name: str) -> np.ndarray:
    """Effects that are only the means of other effects, as a school's are of its classes', have the inputs of those."""
    design = model.design(name)
    size = design.shape[1]
    later = model.hidden[model.hidden.index(name) + 1 :]
    for node in (model.lines.unknowns[other] for other in later):
        if not design.size and name in node.parents and node.event_rank and node.shape[-1] == size:
            design = _design(model, node.name)
    return design


def unframed_remoteness(group: Group, model: LatentGaussian) -> float:
    """Give how far from 0 the input of a random slope is, if that misleads a search and no frame makes up for it."""
    parameters = group.parameters.values()
    has_frames = any(parameter.frame for parameter in parameters)
    if (has_frames and not are_tied_by_hand(group, model)) or not model.has_slopes:
        return 0.0
    remoteness = model.at(any_start(group)).remoteness()
    return remoteness if remoteness > _REMOTE else 0.0


def are_tied_by_hand(group: Group, model: LatentGaussian) -> bool:
    """Tell whether a parameter with no frame is in the coefficient of an effect, where it may correlate two of them."""
    unframed = {name for name, parameter in group.parameters.items() if not parameter.frame}
    return any(term.coefficient.names & unframed for branch, _ in model.layout.blocks for term in branch.terms)


def lost_in_rounding(group: Group, model: LatentGaussian) -> list[str]:
    """Name the effects whose inputs are so nearly collinear that floating point cannot hold their covariance."""
    lost = []
    for name in model.hidden:
        node = model.lines.unknowns[name]
        widths = [dist.args[1] for dist in distributions_of(node) if dist.family is MV_NORMAL]
        fitted = [each for each in group.parameters.values() if any(each.name in width.names for width in widths)]
        frame = fitted and (fitted[0].frame or Frame.of(_design(model, name)))
        if frame and frame.rounding > _MOST_ROUNDING:
            lost.append(name)
    return lost


def warn_of_rounding(lost: list[str], estimate: Estimate) -> None:
    estimate.converged = False
    estimate.warnings.append(
        f"the fit has not converged: the inputs of {quoted(lost)} are so far from 0, or so nearly collinear, "
        "that rounding hides the covariance of those effects; centre the inputs, as in `x[i] - mean(x)`"
    )


def require_plain_peak(estimate: Estimate) -> None:
    """With remote inputs and no frame, a search stalls on level ground that it cannot tell from an edge or a ridge."""
    errors = estimate.standard_errors() if estimate.standard_errors else {}
    is_open = [np.isnan(errors[name]) & ~estimate.unreached.get(name, np.False_) for name in errors]
    if estimate.converged and any(cells.any() for cells in is_open):
        estimate.converged = False
        estimate.warnings.append(
            "the fit may have stalled short of its peak, since a random slope's input is far from 0; centre it, as "
            "in `x[i] - mean(x)`, or give the effects an `MvNormal` with a `param` of the type `covariance`"
        )
