"""Random paths of one region's soil carbon: the expected path, random weather, and the calibrated errors.

    path(year, unit) = mean(year, unit) + weather(year, cell of the unit) + sum of errors(year, unit)

Arrays have the years first. The first year only gives the stock at the start.
"""

from functools import cached_property

import numpy as np

from soc_pipeline.contracts.responses import CarbonPaths
from soc_pipeline.outlook.chance import Chance

JITTER = 1e-10  # added to a covariance's diagonal, as a share of it, since the matrix may be singular


class PathSampler:
    """Draws paths of single units and of totals. Draw d is the same possible world in each of them."""

    def __init__(self, paths: CarbonPaths, chance: Chance) -> None:
        self.paths, self.chance = paths, chance
        last_year = paths.years[-1] if len(paths.weather_years) else 0
        self.resampled_years = range(paths.random_weather_from, last_year + 1)

    @cached_property
    def source_years(self) -> np.ndarray:
        """(resampled years, draws): whose weather each year gets, as positions in `weather_years`."""
        return self.chance.source_years(self.resampled_years, self.paths.weather_years)

    def simu(self, position: int) -> np.ndarray:
        """(years, draws) in t C/ha, for the unit at this position."""
        units = np.full(self.chance.draws, position)
        return self._unit_paths(units, ("simu", int(self.paths.simu_ids[position])), signs=(1,))

    def hectares(self, area_ha: np.ndarray, rounds: int) -> np.ndarray:
        """(years, 2 x rounds x draws) in t C/ha: paths of single hectares, spread evenly over the area.

        Each comes with its mirror image, so that chance barely moves their median.
        """
        count = rounds * self.chance.draws
        units = np.searchsorted(np.cumsum(area_ha), (np.arange(count) + 0.5) / count * area_ha.sum())
        return self._unit_paths(units, ("hectares", self.paths.region), signs=(1, -1))

    def total(self, area_ha: np.ndarray) -> np.ndarray:
        """(years, draws) in t C: the sum over the units, with normal errors.

        Shared errors add up in full. The units' own errors sum to one normal series, whose covariance is
        the sum of theirs, so the cost does not grow with the number of units.
        """
        paths, only_cell = self.paths, np.zeros(self.chance.draws, int)
        cell_ha = np.bincount(paths.weather_cell, area_ha, paths.weather_impulse.shape[1])
        impulse = np.einsum("lcs,c->ls", paths.weather_impulse, cell_ha)[:, None]
        total = (paths.mean @ area_ha)[:, None] + self._weather(impulse, only_cell)
        own_covariance = np.zeros((len(paths.years), len(paths.years)))
        for error, shared in zip(paths.errors, self._shared_series, strict=True):
            sd_t_c = error.sd * area_ha
            total += np.sqrt(error.shared) * sd_t_c.sum(1, keepdims=True) * shared
            own_covariance += (1 - error.shared) * (sd_t_c @ sd_t_c.T) * (error.factor @ error.factor.T)
        own_covariance += np.diag(JITTER * own_covariance.diagonal() + np.finfo(np.float32).tiny)
        normals = self.chance.normals(total.shape, "total", paths.region)
        return np.maximum(total + np.linalg.cholesky(own_covariance) @ normals, paths.lowest)

    def _unit_paths(
        self, units: np.ndarray, purpose: tuple[int | str, ...], signs: tuple[int, ...]
    ) -> np.ndarray:
        """(years, signs x paths): path i is that of `units[i]`. The paths take the draws in turn."""
        paths, n_years = self.paths, len(self.paths.years)
        by_round = units.reshape(-1, self.chance.draws)
        errors = np.zeros((n_years, *by_round.shape))  # all errors together, in standard deviations
        for error, shared in zip(paths.errors, self._shared_series, strict=True):
            normals = np.sqrt(error.shared) * shared[:, None]
            if error.shared < 1:
                own = self.chance.normals((error.factor.shape[1], len(units)), error.name, *purpose)
                normals = normals + np.dot(np.sqrt(1 - error.shared) * error.factor, own).reshape(
                    errors.shape
                )
            part = (error.sd / np.maximum(self._sd, np.finfo(float).tiny)).take(by_round, 1)
            part *= normals
            errors += part
        scores, sd = errors.reshape(n_years, -1), self._sd.take(units, 1)
        centre = paths.mean.take(units, 1) + self._weather(paths.weather_impulse, paths.weather_cell[units])
        stocks = np.empty((n_years, len(signs), len(units)))
        for position, sign in enumerate(signs):
            # Normal errors are bent to the shape of held-out errors, so each year has calibrated quantiles.
            stocks[:, position] = centre + sd * _interpolated(sign * scores, *paths.error_shape)
        return np.maximum(stocks, paths.lowest, out=stocks).reshape(n_years, -1)

    def _weather(self, impulse: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """(years, paths): the sum of what is left of each resampled year's impulse, in each path's cell."""
        effect = np.zeros((len(self.paths.years), len(cells)))
        n_years, n_cells, n_sources = impulse.shape
        by_cell_and_source = impulse.reshape(n_years, n_cells * n_sources)
        first_of_cell = n_sources * cells.reshape(-1, self.chance.draws)
        for year in range(n_years):
            remaining = n_years - year
            chosen = (first_of_cell + self.source_years[year]).ravel()
            effect[-remaining:] += by_cell_and_source[:remaining].take(chosen, 1, mode="wrap")
        return effect

    @cached_property
    def _shared_series(self) -> list[np.ndarray]:
        """For each error, the standard normal series (years, draws) that the region's units share."""
        series = []
        for error in self.paths.errors:
            years = self.paths.years if error.factor.shape[1] > 1 else range(1)
            series.append(error.factor @ self.chance.shared(error.name, self.paths.region, years))
        return series

    @cached_property
    def _sd(self) -> np.ndarray:
        """(years, units): the standard deviation of all errors together."""
        return np.sqrt(sum((error.sd**2 for error in self.paths.errors), np.zeros(self.paths.mean.shape)))


def _interpolated(x: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`np.interp`, which is slow on random numbers. Counting the few knots below each one needs no search."""
    piece = np.zeros(x.shape, np.uint8)
    for knot in knots:
        piece += (x > knot).view(np.uint8)
    slopes = np.r_[0, np.diff(values) / np.diff(knots), 0]
    intercepts = np.r_[values[0], values - slopes[1:] * knots]
    piece = piece.astype(np.intp)
    return intercepts.take(piece) + slopes.take(piece) * x
