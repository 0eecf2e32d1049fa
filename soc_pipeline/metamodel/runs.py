"""The rows of a hypercube as dense arrays of (SimUs, scenarios, years), with NaN where there is no row."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array

from soc_pipeline.contracts.responses import Conditions

RUN_LABELS = ("climate", "start_year", "end_year")  # each may be absent
KEY_COLUMNS = ("simu_id", "scenario", "year", *RUN_LABELS)


class Runs:
    """A region's runs, in groups that share their climate and the years in which they follow a scenario.

    A group is named by its `Conditions`. A run that follows its scenario throughout is *constant*, and has
    no start or stop year; any other is *timed*. The climate is None if the rows name none.
    """

    def __init__(self, rows: pa.Table, simu_ids: np.ndarray, scenarios: Sequence[str], years: range) -> None:
        self.rows, self.years = rows, years
        self.shape = (len(simu_ids), len(scenarios), len(years))
        # Each row's position among the runs, which are SimUs x scenarios; among the years; and among both.
        self._run = _run_of_rows(rows, simu_ids, scenarios)
        self._year = rows["year"].to_numpy().astype(np.int32) - years.start
        self._cell = self._run * len(years) + self._year
        inside = (self._run >= 0) & (self._year >= 0) & (self._year < len(years))
        # The positions of each group's rows.
        self.groups = _groups(rows)
        if not inside.all():
            self.groups = {name: positions[inside[positions]] for name, positions in self.groups.items()}
        self._is_dense = np.array_equal(self._cell, np.arange(math.prod(self.shape), dtype=np.int32))

    def of(self, column: str | np.ndarray, conditions: Conditions) -> np.ndarray:
        """A column of the table, or a value for each of its rows, in the runs made under these conditions.

        The result may be a read-only view of the table.
        """
        if isinstance(column, str) and column not in self.rows.column_names:
            return np.full(self.shape, np.nan)
        chosen = self._rows_of(conditions)
        by_row = np.asarray(self.rows[column].to_numpy() if isinstance(column, str) else column, float)
        if self._is_dense and isinstance(chosen, slice):
            return by_row.reshape(self.shape)
        values = np.full(self.shape, np.nan)
        values.reshape(-1)[self._cell[chosen]] = by_row[chosen]
        return values

    def by_age(
        self, column: str | np.ndarray, climate: str | None, baseline: np.ndarray | None = None
    ) -> np.ndarray:
        """A column of the constant runs of a climate, where timed runs stand in for a scenario that has none.

        Such a run is moved back to start in the first year. A stock must be moved as its difference from the
        baseline's, so give each SimU's `baseline` with one.
        """
        constant = Conditions(climate=climate)
        values = self.of(column, constant)
        timed = [each for each in self.groups if each.climate == climate and each != constant]
        if not timed:
            return values
        usual = np.zeros(self.shape[2]) if baseline is None else values[np.arange(len(values)), baseline]
        counts = np.array([self.rows_by_scenario(each) for each in timed])
        for scenario in np.flatnonzero((self.rows_by_scenario(constant) == 0) & counts.any(0)):
            conditions = timed[counts[:, scenario].argmax()]
            first = (conditions.start_year or self.years.start) - self.years.start
            stop = (conditions.stop_year or self.years.stop) - self.years.start
            followed = (self.of(column, conditions)[:, scenario] - usual)[:, first:stop]
            values[:, scenario, : followed.shape[1]] = followed + usual[..., : followed.shape[1]]
        return values

    def sums_by(self, column: str, label: np.ndarray, n_labels: int, conditions: Conditions) -> coo_array:
        """A column's known values by the rows' label, such as a crop, as a sparse matrix.

        It is (labels x SimUs x scenarios, years), so its product with a weight for each year gives sums.
        """
        chosen, n_runs = self._rows_of(conditions), self.shape[0] * self.shape[1]
        values = self.rows[column]
        values = (values.fill_null(0) if values.null_count else values).to_numpy()[chosen]
        place = label[chosen] * n_runs + self._run[chosen], self._year[chosen]
        return coo_array((values, place), (n_labels * n_runs, self.shape[2]))

    def rows_by_scenario(self, conditions: Conditions) -> np.ndarray:
        """(scenarios,): how many rows each has under these conditions."""
        return np.bincount(self._run[self._rows_of(conditions)] % self.shape[1], minlength=self.shape[1])

    def _rows_of(self, conditions: Conditions) -> np.ndarray | slice:
        """The index of a group's rows. If they are all the rows, it is a slice, which copies nothing."""
        positions = self.groups.get(conditions, np.zeros(0, int))
        return slice(None) if len(positions) == len(self.rows) else positions

    def named(self, conditions: Conditions, climate: str | None) -> Conditions:
        """The name of the group that has this timing and climate, whether or not there is one."""
        start_year = conditions.start_year if (conditions.start_year or 0) > self.years.start else None
        stop_year = conditions.stop_year if (conditions.stop_year or np.inf) < self.years.stop else None
        has_climates = "climate" in self.rows.column_names
        return replace(
            conditions, start_year=start_year, stop_year=stop_year, climate=climate if has_climates else None
        )


def text_codes(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """A text column's distinct values, and each row's position among them. A missing value counts as ""."""
    encoded = column.cast(pa.dictionary(pa.int32(), pa.string())).combine_chunks()
    names = encoded.dictionary.to_pylist()
    if encoded.null_count:
        return [*names, ""], encoded.indices.fill_null(len(names)).to_numpy()
    return names, encoded.indices.to_numpy()


def _run_of_rows(rows: pa.Table, simu_ids: np.ndarray, scenarios: Sequence[str]) -> np.ndarray:
    """SimU x the number of scenarios + scenario, as positions; -1 if either is not listed.

    A run's rows usually follow each other, so only the first of each such stretch is looked up.
    """
    ids, (names, codes) = rows["simu_id"].to_numpy(), text_codes(rows["scenario"])
    is_first = np.ones(len(rows), bool)
    is_first[1:] = (ids[1:] != ids[:-1]) | (codes[1:] != codes[:-1])
    first = np.flatnonzero(is_first)
    simu = pd.Index(simu_ids).get_indexer(ids[first])
    scenario = pd.Index(scenarios).get_indexer(names)[codes[first]]
    run = np.where((simu >= 0) & (scenario >= 0), simu * len(scenarios) + scenario, -1)
    return run.astype(np.int32).repeat(np.diff(first, append=len(rows)))


def _groups(rows: pa.Table) -> dict[Conditions, np.ndarray]:
    labels = [name for name in RUN_LABELS if name in rows.column_names]
    if not labels or not len(rows):
        return {Conditions(): np.arange(len(rows))}
    years = pc.min_max(rows["year"]).as_py()
    frame = rows.select(labels).to_pandas(strings_to_categorical=True, use_threads=False)
    pieces: dict[Conditions, list[np.ndarray]] = {}
    for key, positions in frame.groupby(labels, observed=True).indices.items():
        label = dict(zip(labels, key if len(labels) > 1 else [key], strict=True))
        start, end = int(label.get("start_year", years["min"])), int(label.get("end_year", years["max"]))
        conditions = Conditions(
            start if start > years["min"] else None,
            end + 1 if end < years["max"] else None,
            label.get("climate"),
        )
        pieces.setdefault(conditions, []).append(positions)
    return {conditions: np.concatenate(positions) for conditions, positions in pieces.items()}
