import re
import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from soc_pipeline import allocate, load_model, simulate
from soc_pipeline.account.settings import Accounting
from soc_pipeline.app.exporting import export_lake
from soc_pipeline.app.study import load_study
from soc_pipeline.outputs.export import responses
from soc_pipeline_tests.export.conftest import KEYS, read_layer, with_export

EXAMPLE = Path(__file__).parents[2] / "examples/land_use_lp.py"


def taking_epic_as_true(study):
    """Its quantiles hold only the meta-model's error, as those of `predict` and `simulate` do."""
    return study.model_copy(update={"accounting": Accounting(epic_error_pct=0)})


@pytest.fixture(scope="module")
def like_options(demo_lake, tmp_path_factory):
    """An export of the years that the demo's policies cover, and the product's own figures for them."""
    folder = tmp_path_factory.mktemp("export")
    study = with_export(load_study(demo_lake.manifest["study_file"]), first_year=1980, step_years=20, steps=1)
    export_lake(study, demo_lake, folder, ["gpkg"])
    return folder, demo_lake.sql("""
        select o.*, q.soc_gain_t_c_ha as q25 from options o join option_quantiles q
        using (simu_id, scenario, horizon_years) where horizon_years = 20 and confidence = 0.75
    """)


def test_figures_are_those_of_the_options(like_options):
    folder, options = like_options
    ours = read_layer(folder, "responses").set_index(["unit", "practice"]).sort_index()
    options = options.set_index(["simu_id", "scenario"]).sort_index()
    same = ["area_ha", "soc_gain_t_c_ha", "soc_t_c_ha", "cost_eur_ha_yr", "n_kg_ha_yr", "grain_t_dm_ha_yr"]
    assert_allclose(ours[[*same, "straw_t_dm_ha_yr"]], options[[*same, "straw_t_dm_ha_yr"]], atol=1e-9)
    assert_allclose(
        ours[["soc_gain_q25_t_c_ha", "baseline_share", "extrapolated_share"]],
        options[["q25", "is_baseline", "extrapolated"]].astype(float),
        atol=1e-9,
    )


def test_the_example_model_reaches_the_products_figures(like_options, monkeypatch, capsys):
    folder, options = like_options
    wide = options.pivot(index="simu_id", columns="scenario")
    counted = (wide.q25 * wide.area_ha).to_numpy()
    outlay = (wide.cost_eur_ha_yr.clip(lower=0) * wide.area_ha).to_numpy()
    target = 0.9 * counted.max(1).sum()
    example = runpy.run_path(str(EXAMPLE))
    plan = example["least_outlay"](example["read_options"](folder / "soc.gpkg", "q25", None, None), target)
    totals = example["totals"](plan)

    own = plan[["unit", "practice", "chosen_ha"]].merge(
        options, left_on=["unit", "practice"], right_on=["simu_id", "scenario"]
    )
    assert own.chosen_ha @ own.q25 == pytest.approx(target) == totals["counted_gain_t_c"]
    assert own.chosen_ha @ own.soc_gain_t_c_ha == pytest.approx(totals["expected_gain_t_c"])
    # The product's allocation differs only in that it cannot split the one marginal SimU.
    whole = -allocate(-outlay, -counted, -target).value
    assert 0 < totals["outlay_eur_yr"] <= whole <= 1.01 * totals["outlay_eur_yr"]

    monkeypatch.setattr("sys.argv", ["lp", str(folder / "soc.gpkg"), "--target-t-c", str(target)])
    example["main"]()
    assert f"outlay_eur_yr: {totals['outlay_eur_yr']:,.0f}" in capsys.readouterr().out


def test_the_example_model_drops_a_practice_whose_cost_is_unknown_in_any_step(tmp_path):
    rows = pd.DataFrame(
        {"practice": list("aabb"), "year": [2030, 2040] * 2, "cost_eur_ha_yr": [1, 3, 0, None]}
    )
    rows = rows.assign(unit=1, adoption_year=2021, area_ha=1, soc_gain_t_c_ha=2, soc_gain_q25_t_c_ha=1)
    with closing(sqlite3.connect(tmp_path / "soc.gpkg")) as connection:
        rows.to_sql("responses", connection)
    options = runpy.run_path(str(EXAMPLE))["read_options"](tmp_path / "soc.gpkg", "q25", None, None)
    assert options.set_index("practice").cost_eur_ha_yr.to_dict() == {"a": 2}


def test_later_adoption_follows_the_model_whatever_the_block_size(uneven, tmp_path, monkeypatch):
    study, lake = uneven
    monkeypatch.setattr(responses, "VALUES_AT_ONCE", 10_000)
    export_lake(taking_epic_as_true(study), lake, tmp_path, ["gpkg"])
    rows = read_layer(tmp_path, "responses")
    assert len(rows) == 9 * (16 + 15 + 16) * 6 and not rows.duplicated(KEYS).any()
    model = load_model(lake, lake.sql("select max(region) from simus").iloc[0, 0])
    rows = rows[rows.unit.isin(model.simu_ids) & (rows.adoption_year == 2031)]
    effect = model.predict("effect", [2040, 2050], quantiles=[0.05], start_year=2031)
    assert_allclose(rows.soc_gain_q05_t_c_ha, effect.quantiles.ravel(), atol=1e-9)
    assert_allclose(
        10 * rows.soc_gain_t_c_ha_yr.to_numpy().reshape(-1, 2).sum(1), effect.mean[..., 1].ravel()
    )


def test_coefficients_and_sites_give_the_gain_of_a_simu_without_runs(uneven, folder):
    simu, region = (
        uneven[1].sql("select simu_id, region from model_simus where n_runs = 0 order by 1").iloc[-1]
    )
    site = read_layer(folder, "sites").set_index(["simu_id", "covariate"]).value[simu]
    terms = read_layer(folder, "coefficients").set_index(["region", "model", "response", "statistic"])
    rows = read_layer(folder, "responses").set_index(KEYS).sort_index()

    def factor(name, practice, retained):
        values = {"f": 1 - np.exp(-rows.n_kg_ha_yr[simu, practice, 2021, 2040] / 100), "R": retained}
        return np.prod(
            [values[base] ** int(power or 1) for base, power in re.findall(r"([fR])\^?(\d?)", name)]
        )

    gain = 0
    used = terms.sort_index().loc[region, "pools", "effect", "mean"].query("estimate != 0")
    for term in used[~used.term.str.match(r"age_[1-5]\(")].itertuples():  # those are 0 in the 20th year
        turnover, inside = re.fullmatch(r"pool_(.+?)y\((.*)\)", term.term).groups()
        management, *of_site = inside.split(" * ")
        change = factor(management, "N250_R90", 0.9) - factor(management, "NBAU_R60", 0.6)
        gain += term.estimate * change * site[of_site].prod() * np.exp(-np.arange(20) / float(turnover)).sum()
    assert gain == pytest.approx(rows.soc_gain_t_c_ha[simu, "N250_R90", 2021, 2040])


def test_a_unit_of_one_simu_keeps_its_figures(uneven, folder, mapped, tmp_path):
    simus = uneven[1].sql("select simu_id, simu_id as unit from simus")
    export_lake(*mapped(simus), tmp_path / "mapped", ["gpkg"])
    plain, summed = (
        read_layer(each, "responses").astype({"unit": int}) for each in (folder, tmp_path / "mapped")
    )
    assert plain.straw_t_dm_ha_yr.isna().any()
    assert_allclose(*(rows.set_index(KEYS).sort_index() for rows in (plain, summed)), atol=1e-9)


def test_units_have_weighted_means_and_the_spread_of_simulated_totals(uneven, mapped, tmp_path):
    simus = uneven[1].sql("select simu_id, if(n_runs > 0, 'run', 'not run') as unit from model_simus")
    members = pd.concat([simus.assign(unit="all", share=0.25), simus.assign(share=0.75)])
    for name, (study, lake) in {"plain": uneven, "mapped": mapped(members)}.items():
        export_lake(taking_epic_as_true(study), lake, tmp_path / name, ["gpkg"])
    plain, summed = (
        read_layer(tmp_path / name, "responses").query("adoption_year == 2021 and year == 2040")
        for name in ("plain", "mapped")
    )
    summed = summed.set_index(["practice", "unit"])
    for practice in ("N250_R90", "NBAU_R90"):  # one region lacks the first
        own, unit = plain[plain.practice == practice], summed.loc[practice, "all"]
        assert unit.area_ha == pytest.approx(0.25 * own.area_ha.sum())
        assert unit.soc_gain_t_c_ha == pytest.approx(np.average(own.soc_gain_t_c_ha, weights=own.area_ha))
        assert pd.isna(unit.straw_t_dm_ha_yr)  # unknown in one region

    def simulated_width(simu_ids):
        asked = {"start_year": 2021, "first_year": 2040, "last_year": 2040, "simu_ids": simu_ids.tolist()}
        paths = simulate(uneven[1], scenario="NBAU_R90", response="effect", draws=3000, **asked)
        totals = pd.concat(paths.totals()).groupby("draw")[["effect_t_c", "cropland_ha"]].sum()
        return np.ptp((totals.effect_t_c / totals.cropland_ha).quantile([0.05, 0.95]).to_numpy())

    widths = (summed.soc_gain_q95_t_c_ha - summed.soc_gain_q05_t_c_ha)["NBAU_R90"]
    for name, simu_ids in simus.groupby("unit").simu_id:
        assert widths[name] == pytest.approx(simulated_width(simu_ids), rel=0.1)
    # SimUs with and without runs err for different reasons. `simulate` draws those apart, while the account
    # takes all shared errors as one, so its interval for a mixture can only be wider.
    summed_widths = np.average(own.soc_gain_q95_t_c_ha - own.soc_gain_q05_t_c_ha, weights=own.area_ha)
    assert simulated_width(simus.simu_id) < widths["all"] < 0.9 * summed_widths
