"""The one reader of users' tables: declared columns in, typed and checked Arrow tables out."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from soc_pipeline.core import units
from soc_pipeline.core.errors import InputError, Problems
from soc_pipeline.core.schema import FLAG, FLOAT, INT, TEXT, Column
from soc_pipeline.sources.readers import cells, dates, files
from soc_pipeline.sources.readers.delimited import JoinedText, alike_runs
from soc_pipeline.sources.readers.depths import read_depths
from soc_pipeline.sources.readers.quantities import Expectation, StoredColumn
from soc_pipeline.sources.readers.request import EITHER, Aliases, Request, locate
from soc_pipeline.sources.readers.settings import TableFormat, as_words

# A column's type may also be one of these. A depth gives two columns of floats: under its name the number,
# or the lower end of a range such as `0-20 cm`, and under `<name>_from` the upper end of a range.
DATE = pa.date32()
DEPTH = pa.list_(FLOAT, 2)

MAX_ROWS_AT_ONCE = 20_000_000
MAX_ROWS_STREAMED = 2_000_000_000
_PLAIN = TableFormat()

Data: TypeAlias = Path | Sequence[Path] | pd.DataFrame


def header(
    path: Path,
    source: TableFormat = _PLAIN,
    *,
    columns: Sequence[Column] = (),
    aliases: Aliases | None = None,
) -> list[str]:
    """The file's own column names. Any `columns` that it should have help to tell them from a title."""
    return Request(columns, source, "", aliases=aliases or {}).open(path).header


def read_table(
    data: Data,
    columns: Sequence[Column],
    source: TableFormat = _PLAIN,
    *,
    label: str = "the table",
    **options: Any,
) -> pa.Table:
    """The `columns` of one or more files, or of a data frame called `label`, in our names, types and units.

    A column is found under the header that `source` states, or else under our name or its aliases.
    `options` are the further fields of a `Request`, of which `section` is needed.
    """
    request = Request(columns, source, **options)
    pieces, problems, room = [], Problems(), MAX_ROWS_AT_ONCE
    for at, item in enumerate([data] if isinstance(data, Path | pd.DataFrame) else data):
        with problems.gather():
            pieces += (new := list(TableReader(request.open(item, label), request).tables(1, room, at)))
            room -= sum(map(len, new))
    problems.refuse()
    # A further column may hold text in one file and numbers in another.
    texts = {f.name for piece in pieces for f in piece.schema if f.type == cells.CODED_TEXT}
    pieces = [
        pa.table({n: piece[n].cast(TEXT) if n in texts else piece[n] for n in piece.column_names})
        for piece in pieces
    ]
    return pa.concat_tables(pieces, promote_options="default").combine_chunks()


def read_batches(
    paths: Sequence[Path],
    columns: Sequence[Column],
    source: TableFormat = _PLAIN,
    *,
    threads: int = 1,
    **options: Any,
) -> Iterator[pa.Table]:
    """`read_table` in pieces, in the files' order, with text as dictionaries. Any may raise `InputError`."""
    request, start = Request(columns, source, **options), 0
    for run in alike_runs(paths):
        together = []
        if len(run) > 1:
            with suppress(InputError):  # the file that is at fault will say so below
                joined = JoinedText(request.open(run[0]), run)
                together = list(TableReader(joined, request).tables(first_file=start))
        yield from together
        for at, path in enumerate(() if together else run, start):
            yield from TableReader(request.open(path), request).tables(threads, first_file=at)
        start += len(run)


class TableReader:
    """Reads the requested columns of one file."""

    def __init__(self, file: files.Container, request: Request) -> None:
        self.file, self.request, form = file, request, request.form
        located = locate(file, request)
        self.positions = {name: at for name, (_, at) in located.items()}
        # A column that serves twice, once as text, is fetched as text.
        self.numeric = {at: True for column, at in located.values() if column.type in (INT, FLOAT)}
        self.numeric |= {at: False for column, at in located.values() if column.type not in (INT, FLOAT)}
        self.units_row = self._units_row([at for column, at in located.values() if column.unit])
        self.found: dict[str, StoredColumn] = {}
        self.assumed_percent: dict[str, float] = {}  # the largest value so far, where nothing states the unit
        problems = Problems()
        for name, (column, at) in located.items():
            with problems.gather():
                unit, expected = self._unit(column, at), request.expectations.get(name, Expectation())
                self.found[name] = StoredColumn(
                    column, file.header[at], unit or column.unit, form, request.section, expected
                )
                if column.unit == "%" and not unit:
                    self.assumed_percent[name] = 0.0
        problems.refuse()
        request.headers.update({name: entry.header for name, entry in self.found.items()})
        self.no_label = [*cells.NOT_AVAILABLE, *as_words(form.missing)]
        self.no_number = [*cells.NOT_A_NUMBER, *as_words(form.missing)]

    def _units_row(self, quantities: list[int]) -> list[str]:
        """The row under the header, if it has no number, and a unit under a quantity."""
        row = [cell.strip(" -[]()") for cell in next(iter(self.file.sample), [])]
        if any(units.is_known(row[at]) for at in quantities if at < len(row)) and not files.has_number(row):
            return [*row, *[""] * len(self.file.header)]
        return []

    def _unit(self, column: Column, at: int) -> str | None:
        """The unit that the study states; else the file's own; else the one that its header implies."""
        section, heading = self.request.section, self.file.header[at]
        name, in_brackets = files.split_unit(heading)
        in_row = self.units_row[at] if self.units_row else ""
        written = next(filter(units.is_known, (in_row, *re.split("[,;] ", in_brackets))), None)
        stated = self.request.form.stated(column.name).unit
        if units.weighs_something_else(unit := stated or written or "", column):
            raise InputError(
                f"{self.file.label}: column '{heading}' is in {unit}, but is read as {column.name}. "
                "Convert its values between dry matter and carbon, or name another column."
            )
        if stated:
            try:
                units.convert(1.0, stated, column.unit)
            except InputError as error:
                raise InputError(f"[{section}] columns.{column.name}: {error}") from None
            return stated
        if column.unit and written:
            if units.is_convertible(written, column.unit):
                return written
            stating = StoredColumn(column, heading, "", self.request.form, section).stating(column.unit)
            raise InputError(
                f"{self.file.label}: column '{heading}' is in {written}, which cannot be converted to "
                f"{column.unit}. Name another column or, if the unit is wrong, {stating}."
            )
        implied = (
            unit for header, unit in self.request.units.items() if files.fold(header) == files.fold(name)
        )
        return next(implied, None)

    def tables(
        self, threads: int = 1, limit: int = MAX_ROWS_STREAMED, first_file: int = 0
    ) -> Iterator[pa.Table]:
        """The file's rows, piece by piece."""
        file, form, count = self.file, self.request.form, 0
        wordy = [at for at, is_number in self.numeric.items() if not is_number]
        self.numbers = cells.NumberReader(form, file.delimiter, file.sample, wordy, self.no_number)
        self.dates: dict[str, dates.DateReader] = {}
        self._within(file.n_rows, limit)
        pieces = file.pieces(self.numeric, bool(self.units_row), threads) if self.found else iter(())
        if any(entry.column.type == EITHER for entry in self.found.values()):
            pieces = files.joined(pieces, limit)  # the type of a further column depends on all its rows
        for piece in pieces:
            table = self._convert(piece, first_file)
            self._within(count := count + len(table), limit)
            if len(table):
                yield table
        if not count:
            raise InputError(
                f"{file.label}: has no rows with values in the columns that are needed. "
                "Fill it, or take it out of the study."
            )
        for name, largest in self.assumed_percent.items():
            if units.looks_like_fractions(largest, (entry := self.found[name]).column):
                raise InputError(
                    f"{file.label}: column '{entry.header}' has no value above 1 %. If it holds fractions, "
                    f'{entry.stating("fraction")}. If it does hold percentages, state the unit "%".'
                )

    def _within(self, rows: int, limit: int) -> None:
        if rows > limit:
            raise InputError(
                f"{self.file.label}: takes the table past its limit of {limit:,} rows. Split the study."
            )

    def _convert(self, piece: files.Piece, first_file: int) -> pa.Table:
        raw = {name: piece.cells[at] for name, at in self.positions.items()}
        problems = Problems()
        columns: dict[str, pa.Array] = {}
        for name, entry in self.found.items():
            if entry.column.type in (INT, FLOAT, EITHER) and cells.is_text(raw[name]):
                with suppress(pa.ArrowInvalid):  # bytes that are no text
                    self.numbers.prepare(name, raw[name])
        for name, entry in self.found.items():
            try:
                columns |= self._columns(entry, raw[name])
            except cells.BadCell as bad:
                problems.add(f"{self._place(entry, piece, bad.index)} {bad.problem}")
            except pa.ArrowException:
                if entry.column.type != EITHER:
                    problems.add(
                        f"{self.file.label}: column '{entry.header}' holds {raw[name].type}, which cannot be "
                        f"read as {entry.column.type}. Store it as plain numbers or text."
                    )
        problems.refuse()
        used = None  # a file's empty rows are dropped
        if not isinstance(self.file, files.FrameTable) and all(each.null_count for each in columns.values()):
            used = pa.array(np.any([values.is_valid() for values in columns.values()], axis=0))
        for name in self.request.filled:
            if name in columns and columns[name].null_count:
                gaps = columns[name].is_null()
                if (at := cells.first(gaps if used is None else pc.and_(gaps, used))) is not None:
                    place = self._place(self.found[name], piece, at)
                    problems.add(f"{place} has no value. Fill in or remove the row.")
        problems.refuse()
        if self.request.file_column:
            columns[self.request.file_column] = pa.array(np.full(len(piece.rows), first_file) + piece.files)
        return pa.table(columns) if used is None else pa.table(columns).filter(used)

    def _place(self, entry: StoredColumn, piece: files.Piece, index: int) -> str:
        ours = "" if files.fold(entry.header) == files.fold(entry.column.name) else f" ({entry.column.name})"
        return f"{self.file.label}: column '{entry.header}'{ours}, row {piece.rows[index]}"

    def _columns(self, entry: StoredColumn, raw: pa.Array) -> dict[str, pa.Array]:
        """Our column made from the file's cells; for a depth, two."""
        name, kind = entry.column.name, entry.column.type
        if kind == DEPTH:
            upper, lower = map(entry.in_our_unit, read_depths(raw, self.no_number, entry.unit))
            return {name: _with_nulls(lower), f"{name}_from": _with_nulls(upper)}
        if kind == FLAG:
            return {name: cells.flags(raw, self.no_number)}
        if kind == DATE or (name == "year" and kind in (INT, FLOAT) and dates.are_dates(raw)):
            reader = dates.DateReader(self.request.form.date_order, self.no_number, year_alone=kind != DATE)
            days = self.dates.setdefault(name, reader).read(raw)
            return {name: days if kind == DATE else self._quantity(entry, pc.year(days))}
        if kind != TEXT:
            try:
                return {name: self._quantity(entry, self._numbers(name, raw))}
            except (cells.NotANumber, pa.ArrowNotImplementedError):
                if kind != EITHER:
                    raise
        # In a key, NA can only be a label.
        return {name: cells.labels(raw, () if name in self.request.filled else self.no_label)}

    def _numbers(self, name: str, raw: pa.Array) -> pa.Array:
        if name not in self.numbers.prepared:
            return raw.dictionary_decode() if pa.types.is_dictionary(raw.type) else raw
        words = dates.MONTH_NAMES if name == "month" else {}
        words = words | {word.lower(): 0 for word in as_words(self.request.form.stated(name).zero)}
        return self.numbers.read(name, words, name in self.request.censored)

    def _quantity(self, entry: StoredColumn, values: pa.Array) -> pa.Array:
        """Numbers in our unit and within their range, as floats or whole numbers."""
        column = entry.column
        floats = values if values.type in (FLOAT, pa.float32()) else values.cast(FLOAT, safe=False)
        numbers = entry.in_our_unit(floats.to_numpy(zero_copy_only=False))
        if column.name in self.assumed_percent:
            self.assumed_percent[column.name] = np.fmax.reduce(
                np.abs(numbers), initial=self.assumed_percent[column.name]
            )
        if column.type != INT:
            return _with_nulls(numbers)
        absent = np.isnan(numbers)
        if pa.types.is_integer(values.type) and entry.unit == column.unit:  # exact, however long they are
            return pc.if_else(absent, None, values.cast(INT)) if absent.any() else values.cast(INT)
        with np.errstate(invalid="ignore"):
            whole = numbers.astype(np.int64)
        if (broken := ((whole != numbers) | (np.abs(numbers) >= 2**53)) & ~absent).any():
            at = int(broken.argmax())
            problem = f"holds {floats[at].as_py():.16g}. It must be a whole number of at most 15 digits."
            raise cells.BadCell(at, problem)
        return pa.array(whole, mask=absent if absent.any() else None)


def _with_nulls(numbers: np.ndarray) -> pa.Array:
    absent = np.isnan(numbers)
    return pa.array(numbers, mask=absent if absent.any() else None)
