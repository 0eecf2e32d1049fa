"""Correct the `pools` model by measured SOC.

A measurement's residual d against the model is taken to be

    d = a(region) + b(SimU) + stretch(region) x the model's effect + noise

The offsets a and b go into the starting stock, and effects are multiplied by 1 + stretch. By default each
measurement counts by its precision, and the regions share one stretch (see `pooling`). A study may instead
state a weight for all measurements, and then each region stands alone.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from soc_pipeline.core.notes import Notes
from soc_pipeline.core.schema import Table
from soc_pipeline.metamodel.calibration import FOLDS
from soc_pipeline.metamodel.describe import model_simus
from soc_pipeline.metamodel.fields import stated_management
from soc_pipeline.metamodel.model import MeasuredCorrection, RegionModel
from soc_pipeline.metamodel.pooling import (
    LOCAL_SD,
    OFFSET_SD_T_C_HA,
    SHARED_SD,
    Pooled,
    Residuals,
    pool,
    relative_error,
)
from soc_pipeline.metamodel.publish import corrected_coefficients
from soc_pipeline.metamodel.responses import by_kind
from soc_pipeline.metamodel.store import model_arrays, model_from_arrays
from soc_pipeline.metamodel.tables import COEFFICIENTS, MODEL_ARRAYS, MODEL_SIMUS, OBSERVATION_FIT

LEAST_FACTOR = 0.05  # an error is stated as a share of the factor, which must therefore stay above 0


@dataclass(frozen=True)
class _Weighting:
    """How much each thing counts, where the belief that a SimU has no offset of its own counts 1."""

    measurements: np.ndarray
    no_regional_offset: float
    no_stretch: float


def residuals_of(model: RegionModel, measured: pd.DataFrame) -> Residuals:
    """The model against one region's rows of `observations`. A history holds from the first year."""
    simu = np.searchsorted(model.simu_ids, measured["simu_id"])
    plots = model.subset(simu)
    management, has_history = stated_management(
        measured, plots.sites, model.scenarios, model.management_terms
    )
    years, year = np.unique(measured["year"], return_inverse=True)
    own_year = np.arange(len(simu)), 0, year
    predicted = plots.predict("soc", years, management).mean[own_year]
    effects = {}
    if model.has_baseline:
        parts, levers, _ = plots.effect_parts(years, management)
        effects = {
            kind: part[own_year] for kind, part in by_kind(model.management_terms, parts, levers).items()
        }
    stated_sd = measured.reindex(columns=["soc_sd_t_c_ha"]).to_numpy(float)[:, 0]
    return Residuals(
        simu=simu,
        age=(years - model.first_year + 1)[year],
        has_history=has_history,
        effects=effects,
        residual=measured["soc_t_c_ha"].to_numpy() - predicted,
        stated_variance=np.nan_to_num(stated_sd) ** 2,
    )


def observation_fit(
    models: Iterable[RegionModel], measured: pd.DataFrame, weight: float | None, seed: int
) -> pd.DataFrame:
    """The rows of `observation_fit`: how each region's model misses, and the factor for its effects.

    A region without measurements has a row only if those of other regions say something of effects.
    """
    regions, residuals, runs_weight = [], {}, {}
    for model in models:
        regions.append(model.region)
        if len(rows := measured[measured["region"] == model.region]):
            residuals[model.region] = residuals_of(model, rows)
            runs_weight[model.region] = 0 if weight is None else _weight_of_runs(model)
    pooled = pool(residuals) if weight is None and residuals else None
    fits = []
    for region in regions:
        fit: dict[str, object] = {"region": region, "n_observations": 0, "n_with_history": 0}
        if pooled:
            fit |= _pooled_columns(pooled, region)
        if found := residuals.get(region):
            weighting = _weighting(found, weight, fit, runs_weight[region])
            if "effect_factor" not in fit:
                fit["effect_factor"] = 1 + _own_stretch(found, weighting)
            fit |= _scores(found, weighting, np.random.default_rng(seed))
        if found or (pooled and pooled.has_evidence):
            fits.append(dict.fromkeys(OBSERVATION_FIT.names) | fit)
    return pd.DataFrame(fits, columns=OBSERVATION_FIT.names)


def corrected_tables(
    coefficients: pd.DataFrame | None,
    arrays: pa.Table | None,
    measured: pd.DataFrame | None,
    fit: pd.DataFrame | None,
    weight: float | None,
) -> dict[Table, pd.DataFrame | pa.Table]:
    """One region's final tables, from its uncorrected ones and any row of `observation_fit`."""
    if coefficients is None or arrays is None:
        return {} if coefficients is None else {COEFFICIENTS: coefficients}
    model = model_from_arrays(arrays)
    if fit is not None and len(fit):
        model = corrected(
            model, pd.DataFrame() if measured is None else measured, fit.iloc[0].to_dict(), weight
        )
        coefficients = corrected_coefficients(coefficients, fit["effect_factor"].iloc[0], model.offset_t_c_ha)
    return {
        COEFFICIENTS: coefficients,
        MODEL_SIMUS: pd.DataFrame(model_simus(model)).assign(region=model.region),
        MODEL_ARRAYS: model_arrays(model),
    }


def corrected(model: RegionModel, measured: pd.DataFrame, fit: Mapping, weight: float | None) -> RegionModel:
    """The model with its region's offsets, and the effect factor of its row of `observation_fit`."""
    factor, sites = fit["effect_factor"], model.sites
    regional, by_simu = 0.0, np.zeros(len(model.simu_ids))
    if len(measured):
        found = residuals_of(model, measured)
        left = found.residual - (factor - 1) * found.effect
        regional, by_simu = _offsets(found.simu, left, _weighting(found, weight, fit), len(by_simu))
    own_trend = sites.own_trend.copy()
    # The baseline keeps its path, so the trend makes up for the change in its management terms.
    own_trend[..., 1:] -= (
        (factor - 1) * model.management_terms.values(model.baseline_management()) @ model.slopes
    )
    sites = replace(
        sites,
        offset_t_c_ha=np.maximum(by_simu, -sites.start_t_c_ha),
        own_response=factor * sites.own_response,
        own_early=factor * sites.own_early,
        own_trend=own_trend,
    )
    error = MeasuredCorrection(factor)
    if weight is None and pd.notna(fit["effect_factor_sd"]):
        error = MeasuredCorrection(
            factor, relative_error(factor, fit["effect_factor_sd"]), tuple(fit["measured_kinds"])
        )
    response = replace(model.response, coef=factor * model.response.coef)
    return replace(
        model,
        sites=sites,
        response=response,
        early=factor * model.early,
        offset_t_c_ha=regional,
        correction=error,
    )


def factor_notes(fit: pd.DataFrame) -> Notes:
    """Say by how much measurements have changed the effects, from the rows of `observation_fit`."""
    notes, factors = Notes(), fit["effect_factor"].astype(float).round(2)
    if (factors != 1).any():
        span = " to ".join(f"{factor:.2f}" for factor in sorted({factors.min(), factors.max()}))
        message = (
            f"Because of measurements, simulated effects are multiplied by {span}. So are the gains of "
            "the runs that policies are checked against."
        )
        notes.add("result", message, topic="measurements")
    return notes


def simu_folds(simu: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Masks of the rows that are held out together, which are whole SimUs."""
    simus = rng.permutation(np.unique(simu))
    return [np.isin(simu, fold) for fold in np.array_split(simus, min(FOLDS, len(simus)))]


def _pooled_columns(pooled: Pooled, region: str) -> dict[str, object]:
    stretch, sd = pooled.of_region.get(region, pooled.elsewhere) if pooled.has_evidence else (0, np.nan)
    return {
        "effect_factor": max(1 + stretch, LEAST_FACTOR),
        "effect_factor_sd": sd,
        "measured_kinds": list(pooled.kinds),
        "noise_sd_t_c_ha": pooled.noise_sd_t_c_ha,
        "simu_sd_t_c_ha": pooled.simu_sd_t_c_ha,
    }


def _weighting(
    found: Residuals, weight: float | None, fit: Mapping, runs_weight: float = np.inf
) -> _Weighting:
    """By precision; or, with a stated weight, so that all the runs of one SimU count 1 for no correction."""
    if weight is None:
        between = fit["simu_sd_t_c_ha"] ** 2
        noise = fit["noise_sd_t_c_ha"] ** 2 + found.stated_variance
        return _Weighting(
            between / noise, between / OFFSET_SD_T_C_HA**2, between / (SHARED_SD**2 + LOCAL_SD**2)
        )
    return _Weighting(np.full(len(found.simu), weight), 1, runs_weight)


def _weight_of_runs(model: RegionModel) -> float:
    """What the runs say against a stretch: the sum over SimUs with runs of their mean squared effect."""
    if not model.has_baseline:
        return np.inf
    effects = model.predict("effect", np.arange(model.first_year, model.last_simulated_year + 1)).mean
    return float(np.sum(np.mean(effects[model.has_run.any(1)] ** 2, (1, 2)))) + 1e-9


def _own_stretch(found: Residuals, weighting: _Weighting) -> float:
    """Weighted least squares on one region's rows with a history, after the offsets have taken their part."""
    with_history = replace(weighting, measurements=weighting.measurements * found.has_history)
    contrast = _beyond_offsets(found.simu, found.effect, with_history) * with_history.measurements
    return max(contrast @ found.residual / (contrast @ found.effect + weighting.no_stretch), -1)


def _offsets(
    simu: np.ndarray, values: np.ndarray, weighting: _Weighting, n_simus: int
) -> tuple[float, np.ndarray]:
    """Minimise sum w (value - a - b[simu])^2 + no_regional_offset a^2 + sum b^2. Returns a, and a + b."""
    weights = weighting.measurements
    counts, sums = np.bincount(simu, weights, n_simus), np.bincount(simu, weights * values, n_simus)
    regional = np.sum(sums / (counts + 1)) / (np.sum(counts / (counts + 1)) + weighting.no_regional_offset)
    return float(regional), regional + (sums - counts * regional) / (counts + 1)


def _beyond_offsets(simu: np.ndarray, values: np.ndarray, weighting: _Weighting) -> np.ndarray:
    """What is left of the values once the offsets have taken their part."""
    return values - _offsets(simu, values, weighting, simu.max() + 1)[1][simu]


def _scores(found: Residuals, weighting: _Weighting, rng: np.random.Generator) -> dict[str, object]:
    """The errors without a correction, and with one from the region's other SimUs."""
    held_out = np.zeros(len(found.simu))
    for fold in simu_folds(found.simu, rng):
        others = replace(weighting, measurements=weighting.measurements * ~fold)
        left = found.residual - _own_stretch(found, others) * found.effect
        held_out[fold] = _beyond_offsets(found.simu, left, others)[fold]
    return {
        "n_observations": len(found.simu),
        "n_with_history": found.has_history.sum(),
        "epic_bias_t_c_ha": -found.residual.mean(),
        "rmse_without": np.sqrt(np.mean(found.residual**2)),
        "rmse_with": np.sqrt(np.mean(held_out**2)),
    }
