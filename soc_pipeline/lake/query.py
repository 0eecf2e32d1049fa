"""Read a lake from Python."""

import glob
import os
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from soc_pipeline.core import sql
from soc_pipeline.core.errors import InputError, some
from soc_pipeline.core.schema import REGION
from soc_pipeline.core.unit_ids import PARENT_SIMU_ID
from soc_pipeline.lake import parquet, paths
from soc_pipeline.lake.store import Store, table_files

if TYPE_CHECKING:
    import duckdb


@dataclass(frozen=True)
class LakeListing:
    """The files that a run wrote. Those that a sync tool or a user added do not count."""

    files: dict[str, list[str]]  # their names, by table
    regional_tables: Collection[str]  # those with a file for each region


@dataclass(frozen=True)
class Lake:
    """Each call reads the files as they are then. It holds nothing open, and never blocks a run."""

    root: Path
    listing: LakeListing | None = field(default=None, repr=False, compare=False)

    @property
    def tables(self) -> list[str]:
        return list(self._list().files)

    @property
    def manifest(self) -> dict:
        """Input hashes, settings and versions."""
        return Store(self.root).manifest()

    def as_of_now(self) -> "Lake":
        """The same lake with its files listed once, which is quicker for many calls."""
        return Lake(self.root, self._list())

    def sql(self, query: str, params: Sequence[object] | None = None) -> pd.DataFrame:
        with closing(self.connect(query)) as connection:
            return connection.execute(query, params).df()

    def connect(self, query: str | None = None) -> "duckdb.DuckDBPyConnection":
        """An in-memory DuckDB with a view on each table, or on those that `query` may need."""
        connection, words = sql.connect(), (query or "").lower()
        needs_all = query is None or any(
            each in words for each in ("tables", "information_schema", "duckdb_")
        )
        for table, names in self._list(lambda table: needs_all or table in words).files.items():
            folder = glob.escape(self._folder(table).as_posix())
            files = ", ".join(sql.literal(f"{folder}/{name}") for name in names)
            connection.execute(
                f"create view {sql.identifier(table)} as "
                f"from read_parquet([{files}], union_by_name = true, hive_partitioning = false)"
            )
        return connection

    def arrow(
        self,
        name: str,
        region: str | None = None,
        columns: Sequence[str] | None = None,
        coded: Sequence[str] = (),
    ) -> pa.Table:
        """A whole table, or one region's rows. Given `columns`, it holds those of them that the table has.

        The `coded` text columns come as dictionaries.
        """
        listing = self._list(lambda table: table == name)
        if not (names := listing.files.get(name)):
            raise InputError(f"{self.root} has no table '{name}'. It has {some(self.tables, 60)}.")
        own = f"{parquet.safe_name(region or '')}.parquet"
        if region and name in listing.regional_tables and own in names:  # elsewhere, it may be a policy's
            names, region = [own], None  # no rows need to be filtered out
        adds_region = region is not None and columns is not None and REGION.name not in columns
        read = None if columns is None else [*columns, *[REGION.name] * adds_region]
        if read and "simu_id" in read and PARENT_SIMU_ID not in read:
            read.append(PARENT_SIMU_ID)  # where cropping systems are kept apart, a row has two ids
        rows = parquet.read_as_stored([self._folder(name) / each for each in names], read, coded)
        if REGION.name not in rows.column_names:
            return rows
        rows = rows if region is None else rows.filter(pc.field(REGION.name) == region)
        return rows.drop_columns(REGION.name) if adds_region else rows

    def _folder(self, table: str) -> Path:
        return paths.plain(self.root) / "tables" / table

    def _list(self, is_needed: Callable[[str], bool] = lambda table: True) -> LakeListing:
        if self.listing:
            return self.listing
        store = Store(self.root)
        manifest = store.manifest()
        listed, recorded, found = manifest.get("files", {}), None, {}
        for table in filter(is_needed, sorted({*listed, *_names_in(self.root / "tables")})):
            present = {name for name in _names_in(self._folder(table)) if name.endswith(".parquet")}
            ours = set(listed.get(table, ()))
            if present != ours:  # during a run, or in a lake of the first release, the records know better
                recorded = table_files(store.records().values()) if recorded is None else recorded
                if lost := sorted(set(recorded.get(table, ())) - present):
                    warnings.warn(f"{table} lacks {some(lost)}. `soc-pipeline run` mends it.", stacklevel=3)
                ours = ours.union(recorded.get(table, ())) if listed or recorded else present
            if present & ours:
                found[table] = sorted(present & ours)
        return LakeListing(found, manifest.get("regional_tables", ()))


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def open_lake(path: str | Path) -> Lake:
    """Open a lake for reading: `open_lake("data_lake/demo").sql("select * from policy_summary")`."""
    store = Store(path)
    if not store.manifest():
        if store.marker_path.exists():
            raise InputError(f"{store.manifest_path} is missing or damaged. `soc-pipeline run` mends it.")
        raise InputError(f"{store.root} is not a lake. Build one with `soc-pipeline run`, or name another.")
    return Lake(store.root)
