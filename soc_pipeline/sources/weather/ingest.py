"""Users' weather files as the tables `weather_monthly` and `weather_cells`."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd

from soc_pipeline.contracts.weather import (
    HISTORICAL,
    MONTH_KEY,
    WEATHER_CELLS,
    WEATHER_MONTHLY,
    variables_among,
)
from soc_pipeline.core.errors import InputError, InStudy, Problems, some
from soc_pipeline.core.notes import Notes
from soc_pipeline.sources.readers.delimited import alike_runs
from soc_pipeline.sources.readers.paths import NETCDF, format_of
from soc_pipeline.sources.readers.request import places
from soc_pipeline.sources.weather import grid, months
from soc_pipeline.sources.weather.checks import (
    ClimateMonths,
    check_climates,
    check_lost_variables,
    check_units,
    no_whole_month,
)
from soc_pipeline.sources.weather.months import Tallies
from soc_pipeline.sources.weather.records import N_MONTHS, WeatherFile, split_key
from soc_pipeline.sources.weather.settings import Weather, WeatherNeeds
from soc_pipeline.sources.weather.tables import COLUMNS, WeatherTable, read_grid_table
from soc_pipeline.sources.weather.variables import KNOWN_VARIABLES

Runs = Sequence[Sequence[Path]]  # the files, in groups that are read as one


@dataclass(frozen=True)
class WeatherRows:
    monthly: pd.DataFrame
    cells: pd.DataFrame
    notes: Notes
    headers: dict[str, str]  # the files' names for ours


def read_weather(
    paths: Sequence[Path],
    weather: Weather,
    grid_tables: Sequence[Path] = (),
    threads: int = 1,
    land: np.ndarray | None = None,
    needs: WeatherNeeds | None = None,
) -> WeatherRows:
    """The files' weather by cell and month.

    `grid_tables` are the files of `weather.cells`. `land` limits NetCDF files to the cells that serve it:
    it holds points and polygons in the equal-area projection.
    """
    runs, needs = alike_runs(paths), needs or WeatherNeeds()
    if len(runs) < len(paths):
        with suppress(InputError):  # the file that is at fault will say so below
            return _read_runs(runs, weather, grid_tables, threads, land, needs)
    return _read_runs([[path] for path in paths], weather, grid_tables, threads, land, needs)


def _read_runs(
    runs: Runs,
    weather: Weather,
    grid_tables: Sequence[Path],
    threads: int,
    land: np.ndarray | None,
    needs: WeatherNeeds,
) -> WeatherRows:
    problems, wrong_units, notes, listed = Problems(), Problems(), Notes(), []
    if weather.cells:
        with problems.gather():
            listed.append(read_grid_table(grid_tables, weather.cells))
    tallies = _read_files(runs, weather, threads, land, problems)
    with wrong_units.gather():
        check_units(tallies)
    with problems.gather():
        cells = _cells(tallies, listed, weather)
    climates = []
    for climate in sorted({climate for parts in tallies.values() for climate in parts}):
        with problems.gather():
            climates.append(_climate_months(tallies, climate, notes))
    problems.refuse()
    wrong_units.refuse()  # last: days taken for months, or the reverse, also look like a wrong unit
    check_lost_variables(climates, needs, notes)

    monthly = _stacked(climates)
    if lacking := [name for name in ("tmean_c", "prcp_mm") if monthly[name].isna().all()]:
        advice = "If the files do, name it in [weather] columns."
        notes.add("warning", f"The weather has no {' and no '.join(lacking)}. {advice}")
    if any(file.normals for file in tallies):
        centre = f"{weather.year} (weather.year)"
        notes.add("assumption", f"Weather without years is taken as normals centred on {centre}.")
    placed_by = next(iter(tallies)).placed_by
    if placed_by == "regions" or (placed_by == "coordinates" and weather.grid != "cgms25"):
        # Provisional numbers give way to 1, 2, 3 and so on.
        monthly["weather_cell"] = pd.Index(cells["weather_cell"]).get_indexer(monthly["weather_cell"]) + 1
        cells["weather_cell"] = np.arange(len(cells)) + 1
    if placed_by == "regions":
        monthly = monthly.sort_values(list(MONTH_KEY), kind="stable", ignore_index=True)
    headers = {name: header for file in tallies for name, header in file.headers.items()}
    return WeatherRows(monthly, cells, notes, headers)


def _stacked(climates: Sequence[ClimateMonths]) -> pd.DataFrame:
    """The rows of all climates, with the columns of `weather_monthly`. A history alone needs no `climate`."""
    rows = climates[0].rows
    if [each.climate for each in climates] != [HISTORICAL]:
        rows = pd.concat([each.rows.assign(climate=each.climate) for each in climates], ignore_index=True)
        check_climates(climates, rows)
    nothing = np.broadcast_to(np.nan, len(rows))  # takes no memory
    names = [column.name for column in WEATHER_MONTHLY.columns if column.name in rows or not column.optional]
    return pd.DataFrame({name: rows.get(name, nothing) for name in names}, copy=False)


def _read_files(
    runs: Runs, weather: Weather, threads: int, land: np.ndarray | None, problems: Problems
) -> Tallies:
    """The months of every file that has any. Refuses, with earlier `problems`, if a file has a fault."""
    if unknown := [name for name in weather.columns if name not in COLUMNS]:
        raise InputError(
            InStudy(f"weather.columns: '{unknown[0]}' is not one of our names: {some(COLUMNS, 30)}.")
        )
    paths = [run[0] for run in runs]
    grids = {path for path in paths if format_of(path) == NETCDF}

    def read(run: Sequence[Path]) -> tuple[WeatherFile, dict[str, months.MonthlySums]]:
        if len(run) == 1 and run[0] in grids:
            from soc_pipeline.sources.weather.netcdf import WeatherGrid  # xarray is slow to import

            return (file := WeatherGrid(run[0], weather, land)), months.tally(file.records())
        table = WeatherTable(run, weather)
        parts = months.tally(table.records(max(1, threads // len(paths))))
        if not table.monthly and all(map(_has_one_date_a_month, parts.values())):
            table = WeatherTable(run, weather.model_copy(update={"period": "month"}))
            parts = months.tally(table.records())
        return table, parts

    tallies: Tallies = {}
    with ThreadPoolExecutor(1 if grids else threads) as pool:  # the NetCDF library is not safe in threads
        for future in [pool.submit(read, run) for run in runs]:
            with problems.gather():
                tallies.update([future.result()])
    problems.refuse()
    for name in weather.columns:
        stated = weather.stated(name).name
        headers = [file.headers[name] for file in tallies if name in file.headers]
        if not (places(headers, stated) if stated else headers):
            problems.add(
                f"{paths[0]}: neither it nor any other weather file has a column '{stated or name}'. "
                f"Correct columns.{name} in [weather]."
            )
    # On the 25 km grid, coordinates give the cell's number.
    kinds = {file.placed_by: file for file in tallies}
    if len(kinds) > 1 and ("regions" in kinds or weather.grid != "cgms25"):
        one, other = sorted(kinds)[:2]
        problems.add(f"{kinds[other].path}: has no {one}, but {kinds[one].path} does. Add them.")
    if not any(tallies.values()):
        problems.add(
            f"{some(paths, 3)}: has no values"
            + (" within weather.max_distance_km of the study's land" if land is not None else "")
            + ". Name files that cover it."
        )
    problems.refuse()
    return {file: parts for file, parts in tallies.items() if parts}


def _has_one_date_a_month(part: months.MonthlySums) -> bool:
    return all(part.days_seen(name).max() <= 1 for name in part.sums) and len(np.unique(part.key % 12)) == 12


def _cells(tallies: Tallies, listed: list[pd.DataFrame], weather: Weather) -> pd.DataFrame:
    """The rows of `weather_cells`, under the files' own or provisional numbers, in their final order."""
    if regions := {name: cell for file in tallies for cell, name in file.regions.items()}:
        cells = pd.DataFrame(sorted(regions.items()), columns=["region", "weather_cell"])
        return cells.reindex(columns=WEATHER_CELLS.names)
    needed: dict[int, Path] = {}  # the first file with each cell's weather
    for file, parts in reversed(tallies.items()):
        needed |= {cell: file.path for part in parts.values() for cell in _cells_of(part).tolist()}
    kinds = {"weather_cell": int, "lon": float, "lat": float, "file": object}
    stated = [(*place, file.path) for file in tallies for place in sorted(file.coordinates)]
    every_place = pd.concat([*listed, pd.DataFrame(stated, columns=list(kinds)).astype(kinds)])
    cells = grid.place_cells(pd.Series(needed).sort_index(), every_place, weather.grid)
    # The few cells that were kept of a NetCDF grid do not show its spacing.
    if spacings := [file.spacing_km for file in tallies if file.spacing_km]:
        cells["spacing_km"] = max(spacings)
    return cells


def _cells_of(part: months.MonthlySums) -> np.ndarray:
    return pd.unique(part.key // N_MONTHS)


def _lacking(merged: months.MonthlySums, key: np.ndarray) -> set[str]:
    """The variables of which these cell-months have not one day. The extremes stand in for a mean."""
    at = np.searchsorted(merged.key, key)
    given = {name for name, (tally, _, _) in merged.sums.items() if tally[at].any()}
    return set(KNOWN_VARIABLES) - given - ({"tmean_c"} if {"tmax_c", "tmin_c"} <= given else set())


def _climate_months(tallies: Tallies, climate: str, notes: Notes) -> ClimateMonths:
    """One climate's rows, checked. Its tallies are used up on the way, to save memory."""
    files = [file for file, parts in tallies.items() if climate in parts]
    parts = [tallies[file].pop(climate) for file in files]
    cells = [_cells_of(part) for part in parts]
    merged, n_repeated = months.merge(files, parts, climate)
    if n_repeated:
        notes.add(
            "assumption", f"Identical duplicate days in {n_repeated:,} cell-months of weather count once."
        )
    lacking = [_lacking(merged, part.key) for part in parts]
    values, days_seen = {}, reduce(np.maximum, map(merged.days_seen, merged.sums))
    for name in variables_among(merged.sums):
        values[name] = merged.complete(name)
        del merged.sums[name]
    if all(np.isnan(each).all() for each in values.values()):
        raise no_whole_month(files, merged.key, days_seen)
    rows = pd.DataFrame(split_key(merged.key) | values, copy=False)
    if "tmax_c" in rows and "tmin_c" in rows:
        midrange = (rows["tmax_c"] + rows["tmin_c"]) / 2
        given = rows.get("tmean_c", midrange * np.nan)
        if n_derived := (given.isna() & midrange.notna()).sum():
            rows["tmean_c"] = given.fillna(midrange)
            message = f"Mean temperature is the mean of maximum and minimum in {n_derived:,} cell-months."
            notes.add("assumption", message)
    result = ClimateMonths(climate, rows, files, cells, lacking)
    result.refuse_impossible()
    result.note_doubts(notes)
    return result
