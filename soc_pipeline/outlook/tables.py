"""Tables of the baseline's outlook."""

from functools import cache

import numpy as np
import pyarrow as pa

from soc_pipeline.contracts.responses import BAND_CAVEAT, BAND_LEVELS, statistic_name
from soc_pipeline.contracts.simus import COUNTRY, CROPLAND
from soc_pipeline.core.schema import FLAG, FLOAT, INT, REGION, TEXT, YEAR, Column, Table

RECORDED, RESAMPLED = "recorded weather", "no climate change"

_MODEL = ("model_arrays.numbers", "simus.cropland_ha")
_DRAWS = ("outlook_draws.draws_t_c_ha",)
_MEAN = ("outlook_draws.soc_t_c_ha",)
_SPREAD = ("outlook_draws.simu_change_t_c_ha_yr",)


def climate_label(name: str, resampled: np.ndarray) -> np.ndarray:
    """The `climate` of each row: its name, or else whether its weather is recorded."""
    return np.where(resampled, name or RESAMPLED, name or RECORDED)


_CROPLAND = Column(CROPLAND.name, FLOAT, "Cropland counted.", "ha")
_CLIMATE = Column(
    "climate",
    TEXT,
    f"The climate's name. Without one, `{RECORDED}`, or `{RESAMPLED}` where the last 20 years are resampled.",
)
_RESAMPLED = Column("resampled", FLAG, "Reaches past the given weather, so years are drawn from its last 20.")
_EXTRAPOLATED = Column("extrapolated", FLAG, "Reaches past the last year of the baseline's runs.")


@cache
def quantile_names(pattern: str) -> list[str]:
    return [pattern.format(statistic_name(level)) for level in BAND_LEVELS]


def _quantiles(pattern: str, of: str, unit: str, made_from: tuple[str, ...]) -> list[Column]:
    return [
        Column(name, FLOAT, f"{level:.0%} quantile of {of}.", unit, made_from=made_from)
        for name, level in zip(quantile_names(pattern), BAND_LEVELS, strict=True)
    ]


TOTAL_SOC, TOTAL_CHANGE = "total_soc_{}_t_c_ha", "total_change_{}_t_c_ha_yr"
SIMU_CHANGE = "simu_change_{}_t_c_ha_yr"

_PLACE = (
    Column("level", TEXT, "`region`, `country` or `overall`."),
    Column("place", TEXT, "Code of the region or country; `all` overall."),
)
_FIGURES = (
    _CROPLAND,
    _CLIMATE,
    _RESAMPLED,
    _EXTRAPOLATED,
    Column("soc_t_c", FLOAT, "Expected total stock at the end.", "t", made_from=_MEAN),
    Column("soc_t_c_ha", FLOAT, "The same, per hectare of cropland.", "t/ha"),
    *_quantiles(TOTAL_SOC, "that stock, over simulated totals", "t/ha", _DRAWS),
    Column(
        "change_t_c_ha_yr",
        FLOAT,
        "Expected yearly change. The first simulated year is a start-up, and has none.",
        "t/ha/yr",
        made_from=_MEAN,
    ),
    *_quantiles(TOTAL_CHANGE, "that change, over simulated totals", "t/ha/yr", _DRAWS),
    *_quantiles(SIMU_CHANGE, "one SimU's change in one year, over the cropland", "t/ha/yr", _SPREAD),
    Column(
        "median_minus_mean_t_c_ha_yr",
        FLOAT,
        "The SimUs' median change, less their mean change.",
        "t/ha/yr",
        made_from=_SPREAD,
    ),
    Column(
        "median_minus_mean_pct", FLOAT, "As a share of the mean's size; missing if that is under 0.01.", "%"
    ),
)

OUTLOOK_DRAWS = Table(
    "outlook_draws",
    "Simulated baseline stocks of each region. A draw has the same weather years in every region.",
    key=("region", "climate", "year"),
    regional=True,
    columns=(
        REGION,
        YEAR,
        COUNTRY,
        _CROPLAND,
        Column("climate", TEXT, "The climate's name; empty if the study gives none."),
        _RESAMPLED,
        _EXTRAPOLATED,
        Column("soc_t_c_ha", FLOAT, "Expected mean stock at the end of the year.", "t/ha", made_from=_MODEL),
        Column("draws_t_c_ha", pa.list_(pa.float32()), "That stock in each draw.", "t/ha", made_from=_MODEL),
        Column(
            "simu_change_t_c_ha_yr",
            pa.list_(pa.float32()),
            "SimUs' change in the year, at the middle of each hundredth of the cropland; 0 at the start.",
            "t/ha/yr",
            made_from=_MODEL,
        ),
    ),
)

BASELINE_PERIODS = Table(
    "baseline_periods",
    f"The baseline's stock and change over each period, by region, by country and overall. {BAND_CAVEAT}",
    key=("level", "place", "first_year", "last_year", "climate"),
    columns=(
        *_PLACE,
        Column(
            "first_year",
            INT,
            "Change counts from the start of this year, or from the end of the first simulated year.",
        ),
        Column("last_year", INT, "And until the end of this one."),
        Column(
            "kind",
            TEXT,
            "`decade`; all `simulated` years; the `future` after them or after the shared history; or the "
            "`study`'s own.",
        ),
        *_FIGURES,
        Column("change_pct_yr", FLOAT, "Compound yearly growth of the expected stock.", "%", made_from=_MEAN),
        Column("target_pct_yr", FLOAT, "The study's target for that growth.", "%"),
        Column(
            "target_probability",
            FLOAT,
            "Share of draws that reach it; missing if today's carbon inputs are assumed.",
            range=(0, 1),
            made_from=_DRAWS,
        ),
    ),
)

BASELINE_YEARS = Table(
    "baseline_years",
    f"The baseline's stock and change in each year, by region, by country and overall. {BAND_CAVEAT}",
    key=("level", "place", "year", "climate"),
    columns=(*_PLACE, YEAR, *_FIGURES),
)
