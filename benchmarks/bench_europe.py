"""All of Europe, really run: 240 regions x 500 SimUs. It needs about 15 GB of disk."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.bench_pipeline import backfill, command, demo, whole_runs, yardstick
from benchmarks.harness import Row, measure
from benchmarks.opening import report_opening
from soc_pipeline import open_lake
from soc_pipeline.core.sql import connect
from soc_pipeline.lake.store import Store


def run(quick: bool) -> Iterator[Row]:
    regions, simus = (20, 20) if quick else (240, 500)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        study, lake = demo(folder / "study", regions, simus), folder / "lake"
        study.write_text(study.read_text() + "\n[export]\nsteps = 1\n")
        runs = whole_runs(f"{regions} regions x {simus} SimUs", study, lake)
        yield (first := next(runs))
        yield from runs
        yield report_opening(lake)
        yield from _exports(study, lake)

        whole = first.ours
        tenth = command(
            "run", demo(folder / "tenth", regions // 10, simus), "--lake", folder / "tenth" / "lake"
        )
        yield Row(f"{regions // 10} regions x {simus} SimUs", tenth)
        yield Row("  growth", result=f"{whole.wall_s / tenth.wall_s:.1f}x a tenth")
        yield Row("  the floor: reading the inputs once", measure(lambda: _read_once(study.parent)))

        # With every table current and no history, a run does all of Dagster's work and no other.
        shutil.rmtree(Store(lake).dagster_home)
        dagster = command("run", study, "--lake", lake)
        yield Row(
            "  Dagster's work alone", dagster, result=f"{dagster.wall_s / whole.wall_s:.1%} of the full run"
        )
        yield backfill(study, lake)
        shutil.rmtree(lake)
        yield _one_large_region(folder / "tenth", large=10 * simus)


def _exports(study: Path, lake: Path) -> Iterator[Row]:
    for name in ("gams", "iamc", "gpkg"):
        arguments = ("export", study, "--format", name, "--out", lake.with_name("export"), "--lake")
        ours = command(*arguments, lake)
        shutil.rmtree(lake.with_name("export"))
        if release := yardstick():
            theirs = command(*arguments, f"{lake}-yardstick", release=release)
            shutil.rmtree(lake.with_name("export"))
            yield Row(f"  export of one time step as `{name}`", ours, "yardstick", theirs)
        else:
            yield Row(f"  export of one time step as `{name}`", ours)


def _read_once(folder: Path) -> None:
    with connect(scratch=folder) as duckdb:
        for reader, files in (("read_parquet", "hypercube.parquet"), ("read_csv", "weather/*.csv")):
            duckdb.execute(
                f"select max(hash(*columns(*))) from {reader}(?)", [str(folder / files)]
            ).fetchall()


def _one_large_region(folder: Path, large: int) -> Row:
    """The same SimUs, zoned again so that one region holds `large` of them."""
    import geopandas as gpd

    regions = (
        open_lake(folder / "lake").sql("select simu_id, region from simus").set_index("simu_id")["region"]
    )
    simus = gpd.read_file(folder / "simus.gpkg")
    own = simus["SimUID"].map(regions)
    simus["region"] = np.where(own.rank(method="first") <= large, own.min(), own)
    (folder / "simus.gpkg").unlink()
    simus.to_file(folder / "simus.gpkg")
    timing = command("run", folder / "study.toml", "--lake", folder / "uneven")
    return Row(f"One region of {large:,} SimUs among small ones", timing)
