"""Extend a model of constant runs under one climate to early years, other timings and other climates."""

from dataclasses import replace

import numpy as np
import pandas as pd

from soc_pipeline.contracts.responses import Conditions
from soc_pipeline.core.errors import some
from soc_pipeline.core.notes import Notes
from soc_pipeline.metamodel.built_in import USUAL_INPUT_T_C_HA
from soc_pipeline.metamodel.climates import WARMING_DRIVERS, WEATHER_POOLS_YR, Climates, decade_means
from soc_pipeline.metamodel.cube import Cube
from soc_pipeline.metamodel.factors import ENDED, FIRST_RAMP, LATE, SIZE_AGE, WARMTH, EffectFactors, Timing
from soc_pipeline.metamodel.gaps import fill, mean_known
from soc_pipeline.metamodel.model import RegionModel
from soc_pipeline.metamodel.runs import Runs
from soc_pipeline.metamodel.terms import filled_pools, pools
from soc_pipeline.metamodel.weather import FUTURE_FROM, CellWeather
from soc_pipeline.sources.weather.climates import RECENT_YEARS, climate_names, weather_of

# All constants in this file are judgements.
EARLY_YEARS = 5  # in these, harvest dates and the rotation matter as much as decay does
EARLY_PENALTY = 1e-3  # of the mean SimU's Gram matrix; it keeps a SimU with few runs near the region
SAME_STOCK_T_C_HA = 0.02  # runs of two climates that differ by no more still share their history
SHORT_CONTINUATION_YEARS = 5  # weather that outlasts the runs by no more shows no lasting change
# Prior standard deviations of what runs add to the built-in response: the final change of a typical stock, in
# t C/ha, for a degree, for a per cent of rain, and for a climate's own ramp.
PRIOR_SD_WARMING, PRIOR_SD_RAIN, PRIOR_SD_RAMP = 2.0, 0.03, 10.0
CLIMATE_NOISE_T_C_HA = 0.05  # the error of a region's mean difference between climates, over all years
LEAST_WARMING_SD = 0.15  # of the response, since no run shows whether it stays linear
PRIOR_SD_FACTOR = 0.5
MAX_FACTOR_RUNS = 60  # of one scenario, timing and climate are enough for so few numbers
FACTOR_NOISE_T_C_HA = 0.3  # the error of one run's effect that does not average out over its years
LEAST_FACTOR_SD = 0.6  # of the untested error: runs that share one weather cannot rule out more
MIN_SHOWN_T_C_HA = 0.05  # a part must reach this size in a run for the run to say anything of it


def with_early_years(cube: Cube, model: RegionModel) -> RegionModel:
    """Add what the runs' effects have beyond the smooth curves in each of the first EARLY_YEARS.

    For each of those years, the residuals are regressed on the change in the management terms: first for the
    region, and then, for what is left, SimU by SimU.
    """
    if "effect" not in cube.responses:
        return model
    first = cube.first(EARLY_YEARS)
    residual = first.response("effect") - model.predict("effect", first.years).mean
    known = ~np.isnan(residual)
    change = model.effects().change
    x = change[:, None] * known.swapaxes(1, 2)[..., None]  # (SimUs, ages, scenarios, terms)
    grams, moments = x.swapaxes(2, 3) @ x, x.swapaxes(2, 3) @ fill(residual, 0).swapaxes(1, 2)[..., None]
    regional = np.linalg.pinv(grams.sum(0), hermitian=True) @ moments.sum(0)
    penalty = EARLY_PENALTY * grams.mean((0, 1)) + 1e-12 * np.eye(change.shape[2])
    own = np.linalg.solve(grams + penalty, moments - grams @ regional)
    sites = replace(model.sites, own_early=own[..., 0].swapaxes(1, 2))
    return replace(model, early=regional[..., 0].T, sites=sites)


def with_futures(
    cube: Cube,
    runs: Runs,
    model: RegionModel,
    weather: pd.DataFrame | None,
    warming: pd.DataFrame | None,
    notes: Notes,
) -> RegionModel:
    """Add the study's climates, the response to warming, and the factors for timing and climate."""
    climates = _climates(cube, runs, weather, warming)
    model = replace(
        model, climates=climates, factors=EffectFactors.untested(model.management_terms, len(climates.names))
    )
    if _has_other_weather(model):
        model = model.with_built_in_warming()
        if climates.run_years.any():
            model = _learn_warming(cube, runs, model)
    if "effect" in cube.responses:
        model = _learn_factors(cube, runs, model)
    _note_sources(cube, model, notes)
    return model


def _climates(cube: Cube, runs: Runs, weather: pd.DataFrame | None, warming: pd.DataFrame | None) -> Climates:
    of_runs = {conditions.climate or cube.climate for conditions in runs.groups} - {None}
    names = tuple(sorted({*climate_names(weather, warming), *map(str, of_runs)})) or ("",)
    reference, monthly = cube.places.weather, np.zeros(0)
    if weather is not None and len(names) > 1 and "climate" in weather:
        series = [
            CellWeather.of(weather_of(weather, name), reference.variables, cube.first_year) for name in names
        ]
        n_years = max(each.monthly.shape[1] for each in series)
        monthly = np.stack([each.like(reference, n_years) for each in series])
    trends = np.zeros((len(names), 2))
    if warming is not None:
        trends = (
            warming.set_index("climate")[["warming_c_yr", "prcp_change_pct_yr"]]
            .reindex(names)
            .fillna(0)
            .to_numpy(float)
        )
    run_years = np.zeros((len(names), 2), int)
    for i, name in enumerate(names):
        if name in of_runs and name != cube.climate:
            difference = np.abs(_baseline_difference(cube, runs, name))
            apart, known = (
                cube.years[rows.any(0)] for rows in (difference > SAME_STOCK_T_C_HA, difference >= 0)
            )
            run_years[i] = (apart[0], known[-1]) if len(apart) else 0
    carbon_input = (
        float(fill(mean_known(cube.at_baseline(cube.carbon_input_t_c_ha)), 0)) or USUAL_INPUT_T_C_HA
    )
    return Climates(names, cube.climate or "", monthly, trends, run_years, RECENT_YEARS, carbon_input)


def _has_other_weather(model: RegionModel) -> bool:
    """Whether any climate departs from the reference. If not, the soil models need not be run."""
    climates, simulated = model.climates, model.last_simulated_year - model.first_year + 1
    continues = model.weather.monthly.shape[1] > simulated + SHORT_CONTINUATION_YEARS
    return bool(continues or len(climates.monthly) or climates.trends.any() or climates.run_years.any())


def _baseline_difference(cube: Cube, runs: Runs, climate: str) -> np.ndarray:
    """(SimUs, years): the baseline's stock under this climate, minus that under the reference."""
    soc = runs.of("soc_t_c_ha", Conditions(climate=climate))[:, :, : len(cube.years)]
    return cube.at_baseline(soc) - cube.at_baseline(cube.soc)


def _learn_warming(cube: Cube, runs: Runs, model: RegionModel) -> RegionModel:
    """Correct the response to warming by ridge regression on the baseline's runs under other climates.

    Temperature and rain are fitted first, so that they explain all they can, and carry over to climates
    without runs. Each climate's own ramp then takes what is left.
    """
    climates, usual, start = model.climates, model.baseline_management(), model.sites.start_t_c_ha
    reference = model.predict("soc", cube.years, usual, climate=climates.of_runs).mean[:, 0]
    # The sites' columns are the relative stock and its departure from 1; `to_coef` turns them into a and b.
    to_coef = np.array([[0, 1 / start.mean()], [-1, 1 / start.mean()]])
    sites = np.column_stack([np.ones(len(start)), start]) @ to_coef.T
    final_size = filled_pools(np.array([np.inf]), WEATHER_POOLS_YR)[0]
    columns, differences, residuals, warmth = [], [], [], []
    for name in np.array(climates.names)[climates.run_years.any(1)].tolist():
        difference, forcing = _baseline_difference(cube, runs, name), model.forcing(name, len(cube.years))
        first, last = climates.run_years[climates.position(name)]
        simu, year = np.nonzero(~np.isnan(difference) & (cube.years >= first))
        fed = pools(forcing.drivers.swapaxes(1, 2), WEATHER_POOLS_YR) / final_size
        columns.append(fed[model.cell_rows[simu], :, year][..., None] * sites[simu, None, None])
        predicted = model.predict("soc", cube.years, usual, climate=name).mean[:, 0] - reference
        differences.append(difference[simu, year])
        residuals.append((difference - predicted)[simu, year])
        warmth.append(
            decade_means(forcing.warmth_c[:, : last - cube.first_year + 1])[model.cell_rows].ravel()
        )
    x, residual = np.concatenate(columns), np.concatenate(residuals)

    prior_sd = np.r_[PRIOR_SD_WARMING, PRIOR_SD_RAIN, np.full(len(climates.names), PRIOR_SD_RAMP)]
    coef = climates.response.coef.copy()
    for drivers in (slice(len(WARMING_DRIVERS)), slice(len(WARMING_DRIVERS), None)):
        scaled = (x[:, drivers] * prior_sd[drivers, None, None]).reshape(len(x), -1)
        normal = scaled.T @ scaled / len(x) + CLIMATE_NOISE_T_C_HA**2 * np.eye(scaled.shape[1])
        found = np.linalg.solve(normal, scaled.T @ residual / len(x))
        residual = residual - scaled @ found
        found = found.reshape(coef[drivers].shape) * prior_sd[drivers, None, None]
        coef[drivers] += found / final_size[:, None] @ to_coef
    misfit = np.linalg.norm(residual) / np.linalg.norm(np.concatenate(differences))
    shown = bool(x[:, : len(WARMING_DRIVERS)].any())
    least = LEAST_WARMING_SD if shown else climates.response.relative_sd
    response = replace(
        climates.response, coef=coef, relative_sd=float(np.clip(misfit, least, 1)), from_runs=shown
    )
    decades = np.concatenate([model.weather_response.decades_c, *warmth])
    return replace(
        model,
        climates=replace(climates, response=response),
        weather_response=replace(model.weather_response, decades_c=np.array([decades.min(), decades.max()])),
    )


def _learn_factors(cube: Cube, runs: Runs, model: RegionModel) -> RegionModel:
    """Fit `EffectFactors` by ridge regression on the effects of all timed runs and runs of other climates.

    A run's residual is regressed on each part of its predicted effect times each circumstance. The factors of
    timing and warmth come first, and the climates' ramps take what is left. Where runs show a circumstance,
    the error that remains in them replaces the untested one.
    """
    others = [each for each in runs.groups if each != runs.named(Conditions(), cube.climate)]
    if not others:
        return model
    delay = max((each.start_year or cube.first_year) - cube.first_year for each in others)
    factors = replace(model.factors, delay=delay)
    plain = replace(model, factors=replace(factors, coef=np.zeros_like(factors.coef)))
    rows = [_factor_rows(runs, plain, each) for each in others]
    effect, parts, circumstances, sizes, weight = (
        np.concatenate(column) for column in zip(*rows, strict=True)
    )

    coef, shown = factors.coef.copy(), np.zeros(factors.coef.shape)
    for which in (slice(FIRST_RAMP), slice(FIRST_RAMP, None)):
        residual = effect - (parts * (1 + circumstances @ coef.T)).sum(1)
        x = (parts[:, :, None] * circumstances[:, None, which]).reshape(len(parts), coef[:, which].size)
        normal = (x.T * weight) @ x + (FACTOR_NOISE_T_C_HA / PRIOR_SD_FACTOR) ** 2 * np.eye(x.shape[1])
        coef[:, which] += np.linalg.solve(normal, (x.T * weight) @ residual).reshape(len(coef), -1)
        shown[:, which] = (np.abs(x).max(0, initial=0) > MIN_SHOWN_T_C_HA).reshape(len(coef), -1)

    residual = effect - (parts * (1 + circumstances @ coef.T)).sum(1)
    relative_sd, leading = factors.relative_sd.copy(), np.abs(sizes[..., LATE]).argmax(1)
    for lever, circumstance in zip(*np.nonzero(shown[:, :FIRST_RAMP]), strict=True):
        size = sizes[:, lever, circumstance] * circumstances[:, circumstance]
        if circumstance == ENDED:  # its variance, not its error, rises with the circumstance
            size = sizes[:, lever, ENDED] * np.sqrt(circumstances[:, ENDED])
        used = (leading == lever) & (size != 0)
        if circumstance == WARMTH:  # the error of timing is no error of warmth
            used &= ~circumstances[:, [LATE, ENDED]].any(1)
        n_runs, untested = weight[used].sum(), relative_sd[lever, circumstance]
        found = np.sum(residual[used] ** 2) / np.sum(size[used] ** 2) if used.any() else 0
        # The untested error counts as one more run. Noise, which the bands hold already, can only inflate it.
        variance = (n_runs * min(found, untested**2) + untested**2) / (n_runs + 1)
        relative_sd[lever, circumstance] = max(np.sqrt(variance), LEAST_FACTOR_SD * untested)
    return replace(model, factors=replace(factors, coef=coef, relative_sd=relative_sd, from_runs=shown))


def _factor_rows(runs: Runs, plain: RegionModel, conditions: Conditions) -> tuple[np.ndarray, ...]:
    """One row for each known effect of a group of runs, in the years in which any circumstance holds.

    Returns the effect; its parts by lever, without factors; the circumstances; the sizes to which the errors
    of LATE, ENDED and WARMTH refer, by lever; and a weight, which sums to 1 over a run.
    """
    years, simus = np.array(runs.years), np.arange(len(plain.simu_ids))
    usual = runs.of("soc_t_c_ha", Conditions(climate=conditions.climate))[simus, plain.baseline]
    effect = runs.of("soc_t_c_ha", conditions) - usual[:, None]
    effect[simus, plain.baseline] = np.nan
    start_year, stop_year, climate = conditions.start_year, conditions.stop_year, conditions.climate
    parts, levers, circumstances = plain.effect_parts(
        years, start_year=start_year, stop_year=stop_year, climate=climate
    )
    timing = Timing.of(years, plain.first_year, start_year, stop_year)
    known = ~np.isnan(effect) & (circumstances.any(2) & (timing.since_start > plain.spin_up_years))[:, None]
    has_run = known.any(2)
    stride = 1 + has_run.sum(0) // MAX_FACTOR_RUNS
    known &= (has_run.cumsum(0) % stride == 0)[..., None]
    simu, scenario, year = np.nonzero(known)

    def by_lever(at_year: np.ndarray) -> np.ndarray:
        values = np.zeros((len(simu), len(plain.factors.coef)))
        for part, lever in zip(parts, levers, strict=True):
            values[np.arange(len(simu)), lever[simu, scenario]] += part[simu, scenario, at_year]
        return values

    at_size_age = np.full(len(year), min(timing.delay + SIZE_AGE, len(years)) - 1)
    last_followed = np.maximum(year - timing.since_stop[year], 0)
    late_size = by_lever(at_size_age) * plain.factors.late_fading(timing).T[year]
    in_year, weight = by_lever(year), 1 / known.sum(2)[simu, scenario]
    sizes = np.stack([late_size, by_lever(last_followed), in_year], 2)
    return effect[known], in_year, circumstances[simu, year], sizes, weight


def _note_sources(cube: Cube, model: RegionModel, notes: Notes) -> None:
    """Say where the response to other climates comes from."""
    climates = model.climates
    if not climates.response.coef.size:
        return
    if climates.response.from_runs:
        source = f"is learnt from the runs that {cube.simulator} made under other climates"
    else:
        source = (
            "is that of the built-in soil models on the same soils, with harvests unchanged, "
            "since no run shows it"
        )
    notes.add(
        "assumption", f"The response of soil carbon to a lasting change of climate {source}.", topic="warming"
    )
    weather_end = cube.first_year + model.weather.monthly.shape[1] - 1
    climates_part = len(climates.monthly) or (climates.trends.any() and weather_end >= cube.first_year)
    if climates_part and not climates.of_runs and weather_end < model.last_simulated_year:
        notes.add(
            "warning",
            f"The runs go on after the weather of {some(climates.names)} has parted, but name no climate, so "
            "they are taken to hold today's. Give the hypercube a `climate` column.",
            topic="warming",
        )
    record_end = weather_end if weather_end >= cube.first_year else model.last_simulated_year
    if climates.trends.any() and record_end >= FUTURE_FROM:
        notes.add(
            "warning",
            f"[warming] changes nothing up to {record_end}, since it continues the study's weather, or its "
            "runs if it has none. To warm earlier years, end those today.",
            topic="warming",
        )
