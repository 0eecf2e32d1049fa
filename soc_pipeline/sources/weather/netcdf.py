"""Weather in NetCDF files, as E-OBS, ERA5, CRU and climate models publish it.

A file is read a few months at a time, and only the cells under the study's land are kept.
"""

import gzip
import shutil
import tempfile
import warnings
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cftime
import numpy as np
import xarray as xr

from soc_pipeline.contracts.weather import HISTORICAL, WEATHER_MONTHLY, is_historical, variables_among
from soc_pipeline.core import units
from soc_pipeline.core.errors import InputError, some
from soc_pipeline.sources.readers.cells import BadCell
from soc_pipeline.sources.readers.files import readable
from soc_pipeline.sources.readers.labels import label
from soc_pipeline.sources.readers.paths import is_gzipped, plain_name
from soc_pipeline.sources.readers.quantities import StoredColumn
from soc_pipeline.sources.weather import grid, records
from soc_pipeline.sources.weather.records import (
    DAYS_IN_MONTH,
    FIRST_YEAR,
    LAST_YEAR,
    N_MONTHS,
    Records,
    WeatherFile,
)
from soc_pipeline.sources.weather.settings import Weather
from soc_pipeline.sources.weather.tables import ALIASES
from soc_pipeline.sources.weather.variables import (
    KNOWN_VARIABLES,
    SUMMED,
    column_to_read,
    expectation,
    for_month,
    true_unit,
)

VALUES_AT_ONCE = 8_000_000
NETCDF_NAMES = {  # besides the headers of tables
    "lon": ("nav_lon",),
    "lat": ("nav_lat",),
    **{name: known.netcdf_names for name, known in KNOWN_VARIABLES.items()},
}
CLIMATE_ATTRIBUTES = ("experiment_id", "driving_experiment_id", "driving_experiment_name")  # CMIP, CORDEX
# A step's month as `month_number` counts it, its day (0 in a monthly file), and the days of that month.
TIME_STEP = np.dtype([("month", int), ("day", int), ("days", int)])


@contextmanager
def _opened(path: Path) -> Iterator[xr.Dataset]:
    with readable(path), ExitStack() as stack:
        if is_gzipped(path):  # as CRU serves its files
            name = Path(stack.enter_context(tempfile.TemporaryDirectory()), "unpacked.nc")
            with gzip.open(path) as packed, name.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
        else:
            name = stack.enter_context(plain_name(path))
        with warnings.catch_warnings(action="ignore"):  # xarray's remarks on fill values
            dataset = xr.open_dataset(
                name, engine="netcdf4", decode_times=False, decode_timedelta=False, cache=False
            )
        stack.enter_context(dataset)
        # The library would read zeros beyond the end of a file of the classic format.
        n_bytes = sum(
            each.size * np.dtype(each.encoding["dtype"]).itemsize for each in dataset.variables.values()
        )
        with name.open("rb") as file:
            if file.read(3) == b"CDF" and name.stat().st_size < n_bytes:
                raise EOFError("it ends early")
        yield dataset


class WeatherGrid(WeatherFile):
    """A NetCDF file whose variables vary by place and by day, month or month of the year."""

    def __init__(self, path: Path, weather: Weather, land: np.ndarray | None) -> None:
        """`land` holds points and polygons in the equal-area projection. Without it, all cells are read."""
        super().__init__(path, weather)
        self.placed_by, self.land = "coordinates", land

    def records(self, threads: int = 1, by_day: Collection[int] = ()) -> Iterator[Records]:
        with _opened(self.path) as dataset:
            names = self._find_names(dataset)
            lon, lat = xr.broadcast(dataset[self.headers["lon"]], dataset[self.headers["lat"]])
            time, steps = self._time_steps(dataset, dataset[self.headers[names[0]]])
            self.variables = {name: self._stored(dataset[self.headers[name]], name) for name in names}
            fields = {name: self._field(dataset[self.headers[name]], (time, *lon.dims)) for name in names}
            climate = _climate_of(dataset)
            box, picks, cells = self._choose_cells(lon, lat, _has_values(fields.values(), time, lon.dims))
            steps_at_once = VALUES_AT_ONCE // (lon.isel(box).size * len(fields))
            for chunk in _whole_months(steps["month"], steps_at_once) if len(cells) else ():
                values = {}
                for name, field in fields.items():
                    in_box = _load(field, {time: chunk} | box)
                    stored = in_box.reshape(len(in_box), -1).take(picks, axis=1)
                    values[name] = self._checked(name, stored, cells, steps[chunk])
                for times, reduced in self._reduced(values, steps[chunk], by_day):
                    yield from _as_records(cells, times, reduced, climate)

    def _find_names(self, dataset: xr.Dataset) -> list[str]:
        """Fill `headers`, and give our names for the file's weather variables."""
        own = {str(name).lower(): str(name) for name in dataset.variables}
        for name in NETCDF_NAMES:
            stated = self.weather.stated(name).name
            spellings = [stated.lower()] if stated else [name, *ALIASES[name], *NETCDF_NAMES[name]]
            if found := [own[spelling] for spelling in spellings if spelling in own]:
                self.headers[name] = found[0]
        variables = variables_among(self.headers)
        lacking = [name for name in ("lon", "lat") if name not in self.headers] if variables else ["prcp_mm"]
        if lacking:
            raise InputError(
                f"{self.path}: has no {lacking[0] if variables else 'weather'} among its variables "
                f'{some(own.values(), 30)}. Name it in [weather], as columns = {{ {lacking[0]} = "..." }}.'
            )
        return variables

    def _time_steps(self, dataset: xr.Dataset, variable: xr.DataArray) -> tuple[Hashable, np.ndarray]:
        """The dimension of time, and its steps as `TIME_STEP`. This settles `monthly` and `normals`."""
        dated = [dim for dim in variable.dims if " since " in str(dataset[dim].attrs.get("units"))]
        counted = [dim for dim in variable.dims if dim in ("month", "time") and _counts_months(dataset[dim])]
        if dated:
            fields = [
                (d.year, d.month, d.day, d.daysinmonth) for d in self._dates(_middles(dataset, dated[0]))
            ]
            year, month, day, days = np.array(fields).reshape(-1, 4).T
        elif counted:
            year, month, day = np.full(12, self.weather.year), np.arange(1, 13), np.ones(12, int)
            days, self.normals = DAYS_IN_MONTH[records.month_number(year, month)], True
        if not (dated or counted) or not len(year) or not FIRST_YEAR <= year.min() <= year.max() <= LAST_YEAR:
            raise InputError(
                f"{self.path}: '{variable.name}' has no axis of dates from {FIRST_YEAR} to {LAST_YEAR}, "
                f"nor one called `month`; it has {some(variable.dims)}. Give its time a unit such as "
                "'days since 1950-01-01'."
            )
        month = records.month_number(year, month)
        if ((np.diff(month) < 0) | ((np.diff(month) == 0) & (np.diff(day) <= 0))).any():
            raise InputError(
                f"{self.path}: has several steps in a day, or steps out of order. Download daily or monthly "
                "values, or reduce these to days first."
            )
        is_one_day = len(month) == 1 and self.weather.period == "day"
        self.monthly = bool((np.diff(month) > 0).all()) and not is_one_day
        return (dated or counted)[0], np.rec.fromarrays([month, day * (not self.monthly), days], TIME_STEP)

    def _dates(self, time: xr.DataArray) -> np.ndarray:
        unit, calendar = time.attrs["units"], str(time.attrs.get("calendar", "standard")).lower()
        try:
            if unit.startswith("months"):  # whose length only a calendar of equal months defines
                dates = cftime.num2date(time.values, unit, "360_day")
                return np.array(
                    [cftime.datetime(date.year, date.month, 1, calendar=calendar) for date in dates]
                )
            return cftime.num2date(time.values, unit, calendar)
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"{self.path}: its times in '{unit}' cannot be read ({error}). Correct them."
            ) from None

    def _stored(self, variable: xr.DataArray, name: str) -> StoredColumn:
        header, ours = str(variable.name), WEATHER_MONTHLY[name].unit
        unit = true_unit(header, self.weather.stated(name).unit or str(variable.attrs.get("units", ours)))
        column = column_to_read(name, unit, self.monthly)
        stored = StoredColumn(column, header, unit, self.weather, "weather", expectation(column))
        if not units.is_convertible(unit, column.unit):
            raise InputError(
                f"{self.path}: variable '{header}' is in '{unit}', which cannot be converted to {ours}. "
                f"Name another variable or, if it is in {ours}, {stored.stating(ours)}."
            )
        return stored

    def _field(self, variable: xr.DataArray, dims: tuple[Hashable, ...]) -> xr.Variable:
        """The variable, still on disk, without the dimensions of length 1 that are not among these."""
        further = [dim for dim in variable.dims if dim not in dims]
        if not set(dims) <= set(variable.dims) or any(variable.sizes[dim] > 1 for dim in further):
            raise InputError(
                f"{self.path}: variable '{variable.name}' varies by {some(variable.dims)}, and should by "
                f"{some(dims)} alone. Save one member, level or version to a file."
            )
        return variable.variable.isel(dict.fromkeys(further, 0))

    def _choose_cells(
        self, longitude: xr.DataArray, latitude: xr.DataArray, has_values: np.ndarray
    ) -> tuple[dict[Hashable, slice], np.ndarray, np.ndarray]:
        """The box of the grid to read, the places of the chosen cells in it, and their ascending numbers."""
        # Single precision would turn 52.2 into 52.200001.
        lon, lat = (np.array(np.round(axis.values.astype(float), 5)) for axis in (longitude, latitude))
        chosen = np.array(np.isfinite(lon + lat))
        if (np.abs(lat[chosen]) > 90).any() or (np.abs(lon[chosen]) > 360).any():
            raise InputError(
                f"{self.path}: '{self.headers['lon']}' and '{self.headers['lat']}' are not in degrees. "
                "Name the longitude and latitude as `lon` and `lat` in [weather] columns."
            )
        self.spacing_km = np.nan_to_num(grid.spacing_km(lon[chosen], lat[chosen]))
        if self.land is not None:
            chosen[chosen] = grid.serving(
                self.land,
                lon[chosen],
                lat[chosen],
                has_values[chosen],
                self.spacing_km,
                self.weather.max_distance_km,
            )
        box = tuple(slice(min(at, default=0), max(at, default=0) + 1) for at in np.argwhere(chosen).T)
        picks = np.flatnonzero(chosen[box])
        cells = self.cells_at(np.ravel(lon[box])[picks], np.ravel(lat[box])[picks])
        return dict(zip(longitude.dims, box, strict=True)), picks[np.argsort(cells)], np.sort(cells)

    def _checked(self, name: str, stored: np.ndarray, cells: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Values as (steps, cells), in our unit."""
        floats = stored if stored.dtype.kind == "f" else stored.astype(float)
        try:
            return self.variables[name].in_our_unit(floats)
        except BadCell as bad:
            step, cell = divmod(bad.index, len(cells))
            place = f"{self.describe(cells[cell])} in {records.describe_time(*steps[['month', 'day']][step])}"
            raise InputError(
                f"{self.path}: variable '{self.headers[name]}' for {place} {bad.problem}"
            ) from None

    def _reduced(
        self, values: dict[str, np.ndarray], steps: np.ndarray, by_day: Collection[int]
    ) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """Times, with values as (times, cells): first of the whole months, then of the days that remain.

        A month is whole by the file's own calendar, so a climate model's may have 28 or 30 days.
        """
        starts = np.flatnonzero(np.diff(steps["month"], prepend=-1))
        counts, months = np.diff(starts, append=len(steps)), steps[starts]
        days, months["day"] = months["days"][:, None], 0
        if self.monthly:
            yield months, {n: for_month(v, self.variables[n].column, days) for n, v in values.items()}
            return
        is_standard = months["days"] == DAYS_IN_MONTH[months["month"]]
        is_whole = (counts == months["days"]) & ~(is_standard & np.isin(months["month"], list(by_day)))
        sums = {
            n: np.array([part.sum(axis=0) for part in np.split(v, starts[1:])]) for n, v in values.items()
        }
        yield (
            months[is_whole],
            {n: (v if n in SUMMED else v / days)[is_whole] for n, v in sums.items()},
        )
        # Another file may hold the rest of a month.
        remains = np.repeat(~is_whole & is_standard, counts)
        yield steps[remains], {name: each[remains] for name, each in values.items()}


def _middles(dataset: xr.Dataset, time: Hashable) -> xr.DataArray:
    """The middle of each step's CF bounds, if it has any. Some models stamp a mean with its period's end."""
    stamps = dataset[time]
    if (bounds := stamps.attrs.get("bounds")) not in dataset.variables:
        return stamps
    return stamps.copy(data=dataset[bounds].transpose(time, ...).values.mean(axis=1))


def _climate_of(dataset: xr.Dataset) -> str:
    stated = (label(str(dataset.attrs[key])) for key in CLIMATE_ATTRIBUTES if key in dataset.attrs)
    return next((name for name in stated if not is_historical(name)), HISTORICAL)


def _counts_months(axis: xr.DataArray) -> bool:
    """Whether it runs from 1 to 12, or from 0 to 11, as an axis without values of its own does."""
    return axis.values.tolist() in (list(range(1, 13)), list(range(12)))


def _has_values(fields: Iterable[xr.Variable], time: Hashable, space: Iterable[Hashable]) -> np.ndarray:
    """Which cells of the grid have all the variables at the last time step."""
    last_step = {time: slice(-1, None)} | dict.fromkeys(space, slice(None))
    return np.all([np.isfinite(_load(field, last_step)[0]) for field in fields], axis=0)


def _as_records(
    cells: np.ndarray, times: np.ndarray, values: dict[str, np.ndarray], climate: str
) -> Iterator[Records]:
    """Values of the shape (times, cells) as records, cell by cell. The sea has no values, and makes none."""
    kept = np.any([~np.isnan(each) for each in values.values()], axis=0).T
    key, day = np.broadcast_arrays(cells[:, None] * N_MONTHS + times["month"], times["day"])
    if kept.any():
        yield Records(key[kept], day[kept], {name: each.T[kept] for name, each in values.items()}, climate)


def _load(field: xr.Variable, part: dict[Hashable, slice]) -> np.ndarray:
    """A part of a field, with its dimensions in that order. Transposing it on disk is far slower."""
    return field.isel(part).compute().transpose(*part).values


def _whole_months(month: np.ndarray, steps_at_once: int) -> Iterator[slice]:
    """Runs of time steps that split no month, and have about that many steps, or else one month."""
    start = 0
    while start < len(month):
        last_month = month[min(start + steps_at_once, len(month) - 1)]
        end = int(np.searchsorted(month, last_month, side="right"))
        yield slice(start, end)
        start = end
