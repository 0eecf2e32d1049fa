"""Potential evapotranspiration (PET): as given, else from radiation, else from latitude.

The pyet library has formulas like these, but it requires pandas below version 3. The tests hold ours to
its values and to the FAO's.
"""

import numpy as np
import pandas as pd

MEAN_MONTH_DAYS = np.array([31, 28.25, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])  # over four years
LATENT_HEAT_MJ_KG = 2.45  # of evaporation at 20 C (Allen et al. 1998, FAO paper 56)
SOLAR_CONSTANT_MJ_M2_DAY = 0.0820 * 24 * 60  # FAO paper 56, equation 21
HARGREAVES_PER_C, HARGREAVES_OFFSET_C = 0.0135, 17.8  # Hargreaves and Samani 1985
OUDIN_PER_C, OUDIN_OFFSET_C = 0.01, 5.0  # Oudin et al. 2005
# Oudin's formula was fitted to rivers' runoff. In four cells of the JRC's weather, from Seville to Belgium,
# it gives 82 to 93 % of Penman-Monteith's reference evapotranspiration, and so too wet a climate.
OUDIN_TO_REFERENCE = 1.15


def with_pet(monthly: pd.DataFrame, places: pd.DataFrame | float | None = None) -> pd.DataFrame:
    """The rows of monthly weather, with `pet_mm` filled in wherever it can be had.

    A month without PET takes the first of these daily rates that its data allow, times its days:

        0.0135 (T + 17.8) Rs / 2.45      Hargreaves' radiation formula
        1.15 x 0.01 (T + 5) Ra / 2.45    Oudin's formula, scaled to the reference evapotranspiration

    T is `tmean_c`, Rs is `srad_mj_m2`, and Ra is the radiation above the atmosphere at the cell's latitude.
    `places` is a table of `weather_cell` and `lat`, such as `simus`, or one latitude for all the rows.
    """
    month = monthly["month"].to_numpy(int)
    tmean_c, srad_mj_m2, pet_mm = (
        monthly[name].to_numpy(float) if name in monthly else np.full(len(monthly), np.nan)
        for name in ("tmean_c", "srad_mj_m2", "pet_mm")
    )
    if isinstance(places, pd.DataFrame):
        by_cell = places.reindex(columns=["weather_cell", "lat"]).groupby("weather_cell")["lat"].mean()
        lat = by_cell.reindex(monthly["weather_cell"]).to_numpy(float)
    else:
        lat = np.full(len(monthly), places, float)
    from_radiation = HARGREAVES_PER_C * (tmean_c + HARGREAVES_OFFSET_C) * srad_mj_m2
    by_oudin = OUDIN_PER_C * (tmean_c + OUDIN_OFFSET_C) * extraterrestrial_radiation(lat, month)
    used_mj_m2 = np.where(np.isnan(from_radiation), OUDIN_TO_REFERENCE * by_oudin, from_radiation)
    computed_mm = np.maximum(used_mj_m2, 0) / LATENT_HEAT_MJ_KG * MEAN_MONTH_DAYS[month - 1]
    return monthly.assign(pet_mm=np.where(np.isnan(pet_mm), computed_mm, pet_mm))


def extraterrestrial_radiation(lat: np.ndarray, month: np.ndarray) -> np.ndarray:
    """Radiation above the atmosphere in the middle of each month, in MJ/m2 a day.

    Ra = G d (w sin(lat) sin(s) + cos(lat) cos(s) sin(w)) / pi, where G is the solar constant, d the inverse
    squared distance to the sun, s its declination and w the hour angle of sunset (FAO paper 56, equations
    21 to 25). `lat` is in degrees, and has the shape of `month`.
    """
    day_of_year = (np.cumsum(MEAN_MONTH_DAYS) - (MEAN_MONTH_DAYS - 1) / 2)[month - 1]
    season, lat = 2 * np.pi * day_of_year / 365, np.radians(lat)
    nearness = 1 + 0.033 * np.cos(season)
    declination = 0.409 * np.sin(season - 1.39)
    sunset = np.arccos(np.clip(-np.tan(lat) * np.tan(declination), -1, 1))  # clipped in polar day and night
    height = sunset * np.sin(lat) * np.sin(declination) + np.cos(lat) * np.cos(declination) * np.sin(sunset)
    return SOLAR_CONSTANT_MJ_M2_DAY * nearness * height / np.pi


def pet_ratio(tmean_c: np.ndarray, warming_c: np.ndarray) -> np.ndarray:
    """PET after warming over PET before it, with radiation unchanged: 1 + warming / (T + 17.8).

    This is Hargreaves' radiation formula, and gives 3.6 % a degree at 10 C. Months below freezing take the
    ratio at 0 C, since the formula has none at -17.8 C (a judgement; they evaporate little).
    """
    return np.maximum(1 + warming_c / (np.fmax(tmean_c, 0) + HARGREAVES_OFFSET_C), 0)
