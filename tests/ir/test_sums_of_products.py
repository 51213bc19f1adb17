"""A large sum of products is computed by multiplying matrices."""

import numpy as np
import pytest

from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope

SIZES = {"d": 40, "i": 300, "k": 3, "j": 7}


@pytest.mark.parametrize(
    "factors", [["dj", "ij"], ["dkj", "ij", "j"], ["dj", "ikj", "dk"], ["dkj", "ikj"], ["dj", "i"]]
)
@pytest.mark.parametrize("has_fault", [False, True])
def test_it_equals_the_plain_sum(factors, has_fault):
    rng = np.random.default_rng(0)
    indexes = {name: ir.counter(size) for name, size in SIZES.items()}
    arrays = {axes: rng.normal(size=[SIZES[axis] for axis in axes]) for axes in factors}
    if has_fault:
        arrays[factors[0]].flat[5] = np.nan
    product = ir.apply("mul", *[ir.Read(axes, [indexes[axis] for axis in axes]) for axes in factors])
    total = ir.Reduce("add", indexes["j"], ir.TRUE, product)

    found = Scope(arrays).over([indexes[axis] for axis in "dik"]).full(total)
    expected = np.einsum(",".join([*factors, "dik"]) + "->dik", *arrays.values(), np.ones(found.shape))
    np.testing.assert_allclose(found, expected, atol=1e-12)
