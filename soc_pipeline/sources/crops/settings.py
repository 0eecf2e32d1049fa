"""The `[crops]` and `[soil_classes]` sections of the study file."""

from pydantic import Field, field_validator

from soc_pipeline.core.settings import Paths, Year
from soc_pipeline.sources.readers.settings import TableSource


class Crops(TableSource):
    """What each region grows."""

    path: Paths
    """Eurostat's regional table `apro_cpshr` as TSV or SDMX-CSV. Or a plain table with `region`, `crop`,
    `area_ha`, and `yield_t_ha` as harvested or `yield_t_dm_ha`; it may have a `year`."""
    years: tuple[Year, Year] | None = None
    """The first and last year to average. By default, the last five that most regions report."""

    @field_validator("years")
    @classmethod
    def _in_order(cls, years: tuple[int, int] | None) -> tuple[int, int] | None:
        if years and years[0] > years[1]:
            raise ValueError(f"give the first year and then the last, as in [{years[1]}, {years[0]}]")
        return years


class SoilClasses(TableSource):
    """The soils of each region's arable land, one row for each class: `region`, `share`, `clay_pct`, and
    `soc0_t_c_ha` or `oc_pct` with `bulk_density_g_cm3`. It may have `soil_class`, `stones_pct`, `sand_pct`,
    `ph`, `caco3_g_kg`, `n_g_kg` and `points_from`."""

    depth_cm: float = Field(ge=10, le=60)
    """Depth of the layer that the table describes, in cm: 20 for LUCAS. Stocks are brought to 30 cm."""
