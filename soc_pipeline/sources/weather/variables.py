"""What we know of each weather variable: its publishers' names for it, its units and its limits."""

from dataclasses import dataclass, replace

import numpy as np

from soc_pipeline.contracts.weather import WEATHER_MONTHLY
from soc_pipeline.core import units
from soc_pipeline.core.schema import Column
from soc_pipeline.sources.readers.quantities import Expectation

SUMMED = ("prcp_mm", "pet_mm")  # over a month; the other variables are averaged
_WATER_UNITS = ("mm", "0.1 mm", "mm/day", "m/day", "m", "inch", "cm", "kg/m2/s", "m/h")


@dataclass(frozen=True)
class WeatherVariable:
    """All limits are judgements, and are for one day in the unit of `weather_monthly`."""

    headers: tuple[str, ...]  # in the tables of CGMS and the JRC's portal, Open-Meteo, NASA POWER and ERA5
    netcdf_names: tuple[str, ...]  # in E-OBS, ERA5, CRU and the CMIP archives, besides those headers
    # Bounds on a whole file's mean, set wide of Europe's climates. Single days cannot show that values are
    # ten or a thousand times too small, since any day may be dry or dark.
    plausible_mean: tuple[float, float]
    usual_units: tuple[str, ...] = ("C", "F", "0.1 C", "K")  # that a refusal offers, the likeliest first
    daily_maximum: float | None = None  # of an amount; a temperature has the range of its column
    slack: float = 0  # a value this little below zero is zero, such as the noise of a packed grid


KNOWN_VARIABLES = {
    "tmean_c": WeatherVariable(
        headers=("temperature_avg", "tmean", "tavg", "tair_k", "temperature_2m_mean", "t2m"),
        netcdf_names=("tg", "tmp", "tas", "tasadjust", "tair", "temperature"),
        plausible_mean=(-25, 33),
    ),
    "tmax_c": WeatherVariable(
        headers=("temperature_max", "maximum_temperature", "tmax", "temperature_2m_max", "t2m_max"),
        netcdf_names=("tx", "tmx", "tasmax", "tasmaxadjust", "mx2t"),
        plausible_mean=(-25, 40),
    ),
    "tmin_c": WeatherVariable(
        headers=("temperature_min", "minimum_temperature", "tmin", "temperature_2m_min", "t2m_min"),
        netcdf_names=("tn", "tmn", "tasmin", "tasminadjust", "mn2t"),
        plausible_mean=(-30, 28),
    ),
    "prcp_mm": WeatherVariable(
        headers=("precipitation", "rainfall", "prcp", "precipitation_sum", "prectotcorr"),
        netcdf_names=("rr", "tp", "pre", "pr", "pradjust", "precip"),
        plausible_mean=(0.2, 13),  # 73 to 4,750 mm a year
        usual_units=_WATER_UNITS,
        daily_maximum=990,  # above Europe's cloudbursts, and below the code 999
        slack=0.1,  # KNMI's trace of rain is -1 in 0.1 mm
    ),
    "srad_mj_m2": WeatherVariable(
        headers=("radiation", "calculated_radiation", "srad", "shortwave_radiation_sum"),
        netcdf_names=("qq", "ssrd", "rsds", "rsdsadjust"),
        plausible_mean=(2.3, 35),
        usual_units=("MJ/m2", "kJ/m2", "J/cm2", "W/m2", "J/m2", "kWh/m2", "MJ/m2/month"),
        daily_maximum=50,
        slack=0.1,
    ),
    "pet_mm": WeatherVariable(
        headers=("pet", "et0", "et0_fao_evapotranspiration"),
        netcdf_names=("evspsblpot",),
        plausible_mean=(0.3, 10),
        usual_units=_WATER_UNITS,
        daily_maximum=30,
        slack=1,  # some formulas give dew as negative PET
    ),
}
IMPLIED_UNITS = {"radiation": "kJ/m2", "calculated_radiation": "kJ/m2", "tair_k": "K"}  # by header


def true_unit(header: str, unit: str) -> str:
    """ERA5 labels its precipitation `m` even in monthly files, where it is metres a day."""
    return "m/day" if (header.lower(), unit) == ("tp", "m") else unit


def column_to_read(name: str, unit: str, monthly: bool) -> Column:
    """The variable, with the unit and range that suit one row of a file which stores it in `unit`.

    A monthly row has the month's sum of precipitation and its daily mean of radiation, unless the unit's
    own time says otherwise.
    """
    column, daily_maximum = WEATHER_MONTHLY[name], KNOWN_VARIABLES[name].daily_maximum
    if daily_maximum is None:
        return column
    period_days = units.period_days(unit)
    if monthly and (period_days == units.MONTH_DAYS or (period_days is None and name in SUMMED)):
        whole_month = column.range if name in SUMMED else (0, 31 * daily_maximum)
        return replace(column, unit=f"{column.unit}/month", range=whole_month)
    return replace(column, unit=f"{column.unit}/day", range=(0, daily_maximum))


def days_of(unit: str) -> float:
    """The days that a value in this unit covers."""
    return float(units.period_days(unit) or 1)


def expectation(column: Column) -> Expectation:
    """For a variable as `column_to_read` gives it."""
    known, days = KNOWN_VARIABLES[column.name], days_of(column.unit)
    return Expectation(known.slack, (known.plausible_mean[0] * days, known.plausible_mean[1] * days))


def for_month(values: np.ndarray, column: Column, days: np.ndarray) -> np.ndarray:
    """A month's values, read as `column_to_read` says, as the sum or mean that `weather_monthly` holds."""
    if column.name in SUMMED:
        return values * days if column.unit.endswith("/day") else values
    return values / days if column.unit.endswith("/month") else values
