"""A design and its weights, prepared once for any number of responses and quantiles."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from soc_pipeline.regression.basis import GRAM_TOLERANCE, whiten_gram, whiten_rows
from soc_pipeline.regression.design import Array, Dense, Design
from soc_pipeline.regression.quantiles import QuantileFit, QuantileSolver, pilot_basis, sketch_leverage

# The solver makes thousands of small products, which further BLAS threads only slow down.
_BLAS = ThreadpoolController().select(user_api="blas")
SMALLEST_SQUARE = 1e-290  # near the least that a double can hold
DEPENDENCE = 1e-12  # `fit_quantiles` drops a column that is this near the span of earlier ones (relative)


def fit_quantiles(
    X: ArrayLike,
    y: ArrayLike,
    quantiles: ArrayLike = (0.25, 0.5, 0.75),
    weights: ArrayLike | None = None,
) -> QuantileFit:
    """Exact linear quantile regression of `y` (rows,) on `X` (rows, columns), which holds its own intercept.

    For each quantile q it finds the b that minimises sum_i w_i r_i (q - 1[r_i < 0]), where r = y - X b.
    A column that depends on earlier ones gets 0. A weight of 2 counts a row twice; 0 leaves it out.

    >>> fit_quantiles([[1], [1], [1]], [1, 2, 9], quantiles=[0.5]).coef.round(6)
    array([[2.]])
    """
    matrix, response = _numbers("X", X), _numbers("y", y)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"X must have shape (rows, columns), with at least one of each, not {matrix.shape}.")
    if response.squeeze().ndim > 1:
        raise ValueError(f"y must have one value for each row, not shape {response.shape}.")
    n = len(matrix)
    response, levels = _per_row("y", response, n), _levels(quantiles)
    _require_finite("y", response)
    design, row_weights = Dense(matrix), _weights(weights, n)
    # Most tall designs need neither their Gram matrix nor a check of every value: a NaN, or a row unlike the
    # rest, only leaves some fits without a loss.
    quick = None
    with _BLAS.limit(limits=1):
        with np.errstate(all="ignore"):
            if (basis := pilot_basis(design, row_weights)) is not None:
                quick = QuantileSolver(design, row_weights, basis, None).fit(response, levels)
        if quick and np.isfinite(quick.loss).all():
            return quick
        _require_finite("X", matrix)
        problem = Problem(design, row_weights, tolerance=DEPENDENCE)
        if quick is None:
            return problem.quantiles(response, levels)
        left = ~np.isfinite(quick.loss)
        rest = problem.quantiles(response, levels[left])
        quick.coef[left], quick.loss[left] = rest.coef, rest.loss
        return quick


class Problem:
    """Least squares and quantile regression on one design.

    Rows of weight 0 are left out, and `y` may be NaN there. A column within `tolerance` (relative)
    of the span of earlier ones gets 0.
    """

    def __init__(
        self,
        design: Design,
        weights: ArrayLike | None = None,
        tolerance: float = GRAM_TOLERANCE,
    ) -> None:
        self.design = design
        self.weights = _weights(weights, design.shape[0])
        self.unused = np.flatnonzero(self.weights == 0)
        with np.errstate(invalid="ignore", over="ignore"):
            self.gram = design.gram(None if np.all(self.weights == 1) else self.weights)
            squares = self.gram.diagonal()
            sound = np.isfinite(squares)
            if len(self.unused):  # the Gram matrix may not have read these rows, but the solver does
                sound &= np.isfinite(design.tdot(np.ones(design.shape[0])))
            if squares.min() < SMALLEST_SQUARE:  # unless the column is all zeros, it has underflowed
                sound &= (squares >= SMALLEST_SQUARE) | (design.tdot(self.weights) == 0)
        if not sound.all():
            raise ValueError(
                f"Column {np.argmin(sound)} of X holds NaN, infinity, or values too large or small to square."
            )
        self.basis = self._whiten(tolerance)  # W (columns, rank), such that X W has orthonormal columns
        self.kept: Array = np.count_nonzero(self.basis, axis=1) > 0

    def response(self, y: ArrayLike) -> Array:
        """`y` as a flat vector, with 0 in the rows left out."""
        values = _per_row("y", y, len(self.weights))
        if len(self.unused):
            values = values.copy()
            values[self.unused] = 0
        _require_finite("y", values)
        return values

    def mean(self, y: ArrayLike) -> Array:
        """The (columns,) coefficients that minimise sum_i w_i (y_i - x_i' b)^2."""
        values = self.response(y)
        coef = self._project(values)
        # A second pass wins back the digits that the Gram matrix lost.
        return coef + self._project(values - self.design.dot(coef))

    def quantiles(self, y: ArrayLike, quantiles: ArrayLike) -> QuantileFit:
        """Exact quantile fits."""
        with _BLAS.limit(limits=1):
            return self._solver.fit(self.response(y), _levels(quantiles))

    def fits(self, y: ArrayLike, quantiles: ArrayLike) -> Iterator[tuple[Array, Array]]:
        """The coefficients and residuals of each quantile in turn, so that not all residuals are held."""
        values = self.response(y)
        for plane in self._solver.planes(values, _levels(quantiles)):
            yield (
                plane.coef,
                values - self.design.dot(plane.coef) if plane.residual is None else plane.residual,
            )

    @cached_property
    def _solver(self) -> QuantileSolver:
        return QuantileSolver(self.design, self.weights, self.basis, sketch_leverage(self.design, self.basis))

    def _whiten(self, tolerance: float) -> Array:
        basis = whiten_gram(self.gram, max(tolerance, GRAM_TOLERANCE))
        if tolerance < GRAM_TOLERANCE and basis.shape[1] < np.count_nonzero(self.gram.diagonal()):
            return whiten_rows(self.design, self.weights, tolerance)
        return basis

    def _project(self, values: Array) -> Array:
        return self.basis @ (self.design.tdot(self.weights * values) @ self.basis)


def _levels(quantiles: ArrayLike) -> Array:
    levels = np.atleast_1d(_numbers("quantiles", quantiles))
    if levels.ndim != 1 or not len(levels) or not np.all((levels > 0) & (levels < 1)):
        raise ValueError(f"quantiles must be a list of numbers strictly between 0 and 1, not {levels}.")
    return levels


def _weights(weights: ArrayLike | None, n_rows: int) -> Array:
    if weights is None:
        return np.ones(n_rows)
    values = _per_row("weights", weights, n_rows)
    _require_finite("weights", values)
    if values.min() < 0 or not values.any():
        raise ValueError("weights must not be negative, and at least one must be positive.")
    return values


def _per_row(name: str, values: ArrayLike, n_rows: int) -> Array:
    array = _numbers(name, values)
    if array.size != n_rows:
        raise ValueError(
            f"{name} must have one value for each of the {n_rows} rows, not shape {array.shape}."
        )
    return array.ravel()


def _numbers(name: str, values: ArrayLike) -> Array:
    try:
        if np.iscomplexobj(values):
            raise TypeError("they must be real")
        if isinstance(values, np.ma.MaskedArray):
            return np.ma.filled(values.astype(float), np.nan)
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold only numbers: {error}") from None


def _require_finite(name: str, values: Array) -> None:
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0].tolist()
        raise ValueError(f"{name}{place} is {values[tuple(place)]}. Drop that row or fill in the value.")
