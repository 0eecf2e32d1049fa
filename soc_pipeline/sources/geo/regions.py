"""Region boundaries, and the rule that gives each SimU one region."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from soc_pipeline.contracts.simus import COUNTRY, NAME
from soc_pipeline.core.errors import InputError, some
from soc_pipeline.core.schema import REGION
from soc_pipeline.sources.geo.codes import are_nuts, countries_of
from soc_pipeline.sources.geo.files import main_files
from soc_pipeline.sources.geo.footprint import Footprint, dissolve
from soc_pipeline.sources.geo.settings import Regions
from soc_pipeline.sources.geo.vector import read_features
from soc_pipeline.sources.projection import EQUAL_AREA, LON_LAT, M2_PER_HA, reproject
from soc_pipeline.sources.readers.settings import TableFormat
from soc_pipeline.sources.readers.table import read_table

_ALIASES = {"region": ("NUTS_ID",), "country": ("CNTR_CODE",), "name": ("NAME_LATN", "NUTS_NAME")}
_DETAIL_DEGREES = 1e-4  # about 10 m: drops the vertices that projecting added, and little else


def read_regions(files: Sequence[Path], settings: Regions) -> pd.DataFrame:
    """`region`, `country`, `name` and `shape` (equal-area), sorted by region."""
    pieces = []
    for file in main_files(files):
        for features in read_features(file, settings, "regions"):
            rows = read_table(
                features.attributes,
                (REGION, COUNTRY, NAME),
                TableFormat(columns=settings.columns),
                section="regions",
                optional=("country", "name"),
                filled=("region",),
                aliases=_ALIASES,
                label=features.label,
            ).to_pandas()
            pieces.append(rows.assign(shape=features.polygons()))
    rows = pd.concat(pieces, ignore_index=True).reindex(columns=["region", "country", "name", "shape"])
    rows = _one_level(some(files, 2), rows, settings.level)
    rows["country"] = rows.country.astype("str").fillna(countries_of(rows.region))
    return merge_regions(rows.assign(name=rows["name"].astype("str").fillna(rows.region)))


def regions_table(boundaries: pd.DataFrame) -> pd.DataFrame:
    """The table `regions`, from boundaries as `read_regions` gives them."""
    shapes = boundaries["shape"].to_numpy(object, na_value=None)
    outlines = shapely.simplify(reproject(shapes, EQUAL_AREA, LON_LAT), _DETAIL_DEGREES)
    names = boundaries["name"].fillna(boundaries.region)
    return boundaries.drop(columns="shape").assign(name=names, wkb=shapely.to_wkb(outlines))


def region_areas_ha(boundaries: pd.DataFrame) -> pd.Series:
    """By region; missing for one without a shape."""
    return pd.Series(shapely.area(boundaries["shape"].to_numpy()) / M2_PER_HA, boundaries.region)


def merge_regions(rows: pd.DataFrame) -> pd.DataFrame:
    """One row for each code, with the union of its shapes."""
    group, _ = pd.factorize(rows.region, sort=True)
    merged = rows.drop_duplicates("region").sort_values("region", ignore_index=True)
    return merged.assign(shape=dissolve(rows["shape"].to_numpy(), group))


def _one_level(label: str, rows: pd.DataFrame, level: int | None) -> pd.DataFrame:
    # A level is the length of the code, whatever an edition calls the column that holds it.
    levels = rows.region.str.len() - 2
    nested = are_nuts(rows.region) and rows.region.str[:-1].isin(rows.region).any()
    if level is None and not nested:
        return rows
    nuts = rows.region.str.fullmatch("[A-Z]{2}[0-9A-Z]{0,3}").all()
    wanted = levels == (2 if level is None else level)
    if not (nuts and wanted.any()):
        held = f"the NUTS levels {some(sorted(levels.unique()))}" if nuts else "codes that are not NUTS codes"
        raise InputError(f"{label}: holds {held}. Set regions.level to a level that it has, or leave it out.")
    return rows[wanted].copy()


def overlaps(footprint: Footprint, shapes: np.ndarray) -> pd.DataFrame:
    """`zone`, `region` (an index of `shapes`) and their common `area_ha`; a zone's largest comes first."""
    shapely.prepare(shapes)
    pieces = []
    for zone, polygons in footprint.chunks():
        region, part = shapely.STRtree(polygons).query(shapes, predicate="intersects")
        common = polygons[part]
        crossing = ~shapely.contains_properly(shapes[region], common)
        common[crossing] = shapely.intersection(common[crossing], shapes[region[crossing]])
        area_ha = pd.Series(shapely.area(common) / M2_PER_HA, name="area_ha")
        pieces.append(area_ha.groupby([zone[part], region]).sum())
    pairs = pd.concat(pieces).groupby(level=[0, 1]).sum().round(8).rename_axis(["zone", "region"])
    return (
        pairs[pairs > 0]
        .reset_index()
        .sort_values(["zone", "area_ha", "region"], ascending=[True, False, True])
    )


def nearest(footprint: Footprint, shapes: np.ndarray, within_km: float) -> pd.Series:
    """By zone, the index of the nearest shape. Zones with none in reach are absent."""
    tree = shapely.STRtree(shapes)
    pieces = [pd.DataFrame({"zone": [], "region": [], "metres": []}, dtype=int)]
    for zone, polygons in footprint.chunks() if within_km else ():
        (part, region), metres = tree.query_nearest(polygons, within_km * 1000, return_distance=True)
        pieces.append(pd.DataFrame({"zone": zone[part], "region": region, "metres": metres}))
    return pd.concat(pieces).sort_values(["metres", "region"]).groupby("zone").region.first()
