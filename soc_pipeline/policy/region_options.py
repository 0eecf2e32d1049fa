"""One region's options over one period, as arrays, and the two forms in which the lake keeps them.

`option_responses` holds each array whole, in one cell, since every policy reads all of it. The tables that
users query have a row for each unit and option.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from soc_pipeline.account.costs import stated_costs
from soc_pipeline.account.terms import Changes
from soc_pipeline.contracts.responses import PRACTICE_COST, Flows, Responses, against_baseline
from soc_pipeline.core.schema import FLAG, FLOAT
from soc_pipeline.policy import option_tables as tables
from soc_pipeline.policy.settings import Period

# Arrays of (units, options) by the name of their column. One that is zero throughout may be left out.
# Those of `tables.BY_CROP` have a first axis more, for the crops.
Values = dict[str, np.ndarray]
# Some of the rows of a table of options: what their keys hold beside the unit and option, and their values.
Block = tuple[Mapping[str, Any], Values]

GAIN = tables.GAIN_HA.name
GAIN_AFTER_UPTAKE = tables.UPTAKE_GAINS.name
OWN_COST = tables.CHANGE_PREFIX + PRACTICE_COST
SPLIT_BY_CROP = {column.name for column in tables.BY_CROP.values()}
LAYOUT_COLUMNS = [*tables.OPTION_RESPONSES.key, *(column.name for column in tables.LAYOUT)]


@dataclass(frozen=True)
class RegionOptions:
    """A row of `option_responses`. `contracts.responses.Responses` explains its units and options."""

    region: str
    horizon_years: int
    start_year: int
    climate: str
    simu_ids: np.ndarray
    scenarios: Sequence[str]
    practices: Sequence[str]
    baseline: np.ndarray
    available: np.ndarray
    crops: Sequence[str]
    values: Values  # with the gain after the period's own uptake, if it has one
    row: int = 0  # its position among the rows from which it was read

    @property
    def keys(self) -> dict[str, Any]:
        """The values that its rows have in the other tables of options."""
        return {"horizon_years": self.horizon_years, "start_year": self.start_year, "climate": self.climate}

    def with_stated_costs(
        self, practices_eur_ha_yr: Mapping[str, float], user_costs: pd.DataFrame | None
    ) -> "RegionOptions":
        """With the costs that the study states added to each practice's own."""
        stated = stated_costs(self.simu_ids, self.scenarios, self.practices, practices_eur_ha_yr, user_costs)
        if not stated.any():
            return self
        own_cost = self.values.get(OWN_COST, 0) + against_baseline(stated, self.baseline)
        return replace(self, values={**self.values, OWN_COST: own_cost})


def of_period(rows: pa.Table, period: Period) -> RegionOptions | None:
    """The period's options among one region's rows of `option_responses`, with as many values as were read.

    A period without a climate takes the mean over the climates, or else the only one. No practice starts
    before its region's first simulated year, so a period without a start takes the earliest.
    """
    keys = list(zip(*(rows[name].to_pylist() for name in tables.PERIOD_KEY), strict=True))
    climates = [climate for _, _, climate in keys]
    wanted = period.climate or (tables.MEAN_CLIMATE if len(set(climates)) > 1 else climates[0])
    matches = [
        (start, row)
        for row, (horizon, start, climate) in enumerate(keys)
        if (horizon, climate) == (period.horizon_years, wanted) and period.start_year in (None, start)
    ]
    if not matches:
        return None
    start_year, row = min(matches)
    cells = {name: column[row] for name, column in zip(rows.column_names, rows.columns, strict=True)}

    def numbers(name: str) -> np.ndarray:
        return cells[name].values.to_numpy(zero_copy_only=False)

    scenarios, practices, crops = (
        cells[name].values.to_pylist() for name in ("scenarios", "practices", "crops")
    )
    simu_ids = numbers("simu_ids")
    shape = (len(simu_ids), len(scenarios))
    values = {}
    for name in cells:
        if name not in LAYOUT_COLUMNS and len(flat := numbers(name)):
            layers = flat.reshape(-1, *shape)
            if name != GAIN_AFTER_UPTAKE:
                values[name] = layers if name in SPLIT_BY_CROP else layers[0]
            elif period.uptake_years > 1:
                values[name] = layers[period.uptake_years - 2]
    return RegionOptions(
        cells["region"].as_py(),
        period.horizon_years,
        start_year,
        wanted,
        simu_ids,
        scenarios,
        practices,
        numbers("baseline"),
        numbers("available").reshape(shape),
        crops,
        values,
        row,
    )


def array_rows(options: Sequence[RegionOptions]) -> pa.Table:
    """The rows of `option_responses`. Here, the gain after uptake has a first axis for 2, 3, ... years."""

    def lists(arrays: Sequence[np.ndarray]) -> pa.Array:
        ends = np.cumsum([0, *(array.size for array in arrays)], dtype=np.int32)
        return pa.ListArray.from_arrays(ends, np.concatenate([array.ravel() for array in arrays]))

    options = sorted(options, key=lambda each: tuple(each.keys.values()))
    columns = {}
    for name in LAYOUT_COLUMNS:
        cells = [getattr(each, name) for each in options]
        is_array = isinstance(cells[0], np.ndarray)
        columns[name] = lists(cells) if is_array else pa.array(cells, tables.OPTION_RESPONSES[name].type)
    for name in dict.fromkeys(name for each in options for name in each.values):
        arrays = [each.values.get(name, np.zeros(0)) for each in options]
        arrays = [array if array.any() else array[:0] for array in arrays]
        if any(array.size for array in arrays):
            columns[name] = lists(arrays).cast(pa.list_(FLAG if name in tables.FLAGS else FLOAT))
    return pa.table(columns)


def row_cells(options: Responses | RegionOptions) -> np.ndarray:
    """Where each available option lies in a flattened (units, options) array, in the order of table rows."""
    by_name = np.argsort(options.scenarios)
    unit, rank = np.nonzero(options.available[:, by_name])
    return unit * len(by_name) + by_name[rank]


def option_rows(options: Responses | RegionOptions, blocks: Sequence[Block]) -> pa.Table:
    """A row for each available option and each block. A value with a third axis becomes a list.

    Give the blocks in the order of their keys, so that the rows need no sorting.
    """
    cells = row_cells(options)
    unit, option = np.divmod(cells, len(options.scenarios))
    columns = {"simu_id": options.simu_ids[unit], "scenario": pa.array(options.scenarios).take(option)}

    def column(values: np.ndarray) -> pa.Array:
        chosen = values.reshape(-1, *values.shape[2:]).take(cells, axis=0)
        if chosen.ndim == 1:
            return pa.array(chosen)
        return pa.ListArray.from_arrays(np.arange(len(cells) + 1) * chosen.shape[1], chosen.ravel())

    rows = pa.concat_tables(
        pa.table(
            columns
            | {name: pa.repeat(key, len(cells)) for name, key in {"region": options.region, **keys}.items()}
            | {name: column(each) for name, each in values.items()}
        )
        for keys, values in blocks
    )
    if len(blocks) == 1:
        return rows
    return rows.combine_chunks().take(np.arange(len(rows)).reshape(len(blocks), -1).T.ravel())


def matching_rows(rows: pa.Table, keys: Mapping[str, Any]) -> np.ndarray:
    """The positions of the rows of one block of `option_rows`, by those keys that the table has."""
    # Blocks take turns row by row, so the first rows show them all.
    simu_ids = rows["simu_id"].to_numpy()
    first_unit = rows.slice(0, np.searchsorted(simu_ids, simu_ids[0], "right"))
    names = [name for name in keys if name in rows.column_names]
    found = list(zip(*(first_unit[name].to_pylist() for name in names), strict=True))
    blocks = list(dict.fromkeys(found))
    return np.arange(blocks.index(tuple(keys[name] for name in names)), len(rows), len(blocks))


def value_of(values: Values, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """One of the arrays, which is all zeros if it was left out."""
    if name in values:
        return values[name]
    return np.zeros(shape, bool if name in tables.FLAGS else float)


def changes(values: Values, shape: tuple[int, ...], crops: Sequence[str], years: float) -> Changes:
    """What each option changes, for the account."""
    amounts = {
        name.removeprefix(tables.CHANGE_PREFIX): array
        for name, array in values.items()
        if name.startswith(tables.CHANGE_PREFIX)
    }
    by_crop = {flow: values[each.name] for flow, each in tables.BY_CROP.items() if each.name in values}
    gains = {name: values[each.name] for name, each in tables.MATERIAL_GAINS.items() if each.name in values}
    return Changes(years, value_of(values, GAIN, shape), Flows(amounts, tuple(crops), by_crop), gains)
