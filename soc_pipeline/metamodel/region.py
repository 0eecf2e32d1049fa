"""Fit, validate and describe one region's models."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd
import pyarrow as pa

from soc_pipeline.contracts.hypercube import is_built_in
from soc_pipeline.core.errors import StepError
from soc_pipeline.metamodel import describe, tables
from soc_pipeline.metamodel.additive import PAPER_COVARIATES, Additive
from soc_pipeline.metamodel.calibration import calibrate
from soc_pipeline.metamodel.checks import judge
from soc_pipeline.metamodel.cube import FLOWS, Places, read_cube
from soc_pipeline.metamodel.fits import Fit, RegionFit
from soc_pipeline.metamodel.futures import with_early_years, with_futures
from soc_pipeline.metamodel.late import align_late_runs
from soc_pipeline.metamodel.measured_alone import MIN_MEASUREMENTS, MeasuredRuns
from soc_pipeline.metamodel.measurements import residuals_of
from soc_pipeline.metamodel.pools import fit_pools
from soc_pipeline.metamodel.publish import covariate_rows, fit_pools_quantiles
from soc_pipeline.metamodel.runs import KEY_COLUMNS
from soc_pipeline.metamodel.settings import Models
from soc_pipeline.metamodel.store import model_arrays
from soc_pipeline.metamodel.validation import Challengers, validate
from soc_pipeline.sources.weather.climates import weather_of

HYPERCUBE_COLUMNS = (
    *KEY_COLUMNS,
    "soc_t_c_ha",
    "soc0_epic_t_c_ha",
    "organic_n_kg_ha",
    "amendment_c_t_c_ha",
    *FLOWS,
)


@dataclass(frozen=True)
class RegionInputs:
    """One region's rows of the lake's tables. It needs runs with their scenarios, or measurements."""

    region: str
    simus: pd.DataFrame
    hypercube: pa.Table | None = None
    scenarios: pd.DataFrame | None = None
    weather: pd.DataFrame | None = None
    warming: pd.DataFrame | None = None
    observations: pd.DataFrame | None = None


def fit_region(inputs: RegionInputs, settings: Models, seed: int = 0) -> RegionFit:
    """Both models of the simulator's runs; or, without runs, the paper's model of the measurements.

    Measurements are only compared with a model of runs here. `measurements` corrects it afterwards.
    """
    rng = np.random.default_rng([seed, zlib.crc32(inputs.region.encode())])
    if inputs.hypercube is not None and inputs.scenarios is not None:
        return _fit_runs(inputs, inputs.hypercube, inputs.scenarios, settings, rng)
    if inputs.observations is not None and len(inputs.observations) >= MIN_MEASUREMENTS:
        return _fit_measurements(inputs, inputs.observations, settings, rng)
    result = RegionFit(inputs.region)
    result.notes.add("left_out", f"A region without runs needs {MIN_MEASUREMENTS} measurements for a model.")
    return result


def _fit_runs(
    inputs: RegionInputs,
    hypercube: pa.Table,
    scenarios: pd.DataFrame,
    settings: Models,
    rng: np.random.Generator,
) -> RegionFit:
    result = RegionFit(inputs.region)
    # Combinations of practices are simulated directly, and would each need terms of their own.
    if "combined" in scenarios:
        scenarios = scenarios[~scenarios["combined"].fillna(False).astype(bool)]
    cube, runs = read_cube(inputs.region, hypercube, scenarios, inputs.simus, inputs.weather, settings)
    additive = Additive.of_runs(cube, runs)
    responses = {name: cube.response(name) for name in ("soc", "soc_change")}
    fits = _fit_additive(result, additive, responses, settings)
    agreement = []
    if "soc" in fits:
        agreement.append(describe.baseline_agreement("additive", cube, additive.fitted(fits["soc"])))
    paper_curves = describe.paper_curves(cube, additive, fits.get("soc_change"))

    cube, late = align_late_runs(cube)
    if len(late):
        message = (
            "Some runs begin after the region's first year. The pools model moves them back to that year."
        )
        result.notes.add("assumption", message, cube.places.simu_ids[late], topic="timing")
    model, refits = calibrate(cube, fit_pools(cube, with_errors=True), rng)
    scores, samples = validate(cube, model, refits, Challengers(cube, additive, settings.boosting, rng), rng)
    result.add(tables.VALIDATION, scores)
    result.add(tables.VALIDATION_SAMPLE, samples)
    judge(result, scores, decides=not is_built_in(cube.simulator))

    model = with_early_years(cube, model)
    model = replace(model, interpolated=tuple(compress(cube.scenarios, cube.interpolated)))
    fitted = model.predict("soc", cube.years).mean
    agreement.append(describe.baseline_agreement("pools", cube, fitted))
    result.add(tables.RESPONSE_CURVES, [describe.response_curves(cube, model, fitted) | paper_curves])
    model = with_futures(cube, runs, model, inputs.weather, inputs.warming, result.notes)
    if inputs.observations is not None and len(inputs.observations):
        measured = inputs.observations["soc_t_c_ha"].to_numpy()
        predicted = measured - residuals_of(model, inputs.observations).residual
        agreement.append(describe.agreement("pools", "observations", measured, predicted))

    _add_fits(result, [*fits.values(), *fit_pools_quantiles(cube, model, settings.quantiles)])
    result.add(tables.SOC_AGREEMENT, agreement)
    result.add(tables.MODEL_COVARIATES, covariate_rows(model))
    result.add(tables.MODEL_SIMUS, [describe.model_simus(model)])
    result.add(tables.START_GAP, describe.start_gap(cube, model, result.notes))
    result.tables[tables.MODEL_ARRAYS] = model_arrays(model)
    describe.note_gaps(cube, model, scenarios["scenario"], result.notes)
    return result


def _fit_measurements(
    inputs: RegionInputs, measured: pd.DataFrame, settings: Models, rng: np.random.Generator
) -> RegionFit:
    result = RegionFit(inputs.region)
    weather = None if inputs.weather is None else weather_of(inputs.weather)
    data = MeasuredRuns.of(Places.of(inputs.simus, weather, settings, measured["year"].min()), measured)
    fits = _fit_additive(result, data.additive, {"soc": data.soc}, settings)
    if not fits:
        raise StepError("none of its measurements has every covariate. Supply them, or exclude the region.")
    _add_fits(result, list(fits.values()))
    scores = data.validate(rng)
    result.add(tables.VALIDATION, scores)
    judge(result, scores)
    fitted = data.additive.fitted(fits["soc"]).ravel()
    result.add(
        tables.SOC_AGREEMENT,
        [describe.agreement("additive", "observations", data.soc.ravel(), fitted)],
    )
    return result


def _fit_additive(
    result: RegionFit, additive: Additive, responses: dict[str, np.ndarray], settings: Models
) -> dict[str, Fit]:
    """The fit of each response that has complete rows. Its importance and notes go to the result."""
    found = {
        name: pair for name, y in responses.items() if (pair := additive.fit(name, y, settings.quantiles))
    }
    result.add(tables.IMPORTANCE, [ranking for _, ranking in found.values()])
    if absent := [
        name for name in (*PAPER_COVARIATES, *settings.covariates) if name not in additive.variables
    ]:
        result.notes.add(
            "assumption", f"The additive model leaves out what the data cannot supply: {', '.join(absent)}."
        )
    lacking = int(np.sum(~np.isnan(responses["soc"].reshape(additive.complete.shape)) & ~additive.complete))
    result.figures["rows_left_out_of_additive"] = lacking
    if lacking:
        result.notes.add(
            "left_out", f"{lacking:,} rows lack a covariate and are left out of the additive model."
        )
    return {name: fit for name, (fit, _) in found.items()}


def _add_fits(result: RegionFit, fits: Sequence[Fit]) -> None:
    result.add(tables.COEFFICIENTS, [fit.coefficient_rows() for fit in fits])
    result.add(tables.FIT_QUALITY, [row for fit in fits for row in fit.quality_rows()])
    for fit in fits:
        if np.isfinite(r2 := fit.quality[0]["r2"]):
            result.figures[f"r2_{fit.model}_{fit.response}"] = round(float(r2), 4)
