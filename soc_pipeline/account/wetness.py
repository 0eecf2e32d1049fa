"""How wet each unit's climate is, which decides its N2O factors."""

import pandas as pd

from soc_pipeline.sources.weather.climates import todays_climate, weather_of
from soc_pipeline.sources.weather.pet import with_pet

# Any other label of irrigation means that there is some.
RAIN_FED_LABELS = r"(?i)\s*(rf|rain.*|dry.*|no.*|unirr.*|n|0(\.0*)?|false)?\s*"


def wetness_rows(simus: pd.DataFrame, monthly: pd.DataFrame) -> pd.DataFrame:
    """The rows of `simu_wetness`, from the normals of today's climate."""
    normals = todays_climate(with_pet(weather_of(monthly), simus)).reindex(
        columns=["weather_cell", "prcp_mm", "pet_mm"]
    )
    yearly = normals.groupby("weather_cell").sum(min_count=12)
    label = "irrigation" if "irrigation" in simus else "irrigated"
    irrigation = simus.reindex(columns=[label])[label].astype("str").fillna("")
    return simus[["simu_id", "region"]].assign(
        wetness=simus.weather_cell.map(yearly.prcp_mm / yearly.pet_mm),
        irrigated=~irrigation.str.fullmatch(RAIN_FED_LABELS),
    )
