"""Check the models' settings against the data, and a fitted model against its held-out errors."""

from collections.abc import Sequence

import pandas as pd

from soc_pipeline.contracts.hypercube import run_climates
from soc_pipeline.contracts.responses import BAND_LEVELS
from soc_pipeline.core.errors import InputError, InStudy, some
from soc_pipeline.metamodel.fits import RegionFit
from soc_pipeline.metamodel.settings import (
    FURTHER_WEATHER,
    MAX_EFFECT_ERROR,
    MIN_COVERAGE,
    Models,
    Projection,
)
from soc_pipeline.sources.weather.climates import climate_names

MAX_PROJECTED_VALUES = 80_000_000  # in one region: 5,000 SimUs x 16 scenarios x 41 years fit
LAST_WARMING_YEAR = 2100  # to which the linear changes of `[warming]` are projected
SLACK_T_C_HA = 0.01  # an error this small is always acceptable


def check_settings(
    models: Models,
    projection: Projection,
    simus: pd.DataFrame,
    scenarios: pd.DataFrame | None,
    weather: pd.DataFrame | None,
    warming: pd.DataFrame | None,
) -> None:
    """Refuse all the settings that these tables cannot meet."""
    offered = [name for name in simus.select_dtypes("floating") if name != "weather_cell"]
    problems, last_year = [], 0
    if weather is not None:
        offered += [name for name in FURTHER_WEATHER if weather[name].notna().any()]
        last_year = weather["year"].max()
    if unknown := [name for name in models.covariates if name not in offered]:
        problems.append(
            f"models.covariates: the study supplies no {some(unknown)}. "
            f"Add it to [soil] or [simus], or choose among {some(offered, 20)}."
        )
    if scenarios is not None and len(scenarios):
        first_year = scenarios.groupby("region")["first_year"].min().max()
        last_year = max(last_year, scenarios["last_year"].max(), 0 if warming is None else LAST_WARMING_YEAR)
        start_years = [projection.start_year] if projection.start_year else []
        for key, years in (("years", projection.years), ("start_year", start_years)):
            if outside := [year for year in years if not first_year <= year <= last_year]:
                problems.append(
                    f"projection.{key}: {some(outside)} is not between the first simulated year, "
                    f"{first_year}, and the last with weather, {last_year}. "
                    "For later years, add weather or use [outlook]."
                )
        if start_years and simus["baseline"].isna().all():
            problems.append("projection.start_year needs a baseline to keep until then. Set `baseline`.")
        of_runs = run_climates(scenarios)
        n_climates = len({*climate_names(weather, warming), *of_runs}) or 1
        n_runs = (scenarios["region"].value_counts() * simus["region"].value_counts()).max()
        per_run_and_year = 2 * (len({*BAND_LEVELS, *models.quantiles}) + 1) * n_climates
        if (values := n_runs * len(set(projection.years)) * per_run_and_year) > MAX_PROJECTED_VALUES:
            problems.append(
                f"projection.years: a region would need {values:,.0f} values, and the limit is "
                f"{MAX_PROJECTED_VALUES:,}. Ask for fewer years or quantiles."
            )
        if models.spin_up_years >= (longest := (scenarios["last_year"] - scenarios["first_year"]).max() + 1):
            problems.append(f"models.spin_up_years leaves none of the {longest} simulated years. Lower it.")
    if problems:
        raise InputError(*map(InStudy, problems))


def judge(result: RegionFit, scores: Sequence[dict], decides: bool = True) -> None:
    """Judge the model that the region's results rest on, by its rows of `validation`.

    A model that `decides` nothing, because policies simulate directly, gets a note and fails no check.
    """
    used = [row for row in scores if row["model"] == "pools"] or scores
    errors, narrow = [], []
    for row in used:
        what = f"{row['response']} for held-out {row['held_out'].replace('simus', 'SimUs')}"
        result.figures[f"rmse_{row['response']}_held_out_{row['held_out']}"] = round(float(row["rmse"]), 3)
        limit = row["no_change_rmse"] * (MAX_EFFECT_ERROR if row["response"] == "effect" else 1)
        if row["rmse"] > limit + SLACK_T_C_HA:
            errors.append(f"{what} errs by {row['rmse']:.2f} t C/ha, over the {limit:.2f} that is acceptable")
        if row["coverage"] < MIN_COVERAGE:
            narrow.append(f"{row['coverage']:.0%} of {what}")
    if not decides:
        if errors or narrow:
            message = (
                "The meta-model misses some held-out stocks or effects; see `validation`. No policy uses it."
            )
            result.notes.add("assumption", message, topic="validation")
        return
    if errors or not used:
        result.inaccuracy = f"The model's {'; '.join(errors)}." if used else "Too few rows to hold any out."
    if narrow:
        result.miscalibration = f"The 5-95 % band held only {' and '.join(narrow)}."
