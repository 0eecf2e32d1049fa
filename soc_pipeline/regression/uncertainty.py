"""Standard errors clustered by SimU and by year (Cameron, Gelbach and Miller, 2011)."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from soc_pipeline.regression.basis import whiten_gram
from soc_pipeline.regression.design import Array, gram_of_rows
from soc_pipeline.regression.panel import CellSums, Panel
from soc_pipeline.regression.problem import Problem
from soc_pipeline.regression.programme import check_slopes
from soc_pipeline.regression.smoothing import nearest

MIN_CLUSTERS = 3
SATURATED = 0.999  # leverage at which a cluster's mean residual says nothing


def two_way_errors(bread: Array, by_unit: Array, by_year: Array, overlap: Array | float = 0) -> Array:
    """Standard errors of coefficients whose rows share shocks within a unit and within a year.

    With B the `bread` and S the scores of one kind of cluster, V = B S'S B'. The variance is
    V_unit + V_year - V_cell (Cameron, Gelbach and Miller, 2011). That difference can fall
    below V_unit or V_year only by chance, so it is never taken as less than either.

    Args:
        bread: (coefficients, columns). It turns a score into a change of the coefficients: for least
            squares or ridge regression, it is the inverse of the normal matrix.
        by_unit: (units, columns) scores: each column times the residual, summed over the unit's rows.
        by_year: (years, columns), the same by year.
        overlap: the diagonal of V_cell. Without it, a row's own noise counts twice, so the errors are a
            little wide.
    """
    unit, year = _variance(bread, by_unit), _variance(bread, by_year)
    return np.sqrt(np.max([unit + year - overlap, unit, year], axis=0).clip(min=0))


def _variance(bread: Array, scores: Array) -> Array:
    """The diagonal of B S'S B', multiplied out in whichever order is quicker."""
    if len(scores) < 2 * scores.shape[1]:
        return np.square(scores @ bread.T).sum(axis=0)
    return ((bread @ (scores.T @ scores)) * bread).sum(axis=1)


class ClusteredErrors:
    """Standard errors of any fit of one problem on a `Panel`, by `two_way_errors`."""

    def __init__(self, problem: Problem, simu_of_run: Array) -> None:
        panel = problem.design
        if not isinstance(panel, Panel) or np.shape(simu_of_run) != (panel.n_runs,):
            raise ValueError("Clustered standard errors need a Panel, and the SimU of each of its runs.")
        self._problem, self._panel = problem, panel
        self._cell_sums = CellSums(panel, np.unique(simu_of_run, return_inverse=True)[1])
        self._inverse_gram = problem.basis @ problem.basis.T
        cells = self._cell_sums(problem.weights)
        self._n_cells = int(np.count_nonzero(cells[-1]))
        self._ways = [_Clustering.of(sums, self._inverse_gram) for sums in _by_simu_and_by_year(cells)]

    def of(self, y: Array, coef: Array, quantile: float | None = None) -> Array:
        """Errors of the mean's coefficients, or of those of `quantile`. NaN where the data give none."""
        return self.of_residuals(self._problem.response(y) - self._panel.dot(coef), quantile)

    def of_residuals(self, residual: Array, quantile: float | None = None) -> Array:
        """The same from the fit's residuals r.

        A row's score is w x r for the mean, and w x (quantile - 1[r < 0]) for a quantile.
        """
        if min(len(way.used) for way in self._ways) < MIN_CLUSTERS:
            return np.full(self._panel.shape[1], np.nan)
        weights = self._problem.weights
        if quantile is None:
            bread, slopes = self._inverse_gram, residual * weights
        else:
            bread = self._inverse_hessian(*self._band(residual, quantile))
            slopes = check_slopes(residual < 0, weights, quantile)
        cells = self._cell_sums(slopes)
        by_simu, by_year = (
            way.scores(sums).T * _small_sample_factor(len(way.used)) ** 0.5
            for way, sums in zip(self._ways, _by_simu_and_by_year(cells), strict=True)
        )
        overlap = _variance(bread, cells[:-1].reshape(len(bread), -1).T) * _small_sample_factor(self._n_cells)
        known = (bread.diagonal() > 0) & ~self._ways[0].unknowable & ~self._ways[1].unknowable
        return np.where(known, two_way_errors(bread, by_simu, by_year, overlap), np.nan)

    def _band(self, residual: Array, quantile: float) -> tuple[Array, float]:
        """The rows with |r| <= h, and that half-width h.

        Their share of the rows is twice Hall and Sheather's (1988) bandwidth for a 95 % interval. A SimU's
        scenarios count as one row in that, since they share their errors.
        """
        unused, normal = self._problem.unused, NormalDist()
        z = normal.inv_cdf(quantile)
        bandwidth = (1.96**2 * 1.5 * normal.pdf(z) ** 2 / (2 * z * z + 1) / self._n_cells) ** (1 / 3)
        size, n_used = np.abs(residual), len(residual) - len(unused)
        size[unused] = np.inf
        place = min(int(2 * bandwidth * n_used), n_used - 1)
        near = nearest(size, int(1.2 * place))[0]  # a sample narrows the search, unless it falls short
        near = near if len(near) > place else np.arange(len(size))
        size = size[near]
        half_width = np.partition(size, place)[place]
        return near[size <= half_width], half_width

    def _inverse_hessian(self, band: Array, half_width: float) -> Array:
        """Powell's (1991) estimator: the Hessian is the sum of w x x' / 2h over the rows in the band."""
        problem = self._problem
        if not half_width > 0:
            return np.zeros_like(problem.gram)
        hessian = gram_of_rows(self._panel, band, problem.weights) / (2 * half_width)
        basis = whiten_gram(hessian * np.outer(problem.kept, problem.kept))
        return basis @ basis.T


@dataclass(frozen=True)
class _Clustering:
    """One way to cluster: by SimU, or by year.

    Soil columns are fitted to the SimUs' mean residuals and weather columns to the years', which
    shrinks those means. Dividing them by sqrt(1 - leverage) restores their size, as in HC2.
    """

    used: Array  # clusters that have weight
    restored: Array  # (columns, used): what a unit of summed residual adds to a cluster's score
    unknowable: Array  # (columns,) True if most of what is known of it comes from saturated clusters

    @staticmethod
    def of(sums: Array, inverse_gram: Array) -> "_Clustering":
        """`sums` is (columns + 1, clusters): the weighted sums of the columns, and then of the weights."""
        used = np.flatnonzero(sums[-1])
        columns, weight = sums[:-1, used], sums[-1, used]
        influence = inverse_gram @ columns
        leverage = (columns * influence).sum(axis=0) / weight
        saturated = leverage > SATURATED
        # An intercept's leverage, 1 / clusters, is already allowed for in the variance.
        factor = np.sqrt((1 - 1 / len(used)) / np.where(saturated, 1, 1 - leverage))
        unknowable = (influence**2 / weight)[:, saturated].sum(axis=1) > inverse_gram.diagonal() / 2
        return _Clustering(used, columns / weight * np.maximum(factor - 1, 0), unknowable)

    def scores(self, sums: Array) -> Array:
        """(columns, used), from the same sums of the rows' scores."""
        return sums[:-1, self.used] + self.restored * sums[-1, self.used]


def _by_simu_and_by_year(cells: Array) -> tuple[Array, Array]:
    """Sums of (columns, SimUs, years). Products with ones are quicker than `sum` on so short an axis."""
    return cells @ np.ones(cells.shape[2]), np.ones(cells.shape[1]) @ cells


def _small_sample_factor(n_clusters: int) -> float:
    """The usual factor on the variance from G clusters: G / (G - 1)."""
    return n_clusters / (n_clusters - 1)
