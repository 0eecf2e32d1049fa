"""Rows as comma-separated text, which GAMS tables and IAMC files both are."""

from collections.abc import Callable, Iterable
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from joblib import Parallel, delayed
from pyarrow import csv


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

    in_threads = Parallel(n_jobs=-1, prefer="threads", return_as="generator")
    file.writelines(in_threads(delayed(lines)(rows, header and i == 0) for i, rows in enumerate(pieces)))


def seven_digits(values: pa.Array) -> pa.Array:
    """Single precision, which halves a text file; null if unknown."""
    return pc.if_else(pc.is_nan(values), None, values.cast(pa.float32()))
