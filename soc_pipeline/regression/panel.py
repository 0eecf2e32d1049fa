"""The design of a region: runs by years, with columns that are products of the two.

A column is a *feature* of the run, such as its clay content, times a *series* over the years, such as July's
rain in its weather cell. Working on those factors is many times quicker than on the matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, pairwise
from typing import Any

import numpy as np
from scipy.linalg import blas

from soc_pipeline.regression.design import Array, Design


@dataclass(frozen=True)
class Block:
    """Columns of a `Panel`: column i * n_series + j is `by_run[run, i] * by_year[..., year, j]`.

    `by_run` is (runs, features), or None for a single 1. `by_year` is (years, series) if all runs share it,
    (groups, years, series) if `group` (runs,) gives each run's group, and otherwise (runs, years, series).
    """

    by_year: Array
    by_run: Array | None = None
    group: Array | None = None


class GroupSums:
    """Sums (runs, years) values over each group's runs, times each of the runs' features."""

    def __init__(self, group: Array, n_groups: int, by_run: Array | None = None) -> None:
        from scipy.sparse import csc_array  # here, so that fit_quantiles does not wait for it

        by_run = np.ones((len(group), 1)) if by_run is None else by_run
        n_runs, n_features = by_run.shape
        target = group[:, None] + n_groups * np.arange(n_features)
        entries = (by_run.ravel(), target.ravel(), n_features * np.arange(n_runs + 1))
        self._matrix: Any = csc_array(entries, (n_features * n_groups, n_runs))
        self._shape = (n_features, n_groups, -1)

    def __call__(self, values: Array) -> Array:
        """(features, groups, years)."""
        return (self._matrix @ values).reshape(self._shape)


class BlockColumns:
    """A block in one form: each run's features times the series of its group."""

    def __init__(self, block: Block, n_runs: int, n_years: int) -> None:
        series = np.asarray(block.by_year, dtype=float)
        self.shared = series.ndim == 2  # all runs have the same series
        self.by_each_run = not self.shared and block.group is None  # each has its own
        self.featureless = block.by_run is None
        series = series[None] if self.shared else series
        self.by_run = np.array(np.ones((n_runs, 1)) if self.featureless else block.by_run, float, order="C")
        if block.group is not None:
            self.group = np.asarray(block.group, dtype=np.intp)
        else:
            self.group = np.zeros(n_runs, np.intp) if self.shared else np.arange(len(series))
        if (
            series.ndim != 3
            or series.shape[1] != n_years
            or self.by_run.shape[:-1] != (n_runs,)
            or self.group.shape != (n_runs,)
            or not np.all((self.group >= 0) & (self.group < len(series)))
        ):
            raise ValueError(f"A block does not match the panel's {n_runs} runs and {n_years} years.")
        self.n_features, self.n_series, self.n_groups = self.by_run.shape[1], series.shape[2], len(series)
        self.series = np.ascontiguousarray(series.transpose(2, 0, 1))  # (series, groups, years)
        self.flat = self.series.reshape(self.n_series, self.n_groups * n_years)
        self.is_timeless = self.shared and self.n_series == 1 and bool((self.flat == 1).all())

    @cached_property
    def group_sums(self) -> GroupSums:
        return GroupSums(self.group, self.n_groups, self.by_run)

    def add_fitted(self, total: Array | None, coef: Array) -> Array:
        """(runs, years): the fitted values for `coef` (features, series), added in place to any `total`."""
        if self.shared:
            left, right = self.series[:, 0].T, (self.by_run @ coef).T
            if total is None:
                return right.T @ left.T
            return blas.dgemm(1, left, right, 1, total.T, overwrite_c=True).T
        if self.by_each_run and self.featureless and total is not None:
            for column, value in zip(self.flat, coef[0], strict=True):
                blas.daxpy(column, total.ravel(), a=value)
            return total
        for feature, row in zip(self.by_run.T, coef, strict=True):
            part = np.dot(row, self.flat).reshape(self.n_groups, -1)
            if not self.by_each_run:
                part = part.take(self.group, axis=0)
            if not self.featureless:
                part *= feature[:, None]
            total = part if total is None else np.add(total, part, out=total)
        assert total is not None
        return total

    def tdot(self, values: Array) -> Array:
        """The columns' products with (runs, years) values."""
        if self.shared:
            return (self.by_run.T @ (values @ self.series[:, 0].T)).ravel()
        if self.by_each_run and self.featureless:
            return self.flat @ values.ravel()
        return (self.group_sums(values).reshape(self.n_features, -1) @ self.flat.T).ravel()

    def rows(self, run: Array, year: Array) -> Array:
        """(rows, columns) for these pairs of run and year."""
        if self.is_timeless:
            return self.by_run.take(run, axis=0)
        place = self.group.take(run) * self.series.shape[2] + year
        series = self.flat.take(place, axis=1).T if self.by_each_run else self._by_place.take(place, axis=0)
        if self.featureless:
            return series
        products = np.einsum("rf,rs->rfs", self.by_run.take(run, axis=0), series)
        return products.reshape(len(run), self.n_features * self.n_series)

    @cached_property
    def _by_place(self) -> Array:
        """(groups x years, series), in which a row's series lie side by side."""
        return np.ascontiguousarray(self.flat.T)


class Panel(Design):
    """Runs by years, with row = run * n_years + year. The matrix is never formed."""

    def __init__(self, n_runs: int, n_years: int, blocks: Sequence[Block]) -> None:
        self.n_runs, self.n_years = n_runs, n_years
        parts = [BlockColumns(block, n_runs, n_years) for block in blocks]
        edges = np.cumsum([0, *(part.n_features * part.n_series for part in parts)]).tolist()
        spans = [slice(*pair) for pair in pairwise(edges)]
        self.blocks = [
            (part, span) for part, span in zip(parts, spans, strict=True) if span.stop > span.start
        ]
        self._n_columns = edges[-1]
        # A grouped block needs an array of its own in any case, so it goes first and the others add to it.
        self._in_adding_order = sorted(self.blocks, key=lambda each: (each[0].by_each_run, each[0].shared))

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_runs * self.n_years, self._n_columns

    def dot(self, coef: Array) -> Array:
        total = None
        for block, span in self._in_adding_order:
            total = block.add_fitted(total, coef[span].reshape(block.n_features, block.n_series))
        return np.zeros(self.shape[0]) if total is None else total.ravel()

    def tdot(self, values: Array) -> Array:
        grid = values.reshape(self.n_runs, self.n_years)
        return np.concatenate([block.tdot(grid) for block, _ in self.blocks])

    def rows(self, index: Array) -> Array:
        run, year = np.divmod(index, self.n_years)
        return np.hstack([np.empty((len(index), 0)), *(block.rows(run, year) for block, _ in self.blocks)])

    def gram(self, weights: Array | None = None) -> Array:
        grid = np.ones(self.shape[0]) if weights is None else weights
        grid = grid.reshape(self.n_runs, self.n_years)
        gram = np.empty((self.shape[1],) * 2)
        for (left, i), (right, j) in combinations_with_replacement(self.blocks, 2):
            gram[i, j] = _cross(left, right, grid)
            gram[j, i] = gram[i, j].T
        return gram


class CellSums:
    """Sums of each column times a value for each row, over the runs of one unit in one year.

    `unit` (runs,) numbers each run's unit from 0. What a unit's runs share is taken out of the sum.
    """

    def __init__(self, panel: Panel, unit: Array) -> None:
        self._panel, self._unit, self._n_units = panel, unit, int(unit.max()) + 1
        self._by_unit = GroupSums(unit, self._n_units)
        self._sample_run = np.zeros(self._n_units, np.intp)
        self._sample_run[unit] = np.arange(panel.n_runs)
        self._steady = np.zeros((panel.shape[1], self._n_units, panel.n_years))  # the shared factors
        # For the columns that vary within a unit: their places, their sums, and any series that varies too.
        self._varying: list[tuple[Array, GroupSums, Array | None]] = []
        for block, span in panel.blocks:
            self._add(block, np.arange(span.start, span.stop).reshape(block.n_features, block.n_series))

    def _add(self, block: BlockColumns, columns: Array) -> None:
        group, features = block.group[self._sample_run], block.by_run[self._sample_run]
        if not np.array_equal(group[self._unit], block.group):
            sums = self._by_unit if block.featureless else GroupSums(self._unit, self._n_units, block.by_run)
            by_run = block.series if block.by_each_run else block.series.take(block.group, axis=1)
            self._varying += [
                (places, sums, series) for places, series in zip(columns.T, by_run, strict=True)
            ]
            self._steady[columns] = 1
            return
        varies = (features[self._unit] != block.by_run).any(0)
        features[:, varies] = 1
        self._steady[columns] = features.T[:, None, :, None] * block.series.take(group, axis=1)
        if varies.any():
            sums = GroupSums(self._unit, self._n_units, block.by_run[:, varies])
            self._varying += [(places, sums, None) for places in columns[varies].T]

    def __call__(self, values: Array) -> Array:
        """(columns + 1, units, years). The last sum is that of the values alone."""
        grid = values.reshape(self._panel.n_runs, self._panel.n_years)
        cells = np.empty((len(self._steady) + 1, *self._steady.shape[1:]))
        cells[-1] = self._by_unit(grid)[0]
        np.multiply(self._steady, cells[-1], out=cells[:-1])
        for places, sums, series in self._varying:
            cells[places] = self._steady[places] * sums(grid if series is None else grid * series)
        return cells


def _cross(left: BlockColumns, right: BlockColumns, weights: Array) -> Array:
    """The part of the Gram matrix between two blocks, for (runs, years) weights."""
    if right.by_each_run:
        weighted = [weights] if right.featureless else [weights * each[:, None] for each in right.by_run.T]
        return np.column_stack([left.tdot(one * series) for one in weighted for series in right.series])
    if left.by_each_run:
        return _cross(right, left, weights).T
    if left is right and left.featureless:
        return (left.flat * left.group_sums(weights).ravel()) @ left.flat.T
    if left.shared and right.featureless and not right.shared:
        sums = GroupSums(right.group, right.n_groups, left.by_run)(weights)  # (features, groups, years)
        weighted_series = sums[:, None] * left.series
        return weighted_series.reshape(left.n_features * left.n_series, -1) @ right.flat.T
    # First sum over years, for each run; runs with the same pair of series share one product.
    n_pairs = left.n_series * right.n_series
    over_years = np.empty((len(weights), n_pairs))
    for runs in _members(left.group * right.n_groups + right.group):
        pairs = left.series[:, None, left.group[runs[0]]] * right.series[:, right.group[runs[0]]]
        over_years[runs] = weights[runs] @ pairs.reshape(n_pairs, -1).T
    cross = np.empty((n_pairs, left.n_features, right.n_features))
    if left.n_features == 1 or right.n_features == 1:
        cross[:] = (over_years.T @ (left.by_run * right.by_run)).reshape(cross.shape)
    else:
        for k, weight in enumerate(over_years.T):
            cross[k] = left.by_run.T @ (right.by_run * weight[:, None])
    by_column = cross.reshape(left.n_series, right.n_series, *cross.shape[1:]).transpose(2, 0, 3, 1)
    return by_column.reshape(left.n_features * left.n_series, right.n_features * right.n_series)


def _members(group: Array) -> list[Array]:
    """The runs of each group."""
    order = np.argsort(group, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(group[order])) + 1)
