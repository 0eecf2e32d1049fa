"""The error of a total gain in soil carbon: the one definition that all results share.

Over the units of some regions r, with the gain G split by kind of practice k,

    total = (G + model + sum over k and r of G[k, r] x (S[k] x L[k, r] - 1) + tillage) x C x P

- `model` is the meta-model's error against its simulator. Its shared and weather parts are common to a
  region and correlated between regions; its own part is independent from unit to unit.
- S and L are the simulator's shared and local errors against real soil, for added carbon and for nitrogen.
- `tillage` is the simulator's error for a change in tillage, which is absolute, again shared and local.
- C is the error of a correction by measurements, and P the doubt about today's practice.

S, L, C and P are lognormal with mean 1, and the others are normal with mean 0. Only a study's own
experiments move the means of S and of tillage's shared error, by `Accounting.shift`. `draws` samples this
model for one plan. `gain_quantiles` gives its quantiles in closed form, for millions of totals at once.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

from soc_pipeline.account.settings import Accounting
from soc_pipeline.account.terms import Amount
from soc_pipeline.contracts.responses import THROUGHOUT, CarbonEstimate, Conditions, Responses
from soc_pipeline.evidence.errors import lognormal, tillage_growth

# What the error of a gain depends on, by name. All are in t C/ha, but for `tilled`, which is the share of the
# hectare whose tillage changes, times `tillage_growth`. A part that is left out is zero. The parts of several
# units add up in proportion to their areas, except `own_sd`, whose square does so with the squared areas.
GainParts = Mapping[str, Amount]
GAIN_PARTS = (
    *("gain", "added_carbon", "nitrogen", "tilled"),
    *("shared_sd", "weather_sd", "own_sd", "correction_sd", "practice_sd"),
)
# For a total over several regions, these also need `<name>_squares`: the sum of each region's total squared.
REGIONAL_PARTS = ("added_carbon", "nitrogen", "tilled", "shared_sd", "weather_sd")
SMALLEST_SCORE = 1e-3  # the median's parabola is the limit for small scores


def gain_parts(
    responses: Responses,
    years: Sequence[int],
    conditions: Conditions = THROUGHOUT,
    gain: CarbonEstimate | None = None,
) -> dict[str, np.ndarray]:
    """Each of GAIN_PARTS as (units, options, years). Give `gain` if it has been predicted already."""
    gain, by_kind = gain or responses.gain(years, conditions), responses.gain_by_kind(years, conditions)
    growth = tillage_growth(np.array(years) - (conditions.start_year or responses.first_year) + 1)
    if conditions.stop_year:
        growth = growth - tillage_growth(np.array(years) - conditions.stop_year + 1)
    simulated = {**by_kind, "tillage": responses.tillage_share[..., None] * growth}
    simulated |= dict.fromkeys(responses.measured_kinds, np.zeros(1))
    parts = {
        "gain": gain.mean,
        "added_carbon": simulated["added_carbon"],
        "nitrogen": simulated["nitrogen"],
        "tilled": simulated["tillage"],
        "shared_sd": gain.shared_sd,
        "weather_sd": gain.weather_sd,
        "own_sd": gain.own_sd,
        "correction_sd": responses.correction_relative_sd * gain.mean,
        "practice_sd": responses.room_relative_sd[..., None] * gain.mean,
    }
    return {name: np.broadcast_to(values, gain.mean.shape) for name, values in parts.items()}


def correlated(everywhere: np.ndarray, own: np.ndarray, region_correlation: float) -> np.ndarray:
    """A region's standard normal error, from numbers that all regions share and numbers of its own."""
    return np.sqrt(region_correlation) * everywhere + np.sqrt(1 - region_correlation) * own


def model_sd(parts: GainParts, region_correlation: float) -> Amount:
    """The standard deviation of a total against the simulator, with regional errors as in `correlated`."""
    together = sum(parts.get(name, 0.0) ** 2 for name in ("shared_sd", "weather_sd"))
    apart = sum(_squares(parts, name) for name in ("shared_sd", "weather_sd"))
    regional = region_correlation * together + (1 - region_correlation) * apart
    return np.sqrt(regional + parts.get("own_sd", 0.0) ** 2)


def relative_errors(accounting: Accounting) -> dict[str, tuple[float, float]]:
    """The standard deviations of S and L, for each kind of practice whose error is relative."""
    error = accounting.simulator_error
    return {
        "added_carbon": (error.added_carbon_shared_pct / 100, error.added_carbon_local_pct / 100),
        "nitrogen": (error.nitrogen_shared_pct / 100, error.nitrogen_local_pct / 100),
    }


@dataclass
class ErrorSum:
    """A sum of independent errors: a normal one, and others that are lognormal."""

    mean: Amount = 0.0
    normal_variance: Amount = 0.0
    skewed: list[tuple[Amount, Amount]] = field(default_factory=list)  # each amount and its relative SD

    def add(self, amount: Amount, relative_sd: Amount) -> None:
        if np.any(amount) and np.any(relative_sd):
            self.skewed.append((amount, relative_sd))

    def quantiles(
        self, levels: Sequence[float], model_sd: Amount, model_errors: Iterable[Amount]
    ) -> np.ndarray:
        """(levels, ...): quantiles of this sum plus the meta-model's error, whose own quantiles are given.

        The meta-model's error counts as normal, and the distance of its own quantile from the normal one is
        then added in proportion to its share of the standard deviation.
        """
        scores = [NormalDist().inv_cdf(level) for level in levels]
        parabolas = {
            size: self._parabola(size, model_sd) for size in {round(abs(each), 9) for each in scores}
        }
        found = []
        for score, model_error in zip(scores, model_errors, strict=True):
            median, slope, curve, sd = parabolas[round(abs(score), 9)]
            calibration = (model_error - score * model_sd) * model_sd / sd
            found.append(median + slope * score + curve * score**2 + calibration)
        return np.array(found)

    def _parabola(self, score: float, model_sd: Amount) -> tuple[Amount, Amount, Amount, Amount]:
        """The sum as m + a z + b z^2 of a standard normal z: m, a, b and the standard deviation.

        Each error is replaced by the parabola through its median and its quantiles at z = +-score. A parabola
        has the mean m + b, the variance V = a^2 + 2 b^2 and the third cumulant K = 6 a^2 b + 8 b^3. These add
        up, and the sum's parabola has b = sqrt(2 V) sin(arcsin(K / (2 V)^1.5) / 3). This is Barlow's rule for
        adding asymmetric errors. It is exact for one error, and the tests hold mixtures against draws.
        """
        score = max(score, SMALLEST_SCORE)
        mean = self.mean
        cumulant: Amount = 0.0
        variance = self.normal_variance + model_sd**2
        for amount, relative_sd in self.skewed:
            low, median, high = (lognormal(relative_sd, each) for each in (-score, 0, score))
            slope, curve = (high - low) / (2 * score), (high + low - 2 * median) / (2 * score**2)
            square = amount * amount
            mean = mean + amount * (median - 1 + curve)
            variance = variance + square * (slope**2 + 2 * curve**2)
            cumulant = cumulant + square * amount * (6 * slope**2 * curve + 8 * curve**3)
        scale = np.sqrt(2 * np.where(variance > 0, variance, 1))
        skew = np.clip(cumulant / (scale * scale * scale), -1, 1)
        curve = scale * np.sin(np.arcsin(skew) / 3)
        return mean - curve, np.sqrt(variance - 2 * curve**2), curve, scale / np.sqrt(2)


def soil_errors(parts: GainParts, accounting: Accounting) -> ErrorSum:
    """All errors of a total gain but the meta-model's."""
    errors, gain = ErrorSum(), parts["gain"]
    if accounting.epic_error_pct is not None:
        errors.normal_variance = (accounting.epic_error_pct / 100 * gain) ** 2
    else:
        for kind, (shared, local) in relative_errors(accounting).items():
            total = size = parts.get(kind, 0.0)
            spread: Amount = 1.0  # the regions' root sum of squares over the total
            if f"{kind}_squares" in parts:  # where regions' gains cancel, their errors do not
                size = np.copysign(np.maximum(np.abs(total), np.sqrt(_squares(parts, kind))), total)
                shared_sd, spread = (
                    shared * relative_size(total, size),
                    relative_size(np.sqrt(_squares(parts, kind)), size),
                )
            else:
                shared_sd = shared
            shift = accounting.shift(kind)
            errors.mean += shift * total
            errors.add(size * (1 + shift), np.sqrt(shared_sd**2 + (1 + shared**2) * (local * spread) ** 2))
        errors.mean += accounting.shift("tillage") * parts.get("tilled", 0.0)
        error = accounting.simulator_error
        errors.normal_variance = (error.tillage_shared_t_c_ha * parts.get("tilled", 0.0)) ** 2
        errors.normal_variance += error.tillage_local_t_c_ha**2 * _squares(parts, "tilled")
    for name in ("correction_sd", "practice_sd"):
        if np.any(parts.get(name, 0.0)):
            errors.add(gain, relative_size(parts[name], gain))
    return errors


def gain_quantiles(
    parts: GainParts, levels: Sequence[float], accounting: Accounting, model_scores: np.ndarray | None = None
) -> np.ndarray:
    """(levels, ...): quantiles of the gain in real soil, for each of the totals that `parts` describe.

    `model_scores` (levels, ...) says how many standard deviations the meta-model's calibrated quantiles lie
    above its mean. Without it, the meta-model's error is normal.
    """
    scores = [NormalDist().inv_cdf(level) for level in levels] if model_scores is None else model_scores
    sd = model_sd(parts, accounting.region_correlation)
    return parts["gain"] + soil_errors(parts, accounting).quantiles(
        levels, sd, (score * sd for score in scores)
    )


def _squares(parts: GainParts, name: str) -> Amount:
    return parts[f"{name}_squares"] if f"{name}_squares" in parts else parts.get(name, 0.0) ** 2


def relative_size(part: Amount, whole: Amount) -> np.ndarray:
    return np.abs(part / np.where(np.equal(whole, 0), 1, whole))
