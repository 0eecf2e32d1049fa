"""A trial's policies: their account, their intervals, and whether the trial backs them."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from soc_pipeline.account.settings import Accounting, Prices
from soc_pipeline.core.errors import InputError
from soc_pipeline.trials import tables
from soc_pipeline.trials.effects import fit_plots
from soc_pipeline.trials.ingest import read_trial
from soc_pipeline.trials.policies import AnalysedTrial, plan_policy
from soc_pipeline.trials.settings import UNCONSTRAINED, TrialPolicy
from soc_pipeline.trials.stored import trial_design, with_covariates
from soc_pipeline.trials.verdict import verdict
from soc_pipeline_tests.trials.studies import ingested, run, study_of

CO2E_PER_KG_N2O_N = 44 / 28 * 0.273


def planned(study, **accounting):
    """The rows of `trial_policies` by policy, and the policies' notes, from the plain functions."""
    trial, found = study.trials[0], ingested(study)
    plots = with_covariates(found["trial_plots"], found["trial_covariates"], "plot")
    fields = with_covariates(found["trial_fields"], found["trial_field_values"], "field")
    effects = fit_plots(trial_design(trial, plots)[0], trial.learner)
    recommendation = verdict(effects, effects.permutation_test(1)).recommendation
    analysed = AnalysedTrial(trial, plots, fields, effects.average(), recommendation)
    outputs = [
        plan_policy(analysed, policy, Prices(), Accounting(**accounting), seed=0)
        for policy in (TrialPolicy(name=UNCONSTRAINED, objective="soc"), *trial.policies)
    ]
    rows = pd.concat(output.tables[tables.TRIAL_POLICIES] for output in outputs).set_index("policy")
    return rows, [note.message for output in outputs for note in output.notes]


@pytest.fixture
def steady(pairs):
    """Forty plots of 1 ha, on which treatment gains exactly 2 t C/ha."""
    return pairs.assign(after=pairs["before"] + 2 * (pairs["arm"] == "T"), area_ha=1)


@pytest.mark.parametrize(
    ("wetness", "n2o_share"),
    [
        (None, 0.01 + 0.24 * 0.011 + 0.11 * 0.01),
        (1.5, 0.016 + 0.24 * 0.011 + 0.11 * 0.014),
        (0.4, 0.005 + 0.11 * 0.005),
    ],
)
def test_accounts_by_hand(steady, tmp_path, wetness, n2o_share):
    study = study_of(
        tmp_path,
        steady,
        imported_c_t_c_ha=0,
        cost_eur_ha_yr=10,
        emissions_t_co2e_ha_yr=0.1,
        n_kg_ha_yr="{ C = 100, T = 120 }",
        grain_t_dm_ha_yr="{ C = 6, T = 5.9 }",
        wetness=wetness,
        policies='[{ name = "N cap", limits = [{ quantity = "n_change_pct", at_most = 5 }] }]',
    )
    policies = planned(study)[0]
    blanket = policies.loc["blanket: T"]
    farm, elsewhere = 5 * (0.1 + 20 * n2o_share * CO2E_PER_KG_N2O_N), 5 * (0.02 * 3.6 + 0.1 * 0.9)
    net, cost = 44 / 12 * 2 - farm - elsewhere, 10 + 20 * 1.2 + 0.1 * 220
    names = [
        "soc_gain_t_c",
        "farm_emissions_t_co2e",
        "elsewhere_emissions_t_co2e",
        "net_t_co2e",
        "cost_eur_yr",
    ]
    assert blanket[names].tolist() == approx(40 * np.array([2, farm, elsewhere, net, cost]))
    assert blanket.bought_eur_t_co2e == approx(5 * cost / net)
    # The gain is measured exactly, but emission factors and prices still err.
    assert blanket.soc_gain_q95_t_c == approx(80) and blanket.net_q05_t_co2e < 0.97 * blanket.net_t_co2e
    assert blanket.cost_q95_eur_yr > 1.1 * blanket.cost_eur_yr
    assert policies.loc["N cap", "treated_ha"] == 10


@pytest.mark.parametrize(
    ("changes", "spread_share"),
    [({}, 0.95), ({"material": '"straw"'}, 0.6), ({"name": '"Compost in 2020"'}, 0.5)],
)
def test_only_what_other_fields_would_not_have_stored_is_a_removal(steady, tmp_path, changes, spread_share):
    blanket = planned(study_of(tmp_path, steady, imported_c_t_c_ha=10, **changes))[0].loc["blanket: T"]
    assert blanket.soc_gain_t_c == approx(80)
    assert blanket.soil_removal_t_co2e == approx(80 * 44 / 12 * (1 - spread_share))


def test_a_little_imported_carbon_explains_no_more_than_itself(steady, tmp_path):
    blanket = planned(study_of(tmp_path, steady, imported_c_t_c_ha=0.25))[0].loc["blanket: T"]
    assert blanket.soil_removal_t_co2e == approx(40 * 44 / 12 * (2 - 0.95 * 0.25))


def test_straw_counts_the_same_whether_left_or_brought_in(steady, tmp_path):
    left = study_of(tmp_path, steady, imported_c_t_c_ha=0, straw_t_dm_ha_yr="{ C = 4, T = 0 }")
    left = planned(left)[0].loc["blanket: T"]
    brought = study_of(tmp_path, steady, imported_c_t_c_ha=4 * 0.44 * 5, material='"straw"')
    assert planned(brought)[0].loc["blanket: T", "net_t_co2e"] == approx(left.net_t_co2e)


def test_a_backed_plan_that_is_a_net_source_says_so(steady, tmp_path):
    study = study_of(tmp_path, steady, imported_c_t_c_ha=0, emissions_t_co2e_ha_yr=11, duration_years=1)
    assert any("'blanket: T' is a net source of 147 t CO2e" in note for note in planned(study)[1])


def test_plots_without_areas_give_no_totals(steady, tmp_path):
    study = study_of(tmp_path, steady.drop(columns="area_ha"), imported_c_t_c_ha=0, cost_eur_ha_yr=10)
    read = run(study)
    blanket = read("trial_policies").set_index("policy").loc["blanket: T"]
    assert blanket[["treated_ha", "soc_gain_t_c", "net_t_co2e", "net_q05_t_co2e", "cost_eur_yr"]].isna().all()
    assert blanket[["predicted_gain", "net_t_co2e_ha", "cost_eur_ha_yr"]].tolist() == approx([2, 22 / 3, 10])
    assert (
        read("trial_budget_curve")["soc_gain_t_c"].isna().all()
        and read("trial_fields")["area_ha"].isna().all()
    )


def test_one_site_is_scaled_up_only_on_request_and_with_the_spread_between_sites(steady, tmp_path):
    (tmp_path / "fields.csv").write_text("area_ha\n600\n400\n")
    plots = steady.assign(after=30 + 2 * (steady["arm"] == "T"))

    def study(block_header, extrapolate):
        columns = f'{{ outcome = "after", block = "{block_header}" }}'
        population = f'{{ path = "fields.csv", extrapolate = {extrapolate} }}'
        return study_of(
            tmp_path, plots.rename(columns={"site": block_header}), columns=columns, population=population
        )

    with pytest.raises(InputError, match="Set extrapolate = true in population"):
        ingested(study("pair", "false"))
    ends = ["soc_gain_q05_t_c", "soc_gain_t_c", "soc_gain_q95_t_c"]
    log_sd = np.sqrt(np.log1p(0.4**2 * (1 - 1 / 20)))
    expected = 2000 * np.exp([-1.645 * log_sd - log_sd**2 / 2, 0, 1.645 * log_sd - log_sd**2 / 2])
    assert planned(study("pair", "true"))[0].loc["blanket: T", ends].tolist() == approx(expected, rel=2e-3)
    # Twenty sites that agree have measured their spread.
    assert planned(study("site", "false"))[0].loc["blanket: T", ends].tolist() == approx([2000] * 3)


def test_a_plan_is_backed_at_its_own_share(steady, tmp_path):
    """The trial shows the gain on half of its plots, but one noisy plot in forty is too few."""
    noisy = steady.assign(after=steady["after"] + 10 + np.random.default_rng(0).normal(0, 2, 40))
    shares = '[{ name = "one", top_share = 0.025 }, { name = "half", top_share = 0.5 }]'
    policies = planned(study_of(tmp_path, noisy, imported_c_t_c_ha=0, policies=shares))[0]
    assert policies.loc[["blanket: T", "half", "one"], "supported"].tolist() == [True, True, False]
    assert (policies.loc[policies["supported"], "gain_low"] > 0).all()


def test_shrinking_takes_much_of_the_flattery_out_of_the_best_tenth(steady, fit):
    """Every plot gains 2 t C/ha, so any more that a model finds on the tenth that looks best is noise."""
    generator, leads = np.random.default_rng(0), []
    for _ in range(30):
        effects = fit(steady.assign(after=steady["after"] + generator.normal(0, 2, 40)), learner="ols")
        effect = np.column_stack([np.zeros(40), effects.predict(steady)])
        shrunk = effects.shrunk(effect, np.ones(40))
        assert shrunk.mean(axis=0) == approx(effect.mean(axis=0))
        assert (shrunk[:, 1].argsort() == effect[:, 1].argsort()).all()
        leads.append([np.sort(each[:, 1])[-4:].mean() - each[:, 1].mean() for each in (effect, shrunk)])
    model_lead, shrunk_lead = np.mean(leads, axis=0)
    assert model_lead > 0.5 and shrunk_lead < 2 / 3 * model_lead


def test_a_material_that_is_not_stated_is_named_for_its_arm(tmp_path):
    arms = ["C", "straw", "straw and slurry", "biogas residue", "T"]
    plots = pd.DataFrame({"site": np.repeat([1, 2, 3], 5), "arm": arms * 3, "before": 50 + np.arange(15) % 7})
    study = study_of(
        tmp_path,
        plots.assign(after=plots["before"] + 1),
        imported_c_t_c_ha='{ straw = 1, "straw and slurry" = 1, "biogas residue" = 1, T = 1 }',
        material='{ T = "compost" }',
    )
    trial = study.trials[0]
    notes = read_trial(trial, study.files(trial.path), (), None).notes
    taken = next(note.message for note in notes if "imported carbon" in note.message)
    for guess in ("straw in 'straw'", "manure in 'straw and slurry'", "manure in 'biogas residue'"):
        assert guess in taken
    assert "'T'" not in taken


def test_askov(reference, tmp_path):
    """Straw at 4, 8 and 12 t/ha for 38 years, of which 85 % is dry and 45 % of that is carbon."""
    study = study_of(
        tmp_path,
        pd.DataFrame(),
        path=f"'{reference / 'geo/trials/askov/Soil_parameters_Soil_C_N.txt'}'",
        columns='{ arm = "Straw_Rate", block = "Block", outcome = "SOC_Stock_FM" }',
        control=0,
        dose="true",
        depth_cm=20,
        duration_years=38,
        imported_c_t_c_ha="{ 4 = 58, 8 = 116, 12 = 174 }",
        policies='[{ name = "a tenth", top_share = 0.1, objective = "soc" }]',
    )
    read = run(study)
    verdict = read("trial_summary")["verdict"].item()
    assert verdict.startswith("On average, dose 12") and verdict.count("9.27") == 1

    tenth, whole = (read("trial_values").set_index("top_share").loc[share] for share in (0.1, 1))
    assert [tenth.gain, tenth.low, tenth.high] == approx(
        [0.1 * whole.gain, 0.1 * whole.low, 0.1 * whole.high]
    )

    policies = read("trial_policies").set_index("policy")
    best, blanket = policies.loc["unconstrained"], policies.loc["blanket: 12"]
    assert best.supported and blanket.supported and best.headline == blanket.headline
    assert [blanket.gain_low, blanket.gain_high] == approx([4.71, 13.82], abs=0.01)
    # Deducting all the straw's carbon, as if it would have lasted for ever elsewhere, gave -605 t CO2e/ha.
    straw_n_kg = 174 / 0.44 * 6  # the account takes straw to hold 44 % carbon, and 6 kg N in a tonne
    n2o = straw_n_kg * (0.01 + 0.24 * 0.011) * CO2E_PER_KG_N2O_N
    expected = (1 - 0.6) * (44 / 12 * blanket.predicted_gain - n2o) - 0.1 * 174 * 1.8
    assert blanket.net_t_co2e_ha == approx(expected) and expected > -30
    assert blanket.net_q05_t_co2e_ha < expected < 0 < blanket.net_q95_t_co2e_ha
