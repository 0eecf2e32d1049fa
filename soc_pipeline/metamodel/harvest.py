"""Fertiliser, grain, straw and other flows: the simulator's own means where it ran, and a model elsewhere."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array

from soc_pipeline.contracts import responses as flow
from soc_pipeline.contracts.responses import THROUGHOUT, Conditions, Flows
from soc_pipeline.metamodel.gaps import fill, mean_known, where_known
from soc_pipeline.metamodel.layer import fit_layer
from soc_pipeline.metamodel.model import RegionModel
from soc_pipeline.metamodel.pools import reference_runs
from soc_pipeline.metamodel.runs import Runs, text_codes

N_APPLIED, GRAIN, STRAW = "n_applied_kg_ha", "yield_t_dm_ha", "residue_removed_t_dm_ha"  # of the hypercube
OPTIONAL = (flow.ORGANIC_N, flow.AMENDMENT_C, flow.ERODED_C)  # these flows have the names of their columns
COLUMNS = (N_APPLIED, GRAIN, STRAW, *OPTIONAL, "crop")
FOLLOWS_WEATHER = (GRAIN, STRAW, flow.ERODED_C)  # the others follow the practice's own schedule
MAX_TELLING_RETENTION_PCT = 95  # above it, too little is baled to tell how much straw grew; a judgement
NEARLY_NO_WEIGHT = 1e-15  # of other years, so that a period without any harvest takes the run's mean


class RegionFlows:
    """The flows of every SimU and scenario of a region, for any period, timing and climate."""

    def __init__(self, model: RegionModel, hypercube: pa.Table, harvests: pa.Table | None = None) -> None:
        self._model, self._harvests = model, harvests
        self._years = range(model.first_year, model.last_simulated_year + 1)
        self.runs = Runs(hypercube, model.simu_ids, model.scenarios, self._years)
        self._reference = self.runs.named(THROUGHOUT, model.climates.of_runs)
        self._columns = [
            N_APPLIED,
            GRAIN,
            STRAW,
            *(name for name in OPTIONAL if name in hypercube.column_names),
        ]
        # A column's yearly values with 0 in the gaps, and 1 where each is known; None if all are.
        self._yearly_cache: dict[tuple[str, Conditions], tuple[np.ndarray, np.ndarray | None]] = {}
        self._rows_cache: dict[Conditions, np.ndarray] = {}

    def mean(self, first_year: int, last_year: int, conditions: Conditions = THROUGHOUT) -> Flows:
        """Means over these years, skipping missing harvests. In other years an option is the baseline."""
        model = self._model
        if not model.first_year <= first_year <= last_year:
            raise ValueError(
                f"Give a period that starts in {model.first_year} or later, and ends no earlier."
            )
        years = np.arange(first_year, last_year + 1)
        start_year = max(conditions.start_year or model.first_year, model.first_year)
        followed = (years >= start_year) & (years < (conditions.stop_year or np.inf))
        amounts: dict[str, np.ndarray] = {}
        for chosen, its_start in ((followed, start_year), (~followed, model.first_year)):
            if chosen.any():
                for name, values in self._amounts(years[chosen], its_start, conditions.climate).items():
                    values = (
                        values if chosen is followed else self._at_baseline(values).repeat(values.shape[1], 1)
                    )
                    amounts[name] = amounts.get(name, 0) + chosen.mean() * values
        of_grain, of_straw = (self._crop_shares(name, years) for name in (GRAIN, STRAW))
        shares = {flow.GRAIN: of_grain, flow.STRAW_REMOVED: of_straw, flow.STRAW_RETAINED: of_straw}
        by_crop = {name: amounts[name] * share for name, share in shares.items()}
        return Flows(amounts, self._crops, by_crop)

    def _amounts(self, years: np.ndarray, start_year: int, climate: str | None) -> dict[str, np.ndarray]:
        """Each flow in years in which the options are followed, modelled where a SimU has no run."""
        model = self._model
        climates = (
            model.climates.names
            if climate is None
            else (model.climates.names[model.climates.position(climate)],)
        )
        means = {
            name: np.mean([self._run_means(name, years, start_year, each) for each in climates], 0)
            for name in self._columns
        }
        n_kg_ha = fill(fill(means[N_APPLIED], mean_known(means[N_APPLIED], 0)), model.sites.n_kg_ha)
        nothing = np.zeros(n_kg_ha.shape)
        amounts = dict.fromkeys(OPTIONAL, nothing)
        for name in set(OPTIONAL) & set(means):
            elsewhere = self._modelled(means[name]) if name in FOLLOWS_WEATHER else mean_known(means[name], 0)
            amounts[name] = fill(fill(means[name], elsewhere), 0)

        # The straw that grew is smooth in retention, and tells what is removed and retained at any rate.
        grain, removed, retention = means[GRAIN], means[STRAW], model.management_terms.retention_pct
        grown = removed / np.where(retention <= MAX_TELLING_RETENTION_PCT, 1 - retention / 100, np.nan)
        per_grain = mean_known(grown, 1) / np.maximum(mean_known(where_known(grain, grown), 1), 1e-6)
        grown = self._modelled(fill(grown, grain * fill(per_grain, mean_known(per_grain))[:, None]))
        if np.isnan(removed := fill(removed, grown * (1 - retention / 100))).any():
            removed = fill(removed, self._modelled(means[STRAW]))
        return amounts | {
            flow.MINERAL_N: n_kg_ha - amounts[flow.ORGANIC_N],
            flow.GRAIN: self._modelled(grain),
            flow.STRAW_REMOVED: removed,
            flow.STRAW_RETAINED: np.maximum(grown - removed, 0),
        }

    def _run_means(self, name: str, years: np.ndarray, start_year: int, climate: str) -> np.ndarray:
        """(SimUs, scenarios): one column's mean, for options that start in this year; NaN without a run.

        It is the mean of the constant runs at the same age. Where late runs were made, it is multiplied by
        the ratio of their mean to that estimate, in proportion to the delay up to theirs.
        """
        means, first_year = self._shifted(name, years, start_year, climate), self._model.first_year
        late = [each for each in self.runs.groups if each.start_year]
        late.sort(
            key=lambda each: (abs((each.start_year or 0) - start_year), each.climate not in (climate, None))
        )
        change = np.full(means.shape, np.nan)
        for each in late if start_year > first_year else ():
            its_start = each.start_year or first_year
            its_years = np.minimum(years - start_year + its_start, (each.stop_year or self._years.stop) - 1)
            estimate = self._shifted(name, its_years, its_start, each.climate or climate)
            share = min((start_year - first_year) / (its_start - first_year), 1)
            change = fill(change, share * (_ratio(self._period_mean(name, each, its_years), estimate) - 1))
        return means * (1 + fill(change, 0))

    def _shifted(self, name: str, years: np.ndarray, start_year: int, climate: str) -> np.ndarray:
        """The constant runs at the options' age, scaled to the harvests of these years and this climate."""
        means = self._period_mean(name, self._reference, years - start_year + self._model.first_year)
        if name not in FOLLOWS_WEATHER:
            return means
        in_these_years = self._period_mean(name, self._reference, years)
        if start_year > self._model.first_year:
            means = means * fill(_ratio(self._at_baseline(in_these_years), self._at_baseline(means)), 1)
        if (other := self.runs.named(THROUGHOUT, climate)) != self._reference and other in self.runs.groups:
            ratio = _ratio(self._period_mean(name, other, years), in_these_years)
            means = means * fill(fill(ratio, self._at_baseline(ratio)), 1)
        return means

    def _period_mean(self, name: str, group: Conditions, years: np.ndarray) -> np.ndarray:
        """(SimUs, scenarios): the mean of a column's known values in these years; NaN without a run."""
        if (name, group) not in self._yearly_cache:
            values = self._yearly(name, group)
            if (missing := np.isnan(values)).any():
                values = _completed(values, self._has_row(group))
                missing = np.isnan(values)
                values = fill(values, 0)
            self._yearly_cache[name, group] = values, 1.0 - missing if missing.any() else None
        (values, known), weights = self._yearly_cache[name, group], self._weights(years)
        with np.errstate(invalid="ignore"):
            return values @ weights / (weights.sum() if known is None else known @ weights)

    def _yearly(self, column: str | np.ndarray, group: Conditions) -> np.ndarray:
        if group == self._reference:
            return self.runs.by_age(column, group.climate)
        return self.runs.of(column, group)

    def _has_row(self, group: Conditions) -> np.ndarray:
        if group not in self._rows_cache:
            self._rows_cache[group] = ~np.isnan(self._yearly(np.ones(len(self.runs.rows)), group))
        return self._rows_cache[group]

    def _weights(self, years: np.ndarray) -> np.ndarray:
        """The weight of each simulated year. A year past the runs counts as the mean of their last 20."""
        n_years = len(self._years)
        weights = 1.0 * np.bincount(years[years < self._years.stop] - self._years.start, minlength=n_years)
        recent = weights[-self._model.climates.held_years :]
        recent += (len(years) - weights.sum()) / len(recent)
        return weights + NEARLY_NO_WEIGHT

    def _at_baseline(self, values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, self._model.baseline[:, None], 1)

    def _modelled(self, means: np.ndarray) -> np.ndarray:
        """Run means (SimUs, scenarios) as they are, and elsewhere level(site) + response(site, management).

        Both are layers of the same form as SOC's, without time.
        """
        if not np.isnan(means).any() or np.isnan(means).all():
            return means
        model, timeless, no_ridge = self._model, np.ones((1, 1)), np.zeros(1)
        scores, management = model.site_scores, model.management_terms.values(model.management())
        reference = reference_runs(~np.isnan(means), model.baseline)
        contrast = means - means[reference][:, None]
        contrast[reference] = np.nan
        change = management - management[reference][:, None]
        response, own_response = fit_layer(scores, change, timeless, contrast[..., None], no_ridge)
        managed = (management @ (response.at(scores) + own_response))[..., 0]
        level = mean_known(means - managed, 1)
        of_site, _ = fit_layer(scores, np.ones((len(means), 1, 1)), timeless, level[:, None, None], no_ridge)
        return fill(means, np.maximum(fill(level, of_site.at(scores)[:, 0, 0])[:, None] + managed, 0))

    @cached_property
    def _by_crop(self) -> tuple[list[str], Mapping[str, coo_array]]:
        """The crops' names as the rows have them, and `Runs.sums_by` them of grain and straw."""
        runs = self.runs
        if self._harvests is not None and len(self._harvests):
            runs = Runs(self._harvests, self._model.simu_ids, self._model.scenarios, self._years)
        if "crop" not in runs.rows.column_names:
            return [""], {}
        names, name_of_row = text_codes(runs.rows["crop"])
        sums = {name: runs.sums_by(name, name_of_row, len(names), self._reference) for name in (GRAIN, STRAW)}
        return names, sums

    @property
    def _crops(self) -> tuple[str, ...]:
        return tuple(sorted(set(self._by_crop[0])))

    def _crop_shares(self, name: str, years: np.ndarray) -> np.ndarray:
        """(crops, SimUs, scenarios): each crop's share in the run; or else in its SimU, or in the region."""
        crops, (names, yearly) = self._crops, self._by_crop
        shares = np.full((len(crops), 1, 1), 1 / len(crops))
        if len(crops) > 1:
            by_name = (yearly[name] @ self._weights(years)).reshape(len(names), *self.runs.shape[:2])
            totals = np.array([by_name[np.array(names) == crop].sum(0) for crop in crops])
            with np.errstate(invalid="ignore"):
                for sums in (totals.sum((1, 2), keepdims=True), totals.sum(2, keepdims=True), totals):
                    shares = fill(sums / sums.sum(0), shares)
        return shares


def _ratio(found: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """(SimUs, scenarios): one over the other; without both, the ratio of the scenario's means over SimUs."""
    estimate = np.where(estimate > 0, estimate, np.nan)
    regional = mean_known(where_known(found, estimate), 0) / mean_known(where_known(estimate, found), 0)
    return fill(found / estimate, regional)


def _completed(values: np.ndarray, has_row: np.ndarray) -> np.ndarray:
    """A run cut short goes on at its usual distance from the others, so that runs compare the same years."""
    short = has_row.any(2, keepdims=True) & ~has_row.all(2, keepdims=True)
    if not short.any():
        return values
    level = mean_known(values, 2)[..., None]
    whole = np.where(short, np.nan, values - level)
    # The SimU's whole runs know its rotation and weather; other SimUs know the region's.
    pattern = fill(mean_known(whole, 1), np.nan_to_num(mean_known(values - level, (0, 1))))[:, None]
    return np.where(has_row, values, np.maximum(mean_known(values - pattern, 2)[..., None] + pattern, 0))
