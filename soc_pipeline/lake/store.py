"""The lake on disk: its layout, its lock, and commits that survive a kill at any moment."""

import getpass
import os
import shutil
import socket
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import filelock

from soc_pipeline.core.errors import InputError
from soc_pipeline.lake import digests, paths, publishing
from soc_pipeline.lake.parquet import safe_name
from soc_pipeline.lake.publishing import read_json

FORMAT_VERSION = 1
_WITHDRAWN_RECORD = "record.json"  # kept with the withdrawn files, in case they prove current after all


@dataclass(frozen=True)
class Record:
    """What one part of one step was made from, and what came of it."""

    step: str
    part: str
    recipe: dict[str, str] = field(default_factory=dict)  # digest of each ingredient; empty if unfinished
    outputs: dict[str, dict] = field(default_factory=dict)  # by path inside the lake
    notes: list[dict] = field(default_factory=list)
    checks: dict[str, str] = field(default_factory=dict)  # the failed ones, with reasons
    metadata: dict[str, Any] = field(default_factory=dict)
    error: str = ""
    trace: str = ""
    seconds: float = 0.0


class Store:
    """Only files that a record names are ever replaced or removed. Others are at most set aside."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).absolute()
        self.plain_root = paths.plain(self.root)  # the same folder, for handing to libraries
        self.state = self.plain_root / "_state"
        self.staging = self.state / "staging"
        self.dagster_home = self.state / "dagster"
        self.manifest_path = self.root / "manifest.json"
        self.catalog_path = self.root / "catalog.duckdb"
        # It marks the folder as a lake, and repeats what is needed to write a damaged manifest again.
        self.marker_path = self.state / "lake"
        self._aside = self.state / "set_aside" / f"{datetime.now():%Y-%m-%d_%H%M%S_%f}"

    def manifest(self) -> dict:
        """The manifest, or nothing if it is absent or damaged."""
        return self._read_versioned(self.manifest_path)

    def marker(self) -> dict:
        return self._read_versioned(self.marker_path)

    def create(self, table_names: Iterable[str]) -> None:
        """Make the folder a lake, unless that would overwrite someone's files."""
        if self.manifest() or self.marker() or self.marker_path.exists():
            return
        ours = ["manifest.json", "catalog.duckdb", "report/index.html", "_state/staging"]
        for name in (*ours, *(f"tables/{name}" for name in table_names)):
            if (self.root / name).exists():
                raise InputError(f"{self.root} is not a lake but holds {name}. Choose another --lake.")
        try:
            (self.root / "_state").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"{self.root} cannot be a lake: {error.strerror}. Choose another --lake."
            ) from None
        self.marker_path.touch()
        self.mark(users_tables=sorted(path.name for path in self.root.glob("tables/*")))
        self.write_json(self.manifest_path, {"format_version": FORMAT_VERSION})

    def mark(self, **facts: object) -> None:
        marker = self.marker()
        if marker != (wanted := marker | facts | {"format_version": FORMAT_VERSION}):
            self.write_json(self.marker_path, wanted)
            publishing.flush(self.marker_path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system frees the lock when its holder dies."""
        lock = filelock.FileLock(self.state / "lock", thread_local=False)
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            holder = read_json(self.state / "holder.json").get("holder", "another process")
            raise InputError(f"{self.root} is locked by {holder}. Wait for it to finish.") from None
        try:
            shutil.rmtree(self.staging, ignore_errors=True)
            holder = f"process {os.getpid()} of {_user()} on {socket.gethostname()}"
            self.write_json(self.state / "holder.json", {"holder": f"{holder}, since {datetime.now():%F %T}"})
            with ThreadPoolExecutor(1) as self._sweeper:
                yield
        finally:
            shutil.rmtree(self.staging, ignore_errors=True)
            (self.state / "holder.json").unlink(missing_ok=True)
            lock.release()

    def is_locked(self) -> bool:
        if not (self.state / "holder.json").exists():
            return False
        try:  # a writer that was killed leaves that file behind, but not the lock
            with filelock.FileLock(self.state / "lock", timeout=0):
                return False
        except filelock.Timeout:
            return True

    def records(self) -> dict[tuple[str, str], Record]:
        """By step and part. A damaged record, or a sync tool's copy of one, counts as absent."""
        self.manifest()  # refuses a newer format, whose records may mean something else
        found = {}
        for path in sorted(self.state.glob("records/*/*.json")):
            with suppress(TypeError):
                record = Record(**read_json(path))
                if path.stem == _file_stem(record):
                    found[record.step, record.part] = record
        return found

    def commit(self, old: Record, new: Record, folder: Path, unchanged: set[str]) -> None:
        """Move a job's files from `folder` into the lake, leaving the `unchanged` ones untouched."""
        # Until the last line, the record claims both sets of files and vouches for neither.
        self._save(Record(new.step, new.part, outputs=old.outputs | new.outputs))
        for name in new.outputs.keys() - unchanged:
            publishing.move(folder / name, self.root / name)
        for name in old.outputs.keys() - new.outputs.keys():
            self._remove(name)
        shutil.rmtree(self._outdated(old), ignore_errors=True)
        self._save(new)

    def discard(self, folder: Path) -> None:
        """Remove a job's folder in the background, since removing folders waits for the disk."""
        self._sweeper.submit(shutil.rmtree, folder, ignore_errors=True)

    def withdraw(self, old: Record, new: Record) -> None:
        """Move a part's files out of sight, and put `new`, which has none, on record."""
        self._save(replace(old, recipe={}))
        for name in old.outputs:
            with suppress(FileNotFoundError):
                publishing.move(self.root / name, self._outdated(old) / name)
            self._remove(name)
        if old.recipe and old.outputs:
            self.write_json(self._outdated(old) / _WITHDRAWN_RECORD, vars(old))
        self._save(new)

    def withdrawn(self, step: str, part: str, recipe: dict[str, str]) -> tuple[Record, Path] | None:
        """A withdrawn result and its folder, if it was made by this very recipe and is still whole."""
        folder = self._outdated(Record(step, part))
        with suppress(TypeError, OSError):
            old = Record(**read_json(folder / _WITHDRAWN_RECORD))
            if old.recipe == recipe and all(
                digests.of_file(folder / name) == output["digest"] for name, output in old.outputs.items()
            ):
                return replace(old, seconds=0.0), folder
        return None

    def forget(self, old: Record) -> None:
        """Remove a part that has left the study."""
        for name in old.outputs:
            self._remove(name)
        shutil.rmtree(self._outdated(old), ignore_errors=True)
        self._record_path(old).unlink(missing_ok=True)

    def set_aside(self, names: Iterable[str], folder: Path | None = None) -> Path:
        """Move files out of sight, by default to a new folder that no run empties. Returns the folder."""
        folder = folder or self._aside
        for name in names:
            with suppress(FileNotFoundError):  # macOS moves a `._` file along with its own file
                publishing.move(self.root / name, folder / name)
            self._remove(name)
        return folder

    def write_json(self, path: Path, value: object, indent: int | None = None) -> None:
        publishing.write_json(path, value, self.staging, indent)

    def _read_versioned(self, path: Path) -> dict:
        found = read_json(path)
        if "format_version" not in found:
            return {}
        if found["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{self.root} has lake format {found['format_version']}, from a newer release; this one "
                f"reads up to format {FORMAT_VERSION}. Upgrade soc-pipeline, or choose another --lake."
            )
        return found

    def _save(self, record: Record) -> None:
        # Records are not flushed: one that a power cut loses only makes its part be built again.
        self.write_json(self._record_path(record), vars(record))

    def _record_path(self, record: Record) -> Path:
        return self.state / "records" / record.step / f"{_file_stem(record)}.json"

    def _outdated(self, record: Record) -> Path:
        return self.state / "outdated" / record.step / _file_stem(record)

    def _remove(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)
        with suppress(OSError):  # the folder stays while it holds anything
            (self.root / name).parent.rmdir()


def table_files(records: Iterable[Record]) -> dict[str, list[str]]:
    """The names of each table's files that the records vouch for."""
    found: dict[str, list[str]] = {}
    for record in records:
        for name, output in record.outputs.items():
            if record.recipe and "table" in output:
                found.setdefault(output["table"], []).append(name.rpartition("/")[2])
    return {table: sorted(found[table]) for table in sorted(found)}


def _file_stem(record: Record) -> str:
    return safe_name(record.part or record.step)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # containers often run as a user without a name
        return "an unnamed user"
