"""The outlook's bands against EPIC, and the speed of its tables and of the generator."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Row, measure
from benchmarks.studies import built, scored_studies, withhold
from soc_pipeline import simulate
from soc_pipeline.app.demo.generate import write_demo
from soc_pipeline.app.study import Study, load_study
from soc_pipeline.lake.query import Lake
from soc_pipeline.metamodel.paths import carbon_paths
from soc_pipeline.metamodel.store import load_model
from soc_pipeline.outlook.baseline import baseline_tables, region_draws
from soc_pipeline.outlook.chance import Chance
from soc_pipeline.outlook.process import PathSampler

SIMUS_PER_REGION = 500
CUTS = (1995, 2000, 2005, 2010)  # the last year of the runs that are kept
MODELS_ONLY = {"policies": (), "trials": ()}


def run(quick: bool = False) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cuts = (2005,) if quick else CUTS
        for name, path in scored_studies(folder).items():
            cases = pd.concat([coverage(path, folder / f"{name} {cut}", cut) for cut in cuts])
            for weather, rows in cases.groupby("weather"):
                work = f"Paths on {name} with {weather} weather, runs cut and a third withheld"
                yield Row(work, result=_describe(rows))
        study = load_study(write_demo(folder / "one", 1, SIMUS_PER_REGION)).model_copy(update=MODELS_ONLY)
        yield from _speed(study, built(study, folder / "one/lake", "regional"), 4 if quick else 240)


def coverage(study_file: Path, folder: Path, cut: int) -> pd.DataFrame:
    """How many of EPIC's baseline changes after `cut` lie in the 5-95 % range of a model that lacked them."""
    study, runs, _ = withhold(study_file, folder, 0, cut)
    lake = built(study.model_copy(update=MODELS_ONLY), folder / "lake", "regional")
    epic = runs[(runs.scenario == study.baseline) & (runs.year >= cut)]
    epic = epic.pivot(index="year", columns="simu", values="soc_0_30_t_ha")
    cases = []
    for region, simus in lake.arrow("simus").to_pandas().groupby("region"):
        model, area_ha = load_model(lake, region), simus.cropland_ha.to_numpy()
        truth = epic[model.simu_ids].to_numpy()
        past = replace(model.weather, monthly=model.weather.years(cut - model.first_year + 1))
        for weather, known in (("recorded", model), ("resampled", replace(model, weather=past))):
            process = PathSampler(carbon_paths(known, epic.index[-1]), Chance(study.seed, 400, 1))
            levels = {
                "SimUs": (np.stack([process.simu(i) for i in range(len(area_ha))], 1), truth),
                "regions": (process.total(area_ha), truth @ area_ha),
            }
            for (level, (paths, true)), lag in product(levels.items(), (1, 10)):
                paths, change = paths[-len(true) :], true[lag:] - true[:-lag]
                low, high = np.quantile(paths[lag:] - paths[:-lag], [0.05, 0.95], -1)
                cases.append((weather, cut, level, lag, np.mean((low <= change) & (change <= high))))
    return pd.DataFrame(cases, columns=["weather", "cut", "level", "lag", "held"])


def _describe(cases: pd.DataFrame) -> str:
    """Each region and cut counts once."""
    held = 100 * cases.pivot_table("held", "cut", ["level", "lag"])
    levels = [
        f"{held[level, 1].mean():.0f} % of yearly and "
        f"{held[level, 10].mean():.0f} % of ten-year changes of {level}"
        for level in ("SimUs", "regions")
    ]
    by_cut = ", ".join(f"{share:.0f} % from {cut}" for cut, share in held["regions", 10].items())
    return f"the 5-95 % range holds {'; '.join(levels)} ({by_cut})"


def _speed(study: Study, lake: Lake, regions: int) -> Iterator[Row]:
    """The baseline of so many copies of the lake's only region, and the generator on that region."""
    simus = lake.arrow("simus").to_pandas()
    model, area_ha = load_model(lake, simus.region[0]), simus.cropland_ha.to_numpy()
    chance = Chance(study.seed, study.outlook.draws, study.accounting.region_correlation)

    def outlook() -> None:
        copies = ((replace(model, region=f"X{i}"), f"C{i // 20}") for i in range(regions))
        draws = (region_draws(carbon_paths(each, 2050), area_ha, country, chance) for each, country in copies)
        baseline_tables(draws, study.outlook)

    yield Row(f"Baseline tables, {regions * len(simus):,} SimUs, 1,000 draws to 2050", measure(outlook))
    paths = simulate(lake, retention_pct=90, start_year=2025, draws=1000)
    timing = measure(lambda: sum(map(len, paths.frames())))
    yield Row(f"Generator, {len(simus):,} SimUs x 1,000 draws", timing, result=f"{timing.value:,} rows")
