"""Dagster's assets, generated from the steps. They ask the lake to build, and report what it holds."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

import dagster as dg

from soc_pipeline.app import exporting
from soc_pipeline.app.orchestration import metadata
from soc_pipeline.app.orchestration.reporting import Event, Reporter
from soc_pipeline.app.orchestration.specs import EXPORT, MANIFEST, Lineage, tables_of, whole_tables
from soc_pipeline.core.errors import InputError, some
from soc_pipeline.lake import manifest, paths
from soc_pipeline.lake.build import Build
from soc_pipeline.lake.ledger import Ledger, Status
from soc_pipeline.lake.step import Step
from soc_pipeline.lake.upkeep import withdraw_stale_regions

# A run with this tag builds nothing. It only fails, which is the one way to turn an asset red.
SHOW_MISSING_TAG = "soc_pipeline/show_missing"
Events = Iterator[Event | dg.MaterializeResult]


def update(
    build: Build,
    instance: dg.DagsterInstance,
    targets: Iterable[Step],
    regions: Collection[str] | None = None,
    selected: Collection[dg.AssetKey] = (),
) -> Iterator[Event]:
    """Build the targets and all that they wait for, in `regions` or everywhere.

    The events cover whatever was built, whatever Dagster does not yet show, and the `selected` assets.
    """
    build.ingest()
    reporter, workflow = Reporter(build.ledger, instance), build.workflow
    steps = [step for step in workflow.needed_for(targets) if step.stage != "ingest"]
    reporter.register_regions()
    yield from reporter.input_events()
    for step in workflow.stage("ingest"):
        yield from reporter.step_events(step, selected)
    yield from reporter.manifest_events(selected)
    for step, part in build.run(*steps, regions=regions):
        if part is None:
            yield from reporter.step_events(step, selected, regions)
        elif step.stage == "regional" and not build.ledger.record(step, part).error:
            yield reporter.region_event(step, part)


def everything_job(regions: Collection[str] | None = None) -> dg.JobDefinition:
    """One run for the whole study. It selects no assets, so Dagster need only hear of what changed."""

    @dg.op(out={})
    def build_what_is_stale(
        context: dg.OpExecutionContext, build: dg.ResourceParam[Build]
    ) -> Iterator[Event]:
        with _as_failure():
            build.ingest(regions or ())
        yield from update(build, context.instance, build.workflow.steps, regions)
        if regions:
            withdraw_stale_regions(build.ledger)
        _fail_on(build.ledger, build.failures())

    @dg.job(executor_def=dg.in_process_executor)
    def update_everything() -> None:
        """Start here. Reads the files that changed, and rebuilds the stale regions, policies and report."""
        build_what_is_stale()

    return update_everything


def ingest_assets(lineage: Lineage) -> dg.AssetsDefinition:
    """One Dagster step for all inputs, since they are committed together or not at all."""
    steps = lineage.ledger.workflow.stage("ingest")
    manifest_spec = dg.AssetSpec(
        MANIFEST,
        description="The study checked against its data, and the input hashes, settings and versions.",
        deps=lineage.parents[MANIFEST],
        group_name="ingest",
        skippable=True,
    )
    specs = [lineage.table_spec(step, table) for step in steps for table in step.writes]

    @dg.multi_asset(specs=[*specs, manifest_spec], can_subset=True)
    def ingest(context: dg.AssetExecutionContext, build: dg.ResourceParam[Build]) -> Events:
        yield from _materialise(context, build, steps)

    return ingest


def regional_assets(lineage: Lineage) -> dg.AssetsDefinition:
    """One run for any range of regions, with a status for each."""
    specs = [
        lineage.table_spec(step, tables_of(step)[0]) for step in lineage.ledger.workflow.stage("regional")
    ]

    @dg.multi_asset(specs=specs, can_subset=True, backfill_policy=dg.BackfillPolicy.single_run())
    def regional(context: dg.AssetExecutionContext, build: dg.ResourceParam[Build]) -> Events:
        steps = [lineage.steps[key] for key in context.selected_asset_keys]
        yield from _materialise(context, build, steps, list(context.partition_keys))

    return regional


def whole_assets(lineage: Lineage, step: Step) -> dg.AssetsDefinition:
    """Unpartitioned assets: a summary step's tables, the report, or a regional step's further tables."""
    specs = [lineage.table_spec(step, table) for table in whole_tables(step)]

    @dg.multi_asset(name=f"{step.name}_tables", specs=specs, can_subset=True)
    def whole(context: dg.AssetExecutionContext, build: dg.ResourceParam[Build]) -> Events:
        yield from _materialise(context, build, [step])

    return whole


def export_asset(lineage: Lineage) -> dg.AssetsDefinition:
    @dg.asset(key=EXPORT, deps=lineage.parents[EXPORT], group_name="report", kinds={"file"})
    def export(context: dg.AssetExecutionContext, build: dg.ResourceParam[Build]) -> Events:
        """Files for land-use models, in the lake's folder `export`. A run withdraws stale ones."""
        if _only_shows_missing(context):
            raise dg.Failure("The export was out of date and was withdrawn. Materialise it for a new one.")
        with _as_failure():
            yield from update(build, context.instance, build.workflow.stage("regional"))
            files = exporting.export(build.ledger)
        reporter = Reporter(build.ledger, context.instance)
        version = manifest.fingerprint_of(build.ledger)
        yield dg.MaterializeResult(
            metadata={file.name: metadata.as_path(file) for file in files},
            tags=reporter.provenance(EXPORT, version, reporter.entries(lineage.parents[EXPORT])),
        )

    return export


def _materialise(
    context: dg.AssetExecutionContext, build: Build, steps: Sequence[Step], regions: list[str] | None = None
) -> Events:
    """Whatever the user materialises is made from their files and study as they are now."""
    ledger, selected = build.ledger, context.selected_asset_keys
    if _only_shows_missing(context):
        reporter = Reporter(ledger, context.instance)
        statuses = [ledger.statuses(step)[region] for step in steps for region in regions or ()]
        yield from (
            reporter.region_event(each.step, each.part) for each in statuses if each.state == "current"
        )
    else:
        with _as_failure():
            for event in update(build, context.instance, steps, regions, selected):
                is_output = isinstance(event, dg.AssetMaterialization) and event.asset_key in selected
                # An output lets the run's later steps go ahead, but is all or nothing for a range of regions.
                yield _as_output(event) if is_output and len(regions or ()) <= 1 else event
    unfinished = [status for status in ledger.unfinished() if status.step in steps]
    if any(step.stage == "report" for step in steps):
        unfinished += build.failures()
    _fail_on(ledger, [status for status in unfinished if regions is None or status.part in regions])


def _as_output(event: Event) -> dg.MaterializeResult:
    assert isinstance(event, dg.AssetMaterialization)
    return dg.MaterializeResult(asset_key=event.asset_key, metadata=event.metadata, tags=event.tags)


def _only_shows_missing(context: dg.AssetExecutionContext) -> bool:
    return SHOW_MISSING_TAG in context.run.tags and not context.run.parent_run_id  # re-executed, it builds


@contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise dg.Failure(paths.for_users(str(error)), allow_retries=False) from error


def _fail_on(ledger: Ledger, unfinished: list[Status]) -> None:
    """Name what has no result, the cause and the remedy. Without this, it would keep its earlier green."""
    if not unfinished:
        return
    causes = [status for status in ledger.unfinished() if status.state == "failed"]
    lines = [str(status) for status in dict.fromkeys([*causes, *unfinished])]
    if regions := list(dict.fromkeys(each.part for each in causes if each.step.stage == "regional")):
        lines.append(f"Mend the data of {some(regions)}, or add to `exclude_regions` in the study.")
    lines.append("Then launch the job update_everything." if causes else "Launch the job update_everything.")
    raise dg.Failure("\n".join(lines), allow_retries=False)
