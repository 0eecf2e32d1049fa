"""Policies scored by EPIC itself, and their speed at the size of Europe."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.harness import Row, measure
from benchmarks.studies import built, scored_studies, withhold
from soc_pipeline import allocate
from soc_pipeline.app.demo.generate import write_demo
from soc_pipeline.app.pipeline import STEPS
from soc_pipeline.app.steps.policy import OF_OPTIONS, lake_units, option_reader
from soc_pipeline.app.study import Study, load_study
from soc_pipeline.lake import parquet
from soc_pipeline.lake.query import Lake
from soc_pipeline.policy.option_tables import OPTION_RESPONSES
from soc_pipeline.policy.region_options import OWN_COST
from soc_pipeline.policy.results import solve_policy
from soc_pipeline.policy.settings import PolicySettings

DOMAINS = ("weather", "geo", "epic", "metamodel", "policy")
POLICY_STEPS = [step for step in STEPS if step.run.__module__.split(".")[-1] in DOMAINS]


@dataclass(frozen=True)
class Score:
    """Shares are of the carbon of the best plan that knows every run and pays the same costs."""

    share: float
    additive_share: float
    blanket_share: float
    claimed_over_realised: float
    interval_holds: bool
    cost_rmse_over_rms: float  # on the withheld SimUs alone


def run(quick: bool = False) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, path in scored_studies(folder).items():
            # Each third is withheld in turn.
            scores = [
                score_by_epic(path, folder / f"{name}-{third}", third) for third in range(1 if quick else 3)
            ]
            yield Row(f"`most-carbon` on {name}, a third of the runs withheld", result=_describe(scores))
        yield from _at_scale(folder, regions=8 if quick else 240)


def score_by_epic(study_file: Path, folder: Path, third: int) -> Score:
    """Plan `most-carbon` without every third SimU's runs, then score it with all of them."""
    study, runs, withheld = withhold(study_file, folder, third)
    policy = next(each for each in study.policies if each.name == "most-carbon")
    # The truth here is EPIC itself, so the interval takes it as true.
    changes = {
        "policies": (policy,),
        "accounting": study.accounting.model_copy(update={"epic_error_pct": 0.0}),
    }
    lake = built(study.model_copy(update=changes), folder / "lake", steps=POLICY_STEPS)

    options = lake.sql("select * from options").pivot(index="simu_id", columns="scenario")
    area_ha = options.area_ha.to_numpy()
    cost = options.cost_eur_ha_yr.to_numpy()
    true_gain, true_cost = _truth(runs, study, policy.horizon_years)
    gain, outlay = true_gain * area_ha, np.maximum(cost, 0) * area_ha
    best = allocate(gain, outlay, policy.budget_eur_yr).value

    def realised(choice: np.ndarray) -> float:
        return float(gain[np.arange(len(choice)), choice].sum())

    plan = lake.sql("select scenario from assignments order by simu_id").scenario
    ours = realised(options.area_ha.columns.get_indexer(plan))
    additive = _additive_gain(lake, options)
    summary = lake.sql("select * from policy_summary").iloc[0]
    unseen = options.index.isin(withheld)
    return Score(
        ours / best,
        realised(allocate(additive * area_ha, outlay, policy.budget_eur_yr).choice) / best,
        gain.sum(axis=0)[outlay.sum(axis=0) <= policy.budget_eur_yr].max() / best,
        summary.soc_gain_t_c / ours,
        summary.soc_gain_q05_t_c <= ours <= summary.soc_gain_q95_t_c,
        np.sqrt(np.mean((cost - true_cost)[unseen] ** 2) / np.mean(true_cost[unseen] ** 2)),
    )


def _truth(runs: pd.DataFrame, study: Study, years: int) -> list[np.ndarray]:
    """Gain and cost against the baseline as (SimUs, scenarios), from EPIC's rows alone."""
    last, prices = runs.year.min() + years - 1, study.prices
    means = runs[runs.year <= last].groupby(["simu", "scenario"]).mean(numeric_only=True)
    levels = (
        runs[runs.year == last].set_index(["simu", "scenario"]).soc_0_30_t_ha,
        prices.n_eur_kg * means.n_applied_kg_ha
        - prices.grain_eur_t_dm * means.yield_t_dm_ha
        - prices.straw_eur_t_dm * means.residue_removed_t_dm_ha,
    )
    wide = [level.unstack().sort_index().sort_index(axis=1) for level in levels]
    return [table.sub(table[study.baseline], axis=0).to_numpy() for table in wide]


def _additive_gain(lake: Lake, options: pd.DataFrame) -> np.ndarray:
    """The paper's model at each scenario's regional mean management, its two residue results included."""
    terms = "n_applied_kg_ha, residue_retention_pct, residue_c_t_c_ha, residue_removed_t_dm_ha"
    levels = lake.sql(f"""
        with means as (select region, scenario, term, avg(value) as value
                       from (unpivot hypercube on {terms} into name term value value) group by all)
        select region, scenario, sum(value * estimate) as level
        from means join coefficients using (region, term)
        where model = 'additive' and response = 'soc' and statistic = 'mean' group by all
    """).pivot(index="region", columns="scenario", values="level")
    level = levels.loc[options.region.iloc[:, 0], options.area_ha.columns].to_numpy()
    return level - level[options.is_baseline.to_numpy(bool)][:, None]


def _describe(scores: list[Score]) -> str:
    def each(name: str) -> str:
        return ", ".join(f"{100 * getattr(score, name):.1f}" for score in scores) + " %"

    return (
        f"gains {each('share')} of the best "
        f"(additive {each('additive_share')}; blanket {each('blanket_share')}); "
        f"claims {each('claimed_over_realised')} of EPIC's gain, which the 90 % interval holds in "
        f"{sum(score.interval_holds for score in scores)} of {len(scores)}; "
        f"withheld costs' RMSE is {each('cost_rmse_over_rms')} of their RMS"
    )


def _at_scale(folder: Path, regions: int) -> Iterator[Row]:
    """The demo's policies, with all their tables, on perturbed copies of two regions' options."""
    small = load_study(write_demo(folder / "two", regions=2, simus_per_region=500))
    lake = built(small, folder / "two/lake", "summary", POLICY_STEPS)
    simus = copies(lake, folder / "copies", regions)
    scenarios = lake.sql("select * from scenarios")
    read = option_reader(
        {table: sorted((folder / "copies/tables" / table.name).iterdir()) for table in OF_OPTIONS}
    )

    for policy in small.policies:
        totals = {name: getattr(policy, name) for name in ("budget_eur_yr", "target_t_c")}
        scaled = policy.model_copy(
            update={name: value * regions / 2 for name, value in totals.items() if value}
        )
        settings = PolicySettings(scaled, small.prices, {}, small.accounting, small.seed)
        timing = measure(partial(solve_policy, read, simus, scenarios, None, settings))
        gap = abs(timing.value.summary.bound / timing.value.summary.objective_value - 1)
        yield Row(
            f"Policy `{policy.name}`, {500 * regions:,} SimUs x 16",
            timing,
            result=f"{gap:.0e} from its bound",
        )


def copies(lake: Lake, folder: Path, regions: int) -> pd.DataFrame:
    """Write so many regions' options, each a perturbed copy of one of the lake's. Returns their units."""
    rng, units = np.random.default_rng(0), lake_units(lake)
    codes, simus = sorted(set(units.region)), []
    for number in range(regions):
        code, country = codes[number % len(codes)], f"X{chr(65 + number // 20)}"
        region, shift = f"{country}{number % 20:02d}", 1_000_000 * number
        own = units[units.region == code]
        area_ha = own.cropland_ha * rng.uniform(0.8, 1.2, len(own))
        simus.append(
            own.assign(region=region, country=country, simu_id=own.simu_id + shift, cropland_ha=area_ha)
        )
        for table in OF_OPTIONS:
            rows = lake.arrow(table.name, code)
            changed = {"region": [region] * len(rows)}
            if table is OPTION_RESPONSES:
                changed["simu_ids"] = [ids.values.to_numpy() + shift for ids in rows["simu_ids"]]
                straw_eur_ha = [
                    50 * each.values.to_numpy() for each in rows["change_in_straw_removed_t_dm_ha"]
                ]
                changed[OWN_COST] = [each * rng.uniform(-0.1, 0.1, len(each)) for each in straw_eur_ha]
            else:
                changed["simu_id"] = rows["simu_id"].to_numpy() + shift
            copy = pa.table({name: rows[name] for name in rows.column_names} | changed)
            parquet.write(table, copy, folder / parquet.file_name(table, region))
    return pd.concat(simus, ignore_index=True)
