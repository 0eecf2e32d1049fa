"""Every objective, limit and rule against a search through all plans."""

import re
from functools import partial

import numpy as np
import pytest

from soc_pipeline import allocation
from soc_pipeline.core.errors import StepError

BUDGET = 15_000


def limit(quantity, **bounds):
    return {"limits": [{"quantity": quantity, **bounds}]}


def by_region(by_simu):
    return by_simu.reshape(-1, 3, 2).sum(2)


RULES = {
    "none": ({}, lambda p: p.net > -np.inf),
    "outlay": ({"budget_eur_yr": BUDGET}, lambda p: p.outlay.sum(1) <= BUDGET),
    "zero budget": ({"budget_eur_yr": 0}, lambda p: p.outlay.sum(1) <= 0),
    "net cost": ({"budget_eur_yr": 5000, "cost_basis": "net"}, lambda p: p.cost <= 5000),
    "one country's budget": (
        limit("outlay_eur_yr", at_most={"AA": 6000}, per="country"),
        lambda p: p.outlay[:, :4].sum(1) <= 6000,
    ),
    "area by region": (
        limit("treated_area_pct", at_most={"BB01": 20, "default": 60}, per="region"),
        lambda p: (by_region(p.area) <= [150, 120, 50]).all(1),
    ),
    "units": (limit("treated_units", at_most=2), lambda p: (p.picks > 0).sum(1) <= 2),
    "share of units": (limit("treated_units_pct", at_most=50), lambda p: (p.picks > 0).sum(1) <= 3),
    "grain": (
        limit("grain_change_pct", at_least=0, per="region"),
        lambda p: (by_region(p.grain) >= by_region(p.grain)[0]).all(1),
    ),
    "straw": (limit("straw_t_dm_yr", at_least=1800), lambda p: p.straw.sum(1) >= 1800),
    "N both ways": (
        limit("n_change_pct", at_least=5, at_most=8),
        lambda p: (p.n.sum(1) >= 1.05 * 105_000) & (p.n.sum(1) <= 1.08 * 105_000),
    ),
    "N rate": ({"max_n_kg_ha": {"AA": 170}}, lambda p: (p.picks[:, :4] != 1).all(1)),
    "mandatory N rate": ({"max_n_kg_ha": 145, "mandatory": True}, lambda p: (p.picks == 2).all(1)),
    "scenarios": (
        {"allowed_scenarios": {"AA": ["more"], "AA02": [], "default": ["straw"]}},
        lambda p: (p.picks[:, :2] != 2).all(1) & (p.picks[:, 2:4] == 0).all(1) & (p.picks[:, 4:] != 1).all(1),
    ),
    "clusters": (
        {"cluster_by": "region", "budget_eur_yr": BUDGET},
        lambda p: (p.picks[:, ::2] == p.picks[:, 1::2]).all(1) & (p.outlay.sum(1) <= BUDGET),
    ),
    "set-up": (
        {
            "setup": [{"eur_yr": 3000}, {"eur_yr": 500, "place": "AA", "scenario": "straw"}],
            "budget_eur_yr": BUDGET,
        },
        lambda p: (
            p.outlay.sum(1) + (p.setups * [[3000, 500], [3000, 500], [3000, 3000]]).sum((1, 2)) <= BUDGET
        ),
    ),
}


@pytest.mark.parametrize("rule", RULES)
def test_the_plan_is_the_best_that_meets_the_rule(solve, options, every_plan, rule):
    settings, feasible = RULES[rule]
    result, best = solve(options, curves=True, **settings), every_plan.net[feasible(every_plan)].max()
    assert result.summary.net_t_co2e == pytest.approx(best)
    assert result.summary.objective_value == pytest.approx(best)
    assert result.summary.bound >= best - 1e-6


def test_money_counts_a_years_carbon_against_net_and_set_up_costs(solve, options, every_plan):
    result = solve(
        options, objective="money", curves=True, carbon_price_eur_t_co2e=150, setup=[{"eur_yr": 2000}]
    )
    money = 150 * every_plan.net / 20 - every_plan.cost - 2000 * every_plan.setups.sum((1, 2))
    money = money[(options.net_t_co2e_ha.to_numpy().reshape(6, 3)[range(6), every_plan.picks] >= 0).all(1)]
    assert result.summary.objective_value == pytest.approx(money.max())
    assert result.summary.cost_eur_yr == pytest.approx(150 * result.summary.net_t_co2e / 20 - money.max())


def test_a_carbon_price_takes_no_change_that_emits_however_much_it_saves(solve, options):
    tempting = options.assign(cost_eur_ha_yr=options.cost_eur_ha_yr.where(options.net_t_co2e_ha >= 0, -900))
    assert (tempting.cost_eur_ha_yr == -900).any()
    nets = []
    for price in (0, 50, 500):
        result = solve(tempting, objective="money", carbon_price_eur_t_co2e=price)
        assert (result.assignments.net_t_co2e_ha >= 0).all()
        nets.append(result.summary.net_t_co2e)
    assert nets == sorted(nets)


def test_the_cheapest_way_to_a_target_at_a_confidence(solve, options, every_plan):
    summary = solve(options, objective="cost", target_t_c=1500, confidence=0.75, curves=True).summary
    least = every_plan.outlay.sum(1)[every_plan.sure_soc >= 1500].min()
    assert summary.objective_value == summary.outlay_eur_yr == pytest.approx(least)
    assert summary.bound <= least + 1e-6
    assert summary.target_probability > 0.75


def test_of_the_plans_with_the_least_outlay_the_best_for_the_climate_is_taken(solve, options, every_plan):
    free = options.assign(cost_eur_ha_yr=-options.cost_eur_ha_yr.abs())
    summary = solve(free, objective="cost", **limit("n_change_pct", at_most=-1)).summary
    assert summary.outlay_eur_yr == 0
    assert summary.net_t_co2e == pytest.approx(every_plan.net[every_plan.n.sum(1) <= 0.99 * 105_000].max())


def test_confidence_lowers_the_objective_but_the_reported_gain_is_the_mean(solve, options, every_plan):
    summary = solve(options, objective="soc", confidence=0.75).summary
    assert summary.objective_value == pytest.approx(every_plan.sure_soc.max())
    assert summary.soc_gain_t_c == pytest.approx(every_plan.soc[every_plan.sure_soc.argmax()])


def test_the_nearest_value_named_for_an_infeasible_policy_works(solve, options, every_plan):
    with pytest.raises(StepError, match="budget_eur_yr and target_t_c together") as error:
        solve(options, objective="cost", target_t_c=2500, budget_eur_yr=5000)
    nearest = float(re.search(r"budget_eur_yr at most ([\d,.]+) ", str(error.value))[1].replace(",", ""))
    assert nearest == pytest.approx(every_plan.outlay.sum(1)[every_plan.soc >= 2500].min(), rel=1e-6)
    assert (
        solve(options, objective="cost", target_t_c=2500, budget_eur_yr=nearest).summary.soc_gain_t_c >= 2500
    )


def test_a_conflict_names_the_rules_that_narrow_the_choice(solve, options):
    with pytest.raises(StepError, match=r"No plan meets treated_units.*narrowed by max_n_kg_ha"):
        solve(options, max_n_kg_ha=145, mandatory=True, **limit("treated_units", at_most=2))


def test_a_required_stock_is_met_or_its_nearest_value_named(solve, options):
    reachable = np.floor(100 * options.groupby("simu_id").soc_t_c_ha.max().min()) / 100
    with pytest.raises(StepError, match=f"min_soc_t_c_ha.*reach is {reachable:g}"):
        solve(options, objective="cost", min_soc_t_c_ha=60)
    plan = solve(options, objective="cost", min_soc_t_c_ha=reachable).assignments
    assert plan.merge(options, on=["simu_id", "scenario"]).soc_t_c_ha.min() >= reachable
    closest = solve(options, objective="cost", min_soc_t_c_ha=60, out_of_reach="closest")
    assert list(closest.assignments.soc_gain_t_c_ha) == list(options.groupby("simu_id").soc_gain_t_c_ha.max())
    assert (
        solve(options, objective="cost", min_soc_t_c_ha=60, out_of_reach="exempt").summary.outlay_eur_yr == 0
    )


def test_a_regional_quantile_of_the_baseline_is_weighted_by_area(solve, options):
    # The richer SimU holds the median only where it is the larger one: in AA01 and AA02, not in BB01.
    rich = options.assign(soc_t_c_ha=options.soc_t_c_ha + 2 * ~options.is_baseline)
    rich = rich.assign(cost_eur_ha_yr=rich.cost_eur_ha_yr.abs())
    plan = solve(rich, objective="cost", min_soc_quantile=0.5).assignments
    assert list(plan.treated) == [True, False, True, False, False, False]


def test_organic_soils_keep_their_baseline_without_holding_back_their_cluster(solve, options):
    result = solve(options, soil={"oc_pct": [30, 2, 2, 2, 2, 2]}, objective="soc", cluster_by="region")
    assert list(result.assignments.treated) == [False, True, True, True, True, True]
    assert result.summary.organic_units == 1
    assert "organic soil (over 12 % C) and keep their baseline: 1." in result.notes


def test_the_cropping_systems_of_one_simu_can_be_a_cluster(solve, options):
    rules = {"budget_eur_yr": BUDGET, "soil": {"parent_simu_id": [7, 7, 8, 8, 9, 9]}}
    by_simu, by_region, by_unit = (
        list(solve(options, cluster_by=column, **rules).assignments.scenario)
        for column in ("simu_id", "region", "unit_id")
    )
    assert by_simu == by_region != by_unit


def test_a_cluster_may_join_the_baseline_of_one_of_its_members(solve, options):
    pair = options[options.simu_id < 2].copy()
    pair["is_baseline"] = [True, False, False, False, True, False]
    pair["soc_gain_t_c_ha"] = [0, 5, 1, -5, 0, -4.0]
    pair.loc[4, ["cost_eur_ha_yr", "net_t_co2e_ha"]] = 0
    plan = solve(pair, objective="soc", cluster_by="region").assignments
    assert list(plan.scenario) == ["more", "more"]
    assert list(plan.treated) == [True, False]


def test_management_outside_the_simulated_range_needs_consent(solve, options):
    outside = options.assign(outside_simulated=~options.is_baseline, extrapolated=~options.is_baseline)
    assert solve(outside).summary.treated_units == 0
    assert solve(outside, allow_extrapolation=True).summary.extrapolated_area_pct == pytest.approx(100)


def test_a_scenario_is_chosen_only_where_it_was_simulated(solve, options):
    ragged = options[(options.region != "AA01") | (options.scenario != "more")]
    plan = solve(ragged, objective="soc").assignments
    assert list(plan.soc_gain_t_c_ha) == list(ragged.groupby("simu_id").soc_gain_t_c_ha.max())


def test_only_the_land_that_has_room_for_a_practice_counts_as_changed(solve, options):
    summary = solve(
        options.assign(treated_share=0.2), objective="soc", **limit("treated_area_pct", at_most=20)
    ).summary
    assert (summary.treated_units, summary.treated_area_ha) == (6, pytest.approx(140))


def test_a_region_may_straddle_a_border(solve, options):
    countries = {"country": ["AA", "BB", "AA", "AA", "BB", "BB"]}
    result = solve(
        options, soil=countries, setup=[{"eur_yr": 10}], **limit("treated_units", per="country", at_most=1)
    )
    assert list(result.policy_regions.region) == ["AA01", "AA02", "BB01"]
    assert list(result.assignments.treated.groupby(countries["country"]).sum()) == [1, 1]


def test_one_unit_ties_and_no_cropland(solve, options):
    solve = partial(solve, curves=True)
    assert solve(options[:3], objective="soc").summary.soc_gain_t_c == 100 * options.soc_gain_t_c_ha[:3].max()
    alike = options.assign(n_kg_ha_yr=150.0, grain_t_dm_ha_yr=6.0, straw_t_dm_ha_yr=3.0)
    tied = solve(alike.assign(soc_gain_t_c_ha=0.0, cost_eur_ha_yr=0.0, net_t_co2e_ha=0.0), budget_eur_yr=0)
    assert tied.summary.treated_units == 0
    assert tied.abatement_curve.empty
    assert solve(options.assign(area_ha=0.0)).summary.treated_units == 0


def test_nan_is_refused_by_name(solve, options):
    options.loc[4, ["cost_eur_ha_yr", "grain_t_dm_ha_yr"]] = np.nan
    with pytest.raises(StepError, match=r"cost_eur_yr is unknown.*SimU 1 in AA01 under more.*yield_t_dm_ha"):
        solve(options)


def test_a_solvers_plan_that_breaks_a_limit_is_not_kept(solve, options, monkeypatch):
    unlimited = allocation.allocate
    monkeypatch.setattr(allocation, "allocate", lambda gain, **_: unlimited(gain))
    with pytest.raises(StepError, match="breaks budget_eur_yr"):
        solve(options, budget_eur_yr=100)
