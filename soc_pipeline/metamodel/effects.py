"""The effects of some managements against the baseline, for any timing and climate.

    effect(t) = sum over management terms and curves of change in the term x slope x curve(t)

All that does not depend on the years is worked out once, since policies and exports ask for many start years.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from soc_pipeline.metamodel.factors import (
    LATE,
    SIZE_AGE,
    WARMTH,
    EffectFactors,
    Timing,
    lever_steps,
    levers_of,
)
from soc_pipeline.metamodel.terms import Management, ManagementTerms, filled_pools

NEGLIGIBLE_PART = 0.05  # of an effect: so small a part need not have been simulated late; a judgement
MAX_STEP = 1.5  # times the largest effect of a scenario; a judgement


@dataclass(frozen=True)
class ManagementEffects:
    """Results are (SimUs, managements, years). Circumstances are (SimUs, years, circumstances)."""

    chosen: Management
    usual: Management
    scenarios: Management
    terms: ManagementTerms
    slopes: np.ndarray  # (SimUs, management terms, curves)
    turnover_yr: np.ndarray  # of the first curves; the others are the early ages
    factors: EffectFactors

    def mean(self, timing: Timing, circumstances: np.ndarray) -> np.ndarray:
        if self._has_factors(circumstances):
            return self.parts(timing, circumstances).sum(0)
        return _product(self._weights, self.curves(timing)) + 0.0  # no negative zeros

    def parts(self, timing: Timing, circumstances: np.ndarray) -> np.ndarray:
        """The mean with a first axis for its parts by N, retention and practice."""
        parts = _product(self._by_lever[0], self.curves(timing))
        if self._has_factors(circumstances):
            parts *= 1 + self.factors.coef[self.levers] @ circumstances.swapaxes(1, 2)
        return parts

    @property
    def levers(self) -> np.ndarray:
        """(3, SimUs, managements): the lever of each part."""
        return self._by_lever[1]

    @cached_property
    def distance(self) -> np.ndarray:
        """(SimUs, managements): how unlike the baseline each is, squared."""
        return self.terms.distance(self.chosen, self.usual)

    def conditions_variance(self, timing: Timing, circumstances: np.ndarray) -> np.ndarray:
        """What a late start, an early end and another climate add to the variance."""
        warmth_c = circumstances[..., WARMTH]
        if not self.factors.coef.size or not (timing.delay or timing.since_stop.any() or warmth_c.any()):
            return np.zeros(1)
        weights = self._by_lever[0]
        ages, how_far = timing.error_ages_and_shares()
        sizes = _product(weights, self.curves(ages)) * self._relative_sd[..., :WARMTH]
        variance = _product((sizes**2).sum(0), how_far)
        if timing.delay and self.factors.is_tillage.any():  # only the last part, the practice's, can fade
            change = (self.factors.late_fading(timing) ** 2 - 1) * how_far[:, LATE]
            variance += sizes[-1, ..., LATE, None] ** 2 * change[self.levers[-1]]
        if warmth_c.any():
            of_warmth = _product(weights, self.curves(timing)) * self._relative_sd[..., WARMTH, None]
            variance += (of_warmth**2).sum(0) * warmth_c[:, None] ** 2
        return variance

    def untested(self, circumstance: int) -> np.ndarray:
        """(SimUs, managements): whether it moves a lever that no run has shown in this circumstance."""
        moved = self._moved
        if self.factors.coef.size:
            moved = moved & (self.factors.from_runs[:, circumstance] == 0)[self.levers]
        return np.asarray(moved.any(0))

    def curves(self, timing: Timing) -> np.ndarray:
        """(years, curves): each pool's filling, and then 1 in each of the practice's early ages.

        Giving a practice up is the same as adopting its opposite, so that curve is subtracted.
        """
        early_ages = 1 + np.arange(self.slopes.shape[2] - len(self.turnover_yr))
        adopted, ended = (
            np.hstack([filled_pools(age, self.turnover_yr), age[:, None] == early_ages])
            for age in (timing.since_start, timing.since_stop)
        )
        return adopted - ended

    @cached_property
    def usual_values(self) -> np.ndarray:
        """(SimUs, 1, management terms): the baseline's terms."""
        return self.terms.values(self.usual)

    @cached_property
    def change(self) -> np.ndarray:
        """(SimUs, managements, management terms): the chosen terms minus the baseline's."""
        return self._change_to(self.chosen)

    def _change_to(self, management: Management) -> np.ndarray:
        change = self.terms.values(management) - self.usual_values
        change[management.scenario == self.usual.scenario] = 0  # exactly
        return change

    @cached_property
    def _weights(self) -> np.ndarray:
        """(SimUs, managements, curves): the effect's weight on each curve."""
        return self.change @ self.slopes

    @cached_property
    def _by_lever(self) -> tuple[np.ndarray, np.ndarray]:
        """The same with a first axis for the three parts, and each part's lever."""
        if self.chosen is self.usual:
            return np.zeros((3, *self._weights.shape)), levers_of(self.chosen, self.usual)
        parts = lever_steps(self.terms, self.chosen, self.usual, self.usual_values, self.change) @ self.slopes
        # Where N and retention were only ever changed together, the steps between lie far from any run, and
        # their parts can be huge and cancel. So no step may have much more effect than any scenario has.
        curve = self.curves(Timing(np.array([SIZE_AGE]), np.zeros(1, int), 0))[0]
        change = self.change if self.chosen is self.scenarios else self._change_to(self.scenarios)
        of_scenarios = change @ (self.slopes @ curve)[..., None]
        so_far = parts.cumsum(0)
        sizes = np.abs(so_far @ curve)
        most = MAX_STEP * np.maximum(np.abs(of_scenarios).max(1), sizes[-1])
        if (too_large := sizes > most).any():
            so_far[too_large] *= (np.broadcast_to(most, sizes.shape)[too_large] / sizes[too_large])[:, None]
            parts = np.diff(so_far, axis=0, prepend=0)
        return parts, levers_of(self.chosen, self.usual)

    @cached_property
    def _relative_sd(self) -> np.ndarray:
        return self.factors.relative_sd[self.levers]

    @cached_property
    def _moved(self) -> np.ndarray:
        """(3, SimUs, managements): whether a part is more than negligible."""
        size = np.abs(self._by_lever[0]).sum(3)
        return size > NEGLIGIBLE_PART * size.sum(0)

    def _has_factors(self, circumstances: np.ndarray) -> bool:
        return bool(self.factors.coef.size and (self.factors.coef.any(0) & circumstances.any((0, 1))).any())


def _product(weights: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """(..., years) from (..., curves) and (years, curves), as one matrix product rather than many."""
    return np.tensordot(weights, curves.T, 1)
