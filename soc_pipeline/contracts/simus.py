"""The land of a study: its regions and simulation units (SimUs), whichever source made them."""

from dataclasses import replace

import pandas as pd
import pyarrow as pa

from soc_pipeline.core.schema import FLOAT, REGION, SIMU_ID, TEXT, WEATHER_CELL, Column, Table
from soc_pipeline.core.unit_ids import PARENT_SIMU_ID, UNIT_ID

COUNTRY = Column("country", TEXT, "Country code; the region itself for zones that have none.")
NAME = Column("name", TEXT, "Name of the region.")
LON = Column("lon", FLOAT, "Longitude of a point in the SimU.", "degrees", (-180, 180))
LAT = Column("lat", FLOAT, "Latitude of that point.", "degrees", (-90, 90))
AREA = Column("area_ha", FLOAT, "True area.", "ha", (0, 2e9))
CROPLAND = Column("cropland_ha", FLOAT, "Area that totals and policies count.", "ha", (0, 2e9))
BASELINE = Column("baseline", TEXT, "The SimU's baseline scenario.")
SYSTEM = Column("system", TEXT, "The labels of a unit's cropping system, joined.", optional=True)

SOIL = (
    Column("soc0_t_c_ha", FLOAT, "Stock at the start of the first year.", "t/ha", (0, 1500), True),
    Column("clay_pct", FLOAT, "Clay.", "%", (0, 100), True),
    Column("bulk_density_g_cm3", FLOAT, "Dry bulk density.", "g/cm3", (0.02, 2.65), True),
    Column("awc_mm", FLOAT, "Plant-available water in the profile.", "mm", (0, 1500), True),
    Column("depth_cm", FLOAT, "Depth of the soil profile.", "cm", (1, 1000), True),
    Column("elevation_m", FLOAT, "Elevation.", "m", (-450, 6000), True),
    Column("sand_pct", FLOAT, "Sand.", "%", (0, 100), True),
    Column("silt_pct", FLOAT, "Silt.", "%", (0, 100), True),
    Column("oc_pct", FLOAT, "Organic carbon, given or derived from the stock.", "%", (0, 70), True),
    Column("stones_pct", FLOAT, "Coarse fragments, by volume.", "%", (0, 100), True),
    Column("ph", FLOAT, "pH.", "pH", (2, 12), True),
    Column("caco3_g_kg", FLOAT, "Calcium carbonate.", "g/kg", (0, 1000), True),
    Column("n_g_kg", FLOAT, "Total nitrogen.", "g/kg", (0, 50), True),
)

REGIONS = Table(
    "regions",
    "Boundaries of the regions that hold SimUs.",
    key=("region",),
    columns=(
        REGION,
        COUNTRY,
        NAME,
        Column("wkb", pa.binary(), "Boundary as WKB, in longitude and latitude; missing if none is known."),
    ),
)

SIMUS = Table(
    "simus",
    "Simulation units with their region, area, weather cell and soil.",
    key=("simu_id",),
    columns=(
        *(SIMU_ID, REGION, COUNTRY, LON, LAT, AREA),
        replace(CROPLAND, made_from=("simu_sites.area_ha", "raster_means.mean")),
        replace(WEATHER_CELL, made_from=("simu_sites.lon", "simu_sites.lat")),
        BASELINE,
        *(replace(column, made_from=("raster_means.mean",)) for column in SOIL),
    ),
    extra="Any further soil quantity or label that the study names. With `[epic.systems]`, a row is one "
    "cropping system of a SimU, and has `unit_id`, `system`, and its `crop`, `rotation` or `irrigation`.",
)


def has_systems(simus: pd.DataFrame) -> bool:
    """Whether each row is one cropping system of a SimU. `core.unit_ids` explains their ids."""
    return PARENT_SIMU_ID in simus


def users_ids(simus: pd.DataFrame) -> pd.Series:
    """The id under which the user knows the SimU of each row."""
    return simus[PARENT_SIMU_ID if has_systems(simus) else "simu_id"]


def with_users_ids(simus: pd.DataFrame) -> pd.DataFrame:
    """With the ids named as in the stored table, for a setting in which the user names one of its columns."""
    return (
        simus.rename(columns={"simu_id": UNIT_ID, PARENT_SIMU_ID: "simu_id"}) if has_systems(simus) else simus
    )


def for_each_unit(rows: pd.DataFrame, simus: pd.DataFrame) -> pd.DataFrame:
    """A user's rows by `simu_id`, repeated for each cropping system of that SimU under the unit's id.

    Rows without a `simu_id`, or with one that `simus` lacks, stay as they are.
    """
    if not has_systems(simus) or "simu_id" not in rows:
        return rows
    units = simus.set_index(PARENT_SIMU_ID)["simu_id"].astype("Int64").rename("unit_id")
    joined = rows.join(units, on="simu_id").reset_index(drop=True)
    unit_ids = joined.pop("unit_id").fillna(joined["simu_id"])
    return joined.assign(simu_id=unit_ids.astype(rows["simu_id"].dtype))
