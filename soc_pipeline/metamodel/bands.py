"""How far the simulator may lie from a prediction, learnt from held-out residuals.

The variance is a sum of five parts. Three are learnt:

- *noise* from year to year;
- what is *unknown* of a SimU in the years that its runs do not cover, and the error of a mapped start;
- *drift* past the last simulated year.

Each of those is a non-negative mix of four `SIZES` of error: one of the first year alone (*onset*), one that
is there at once (*quick*), one that builds up (*gradual*), and one in proportion to the *effect*. The other
two parts are given: the variance of unknown weather, and that of a late start, an early end or another
climate.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

SIZES = ("onset", "quick", "gradual", "effect")
PARTS = ("noise", "unknown", "drift")
NOISE, UNKNOWN, DRIFT = range(len(PARTS))
DRIFT_POWER = 1.5  # drift's variance grows with this power of the years past the runs; a judgement
# In EPIC's timed and warm runs, about three quarters of the squared error were common to a region.
CONDITIONS_SHARED = 0.75
SHAPE_LEVELS = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)

# What a prediction's variance depends on, as arrays that broadcast to its shape. The names are the SIZES,
# and:
#   unknown, drift              the multipliers of those two parts
#   start_variance              of a starting stock that was read off a map
#   quick_ramp, gradual_ramp    the curves, from 0 to 1, along which that error fades
#   unmapped_variance           of a starting stock where the map has no value
#   unseen_weather              the variance that typical weather omits
#   conditions                  the variance that timing, climate and an interpolated baseline add
Spread = Mapping[str, np.ndarray]


def normal_scores(levels: Sequence[float]) -> np.ndarray:
    return np.array([NormalDist().inv_cdf(level) for level in levels])


@dataclass(frozen=True)
class Bands:
    """The learnt errors of one response."""

    weights: np.ndarray  # (PARTS, SIZES)
    shared: np.ndarray  # (PARTS,): the share of each variance that all SimUs have in common
    persistence: float  # the correlation of the noise from one year to the next
    start_decay: np.ndarray  # the shares of an error in the mapped start that fade quickly, and gradually
    shape: np.ndarray  # standardised errors at SHAPE_LEVELS

    @classmethod
    def none(cls) -> "Bands":
        weights = np.zeros((len(PARTS), len(SIZES)))
        return cls(weights, np.zeros(len(PARTS)), 0.0, np.zeros(2), normal_scores(SHAPE_LEVELS))

    def variances(self, spread: Spread) -> list[np.ndarray]:
        """The variance of each of PARTS."""
        onset, quick, gradual, effect = (spread[size] for size in SIZES)
        noise, unknown, drift = (
            a * onset + b * quick + c * gradual + d * effect for a, b, c, d in self.weights
        )
        return [noise, unknown * spread["unknown"] + self.start_variance(spread), drift * spread["drift"]]

    def start_variance(self, spread: Spread) -> np.ndarray:
        """What is left in each year of the error in the starting stock."""
        left = 1 - self.start_decay[0] * spread["quick_ramp"] - self.start_decay[1] * spread["gradual_ramp"]
        return spread["start_variance"] * left**2 + spread["unmapped_variance"]

    def sd(self, spread: Spread) -> np.ndarray:
        return np.sqrt(sum(self.variances(spread)) + spread["unseen_weather"] + spread["conditions"])

    def multiples(self, levels: Sequence[float]) -> np.ndarray:
        """How many standard deviations each quantile lies above the mean. They rise with the level.

        They are interpolated in the normal scores, and continue with the mean slope past SHAPE_LEVELS.
        """
        if not all(0 < level < 1 for level in levels):
            raise ValueError(f"Quantiles must lie strictly between 0 and 1, not {list(levels)}.")
        scores, known = normal_scores(levels), normal_scores(SHAPE_LEVELS)
        beyond = scores - np.clip(scores, known[0], known[-1])
        return np.interp(scores, known, self.shape) + beyond * np.ptp(self.shape) / np.ptp(known)


@dataclass(frozen=True)
class Prediction:
    """Soil carbon in t C/ha, as (SimUs, managements, years), with its error against the simulator."""

    mean: np.ndarray
    levels: tuple[float, ...]
    bands: Bands
    lowest: float  # no quantile lies below it
    find_spread: Callable[[], Spread]  # called only if more than the mean is wanted

    @cached_property
    def quantiles(self) -> np.ndarray:
        """With a first axis more, for the levels."""
        multiples = self.bands.multiples(self.levels)[:, None, None, None]
        return np.maximum(self.mean + multiples * self.sd, self.lowest)

    @cached_property
    def spread(self) -> Spread:
        return self.find_spread()

    @cached_property
    def sd(self) -> np.ndarray:
        return np.sqrt(sum(self._variances) + self.spread["unseen_weather"] + self.spread["conditions"])

    @cached_property
    def shared_sd(self) -> np.ndarray:
        """The model's error that the region's SimUs have in common."""
        learnt = sum(self.bands.shared[part] * self._variances[part] for part in (UNKNOWN, DRIFT))
        return np.sqrt(learnt + CONDITIONS_SHARED * self.spread["conditions"])

    @cached_property
    def weather_sd(self) -> np.ndarray:
        """The part of the weather's effect that the mean lacks, which is also common to the region."""
        return np.sqrt(self.bands.shared[NOISE] * self._variances[NOISE] + self.spread["unseen_weather"])

    @cached_property
    def own_sd(self) -> np.ndarray:
        """The error that is independent from SimU to SimU."""
        learnt = sum(
            (1 - shared) * part for shared, part in zip(self.bands.shared, self._variances, strict=True)
        )
        return np.sqrt(learnt + (1 - CONDITIONS_SHARED) * self.spread["conditions"])

    @cached_property
    def _variances(self) -> list[np.ndarray]:
        return self.bands.variances(self.spread)


@dataclass(frozen=True)
class Outside:
    """What lies outside the runs that the model learnt from. Each is (SimUs, managements, years)."""

    management: np.ndarray
    soil: np.ndarray
    weather: np.ndarray
    time: np.ndarray

    @property
    def any(self) -> np.ndarray:
        return self.management | self.soil | self.weather | self.time
