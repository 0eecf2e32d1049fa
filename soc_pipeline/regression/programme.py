"""The convex programme that every stage of the quantile solver works on, and the arithmetic they share.

A fit is pictured as a plane through the data. A row is *above* it if its residual is positive.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from soc_pipeline.regression.design import Array, Dense, Design

HEAVY = 20  # times the median weight: a judgement of where a row starts to act as a constraint


@dataclass(frozen=True)
class QuantileProgramme:
    """Minimise sum_i w_i rho(y_i - z_i' c) - fixed' c over c, starting from c = 0.

    rho(r) = r (quantile - 1[r < 0]) is the check loss of Koenker and Bassett (1978). A row whose side of the
    plane is taken as known has a loss that is linear in c, so it can be dropped and w_i rho'(r_i) z_i added
    to `fixed`.
    """

    design: Design  # Z (rows, rank), with roughly orthogonal columns of equal length
    y: Array  # (rows,)
    weights: Array  # (rows,)
    nearness: Array  # (rows,) about 1 / |z_i|: times a residual, it gives the row's distance from the plane
    quantile: float
    fixed: Array  # (rank,)

    def subset(self, index: Array, residual: Array, fixed: Array) -> "QuantileProgramme":
        """Some rows alone, from the point with these residuals; the others contribute `fixed`."""
        return replace(
            self,
            design=Dense(self.design.rows(index)),
            y=residual[index],
            weights=self.weights[index],
            nearness=self.nearness[index],
            fixed=fixed + self.fixed,
        )


def check_loss(residual: Array, weights: Array, quantile: float) -> float:
    """sum_i w_i rho(r_i), written as quantile sum w r - sum w min(r, 0)."""
    return float(quantile * (weights @ residual) - weights @ np.minimum(residual, 0))


def check_slopes(below: Array, weights: Array, quantile: float) -> Array:
    """w_i rho'(r_i) = w_i (quantile - 1[r_i < 0]), given which rows lie `below` the plane."""
    slopes = quantile - below
    slopes *= weights
    return slopes


def quick_median(values: Array) -> float:
    """The upper of the middle values; 1 if there are none."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2]) if len(values) else 1.0


def heaviness(weights: Array) -> Array | float:
    """1 for ordinary rows, and in proportion to their weight for those far heavier than most."""
    some = weights[:: 1 + len(weights) // 1000]
    limit = HEAVY * quick_median(some[some > 0])
    return np.maximum(weights / limit, 1) if weights.max() > limit else 1.0


def factorise(matrix: Array, damping: float) -> Callable[[Array], Array]:
    """A function that solves systems in a positive semidefinite matrix, which is overwritten.

    Its diagonal is raised by the share `damping`, and by a hundred times more until it is definite.
    """
    diagonal = matrix.diagonal().copy()
    size = diagonal + 1e-6 * diagonal.mean() + 1e-300  # so that a zero on the diagonal is raised too
    while True:
        matrix.flat[:: len(matrix) + 1] = diagonal + damping * size
        factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=False)
        if not failed or damping > 1:
            return lambda vector: lapack.dpotrs(factor, vector, lower=True)[0]
        damping *= 100
