"""The steps that write the report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from soc_pipeline.app.study import Study
from soc_pipeline.contracts.hypercube import SCENARIOS
from soc_pipeline.contracts.simus import REGIONS, SIMUS
from soc_pipeline.contracts.weather import WEATHER_MONTHLY
from soc_pipeline.core.schema import Table
from soc_pipeline.evidence.tables import EXPERIMENT_EFFECTS, LITERATURE_CHECK
from soc_pipeline.lake.notes import NOTES
from soc_pipeline.lake.step import Job, Step
from soc_pipeline.metamodel import tables as metamodel
from soc_pipeline.outlook.tables import BASELINE_PERIODS, BASELINE_YEARS
from soc_pipeline.outputs.report.settings import ReportSettings
from soc_pipeline.outputs.report.tables import REPORT_PARTS
from soc_pipeline.policy.tables import POLICY_REGION_PATHS, POLICY_RESCORING, POLICY_TABLES
from soc_pipeline.simulation.tables import PRACTICES, SCENARIO_COSTS, TODAYS_PRACTICE
from soc_pipeline.trials import tables as trials

_LASTING_READS = (
    *(REGIONS, SIMUS, WEATHER_MONTHLY, SCENARIOS, TODAYS_PRACTICE, BASELINE_YEARS, BASELINE_PERIODS),
    *(metamodel.COEFFICIENTS, metamodel.FIT_QUALITY, metamodel.IMPORTANCE, metamodel.RESPONSE_CURVES),
    *(metamodel.VALIDATION, metamodel.VALIDATION_SAMPLE, metamodel.SOC_AGREEMENT, metamodel.START_GAP),
    *(metamodel.OBSERVATION_FIT, metamodel.MODEL_SIMUS),
)
_READS = (
    *(*_LASTING_READS, REPORT_PARTS, PRACTICES, SCENARIO_COSTS, LITERATURE_CHECK, EXPERIMENT_EFFECTS),
    *(table for table in POLICY_TABLES if table not in (POLICY_RESCORING, POLICY_REGION_PATHS)),
    *(trials.TRIAL_SUMMARY, trials.TRIAL_PLOTS, trials.TRIAL_COVARIATES, trials.TRIAL_CURVES),
    *(trials.TRIAL_VALUES, trials.TRIAL_EFFECTS, trials.TRIAL_MODERATION, trials.TRIAL_POLICIES),
    *(trials.TRIAL_BUDGET_CURVE, trials.TRIAL_FLAGS, trials.TRIAL_SIZING),
)
PAGE = "report/index.html"


def report_parts(job: Job, settings: ReportSettings) -> None:
    """The figures and tables of the report that no policy changes."""
    from soc_pipeline.outputs.report.page import lasting_parts
    from soc_pipeline.outputs.report.results import Results

    job.write(REPORT_PARTS, lasting_parts(Results(settings, _files(job, _LASTING_READS))))


def report(job: Job, settings: ReportSettings) -> None:
    """One page that opens offline: the answer, its maps and curves, the models' record and the inputs."""
    from soc_pipeline.outputs.report.page import make_report

    made = make_report(settings, _files(job, _READS), job.arrow(NOTES))
    job.output(PAGE).write_text(made.html, encoding="utf-8")
    job.metadata["report"] = PAGE
    for title, png in made.stills.items():
        job.metadata[title] = name = f"report/figures/{title.lower().replace(' ', '-')}.png"
        job.output(name).write_bytes(png)


def _files(job: Job, tables: Sequence[Table]) -> dict[str, list[Path]]:
    return {table.name: job.files(table) for table in tables if job.has(table)}


def _lasting_settings(study: Study, part: str) -> ReportSettings:
    return ReportSettings(study.synthetic, study.soc_depth_cm, is_built_in=study.simulation is not None)


def _settings(study: Study, part: str) -> ReportSettings:
    return replace(
        _lasting_settings(study, part),
        name=study.name,
        seed=study.seed,
        policies=study.policies,
        trial_names=tuple(trial.name for trial in study.trials),
        prices=study.prices,
        costs=study.costs,
        accounting=study.accounting,
    )


STEPS: tuple[Step, ...] = (
    Step(
        "report_parts",
        "summary",
        report_parts,
        writes=(REPORT_PARTS,),
        reads=_LASTING_READS,
        when=lambda study: study.has_runs,
        settings=_lasting_settings,
        needs_all_regions=False,
    ),
    Step("report", "report", report, writes=(), reads=_READS, settings=_settings),
)
