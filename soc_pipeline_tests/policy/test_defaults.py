"""Results that would mislead if the defaults left out an error or an item, on the demo and on real runs."""

import pytest

from soc_pipeline.account.settings import Accounting, Prices
from soc_pipeline.app.steps.policy import lake_units
from soc_pipeline.core.errors import StepError
from soc_pipeline.policy.results import solve_policy
from soc_pipeline.policy.settings import Policy, PolicySettings
from soc_pipeline_tests.policy.conftest import PLAIN, as_attributes, without_curves

ONE_CLIMATE = {"direct_n2o_share": 0.01, "volatilised_n2o_share": 0.01, "leached_share": 0.24}
WET = {
    "direct_n2o_share": 0.016,
    "other_n2o_share": 0.006,
    "volatilised_n2o_share": 0.014,
    "leached_share": 0.24,
}
DRY = {"direct_n2o_share": 0.005, "volatilised_n2o_share": 0.005, "leached_share": 0}


@without_curves()
def solved(lake, accounting=None, **policy):
    units, scenarios = lake_units(lake), lake.sql("select * from scenarios")

    def read(table, region, columns=None, row=None):
        return lake.arrow(table.name, region, columns)

    settings = PolicySettings(Policy(name="p", **policy), Prices(), {}, Accounting(**accounting or {}), 0)
    return as_attributes(solve_policy(read, units, scenarios, None, settings))


def test_an_interval_is_no_narrower_than_models_miss_real_soil(demo_lake):
    row = demo_lake.sql("select * from policy_summary where policy = 'best-for-climate'").iloc[0]
    assert row.soc_gain_q95_t_c - row.soc_gain_q05_t_c > 0.95 * 2 * 1.645 * 0.25 * row.soc_gain_t_c
    assert row.net_q95_t_co2e - row.net_q05_t_co2e > 2 * 0.58 * row.net_t_co2e
    assert 0.5 < row.net_positive_probability < 0.9


def test_the_interval_holds_the_results_with_wet_and_with_dry_factors(demo_lake):
    default, wet, dry = (
        solved(demo_lake, factors, objective="soc", budget_eur_yr=1.6e6).summary for factors in ({}, WET, DRY)
    )
    assert (
        default.net_q05_t_co2e < wet.net_t_co2e < default.net_t_co2e < dry.net_t_co2e < default.net_q95_t_co2e
    )


def test_the_budget_is_credited_only_with_the_tonnes_that_it_buys(sample_lake):
    plain = solved(sample_lake, PLAIN | ONE_CLIMATE, budget_eur_yr=5e6).summary
    assert (plain.unpaid_t_co2e, plain.bought_eur_t_co2e) == pytest.approx((709_000, 117), rel=0.02)
    paid, unpaid = (solved(sample_lake, budget_eur_yr=budget).summary for budget in (5e6, 0))
    assert paid.unpaid_t_co2e == pytest.approx(unpaid.net_t_co2e)
    assert paid.bought_eur_t_co2e == pytest.approx(
        20 * paid.outlay_eur_yr / (paid.net_t_co2e - unpaid.net_t_co2e)
    )


def test_a_worse_outcome_never_looks_cheaper(sample_lake):
    whole, halved = (solved(sample_lake, {"permanence": share}, budget_eur_yr=5e6) for share in (1, 0.5))
    assert halved.summary.outlay_eur_t_co2e > whole.summary.outlay_eur_t_co2e > 0
    assert halved.summary.bought_eur_t_co2e > whole.summary.bought_eur_t_co2e > 0
    for rows in (
        halved.policy_summary,
        halved.policy_regions,
        halved.policy_comparisons,
        halved.policy_sensitivity,
    ):
        assert not (rows.filter(like="_eur_t_") < 0).any(axis=None)


def test_a_carbon_price_makes_nothing_worse(sample_lake):
    result = solved(sample_lake, objective="money", carbon_price_eur_t_co2e=50)
    assert result.summary.net_t_co2e > 0
    assert (result.assignments.net_t_co2e_ha >= 0).all()


def test_avoided_emissions_are_not_called_a_removal(sample_lake):
    result = solved(sample_lake, allowed_scenarios=["N100_R60"])
    assert result.summary.soil_removal_t_co2e < 0 < result.summary.net_t_co2e
    assert all(words in result.notes for words in ("Soils release", "farm emissions fall", "net benefit is"))
    assert "removal" not in result.notes


def test_a_target_that_only_confidence_puts_out_of_reach_says_so(demo_lake):
    most = solved(demo_lake).summary.net_t_co2e
    with pytest.raises(StepError, match=f"Without `confidence`, the most .* is {int(most):,}"):
        solved(demo_lake, objective="cost", target_t_co2e=130_000, confidence=0.75)


def test_straw_is_not_free(sample_lake):
    free, charged = (
        solved(sample_lake, accounting, objective="soc", allowed_scenarios=["NBAU_R90"]).summary
        for accounting in (PLAIN, {})
    )
    assert free.net_t_co2e / free.treated_area_ha == pytest.approx(13, rel=0.25)
    assert charged.soc_gain_t_c == free.soc_gain_t_c
    assert charged.soil_removal_t_co2e == pytest.approx(0.4 * free.soil_removal_t_co2e, rel=0.01)
    assert charged.net_t_co2e < 0.4 * free.net_t_co2e
