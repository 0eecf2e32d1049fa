"""What fitting gives: a region's tables and notes, and each model's coefficients and scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from soc_pipeline.contracts.responses import statistic_name
from soc_pipeline.core.notes import Notes
from soc_pipeline.core.schema import Table
from soc_pipeline.regression import ClusteredErrors, Problem

TIE_T_C_HA = 1e-8  # an exact fit passes through some rows, up to rounding

Columns = Mapping[str, Any]  # some rows of a table, by column


@dataclass
class RegionFit:
    """All that fitting one region gives."""

    region: str
    tables: dict[Table, pa.Table] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes)
    figures: dict[str, float] = field(default_factory=dict)  # a few scores, for the UI
    inaccuracy: str = ""  # why the model does poorly on held-out data, if it does
    miscalibration: str = ""  # why its bands are too narrow, if they are

    def add(self, table: Table, pieces: Sequence[Columns]) -> None:
        """Join the pieces into the region's rows of a table. In a piece, a single value serves every row."""
        names = [name for name in table.names if name != "region"]
        arrays = [np.broadcast_arrays(*(np.atleast_1d(piece[name]) for name in names)) for piece in pieces]
        if not arrays:
            rows = table.arrow.empty_table()
        else:
            columns = {name: np.concatenate(parts) for name, *parts in zip(names, *arrays, strict=True)}
            rows = pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
            rows = rows.append_column("region", pa.repeat(self.region, len(rows)))
        self.tables[table] = rows


@dataclass(frozen=True)
class Fit:
    """A fitted mean and its quantiles, as rows of `coefficients` and `fit_quality`."""

    model: str
    response: str
    quantiles: Sequence[float]
    terms: Sequence[str]
    estimate: np.ndarray  # (1 + quantiles, terms): the mean first
    std_error: np.ndarray
    quality: list[dict]  # from `regress`

    @property
    def statistics(self) -> list[str]:
        return ["mean", *map(statistic_name, self.quantiles)]

    def coefficient_rows(self) -> Columns:
        return {
            "model": self.model,
            "response": self.response,
            "statistic": np.repeat(np.array(self.statistics, object), len(self.terms)),
            "term": np.tile(np.array(self.terms, object), len(self.statistics)),
            "estimate": self.estimate.ravel(),
            "std_error": self.std_error.ravel(),
        }

    def quality_rows(self) -> list[Columns]:
        label = {"model": self.model, "response": self.response}
        return [
            label | {"statistic": name} | row for name, row in zip(self.statistics, self.quality, strict=True)
        ]


def pinball_loss(residual: np.ndarray, quantile: float) -> float:
    """The mean of q x r for a residual r above 0, and of (q - 1) x r for one below."""
    return float((quantile - 0.5) * residual.mean() + 0.5 * np.abs(residual).mean())


def regress(
    problem: Problem,
    y: np.ndarray,
    mean: np.ndarray,
    quantiles: Sequence[float],
    simu_of_run: np.ndarray,
    variance: float,
) -> tuple[np.ndarray, np.ndarray, list[dict]]:
    """The coefficients, their standard errors and the scores: of the given `mean`, and then of each quantile.

    The problem's weights are 1 or 0, and R² is the share that the mean explains of this `variance`.
    """
    errors, y, n_unused = ClusteredErrors(problem, simu_of_run), problem.response(y), len(problem.unused)
    fits = chain([(mean, y - problem.design.dot(mean))], problem.fits(y, quantiles))
    n_rows, estimates, std_errors, scores = len(y) - n_unused, [], [], []
    for (coef, residual), quantile in zip(fits, (None, *quantiles), strict=True):
        residual[problem.unused] = 0
        estimates.append(coef)
        std_errors.append(errors.of_residuals(residual, quantile))
        # A row on the plane counts as half below it.
        halves = (
            np.count_nonzero(residual < -TIE_T_C_HA) + np.count_nonzero(residual <= TIE_T_C_HA) - n_unused
        )
        score = {"n_rows": n_rows, "share_below": halves / 2 / n_rows, "r2": np.nan, "pinball_loss": np.nan}
        if quantile is not None:
            score["pinball_loss"] = pinball_loss(residual, quantile) * len(y) / n_rows
        elif variance > 0:
            score["r2"] = 1 - residual @ residual / n_rows / variance
        scores.append(score)
    return np.array(estimates), np.array(std_errors), scores
