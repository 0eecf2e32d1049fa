"""`catalog.duckdb`: a view on each table. It holds no data and is replaced whole, so readers never block."""

import glob
import shutil
import tempfile
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from soc_pipeline.core import sql
from soc_pipeline.lake import digests, paths, publishing
from soc_pipeline.lake.ledger import Ledger
from soc_pipeline.lake.store import Record, Store, table_files

_OLDEST_READER = "v1.0.0"  # of DuckDB


def is_sound(store: Store) -> bool:
    """Whether the catalogue is as a run wrote it."""
    written = publishing.read_json(store.state / "catalog.json").get("digest")
    return store.catalog_path.is_file() and digests.of_file(store.catalog_path) == written


def refresh(ledger: Ledger) -> list[str]:
    """Write the catalogue again if it is damaged or out of date. Returns what the user should be told."""
    store, records = ledger.store, ledger.records.values()
    files, columns = table_files(records), _columns(records)
    contents = digests.of_value([paths.for_users(str(store.root)), files, columns])
    written, sound = publishing.read_json(store.state / "catalog.json"), is_sound(store)
    if sound and written.get("contents") == contents:
        return []
    store.staging.mkdir(parents=True, exist_ok=True)
    # DuckDB follows links, and would put its log outside a lake whose path holds a `?`.
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder, "views.duckdb"), store, files, columns)
        draft = Path(shutil.move(Path(folder, "views.duckdb"), store.staging / "views.duckdb"))
    publishing.flush(draft)
    notices = []
    try:
        # Its user may have added views or tables, which DuckDB first keeps in a log beside it.
        log = f"{store.catalog_path.name}.wal"
        if (store.root / log).exists() or (store.catalog_path.exists() and "digest" in written and not sound):
            aside = store.set_aside([store.catalog_path.name, log])
            notices.append(f"{store.catalog_path.name} was damaged or altered, and was moved to {aside}.")
        publishing.move(draft, store.catalog_path)
    except PermissionError:  # Windows replaces no file that is open
        raise OSError(f"The tables are built, but {store.catalog_path} is open in another program.") from None
    record = {"contents": contents, "digest": digests.of_file(store.catalog_path)}
    store.write_json(store.state / "catalog.json", record)
    return notices


def _columns(records: Collection[Record]) -> list[tuple[str, ...]]:
    """Each table's name followed by its columns, once for each set of columns that its files have."""
    outputs = [output for record in records for output in record.outputs.values() if "table" in output]
    return sorted({(output["table"], *output["columns"]) for output in outputs})


def _write(draft: Path, store: Store, files: dict[str, list[str]], columns: list[tuple[str, ...]]) -> None:
    import duckdb  # most runs leave the catalogue as it is, and need not load DuckDB

    # A view cannot ask where its database is, but DuckDB's default spill folder is that path plus ".tmp".
    # So a copied lake reads its own tables, not the original's. An attached catalogue uses the original.
    spill, tail = "current_setting('temp_directory')", f"{store.catalog_path.name}.tmp"
    beside = rf"regexp_replace({spill}[:-{len(tail) + 1}], '([\[*?])', '[\1]', 'g')"
    original = sql.literal(glob.escape(paths.for_users(store.root.as_posix())) + "/")
    root = f"(case when ends_with({spill}, '{tail}') then {beside} else {original} end)"
    with closing(sql.connect(threads=1)) as connection:
        try:
            connection.execute(
                f"attach {sql.literal(str(draft))} as lake (storage_version '{_OLDEST_READER}')"
            )
            # DuckDB opens a view's files as it makes the view, and must be able to find them.
            connection.execute(f"use lake; set temp_directory = {sql.literal(f'{store.plain_root}/{tail}')}")
            for table, names in files.items():
                # The pattern passes over macOS's hidden files, and the filter over any others not on record.
                pattern = sql.literal(f"tables/{table}/[0-9A-Za-z]*.parquet")
                recorded = ", ".join(map(sql.literal, names))
                # DuckDB 1.0 can add the file's name only as `filename`, which a user's column may be too.
                is_taken = any(each[0] == table and "filename" in map(str.lower, each) for each in columns)
                column, option = ("_file", "'_file'") if is_taken else ("filename", "true")
                connection.execute(
                    f"create view {sql.identifier(table)} as select * exclude ({column}) from read_parquet("
                    f"{root} || {pattern}, union_by_name = true, hive_partitioning = false, "
                    f"filename = {option}) where parse_filename({column}) in ({recorded})"
                )
            connection.execute("checkpoint")  # closing would hide a full disk, and lose the views
        except duckdb.Error as error:
            raise OSError(f"{store.catalog_path} cannot be written: {error}") from None
