"""Rows of the hypercube from EPIC's own files. Files whose names give the same groups are one run."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from soc_pipeline.core.errors import InputError, Problems, some
from soc_pipeline.core.schema import TEXT
from soc_pipeline.sources.epic import columns
from soc_pipeline.sources.epic.columns import (
    AMENDMENT_C,
    ERODED_C,
    FILE,
    GRAIN,
    NITROGEN,
    ORGANIC_N,
    RESIDUE_C,
    SOC,
    SOC0,
    STRAW,
)
from soc_pipeline.sources.epic.findings import Findings, Topic
from soc_pipeline.sources.epic.fixed_width import AnnualFile, read_annual
from soc_pipeline.sources.epic.profile import starting_stock_t_c_ha
from soc_pipeline.sources.epic.settings import Epic
from soc_pipeline.sources.readers.paths import printable

_RUNS_PER_BATCH = 2000
_MOST_PROBLEMS = 10

# Where each quantity is looked for, in order: the kind of file, and the columns that add up to it.
_Sources = dict[str, tuple[tuple[str, tuple[str, ...]], ...]]
_SOURCES: _Sources = {
    SOC: ((".ACM", ("OCPD",)), (".ANN", ("OCPD",))),
    NITROGEN: ((".ANN", ("FNO", "FNO3", "FNH3")), (".ACY", ("FTN",))),
    RESIDUE_C: ((".ANN", ("RSDC",)),),
    ORGANIC_N: ((".ANN", ("FNO",)),),
    AMENDMENT_C: ((".ANN", ("FCO",)),),
    ERODED_C: ((".ANN", ("YOC",)),),
    GRAIN: ((".ACY", ("YLDG",)),),
    STRAW: ((".ACY", ("YLDF",)),),
}
_UNITS = {name: columns.HEADER_UNITS.get(places[0][1][0]) for name, places in _SOURCES.items()}

_NO_STOCK = Topic(
    "left_out", "Left out {count} EPIC runs whose .ACM file is missing or has no rows: {names}."
)
_CUT = Topic("warning", "{count} EPIC files are cut short; only their whole years are used: {names}.")
_ABSENT = Topic("warning", "{count} EPIC runs lack an .ACY or .ANN file that other runs have: {names}.")
_OVERFLOW = Topic("warning", "{count} values of EPIC are asterisks, NaN or a code under `missing`: {names}.")
_TWO_HARVESTS = Topic(
    "assumption",
    "In {count} years of {simus} several crops are harvested. Their yields are added, under the name and "
    "price of the largest.",
)
_FORAGE = Topic("assumption", "Harvests of {names} have no grain. Their forage counts as straw removed.")


@dataclass
class _RunFiles:
    groups: dict[str, str | None]
    files: dict[str, Path] = field(default_factory=dict)  # by extension


def native_batches(
    epic: Epic,
    files: columns.NamedFiles,
    findings: Findings,
    skipped_simus: Collection[int],
    headers: dict[str, str],
) -> Iterator[pa.Table]:
    """Rows of whole runs, under the names and in the units of `columns.INPUTS`."""
    runs = _runs(files)
    paths = [next(iter(run.files.values())) for run in runs]
    labels = pa.table(columns.name_columns(epic, paths, [run.groups for run in runs]))
    if unknown := set(epic.columns) - set(_SOURCES) - set(labels.column_names):
        raise InputError(
            f"epic.columns: EPIC's own files give {some(_SOURCES)}, not {some(sorted(unknown))}."
        )
    sources = dict(_SOURCES)
    for name in _SOURCES:
        if header := epic.stated(name).name:
            kinds = (".ACY",) if name in (GRAIN, STRAW) else (".ACM", ".ANN", ".ACY")
            sources[name] = tuple((kind, (header.strip().upper(),)) for kind in kinds)
    headers |= {name: "+".join(places[0][1]) for name, places in sources.items()}
    usual = {kind for run in runs for kind in run.files} & {".ACY", ".ANN"}
    simu_ids = labels["simu_id"].to_pylist()
    wanted = [index for index, simu_id in enumerate(simu_ids) if simu_id not in skipped_simus]

    problems, rows = Problems(), 0
    for start in range(0, len(wanted), _RUNS_PER_BATCH):
        values: dict[str, list] = defaultdict(list)
        for index in wanted[start : start + _RUNS_PER_BATCH]:
            findings.add(_ABSENT, not usual <= runs[index].files.keys(), simu_ids[index], [paths[index].stem])
            with problems.gather():
                found = _read_run(epic, runs[index], sources, simu_ids[index], findings)
                for name, column in found.items():
                    values[name] += column
                values["run"] += [index] * len(found.get("year", ()))
            if len(problems.found) >= _MOST_PROBLEMS:
                problems.refuse()
        if values["run"] and not problems.found:
            rows += len(values["run"])
            yield _batch(epic, values, labels, paths)
    problems.refuse()
    if wanted and not rows:
        raise InputError(
            f"{paths[0]}: neither this run nor any other has soil carbon, which is OCPD in the .ACM file. "
            "Let epic.path match those files, or switch them on in EPIC's print file."
        )


def _runs(files: columns.NamedFiles) -> list[_RunFiles]:
    runs: dict[tuple, _RunFiles] = {}
    for path, groups in files.items():
        run = runs.setdefault(tuple(groups.values()), _RunFiles(groups))
        if (other := run.files.setdefault(path.suffix.upper(), path)) != path:
            raise InputError(
                f"{path}: epic.name_pattern gives it the same SimU and scenario as {other}. "
                "Narrow epic.path, or add a group that tells them apart."
            )
    return list(runs.values())


def _batch(epic: Epic, values: dict[str, list], labels: pa.Table, paths: list[Path]) -> pa.Table:
    files = [paths[index] for index in values["run"]]
    names = {index: printable(paths[index]) for index in set(values["run"])}
    batch = {
        "year": pa.array(values["year"]),
        "crop": pa.array(values["crop"], TEXT),
        FILE: pa.array([names[index] for index in values["run"]]),
    }
    for name in (*_SOURCES, SOC0):
        unit = epic.stated(name).unit or _UNITS.get(name)
        batch[name] = pa.array(
            columns.in_our_unit(np.array(values[name]), name, unit, files), from_pandas=True
        )
    # A label such as N100 in the name is a ceiling, so what EPIC reports comes first.
    for name, column in zip(labels.column_names, labels.take(values["run"]).columns, strict=True):
        batch[name] = batch[name].fill_null(column.combine_chunks()) if name in batch else column
    return pa.table(batch)


def _read_run(
    epic: Epic, run: _RunFiles, sources: _Sources, simu_id: int, findings: Findings
) -> dict[str, list]:
    """The run's columns, with a value for each year that has a stock; empty if there is none."""
    files = {kind: read_annual(path) for kind, path in run.files.items() if kind != ".ACN"}
    years = {kind: _years(file, once=kind != ".ACY") for kind, file in files.items() if file.rows}
    last = max((span[-1] for span in years.values()), default=0)
    for kind, file in files.items():
        findings.add(_CUT, file.cut_short or years[kind][-1] < last, simu_id, [file.path.name])
    files = {kind: files[kind] for kind in years}

    by_row = _quantities(epic, files, sources, simu_id, findings)
    if SOC not in by_row:
        findings.add(_NO_STOCK, 1, simu_id, [next(iter(run.files.values())).stem])
        return {}

    by_year: dict[str, dict] = {
        name: dict(zip(years[kind], values, strict=True))
        for name, (kind, values) in by_row.items()
        if kind != ".ACY"
    }
    if ".ACY" in files:
        of_crops = {name: values for name, (kind, values) in by_row.items() if kind == ".ACY"}
        by_year |= _sum_crops(files[".ACY"], years[".ACY"], of_crops, simu_id, findings)
    span = sorted(set(years[by_row[SOC][0]]))
    found = {name: [by_year.get(name, {}).get(year, math.nan) for year in span] for name in sources}
    start = math.nan
    if ".ACN" in run.files:
        unit = epic.stated(SOC).unit
        stock = columns.in_our_unit(np.array(found[SOC][:1]), SOC, unit, [files[by_row[SOC][0]].path])
        start = starting_stock_t_c_ha(run.files[".ACN"], epic.soc_depth_cm, span[0], stock[0])
    crops = by_year.get("crop", {})
    return {**found, "year": span, "crop": [crops.get(year) for year in span], SOC0: [start] * len(span)}


def _quantities(
    epic: Epic, files: dict[str, AnnualFile], sources: _Sources, simu_id: int, findings: Findings
) -> dict[str, tuple[str, list[float]]]:
    """For each quantity that the files have, the kind of file that gave it, and its value in each row."""
    by_row: dict[str, tuple[str, list[float]]] = {}
    for name, places in sources.items():
        for kind, headers in places:
            if kind in files and all(header in files[kind].fields for header in headers):
                parts = [files[kind].numbers(header) for header in headers]
                if epic.missing and (codes := epic.missing_numbers):
                    parts = [[math.nan if value in codes else value for value in part] for part in parts]
                by_row[name] = (
                    kind,
                    parts[0] if len(parts) == 1 else [sum(row) for row in zip(*parts, strict=True)],
                )
                lost = sum(map(math.isnan, by_row[name][1]))
                findings.add(_OVERFLOW, lost, simu_id, [f"{'+'.join(headers)} in {files[kind].path.name}"])
                break
        else:
            kind, headers = places[0]
            if kind in files and (name == SOC or epic.stated(name).name):
                raise InputError(
                    f"{files[kind].path}: has no column {headers[0]} for {name}. Name one in [epic.columns]; "
                    f"the file has {some(files[kind].fields, 40)}."
                )
    return by_row


def _years(file: AnnualFile, once: bool) -> list[int]:
    years = file.years()
    for row in range(1, len(years)):
        if years[row] < years[row - 1] + once:
            raise InputError(
                f"{file.path}: line {file.lines[row]}: year {years[row]} follows {years[row - 1]}. "
                "A file must hold one run; split it."
            )
    return years


def _sum_crops(
    file: AnnualFile, years: list[int], values: dict[str, list[float]], simu_id: int, findings: Findings
) -> dict[str, dict]:
    """Yearly totals. A crop has a row in every year that it stands in the field, harvested or not."""
    nothing = [0.0] * len(years)
    grain, straw = values.get(GRAIN, nothing), values.get(STRAW, nothing)
    dates = file.numbers("IHVD") if file.fields.get("IHVD") else nothing
    crops = file.text("CPNM") if "CPNM" in file.fields else [""] * len(years)
    last = years[-1] - file.cut_short  # the dropped row may be this year's second crop

    harvests = defaultdict(list)
    for row, year in enumerate(years):
        # A failed crop has a harvest date, and its zero is a yield. An overflow (NaN) is a harvest too.
        if year <= last and (grain[row] != 0 or straw[row] != 0 or dates[row] // 10_000 == year):
            harvests[year].append(row)
            if grain[row] == 0 and straw[row] > 0:
                findings.add(_FORAGE, 1, simu_id, [crops[row]])
    findings.add(_TWO_HARVESTS, sum(len(rows) > 1 for rows in harvests.values()), simu_id)

    totals: dict[str, dict] = {
        "crop": {year: crops[max(rows, key=grain.__getitem__)] or None for year, rows in harvests.items()}
    }
    for name, column in values.items():
        if name in (GRAIN, STRAW):
            totals[name] = {year: sum(column[row] for row in rows) for year, rows in harvests.items()}
        elif name in (NITROGEN, ORGANIC_N, AMENDMENT_C):
            totals[name] = dict.fromkeys(range(years[0], last + 1), 0.0)  # a fallow year has no row
            for year, applied in zip(years, column, strict=True):
                if year <= last:
                    totals[name][year] += applied
        else:
            totals[name] = dict(zip(years, column, strict=True))  # a state of the field, not of a crop
    return totals
