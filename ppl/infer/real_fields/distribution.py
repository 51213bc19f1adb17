"""The distribution of a Gaussian field's free cells, as a family whose one argument is the vector of the weights.

    log p(x) = b . x - x . Q . x / 2 - b . Q⁻¹ . b / 2 + (log det Q - rank log 2π) / 2

Along a flat direction it is constant. It is then no distribution, but evidence can still make the posterior one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import sparse

from ppl.distributions.constraints import ANY_VECTOR
from ppl.distributions.family import Family, Parameter
from ppl.errors import ModelError
from ppl.infer.real_fields.blocks import Block, Blocks
from ppl.infer.real_fields.expansion import Entries, Expansion, Products
from ppl.infer.real_fields.forms import General, Scaled
from ppl.infer.real_fields.products import placed, summed_by_row, times, total
from ppl.ir import expr as ir
from ppl.ir.expr import Array, Expr
from ppl.ir.graph import Field


class GaussianField:
    """A field that has been multiplied out and factorised."""

    def __init__(self, field: Field, expansion: Expansion) -> None:
        self.name = field.names[0]
        self.cells = expansion.cells
        self.span = self.cells.nodes[self.name].span
        solved = Blocks(field, expansion)
        self.origin = solved.origin
        self.blocks = solved.blocks
        self._linear = solved.linear
        self._products = expansion.products
        self.weight_count = len(expansion.weights)

    @property
    def family(self) -> Family:
        return Family("var", (Parameter("weights", ANY_VECTOR),), self.log_density, self.draw, event_rank=1)

    @property
    def flat_count(self) -> int:
        return sum(len(block.form.flat) for block in self.blocks)

    def describe(self) -> str:
        """Say how the normaliser is counted."""
        forms = [block.form for block in self.blocks]
        if any(isinstance(form, General) for form in forms):
            how = "by a determinant at each step"
        elif all(isinstance(block.form, Scaled) or len(block.weights) <= 1 for block in self.blocks):
            how = "from that rank"
        else:
            how = "from eigenvalues"
        rank = sum(form.rank for form in forms)
        cells = len(self.cells.free)
        return f"the field of `{self.name}` is Gaussian, of rank {rank:,} in {cells:,}, and is normalised {how}"

    # Its density

    def log_density(self, x: Array, weights: Array) -> Expr:
        quadratic = [self._quadratic(products, x, weights) for products in self._products]
        rows, _, which, values = self._linear

        def linear(entry: Expr) -> Expr:
            return ir.lookup(values, entry) * weights[ir.lookup(which, entry)] * x[ir.lookup(rows, entry)]

        return ir.apply("add", *quadratic, total(len(values), linear), *self._minus_log_normaliser(weights))

    def _quadratic(self, products: Products, x: Array, weights: Array) -> Expr:
        """The products are not multiplied out, since the square of a sum has far more terms than the sum."""
        row = ir.counter(len(products.values))

        def side(entries: Entries) -> Expr:
            rows, cells, which, values = entries.at(self.cells.is_free[entries.columns])
            factors = [(self.cells.places[cells], x.__getitem__), (which, weights.__getitem__)]
            return summed_by_row(rows, values, factors if which.any() else factors[:1], [row])

        left = side(products.left)
        right = left if products.right is products.left else side(products.right)
        if left is ir.ZERO or right is ir.ZERO:
            return ir.ZERO
        coefficient = ir.lookup(products.values, row) * weights[ir.lookup(products.weights, row)]
        return ir.Reduce("add", row, ir.TRUE, coefficient * (left**2 if right is left else left * right))

    def _minus_log_normaliser(self, weights: Array) -> list[Expr]:
        constant = sum(block.form.log_constant - block.form.rank * math.log(2 * math.pi) for block in self.blocks)
        diagonal = []
        general = defaultdict(list)
        for block in self.blocks:
            if isinstance(block.form, General):
                general[len(block.places)].append(block)
            elif block.form.rank:
                diagonal.append(block)
        by_determinants = [self._by_determinants(blocks, weights) for blocks in general.values()]
        return [ir.Const(constant / 2), *self._by_modes(diagonal, weights), *by_determinants]

    def _by_modes(self, blocks: Sequence[Block], weights: Array) -> list[Expr]:
        """Where Q is diagonal, both log det Q and b . Q⁻¹ . b are sums over its modes."""
        spectra = []
        counts = [np.zeros(0)]
        mean_spectra = []
        mean_terms = []
        for block in blocks:
            assert not isinstance(block.form, General)
            modes = block.form.determinant()
            if len(block.weights) == 1:  # the modes are all alike
                modes = modes._replace(spectrum=modes.spectrum[:1], amounts=modes.amounts.sum(keepdims=True))
            spectra.append((modes.spectrum, block.weights))
            counts.append(modes.amounts)
            if len(block.linear_weights):
                modes = block.form.mean(block.linear)
                mean_spectra.append((modes.spectrum, block.weights))
                mean_terms.append((modes.amounts, block.linear_weights))

        def weighted(rows: list[tuple[np.ndarray, np.ndarray]], mode: ir.Index) -> Expr:
            return times(placed(rows, self.weight_count), weights.__getitem__, mode)

        def log_determinant(mode: ir.Index) -> Expr:
            return ir.lookup(np.concatenate(counts), mode) / 2 * ir.apply("log", weighted(spectra, mode))

        def of_mean(mode: ir.Index) -> Expr:
            return -(weighted(mean_terms, mode) ** 2) / (2 * weighted(mean_spectra, mode))

        mean_count = sum(len(terms) for terms, _ in mean_terms)
        return [total(sum(map(len, counts)), log_determinant), total(mean_count, of_mean)]

    def _by_determinants(self, blocks: Sequence[Block], weights: Array) -> Expr:
        """Write out Q for each of some blocks of one size. Its Cholesky factor is a fault unless Z is finite."""
        size = len(blocks[0].places)
        stacked = []
        stand_ins = []
        linear = []
        for block in blocks:
            assert isinstance(block.form, General)
            precision = block.form.precision
            places = (precision.rows * size + precision.columns, block.weights[precision.weights])
            stacked.append(sparse.csr_array((precision.values, places), (size**2, self.weight_count)))
            stand_ins.append(block.form.excluded.T @ block.form.excluded)
            linear.append((block.linear - stand_ins[-1] @ block.linear, block.linear_weights))

        which = ir.counter(len(blocks))
        i = ir.counter(size)
        j = ir.Index("_", i.domain)
        entry = times(sparse.vstack(stacked), weights.__getitem__, which, i, j)
        q = Array([i, j], entry + ir.lookup(np.array(stand_ins), which, i, j))
        is_definite = ir.Call("cholesky", [q, ir.ZERO, ir.ZERO]) > 0
        term = ir.select(is_definite, ir.Call("logdet", [q]) / 2, ir.NEVER)
        if any(len(block.linear_weights) for block in blocks):
            b = partial(times, placed(linear, self.weight_count), weights.__getitem__, which)
            term -= total(size, lambda k: b(k) * total(size, lambda m: ir.Call("inverse", [q, k, m]) * b(m))) / 2
        return ir.Reduce("add", which, ir.TRUE, term)

    # Its draws

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], weights: np.ndarray) -> np.ndarray:
        if self.flat_count:
            raise self.cannot_be_drawn()
        weights = np.broadcast_to(weights, (*shape[:-1], self.weight_count)).reshape(-1, self.weight_count)
        draws = np.empty((len(weights), shape[-1]))
        for block in self.blocks:
            linear = weights[:, block.linear_weights] @ block.linear.T
            with np.errstate(all="ignore"):
                draws[:, block.places] = block.form.draw(rng, weights[:, block.weights], linear)
        if not np.isfinite(draws).all():
            message = f"the factors of `{self.name}` do not fall away in every direction, in some draw"
            hint = "keep its precision above 0, by a type such as `positive` and a prior that is not too vague"
            raise ModelError(message, self.span, hint)
        return draws.reshape(shape)

    def cannot_be_drawn(self) -> ModelError:
        message = (
            f"the field of `{self.name}` is improper: its factors are flat in some direction, and no evidence holds it"
        )
        hint = f"add a line such as `require sum({self.name}) == 0`, or use `ICAR`, which sums to zero"
        return ModelError(message, self.span, hint)
