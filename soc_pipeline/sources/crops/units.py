"""Units for a study without SimUs: each region's soil classes, or the squares of a grid.

Either way, the cropland of a region's units adds up to its arable land in `crop_areas`.
"""

import numpy as np
import pandas as pd
import shapely

from soc_pipeline.core.errors import InputError, InStudy, some
from soc_pipeline.core.notes import Notes
from soc_pipeline.sources.geo.codes import countries_of
from soc_pipeline.sources.geo.footprint import Footprint
from soc_pipeline.sources.geo.ground import Ground
from soc_pipeline.sources.geo.regions import region_areas_ha
from soc_pipeline.sources.geo.tables import CROPLAND_SHARE
from soc_pipeline.sources.projection import EQUAL_AREA, LON_LAT, M2_PER_HA, project

MAX_SQUARES = 200_000
LEAST_ARABLE_SHARE = 0.002  # judgements: of the median region's area, less or more points to a wrong unit
MOST_ARABLE_SHARE = 1.0


def unmapped_regions(codes: pd.Series) -> pd.DataFrame:
    """Boundaries without shapes, for a study that has no `[regions]`."""
    codes = codes.drop_duplicates().sort_values(ignore_index=True)
    return pd.DataFrame({"region": codes, "country": countries_of(codes), "name": codes, "shape": None})


def check_arable_areas(arable_ha: pd.Series, boundaries: pd.DataFrame) -> None:
    """Both areas are known, so a slip of a thousand shows."""
    share = (arable_ha / region_areas_ha(boundaries)).dropna()
    if len(share) and not LEAST_ARABLE_SHARE <= share.median() <= MOST_ARABLE_SHARE:
        raise InputError(
            InStudy(
                f"crops: the crops would cover {100 * share.median():.3g} % of the median region. State the "
                'unit of their area in crops.columns, such as area_ha = { unit = "kha" }, and list no totals.'
            )
        )


def class_sites(
    classes: pd.DataFrame, boundaries: pd.DataFrame, arable_ha: pd.Series, notes: Notes
) -> pd.DataFrame:
    """`simu_sites`, with a unit for each soil class. All of a region's lie at one point inside it."""
    inside = shapely.point_on_surface(boundaries["shape"].to_numpy())
    lon, lat = project(shapely.get_x(inside), shapely.get_y(inside), EQUAL_AREA, LON_LAT)
    places = boundaries[["region", "country"]].assign(lon=lon, lat=lat).replace([np.inf, -np.inf], np.nan)
    sites = places.merge(classes[classes.region.isin(arable_ha.index)], on="region")
    sources = sites.get("points_from", sites.region).fillna(sites.region)
    if len(borrowing := sites.region[sources != sites.region].unique()):
        message = (
            f"The soils of {some(borrowing, 12)} are those of a larger place, named in `simus.points_from`."
        )
        notes.add("assumption", message)
    share = sites.pop("share")
    cropland_ha = share * sites.region.map(arable_ha)
    area_ha = np.fmax(share * sites.region.map(region_areas_ha(boundaries)), cropland_ha)
    return sites.assign(simu_id=np.arange(1, len(sites) + 1), area_ha=area_ha, cropland_ha=cropland_ha)


def grid_sites(boundaries: pd.DataFrame, side_km: float) -> tuple[pd.DataFrame, Ground]:
    """`simu_sites` without cropland, and their ground: the squares of an equal-area grid, cut at borders."""
    side_m, shapes = 1000 * side_km, boundaries["shape"].to_numpy()
    if (count := shapely.area(shapes).sum() / side_m**2) > MAX_SQUARES:
        raise InputError(
            InStudy(
                f"simulation.grid_km: squares of {side_km:g} km would make {count:,.0f} units, and the limit "
                f"is {MAX_SQUARES:,}. Take {np.ceil(side_km * np.sqrt(count / MAX_SQUARES)):g} or more."
            )
        )
    pieces = [_cut(shape, side_m) for shape in shapes]
    polygons = np.concatenate(pieces)
    footprint = Footprint.of_polygons(polygons)
    x, y = footprint.inner_points().T
    lon, lat = project(x, y, EQUAL_AREA, LON_LAT)
    sites = boundaries[["region", "country"]].iloc[np.repeat(np.arange(len(pieces)), list(map(len, pieces)))]
    simu_ids = np.arange(1, len(sites) + 1)
    sites = sites.assign(simu_id=simu_ids, lon=lon, lat=lat, area_ha=shapely.area(polygons) / M2_PER_HA)
    return sites.reset_index(drop=True), Ground(simu_ids, footprint)


def _cut(shape: shapely.Geometry, side_m: float) -> np.ndarray:
    west, south, east, north = np.array(shape.bounds) // side_m
    x, y = (
        side_m * axis.ravel() for axis in np.meshgrid(np.arange(west, east + 1), np.arange(south, north + 1))
    )
    squares = shapely.box(x, y, x + side_m, y + side_m)
    shapely.prepare(shape)
    pieces = squares[shapely.intersects(shape, squares)]
    at_border = ~shapely.contains(shape, pieces)
    pieces[at_border] = shapely.intersection(pieces[at_border], shape)
    return pieces[shapely.area(pieces) >= M2_PER_HA]


def spread_arable_land(
    sites: pd.DataFrame, means: pd.DataFrame, arable_ha: pd.Series, notes: Notes
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The squares that get cropland, and their `raster_means`.

    A region's arable land goes to its squares that have every soil map, in proportion to their cropland on
    the land-cover map, or else to their area.
    """
    by_unit = means.pivot(index="simu_id", columns="quantity", values="mean").reindex(sites.simu_id)
    if CROPLAND_SHARE not in by_unit:
        notes.add(
            "assumption", "Without [land_cover], a region's arable land is spread evenly over its soils."
        )
    cropland_share = np.asarray(by_unit.get(CROPLAND_SHARE, 1.0))
    weight = sites.area_ha * np.where(by_unit.notna().all(axis=1), cropland_share, 0)
    sites, weight = sites[weight > 0], weight[weight > 0]
    cropland_ha = sites.region.map(arable_ha) * weight / weight.groupby(sites.region).transform("sum")
    if len(crowded := sites.region[cropland_ha > sites.area_ha].unique()):
        notes.add(
            "warning",
            f"In {some(crowded)}, the squares with soil data and cropland are too small for the arable land. "
            "They stand for all of it, and their area_ha was raised to hold it.",
        )
    sites = sites.assign(cropland_ha=cropland_ha, area_ha=np.maximum(sites.area_ha, cropland_ha))
    kept = means.simu_id.isin(sites.simu_id) & (means.quantity != CROPLAND_SHARE)
    return sites.reset_index(drop=True), means[kept]


def note_regions_without_units(
    boundaries: pd.DataFrame, arable_ha: pd.Series, with_soil: pd.Series, notes: Notes
) -> None:
    """Name what has soil but no crops, and crops but no soil. A whole country is named once."""
    if len(lacking := with_soil[~with_soil.isin(arable_ha.index)].unique()):
        notes.add("left_out", f"{some(lacking, 20)} have soils, but no crops or no boundary.")
    farmed = boundaries[boundaries.region.isin(arable_ha.index)]
    lacks_soil = ~farmed.region.isin(with_soil)
    whole = lacks_soil.groupby(farmed.country).transform("all")
    if lacks_soil.all():
        raise InputError(
            InStudy(f"no region has both soils and crops. Use the codes {some(arable_ha.index)}.")
        )
    for names, rows in ((farmed.country, whole), (farmed.region, lacks_soil & ~whole)):
        if rows.any():
            notes.add(
                "left_out",
                f"{some(names[rows].unique(), 20)} have no soil data. Their "
                f"{arable_ha[farmed.region[rows]].sum():,.0f} ha of arable land count in no total.",
            )
