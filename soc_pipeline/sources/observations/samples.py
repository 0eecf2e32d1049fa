"""A survey's rows as its publisher wrote them, from tables or vector files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
import shapely

from soc_pipeline.contracts.observations import OBSERVATIONS
from soc_pipeline.contracts.simus import SIMUS
from soc_pipeline.core.errors import InputError, InStudy, some
from soc_pipeline.core.schema import FLOAT, TEXT, Column
from soc_pipeline.sources.geo.files import main_files
from soc_pipeline.sources.geo.vector import is_table, read_features
from soc_pipeline.sources.observations.settings import Observations
from soc_pipeline.sources.projection import LON_LAT, project
from soc_pipeline.sources.readers.paths import printable
from soc_pipeline.sources.readers.table import DEPTH, read_table

MAX_OBSERVATIONS = 2_000_000
RATES = ("n_applied_kg_ha", "residue_retention_pct")
FILE = "<file>"  # where a row came from
COLUMNS = (
    *(OBSERVATIONS[name] for name in ("simu_id", "year", "soc_t_c_ha", "soc_sd_t_c_ha", "scenario", *RATES)),
    *(SIMUS[name] for name in ("lon", "lat", "bulk_density_g_cm3", "stones_pct")),
    Column("soc_pct", FLOAT, "Organic carbon.", "%", (0, 70)),
    Column("soc_pct_sd", FLOAT, "Standard error of that content, in its unit.", "%", (0, 70)),
    Column("depth_cm", DEPTH, "Depth at which the sample ends, or its range.", "cm", (1, 1000)),
    Column("top_cm", FLOAT, "Depth at which the sample starts.", "cm", (0, 1000)),
    Column("land_cover", TEXT, "Land cover at the point."),
)
# Capitals are LUCAS's headers. Its land-cover code comes first, since only that tells orchards from fields.
_ALIASES = {
    "simu_id": ("SimUID",),
    "lon": ("longitude", "TH_LONG", "GPS_LONG"),
    "lat": ("latitude", "TH_LAT", "GPS_LAT"),
    "year": ("SURVEY_DATE", "date"),
    "depth_cm": ("Depth",),
    "soc_pct": ("oc_pct",),
    "land_cover": ("LC", "LC1", "LC0_Desc", "landcover", "land_use", "landuse"),
    **{name: (name[:10],) for name in ("soc_sd_t_c_ha", "bulk_density_g_cm3", *RATES)},  # as in a shapefile
}


def read_samples(files: Sequence[Path], section: Observations, headers: dict[str, str]) -> pd.DataFrame:
    """All rows, numbered in `observation`, with those of `COLUMNS` that the files have and any other text.

    No range is checked yet, so that a sample outside the study cannot refuse the file. `headers` is
    filled with the files' own names for our columns.
    """
    names = [column.name for column in COLUMNS]
    if unknown := [name for name in section.columns if name not in names]:
        raise InputError(InStudy(f"observations.columns: {some(unknown)} is none of {some(names, 30)}."))
    rows = pd.concat(
        [piece for file in main_files(files) for piece in _pieces(file, section, headers)], ignore_index=True
    )
    if len(rows) > MAX_OBSERVATIONS:
        raise InputError(
            f"{some(files, 3)}: has more than {MAX_OBSERVATIONS:,} rows. Average them by SimU and year."
        )
    return rows.assign(observation=rows.index + 1)


def _pieces(file: Path, section: Observations, headers: dict[str, str]) -> Iterator[pd.DataFrame]:
    if is_table(file):
        yield _typed(file, str(file), section, headers)
        return
    for features in read_features(file, section, "observations"):
        x, y = shapely.get_coordinates(shapely.point_on_surface(features.shapes)).T
        lon, lat = project(x, y, features.crs, LON_LAT)
        yield _typed(features.attributes, features.label, section, headers).assign(lon=lon, lat=lat)


def _typed(
    data: Path | pd.DataFrame, label: str, section: Observations, headers: dict[str, str]
) -> pd.DataFrame:
    stated = {"year": section.year, "depth_cm": section.depth_cm}
    table = read_table(
        data,
        [replace(column, range=None, optional=True) for column in COLUMNS],
        section,
        section="observations",
        aliases=_ALIASES,
        censored=("soc_pct",),
        further=True,
        label=label,
        headers=headers,
    )
    ours = {"depth_cm_from", *(column.name for column in COLUMNS)}
    wanted = [field.name for field in table.schema if field.name in ours or field.type == TEXT]
    rows = table.select(wanted).to_pandas(integer_object_nulls=True)
    for name, value in stated.items():
        if name not in rows and value is None:
            raise InputError(
                f"{label}: has no column {name}. Name yours in [observations.columns] or, if all samples "
                f"share one, give {name} in [observations]."
            )
        rows[name] = pd.Series(rows.get(name), rows.index, float).fillna(value or float("nan"))
    tops = [rows.pop(name).abs() for name in ("depth_cm_from", "top_cm") if name in rows]
    return rows.assign(
        **{FILE: printable(label)}, top_cm=pd.concat(tops, axis=1).max(axis=1) if tops else float("nan")
    )
