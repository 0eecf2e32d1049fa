"""Quantile fits of one design: the sample that they start from, and which solver finishes each.

Coefficients here are whitened: the design is Z = X W, for the `basis` W that makes its columns orthonormal.
The constants are judgements. All but JITTER decide only how quick a fit is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import blas

from soc_pipeline.regression import tall
from soc_pipeline.regression.basis import whiten_gram
from soc_pipeline.regression.design import Array, Dense, Design, Transformed
from soc_pipeline.regression.programme import QuantileProgramme, check_loss, factorise, heaviness
from soc_pipeline.regression.smoothing import approach
from soc_pipeline.regression.solver import is_small, minimise

JITTER = 1e-9  # of the mean loss; it moves the optimum's loss by a quarter of that at most
CLOSE = 0.03  # quantiles this near are a better start for each other than least squares is
SAMPLE = 4  # times sqrt(rows x rank): the rows in the sample
EVENLY_SAMPLED = 0.3  # the share of the sample that is drawn without regard to influence
SKETCH_DIRECTIONS = 8
STANDS_OUT = 500  # times the mean square of the rows' projections on a random direction
FITS_AT_ONCE = 6  # each holds a residual for every row
ROUNDING = 4e-15  # of the response: a smaller residual is zero


@dataclass(frozen=True)
class QuantileFit:
    quantiles: Array  # (quantiles,), in the order asked for
    coef: Array  # (quantiles, columns)
    loss: Array  # (quantiles,) sum of weight times check loss
    kept: Array  # (columns,) False where a column depends on earlier ones and got 0


@dataclass(frozen=True)
class Plane:
    """The fit of one quantile."""

    coef: Array
    loss: float
    residual: Array | None = None  # of every row, if the solver has them at hand


def sketch_leverage(design: Design, basis: Array) -> Array:
    """The squared length of each whitened row, roughly: that of its projection on a few random directions."""
    rank, leverage = basis.shape[1], np.zeros(design.shape[0])
    random = np.random.default_rng(0).normal(size=(rank, min(rank, SKETCH_DIRECTIONS)))
    directions = (basis @ np.linalg.qr(random)[0]).T
    for rows, piece in design.pieces():
        for direction in directions:
            projection = piece.dot(direction)
            leverage[rows] += np.square(projection, out=projection)
    return leverage


def pilot_basis(design: Design, weights: Array) -> Array | None:
    """Whitening from a few rows, which spares the Gram matrix of them all.

    None if those rows may not stand for the rest: if the design is short, a weight is very large, their
    columns are nearly dependent, or their leverages differ much.
    """
    (n_rows, n_columns), rng = design.shape, np.random.default_rng(0)
    count = 1000 + 50 * n_columns
    if n_rows < 5 * count or weights.max() > 200 * weights.mean():
        return None
    index = rng.integers(n_rows, size=count)
    pilot = Dense(design.rows(index))
    gram = pilot.gram(weights[index])
    if not np.isfinite(gram).all() or (basis := whiten_gram(gram, 1e-4)).shape[1] < n_columns:
        return None
    leverage = np.square(pilot.matrix @ basis).sum(axis=1)
    return basis if leverage.std() < leverage.mean() and leverage.all() else None


class QuantileSolver:
    """What all fits of one design share.

    Without `leverage`, rows are taken to be alike. The quick method of `tall` is right whether or not they
    are. If it gives a fit up and they are not, that fit's loss is NaN.
    """

    def __init__(self, design: Design, weights: Array, basis: Array, leverage: Array | None) -> None:
        self.weights, self.basis, self.white = weights, basis, Transformed(design, basis)
        self.rows_alike = leverage is None
        n_rows, rank = self.white.shape
        # No coefficient changes the loss of a row without weight, or of a row of zeros. Those are idle.
        live = weights > 0 if leverage is None else (weights > 0) & (leverage > 0)
        self.idle = np.flatnonzero(~live)
        self.live_weights = weights * live if len(self.idle) else weights
        self.total_weight = self.live_weights.sum()
        if not rank or not self.total_weight:
            return
        self.nearness: Array = np.broadcast_to(1.0, n_rows)
        influence = self.live_weights
        if leverage is not None:
            length = np.sqrt(leverage / leverage.mean(where=live) + 0.5)  # the sketch can make it too short
            self.nearness, influence = 1 / length, influence * length

        # Rows are sampled in proportion to their influence, so those of a rare dummy column are in.
        n_live = n_rows - len(self.idle)
        count = SAMPLE * (n_live * rank) ** 0.5
        self.sample_is_whole = not self.rows_alike and (is_small(n_live, rank) or n_live < 3 * count)
        if self.sample_is_whole:
            self.index, self.copies = np.flatnonzero(live), np.ones(n_live)
        elif self.rows_alike and weights.min() == weights.max():
            self.index = np.sort(
                np.random.default_rng(0).choice(n_rows, int(count), replace=False, shuffle=False)
            )
            self.copies = np.full(len(self.index), n_rows / len(self.index))
        else:
            chance = influence * ((1 - EVENLY_SAMPLED) * count / influence.sum())
            chance += EVENLY_SAMPLED * count / n_live
            chance[self.idle] = 0
            self.index = np.flatnonzero(np.random.default_rng(0).random(n_rows, np.float32) < chance)
            self.copies = 1 / np.minimum(chance[self.index], 1)
        self.sample, self.sample_weights = (
            Dense(self.white.rows(self.index)),
            weights[self.index] * self.copies,
        )
        self.least_squares = factorise(self.sample.gram(self.sample_weights), 1e-14)

    @cached_property
    def knows_its_rows(self) -> bool:
        """False if rows were taken to be alike, but one is not finite or is far longer than the others."""
        if not self.rows_alike:
            return True
        squares = np.square(self.white.dot(np.random.default_rng(0).normal(size=self.white.shape[1])))
        return bool(squares.max() < STANDS_OUT * squares.mean())

    @cached_property
    def noise(self) -> Array:
        """A seeded number from -0.5 to 0.5 for each row, to part ties."""
        return np.random.default_rng(0).random(len(self.weights)) - 0.5

    @cached_property
    def all_rows(self) -> tall.AllRows:
        closeness, heavy = None, heaviness(self.live_weights)
        if len(self.idle) or isinstance(heavy, np.ndarray) or not self.rows_alike:
            closeness = self.nearness / heavy  # a heavy row can hold the plane from afar
            closeness[self.idle] = np.nan
        return tall.AllRows(self.white, self.weights, self.nearness, closeness)

    def fit(self, y: Array, quantiles: Array) -> QuantileFit:
        levels, place = np.unique(quantiles, return_inverse=True)
        coef, loss = zip(*((plane.coef, plane.loss) for plane in self.planes(y, levels)), strict=True)
        kept = np.count_nonzero(self.basis, axis=1) > 0
        return QuantileFit(quantiles, np.array(coef)[place], np.array(loss)[place], kept)

    def planes(self, y: Array, levels: Array) -> Iterator[Plane]:
        """The fit of each level in turn, with the coefficients of the design's own columns."""
        if not (self.basis.size and self.total_weight):
            return (Plane(np.zeros(len(self.basis)), check_loss(y, self.weights, tau)) for tau in levels)
        return (replace(plane, coef=self.basis @ plane.coef) for plane in _ResponseFits(self, y).fit(levels))


class _ResponseFits:
    """The fits of one response."""

    def __init__(self, solver: QuantileSolver, y: Array) -> None:
        self.solver, self.y, self.sampled = solver, y, y[solver.index]
        deviation = np.abs(self.sampled - np.median(self.sampled))
        self.typical_deviation = np.median(deviation[deviation > 0]) if deviation.any() else np.inf
        self.rounding = ROUNDING * np.median(np.abs(self.sampled))

    def fit(self, levels: Array) -> Iterator[Plane]:
        """The fit of each level. One that is close to the level before it starts from that one's fit."""
        solver, coef = self.solver, self._shifted_least_squares(levels)
        rough, batch = coef.copy(), []
        for k, tau in enumerate(levels.tolist()):
            if k and abs(tau - levels[k - 1]) < CLOSE:
                coef[k] += coef[k - 1] - rough[k - 1]
            if solver.sample_is_whole:
                yield (plane := self._exact_fit(tau, coef[k]))
                coef[k] = plane.coef
                continue
            coef[k] += approach(self._on_sample(tau, coef[k]), max_steps=50, enough=2).coef
            batch.append(tall.TallFit(solver.all_rows, self._on_sample(tau, coef[k]), solver.copies, coef[k]))
            if len(batch) == FITS_AT_ONCE or k == len(levels) - 1:
                yield from self._finished(batch)
                batch = []

    def _finished(self, fits: list[tall.TallFit]) -> Iterator[Plane]:
        """The optima on all rows. The general method takes over any fit that the quick one gives up."""
        starts = [fit.coef for fit in fits]
        tall.finish(fits, self.y)
        for start, fit in zip(starts, fits, strict=True):
            if fit.loss is not None:
                yield Plane(fit.coef, fit.loss, fit.residual)
            else:
                yield (
                    self._exact_fit(fit.quantile, start)
                    if self.solver.knows_its_rows
                    else Plane(start, np.nan)
                )

    def _shifted_least_squares(self, levels: Array) -> Array:
        """(levels, rank): least squares on the sample, raised by each quantile of its residuals."""
        solver, weights = self.solver, self.solver.sample_weights
        mean = solver.least_squares(solver.sample.tdot(weights * self.sampled))
        constant = solver.least_squares(solver.sample.tdot(weights))
        residual = self.sampled - solver.sample.dot(mean)
        order = np.argsort(residual)
        cumulative = np.cumsum(weights[order])
        shifts = residual[order[np.searchsorted(cumulative, levels * cumulative[-1])]]
        return mean + np.outer(shifts, constant)

    def _on_sample(self, tau: float, coef: Array) -> QuantileProgramme:
        """The programme for a step from `coef`, on the sample's rows."""
        solver = self.solver
        residual, nearness = self.sampled - solver.sample.dot(coef), solver.nearness[solver.index]
        return QuantileProgramme(
            solver.sample, residual, solver.sample_weights, nearness, tau, np.zeros(len(coef))
        )

    def _exact_fit(self, tau: float, coef: Array) -> Plane:
        """The optimum and its loss from any start, on any data."""
        solver = self.solver
        rows = solver.index if solver.sample_is_whole else slice(None)
        design = solver.sample if solver.sample_is_whole else solver.white
        weights, nearness, noise = solver.live_weights[rows], solver.nearness[rows], solver.noise[rows]
        idle_loss = check_loss(self.y[solver.idle], solver.weights[solver.idle], tau)
        for _ in range(4):
            residual = self.y[rows] - design.dot(coef)
            first_loss = loss = check_loss(residual, weights, tau)
            if loss <= self.rounding * solver.total_weight and self._is_exact(residual, weights):
                break
            # Mass ties leave no rows clearly on one side. A tiny jitter parts them.
            jitter = JITTER * min(loss / solver.total_weight, self.typical_deviation)
            residual = blas.daxpy(noise, residual, a=jitter)
            if not solver.sample_is_whole:
                residual[solver.idle] = 1e30 * loss / solver.total_weight  # never near the plane
            programme = QuantileProgramme(design, residual, weights, nearness, tau, np.zeros(len(coef)))
            step, residual, reached = minimise(programme)
            if not reached:
                raise ArithmeticError(f"The fit of quantile {tau} did not converge.")
            coef = coef + step
            loss = check_loss(blas.daxpy(noise, residual, a=-jitter), weights, tau)
            # From a start far off, the jitter or the rounding was too coarse for the end: go again.
            moved = np.abs(solver.sample.dot(step)).mean()
            if loss > first_loss / 30 and moved < 1e4 * self.typical_deviation:
                break
        return Plane(coef, loss + idle_loss)

    def _is_exact(self, residual: Array, weights: Array) -> bool:
        return bool(np.all((np.abs(residual) <= self.rounding) | (weights == 0)))
