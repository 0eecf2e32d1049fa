"""From samples to carbon stocks at the models' depth."""

import numpy as np
import pandas as pd

from soc_pipeline.core.errors import InputError
from soc_pipeline.core.notes import Notes
from soc_pipeline.core.units import convert_back, out_of_range, outside
from soc_pipeline.sources.geo.soil import stock_t_c_ha
from soc_pipeline.sources.observations.samples import COLUMNS, FILE, RATES
from soc_pipeline.sources.readers.settings import TableFormat

# Tillage mixes the topsoil, so a sample of about its depth stands for all of it. Both are judgements.
DEPTH_RATIOS = (0.5, 1.34)
_MEDIAN_T_C_HA_PER_CM = (0.3, 12.5)  # 0.25 to 10 % C at 1.25 g/cm3: any other cropland is in a wrong unit
_MOST_MINERAL_PCT = 5  # a sample with more carbon is far lighter than its SimU's mean; a judgement
_PEAT_G_CM3 = 0.2  # the least density that the formula is allowed to give


def density_g_cm3(soc_pct: pd.Series) -> pd.Series:
    """Bulk density from organic carbon: 1.660 - 0.318 sqrt(% C) (Manrique and Jones 1991)."""
    return (1.660 - 0.318 * soc_pct.clip(lower=0) ** 0.5).clip(lower=_PEAT_G_CM3)


def with_stocks(rows: pd.DataFrame, soil: pd.DataFrame, form: TableFormat, notes: Notes) -> pd.DataFrame:
    """The rows with the stock of each sampled layer and its error. `soil` has that of each row's SimU."""
    soil = soil.reindex(columns=["bulk_density_g_cm3", "stones_pct"])
    lacking = rows["soc_t_c_ha"].isna() & rows["soc_pct"].notna() & rows["bulk_density_g_cm3"].isna()
    of_simu = soil["bulk_density_g_cm3"].where(rows["soc_pct"] <= _MOST_MINERAL_PCT)
    density = rows["bulk_density_g_cm3"].fillna(of_simu).fillna(density_g_cm3(rows["soc_pct"]))
    stones = rows["stones_pct"].fillna(soil["stones_pct"].where(lacking)).fillna(0)
    thickness_cm = rows["depth_cm"] - rows["top_cm"].fillna(0)
    per_pct = stock_t_c_ha(np.ones(1), density, stones, thickness_cm)
    stocks = rows.assign(
        soc_t_c_ha=rows["soc_t_c_ha"].fillna(rows["soc_pct"] * per_pct),
        soc_sd_t_c_ha=rows["soc_sd_t_c_ha"].fillna(rows["soc_pct_sd"] * per_pct),
    )
    _check_unit(rows, (stocks["soc_t_c_ha"] / thickness_cm)[~(rows["top_cm"] > 0)].median())
    _check_ranges(rows, form)
    for applies, origin in (
        (of_simu.notna(), "take their SimU's"),
        (of_simu.isna(), "get one from their carbon content (Manrique and Jones 1991)"),
    ):
        if count := (lacking & applies).sum():
            notes.add("assumption", f"{count:,} measurements without a bulk density {origin}.")
    return stocks


def _check_unit(rows: pd.DataFrame, typical_t_c_ha_per_cm: float) -> None:
    """Refuse a wrong unit for all samples."""
    low, high = _MEDIAN_T_C_HA_PER_CM
    too_rich = rows["soc_pct"].median() > high / 1.25  # the formula's low density would hide it
    if typical_t_c_ha_per_cm < low or typical_t_c_ha_per_cm > high or too_rich:
        name = "soc_pct" if rows["soc_pct"].notna().any() else "soc_t_c_ha"
        raise InputError(
            f"{rows[FILE].iloc[0]}: the median sample has {name} = {rows[name].median():.3g}, and holds "
            f"{30 * typical_t_c_ha_per_cm:.3g} t C/ha in 30 cm, unlike any cropland. State the units in "
            '[observations.columns], such as unit = "g/kg" for soc_pct, "kg/m2" for soc_t_c_ha or "kg/m3" '
            "for bulk_density_g_cm3."
        )


def _check_ranges(rows: pd.DataFrame, form: TableFormat) -> None:
    for column in COLUMNS:
        if column.range and (bad := outside(rows[column.name].to_numpy(float), column)).any():
            row, unit = rows[bad].iloc[0], form.stated(column.name).unit or column.unit
            value = convert_back(float(row[column.name]), unit, column.unit)
            raise InputError(
                f"{row[FILE]}: {column.name} of sample {row['observation']} "
                f"{out_of_range(value, column, unit)}. Correct it, state the column's unit or, if it is a "
                f"code for no value, set missing = [{value:.7g}] in [observations]."
            )


def join_layers(rows: pd.DataFrame, depth_cm: float) -> pd.DataFrame:
    """The rows with each profile's layers added to its top one, down to `depth_cm`.

    A profile is the rows of one place, year and management whose layers touch. Layers that cannot be
    joined stay rows of their own.
    """
    point = rows.groupby(["simu_id", "lon", "lat", "year", "scenario", *RATES], dropna=False).ngroup()
    unclear = rows["lon"].notna() & rows["top_cm"].isna()
    depths = rows["depth_cm"][unclear].groupby(point[unclear]).transform("nunique")
    if len(several := rows.loc[depths.index[depths > 1]]):
        raise InputError(
            f"{several[FILE].iloc[0]}: sample {several['observation'].iloc[0]} and another of its place and "
            "year differ in depth_cm, so they may be layers. Add a column top_cm, or write depths as 10-20."
        )
    rows = rows.assign(top_cm=rows["top_cm"].fillna(0), point=point)
    rows["core"] = rows.groupby(["point", "top_cm"]).cumcount()  # replicates pair up in their order
    reach = ["point", "core", "top_cm"]
    surface, deeper = rows[rows["top_cm"] == 0], rows[rows["top_cm"] > 0]
    while True:
        usable = deeper[(deeper["top_cm"] < depth_cm) & (deeper["depth_cm"] <= DEPTH_RATIOS[1] * depth_cm)]
        below = surface[["point", "core", "depth_cm"]].set_axis(reach, axis=1)
        below = below.join(usable.dropna(subset="soc_t_c_ha").set_index(reach), on=reach, how="inner")
        if below.empty:
            return pd.concat([surface, deeper]).sort_index()
        bottom_cm = below["depth_cm"].clip(upper=depth_cm)
        share = (bottom_cm - below["top_cm"]) / (below["depth_cm"] - below["top_cm"])
        # The errors of one core's layers are taken to go together.
        for name in ("soc_t_c_ha", "soc_sd_t_c_ha"):
            surface.loc[below.index, name] += share * below[name]
        surface.loc[below.index, "depth_cm"] = bottom_cm
        deeper = deeper[~deeper["observation"].isin(below["observation"])]
