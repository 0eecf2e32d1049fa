"""Mean yields, and yields where the statistics have none that can be used."""

import numpy as np
import pandas as pd

from soc_pipeline.sources.crops.tables import FALLOW, FODDER_PER_GRAIN, GREEN_FODDER, OTHER, SMALL_GRAINS
from soc_pipeline.sources.geo.weighting import weighted_means


def mean_yields(crops: pd.DataFrame, by: list[str]) -> pd.Series:
    """For each group of rows, its harvest over the area whose yield is known."""
    return weighted_means(crops.yield_t_dm_ha, crops.area_ha, [crops[name] for name in by])


def cereal_yield_t_dm_ha(crops: pd.DataFrame) -> float:
    """How well a region's land grows plants: the mean yield of its small grains, or else of all its crops."""
    t_dm_ha, area_ha = crops.yield_t_dm_ha.to_numpy(float), crops.area_ha.to_numpy(float)
    known = ~np.isnan(t_dm_ha)
    cereal = known & np.isin(crops.crop.to_numpy(object), SMALL_GRAINS)
    rows = cereal if cereal.any() else known
    return float(np.average(t_dm_ha[rows], weights=area_ha[rows])) if rows.any() else np.nan


def fill_yields(crops: pd.DataFrame) -> pd.DataFrame:
    """Green fodder follows the region's cereals, and another crop takes its mean over the other regions.

    A crop whose yield is known nowhere joins the land that no crop explains.
    """
    crops = crops.astype({"yield_from": "str"})
    cereals = {region: cereal_yield_t_dm_ha(rows) for region, rows in crops.groupby("region")}
    fodder = FODDER_PER_GRAIN * crops.region.map(cereals).where(crops.crop.isin(GREEN_FODDER))
    rules = {
        "the region's cereals": fodder,
        "the other regions": crops.crop.map(mean_yields(crops, ["crop"])),
    }
    for rule, yields in rules.items():
        filled = crops.yield_t_dm_ha.isna() & yields.notna()
        crops.loc[filled, "yield_t_dm_ha"] = yields[filled]
        crops.loc[filled, "yield_from"] = rule
    crops.loc[crops.yield_t_dm_ha.isna() & (crops.crop != FALLOW), "crop"] = OTHER
    firsts = dict.fromkeys(("yield_t_dm_ha", "area_from", "yield_from", "split_by_area"), "first")
    return crops.groupby(["region", "crop"], as_index=False).agg({"area_ha": "sum", **firsts})
