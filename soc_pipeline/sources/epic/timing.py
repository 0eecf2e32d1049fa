"""The years of a region's runs: when each follows its scenario, and years that must be mistyped."""

import numpy as np
import pandas as pd

from soc_pipeline.core.errors import InputError
from soc_pipeline.sources.epic import keys
from soc_pipeline.sources.epic.columns import AMENDMENT_C, END, FILE, GRAIN, NITROGEN, SOC, START, STRAW
from soc_pipeline.sources.epic.settings import Epic

# All these figures are judgements. They tell the timed from the constant runs of real EPIC output.
_SAME_STOCK_T_C_HA = 0.03  # a late run repeats the baseline's stock to 0.02 before it starts
_CLEAR_EFFECT_T_C_HA = 0.15  # what a practice must have done five years after it shows
_ONSET_FACTOR = 5  # and how many times the largest earlier difference that must be
_LEAST_YEARS = 5  # longer than the turns of a common rotation, in some of which a practice does nothing
_SAME_FLOW_SHARE = 0.1  # of the larger, within which two runs' N, amendment or share of straw are the same
_TIMED_SHARE = 1 / 3  # of a scenario's runs, above which it is refused
# More N may do nothing for years on a rich soil, so with other N nearly all of several runs must be late.
_TIMED_SHARE_WITH_OTHER_N, _LEAST_RUNS_WITH_OTHER_N = 0.8, 5
_STRAY_GAP_STEPS = 10  # a year this many usual steps from all others is no part of the runs
_LONE_SHARE = 0.05  # of a usual year's rows, up to which a year counts as alone


def refuse_stray_years(rows: pd.DataFrame) -> None:
    """One mistyped year would shift the time axis of the whole region.

    The first or last year is refused if it lies far from all others; or if hardly any run has it, and a gap
    parts it from the years that the runs share, or a year between lacks as many rows.
    """
    counts = np.bincount(rows["year"])
    years = np.flatnonzero(counts)
    if len(years) < 3:
        return
    counts, step = counts[years], np.quantile(np.diff(years), 0.5, method="lower")
    lacking = np.minimum(counts[:-2], counts[2:]) - counts[1:-1]
    usual = np.median(counts)
    is_lone = (counts < usual) & (counts <= max(1, _LONE_SHARE * usual))
    for inwards in (slice(None), slice(None, None, -1)):
        n_lone, ordered = int(is_lone[inwards].argmin()), years[inwards]
        gap = np.abs(np.diff(ordered[: max(n_lone, 1) + 1])).max()
        is_moved = n_lone == 1 and (lacking == counts[inwards][0]).any()
        if gap > step * (1 if n_lone else _STRAY_GAP_STEPS) or is_moved:
            row, others = rows[rows["year"] == ordered[0]].iloc[0], ordered[max(n_lone, 1) :]
            raise InputError(
                f"{row[FILE]}: {keys.describe_run(row)} has the year {ordered[0]}, but the runs of its "
                f"region are of {others.min()} to {others.max()}. Correct the year, or remove the row."
            )


def complete_periods(rows: pd.DataFrame) -> pd.DataFrame:
    """Give every row both `start_year` and `end_year`, or drop both if no run is timed.

    A run that follows its scenario from the outset or to its own end gets its region's first or last year.
    """
    if START not in rows and END not in rows:
        return rows
    first, last = rows["year"].min(), rows["year"].max()
    start, end = (rows.get(name, pd.Series(np.nan, rows.index)) for name in (START, END))
    if len(reversed_ := rows[start > end]):
        row = reversed_.iloc[0]
        raise InputError(
            f"{row[FILE]}: {keys.describe_run(row)} has the start_year {row[START]:.0f} and the end_year "
            f"{row[END]:.0f}. Correct them, so that it does not end before it starts."
        )
    rows[START], rows[END] = start.fillna(first).clip(lower=first), end.fillna(last).clip(upper=last)
    run = [*keys.run_key(rows), *(name for name in ("rotation", "irrigation") if name in rows)]
    own_last = rows.groupby(run, dropna=False)["year"].transform("max")
    rows[END] = rows[END].mask(rows[END] == own_last, last)
    rows = rows.astype({START: int, END: int})
    return rows.drop(columns=[START, END]) if keys.are_constant(rows).all() else rows


def complete_runs(rows: pd.DataFrame, baselines: pd.Series, system: list[str]) -> pd.DataFrame:
    """Make the baseline's runs constant, and give timed runs the first years that they share with others.

    A run that branches off later repeats the baseline before `start_year`, and from then on the constant
    run of its scenario. `system` are the columns that tell parallel runs apart.
    """
    if START not in rows:
        return rows
    run = [*keys.run_key(rows), *system]
    is_baseline = keys.are_baseline(rows, baselines)
    timed_baseline = is_baseline & ~keys.are_constant(rows)
    rows.loc[is_baseline, [START, END]] = rows["year"].min(), rows["year"].max()
    if timed_baseline.any():
        both = pd.concat([rows[~timed_baseline], rows[timed_baseline]])
        repeated = both.duplicated([*run, "year"]).reindex(rows.index)
        rows = rows[~(timed_baseline & repeated)]
    constant = keys.are_constant(rows)
    timed = rows[~constant].groupby(run)["year"].min().rename("own_first_year").reset_index()
    timed = timed[timed["own_first_year"] > rows["year"].min()]
    years = pd.DataFrame({"year": rows["year"].unique()})
    lacking = timed.merge(years, how="cross").query("year < own_first_year and year <= end_year")
    followed = (
        lacking["scenario"]
        .astype(str)
        .where(lacking["year"] >= lacking[START], lacking["simu_id"].map(baselines))
    )
    sources = rows[constant].drop(columns=[START, END]).rename(columns={"scenario": "followed"})
    shared = lacking.drop(columns="own_first_year").assign(followed=followed).merge(sources)
    # What describes the scenario stays the scenario's, also in the baseline's years.
    described = [name for name in ("residue_retention_pct", "practice", "tillage") if name in rows]
    shared = shared.drop(columns=["followed", *described]).merge(
        rows.drop_duplicates(run)[[*run, *described]]
    )
    return pd.concat([rows, shared.astype(rows.dtypes)], ignore_index=True)


def refuse_undeclared(rows: pd.DataFrame, starts: np.ndarray, baseline: np.ndarray, epic: Epic) -> None:
    """Refuse a scenario whose runs plainly start late or end early without saying so.

    `starts` are the positions of the runs' first rows, and `baseline` that of each row's baseline row.
    """
    constant = keys.are_constant(rows)[starts]
    for setting, years, sign in (
        (START, _late_starts(rows, starts, baseline), "repeats the baseline's stock before"),
        (END, _early_ends(rows, starts, baseline), "repeats the baseline's N, amendment and straw after"),
    ):
        if np.isnan(years).all():
            continue
        found = rows[["simu_id", "scenario", FILE]].iloc[starts].assign(year=years)[constant]
        shares = found["year"].notna().groupby(found["scenario"]).mean()
        for scenario in shares.index[shares > _TIMED_SHARE]:
            if scenario not in epic.scenarios or getattr(epic.scenarios[scenario], setting) is None:
                timed = found[found["scenario"] == scenario].dropna()
                # The runs that show the change soonest date it best.
                year = timed["year"].quantile(0.1 if setting == START else 0.9, interpolation="nearest")
                throughout = rows["year"].min() if setting == START else rows["year"].max()
                raise InputError(
                    f"{timed[FILE].iloc[0]}: scenario {scenario} {sign} {year:.0f}, as in SimU "
                    f"{timed['simu_id'].iloc[0]}, so it was not followed in all years. Give the files a "
                    f'column {setting}, or set {setting} = {year:.0f} in [epic.scenarios."{scenario}"]. If '
                    f"it was followed throughout, set {setting} = {throughout} there."
                )


def _late_starts(rows: pd.DataFrame, starts: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """For each run, the year in which it abruptly leaves the baseline's stock after years on it, or NaN."""
    stock, year = rows[SOC].to_numpy(), rows["year"].to_numpy()
    effect = np.abs(stock - keys.at_baseline(stock, baseline))
    ends = np.append(starts[1:], len(rows))
    onset = np.minimum.reduceat(
        np.where(effect > _SAME_STOCK_T_C_HA, np.arange(len(rows)), len(rows)), starts
    )
    # Stocks that are rounded coarsely make any first difference look abrupt.
    clear = max(_CLEAR_EFFECT_T_C_HA, 2.5 * np.min(effect, where=effect > 0, initial=np.inf))
    found = np.full(len(starts), np.nan)
    for run in np.flatnonzero((onset < ends) & (onset - starts >= _LEAST_YEARS)):
        before, after = effect[starts[run] : onset[run]], effect[onset[run] : ends[run]][:_LEAST_YEARS]
        before = before[~np.isnan(before)]
        # The last two years before the onset may already hold the start of a slow effect.
        if len(before) >= _LEAST_YEARS and np.nanmax(after) >= max(clear, _ONSET_FACTOR * before[:-2].max()):
            found[run] = year[onset[run]]
    n_kg_ha = rows[NITROGEN].to_numpy()
    other_n = _differ(n_kg_ha[starts], keys.at_baseline(n_kg_ha, baseline[starts]))
    late = pd.Series(~np.isnan(found)).groupby(keys.codes(rows, "scenario")[starts])
    is_plain = late.transform("mean") > _TIMED_SHARE_WITH_OTHER_N
    is_plain &= late.transform("sum") >= _LEAST_RUNS_WITH_OTHER_N
    return np.where(other_n & ~is_plain, np.nan, found)


def _differ(flow: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whether two flows are both known, and differ."""
    return np.abs(flow - other) > _SAME_FLOW_SHARE * np.maximum(flow, other)


def _early_ends(rows: pd.DataFrame, starts: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """For each run, the year after which it has the baseline's flows for good, though it mostly differed."""
    flows = [rows[name].to_numpy() for name in (NITROGEN, AMENDMENT_C) if name in rows]
    if GRAIN in rows and STRAW in rows:
        flows.append((rows[STRAW] / rows[GRAIN].where(rows[GRAIN] > 0)).to_numpy())
    differs = np.any([_differ(flow, keys.at_baseline(flow, baseline)) for flow in flows], axis=0)
    known = (baseline >= 0) & np.any([~np.isnan(flow) for flow in flows], axis=0)
    last = np.maximum.reduceat(np.where(differs, np.arange(len(rows)), 0), starts)
    n_differing = np.add.reduceat(differs, starts, dtype=int)
    n_known = known.cumsum()
    n_after = n_known[np.append(starts[1:], len(rows)) - 1] - n_known[last]
    mostly_differed = (n_differing >= _LEAST_YEARS) & (2 * n_differing >= last - starts + 1)
    return np.where(mostly_differed & (n_after >= 2 * _LEAST_YEARS), rows["year"].to_numpy()[last], np.nan)
