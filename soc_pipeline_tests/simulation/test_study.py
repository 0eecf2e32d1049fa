"""Whole studies on the synthetic files: the manual's example, and each way of making units."""

import shutil

import numpy as np
import pandas as pd
import pytest
import rasterio

from soc_pipeline import open_lake
from soc_pipeline.app.building import build
from soc_pipeline.app.europe.demo import write_demo
from soc_pipeline.app.steps.metamodel import lake_responses
from soc_pipeline.app.study import load_study
from soc_pipeline.contracts.responses import PRACTICE_EMISSIONS, Conditions
from soc_pipeline.core.errors import InputError
from soc_pipeline.lake.store import Store
from soc_pipeline.simulation.region import RegionScenarios
from soc_pipeline.simulation.settings import PracticeTerms
from soc_pipeline.soil_models import SoilWeather, Topsoil, simulate_soil_carbon
from soc_pipeline_tests.test_docs import code_blocks, follow

YEARS = np.arange(2001, 2051)  # the record ends in 2020


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("europe")
    assert "ten euros a hectare" in follow("docs/start/public-data.md", folder, "trial-run/study.toml")
    return open_lake(folder / "data_lake/europe-demo")


def direct_gains(lake, region, climate, start_year):
    """(units, scenarios) in 2050, from the soil models themselves and weather that is continued here."""
    rows = {name: lake.arrow(name, region).to_pandas() for name in ("simus", "warming", "weather_monthly")}
    units, rates = rows["simus"], rows["warming"].set_index("climate").loc[climate]
    record = rows["weather_monthly"].query(f"weather_cell == {units.weather_cell[0]} and year > 2000")
    tmean_c, prcp_mm, pet_mm = (
        record[name].to_numpy().reshape(20, 12) for name in ("tmean_c", "prcp_mm", "pet_mm")
    )
    elapsed = YEARS[20:, None] - 2010.5
    warmer_c, usual_c = elapsed * rates.warming_c_yr, tmean_c.mean(axis=0)
    weather = SoilWeather(
        np.vstack([tmean_c, usual_c + warmer_c]),
        np.vstack([prcp_mm, prcp_mm.mean(axis=0) * (1 + elapsed * rates.prcp_change_pct_yr / 100)]),
        np.vstack([pet_mm, pet_mm.mean(axis=0) * (1 + warmer_c / (np.maximum(usual_c, 0) + 17.8))]),
    )
    scenarios = RegionScenarios.from_tables(
        *(lake.arrow(name, region) for name in ("crop_areas", "todays_practice", "practices"))
    )
    soil = Topsoil(units.soc0_t_c_ha, units.clay_pct, units.sand_pct, ph=units.ph)
    stocks = simulate_soil_carbon(soil, weather, scenarios.management.over_years(start_year <= YEARS))[
        ..., -1
    ]
    return pd.DataFrame(stocks - stocks[:, :1], units.simu_id, scenarios.names).stack()


def test_a_policys_gain_is_that_of_direct_simulation(lake):
    """With a start in 2028 and uptake over five years, under each climate and under their mean."""
    policy = "policy = 'ten euros a hectare'"
    plan = lake.sql(f"select * from assignments a join simus using (simu_id, region) where {policy}")
    scored = lake.sql(f"from policy_climates where {policy}").set_index("climate").soc_gain_t_c
    direct = pd.Series(0.0, ["ssp126", "ssp370"])
    for region, units in plan.groupby("region"):
        for climate in direct.index:
            cohorts = sum(direct_gains(lake, region, climate, start) for start in range(2028, 2033)) / 5
            direct[climate] += (
                cohorts[list(zip(units.simu_id, units.scenario, strict=True))] @ units.cropland_ha.to_numpy()
            )
    assert direct.min() > 0 and direct.max() > 1.015 * direct.min()  # the climates can be told apart
    np.testing.assert_allclose(scored[direct.index], direct, rtol=1e-4)
    assert lake.sql(f"from policy_summary where {policy}").soc_gain_t_c[0] == pytest.approx(
        direct.mean(), rel=1e-4
    )


def test_the_manuals_reading_of_its_example_holds(lake):
    summary = lake.sql("from policy_summary").set_index("policy")
    budget, everything = summary.loc["ten euros a hectare"], summary.loc["everything that helps"]
    assert budget.net_t_co2e == pytest.approx(4e6, rel=0.125) and budget.net_q05_t_co2e > 0
    assert budget.bought_eur_t_co2e == pytest.approx(100, rel=0.125)
    assert everything.net_t_co2e > budget.net_t_co2e and everything.net_q05_t_co2e < 0
    doubts = lake.sql("from policy_uncertainty where policy like 'ten%' order by variance_share desc")
    assert doubts.source[0] == "today's practice"

    ((_, query),) = code_blocks("docs/how-to/europe.md")
    hectares = lake.sql(query).set_index(["policy", "practice"]).ha
    assert hectares[budget.name].to_dict() == pytest.approx({"cover_crop": budget.treated_area_ha}, abs=1)
    assert set(hectares[everything.name].index) == {"cover_crop", "no_tillage", "straw", "compost"}


def test_responses_repeat_the_hypercube_and_their_parts_add_up(lake):
    responses = lake_responses(lake, "XA11")
    runs = lake.sql("from hypercube where region = 'XA11' and year = 2020")
    expected = runs.pivot(index="simu_id", columns="scenario", values="soc_t_c_ha")[list(responses.scenarios)]
    np.testing.assert_allclose(responses.stock([2020]).mean[..., 0], expected, rtol=1e-9)

    timed = Conditions(start_year=2030, stop_year=2040, climate="ssp370")
    gain, parts = (
        responses.gain([2029, 2039, 2060], timed).mean,
        responses.gain_by_kind([2029, 2039, 2060], timed),
    )
    np.testing.assert_allclose(sum(parts.values()), gain, atol=1e-12)
    straw, no_till = (responses.scenarios.index(name) for name in ("straw", "no_tillage"))
    assert (
        not gain[..., 0].any()
        and (gain[:, straw, 2] > 0).all()
        and (gain[:, straw, 2] < gain[:, straw, 1]).all()
    )
    assert not parts["tillage"][:, straw].any() and not parts["added_carbon"][:, no_till].any()
    emitted = [responses.flows(2030, last, timed).amounts[PRACTICE_EMISSIONS] for last in (2039, 2049)]
    np.testing.assert_allclose(emitted[1], emitted[0] / 2)
    np.testing.assert_allclose(responses.subset(slice(1, 2)).gain([2039], timed).mean[0, :, 0], gain[1, :, 1])


def test_a_new_cost_reaches_the_options_and_simulates_nothing(lake, tmp_path):
    shutil.copytree(lake.root, tmp_path / "lake")
    study = load_study(lake.manifest["study_file"])
    cost = {"cover_crop": PracticeTerms(cost_eur_ha_yr={"XA11": 60})}
    study = study.model_copy(update={"simulation": study.simulation.model_copy(update={"practices": cost})})
    assert not build(study, tmp_path / "lake", workers=1, until="regional")
    before, after = (Store(root).records() for root in (lake.root, tmp_path / "lake"))
    rebuilt = {key for key, record in after.items() if record.recipe and record.recipe != before[key].recipe}
    assert {step for step, _ in rebuilt} == {"scenario_costs", "user_costs", "options"}

    room = lake.sql("from practices where region = 'XA11'").set_index("practice").room_pct / 100
    options = open_lake(tmp_path / "lake").sql("from options where scenario = 'straw + cover_crop'")
    found = options.query("region == 'XA11'").practice_cost_eur_ha_yr
    assert len(found) and room.cover_crop > 0
    np.testing.assert_allclose(found, -26 * room.straw + 60 * room.cover_crop)


def test_combinations_are_simulated_not_added(lake):
    stock = lake.sql("select scenario, sum(soc_t_c_ha) t from hypercube where year = 2020 group by 1")
    gain = stock.set_index("scenario").t - stock.set_index("scenario").t["today"]
    assert (
        max(gain["ley"], gain["cover_crop"])
        < gain["ley + cover_crop"]
        < 0.98 * (gain["ley"] + gain["cover_crop"])
    )


def test_results_own_up_to_what_is_assumed(lake):
    doubts = lake.sql("from policy_uncertainty where source = 'today''s practice'")
    assert len(doubts) and (doubts.variance_share > 0.01).all()
    notes = lake.sql("from notes")
    assert not notes.message.str.contains("EPIC").any()
    (of_baseline,) = notes[(notes.kind == "result") & (notes.topic == "baseline")].message
    assert "less in the climate ssp370 than in" in of_baseline  # a difference, and no trend
    assert "EPIC" not in (lake.root / "report/index.html").read_text(encoding="utf-8")


def built_without_soil_classes(tmp_path, sections, simulation="", until="ingest"):
    """A study of two regions that has these sections in place of `[soil_classes]`, and no policies."""
    study = write_demo(tmp_path, regions=2)
    text = study.read_text()
    study.write_text(
        text[: text.index("[soil_classes]\n")]
        + f'{sections}\n[weather]\npath = "data/weather.csv"\ncolumns = {{ region = "nuts2" }}\n'
        + f'[simulation]\nleave_out = ["ley", "manure", "compost", "reduced_tillage"]\n{simulation}'
    )
    assert not build(load_study(study), tmp_path / "lake", workers=1, until=until)
    return open_lake(tmp_path / "lake")


def test_units_from_a_grid(tmp_path):
    transform = rasterio.Affine(0.1, 0, -31, 0, -0.1, 51)
    for name, value in (("stock", 55), ("clay", 22)):
        with rasterio.open(
            tmp_path / f"{name}.tif", "w", "GTiff", 60, 60, 1, "EPSG:4326", transform, "float32"
        ) as file:
            file.write(np.full((1, 60, 60), value, "float32"))
    soil = '[soil]\nsoc0_t_c_ha = { path = "stock.tif" }\nclay_pct = { path = "clay.tif" }'
    lake = built_without_soil_classes(tmp_path, soil, "grid_km = 100")
    simus, crops = lake.sql("from simus"), lake.sql("from crop_areas")
    np.testing.assert_allclose(
        simus.groupby("region").cropland_ha.sum(), crops.groupby("region").area_ha.sum()
    )
    assert len(simus) > 8 and simus.soc0_t_c_ha.tolist() == pytest.approx([55] * len(simus))
    assert len(lake.sql("from hypercube")) == len(simus) * 8 * 20


OWN_SIMUS = """simu_id,lon,lat,area_ha,soc0_t_c_ha,clay_pct
7,-29.5,49.5,100,50,20
8,-29.4,49.4,300,60,
9,-29.5,47.5,200,40,30
"""


def test_a_studys_own_simus_keep_their_land(tmp_path):
    (tmp_path / "simus.csv").write_text(OWN_SIMUS)
    lake = built_without_soil_classes(tmp_path, '[simus]\npath = "simus.csv"', 'model = "rothc"', "report")
    assert lake.sql("from simus").cropland_ha.tolist() == [100, 300, 200]
    assert set(lake.sql("from hypercube").simu_id) == {7, 8, 9}
    assert set(lake.sql("from scenarios").simulator) == {"RothC"}
    assert lake.sql("from notes").message.str.contains("Units without clay_pct").any()


def test_a_misspelt_place_is_refused(tmp_path):
    (tmp_path / "simus.csv").write_text(OWN_SIMUS)
    with pytest.raises(InputError, match=r"simulation.today.straw_baled_pct: no unit lies in .* XA99"):
        built_without_soil_classes(tmp_path, '[simus]\npath = "simus.csv"', "today.straw_baled_pct.XA99 = 50")
