"""The order of work. A step opens once all that it reads has ended, so independent steps run side by side."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future

from soc_pipeline.core.errors import InputError
from soc_pipeline.lake import code, process, publishing
from soc_pipeline.lake.ledger import Ledger
from soc_pipeline.lake.step import Step
from soc_pipeline.lake.store import Record
from soc_pipeline.lake.task import Outcome, Task, run_task
from soc_pipeline.lake.workers import Workers

# Enters an outcome in the ledger. It is also told how many of the step's stale parts are done, of how many.
Accept = Callable[[Step, Outcome, int, int], None]
News = tuple[Step, str | None]  # a part that was built, or None once the whole step has ended


class Schedule:
    """One pass through the stale parts of some steps. Regional steps keep to `regions`, if any are given."""

    def __init__(
        self, ledger: Ledger, workers: Workers, steps: Iterable[Step], regions: Collection[str] | None = None
    ) -> None:
        self._ledger, self._workers, self._regions = ledger, workers, regions
        self._unfinished = {step.name: step for step in steps}
        self._stale: dict[Step, list[str]] = {}  # the parts to build, of each step that has opened
        self._done: dict[Step, int] = {}
        self._ready: deque[tuple[Step, str]] = deque()
        self._running: dict[Future[Outcome], Task] = {}

    def head_start(self) -> None:
        """Let the workers begin on the first parts, for a later schedule to collect."""
        self._advance()
        first = list(self._ready)[: self._workers.capacity]
        tasks = (self._task_or_outcome(step, part, is_alone=len(first) == 1) for step, part in first)
        self._workers.start(task for task in tasks if isinstance(task, Task))

    def run(self, accept: Accept) -> Iterator[News]:
        """Workers get their next tasks before the news is given, so they go on while the caller is busy."""
        news: list[News] = []
        while self._unfinished:
            news += [(step, None) for step in self._advance()]
            own, outcomes = self._hand_out()
            yield from news
            if own:
                outcomes.append(run_task(own))
            elif self._running and not outcomes:
                self._preload_report()
                outcomes = self._workers.collect(self._running)
            # On the disk before a record vouches for them. Here the wait holds up no worker.
            publishing.flush(*(folder / name for record, folder in outcomes for name in record.outputs))
            news = []
            for record, folder in outcomes:
                step = self._unfinished[record.step]
                self._done[step] += 1
                accept(step, (record, folder), self._done[step], len(self._stale[step]))
                news.append((step, record.part))

    def task(self, step: Step, part: str, is_alone: bool = True) -> Task:
        ledger = self._ledger
        ledger.store.staging.mkdir(parents=True, exist_ok=True)
        return Task(
            step.name,
            part,
            step.run,
            settings=ledger.settings(step, part),
            sources=ledger.sources(step).declared,
            inputs=ledger.inputs(step, part),
            recipe=ledger.recipe(step, part),
            release=code.of_release(),
            study_file=ledger.workflow.study_file,
            staging=ledger.store.staging,
            is_regional=step.stage == "regional",
            threads=self._workers.count if is_alone or step.stage == "ingest" else 1,
        )

    def _advance(self) -> list[Step]:
        """Open the steps that wait for nothing. Returns those that have ended, in running order."""
        ended = []
        for step in list(self._unfinished.values()):
            if step not in self._stale:
                if any(feeder.name in self._unfinished for feeder in self._ledger.workflow.feeders[step]):
                    continue
                self._open(step)
            if self._done[step] == len(self._stale[step]):
                ended.append(self._unfinished.pop(step.name))
        if any(self._stale[step] for step in ended):  # the workers may need the memory for the policies
            self._ledger.keep_rows_for(self._unfinished.values())
            process.return_free_memory()
        return ended

    def _open(self, step: Step) -> None:
        stale = [part for part, status in self._ledger.statuses(step).items() if status.state == "stale"]
        if step.stage == "regional" and self._regions is not None:
            stale = [region for region in stale if region in self._regions]
        self._stale[step], self._done[step] = stale, 0
        if step.stage == "summary":  # its parts are few and long, so the regions fill the gaps around them
            self._ready.extendleft((step, part) for part in reversed(stale))
        else:
            self._ready.extend((step, part) for part in stale)

    def _hand_out(self) -> tuple[Task | None, list[Outcome]]:
        """Fill the workers' queue. Returns a task that this process should run, and ready outcomes."""
        outcomes, room = [], self._workers.capacity - len(self._running)
        for _ in range(min(room, len(self._ready))):
            step, part = self._ready.popleft()
            is_alone = not self._ready and not self._running
            task = self._task_or_outcome(step, part, is_alone)
            if not isinstance(task, Task):
                outcomes.append(task)
            elif self._workers.is_best_run_here(task, is_alone, reads_users_files=step.stage == "ingest"):
                return task, outcomes
            else:
                self._running[self._workers.submit(task)] = task
        return None, outcomes

    def _task_or_outcome(self, step: Step, part: str, is_alone: bool) -> Task | Outcome:
        """Some parts need no job: those withdrawn in vain, and those whose files cannot be found."""
        try:
            unchanged = self._ledger.store.withdrawn(step.name, part, self._ledger.recipe(step, part))
            return unchanged or self.task(step, part, is_alone)
        except InputError as error:
            message = str(error.naming(self._ledger.workflow.study_file))
            return Record(step.name, part, error=message), self._ledger.store.staging / "nothing"

    def _preload_report(self) -> None:
        """Import what the report needs, if this process has nothing else to do until then."""
        unopened = [step for step in self._unfinished.values() if step not in self._stale]
        if not self._ready and all(step.stage == "report" for step in unopened):
            for step in unopened:
                code.preload(step.run)
