"""Gathers rows that arrive in any order by region, in bounded memory."""

from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

BUFFER_BYTES = 250_000_000
DEAL_ROWS = 1_000_000  # dealing out fewer at a time leaves many tiny pieces if rows are shuffled
_FEW_STRETCHES = 4  # a batch with no more stretches of one region's rows is sliced, which copies nothing


class RegionBuffer:
    """Holds rows by region number. Past `BUFFER_BYTES`, the largest regions move to files in `scratch`."""

    def __init__(self, scratch: Path) -> None:
        self.rows: Counter[int] = Counter()
        self._scratch = scratch
        self._waiting: list[tuple[pa.Table, np.ndarray]] = []
        self._held: dict[int, list[pa.Table]] = defaultdict(list)
        self._bytes: Counter[int] = Counter()
        self._spilt: dict[int, list[Path]] = defaultdict(list)

    def add(self, batch: pa.Table, regions: np.ndarray) -> None:
        """`regions` has a number for each row; rows with -1 are dropped."""
        self.rows += Counter(dict(enumerate(np.bincount(regions + 1)[1:].tolist())))
        edges = np.flatnonzero(regions[1:] != regions[:-1]) + 1
        if len(edges) < _FEW_STRETCHES:
            for start, end in pairwise([0, *edges, len(batch)]):
                self._hold(int(regions[start]), batch[start:end])
            return
        self._waiting.append((batch, regions))
        if sum(len(batch) for batch, _ in self._waiting) >= DEAL_ROWS:
            self._deal()

    def _deal(self) -> None:
        rows = _stack([batch for batch, _ in self._waiting]).combine_chunks()
        regions = np.concatenate([regions for _, regions in self._waiting])
        self._waiting.clear()
        order = np.argsort(regions, kind="stable")
        counts = np.bincount(regions + 1)
        ends = counts.cumsum()
        for region in np.flatnonzero(counts[1:]).tolist():
            self._hold(region, rows.take(order[ends[region] : ends[region + 1]]))

    def _hold(self, region: int, piece: pa.Table) -> None:
        if region < 0:
            return
        self._held[region].append(piece)
        self._bytes[region] += piece.get_total_buffer_size()  # a slice keeps its whole batch in memory
        while self._bytes.total() > BUFFER_BYTES:
            self._spill(self._bytes.most_common(1)[0][0])

    def pop(self, region: int) -> pa.Table:
        if self._waiting:
            self._deal()
        pieces = []
        for path in self._spilt.pop(region, []):
            with pa.OSFile(str(path)) as file:
                pieces.append(pa.ipc.open_stream(file).read_all())
            path.unlink()
        del self.rows[region], self._bytes[region]
        return _stack(pieces + self._held.pop(region, []))

    def _spill(self, region: int) -> None:
        path = self._scratch / f"{region}-{len(self._spilt[region])}.arrows"
        rows = _stack(self._held.pop(region)).combine_chunks()
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, rows.schema) as stream:
            stream.write_table(rows)
        self._spilt[region].append(path)
        del self._bytes[region]


def _stack(pieces: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(pieces, promote_options="default")
