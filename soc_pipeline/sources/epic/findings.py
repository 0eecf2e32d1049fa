"""What ingestion leaves out or assumes, added up over files and regions into one note per topic."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from soc_pipeline.core.errors import some
from soc_pipeline.core.notes import NoteKind, Notes
from soc_pipeline.sources.readers.paths import printable


@dataclass(frozen=True, order=True)
class Topic:
    kind: NoteKind
    text: str  # may hold {count}, {names} and {simus}


@dataclass
class _Tally:
    count: int = 0
    simu_ids: set[int] = field(default_factory=set)
    names: set[str] = field(default_factory=set)


class Findings:
    """Safe to add to from several threads. The notes do not depend on the order of adding."""

    def __init__(self) -> None:
        self._tallies: dict[Topic, _Tally] = defaultdict(_Tally)
        self._lock = threading.Lock()

    def add(self, topic: Topic, count: int, simu_ids: ArrayLike = (), names: Iterable[str] = ()) -> None:
        if count:
            with self._lock:
                tally = self._tallies[topic]
                tally.count += int(count)
                tally.simu_ids.update(np.unique(simu_ids).tolist())
                tally.names.update(map(printable, names))

    def notes(self) -> Notes:
        notes = Notes()
        for topic, tally in sorted(self._tallies.items()):
            ids = sorted(tally.simu_ids)
            simus = f"SimU {ids[0]}" if len(ids) == 1 else f"{len(ids):,} SimUs ({some(ids)})"
            text = topic.text.format(count=f"{tally.count:,}", names=some(sorted(tally.names)), simus=simus)
            notes.add(topic.kind, text, ids)
        return notes
