"""The UI as a team runs it: with a schedule, Dask workers and PostgreSQL."""

import os
import shutil
import subprocess
import warnings
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import dagster as dg
import pytest

from soc_pipeline.app.orchestration.history import SETTINGS
from soc_pipeline_tests.operations.project import one_simu_raised, spoilt
from soc_pipeline_tests.operations.ui import add_operation, free_port, serving, until


def test_a_schedule_tick_and_a_backfill_on_dask(page, built, postgresql, monkeypatch):
    distributed = pytest.importorskip("distributed")
    changed, bad, untouched = built.regions
    settings = built.lake / "_state/dagster/dagster.yaml"
    if postgresql:
        monkeypatch.setenv("DAGSTER_PG_URL", postgresql)
        settings.parent.mkdir()
        storage = "storage:\n  postgres:\n    postgres_url:\n      env: DAGSTER_PG_URL\n"
        settings.write_text(SETTINGS.read_text() + storage)
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster:
        add_operation(built, 'cron = "* * * * *"', f'dask_scheduler = "{cluster.scheduler_address}"')
        assert built.cli("run").returncode == 0
        before = built.stamps()
        built.edit_hypercube(lambda rows: spoilt(one_simu_raised(rows, changed), bad))
        with serving(page, built) as ui:
            until(lambda: ui.is_red("policy_summary"))
            assert ui.instance.get_runs(dg.RunsFilter(tags={"dagster/schedule_name": "refresh"}))
            rewritten = built.rewritten_since(before)
            assert f"tables/options/{changed}.parquet" in rewritten
            assert not any(untouched in name for name in rewritten)

            with ui.launching() as runs:
                ui.open(f"/assets/coefficients?view=partitions&partition={bad}")
                ui.sees("3 Partitions Selected")
                ui.click("Materialize")
                page.get_by_role("dialog").get_by_role("button", name="All", exact=True).click()
                ui.click("Launch")
            events = ui.instance.all_logs(runs[0].run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION)
            assert {event.dagster_event.partition for event in events} - {None} == {changed, untouched}
            until(lambda: "IN_PROGRESS" not in ui.region_colours("coefficients"))
            assert ui.region_colours("coefficients") == ["MATERIALIZED", "FAILED", "MATERIALIZED"]
            assert "coefficients" in ui.with_check("keys_and_ranges", "FAILED")
        assert any("run_task" in name for name in cluster.scheduler.task_prefixes)
    assert any(settings.parent.rglob("*.db")) != bool(postgresql)


@pytest.fixture
def postgresql():
    """The address of a new server on loopback. Without PostgreSQL, None, and the test uses SQLite."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    if not found or not find_spec("dagster_postgres"):
        warnings.warn("PostgreSQL or the extra `postgres` is not installed, and is not tested.", stacklevel=1)
        yield None
        return
    programs, port = Path(found[0]).parent, free_port()
    with TemporaryDirectory() as folder:
        owner = {"user": "nobody", "cwd": folder} if os.getuid() == 0 else {}  # it refuses to run as root
        if owner:
            shutil.chown(folder, "nobody")
        data = ["-D", f"{folder}/data"]
        subprocess.run([programs / "initdb", *data, "-U", "soc", "-A", "trust", "-N"], check=True, **owner)
        listen = ["-o", f"-h 127.0.0.1 -p {port} -k {folder}", "-l", f"{folder}/log"]
        subprocess.run([programs / "pg_ctl", *data, *listen, "start"], check=True, **owner)
        try:
            yield f"postgresql+psycopg2://soc@127.0.0.1:{port}/postgres"
        finally:
            subprocess.run([programs / "pg_ctl", *data, "-m", "immediate", "stop"], check=True, **owner)
