"""The tables `simu_sites` and `regions`: where each SimU lies, and in which zone it is modelled."""

import numpy as np
import pandas as pd
import shapely

from soc_pipeline.core.errors import InputError, InStudy, some
from soc_pipeline.core.notes import Notes
from soc_pipeline.sources.geo.codes import are_nuts, check_codes, countries_of, name_simus
from soc_pipeline.sources.geo.footprint import Footprint
from soc_pipeline.sources.geo.regions import merge_regions, nearest, overlaps, region_areas_ha
from soc_pipeline.sources.geo.settings import Regions
from soc_pipeline.sources.geo.simus import AREA_TOLERANCE, SimuLayer
from soc_pipeline.sources.projection import EQUAL_AREA, LON_LAT, project

# Stated areas of points, as a multiple of their region's area. Both bounds are judgements.
_SUSPECT_CROWDING, _IMPOSSIBLE_CROWDING = 1.5, 50
_COVERED_TWICE = 1.5  # regions that hold this multiple of a SimU's area overlap each other


def place_simus(
    simus: SimuLayer, boundaries: pd.DataFrame | None, settings: Regions, notes: Notes
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table `simu_sites`, and the boundaries of the regions that hold SimUs.

    `boundaries` come from `read_regions`; without them, the SimUs' own `region` column places them.
    """
    if boundaries is None:
        boundaries = pd.DataFrame({name: pd.Series(dtype="str") for name in ("region", "country", "name")})
        boundaries["shape"] = None
    sites = _place(notes, simus, boundaries, settings)
    sites, boundaries = _rezone(sites, boundaries, simus, settings)
    check_codes(simus.label, sites.region)
    held = sites[["region", "country"]].dropna(subset="region").drop_duplicates("region")
    return sites, held.merge(boundaries.drop(columns="country"), on="region", how="left")


def _place(notes: Notes, simus: SimuLayer, boundaries: pd.DataFrame, settings: Regions) -> pd.DataFrame:
    """The SimUs' table with `lon`, `lat`, `region` and `country`. Its own region wins over the map."""
    sites, footprint = simus.table.copy(), simus.footprint
    for message, ids in simus.warnings:
        name_simus(notes, "warning", f"SimUs with {message}", ids)
    for name in ("region", "country"):
        sites[name] = sites.get(name, pd.Series(index=sites.index, dtype="str"))
    sites["lon"] = sites["lat"] = np.nan
    if footprint:
        inner = footprint.inner_points()
        sites["lon"], sites["lat"] = np.round(project(inner[:, 0], inner[:, 1], EQUAL_AREA, LON_LAT), 7)
        if footprint.shapes.ndim == 1:
            point, zone = footprint.zones_at(shapely.points(inner))
            message = "SimUs that overlap another, so that totals count some ground twice"
            name_simus(notes, "warning", message, sites.simu_id.iloc[np.unique(point[point != zone])])
    if len(boundaries):
        if footprint and _is_another_zoning(sites.region.dropna(), boundaries.region):
            notes.add("assumption", "The SimUs' `region` column is of another zoning; the boundaries decide.")
            sites["region"] = pd.Series(index=sites.index, dtype="str")
        foreign = sites.region.notna() & ~sites.region.isin(boundaries.region)
        name_simus(
            notes,
            "warning",
            f"The SimUs' region codes {some(sorted(sites.region[foreign].dropna().unique()), 40)} are not "
            "in the boundary file, which may be of another NUTS edition. They are kept, without a boundary",
            sites.simu_id[foreign],
        )
        unplaced = sites.region.isna().to_numpy()
        if footprint and unplaced.any():
            found = _regions_on_map(notes, sites, footprint.only(unplaced), boundaries, settings)
            sites["region"] = sites.region.fillna(found)
        if sites.region.isna().all():
            seen = f"SimU {sites.simu_id[0]} is at longitude {sites.lon[0]:.3f}, latitude {sites.lat[0]:.3f}"
            raise InputError(
                f"{simus.label}: no SimU lies in a region of {settings.path}. "
                + (f"{seen}; check both CRSs and the order of the axes." if footprint else "Add lon and lat.")
            )
        if simus.are_points:
            _check_stated_areas(notes, simus.label, sites, boundaries)
    mapped = sites.region.map(boundaries.set_index("region").country).astype("str")
    sites["country"] = mapped.fillna(sites.country).fillna(countries_of(sites.region))
    return sites


def _is_another_zoning(stated: pd.Series, mapped: pd.Series) -> bool:
    """Whether the codes are neither the map's, nor those of another NUTS edition at the map's level."""
    if stated.empty or stated.isin(mapped).any():
        return False
    return not (are_nuts(stated) and are_nuts(mapped) and stated.str.len().isin(mapped.str.len()).any())


def _check_stated_areas(notes: Notes, label: str, sites: pd.DataFrame, boundaries: pd.DataFrame) -> None:
    """A point's area is only stated, so its region is all there is to check it by."""
    times = (sites.groupby("region").area_ha.sum() / region_areas_ha(boundaries)).dropna()
    if times.median() > _IMPOSSIBLE_CROWDING:
        raise InputError(
            f"{label}: area_ha adds up to {times.max():,.0f} times the area of {times.idxmax()}. State its "
            'unit in simus.columns, such as area_ha = { unit = "m2" }.'
        )
    crowded = times.index[times > _SUSPECT_CROWDING]
    message = f"The SimUs of {some(crowded)} add up to far more than the region's area; check area_ha"
    name_simus(notes, "warning", message, sites.simu_id[sites.region.isin(crowded)])


def _regions_on_map(
    notes: Notes, sites: pd.DataFrame, footprint: Footprint, boundaries: pd.DataFrame, settings: Regions
) -> pd.Series:
    shapes, codes = boundaries["shape"].to_numpy(), boundaries.region
    pairs = overlaps(footprint, shapes)
    pairs["share"] = pairs.area_ha / footprint.total(footprint.area_ha)[pairs.zone]
    covered = pairs.groupby("zone").share.sum()
    if (twice := covered.index[covered > _COVERED_TWICE]).size:
        raise InputError(
            InStudy(
                f"regions.path: {some(codes[pairs.region[pairs.zone == twice[0]]].tolist())} "
                f"overlap at SimU {sites.simu_id[twice[0]]}. Give one zoning, of one level and edition."
            )
        )
    rest = pairs[pairs.zone.duplicated() & (pairs.share > AREA_TOLERANCE)]
    message = "SimUs that cross a border count wholly in the region that holds most of them"
    name_simus(notes, "assumption", message, sites.simu_id[rest.zone.unique()])
    outside = ~sites.index.isin(pairs.zone)
    snapped = nearest(footprint.only(outside), shapes, settings.snap_km)
    message = f"SimUs just outside every region joined the nearest, within {settings.snap_km:g} km"
    name_simus(notes, "assumption", message, sites.simu_id[snapped.index])
    return pd.concat([pairs.groupby("zone").region.first(), snapped]).map(codes).astype("str")


def _rezone(
    sites: pd.DataFrame, boundaries: pd.DataFrame, simus: SimuLayer, settings: Regions
) -> tuple[pd.DataFrame, pd.DataFrame]:
    if settings.by == "country":
        if sites.country.isna().all():
            raise InputError(
                InStudy(
                    'regions.by = "country" needs regions.path, or a `country` or `region` '
                    "column of the SimUs."
                )
            )
        if len(boundaries):
            boundaries = merge_regions(boundaries.assign(region=boundaries.country, name=boundaries.country))
        return sites.assign(region=sites.country), boundaries
    if settings.by == "simu":
        codes = sites.simu_id.astype("str")
        shapes = simus.footprint.outlines() if simus.footprint and not simus.are_points else None
        sites = sites.assign(region=codes, country=sites.country.fillna(codes))
        return sites, sites[["region", "country"]].assign(name="SimU " + codes, shape=shapes)
    return sites, boundaries
