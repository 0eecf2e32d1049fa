"""The `[warming]` section of the study file."""

from pydantic import field_validator

from soc_pipeline.core.settings import Year
from soc_pipeline.sources.readers.settings import TableSource


class Warming(TableSource):
    """A table of how the climate changes between two years, by place and future climate.

    Our column names are `warming_c` and, if the table has them, `prcp_change_pct`, `region`, `climate` and
    `member`. Members, such as climate models, are averaged.
    """

    years: tuple[Year, Year]
    """The middle years of the two periods that the changes compare, such as `[2000, 2050]`."""

    @field_validator("years")
    @classmethod
    def _ascending(cls, years: tuple[int, int]) -> tuple[int, int]:
        if years[0] >= years[1]:
            raise ValueError("give two calendar years, the earlier first, as in [2000, 2050]")
        return years
