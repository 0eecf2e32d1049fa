"""A study's Dagster definitions: its assets, checks, jobs, schedule and sensor."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import dagster as dg

from soc_pipeline.app.building import open_build, read_ledger
from soc_pipeline.app.orchestration import assets, automation, checks, instance
from soc_pipeline.app.orchestration.specs import EXPORT, Lineage, whole_tables
from soc_pipeline.app.study import Study, load_study
from soc_pipeline.core.errors import InputError
from soc_pipeline.lake import paths
from soc_pipeline.lake.build import Build
from soc_pipeline.lake.store import Record

# The backfill policy is in beta; pyproject.toml pins the Dagster release that it is tested with.
warnings.filterwarnings("ignore", category=dg.BetaWarning)
warnings.filterwarnings("ignore", category=dg.PreviewWarning)

_JOBS = {
    "ingest_job": "Only reads the files that changed. Policies that this makes stale are withdrawn.",
    "regional_job": "Fits and projects the regions that you choose, in one run with a status for each.",
    "summary_job": "Builds the totals, policies, trials and report, and whatever they wait for.",
    "export_job": "Writes the files for land-use models, after building whatever they wait for.",
}


def build_defs(study: Study, lake: Path, build: Build | None = None) -> dg.Definitions:
    """Each run takes the lake's lock for itself, unless it is given a `build` that holds it."""
    lineage = Lineage(build.ledger if build else read_ledger(study, lake))
    workflow = lineage.ledger.workflow
    later = [step for step in workflow.steps if step.stage != "ingest" and whole_tables(step)]
    # Regions have a job of their own, because Dagster skips whatever follows a range of them in one run.
    by_job = {
        "ingest_job": [assets.ingest_assets(lineage)],
        "regional_job": [assets.regional_assets(lineage)] if workflow.stage("regional") else [],
        "summary_job": [assets.whole_assets(lineage, step) for step in later],
        "export_job": [assets.export_asset(lineage)] if EXPORT in lineage.parents else [],
    }
    jobs = [_job(name, found) for name, found in by_job.items() if found]
    everything = assets.everything_job()
    return dg.Definitions(
        assets=[*lineage.inputs.specs(), *(each for found in by_job.values() for each in found)],
        asset_checks=[checks.asset_checks(lineage.ledger)],
        jobs=[everything, *jobs],
        schedules=[automation.schedule(study, lake, everything)],
        sensors=[automation.sensor(lineage, jobs)],
        resources={
            "build": dg.ResourceDefinition.hardcoded_resource(build) if build else _writer(study, lake)
        },
        executor=dg.in_process_executor,
    )


def _job(name: str, definitions: list[dg.AssetsDefinition]) -> dg.JobDefinition:
    selection = dg.AssetSelection.assets(*definitions).without_checks()  # the assets report their own
    return dg.define_asset_job(name, selection, description=_JOBS[name])  # type: ignore[return-value]


def _writer(study: Study, lake: Path) -> dg.ResourceDefinition:
    @dg.resource
    def writer(context: dg.InitResourceContext) -> Iterator[Build]:
        """The lake, locked for this run."""
        assert context.instance and context.run and context.log
        log = context.log

        def progress(record: Record, done: int, total: int) -> None:
            if record.error:
                log.error(f"{record.step} {record.part}: {record.trace or record.error}")

        context.instance.add_run_tags(context.run.run_id, instance.process_tag(context.run.run_id))
        try:
            with (
                open_build(load_study(study.path), lake, progress=progress) as build,
                instance.connections_kept_open(context.instance),
            ):
                yield build
        except InputError as error:
            raise dg.Failure(paths.for_users(str(error)), allow_retries=False) from None
        for notice in build.notices:
            log.warning(paths.for_users(notice))

    return writer
