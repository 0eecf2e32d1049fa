"""From the rows of one region, in any order, to the runs of its hypercube, in key order."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from soc_pipeline.contracts.simus import has_systems
from soc_pipeline.core.errors import InputError
from soc_pipeline.sources.epic import baseline, climates, keys, scenarios, straw, systems, timing
from soc_pipeline.sources.epic.columns import CHANGE, FILE, GRAIN, QUANTITIES, SOC, SOC0, START, STRAW
from soc_pipeline.sources.epic.findings import Findings, Topic
from soc_pipeline.sources.epic.keys import describe_run, first_rows, run_key
from soc_pipeline.sources.epic.settings import Epic

_LEAP = 4  # times, from one row of a run to the next; real stocks move by a few per cent a year
_MANY_ROWS = 1_000_000  # in a region, from which memory matters more than the time to free it

_NO_SOC = Topic("warning", "{count} EPIC rows of {simus} have no soil carbon.")
_NOT_GIVEN = Topic(
    "assumption", "EPIC's output has no {names} for {simus}. If it is there, name it in [epic.columns]."
)
_HISTORY_ONLY = Topic(
    "assumption", "EPIC ran {names} for fewer years than other scenarios. The models carry them on."
)
_INCOMPLETE = Topic("assumption", "EPIC did not run every scenario for every SimU of a region: {names}.")
_SHORT = Topic(
    "warning", "{count} EPIC runs of {simus} cover fewer years than others in their region: {names}."
)


@dataclass(frozen=True)
class RunContext:
    """What is known of a region beside its rows."""

    epic: Epic
    simus: pd.DataFrame  # its rows of `simus`, indexed by `simu_id`
    weights: pd.DataFrame | None  # its rows of `epic.weights`
    findings: Findings


@dataclass(frozen=True)
class AssembledRuns:
    rows: pd.DataFrame  # of `hypercube`
    harvests: pd.DataFrame | None  # None unless crops were weighted together
    scenarios: pd.DataFrame


def assemble(table: pa.Table, join_on: list[str], context: RunContext) -> AssembledRuns | None:
    """The region's runs, or None if no row is left. Text comes as dictionaries and leaves as categoricals.

    `join_on` is the key of files that are split by variable, and otherwise empty.
    """
    epic, findings, baselines = context.epic, context.findings, context.simus["baseline"]
    rows = table.to_pandas(use_threads=False, split_blocks=True)
    del table
    for name in rows.select_dtypes("category"):
        rows[name] = rows[name].cat.reorder_categories(sorted(rows[name].cat.categories))
    rows, repeats = _in_key_order(_joined(rows, join_on) if join_on else rows)
    if len(rows) > _MANY_ROWS:
        pa.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow's allocator keeps
    timing.refuse_stray_years(rows)
    rows = timing.complete_periods(scenarios.complete_labels(rows, epic))

    # Most hypercubes have one row for each SimU, scenario and year, and need no sorting out.
    is_plain = not (
        repeats
        or epic.select.crop
        or context.weights is not None
        or has_systems(context.simus)
        or {"rotation", "irrigation", "climate", START} & set(rows)
    )
    climate_names: list[str] = []
    if is_plain:
        rows = scenarios.complete_nitrogen(rows, baselines, epic)
    else:
        rows, climate_names = _whole_runs(rows, context)
    if rows.empty:
        return None
    run = run_key(rows) if is_plain else [*run_key(rows), *systems.SYSTEM]
    rows = _stocks(rows if SOC in rows else rows.assign(**{SOC: np.nan}), run)
    _refuse_leaps(rows, run)
    if climate_names:
        climates.refuse_restarts(rows, first_rows(rows, run))
    if straw_derived := straw.lacks_straw(rows):
        rows[STRAW] = straw.derive(rows, baselines, findings)
    harvests = None
    if not is_plain:
        rows, harvests = systems.combine(rows, context.weights, baselines, epic, findings)
        if rows.empty:
            return None

    rows = scenarios.infer_organic_nitrogen(rows, baselines, findings)
    described = scenarios.describe(rows, epic, findings)
    may_interpolate = epic.scenarios or has_systems(context.simus)
    if may_interpolate and len(targets := baseline.unsimulated(rows, context.simus, epic)):
        practices = described.set_index("scenario")["practice"]
        weights = baseline.interpolation_weights(rows, targets, practices, epic, findings)
        rows = baseline.with_baseline(rows, weights)
        harvests = None if harvests is None else baseline.with_baseline(harvests, weights, by=("crop",))
        described = scenarios.describe(rows, epic, findings)
        described["interpolated"] = described["scenario"].isin(targets["baseline"])
    _check_runs(rows, bool(climate_names), context)
    if straw_derived:
        described["straw_derived"] = True
    if climate_names:
        described["climates"] = _climates_by_scenario(rows, described["scenario"], climate_names)
    return AssembledRuns(rows, harvests, described)


def _whole_runs(rows: pd.DataFrame, context: RunContext) -> tuple[pd.DataFrame, list[str]]:
    """The wanted cropping systems' runs in order, each with all its years; and the climates' names."""
    epic, findings, baselines = context.epic, context.findings, context.simus["baseline"]
    rows = systems.with_labels(rows)
    if crops := epic.select.chosen().get("crop"):
        rows = systems.select_crops(rows, crops, findings)
    if has_systems(context.simus):
        rows = systems.assign_units(rows, context.simus, findings)
    if rows.empty:
        return rows, []
    rows, names = climates.continue_history(
        scenarios.complete_nitrogen(rows, baselines, epic), epic, findings
    )
    rows = timing.complete_runs(rows, baselines, systems.SYSTEM)
    run = [*run_key(rows), *systems.SYSTEM]
    rows = rows.sort_values([*run, "year"], ignore_index=True)
    _refuse_duplicates(rows, run)
    return rows, names


def _climates_by_scenario(rows: pd.DataFrame, names: pd.Series, climate_names: list[str]) -> list[list[str]]:
    if "climate" not in rows:
        return [climate_names] * len(names)
    found = rows.groupby("scenario")["climate"].unique()
    return [sorted(found[name]) for name in names]


def _joined(rows: pd.DataFrame, key: list[str]) -> pd.DataFrame:
    """One row for each key, from files that each hold some of its quantities."""
    grouped = rows.groupby(key, dropna=False)
    counts = grouped[sorted(QUANTITIES & set(rows))].transform("count")
    if len(twice := rows[((counts > 1) & rows[counts.columns].notna()).any(axis=1)]):
        first = twice.iloc[0]
        raise InputError(
            f"{first[FILE]}: duplicate rows for {describe_run(first)}, year {first['year']}. Remove them, or "
            "give every file the column that tells them apart."
        )
    return grouped.first().reset_index()


def _in_key_order(rows: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
    """The rows sorted, and whether any key repeats. One integer sorts several times faster than three."""
    simus = keys.once_per_stretch(lambda ids: pd.factorize(ids, sort=True)[0], rows["simu_id"].to_numpy())
    runs = simus * len(rows["scenario"].cat.categories) + keys.codes(rows, "scenario")
    key = runs * 10_000 + rows["year"].to_numpy()  # a year has four digits
    if (key[1:] < key[:-1]).any():
        order = np.argsort(key)
        rows, key = rows.take(order).reset_index(drop=True), key[order]
    return rows, bool((key[1:] == key[:-1]).any())


def _refuse_duplicates(rows: pd.DataFrame, run: list[str]) -> None:
    repeated = np.flatnonzero(~first_rows(rows, run) & (rows["year"].diff() == 0))
    if len(repeated):
        both = rows.iloc[repeated[0] - 1 : repeated[0] + 1]
        first = both.iloc[0]
        raise InputError(
            f"{' and '.join(sorted(set(both[FILE])))}: duplicate rows for {describe_run(first)}, year "
            f"{first['year']}. Remove them, or name the column that tells them apart as crop, rotation, "
            "irrigation, climate, start_year or end_year in [epic.columns]."
        )


def _stocks(rows: pd.DataFrame, run: list[str]) -> pd.DataFrame:
    """Give each run one starting stock, and its yearly stocks if the files have only their changes."""
    if SOC0 not in rows:
        return rows
    starts = first_rows(rows, run)
    number = starts.cumsum() - 1
    rows[SOC0] = rows[SOC0].to_numpy()[starts][number]
    if CHANGE not in rows:
        return rows
    stated = rows[SOC]
    derived = stated.isna().groupby(number).transform("all")
    if len(gaps := rows[derived & ~starts & (rows["year"].diff() > 1)]):
        first = gaps.iloc[0]
        raise InputError(
            f"{first[FILE]}: {describe_run(first)} has no row for "
            f"{first['year'] - 1}, so its yearly changes do not add up to a stock. Supply every year."
        )
    rows[SOC] = stated.mask(derived, rows[SOC0] + rows[CHANGE].groupby(number).cumsum(skipna=False))
    if len(negative := rows[rows[SOC] < 0]):
        first = negative.iloc[0]
        raise InputError(
            f"{first[FILE]}: the yearly changes of {describe_run(first)} add "
            f"up to a stock of {first[SOC]:.4g} t/ha in {first['year']}. Check the unit of {CHANGE} in "
            "[epic.columns], and that it is one year's change."
        )
    return rows


def _refuse_leaps(rows: pd.DataFrame, run: list[str]) -> None:
    """A 0 or 999 that stands for no value, or another unit in some years, lies within the possible range."""
    stock = rows[SOC].to_numpy()
    leaps = np.maximum(stock[1:], stock[:-1]) > _LEAP * np.minimum(stock[1:], stock[:-1])
    if leaps.any() and (at := np.flatnonzero(leaps & ~first_rows(rows, run)[1:])).size:
        before, after = rows.iloc[at[0]], rows.iloc[at[0] + 1]
        raise InputError(
            f"{after[FILE]}: {SOC} of {describe_run(after)} goes from {before[SOC]:g} in {before['year']} to "
            f"{after[SOC]:g} in {after['year']}, which no soil does. Correct it or, if it is a code for a "
            "missing value, list it under `missing` in [epic]."
        )


def _check_runs(rows: pd.DataFrame, has_climates: bool, context: RunContext) -> None:
    """Compare each run with its baseline, and note what the runs lack."""
    findings = context.findings
    starts, n_years = keys.stretches(rows, run_key(rows))
    of_baseline = keys.baseline_positions(rows, context.simus["baseline"])
    if "crop" in rows:
        systems.compare_crops(rows, starts, of_baseline, context.epic.accept_other_rotation, findings)
    timing.refuse_undeclared(rows, starts, of_baseline, context.epic)
    missing = rows[SOC].isna()
    findings.add(_NO_SOC, missing.sum(), rows["simu_id"].to_numpy()[missing])
    absent = [name for name in (GRAIN, STRAW) if name not in rows or rows[name].isna().all()]
    findings.add(_NOT_GIVEN, len(absent), rows["simu_id"].iloc[starts], absent)
    runs = rows[["simu_id", "scenario"]].iloc[starts].assign(n_years=n_years)
    _refuse_lone_labels(rows, runs)
    # Each cropping system has its own scenarios, and not each of those is run into the future.
    runs["system"] = runs["simu_id"].map(context.simus["system"]) if has_systems(context.simus) else 0
    alike = runs.groupby(["system", "scenario"])
    n_simus = alike["simu_id"].nunique()
    partial = n_simus.index[n_simus.lt(runs.groupby("system")["simu_id"].nunique(), level="system")]
    findings.add(_INCOMPLETE, len(partial), names=partial.unique("scenario"))
    short = runs[runs["n_years"] < np.count_nonzero(np.bincount(rows["year"]))]
    if has_climates:
        by_design = short["n_years"] == alike["n_years"].transform("max")[short.index]
        findings.add(_HISTORY_ONLY, by_design.sum(), names=short["scenario"][by_design].unique())
        short = short[~by_design]
    findings.add(_SHORT, len(short), short["simu_id"], short["scenario"].unique())


def _refuse_lone_labels(rows: pd.DataFrame, runs: pd.DataFrame) -> None:
    """A label that is mistyped in one row would become a scenario, which policies could choose."""
    lone = runs[runs.groupby("scenario")["n_years"].transform("sum") == 1]
    if len(lone) and runs["n_years"].max() > 1:
        row = rows.loc[lone.index[0]]
        raise InputError(
            f"{row[FILE]}: {describe_run(row)}, year {row['year']} is its region's only row of that "
            "scenario. Correct the label, or remove the row."
        )
