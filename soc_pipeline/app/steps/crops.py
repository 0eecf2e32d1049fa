"""The steps that read the crops of each region, and make units for a study that has no SimUs of its own."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from soc_pipeline.app.steps import geo
from soc_pipeline.app.study import Study
from soc_pipeline.contracts.simus import REGIONS, SIMUS
from soc_pipeline.contracts.weather import WEATHER_CELLS
from soc_pipeline.core.errors import InputError, InStudy
from soc_pipeline.lake.step import Job, Step
from soc_pipeline.simulation.settings import Simulation
from soc_pipeline.sources.crops.settings import Crops, SoilClasses
from soc_pipeline.sources.crops.tables import CROP_AREAS
from soc_pipeline.sources.geo.files import files_to_open
from soc_pipeline.sources.geo.settings import JoinSettings, Regions
from soc_pipeline.sources.geo.tables import RASTER_MEANS, SIMU_PARTS
from soc_pipeline.sources.readers.paths import unfolded


@dataclass(frozen=True)
class UnitSettings:
    crops: Crops
    regions: Regions
    soil_classes: SoilClasses | None
    rasters: geo.RasterSettings | None  # of a grid, which a study without soil classes has
    grid_km: float
    join: JoinSettings


def _makes_units(study: Study) -> bool:
    has_regions = study.soil_classes or (study.regions and study.regions.path)
    return bool(study.crops and has_regions and not study.simus)


def _has_grid(study: Study) -> bool:
    return bool(study.soil and not study.soil_classes)


def _crop_files(study: Study) -> dict[str, list[Path]]:
    assert study.crops
    return {"crops": unfolded(study.files(study.crops.path))}


def _unit_files(study: Study) -> dict[str, list[Path]]:
    files = _crop_files(study) | geo.land_files(study)
    if study.soil_classes:
        files["soil_classes"] = unfolded(study.files(study.soil_classes.path))
    return files | (geo.raster_files(study) if _has_grid(study) else {})


def _unit_settings(study: Study, part: str) -> UnitSettings:
    assert study.crops
    return UnitSettings(
        crops=study.crops,
        regions=study.regions or Regions(),
        soil_classes=study.soil_classes,
        rasters=geo.raster_settings(study) if _has_grid(study) else None,
        grid_km=(study.simulation or Simulation()).grid_km,
        join=geo.join_settings(study),
    )


def units(job: Job, settings: UnitSettings) -> None:
    """Each region's crops, and the units among which its arable land is shared."""
    from soc_pipeline.sources.crops import units
    from soc_pipeline.sources.crops.ingest import note_what_is_borrowed, read_crops
    from soc_pipeline.sources.crops.soil_classes import read_soil_classes
    from soc_pipeline.sources.geo.harmonise import harmonise
    from soc_pipeline.sources.geo.regions import read_regions, region_areas_ha, regions_table

    if settings.regions.by != "region":
        raise InputError(InStudy("regions.by needs [simus]. For countries, give their boundaries instead."))
    classes = sites = means = None
    if section := settings.soil_classes:
        classes = read_soil_classes(
            job.sources["soil_classes"], section, settings.join.soc_depth_cm, job.notes
        )
    if path := settings.regions.path:
        boundaries = read_regions(files_to_open(job.sources)[path], settings.regions)
    else:
        assert classes is not None
        boundaries = units.unmapped_regions(classes.region)
    land_ha = region_areas_ha(boundaries).fillna(1).to_dict()
    crops = read_crops(job.sources["crops"], settings.crops, land_ha, job.notes)
    arable_ha = crops.groupby("region").area_ha.sum()
    units.check_arable_areas(arable_ha, boundaries)

    if classes is not None:
        units.note_regions_without_units(boundaries, arable_ha, classes.region, job.notes)
        sites = units.class_sites(classes, boundaries, arable_ha, job.notes)
    elif settings.rasters:
        sites, means = _grid_units(job, boundaries, arable_ha, settings.rasters, settings.grid_km)
        job.write(RASTER_MEANS, means)
    if sites is not None:
        cells = job.read_optional(WEATHER_CELLS)
        job.write(SIMUS, harmonise(sites, means, cells, settings.join, job.notes))
        crops = crops[crops.region.isin(sites.region)]
    note_what_is_borrowed(crops, job.notes)
    job.write(CROP_AREAS, crops)
    job.write(REGIONS, regions_table(boundaries[boundaries.region.isin(crops.region)]))
    job.metadata |= {"regions": int(crops.region.nunique()), "cropland_ha": float(crops.area_ha.sum())}


def _grid_units(
    job: Job, boundaries: pd.DataFrame, arable_ha: pd.Series, rasters: geo.RasterSettings, grid_km: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    from soc_pipeline.sources.crops import units
    from soc_pipeline.sources.geo.means import raster_means

    squares, ground = units.grid_sites(boundaries[boundaries.region.isin(arable_ha.index)], grid_km)
    files = files_to_open(job.sources)
    means = raster_means(ground, rasters.soil_maps, rasters.land_cover, files, rasters.depth_cm, job.notes)
    sites, means = units.spread_arable_land(squares, means, arable_ha, job.notes)
    units.note_regions_without_units(boundaries, arable_ha, sites.region, job.notes)
    parts = ground.to_table()
    job.write(SIMU_PARTS, parts.filter(pd.Index(parts["simu_id"].to_numpy()).isin(sites.simu_id)))
    return sites, means


def crop_areas(job: Job, settings: Crops) -> None:
    """The crops of the regions that hold the study's own SimUs, which keep their own cropland."""
    from soc_pipeline.sources.crops.ingest import note_what_is_borrowed, read_crops

    land_ha = job.read(SIMUS, ["region", "area_ha"]).groupby("region").area_ha.sum().to_dict()
    crops = read_crops(job.sources["crops"], settings, land_ha, job.notes)
    note_what_is_borrowed(crops, job.notes)
    job.write(CROP_AREAS, crops)


def _unread_sections(study: Study, part: str = "") -> list[str]:
    """Why sections of the study would have no effect."""
    reasons = {
        "[crops] is not read without [regions], [soil_classes] or [simus].": (
            study.crops and not (study.simus or _makes_units(study))
        ),
        "[soil_classes] is not read without [crops], nor with [simus].": (
            study.soil_classes and not _makes_units(study)
        ),
        "Without [simus], the maps of [soil] and [land_cover] are not read.": (
            (study.soil or study.land_cover) and not (study.simus or study.crops)
        ),
        "With [soil_classes], the maps of [soil] and [land_cover] are not read.": (
            study.soil_classes and _makes_units(study) and (study.soil or study.land_cover)
        ),
    }
    return [reason for reason, holds in reasons.items() if holds]


def unread_sections(job: Job, reasons: list[str]) -> None:
    for reason in reasons:
        job.notes.add("warning", reason)


STEPS: tuple[Step, ...] = (
    Step(
        "unread_sections",
        "ingest",
        unread_sections,
        writes=(),
        when=lambda study: bool(_unread_sections(study)),
        settings=_unread_sections,
    ),
    Step(
        "units",
        "ingest",
        units,
        writes=(SIMUS, REGIONS, CROP_AREAS, RASTER_MEANS, SIMU_PARTS),
        reads=(WEATHER_CELLS,),
        when=_makes_units,
        settings=_unit_settings,
        sources=_unit_files,
    ),
    Step(
        "crop_areas",
        "ingest",
        crop_areas,
        writes=(CROP_AREAS,),
        reads=(SIMUS,),
        when=lambda study: bool(study.crops and study.simus),
        settings=lambda study, part: study.crops,
        sources=_crop_files,
    ),
)
