"""Small problems, against trying every plan."""

import numpy as np
import pytest

from soc_pipeline.allocation import Infeasible, Limit, allocate, prices, search, setups, tree
from soc_pipeline.allocation.inputs import state
from soc_pipeline_tests.allocation.cases import brute_force, score, small_case

KINDS = {"one limit": (0, False), "three limits": (2, False), "set-ups": (0, True), "everything": (2, True)}


def solved(kind, seeds):
    """(case, plan, optimum, tolerance) of the feasible cases; the others must be refused as such."""
    for seed in seeds:
        case = small_case(seed, *KINDS[kind])
        best = brute_force(case)
        if best == -np.inf:
            with pytest.raises(Infeasible):
                allocate(**case)
        else:
            yield case, allocate(**case), best, 1e-11 * np.abs(case["gain"]).sum()


@pytest.mark.parametrize("kind", KINDS)
def test_plan_and_bound_equal_brute_force(kind):
    for case, plan, best, tolerance in solved(kind, range(150)):
        found = [score(plan.choice[None], **case)[0], plan.value, plan.bound]
        assert found == pytest.approx([best] * 3, abs=tolerance, rel=0)


@pytest.mark.parametrize("kind", KINDS)
def test_highs_alone_finds_the_optimum(kind, monkeypatch):
    monkeypatch.setattr(search, "_MOST_LISTED_ROWS", -1)
    monkeypatch.setattr(search, "_MOST_SETUP_SPLITS", 0)
    monkeypatch.setattr(search, "swap", lambda problem, choice, prices, pool: choice)
    for _, plan, best, tolerance in solved(kind, range(150, 200)):
        assert [plan.value, plan.bound] == pytest.approx([best] * 2, abs=tolerance, rel=0)


@pytest.mark.parametrize("kind", KINDS)
def test_the_shortcuts_of_large_problems_keep_the_bound_true(kind, monkeypatch):
    monkeypatch.setattr(prices, "_SAMPLE", 1)
    monkeypatch.setattr(setups, "MOST_SLOTS", 2)
    for name, value in {"GAP": 0, "_LISTINGS": ((3, 2),), "_GIANT": 1, "MOST_SLOTS": 2}.items():
        monkeypatch.setattr(search, name, value)
    for case, plan, best, tolerance in solved(kind, range(200, 300)):
        assert score(plan.choice[None], **case)[0] == pytest.approx(plan.value, abs=tolerance, rel=0)
        assert plan.bound >= best - tolerance


@pytest.mark.parametrize("kind", ["one limit", "three limits"])
def test_the_tree_alone_finds_the_optimum(kind, monkeypatch):
    def tree_alone(problem, gap):
        found = search.Search(problem, gap, np.inf, np.zeros(problem.rows))
        found.offer(*tree.branch_and_bound(problem, -np.inf))
        return found

    monkeypatch.setattr(search, "_search", tree_alone)
    for _, plan, best, tolerance in solved(kind, range(300, 400)):
        assert [plan.value, plan.bound] == pytest.approx([best] * 2, abs=tolerance, rel=0)


def test_the_tree_finds_a_ruinous_plan_if_no_other_fits():
    problem = state([[1, -1e19]], [Limit([[1, 0]], 0.5)]).problem
    choice, bound = tree.branch_and_bound(problem, -np.inf)
    assert (choice.tolist(), bound) == ([1], -1e19)


def test_a_case_worked_by_hand():
    # The best ratio, 5 for 3, would leave 1 that buys nothing; the two cheaper ones give 6.2.
    gain, cost = [[0, 3], [0, 3.2], [0, 5]], [[0, 2], [0, 2], [0, 3]]
    plan = allocate(gain, cost, 4, [Limit([[0, 1]] * 3, 5, "treated")])
    assert plan.choice.tolist() == [1, 1, 0]
    assert (plan.value, plan.gap) == pytest.approx((6.2, 0))
    budget, treated = plan.limits
    assert (budget.name, budget.cap, budget.used, budget.shadow_price) == ("budget", 4, 4, pytest.approx(1.6))
    assert (treated.name, treated.used, treated.shadow_price) == ("treated", 2, 0)


def test_a_zero_budget_buys_what_savings_pay_for():
    gain, cost = np.array([[0, -1], [0, 5], [0, 2]]), np.array([[0, -3], [0, 3], [0, 0]])
    assert allocate(gain, cost, 0).choice.tolist() == [1, 1, 1]
    assert allocate(gain, cost.clip(0), 0).choice.tolist() == [0, 0, 1]


def test_rounding_does_not_break_a_limit_but_a_real_excess_does():
    gain, cost = [[0, 1], [0, 1]], [[0, 0.1], [0, 0.2]]
    assert allocate(gain, cost, 0.3).value == 2
    assert allocate(gain, cost, 0.3 - 1e-11).value == 1


def test_no_budget_takes_each_units_best():
    gain = [[1, 2], [4, 3]]
    assert allocate(gain).value == allocate(gain, gain).value == allocate(gain, gain, np.inf).value == 6
