"""From a study's files to its policies."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks.bench_policy import POLICY_STEPS, score_by_epic
from soc_pipeline import open_lake
from soc_pipeline.app.building import build
from soc_pipeline.app.study import load_study
from soc_pipeline.core.errors import InputError
from soc_pipeline.metamodel.store import load_model
from soc_pipeline.policy import menu
from soc_pipeline_tests.policy.conftest import without_curves

STUDY = """
name = "by hand"
baseline = "base"
simus.path = "simus.csv"
epic.path = "epic.csv"
models.quantiles = [0.5]
"""
FREE_STRAW = "accounting.straw_leakage_t_co2e_t_dm = 0\n"
POLICY = '[[policies]]\nname = "p"\nhorizon_years = 10\n'


STEPS = [step for step in POLICY_STEPS if step.name != "projections"]


@without_curves()
def write_and_build(folder, text, without=(), edit=lambda rows: rows):
    """Four SimUs of 100 ha. Against `base`, `keep` takes 20 kg more N, grows 0.1 t more wheat (but no more
    maize) in alternate years, sells 2 t less straw, and has gained 3 t C/ha after ten years.
    """
    simus = pd.DataFrame({"simu_id": [1, 2, 3, 4], "region": ["AA01", "AA01", "BB01", "BB01"]})
    simus = simus.assign(country=simus.region.str[:2], lon=10.0, lat=50.0, area_ha=200, cropland_ha=100)
    simus.assign(soc0_t_c_ha=50, bulk_density_g_cm3=1.3).to_csv(folder / "simus.csv", index=False)
    keys = [simus.simu_id, ["base", "keep"], range(1, 13)]
    rows = pd.MultiIndex.from_product(keys, names=["simu_id", "scenario", "year"]).to_frame(index=False)
    keep, wheat = rows.scenario == "keep", rows.year % 2 == 0
    rows = rows.assign(
        soc_t_c_ha=50 + keep * 3 * np.expm1(-rows.year / 40) / np.expm1(-10 / 40),
        n_applied_kg_ha=150 + 20 * keep,
        residue_retention_pct=40 + 40 * keep,
        crop=np.where(wheat, "WWHT", "CORN"),
        yield_t_dm_ha=6 + 0.1 * keep * wheat,
        residue_removed_t_dm_ha=3.0 - 2 * keep,
        year=1979 + rows.year,
    )
    edit(rows).drop(columns=list(without)).to_csv(folder / "epic.csv", index=False)
    (folder / "study.toml").write_text(STUDY + text)
    failures = build(load_study(folder / "study.toml"), folder / "lake", 1, "summary", STEPS)
    return open_lake(folder / "lake"), failures


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    write_and_build(folder, POLICY)
    return folder


@pytest.fixture
def run(fitted, tmp_path):
    """Build a study in a copy of a lake that has its models already."""
    shutil.copytree(fitted, tmp_path, dirs_exist_ok=True)
    return partial(write_and_build, tmp_path)


def rebuilt_by(lake, edit):
    """The step and part of each record that the edit makes anew. One that is only put back takes no time."""

    def records():
        return {path: json.loads(path.read_text()) for path in (lake.root / "_state/records").glob("*/*")}

    before = records()
    assert not edit()[1]
    made = [path for path, record in records().items() if record["seconds"] and record != before.get(path)]
    return {(path.parent.name, path.stem) for path in made}


def costs(lake):
    return list(
        lake.sql("select cost_eur_ha_yr from options where not is_baseline order by simu_id").cost_eur_ha_yr
    )


def test_gain_cost_and_cost_per_tonne_by_hand(run):
    lake, _ = run(FREE_STRAW + POLICY + "budget_eur_yr = 25_000")
    # 1.2 x 20 - 220 x 0.05 + 50 x 2 = 113 EUR/ha/yr, so the budget pays for two SimUs.
    assert costs(lake) == pytest.approx([113] * 4)
    summary = lake.sql("select * from policy_summary").iloc[0]
    assert summary.outlay_eur_yr == pytest.approx(22_600)
    assert summary.epic_soc_gain_t_c == pytest.approx(600)
    assert summary.soc_gain_t_c == pytest.approx(600, rel=1e-3)
    # Per hectare in ten years: 11 t CO2 stored; 200 kg N x (5.894 + 3.6) kg; 20 t of straw x 32.54 kg.
    assert summary.net_t_co2e == pytest.approx(200 * (11 - 1.8989 - 0.6507), rel=1e-3)
    assert summary.cost_eur_t_co2e == pytest.approx(1130 / 8.4504, rel=1e-3)
    assert summary.cost_eur_t_c == pytest.approx(1130 / 3, rel=1e-3)


def test_a_large_study_reads_each_policys_own_period(run, monkeypatch):
    monkeypatch.setattr(menu, "FEW_UNITS", 0)
    policies = [f'[[policies]]\nname = "{n}"\nobjective = "soc"\nhorizon_years = {n}\n' for n in (10, 4, 7)]
    lake, _ = run("".join(policies))
    found = lake.sql("select soc_gain_t_c from policy_summary order by horizon_years").soc_gain_t_c
    assert_allclose(found, 400 * 3 * np.expm1(-np.array([4, 7, 10]) / 40) / np.expm1(-10 / 40), rtol=1e-3)


def test_the_most_specific_price_and_cost_count(run, tmp_path):
    (tmp_path / "costs.csv").write_text(
        "Scenario;simu_id;region;cost_eur_ha_yr\nkeep;;;10,5\nkeep;;BB;20\nkeep;4;;30\nbase;;AA01;1\n"
    )
    lake, _ = run(
        'costs.table.path = "costs.csv"\n'
        'prices.local = [{ crop = "WWHT", grain_eur_t_dm = 300 }, { place = "BB", n_eur_kg = 2 }]\n'
        + POLICY
        + 'objective = "soc"'
    )
    assert costs(lake) == pytest.approx([109 + 9.5, 109 + 9.5, 125 + 20, 125 + 30])
    plan = lake.sql("select cost_eur_ha_yr from assignments order by simu_id")
    assert list(plan.cost_eur_ha_yr) == pytest.approx(costs(lake))


def test_a_cover_crop_in_the_runs_is_not_free(run):
    cover, policy = 'epic.scenarios.keep.practice = "Cover_crop"\n', POLICY + 'objective = "soc"'
    lake, _ = run(cover + policy)
    assert costs(lake) == pytest.approx([113 + 90] * 4)
    assert lake.sql("select practice_t_co2e from policy_summary").iloc[0, 0] == pytest.approx(400 * 10 * 0.11)
    lake, _ = run(
        cover + "costs.practices_eur_ha_yr.Cover_crop = 45\naccounting.cover_crop_t_co2e_ha_yr = 0\n" + policy
    )
    assert costs(lake) == pytest.approx([113 + 45] * 4)
    assert lake.sql("select practice_t_co2e from policy_summary").iloc[0, 0] == 0


def test_every_unknown_name_is_listed_in_one_pass(run, tmp_path):
    (tmp_path / "costs.csv").write_text("scenario,simu_id,cost_eur_ha_yr\nkeeep,9,1\nkeep,1,1\nkeep,1,2\n")
    with pytest.raises(InputError) as error:
        run(
            'costs = { table.path = "costs.csv", practices_eur_ha_yr = { mintill = 5 } }\n'
            'prices.local = [{ crop = "RAPE", place = "ZZ", grain_eur_t_dm = 1 }]\n'
            + POLICY
            + 'allowed_scenarios = ["kep"]\ncluster_by = "farm"\nclimate = "hot"\nstart_year = 1900\n'
            'limits = [{ quantity = "n_kg_yr", per = "region", at_most = { AA = 1 } }]'
        )
    for named in (
        "'keeep'",
        "names 9",
        "several costs",
        "'mintill'",
        "'RAPE'",
        "'ZZ'",
        "'kep'",
        "'farm'",
        "'AA'",
        "'hot'",
        "Set it to 1980 or later",
    ):
        assert named in str(error.value)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("confidence = 0.25", "confidence"),
        ("uptake_years = 11", "longer than horizon_years"),
        ("budget_eur_yr = nan", "budget_eur_yr"),
        ("budget_eur_yr = -1", "negative"),
        ('objective = "cost"', "needs something to reach"),
        ('objective = "money"', "carbon_price_eur_t_co2e"),
        ('limits = [{ quantity = "n_kg_yr" }]', "at_most"),
    ],
)
def test_incoherent_policies_are_refused(run, setting, message):
    with pytest.raises(InputError, match=message):
        run(POLICY + setting)


def test_an_infeasible_policy_fails_alone_and_an_edit_rebuilds_only_policies(run):
    impossible = POLICY.replace('"p"', '"q"') + 'objective = "cost"\ntarget_t_c = '
    lake, failures = run(POLICY + impossible + "5000")
    assert [failure.part for failure in failures] == ["q"]
    assert list(lake.sql("select policy from policy_summary").policy) == ["p"]
    rebuilt = rebuilt_by(lake, lambda: run(POLICY + impossible + "500"))
    assert {part for _, part in rebuilt} == {"q", "policy_check"}


def test_a_what_if_keeps_what_does_not_depend_on_it_as_a_fresh_build_makes_it(run):
    kept = FREE_STRAW + POLICY + "confidence = 0.6\nuptake_years = 2\n" + '[[policies]]\nname = "q"\n'
    lake, _ = run(kept + "horizon_years = 10\nconfidence = 0.75\nuptake_years = 3")
    rebuilt = rebuilt_by(lake, lambda: run(kept + "horizon_years = 10\nconfidence = 0.9\nuptake_years = 3"))
    assert {step for step, _ in rebuilt} == {"policy_check", "option_quantiles", "policies"}
    assert ("policies", "p") not in rebuilt
    longer = kept + "horizon_years = 12\nconfidence = 0.9"
    assert {part for step, part in rebuilt_by(lake, lambda: run(longer)) if step == "policies"} == {"q"}

    def tables():
        return {path: path.read_bytes() for path in lake.root.glob("tables/*/p.parquet")}

    before = tables()
    (lake.root / "_state/records/policies/p.json").unlink()
    assert ("policies", "p") in rebuilt_by(lake, lambda: run(longer))
    assert before and tables() == before

    repriced = rebuilt_by(lake, lambda: run("prices.n_eur_kg = 2\naccounting.n2o_gwp = 265\n" + longer))
    assert {step for step, _ in repriced} == {"policy_check", "options", "policies"}


def test_manure_in_the_runs_is_neither_fertiliser_nor_a_removal(run):
    def manured(rows):
        extra = rows.scenario == "keep"
        return rows.assign(
            organic_n_kg_ha=20.0 * extra,
            amendment_c_t_c_ha=0.8 * extra,
            residue_retention_pct=40,
            residue_removed_t_dm_ha=3.0,
            yield_t_dm_ha=6.0,
        )

    lake, _ = run('epic.scenarios.keep.practice = "manure"\n' + POLICY + 'objective = "soc"', edit=manured)
    summary = lake.sql("select * from policy_summary").iloc[0]
    assert costs(lake) == pytest.approx([0] * 4)
    assert (summary.manufacture_t_co2e, summary.n2o_fertiliser_t_co2e) == pytest.approx((0, 0))
    assert summary.soc_gain_t_c == pytest.approx(1200, rel=0.01)
    assert summary.soil_removal_t_co2e == pytest.approx(0.05 * summary.soc_t_co2e, rel=0.01)


def test_avoided_erosion_is_no_removal(run):
    lake, _ = run(
        FREE_STRAW + POLICY, edit=lambda rows: rows.assign(eroded_c_t_c_ha=0.1 * (rows.scenario == "base"))
    )
    summary = lake.sql("select * from policy_summary").iloc[0]
    assert summary.soil_removal_t_co2e == pytest.approx(400 * (3 - 1) * 44 / 12, rel=2e-3)


def test_beet_is_priced_and_charged_as_beet_before_crops_are_averaged(run):
    def with_beet(rows):
        beet = rows.crop == "CORN"
        lost = 2.0 * (rows.scenario == "keep")
        return rows.assign(
            crop=rows.crop.mask(beet, "SGBT"), yield_t_dm_ha=rows.yield_t_dm_ha.mask(beet, 18 - lost)
        )

    lake, _ = run(POLICY + 'objective = "soc"', edit=with_beet)
    assert costs(lake) == pytest.approx([113 + 0.55 * 220] * 4)
    leakage = lake.sql("select grain_leakage_t_co2e from policy_summary").iloc[0, 0]
    assert leakage == pytest.approx(400 * 10 * 0.9 * (0.35 - 0.05))


def test_policies_that_differ_in_their_start_get_options_of_their_own(run):
    later = POLICY.replace('"p"', '"q"') + "start_year = 1982\n"
    lake, _ = run(FREE_STRAW + POLICY + later)
    assert lake.sql("select start_year, count(*) from options group by 1 order by 1").to_numpy().tolist() == [
        [1980, 8],
        [1982, 8],
    ]
    ends = lake.sql("select max(calendar_year) as year from policy_paths group by policy order by policy")
    assert list(ends.year) == [1989, 1991]


def test_each_years_share_of_the_land_gains_what_the_model_gives_for_its_own_start(run):
    lake, _ = run(FREE_STRAW + POLICY + "uptake_years = 3")
    model = load_model(lake, "AA01")
    cohorts = [model.predict("effect", [1989], start_year=year).mean[:, 1, 0] for year in (1980, 1981, 1982)]
    gains = lake.sql("select soc_gain_t_c_ha from assignments where region = 'AA01'").soc_gain_t_c_ha
    assert list(gains) == pytest.approx(np.mean(cohorts, axis=0))
    assert lake.sql("select max(soc_gain_t_c_ha) from options").iloc[0, 0] == pytest.approx(3, rel=1e-3)


def test_without_yields_a_policy_says_what_it_needs_and_that_remedy_works(tmp_path):
    run = partial(write_and_build, tmp_path)
    _, failures = run(POLICY, without=["yield_t_dm_ha"])
    assert "yield_t_dm_ha (or set the price and leakage of grain to 0)" in failures[0].reason
    free = "prices.grain_eur_t_dm = 0\naccounting.grain_leakage_t_co2e_t_dm = 0\n"
    lake, failures = run(free + POLICY, without=["yield_t_dm_ha"])
    assert not failures
    assert costs(lake) == pytest.approx([124] * 4)


def test_options_agree_with_epics_rows_and_with_projections(sample_lake):
    rows = sample_lake.sql("""
        with runs as (
            select simu_id, scenario, 1.2 * avg(n_applied_kg_ha) - 220 * avg(yield_t_dm_ha)
                   - 50 * avg(residue_removed_t_dm_ha) as cost, arg_max(soc_t_c_ha, year) as stock
            from hypercube where year <= 1999 group by all)
        select o.*, r.cost - b.cost as cost, r.stock - b.stock as gain, p.mean
        from options o join runs r using (simu_id, scenario) join projections p using (simu_id, scenario)
        join runs b on b.simu_id = o.simu_id and b.scenario = 'NBAU_R60'
        where p.year = 1999 and p.response = 'effect'
    """)
    assert len(rows) == 120 * 16
    assert_allclose(rows.cost_eur_ha_yr, rows.cost, atol=1e-6)
    assert_allclose(rows.epic_soc_gain_t_c_ha, rows.gain, atol=1e-9)
    assert_allclose(rows.soc_gain_t_c_ha, rows["mean"], atol=1e-9)
    assert not rows.outside_simulated.any()


def test_what_remains_after_an_early_end_is_what_the_model_predicts(demo_lake):
    plan, left = demo_lake.sql("select * from assignments where policy = 'most-carbon' order by simu_id"), 0
    for region, own in plan.groupby("region"):
        model = load_model(demo_lake, region)
        choice = pd.Index(model.scenarios).get_indexer(own.scenario)
        effect = model.predict("effect", [1999], model.management().take(choice), stop_year=1987)
        left += own.area_ha @ effect.mean.ravel()
    path = demo_lake.sql("select soc_left_t_c from policy_paths where policy = 'most-carbon' and years = 7")
    assert path.soc_left_t_c[0] == pytest.approx(left, rel=1e-5)


def test_a_confidence_of_three_quarters_takes_the_25th_percentile_in_real_soil(demo_lake):
    rows = demo_lake.sql("""
        select scenario, soc_gain_t_c_ha, model_error_t_c_ha, mean, q25
        from option_quantiles join projections using (simu_id, scenario)
        where confidence = 0.75 and year = 1999 and response = 'effect'
    """)
    assert len(rows) == 160 * 16
    assert_allclose(rows["mean"] + rows.model_error_t_c_ha, rows.q25, atol=1e-9)
    # Straw alone has a lognormal error with sigma^2 = ln(1 + 0.25^2) + ln(1 + 0.24^2), and little else.
    straw, sigma = rows[rows.scenario == "NBAU_R90"], np.sqrt(np.log(1.0625 * 1.0576))
    assert_allclose(straw.soc_gain_t_c_ha / straw["mean"], np.exp(-0.6745 * sigma - sigma**2 / 2), rtol=0.03)


def test_scored_by_epic_with_a_third_of_the_runs_withheld(reference, tmp_path):
    score = score_by_epic(reference / "studies/epic_sample/study.toml", tmp_path / "study", third=0)
    assert score.share >= 0.99
    assert score.claimed_over_realised == pytest.approx(1, abs=0.1)
    assert score.cost_rmse_over_rms < 1 / 3


def test_the_manuals_worked_example_holds_on_the_demo(demo_lake):
    page = (Path(__file__).parents[2] / "docs/how-to/policies.md").read_text()
    queries = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    summary, doubts, plans, varied, path = (demo_lake.sql(query) for query in queries)
    summary = summary.set_index("policy")
    assert summary.net_t_co2e["most-carbon"] < 0 < summary.net_t_co2e["best-for-climate"]
    assert summary.net_q05_t_co2e["best-for-climate"] < 0
    assert doubts.source[0] == "other fates"
    plans = plans.set_index("plan")
    assert plans.outlay_eur_yr["cheapest"] < 0.95 * plans.outlay_eur_yr["policy"]
    assert plans.net_t_co2e["blanket"] == 0
    assert not plans.within_limits["flat_payment"]
    varied = varied.set_index(["assumption", "value"]).net_t_co2e
    assert varied["straw_spread_share", 0] > 4 * summary.net_t_co2e["best-for-climate"]
    assert varied["straw_spread_share", 0.9] < 0
    assert path.net_t_co2e.iloc[-1] == pytest.approx(summary.net_t_co2e["best-for-climate"])


def test_the_demos_plans_are_within_a_thousandth_of_their_bounds(demo_lake):
    summary = demo_lake.sql("select * from policy_summary")
    assert_allclose(summary.objective_value, summary.bound, rtol=1e-3)
