"""One Parquet file of a declared table: its name, and how it is written and read."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from soc_pipeline.core import unit_ids, units
from soc_pipeline.core.schema import TEXT, Table

_DICTIONARY_BYTES = 256_000  # Parquet gives up a column's dictionary once its distinct values fill this


def safe_name(text: str) -> str:
    """The text itself if it is a harmless file name, or else a harmless name unique to it."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", text):
        return text
    slug = re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:40] or "x"
    return f"{slug}.{hashlib.sha256(text.encode()).hexdigest()[:12]}"


def file_name(table: Table, part: str) -> str:
    return f"tables/{table.name}/{safe_name(part or table.name)}.parquet"


def read(paths: Sequence[Path], columns: Sequence[str] | None = None, coded: Sequence[str] = ()) -> pa.Table:
    """The rows as steps see them: where cropping systems are kept apart, `simu_id` is the unit's."""
    return unit_ids.for_steps(read_as_stored(paths, columns, coded))


def read_as_stored(
    paths: Sequence[Path], columns: Sequence[str] | None = None, coded: Sequence[str] = ()
) -> pa.Table:
    """Text columns that are named in `coded` come as dictionaries, which are several times as quick."""
    pieces = []
    for path in paths:
        stored = pq.read_schema(path).names if coded else []
        present = [name for name in coded if name in stored]
        file = pq.ParquetFile(path, read_dictionary=present, pre_buffer=False)  # buffers suit only networks
        pieces.append(file.read(unit_ids.stored_names(columns, file.schema_arrow), use_threads=False))
    return pa.concat_tables(pieces, promote_options="default")


def read_row(path: Path, row: int) -> pa.Table:
    """One row of a table that has `array_rows`. The others are not decoded."""
    return pq.ParquetFile(path, pre_buffer=False).read_row_group(row, use_threads=False)


def write(table: Table, rows: pa.Table | pd.DataFrame, path: Path, simus: pa.Table | None = None) -> dict:
    """Write equal rows as equal bytes. Returns facts about the rows, for the record and the checks.

    With `simus`, the units of a study that keeps cropping systems apart are stored under the user's ids.
    """
    data = unit_ids.for_users(_sorted(table, _conform(table, rows)), simus)
    path.parent.mkdir(parents=True, exist_ok=True)
    labels = [field.name for field in data.schema if not pa.types.is_floating(field.type)]
    # Without Arrow's own schema, a dictionary of text is stored just as plain text is.
    with pq.ParquetWriter(
        path,
        data.schema,
        compression="none" if table.array_rows else "snappy",
        use_dictionary=table.rounded or labels,
        dictionary_pagesize_limit=_DICTIONARY_BYTES,
        write_statistics=labels,
        store_schema=False,
    ) as writer:
        writer.write_table(data, row_group_size=1 if table.array_rows else None)
        writer.add_key_value_metadata(data.schema.metadata or {})
    return {
        "rows": len(data),
        "columns": data.column_names,
        "empty_columns": [name for name in data.column_names if data[name].null_count == len(data)],
        "out_of_range": _out_of_range(table, data),
    }


def _conform(table: Table, rows: pa.Table | pd.DataFrame) -> pa.Table:
    if isinstance(rows, pd.DataFrame):
        rows = pa.Table.from_pandas(rows, preserve_index=False, nthreads=1)
    further = [name for name in rows.column_names if name not in table.names]
    if further and not table.extra:
        raise KeyError(f"{table.name} does not declare {further}")
    declared = [column for column in table.columns if not column.optional or column.name in rows.column_names]
    columns = {column.name: _typed(rows[column.name], column.type) for column in declared}
    columns |= {name: rows[name] for name in further}
    return pa.table({name: _nan_as_null(values) for name, values in columns.items()}).combine_chunks()


def _typed(values: pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    """Text that comes as a dictionary stays one, which is quicker. It then lists just its labels, sorted."""
    if kind != TEXT or not pa.types.is_dictionary(values.type):
        return values.cast(kind)
    coded = values.combine_chunks()
    given = coded.dictionary.cast(TEXT)
    used = given.take(coded.indices.unique()).drop_null().unique().sort()
    return pa.DictionaryArray.from_arrays(pc.index_in(given, used).take(coded.indices), used, safe=False)


def _nan_as_null(values: pa.ChunkedArray) -> pa.ChunkedArray:
    # One NaN would turn a user's SQL sum into NaN.
    if pa.types.is_floating(values.type) and pc.any(missing := pc.is_nan(values)).as_py():
        return pc.if_else(missing, None, values)
    return values


def _sorted(table: Table, data: pa.Table) -> pa.Table:
    key = [name for name in table.key if name in data.column_names]  # some of its columns may be optional
    if empty := [name for name in key if data[name].null_count]:
        raise ValueError(f"{table.name} has missing values in its key {empty}")
    if len(data) < 2 or not key:
        return data
    # The codes of a sorted dictionary have the order of its labels.
    columns = (data[name].chunk(0) for name in key)
    keys = pa.table([getattr(column, "indices", column) for column in columns], key)
    if _ascend(keys):
        return data
    order = pc.sort_indices(keys, [(name, "ascending") for name in key])
    if not _ascend(keys.take(order)):
        raise ValueError(f"{table.name} has duplicates of its key {tuple(key)}")
    return data.take(order)


def _ascend(keys: pa.Table) -> bool:
    *firsts, last = keys.columns
    ascends = pc.less(last[:-1], last[1:])
    for column in reversed(firsts):
        before, after = column[:-1], column[1:]
        ascends = pc.or_(pc.less(before, after), pc.and_(pc.equal(before, after), ascends))
    return pc.all(ascends).as_py()


def _out_of_range(table: Table, data: pa.Table) -> list[str]:
    ranged = [column for column in table.columns if column.range and column.name in data.column_names]
    filled = [column for column in ranged if data[column.name].null_count < len(data)]
    return [column.name for column in filled if units.outside(data[column.name].to_numpy(), column).any()]
