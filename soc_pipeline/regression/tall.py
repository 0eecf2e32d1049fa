"""Exact fits on very many rows, in as few passes over them as can be.

Reading the rows is then most of the work. So several quantiles share each pass, and the Hessian comes from
a sample. From a fit to that sample, a pass gives the residuals and the exact gradient. While the optimum is
far, a Newton step follows. Once it is near, the rows nearest the plane are solved exactly with the others'
sides fixed, as in `solver`, and the next pass checks those sides. Three passes are usual.

This gives up on awkward data, such as mass ties, and leaves it to `solver.minimise`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from soc_pipeline.regression.design import Array, Transformed
from soc_pipeline.regression.programme import QuantileProgramme, check_loss, check_slopes, factorise
from soc_pipeline.regression.smoothing import DAMPING, DOUBTFUL_SDS, band_hessian, band_size, nearest
from soc_pipeline.regression.solver import minimise

# These are judgements from timings. They decide how quick a fit is, and never its result.
MOST_PASSES = 8
SAMPLE_BAND = 8  # times sqrt(rows x rank) of the sample: the rows that give the Hessian
FREE_BAND = 4  # times sqrt(rows x rank): so many rows can always be solved for
UNEVEN = 0.15  # of the band's rows
FREE_SHARE = 1 / 20  # of the rows: solving for more of them costs more than another pass
FREE_PER_COLUMN = 25  # the fewest rows to solve for, however near the optimum seems


@dataclass(frozen=True, eq=False)
class AllRows:
    """What the fits of one design share."""

    design: Transformed  # whitened
    weights: Array
    nearness: Array  # as in `QuantileProgramme`
    closeness: Array | None  # what turns a residual into a distance; NaN for a row that cannot matter


class TallFit:
    """One quantile's way from a fit to the sample to the optimum on all rows."""

    def __init__(self, rows: AllRows, sample: QuantileProgramme, copies: Array, coef: Array) -> None:
        """`sample` holds the residuals at `coef`, and each of its rows stands for so many `copies`."""
        self.rows, self.quantile, self.coef = rows, sample.quantile, coef
        n_rows, rank = rows.design.shape
        self.residual, self.below = np.empty(n_rows), np.empty(n_rows, bool)
        self.downhill = np.zeros(rank)  # minus the gradient: sum_i w_i (quantile - below_i) z_i
        self.free: Array | None = None  # the rows that the last step solved for, if it was not Newton's
        self.fewest_free = FREE_PER_COLUMN * rank
        self.doubtful = np.inf
        self.loss: float | None = None  # known once `coef` is the optimum

        count = band_size(sample.y, rank, SAMPLE_BAND * (len(sample.y) * rank) ** 0.5)[0]
        distance = sample.y * sample.nearness
        band, width = nearest(distance, count)
        # The Hessian is a guide only if rows lie evenly in the band, so that half are in its inner half.
        self.active = 0 < width < np.inf and abs(np.mean(np.abs(distance[band]) < width / 2) - 0.5) < UNEVEN
        if self.active:
            self.newton_step = factorise(band_hessian(sample, band, width), DAMPING)
            # Times a step, these give how many of all the rows the plane passes near each row of the band.
            rows_per_distance = copies[band].sum() / (2 * width)
            self.passing = sample.design.rows(band) * (sample.nearness[band] * rows_per_distance)[:, None]

    def advance(self) -> None:
        """Take the next step, from the residuals and gradient of the last pass."""
        n_rows, rank = self.rows.design.shape
        step = self.newton_step(self.downhill)
        doubtful = 2 * DOUBTFUL_SDS * np.sqrt(np.mean((self.passing @ step) ** 2))
        if doubtful < max(FREE_SHARE * n_rows, FREE_BAND * (n_rows * rank) ** 0.5):
            self._solve_nearest(int(doubtful) + self.fewest_free, step)
        else:
            self.active = doubtful < 0.7 * self.doubtful  # else the sample's Hessian is no guide
            self.coef, self.free, self.doubtful = self.coef + step, None, doubtful

    def review(self) -> None:
        """After a pass, finish if no row of fixed side has crossed the plane; else update the gradient."""
        weights, below = self.rows.weights, self.residual < 0
        crossed = np.flatnonzero(below != self.below)
        crossed = crossed[weights[crossed] > 0]
        if self.free is not None and np.isin(crossed, self.free, kind="table").all():
            self.loss, self.active = check_loss(self.residual, weights, self.quantile), False
            return
        change = np.where(below[crossed], -1.0, 1.0) * weights[crossed]
        self.downhill += self.rows.design.sparse_tdot(crossed, change)
        self.below = below

    def _solve_nearest(self, count: int, guess: Array) -> None:
        """Solve exactly for about `count` rows, starting from the step `guess`."""
        rows = self.rows
        distance = self.residual if rows.closeness is None else self.residual * rows.closeness
        free = nearest(distance, count)[0]
        if not 0 < len(free) < min(2 * count, len(distance) / 2):  # mass ties
            self.active = False
            return
        design, weights = rows.design.take(free), rows.weights[free]
        fixed = self.downhill - design.tdot(check_slopes(self.below[free], weights, self.quantile))
        residual = self.residual[free] - design.dot(guess)
        part = QuantileProgramme(design, residual, weights, rows.nearness[free], self.quantile, fixed)
        step, _, self.active = minimise(part, relaxed=True)
        self.coef, self.free, self.fewest_free = self.coef + guess + step, free, 2 * self.fewest_free


def finish(fits: Sequence[TallFit], y: Array) -> None:
    """Bring fits of one design and response to their optima. One that gives up is left without a `loss`."""
    for passes in range(MOST_PASSES):
        if not (fits := [fit for fit in fits if fit.active]):
            return
        weights = fits[0].rows.weights
        for rows, piece in fits[0].rows.design.pieces():
            for fit in fits:
                residual = np.subtract(y[rows], piece.dot(fit.coef), out=fit.residual[rows])
                if not passes:  # later gradients follow from the few rows that change side
                    below = np.less(residual, 0, out=fit.below[rows])
                    fit.downhill += piece.tdot(check_slopes(below, weights[rows], fit.quantile))
        for fit in fits:
            if passes:
                fit.review()
            if fit.active:
                fit.advance()
