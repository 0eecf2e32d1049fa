"""The checks of weather that need whole months or a whole file."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd

from soc_pipeline.contracts.weather import HISTORICAL, MONTH_KEY, WEATHER_MONTHLY, variables_among
from soc_pipeline.core import units
from soc_pipeline.core.errors import InputError, Problems, some
from soc_pipeline.core.notes import Notes
from soc_pipeline.sources.weather.climates import weather_of
from soc_pipeline.sources.weather.months import Tallies
from soc_pipeline.sources.weather.records import DAYS_IN_MONTH, N_MONTHS, WeatherFile, describe_time
from soc_pipeline.sources.weather.settings import WeatherNeeds
from soc_pipeline.sources.weather.variables import KNOWN_VARIABLES, SUMMED, column_to_read, days_of

DARK_SEASON = 50  # a file of less than a year may have this many times less radiation
MEAN_BEYOND_EXTREMES_C = 1.0  # a mean of hourly readings may leave the range of the extremes by a little


@dataclass(frozen=True)
class _FileTotal:
    """What a file shows of a variable."""

    file: WeatherFile
    total: float  # over all days, in our unit
    days: int
    months: frozenset[int]  # of the year


def check_units(tallies: Tallies) -> None:
    """Catch a wrong unit that leaves every single value possible, whoever has stated it.

    Each file is checked by itself, and together with those that store a variable in the same way, since a
    download may come as one file a month.
    """
    alike: dict[tuple, list[_FileTotal]] = {}
    for file, parts in tallies.items():
        for part in parts.values():
            for name, stored in file.variables.items():
                days = part.days_seen(name)
                months = frozenset(np.flatnonzero(np.bincount(part.key % 12, days)).tolist())
                sample = _FileTotal(file, part.total(name), days.sum(), months)
                alike.setdefault((name, stored.header, stored.unit, file.monthly), []).append(sample)
    problems = Problems()
    for (name, *_), samples in alike.items():
        with problems.gather():
            for some_of_them in (samples, *([sample] for sample in samples)):
                _check_mean(name, some_of_them)
    problems.refuse()


def _check_mean(name: str, samples: Sequence[_FileTotal]) -> None:
    low, high = KNOWN_VARIABLES[name].plausible_mean
    if len({month for sample in samples for month in sample.months}) < 12:  # a season may be extreme
        low, high = (low / DARK_SEASON, high) if name == "srad_mj_m2" else (-np.inf, np.inf)
    mean = sum(sample.total for sample in samples) / max(1, sum(sample.days for sample in samples))
    if not mean or low <= mean <= high:
        return
    stored, monthly = samples[0].file.variables[name], samples[0].file.monthly
    in_file = units.convert_back(mean * days_of(stored.column.unit), stored.unit, stored.column.unit)
    fits = []
    for unit in KNOWN_VARIABLES[name].usual_units:
        ours = column_to_read(name, unit, monthly).unit
        is_offered = monthly or not unit.endswith(("/day", "/month"))
        if is_offered and low <= units.convert(in_file, unit, ours) / days_of(ours) <= high:
            fits.append(unit)
    raise InputError(
        f"{some(dict.fromkeys(sample.file.path for sample in samples), 3)}: column '{stored.header}' "
        f"({name}) averages {in_file:.3g}. Taken as {stored.unit}, that is {mean:.3g} "
        f"{WEATHER_MONTHLY[name].unit} on a day, which no farmed climate has. "
        f"{stored.unit_advice(fits) or 'Correct the values.'}"
    )


def no_whole_month(files: Sequence[WeatherFile], key: np.ndarray, days_seen: np.ndarray) -> InputError:
    """The refusal of weather that has these numbers of days in its cell-months, none of them complete."""
    month, most = key[days_seen.argmax()] % N_MONTHS, days_seen.max()
    as_months = ' or, if each date stands for a month, set period = "month" in [weather]' if most == 1 else ""
    return InputError(
        f"{some([file.path for file in files], 3)}: no month has a value for all its days, and weather is "
        f"used by whole months. The fullest, {describe_time(month)}, has {most} of {DAYS_IN_MONTH[month]} "
        f"days. Add the missing days{as_months}."
    )


@dataclass(frozen=True)
class ClimateMonths:
    """One climate's rows of `weather_monthly`, with the files that they came from."""

    climate: str
    rows: pd.DataFrame  # sorted by cell and time; only the variables that some file has
    files: Sequence[WeatherFile]
    cells: Sequence[np.ndarray]  # of each file
    lacking: Sequence[set[str]]  # for each file, the variables that no file gives for any of its months

    @property
    def variables(self) -> list[str]:
        return variables_among(self.rows)

    def _holders(self, faulty: pd.Series, name: str = "") -> list[WeatherFile]:
        """The files that have the first faulty row's cell; of those, the ones with that variable."""
        cell = self.rows["weather_cell"][faulty.idxmax()]
        holders = [file for file, cells in zip(self.files, self.cells, strict=True) if cell in cells]
        return [file for file in holders if name in file.variables] or holders

    def first(self, faulty: pd.Series) -> str:
        cell, year, month = (self.rows[key][faulty.idxmax()] for key in MONTH_KEY)
        climate = "" if self.climate == HISTORICAL else f" of {self.climate}"
        return f"{self._holders(faulty)[0].describe(cell)}, {year}-{month:02}{climate}"

    def _blame(self, faulty: pd.Series, name: str) -> str:
        return some([file.path for file in self._holders(faulty, name)], 3)

    def refuse_impossible(self) -> None:
        rows = self.rows
        if {"tmin_c", "tmax_c"} <= set(rows) and (swapped := rows["tmin_c"] > rows["tmax_c"]).any():
            raise InputError(
                f"{self._blame(swapped, 'tmin_c')}: the minimum temperature is above the maximum in "
                f"{self.first(swapped)}. Check which column is which."
            )
        grids = [(file, cells) for file, cells in zip(self.files, self.cells, strict=True) if file.spacing_km]
        with_temperature, with_rain = (
            {cell for file, cells in grids if name in file.variables for cell in cells.tolist()}
            for name in ("tmean_c", "prcp_mm")
        )
        if (
            with_temperature
            and with_rain
            and 2 * len(with_temperature & with_rain) < len(with_temperature | with_rain)
        ):
            raise InputError(
                f"{some([file.path for file, _ in grids], 3)}: temperature and precipitation are on "
                "different grids, so most cells would lack one of them. Take both from one source."
            )
        for name in [name for name in SUMMED if name in rows]:
            if (too_much := pd.Series(units.outside(rows[name].to_numpy(), WEATHER_MONTHLY[name]))).any():
                raise InputError(
                    f"{self._blame(too_much, name)}: {name} adds up to {rows[name][too_much.idxmax()]:g} mm "
                    f"in {self.first(too_much)}. Check its unit, and list any code for a missing value under "
                    "`missing`."
                )

    def note_doubts(self, notes: Notes) -> None:
        """Name a mean temperature outside its extremes, months that lack days, and months without rows."""
        rows = self.rows
        if {"tmean_c", "tmin_c", "tmax_c"} <= set(rows):
            beyond_c = np.maximum(rows["tmean_c"] - rows["tmax_c"], rows["tmin_c"] - rows["tmean_c"])
            if (odd := beyond_c > MEAN_BEYOND_EXTREMES_C).any():
                notes.add(
                    "warning",
                    f"The mean temperature is not between the minimum and the maximum in {odd.sum():,} "
                    f"cell-months, first in {self.first(odd)}. Check its column and unit.",
                )
        gaps = rows[[name for name in self.variables if rows[name].notna().any()]].isna()
        if (partial := gaps.any(axis=1)).any():
            notes.add(
                "warning",
                f"{partial.sum():,} cell-months of weather lack days, so {some(gaps.columns[gaps.any()])} "
                f"are left missing there. The first is {self.first(partial)}.",
            )
        skipped = ((rows["year"] * 12 + rows["month"]).diff() - 1).where(rows["weather_cell"].diff() == 0)
        if (resumed := skipped > 0).any():
            notes.add(
                "warning",
                f"{int(skipped.sum()):,} cell-months within the weather series have no rows. "
                f"The first gap ends before {self.first(resumed)}.",
            )


def check_lost_variables(climates: Sequence[ClimateMonths], needs: WeatherNeeds, notes: Notes) -> None:
    """Name a file whose places and months all lack a variable that others have, and refuse it if it matters.

    Its column may have been renamed or dropped, and the models would put other weather in its place.
    """
    files = [pair for each in climates for pair in zip(each.files, each.lacking, strict=True)]
    given = {name for _, lacking in files for name in KNOWN_VARIABLES.keys() - lacking}
    used = {"tmean_c", "prcp_mm", *needs.further}
    if "pet_mm" in used - given:  # which is then computed from radiation
        used.add("srad_mj_m2")
    problems = Problems()
    for name in variables_among(given):
        if not (without := dict.fromkeys(file.path for file, lacking in files if name in lacking)):
            continue
        fact = f"has no {name}, which other weather files give only for other places, months or climates."
        if name in used and name not in needs.accept_missing:
            problems.add(
                f"{some(without, 3)}: {fact} Restore the column, or the file that held it. To go on with "
                f'such gaps, add "{name}" to accept_missing in [operation].'
            )
        else:
            notes.add("warning", f"{some([path.name for path in without], 3)} {fact}")
    problems.refuse()


def check_climates(climates: Sequence[ClimateMonths], monthly: pd.DataFrame) -> None:
    """The climates must cover the same cells, and have a history."""
    for each, other in permutations(climates, 2):
        if (lacking := ~other.rows["weather_cell"].isin(np.concatenate(each.cells))).any():
            raise InputError(
                f"{each.files[0].path}: the climate {each.climate} lacks {other.first(lacking)}. Give every "
                "climate the same cells or, if the column `climate` means something else, rename it."
            )
    if weather_of(monthly).empty:
        raise InputError(
            f"{climates[0].files[0].path}: the climates {some([each.climate for each in climates])} "
            "differ from their first year on, so they have no history. Add the observed years, with the "
            f"climate {HISTORICAL}."
        )
