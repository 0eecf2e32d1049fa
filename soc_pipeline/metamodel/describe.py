"""Tables and notes that set a region's fitted models beside its data."""

from collections.abc import Iterable

import numpy as np

from soc_pipeline.core.errors import some
from soc_pipeline.core.notes import Notes
from soc_pipeline.metamodel.additive import Additive
from soc_pipeline.metamodel.cube import Cube
from soc_pipeline.metamodel.fits import Fit
from soc_pipeline.metamodel.gaps import weighted_mean_known, where_known
from soc_pipeline.metamodel.model import RegionModel
from soc_pipeline.metamodel.sites import without_outliers
from soc_pipeline.metamodel.tables import PAPER_CHANGES

NOTABLE_GAP = 0.1  # between the soil map and the simulator's start, as a share of the stock; a judgement
LEAST_AREA_HA = 1e-9  # is added to every weight, so that a region without cropland still has a mean


def agreement(
    model: str, source: str, reference: np.ndarray, fitted: np.ndarray, weights: np.ndarray | None = None
) -> dict:
    """A row of `soc_agreement`: the means of two flat arrays of stocks, over the rows that both have."""
    weights = np.ones(len(fitted)) if weights is None else weights
    given = weighted_mean_known(where_known(reference, fitted), weights)
    found = weighted_mean_known(where_known(fitted, reference), weights)
    return {
        "model": model,
        "reference": source,
        "reference_t_c_ha": given,
        "fitted_t_c_ha": found,
        "difference_pct": 100 * (found / given - 1) if given > 0 else np.nan,
    }


def baseline_agreement(model: str, cube: Cube, fitted: np.ndarray) -> dict:
    """The same over the baseline's runs, weighted by cropland. `fitted` is laid out as the cube is."""
    simulated, fitted = (cube.at_baseline(soc.reshape(cube.soc.shape)).ravel() for soc in (cube.soc, fitted))
    return agreement(model, "epic", simulated, fitted, _area(cube).repeat(len(cube.years)))


def response_curves(cube: Cube, model: RegionModel, fitted: np.ndarray) -> dict:
    """Each scenario's mean stock and effect by year, in the runs and as `fitted` to them."""
    area_ha, n_years, curves = _area(cube), len(cube.years), {}
    for prefix, soc in (("epic_", cube.soc), ("", where_known(fitted, cube.soc))):
        curves[f"{prefix}soc_t_c_ha"] = weighted_mean_known(soc, area_ha).ravel()
        effect = weighted_mean_known(soc - cube.at_baseline(soc)[:, None], area_ha).ravel()
        curves[f"{prefix}effect_t_c_ha"] = effect if cube.has_baseline else np.nan * effect
    return {
        "scenario": np.repeat(np.array(cube.scenarios, object), n_years),
        "year": np.tile(cube.years, len(cube.scenarios)),
        "n_applied_kg_ha": np.repeat(model.management_terms.n_kg_ha, n_years),
        "residue_retention_pct": np.repeat(cube.retention_pct, n_years),
        "cropland_ha": np.tensordot(cube.places.cropland_ha, ~np.isnan(cube.soc), 1).ravel(),
        **curves,
    }


def paper_curves(cube: Cube, additive: Additive, change: Fit | None) -> dict[str, np.ndarray | float]:
    """The columns of `response_curves` behind the paper's Figures 3 to 12.

    They are its regressions of the yearly change, at each run's own covariates, averaged over the cropland.
    """
    curves: dict[str, np.ndarray | float] = dict.fromkeys(PAPER_CHANGES.values(), np.nan)
    simulated = cube.response("soc_change")
    for statistic, column in PAPER_CHANGES.items():
        if change and statistic in change.statistics:
            fitted = where_known(additive.fitted(change, statistic).reshape(simulated.shape), simulated)
            curves[column] = weighted_mean_known(fitted, _area(cube)).ravel()
    return curves


def model_simus(model: RegionModel) -> dict:
    return {
        "simu_id": model.simu_ids,
        "baseline": np.array(model.scenarios, object)[model.baseline] if model.has_baseline else None,
        "n_runs": model.has_run.sum(1),
        "start_t_c_ha": model.start_t_c_ha,
        "measured_offset_t_c_ha": model.sites.offset_t_c_ha,
    }


def start_gap(cube: Cube, model: RegionModel, notes: Notes) -> list[dict]:
    """The soil map against the simulator's starting stock: one row, or none if no SimU has both."""
    mapped = cube.places.soil.get("soc0_t_c_ha", np.full(len(cube.soc), np.nan))
    both = model.has_run.any(1) & ~np.isnan(mapped)
    if not both.any():
        return []
    mapped, own = mapped[both], model.start_t_c_ha[both]
    rmse = np.sqrt(np.mean((mapped - own) ** 2))
    if rmse > NOTABLE_GAP * own.mean():
        notes.add(
            "warning",
            f"The soil map differs by over {NOTABLE_GAP:.0%} from the stock with which {cube.simulator} "
            "began (see start_gap). Projections start from the latter, so the gap is not counted as change.",
            topic="start_gap",
        )
    means = {"map_t_c_ha": mapped.mean(), "epic_t_c_ha": own.mean(), "gap_t_c_ha": (mapped - own).mean()}
    return [{"n_simus": len(own), **means, "gap_rmse_t_c_ha": rmse}]


def note_gaps(cube: Cube, model: RegionModel, scenarios: Iterable[str], notes: Notes) -> None:
    """Say what the model had to do without."""
    simu_ids, soil = cube.places.simu_ids, cube.places.soil
    if not cube.has_baseline:
        notes.add("assumption", "The study names no baseline, so SOC is modelled but effects are not.")
    if dropped := sorted(set(scenarios) - set(cube.scenarios)):
        climate = (
            f" under {cube.climate}, the climate with the most runs"
            if len(model.climates.names) > 1 and cube.climate
            else ""
        )
        notes.add(
            "left_out", f"These scenarios have no SOC values{climate}, and so no model: {some(dropped)}."
        )
    if (lacking := np.isnan([*soil.values(), cube.places.cropland_ha]).any(0)).any():
        message = (
            "For a missing soil value, the pools model takes the region's mean and flags the projections."
        )
        notes.add("assumption", message, simu_ids[lacking])
    for name, kept in without_outliers(soil, model.has_run.sum(1) > 0).items():
        if name != "soc0_t_c_ha" and (outlier := np.isnan(kept) & ~np.isnan(soil[name])).any():
            message = (
                f"A value of {name} lies far from all others in its region, so the pools model ignores it."
            )
            notes.add("warning", message, simu_ids[outlier])


def _area(cube: Cube) -> np.ndarray:
    return cube.places.cropland_ha + LEAST_AREA_HA
