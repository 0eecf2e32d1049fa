"""Whatever stops a run, the next one ends in the tables of an undisturbed run."""

import os
import random
import resource
import signal
import subprocess
import time

import psutil
import pyarrow.parquet as pq
import pytest

from soc_pipeline.lake.store import Store

KILLS = int(os.environ.get("SOC_TEST_KILLS", 2))


def assert_whole(project):
    for path in (project.lake / "tables").rglob("*.*"):
        assert pq.read_table(path).num_columns


def started(project, *options):
    return subprocess.Popen(
        project.command("run", *options),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


@pytest.mark.parametrize("seed", range(KILLS))
def test_sigkill_at_any_moment(fresh, original, call, seed):
    """The run that recovers is in this process, which spares it the imports and nothing else."""
    draw = random.Random(seed)
    # Lines of progress, so that the moment does not depend on the machine. Each job prints one.
    lines = draw.randrange(len(Store(original.lake).records()) + 1)
    with started(fresh, "--workers", str(1 + seed % 2)) as run:
        for _ in range(lines):
            run.stdout.readline()
        time.sleep(draw.random() ** 3 * (0.5 if lines else 4))
        workers = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    deadline = time.monotonic() + 20
    while any(map(is_alive, workers)):
        assert time.monotonic() < deadline, "a worker outlived its run"
        time.sleep(0.05)
    assert_whole(fresh)
    code, _, errors = call("run", fresh.study, "--lake", fresh.lake, "--workers", 1)
    assert code == 0, errors
    assert fresh.tables() == original.tables()
    assert "Everything is up to date" in call("status", "--lake", fresh.lake)[1]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_ctrl_c_then_a_full_disk(fresh, original, call):
    with started(fresh, "--workers", "1") as run:
        run.stdout.readline()
        os.killpg(run.pid, signal.SIGINT)
        assert "Traceback" not in run.communicate()[1] and run.returncode == 130

    full = fresh.cli("run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)))
    assert full.returncode == 1 and "Traceback" not in full.stderr
    assert_whole(fresh)

    assert call("run", fresh.study, "--lake", fresh.lake, "--workers", 1)[::2] == (0, "")
    assert fresh.tables() == original.tables()


def test_dask_workers_give_the_same_tables_although_one_is_killed(fresh, original):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        pids = list(client.run(os.getpid).values())
        with started(fresh, "--dask-scheduler", cluster.scheduler_address) as run:
            next(line for line in run.stdout if line.startswith("coefficients"))
            os.kill(pids[0], signal.SIGKILL)
            errors = run.communicate()[1]
        assert run.returncode == 0, errors
        assert any("run_task" in name for name in cluster.scheduler.task_prefixes)
    assert fresh.tables() == original.tables()
