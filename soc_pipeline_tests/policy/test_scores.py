"""The account, the intervals and the comparisons."""

import numpy as np
import pytest
from scipy import optimize, stats

from soc_pipeline.account.items import EMISSION_ITEMS
from soc_pipeline.policy import menu, wording
from soc_pipeline.policy.settings import Policy

BUDGET = 15_000


def test_items_add_up_to_net_and_regions_to_the_total(solve, options):
    result = solve(options, objective="soc", accounting={"permanence": 0.8, "additionality": 0.9})
    summary = result.summary
    parts = summary.soil_removal_t_co2e - summary.farm_emissions_t_co2e - summary.elsewhere_emissions_t_co2e
    assert summary.net_t_co2e == pytest.approx(parts)
    assert summary.net_t_co2e == pytest.approx(
        summary.soc_t_co2e - sum(summary[item.column] for item in EMISSION_ITEMS) - summary.discount_t_co2e
    )
    for name in ("soc_gain_t_c", "net_t_co2e", "cost_eur_yr", "outlay_eur_yr", "grain_change_t_dm_yr"):
        assert result.policy_regions[name].sum() == pytest.approx(summary[name])
    assert "takes these as zero: Replacing diverted straw" in result.notes


def test_discounts_scale_net_co2e_and_never_the_gain(solve, options):
    whole, discounted = (
        solve(options, objective="soc", accounting=shares).summary
        for shares in ({}, {"additionality": 0.8, "permanence": 0.5})
    )
    assert discounted.soc_gain_t_c == whole.soc_gain_t_c
    assert discounted.net_t_co2e == pytest.approx(0.8 * (whole.net_t_co2e - 22 / 12 * whole.soc_gain_t_c))
    assert discounted.discount_t_co2e == pytest.approx(whole.net_t_co2e - discounted.net_t_co2e)


def test_net_co2e_vanishes_at_the_break_even_leakage(solve, options):
    summary = solve(options, objective="soc").summary
    for product in ("grain", "straw"):
        setting, rate = f"{product}_leakage_t_co2e_t_dm", summary[f"break_even_{product}_t_co2e_t_dm"]
        table = solve(options, objective="soc", accounting={setting: rate}).policy_sensitivity
        assert table[table.is_study_value].net_t_co2e.to_numpy() == pytest.approx(0, abs=1e-6)


def test_sensitivity_and_path(solve, options):
    result = solve(options, objective="soc")
    gain, net = result.summary.soc_gain_t_c, result.summary.net_t_co2e
    emitted = 44 / 12 * gain - net
    varied = result.policy_sensitivity.set_index(["assumption", "value"]).net_t_co2e
    assert varied["additionality", 0.5] == pytest.approx(net / 2)
    assert varied["permanence", 0.5] == pytest.approx(22 / 12 * gain - emitted)
    assert varied["start_delay_years", 10] == pytest.approx(44 / 12 * gain * 0.5**0.5 - emitted / 2)
    path = result.policy_paths.set_index("years")
    assert path.soc_gain_t_c[5] == pytest.approx(gain / 2)
    assert list(path.net_t_co2e[[0, 20]]) == list(path.net_left_t_co2e[[0, 20]]) == pytest.approx([0, net])


@pytest.mark.parametrize("correlation", [0, 0.5, 1])
def test_the_interval_is_that_of_errors_drawn_for_every_simu(solve, options, correlation):
    accounting = {"region_correlation": correlation, "epic_error_pct": 5}
    options = options.assign(own_sd_t_c_ha=options.own_sd_t_c_ha / 4)
    result = solve(options, objective="soc", target_t_c=3000, accounting=accounting)
    plan, rng = result.assignments[["simu_id", "scenario"]].merge(options), np.random.default_rng(5)
    covariance = correlation + (1 - correlation) * np.eye(3)
    model, weather = rng.multivariate_normal(np.zeros(3), covariance, (2, 100_000)).repeat(2, axis=2)
    errors = 0.3 * model + 0.1 * weather + plan.own_sd_t_c_ha.to_numpy() * rng.normal(size=model.shape)
    totals = (plan.soc_gain_t_c_ha.to_numpy() + errors) @ plan.area_ha * rng.normal(1, 0.05, len(errors))
    assert stats.percentileofscore(totals, result.summary.soc_gain_q05_t_c) == pytest.approx(5, abs=0.6)
    assert stats.percentileofscore(totals, result.summary.soc_gain_q95_t_c) == pytest.approx(95, abs=0.6)
    assert result.summary.target_probability == pytest.approx((totals >= 3000).mean(), abs=0.015)


def test_comparisons_against_all_plans(solve, options, every_plan):
    outlay = every_plan.outlay.sum(1)
    blankets = [0, 364, 728]  # all the same
    budget = outlay[blankets[1:]].min() + 1
    plans = solve(options, objective="soc", budget_eur_yr=budget, margin_pct=10).plans
    assert plans.soc_gain_t_c["nothing"] == 0
    assert plans.soc_gain_t_c["blanket"] == pytest.approx(
        every_plan.soc[blankets][outlay[blankets] <= budget].max()
    )
    shares = np.minimum(budget / outlay[blankets[1:]], 1)
    assert plans.soc_gain_t_c["untargeted"] == pytest.approx((shares * every_plan.soc[blankets[1:]]).max())
    near = every_plan.soc >= 0.9 * plans.soc_gain_t_c["policy"]
    assert plans.outlay_eur_yr["cheapest"] == pytest.approx(outlay[near].min())


def test_a_flat_payment_is_taken_where_it_covers_the_cost_and_paid_in_full(solve, options):
    takers = options.query("scenario == 'straw' and cost_eur_ha_yr <= 60")
    true_outlay = takers.cost_eur_ha_yr.clip(lower=0) @ takers.area_ha
    payment = {"eur_ha_yr": 60, "scenarios": ["straw"]}
    flat = solve(options, flat_payment=payment, budget_eur_yr=true_outlay + 1).plans.loc["flat_payment"]
    assert flat.outlay_eur_yr == pytest.approx(60 * takers.area_ha.sum())
    assert flat.cost_eur_yr == pytest.approx(takers.cost_eur_ha_yr @ takers.area_ha)
    assert flat.soc_gain_t_c == pytest.approx(takers.soc_gain_t_c_ha @ takers.area_ha)
    assert not flat.within_limits


def test_the_shadow_price_is_the_linear_programmes(solve, options):
    relaxed = optimize.linprog(
        -options.net_t_co2e_ha * options.area_ha,
        [options.cost_eur_ha_yr.clip(lower=0) * options.area_ha],
        [BUDGET],
        np.kron(np.eye(6), np.ones(3)),
        np.ones(6),
    )
    limit = solve(options, budget_eur_yr=BUDGET).policy_limits.iloc[0]
    assert (limit.limit_name, limit.side, limit.cap) == ("budget_eur_yr", "at_most", BUDGET)
    assert limit.shadow_price == pytest.approx(-relaxed.ineqlin.marginals[0], rel=1e-3)


def test_the_abatement_curve_rises_and_gives_what_pays_at_a_price(solve, options):
    curve = solve(options).abatement_curve
    assert curve.marginal_cost_eur_t_co2e.is_monotonic_increasing
    assert curve.marginal_cost_eur_t_co2e.iloc[0] < 0
    for price in (50, 150, 1e6):
        paying = solve(options, objective="money", carbon_price_eur_t_co2e=price).summary.net_t_co2e
        assert curve[curve.marginal_cost_eur_t_co2e <= price].net_t_co2e.max() == pytest.approx(paying)


def test_no_plan_beats_a_point_of_the_trade_off_curve(solve, options, every_plan):
    curve = solve(options, budget_eur_yr=BUDGET, trade_off="straw", curves=True).policy_trade_offs
    feasible, straw = every_plan.outlay.sum(1) <= BUDGET, every_plan.straw.sum(1) - 2100
    assert len(curve) > 2
    assert curve.straw_change_t_dm_yr.iloc[-1] == pytest.approx(straw[feasible].max())
    for point in curve.itertuples():
        as_much = feasible & (straw >= point.straw_change_t_dm_yr - 1e-6)
        assert point.net_t_co2e == pytest.approx(every_plan.net[as_much].max())


def test_rescoring_counts_only_where_epic_ran_and_flags_an_overclaim(solve, options):
    epic = (0.8 * options.soc_gain_t_c_ha).where(options.region != "BB01")
    result = solve(options.assign(epic_soc_gain_t_c_ha=epic), objective="soc")
    assert result.summary.epic_area_pct == pytest.approx(100 * 450 / 700)
    assert result.summary.epic_soc_gain_t_c == pytest.approx(0.8 * result.summary.claimed_soc_gain_t_c)
    assert "where the runs of EPIC give" in result.overclaim


def test_each_regions_path_ends_at_its_own_totals(solve, options):
    result = solve(options, objective="soc")
    paths = result.policy_region_paths.set_index(["years", "region"])
    regions = result.policy_regions.set_index("region")
    for name in ("soc_gain_t_c", "net_t_co2e"):
        assert paths[name][20].to_dict() == pytest.approx(regions[name].to_dict())
    assert paths.soc_gain_t_c[5].to_dict() == pytest.approx((regions.soc_gain_t_c / 2).to_dict())


def test_uptake_enrols_an_equal_share_each_year_and_the_budget_caps_the_last(solve, options):
    rules = {"objective": "soc", "allowed_scenarios": ["straw"], "setup": [{"eur_yr": 100}], "plain": {}}
    full = solve(options, **rules).summary
    result = solve(options, uptake_years=4, discount_pct=3, **rules)
    summary, path = result.summary, result.policy_paths.set_index("calendar_year")
    grown = np.sqrt(np.array([20, 19, 18, 17]) / 20).mean()
    assert summary.soc_gain_t_c == pytest.approx(grown * full.soc_gain_t_c)
    assert summary.soil_removal_t_co2e == pytest.approx(grown * full.soil_removal_t_co2e)
    assert summary.farm_emissions_t_co2e == pytest.approx(18.5 / 20 * full.farm_emissions_t_co2e)
    assert summary.outlay_eur_yr == pytest.approx(full.outlay_eur_yr)
    assert result.assignments.soc_gain_t_c_ha @ result.assignments.area_ha == pytest.approx(
        summary.soc_gain_t_c
    )

    outlay = 300 + (full.outlay_eur_yr - 300) * np.minimum(np.arange(1, 21) / 4, 1)
    assert list(path.index) == list(range(2020, 2041))
    assert list(path.outlay_eur_yr) == pytest.approx([0, *outlay])
    assert summary.present_outlay_eur == pytest.approx(outlay @ 1.03 ** -np.arange(20.0))
    assert summary.cost_eur_t_c == pytest.approx(path.cost_eur_yr.sum() / summary.soc_gain_t_c)
    by_2030 = np.sqrt(np.array([10, 9, 8, 7]) / 20).mean()
    assert summary.soil_removal_2030_t_co2e == pytest.approx(by_2030 * full.soil_removal_t_co2e)
    assert summary.outlay_2030_eur == pytest.approx(outlay[:10].sum())
    assert summary.net_2040_t_co2e == pytest.approx(summary.net_t_co2e)
    assert np.isnan(summary.net_2050_t_co2e)
    assert (path.soil_removal_t_co2e_yr - path.emissions_t_co2e_yr).sum() == pytest.approx(summary.net_t_co2e)
    ends = ["net_q05_t_co2e", "net_q95_t_co2e"]
    assert list(path.loc[2040, ends]) == pytest.approx(list(summary[ends]), rel=1e-2)
    assert path.net_left_t_co2e[2040] == pytest.approx(summary.net_t_co2e)


def test_a_target_is_met_after_uptake(solve, options):
    summary = solve(options, objective="cost", target_t_c=1500, uptake_years=10).summary
    assert summary.soc_gain_t_c >= 1500
    assert summary.outlay_eur_yr > solve(options, objective="cost", target_t_c=1500).summary.outlay_eur_yr


def test_a_plan_is_made_for_one_climate_and_scored_under_each(solve, options):
    def scaled(factor):
        lost = (1 - factor) * options.soc_gain_t_c_ha
        return options.assign(
            soc_gain_t_c_ha=options.soc_gain_t_c_ha - lost,
            net_t_co2e_ha=options.net_t_co2e_ha - 44 / 12 * lost,
        )

    climates = {"hot": scaled(0.5), "mean": scaled(0.75)}
    for planned, factor in ((None, 0.75), ("hot", 0.5)):
        result = solve(options, climates=climates, climate=planned, objective="soc")
        summary, scored = result.summary, result.policy_climates.set_index("climate")
        gain = summary.soc_gain_t_c / factor
        assert summary.climate == (planned or "mean")
        assert scored.soc_gain_t_c.to_dict() == pytest.approx({"mild": gain, "hot": gain / 2})
        assert scored.net_t_co2e["mild"] - scored.net_t_co2e["hot"] == pytest.approx(44 / 12 * gain / 2)


def test_a_plans_total_is_unknown_under_a_climate_that_one_of_its_regions_lacks(solve, options):
    climates = {"hot": options, "mean": options, "wet": options[options.region != "BB01"]}
    scored = solve(options, climates=climates, objective="soc").policy_climates.set_index("climate")
    assert scored.soc_gain_t_c.isna().to_dict() == {"hot": False, "mild": False, "wet": True}


def test_tonnes_that_need_no_payment_are_apart_from_those_bought(solve, options, every_plan):
    result = solve(options, budget_eur_yr=BUDGET)
    summary, unpaid = result.summary, every_plan.net[every_plan.outlay.sum(1) == 0].max()
    assert summary.unpaid_t_co2e == pytest.approx(unpaid)
    assert unpaid > 0
    assert summary.bought_eur_t_co2e == pytest.approx(
        20 * summary.outlay_eur_yr / (summary.net_t_co2e - unpaid)
    )
    assert "need no payment in the model" in result.notes


def test_the_range_of_budgets_holds_the_policy_and_plans_near_the_best(solve, options, every_plan):
    result = solve(options, budget_eur_yr=BUDGET, curves=True)
    plans = result.policy_budgets.groupby("budget_eur_yr")[["net_t_co2e", "outlay_eur_yr"]].sum()
    assert (plans.index.min(), plans.index.max()) == (0, 4 * BUDGET)
    assert plans.net_t_co2e.is_monotonic_increasing
    assert result.policy_budgets.query("is_policy").net_t_co2e.sum() == pytest.approx(
        result.summary.net_t_co2e
    )
    for budget, plan in plans.iterrows():
        assert plan.outlay_eur_yr <= budget
        assert plan.net_t_co2e == pytest.approx(
            every_plan.net[every_plan.outlay.sum(1) <= budget].max(), rel=0.01
        )


def test_the_shares_of_the_doubt_sum_to_one_even_for_a_plan_that_changes_nothing(solve, options):
    for rules in ({"objective": "soc"}, {"allowed_scenarios": []}):
        doubts = solve(options, plain={}, **rules).policy_uncertainty.set_index("source").variance_share
        assert doubts.sum() == pytest.approx(1)
        assert "meta-model" in doubts


def test_limits_in_words():
    policy = Policy(
        name="p",
        budget_eur_yr=2e6,
        max_n_kg_ha={"NL": 170, "default": 200},
        limits=[
            {"quantity": "grain_change_pct", "at_least": -1, "per": "country"},
            {"quantity": "n_change_pct", "at_most": -20},
            {"quantity": "straw_change_pct", "at_least": 0, "at_most": 5},
        ],
    )
    assert wording.limits(policy) == [
        "outlay at most 2,000,000 EUR a year",
        "harvests down by at most 1 % in each country",
        "synthetic N down by at least 20 %",
        "straw removed up by at most 5 %",
        "no fall in straw removed",
        "N rate at most 170 kg/ha in NL, 200 kg/ha elsewhere",
    ]


def test_comparisons_that_say_nothing_are_dropped(solve, options):
    same = options.assign(soc_gain_t_c_ha=options.soc_gain_t_c_ha.where(options.scenario == "straw", 0))
    result = solve(same, objective="soc", margin_pct=1e-6)
    assert wording.against_one_rule(result.policy_comparisons, result.summary) == ""
    assert wording.cheaper_plan(result.policy_comparisons) == ""
    assert wording.cheaper_plan(solve(options, margin_pct=20).policy_comparisons).startswith(
        "A plan that reaches"
    )
    far = result.summary.copy()
    far[["break_even_grain_t_co2e_t_dm", "break_even_straw_t_co2e_t_dm"]] = 90
    assert "vanish" not in wording.grounds(far)


@pytest.mark.parametrize("threads", [2, 4])
def test_more_threads_change_no_table(solve, options, monkeypatch, threads):
    monkeypatch.setattr(menu, "CELLS_AT_ONCE", 8)
    rules = {"plain": {}, "budget_eur_yr": 20_000, "confidence": 0.75, "curves": True}
    alone, helped = (vars(solve(options, threads=count, **rules)) for count in (1, threads))
    for name, rows in alone.items():
        assert rows == helped[name] if isinstance(rows, str) else rows.equals(helped[name]), name
