"""What the `pools` model knows of each SimU, and how its soil and climate become factors of the terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from soc_pipeline.metamodel.cube import MIN_SIMUS
from soc_pipeline.metamodel.gaps import absent, fill, mean_known
from soc_pipeline.metamodel.weather import NORMALS

# All constants in this file are judgements.
LOGGED = ("soc0_t_c_ha", "clay_pct", "awc_mm", "depth_cm")  # these also enter as logarithms
RANGE_SLACK = 0.01  # of the training range, by which a value may leave it without a flag
MISSING_SCORE = 3  # a missing value makes a site as remote as one this many standard deviations out
# Scores count up to these. Cells can be so alike that any other climate lies hundreds of deviations away.
MAX_CLIMATE_SCORE, MAX_SOIL_SCORE = 3, 15
MIN_SIMUS_FOR_OUTLIERS = 10  # among fewer, a wide gap between values is no surprise
OUTLIER_RANGES = 1.5  # how far outside the others' range an outlier lies, in multiples of that range


@dataclass(frozen=True)
class ModelSites:
    """The first axis of each field is the SimUs."""

    simu_ids: np.ndarray
    weather_cells: np.ndarray
    baseline: np.ndarray  # the position of a scenario
    values: np.ndarray  # (SimUs, covariates), as `SiteTerms` names them
    start_t_c_ha: np.ndarray  # the simulator's own starting stock, or an estimate of it
    start_variance: np.ndarray  # of that estimate; 0 for a SimU with runs
    offset_t_c_ha: np.ndarray  # what measurements add to the stock
    n_kg_ha: np.ndarray  # (SimUs, scenarios)
    run_years: np.ndarray  # (SimUs, scenarios): the years from the first to the run's last; 0 without a run
    own_response: np.ndarray  # (SimUs, management terms, pools): the departure from the region's coefficients
    own_trend: np.ndarray  # (SimUs, 1, 1 + pools)
    # The next two are empty in a model that does not use them.
    own_early: np.ndarray = field(default_factory=absent)  # (SimUs, management terms, ages)
    # (SimUs, scenarios): True where no SimU of this cropping system ran the scenario.
    unavailable: np.ndarray = field(default_factory=absent)

    def take(self, positions: np.ndarray | slice) -> "ModelSites":
        return ModelSites(*(values[positions] if len(values) else values for values in vars(self).values()))


@dataclass(frozen=True)
class SiteTerms:
    """Soil and climate, standardised over the SimUs that have runs."""

    names: tuple[str, ...]
    centre: np.ndarray
    scale: np.ndarray  # infinite for one that cannot be learnt from, and only serves to flag other sites
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, covariates: Mapping[str, np.ndarray]) -> "SiteTerms":
        names = [name for name, values in covariates.items() if not np.isnan(values).all()]
        names += [f"log({name})" for name in LOGGED if name in names]
        values = site_values(names, covariates)
        centre = mean_known(values, 0)
        scale = np.sqrt(mean_known((values - centre) ** 2, 0))
        scale[(scale <= 1e-6 * np.abs(centre)) | (len(values) < MIN_SIMUS)] = np.inf
        return cls(tuple(names), centre, scale, np.nanmin(values, 0), np.nanmax(values, 0))

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """A fitted slope is trusted for half the training range on either side."""
        margin = (self.high - self.low) / 2
        return self.low - margin, self.high + margin

    def scores(self, values: np.ndarray) -> np.ndarray:
        """(SimUs, covariates) in standard deviations from the region's mean. A missing value gets 0."""
        return fill((values.clip(*self.limits) - self.centre) / self.scale, 0)

    def remoteness(self, values: np.ndarray) -> np.ndarray:
        """(2 + mean squared score) / 3 for each SimU: 1 for a typical site, and more for an unusual one."""
        varying = np.isfinite(self.scale)
        most = np.where(np.isin(self.names, list(NORMALS)), MAX_CLIMATE_SCORE, MAX_SOIL_SCORE)
        squares = np.minimum(fill(np.abs(values - self.centre) / self.scale, MISSING_SCORE), most) ** 2
        return (2 + squares[:, varying].mean(1)) / 3 if varying.any() else np.ones(len(values))

    def outside(self, values: np.ndarray) -> np.ndarray:
        """(SimUs, covariates): whether a value is missing, or outside the range of the SimUs with runs."""
        slack = RANGE_SLACK * (self.high - self.low) + 1e-9
        return ~((values >= self.low - slack) & (values <= self.high + slack))


def without_outliers(soil: Mapping[str, np.ndarray], ran: np.ndarray) -> dict[str, np.ndarray]:
    """NaN for a SimU with runs whose value lies further from all the others' than those are from each other.

    Right or wrong, it would set a slope for the whole region on its own. Its runs speak for the SimU itself.
    """
    cleaned = {}
    for name, values in soil.items():
        scaled = np.log(np.maximum(values, 1)) if name in LOGGED else values
        ordered = np.sort(scaled[ran & ~np.isnan(values)])
        outlier = np.zeros(len(values), bool)
        if len(ordered) >= MIN_SIMUS_FOR_OUTLIERS:
            reach = OUTLIER_RANGES * (ordered[-2] - ordered[1])
            outlier = ran & (reach > 0) & ((scaled < ordered[1] - reach) | (scaled > ordered[-2] + reach))
        cleaned[name] = np.where(outlier, np.nan, values)
    return cleaned


def site_values(names: Sequence[str], covariates: Mapping[str, np.ndarray]) -> np.ndarray:
    """(SimUs, covariates) in the order of `names`, which may also ask for `log(name)`."""

    def column(name: str) -> np.ndarray:
        if name in covariates:
            return covariates[name]
        return np.log(np.maximum(covariates[name.removeprefix("log(").removesuffix(")")], 1))

    return np.stack([column(name) for name in names], 1)
