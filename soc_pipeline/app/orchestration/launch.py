"""Dagster from the command line: one run in this process, or the UI and its daemon."""

import json
import os
import runpy
import signal
import socket
import sys
import uuid
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import dagster as dg

from soc_pipeline.app.orchestration import assets, automation, history, instance, missing
from soc_pipeline.app.orchestration.graph import build_defs
from soc_pipeline.app.orchestration.reporting import Reporter
from soc_pipeline.app.pipeline import TABLES
from soc_pipeline.app.study import Study
from soc_pipeline.core.errors import InputError
from soc_pipeline.lake.build import Build
from soc_pipeline.lake.store import Store

HOST = "127.0.0.1"


def run(build: Build, regions: Collection[str] = ()) -> None:
    """Build what is stale, in `regions` or everywhere. Failed parts are left on record in the lake."""
    study, root = build.workflow.study, build.store.root
    job = assets.everything_job(regions or None)
    automation.schedule(study, root, job)  # so that a fault in it is found before the UI is started
    try:
        with instance.open_instance(build.store) as dagster, instance.connections_kept_open(dagster):
            instance.fail_killed_runs(dagster)
            stale = build.ledger.has_stale()
            if stale or Reporter(build.ledger, dagster).is_behind():
                _execute(job, dagster, resources={"build": build})
            build.ingest(regions)  # with nothing stale, it still removes what does not belong
            if failing := missing.failing_runs(Reporter(build.ledger, dagster)):
                defs = build_defs(study, root, build)
                for each in failing:
                    _execute(
                        defs.resolve_job_def(each.job_name), dagster, each.tags, asset_selection=each.assets
                    )
    except instance.DATABASE_ERRORS as error:
        cause = str(error).splitlines()[0]
        remedy = "Is the disk full, or its database down?"
        raise OSError(f"Dagster cannot write to {build.store.dagster_home}: {cause}. {remedy}") from None


def _execute(
    job: dg.JobDefinition, dagster: dg.DagsterInstance, tags: dict[str, str] | None = None, **options: Any
) -> None:
    run_id = str(uuid.uuid4())
    try:
        job.execute_in_process(
            instance.QUIET,
            dagster,
            run_id=run_id,
            tags=(tags or {}) | instance.process_tag(run_id),
            **options,
        )
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    except dg.Failure as failure:  # bad input, or else a failed part, which the lake has on record
        if isinstance(failure.__cause__, InputError):
            raise failure.__cause__ from None


def serve(study: Study, lake: Path, port: int) -> int:
    """Run `dagster dev`, on loopback and with the lake's own instance, until it is stopped."""
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} cannot be used: {error}. Choose another with --port.") from None
    store = Store(lake)
    store.create(TABLES)
    build_defs(study, lake)  # so that a fault shows here, and not in the browser
    if not store.is_locked():  # a run that is under way has seen to it
        for notice in history.mend(store):
            print(notice)
    instance.open_instance(store).dispose()
    home = store.dagster_home
    module = {"module_name": "soc_pipeline.app.orchestration.definitions", "location_name": "soc_pipeline"}
    (home / "workspace.yaml").write_text(json.dumps({"load_from": [{"python_module": module}]}))
    os.environ.update(
        DAGSTER_HOME=str(home), SOC_PIPELINE_STUDY=str(study.path), SOC_PIPELINE_LAKE=str(store.root)
    )
    print(
        f"In a few seconds, the UI will be at http://{HOST}:{port}, until Ctrl-C. "
        "Its job update_everything updates the lake.",
        flush=True,
    )
    # A script's background job ignores Ctrl-C, and Dagster would then ignore `kill` as well.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(home)  # Dagster would load a `.env` from the user's folder
    warnings.simplefilter("ignore")  # that `dg dev` supersedes this command
    sys.argv = ["dagster", "dev", "-w", "workspace.yaml", "--log-level", "warning"]
    sys.argv += ["--host", HOST, "--port", str(port)]
    runpy.run_module("dagster", run_name="__main__")  # in this process, since Windows cannot replace one
    return 0
