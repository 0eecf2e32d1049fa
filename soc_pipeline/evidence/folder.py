"""Reads the five tables of a folder of long-term experiments, and checks that they fit together."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from soc_pipeline.contracts.simus import LAT
from soc_pipeline.core.errors import InputError, InStudy, Problems, some
from soc_pipeline.core.notes import Notes
from soc_pipeline.core.schema import FLOAT, INT, TEXT, YEAR, Column
from soc_pipeline.evidence.tables import CONTROL, LOCATION, MINERAL_N, OTHER_AMENDMENT, SITE, TREATMENT
from soc_pipeline.soil_models import AMENDMENTS, COVER_CROPS, CROPS
from soc_pipeline.sources.readers.settings import TableFormat
from soc_pipeline.sources.readers.table import header, read_table

NORMALS = 0  # the year under which a site's mean weather stands
MOST_PAIRS = 1000  # which take about a minute
UNSTATED_CROP = "unstated"
GIVEN_INPUTS = ("c_shoot_t_ha", "c_root_t_ha", "c_cover_shoot_t_ha", "c_cover_root_t_ha")


@dataclass(frozen=True)
class FileLayout:
    key: tuple[Column, ...]
    required: tuple[Column, ...]  # these and the key need a value in every row
    optional: tuple[Column, ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*self.key, *self.required, *self.optional)


def _number(name: str, unit: str, low: float, high: float) -> Column:
    return Column(name, FLOAT, "", unit, (low, high))


_START_YEAR = replace(YEAR, name="start_year")
LAYOUTS = {
    "sites": FileLayout(
        (SITE,),
        (_number("clay_pct", "%", 0, 100), _number("depth_cm", "cm", 5, 200)),
        (
            *(LOCATION, LAT, _START_YEAR),
            _number("start_soc_t_c_ha", "t/ha", 5, 1500),
            _number("sand_pct", "%", 0, 100),
            _number("ph", "pH", 2, 12),
            _number("caco3_g_kg", "g/kg", 0, 1000),
            _number("c_to_n", "", 3, 60),
        ),
    ),
    "weather_monthly": FileLayout(
        (SITE, replace(YEAR, range=(NORMALS, 2500), optional=True), Column("month", INT, "", "", (1, 12))),
        (),
        (
            _number("tmean_c", "C", -60, 45),
            _number("prcp_mm", "mm", 0, 5000),
            _number("pet_mm", "mm", 0, 500),
        ),
    ),
    "management": FileLayout(
        (SITE, TREATMENT, YEAR),
        (Column("crop", TEXT, ""),),
        (
            *(Column(name, TEXT, "") for name in ("residues", "amendment", "cover_crop", "tillage")),
            _number("yield_t_dm_ha", "t/ha", 0, 40),
            _number("straw_added_t_dm_ha", "t/ha", 0, 60),
            _number("amendment_t_c_ha", "t/ha", 0, 100),
            _number("cover_crop_t_dm_ha", "t/ha", 0, 20),
            _number("n_kg_ha", "kg/ha", 0, 2000),
            *(_number(name, "t/ha", 0, 30) for name in GIVEN_INPUTS),
        ),
    ),
    "soc": FileLayout(
        (SITE, TREATMENT, YEAR),
        (),
        (
            _number("soc_t_c_ha", "t/ha", 5, 1500),
            _number("se_t_c_ha", "t/ha", 0, 200),
            _number("plots", "", 1, 10_000),
        ),
    ),
    "pairs": FileLayout((SITE, TREATMENT, CONTROL), (), (Column("practice", TEXT, ""), _START_YEAR)),
}
# These columns must be there, although a row may leave them empty.
_NEEDED = ("tmean_c", "prcp_mm", "soc_t_c_ha")
_REMARKS = ("country", "lon", "source", "licence", "basis", "note", "filled")  # columns that only document

# The words that `management` may hold, each with other spellings of it.
_CROP_SPELLINGS = {
    "bare soil": ("fallow", "bare fallow"),
    "field pea": ("pea", "peas"),
    "grass": ("ley", "grass ley", "ryegrass", "english ryegrass"),
    "grass-clover": ("clover-grass", "grass-legume mixture"),
    "potato": ("potatoes",),
    "spring oat": ("oat", "oats", "spring oats"),
    "whole-crop mustard": ("mustard (whole-plant)",),
    "winter rapeseed": ("rapeseed", "oilseed rape", "winter oilseed rape"),
    "rye": ("winter rye",),
}
_WORDS: dict[str, Mapping[str, Sequence[str]]] = {
    "crop": dict.fromkeys((*CROPS, UNSTATED_CROP), ()) | _CROP_SPELLINGS,
    "residues": {"returned": ("retained", "incorporated"), "removed": ("exported",), "cut at ground": ()},
    "tillage": {"full": ("conventional", "ploughed"), "reduced": ("minimum",), "none": ("no-till", "zero")},
    "amendment": dict.fromkeys(AMENDMENTS, ()) | {"manure": ("farmyard manure", "fym"), "none": ()},
    "cover_crop": dict.fromkeys((*COVER_CROPS, "none"), ()) | {"legume": ("clover", "vetch")},
}


@dataclass(frozen=True)
class ExperimentFolder:
    """The five tables. Each has all the columns of its layout, empty where the file lacks one."""

    sites: pd.DataFrame
    weather_monthly: pd.DataFrame
    management: pd.DataFrame
    soc: pd.DataFrame
    pairs: pd.DataFrame
    files: Mapping[str, Path]  # by the table's name, for messages
    headers: Mapping[str, dict[str, str]]  # for each table, the file's own header of each column


def experiment_files(folder: Path) -> dict[str, Path]:
    """The file of each of the five tables."""
    if not folder.is_dir():
        raise InputError(
            InStudy(f"experiments.path: {folder} is no folder. Name the one that holds sites.csv.")
        )
    files, problems = {}, Problems()
    for name in LAYOUTS:
        names = [f"{name}.{ending}" for ending in ("csv", "csv.gz", "tsv", "parquet", "xlsx")]
        found = sorted(file for file in folder.iterdir() if file.name.lower() in names)
        if len(found) == 1:
            files[name] = found[0]
        elif found:
            problems.add(f"{folder}: has both {found[0].name} and {found[1].name}. Keep one.")
        else:
            problems.add(f"{folder}: has no {name}.csv. Add it, as docs/how-to/field-data.md describes.")
    problems.refuse()
    return files


def read_experiments(files: Mapping[str, Path], form: TableFormat, notes: Notes) -> ExperimentFolder:
    """Raises InputError with every fault that it finds."""
    tables, problems = {}, Problems()
    headers: dict[str, dict[str, str]] = {name: {} for name in LAYOUTS}
    known = set()
    for name, layout in LAYOUTS.items():
        known |= {column.name for column in layout.columns}
        with problems.gather():
            tables[name] = _read(files[name], layout, form, headers[name])
    for name in set(form.columns) - known:
        problems.add(InStudy(f"experiments.columns: '{name}' is not one of {some(sorted(known), 50)}."))
    problems.refuse()

    for name, layout in LAYOUTS.items():  # a misspelt header would otherwise drop a practice unseen
        found = header(files[name], form.only(headers[name]), columns=layout.columns)
        if ignored := [each for each in found if each and each not in (*headers[name].values(), *_REMARKS)]:
            notes.add("left_out", f"These columns of {files[name].name} are not used: {some(ignored)}.")
    if len(tables["pairs"]) > MOST_PAIRS:
        raise InputError(f"{files['pairs']}: has more than {MOST_PAIRS:,} pairs. Split the study.")
    tables["sites"] = tables["sites"].fillna({"location": tables["sites"].site})
    practice = tables["pairs"].practice
    marker = practice.map(lambda word: _plain(word).replace(" ", "_"), na_action="ignore")
    tables["pairs"]["practice"] = practice.mask(marker.isin([MINERAL_N, OTHER_AMENDMENT]), marker)
    tables["soc"] = tables["soc"].dropna(subset="soc_t_c_ha")
    folder = ExperimentFolder(**tables, files=files, headers=headers)
    for name in ("weather_monthly", "management", "soc", "pairs"):
        _check_named(folder, name, ["site"], "sites", problems)
    problems.refuse()
    for name, column in (("soc", "treatment"), ("pairs", "treatment"), ("pairs", "control")):
        _check_named(folder, name, ["site", column], "management", problems)
    for pair in folder.pairs[folder.pairs.treatment == folder.pairs.control].head(1).itertuples():
        problems.add(
            f"{files['pairs']}: '{pair.treatment}' at '{pair.site}' is its own control. Correct the row."
        )
    _check_management(folder.management, files["management"], problems)
    problems.refuse()
    return folder


def _read(file: Path, layout: FileLayout, form: TableFormat, headers: dict[str, str]) -> pd.DataFrame:
    columns = layout.columns
    rows = read_table(
        file,
        columns,
        form.only([column.name for column in columns]),
        section="experiments",
        headers=headers,
        optional=[column.name for column in layout.optional if column.name not in _NEEDED],
        filled=[column.name for column in (*layout.key, *layout.required)],
    ).to_pandas()
    if "year" not in rows and "month" in rows:
        rows["year"] = NORMALS
    key = [column.name for column in layout.key]
    if len(repeated := rows[rows.duplicated(key)]):
        raise InputError(
            f"{file}: has several rows for {_described(repeated.iloc[0], key)}. Keep one. "
            "Replicate plots go in one row as their mean, and soil layers as their sum."
        )
    types = {column.name: object if column.type == TEXT else float for column in layout.optional}
    return rows.reindex(columns=[column.name for column in columns]).astype(types)


def _check_named(
    folder: ExperimentFolder, name: str, columns: list[str], other: str, problems: Problems
) -> None:
    """Each site, or each site's treatment, that one table names must be in the other."""
    rows, listed = getattr(folder, name), getattr(folder, other)
    listed = listed[["site", "treatment"][: len(columns)]]
    unknown = rows[~pd.MultiIndex.from_frame(rows[columns]).isin(pd.MultiIndex.from_frame(listed))]
    if len(unknown):
        first = unknown.iloc[0]
        choices = listed.treatment[listed.site == first.site] if len(columns) > 1 else listed.site
        problems.add(
            f"{folder.files[name]}: {_described(first, columns)} is not in {folder.files[other].name}, "
            f"which has {some(choices.unique()) or 'nothing for that site'}. "
            "Add it there, or correct the name."
        )


def _check_management(rows: pd.DataFrame, file: Path, problems: Problems) -> None:
    """Respell the words in place, and see that each name has its amount and each amount its name."""

    def refuse_first(faulty: pd.Series, fault: str) -> None:
        for _, row in rows[faulty].head(1).iterrows():
            problems.add(f"{file}: {_described(row, ('site', 'treatment', 'year'))} {fault.format(**row)}")

    # The models need no more of a plant whose carbon is given, so its name is free.
    is_free = {
        "crop": rows.c_shoot_t_ha.notna() & rows.c_root_t_ha.notna(),
        "cover_crop": rows.c_cover_shoot_t_ha.notna() & rows.c_cover_root_t_ha.notna(),
    }
    for column, words in _WORDS.items():
        spellings = {_plain(other): word for word, others in words.items() for other in (word, *others)}
        respelt = rows[column].map(_plain, na_action="ignore").map(spellings).astype(object)
        unknown = rows[column].notna() & respelt.isna()
        refuse_first(
            unknown & ~is_free.get(column, np.False_),
            f"has '{{{column}}}' in the column '{column}'. Choose the nearest of {', '.join(words)}.",
        )
        rows[column] = respelt.mask(unknown, {"crop": UNSTATED_CROP, "cover_crop": "mixture"}.get(column))
    if problems.found:
        return

    has_cover_carbon = (rows.c_cover_shoot_t_ha > 0) | (rows.c_cover_root_t_ha > 0)
    rows["cover_crop"] = rows.cover_crop.mask(has_cover_carbon & rows.cover_crop.isna(), "mixture")
    for name, amount in (("amendment", "amendment_t_c_ha"), ("cover_crop", "cover_crop_t_dm_ha")):
        rows[name] = rows[name].mask(rows[name] == "none")
        lacks_amount = rows[name].notna() & rows[amount].isna() & ~is_free.get(name, np.False_)
        refuse_first(lacks_amount, f"has the {name} '{{{name}}}' but no {amount}. Fill it in.")
        refuse_first(rows[name].isna() & (rows[amount] > 0), f"has {amount} but no {name}. Name it.")
    is_ever_unploughed = rows.tillage.isin(["reduced", "none"]).groupby([rows.site, rows.treatment])
    refuse_first(
        rows.tillage.isna() & is_ever_unploughed.transform("any"),
        "has no tillage, although other years of it do. Write full, reduced or none in every year.",
    )
    from_yield = rows.c_shoot_t_ha.isna() & (rows.yield_t_dm_ha > 0)
    has_straw = rows.crop.isin([name for name, crop in CROPS.items() if crop.stubble_share < 1])
    refuse_first(
        from_yield & has_straw & rows.residues.isna(),
        "does not say what became of the straw. In the column 'residues', write returned or removed.",
    )


def _plain(word: str) -> str:
    return " ".join(word.casefold().replace("_", " ").replace("-", " ").split())


def _described(row: pd.Series, columns: Collection[str]) -> str:
    return ", ".join(
        f"{name} '{row[name]}'" if isinstance(row[name], str) else f"{name} {row[name]}" for name in columns
    )
