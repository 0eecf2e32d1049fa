"""The real webserver, daemon and sensor on loopback, driven through Chromium."""

import os
import re
import shutil
import signal
import socket
import subprocess
import time
import warnings
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import dagster as dg
import psutil
import pytest
from playwright.sync_api import expect

from soc_pipeline.app.orchestration.history import SETTINGS
from soc_pipeline.app.orchestration.specs import REGIONS
from soc_pipeline_tests.operations.project import one_simu_raised, spoilt

ASSETS = """{assetNodes {
  assetKey {path}
  staleStatus
  assetChecksOrError {... on AssetChecks {checks {name executionForLatestMaterialization {status}}}}
}}"""


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(1)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Ui:
    """What a user does and sees, and the instance behind it."""

    def __init__(self, page, project, port, log):
        self.page, self.project, self.url, self.log = page, project, f"http://127.0.0.1:{port}", log
        self.instance = dg.DagsterInstance.from_config(str(project.lake / "_state/dagster"))
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)

    def open(self, path):
        self.page.goto(self.url + path)

    def sees(self, text, picture=None):
        expect(self.page.get_by_text(text).first).to_be_visible()
        if picture:
            self.page.screenshot(path=self.log.with_name(f"{picture}.png"))

    def click(self, name):
        self.page.get_by_role("button", name=re.compile(name)).first.click()

    @contextmanager
    def launching(self):
        """Waits for the run that the clicks inside launch. Gives a list, which then holds that run."""
        known, runs = {run.run_id for run in self.instance.get_runs()}, []

        def new():
            found = [run for run in self.instance.get_runs() if run.run_id not in known]
            return [run for run in found if "dagster/sensor_name" not in run.tags]

        yield runs
        until(new)
        self.page.goto("about:blank")  # an open page keeps a core busy
        runs += until(lambda: [run for run in new() if run.is_finished])

    def update_everything(self):
        with self.launching() as runs:
            self.open("/locations/soc_pipeline/jobs/update_everything/playground")
            self.click("Launch Run")
        return runs[0]

    def unsynced(self):
        return {name for name, node in self._assets().items() if node["staleStatus"] == "STALE"}

    def with_check(self, check, status):
        return {
            name
            for name, node in self._assets().items()
            for each in node["assetChecksOrError"].get("checks", ())
            if each["name"] == check
            and (each["executionForLatestMaterialization"] or {}).get("status") == status
        }

    def is_red(self, asset):
        """By the page's own rule: a run failed to materialise it, and none has done so since."""
        query = (
            f'{{assetsLatestInfo(assetKeys: [{{path: ["{asset}"]}}]) '
            "{latestRun {id status endTime} latestMaterialization {runId timestamp}}}"
        )
        (info,) = self._ask(query)["assetsLatestInfo"]
        run, latest = info["latestRun"] or {}, info["latestMaterialization"]
        if run.get("status") != "FAILURE" or run["id"] == latest["runId"]:
            return False
        return int(latest["timestamp"]) < 1000 * run["endTime"]

    def region_colours(self, asset):
        found = self.instance.get_status_by_partition(dg.AssetKey(asset), self.project.regions, REGIONS)
        return [found[region].value for region in self.project.regions]

    def _assets(self):
        return {"/".join(node["assetKey"]["path"]): node for node in self._ask(ASSETS)["assetNodes"]}

    def _ask(self, query):
        return self.page.request.post(f"{self.url}/graphql", data={"query": query}).json()["data"]


@contextmanager
def serving(page, project):
    port, log = free_port(), project.folder / "ui.log"
    command = project.command("ui", "--port", str(port))
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True) as ui,
    ):

        def listening():
            assert ui.poll() is None, log.read_text()
            found = [each for child in psutil.Process(ui.pid).children(True) for each in _sockets(child)]
            return found if any(each.laddr.port == port for each in found) else None

        try:
            assert {each.laddr.ip for each in until(listening)} == {"127.0.0.1"}
            yield Ui(page, project, port, log)
        finally:
            children = psutil.Process(ui.pid).children(True)
            os.killpg(ui.pid, signal.SIGKILL)
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()


def _sockets(process):
    with suppress(psutil.NoSuchProcess):
        return [each for each in process.net_connections() if each.status == psutil.CONN_LISTEN]
    return []


def add_operation(project, *lines):
    project.study.write_text("\n".join([project.study.read_text(), "[operation]", "workers = 1", *lines]))


def test_an_analysts_day_in_the_ui(page, built):
    """One server for all of it, since it takes long to start."""
    add_operation(built)
    assert built.cli("run").returncode == 0
    with serving(page, built) as ui:
        lineage_and_figures_are_shown(ui)
        a_cut_budget_shows_as_stale_until_the_policy_is_materialised(ui)
        a_failed_region_turns_red_with_all_that_it_withdraws(ui)
        assert "DEBUG" not in ui.log.read_text()


def lineage_and_figures_are_shown(ui):
    until(lambda: {"policy_summary", "coefficients"} <= ui.with_check("up_to_date", "SUCCEEDED"))
    assert ui.unsynced() == set()
    ui.open("/assets/projections?view=lineage&lineageScope=upstream&lineageDepth=1")
    ui.sees("model_arrays")
    ui.sees("projection", "lineage")
    ui.open("/assets/files/weather?view=events")
    ui.sees(min(ui.project.study.parent.glob("weather/*.csv")).name, "files")
    ui.open("/assets/report")
    ui.sees(re.compile("t CO(2|₂)e"), "report")
    ui.open("/assets/hypercube?view=checks&checkDetail=keys_and_ranges")
    ui.sees("rows checked", "checks")


def a_cut_budget_shows_as_stale_until_the_policy_is_materialised(ui):
    ui.project.edit("budget_eur_yr = 100_000", "budget_eur_yr = 1_000")
    ui.project.edit("n_eur_kg = 1.2", "n_eur_kg = 2.0")  # so the policy must wait for new options
    stale = until(lambda: "report" in (found := ui.with_check("up_to_date", "FAILED")) and found)
    assert {"policy_summary", "options"} <= stale and not stale & {"coefficients", "hypercube"}
    assert "policy_summary" in ui.unsynced() and "model_arrays" not in ui.unsynced()
    ui.open("/assets/policy_summary?view=lineage&lineageScope=downstream&lineageDepth=1")
    ui.sees("Unsynced", "stale")

    with ui.launching() as runs:
        ui.open("/assets/policy_summary")
        ui.click("Materialize")
    assert runs[0].is_success and "policy_summary" not in ui.unsynced()
    assert ui.project.sql("select min(outlay_eur_yr) from policy_summary").iloc[0, 0] <= 1_000
    until(lambda: ui.is_red("report"))  # that run withdrew it


def a_failed_region_turns_red_with_all_that_it_withdraws(ui):
    path, bad = ui.project.study.with_name("hypercube.parquet"), ui.project.regions[1]
    good = path.read_bytes()
    ui.project.edit_hypercube(spoilt, bad)
    failed = ui.update_everything()
    assert failed.is_failure
    until(lambda: ui.is_red("policy_summary"))
    assert ui.region_colours("options") == ["MATERIALIZED", "FAILED", "MATERIALIZED"]
    assert ui.with_check("complete", "FAILED") == {"report"}
    ui.open(f"/assets/coefficients?view=partitions&partition={bad}")
    ui.sees("Failed (1)", "one_red")

    path.write_bytes(good)
    with ui.launching() as runs:
        ui.open(f"/runs/{failed.run_id}")
        ui.sees("exclude_regions", "failed_run")
        ui.click("Re-execute all")
    assert runs[0].is_success and runs[0].parent_run_id == failed.run_id
    assert ui.region_colours("options") == ["MATERIALIZED"] * 3
    assert not ui.is_red("policy_summary") and not ui.is_red("report")
    until(lambda: not ui.with_check("up_to_date", "FAILED") and not ui.unsynced())
    ui.open("/assets/policy_summary?view=lineage&lineageScope=downstream&lineageDepth=1")
    ui.sees(re.compile(r"(\d) / \1 Passed"), "mended")
    expect(ui.page.get_by_text("Failed", exact=True)).to_have_count(0)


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
