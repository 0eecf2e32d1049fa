"""Which fields to treat: predicted effects, put through the limits and the solver of every other policy."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from soc_pipeline.account.factors import Land
from soc_pipeline.allocation import frontier, pick
from soc_pipeline.core.errors import InputError
from soc_pipeline.policy.faults import rule_problems
from soc_pipeline.policy.programme import Choices, Goal, Programme, constrain
from soc_pipeline.policy.settings import Rules, TotalLimit
from soc_pipeline.trials.amounts import beyond_control, by_arm
from soc_pipeline.trials.covariates import areas
from soc_pipeline.trials.effects import Effects, check_share

CURVE_POINTS = 41


@dataclass(frozen=True, eq=False)
class Targeting:
    """A plan for some fields."""

    arm: pd.Series  # for each field
    outside: pd.Series  # whether the field is beyond the trial's range
    predicted_gain: float  # per unit of all the area; optimistic, unlike `Effects.evaluate`
    treated_share: float
    outlay_eur_yr: float  # set-up costs included
    gap: float  # the most that any plan could add, as a share of the gain
    choice: np.ndarray  # (fields,): the position of each arm among the trial's, in which the control is 0
    setup_eur_yr: float


@dataclass(frozen=True, eq=False)
class FieldChoices:
    """What each arm would do on each field. Arrays are (fields, arms), per hectare."""

    effects: Effects
    fields: pd.DataFrame  # with `area_ha`, the covariates, and any column that rules use
    effect: np.ndarray  # NaN where the field may not be treated
    cost_eur_ha_yr: np.ndarray
    quantities: Mapping[str, np.ndarray] = field(default_factory=dict)  # others that a limit may name

    @cached_property
    def area_ha(self) -> np.ndarray:
        return self.fields["area_ha"].to_numpy()

    @cached_property
    def treatable(self) -> np.ndarray:
        return ~np.isnan(self.effect[:, 1])

    def best(self, rules: Rules, top_share: float | None, objective: np.ndarray | None = None) -> Targeting:
        """The plan with the largest total of the `objective` per hectare, which by default is the effect."""
        check_share(top_share)
        if top_share is not None:
            cap = TotalLimit(quantity="treated_area_pct", at_most=100 * top_share)
            rules = rules.model_copy(update={"limits": (*rules.limits, cap)})
        programme = self._programme(rules)
        plan = programme.maximise(Goal(self._totals(self.effect if objective is None else objective)))
        return self._describe(programme, plan.choice, plan.gap)

    def blanket(self, arm: int) -> Targeting:
        """The arm at this position on every field that may be treated."""
        return self._describe(self._programme(Rules()), np.where(self.treatable, arm, 0), np.nan)

    def budget_curve(self, price_per_ha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Budgets, and the most total effect that each buys. Each point is a plan of whole fields."""
        curve = frontier(
            self._totals(self.effect), self._totals(price_per_ha), allowed=~np.isnan(self.effect)
        )
        evenly = np.linspace(curve.cost[0], curve.cost[-1], CURVE_POINTS)
        corners = np.unique(np.searchsorted(curve.cost, evenly, "right") - 1)
        return curve.cost[corners], curve.gain[corners]

    def _totals(self, per_ha: np.ndarray) -> np.ndarray:
        return np.nan_to_num(per_ha) * self.area_ha[:, None]

    def _programme(self, rules: Rules) -> Programme:
        quantities = {name: self._totals(per_ha) for name, per_ha in self.quantities.items()}
        arms, cost_eur_yr = self.effects.plots.labels, self._totals(self.cost_eur_ha_yr)
        land, allowed = Land.of(self.fields), ~np.isnan(self.effect)
        return constrain(Choices(arms, self.fields, land, cost_eur_yr, quantities, allowed), rules)

    def _describe(self, programme: Programme, choice: np.ndarray, gap: float) -> Targeting:
        setup_eur_yr = float(programme.setup_paid(choice).sum())
        return Targeting(
            arm=pd.Series(pd.Index(self.effects.plots.arms)[choice], self.fields.index),
            outside=self.effects.outside(self.fields).any(axis=1),
            predicted_gain=float(np.average(pick(self.effect, choice), weights=self.area_ha)),
            treated_share=float(np.average(choice > 0, weights=self.area_ha)),
            outlay_eur_yr=float(pick(programme.choices.outlay_eur_yr, choice).sum()) + setup_eur_yr,
            gap=gap,
            choice=choice,
            setup_eur_yr=setup_eur_yr,
        )


def target(
    effects: Effects,
    fields: pd.DataFrame,
    *,
    area: str | None = None,
    top_share: float | None = None,
    cost_eur_ha_yr: float | str | Mapping | None = None,
    rules: Rules | None = None,
    extrapolate: bool = False,
) -> Targeting:
    """Give each field the arm that makes the total gain largest.

    Args:
        effects: The fitted trial.
        fields: Their covariates, and any `region`, `country` or cluster column that the rules use.
        area: Column of areas in ha. Without it, each field has 1.
        top_share: Treat at most this share of the area.
        cost_eur_ha_yr: A number, a column, or a dict of either by arm.
        rules: A budget and other limits, such as `Rules(budget_eur_yr=1e4)`. The arms are its scenarios.
        extrapolate: Also treat fields beyond the trial's range of a numeric covariate.
    """
    rules, arms = rules or Rules(), effects.plots.labels
    units = fields.assign(area_ha=areas(fields, area))
    if faults := rule_faults(rules, units, arms, (), cost_eur_ha_yr is not None):
        raise InputError(*faults)
    cost = beyond_control(by_arm("cost_eur_ha_yr", cost_eur_ha_yr or 0, arms, fields))
    choices = FieldChoices(effects, units, field_effects(effects, fields, extrapolate), cost)
    return choices.best(rules, top_share)


def field_effects(effects: Effects, fields: pd.DataFrame, extrapolate: bool) -> np.ndarray:
    """Effects by (field, arm), the control first. NaN where a field may not be treated."""
    barred = effects.outside(fields)
    for covariate in effects.plots.covariates:
        if extrapolate and not covariate.levels:
            barred[covariate.name] = fields[covariate.name].isna()
    known = ~barred.any(axis=1).to_numpy()
    effect = np.zeros((len(fields), len(effects.plots.arms)))
    effect[:, 1:] = np.nan
    effect[known, 1:] = effects.predict(fields[known])
    return effect


def rule_faults(
    rules: Rules, fields: pd.DataFrame, arms: list[str], quantities: Collection[str], has_costs: bool
) -> list[str]:
    """What the rules need that the fields, the arms or the trial's `quantities` lack."""
    faults = list(rule_problems(rules, fields, arms, quantities))
    limits_money = any(limit.quantity in ("outlay_eur_yr", "cost_eur_yr") for limit in rules.limits)
    if not has_costs and (rules.budget_eur_yr is not None or limits_money):
        faults.append("A budget needs the cost of treatment. Give cost_eur_ha_yr.")
    return faults
