import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks import bench_experiments as benchmark
from soc_pipeline import open_lake
from soc_pipeline.account.settings import Accounting
from soc_pipeline.app.building import build
from soc_pipeline.app.demo.generate import write_demo
from soc_pipeline.app.steps.evidence import default_errors
from soc_pipeline.app.steps.policy import lake_accounting
from soc_pipeline.app.study import load_study
from soc_pipeline.core.errors import InputError
from soc_pipeline.evidence.errors import location_misses, with_intervals
from soc_pipeline_tests.evidence.conftest import Hillside

PAIR = ["site", "treatment", "control"]


def test_experiments_update_epics_errors_and_its_rates_meet_the_literature(hillside, tmp_path):
    study = write_demo(tmp_path / "demo", regions=1, simus_per_region=8)
    # Without policies and trials, the demo builds little more than its inputs.
    sections = study.read_text().split("\n[[")[0]
    study.write_text(f'{sections}\n[experiments]\npath = "../hillside"\n')
    assert not build(load_study(study), tmp_path / "lake", workers=1)
    lake = open_lake(tmp_path / "lake")
    (error,) = lake.sql("from simulator_errors").itertuples()
    accounting = lake_accounting(lake, Accounting())
    assert 0 < accounting.shift("added_carbon") / error.bias < 0.5
    assert accounting.simulator_error.added_carbon_shared_pct == 100 * error.shared_sd
    assert len(lake.sql("from notes where message like '%measured effect of added carbon%EPIC%'")) == 1
    straw = lake.sql("from literature_check where practice = 'straw'").iloc[0]
    with_straw, without = straw.comparison.split(" against ")
    by_hand = lake.sql(
        f"""select sum(cropland_ha * (a.soc_t_c_ha - b.soc_t_c_ha)) / sum(cropland_ha) / 20
        from hypercube a join hypercube b using (simu_id, year) join simus using (simu_id)
        where year = 1999 and a.scenario = '{with_straw}' and b.scenario = '{without}'"""
    )
    assert straw.modelled_t_c_ha_yr == pytest.approx(by_hand.iloc[0, 0])


def test_a_control_of_other_years_is_interpolated_and_the_starting_gap_is_taken_off(hillside):
    by_hand = np.array([49.5 - (41.2 - 1.1 / 10), 52.6 - (40.1 - 0.3 / 6), 55.9 - 39.8])
    assert_allclose(hillside.effects().measured_t_c_ha, by_hand)
    start = pd.DataFrame({"site": "hillside", "treatment": ["plain", "manured"], "year": [1994, 1995]})
    hillside.change("soc", lambda soc: pd.concat([soc, start.assign(soc_t_c_ha=[41, 43])]))
    assert_allclose(hillside.effects().measured_t_c_ha, by_hand - 2)


def test_a_control_is_not_stretched_far_beyond_its_samplings(hillside):
    hillside.change("soc", lambda soc: soc[(soc.treatment == "manured") | (soc.year < 2020)])
    assert hillside.effects().year.tolist() == [2005, 2015]


def test_a_stock_reflects_only_the_years_before_its_sampling(hillside):
    before = hillside.effects().predicted_t_c_ha
    hillside.change(
        "management", lambda rows: rows.assign(yield_t_dm_ha=rows.yield_t_dm_ha * (rows.year != 2015))
    )
    assert (hillside.effects().predicted_t_c_ha != before).tolist() == [False, False, True]


def test_words_may_be_spelt_as_people_do_and_columns_renamed(hillside):
    clean = hillside.effects()
    hillside.change(
        "management",
        lambda rows: (
            rows.assign(crop="Winter_Wheat", tillage="Conventional", amendment=rows.amendment.fillna("none"))
            .replace({"manure": "FYM"})
            .rename(columns={"yield_t_dm_ha": "grain"})[::-1]
        ),
    )
    pd.testing.assert_frame_equal(hillside.effects(columns={"yield_t_dm_ha": "grain"}), clean)


def test_a_southern_site_is_the_mirror_of_a_northern_one(hillside):
    north = hillside.effects()
    hillside.change("sites", lambda sites: sites.assign(lat=-52))
    hillside.change("weather_monthly", lambda rows: rows.assign(month=(rows.month + 5) % 12 + 1))
    south = hillside.effects()
    assert_allclose(south.amg_t_c_ha, north.amg_t_c_ha, rtol=0.01)
    assert_allclose(south.rothc_t_c_ha, north.rothc_t_c_ha, rtol=0.1)  # December is 9 months on, not 3


def test_compost_stays_longer_than_manure(hillside):
    manure = hillside.effects().predicted_t_c_ha
    hillside.change("management", lambda rows: rows.replace({"manure": "compost"}))
    assert (hillside.effects().predicted_t_c_ha > manure).all()


def test_given_carbon_needs_no_names_and_no_yields(hillside):
    clean = hillside.effects()
    given = {"crop": "teff", "c_shoot_t_ha": 1, "c_root_t_ha": 0.5, "c_cover_root_t_ha": 0}
    hillside.change(
        "management",
        lambda rows: rows.assign(
            **given, c_cover_shoot_t_ha=(rows.treatment == "manured") * 1.0, yield_t_dm_ha=None
        ),
    )
    assert (hillside.effects().predicted_t_c_ha > clean.predicted_t_c_ha + 1).all()


def test_a_site_without_weather_is_named(hillside):
    hillside.change("sites", lambda sites: pd.concat([sites, sites.assign(site="valley")]))
    hillside.change("weather_monthly", lambda rows: rows.assign(site="valley"))
    with pytest.raises(InputError, match="site 'hillside' has no tmean_c"):
        hillside.effects()


def test_a_column_that_is_not_read_is_named(hillside):
    hillside.change("management", lambda rows: rows.assign(straw_added=4, note="as planned"))
    hillside.effects()
    assert "columns of management.csv are not used: straw_added." in hillside.said()


def test_gaps_in_yields_and_weather_are_filled_and_named(hillside):
    clean = hillside.effects()
    hillside.change(
        "management", lambda rows: rows.assign(yield_t_dm_ha=rows.yield_t_dm_ha.mask(rows.year == 2000))
    )
    hillside.change("weather_monthly", lambda rows: rows.assign(year=2001))
    assert_allclose(hillside.effects().predicted_t_c_ha, clean.predicted_t_c_ha)
    assert "Missing yields at 'hillside' (2)" in hillside.said()
    assert "take that site's normals" in hillside.said()


@pytest.mark.parametrize(
    ("treated", "kind"),
    [
        ({"n_kg_ha": 120}, "nitrogen"),
        ({}, "nitrogen"),  # only the yield differs
        ({"tillage": "None"}, "tillage"),
        ({"tillage": "none", "residues": "returned"}, "combined"),
        ({"residues": "returned", "n_kg_ha": 9}, "added_carbon"),
    ],
)
def test_the_kind_of_practice_follows_from_the_management(hillside, treated, kind):
    def two_treatments(rows):
        plain = rows[rows.treatment == "plain"]
        return pd.concat([plain, plain.assign(treatment="manured", yield_t_dm_ha=7, **treated)])

    hillside.change("management", two_treatments)
    hillside.change("pairs", lambda pairs: pairs.drop(columns="practice"))
    effects = with_intervals(hillside.effects(), default_errors())
    assert set(effects.kind) == {kind}
    assert (effects.predicted_q05_t_c_ha < effects.predicted_t_c_ha).all()
    assert (effects.predicted_t_c_ha > 0).all()


def test_a_tillage_trial_needs_no_yields_and_misses_alike_whichever_arm_is_the_control(hillside):
    def tilled(rows):
        tillage = rows.treatment.map({"plain": "full", "manured": "none"})
        return rows[["site", "treatment", "year", "crop"]].assign(tillage=tillage)

    hillside.change("management", tilled)
    hillside.change("soc", lambda soc: soc[soc.year == 2020])
    forwards = location_misses(hillside.effects()).miss[0]
    assert "get 2 t C/ha of plant carbon" in hillside.said()
    hillside.change("pairs", lambda pairs: pairs.assign(treatment="plain", control="manured"))
    assert location_misses(hillside.effects()).miss[0] == pytest.approx(forwards, rel=0.1)


def test_a_pair_is_marked_however_the_word_is_spelt(hillside):
    hillside.change("pairs", lambda pairs: pairs.assign(practice="Other amendment"))
    assert location_misses(hillside.effects()).empty


def test_a_lone_locations_prediction_ignores_its_measurements(hillside):
    before = with_intervals(hillside.effects(), default_errors()).filter(like="predicted")
    hillside.change("soc", lambda soc: soc.assign(soc_t_c_ha=soc.soc_t_c_ha * 2, se_t_c_ha=0.1))
    after = with_intervals(hillside.effects(), default_errors()).filter(like="predicted")
    pd.testing.assert_frame_equal(before, after)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("sites", lambda t: t.drop(columns="clay_pct"), "sites.csv: has no column 'clay_pct'"),
        (
            "sites",
            lambda t: t.drop(columns="lat"),
            "no pet_mm for month 1. Fill it in, or give the site's lat",
        ),
        ("soc", lambda t: t.assign(soc_t_c_ha=t.soc_t_c_ha / 35), "soc.csv: column 'soc_t_c_ha'"),
        (
            "soc",
            lambda t: pd.concat([t, t[:1]]),
            "several rows for site 'hillside', treatment 'plain', year 2004",
        ),
        (
            "soc",
            lambda t: t.replace("plain", "plane"),
            "treatment 'plane' is not in management.csv, which has plain",
        ),
        ("soc", lambda t: t[t.treatment == "plain"], "no pair can be compared.*no stocks of both"),
        ("pairs", lambda t: t.assign(site="hill"), "pairs.csv: site 'hill' is not in sites.csv"),
        ("pairs", lambda t: t.assign(control="manured"), "its own control"),
        ("weather_monthly", lambda t: t[1:], "no tmean_c for month 1"),
        ("management", lambda t: t.assign(tillage=t.year.map({1995: "none"})), "year 1996 has no tillage"),
        ("management", lambda t: t[t.year != 1999], "has no row for 1999"),
        ("management", lambda t: t.assign(crop="wheat"), "has 'wheat' in the column 'crop'.*winter wheat"),
        ("management", lambda t: t.replace("manure", "biochar"), "has 'biochar' in the column 'amendment'"),
        ("management", lambda t: t.drop(columns="amendment"), "has amendment_t_c_ha but no amendment"),
        ("management", lambda t: t.drop(columns="amendment_t_c_ha"), "'manure' but no amendment_t_c_ha"),
        ("management", lambda t: t.drop(columns="residues"), "what became of the straw"),
        ("management", lambda t: t.drop(columns="yield_t_dm_ha"), "no pair can be compared.*yield_t_dm_ha"),
        ("management", lambda t: t.assign(yield_t_dm_ha=5500), "column 'yield_t_dm_ha'"),
    ],
)
def test_a_fault_is_refused_by_file_and_value(hillside, name, change, message):
    hillside.change(name, change)
    with pytest.raises(InputError, match=message):
        hillside.effects()


def test_a_missing_file_and_an_unknown_column_name_are_refused(hillside):
    with pytest.raises(InputError, match="'yeild' is not one of"):
        hillside.effects(columns={"yeild": "grain"})
    (hillside.folder / "pairs.csv").unlink()
    with pytest.raises(InputError, match=r"has no pairs\.csv"):
        hillside.effects()


@pytest.fixture(scope="module")
def real_effects(reference):
    return Hillside(reference / "long_term").effects()


def test_real_effects_are_those_that_were_worked_out_independently(reference, real_effects):
    expected = pd.read_csv(reference / "long_term/effects.csv").query("horizon == 'year20'").set_index(PAIR)
    ours = real_effects[real_effects.years_since_start.between(10, 30)].groupby(PAIR).mean(numeric_only=True)
    ours = ours.loc[expected.index]
    assert_allclose(ours.measured_t_c_ha, expected.measured, atol=0.006)
    assert_allclose(ours.ipcc_t_c_ha, expected.ipcc, rtol=0.05, atol=0.02)
    # Those runs gave Ultuna's straw the humification of wheat, 0.217, and ours is barley's, 0.233.
    assert_allclose(ours.amg_t_c_ha, expected.amg, rtol=0.08)
    # They read RothC in July. In December, more of the autumn's residues are left.
    assert_allclose(ours.rothc_t_c_ha, expected.rothc, rtol=0.15)


def test_the_ensemble_predicts_locations_that_it_has_not_seen(real_effects):
    for effects in (
        benchmark.without_each_location(real_effects),
        with_intervals(real_effects, default_errors()),
    ):
        pairs = benchmark.scored_pairs(effects)
        pairs = pairs[pairs.practice.isin(benchmark.FOUR_PRACTICES)]
        assert len(pairs) == 33
        assert np.sqrt((pairs.error**2).mean()) <= 4
        assert 0.85 <= pairs.covered.mean() <= 0.95


def test_the_default_errors_are_those_that_the_benchmark_derives(real_effects):
    derived = benchmark.derived_errors(real_effects)
    for kind, sizes in default_errors().items():
        assert sizes == tuple(float(f"{size:.2g}") for size in derived[kind])


def test_real_yields_give_the_carbon_inputs_when_those_are_not_given(reference, real_effects, tmp_path):
    copy = Hillside(
        shutil.copytree(reference / "long_term", tmp_path / "copy", copy_function=shutil.copyfile)
    )
    copy.folder.chmod(0o755)
    for name in ("sites", "weather_monthly", "management", "soc", "pairs"):
        copy.change(name, lambda rows: rows.filter(regex="^(?!c_.*_t_ha|source|licence|basis|note|filled)"))
    copy.change("pairs", lambda pairs: pairs[pairs.site.isin(["askov", "hoosfield", "scott_tillage"])])
    computed = copy.effects()
    given = real_effects[real_effects.site.isin(computed.site)].reset_index()
    is_tillage = given.kind == "tillage"  # which has no yields either
    assert is_tillage.any()
    assert (abs(computed.predicted_t_c_ha - given.predicted_t_c_ha) < np.where(is_tillage, 1, 0.02)).all()
