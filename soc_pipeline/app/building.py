"""Bind the steps to a study, and build or check it without Dagster."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import pyarrow as pa
from threadpoolctl import threadpool_limits

from soc_pipeline.app.pipeline import STEPS
from soc_pipeline.app.study import Study
from soc_pipeline.contracts.hypercube import HYPERCUBE
from soc_pipeline.contracts.simus import SIMUS
from soc_pipeline.core.errors import Problems
from soc_pipeline.core.settings import Paths
from soc_pipeline.lake import paths
from soc_pipeline.lake.build import Build, Progress, writing
from soc_pipeline.lake.digests import FileDigests
from soc_pipeline.lake.ledger import Ledger, Status
from soc_pipeline.lake.step import Stage, Step
from soc_pipeline.lake.store import Store
from soc_pipeline.lake.workers import Workers
from soc_pipeline.lake.workflow import Workflow


def bind(study: Study, steps: Sequence[Step] = STEPS) -> Workflow:
    """All that the lake needs to know of the study."""
    reachable = study.model_copy()  # its files are named by a path that every library can open
    reachable._path = paths.plain(study.path.parent) / study.path.name
    return Workflow(
        study=reachable,
        study_file=study.path,
        declared_steps=steps,
        settings=study.model_dump(mode="json", warnings=False),
        simus=SIMUS,
        excluded_regions=study.exclude_regions,
        accepted_losses=study.operation.accept_missing,
    )


def read_ledger(study: Study, lake: str | Path, files: FileDigests | None = None) -> Ledger:
    """What of the study is current in the lake. It takes no lock and changes nothing."""
    return Ledger(bind(study), Store(lake), files)


def open_build(
    study: Study,
    lake: str | Path,
    workers: int | None = None,
    dask_scheduler: str | None = None,
    progress: Progress | None = None,
    steps: Sequence[Step] = STEPS,
) -> AbstractContextManager[Build]:
    """The lake, locked for writing."""
    pool = Workers(workers or study.operation.workers, dask_scheduler or study.operation.dask_scheduler)
    return writing(bind(study, steps), lake, pool, progress)


def build(
    study: Study,
    lake: str | Path,
    workers: int | None = None,
    until: Stage = "report",
    steps: Sequence[Step] = STEPS,
) -> list[Status]:
    """Build whatever is missing or stale, up to the last step of a stage. Returns the parts that failed."""
    stages = ["ingest", "regional", "summary", "report"]
    with open_build(study, lake, workers, steps=steps) as writer:
        wanted = [step for step in writer.workflow.steps if stages.index(step.stage) <= stages.index(until)]
        list(writer.run(*writer.workflow.needed_for(wanted)))
        return writer.failures()


def check(study: Study) -> tuple[list[str], pa.Table]:
    """Every problem with the study's inputs, and the notes on their coverage. No lake is touched."""
    problems = Problems()
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):

        def read(study: Study, steps: Sequence[Step]) -> Ledger:
            ledger = Ledger(bind(study, steps), Store(folder))
            Build(ledger, Workers(study.operation.workers, use_pool=False)).stage_inputs(problems)
            return ledger

        ledger = read(study, [step for step in STEPS if step.stage == "ingest"])
        blocked = {each.step for each in ledger.unfinished() if each.state == "blocked"}
        if study.epic and (reader := ledger.workflow.writers[HYPERCUBE.name]) in blocked:
            read(study.model_copy(update={"simus": None}), [reader])  # EPIC's files need no SimUs for this
        if blocked:  # such steps have not even looked for their files
            for typed in _paths_in(study.model_dump(warnings=False)):
                with problems.gather():
                    study.files(typed)
            problems.add("Until these are mended, the inputs cannot be checked against each other.")
    if not problems.found and study.policies and "policy_summary" not in bind(study).writers:
        problems.add(
            f"{study.path}: its [[policies]] cannot be built, since nothing says how the soil responds. Add "
            "[simulation] for the built-in soil models, as `soc-pipeline init DIR --template europe` shows, "
            "or add [epic] and [simus]."
        )
    return list(dict.fromkeys(problems.found)), ledger.notes()


def _paths_in(settings: object) -> Iterator[Paths]:
    """The value of every key `path`, at any depth."""
    if isinstance(settings, dict) and isinstance(settings.get("path"), str | tuple):
        yield settings["path"]
    if isinstance(settings, dict | tuple):
        for inner in settings.values() if isinstance(settings, dict) else settings:
            yield from _paths_in(inner)
