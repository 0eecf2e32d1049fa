"""Delimited text. Every cell below the header is parsed by one call of Arrow's CSV reader, as text.

Arrow is used, and not DuckDB, because it reads from memory and numbers the rows that do not fit.
"""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, InvalidRow, ParseOptions, ReadOptions, read_csv

from soc_pipeline.core.errors import InputError
from soc_pipeline.sources.readers.files import HEADER_ROWS, Container, Piece, find_header, readable, whole
from soc_pipeline.sources.readers.paths import TEXT_SUFFIXES, UNREADABLE, is_gzipped, opener
from soc_pipeline.sources.readers.settings import TableFormat

MAX_LINE_CHARACTERS = 1_000_000
MAX_LINES_IN_CELL = 100
PIECE_CHARACTERS = 8_000_000
SMALL_FILE_BYTES = 2_000_000
GZIP_RATIO = 8  # about how much a table grows when it is unpacked
DELIMITERS = ";\t|, "  # in order of preference: commas and spaces also occur within cells


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """The file as text, unpacked, without a byte order mark, and with each kind of line end as `\\n`."""
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    with readable(path):
        try:
            with opener(path)(path, "rt", encoding="utf-8-sig" if is_utf8 else encoding) as file:
                yield file
        except UnicodeError:
            with opener(path)(path, "rb") as raw:
                start = raw.read(100)
            likely = "utf-16-le" if b"\0" in start else "cp1252" if is_utf8 else "utf-8"
            likely = "utf-16" if start[:2] in (codecs.BOM_LE, codecs.BOM_BE) else likely
            raise InputError(
                f"{path}: is not text in the encoding {encoding}. Save it as UTF-8, or name its `encoding`, "
                f'most likely as encoding = "{likely}".'
            ) from None


class DelimitedText(Container):
    """A text file whose cells are separated by semicolons, tabs, bars, commas or runs of spaces."""

    def __init__(self, path: Path, form: TableFormat, wanted: set[str]) -> None:
        super().__init__(str(path))
        self.path, self.encoding = path, form.encoding
        with open_text(path, self.encoding) as file:
            lines = self._lines(file, HEADER_ROWS)
            if lines and "\0" in lines[0]:
                raise UnicodeError
        if not (top := "".join(lines)).strip():
            raise InputError(f"{path}: is empty. Fill it, or take it out of the study.")
        # Libraries' own guesses split `1,5;2,5` at the commas. The delimiter is instead the one under
        # which a row holds the headers that we need, and then the one that splits most rows alike.
        fits = {}
        for delimiter in [each for each in DELIMITERS if each in top or each == ","]:
            rows, ends = _split(lines, delimiter)
            matches, at = find_header(rows, wanted)
            widths = Counter(len(cells) for cells in rows if len(cells) > 1 and delimiter != " ")
            fits[delimiter] = (matches, max(widths.values(), default=0), delimiter != " "), rows, ends, at
        self.delimiter = max(fits, key=lambda delimiter: fits[delimiter][0])
        _, rows, ends, at = fits[self.delimiter]
        self.header = [cell.strip() for cell in rows[at]]
        self.above, self.sample, self.line_ends = rows[:at], rows[at + 1 :], ends[at:]
        self.width = max((at + 1 for at, name in enumerate(self.header) if name), default=1)

    def _lines(self, file: TextIO, count: int) -> list[str]:
        lines: list[str] = []
        while len(lines) < count and (line := file.readline(MAX_LINE_CHARACTERS)):
            if len(line) == MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{self.path}: has a line past the limit of {MAX_LINE_CHARACTERS:,} characters. "
                    "Check that it is a table."
                )
            lines.append(line)
        return lines

    def pieces(self, numeric: Mapping[int, bool], skip: int = 0, threads: int = 1) -> Iterator[Piece]:
        pieces = self._pieces(list(numeric), self.line_ends[skip])
        is_long = threads > 1 and self.path.stat().st_size > PIECE_CHARACTERS
        return _read_ahead(pieces) if is_long else pieces

    def _pieces(self, places: list[int], skipped_lines: int) -> Iterator[Piece]:
        with open_text(self.path, self.encoding) as file:
            self._lines(file, skipped_lines)
            first_row = skipped_lines + 1
            while text := self._next_text(file):
                piece, n_rows = self.piece(text, first_row, places)
                first_row += n_rows
                yield piece

    def _next_text(self, file: TextIO) -> str:
        """The next whole lines. They do not end within a quoted cell of several lines."""
        text = file.read(PIECE_CHARACTERS) + "".join(self._lines(file, 1))
        if '"' in text and text.count('"') % 2:
            for _ in range(MAX_LINES_IN_CELL):
                text += (line := "".join(self._lines(file, 1)))
                if line.count('"') % 2:
                    break
        return text if text.endswith("\n") or not text else f"{text}\n"

    def piece(self, text: str, first_row: int, places: Iterable[int]) -> tuple[Piece, int]:
        """These columns of some whole lines, and the number of rows that the lines make."""
        table, rows, misfits = self._parse(self._tidied(text), first_row)
        n_rows = len(rows) + len(misfits)
        if mended := self._mended(misfits):
            rows = np.concatenate([rows, list(mended)])
            table = pa.concat_tables([table, self._parse("".join(mended.values()), 0)[0]])
            table, rows = table.take(np.argsort(rows)), np.sort(rows)
        return Piece({at: whole(table.column(at)) for at in places}, rows), n_rows

    def _tidied(self, text: str) -> str:
        """Without the padding and the repeated headers that a CSV parser would keep."""
        between = re.escape(self.delimiter)
        if self.delimiter == " ":
            text = re.sub("(?m)^ +| +$| +(?= )", "", text)
        elif '"' in text and ' "' in text:
            text = re.sub(f'(?m)(^|{between}) +"(?!"[^{between}\\n])', r'\1"', text)
        if max(self.header, key=len, default="") in text:  # in files that were joined end to end
            pad = " *" if self.delimiter != " " else ""
            names = between.join(f'{pad}"?{re.escape(name)}"?{pad}' for name in self.header[: self.width])
            text = re.sub(f'(?m)^\ufeff?{names}[ "{between}]*$', "", text)
        return text

    def _parse(self, text: str, first_row: int) -> tuple[pa.Table, range | np.ndarray, dict[int, InvalidRow]]:
        """The rows that are as wide as the header, their numbers, and the other rows by number."""
        misfits, names, has_quotes = {}, list(map(str, range(self.width))), '"' in text

        def set_aside(row: InvalidRow) -> str:
            misfits[first_row + row.number - 1] = row
            return "skip"

        data = f"{text}\n".encode()  # a quotation that is never closed swallows the added empty row
        table = read_csv(
            pa.py_buffer(data),
            ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            ParseOptions(
                delimiter=self.delimiter,
                quote_char=has_quotes and '"',  # not looking for quotes saves a fifth of the time
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        n_rows = len(table) + len(misfits)
        rows = range(first_row, first_row + n_rows)
        numbers = np.setdiff1d(rows, list(misfits), assume_unique=True) if misfits else rows
        if has_quotes and n_rows <= text.count("\n"):
            self._check_quotes(table, numbers, misfits, rows[-1])
        return table[:-1], numbers[:-1], misfits

    def _check_quotes(
        self, table: pa.Table, rows: range | np.ndarray, misfits: dict[int, InvalidRow], last_row: int
    ) -> None:
        """A cell may have several lines. One that holds a row of data, or the text's end, was left open."""
        between = re.escape(self.delimiter)
        whole_row = f"\\n([^\\n{between}]*{between}){{{min(self.width - 1, 1000)}}}"
        a_number = f"\\n([^\\n]*{between})? *[-+]?\\d[\\d.,]* *({between}|\\n|$)"  # which prose seldom has
        left_open = [
            number for number, row in misfits.items() if "\n" in row.text and row.actual_columns < self.width
        ]
        left_open += [last_row] * (
            last_row in misfits or any(column[-1].is_valid for column in table.columns)
        )
        for column in table.columns:
            holds_row = pc.and_(*(pc.match_substring_regex(column, each) for each in (whole_row, a_number)))
            left_open += [rows[at] for at in pc.indices_nonzero(holds_row).to_pylist()]
        if left_open:
            raise InputError(
                f"{self.path}: row {min(left_open)} opens a quotation that runs into the next rows. "
                "Correct its quotation marks."
            )

    def _mended(self, misfits: dict[int, InvalidRow]) -> dict[int, str]:
        """Rows that only end in spare delimiters, without them. Comments and blank rows are dropped."""
        mended = {}
        for number, row in misfits.items():
            text, surplus = row.text, row.actual_columns - self.width
            if not text.replace(self.delimiter, "").strip(' \t"\x1a') or text.lstrip('" ').startswith("#"):
                continue
            spare = surplus > 0 and re.search(f'({re.escape(self.delimiter)} *("")?){{{surplus}}}$', text)
            if not spare:
                raise InputError(
                    f"{self.path}: row {number} has {row.actual_columns} cells where the header has "
                    f"{self.width}: {text[:80]!r}. Complete or remove the row, and put quotes around any "
                    f"value that holds {self.delimiter!r}."
                )
            mended[number] = text[: spare.start()] + "\n"
        return mended


def alike_runs(paths: Iterable[Path]) -> list[list[Path]]:
    """The paths in their order, grouped where small text files in a row start with the same line."""
    runs: list[list[Path]] = []
    last_start, room = None, 0
    for path in paths:
        start, size = None, 0
        with suppress(*UNREADABLE):  # reading the file will report it
            size = path.stat().st_size * (GZIP_RATIO if is_gzipped(path) else 1)
            if size <= SMALL_FILE_BYTES and path.suffix.lower() in TEXT_SUFFIXES:
                with opener(path)(path, "rb") as file:
                    start = file.readline(MAX_LINE_CHARACTERS)
        if start and start == last_start and size <= room:
            runs[-1].append(path)
        else:
            runs.append([path])
            last_start, room = start, PIECE_CHARACTERS
        room -= size
    return runs


class JoinedText(Container):
    """One of the `alike_runs` as one piece. A small file by itself costs several times what its rows do.

    Its refusals name neither the right file nor the right row: after one, read the files one by one.
    """

    def __init__(self, first: Container, paths: Sequence[Path]) -> None:
        if not isinstance(first, DelimitedText) or first.line_ends[0] != 1:
            raise InputError(f"{first.label}: does not start with a header, so it cannot be joined.")
        super().__init__(first.label, first.header, sample=first.sample, delimiter=first.delimiter)
        self.first, self.paths = first, paths

    def pieces(self, numeric: Mapping[int, bool], skip: int = 0, threads: int = 1) -> Iterator[Piece]:
        bodies = []
        for path in self.paths:
            with open_text(path, self.first.encoding) as file:
                body = file.read(PIECE_CHARACTERS).partition("\n")[2]
                if file.read(1) or not body.strip(f"{self.delimiter} \n"):
                    raise InputError(f"{path}: is too long to be joined, or has no rows.")
            bodies.append(body if body.endswith("\n") else f"{body}\n")
        ends = np.cumsum([body.count("\n") for body in bodies])
        piece, n_rows = self.first.piece("".join(bodies), 0, numeric)
        if n_rows != ends[-1]:
            raise InputError(f"{self.label}: has cells of several lines, so its rows' files are unknown.")
        yield replace(piece, files=np.searchsorted(ends, np.asarray(piece.rows), side="right"))


def _split(lines: list[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """The top of a file as it would look under a delimiter: its rows, and the line on which each ends."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        numbered = [(cells, reader.line_num) for cells in reader]
    except csv.Error:  # a cell of absurd length
        return [[""]], [1]
    return [cells for cells, _ in numbered], [end for _, end in numbered]


def _read_ahead(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """The same pieces. A second thread parses the next one while the caller works on the last."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, pieces, None)
        while (piece := coming.result()) is not None:
            coming = pool.submit(next, pieces, None)
            yield piece
