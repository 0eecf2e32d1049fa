"""What every kind of weather file is turned into: pieces of uniform records, by cell and day or month."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from soc_pipeline.contracts.weather import HISTORICAL
from soc_pipeline.core.schema import YEAR
from soc_pipeline.sources.readers.quantities import StoredColumn
from soc_pipeline.sources.weather import grid
from soc_pipeline.sources.weather.settings import Weather

# A cell-month is one integer: cell x N_MONTHS + months since January of FIRST_YEAR.
FIRST_YEAR, LAST_YEAR = map(int, YEAR.range or ())
N_MONTHS = 12 * (LAST_YEAR - FIRST_YEAR + 1)
MONTH_STARTS = (np.datetime64(f"{FIRST_YEAR}-01") + np.arange(N_MONTHS + 1)).astype("M8[D]").astype(np.int64)
DAYS_IN_MONTH = np.diff(MONTH_STARTS)


@dataclass(frozen=True)
class Records:
    """Some days or months of one climate. All arrays have one entry for each record."""

    key: np.ndarray  # the cell-month
    day: np.ndarray  # of the month; 0 if the record is the whole month's sum or mean
    values: dict[str, np.ndarray]  # in the units of `weather_monthly`; NaN where missing
    climate: str = HISTORICAL


class WeatherFile:
    """A file of weather that has been opened."""

    def __init__(self, path: Path, weather: Weather) -> None:
        self.path, self.weather = path, weather
        self.headers: dict[str, str] = {}  # the file's names for ours
        self.variables: dict[str, StoredColumn] = {}
        self.monthly = False
        self.normals = False  # months without a year
        self.placed_by = "cell numbers"  # or "coordinates" or "regions", whose numbers are provisional
        self.coordinates: set[tuple[int, float, float]] = set()  # each cell, with a longitude and latitude
        self.regions: dict[int, str] = {}  # by cell
        self.spacing_km = 0.0  # of its grid, if it is a NetCDF file of several cells

    def records(self, threads: int = 1, by_day: Collection[int] = ()) -> Iterator[Records]:
        """The file's weather. It may give a whole month as one record, unless that month is in `by_day`."""
        raise NotImplementedError

    def cells_at(self, lon: np.ndarray, lat: np.ndarray, numbers: np.ndarray | None = None) -> np.ndarray:
        """List cells by their coordinates, and give their numbers.

        Points that have none get a provisional one, from south to north, shared to 0.001 degrees.
        """
        lon = grid.wrapped(lon)
        if numbers is None and self.weather.grid == "cgms25":
            numbers = grid.cgms25_cell(lon, lat)
        elif numbers is None:
            numbers = (np.rint((lat + 90) * 1000) * 1e6 + np.rint((lon + 180) * 1000)).astype(np.int64)
        known = np.column_stack([numbers, lon, lat])[np.isfinite(lon + lat)]
        if len(known) > 100:  # in a file of rows in no order, most are repeats
            known = pd.DataFrame(known).drop_duplicates().to_numpy()
        self.coordinates.update((int(cell), lon, lat) for cell, lon, lat in known.tolist())
        return numbers

    def describe(self, cell: int) -> str:
        """A cell that was read, as the file's user knows it."""
        if self.placed_by == "coordinates":
            _, lon, lat = min(place for place in self.coordinates if place[0] == cell)
            return f"the cell at latitude {lat:g}, longitude {lon:g}"
        return f"region {self.regions[cell]}" if self.regions else f"cell {cell}"


def split_key(key: np.ndarray) -> dict[str, np.ndarray]:
    cell, months = np.divmod(key, N_MONTHS)
    return {"weather_cell": cell, "year": FIRST_YEAR + months // 12, "month": months % 12 + 1}


def month_number(year: np.ndarray | int, month: np.ndarray) -> np.ndarray:
    return (year - FIRST_YEAR) * 12 + month - 1


def describe_time(month: int, day: int = 0) -> str:
    """A `month_number`, and a day if there is one, as in 2020-12-31."""
    return f"{FIRST_YEAR + month // 12}-{month % 12 + 1:02}" + (f"-{day:02}" if day else "")
