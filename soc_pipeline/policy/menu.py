"""The options of all regions as (units, options) matrices, in which option 0 is each unit's baseline."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from soc_pipeline.account.factors import Land
from soc_pipeline.account.gain_error import GainParts
from soc_pipeline.account.terms import Changes
from soc_pipeline.allocation.problem import flat_cells, pick
from soc_pipeline.core.schema import Table
from soc_pipeline.evidence.errors import tillage_growth
from soc_pipeline.policy import option_tables as tables
from soc_pipeline.policy.region_options import (
    GAIN,
    GAIN_AFTER_UPTAKE,
    LAYOUT_COLUMNS,
    SPLIT_BY_CROP,
    RegionOptions,
    Values,
    changes,
    matching_rows,
    of_period,
    row_cells,
    value_of,
)
from soc_pipeline.policy.settings import Period

# The built-in `map`, or that of a pool of threads. A task of that pool must not use it, or all could wait.
Mapper = Callable[..., Iterator]

CELLS_AT_ONCE = 60_000  # of a matrix: few enough that the account's arrays stay in the processor's cache
FEW_UNITS = 1_000  # for so few, opening the regions' files costs more than keeping what is in them


class OptionReader(Protocol):
    def __call__(
        self, table: Table, region: str, columns: Sequence[str] | None = None, row: int | None = None
    ) -> pa.Table:
        """A table's rows for one region, if it has any. They include these `columns` and this `row`."""


@dataclass(frozen=True)
class Menu:
    """Get one from `load_menu`. An option that a unit does not have holds the values of its baseline."""

    scenarios: Sequence[str]  # of options 1, 2, ...
    units: pd.DataFrame  # their rows of `simus`, region after region, with the cropland as `area_ha`
    area_ha: np.ndarray
    land: Land
    available: np.ndarray  # (units, options)
    baseline: np.ndarray  # (units,): the option, other than 0, that is the unit's baseline
    crops: Sequence[str]
    values: Values  # from `option_responses`
    period: Period  # with the name of its climate
    climates: Sequence[str]  # all that the study has
    years: float  # for how long a changed hectare follows its new practice, on average
    # Where the values come from: each region without its own, and the units that it has in the menu.
    regions: Sequence[tuple[RegionOptions, slice]]
    source: np.ndarray  # (units, options): a position in the region's flattened arrays
    read: OptionReader

    def per_ha(self, name: str, choice: np.ndarray | None = None) -> np.ndarray:
        """A column for every option, or for each unit's chosen one."""
        values = value_of(self.values, name, self.source.shape)
        return values if choice is None else pick(values, choice)

    def total(self, name: str, choice: np.ndarray | None = None) -> np.ndarray:
        return self.per_ha(name, choice) * (self.area_ha[:, None] if choice is None else self.area_ha)

    def names(self, choice: np.ndarray) -> pd.Index:
        return pd.Index(["", *self.scenarios]).take(np.where(choice == 0, self.baseline, choice))

    def changes(self) -> Changes:
        return changes(self.values, self.source.shape, self.crops, self.years)

    def gain_parts(self) -> GainParts:
        columns = {name: column.name for name, column in tables.GAIN_PARTS.items()}
        present = {name: self.values[column] for name, column in columns.items() if column in self.values}
        return {"gain": self.per_ha(GAIN), **present}

    def only(self, choice: np.ndarray) -> "Menu":
        """With the chosen option as each unit's one and only, which is how the account takes a plan."""
        cells = flat_cells(self.source, choice)[:, None]
        values = {
            name: array.reshape(*array.shape[:-2], -1).take(cells, axis=-1)
            for name, array in self.values.items()
        }
        return replace(self, values=values, source=self.source.take(cells))

    def pieces(self) -> Iterator[tuple[slice, "Menu"]]:
        """The values of a few units at a time, each with the slice of units that they belong to."""
        size = max(1, CELLS_AT_ONCE // self.source.shape[1])
        for units in (slice(first, first + size) for first in range(0, len(self.source), size)):
            values = {name: array[..., units, :] for name, array in self.values.items()}
            yield units, replace(self, values=values, source=self.source[units])

    def under(self, climates: Sequence[str]) -> list["Menu"]:
        """The same options under each of these climates. They are unknown in a region that lacks one."""
        menus = [replace(self, values={}, period=replace(self.period, climate=name)) for name in climates]
        for region, units in self.regions if climates else ():
            rows = self.read(tables.OPTION_RESPONSES, region.region)
            for menu in menus:
                unknown = replace(region, values={GAIN: np.full(region.available.shape, np.nan)})
                _fill(menu, of_period(rows, menu.period) or unknown, units)
        return menus

    def quantiles(self, confidence: float, map_each: Mapper) -> "Menu":
        """With the values of `option_quantiles` for this confidence in place of its own."""
        menu = replace(self, values={})

        def load(region: RegionOptions, units: slice) -> None:
            rows = self.read(tables.OPTION_QUANTILES, region.region)
            own, cells = matching_rows(rows, region.keys | {"confidence": confidence}), row_cells(region)
            values = {}
            for column in tables.QUANTILE_VALUES:
                values[column.name] = np.zeros(region.available.shape)
                values[column.name].put(cells, rows[column.name].to_numpy()[own])
            _fill(menu, replace(region, values=values), units)

        list(map_each(load, *zip(*self.regions, strict=True)))
        return menu

    def gain_paths(self, choice: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each region that a plan changes: the units that change, and their gains as (units, years)."""
        chosen, columns = pick(self.source, choice), ["simu_id", "start_year", "climate", GAIN]
        for region, units in self.regions:
            if len(changed := units.start + np.flatnonzero(choice[units])):
                rows = self.read(tables.OPTION_PATHS, region.region, columns)
                row_of_cell = np.zeros(region.available.size, int)
                row_of_cell[row_cells(region)] = matching_rows(rows, region.keys)
                paths = rows[GAIN].combine_chunks()
                first_years = paths.offsets.to_numpy()[row_of_cell[chosen[changed]], None]
                years = first_years + np.arange(region.horizon_years)
                yield changed, paths.values.to_numpy(zero_copy_only=False).take(years)


def load_menu(
    read: OptionReader,
    simus: pd.DataFrame,
    period: Period,
    practices_eur_ha_yr: Mapping[str, float],
    user_costs: pd.DataFrame | None,
    map_each: Mapper,
) -> Menu:
    """The menu of those `simus` whose regions have rows in `option_responses`, with the study's costs."""
    if len(simus) <= FEW_UNITS:
        read = _reading_once(read)
    codes = sorted(simus.region.dropna().unique())
    layouts = map_each(lambda code: read(tables.OPTION_RESPONSES, code, LAYOUT_COLUMNS), codes)
    menu = _without_values(read, simus, period, [rows for rows in layouts if rows])
    costs = {} if user_costs is None else dict(list(user_costs.groupby("region")))

    def load(region: RegionOptions, units: slice) -> None:
        options = of_period(read(tables.OPTION_RESPONSES, region.region, row=region.row), period)
        assert options
        _fill(menu, options.with_stated_costs(practices_eur_ha_yr, costs.get(region.region)), units)

    list(map_each(load, *zip(*menu.regions, strict=True)))
    in_one_order = dict(sorted(menu.values.items()))  # whichever thread came first
    return replace(menu, values=in_one_order)


def _reading_once(read: OptionReader) -> OptionReader:
    """A reader that keeps each region's `option_responses`, which a policy asks for three times."""

    @cache
    def kept(region: str) -> pa.Table:
        rows = read(tables.OPTION_RESPONSES, region)
        # A copy, since the buffers that Parquet is decoded into are many times as large as a small region.
        batches = [pa.ipc.read_record_batch(each.serialize(), rows.schema) for each in rows.to_batches()]
        return pa.Table.from_batches(batches, rows.schema)

    def read_once(
        table: Table, region: str, columns: Sequence[str] | None = None, row: int | None = None
    ) -> pa.Table:
        if table is not tables.OPTION_RESPONSES:
            return read(table, region, columns)
        return kept(region).select(columns) if columns else kept(region)

    return read_once


def _without_values(
    read: OptionReader, simus: pd.DataFrame, period: Period, layouts: Sequence[pa.Table]
) -> Menu:
    """A menu that has a place for each unit and option of these regions' rows of `option_responses`."""
    regions = [region for rows in layouts if (region := of_period(rows, period))]
    climates = _union(rows["climate"].to_pylist() for rows in layouts)
    named = [name for name in climates if name != tables.MEAN_CLIMATE]
    offered = (np.compress(region.available.any(0), region.scenarios).tolist() for region in regions)
    scenarios = sorted(_union(offered))
    column_of = {name: column for column, name in enumerate(scenarios, 1)}
    ends = np.cumsum([0, *(len(region.simu_ids) for region in regions)])
    slices = [slice(first, end) for first, end in pairwise(ends)]
    shape = (ends[-1], 1 + len(scenarios))
    available, source, baseline = np.zeros(shape, bool), np.empty(shape, np.intp), np.empty(shape[0], int)
    for region, units in zip(regions, slices, strict=True):
        # A scenario that no unit anywhere has room for gets no column. It only repeats the baseline in 0.
        columns = np.array([column_of.get(name, 0) for name in region.scenarios])
        cells = np.arange(region.available.size).reshape(region.available.shape)
        usual = pick(cells, region.baseline)[:, None]
        source[units] = usual
        source[units, columns] = np.where(region.available, cells, usual)
        available[units, columns] = region.available
        baseline[units] = columns[region.baseline]
    available[:, 0] = True

    simu_ids = np.concatenate([region.simu_ids for region in regions])
    found = simus.take(pd.Index(simus.simu_id).get_indexer(simu_ids)).reset_index(drop=True)
    climate = period.climate or (tables.MEAN_CLIMATE if len(named) > 1 else named[0])
    return Menu(
        scenarios=scenarios,
        units=found.assign(area_ha=found.cropland_ha),
        area_ha=found.cropland_ha.to_numpy(),
        land=Land.of(found),
        available=available,
        baseline=baseline,
        crops=sorted(_union(region.crops for region in regions)),
        values={},
        period=replace(period, climate=climate),
        climates=named,
        years=period.horizon_years,
        regions=list(zip(regions, slices, strict=True)),
        source=source,
        read=read,
    )


def _union(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))


def _fill(menu: Menu, options: RegionOptions, units: slice) -> None:
    """Copy one region's values into the menu's matrices, which are made when they are first needed."""
    source, crops = menu.source[units], [menu.crops.index(crop) for crop in options.crops]
    for name, array in options.values.items():
        if name not in menu.values:  # another thread may be making it too, so only the first is kept
            crop_axis = [len(menu.crops)] if name in SPLIT_BY_CROP else []
            menu.values.setdefault(name, np.zeros((*crop_axis, *menu.source.shape), array.dtype))
        layers = [(array, menu.values[name])]
        if name in SPLIT_BY_CROP:
            layers = [(own, menu.values[name][crop]) for own, crop in zip(array, crops, strict=True)]
        for own, matrix in layers:
            own.take(source, out=matrix[units], mode="clip")  # the default mode copies twice


def progress(gain: np.ndarray, final_gain: np.ndarray, share_of_years: np.ndarray | float) -> np.ndarray:
    """How far the parts and errors of a gain have come, when the gain itself has come this far.

    They follow the gain. Where its parts nearly cancel, its ratio says little, so the result is held between
    steady growth and completion: a judgement.
    """
    return np.clip(gain / np.where(final_gain == 0, 1, final_gain), share_of_years, 1)


def with_uptake(menu: Menu) -> Menu:
    """From a menu at full adoption, that with its period's uptake: gains, stocks, years, parts and errors."""
    if menu.period.uptake_years == 1:
        return menu
    gains = menu.per_ha(GAIN_AFTER_UPTAKE)
    ages = menu.period.horizon_years - np.arange(menu.period.uptake_years)
    share = progress(gains, menu.per_ha(GAIN), ages.mean() / ages[0])
    following = [column.name for column in (*tables.GAIN_PARTS.values(), *tables.MATERIAL_GAINS.values())]
    values = menu.values | {name: share * menu.values[name] for name in following if name in menu.values}
    if (tilled := tables.GAIN_PARTS["tilled"].name) in values:
        values[tilled] = menu.values[tilled] * tillage_growth(ages).mean() / tillage_growth(ages[0])
    values |= {GAIN: gains, "soc_t_c_ha": menu.per_ha("soc_t_c_ha") + gains - menu.per_ha(GAIN)}
    return replace(menu, values=values, years=float(ages.mean()))
