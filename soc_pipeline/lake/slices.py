"""Each region's rows of a study-wide table, so that a change elsewhere leaves the region current."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from soc_pipeline.core.schema import REGION, WEATHER_CELL, Table
from soc_pipeline.lake import parquet

_NO_ROWS = np.empty(0, np.intp)


def is_sliced(table: Table) -> bool:
    """Whether a regional step gets only its own rows of a table that has no file for each region."""
    return not table.regional and bool({REGION.name, WEATHER_CELL.name} & set(table.names))


class Slices:
    """Rows belong to a region through their `region`, or else through the weather cells of its SimUs."""

    def __init__(
        self, files: Sequence[Path], simus_files: Sequence[Path], source: str, known: dict[str, str]
    ) -> None:
        self._files, self._simus_files = files, simus_files
        self.source = source  # the digest of the files that the slices are cut from
        self.digests = known  # by region; with those of an earlier run, the table need not be read

    def rows(self, region: str) -> pa.Table:
        if self._positions is None:
            return self._table
        return self._table.take(self._positions.get(region, _NO_ROWS))

    def digest(self, region: str) -> str:
        if region not in self.digests:
            rows = self.rows(region)
            digest = hashlib.sha256(str(rows.column_names).encode())
            for batch in rows.combine_chunks().to_batches():
                digest.update(batch.serialize())
            self.digests[region] = digest.hexdigest()
        return self.digests[region]

    def release(self) -> None:
        """Let go of the rows, and keep the digests."""
        for name in ("_table", "_positions"):
            vars(self).pop(name, None)

    @cached_property
    def _table(self) -> pa.Table:
        return parquet.read(self._files).combine_chunks()

    @cached_property
    def _positions(self) -> dict[str, np.ndarray] | None:
        """None if the study left out the optional column that would tell the regions' rows apart."""
        if REGION.name in self._table.column_names:
            return self._positions_by(REGION.name)
        if WEATHER_CELL.name not in self._table.column_names:
            return None
        by_cell = self._positions_by(WEATHER_CELL.name)
        cells = parquet.read(self._simus_files, [REGION.name, WEATHER_CELL.name]).to_pandas().dropna()
        return {
            region: np.sort(np.concatenate([by_cell.get(cell, _NO_ROWS) for cell in np.unique(own)]))
            for region, own in cells.groupby(REGION.name)[WEATHER_CELL.name]
        }

    def _positions_by(self, column: str) -> dict:
        return self._table.select([column]).to_pandas().groupby(column).indices
