"""Larger problems, against scipy's solvers and against laws."""

import tracemalloc
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, linprog, milp

from benchmarks.bench_allocation import instance
from soc_pipeline.allocation import Limit, Setup, allocate, frontier, search, tree
from soc_pipeline.allocation.inputs import state


def total(matrix, plan):
    return matrix[np.arange(len(matrix)), plan.choice].sum()


def one_each(gain):
    return sparse.kron(sparse.eye(len(gain)), np.ones((1, gain.shape[1])))


def divisible(gain, uses, caps):
    rows = sparse.csr_array([use.ravel() for use in uses])
    return linprog(-gain.ravel(), rows, caps, one_each(gain), np.ones(len(gain)), method="highs-ipm")


@pytest.mark.parametrize("extra", [0, 2])
def test_europe_is_within_a_millionth_of_its_bound(extra):
    area, gain, cost, grain, nitrogen = instance(120_000, seed=1)
    limits = [(cost, 20 * area.sum()), (grain, 0.02 * area.sum()), (nitrogen, 0.5 * area.sum())][: 1 + extra]
    plan = allocate(gain, *limits[0], limits[1:])
    assert all(total(use, plan) <= cap for use, cap in limits)
    # The bound is rebuilt from the shadow prices alone.
    priced = [(limit.shadow_price, use, cap) for limit, (use, cap) in zip(plan.limits, limits, strict=True)]
    bound = (gain - sum(p * use for p, use, _ in priced)).max(axis=1).sum() + sum(p * c for p, _, c in priced)
    assert total(gain, plan) == pytest.approx(plan.value, rel=1e-12)
    assert plan.value <= plan.bound <= bound * (1 + 1e-12) <= plan.value * (1 + 1e-6)


def test_forty_units_reach_the_integer_optimum():
    area, gain, cost, grain, _ = instance(40, seed=1)
    caps = [20 * area.sum(), 0.02 * area.sum()]
    rules = [LinearConstraint([cost.ravel(), grain.ravel()], ub=caps), LinearConstraint(one_each(gain), 1, 1)]
    best = milp(
        -gain.ravel(), constraints=rules, integrality=1, bounds=Bounds(0, 1), options={"mip_rel_gap": 0}
    )
    assert allocate(gain, cost, caps[0], [(grain, caps[1])]).value == pytest.approx(-best.fun, rel=1e-9)


def test_regional_shadow_prices_are_the_linear_programmes():
    area, gain, cost, grain, _ = instance(600)
    region, caps = np.repeat(["north", "south", "west"], 200), {"north": 0, "south": 1e9}
    floors = {name: -cap for name, cap in caps.items()}
    plan = allocate(gain, cost, 20 * area.sum(), [Limit(-grain, floors, "grain", region, at_least=True)])
    uses = [cost, *(grain * (region == name)[:, None] for name in caps)]
    reference = divisible(gain, uses, [20 * area.sum(), *caps.values()])
    assert [limit.label for limit in plan.limits] == ["budget", "grain in north", "grain in south"]
    assert_allclose([limit.shadow_price for limit in plan.limits], -reference.ineqlin.marginals, rtol=1e-3)
    assert_allclose(
        [limit.used for limit in plan.limits], np.array([total(u, plan) for u in uses]) * [1, -1, -1]
    )
    assert plan.value <= plan.bound <= -reference.fun * (1 + 1e-7)
    assert plan.gap < 1e-4


def test_regional_limits_and_setups_hold_with_a_small_gap():
    area, gain, cost, grain, _ = instance(12_000)
    region, budget = np.arange(12_000) // 500, 20 * area.sum()
    fee = (np.arange(16) > 0) * budget / 800
    plan = allocate(gain, cost, budget, [Limit(grain, 0, "grain", region)], setup=Setup(region, fee))
    assert plan.setup_cost == pytest.approx(
        sum(fee[np.unique(own)].sum() for own in plan.choice.reshape(24, -1))
    )
    assert total(cost, plan) + plan.setup_cost <= budget
    assert np.bincount(region, grain[np.arange(12_000), plan.choice]).max() <= 0
    assert plan.gap < 1e-3


def test_identical_units_are_shared_out():
    gain, cost, treated = (np.tile(line, (20_000, 1)) for line in ([0, 2, 3], [0, 1, 3], [0, 1, 1]))
    plan = allocate(gain, cost, 10_000, [(treated, 6000.5)])
    assert np.bincount(plan.choice).tolist() == [14_000, 4000, 2000]
    assert plan.gap < 1e-9


@pytest.mark.parametrize("seed", range(3))
def test_many_copies_of_two_units_reach_the_best_counts(seed):
    gain, cost = np.random.default_rng(seed).random((2, 2, 2))
    kind, counts = np.arange(900) % 3 // 2, np.mgrid[:601, :301].reshape(2, -1).T
    taken = np.stack([[600, 300] - counts, counts], axis=2)
    value, spent = ((taken * each).sum(axis=(1, 2)) for each in (gain, cost))
    budget = spent.mean()
    plan = allocate(gain[kind], cost[kind], budget)
    assert [plan.value, plan.bound] == pytest.approx([value[spent <= budget].max()] * 2, rel=1e-6)


@pytest.mark.parametrize("budget_share", [1.0, 0.6])
def test_groups_with_limits_of_their_own_are_solved_one_by_one(budget_share, monkeypatch):
    monkeypatch.setattr(search, "_MOST_LISTED_ROWS", 1)  # so that only single groups can be listed
    area, gain, cost, _, _ = instance(60)
    region, treated = np.arange(60) // 15, area[:, None] * (np.arange(16) > 0)
    caps = 0.3 * np.bincount(region, area)
    limit = Limit(treated, dict(enumerate(caps)), groups=region)
    budget = budget_share * total(cost, allocate(gain, limits=[limit])) + 1
    rows = [cost.ravel(), *((treated * (region == r)[:, None]).ravel() for r in range(4))]
    rules = [LinearConstraint(rows, ub=[budget, *caps]), LinearConstraint(one_each(gain), 1, 1)]
    best = -milp(
        -gain.ravel(), constraints=rules, integrality=1, bounds=Bounds(0, 1), options={"mip_rel_gap": 1e-3}
    ).fun
    plan = allocate(gain, cost, budget, [limit])
    assert plan.bound >= best * (1 - 1e-9)
    assert plan.gap < (1e-6 if budget_share == 1 else 0.02)


def test_a_budget_for_few_of_many_units_closes_its_gap():
    area, gain, cost, grain, nitrogen = instance(120_000, seed=3)
    hectares = area.sum()
    assert (
        allocate(gain, cost, 0.02 * hectares, [(grain, 2e-5 * hectares), (nitrogen, 5e-4 * hectares)]).gap
        < 1e-6
    )


def test_a_tie_among_all_units_still_spends_the_budget():
    area, _, cost, _, _ = instance(20_000)
    assert 1 - 1e-6 <= allocate(cost, cost, 20 * area.sum()).value / (20 * area.sum()) <= 1 + 1e-13


def test_a_count_limit_treats_the_largest_gains():
    effect = np.random.default_rng(0).normal(size=15_000)
    plan = allocate(np.outer(effect, [0, 1]), np.tile([0, 1], (15_000, 1)), 1500.9)
    assert_array_equal(plan.choice, effect >= np.sort(effect)[-1500])


def test_the_plan_is_repeatable_whatever_the_units_of_measure():
    area, gain, cost, grain, _ = instance(1000)
    plan = allocate(gain, cost, 20 * area.sum(), [(grain, 0)])
    scaled = allocate(gain / 2**40, cost * 2**30, 20 * area.sum() * 2**30, [(grain / 2**30, 0)])
    assert_array_equal(scaled.choice, plan.choice)


def test_ruinous_options_are_as_good_as_forbidden():
    area, gain, cost, _, _ = instance(1500)
    allowed = (np.random.default_rng(0).random(gain.shape) < 0.4) | (np.arange(16) == 0)
    plans = [
        allocate(np.where(allowed, gain, np.nan), cost, 10 * area.sum(), allowed=allowed),
        allocate(np.where(allowed, gain, -1e18), cost, 10 * area.sum()),
        allocate(gain, np.where(allowed, cost, 1e18), 10 * area.sum()),
    ]
    assert_allclose([plan.value for plan in plans], plans[0].value, rtol=1e-6)
    assert_allclose(
        [plan.limits[0].shadow_price for plan in plans], plans[0].limits[0].shadow_price, rtol=1e-2
    )


def test_the_frontier_is_the_divisible_optimum_and_its_steps_are_plans():
    _, gain, cost, _, _ = instance(60)
    cost = cost - 0.6 * cost.mean(axis=1, keepdims=True) * (np.arange(16) > 0)
    curve = frontier(gain, cost)
    budgets = np.linspace(curve.cost[0], 1.1 * curve.cost[-1], 7)[1:]
    on_curve = np.interp(budgets, curve.cost, curve.gain)
    assert_allclose(on_curve, [-divisible(gain, [cost], [b]).fun for b in budgets])
    assert (np.diff(curve.slope) <= 0).all()
    choice = curve.start.copy()
    for step, (unit, option) in enumerate(zip(curve.unit, curve.option, strict=True), 1):
        choice[unit] = option
        sums = [matrix[np.arange(60), choice].sum() for matrix in (cost, gain)]
        assert_allclose(sums, [curve.cost[step], curve.gain[step]])


def test_the_frontier_respects_clusters_and_the_mask():
    gain, cost = [[0, 1, 9], [0, 5, 9], [0, 3, 9]], [[0, 1, 1]] * 3
    curve = frontier(gain, cost, allowed=[True, True, False], clusters=["a", "b", "a"])
    assert (curve.unit.tolist(), curve.cost.tolist(), curve.gain.tolist()) == ([1, 0], [0, 1, 3], [0, 5, 9])


def test_a_knapsack_that_prices_cannot_narrow_stays_small_in_memory():
    cost = np.outer(np.random.default_rng(5000).uniform(1, 10, 5000), [0, 1])
    tracemalloc.start()
    plan = allocate(cost + (cost > 0), cost, 8500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert plan.gap < 1e-4
    assert peak < 200e6


def test_tight_regional_caps_under_a_shared_floor_need_no_rescue(monkeypatch):
    monkeypatch.delattr(search, "_rescue")
    rng, region = np.random.default_rng(0), np.arange(1200) // 40
    area = rng.uniform(0.5, 1.5, (1200, 1)) * [0, 1, 1]
    cost, gain = area * rng.uniform(1, 2, area.shape), area * rng.uniform(1, 3, area.shape)
    caps = Limit(area, dict(enumerate(0.1 * np.bincount(region, area[:, 1]))), groups=region)
    floor = 0.97 * allocate(gain, limits=[caps], gap=1e-2).value
    limits = [caps, Limit(gain, floor, at_least=True)]
    assert total(gain, allocate(-cost, limits=limits, gap=1e-3)) >= floor
    assert allocate(-cost, limits=limits).gap < 2e-3


@pytest.mark.parametrize("seed", range(8))
def test_one_limit_on_many_units_has_the_bound_of_the_frontier(seed):
    """With savings, options ruled out, whole numbers that tie, and budgets from the least to the most."""
    rng = np.random.default_rng(seed)
    gain, cost = rng.normal(1, 1, (2, 12_000, 4)) * rng.lognormal(size=(12_000, 1))
    if seed % 2:
        gain, cost = gain.round(), cost.round()
    allowed = (rng.random(gain.shape) < 0.8) | (np.arange(4) == 0)
    curve = frontier(gain, cost, allowed=allowed)
    budget = np.floor(curve.cost[0] + [0.001, 0.1, 0.6, 1.1][seed // 2] * np.ptp(curve.cost))
    plan = allocate(gain, cost, budget, allowed=allowed)
    divided = np.interp(budget, curve.cost, curve.gain)
    assert total(cost, plan) <= budget and total(allowed, plan) == 12_000
    assert (
        divided - 1e-5 * abs(divided) - 1 < total(gain, plan) <= plan.bound <= divided + 1e-9 * abs(divided)
    )


@pytest.mark.parametrize("own_limits", [1, 2, 3])
def test_cells_solved_exactly_agree_with_trying_every_plan(own_limits, monkeypatch):
    monkeypatch.setattr(search, "_MOST_CELL_UNITS", 0)
    monkeypatch.setattr(search, "rounded", None)  # so that no other method can help
    rng, region = np.random.default_rng(own_limits), np.arange(108) // 9
    gain, *uses = rng.uniform(0, 1, (1 + own_limits, 108, 3)) * [0, 1, 1] * rng.lognormal(size=(108, 1))
    caps = [0.25 * np.bincount(region, use[:, 1]) for use in uses]
    limits = [Limit(use, dict(enumerate(cap)), groups=region) for use, cap in zip(uses, caps, strict=True)]
    plans = np.array(list(product(range(3), repeat=9)), np.int8).T
    best = 0.0
    for cell, units in enumerate(np.arange(108).reshape(12, 9)):
        value, *used = (
            sum(each[unit].take(options) for unit, options in zip(units, plans, strict=True))
            for each in (gain, *uses)
        )
        best += value[
            np.all([amount <= cap[cell] for amount, cap in zip(used, caps, strict=True)], axis=0)
        ].max()
    plan = allocate(gain, limits=limits)
    assert [plan.value, plan.bound] == pytest.approx([best, best], rel=1e-9)


def test_two_limits_in_each_region_and_a_budget_are_within_a_hundred_thousandth():
    area, gain, cost, grain, nitrogen = instance(24_000, seed=4)
    region = np.arange(24_000) // 500
    limits = [Limit(use, 0, groups=region) for use in (grain, nitrogen)]
    plan = allocate(gain, cost, 10 * area.sum(), limits)
    assert total(cost, plan) <= 10 * area.sum() and plan.gap < 1e-5
    assert (
        max(np.bincount(region, use[np.arange(24_000), plan.choice]).max() for use in (grain, nitrogen)) <= 0
    )


def test_ten_tight_limits_on_a_few_units_are_solved_exactly():
    rng = np.random.default_rng(1)
    uses = rng.uniform(0, 1, (10, 24, 4)) * [0, 1, 1, 1]
    gain = (uses.mean(axis=0) + rng.uniform(0, 0.5, (24, 4))) * [0, 1, 1, 1]
    caps = 0.25 * uses.mean(axis=2).sum(axis=1)
    rules = [LinearConstraint(uses.reshape(10, -1), ub=caps), LinearConstraint(one_each(gain), 1, 1)]
    best = milp(
        -gain.ravel(), constraints=rules, integrality=1, bounds=Bounds(0, 1), options={"mip_rel_gap": 0}
    )
    plan = allocate(gain, limits=list(zip(uses, caps, strict=True)))
    assert [plan.value, plan.bound] == pytest.approx([-best.fun] * 2, rel=1e-9)


def test_ten_limits_on_many_options_keep_a_true_bound_until_it_is_reached(monkeypatch):
    """scipy's `milp` needs many seconds to prove this optimum, so it is stated."""
    rng, changes = np.random.default_rng(0), np.arange(8) > 0
    uses = rng.uniform(0, 1, (10, 24, 8)) * changes
    gain = (uses.mean(axis=0) + rng.uniform(0, 0.5, (24, 8))) * changes
    problem = state(gain, [Limit(use, 0.25 * use.mean(axis=1).sum()) for use in uses]).problem
    choice, bound = tree.branch_and_bound(problem, -np.inf)
    assert problem.fits(choice) and [problem.value(choice), bound] == pytest.approx(
        [4.76305979197257] * 2, rel=1e-9
    )
    monkeypatch.setattr(tree, "EFFORT", 1_000_000)
    assert bound < tree.branch_and_bound(problem, 4.7)[1] < np.inf


def test_a_loose_gap_mends_the_limits_of_many_regions():
    area, gain, cost, _, _ = instance(24_000, seed=5)
    region, treated = np.arange(24_000) // 500, area[:, None] * (np.arange(16) > 0)
    caps = 0.1 * np.bincount(region, area)
    plan = allocate(
        gain, cost, 8 * area.sum(), [Limit(treated, dict(enumerate(caps)), groups=region)], gap=1e-2
    )
    assert total(cost, plan) <= 8 * area.sum() and plan.gap < 1e-2
    assert (np.bincount(region, area * (plan.choice > 0)) <= caps).all()
