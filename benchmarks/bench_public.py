"""The study of Europe from public files, really run. Without the real files, it takes synthetic ones."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench_pipeline import command, shares
from benchmarks.harness import Row, reference_data
from benchmarks.opening import report_opening
from soc_pipeline import open_lake
from soc_pipeline.app.europe.demo import write_demo

WHAT_IFS = {
    "a new budget": lambda text: re.sub(r"(?m)^budget_eur_yr = .*$", "budget_eur_yr = 500_000_000", text),
    "a new price": lambda text: f"{text}\n[prices]\ngrain_eur_t_dm = 250\n",
    "a new cost of a practice": lambda text: (
        f"{text}\n[simulation.practices.cover_crop]\ncost_eur_ha_yr = 60\n"
    ),
}


def run(quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, data = Path(scratch), reference_data()
        if data and not quick:
            study, name = folder / "study.toml", "The EU from public files"
            text = (data / "studies/europe_public/study.toml").read_text(encoding="utf-8")
            study.write_text(text.replace('"../../', f'"{data.as_posix()}/'), encoding="utf-8")
        else:
            study, name = write_demo(folder, regions=12 if quick else 230), "Synthetic files"
        lake = folder / "lake"
        whole = command("run", study, "--lake", lake)
        covered = (
            "select count(distinct region), sum(cropland_ha) from simus semi join assignments using (simu_id)"
        )
        regions, cropland_ha = open_lake(lake).sql(covered).iloc[0]
        yield Row(name, whole, result=f"{regions:.0f} regions, {cropland_ha / 1e6:.1f} million ha")
        yield Row("  seconds by step", result=shares(lake))
        yield report_opening(lake)
        for what, edit in WHAT_IFS.items():
            study.write_text(edit(study.read_text(encoding="utf-8")), encoding="utf-8")
            yield Row(f"  after {what}", command("run", study, "--lake", lake))
