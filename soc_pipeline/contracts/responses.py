"""How one region's land responds to each option: all that policies, outlooks and exports know of it.

A *unit* is a row of `simus`, and an *option* is a scenario. Arrays are shaped (units, options) or
(units, options, years), in the order of `Responses.simu_ids` and `Responses.scenarios`. Whoever makes the
responses, a meta-model or a soil model, provides the attributes and methods of `Responses`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, Protocol

import numpy as np

BAND_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)  # the quantiles that every table of bands has
BAND_CAVEAT = (
    "Bands hold the meta-model's error against its simulator, not the simulator's against real soil."
)

# Simulators err differently for each kind of practice. Straw, manure and cover crops all add carbon.
PracticeKind = Literal["added_carbon", "nitrogen", "tillage"]
Material = Literal["straw", "manure", "compost"]  # organic matter that would otherwise have had another fate
MATERIALS: tuple[Material, ...] = ("straw", "manure", "compost")

TODAYS_CLIMATE = "today's climate"  # the name of the climate of a study that gives no future

# The flows that every maker gives, per hectare and year.
MINERAL_N = "mineral_n_kg_ha"
ORGANIC_N = "organic_n_kg_ha"
GRAIN = "grain_t_dm_ha"
STRAW_REMOVED = "straw_removed_t_dm_ha"
STRAW_RETAINED = "straw_retained_t_dm_ha"
AMENDMENT_C = "amendment_c_t_c_ha"  # brought to the field as manure or compost
ERODED_C = "eroded_c_t_c_ha"
CROP_FLOWS = (GRAIN, STRAW_REMOVED, STRAW_RETAINED)
# Flows that a maker may add. The first two are parts of AMENDMENT_C, and the rest of that is manure.
COMPOST_C = "compost_c_t_c_ha"
IMPORTED_STRAW_C = "imported_straw_c_t_c_ha"
PRACTICE_COST = "practice_cost_eur_ha"
PRACTICE_EMISSIONS = "practice_emissions_t_co2e_ha"


@dataclass(frozen=True)
class Conditions:
    """When an option is followed, and under which climate. The unit follows its baseline in other years."""

    start_year: int | None = None  # the option's first year; by default, the first simulated year
    stop_year: int | None = None  # the first year back under the baseline; by default, never
    climate: str | None = None  # one of `Responses.climates`; by default, the mean over them


THROUGHOUT = Conditions()


@dataclass(frozen=True)
class Flows:
    """Yearly means per hectare over a period. They are amounts, not differences from the baseline.

    Organic N, amendment carbon and eroded carbon are 0 where the simulator does not report them. The
    others are NaN where they are unknown.
    """

    # (units, options) for each flow named above. A maker may add others, such as a practice's own emissions.
    amounts: Mapping[str, np.ndarray]
    crops: tuple[str, ...]  # "" stands for an unknown crop
    by_crop: Mapping[str, np.ndarray]  # (crops, units, options) for each of CROP_FLOWS; sums to its amount


@dataclass(frozen=True)
class Extrapolation:
    """Where a response rests on more than the simulator's runs. Both are (units, options, years)."""

    management: np.ndarray  # the option is no mixture of those that were simulated
    any: np.ndarray  # the same is true of the management, soil, climate, timing or length of the practice


class CarbonEstimate(Protocol):
    """Soil carbon in t C/ha, as (units, options, years), with its error against the simulator.

    The squares of `shared_sd`, `weather_sd` and `own_sd` add up to the square of `sd`. They are worked
    out only when they are read, so asking for the mean alone is cheap.
    """

    @property
    def mean(self) -> np.ndarray: ...

    @property
    def quantiles(self) -> np.ndarray:
        """With a first axis more, for the levels that were asked for."""

    @property
    def sd(self) -> np.ndarray: ...

    @property
    def shared_sd(self) -> np.ndarray:
        """The model's error that all units of the region have in common."""

    @property
    def weather_sd(self) -> np.ndarray:
        """The effect of weather that the mean lacks, which is also common to the region."""

    @property
    def own_sd(self) -> np.ndarray:
        """The error that is independent from unit to unit."""


class Responses(Protocol):
    """One region's responses. Years are calendar years, and a stock is that at the end of its year."""

    region: str
    simulator: str  # what users call the source of the runs, such as "EPIC"
    simu_ids: np.ndarray  # (units,), ascending: every unit of the region
    scenarios: tuple[str, ...]  # the options, baselines included
    practices: tuple[str, ...]  # each option's categorical practice; "" if it has none
    baseline: np.ndarray  # (units,): the position of each unit's baseline among the options
    n_rate_kg_ha: np.ndarray  # (units, options): the mean N rate of the whole run, mineral and organic
    first_year: int
    last_simulated_year: int
    climates: tuple[str, ...]  # at least one, each under the name that results should give it
    # (units, options): False if a unit has no room for it, or no run shows it. A baseline is always there.
    available: np.ndarray
    treated_share: np.ndarray  # (units, options): the share of the unit on which the option has room
    # (units, options): the signed share of the unit whose tillage changes; no-till is 1, and reduced is 0.5.
    tillage_share: np.ndarray
    room_relative_sd: np.ndarray  # (units, options): the doubt about today's practice, as a share of the gain
    # What is left of the simulator's error once measurements have corrected its gains, as a share of them.
    # For the kinds of practice that were measured, it replaces the simulator's usual error.
    correction_relative_sd: float
    measured_kinds: tuple[PracticeKind, ...]

    def subset(self, units: np.ndarray | slice) -> "Responses":
        """The responses of the units at these positions, to work through a large region in pieces."""

    def gain(
        self, years: Sequence[int], conditions: Conditions = THROUGHOUT, quantiles: Sequence[float] = ()
    ) -> CarbonEstimate:
        """Each option's stock minus the baseline's. It is 0 before the option starts."""

    def stock(
        self, years: Sequence[int], conditions: Conditions = THROUGHOUT, quantiles: Sequence[float] = ()
    ) -> CarbonEstimate:
        """The stock under each option. The year before `first_year` gives the starting stock."""

    def gain_by_kind(
        self, years: Sequence[int], conditions: Conditions = THROUGHOUT
    ) -> Mapping[PracticeKind, np.ndarray]:
        """The mean gain as a sum of one signed part for each kind of practice."""

    def gain_by_material(
        self, years: Sequence[int], conditions: Conditions = THROUGHOUT
    ) -> Mapping[Material, np.ndarray]:
        """The parts of the gain by added carbon that each material causes. An absent one is left out."""

    def simulated_gain(self, years: Sequence[int], conditions: Conditions = THROUGHOUT) -> np.ndarray:
        """The gain in the simulator's own runs under these very conditions; NaN where it made none.

        It is multiplied by any factor from measurements, as `gain` is, so that the two can be compared.
        """

    def flows(self, first_year: int, last_year: int, conditions: Conditions = THROUGHOUT) -> Flows:
        """Means over these years, both included. Years outside the option's count at the baseline's flows."""

    def extrapolation(self, years: Sequence[int], conditions: Conditions = THROUGHOUT) -> Extrapolation: ...


def against_baseline(amounts: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """(units, options, ...) less each unit's amount under its baseline, which gets 0 even if unknown."""
    units = np.arange(len(baseline))
    change = amounts - amounts[units, baseline][:, None]
    change[units, baseline] = 0
    return change


def statistic_name(quantile: float) -> str:
    """`q05` for 0.05, and `q97.5` for 0.975."""
    whole, _, decimals = f"{Decimal(str(round(quantile, 12))) * 100:f}".partition(".")
    return f"q{whole:0>2}.{decimals}".rstrip("0").rstrip(".")


@dataclass(frozen=True)
class PathError:
    """One independent source of error in `CarbonPaths`."""

    name: str
    sd: np.ndarray  # (years, units), in t C/ha
    shared: float  # the share of its variance that the region's units have in common
    factor: np.ndarray  # (years, n): turns n independent normal numbers into its correlated years


@dataclass(frozen=True)
class CarbonPaths:
    """What an outlook needs to draw random paths of the stock, or of the gain, under one management."""

    region: str
    climate: str  # "" if the study does not name it
    simu_ids: np.ndarray
    years: range  # the first is the year before the first simulated one, and gives the start
    last_simulated_year: int  # of the baselines' runs
    mean: np.ndarray  # (years, units), in t C/ha
    lowest: float  # 0 for a stock, and minus infinity for a gain
    find_extrapolated: Callable[[], np.ndarray]  # (years, units); slow, and seldom wanted
    errors: Sequence[PathError]
    # A standard normal score becomes an error of so many standard deviations; both are ascending.
    error_shape: tuple[np.ndarray, np.ndarray]
    random_weather_from: int  # from this year on, each year gets the weather of one of `weather_years`
    weather_years: np.ndarray
    # (years since, weather cells, `weather_years`): what one year with that weather adds to the mean.
    weather_impulse: np.ndarray
    weather_cell: np.ndarray  # (units,): positions on that second axis
