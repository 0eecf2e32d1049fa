"""Studies that hold a trial, from the file to the lake."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from soc_pipeline.app.building import open_build
from soc_pipeline.app.demo.trial import true_effect_t_c_ha, write_trial
from soc_pipeline.app.steps.trials import STEPS
from soc_pipeline.app.study import load_study
from soc_pipeline.core.errors import InputError
from soc_pipeline.trials.population import StudySimus, field_names
from soc_pipeline_tests.trials.studies import ingested, plots_of, run, study_of


def test_demo_trial_recovers_its_truth(tmp_path):
    (tmp_path / "study.toml").write_text('name = "s"' + write_trial(tmp_path, 0))
    read = run(load_study(tmp_path / "study.toml"))
    assert read("trial_summary")["recommendation"].item() == "target"
    fields = pd.read_csv(tmp_path / "trial/fields.csv")
    error = read("trial_field_effects")["effect"] - true_effect_t_c_ha(fields["baseline"], fields["clay_pct"])
    assert error.abs().mean() < 1.2

    policies = read("trial_policies").set_index("policy")
    assert 49_000 < policies.loc["50,000 EUR a year", "outlay_eur_yr"] <= 50_000
    assert policies["supported"].to_dict() == {
        "50,000 EUR a year": True,
        "best tenth": True,
        "blanket: compost": False,
        "unconstrained": True,
    }
    assert read("trial_values").query("top_share == 0.1")["low"].item() > 0
    truth = (
        fields.set_index("field")["area_ha"]
        * true_effect_t_c_ha(fields["baseline"], fields["clay_pct"]).to_numpy()
    )
    for name, treated in read("trial_assignments").query("arm == 'compost'").groupby("policy"):
        assert (
            policies.at[name, "soc_gain_q05_t_c"]
            < truth[treated["field"]].sum()
            < policies.at[name, "soc_gain_q95_t_c"]
        )
    shrunk = read("trial_field_effects")["shrunk_effect"].clip(lower=0)
    assert policies.at["unconstrained", "soc_gain_t_c"] == approx((shrunk * fields["area_ha"]).sum())
    assert 0.099 < policies.loc["best tenth", "treated_share"] <= 0.1
    curve = read("trial_budget_curve")
    assert curve["soc_gain_t_c"].iloc[-1] == approx(policies.loc["unconstrained", "soc_gain_t_c"])
    assert (np.diff(np.diff(curve["soc_gain_t_c"]) / np.diff(curve["budget"])) < 0).all()


def test_compost_file_as_published(reference, tmp_path):
    study = study_of(
        tmp_path,
        pd.DataFrame(),
        path=f"'{reference / 'compost/silver_lab_nrcs_data.csv'}'",
        columns='{ label = "Samples (same as 2018 & 2019)", outcome = "%C", nitrogen_pct = "%N" }',
        label_pattern=r"'(?P<arm>[CT])(?P<core>\d+) (?P<block>\w+) "
        r"(?P<top_cm>\d+)-(?P<bottom_cm>\d+) cm (?P<year>\d+)'",
        keep="{ bottom_cm = [10] }",
        drop='{ block = ["BethelIsland"] }',
        years=[2016, 2019],
        unit='"%"',
        depth_cm=10,
        duration_years=3,
        permutations=199,
    )
    read = run(study)
    assert read("trial_values").iloc[-1][["gain", "paper_return"]].tolist() == approx(
        [-0.058974, 0.259725], abs=1e-6
    )
    summary = read("trial_summary").iloc[0]
    assert (summary.recommendation, summary.design, summary.p_gain) == ("nothing", "paired", 36 / 64)
    assert summary.verdict.startswith("On average, 'T' changes") and "trial_flags (7)" in summary.verdict
    assert read("trial_flags")["plot"].tolist() == ["Koopman / C"] * 5 + ["Koopman / T"] * 2
    assert read("trial_policies")["net_t_co2e"].isna().all()


def test_long_and_wide_tables_agree(tmp_path):
    index = pd.MultiIndex.from_product(
        [["p1", "p2"], [1, 2, 3], [2010, 2015], [0, 10]], names=["plot", "core", "year", "top_cm"]
    )
    values = np.random.default_rng(0).uniform([10, 1], [30, 1.5], (24, 2))
    long = pd.DataFrame(values, index, ["c", "bd"])
    wide = long.unstack(["year", "top_cm"])
    wide.columns = ["_".join(map(str, name)) for name in wide.columns]
    long = long.reset_index().assign(arm="C", bottom_cm=lambda t: 10 + 2 * t["top_cm"])
    layer = (
        '{{ top_cm = {0}, bottom_cm = {1}, columns = {{ outcome = "c_2015_{0}", baseline = "c_2010_{0}", '
        'bulk_density_g_cm3 = "bd_2015_{0}", baseline_bulk_density_g_cm3 = "bd_2010_{0}" }} }}'
    )
    as_long = {"columns": '{ outcome = "c", bulk_density_g_cm3 = "bd" }', "years": [2010, 2015]}
    as_wide = {"columns": None, "layers": f"[{layer.format(0, 10)}, {layer.format(10, 30)}]"}
    for stocks in ('"equivalent_mass"', '"fixed_depth"'):
        first = plots_of(study_of(tmp_path, long, unit='"g/kg"', stocks=stocks, **as_long))
        rows = wide.reset_index().drop(columns="core").assign(arm="C")
        pd.testing.assert_frame_equal(
            first, plots_of(study_of(tmp_path, rows, unit='"g/kg"', stocks=stocks, **as_wide))
        )
    cores = (
        long.query("year == 2015")
        .eval("stock = c / 10 * bd * (bottom_cm - top_cm)")
        .groupby(["plot", "core"])["stock"]
        .sum()
    )
    assert first[["outcome", "outcome_std_error"]].to_numpy() == approx(
        cores.groupby("plot").agg(["mean", "sem"]).to_numpy()
    )


@pytest.mark.parametrize(("unit", "expected"), [('"%"', 2), ('"t/ha"', 5), ('"kg/m2"', 50)])
def test_layers_without_density(tmp_path, unit, expected):
    rows = pd.DataFrame(
        {"plot": 1, "arm": "C", "top_cm": [0, 10, 50], "bottom_cm": [10, 30, 60], "outcome": [4, 1, 9]}
    )
    assert plots_of(study_of(tmp_path, rows, unit=unit, columns=None))["outcome"].item() == approx(expected)


def test_fields_have_the_unit_of_the_trial(pairs, tmp_path):
    (tmp_path / "fields.csv").write_text("area_ha,soc\n1,3\n")
    population = '{ path = "fields.csv", columns = { baseline = "soc" } }'
    found = ingested(study_of(tmp_path, pairs, unit='"kg/m2"', population=population))
    assert found["trial_field_values"]["number"].item() == approx(30)


def test_labels_have_one_spelling(tmp_path):
    rows = pd.DataFrame({"plot": ["1", "1.0"], "arm": ["Lo\u0308ss", "L\u00f6ss"], "outcome": [4, 2]})
    found = plots_of(study_of(tmp_path, rows, columns=None))
    assert found[["plot", "arm", "outcome"]].to_numpy().tolist() == [["1", "L\u00f6ss", 3]]


def test_population_of_simus(pairs, tmp_path):
    simus = {"simu_id": [5, 6, 7], "region": "AT11", "country": "AT", "area_ha": 9.0, "cropland_ha": 2.0}
    simus |= {"baseline": "bau", "soc0_t_c_ha": [2.5, 3.5, None]}
    study = study_of(tmp_path, pairs, population="{ simus = true }")
    found = ingested(study, StudySimus(pd.DataFrame(simus), 30))
    fields = found["trial_fields"]
    assert fields[["field", "area_ha"]].to_numpy().tolist() == [["5", 2], ["6", 2], ["7", 2]]
    values = found["trial_field_values"].query("covariate == 'baseline'")
    assert values["number"].tolist() == approx([2.5, 3.5, np.nan], nan_ok=True)
    with pytest.raises(InputError, match="for 30 cm and the SimUs' carbon for 20"):
        ingested(study, StudySimus(pd.DataFrame(simus), 20))


@pytest.mark.parametrize(
    ("columns", "names"), [("", ["5001", "5002", "6001"]), ('field = "farm"', ["c", "b", "a"])]
)
def test_cropping_systems_are_fields_that_share_a_simu_id(pairs, tmp_path, columns, names):
    simus = pd.DataFrame({"simu_id": [5001, 5002, 6001], "parent_simu_id": [5, 5, 6], "farm": list("cba")})
    simus = simus.assign(cropland_ha=2.0, baseline="bau", soc0_t_c_ha=3.0)
    population = f"{{ simus = true, columns = {{ {columns} }} }}"
    policies = '[{ name = "p", objective = "soc", cluster_by = "simu_id" }]'
    study = study_of(tmp_path, pairs, population=population, policies=policies)
    clusters = ingested(study, StudySimus(simus, 30))["trial_field_values"].query("covariate == 'simu_id'")
    assert list(clusters["category"]) == ["5", "5", "6"]
    assert list(clusters["field"]) == list(field_names(study.trials[0].population, simus)) == names


@pytest.mark.parametrize(
    "changes",
    [
        {"randomised": "false"},
        {"columns": '{ outcome = "after", block = "site" }', "learner": '"stack"'},
        {"columns": '{ outcome = "after", plot = "before" }', "categories": '["soil"]'},
    ],
)
def test_other_designs_run(pairs, tmp_path, changes):
    summary = run(study_of(tmp_path, pairs[:16], **changes))("trial_summary").iloc[0]
    assert summary.plots == 16 and summary.recommendation != "target"
    assert ("not randomised" in summary.verdict) == pd.isna(summary.p_gain) == ("randomised" in changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"control": '"control"'}, r"trial.csv: trial 'x': The control 'control' is not in 'arm'"),
        ({"columns": '{ outcome = "after" }'}, "Say what was randomised"),
        ({"imported_c_t_c_ha": None}, "State it as imported_c_t_c_ha"),
        ({"cost_eur_ha_yr": "{ t = 1 }"}, "cost_eur_ha_yr has no entry for 'T'"),
        ({"drop": '{ block = ["s99"] }'}, "no row has 's99'"),
        (
            {"policies": '[{ name = "p", budget_eur_yr = 1 }]'},
            "study.toml: .* policy 'p': A budget needs the cost",
        ),
        ({"cost_eur_ha_yr": 1, "policies": '[{ name = "p", budget_eur_yr = 1 }]'}, "needs real areas"),
        ({"material": '{ t = "straw" }'}, "material names an unknown arm, 't'"),
        ({"unit": '"%"', "policies": '[{ name = "p", objective = "net_co2e" }]'}, "CO2e needs stocks"),
        ({"population": "{ simus = true }"}, r"no \[simus\]"),
        ({"population": '{ path = "fields.csv" }'}, "fields.csv: .* most are outside it in 'baseline'"),
    ],
)
def test_refusals(pairs, tmp_path, changes, message):
    (tmp_path / "fields.csv").write_text("area_ha,baseline\n1,60\n")
    with pytest.raises(InputError, match=message):
        run(study_of(tmp_path, pairs, **changes))


def test_an_infeasible_policy_fails_alone_and_refits_nothing(pairs, tmp_path):
    pairs = pairs.assign(area_ha=1)
    policy = '{{ name = "{}", limits = [{{ quantity = "soc_gain_t_c", at_least = {} }}] }}'
    read = run(study_of(tmp_path, pairs, policies=f"[{policy.format('easy', 1)}]"))
    study = study_of(tmp_path, pairs, policies=f"[{policy.format('easy', 1)}, {policy.format('hard', 1e6)}]")
    built = []
    with open_build(
        study, tmp_path / "lake", 1, progress=lambda r, *_: built.append(r.step), steps=STEPS
    ) as lake:
        for step in STEPS[1:]:
            list(lake.run(step))
        assert [failure.part for failure in lake.failures()] == ["'hard' of trial 'x'"]
    assert built == ["trial_inputs", "trial_policies"] and len(read("trial_summary")) == 1
    assert sorted(read("trial_policies")["policy"]) == ["blanket: T", "easy", "unconstrained"]
