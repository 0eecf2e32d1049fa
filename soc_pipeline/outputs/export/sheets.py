"""What an export holds, whatever its format. It may not fit in memory, so it is read piece by piece."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa

from soc_pipeline.core import sql
from soc_pipeline.core.schema import Column
from soc_pipeline.outputs.export.timeline import Timeline

BATCH_ROWS = 100_000


@dataclass(frozen=True)
class Sheet:
    """Numbers by keys. One that is unknown is NaN or null."""

    name: str
    description: str
    keys: tuple[str, ...]
    values: Sequence[Column]
    pieces: Callable[[], Iterable[pa.Table]]  # the rows, anew at each call; it may wait for them

    @property
    def items(self) -> dict[str, str]:
        """What each value is, with its unit."""
        return {c.name: c.description.rstrip(".") + (f" [{c.unit}]" if c.unit else "") for c in self.values}


@dataclass(frozen=True)
class Contents:
    synthetic: bool
    about: list[str]  # sentences that every format carries
    timeline: Timeline
    climates: tuple[str, ...]
    members: pd.DataFrame  # the units' keys, simu_id, region, share, area_ha, lon and lat
    responses: Sheet
    zones: Sheet  # the responses of the mapping's units, or else of regions
    units: Sheet
    coefficients: Sheet
    covariates: Sheet
    sites: Sheet

    @property
    def model(self) -> tuple[Sheet, ...]:
        """The coefficients, and what is needed to apply them."""
        return (self.coefficients, self.covariates, self.sites)

    @property
    def sheets(self) -> tuple[Sheet, ...]:
        return (self.responses, self.units, *self.model)


def save_piece(rows: pa.Table, scratch: Path) -> Path:
    """Keep rows in a new file, in Arrow's own layout, which needs no encoding."""
    path = scratch / f"{uuid.uuid4().hex}.arrow"
    with path.open("wb") as file, pa.ipc.new_stream(file, rows.schema) as writer:
        writer.write_table(rows)
    return path


def load_piece(path: Path) -> pa.Table:
    return pa.ipc.open_stream(path.read_bytes()).read_all()


@contextmanager
def as_stream(pieces: Iterable[pa.Table]) -> Iterator[pa.RecordBatchReader]:
    """The pieces as GDAL and DuckDB read them.

    Both put an error of their own in the place of a piece's error, or of Ctrl-C, so that is raised again.
    """
    first = next(rest := iter(pieces))
    hidden: list[BaseException] = []

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            for rows in chain([first], rest):
                yield from rows.to_batches()
        except (Exception, KeyboardInterrupt) as error:
            hidden.append(error)
            raise

    try:
        yield pa.RecordBatchReader.from_batches(first.schema, batches())
    finally:
        if hidden:
            raise hidden[0]


def through_sql(query: str, pieces: Iterable[pa.Table], scratch: Path) -> Iterator[pa.RecordBatch]:
    """The query on these rows, called `source`. It spills to disk; one thread keeps sums repeatable."""
    with closing(sql.connect(scratch, threads=1)) as connection, as_stream(pieces) as source:
        connection.register("source", source)
        yield from connection.sql(query).to_arrow_reader(BATCH_ROWS)
