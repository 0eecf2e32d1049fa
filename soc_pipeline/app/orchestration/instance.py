"""The lake's own Dagster instance, which `run` and `ui` share, and the runs in it."""

import os
import shutil
import socket
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import dagster as dg
import psutil
import sqlalchemy
from sqlalchemy.exc import SQLAlchemyError

from soc_pipeline.app.orchestration.history import SETTINGS
from soc_pipeline.core.errors import InputError
from soc_pipeline.lake.store import Store

PROCESS_TAG = "soc_pipeline/process"
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}  # a run that prints nothing
DATABASE_ERRORS = (sqlite3.Error, SQLAlchemyError)
LONGEST_START_S = 300  # from a run's creation to its taking the lock; a judgement
LONGEST_WAIT_S = 30  # for a database that the UI is writing to; a judgement
_Status = dg.DagsterRunStatus
_UNFINISHED = dg.RunsFilter(
    statuses=[_Status.QUEUED, _Status.NOT_STARTED, _Status.STARTING, _Status.STARTED, _Status.CANCELING]
)


def open_instance(store: Store) -> dg.DagsterInstance:
    """A new one is set up aside and renamed, so that a kill cannot leave half a database."""
    home = store.dagster_home
    if not home.exists():
        draft = store.staging / f"dagster.{os.getpid()}"
        draft.mkdir(parents=True)
        shutil.copy(SETTINGS, draft)
        with _from_folder(draft) as instance:
            instance.get_dynamic_partitions("regions")  # each database is made on first use
            instance.get_asset_keys()
        draft.rename(home)
    return _from_folder(home)


@contextmanager
def connections_kept_open(instance: dg.DagsterInstance) -> Iterator[None]:
    """Store events in a quarter of the time.

    For each event, Dagster's SQLite storage opens three connections, compiles its SQL anew and waits for the
    disk. It has no setting for this, so two of its methods are replaced. A test sees that they are used.
    PostgreSQL's storage is left alone, and so is that of a Dagster release without the private method.
    """
    storage: Any = instance.event_log_storage
    if type(storage).__name__ != "SqliteEventLogStorage" or not hasattr(storage, "_connect"):
        yield
        return
    connect_anew, engines = storage._connect, dict[str, sqlalchemy.Engine]()

    def connect(database: str) -> Any:
        if database not in engines:
            with connect_anew(database) as first:  # which makes the tables of a new run
                engines[database] = sqlalchemy.create_engine(
                    first.engine.url, connect_args={"timeout": LONGEST_WAIT_S}
                )
            # A power cut may then lose the last events, which the next run tells again, but damages nothing.
            sqlalchemy.event.listen(
                engines[database], "connect", lambda new, _: new.execute("pragma synchronous = normal")
            )
        return engines[database].begin()

    storage._connect, storage.has_table = connect, cache(storage.has_table)
    try:
        yield
    finally:
        del storage._connect, storage.has_table
        for engine in engines.values():
            engine.dispose()


def process_tag(run_id: str) -> dict[str, str]:
    """It names the run too, since a re-executed run inherits its parent's tags."""
    return {PROCESS_TAG: f"{run_id}:{socket.gethostname()}:{os.getpid()}"}


def fail_killed_runs(instance: dg.DagsterInstance) -> None:
    """A run whose process was killed would stay "started" for ever, and hold up the queue."""
    for record in instance.get_run_records(_UNFINISHED):
        if _was_killed(record.dagster_run):
            instance.report_run_failed(record.dagster_run, "The run's process was killed.")


def is_busy(instance: dg.DagsterInstance, store: Store) -> bool:
    """Whether a run holds the lake, or is about to. One that was lost on another machine does not count."""
    fail_killed_runs(instance)
    created = [record.create_timestamp.timestamp() for record in instance.get_run_records(_UNFINISHED)]
    return store.is_locked() or any(time.time() - each < LONGEST_START_S for each in created)


def _was_killed(run: dg.DagsterRun) -> bool:
    *owner, host, pid = run.tags.get(PROCESS_TAG, ":").split(":")
    is_own_tag = owner == [run.run_id] or (
        not owner and not run.parent_run_id
    )  # the first release's has no id
    if not is_own_tag or host != socket.gethostname():
        return False
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _from_folder(home: Path) -> dg.DagsterInstance:
    try:
        return dg.DagsterInstance.from_config(str(home))
    except (OSError, *DATABASE_ERRORS):
        raise
    except Exception as error:  # users edit these settings, and Dagster has no one error for faults in them
        cause = str(error).partition("Stack Trace")[0].strip().rpartition("\n")[2].strip()
        raise InputError(f"{home / SETTINGS.name}: its settings cannot be used: {cause}") from None
