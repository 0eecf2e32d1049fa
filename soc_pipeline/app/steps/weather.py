"""The steps that read weather and its change."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from soc_pipeline.app.steps import geo
from soc_pipeline.app.study import Study
from soc_pipeline.contracts.simus import SIMUS
from soc_pipeline.contracts.weather import WARMING, WEATHER_CELLS, WEATHER_MONTHLY, variables_among
from soc_pipeline.lake.step import Job, Step
from soc_pipeline.sources.geo.files import files_to_open
from soc_pipeline.sources.readers.paths import NETCDF, format_of, unfolded
from soc_pipeline.sources.warming.settings import Warming
from soc_pipeline.sources.weather.settings import WEATHER_SUFFIXES, Weather, WeatherNeeds


@dataclass(frozen=True)
class WeatherSettings:
    weather: Weather
    sites: geo.SiteSettings | None  # only with NetCDF files, so that new SimUs have no table read again
    needs: WeatherNeeds


def _weather_files(study: Study) -> list[Path]:
    assert study.weather
    return unfolded(study.files(study.weather.path), WEATHER_SUFFIXES)


def _has_netcdf(files: list[Path]) -> bool:
    return any(format_of(file) == NETCDF for file in files)


def _weather_sources(study: Study) -> dict[str, list[Path]]:
    """With NetCDF files, the sources include the maps of the land under which those are read."""
    assert study.weather
    files = _weather_files(study)
    sources = {"weather": files}
    if study.weather.cells:
        grid = study.files(study.weather.cells.path)
        # One glob may well cover the grid table too.
        sources = {"weather": [file for file in files if file not in grid] or files, "weather_grid": grid}
    return sources | geo.land_files(study) if _has_netcdf(files) else sources


def _weather_settings(study: Study, part: str) -> WeatherSettings:
    assert study.weather
    used = [*study.models.covariates, *(["pet_mm"] if study.simulation else [])]
    needs = WeatherNeeds(tuple(variables_among(used)), tuple(variables_among(study.operation.accept_missing)))
    if _has_netcdf(_weather_files(study)):
        return WeatherSettings(study.weather, geo.site_settings(study), needs)
    return WeatherSettings(study.weather.model_copy(update={"max_distance_km": 0.0}), None, needs)


def _land(job: Job, sites: geo.SiteSettings) -> np.ndarray | None:
    """A point in each SimU, or else the regions' shapes."""
    import shapely

    from soc_pipeline.sources.geo.regions import read_regions
    from soc_pipeline.sources.geo.simus import read_simus

    files = files_to_open(job.sources)
    if simus := sites.simus:
        layer = read_simus(files[simus.path], simus, files.get(simus.attributes or "", ()))
        if layer.footprint:
            return shapely.points(layer.footprint.inner_points())
    if sites.regions.path:
        return read_regions(files[sites.regions.path], sites.regions)["shape"].to_numpy()
    return None


def weather(job: Job, settings: WeatherSettings) -> None:
    """Reduce the weather to months, and place its cells."""
    from soc_pipeline.sources.weather.ingest import read_weather

    land = _land(job, settings.sites) if settings.sites else None
    grid_tables = job.sources.get("weather_grid", ())
    rows = read_weather(
        job.sources["weather"], settings.weather, grid_tables, job.threads, land, settings.needs
    )
    job.write(WEATHER_MONTHLY, rows.monthly)
    job.write(WEATHER_CELLS, rows.cells)
    job.notes.extend(rows.notes)
    job.headers["weather"] = rows.headers
    years = rows.monthly["year"]
    job.metadata |= {"cells": len(rows.cells), "years": f"{years.min()}-{years.max()}"}


def warming(job: Job, settings: Warming) -> None:
    """Average the members of each future climate, for each region."""
    from soc_pipeline.sources.warming.ingest import read_warming

    regions = sorted(job.read(SIMUS, ["region"])["region"].dropna().unique()) if job.has(SIMUS) else None
    headers = job.headers.setdefault("warming", {})
    job.write(WARMING, read_warming(job.sources["warming"], settings, regions or None, job.notes, headers))


STEPS = (
    Step(
        "weather",
        "ingest",
        weather,
        writes=(WEATHER_MONTHLY, WEATHER_CELLS),
        when=lambda study: study.weather is not None,
        settings=_weather_settings,
        sources=_weather_sources,
    ),
    Step(
        "warming",
        "ingest",
        warming,
        writes=(WARMING,),
        reads=(SIMUS,),
        when=lambda study: study.warming is not None,
        settings=lambda study, part: study.warming,
        sources=lambda study: {"warming": unfolded(study.files(study.warming.path if study.warming else ()))},
    ),
)
