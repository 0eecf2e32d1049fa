"""How the rows of a region group into runs, and where each row's baseline is.

Rows are a data frame whose labels are categoricals. They are in key order: by run, and then by year.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from soc_pipeline.sources.epic.columns import END, START


def run_key(rows: pd.DataFrame) -> list[str]:
    """The columns that identify a run of the hypercube."""
    return [name for name in ("simu_id", "scenario", "climate", START, END) if name in rows]


def first_rows(rows: pd.DataFrame, key: list[str]) -> np.ndarray:
    """Whether each row is the first of its run."""
    starts = np.zeros(len(rows), bool)
    starts[:1] = True
    for name in key:
        values = codes(rows, name) if rows[name].dtype == "category" else rows[name].to_numpy()
        starts[1:] |= values[1:] != values[:-1]
    return starts


def stretches(rows: pd.DataFrame, key: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The position of the first row, and the number of rows, of each stretch that shares the key."""
    starts = np.flatnonzero(first_rows(rows, key))
    return starts, np.diff(starts, append=len(rows))


def once_per_stretch(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    """`function(values)`, but with one look-up for equal values in a row, as a SimU's ids mostly are."""
    starts, lengths = stretches(pd.DataFrame({"value": values}, copy=False), ["value"])
    return np.repeat(function(values[starts]), lengths)


def codes(rows: pd.DataFrame, name: str) -> np.ndarray:
    """Each row's label as its place among the sorted labels; -1 if it has none."""
    return rows[name].array.codes


def describe_run(row: pd.Series) -> str:
    return f"SimU {row['simu_id']}, scenario {row['scenario']}"


def are_constant(rows: pd.DataFrame) -> np.ndarray:
    """Whether each row's run follows its scenario throughout."""
    if START not in rows:
        return np.ones(len(rows), bool)
    return ((rows[START] <= rows["year"].min()) & (rows[END] >= rows["year"].max())).to_numpy()


def follow_scenario(rows: pd.DataFrame) -> np.ndarray:
    """Whether each row is of a year in which its run follows its scenario, rather than the baseline."""
    if START not in rows:
        return np.ones(len(rows), bool)
    return rows["year"].between(rows[START], rows[END]).to_numpy()


def are_baseline(rows: pd.DataFrame, baselines: pd.Series) -> np.ndarray:
    """Whether each row's scenario is its SimU's baseline. `baselines` is indexed by SimU."""
    wanted = np.append(rows["scenario"].cat.categories.get_indexer(baselines), -1)
    starts, lengths = stretches(rows, ["simu_id", "scenario"])
    simus = baselines.index.get_indexer(rows["simu_id"].to_numpy()[starts])
    return np.repeat(codes(rows, "scenario")[starts] == wanted[simus], lengths)


def baseline_positions(rows: pd.DataFrame, baselines: pd.Series) -> np.ndarray:
    """For each row, the position of the baseline's row of the same SimU, climate and year; -1 if none."""
    starts, lengths = stretches(rows, run_key(rows))
    group = pd.factorize(rows["simu_id"].to_numpy()[starts])[0]
    if "climate" in rows:
        group = group * len(rows["climate"].cat.categories) + codes(rows, "climate")[starts]
    # Each SimU and climate gets a block of places, with one place for each year.
    year = rows["year"].to_numpy()
    first_year, n_years = year.min(), np.ptp(year) + 1
    place = np.repeat(group * n_years - first_year, lengths) + year
    positions = np.full((group.max() + 1) * n_years, -1)
    own = np.flatnonzero(are_baseline(rows, baselines))
    positions[place[own]] = own
    return positions[place]


def at_baseline(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The values at these `baseline_positions`, with NaN where there is no baseline."""
    found = values.take(positions)
    found[positions < 0] = np.nan
    return found
