"""A step of the pipeline, and the job through which it reads and writes.

The steps are in `app/steps`. The lake decides from these declarations what is stale,
and the Dagster assets are generated from them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pyarrow as pa

from soc_pipeline.core.notes import Notes
from soc_pipeline.core.schema import Table
from soc_pipeline.lake import parquet

Stage = Literal["ingest", "regional", "summary", "report"]
WHOLE = ""  # the only part of a step that is not split


@dataclass(frozen=True)
class Check:
    """A quality check that a step reports on one of its tables. Keys and ranges need none."""

    table: Table
    name: str
    description: str


@dataclass
class Job:
    """One run of a step on one part: a region, a policy, a trial, or the whole study."""

    part: str
    folder: Path  # outputs wait here, laid out as in the lake, until they are committed
    inputs: Mapping[str, Sequence[Path] | pa.Table]  # by table name; in a regional step, the region's rows
    threads: int = 1  # cores that the job may use; its output must not depend on them
    sources: Mapping[str, Sequence[Path]] = field(default_factory=dict)  # the users' files that it declared
    outputs: dict[str, dict] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes)  # they reach the terminal, the UI, `notes` and the report
    checks: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, float | int | str] = field(default_factory=dict)  # shown in the Dagster UI
    # For column lineage: by the label of a source, the header from which each of our columns was read.
    headers: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def scratch(self) -> Path:
        """A folder for temporary files, removed when the job ends."""
        path = self.folder / "scratch"
        path.mkdir(parents=True, exist_ok=True)
        return path

    def has(self, table: Table) -> bool:
        return table.name in self.inputs

    def files(self, table: Table) -> list[Path]:
        """The table's Parquet files, for reading a large table piece by piece or through DuckDB."""
        return list(self.inputs[table.name])

    def arrow(
        self, table: Table, columns: Sequence[str] | None = None, coded: Sequence[str] = ()
    ) -> pa.Table:
        """Rows sorted by key within each file. The `coded` text columns may come as dictionaries."""
        source = self.inputs[table.name]
        if isinstance(source, pa.Table):
            return source if columns is None else source.select(columns)
        return parquet.read(source, columns, coded)

    def read(self, table: Table, columns: Sequence[str] | None = None) -> pd.DataFrame:
        return self.arrow(table, columns).to_pandas(use_threads=False)

    def read_optional(self, table: Table) -> pd.DataFrame | None:
        return self.read(table) if self.has(table) else None

    def write(self, table: Table, rows: pa.Table | pd.DataFrame, region: str | None = None) -> None:
        """Cast, sort and store the rows. An ingest step calls it once per `region` of a regional table.

        It is safe to call from several threads.
        """
        part = self.part if region is None else region
        name = parquet.file_name(table, part)
        facts = parquet.write(
            table, rows, self.folder / name, self._simus if "simu_id" in table.names else None
        )
        self.outputs[name] = {"table": table.name, "part": part, **facts}

    @cached_property
    def _simus(self) -> pa.Table | None:
        source = self.inputs.get("simus")
        return source if source is None or isinstance(source, pa.Table) else parquet.read(source)

    def output(self, name: str) -> Path:
        """Where to write a file that is not a table, given its path inside the lake."""
        self.outputs[name] = {}
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def flag(self, check: Check, reason: str) -> None:
        """Fail a check for this part. A check that is not flagged passes."""
        self.checks[f"{check.table.name}.{check.name}"] = reason


@dataclass(frozen=True, eq=False)
class Step:
    """What a step reads and writes. It may depend on nothing that is not declared here.

    The `ingest` steps run first. They alone open users' files and raise `InputError`, and they are committed
    together or not at all. Then `regional` steps run once per region and `summary` steps once per part, each
    as soon as what it reads is there; either raises `StepError` to fail that part alone. The `report`
    steps come last. `when`, `settings`, `sources` and `parts` are called with the study.
    """

    name: str
    stage: Stage
    run: Callable[[Job, Any], None]  # its second argument is what `settings` returned, and was hashed
    writes: tuple[Table, ...]  # the main table first; a run may leave any unwritten
    reads: tuple[Table, ...] = ()  # those that no earlier step of the study writes are absent from the job
    when: Callable[[Any], bool] = lambda study: True
    settings: Callable[[Any, str], object] = lambda study, part: None  # all that bears on the part
    sources: Callable[[Any], Mapping[str, Sequence[Path]]] = lambda study: {}  # users' files, by label
    parts: Callable[[Any], Sequence[str]] = lambda study: (WHOLE,)  # unused by regional steps
    checks: tuple[Check, ...] = ()
    # Tables that it reads, and in which several parts' settings each ask for rows. A part reads only the rows
    # that its own settings determine, so it stays current when another part asks for other rows.
    own_rows_of: tuple[Table, ...] = ()
    needs_all_regions: bool = True  # if not, a summary step goes ahead with the regions that are current

    def takes_what_is_current_of(self, writer: "Step") -> bool:
        """Whether it does without the writer's stale and failed parts, and so never waits for them."""
        return self.stage == "report" or (writer.stage == "regional" and not self.needs_all_regions)
