"""The same policy with other budgets: none at all, and a range for a reader to try."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from soc_pipeline.core.errors import StepError
from soc_pipeline.policy.menu import Mapper
from soc_pipeline.policy.programme import BUDGET, Goal
from soc_pipeline.policy.question import Question
from soc_pipeline.policy.scores import outcomes

UNPAID_GAP = 1e-3
SLIDER_GAP = 1e-2
BUDGET_MULTIPLES = (0.1, 0.25, 0.5, 0.75, 1.5, 2, 4)  # of the policy's budget, or else of its outlay


def unpaid_plan(question: Question, best: np.ndarray) -> np.ndarray | None:
    """The policy's best plan among those that need no outlay; None if its limits cannot be met so.

    A policy that minimises cost gets as near to its target as it can.
    """
    programme, goal, policy = question.programme, question.goal, question.policy
    if programme.value(Goal(programme.choices.outlay_eur_yr, setup_weight=-1), best) == 0:
        return best
    if policy.objective == "cost":
        goal = Goal(
            programme.choices.quantities["net_t_co2e" if policy.target_t_c is None else "soc_gain_t_c"]
        )
    free = (
        programme.allowed
        & (programme.choices.outlay_eur_yr == 0)
        & programme.set_up_already(np.zeros_like(best))
    )
    with suppress(StepError):
        unpaid = replace(programme.without(BUDGET, "target_t_co2e", "target_t_c"), allowed=free)
        return unpaid.maximise(goal, UNPAID_GAP).choice
    return None


def along_budgets(
    question: Question, best: np.ndarray, unpaid: np.ndarray | None, map_each: Mapper
) -> pd.DataFrame | None:
    """The rows of `policy_budgets`; None for a policy that minimises cost or that spends nothing."""
    policy, programme, goal = question.policy, question.programme, question.goal
    spending = Goal(programme.spending_eur_yr, setup_weight=-1)
    own = policy.budget_eur_yr if policy.budget_eur_yr is not None else programme.value(spending, best)
    if policy.objective == "cost" or own <= 0:
        return None
    plans = {own: best} | ({0.0: unpaid} if unpaid is not None and policy.cost_basis == "outlay" else {})
    unlimited = programme.without(BUDGET).maximise(goal, SLIDER_GAP).choice if policy.budget_eur_yr else best

    def plan_within(budget: float) -> np.ndarray | None:
        if programme.value(spending, unlimited) <= budget:
            return unlimited
        with suppress(StepError):  # the other limits may need more money
            return programme.with_budget(budget).maximise(goal, SLIDER_GAP).choice
        return None

    others = [multiple * own for multiple in BUDGET_MULTIPLES if multiple < 1 or policy.budget_eur_yr]
    found = zip(others, map_each(plan_within, others), strict=True)
    plans |= {budget: choice for budget, choice in found if choice is not None}
    rows, regions, kept = [], [region for region, _ in question.menu.land.places], None
    for budget, choice in sorted(plans.items(), key=lambda plan: plan[0]):
        # Plans are solved loosely, so a cheaper one can be better by a little.
        if kept is None or budget == own or programme.value(goal, choice) > programme.value(goal, kept):
            kept = choice
        keys = {"region": regions, "budget_eur_yr": budget, "is_policy": budget == own}
        rows.append(pd.DataFrame(outcomes(question, kept) | keys))
    return pd.concat(rows)
