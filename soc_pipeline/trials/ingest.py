"""Reads and checks one trial and its population."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from soc_pipeline.core.errors import InputError, InStudy, Problems, some
from soc_pipeline.policy.settings import QUANTITIES
from soc_pipeline.trials import tables
from soc_pipeline.trials.amounts import WHOLE_AMOUNTS, amount_columns, has_costs, stated_amounts
from soc_pipeline.trials.changes import arm_materials
from soc_pipeline.trials.covariates import inside, refuse_missing
from soc_pipeline.trials.design import Plots, as_label
from soc_pipeline.trials.learners import choose
from soc_pipeline.trials.population import (
    StudySimus,
    area_column,
    count_sites,
    read_fields,
    unmeasured_site_sd,
)
from soc_pipeline.trials.samples import read_plots
from soc_pipeline.trials.settings import Trial, TrialPolicy
from soc_pipeline.trials.stored import TrialOutput, covariate_names, covariate_rows, trial_design
from soc_pipeline.trials.targeting import rule_faults

MOST_PLOTS, MOST_COLUMNS = 5000, 40  # beyond them the held-out analysis would take many minutes


def read_trial(
    trial: Trial,
    paths: Sequence[Path],
    population_paths: Sequence[Path] = (),
    simus: StudySimus | None = None,
) -> TrialOutput:
    """The trial's rows of `tables.INGESTED`. What its analysis or policies cannot use is refused now."""
    with _naming_the_trial(trial, paths):
        sampled = read_plots(trial, paths)
        plots, warnings = trial_design(trial, sampled.plots)
        _check_size(trial, plots)
    stocks = sampled.plots["unit"].iloc[0] == tables.STOCK
    output = TrialOutput(trial.name, sample_headers=sampled.headers)
    with _naming_the_trial(trial, population_paths):
        if trial.population:
            used = [covariate.name for covariate in plots.covariates]
            fields = read_fields(
                trial, trial.population, population_paths, simus, used, stocks, output.field_headers
            )
        else:
            fields = _own_plots(trial, plots, sampled.plots)
        inside(plots.covariates, fields, area_column(fields))  # refuses fields that all lie outside
        for name in amount_columns(trial):
            refuse_missing(fields[name])
    with _naming_the_trial(trial):
        _check_sites(trial, plots, sampled.plots)
        stated = stated_amounts(trial, plots.labels, fields, stocks)
        _check_policies(trial, plots, fields, stated, stocks)
        imported_t_c_ha = stated["imported_c_t_c_ha"] if stocks else np.zeros((0, len(plots.arms)))
        assumptions = [
            *sampled.assumptions,
            *_guessed_materials(trial, plots.labels, imported_t_c_ha),
            *_assumptions_of_totals(trial, plots, sampled.plots, fields),
        ]

    for assumption in assumptions:
        output.note("assumption", f"Trial '{trial.name}': {assumption}")
    if len(sampled.flags):
        first = sampled.flags.iloc[0]
        warnings.append(
            f"Samples that look implausible or lack a value: {len(sampled.flags)}, such as {first['sample']} "
            f"({first['reason']}). Implausible ones are still used; see trial_flags."
        )
    for warning in warnings:
        output.note("warning", f"Trial '{trial.name}': {warning}")
    output.add(tables.TRIAL_PLOTS, sampled.plots)
    covariates = covariate_names(trial, sampled.plots)
    output.add(tables.TRIAL_COVARIATES, covariate_rows(sampled.plots, "plot", covariates))
    output.add(tables.TRIAL_FLAGS, sampled.flags)
    output.add(tables.TRIAL_FIELDS, fields)
    further = list(fields.columns.drop(["field", "area_ha"]))
    output.add(tables.TRIAL_FIELD_VALUES, covariate_rows(fields, "field", further))
    return output


@contextmanager
def _naming_the_trial(trial: Trial, paths: Sequence[Path] = ()) -> Iterator[None]:
    """Put the trial's name before each problem, and before that its files or else the study file."""
    try:
        yield
    except InputError as error:
        problems = Problems()
        for problem in error.args:
            named = f"trial '{trial.name}': {problem}"
            if not paths or isinstance(problem, InStudy):
                problems.add(InStudy(named))
            elif any(str(path) in problem for path in paths):
                problems.add(named)
            else:
                problems.add(f"{some(paths, 2)}: {named}")
        problems.refuse()


def _check_size(trial: Trial, plots: Plots) -> None:
    """Refuse a trial that is too large to analyse, or too small to determine its learner."""
    if len(plots) > MOST_PLOTS or plots.x.shape[1] > MOST_COLUMNS:
        raise InputError(
            f"{len(plots):,} plots with {plots.x.shape[1]} covariates and categories pass the limits of "
            f"{MOST_PLOTS:,} and {MOST_COLUMNS}. Split the trial, or use fewer covariates."
        )
    choose(trial.learner, plots, trial.spline_knots, seed=0)


def _own_plots(trial: Trial, plots: Plots, rows: pd.DataFrame) -> pd.DataFrame:
    """The plots as the fields of a trial that has no population."""
    if named := amount_columns(trial):
        raise InputError(
            f"'{named[0]}' would be a column of the population, but there is none. Give a number."
        )
    covariates = plots.table[[covariate.name for covariate in plots.covariates]]
    return covariates.assign(field=plots.table.index, area_ha=rows.set_index("plot")["area_ha"])


def _check_sites(trial: Trial, plots: Plots, rows: pd.DataFrame) -> None:
    population = trial.population
    if population and not population.extrapolate and not plots.covariates and count_sites(rows) == 1:
        raise InputError(
            "It lies at one site and has no covariate, so nothing shows that the population's fields are "
            "like its plots. Set extrapolate = true in population to scale it up all the same; the spread "
            "between sites is then in its intervals. If it has several sites, name them: "
            'columns = { site = "..." }.'
        )


def _guessed_materials(trial: Trial, arms: list[str], imported_t_c_ha: np.ndarray) -> list[str]:
    """A sentence on the arms that bring in carbon, as (fields, arms), without saying what it is."""
    if isinstance(trial.material, str):
        return []
    named = {as_label(arm) for arm in trial.material or {}}
    guessed = [
        f"{material} in '{arm}'"
        for arm, material, by_field in zip(arms, arm_materials(trial, arms), imported_t_c_ha.T, strict=True)
        if by_field.any() and arm not in named
    ]
    remedy = 'If it is not, set material to "straw", "manure" or "compost".'
    return [f"Its imported carbon is taken to be {', '.join(guessed)}. {remedy}"] if guessed else []


def _assumptions_of_totals(trial: Trial, plots: Plots, rows: pd.DataFrame, fields: pd.DataFrame) -> list[str]:
    """What its policies take for granted when they add up the fields."""
    found = []
    if site_sd := unmeasured_site_sd(trial, plots, rows):
        sites = (
            "one site, as far as its file says" if count_sites(rows) == 1 else f"{count_sites(rows)} sites"
        )
        found.append(
            f"It lies at {sites}, so its policies' intervals include a further SD of {100 * site_sd:.0f} % "
            "for the spread between sites."
        )
    if area_column(fields) is None:
        found.append("Its plots have no area_ha and it has no population, so its policies give no totals.")
    return found


def _check_policies(
    trial: Trial, plots: Plots, fields: pd.DataFrame, stated: dict[str, np.ndarray], stocks: bool
) -> None:
    quantities = [quantity for name, quantity in WHOLE_AMOUNTS.items() if name in stated]
    if stocks:
        quantities += ["soc_gain_t_c", "net_t_co2e"]
    problems = Problems()
    for policy in trial.policies:
        faults = rule_faults(policy, fields, plots.labels, quantities, has_costs(stated))
        if policy.objective == "net_co2e" and not stocks:
            faults.append(
                'CO2e needs stocks, not concentrations. Give a bulk density, or set objective = "soc".'
            )
        if area_column(fields) is None and _needs_areas(policy):
            faults.append(
                "A budget, a set-up cost or a limit on a total needs real areas. Give the trial a population "
                "or a column area_ha, or use top_share."
            )
        for fault in faults:
            problems.add(f"policy '{policy.name}': {fault}")
    problems.refuse()


def _needs_areas(policy: TrialPolicy) -> bool:
    limited = (QUANTITIES[limit.quantity] for limit in policy.limits)
    totals = any(not each.as_pct and each.total != "treated_units" for each in limited)
    return totals or policy.budget_eur_yr is not None or bool(policy.setup)
