"""Rows as comma-separated text, which GAMS tables and IAMC files both are."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

PIECES_AT_ONCE = 4  # which bounds the memory, however slow the disk is


def write_rows(
    pieces: Iterable[pa.Table],
    cells_of: Callable[[pa.Table], pa.Table],
    file: BinaryIO,
    header: bool,
    unknown: str = "",
) -> None:
    """Write the cells of each piece in turn.

    Turning numbers into digits is most of the work. Arrow does it without Python's lock, so threads share it.
    """

    def lines(rows: pa.Table, with_header: bool) -> pa.Buffer:
        text = pa.BufferOutputStream()
        csv.write_csv(cells_of(rows), text, csv.WriteOptions(include_header=with_header, null_string=unknown))
        return text.getvalue()

    waiting: deque[Future[pa.Buffer]] = deque()
    with ThreadPoolExecutor(PIECES_AT_ONCE) as threads:
        for position, rows in enumerate(pieces):
            waiting.append(threads.submit(lines, rows, header and position == 0))
            if len(waiting) == PIECES_AT_ONCE:
                file.write(waiting.popleft().result())
        file.writelines(text.result() for text in waiting)


def seven_digits(values: pa.Array) -> pa.Array:
    """Single precision, which halves a text file; null if unknown."""
    return pc.if_else(pc.is_nan(values), None, values.cast(pa.float32()))
