"""Fit the mean of the `pools` model to a region's runs. Every setting is chosen from those runs alone."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np

from soc_pipeline.metamodel.bands import Bands
from soc_pipeline.metamodel.climates import WEATHER_POOLS_YR, WeatherResponse, decade_means
from soc_pipeline.metamodel.cube import MIN_YEARS, Cube
from soc_pipeline.metamodel.gaps import fill, mean_known
from soc_pipeline.metamodel.layer import fit_layer
from soc_pipeline.metamodel.model import RegionModel
from soc_pipeline.metamodel.sites import ModelSites, SiteTerms, site_values, without_outliers
from soc_pipeline.metamodel.start import StartMap, starting_stock
from soc_pipeline.metamodel.terms import ManagementTerms, filled_pools, pools, with_step
from soc_pipeline.metamodel.weather import normal_climate, seasonal_anomalies, yearly_warmth
from soc_pipeline.regression import two_way_errors

# All constants in this file are judgements. In each list of choices, the first is the default.
TURNOVERS_YR = ((2.0, 20.0, 100.0), (1.0, 8.0, 40.0), (3.0, 40.0, 300.0))
STIFFNESS = (5e-4, 5e-5, 1e-7)  # ridge on each pool's size at the end of the record, per year of record
MAX_CHOOSING = 150  # SimUs are enough to choose among those
MIN_CHOOSING_YEARS = 12
CHOOSING_SHARES = (0.6, 0.8)  # of the years, from which the rest is predicted
CLEAR_GAIN = 0.7  # later years share their errors, so another choice must cut the squared error to this
# Ridge penalties of the fast and the slow weather terms, in years, each with a handicap on its error.
# Loose weather terms can mimic a trend, so they must do far better to be chosen.
WEATHER_PENALTIES = {(30.0, 300.0): 1, (1e3, 1e4): 1, (10.0, 100.0): 1, (0.3, 0.3): 5}
MIN_WEATHER_YEARS = 8
WEATHER_BLOCK_YEARS = 4  # are left out together, since the pools carry each year's weather into the next
PERSISTENCE = 0.8  # of residuals, taken out before the weather is fitted


def fit_pools(cube: Cube, with_errors: bool = False) -> RegionModel:
    """The model of every SimU in the cube, with or without runs. Its bands are not yet calibrated.

    The parts are fitted in turn: the weather to the runs' departures from smooth curves, the response to the
    differences between a SimU's runs, and the trend to what those two leave.
    """
    soc, places = cube.soc, cube.places
    n_simus, _, n_years = soc.shape
    known = ~np.isnan(soc)
    run_years = np.where(known.any(2), n_years - known[:, :, ::-1].argmax(2), 0)
    ran = run_years.max(1) > 0
    reference = reference_runs(known.sum(2), cube.baseline)
    contrast = soc - soc[reference][:, None]
    contrast[reference] = np.nan

    turnover_yr, stiffness = _choose_pools(soc, contrast)
    time, ridge = _time_basis(turnover_yr, stiffness, n_years, n_years)
    rows = places.weather.rows(places.weather_cells)
    weather_response, weather_effect = _fit_weather(cube, rows, time, ridge)

    mapped = places.soil.get("soc0_t_c_ha", np.full(n_simus, np.nan))
    traced = _trace_back(soc[reference] - weather_effect, time, ridge)
    start = starting_stock(cube.start_t_c_ha, mapped, traced, soc[reference])
    start_map = StartMap.of(mapped[ran], start[ran])
    guess, variance = start_map.at(mapped)
    start = np.where(ran, start, guess)
    climates = {
        name: values[rows]
        for name, values in normal_climate(places.weather.variables, weather_response.normals).items()
    }
    covariates = without_outliers(places.soil, ran) | {"soc0_t_c_ha": start} | climates
    site_terms = SiteTerms.of({name: values[ran] for name, values in covariates.items()})
    values = site_values(site_terms.names, covariates)
    scores = site_terms.scores(values)

    terms = ManagementTerms.of(cube)
    n_kg_ha = fill(cube.n_kg_ha, terms.n_kg_ha)
    management = terms.values(terms.of_scenarios(n_kg_ha))
    # Differences between a SimU's runs are free of its level, its trend and most of its weather.
    change = management - management[reference][:, None]
    response, own_response = fit_layer(scores, change, time, contrast, ridge, with_errors)
    managed = np.tensordot(management @ (response.at(scores) + own_response), time.T, 1)
    rest = mean_known(soc - managed, 1) - start[:, None] - weather_effect
    basis, penalty = _with_start(time, ridge)
    trend, own_trend = fit_layer(
        scores, np.ones((n_simus, 1, 1)), basis, rest[:, None], penalty.diagonal(), with_errors
    )

    sites = ModelSites(
        simu_ids=places.simu_ids,
        weather_cells=places.weather_cells,
        baseline=cube.baseline,
        values=values,
        start_t_c_ha=start,
        start_variance=np.where(ran, 0, variance),
        offset_t_c_ha=np.zeros(n_simus),
        n_kg_ha=n_kg_ha,
        run_years=run_years,
        own_response=own_response,
        own_trend=own_trend,
        unavailable=_unavailable(places.systems, run_years > 0, cube.baseline),
    )
    return RegionModel(
        region=cube.region,
        scenarios=cube.scenarios,
        has_baseline=cube.has_baseline,
        first_year=cube.first_year,
        last_simulated_year=cube.first_year + n_years - 1,
        spin_up_years=int(known.any((0, 1)).argmax()),
        scenario_years=run_years.max(0),
        turnover_yr=np.array(turnover_yr),
        management_terms=terms,
        site_terms=site_terms,
        trend=trend,
        response=response,
        weather=places.weather,
        weather_response=weather_response,
        start_map=start_map,
        offset_t_c_ha=0.0,
        sites=sites,
        soc_bands=Bands.none(),
        effect_bands=Bands.none(),
    )


def reference_runs(lengths: np.ndarray, baseline: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Index of the run that each SimU's others are compared with: its baseline, unless another is longer."""
    simus = np.arange(len(lengths))
    return simus, np.where(lengths[simus, baseline] == lengths.max(1), baseline, lengths.argmax(1))


def _unavailable(systems: np.ndarray, has_run: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """(SimUs, scenarios): 1 where no SimU of that cropping system ran the scenario; empty if nowhere."""
    names, system = np.unique(systems, return_inverse=True)
    ran = np.array([has_run[system == i].any(0) for i in range(len(names))])
    unavailable = ~ran[system]
    unavailable[np.arange(len(systems)), baseline] = False
    return unavailable.astype(int) if len(names) > 1 and unavailable.any() else np.zeros(0)


def _time_basis(
    turnover_yr: Sequence[float], stiffness: float, n_years: int, n_fitted: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pools' responses to a constant driver, and a ridge that keeps them from cancelling each other."""
    time = filled_pools(1 + np.arange(n_years), turnover_yr)
    return time, stiffness * n_fitted * time[n_fitted - 1] ** 2


def _with_start(time: np.ndarray, ridge: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same curves after a free step in the first year, and their ridge as a matrix."""
    return with_step(time), np.diag(np.r_[1e-12, ridge])


def _choose_pools(soc: np.ndarray, contrast: np.ndarray) -> tuple[tuple[float, ...], float]:
    """The turnover times and stiffness with which each complete run's first years best predict its last.

    The prediction is linear in the run, so the squared error follows from the runs' matrix of second moments.
    """
    years = np.flatnonzero(~np.isnan(soc).all((0, 1)))
    choices = list(product(TURNOVERS_YR, STIFFNESS))
    # Loose pools run wild over years that were not seen, before the record as well as after it.
    if len(years) < MIN_CHOOSING_YEARS or years[0] > 1:
        return choices[0]
    moments = np.zeros((len(years), len(years)))
    for series in (soc, contrast):
        runs = series[:: 1 + len(soc) // MAX_CHOOSING].reshape(-1, soc.shape[2])[:, years]
        runs = runs[~np.isnan(runs).any(1)]
        runs -= runs[:, :1]
        moments += runs.T @ runs
    errors = _miss_products(tuple(years.tolist())).reshape(len(choices), -1) @ moments.ravel()
    errors[0] *= CLEAR_GAIN
    return choices[errors.argmin()]


@lru_cache(maxsize=16)
def _miss_products(years: tuple[int, ...]) -> np.ndarray:
    """(choices, years, years): the sum of M'M, where M turns a run into the errors of predicting its end."""
    choices = list(product(TURNOVERS_YR, STIFFNESS))
    products = np.zeros((len(choices), len(years), len(years)))
    for (i, choice), share in product(enumerate(choices), CHOOSING_SHARES):
        seen = round(share * len(years))
        basis, ridge = _with_start(*_time_basis(*choice, years[-1] + 1, years[seen - 1] + 1))
        early, late = basis[list(years[:seen])], basis[list(years[seen:])]
        miss = np.hstack([late @ np.linalg.solve(early.T @ early + ridge, early.T), -np.eye(len(late))])
        products[i] += miss.T @ miss
    return products


def _curve_operators(known: np.ndarray, basis: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """(..., curves, curves): the inverse Gram matrix of each series' own curve. Complete series share one."""
    inverse = np.tile(np.linalg.inv(basis.T @ basis + ridge), (*known.shape[:-1], 1, 1))
    partial = known.any(-1) & ~known.all(-1)
    inverse[partial] = np.linalg.inv(
        np.tensordot(known[partial], basis[:, None] * basis[..., None], 1) + ridge
    )
    return inverse


def _trace_back(runs: np.ndarray, time: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """Where the gradual trend of each run (SimUs, years) began; NaN without a run.

    The first year and the fast pool are left out. With them, recovery from a first-year shock, such as a crop
    that was never sown, would be traced back to a stock far too low, and then read as carbon gained.
    """
    basis, penalty = _with_start(time[:, 1:], ridge[1:])
    known = ~np.isnan(runs)
    known[:, 0] &= known.sum(1) <= MIN_YEARS
    moments = np.where(known, runs, 0) @ basis
    start = np.einsum("uk,uk->u", _curve_operators(known, basis, penalty)[:, 0], moments)
    return np.where(known.any(1), start, np.nan)


def _fit_weather(
    cube: Cube, rows: np.ndarray, time: np.ndarray, ridge: np.ndarray
) -> tuple[WeatherResponse, np.ndarray]:
    """The response to weather, from the runs' departures from their curves; and its effect (SimUs, years)."""
    weather, n_years = cube.places.weather, len(time)
    basis, penalty = _with_start(time, ridge)
    known = ~np.isnan(cube.soc)
    moments = np.tensordot(fill(cube.soc, 0), basis, 1)
    curves = np.einsum("uskl,usl->usk", _curve_operators(known, basis, penalty), moments)
    departures = mean_known(cube.soc - np.tensordot(curves, basis.T, 1), 1)

    normals = mean_known(weather.monthly[:, :n_years], 1)
    anomalies = seasonal_anomalies(weather.years(n_years), normals)
    seen = known.any(1)
    in_use = np.unique(rows[seen.any(1)])
    sd = np.repeat(np.sqrt(np.mean(anomalies[in_use] ** 2, (0, 1))), len(WEATHER_POOLS_YR))
    sd[sd < 1e-9] = np.inf
    fed = pools(anomalies.swapaxes(1, 2), WEATHER_POOLS_YR).swapaxes(1, 2)
    drivers = (fed.reshape(len(anomalies), n_years, len(sd)) / sd)[rows]
    # The drivers lose their own smooth curves too, as the runs have.
    driver_curves = _curve_operators(seen, basis, penalty) @ (basis.T @ (drivers * seen[..., None]))
    coef, std_error = _weather_slopes(drivers - basis @ driver_curves, departures)

    n_pools = len(WEATHER_POOLS_YR)
    inputs = (anomalies[in_use] @ (coef / sd).reshape(-1, n_pools)).reshape(-1, n_pools)
    decades = decade_means(yearly_warmth(weather, normals, n_years))[in_use]
    response = WeatherResponse(
        normals,
        coef / sd,
        std_error / sd,
        inputs.T @ inputs / len(inputs),
        np.array([decades.min(), decades.max()]),
    )
    return response, drivers @ coef


def _weather_slopes(drivers: np.ndarray, departures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regression on quasi-differences, with the penalty that best predicts years left out.

    Both the drivers (SimUs, years, terms) and the departures (SimUs, years) become
    v(t) - PERSISTENCE v(t - 1). Returns the coefficients and their standard errors.
    """
    size = drivers.shape[2]
    y = departures[:, 1:] - PERSISTENCE * departures[:, :-1]
    known = ~np.isnan(y)
    if not size or known.any(0).sum() < MIN_WEATHER_YEARS:
        return np.zeros(size), np.full(size, np.nan)
    x = (drivers[:, 1:] - PERSISTENCE * drivers[:, :-1]) * known[..., None]
    y = np.nan_to_num(y)
    grams, moments = x.transpose(1, 2, 0) @ x.transpose(1, 0, 2), np.einsum("utp,ut->tp", x, y)
    blocks = np.arange(0, len(grams), WEATHER_BLOCK_YEARS)
    grams, moments = np.add.reduceat(grams, blocks), np.add.reduceat(moments, blocks)
    per_year = known.sum() / known.any(0).sum()
    ridges = [per_year * np.diag(np.resize(penalties, size)) for penalties in WEATHER_PENALTIES]
    errors = []
    for ridge, handicap in zip(ridges, WEATHER_PENALTIES.values(), strict=True):
        coef = np.linalg.solve(grams.sum(0) - grams + ridge, (moments.sum(0) - moments)[..., None])
        errors.append(handicap * (np.vdot(y, y) + np.vdot(coef, grams @ coef - 2 * moments[..., None])))
    bread = np.linalg.inv(grams.sum(0) + ridges[np.argmin(errors)])
    coef = bread @ moments.sum(0)
    residual = y - x @ coef
    by_simu, by_year = np.einsum("utp,ut->up", x, residual), np.einsum("utp,ut->tp", x, residual)
    return coef, two_way_errors(bread, by_simu, by_year)
