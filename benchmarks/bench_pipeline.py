"""The whole job through the command line and a Dagster backfill, beside an earlier release and statsmodels.

`--yardstick` names the earlier release: a checkout of it, or the Python of an environment that has it.
"""

import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Row, Timing, measure, reference_data

SEED = int(os.environ.get("SOC_BENCHMARK_SEED", 2027))
QUANTILES = (0.25, 0.5, 0.75)
PEER_REGIONS = 4  # of 24, all of one size: the peer needs minutes for them all
CHECKOUT = Path(__file__).parents[1]
# Each is made on top of those before it: a label, a pattern in the study file, and what replaces it.
WHAT_IFS = (
    ("budget", r"^budget_eur_yr = .*", "budget_eur_yr = 1_000_000"),
    ("price", r"^grain_eur_t_dm = .*", "grain_eur_t_dm = 250"),
    ("horizon", r"^horizon_years = .*", "horizon_years = 25"),
    ("confidence", r"^confidence = .*", "confidence = 0.8"),
    ("emission factor", r"\Z", "\n[accounting]\nmanufacture_kg_co2e_kg_n = 3.0\n"),
)


def command(*arguments: object, release: Path = CHECKOUT) -> Timing:
    """One `soc-pipeline` command, of this checkout or another release."""
    python, folder = (sys.executable, release) if release.is_dir() else (release, release.parent)
    line = [python, "-m", "soc_pipeline", *map(str, arguments)]  # Python looks in `folder` first
    return measure(lambda: subprocess.run(line, cwd=folder, check=True, capture_output=True, text=True))


def yardstick() -> Path | None:
    return Path(os.environ["SOC_YARDSTICK"]).absolute() if os.environ.get("SOC_YARDSTICK") else None


def demo(folder: Path, regions: int, simus: int) -> Path:
    """Its study file holds only keys that the first release has too."""
    shape = ("--regions", regions, "--simus-per-region", simus, "--seed", SEED)
    command("demo", folder, *shape)
    return folder / "study.toml"


def run_beside_yardstick(work: str, lake: Path, *study: Path) -> Row:
    """`run` by this release into `lake`, and then by the earlier one into a lake of its own."""
    ours, release = command("run", *study, "--lake", lake), yardstick()
    return _row(
        work, ours, release and command("run", *study, "--lake", f"{lake}-yardstick", release=release)
    )


def _row(work: str, ours: Timing, theirs: Timing | None) -> Row:
    if theirs is None:
        return Row(work, ours)
    return Row(
        work, ours, "yardstick", theirs, f"it took {theirs.cpu_s:.3g} CPU s and {theirs.peak_mb:.0f} MB"
    )


def whole_runs(work: str, study: Path, lake: Path) -> Iterator[Row]:
    """From files to report, then with nothing to do, and then after each what-if. It edits the study."""
    text = study.read_text()
    texts = {work: text, "  with nothing to do": text}
    for label, pattern, replacement in WHAT_IFS:
        text, found = re.subn(pattern, replacement, text, count=1, flags=re.MULTILINE)
        assert found, f"{study} has no {label} to edit"
        texts[f"  a new {label}"] = text

    def runs(lake: Path, release: Path) -> Iterator[Timing]:
        for text in texts.values():
            study.write_text(text)
            yield command("run", study, "--lake", lake, release=release)

    # Each release makes its runs in a row, as an analyst would. In turns, the one would find its files
    # pushed out of the system's cache by the other's full run.
    release = yardstick()
    theirs = list(runs(Path(f"{lake}-yardstick"), release)) if release else [None] * len(texts)
    for label, ours, other in zip(texts, runs(lake, CHECKOUT), theirs, strict=True):
        yield _row(label, ours, other)
        if label == work:
            yield Row("  seconds by step", result=shares(lake))


def shares(lake: Path) -> str:
    """Seconds spent inside each step, summed over workers."""
    from soc_pipeline.lake.store import Store

    seconds: Counter[str] = Counter()
    for record in Store(lake).records().values():
        seconds[record.step] += record.seconds
    return ", ".join(
        f"{step} {spent:.1f}" for step, spent in seconds.most_common() if spent >= seconds.total() / 100
    )


def run(quick: bool) -> Iterator[Row]:
    yield Row("`soc-pipeline --help`", min((command("--help") for _ in range(3)), key=lambda t: t.wall_s))
    code = [sys.executable, "-c", "from soc_pipeline import fit_quantiles"]
    yield Row("Import `fit_quantiles`", measure(lambda: subprocess.run(code, check=True), repeats=3))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        yield run_beside_yardstick("Demo, generated and built", folder / "demo")
        yield run_beside_yardstick("  with nothing to do", folder / "demo")
        if data := reference_data():
            for name in ("epic_sample", "epic_native"):
                yield run_beside_yardstick(f"`{name}`", folder / name, data / "studies" / name / "study.toml")
        if not quick:
            yield from _tenth_of_europe(folder)


def _tenth_of_europe(folder: Path) -> Iterator[Row]:
    study, lake = demo(folder / "study", 24, 500), folder / "lake"
    rows = list(whole_runs("24 regions x 500 SimUs, files to report", study, lake))
    yield from rows
    theirs, agreement = _statsmodels(lake)
    yield Row("  files to report, again", rows[0].ours, "statsmodels, 3 quantiles", theirs, agreement)
    yield Row("  a query over the hypercube", command("query", _QUERY, "--lake", lake))
    yield backfill(study, lake)
    yield from _dask(study, lake)


_QUERY = "select region, scenario, avg(soc_t_c_ha) from hypercube group by all"


def _statsmodels(lake: Path) -> tuple[Timing, str]:
    from soc_pipeline import open_lake

    losses = open_lake(lake).sql(
        "select region, sum(pinball_loss) as loss from fit_quality where model = 'additive' "
        "and response = 'soc' and statistic in ('q25', 'q50', 'q75') group by all order by all"
    )
    regions = list(losses["region"][:PEER_REGIONS])
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        fits = list(pool.map(_quantreg, [lake] * len(regions), regions))
    scale = len(losses) / len(regions)
    seconds = scale * sum(timing.wall_s for timing in fits)
    excess = max(ours / timing.value - 1 for ours, timing in zip(losses["loss"], fits, strict=False))
    agreement = f"peer timed on {len(regions)} regions, fits only; our loss / its loss - 1 <= {excess:.0e}"
    return replace(fits[0], wall_s=seconds / 2, cpu_s=seconds), agreement


def _quantreg(lake: Path, region: str) -> Timing:
    import numpy as np
    from statsmodels.regression.quantile_regression import QuantReg
    from threadpoolctl import threadpool_limits

    from soc_pipeline import open_lake

    rows = open_lake(lake).sql(
        """
        with weather as (pivot (from weather_monthly select weather_cell, year, month, tmean_c, prcp_mm)
                         on month in (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12)
                         using first(tmean_c), first(prcp_mm))
        select soc_t_c_ha, 1.0 as one, weather.* exclude (weather_cell, year), n_applied_kg_ha,
               residue_retention_pct, residue_c_t_c_ha, residue_removed_t_dm_ha,
               soc0_t_c_ha, clay_pct, bulk_density_g_cm3, awc_mm, depth_cm, elevation_m
        from hypercube join simus using (simu_id) join weather using (weather_cell, year)
        where hypercube.region = ?
        """,
        [region],
    )
    values = rows.dropna().to_numpy(float)
    y, design = values[:, 0], np.ascontiguousarray(values[:, 1:])

    def total_loss() -> float:
        residuals = {q: y - design @ QuantReg(y, design).fit(q).params for q in QUANTILES}
        return sum(np.mean(np.maximum(q * r, (q - 1) * r)) for q, r in residuals.items())

    with threadpool_limits(1):
        return measure(total_loss)


def backfill(study: Path, lake: Path) -> Row:
    """Every regional asset anew: the run that a backfill in the UI launches, without the daemon's wait."""
    from soc_pipeline.app.building import read_ledger
    from soc_pipeline.app.study import load_study

    ledger = read_ledger(load_study(study), lake)
    regions, assets = ledger.regions(), [step.writes[0].name for step in ledger.workflow.stage("regional")]
    for asset in assets:
        shutil.rmtree(lake / "tables" / asset)
    environment = os.environ | {
        "DAGSTER_HOME": str(lake / "_state" / "dagster"),
        "SOC_PIPELINE_STUDY": str(study),
        "SOC_PIPELINE_LAKE": str(lake),
    }
    arguments = [sys.executable, "-m", "dagster", "asset", "materialize", "--select", ",".join(assets)]
    arguments += ["-m", "soc_pipeline.app.orchestration.definitions"]
    arguments += ["--partition-range", f"{regions[0]}...{regions[-1]}"]
    timing = measure(lambda: subprocess.run(arguments, env=environment, check=True, capture_output=True))
    after = read_ledger(load_study(study), lake)
    assert not after.unfinished("regional")
    steps = after.workflow.stage("regional")
    inside = sum(after.record(step, region).seconds for step in steps for region in regions)
    result = f"{inside:.3g} s inside the steps, summed over workers"
    return Row(f"  a UI backfill of all {len(assets)} regional assets", timing, result=result)


def _dask(study: Path, lake: Path) -> Iterator[Row]:
    try:
        from distributed import LocalCluster
    except ImportError:
        yield Row("  on Dask", result="not installed")
        return
    from soc_pipeline.app.building import open_build
    from soc_pipeline.app.study import load_study

    for count in (1, 2):
        shutil.rmtree(lake / "tables" / "coefficients")
        with (
            LocalCluster(
                n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            ) as cluster,
            open_build(load_study(study), lake, dask_scheduler=cluster.scheduler_address) as build,
        ):
            step = build.workflow.writers["coefficients"]
            yield Row(
                f"  its models again, on Dask workers: {count}",
                measure(lambda step=step: list(build.run(step))),
            )
