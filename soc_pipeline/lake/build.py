"""Bring a lake up to date. Dagster calls this, and so can a notebook."""

from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from soc_pipeline.core.errors import InputError, Problems, some
from soc_pipeline.lake import catalog, manifest, paths, publishing, upkeep
from soc_pipeline.lake.ledger import Ledger, Status
from soc_pipeline.lake.losses import lost_columns
from soc_pipeline.lake.schedule import News, Schedule
from soc_pipeline.lake.step import Step
from soc_pipeline.lake.store import Record, Store
from soc_pipeline.lake.task import Outcome, run_task
from soc_pipeline.lake.workers import Workers
from soc_pipeline.lake.workflow import Workflow

Progress = Callable[[Record, int, int], None]  # a finished part, how many are done, and out of how many
READ_ATTEMPTS = 3  # of a file that changes while it is read


class Build:
    """The one writer of a lake. Get it from `writing`."""

    def __init__(self, ledger: Ledger, workers: Workers, progress: Progress | None = None) -> None:
        self.ledger, self.workflow, self.store, self.workers = ledger, ledger.workflow, ledger.store, workers
        self.notices: list[str] = []  # what was moved or mended, for the user
        self._progress = progress or (lambda record, done, total: None)
        self._ingested, self._problems = False, Problems()

    def head_start(self, regions: Collection[str] | None = None) -> None:
        """Let the workers begin while this process loads Dagster. They commit nothing."""
        # A step that only checks the inputs is quick, and a what-if should not wait for it.
        steps = [step for step in self.workflow.steps if step.writes and step.stage != "report"]
        Schedule(self.ledger, self.workers, steps, regions).head_start()

    def ingest(self, asked_regions: Collection[str] = ()) -> None:
        """Read whichever of the user's files changed, and clear the lake of all that is out of date.

        On `InputError` the lake is as it was. That includes asking for a region that the study lacks.
        """
        if self._ingested:
            return
        ledger, before, problems = self.ledger, dict(self.ledger.records), self._problems
        problems.refuse()  # again, since the ledger now holds files that were never committed
        staged = self.stage_inputs(problems)
        if not problems.found and (unknown := sorted(set(asked_regions) - set(regions := ledger.regions()))):
            problems.add(f"--region {unknown[0]}: the regions to fit are {some(regions, 20) or 'none'}.")
        problems.refuse()
        self.store.mark(**manifest.study_location(ledger))
        # What was made from the old inputs goes first, so that a kill cannot leave it beside the new.
        self.notices += upkeep.clear(ledger, before)
        for step, record, folder in staged:
            old = before.get((step.name, record.part), Record(step.name, record.part))
            self._commit(step, old, record, folder)
        self._ingested = True
        self._write_manifest()

    def stage_inputs(self, problems: Problems) -> list[tuple[Step, Record, Path]]:
        """Run the stale ingest steps without committing them, going on past problems where possible."""
        steps, staged, refusals = self.workflow.stage("ingest"), [], {}
        schedule = Schedule(self.ledger, self.workers, steps)

        def stage(step: Step, outcome: Outcome, done: int, total: int) -> None:
            try:
                record, folder = self._checked_reading(schedule, step, outcome)
            except InputError as error:
                refusals[step] = error.naming(self.workflow.study_file).args
            else:
                self.ledger.enter(step, record, staged_in=folder)
                staged.append((step, record, folder))
                self._progress(record, done, total)

        list(schedule.run(stage))
        for step in steps:  # in the same order, whichever worker finished first
            for problem in refusals.get(step, ()):
                problems.add(paths.for_users(problem))
        return sorted(staged, key=lambda each: steps.index(each[0]))

    def run(self, *steps: Step, regions: Collection[str] | None = None) -> Iterator[News]:
        """Build the steps' stale parts, in `regions` or everywhere. Give the steps in running order."""

        def commit(step: Step, outcome: Outcome, done: int, total: int) -> None:
            record = _for_users(outcome[0])
            self._commit(step, self.ledger.record(step, record.part), record, outcome[1])
            self._progress(record, done, total)

        self.ingest()
        return Schedule(self.ledger, self.workers, steps, regions).run(commit)

    def failures(self) -> list[Status]:
        """The parts that failed by design, or crashed and will be tried again."""
        return [each for each in self.ledger.unfinished() if each.state == "failed" or self._crashed(each)]

    def publish(self) -> None:
        """Make the catalogue and the manifest describe what is in the lake, unless it was left as it was."""
        if self._ingested:
            upkeep.withdraw_stale_answers(self.ledger)
            self._write_manifest()
            self.ledger.save_digests()
            self.notices += catalog.refresh(self.ledger)

    def _write_manifest(self) -> None:
        self.store.write_json(self.store.manifest_path, manifest.describe(self.ledger), indent=1)

    def _checked_reading(self, schedule: Schedule, step: Step, outcome: Outcome) -> Outcome:
        """An ingest step's outcome, read again if its files changed meanwhile. Raises if it failed."""
        (record, folder), attempts = outcome, 1
        while changed := self.ledger.sources_changed(step):
            if (attempts := attempts + 1) > READ_ATTEMPTS:
                raise InputError(
                    f"{changed[0]} keeps changing while it is read. Run again once it is written."
                )
            record, folder = run_task(schedule.task(step, record.part))
            publishing.flush(*(folder / name for name in record.outputs))
        if record.trace:
            files = [name for names in self.ledger.sources(step).digests.values() for name in names]
            raise InputError(f"{', '.join(files[:3]) or self.workflow.study_file}: {record.error}")
        if problem := record.error or lost_columns(
            self.ledger, self.ledger.record(step, record.part), record
        ):
            raise InputError(problem)
        return _for_users(record), folder

    def _crashed(self, status: Status) -> bool:
        record = self.ledger.record(status.step, status.part)
        return status.state == "stale" and bool(record.error) and not record.recipe

    def _commit(self, step: Step, old: Record, new: Record, folder: Path) -> None:
        if new.error:
            # What was made from the old result goes first, so that a kill cannot leave it behind.
            upkeep.withdraw_dependents(self.ledger, step, new.part)
            self.store.withdraw(old, new)
        else:
            unchanged = new.outputs.keys() - self.ledger.damaged(new)
            self.store.commit(old, new, folder, unchanged)
            for name, output in new.outputs.items():
                self.ledger.files.remember(f"{self.store.root}/{name}", output["digest"])
        self.ledger.enter(step, new)
        self.store.discard(folder)


def _for_users(record: Record) -> Record:
    notes = [note | {"message": paths.for_users(note["message"])} for note in record.notes]
    return replace(record, notes=notes, error=paths.for_users(record.error))


@contextmanager
def writing(
    workflow: Workflow, lake: str | Path, workers: Workers, progress: Progress | None = None
) -> Iterator[Build]:
    """Hold the lake's lock, making the lake if need be. At the end, publish it and close the workers."""
    store = Store(lake)
    with closing(workers):
        store.create(table.name for step in workflow.declared_steps for table in step.writes)
        # Closed here too, so that no worker outlives the lock.
        with store.locked(), closing(workers), threadpool_limits(1):
            build = Build(Ledger(workflow, store), workers, progress)
            yield build
            build.publish()
