"""The tables in which users describe their own fields, management and weather, and get their answers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from soc_pipeline.contracts.responses import statistic_name
from soc_pipeline.contracts.simus import SIMUS
from soc_pipeline.contracts.weather import MONTH_KEY, WEATHER_MONTHLY
from soc_pipeline.core.errors import InputError, some
from soc_pipeline.core.schema import Table
from soc_pipeline.metamodel.bands import Outside, Prediction
from soc_pipeline.metamodel.cube import system_covariate
from soc_pipeline.metamodel.gaps import fill
from soc_pipeline.metamodel.sites import ModelSites, site_values
from soc_pipeline.metamodel.terms import Management, ManagementTerms
from soc_pipeline.metamodel.weather import NO_CELL, CellWeather, normal_climate


def field_sites(
    rows: pd.DataFrame,
    known: ModelSites,
    covariates: Sequence[str],
    scenarios: Sequence[str],
    n_kg_ha: np.ndarray,
    weather: CellWeather,
    normals: np.ndarray,
) -> ModelSites:
    """Each row as a SimU without runs, laid out like the `known` ones. Its stock is taken as exact.

    `n_kg_ha` is the mean rate of each scenario, and `normals` are those of the weather's cells.
    """
    if not len(rows):
        raise InputError("sites: the table has no rows.")
    _check_ranges(rows, SIMUS, "sites")
    cells = fill(_numbers(rows, "weather_cell"), NO_CELL).astype(np.int64)
    if len(unknown := np.setdiff1d(cells, weather.cells)):
        raise InputError(
            f"sites: weather_cell {some(unknown)} is not among the region's ({some(weather.cells[1:])}). "
            "Pass its months as `weather`."
        )
    start = _numbers(rows, "soc0_t_c_ha")
    if np.isnan(start).any():
        raise InputError(
            f"sites: every row needs soc0_t_c_ha, its stock at the start of {weather.first_year}."
        )
    values = {name: _numbers(rows, name) for name in covariates if not name.startswith("log(")}
    values |= _system_covariates(_labels(rows, "system"), covariates)
    for name, by_cell in normal_climate(weather.variables, normals).items():
        values[name] = by_cell[weather.rows(cells)]
    baseline = _positions(rows, "baseline", scenarios)
    if len(set(known.baseline)) > 1 and (baseline < 0).any():
        raise InputError(f"sites: give every row a baseline among {some(scenarios)}.")
    count = len(rows)
    return ModelSites(
        simu_ids=np.arange(count),
        weather_cells=cells,
        baseline=np.where(baseline >= 0, baseline, known.baseline[0]),
        values=site_values(covariates, values),
        start_t_c_ha=start,
        start_variance=np.zeros(count),
        offset_t_c_ha=np.zeros(count),
        n_kg_ha=np.tile(n_kg_ha, (count, 1)),
        run_years=np.zeros((count, len(scenarios)), int),
        own_response=np.zeros((count, *known.own_response.shape[1:])),
        own_trend=np.zeros((count, *known.own_trend.shape[1:])),
    )


def stated_management(
    rows: pd.DataFrame, sites: ModelSites, scenarios: Sequence[str], terms: ManagementTerms
) -> tuple[Management, np.ndarray]:
    """One management for each row, which is one of the sites; and whether the row states it.

    A row states a `scenario`, or else N and retention and perhaps a `practice`. Any other has its baseline.
    """
    named = _positions(rows, "scenario", scenarios)
    scenario = np.where(named >= 0, named, sites.baseline)
    n_kg_ha, retention_pct = _numbers(rows, "n_applied_kg_ha"), _numbers(rows, "residue_retention_pct")
    custom = (named < 0) & ~np.isnan(n_kg_ha + retention_pct)
    own = terms.custom(n_kg_ha[custom], retention_pct[custom], _labels(rows, "practice")[custom])
    columns = [
        sites.n_kg_ha[np.arange(len(rows)), scenario],
        terms.retention_pct[scenario],
        terms.practice[scenario],
        scenario,
    ]
    for column, values in zip(columns, vars(own).values(), strict=True):
        column[custom] = values
    return Management(*(column[:, None] for column in columns)), custom | (named >= 0)


def field_management(
    rows: pd.DataFrame, sites: ModelSites, scenarios: Sequence[str], terms: ManagementTerms
) -> Management:
    """The same, where every row must state its management."""
    management, stated = stated_management(rows, sites, scenarios, terms)
    if not stated.all():
        raise InputError(
            f"sites: row {rows.index[~stated][0]} needs either n_applied_kg_ha and residue_retention_pct, "
            f"or a scenario among {some(scenarios)}."
        )
    return management


def field_rows(
    index: pd.Index, years: Sequence[int], predictions: Mapping[str, Prediction], outside: Outside
) -> pd.DataFrame:
    """One row for each response, field and year, under the field's own label."""
    flags = {f"outside_{name}": getattr(outside, name) for name in ("soil", "weather", "management", "time")}
    pieces = []
    for response, found in predictions.items():
        values = {
            "mean": found.mean,
            **dict(zip(map(statistic_name, found.levels), found.quantiles, strict=True)),
        }
        values |= flags | {"extrapolated": outside.any}
        columns = {name: each.ravel() for name, each in values.items()}
        labels = {"year": np.tile(years, len(index)), "response": response}
        pieces.append(pd.DataFrame(labels | columns, index.repeat(len(years))))
    return pd.concat(pieces)


def with_months(known: CellWeather, table: pd.DataFrame) -> CellWeather:
    """The known weather, in which the table's months replace a cell's own. It may add cells and years."""
    if lacking := [name for name in (*MONTH_KEY, *known.variables) if name not in table]:
        raise InputError(f"weather: the columns {some(lacking)} are missing.")
    _check_ranges(table, WEATHER_MONTHLY, "weather")
    if table.duplicated(list(MONTH_KEY)).any():
        raise InputError("weather: a cell has the same month twice. Give one row for each, of one climate.")
    given = CellWeather.of(table, known.variables, known.first_year)
    if given.variables != known.variables:
        raise InputError(f"weather: give values of {some(known.variables)} from {known.first_year} on.")
    both = replace(known, cells=np.union1d(known.cells, given.cells))
    n_years = max(known.monthly.shape[1], given.monthly.shape[1])
    return replace(both, monthly=fill(given.like(both, n_years), known.like(both, n_years)))


def _positions(rows: pd.DataFrame, column: str, scenarios: Sequence[str]) -> np.ndarray:
    """The position of the scenario that each row names in this column, and -1 where it names none."""
    labels = _labels(rows, column)
    positions = pd.Index(scenarios).get_indexer(labels)
    if len(wrong := np.flatnonzero((positions < 0) & (labels != ""))):
        raise InputError(
            f"sites: {column} holds {labels[wrong[0]]!r} in row {rows.index[wrong[0]]}, which is no scenario "
            f"of the region. Leave it empty, or choose among {some(scenarios, 30)}."
        )
    return positions


def _system_covariates(systems: np.ndarray, covariates: Sequence[str]) -> dict[str, np.ndarray]:
    """1 for a row's own cropping system and 0 for the others; missing if the row names none."""
    own = np.array([system_covariate(name) for name in systems])
    known = [name for name in covariates if name.startswith(system_covariate("")[:-1])]
    if known and len(unknown := np.setdiff1d(own[systems != ""], known)):
        raise InputError(f"sites: the region has no {unknown[0]}. It has {some(known, 30)}.")
    return {name: np.where(systems == "", np.nan, own == name) for name in known}


def _numbers(rows: pd.DataFrame, name: str) -> np.ndarray:
    return rows[name].to_numpy(float, na_value=np.nan) if name in rows else np.full(len(rows), np.nan)


def _labels(rows: pd.DataFrame, name: str) -> np.ndarray:
    return rows[name].astype(object).fillna("").to_numpy() if name in rows else np.full(len(rows), "", object)


def _check_ranges(rows: pd.DataFrame, table: Table, label: str) -> None:
    for column in table.columns:
        if column.range:
            values, (low, high) = _numbers(rows, column.name), column.range
            if len(wrong := values[(values < low) | (values > high)]):
                possible = f"{low:g} to {high:g} {column.unit}".rstrip()
                raise InputError(
                    f"{label}: {column.name} holds {wrong[0]:.7g}, outside the possible {possible}."
                )
