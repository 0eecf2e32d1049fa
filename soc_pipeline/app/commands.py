"""What each command does. Each returns its exit code, and imports only what it needs."""

import csv
import sys
from argparse import Namespace
from pathlib import Path

import pyarrow as pa

from soc_pipeline.app import locate
from soc_pipeline.app.study import load_study
from soc_pipeline.core.errors import InputError
from soc_pipeline.core.text import inert
from soc_pipeline.lake import paths


def run(arguments: Namespace) -> int:
    from soc_pipeline.app import summary
    from soc_pipeline.app.building import open_build
    from soc_pipeline.app.orchestration import history

    study, lake = locate.study_and_lake(arguments.study, arguments.lake)
    with open_build(
        study, lake, arguments.workers, arguments.dask_scheduler, summary.print_progress
    ) as build:
        if build.ledger.has_stale() or not history.is_up_to_date(build.ledger):
            build.head_start(arguments.region or None)
            build.notices += history.mend(build.store)
            from soc_pipeline.app.orchestration import launch

            launch.run(build, arguments.region)
            history.note_up_to_date(build.ledger)
        build.ingest(arguments.region)
        failures = build.failures()
    print(summary.of_run(build.ledger), flush=True)
    for line in (*build.notices, *(f"FAILED {failure}" for failure in failures)):
        print(paths.for_users(line), file=sys.stderr)
    return 1 if failures else 0


def ui(arguments: Namespace) -> int:
    from soc_pipeline.app.orchestration import launch

    return launch.serve(*locate.study_and_lake(arguments.study, arguments.lake), arguments.port)


def demo(arguments: Namespace) -> int:
    from soc_pipeline.app.demo import generate
    from soc_pipeline.app.europe import demo as europe

    if arguments.template == "europe" and arguments.simus_per_region:
        raise InputError("--simus-per-region: the europe template has no SimUs. Leave it out.")
    write_demo = europe.write_demo if arguments.template == "europe" else generate.write_demo
    options = {name: getattr(arguments, name) for name in ("regions", "simus_per_region", "seed")}
    given = {name: value for name, value in options.items() if value is not None}
    folder = Path(arguments.folder)
    if paths.plain(folder) != folder:
        folder.mkdir(parents=True, exist_ok=True)  # it cannot be made through the link
    path = write_demo(paths.plain(folder), **given)
    print(paths.for_users(f"Wrote a synthetic study. Build it with: soc-pipeline run {path}"))
    return 0


def init(arguments: Namespace) -> int:
    from soc_pipeline.app import europe

    if arguments.template == "europe":
        text, advice = europe.template(), europe.DOWNLOADS
    else:
        text = Path(__file__).with_name("template.toml").read_text(encoding="utf-8")
        advice = "Point it at your files. If you have no EPIC runs, start with `--template europe` instead."
    path = Path(arguments.folder) / "study.toml"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"{path} was not written: {error.strerror}. Choose another folder.") from None
    print(f"Wrote {path}.\n{advice}\nThen: soc-pipeline check {path}")
    return 0


def check(arguments: Namespace) -> int:
    from soc_pipeline.app import building, summary

    problems, notes = building.check(load_study(arguments.study))
    print("\n".join(summary.of_notes(notes, most=None)), flush=True)
    if problems:
        raise InputError(*problems)
    print("No problems found.")
    return 0


def status(arguments: Namespace) -> int:
    from soc_pipeline.app import summary
    from soc_pipeline.app.building import read_ledger

    print(summary.of_status(read_ledger(*locate.built_study_and_lake(arguments.study, arguments.lake))))
    return 0


def query(arguments: Namespace) -> int:
    import duckdb

    from soc_pipeline.lake.query import open_lake

    lake = open_lake(locate.existing_lake(arguments.study, arguments.lake))
    try:
        with lake.connect(arguments.sql) as connection:
            result = connection.sql(arguments.sql)
            if result is not None and sys.stdout.isatty() and not arguments.csv:
                result.show(max_rows=100)
            elif result is not None:
                _print_csv(result.to_arrow_reader())
    except duckdb.Error as error:
        raise InputError(f"{error}\nThe tables are: {', '.join(lake.tables)}.") from None
    if lake.manifest.get("settings", {}).get("synthetic"):
        print("These results come from synthetic data.", file=sys.stderr)
    return 0


def export(arguments: Namespace) -> int:
    from soc_pipeline.app import exporting
    from soc_pipeline.app.building import read_ledger

    ledger = read_ledger(*locate.built_study_and_lake(arguments.study, arguments.lake))
    for path in exporting.export(ledger, arguments.out and Path(arguments.out), arguments.format or ()):
        print(path)
    return 0


def _print_csv(batches: pa.RecordBatchReader) -> None:
    headers = inert(pa.table({"name": pa.array(batches.schema.names, pa.string())}))["name"].to_pylist()
    csv.writer(sys.stdout, lineterminator="\n").writerow(headers)
    for batch in batches:
        frame = inert(pa.table(batch)).to_pandas(integer_object_nulls=True)
        frame.to_csv(sys.stdout, index=False, header=False, lineterminator="\n")
