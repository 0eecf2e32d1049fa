"""The lake's tables of weather and of its change."""

from collections.abc import Container

from soc_pipeline.core.schema import FLOAT, INT, REGION, TEXT, WEATHER_CELL, YEAR, Column, Table

HISTORICAL = "historical"  # the climate of the years that have been observed
MONTH_KEY = ("weather_cell", "year", "month")  # names a row of one climate's weather

VARIABLES = (
    Column("tmean_c", FLOAT, "Mean of the daily means, or else of tmax_c and tmin_c.", "C", (-70, 60)),
    Column("tmax_c", FLOAT, "Mean of the daily maxima.", "C", (-70, 60)),
    Column("tmin_c", FLOAT, "Mean of the daily minima.", "C", (-70, 60)),
    Column("prcp_mm", FLOAT, "Sum of precipitation.", "mm", (0, 5000)),
    Column("srad_mj_m2", FLOAT, "Mean daily global radiation.", "MJ/m2", (0, 50)),
    Column("pet_mm", FLOAT, "Sum of potential evapotranspiration, if given.", "mm", (0, 900), optional=True),
)

WEATHER_MONTHLY = Table(
    "weather_monthly",
    "Weather by cell and month. A value is missing where the month's days are incomplete.",
    key=(*MONTH_KEY, "climate"),
    rounded=True,
    columns=(
        WEATHER_CELL,
        YEAR,
        Column("month", INT, "Month of the year.", range=(1, 12)),
        *VARIABLES,
        Column(
            "climate",
            TEXT,
            f"The climate, if the files name any. The past may be `{HISTORICAL}`.",
            optional=True,
        ),
    ),
)

WEATHER_CELLS = Table(
    "weather_cells",
    "Where each cell of `weather_monthly` lies, if the study says.",
    key=("weather_cell",),
    columns=(
        WEATHER_CELL,
        Column("lon", FLOAT, "Longitude of the centre.", "degrees", (-180, 180)),
        Column("lat", FLOAT, "Latitude of the centre.", "degrees", (-90, 90)),
        Column("spacing_km", FLOAT, "Distance between neighbouring centres of the grid.", "km"),
        Column(
            "region", TEXT, "The region that the cell stands for, if weather is by region.", optional=True
        ),
    ),
)

WARMING = Table(
    "warming",
    "How fast each region's climate changes, as the mean over the members of `[warming]`.",
    key=("region", "climate"),
    columns=(
        REGION,
        Column("climate", TEXT, "The future climate, such as an emission scenario."),
        Column("warming_c_yr", FLOAT, "Rise of temperature in a year.", "C/yr"),
        Column("prcp_change_pct_yr", FLOAT, "Change of precipitation in a year.", "%/yr"),
        Column("borrowed_from", TEXT, "The places whose change it takes, if it has none of its own."),
    ),
)


def is_historical(climate: str | None) -> bool:
    """Whether a climate's label stands for the observed past. So does no label at all."""
    usual = ("", "hist", HISTORICAL, "historic", "history", "obs", "observed", "obsclim")
    return (climate or "").casefold() in usual


def variables_among(names: Container[str]) -> list[str]:
    """The weather variables with these names, in the order of VARIABLES."""
    return [column.name for column in VARIABLES if column.name in names]
