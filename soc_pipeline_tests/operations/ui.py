"""The real webserver, daemon and sensor on loopback, driven through Chromium."""

import os
import re
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import dagster as dg
import psutil
from playwright.sync_api import expect

from soc_pipeline.app.orchestration.specs import REGIONS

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
