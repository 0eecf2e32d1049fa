"""The containers that tables come in. Each gives its header, and its cells in pieces."""

import fnmatch
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from soc_pipeline.core.errors import InputError, some
from soc_pipeline.sources.readers.labels import label
from soc_pipeline.sources.readers.paths import UNREADABLE
from soc_pipeline.sources.readers.settings import TableFormat, as_toml

MAX_WORKBOOK_MB = 500  # unpacked
MAX_WORKBOOK_CELLS = 30_000_000
HEADER_ROWS = 100  # the header is among this many first rows
PIECE_ROWS = 250_000
NUMERALS = "0123456789.,+- "
_BRACKETS = re.compile(r"(.+?)\s*[(\[]([^()\[\]]+)[)\]]")


@dataclass(frozen=True)
class Piece:
    """Some consecutive rows of a table."""

    cells: dict[int, pa.Array]  # by position in the header
    rows: Sequence[int] | np.ndarray  # their numbers as a spreadsheet shows them, for messages
    files: np.ndarray | int = 0  # which file each row is from, where several are read as one


@dataclass
class Container:
    """A table that has been opened."""

    label: str  # names it in messages
    header: list[str] = field(default_factory=list)
    above: list[list[str]] = field(default_factory=list)  # the rows above the header, as text
    sample: list[list[str]] = field(default_factory=list)  # the first rows below it
    delimiter: str = ""
    n_rows: int = 0  # if known before reading

    def pieces(self, numeric: Mapping[int, bool], skip: int = 0, threads: int = 1) -> Iterator[Piece]:
        """The columns at the given positions, each marked by whether it should hold numbers.

        The first `skip` rows of the sample are left out.
        """
        raise NotImplementedError


@lru_cache(maxsize=10_000)
def fold(name: str) -> str:
    """A header without its case, its padding, or the `#` that makes its line a comment."""
    return label(name).lstrip("# ").casefold().replace(" ", "_")


def split_unit(heading: str) -> tuple[str, str]:
    """A header such as `rain (mm)` as its name and what its brackets hold."""
    match = _BRACKETS.fullmatch(label(heading))
    return (match[1], match[2]) if match else (heading, "")


def find_header(rows: list[list[str]], wanted: set[str]) -> tuple[int, int]:
    """How many of the wanted names the header holds, and its index among a table's first rows.

    It is the row with most of those names. A title fills fewer cells than a header does.
    """
    words = (cell for cell in set().union(*rows) if cell.strip(f"{NUMERALS};") or cell.strip() in wanted)
    names = {cell for cell in words if fold(cell) in wanted or fold(split_unit(cell)[0]) in wanted}
    named = [at for at, cells in enumerate(rows) if not names.isdisjoint(cells)]
    filled = {at: sum(bool(cell.strip()) for cell in rows[at]) for at in named or range(len(rows))}
    most_filled = max(filled.values())
    best = max(filled, key=lambda at: (len(names.intersection(rows[at])), 2 * filled[at] > most_filled))
    # A small table about the site may come first, with wanted names of its own, such as `latitude`.
    for at in named:
        is_longer = 0 < at - best < len(rows) - at and at + 1 < len(rows)
        stands_apart = is_longer and rows[at] != rows[best] and not "".join(rows[at - 1]).strip()
        if stands_apart and not has_number(rows[at]) and has_number(rows[at + 1]):
            return len(names.intersection(rows[at] + rows[best])), at
    return len(names.intersection(rows[best])), best


def has_number(cells: Iterable[str]) -> bool:
    return any(re.search(r"\d", cell) and not cell.strip(NUMERALS) for cell in cells)


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Turn what the libraries raise of a damaged file into a refusal."""
    try:
        yield
    except (*UNREADABLE, zipfile.BadZipFile, pa.ArrowException, CalamineError) as error:
        raise InputError(
            f"{path}: cannot be read ({error}). Check that it is complete, and of the type its name says."
        ) from None


class FrameTable(Container):
    """A data frame, such as the attributes of a vector file."""

    def __init__(self, frame: pd.DataFrame, label: str) -> None:
        super().__init__(label, [str(name).strip() for name in frame.columns], n_rows=len(frame))
        self.frame = frame

    def pieces(self, numeric: Mapping[int, bool], skip: int = 0, threads: int = 1) -> Iterator[Piece]:
        series = {at: self.frame.iloc[:, at] for at in numeric}
        typed = {at: s.astype("string") if s.dtype == object else s for at, s in series.items()}
        yield Piece({at: whole(pa.array(s)) for at, s in typed.items()}, range(1, self.n_rows + 1))


class ParquetTable(Container):
    """A Parquet file. Its text comes as dictionaries, so that each spelling is looked at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Arrow takes any name as bytes, but only UTF-8 as text.
        with readable(path), pa.OSFile(os.fsencode(path)) as raw, pq.ParquetFile(raw) as file:
            self.names = file.schema_arrow.names
            self.texts = [f.name for f in file.schema_arrow if f.type in (pa.string(), pa.large_string())]
            super().__init__(str(path), [name.strip() for name in self.names], n_rows=file.metadata.num_rows)

    def pieces(self, numeric: Mapping[int, bool], skip: int = 0, threads: int = 1) -> Iterator[Piece]:
        names, start = [self.names[at] for at in numeric], 1
        with (
            readable(self.path),
            pa.OSFile(os.fsencode(self.path)) as raw,
            pq.ParquetFile(raw, read_dictionary=self.texts, pre_buffer=False) as file,
        ):
            for batch in file.iter_batches(PIECE_ROWS, columns=names, use_threads=False):
                cells = {at: batch[self.names[at]] for at in numeric}
                yield Piece(cells, range(start, start + len(batch)))
                start += len(batch)


class WorkbookSheet(Container):
    """The sheet that the study names, or else the one visible sheet that has the wanted headers."""

    def __init__(self, path: Path, form: TableFormat, wanted: set[str]) -> None:
        with readable(path):
            _check_workbook_size(path)
            sheets = _load_sheets(path, form.sheet)
        tops = {name: [list(map(_spell, row)) for row in rows[:HEADER_ROWS]] for name, rows in sheets.items()}
        found = {name: find_header(top, wanted) for name, top in tops.items() if any(map(any, top))}
        if not found:
            raise InputError(f"{path}: is empty. Fill it, or take it out of the study.")
        most = max(matches for matches, _ in found.values())
        name, *rivals = [name for name, (matches, _) in found.items() if 2 * matches > most or not most]
        if rivals:
            raise InputError(f"{path}: the table could be on several sheets. {_set_sheet([name, *rivals])}")
        top, at = tops[name], found[name][1]
        header = [cell.strip() for cell in top[at]]
        super().__init__(f"{path}, sheet '{name}'", header, above=top[:at], sample=top[at + 1 :])
        self.rows, self.first = sheets[name], at + 1

    def pieces(self, numeric: Mapping[int, bool], skip: int = 0, threads: int = 1) -> Iterator[Piece]:
        body = self.rows[self.first + skip :]
        cells = {at: pa.array([_spell(row[at], numeric[at]) for row in body], pa.string()) for at in numeric}
        yield Piece(cells, range(self.first + skip + 1, len(self.rows) + 1))


def _load_sheets(path: Path, sheet: str | None) -> dict[str, list]:
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"{path}: has no sheet '{sheet}'. {_set_sheet(book.sheet_names)}")
        shown = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
        return {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for name in (shown if sheet is None else [sheet])
        }


def _set_sheet(names: Sequence[str]) -> str:
    others = f", or to {some(list(map(as_toml, names[1:])))}" if names[1:] else ""
    return f"Set sheet = {as_toml(names[0])}{others}."


def _check_workbook_size(path: Path) -> None:
    size, n_cells = path.stat().st_size, 0
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            # A sheet is loaded as a full rectangle, so one stray cell far away can exhaust memory.
            for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
                with archive.open(name) as sheet:
                    corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', sheet.read(2000))
                if corner:
                    width = sum((letter - 64) * 26**power for power, letter in enumerate(corner[1][::-1]))
                    n_cells += width * int(corner[2])
    if size > MAX_WORKBOOK_MB * 1e6 or n_cells > MAX_WORKBOOK_CELLS:
        raise InputError(
            f"{path}: is past the limit of {MAX_WORKBOOK_MB} MB unpacked or {MAX_WORKBOOK_CELLS:,} cells, "
            "empty ones included. Delete any stray cells far from the table, or save it as CSV."
        )


def _spell(cell: object, is_number: bool = False) -> str:
    """A workbook's cell as text. A number is spelt without a decimal mark, which could be misread."""
    if isinstance(cell, CellError):
        return cell.value
    if not isinstance(cell, float):
        return str(cell)
    if cell.is_integer():
        return str(int(cell))
    if not is_number:
        return repr(cell)
    sign, digits, exponent = Decimal(repr(cell)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def joined(pieces: Iterable[Piece], limit: int) -> Iterator[Piece]:
    """The pieces as one, if there are any. Reading stops past `limit` rows."""
    kept, count = [], 0
    for piece in pieces:
        kept.append(piece)
        if (count := count + len(piece.rows)) > limit:
            break
    if kept:
        cells = {at: whole(pa.chunked_array([piece.cells[at] for piece in kept])) for at in kept[0].cells}
        yield Piece(cells, np.concatenate([piece.rows for piece in kept]))


def whole(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The values in one piece of memory."""
    if not isinstance(values, pa.ChunkedArray):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
