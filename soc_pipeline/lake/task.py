"""One job, packed so that any process can run it."""

import errno
import gc
import os
import shutil
import time
import traceback
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from soc_pipeline.core.errors import InputError, StepError
from soc_pipeline.lake import code, digests, process
from soc_pipeline.lake.step import Job
from soc_pipeline.lake.store import Record

Outcome = tuple[Record, Path]  # and the folder in which its files wait


@dataclass(frozen=True)
class Task:
    step: str
    part: str
    run: Callable[[Job, Any], None]
    settings: object
    sources: Mapping[str, Sequence[Path]]
    inputs: Mapping[str, Sequence[Path] | pa.Table]
    recipe: dict[str, str]
    release: str  # the digest of the package that asks for it
    study_file: Path  # only to name it in messages
    staging: Path
    is_regional: bool
    threads: int


def run_task(task: Task) -> Outcome:
    """Run one job. Only a failure by design keeps its recipe, and so is not tried again."""
    if task.release != code.of_release() or not task.staging.is_dir():
        raise OSError(f"A worker needs the same release of soc-pipeline, and to see {task.staging}.")
    process.prepare_for_jobs()
    job = Job(task.part, task.staging / uuid.uuid4().hex, task.inputs, task.threads, task.sources)
    start = time.perf_counter()
    try:
        task.run(job, task.settings)
    except (InputError, StepError) as error:
        named = error.naming(task.study_file) if isinstance(error, InputError) else error
        return Record(task.step, task.part, task.recipe, error=str(named)), job.folder
    except Exception as error:
        if "Query interrupted" in str(error):  # DuckDB's word for Ctrl-C
            raise KeyboardInterrupt from None
        if _is_machine_fault(error):
            raise OSError(f"{task.step} {task.part}: {str(error) or 'out of memory'}") from error
        detail = traceback.format_exc() if os.environ.get("SOC_PIPELINE_TRACE") else error
        message = f"{task.step} met an unexpected {type(error).__name__}: {detail}"
        return Record(task.step, task.part, error=message, trace=traceback.format_exc()), job.folder
    finally:
        shutil.rmtree(job.folder / "scratch", ignore_errors=True)
        # Python collects by the number of new objects, so a few that refer to each other could keep each
        # region's arrays for hundreds of jobs. Only the young are looked at, which takes no time.
        gc.collect(1)
        if not task.is_regional:  # the next region will need as much as this one
            process.return_free_memory()
    outputs = {}
    for name, facts in sorted(job.outputs.items()):
        outputs[name] = facts | {"digest": digests.of_file(job.folder / name)}
        if job.headers:
            outputs[name]["headers"] = job.headers
    seconds = round(time.perf_counter() - start, 3)
    notes = [vars(note) | {"simu_ids": list(note.simu_ids)} for note in job.notes]
    record = Record(
        task.step, task.part, task.recipe, outputs, notes, job.checks, job.metadata, seconds=seconds
    )
    return record, job.folder


def _is_machine_fault(error: Exception) -> bool:
    # Arrow and DuckDB pass on the system's words, but not always its error number.
    codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM, errno.EMFILE, errno.EIO)
    return isinstance(error, MemoryError) or any(os.strerror(number) in str(error) for number in codes)
