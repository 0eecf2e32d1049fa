"""What is asked of a user's table, and where its header has each of those columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import pandas as pd
import pyarrow as pa

from soc_pipeline.core import units
from soc_pipeline.core.errors import InputError, Problems, some
from soc_pipeline.core.schema import Column
from soc_pipeline.sources.readers import files, paths
from soc_pipeline.sources.readers.delimited import DelimitedText
from soc_pipeline.sources.readers.quantities import Expectation
from soc_pipeline.sources.readers.settings import TableFormat

MAX_FILE_GB = 100
EITHER = pa.null()  # the type of a further column: numbers if it holds nothing else, or text

Aliases = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Request:
    """What to read of a table."""

    columns: Sequence[Column]
    form: TableFormat
    section: str  # of the study file, for remedies in messages
    optional: Collection[str] = ()  # columns that may be absent, besides those declared so
    filled: Collection[str] = ()  # columns that may have no missing value
    aliases: Aliases = field(default_factory=dict)  # other headers for our names
    units: Mapping[str, str] = field(default_factory=dict)  # that a header implies, unless one is stated
    censored: Collection[str] = ()  # columns in which `<2` counts as half of 2, and `< LOD` as zero
    expectations: Mapping[str, Expectation] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)  # is filled with the file's names for our columns
    file_column: str = ""  # the name of an added column, with the place of each row's file among those given
    further: bool = False  # whether to add all other columns, as numbers if they hold nothing else

    def spellings(self, name: str) -> list[str]:
        stated = self.form.stated(name).name
        return [name, *self.aliases.get(name, ())] if stated is None else [stated]

    def open(self, data: Path | pd.DataFrame, label: str = "") -> files.Container:
        if isinstance(data, pd.DataFrame):
            return files.FrameTable(data, label)
        if not data.is_file():
            raise InputError(f"{data}: is not a file. Name the files in a folder by a glob, as in 'a/*.csv'.")
        if data.stat().st_size > MAX_FILE_GB * 1e9:
            raise InputError(f"{data}: is larger than the limit of {MAX_FILE_GB} GB. Split it.")
        paths.refuse_foreign(data)
        if data.suffix.lower() in paths.PARQUET_SUFFIXES:
            return files.ParquetTable(data)
        names = [*(column.name for column in self.columns), *self.form.columns]
        wanted = {files.fold(spelling) for name in names for spelling in self.spellings(name)}
        kind = files.WorkbookSheet if data.suffix.lower() in paths.WORKBOOK_SUFFIXES else DelimitedText
        return kind(data, self.form, wanted)


def locate(file: files.Container, request: Request) -> dict[str, tuple[Column, int]]:
    """By our name, each column that the file has, and its position there."""
    form, where = request.form, f"[{request.section}]"
    columns = {column.name: column for column in request.columns}
    problems = Problems()
    for name in form.columns:
        if name not in columns and request.further:
            columns[name] = Column(name, EITHER, "", form.stated(name).unit or "")
        elif name not in columns:
            problems.add(f"{where} columns: '{name}' is not one of our names, which are {some(columns, 30)}.")
    found: dict[str, int] = {}
    # The study's own mappings come first, so that no other column claims their headers.
    for name in sorted(columns, key=lambda name: form.stated(name).name is None):
        stated = form.stated(name).name
        taken = () if stated else found.values()
        hits = next(filter(None, (places(file.header, s, taken) for s in request.spellings(name))), [])
        if len(hits) > 1:
            problems.add(f"{file.label}: has {len(hits)} columns '{file.header[hits[0]]}'. Keep one.")
        elif hits:
            found[name] = hits[0]
        elif stated or not (columns[name].optional or name in request.optional):
            problems.add(
                f"{file.label}: has no column '{stated or name}'; its columns are "
                f"{some([heading[:40] for heading in file.header], 30)}. "
                f'Name the right one in {where}: columns = {{ {name} = "..." }}.'
            )
    problems.refuse()
    located = {name: (column, found[name]) for name, column in columns.items() if name in found}
    for at, heading in enumerate(file.header if request.further else ()):
        if heading and at not in found.values() and heading not in columns:
            if heading in located:
                raise InputError(f"{file.label}: has two columns '{heading}'. Keep one.")
            located[heading] = (Column(heading, EITHER, ""), at)
    return located


def places(headings: list[str], name: str, taken: Collection[int] = ()) -> list[int]:
    """Where a header stands: as it is spelt, else in another case, else before a unit in brackets."""
    alike = [at for at in _positions(tuple(headings)).get(files.fold(name), ()) if at not in taken]
    bare = [at for at in alike if files.fold(headings[at]) == files.fold(name)]
    return [at for at in bare if headings[at] == name] or bare or alike


@lru_cache(maxsize=100)  # many files have the same header
def _positions(headings: tuple[str, ...]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for at, heading in enumerate(headings):
        name, unit = files.split_unit(heading)
        for spelling in (heading, name) if units.is_known(unit) else (heading,):
            positions.setdefault(files.fold(spelling), []).append(at)
    return positions
