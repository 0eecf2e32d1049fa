"""Responses by direct simulation, for any years, start and climate. No meta-model stands in between."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from soc_pipeline.contracts import responses as contract
from soc_pipeline.contracts.responses import (
    THROUGHOUT,
    Conditions,
    Extrapolation,
    Flows,
    Material,
    PracticeKind,
)
from soc_pipeline.core.errors import StepError, some
from soc_pipeline.simulation.combinations import positions_without
from soc_pipeline.simulation.practices import (
    BUILT_IN,
    GROWN_IN_THE_FIELD,
    REDUCED_AS_SHARE_OF_NO_TILL,
    TILLAGE,
)
from soc_pipeline.simulation.region import RegionLand, RegionScenarios
from soc_pipeline.soil_models import SoilWeather
from soc_pipeline.sources.weather.climates import climate_names

# The account knows the other fates of three materials. Any further one is taken as manure, which gains least.
FATE_OF_MATERIAL: dict[str, Material] = {"compost": "compost", "straw": "straw", "sawdust": "straw"}
KEPT_BYTES = 200_000_000  # of simulated stocks, to answer further questions about the same conditions


class SimulatedCarbon:
    """A `CarbonEstimate` that is the simulator's own figure, and so has no error against it."""

    def __init__(self, mean: np.ndarray, n_levels: int) -> None:
        self.mean = mean
        self.quantiles = np.broadcast_to(mean, (n_levels, *mean.shape))
        self.sd = self.shared_sd = self.weather_sd = self.own_sd = np.zeros(mean.shape)


@dataclass(frozen=True)
class RegionBasis:
    """What the responses of all of a region's units have in common."""

    scenarios: RegionScenarios
    runs: Mapping[str, Any]  # any of the region's rows of `scenarios`
    practices: Sequence[Mapping[str, Any]]  # its rows of `practices`
    warming: pd.DataFrame | None


class SimulatedResponses:
    """`contracts.responses.Responses` from the built-in soil models. Every unit's baseline is today's."""

    correction_relative_sd = 0.0
    measured_kinds: tuple[PracticeKind, ...] = ()

    def __init__(self, land: RegionLand, basis: RegionBasis) -> None:
        self._land, self._basis, self._scenarios = land, basis, basis.scenarios
        self._stocks: dict[tuple[int, int | None], np.ndarray] = {}
        self._weather: SoilWeather | None = None  # under every climate, to the end of `_years`
        self.region: str = basis.runs["region"]
        self.simulator: str = basis.runs["simulator"]
        self.simu_ids = land.simu_ids
        self.scenarios = self._scenarios.names
        self.practices: tuple[str, ...] = ("", *self.scenarios[1:])
        self.baseline: np.ndarray = np.zeros(len(land.simu_ids), int)
        self.first_year: int = basis.runs["first_year"]
        self.last_simulated_year: int = basis.runs["last_year"]
        self._years = range(self.first_year, self.last_simulated_year + 1)  # it grows with what is asked
        self.climates: tuple[str, ...] = tuple(climate_names(land.monthly, basis.warming)) or (
            contract.TODAYS_CLIMATE,
        )
        self.n_rate_kg_ha = self._each_unit(self._scenarios.management.n_applied_kg_ha)
        self.available, self.treated_share = self._available(), self._treated_share()
        self.tillage_share, self.room_relative_sd = self._tillage_share(), self._room_relative_sd()

    def subset(self, units: np.ndarray | slice) -> "SimulatedResponses":
        if np.array_equal(self.simu_ids[units], self.simu_ids):
            return self
        return SimulatedResponses(self._land.subset(units), self._basis)

    def _available(self) -> np.ndarray:
        """A scenario is no option if one of its practices has no room."""
        shares = self._scenarios.management.stacked("adopted_share")
        return self._each_unit(np.array([all(adopted.values()) for adopted in shares]))

    def _treated_share(self) -> np.ndarray:
        """The share of the unit that takes any of the scenario's practices, if they fall independently."""
        shares = self._scenarios.management.stacked("adopted_share")
        return self._each_unit(
            np.array([1 - math.prod(1 - x for x in each.values()) for each in shares], float)
        )

    def _tillage_share(self) -> np.ndarray:
        management = self._scenarios.management
        no_till, reduced = management.stacked("no_till_share"), management.stacked("reduced_till_share")
        spared = no_till + REDUCED_AS_SHARE_OF_NO_TILL * reduced
        return self._each_unit(
            (spared - spared[0]) * (management.crops.needs_no_plough @ management.land_share)
        )

    def _room_relative_sd(self) -> np.ndarray:
        """sqrt(sum of (g s)^2) / sum of |g|, over a scenario's practices, whose doubts are independent.

        g is a practice's gain on the land that it takes, and s its `room_sd_pct`.
        """
        shares, rows = self._scenarios.management.stacked("adopted_share"), self._basis.practices
        parts = np.abs(
            [[each.get(row["practice"], 0) * row["gain_t_c_ha"] for each in shares] for row in rows]
        )
        sd = np.linalg.norm(parts * [[row["room_sd_pct"] / 100] for row in rows], axis=0)
        return self._each_unit(np.divide(sd, parts.sum(axis=0), out=np.zeros(sd.shape), where=sd > 0))

    def stock(
        self, years: Sequence[int], conditions: Conditions = THROUGHOUT, quantiles: Sequence[float] = ()
    ) -> SimulatedCarbon:
        positions = np.asarray(years, int) - self.first_year + 1
        if positions.min() < 0:
            raise StepError(
                f"the simulation begins in {self.first_year}, so it has no stock for {min(years)}."
            )
        stocks = self._simulated(conditions, int(max(years)))
        if conditions.climate is None:
            return SimulatedCarbon(stocks[..., positions].mean(axis=0), len(quantiles))
        if conditions.climate not in self.climates:
            raise StepError(f"there is no climate '{conditions.climate}'. Choose from {some(self.climates)}.")
        return SimulatedCarbon(
            stocks[self.climates.index(conditions.climate)][..., positions], len(quantiles)
        )

    def gain(
        self, years: Sequence[int], conditions: Conditions = THROUGHOUT, quantiles: Sequence[float] = ()
    ) -> SimulatedCarbon:
        stock = self.stock(years, conditions).mean
        return SimulatedCarbon(stock - stock[:, :1], len(quantiles))

    def simulated_gain(self, years: Sequence[int], conditions: Conditions = THROUGHOUT) -> np.ndarray:
        return self.gain(years, conditions).mean

    def gain_by_kind(
        self, years: Sequence[int], conditions: Conditions = THROUGHOUT
    ) -> Mapping[PracticeKind, np.ndarray]:
        gain = self.gain(years, conditions).mean
        tillage = self._due_to([name for name, entry in BUILT_IN.items() if entry.group == TILLAGE], gain)
        return {"added_carbon": gain - tillage, "nitrogen": np.zeros(gain.shape), "tillage": tillage}

    def gain_by_material(
        self, years: Sequence[int], conditions: Conditions = THROUGHOUT
    ) -> Mapping[Material, np.ndarray]:
        gain = self.gain(years, conditions).mean
        practices: dict[Material, list[str]] = {"straw": ["straw"]}
        for practice in self._scenarios.practices:
            if practice.carbon_t_c_ha_yr and practice.material != GROWN_IN_THE_FIELD:
                practices.setdefault(FATE_OF_MATERIAL.get(practice.material, "manure"), []).append(
                    practice.name
                )
        return {material: self._due_to(names, gain) for material, names in practices.items()}

    def flows(self, first_year: int, last_year: int, conditions: Conditions = THROUGHOUT) -> Flows:
        management = self._scenarios.management
        followed = self._followed(conditions, np.arange(first_year, last_year + 1)).mean()
        nothing = np.zeros(len(self.scenarios))

        def mean(values: np.ndarray) -> np.ndarray:
            return self._each_unit(values[..., :1] + followed * (values - values[..., :1]))

        def brought_t_c_ha(*fates: Material) -> np.ndarray:
            amendments = management.amendments_t_c_ha.items()
            return sum(
                (t for name, t in amendments if FATE_OF_MATERIAL.get(name, "manure") in fates), nothing
            )

        by_crop = {
            contract.GRAIN: management.harvest_t_dm_ha,
            contract.STRAW_REMOVED: management.straw_removed_t_dm_ha,
            contract.STRAW_RETAINED: management.straw_retained_t_dm_ha,
        }
        amounts = {
            **{name: values.sum(axis=0) for name, values in by_crop.items()},
            contract.MINERAL_N: management.stacked("n_kg_ha"),
            contract.ORGANIC_N: sum(management.organic_n_kg_ha.values(), nothing),
            contract.AMENDMENT_C: brought_t_c_ha(*contract.MATERIALS),
            contract.COMPOST_C: brought_t_c_ha("compost"),
            contract.IMPORTED_STRAW_C: brought_t_c_ha("straw"),
            contract.ERODED_C: nothing,
            contract.PRACTICE_EMISSIONS: management.stacked("emissions_t_co2e_ha"),
        }
        return Flows(
            amounts={name: mean(values) for name, values in amounts.items()},
            crops=management.crops.names,
            by_crop={name: mean(values) for name, values in by_crop.items()},
        )

    def extrapolation(self, years: Sequence[int], conditions: Conditions = THROUGHOUT) -> Extrapolation:
        nowhere = np.zeros((len(self.simu_ids), len(self.scenarios), len(years)), bool)
        return Extrapolation(nowhere, nowhere)

    def _each_unit(self, by_scenario: np.ndarray) -> np.ndarray:
        """(..., scenarios) becomes (..., units, scenarios)."""
        return np.repeat(by_scenario[..., None, :], len(self.simu_ids), axis=-2)

    def _due_to(self, practices: Iterable[str], gain: np.ndarray) -> np.ndarray:
        """Each scenario's gain less that of the same scenario without these practices."""
        return gain - gain[:, positions_without(self._scenarios.combinations, frozenset(practices))]

    def _followed(self, conditions: Conditions, years: np.ndarray) -> np.ndarray:
        return (years >= (conditions.start_year or self.first_year)) & (
            years < (conditions.stop_year or np.inf)
        )

    def _simulated(self, conditions: Conditions, last_year: int) -> np.ndarray:
        """Stocks as (climates, units, scenarios, years), from the start to `last_year` or later."""
        if self._weather is None or last_year > self._years[-1]:
            self._years = range(self.first_year, max(last_year, self._years[-1]) + 1)
            self._weather = self._land.weather(self._years, self.climates, self._basis.warming)
            self._stocks.clear()
        timing = (conditions.start_year or self.first_year, conditions.stop_year)
        if timing not in self._stocks:
            followed = self._followed(conditions, np.array(self._years))
            stocks = self._land.stocks(self._scenarios, self._weather, followed)
            start = np.broadcast_to(self._land.soil["soc_t_c_ha"][:, None, None], (*stocks.shape[:3], 1))
            if sum(kept.nbytes for kept in self._stocks.values()) > KEPT_BYTES:
                self._stocks.clear()
            self._stocks[timing] = np.concatenate([start, stocks], axis=-1)
        return self._stocks[timing]
