"""Weather in tables of any layout, and in EPIC's own daily files."""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from soc_pipeline.contracts.weather import (
    HISTORICAL,
    VARIABLES,
    WEATHER_CELLS,
    WEATHER_MONTHLY,
    is_historical,
    variables_among,
)
from soc_pipeline.core.errors import InputError, some
from soc_pipeline.core.schema import INT, REGION, WEATHER_CELL, YEAR, Column
from soc_pipeline.sources.readers.delimited import JoinedText, open_text
from soc_pipeline.sources.readers.files import Container, Piece, fold
from soc_pipeline.sources.readers.request import Request, places
from soc_pipeline.sources.readers.settings import Mapped, TableSource
from soc_pipeline.sources.readers.table import DATE, TableReader, read_table
from soc_pipeline.sources.weather import grid, records
from soc_pipeline.sources.weather.records import DAYS_IN_MONTH, MONTH_STARTS, N_MONTHS, Records, WeatherFile
from soc_pipeline.sources.weather.settings import MAX_CELL_NUMBER, Weather
from soc_pipeline.sources.weather.variables import (
    IMPLIED_UNITS,
    KNOWN_VARIABLES,
    column_to_read,
    expectation,
    for_month,
    true_unit,
)

ALIASES = {
    "weather_cell": ("grid_no", "idgrid", "grid_id", "cell", "cell_id", "station_id"),
    "lon": ("longitude",),
    "lat": ("latitude",),
    "region": ("nuts2", "nuts_id"),
    "date": ("yyyymmdd", "valid_time", "time"),
    "month": ("mo",),
    "day": ("dy",),
    "day_of_year": ("doy", "yday"),
    **{name: known.headers for name, known in KNOWN_VARIABLES.items()},
}
PLACE = (
    replace(WEATHER_CELL, range=(0, MAX_CELL_NUMBER)),
    replace(WEATHER_CELLS["lon"], range=(-180, 360)),
    WEATHER_CELLS["lat"],
)
TIME = (
    *(Column("date", DATE, ""), YEAR, WEATHER_MONTHLY["month"]),
    *(Column("day", INT, "", range=(1, 31)), Column("day_of_year", INT, "", range=(1, 366))),
)
COLUMNS = {column.name: column for column in (*PLACE, REGION, *TIME, *VARIABLES, WEATHER_MONTHLY["climate"])}
_MONTH_OF_DAY = np.repeat(np.arange(N_MONTHS), DAYS_IN_MONTH)


def read_grid_table(paths: Sequence[Path], source: TableSource) -> pd.DataFrame:
    """Each cell's `lon` and `lat`, with the `file` that lists it."""
    names = [column.name for column in PLACE]
    rows = read_table(
        paths, PLACE, source, section="weather.cells", filled=names, aliases=ALIASES, file_column="file"
    ).to_pandas()
    return rows.assign(lon=grid.wrapped(rows.lon.to_numpy()), file=[paths[at] for at in rows.file])


class EpicDailyFile(Container):
    """EPIC's `.DLY` file, which has no header, and fields of fixed width that may touch."""

    # The last character of each field, from the description of the format in EPIC's WXPM tool.
    ENDS = (("year", 6), ("month", 10), ("day", 14), ("srad", 20), ("tmax", 26), ("tmin", 32), ("prcp", 38))

    def __init__(self, path: Path, encoding: str) -> None:
        super().__init__(str(path), [name for name, _ in self.ENDS])
        self.path, self.encoding = path, encoding

    def pieces(self, numeric: Mapping[int, bool], skip: int = 0, threads: int = 1) -> Iterator[Piece]:
        with open_text(self.path, self.encoding) as file:
            lines = pa.array(file.read().splitlines(), pa.string())
        edges, cells = [0, *(end for _, end in self.ENDS)], {}
        for at in numeric:
            text = pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(lines, edges[at], edges[at + 1]))
            # EPIC generates the weather that is given as 999, and the radiation that is given as 0.
            generated = r"^(9999?|0*)(\.0*)?$" if self.header[at] == "srad" else r"^9999?(\.0*)?$"
            cells[at] = pc.if_else(pc.match_substring_regex(text, generated), None, text)
        yield Piece(cells, range(1, len(lines) + 1))


class WeatherTable(WeatherFile):
    """A table with a row for each place and day or month."""

    def __init__(self, paths: Sequence[Path], weather: Weather) -> None:
        """`paths` are one file, or one of the `alike_runs`."""
        super().__init__(path := paths[0], weather)
        self.cell = weather.cell  # of rows that name none
        if path.suffix.lower() == ".dly":
            self.file: Container = EpicDailyFile(path, weather.encoding)
            if self.cell is None and len(numbers := re.findall(r"\d{1,14}", path.stem)) == 1:
                self.cell = int(numbers[0])
        else:
            self.file = Request(list(COLUMNS.values()), weather, "weather", aliases=ALIASES).open(path)
        if len(paths) > 1:
            self.file = JoinedText(self.file, paths)
        # Downloads are split by variable, so a mapping need not apply to every file.
        stated = {name: weather.stated(name) for name in weather.columns}
        mapped = {n: m for n, m in stated.items() if m.name is None or places(self.file.header, m.name)}
        survey = self._reader(COLUMNS, mapped)
        self.headers = {name: found.header for name, found in survey.found.items()}
        variables = variables_among(self.headers)
        self._require(bool(variables), "weather variable", 'prcp_mm = "..."')

        time = self._time_columns(survey, mapped)
        self.monthly = weather.period == "month" or time[-1] == "month"
        self.normals = time == ["month"]
        place = self._place_columns(mapped)
        labels = ["climate"] if "climate" in self.headers else []
        columns = {name: COLUMNS[name] for name in (*place, *time, *labels)}
        for name in variables:
            found = survey.found[name]
            if (unit := true_unit(found.header, found.unit)) != found.unit:
                mapped[name] = mapped.get(name, Mapped()).model_copy(update={"unit": unit})
            columns[name] = column_to_read(name, unit, self.monthly)
        filled = time if self.placed_by == "cell numbers" else [*time, *place]
        self.reader = self._reader(columns, mapped, filled)
        self.variables = {name: self.reader.found[name] for name in variables}

    def _reader(
        self, columns: dict[str, Column], mapped: dict[str, Mapped], filled: Collection[str] = ()
    ) -> TableReader:
        form = self.weather.model_copy(update={"columns": {n: m for n, m in mapped.items() if n in columns}})
        request = Request(
            list(columns.values()),
            form,
            "weather",
            optional=columns,
            filled=filled,
            aliases=ALIASES,
            units=IMPLIED_UNITS,
            file_column="file" if isinstance(self.file, JoinedText) else "",
            expectations={name: expectation(columns[name]) for name in variables_among(columns)},
        )
        return TableReader(self.file, request)

    def _require(self, present: bool, what: str, mapping: str, otherwise: str = "") -> None:
        if not present:
            raise InputError(
                f"{self.path}: has no {what} among its columns {some(self.file.header, 30)}. "
                f"Name it in [weather], as columns = {{ {mapping} }}{otherwise}."
            )

    def _time_columns(self, survey: TableReader, mapped: dict[str, Mapped]) -> list[str]:
        """Our names for the columns that date a row. A `day` that means more is added to `mapped`."""
        has = set(self.headers)
        # Beside a year or a day, `time` is the time of day.
        if "date" in has and (
            "date" in mapped or fold(self.headers["date"]) != "time" or not has & {"year", "day"}
        ):
            return ["date"]
        if "day" in has:
            # In a portal's download DAY is the whole date, even if its user has added YEAR and MONTH.
            if "year" not in has or len(self._first_cell(survey, "day")) >= len("1.1.20"):
                mapped["date"] = Mapped(name=self.headers["day"])
                return ["date"]
            if "month" in has:
                return ["year", "month", "day"]
            mapped.setdefault(
                "day_of_year", Mapped(name=self.headers.get("day_of_year", self.headers["day"]))
            )
            return ["year", "day_of_year"]
        if {"year", "day_of_year"} <= has:
            return ["year", "day_of_year"]
        self._require("month" in has, "date", 'date = "..."')
        return ["year", "month"] if "year" in has else ["month"]

    def _first_cell(self, survey: TableReader, name: str) -> str:
        at = survey.positions[name]
        top = next(self.file.pieces({at: False}, bool(survey.units_row)), None)
        return next((str(cell).strip() for cell in (top.cells[at] if top else ()) if cell.is_valid), "")

    def _place_columns(self, mapped: dict[str, Mapped]) -> list[str]:
        """Our names for the columns that place a row. This also settles `placed_by`."""
        numbers = ["weather_cell"] if "weather_cell" in self.headers else []
        coordinates = ["lon", "lat"] if {"lon", "lat"} <= set(self.headers) else []
        self.site = None if numbers or coordinates else _site_above(self.file.above)
        is_numbered = bool(numbers) or self.cell is not None
        if "region" in self.headers and ("region" in mapped or not (is_numbered or coordinates)):
            self.placed_by = "regions"
            return ["region"]
        if not is_numbered:
            self.placed_by = "coordinates"
            one_place = "; or, if the file is of one place, set cell = 1"
            self._require(
                bool(coordinates or self.site),
                "cell, region or coordinates",
                'weather_cell = "..."',
                one_place,
            )
        return [*numbers, *coordinates]

    def records(self, threads: int = 1, by_day: Collection[int] = ()) -> Iterator[Records]:
        for table in self.reader.tables(threads):
            for climate, rows in _by_climate(table):
                month, day = self._time(rows)
                values = {name: rows[name].to_numpy() for name in self.variables}
                if "file" in rows.column_names:
                    self._check_each_file(rows["file"].to_numpy(), month, values)
                if self.monthly:
                    day, days = np.zeros_like(month), DAYS_IN_MONTH[month]
                    values = {n: for_month(values[n], v.column, days) for n, v in self.variables.items()}
                yield Records(self._cells(rows) * N_MONTHS + month, day, values, climate)

    def _check_each_file(self, file: np.ndarray, month: np.ndarray, values: dict[str, np.ndarray]) -> None:
        """One of several joined files may have a wrong unit or an empty column. Read alone, it will say."""
        for name, stored in self.variables.items():
            known, (low, high) = ~np.isnan(values[name]), stored.expected.mean
            counts = np.bincount(12 * file + month % 12, known, 12 * file[-1] + 12).reshape(-1, 12)
            means = np.bincount(file, np.where(known, values[name], 0)) / np.maximum(counts.sum(axis=1), 1)
            is_implausible = counts.all(axis=1) & (means != 0) & ((means < low) | (means > high))
            if is_implausible.any() or (known.any() and not counts.sum(axis=1)[file].all()):
                raise InputError(f"{self.path}: it or a file like it has no plausible {name}.")

    def _time(self, rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Each row's month, counted from the first of `FIRST_YEAR`, and its day of that month."""
        time = {column.name: rows[column.name] for column in TIME if column.name in rows.column_names}
        if "date" in time:
            days = time["date"].cast(pa.int32()).to_numpy()
            if (far := (days < MONTH_STARTS[0]) | (days >= MONTH_STARTS[-1])).any():
                raise InputError(
                    f"{self.path}: has the date {np.datetime64(int(days[far][0]), 'D')}, outside the years "
                    f"{records.FIRST_YEAR} to {records.LAST_YEAR}. Correct it."
                )
        else:
            ones = np.ones(len(rows), np.int64)
            year = time["year"].to_numpy() if "year" in time else self.weather.year * ones
            month = records.month_number(year, time["month"].to_numpy() if "month" in time else ones)
            counter, n_months = ("day_of_year", 12) if "day_of_year" in time else ("day", 1)
            day = time[counter].to_numpy() if counter in time else ones
            days = MONTH_STARTS[month] + day - 1
            if (beyond := days >= MONTH_STARTS[month + n_months]).any():
                at = beyond.argmax()
                period = records.describe_time(month[at]) if n_months == 1 else year[at]
                raise InputError(
                    f"{self.path}: column '{self.reader.found[counter].header}' holds {day[at]} in {period}, "
                    "which has no such day. Correct it."
                )
        month = _MONTH_OF_DAY[days - MONTH_STARTS[0]]
        return month, days - MONTH_STARTS[month] + 1

    def _cells(self, rows: pa.Table) -> np.ndarray:
        if self.placed_by == "regions":
            regions = rows["region"].cast(pa.string()).combine_chunks().dictionary_encode()
            names = regions.dictionary.to_pylist()
            # A provisional number that is the same in every file.
            numbers = np.array([int.from_bytes(hashlib.sha256(name.encode()).digest()[:6]) for name in names])
            self.regions.update(zip(numbers.tolist(), names, strict=True))
            return numbers[regions.indices.to_numpy()]
        if "weather_cell" not in rows.column_names:
            cell = np.full(len(rows), self.cell or 0)
        elif rows["weather_cell"].null_count and self.cell is None:
            raise InputError(
                f"{self.path}: column '{self.headers['weather_cell']}' is empty in some rows. Fill it in "
                "or, if they are all of one cell, give its number as `cell` in [weather]."
            )
        else:
            cell = rows["weather_cell"].fill_null(self.cell or 0).to_numpy()
        if self.site:
            lon, lat = (np.full(len(rows), degrees) for degrees in self.site)
        elif "lon" in rows.column_names:
            lon, lat = rows["lon"].to_numpy(), rows["lat"].to_numpy()
        else:
            return cell
        # A cell's rows mostly follow each other, so only the first of each run needs a look.
        starts = np.flatnonzero(np.r_[True, (np.diff(cell) != 0) | (np.diff(lon) != 0) | (np.diff(lat) != 0)])
        numbers = self.cells_at(
            lon[starts], lat[starts], cell[starts] if self.placed_by == "cell numbers" else None
        )
        return np.repeat(numbers, np.diff(starts, append=len(cell)))


def _by_climate(table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    if "climate" not in table.column_names:
        yield HISTORICAL, table
        return
    labels = table["climate"].cast(pa.string()).fill_null("")
    for climate in labels.unique().to_pylist():
        yield HISTORICAL if is_historical(climate) else climate, table.filter(pc.equal(labels, climate))


def _site_above(rows: list[list[str]]) -> tuple[float, float] | None:
    """The longitude and latitude that the rows above the header give, as a small table or in a sentence."""
    pairs = [
        f"{name} {value}"
        for names, values in pairwise(rows)
        for name, value in zip(names, values, strict=False)
    ]
    found = []
    for word, limit in (("longitude", 360), ("latitude", 90)):
        # Degrees and minutes, or a hemisphere, would be misread, so they are not read.
        pattern = re.compile(
            rf"\b{word}[\s:=]+(-?\d+\.\d+)(?!\d|\s*°?\s*(?:[SW]|south|west)\b)", re.IGNORECASE
        )
        match = next(filter(None, map(pattern.search, (*map(" ".join, rows), *pairs))), None)
        found += [float(match[1])] if match and abs(float(match[1])) <= limit else []
    return (found[0], found[1]) if len(found) == 2 else None
