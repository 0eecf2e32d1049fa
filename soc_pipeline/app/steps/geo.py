"""The steps that make `simus`. There are three, so that new weather or boundaries redo no raster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from soc_pipeline.app.study import Study
from soc_pipeline.contracts.simus import REGIONS, SIMUS
from soc_pipeline.contracts.weather import WEATHER_CELLS
from soc_pipeline.core.errors import InputError, InStudy, Problems, some
from soc_pipeline.core.settings import Paths
from soc_pipeline.lake.step import Job, Step
from soc_pipeline.sources.geo.files import MapSources, files_to_open, main_files
from soc_pipeline.sources.geo.presets import SoilSource, check_further_names, soil_sources
from soc_pipeline.sources.geo.settings import JoinSettings, LandCover, Regions, Simus, Soil
from soc_pipeline.sources.geo.tables import RASTER_MEANS, SIMU_PARTS, SIMU_SITES
from soc_pipeline.sources.readers.settings import TableSource


def soil_depth_cm(study: Study) -> float:
    """The depth of the SimUs' carbon, which a study without `[soil]` has too."""
    return (study.soil or Soil()).soc_depth_cm


def map_files(study: Study, **settings: Sequence[Paths | None]) -> dict[str, list[Path]]:
    """A step's `sources` for these `path` settings, by label."""
    problems = Problems()
    matches: dict[str, dict[Paths, list[Path]]] = {}
    for label, entries in settings.items():
        for typed in filter(None, entries):
            with problems.gather():
                matches.setdefault(label, {})[typed] = main_files(study.files(typed))
    problems.refuse()
    return {label: MapSources(to_open) for label, to_open in matches.items()}


@dataclass(frozen=True)
class SiteSettings:
    simus: Simus | None
    regions: Regions


def site_settings(study: Study) -> SiteSettings:
    check_further_names(study.simus, study.soil)
    return SiteSettings(study.simus, study.regions or Regions())


def land_files(study: Study) -> dict[str, list[Path]]:
    simus = [study.simus.path, study.simus.attributes] if study.simus else []
    return map_files(study, simus=simus, regions=[study.regions.path] if study.regions else [])


def simu_sites(job: Job, settings: SiteSettings) -> None:
    from soc_pipeline.sources.geo.regions import read_regions, regions_table
    from soc_pipeline.sources.geo.simus import read_simus
    from soc_pipeline.sources.geo.sites import place_simus

    files, problems = files_to_open(job.sources), Problems()
    boundaries = layer = None
    if settings.regions.path:
        with problems.gather():
            boundaries = read_regions(files[settings.regions.path], settings.regions)
    if section := settings.simus:
        with problems.gather():
            layer = read_simus(files[section.path], section, files.get(section.attributes or "", ()))
    problems.refuse()
    if layer:
        sites, boundaries = place_simus(layer, boundaries, settings.regions, job.notes)
        job.write(SIMU_SITES, sites)
        job.headers["simus"] = layer.headers
        if ground := layer.ground():
            job.write(SIMU_PARTS, ground.to_table())
    job.write(REGIONS, regions_table(boundaries))


@dataclass(frozen=True)
class RasterSettings:
    soil_maps: Mapping[str, SoilSource]
    land_cover: LandCover | None
    depth_cm: float


def _soil_maps(study: Study) -> dict[str, SoilSource]:
    soil = study.soil or Soil()
    return soil_sources(soil, study.files(soil.path)[0] if soil.path else None)


def raster_files(study: Study) -> dict[str, list[Path]]:
    soil = [path for source in _soil_maps(study).values() for path in source.paths]
    return map_files(study, soil=soil, land_cover=[study.land_cover.path] if study.land_cover else [])


def raster_settings(study: Study) -> RasterSettings:
    return RasterSettings(_soil_maps(study), study.land_cover, soil_depth_cm(study))


def _has_rasters(study: Study) -> bool:
    maps = study.soil and study.soil.model_dump(exclude={"soc_depth_cm"}, exclude_defaults=True)
    return bool(study.simus and (maps or study.land_cover))


def raster_means(job: Job, settings: RasterSettings) -> None:
    from soc_pipeline.sources.geo import means
    from soc_pipeline.sources.geo.ground import Ground

    if not job.has(SIMU_PARTS):
        raise InputError(
            InStudy("simus: its file has no coordinates, which rasters need. Add `lon` and `lat`.")
        )
    ground, files = Ground.from_table(job.arrow(SIMU_PARTS)), files_to_open(job.sources)
    rows = means.raster_means(
        ground, settings.soil_maps, settings.land_cover, files, settings.depth_cm, job.notes
    )
    job.write(RASTER_MEANS, rows)
    for label, paths in job.sources.items():
        job.headers[label] = {"mean": some([file.name for file in main_files(paths)])}


def join_settings(study: Study) -> JoinSettings:
    return JoinSettings(
        baseline="today" if study.simulation else study.baseline,
        exclude_regions=study.exclude_regions,
        soc_depth_cm=soil_depth_cm(study),
        weather_grid=study.weather.grid if study.weather else None,
        max_distance_km=study.weather.max_distance_km if study.weather else 0,
        weather_is_needed=study.simulation is not None,
    )


@dataclass(frozen=True)
class SimuTableSettings:
    join: JoinSettings
    systems: TableSource | None  # the cropping systems that the study keeps apart


def _system_files(study: Study) -> dict[str, list[Path]]:
    return {"epic_systems": study.files(study.epic.systems.path)} if study.epic and study.epic.systems else {}


def simus(job: Job, settings: SimuTableSettings) -> None:
    from soc_pipeline.sources.geo.harmonise import harmonise

    means, cells = (job.read_optional(table) for table in (RASTER_MEANS, WEATHER_CELLS))
    rows = harmonise(job.read(SIMU_SITES), means, cells, settings.join, job.notes)
    if settings.systems:
        from soc_pipeline.sources.epic.units import split_simus

        rows = split_simus(rows, job.sources["epic_systems"], settings.systems, job.notes)
    job.metadata |= {"regions": int(rows.region.nunique()), "cropland_ha": float(rows.cropland_ha.sum())}
    job.write(SIMUS, rows)


# With [crops] and no [simus], the step `units` makes `simus` and `regions`.
STEPS: tuple[Step, ...] = (
    Step(
        "simu_sites",
        "ingest",
        simu_sites,
        writes=(SIMU_SITES, REGIONS, SIMU_PARTS),
        when=lambda study: bool(study.simus or (study.regions and study.regions.path and not study.crops)),
        settings=lambda study, part: site_settings(study),
        sources=land_files,
    ),
    Step(
        "raster_means",
        "ingest",
        raster_means,
        writes=(RASTER_MEANS,),
        reads=(SIMU_PARTS,),
        when=_has_rasters,
        settings=lambda study, part: raster_settings(study),
        sources=raster_files,
    ),
    Step(
        "simus",
        "ingest",
        simus,
        writes=(SIMUS,),
        reads=(SIMU_SITES, RASTER_MEANS, WEATHER_CELLS),
        when=lambda study: study.simus is not None,
        settings=lambda study, part: SimuTableSettings(
            join_settings(study), study.epic.systems if study.epic else None
        ),
        sources=_system_files,
    ),
)
