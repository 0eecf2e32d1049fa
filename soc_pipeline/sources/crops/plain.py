"""A plain table of region, crop, area and yield."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from soc_pipeline.core.errors import InputError, InStudy, some
from soc_pipeline.core.schema import FLOAT, REGION, YEAR, Column
from soc_pipeline.sources.crops.eurostat import DEFAULT_YEARS
from soc_pipeline.sources.crops.settings import Crops
from soc_pipeline.sources.crops.tables import (
    CROP_AREAS,
    DRY_MATTER_SHARE,
    FALLOW,
    OTHER,
    highest_yield_t_dm_ha,
)
from soc_pipeline.sources.crops.yields import mean_yields
from soc_pipeline.sources.readers.table import read_table

COLUMNS = (
    REGION,
    CROP_AREAS["crop"],
    CROP_AREAS["area_ha"],
    Column("yield_t_ha", FLOAT, "Yield as it is harvested or traded.", "t/ha", (0, 150)),
    CROP_AREAS["yield_t_dm_ha"],
    YEAR,
)
# Names that leave no doubt of the crop, and little of its season. Barley is sown in either, so it has none.
SYNONYMS = {
    **dict.fromkeys(("wheat", "common wheat", "soft wheat"), "winter wheat"),
    **dict.fromkeys(("oat", "oats", "spring oats"), "spring oat"),
    **dict.fromkeys(("rape", "rapeseed", "oilseed rape", "winter rape"), "winter rapeseed"),
    **dict.fromkeys(("pea", "peas", "field peas", "pulses"), "field pea"),
    **dict.fromkeys(("soya", "soy", "soybeans"), "soybean"),
    **dict.fromkeys(("temporary grass", "ley"), "grass"),
    "maize": "grain maize",
    "green maize": "silage maize",
    "potatoes": "potato",
    "lucerne": "alfalfa",
}


def plain_crops(files: Sequence[Path], settings: Crops) -> pd.DataFrame:
    """Rows of `crop_areas`. Yields may lack."""
    label = some(files, 2)
    rows = read_table(
        files,
        COLUMNS,
        settings,
        section="crops",
        optional=("yield_t_ha", "yield_t_dm_ha", "year"),
        filled=("region", "crop", "area_ha", "year"),
    ).to_pandas()
    rows["crop"] = _our_names(rows.crop, label)
    rows["yield_t_dm_ha"] = _dry_yields(rows, label)
    rows = _within_years(rows, settings.years, label) if "year" in rows else rows.assign(year=0)
    if len(twice := rows[rows.duplicated(["region", "crop", "year"])]):
        raise InputError(
            f"{label}: has two rows for {twice.crop.iloc[0]} in {twice.region.iloc[0]}. Keep one, and no "
            "total beside its parts; if they are of different years, name the column `year`."
        )

    n_years = rows.groupby("region").year.nunique()  # a crop that a year does not list was not grown in it
    crops = rows.groupby(["region", "crop"])[["area_ha"]].sum()
    crops = crops.assign(yield_t_dm_ha=mean_yields(rows, ["region", "crop"])).reset_index()
    crops["area_ha"] /= crops.region.map(n_years)
    crops = crops.assign(area_from=crops.region, yield_from=crops.region.where(crops.yield_t_dm_ha.notna()))
    return crops[crops.area_ha > 0].assign(split_by_area=False)


def _our_names(typed: pd.Series, label: str) -> pd.Series:
    names = typed.str.casefold().str.replace(r"[\s_]+", " ", regex=True).str.strip().replace(SYNONYMS)
    known = [*DRY_MATTER_SHARE, FALLOW, OTHER]
    if len(unknown := typed[~names.isin(known)].unique()):
        raise InputError(
            f"{label}: column 'crop' holds {some([repr(name) for name in unknown], 5)}, which we cannot "
            f"simulate. Remove totals, and rename each crop to the most similar of: {some(known, 40)}."
        )
    return names


def _dry_yields(rows: pd.DataFrame, label: str) -> pd.Series:
    if "yield_t_ha" not in rows and "yield_t_dm_ha" not in rows:
        raise InputError(
            f'{label}: has no yields. Name their column in [crops]: columns = {{ yield_t_ha = "..." }} if '
            "they are as harvested, or yield_t_dm_ha if they are dry."
        )
    given = rows.reindex(columns=["yield_t_ha", "yield_t_dm_ha"])
    dry = given.yield_t_dm_ha.fillna(given.yield_t_ha * rows.crop.map(DRY_MATTER_SHARE))
    if len(high := rows[dry > rows.crop.map(highest_yield_t_dm_ha)]):
        first = high.index[0]
        raise InputError(
            f"{label}: {rows.crop[first]} in {rows.region[first]} would yield {dry[first]:.3g} t of dry "
            'matter per ha, more than any region does. Correct it, or state the unit, such as unit = "dt/ha".'
        )
    return dry.where((dry > 0) & ~rows.crop.isin([FALLOW, OTHER]), np.nan)


def _within_years(rows: pd.DataFrame, years: tuple[int, int] | None, label: str) -> pd.DataFrame:
    first, last = years or (rows.year.max() - DEFAULT_YEARS + 1, rows.year.max())
    chosen = rows[rows.year.between(first, last)]
    if chosen.empty:
        raise InputError(
            InStudy(f"crops.years: {label} has {rows.year.min()} to {rows.year.max()}. Choose among those.")
        )
    return chosen
