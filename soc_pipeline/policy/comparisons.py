"""A policy beside its alternatives: simpler plans, a cheaper one, and its two curves."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from soc_pipeline.allocation import frontier, pick
from soc_pipeline.policy.programme import BUDGET, Goal, constrain
from soc_pipeline.policy.question import Question
from soc_pipeline.policy.scores import outcomes, summed, with_ratios
from soc_pipeline.policy.settings import FlatPayment

CHEAPEST_GAP = 1e-3  # how closely the cheapest plan is sought
CURVE_GAP = 1e-2  # of the span between neighbouring points: finer than a figure can show
CURVE_STEPS = 200  # at most, in the abatement curve
TRADE_OFF_POINTS = 6
TIE_WEIGHT = 1e-3  # a little weight on the objective breaks the ties of an outcome such as area
ORIGIN_MARGIN = 0.1  # of the outcome's range: keeps the value from zero, where a relative gap never closes
# The column of `policy_trade_offs` that shows each outcome.
TRADE_OFFS = {
    "grain": "grain_change_pct",
    "straw": "straw_change_pct",
    "n": "n_change_pct",
    "soc": "soc_gain_t_c",
    "net_co2e": "net_t_co2e",
    "cost": "cost_eur_yr",
    "outlay": "outlay_eur_yr",
    "area": "treated_area_ha",
}


def compare(question: Question, best: np.ndarray, cheapest: np.ndarray | None) -> pd.DataFrame:
    """The rows of `policy_comparisons`. A blanket plan gives one scenario to every unit that may take it."""
    programme, nothing = question.programme, np.zeros_like(best)
    rows = {"policy": _score(question, best), "nothing": _score(question, nothing)}
    if cheapest is not None:
        rows["cheapest"] = _score(question, cheapest)
    blankets = {
        name: np.where(programme.allowed[:, option], option, 0)
        for option, name in enumerate([None, *question.menu.scenarios])
    }
    values = {name: programme.value(question.goal, choice) for name, choice in blankets.items()}
    ranked = sorted(blankets, key=lambda name: -values[name])
    for name in ranked:
        if not programme.breaches(blankets[name]):
            rows["blanket"] = _score(question, blankets[name]) | {"scenario": name}
            break
    if programme.allowed[:, 0].all():
        at_none = [programme.slack(bound, nothing) for bound in programme.bounds]
        shares = {name: _best_share(question, blankets[name], at_none, values[name] > 0) for name in ranked}
        if possible := {name: share for name, share in shares.items() if share is not None}:
            name = max(possible, key=lambda name: possible[name] * values[name])
            whole = _score(question, blankets[name])
            part = {key: possible[name] * value for key, value in whole.items()}
            rows["untargeted"] = part | {"scenario": name if possible[name] else None, "within_limits": True}
    if question.policy.flat_payment:
        rows["flat_payment"] = _flat_payment(question, question.policy.flat_payment)
    table = pd.DataFrame([{"plan": plan, "scenario": None, **row} for plan, row in rows.items()])
    return with_ratios(table, question)


def cheapest_within_margin(question: Question, best: np.ndarray) -> np.ndarray:
    """The least cost at which the objective stays within the policy's margin of the best."""
    programme = question.programme
    value = programme.value(question.goal, best)
    if question.policy.objective == "cost":
        return best
    floor = value - abs(value) * question.policy.margin_pct / 100
    saving = Goal(-programme.spending_eur_yr, setup_weight=1)
    # The cheapest plan costs no more than the best one, so the solver is spared the budget.
    within_margin = programme.without(BUDGET).requiring("margin_pct", question.goal, floor)
    found = within_margin.maximise(saving, CHEAPEST_GAP)
    if found.gap > 10 * CHEAPEST_GAP:  # the solver keeps its dearer methods for the finest gap
        found = within_margin.maximise(saving)
    return found.choice if found.value > programme.value(saving, best) else best


def abatement_curve(question: Question) -> pd.DataFrame:
    """First the changes that save money and abate, then each further step up every SimU's convex hull."""
    net, cost = _net_t_co2e(question), question.programme.choices.cost_eur_yr
    useful = question.programme.allowed & (net > 0)
    useful[:, 0] = True
    hull = frontier(net, cost, allowed=useful)
    free = pick(net, hull.start) > 0
    tonnes = np.r_[pick(net, hull.start)[free], np.diff(hull.gain)]
    eur_yr = np.r_[pick(cost, hull.start)[free], np.diff(hull.cost)]
    order = np.argsort(np.r_[eur_yr[: free.sum()] / tonnes[: free.sum()], 1 / hull.slope], kind="stable")
    tonnes, eur_yr = np.r_[0, tonnes[order].cumsum()], np.r_[0, eur_yr[order].cumsum()]
    ends = np.unique(np.searchsorted(tonnes, np.linspace(0, tonnes[-1], CURVE_STEPS + 1)))
    tonnes, eur_yr = tonnes[ends], eur_yr[ends]
    return pd.DataFrame(
        {
            "step": np.arange(1, len(ends)),
            "marginal_cost_eur_t_co2e": question.menu.years * np.diff(eur_yr) / np.diff(tonnes),
            "net_t_co2e": tonnes[1:],
            "cost_eur_yr": eur_yr[1:],
        }
    )


class CurvePoint(NamedTuple):
    outcome: float  # signed so that more is better
    objective: float
    choice: np.ndarray


def trade_off(question: Question, best: np.ndarray) -> pd.DataFrame:
    """The rows of `policy_trade_offs`: from the best plan to the one that is best for the outcome.

    Each further plan maximises a weighted sum of objective and outcome. Its weights make the two ends of the
    curve's widest gap equally good, so it is the plan that bulges most between them.
    """
    programme, goal, other = question.programme, question.goal, _outcome(question)

    def point(choice: np.ndarray) -> CurvePoint:
        return CurvePoint(programme.value(other, choice), programme.value(goal, choice), choice)

    def solve(weight: float, other_weight: float, origin: float) -> CurvePoint:
        # The solver's gap is relative to the value, so the origin is put near the curve.
        values = weight * goal.values + other_weight * other.values - origin / len(best)
        setup_weight = weight * goal.setup_weight + other_weight * other.setup_weight
        return point(programme.maximise(Goal(values, setup_weight), CURVE_GAP).choice)

    points = [first := point(best)]
    width, height = (np.ptp(each.values, axis=1).sum() for each in (other, goal))
    if width > 0 and height > 0:
        origin = first.outcome / width + TIE_WEIGHT * first.objective / height - ORIGIN_MARGIN
        far = solve(TIE_WEIGHT / height, 1 / width, origin)
        points += [far] if far.outcome > first.outcome else []
    straight_from: set[float] = set()  # the left ends of the gaps in which no plan was found
    for _ in range(TRADE_OFF_POINTS - 2):
        gaps = {
            (right.outcome - left.outcome) * (left.objective - right.objective): (left, right)
            for left, right in pairwise(points)
            if left.outcome not in straight_from
        }
        if max(gaps, default=0) <= 0:
            break
        left, right = gaps[max(gaps)]
        width, height = right.outcome - left.outcome, left.objective - right.objective
        found = solve(1 / height, 1 / width, right.objective / height + left.outcome / width)
        if (
            left.outcome < found.outcome < right.outcome
            and right.objective < found.objective < left.objective
        ):
            points = sorted([*points, found], key=lambda each: each.outcome)
        else:
            straight_from.add(left.outcome)
    table = pd.DataFrame([_score(question, each.choice) for each in points])
    table = table.assign(point=range(len(table)), outcome=TRADE_OFFS[question.policy.trade_off])
    return with_ratios(table, question)


def _outcome(question: Question) -> Goal:
    """The trade-off's outcome, signed so that more is better."""
    name, menu, programme = question.policy.trade_off, question.menu, question.programme
    values = {
        "grain": lambda: menu.total("grain_t_dm_ha_yr"),
        "straw": lambda: menu.total("straw_t_dm_ha_yr"),
        "n": lambda: -menu.total("n_kg_ha_yr"),
        "soc": lambda: menu.total("soc_gain_t_c_ha"),
        "net_co2e": lambda: _net_t_co2e(question),
        "cost": lambda: -programme.choices.cost_eur_yr,
        "outlay": lambda: -programme.choices.outlay_eur_yr,
        "area": lambda: -programme.choices.treated_area_ha,
    }[name]()
    return Goal(values - values[:, :1], setup_weight=float(name in ("cost", "outlay")))


def _net_t_co2e(question: Question) -> np.ndarray:
    """Each option's mean, whatever the policy's confidence."""
    return question.menu.area_ha[:, None] * question.offer.net_t_co2e


def _score(question: Question, choice: np.ndarray) -> dict:
    return summed(outcomes(question, choice)) | {
        "objective_value": question.objective(question.programme.value(question.goal, choice)),
        "within_limits": not question.programme.breaches(choice),
    }


def _best_share(
    question: Question, blanket: np.ndarray, at_none: list[np.ndarray], largest: bool
) -> float | None:
    """The largest or least share of the land that can take the blanket plan, if any meets the limits.

    `at_none` is each bound's slack when nothing changes.
    """
    programme, low, high = question.programme, 0.0, 1.0
    for bound, none in zip(programme.bounds, at_none, strict=True):
        every = programme.slack(bound, blanket)
        if ((none < 0) & (every < 0)).any():
            return None
        crossing = none / np.where(none == every, 1, none - every)
        low, high = crossing[none < 0].max(initial=low), crossing[every < 0].min(initial=high)
    return None if low > high else float(high if largest else low)


def _flat_payment(question: Question, payment: FlatPayment) -> dict:
    """Each farm takes the paid scenario that costs it least, if the payment covers that."""
    menu, programme, policy = question.menu, question.programme, question.policy
    if payment.scenarios is None:
        paid = menu.per_ha("soc_gain_t_c_ha") > 0
    else:
        paid = np.isin(programme.choices.options, payment.scenarios)
    is_open, room = programme.allowed & programme.choices.treated & paid, menu.per_ha("treated_share")
    cost = np.divide(
        question.offer.cost_eur_yr, room, out=np.full(room.shape, np.inf), where=is_open & (room > 0)
    )
    choice = np.where(cost.min(axis=1) <= payment.eur_ha_yr, cost.argmin(axis=1), 0)

    # The public now pays the flat rate, whatever the cost.
    outlay = payment.eur_ha_yr * programme.choices.treated_area_ha
    choices = replace(programme.choices, quantities={**programme.choices.quantities, "outlay_eur_yr": outlay})
    bounds = constrain(choices, policy).bounds
    paying = replace(programme, choices=choices, bounds=bounds + programme.bounds[len(bounds) :])
    goal = (
        replace(question.goal, values=-paying.spending_eur_yr)
        if policy.objective == "cost"
        else question.goal
    )
    return _score(replace(question, programme=paying, goal=goal), choice)
