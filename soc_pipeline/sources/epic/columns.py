"""The columns that EPIC's output can have, and those that files' names supply."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from soc_pipeline.contracts.hypercube import HYPERCUBE, PRACTICE
from soc_pipeline.core.errors import InputError
from soc_pipeline.core.schema import FLOAT, INT, TEXT, Column
from soc_pipeline.core.units import convert, outside, range_problem
from soc_pipeline.sources.epic.findings import Findings, Topic
from soc_pipeline.sources.epic.settings import Epic
from soc_pipeline.sources.readers.files import fold
from soc_pipeline.sources.readers.labels import label
from soc_pipeline.sources.readers.paths import printable

SOC, SOC0, CHANGE = "soc_t_c_ha", "soc0_t_c_ha", "soc_change_t_c_ha_yr"
NITROGEN, RETAINED = "n_applied_kg_ha", "residue_retention_pct"
GRAIN, STRAW, RESIDUE_C = "yield_t_dm_ha", "residue_removed_t_dm_ha", "residue_c_t_c_ha"
ORGANIC_N, AMENDMENT_C, ERODED_C = "organic_n_kg_ha", "amendment_c_t_c_ha", "eroded_c_t_c_ha"
START, END = "start_year", "end_year"
# What a run yields, unlike its labels.
QUANTITIES = {SOC, SOC0, CHANGE, NITROGEN, ORGANIC_N, GRAIN, STRAW, RESIDUE_C, AMENDMENT_C, ERODED_C}
HEADER_UNITS = {"RSDC": "kg/ha", "FCO": "kg/ha", "YOC": "kg/ha"}  # EPIC's own, where they are not ours
BASELINE_N = "baseline_n_kg_ha"  # a column of `simus`: the N of a baseline that was not run
FILE = "<file>"  # where a row came from; no group of a pattern can have this name
MAX_REGION_ROWS = 20_000_000  # 30,000 SimUs x 16 scenarios x 41 years; a region is held in memory

NamedFiles = dict[Path, dict[str, str | None]]  # each file, with the groups of its name

INPUTS = {
    column.name: column
    for column in (
        *(c for c in HYPERCUBE.columns if c.name != "soc0_epic_t_c_ha"),
        replace(HYPERCUBE["soc0_epic_t_c_ha"], name=SOC0),
        Column(CHANGE, FLOAT, "Change of the stock during the year.", "t/ha", (-100, 100)),
        PRACTICE,
        *(Column(name, TEXT, "") for name in ("fertilisation", "tillage", "rotation", "irrigation")),
    )
}

_UNMATCHED = Topic("left_out", "Left out {count} EPIC files whose names do not match name_pattern: {names}.")


def in_our_unit(values: np.ndarray, name: str, unit: str | None, files: Sequence[Path]) -> np.ndarray:
    """Convert values that the table reader has not seen, and check their range. `files` has one per value."""
    try:
        values = convert(values, unit, INPUTS[name].unit) if unit else values
    except InputError as error:
        raise InputError(f"epic.columns.{name}: {error}") from None
    check_range(values, name, unit, files)
    return values


def check_range(values: np.ndarray, name: str, stored_unit: str | None, files: Sequence[Path]) -> None:
    column = INPUTS[name]
    if problem := range_problem(values, column, stored_unit):
        first = int(outside(values, column).argmax())
        raise InputError(f"{files[first]}: {name} {problem} See [epic.columns].")


def match_names(epic: Epic, files: Sequence[Path], findings: Findings) -> NamedFiles:
    """The files that match `name_pattern`, each with the text of its groups."""
    if not files:  # a table's path always matches something, but only some kinds of native file are kept
        raise InputError(f"epic.path '{epic.path}' matches no .ACM, .ACY or .ANN file. Correct the path.")
    if epic.name_pattern is None:
        ours = {fold(epic.stated(name).name or name): name for name in INPUTS}
        return {path: _partition(ours, path) for path in files}
    pattern = re.compile(epic.name_pattern)
    # Whole names go first, so that a stray `1001_N50_old` is not taken for a run.
    for find in (pattern.fullmatch, partial(_search, pattern)):
        matches = {path: next(filter(None, map(find, _names(path))), None) for path in files}
        if any(matches.values()):
            others = [path.name for path, found in matches.items() if not found]
            findings.add(_UNMATCHED, len(others), names=others)
            return {
                path: {name: text or None for name, text in found.groupdict().items()}
                for path, found in matches.items()
                if found
            }
    raise InputError(
        f"{files[0]}: neither this name nor any other matches epic.name_pattern '{epic.name_pattern}'. "
        "Correct the pattern; it must not end or start inside a number."
    )


def _partition(ours: dict[str, str], path: Path) -> dict[str, str | None]:
    """The columns that a partitioned table keeps in its folders' names, as in `scenario=N50/`."""
    pairs = (folder.partition("=") for folder in path.parts[:-1])
    return {
        ours[fold(key)]: None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text)
        for key, _, text in pairs
        if text and fold(key) in ours
    }


def _names(path: Path) -> Iterator[str]:
    """Without and with the extension, and with ever more folders. EPIC pads short run names with blanks."""
    names = (Path(path.name.removesuffix(".gz")).stem.strip(), path.name.strip())
    folders = ""
    for folder in ("", *reversed(path.parts[:-1])):
        folders = folder and f"{folder}/{folders}"
        yield from (folders + name for name in names)


def _search(pattern: re.Pattern[str], name: str) -> re.Match[str] | None:
    """A match that reaches into the file's own name and cuts no number: SimU 10015 is not 1001."""
    found = pattern.search(name)
    if not found or found.end() <= name.rfind("/") + 1:
        return None
    return None if any(re.fullmatch(r"\d\d", name[at - 1 : at + 1]) for at in found.span()) else found


def name_columns(
    epic: Epic, files: Sequence[Path], groups: Sequence[dict[str, str | None]]
) -> dict[str, pa.Array]:
    """Typed columns from the groups of each file's name, with one row per file."""
    columns = {}
    for name in groups[0]:
        kind = INPUTS[name].type if name in INPUTS else TEXT
        values = [_typed(found[name], kind, name, path) for path, found in zip(files, groups, strict=True)]
        if kind == FLOAT:
            numbers = in_our_unit(np.array(values, float), name, epic.stated(name).unit, files)
            columns[name] = pa.array(numbers, from_pandas=True)
        else:
            columns[name] = pa.array(values, kind)
    return columns


def _typed(text: str | None, kind: pa.DataType, name: str, path: Path) -> str | float | None:
    if text is None and (kind != INT or name in (START, END)):
        return None
    if kind == TEXT:
        return label(printable(text))
    if not re.fullmatch(r"\d{1,18}" if kind == INT else r"\d+(\.\d*)?", text or ""):
        raise InputError(
            f"{path}: group {name} of epic.name_pattern matches '{text or ''}', which is not a number. "
            "Let the group match digits only."
        )
    return int(str(text)) if kind == INT else float(str(text))
