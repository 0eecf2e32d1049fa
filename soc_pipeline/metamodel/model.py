"""A region's fitted `pools` model, and its predictions as arrays of (SimUs, managements, years)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from soc_pipeline.contracts.responses import BAND_LEVELS
from soc_pipeline.metamodel import fields
from soc_pipeline.metamodel.bands import Bands, Outside, Prediction, Spread
from soc_pipeline.metamodel.built_in import warming_by_soil_models
from soc_pipeline.metamodel.climates import DECADE, Climates, Forcing, WeatherResponse, decade_means
from soc_pipeline.metamodel.effects import ManagementEffects
from soc_pipeline.metamodel.factors import ENDED, LATE, WARMTH, EffectFactors, Timing
from soc_pipeline.metamodel.gaps import absent, fill, mean_known
from soc_pipeline.metamodel.interpolation import baseline_variance
from soc_pipeline.metamodel.layer import Layer
from soc_pipeline.metamodel.sites import ModelSites, SiteTerms
from soc_pipeline.metamodel.spread import Coverage, effect_spread, soc_spread
from soc_pipeline.metamodel.start import StartMap
from soc_pipeline.metamodel.terms import Management, ManagementTerms, filled_pools, with_step
from soc_pipeline.metamodel.weather import NORMALS, CellWeather

WARMING_SLACK_C = 0.25  # a decade may be this much warmer or colder than any simulated one; a judgement


@dataclass(frozen=True)
class MeasuredCorrection:
    """What measurements have done to the effects. The model's coefficients hold the factor already."""

    factor: float = 1.0
    relative_sd: float = 0.0  # the simulator's error that is left
    kinds: tuple[str, ...] = ()  # the kinds of practice that were measured


@dataclass(frozen=True)
class RegionModel:
    """SOC = start + trend(site) + response(site, management) + weather, each passed through carbon pools.

    A field with a default may be missing from a stored model, which then predicts as it did when stored.
    """

    region: str
    scenarios: tuple[str, ...]
    has_baseline: bool
    first_year: int
    last_simulated_year: int
    spin_up_years: int  # at the start, without any fitted row
    scenario_years: np.ndarray  # (scenarios,): the length of each one's longest run
    turnover_yr: np.ndarray
    management_terms: ManagementTerms
    site_terms: SiteTerms
    trend: Layer  # its first function of time is a step in the first year
    response: Layer
    weather: CellWeather  # of the reference climate
    weather_response: WeatherResponse
    start_map: StartMap
    offset_t_c_ha: float  # the region's, from measurements
    sites: ModelSites
    soc_bands: Bands
    effect_bands: Bands
    # (management terms, ages): what each of a practice's first years has beyond the pools' smooth curve.
    early: np.ndarray = field(default_factory=absent)
    climates: Climates = field(default_factory=Climates)
    factors: EffectFactors = field(default_factory=EffectFactors)
    correction: MeasuredCorrection = field(default_factory=MeasuredCorrection)
    interpolated: tuple[str, ...] = ()  # the baselines that were not simulated

    @property
    def simu_ids(self) -> np.ndarray:
        return self.sites.simu_ids

    @property
    def weather_cells(self) -> np.ndarray:
        return self.sites.weather_cells

    @property
    def baseline(self) -> np.ndarray:
        """The position of each SimU's baseline in `scenarios`."""
        return self.sites.baseline

    @property
    def has_run(self) -> np.ndarray:
        """(SimUs, scenarios)."""
        return self.sites.run_years > 0

    @property
    def start_t_c_ha(self) -> np.ndarray:
        """The stock at the start of `first_year`. Measure change from this, not from the soil map."""
        return self.sites.start_t_c_ha + self.sites.offset_t_c_ha

    @cached_property
    def cell_rows(self) -> np.ndarray:
        """Each SimU's row in arrays by weather cell."""
        return self.weather.rows(self.weather_cells)

    @cached_property
    def site_scores(self) -> np.ndarray:
        return self.site_terms.scores(self.sites.values)

    @cached_property
    def slopes(self) -> np.ndarray:
        """(SimUs, management terms, pools): each SimU's response to management."""
        return self.response.at(self.site_scores) + self.sites.own_response

    def subset(self, positions: np.ndarray | slice) -> "RegionModel":
        part = replace(self, sites=self.sites.take(positions))
        vars(part)["_forcings"] = self._forcings  # they are by weather cell, whichever SimUs are taken
        return part

    def management(
        self,
        n_kg_ha: ArrayLike | None = None,
        retention_pct: ArrayLike | None = None,
        practice: ArrayLike | None = None,
    ) -> Management:
        """The scenarios; or, given rates that broadcast to (SimUs, managements), any other management."""
        terms = self.management_terms
        if n_kg_ha is None and retention_pct is None and practice is None:
            return terms.of_scenarios(self.sites.n_kg_ha)
        custom = vars(terms.custom(n_kg_ha, retention_pct, practice)).values()
        return Management(*np.broadcast_arrays(*custom, self.simu_ids[:, None])[:-1])

    def baseline_management(self) -> Management:
        """Each SimU's baseline, as its only management."""
        return self._scenario_effects.usual

    def predict(
        self,
        response: str,
        years: ArrayLike,
        management: Management | None = None,
        *,
        quantiles: Sequence[float] = (),
        start_year: int | None = None,
        stop_year: int | None = None,
        climate: str | None = None,
        weather_years: Mapping[int, int] | None = None,
        typical_from: int | None = None,
    ) -> Prediction:
        """`soc` or `effect` at the end of each year, for the scenarios or for another management.

        The management runs from `start_year` until the year before `stop_year`, and the baseline otherwise.
        Without a `climate`, the result is the mean over the study's climates. Years past a climate's weather
        have the mean of its last 20. `Climates.forcing` explains the last two arguments.
        """
        if response not in ("soc", "effect"):
            raise ValueError(f"The response is 'soc' or 'effect', not {response!r}.")
        if not self.has_baseline and (response == "effect" or start_year or stop_year):
            raise ValueError("The study names no baseline, so it has no effects and no change of practice.")
        age, timing = self._ages(years, start_year, stop_year)
        forcing = self.forcing(climate, int(age.max()), weather_years, typical_from)
        circumstances = self.factors.circumstances(timing, forcing.drivers, age)[self.cell_rows]
        effects = self.effects(management)
        effect, chosen = effects.mean(timing, circumstances), effects.chosen

        def of_effect() -> Spread:
            coverage = self._coverage(chosen, effects.usual)
            conditions = effects.conditions_variance(timing, circumstances)
            conditions = conditions + self._baseline_variance(
                timing, chosen.scenario != effects.usual.scenario
            )
            return effect_spread(effect, effects.distance, coverage, timing, conditions)

        if response == "effect":
            return Prediction(effect, tuple(quantiles), self.effect_bands, -np.inf, of_effect)

        level = self._baseline_curve @ (with_step(filled_pools(age, self.turnover_yr)) * (age > 0)[:, None]).T
        level += _at(self.weather_response.effect(forcing.anomalies), age)[self.cell_rows]
        warming = _at(
            self.climates.response.effect(forcing.drivers, self.sites.start_t_c_ha, self.cell_rows), age
        )
        level += self.start_t_c_ha[:, None] + warming

        def of_soc() -> Spread:
            unseen = _at(self.weather_response.unseen_variance(forcing.unknown_share), age)[
                self.cell_rows, None
            ]
            conditions = (
                effects.conditions_variance(timing, circumstances)
                + (self.climates.response.relative_sd * warming[:, None]) ** 2
                + self._baseline_variance(
                    self._ages(years, None, None)[1], chosen.scenario == effects.usual.scenario
                )
            )
            spread = soc_spread(effect, self.sites, self.start_map, self._coverage(chosen, chosen), age)
            return {**spread, "unseen_weather": unseen, "conditions": conditions}

        return Prediction(np.maximum(level[:, None] + effect, 0), tuple(quantiles), self.soc_bands, 0, of_soc)

    def effect_parts(
        self,
        years: ArrayLike,
        management: Management | None = None,
        *,
        start_year: int | None = None,
        stop_year: int | None = None,
        climate: str | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The effect's parts by N, retention and practice, their levers, and the circumstances.

        `factors` explains them. They are (3, SimUs, managements, years), (3, SimUs, managements) and (SimUs,
        years, circumstances).
        """
        age, timing = self._ages(years, start_year, stop_year)
        drivers = self.forcing(climate, int(age.max())).drivers
        circumstances = self.factors.circumstances(timing, drivers, age)[self.cell_rows]
        effects = self.effects(management)
        return effects.parts(timing, circumstances), effects.levers, circumstances

    def extrapolation(
        self,
        management: Management | None = None,
        years: ArrayLike | None = None,
        *,
        response: str = "soc",
        start_year: int | None = None,
        stop_year: int | None = None,
        climate: str | None = None,
    ) -> Outside:
        """Where a prediction for these years, by default the last simulated one, leaves the runs."""
        age, timing = self._ages(self.last_simulated_year if years is None else years, start_year, stop_year)
        effects = self.effects(management)
        chosen, begun = effects.chosen, timing.since_start > 0
        unlike_runs = self.management_terms.outside(chosen)
        if len(self.sites.unavailable):
            unlike_runs |= np.take_along_axis(self.sites.unavailable > 0, chosen.scenario, 1) & (
                chosen.scenario >= 0
            )

        outside, of_climate = (
            self.site_terms.outside(self.sites.values),
            np.isin(self.site_terms.names, list(NORMALS)),
        )
        weather = outside[:, of_climate].any(1, keepdims=True) | self._unusual_decade(age, climate)

        # A stock needs runs of that calendar year, and an effect only runs of that age.
        lasted = age if response == "soc" else timing.since_start
        time = (lasted > self._longest_run(chosen)[..., None]) | (
            (lasted > 0) & (lasted <= self.spin_up_years)
        )
        for circumstance, applies in ((LATE, begun & (timing.delay > 0)), (ENDED, timing.since_stop > 0)):
            if applies.any():
                time = time | (effects.untested(circumstance)[..., None] & applies)
        soil = outside[:, None, ~of_climate].any(2, keepdims=True)
        return Outside(*np.broadcast_arrays(unlike_runs[..., None] & begun, soil, weather[:, None], time))

    def predict_frame(
        self,
        sites: pd.DataFrame,
        years: Sequence[int],
        weather: pd.DataFrame | None = None,
        *,
        quantiles: Sequence[float] = BAND_LEVELS,
        start_year: int | None = None,
        stop_year: int | None = None,
        climate: str | None = None,
    ) -> pd.DataFrame:
        """SOC and effect for the user's own fields: one row per field, year and response.

        `sites` has the soil columns of `simus`, a `weather_cell`, and either `scenario` or `n_applied_kg_ha`
        with `residue_retention_pct`; optionally `practice`, `baseline` and `system`. `weather` is like
        `weather_monthly`, and replaces the months that it holds.
        """
        model, terms = self if weather is None else self._with_months(weather), self.management_terms
        normals = model.weather_response.normals
        own = fields.field_sites(
            sites, self.sites, self.site_terms.names, self.scenarios, terms.n_kg_ha, model.weather, normals
        )
        model = replace(model, sites=own)
        management = fields.field_management(sites, own, self.scenarios, terms)
        when: dict = {"start_year": start_year, "stop_year": stop_year, "climate": climate}
        predictions = {
            response: model.predict(response, years, management, quantiles=quantiles, **when)
            for response in (("soc", "effect") if self.has_baseline else ("soc",))
        }
        return fields.field_rows(
            sites.index, years, predictions, model.extrapolation(management, years, **when)
        )

    def forcing(
        self,
        climate: str | None,
        n_years: int,
        weather_years: Mapping[int, int] | None = None,
        typical_from: int | None = None,
    ) -> Forcing:
        """What a climate feeds into the model in its first years; without one, the mean over the climates."""
        key = (climate, n_years, tuple((weather_years or {}).items()), typical_from)
        if key not in self._forcings:
            positions = (
                range(len(self.climates.names)) if climate is None else [self.climates.position(climate)]
            )
            drivers = self.weather, self.weather_response.normals, self._n_simulated, max(n_years, 1)
            several = [self.climates.forcing(i, *drivers, weather_years, typical_from) for i in positions]
            if weather_years:
                return Forcing.mean(several)
            self._forcings[key] = Forcing.mean(several)
        return self._forcings[key]

    @property
    def _n_simulated(self) -> int:
        return self.last_simulated_year - self.first_year + 1

    @cached_property
    def _forcings(self) -> dict:
        """The results of `forcing`, which do not depend on a practice's years."""
        return {}

    def _ages(
        self, years: ArrayLike, start_year: int | None, stop_year: int | None
    ) -> tuple[np.ndarray, Timing]:
        """Each year's age, which is 1 in the first simulated year; and its place in the practice's life."""
        asked = np.atleast_1d(np.asarray(years, int))
        if asked.min() < self.first_year - 1:
            raise ValueError(f"The model of {self.region} starts in {self.first_year}.")
        return asked - self.first_year + 1, Timing.of(asked, self.first_year, start_year, stop_year)

    def _baseline_variance(self, timing: Timing, applies: np.ndarray) -> np.ndarray:
        """That of an interpolated baseline, for the (SimUs, managements) to which it applies."""
        if not self.interpolated:
            return np.zeros(1)
        interpolated, unavailable = np.isin(self.scenarios, self.interpolated), self.sites.unavailable
        available = unavailable == 0 if len(unavailable) else ~interpolated
        return baseline_variance(self._scenario_effects, interpolated, available, timing) * applies[..., None]

    def effects(self, management: Management | None = None) -> ManagementEffects:
        """The effects of a management, or else of the scenarios, apart from any timing and climate."""
        effects = self._scenario_effects
        if management is effects.usual:
            return self._baseline_effects
        return effects if management is None else replace(effects, chosen=management)

    @cached_property
    def _baseline_effects(self) -> ManagementEffects:
        return replace(self._scenario_effects, chosen=self._scenario_effects.usual)

    @cached_property
    def _scenario_effects(self) -> ManagementEffects:
        slopes, scenarios = self.slopes, self.management()
        if self.early.size:
            own = self.sites.own_early if len(self.sites.own_early) else np.zeros((len(self.simu_ids), 1, 1))
            slopes = np.concatenate([slopes, self.early + own], 2)
        return ManagementEffects(
            scenarios,
            scenarios.take(self.baseline),
            scenarios,
            self.management_terms,
            slopes,
            self.turnover_yr,
            self.factors,
        )

    @cached_property
    def _baseline_curve(self) -> np.ndarray:
        """(SimUs, 1 + pools): the baseline's weights on the first year's step and on each pool."""
        weights = self.trend.at(self.site_scores) + self.sites.own_trend
        weights[..., 1:] += self._scenario_effects.usual_values @ self.slopes
        return weights[:, 0]

    @cached_property
    def _remoteness(self) -> np.ndarray:
        return self.site_terms.remoteness(self.sites.values)

    def _unusual_decade(self, age: np.ndarray, climate: str | None) -> np.ndarray:
        """(SimUs, years): whether any decade so far was unlike the runs'; by default, in any climate."""
        coldest, warmest = self.weather_response.decades_c + np.array([-1, 1]) * WARMING_SLACK_C
        names, n_years = (
            self.climates.names if climate is None else [climate],
            max(int(age.max()), min(DECADE, self._n_simulated)),
        )
        decades = np.array([decade_means(self.forcing(name, n_years).warmth_c) for name in names])
        so_far = ((decades < coldest) | (decades > warmest)).any(0).cumsum(1)
        return _at(so_far, age)[self.cell_rows] > 0

    def _longest_run(self, management: Management) -> np.ndarray:
        """(SimUs, managements): for how many years it was simulated anywhere in the region."""
        return np.append(self.scenario_years, self.scenario_years.max())[management.scenario]

    def _coverage(self, one: Management, other: Management) -> Coverage:
        """How long both managements were simulated. One that is no scenario takes the SimU's mean."""
        run_years = np.column_stack([self.sites.run_years, self.sites.run_years.mean(1)])
        return Coverage(
            own_years=np.minimum(*(np.take_along_axis(run_years, each.scenario, 1) for each in (one, other))),
            region_years=np.minimum(self._longest_run(one), self._longest_run(other)),
            spin_up_years=self.spin_up_years,
            remoteness=self._remoteness,
        )

    def _with_months(self, table: pd.DataFrame) -> "RegionModel":
        """The user's months replace those of every climate. A new cell is compared with the region's mean."""
        climates, normals = self.climates, self.weather_response.normals
        given = [
            fields.with_months(climates.weather(self.weather, i), table) for i in range(len(climates.names))
        ]
        climates = replace(climates, monthly=np.stack([each.monthly for each in given]))
        model = self
        if climates.carbon_input_t_c_ha and not climates.response.coef.size:
            model = self.with_built_in_warming()
        reference = replace(given[0], monthly=self.weather.like(given[0], self.weather.monthly.shape[1]))
        normals = fill(normals[self.weather.rows(reference.cells)], mean_known(normals, 0))
        return replace(
            model,
            weather=reference,
            weather_response=replace(self.weather_response, normals=normals),
            climates=replace(climates, response=model.climates.response),
        )

    def with_built_in_warming(self) -> "RegionModel":
        """The model with the response to lasting warming that the built-in soil models give on its soils."""
        soil = dict(zip(self.site_terms.names, self.sites.values.T, strict=True))
        normals = dict(
            zip(
                self.weather.variables,
                self.weather_response.normals[self.cell_rows].swapaxes(0, 1),
                strict=True,
            )
        )
        response, factor = warming_by_soil_models(self.sites.start_t_c_ha, soil, normals, self.climates)
        coef = self.factors.coef.copy()
        coef[:, WARMTH] = factor * ~np.r_[False, False, self.management_terms.tillage_alone[:-1]]
        return replace(
            self, climates=replace(self.climates, response=response), factors=replace(self.factors, coef=coef)
        )


def _at(yearly: np.ndarray, age: np.ndarray) -> np.ndarray:
    """(..., years) at these ages. Age 0 is the start, where nothing has accumulated."""
    return np.concatenate([np.zeros((*yearly.shape[:-1], 1)), yearly], -1)[..., age]
