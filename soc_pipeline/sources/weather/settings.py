"""The `[weather]` section of the study file."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field, field_validator

from soc_pipeline.core.settings import Year
from soc_pipeline.sources.readers.paths import TABLE_SUFFIXES
from soc_pipeline.sources.readers.settings import TableSource

Grid = Literal["cgms25", "cgms50"]
MAX_CELL_NUMBER = 10**14
WEATHER_SUFFIXES = (*TABLE_SUFFIXES, ".nc", ".nc4", ".dly")  # of the files that a folder stands for


class Weather(TableSource):
    """Daily or monthly weather, or normals, as tables, NetCDF files or EPIC's `.DLY` files.

    The files may be split by country, period, variable or climate. Our column names are `weather_cell`,
    `lon`, `lat` or `region`; `date`, or `year`, `month`, `day` and `day_of_year`; `climate`; and `tmean_c`,
    `tmax_c`, `tmin_c`, `prcp_mm`, `srad_mj_m2` and `pet_mm`. Publishers' usual names need no entry
    in `columns`.
    """

    grid: Grid | None = None
    """The CGMS grid that the cell numbers belong to: today's of 25 km, or the old one of 50 km. Leave it
    out for any other grid. Only `cgms25` can place cells without their coordinates."""
    cells: TableSource | None = None
    """A table of `weather_cell`, `lon` and `lat`, such as CGMS's `grid`, for files without coordinates.
    A path alone will do."""
    cell: int | None = Field(None, ge=0, le=MAX_CELL_NUMBER)
    """The cell of rows that name none."""
    year: Year = 2005
    """The year of normals, which name none: the middle of their period. The default suits 1991-2020."""
    period: Literal["day", "month"] = "day"
    """What a row with a date covers. Needed only for less than a year: otherwise one date in each month
    shows a table to be monthly, as do `year` and `month` without a day."""
    max_distance_km: float = Field(50, ge=0)
    """A SimU whose own cell has no weather takes the nearest that has, up to this far (km). The default
    is two cells of the 25 km grid."""

    @field_validator("cells", mode="before")
    @classmethod
    def _path_alone(cls, value: object) -> object:
        return {"path": value} if isinstance(value, str | list) else value


@dataclass(frozen=True)
class WeatherNeeds:
    """What a study cannot do without in any weather file, if other files have it."""

    further: tuple[str, ...] = ()  # the variables that its models use, besides temperature and precipitation
    accept_missing: tuple[str, ...] = ()
