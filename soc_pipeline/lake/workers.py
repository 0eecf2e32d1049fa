"""Where jobs run: in this process, in a local pool, or on Dask workers. All three call `run_task`."""

import sys
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from typing import Any

import loky
import psutil

from soc_pipeline.core.errors import InputError
from soc_pipeline.lake import process
from soc_pipeline.lake.store import Record
from soc_pipeline.lake.task import Outcome, Task, run_task

WORKER_BYTES = 1_500_000_000  # enough for a region of 5,000 SimUs
MOST_ON_WINDOWS = 60  # it lets a process wait for at most 63 things, and the pool needs three for itself
# Enough to keep a worker busy while Dagster writes its history, and few enough to hold their rows in memory.
TASKS_PER_WORKER = 16


def worker_count(asked: int | None) -> int:
    """By default one per core, as far as memory allows."""
    count = asked or max(1, min(loky.cpu_count(), psutil.virtual_memory().available // WORKER_BYTES))
    return min(count, MOST_ON_WINDOWS) if sys.platform == "win32" else count


class Workers:
    """Started on first need, and kept for all steps. Without a pool, `count` limits a job's threads."""

    def __init__(
        self, count: int | None = None, dask_scheduler: str | None = None, use_pool: bool = True
    ) -> None:
        self.count = worker_count(count)
        self._uses_pool = use_pool and self.count > 1 and not dask_scheduler
        self._client = _connect(dask_scheduler) if dask_scheduler else None
        self._pool: loky.ProcessPoolExecutor | None = None
        self._started: dict[tuple[str, str], tuple[dict[str, str], Future[Outcome]]] = {}  # with the recipe

    @property
    def capacity(self) -> int:
        """How many tasks may be under way or queued."""
        on_dask = sum(self._client.nthreads().values()) if self._client else 0
        return TASKS_PER_WORKER * max(self.count, on_dask)

    def start(self, tasks: Iterable[Task]) -> None:
        """Give local workers a head start on tasks that will soon be submitted."""
        if self._uses_pool:
            for task in tasks:
                self._started[task.step, task.part] = task.recipe, self.submit(task)

    def is_best_run_here(self, task: Task, is_alone: bool, reads_users_files: bool) -> bool:
        """A task that has nothing to run beside is spared the start and the imports of a worker."""
        if self._client:
            return reads_users_files  # which Dask's workers may not see
        return not self._uses_pool or (is_alone and (task.step, task.part) not in self._started)

    def submit(self, task: Task) -> Future[Outcome]:
        recipe, started = self._started.pop((task.step, task.part), (None, None))
        if started and recipe == task.recipe:
            return started
        try:
            return self._executor().submit(run_task, task)
        except BrokenExecutor:
            self._stop_pool()
            return self._executor().submit(run_task, task)

    def collect(self, running: dict[Future[Outcome], Task]) -> list[Outcome]:
        """Wait for a task to finish, and take all that have out of `running`."""
        done = wait(running, return_when=FIRST_COMPLETED).done
        if any(map(_worker_died, done)):
            # A dead worker takes the whole pool along. Alone, only the task at fault dies again.
            done = wait(running).done
        finished = [(future, running.pop(future)) for future in list(running) if future in done]
        return [self._run_alone(task) if _worker_died(each) else each.result() for each, task in finished]

    def close(self) -> None:
        self._stop_pool()
        if self._client:
            self._client.close()

    def _run_alone(self, task: Task) -> Outcome:
        future = self.submit(task)
        if _worker_died(future):
            error = "Its worker died twice, perhaps for lack of memory. Run again with fewer workers."
            return Record(task.step, task.part, error=error), task.staging / "nothing"
        return future.result()

    def _executor(self) -> Executor:
        if self._client:
            return self._client.get_executor(pure=False)
        if self._pool is None:
            self._pool = process.local_pool(self.count)
        return self._pool

    def _stop_pool(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)  # they write only to staging, so nothing is lost
            self._pool, self._started = None, {}


def _worker_died(future: Future[Outcome]) -> bool:
    error = future.exception()
    return isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker"  # Dask's word


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A Dask scheduler needs Dask's package: pip install distributed.") from None
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
