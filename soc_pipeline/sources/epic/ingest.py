"""Streams EPIC's output into one file per region, and accounts for every row that does not arrive."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from soc_pipeline.contracts.hypercube import EPIC, HARVESTS, HYPERCUBE, SCENARIOS
from soc_pipeline.contracts.simus import for_each_unit, has_systems, users_ids
from soc_pipeline.core.errors import InputError, Problems, some
from soc_pipeline.core.notes import Notes
from soc_pipeline.core.places import at_place
from soc_pipeline.core.schema import TEXT, Table
from soc_pipeline.sources.epic import checks, keys, runs, systems
from soc_pipeline.sources.epic.climates import is_history
from soc_pipeline.sources.epic.columns import (
    FILE,
    GRAIN,
    INPUTS,
    MAX_REGION_ROWS,
    QUANTITIES,
    SOC,
    SOC0,
    STRAW,
    match_names,
    name_columns,
)
from soc_pipeline.sources.epic.findings import Findings, Topic
from soc_pipeline.sources.epic.native import native_batches
from soc_pipeline.sources.epic.settings import HypercubeSettings
from soc_pipeline.sources.epic.split import RegionBuffer
from soc_pipeline.sources.epic.tabular import split_by_variable, table_batches
from soc_pipeline.sources.geo.codes import check_codes, countries_of

MAX_LABELS = 1000  # scenarios, crops or climates
_ROWS_IN_WORK = 2_000_000  # further regions wait while those being assembled have this many
_MOST_PROBLEMS = 5

_UNKNOWN = Topic("left_out", "Left out {count} EPIC rows of {simus}, not among the SimUs of any region.")
_OTHER_REGION = Topic(
    "warning",
    "EPIC's files put {simus} in other regions than `simus` does, perhaps of another NUTS edition: {names}. "
    "Their rows are kept, in the SimU's region.",
)
_UNSELECTED = Topic("left_out", "Left out {count} EPIC rows that the study does not select: {names}.")


@dataclass(frozen=True)
class HypercubeInputs:
    files: Sequence[Path]  # EPIC's output
    weight_files: Sequence[Path]
    simus: pd.DataFrame | None  # without it, the files' own `region` places the SimUs


@dataclass(frozen=True)
class RegionWriter:
    """Where the regions' rows go, since all of them together would not fit in memory."""

    write: Callable[[Table, pa.Table | pd.DataFrame, str], None]  # takes a table, its rows and their region
    scratch: Path  # a folder in which rows can wait
    threads: int = 1
    headers: dict[str, str] = field(default_factory=dict)  # filled with the files' names for our columns


@dataclass(frozen=True)
class _RegionSummary:
    scenarios: pd.DataFrame
    simus: pd.DataFrame  # as `checks` describes them


def read_hypercube(
    inputs: HypercubeInputs, settings: HypercubeSettings, writer: RegionWriter, notes: Notes
) -> pd.DataFrame | None:
    """Write `hypercube` and `harvests` region by region. Returns `scenarios`, or None without any SimUs."""
    problems, scenarios = Problems(), None
    with problems.gather():
        checks.depth(settings.epic, settings.soil_depth_cm)
    with problems.gather():
        scenarios = _Ingestion(inputs, settings, writer).run(notes)
    problems.refuse()
    return scenarios


class _Ingestion:
    """One pass over the files. Rows wait in a buffer until their region is whole, and threads assemble it."""

    def __init__(self, inputs: HypercubeInputs, settings: HypercubeSettings, writer: RegionWriter) -> None:
        self.inputs, self.settings, self.writer = inputs, settings, writer
        self.epic, self.files = settings.epic, inputs.files
        self.findings, self.problems = Findings(), Problems()
        epic = self.epic
        self.weights = systems.read_weights(inputs.weight_files, epic.weights) if epic.weights else None
        self.named = match_names(epic, self.files, self.findings)
        self.held = split_by_variable(epic, self.named) if epic.format == "table" else {}
        simus = self._own_simus() if inputs.simus is None else inputs.simus
        self.has_regions = simus["region"].notna().any()
        is_kept = simus["region"].notna() & ~simus["region"].isin(settings.exclude_regions)
        self.simus = simus[is_kept].set_index("simu_id")
        # The files know the user's SimUs, whose cropping systems are told apart later.
        regions = simus.groupby(users_ids(simus))["region"].first()
        excluded = regions.isin(settings.exclude_regions)
        self.excluded, self.placed = regions.index[excluded], regions[~excluded].dropna()
        numbers, self.regions = pd.factorize(self.placed, sort=True)
        # Small integers sort in linear time. The last entry serves SimUs that are not found.
        self.numbers = np.append(numbers, -1).astype(np.min_scalar_type(-len(self.regions) - 1))
        self.seen: dict[str, set[str]] = defaultdict(set)  # labels in the files, by column
        self.layouts: dict[frozenset[str], str] = {}  # each set of columns, with the first file that has it
        self.unknown_simus: set[int] = set()  # a few, for a message
        self.any_known = False
        self.results: dict[str, _RegionSummary] = {}
        self.working: deque[tuple[str, int, Future[_RegionSummary | None]]] = deque()  # with its row count

    def _own_simus(self) -> pd.DataFrame:
        """Without `[simus]`, the files' own `region` places the SimUs."""
        pairs = pd.DataFrame({"simu_id": np.array([], int), "region": pd.Series(dtype="str")})
        if self.epic.format == "native":
            batches: Iterable[pa.Table] = [
                pa.table(name_columns(self.epic, list(self.named), list(self.named.values())))
            ]
        else:
            batches = self._first_look("simu_id", "region", "year")
        for batch in takewhile(lambda batch: "region" in batch.column_names, batches):
            distinct = batch.select(["simu_id", "region"]).to_pandas().drop_duplicates()
            pairs = pd.concat([pairs, distinct.astype({"region": "str"})]).dropna().drop_duplicates()
        if len(torn := pairs[pairs["simu_id"].duplicated()]):
            raise InputError(
                f"{self.files[0]}: SimU {torn['simu_id'].iloc[0]} has several regions. Give it one, or add "
                "[simus] and [regions]."
            )
        check_codes(str(self.files[0]), pairs["region"])
        places = zip(pairs["region"], countries_of(pairs["region"]), strict=True)
        baselines = [at_place(self.settings.baseline, *place) for place in places]
        return pairs.assign(baseline=pd.array(baselines, "str"))

    def _first_look(self, *names: str) -> Iterator[pa.Table]:
        return table_batches(self.epic, self.named, self.held, (), 1, {}, only=names)

    def _batches(self) -> Iterator[pa.Table]:
        skipped, writer = set(self.excluded), self.writer
        if self.epic.format == "native":
            return native_batches(self.epic, self.named, self.findings, skipped, writer.headers)
        return table_batches(self.epic, self.named, self.held, skipped, writer.threads, writer.headers)

    def run(self, notes: Notes) -> pd.DataFrame | None:
        to_come = self._rows_by_region()
        buffer = RegionBuffer(self.writer.scratch)
        with ThreadPoolExecutor(self.writer.threads) as pool:
            for batch in filter(len, self._batches()):
                batch = _with_scenario(batch)
                numbers = self._place(batch["simu_id"].to_numpy())
                if to_come is not None:
                    to_come -= self._count(numbers)
                numbers = np.where(self._selected(batch), numbers, -1)
                if numbers[kept := numbers.argmax()] >= 0:  # rows that are left out need no column
                    self.layouts.setdefault(frozenset(batch.column_names), batch[FILE][kept].as_py())
                buffer.add(batch, numbers)
                self._refuse_excess(buffer)
                for number in sorted(buffer.rows):
                    if to_come is not None and to_come[number] == 0:
                        self._start(pool, buffer, number)
            checks.labels(self.epic, self.files, self.seen, set(self.simus["baseline"]))
            for number in sorted(buffer.rows):
                self._start(pool, buffer, number)
            while self.working:
                self._finish_oldest()
        if self.has_regions:
            scenarios = self._conclude()
            notes.extend(self.findings.notes())
            return scenarios
        lacking = "[simus]" if self.inputs.simus is None else "[regions]"
        notes.add("warning", f"EPIC's files can be read, but without {lacking} there is no hypercube.")
        return None if self.inputs.simus is None else SCENARIOS.arrow.empty_table().to_pandas()

    def _rows_by_region(self) -> np.ndarray | None:
        """How many rows each region has, if that is cheap to know: it can then be written early."""
        if any(
            path.suffix.lower() != ".parquet" or "simu_id" in groups for path, groups in self.named.items()
        ):
            return None
        numbers = (self._numbers(batch["simu_id"].to_numpy()) for batch in self._first_look("simu_id"))
        return np.sum([self._count(each) for each in numbers], axis=0)

    def _numbers(self, simu_ids: np.ndarray) -> np.ndarray:
        """The number of each SimU's region, or -1."""
        return keys.once_per_stretch(lambda ids: self.numbers[self.placed.index.get_indexer(ids)], simu_ids)

    def _count(self, numbers: np.ndarray) -> np.ndarray:
        return np.bincount(numbers + 1, minlength=len(self.regions) + 1)[1:]

    def _place(self, simu_ids: np.ndarray) -> np.ndarray:
        """`_numbers`, with a note of the SimUs that the study does not have."""
        numbers = self._numbers(simu_ids)
        unknown = simu_ids[numbers < 0]
        unknown = unknown[~np.isin(unknown, self.excluded)]
        self.findings.add(_UNKNOWN, len(unknown), unknown)
        self.unknown_simus.update(unknown[:1].tolist())
        self.any_known |= len(unknown) < len(simu_ids)
        return numbers

    def _selected(self, batch: pa.Table) -> np.ndarray:
        """Whether the study wants each row."""
        chosen: dict[str, tuple[str | None, ...]] = {**self.epic.select.chosen()}
        for name in {"scenario", "climate", "crop", *chosen} & set(batch.column_names):
            self.seen[name].update(batch[name].unique().drop_null().to_pylist())
        if self.epic.climate is not None:
            history = (label for label in self.seen["climate"] if is_history(label, self.epic))
            chosen["climate"] = (self.epic.climate, *history, None)
        kept = np.ones(len(batch), bool)
        for name, labels in chosen.items():
            if name != "crop" and name in batch.column_names:  # crops are judged run by run
                wanted = pc.is_in(batch[name], pa.array(labels, TEXT)).to_numpy()
                others = [
                    f"{name} {label or 'missing'}"
                    for label in batch[name].filter(~wanted).unique().to_pylist()
                ]
                self.findings.add(_UNSELECTED, int((kept & ~wanted).sum()), names=others)
                kept &= wanted
        return kept

    def _refuse_excess(self, buffer: RegionBuffer) -> None:
        for name, labels in sorted(self.seen.items()):
            if len(labels) > MAX_LABELS:
                raise InputError(
                    f"{self.files[0]}: has more than {MAX_LABELS:,} {name} labels: {some(sorted(labels))}. "
                    "Check that column in [epic.columns]: all SimUs must share its labels."
                )
        for number, rows in buffer.rows.most_common(1):
            if rows > MAX_REGION_ROWS:
                raise InputError(
                    f"{self.files[0]}: region {self.regions[number]} has more than {MAX_REGION_ROWS:,} rows. "
                    "Use smaller regions, or fewer runs through [epic.select]."
                )

    def _start(self, pool: ThreadPoolExecutor, buffer: RegionBuffer, number: int) -> None:
        region, size = self.regions[number], buffer.rows[number]
        # In a list, so that the worker can take the only reference and free the rows early.
        self.working.append((region, size, pool.submit(self._write, region, [buffer.pop(number)])))
        # Reading is quick beside assembling, so it gets no core of its own unless there is only one.
        most = self.writer.threads if self.writer.threads > 1 else 0
        while len(self.working) > most or sum(n for _, n, _ in self.working) > _ROWS_IN_WORK:
            self._finish_oldest()

    def _finish_oldest(self) -> None:
        region, _, future = self.working.popleft()
        with self.problems.gather():
            if result := future.result():
                self.results[region] = result

    def _write(self, region: str, table: list[pa.Table]) -> _RegionSummary | None:
        simus, weights = self.simus[self.simus["region"] == region], self.weights
        if weights is not None:
            weights = weights[weights["region"] == region] if "region" in weights else weights
            weights = for_each_unit(weights, simus.reset_index())
        shared = set.intersection(*self.held.values()) - QUANTITIES if self.held else set()
        join_on = sorted({*shared, "scenario"} & set(table[0].column_names)) if shared else []
        context = runs.RunContext(self.epic, simus, weights, self.findings)
        if (found := runs.assemble(table.pop(), join_on, context)) is None:
            return None
        rows = found.rows
        if "region" in rows and self.settings.compare_regions:
            moved = rows.loc[rows["region"].notna() & (rows["region"] != region), ["simu_id", "region"]]
            names = [f"{code} (here {region})" for code in moved["region"].unique()]
            self.findings.add(_OTHER_REGION, len(moved), moved["simu_id"], names)
        self.writer.write(HYPERCUBE, _hypercube(rows, region), region)
        if found.harvests is not None:
            harvests = found.harvests.reindex(columns=[*keys.run_key(rows), "year", "crop", GRAIN, STRAW])
            self.writer.write(HARVESTS, harvests.assign(region=region), region)

        starts, _ = keys.stretches(rows, ["simu_id"])
        largest = {
            name: np.fmax.reduceat(rows[name].to_numpy(), starts) for name in checks.HARVESTED if name in rows
        }
        summary = pd.DataFrame(largest, rows["simu_id"].to_numpy()[starts])
        summary["first_stock_t_c_ha"] = rows[SOC].groupby(rows["simu_id"]).first()
        summary["has_baseline"] = np.logical_or.reduceat(keys.are_baseline(rows, simus["baseline"]), starts)
        return _RegionSummary(found.scenarios.assign(region=region), summary)

    def _conclude(self) -> pd.DataFrame:
        """The table `scenarios`, once the checks of the whole study have passed."""
        source = self.files[0]
        if self.problems.found:
            raise InputError(*list(dict.fromkeys(self.problems.found))[:_MOST_PROBLEMS])
        if self.unknown_simus and not self.any_known:
            raise InputError(
                f"{source}: none of its SimUs, such as {min(self.unknown_simus)}, is among the study's: "
                f"{some(self.placed.index)}. Check simu_id in [epic] and [simus]: both must use one "
                "numbering."
            )
        if not self.results:
            raise InputError(
                f"{source}: no row is left after exclude_regions, [epic.select], epic.climate, "
                "[epic.weights] and [epic.systems]. Loosen them."
            )
        results = [self.results[region] for region in sorted(self.results)]
        described = pd.concat([result.scenarios for result in results], ignore_index=True)
        simus = self.simus.filter(["region", "baseline", "system", SOC0]).join(
            pd.concat([result.simus for result in results])
        )
        if has_systems(self.simus):
            checks.systems(simus, self.findings)
        if not self.held:  # files that are split by variable each lack some by design
            checks.lost_columns(self.layouts, self.settings.accept_missing)
        with self.problems.gather():
            checks.baselines(simus, described)
        with self.problems.gather():
            checks.units(self.epic, source, simus, described, self.findings)
        self.problems.refuse()
        checks.coverage(simus, described, self.findings)
        return described.assign(simulator=EPIC)


def _with_scenario(batch: pa.Table) -> pa.Table:
    """The batch with a scenario for each row, and its text as dictionaries, which are small and quick."""
    if "scenario" not in batch.column_names:
        parts = [
            batch[name].cast(TEXT) for name in ("fertilisation", "tillage") if name in batch.column_names
        ]
        batch = batch.append_column("scenario", pc.binary_join_element_wise(*parts, "_"))
    if batch["scenario"].null_count:
        row = batch.filter(batch["scenario"].is_null()).slice(0, 1).to_pylist()[0]
        raise InputError(
            f"{row[FILE]}: SimU {row['simu_id']}, year {row['year']} lacks its scenario, fertilisation or "
            "tillage label. Fill it in."
        )
    return pa.table(
        {
            name: column.dictionary_encode() if column.type == TEXT else column
            for name, column in zip(batch.column_names, batch.columns, strict=True)
            if name != "fertilisation"
        }
    )


def _hypercube(rows: pd.DataFrame, region: str) -> pa.Table:
    further = [name for name in rows if name not in INPUTS and not name.startswith("<")]
    rows = rows.rename(columns={SOC0: "soc0_epic_t_c_ha"})
    always = {*HYPERCUBE.arrow.names, "crop", "soc0_epic_t_c_ha"}
    names = [name for name in HYPERCUBE.names if name in always or name in rows]
    columns = {
        name: pa.array(rows[name], from_pandas=False) if name in rows else pa.nulls(len(rows))
        for name in names
    }
    columns |= {name: pa.array(rows[name]).cast(TEXT) for name in further}
    columns["region"] = pa.DictionaryArray.from_arrays(np.zeros(len(rows), np.int8), [region])
    return pa.table(columns)
