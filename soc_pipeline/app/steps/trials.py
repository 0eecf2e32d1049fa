"""Reading the study's field trials, the analysis of each, and their policies."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from soc_pipeline.account.settings import Accounting, Prices
from soc_pipeline.account.tables import SIMU_WETNESS
from soc_pipeline.app.steps.geo import soil_depth_cm
from soc_pipeline.app.steps.policy import job_units
from soc_pipeline.app.study import Study
from soc_pipeline.contracts.simus import SIMUS
from soc_pipeline.core.errors import Problems
from soc_pipeline.core.schema import Table
from soc_pipeline.lake.step import Job, Step
from soc_pipeline.sources.readers.paths import unfolded
from soc_pipeline.trials import tables
from soc_pipeline.trials.settings import UNCONSTRAINED, Trial, TrialPolicy

if TYPE_CHECKING:
    from soc_pipeline.trials.stored import TrialOutput

_ONLY_FOR_POLICIES = (
    "cost_eur_ha_yr",
    "emissions_t_co2e_ha_yr",
    "n_kg_ha_yr",
    "grain_t_dm_ha_yr",
    "straw_t_dm_ha_yr",
    "material",
    "wetness",
)


@dataclass(frozen=True)
class TrialInputSettings:
    trials: tuple[Trial, ...]
    exclude_regions: tuple[str, ...]
    soil_depth_cm: float


@dataclass(frozen=True)
class TrialAnalysisSettings:
    trial: Trial  # without what only its policies use, so that a change to those refits nothing
    top_shares: tuple[float, ...]
    seed: int


@dataclass(frozen=True)
class TrialPolicySettings:
    trial: Trial  # without its policies, so that each is rebuilt alone
    policy: TrialPolicy
    prices: Prices
    accounting: Accounting
    seed: int


def trial_inputs(job: Job, settings: TrialInputSettings) -> None:
    """Read and check each trial's samples and population, and turn cores into plot means."""
    from soc_pipeline.trials.ingest import read_trial
    from soc_pipeline.trials.population import StudySimus

    simus = None
    if job.has(SIMUS):
        rows = job.read(SIMUS)
        simus = StudySimus(rows[~rows["region"].isin(settings.exclude_regions)], settings.soil_depth_cm)
    problems, outputs = Problems(), []
    for trial in settings.trials:
        samples, fields = _source_labels(trial)
        with problems.gather():
            outputs.append(read_trial(trial, job.sources[samples], job.sources.get(fields, ()), simus))
            job.headers[samples] = outputs[-1].sample_headers
            if fields in job.sources:
                job.headers[fields] = outputs[-1].field_headers
    problems.refuse()
    for table in tables.INGESTED:
        job.write(table, pd.concat([output.tables[table] for output in outputs]))
    job.notes.extend(note for output in outputs for note in output.notes)


def trials(job: Job, settings: TrialAnalysisSettings) -> None:
    """Each trial's effects, and the held-out value of targeting."""
    from soc_pipeline.trials.analysis import analyse

    trial = settings.trial
    flagged = len(_rows(job, trial, tables.TRIAL_FLAGS))
    output = analyse(trial, *_plots_and_fields(job, trial), flagged, settings.top_shares, settings.seed)
    _write(job, output)
    job.metadata.update(
        recommendation=output.tables[tables.TRIAL_SUMMARY]["recommendation"].item(),
        held_out_gain=output.tables[tables.TRIAL_VALUES].query("top_share == 1")["gain"].item(),
    )


def trial_policies(job: Job, settings: TrialPolicySettings) -> None:
    """The arm that each policy of a trial gives each field, and what that gains and costs."""
    from soc_pipeline.trials.policies import AnalysedTrial, plan_policy

    trial = settings.trial
    recommendation = _rows(job, trial, tables.TRIAL_SUMMARY)["recommendation"].item()
    averages = _rows(job, trial, tables.TRIAL_EFFECTS)
    plots, fields = _plots_and_fields(job, trial)
    if trial.population and trial.population.simus and job.has(SIMU_WETNESS) and "wetness" not in fields:
        from soc_pipeline.trials.population import field_names

        units = job_units(job)
        climate = units[["wetness", "irrigated"]].set_axis(field_names(trial.population, units))
        fields = fields.join(climate[~climate.index.duplicated()])  # excluded regions may repeat a name
    analysed = AnalysedTrial(trial, plots, fields, averages, recommendation)
    _write(job, plan_policy(analysed, settings.policy, settings.prices, settings.accounting, settings.seed))


def _rows(job: Job, trial: Trial, table: Table) -> pd.DataFrame:
    rows = job.read(table) if job.has(table) else table.arrow.empty_table().to_pandas()
    return rows[rows["trial"] == trial.name]


def _plots_and_fields(job: Job, trial: Trial) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The trial's rows of each, with their covariates."""
    from soc_pipeline.trials.stored import with_covariates

    rows = partial(_rows, job, trial)
    return (
        with_covariates(rows(tables.TRIAL_PLOTS), rows(tables.TRIAL_COVARIATES), "plot"),
        with_covariates(rows(tables.TRIAL_FIELDS), rows(tables.TRIAL_FIELD_VALUES), "field"),
    )


def _write(job: Job, output: "TrialOutput") -> None:
    for table, rows in output.tables.items():
        if len(rows):
            job.write(table, rows)
    job.notes.extend(output.notes)


def _source_labels(trial: Trial) -> tuple[str, str]:
    return f"trial {trial.name}", f"population of {trial.name}"


def _sources(study: Study) -> dict[str, list[Path]]:
    files = {}
    for trial in study.trials:
        samples, fields = _source_labels(trial)
        files[samples] = unfolded(study.files(trial.path))
        if trial.population and trial.population.path:
            files[fields] = unfolded(study.files(trial.population.path))
    return files


def _analysis_settings(study: Study, name: str) -> TrialAnalysisSettings:
    trial = next(trial for trial in study.trials if trial.name == name)
    bare = trial.model_copy(update={"policies": (), **dict.fromkeys(_ONLY_FOR_POLICIES)})
    return TrialAnalysisSettings(bare, trial.top_shares, study.seed)


def _policy_settings(study: Study) -> dict[str, TrialPolicySettings]:
    """By the name under which users see each policy's part. No code takes that name apart."""
    return {
        f"{policy.name!r} of trial {trial.name!r}": TrialPolicySettings(
            trial.model_copy(update={"policies": ()}), policy, study.prices, study.accounting, study.seed
        )
        for trial in study.trials
        for policy in (TrialPolicy(name=UNCONSTRAINED, objective="soc"), *trial.policies)
    }


STEPS: tuple[Step, ...] = (
    Step(
        "trial_inputs",
        "ingest",
        trial_inputs,
        writes=tables.INGESTED,
        reads=(SIMUS,),
        when=lambda study: bool(study.trials),
        settings=lambda study, _: TrialInputSettings(
            study.trials, study.exclude_regions, soil_depth_cm(study)
        ),
        sources=_sources,
    ),
    Step(
        "trials",
        "summary",
        trials,
        writes=tables.RESULTS,
        reads=tables.INGESTED,
        settings=_analysis_settings,
        parts=lambda study: [trial.name for trial in study.trials],
    ),
    Step(
        "trial_policies",
        "summary",
        trial_policies,
        writes=tables.PLANS,
        reads=(tables.TRIAL_SUMMARY, tables.TRIAL_EFFECTS, *tables.INGESTED, SIMUS, SIMU_WETNESS),
        settings=lambda study, part: _policy_settings(study)[part],
        parts=lambda study: list(_policy_settings(study)),
    ),
)
