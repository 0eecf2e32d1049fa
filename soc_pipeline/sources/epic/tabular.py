"""Rows of the hypercube from tables, in our own layout or IIASA's."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from soc_pipeline.core.errors import InputError, some
from soc_pipeline.core.schema import TEXT
from soc_pipeline.sources.epic import columns
from soc_pipeline.sources.epic.columns import (
    CHANGE,
    FILE,
    GRAIN,
    INPUTS,
    NITROGEN,
    QUANTITIES,
    SOC,
    SOC0,
    STRAW,
    NamedFiles,
)
from soc_pipeline.sources.epic.settings import Epic
from soc_pipeline.sources.readers.paths import printable
from soc_pipeline.sources.readers.request import Request, places
from soc_pipeline.sources.readers.table import header, read_batches

ALIASES = {
    "simu_id": ("SimUID",),
    "scenario": ("Scen",),
    "year": ("YR",),
    "region": ("NUTS2", "NUTS_ID"),
    SOC: ("OCPD",),
    SOC0: ("soc0_epic_t_c_ha", "OCPD.init"),
    CHANGE: ("dOCPD",),
    NITROGEN: ("FTN",),
    GRAIN: ("YLD_DM", "YLDG"),
    STRAW: ("YLDF",),
    columns.RESIDUE_C: ("RSDC",),
    columns.ORGANIC_N: ("FNO",),
    columns.AMENDMENT_C: ("FCO",),
    columns.ERODED_C: ("YOC",),
    "crop": ("CPNM",),
    "fertilisation": ("FER",),
    "tillage": ("TIL",),
    "rotation": ("ROT",),
    "irrigation": ("IRR",),
    "climate": ("WTH",),
}


def split_by_variable(epic: Epic, files: NamedFiles) -> dict[Path, set[str]]:
    """The columns of each file, if the files share out a run's quantities; otherwise empty."""
    if len(files) == 1:
        return {}
    held, request = {}, Request(list(INPUTS.values()), epic, "epic", aliases=ALIASES)
    for path, groups in files.items():
        found = request.open(path).header
        held[path] = {n for n in INPUTS if n in groups or any(places(found, s) for s in request.spellings(n))}
        # A file that shares only some quantities with another has lost a column.
        kinds = {frozenset(names & QUANTITIES) for names in held.values()}
        if not all(kinds) or sum(map(len, kinds)) > len(frozenset().union(*kinds)):
            return {}
    return held if len(kinds) > 1 else {}


def table_batches(
    epic: Epic,
    files: NamedFiles,
    held: Mapping[Path, set[str]],
    skipped_simus: Collection[int],
    threads: int,
    headers: dict[str, str],
    only: Collection[str] = (),
) -> Iterator[pa.Table]:
    """Pieces of the tables, under the names and in the units of `columns.INPUTS`.

    `held` comes from `split_by_variable`. `headers` is filled with the files' names for our columns.
    A first look at the files may ask for `only` some columns.
    """
    anywhere, unread = set().union(*held.values()), set(INPUTS) - set(only or INPUTS)
    # Files that are alike are read together, since many small ones are then parsed as one.
    for (groups, own), alike in groupby(files, lambda path: (set(files[path]), held.get(path, set()))):
        paths = list(alike)
        of_file = columns.name_columns(epic, paths, [files[path] for path in paths])
        of_file[FILE] = pa.array(map(printable, paths))
        elsewhere = anywhere - own - {"simu_id", "scenario", "year"}
        source = epic.only(set(epic.columns) - groups - elsewhere - unread)
        wanted = {name: column for name, column in INPUTS.items() if name not in groups | unread}
        if skipped_simus:  # whose impossible values must not refuse the rest
            wanted = {name: replace(column, range=None) for name, column in wanted.items()}
        for batch in read_batches(
            paths,
            list(wanted.values()),
            source,
            section="epic",
            optional=[name for name in wanted if name not in ("simu_id", "year")],
            filled=[name for name in wanted if name in ("simu_id", "year", "scenario")],
            aliases=ALIASES,
            units=columns.HEADER_UNITS,
            threads=threads,
            headers=headers,
            file_column=FILE,
        ):
            numbers, batch = batch[FILE].to_numpy(), batch.drop_columns(FILE)
            first, last = numbers[0], numbers[-1]
            for name, values in of_file.items():
                values = values[first : last + 1]
                coded = values.dictionary_encode() if values.type == TEXT else values
                batch = batch.append_column(name, coded.take(numbers - first))
            if not only:
                _require_stock_and_scenario(epic, paths[first], batch, elsewhere & QUANTITIES)
            yield _checked_without(skipped_simus, epic, batch) if skipped_simus else batch


def _checked_without(simu_ids: Collection[int], epic: Epic, batch: pa.Table) -> pa.Table:
    """The other SimUs' rows, with their ranges checked."""
    batch = batch.filter(~np.isin(batch["simu_id"], list(simu_ids)))
    for name in batch.column_names:
        if name in INPUTS and INPUTS[name].range:
            values = batch[name].to_numpy().astype(float)
            columns.check_range(values, name, epic.stated(name).unit, batch[FILE])
    return batch


def _require_stock_and_scenario(epic: Epic, path: Path, batch: pa.Table, elsewhere: set[str]) -> None:
    names = {*batch.column_names, *elsewhere}
    problems = []
    if SOC not in names and not {SOC0, CHANGE} <= names:
        years = pc.min_max(batch["year"]).as_py()
        problems.append(
            f"{path}: read {len(batch):,} rows of {pc.count_distinct(batch['simu_id']).as_py():,} SimUs, "
            f"{years['min']}-{years['max']}, but the table has no soil organic carbon (SOC). In "
            f"[epic.columns], name the column of {SOC}, or those of the starting stock {SOC0} and the "
            f"yearly change {CHANGE}."
        )
    if not names & {"scenario", "fertilisation", "tillage"}:
        problems.append(
            f"{path}: has no column scenario. In [epic.columns], name it, or the columns of fertilisation "
            "and tillage that make it up."
        )
    if problems:
        found = header(path, epic, columns=list(INPUTS.values()), aliases=ALIASES)
        raise InputError(*(f"{problem} The file has {some(found, 30)}." for problem in problems))
