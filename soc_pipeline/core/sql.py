"""In-memory DuckDB, and the quoting that keeps users' text out of SQL."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb


def connect(scratch: Path | None = None, threads: int | None = None) -> "duckdb.DuckDBPyConnection":
    """A connection that never downloads extensions. Given `scratch`, it spills there past 1 GB."""
    import duckdb  # most processes of a run never need it

    config: dict[str, str | bool | int | float | list[str]] = {"autoinstall_known_extensions": False}
    if scratch is not None:
        config |= {"temp_directory": str(scratch / "spill"), "memory_limit": "1GB"}
    if threads is not None:
        config["threads"] = threads
    connection = duckdb.connect(config=config)
    connection.execute("set enable_progress_bar = false")
    return connection


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
