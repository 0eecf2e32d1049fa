"""Effects of a trial's treatments, given the covariates of a field."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from soc_pipeline.core.errors import InputError, some
from soc_pipeline.trials import value
from soc_pipeline.trials.averages import (
    arm_averages,
    average_effects,
    each_block_left_out,
    moderation,
    straight_band,
)
from soc_pipeline.trials.covariates import encode, outside, owners
from soc_pipeline.trials.design import Plots, as_plots
from soc_pipeline.trials.learners import Learner, choose

BATCH_ROWS = 20_000  # fields whose features are in memory at once


@dataclass(frozen=True, eq=False)
class Effects:
    """A fitted trial. Effects are differences from the control, in the outcome's unit."""

    plots: Plots = field(repr=False)
    learner: Learner = field(repr=False)
    model: Any = field(repr=False)
    seed: int

    def predict(self, fields: pd.DataFrame, doses: Sequence[float] | None = None) -> pd.DataFrame:
        """A column for each arm but the control, or for each of `doses` within those tried."""
        effect = value.against_control(self._outcomes(encode(self.plots.covariates, fields)))
        if doses is None:
            return pd.DataFrame(effect[:, 1:], fields.index, list(self.plots.arms[1:]))
        if self.plots.doses is None:
            raise InputError("Effects at other doses need a fit with dose=True.")
        tried = np.array(self.plots.arms, float)
        if beyond := [dose for dose in doses if not tried.min() <= dose <= tried.max()]:
            raise InputError(
                f"Dose {some(beyond)} is outside those tried, {tried.min():g} to {tried.max():g}."
            )
        order = np.argsort(tried)
        mix = [np.interp(doses, tried[order], one[order]) for one in np.eye(len(tried))]
        return pd.DataFrame(effect @ mix, fields.index, list(doses))

    def outside(self, fields: pd.DataFrame) -> pd.DataFrame:
        """For each field and covariate, whether it is missing or beyond what the trial saw."""
        return outside(self.plots.covariates, fields)

    def evaluate(self, top_share: float | None = None) -> value.Value:
        """The held-out value of giving each plot its best arm, perhaps only on the best share of the area."""
        check_share(top_share)
        return self._held_out.value(top_share)

    def shrunk(self, effect: np.ndarray, area: np.ndarray) -> np.ndarray:
        """(fields, arms) predicted effects, drawn towards each arm's mean over the fields' area.

        The fields that look best owe part of their lead to the trial's noise, so their predicted total
        flatters a plan. Each field keeps only `HeldOut.credit` of its distance from the mean. The total of
        a blanket policy does not change. Fields whose effects are NaN stay so.
        """
        known = ~np.isnan(effect).any(axis=1)
        if not self.plots.covariates or not area[known].any():
            return effect
        mean = np.average(effect[known], axis=0, weights=area[known])
        credit = np.array([self._held_out.credit(arm) for arm in range(effect.shape[1])])
        return mean + credit * (effect - mean)

    def gain_interval(
        self, effect: np.ndarray, arm: np.ndarray, area: np.ndarray, averages: pd.DataFrame | None = None
    ) -> tuple[float, float]:
        """The 95 % interval of a plan's mean gain over the area of some fields.

        Each arm gains its average effect in the trial on its share of the area, plus what choosing such
        fields gained on plots that were held out (`HeldOut.selection_gain`). These two margins add in
        squares, and those of different arms add up. The interval is stretched, if need be, to hold the
        mean of the `shrunk` effects. It is NaN if the trial is too small to compare its arms.

        Args:
            effect: (fields, arms) predicted effects, the control first.
            arm: (fields,) the position of each field's arm among them.
            area: (fields,) areas.
            averages: The result of `average`, if it is at hand.
        """
        standing = value.standardised(effect, self._on_plots, self.plots.area)
        averages = arm_averages(self.plots, self._averages if averages is None else averages)
        shrunk = self.shrunk(effect, area)
        predicted = estimate = margin = 0.0
        for code in np.unique(arm[(arm > 0) & (area > 0)]):
            treated, average = arm == code, averages.iloc[code - 1]
            share = area[treated].sum() / area.sum()
            mean_standing = np.average(standing[treated, code], weights=area[treated])
            selection, selection_margin = self._held_out.selection_gain(code, share, mean_standing)
            predicted += share * np.average(shrunk[treated, code], weights=area[treated])
            estimate += share * average.estimate + selection
            margin += np.hypot(share * (average.high - average.estimate), selection_margin)
        low, high = np.minimum(estimate - margin, predicted), np.maximum(estimate + margin, predicted)
        return float(low), float(high)

    def permutation_test(self, permutations: int = 199) -> value.PermutationTest:
        """Repeat the whole analysis under other assignments: all of them, if they are that few."""
        return value.permutation_test(self.plots, self.learner, self._features, permutations, self.seed)

    def paper_return(self, top_share: float | None = None) -> float:
        """The paper's in-sample "return". It also credits untreated plots, so it is not a gain."""
        check_share(top_share)
        return value.paper_return(self._on_plots, self.plots.area, top_share)

    def average(self) -> pd.DataFrame:
        """Each arm's difference in means and covariate-adjusted effect; with doses, also the slope."""
        return self._averages.copy()

    def moderation(self) -> pd.DataFrame:
        """The change in each effect per unit of a covariate, or from its first category to another."""
        return moderation(self.plots)

    def each_block_left_out(self) -> pd.DataFrame:
        """`average` and `moderation` without each block in turn."""
        return each_block_left_out(self.plots)

    def curve(self, covariate: str, points: int = 25) -> pd.DataFrame:
        """Each arm's outcome and effect along a numeric covariate, averaged over the plots' other covariates.

        The pointwise 95 % interval spans a jackknife of the learner and the interval of a straight line:
        the first alone would not allow for the learner's shrinkage.
        """
        plots = self.plots
        numeric = {c.name: j for j, c in enumerate(plots.covariates) if not c.levels}
        if covariate not in numeric:
            raise InputError(f"'{covariate}' is not among the numeric covariates: {some(numeric) or 'none'}.")
        column = int(np.searchsorted(owners(plots.covariates), numeric[covariate]))
        grid = np.linspace(plots.x[:, column].min(), plots.x[:, column].max(), points)
        x = np.tile(plots.x, (points, 1))
        x[:, column] = np.repeat(grid, len(plots))
        features = self.learner.expand(x)
        change, *refits = (
            np.average(self.learner.predict(model, features).reshape(points, len(plots), -1), 1, plots.area)
            for model in (self.model, *self._held_out.models)
        )
        effect = value.against_control(change)
        spread = ((np.array([value.against_control(refit) for refit in refits]) - effect) ** 2).mean(axis=0)
        margin = stdtrit(len(refits) - 1, 1 - value.TAIL) * np.sqrt((len(refits) - 1) * spread)
        low, high = effect - margin, effect + margin
        if (band := straight_band(plots, column, grid)) is not None:
            low[:, 1:], high[:, 1:] = np.minimum(low[:, 1:], band[0]), np.maximum(high[:, 1:], band[1])
        start = (
            grid[:, None] if covariate == plots.baseline_name else np.average(plots.baseline, 0, plots.area)
        )
        found = {"outcome": start + change, "effect": effect, "low": low, "high": high}
        index = pd.MultiIndex.from_product([plots.arms, grid], names=["arm", "value"])
        return pd.DataFrame({name: values.T.ravel() for name, values in found.items()}, index).reset_index()

    def _outcomes(self, x: np.ndarray) -> np.ndarray:
        batches = (
            self.learner.expand(x[start : start + BATCH_ROWS]) for start in range(0, len(x), BATCH_ROWS)
        )
        return np.vstack(
            [np.empty((0, len(self.plots.arms))), *(self.learner.predict(self.model, b) for b in batches)]
        )

    @cached_property
    def _averages(self) -> pd.DataFrame:
        return average_effects(self.plots)

    @cached_property
    def _features(self) -> np.ndarray:
        return self.learner.expand(self.plots.x)

    @cached_property
    def _on_plots(self) -> np.ndarray:
        """(plots, arms) effects predicted for the trial's own plots."""
        return value.against_control(self.learner.predict(self.model, self._features))

    @cached_property
    def _held_out(self) -> value.HeldOut:
        return value.hold_out(self.plots, self.learner, self._features, self.seed)


def fit_effects(
    trial: pd.DataFrame,
    outcome: str,
    arm: str,
    control: Hashable,
    covariates: Sequence[str] | None = None,
    baseline: str | None = None,
    plot: str | None = None,
    block: str | None = None,
    learner: Any = "stack",
    *,
    area: str | None = None,
    dose: bool = False,
    spline_knots: int = 0,
    seed: int = 0,
) -> Effects:
    """Learn how the effect of each arm depends on the covariates.

    Args:
        trial: A row per plot or, with `plot`, per core.
        outcome: Column measured after treatment. Plots that lack it are left out with a warning.
        arm: Column of treatments, of which `control` is one.
        covariates: Columns measured before treatment; by default the baseline. Text is categorical.
        baseline: The outcome as measured before treatment. Learners model the change from it.
        plot: Column that names what was randomised. Its rows are averaged first.
        block: Column of pairs, blocks or sites. They are held out whole, and arms are permuted within them.
            Without `plot`, the rows of one arm in one block may be cores, so they are permuted together.
        learner: "stack", "ols", "forest" or a scikit-learn regressor. That is given an array of the
            covariates in order, with a category as an indicator for each level after its first.
        area: Column of plot areas, which weight averages and values.
        dose: Whether the arms are amounts of one treatment.
        spline_knots: With "ols", knots of a cubic spline in each numeric covariate.
        seed: Seed of the folds, the permutations and a regressor that has none.

    Raises:
        InputError: A ValueError that names what is wrong with the trial.
    """
    if covariates is None:
        covariates = [] if baseline is None else [baseline]
    plots, notes = as_plots(
        trial,
        outcome=outcome,
        arm=arm,
        control=control,
        covariates=[covariates] if isinstance(covariates, str) else list(covariates),
        baseline=baseline,
        plot=plot,
        block=block,
        area=area,
        dose=dose,
    )
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return fit_plots(plots, learner, spline_knots, seed)


def fit_plots(plots: Plots, learner: Any = "stack", spline_knots: int = 0, seed: int = 0) -> Effects:
    chosen = choose(learner, plots, spline_knots, seed)
    return Effects(plots, chosen, chosen.fit(chosen.expand(plots.x), plots.arm, plots.change), seed)


def check_share(top_share: float | None) -> None:
    if top_share is not None and not 0 < top_share <= 1:
        raise InputError(f"top_share is {top_share}; it must be a fraction above 0 and at most 1.")
