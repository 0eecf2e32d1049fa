"""A model's prediction for one management, with errors that say how its years and SimUs go together."""

from statistics import NormalDist

import numpy as np

from soc_pipeline.contracts.responses import THROUGHOUT, CarbonPaths, Conditions, PathError
from soc_pipeline.core.errors import InputError, some
from soc_pipeline.metamodel.bands import (
    CONDITIONS_SHARED,
    DRIFT,
    DRIFT_POWER,
    NOISE,
    SHAPE_LEVELS,
    UNKNOWN,
    Prediction,
    normal_scores,
)
from soc_pipeline.metamodel.climates import WEATHER_POOLS_YR
from soc_pipeline.metamodel.model import RegionModel
from soc_pipeline.metamodel.terms import Management
from soc_pipeline.metamodel.weather import seasonal_anomalies

TAIL = NormalDist().cdf(-7)  # no draw lies further out
DRIFT_YEARS = 10  # a judgement: a SimU's own drift is a wrong trend, with a correlation of 0.74 over a decade


def carbon_paths(
    model: RegionModel,
    last_year: int,
    management: Management | None = None,
    response: str = "soc",
    conditions: Conditions = THROUGHOUT,
    resample_from: int | None = None,
) -> CarbonPaths:
    """The stock or the effect of one management for each SimU; by default, the stock under the baseline."""
    management = model.baseline_management() if management is None else management
    years, climates = range(model.first_year - 1, last_year + 1), model.climates
    climate = climates.names[0] if conditions.climate is None else conditions.climate
    if conditions.climate is None and len(climates.names) > 1:
        raise InputError(f"The study has several climates. Give `climate` as one of {some(climates.names)}.")
    weather = climates.weather(model.weather, climates.position(climate))
    typical = climates.typical_years(weather)
    last_recorded = model.first_year + typical[-1] if len(typical) else model.last_simulated_year
    resample_from = max(resample_from or int(last_recorded) + 1, model.first_year)
    when: dict = {"start_year": conditions.start_year, "stop_year": conditions.stop_year, "climate": climate}
    prediction = model.predict(
        response, years, management, typical_from=resample_from if len(typical) else None, **when
    )
    n_resampled = max(last_year + 1 - resample_from, 0) if response == "soc" and len(typical) else 0
    runs_from = (conditions.start_year if response == "effect" else None) or model.first_year
    levels = (TAIL, *SHAPE_LEVELS, 1 - TAIL)
    return CarbonPaths(
        region=model.region,
        climate=climate,
        simu_ids=model.simu_ids,
        years=years,
        last_simulated_year=model.first_year + int(model.scenario_years[model.baseline].min()) - 1,
        mean=prediction.mean[:, 0].T.copy(),
        lowest=prediction.lowest,
        find_extrapolated=lambda: model.extrapolation(management, years, **when).any[:, 0].T,
        errors=_errors(prediction, np.array(years) - runs_from + 1 - model.scenario_years.max()),
        error_shape=(normal_scores(levels), prediction.bands.multiples(levels)),
        random_weather_from=resample_from,
        weather_years=model.first_year + typical,
        weather_impulse=_impulses(model, weather.monthly[:, typical], n_resampled),
        weather_cell=model.cell_rows,
    )


def _errors(prediction: Prediction, past_runs: np.ndarray) -> list[PathError]:
    """Noise changes yearly and drift slowly, while a wrong coefficient or start stays wrong.

    The region's drift is mostly misjudged weather: each year adds a new error, which the soil keeps.
    `past_runs` says by how many years each year lies past the end of the runs.
    """
    bands, spread = prediction.bands, prediction.spread
    noise, with_start, drift = bands.variances(spread)
    start = bands.start_variance(spread)
    lags = np.abs(np.subtract.outer(past_runs, past_runs))
    yearly, fixed = _factor(bands.persistence**lags), np.ones((len(lags), 1))
    # A Matern correlation of order 3/2, whose paths are smooth.
    slow = _factor((1 + lags / DRIFT_YEARS) * np.exp(-lags / DRIFT_YEARS))
    # A random walk whose variance grows as drift's does, scaled to 1 in every year.
    grown = np.maximum(past_runs, 1) ** DRIFT_POWER
    walk = np.tri(len(lags)) * np.sqrt(np.diff(grown, prepend=0) / grown[:, None])
    parts = {
        "noise": (noise, bands.shared[NOISE], yearly),
        "unseen weather": (spread["unseen_weather"], 1, yearly),
        "start": (start, bands.shared[UNKNOWN], fixed),
        "conditions": (spread["conditions"], CONDITIONS_SHARED, fixed),
        "unknown": (with_start - start, bands.shared[UNKNOWN], fixed),
        "region's drift": (bands.shared[DRIFT] * drift, 1, walk),
        "own drift": ((1 - bands.shared[DRIFT]) * drift, 0, slow),
    }

    def sd(variance: np.ndarray) -> np.ndarray:
        by_simu = np.broadcast_to(np.maximum(variance, 0), prediction.mean.shape)[:, 0]
        return np.sqrt(np.ascontiguousarray(by_simu.T))

    return [
        PathError(name, sd(variance), shared, factor)
        for name, (variance, shared, factor) in parts.items()
        if variance.any()
    ]


def _factor(covariance: np.ndarray) -> np.ndarray:
    """Triangular, so that more years leave the earlier ones as they were. The matrix may be singular."""
    return np.linalg.cholesky(covariance + np.diag(1e-10 * covariance.diagonal() + 1e-30))


def _impulses(model: RegionModel, monthly: np.ndarray, n_years: int) -> np.ndarray:
    """(years since, cells, source years): what one year with a source year's weather adds to the stock.

    `monthly` is the weather of the source years. The result is against their mean, which the paths' mean has.
    """
    if not n_years:
        return np.zeros((0, len(monthly), 1))
    response = model.weather_response
    inputs = seasonal_anomalies(monthly, response.normals) @ response.coef.reshape(-1, len(WEATHER_POOLS_YR))
    left = np.exp(-np.arange(n_years)[:, None] / np.array(WEATHER_POOLS_YR))
    return np.einsum("lk,csk->lcs", left, inputs - inputs.mean(1, keepdims=True), order="C")
