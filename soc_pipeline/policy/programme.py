"""From a policy's rules to a problem for `allocate`, and the check of any plan against those rules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from soc_pipeline import allocation
from soc_pipeline.account.factors import Land
from soc_pipeline.allocation import pick
from soc_pipeline.allocation.search import GAP
from soc_pipeline.core.errors import StepError, some
from soc_pipeline.core.places import ELSEWHERE, at_place, most_specific
from soc_pipeline.policy.settings import QUANTITIES, Rules, TotalLimit

ROUNDING = 1e-9  # of the sum of a plan's absolute terms: what a total may pass its limit by
FEW_OPTIONS = 0.75  # below this share of usable options, leaving out the others repays the copying
BUDGET = "budget_eur_yr"  # the name of the budget's bound


@dataclass(frozen=True)
class Choices:
    """What each unit can do. Matrices are (units, options) totals, and option 0 is to change nothing."""

    options: Sequence[str]
    units: pd.DataFrame  # area_ha; region, country and a cluster column as far as the rules use them
    land: Land  # of those units
    cost_eur_yr: np.ndarray
    quantities: Mapping[str, np.ndarray] = field(default_factory=dict)  # others that a limit may name
    allowed: np.ndarray | None = None
    unchanged: np.ndarray | None = None  # where an option other than 0 is what the unit does already
    treated_share: np.ndarray | float = 1  # of the unit's area, on which an option changes anything

    @cached_property
    def treated(self) -> np.ndarray:
        changes = np.tile(np.arange(len(self.options)) > 0, (len(self.units), 1))
        return changes if self.unchanged is None else changes & ~self.unchanged

    @cached_property
    def treated_area_ha(self) -> np.ndarray:
        return self.treated * self.treated_share * self.units.area_ha.to_numpy(float)[:, None]

    @cached_property
    def outlay_eur_yr(self) -> np.ndarray:
        """What the public pays: the positive costs, unless the quantities say otherwise."""
        stated = self.quantities.get("outlay_eur_yr")
        return np.maximum(self.cost_eur_yr, 0) if stated is None else stated

    @cached_property
    def groups(self) -> dict[str | None, tuple[np.ndarray, list[str]]]:
        """For each value of a limit's `per`: the group of every unit, and the groups' codes."""
        labels = self.units.reindex(columns=["country"]).country.astype("str").fillna("")
        country, countries = pd.factorize(labels, sort=True)
        return {
            None: (np.zeros(len(self.units), int), [""]),
            "country": (country, list(countries)),
            "region": (self.land.place, [region or country for region, country in self.land.places]),
        }

    @cached_property
    def first_units(self) -> np.ndarray:
        """One unit of each region."""
        return np.unique(self.land.place, return_index=True)[1]


@dataclass(frozen=True)
class Goal:
    """A total to maximise: the chosen values, less the set-up costs times a weight."""

    values: np.ndarray
    setup_weight: float = 0


@dataclass(frozen=True)
class Bound:
    """One side of a limit, in the unit in which the user stated it."""

    name: str
    use: np.ndarray
    caps: np.ndarray  # by group; NaN where there is none
    at_least: bool = False
    with_setup: bool = False
    per: str | None = None


@dataclass(frozen=True)
class Programme:
    """Get one from `constrain`."""

    choices: Choices
    rules: Rules
    allowed: np.ndarray  # (units, options)
    setup_eur_yr: np.ndarray  # (regions, options)
    bounds: tuple[Bound, ...]

    @property
    def spending_eur_yr(self) -> np.ndarray:
        """Cost on the basis that the rules state."""
        return self.choices.outlay_eur_yr if self.rules.cost_basis == "outlay" else self.choices.cost_eur_yr

    @cached_property
    def clusters(self) -> np.ndarray | None:
        """A unit without a label, or one that must stay as it is, binds no other."""
        if self.rules.cluster_by is None:
            return None
        labels = pd.factorize(self.choices.units[self.rules.cluster_by])[0]
        alone = (labels < 0) | ~(self.allowed & self.choices.treated).any(axis=1)
        return np.where(alone, len(labels) + np.arange(len(labels)), labels)

    def setup_paid(self, choice: np.ndarray) -> np.ndarray:
        """Set-up costs by region."""
        if not self.rules.setup:
            return np.zeros(len(self.choices.land.places))
        return (self._taken(choice) * self.setup_eur_yr).sum(axis=1)

    def set_up_already(self, choice: np.ndarray) -> np.ndarray:
        """(units, options) that would add no set-up cost to the plan."""
        return (self._taken(choice) | (self.setup_eur_yr == 0))[self.choices.land.place]

    def value(self, goal: Goal, choice: np.ndarray) -> float:
        return float(pick(goal.values, choice).sum() - goal.setup_weight * self.setup_paid(choice).sum())

    def requiring(self, name: str, goal: Goal, floor: float) -> "Programme":
        """With a further limit: the goal, whose set-up weight is 0 or 1, must reach the floor."""
        if goal.setup_weight:
            bound = Bound(name, -goal.values, np.array([-floor]), with_setup=True)
        else:
            bound = Bound(name, goal.values, np.array([floor]), at_least=True)
        return replace(self, bounds=(*self.bounds, bound))

    def without(self, *names: str) -> "Programme":
        """Without the bounds of these names."""
        return replace(self, bounds=tuple(bound for bound in self.bounds if bound.name not in names))

    def with_budget(self, eur_yr: float) -> "Programme":
        budget = Bound(BUDGET, self.spending_eur_yr, np.array([eur_yr]), with_setup=True)
        return replace(self, bounds=(budget, *self.without(BUDGET).bounds))

    def maximise(self, goal: Goal, gap: float = GAP) -> allocation.Plan:
        """The best plan, checked here against every rule. Raises `StepError` if there is none."""
        # The solver's work grows with the options, so it is spared those that no unit may take.
        usable = np.flatnonzero(self.allowed.any(axis=0))
        is_worth_it = 0 < len(usable) < FEW_OPTIONS * self.allowed.shape[1]

        def kept(matrix: np.ndarray) -> np.ndarray:
            return matrix.take(usable, axis=1) if is_worth_it else matrix

        setup = None
        if self.rules.setup:
            cost = dict(zip(self.choices.groups["region"][1], kept(self.setup_eur_yr), strict=True))
            penalty = {region: goal.setup_weight * row for region, row in cost.items()}
            setup = allocation.Setup(self._labels("region"), cost, penalty)
        limits = [self._limit(replace(bound, use=kept(bound.use))) for bound in self.bounds]
        gain, allowed = kept(goal.values), kept(self.allowed)
        try:
            plan = allocation.allocate(
                gain, limits=limits, allowed=allowed, clusters=self.clusters, setup=setup, gap=gap
            )
        except ValueError as error:
            raise StepError(str(error)) from None
        if is_worth_it:
            plan = replace(plan, choice=usable[plan.choice])
        if broken := self.breaches(plan.choice):
            raise StepError(f"The solver's plan breaks {some(broken)}, so it was not kept.")
        return plan

    def used(self, bound: Bound, choice: np.ndarray) -> np.ndarray:
        """The plan's total in each of the bound's groups."""
        return self._by_group(bound, pick(bound.use, choice)) + self._setup_used(bound, choice)

    def slack(self, bound: Bound, choice: np.ndarray) -> np.ndarray:
        """Room left in each group: negative if the limit is broken, NaN if there is none."""
        chosen = pick(bound.use, choice)
        size = self._by_group(bound, np.abs(chosen))
        used = self._by_group(bound, chosen) + self._setup_used(bound, choice)
        return (used - bound.caps) * (1 if bound.at_least else -1) + ROUNDING * size

    def breaches(self, choice: np.ndarray) -> list[str]:
        """The rules that a plan breaks, found without the solver."""
        broken = [bound.name for bound in self.bounds if (self.slack(bound, choice) < 0).any()]
        if not pick(self.allowed, choice).all():
            broken.append("the allowed scenarios")
        if self.clusters is not None:
            shared = np.zeros(2 * len(choice), int)
            shared[self.clusters] = choice
            if (shared[self.clusters] != choice).any():
                broken.append("cluster_by")
        return broken

    def _by_group(self, bound: Bound, by_unit: np.ndarray) -> np.ndarray:
        if bound.per is None:  # ten times as fast as counting into one bin
            return by_unit.sum(keepdims=True, dtype=float)
        return np.bincount(self.choices.groups[bound.per][0], by_unit, len(bound.caps))

    def _setup_used(self, bound: Bound, choice: np.ndarray) -> np.ndarray | float:
        if not (bound.with_setup and self.rules.setup):
            return 0.0
        group = self.choices.groups[bound.per][0][self.choices.first_units]
        return np.bincount(group, self.setup_paid(choice), len(bound.caps))

    def _taken(self, choice: np.ndarray) -> np.ndarray:
        taken = np.zeros(self.setup_eur_yr.shape, bool)
        taken[self.choices.land.place, choice] = True
        return taken

    def _labels(self, per: str) -> np.ndarray:
        index, codes = self.choices.groups[per]
        return np.array(codes)[index]

    def _limit(self, bound: Bound) -> allocation.Limit:
        limit = allocation.Limit(
            bound.use, bound.caps[0], bound.name, at_least=bound.at_least, with_setup=bound.with_setup
        )
        if bound.per is None:
            return limit
        caps = pd.Series(bound.caps, self.choices.groups[bound.per][1]).dropna().to_dict()
        return replace(limit, cap=caps, groups=self._labels(bound.per))


def constrain(choices: Choices, rules: Rules) -> Programme:
    """Apply the rules, which `rule_problems` has checked."""
    allowed = np.ones(choices.cost_eur_yr.shape, bool) if choices.allowed is None else choices.allowed
    listed = listed_options(choices, rules)
    listed[:, 0] = True
    if choices.unchanged is not None:
        listed = np.where(
            choices.unchanged, allowed[:, :1] & _in_mixed_cluster(choices, rules)[:, None], listed
        )
    bounds = tuple(bound for limit in rules.limits for bound in _bounds(choices, limit))
    limited = Programme(choices, rules, allowed & listed, _setup_costs(choices, rules), bounds)
    return limited if rules.budget_eur_yr is None else limited.with_budget(rules.budget_eur_yr)


def _setup_costs(choices: Choices, rules: Rules) -> np.ndarray:
    """(regions, options) in EUR a year."""
    costs = np.zeros((len(choices.land.places), len(choices.options)))
    if entries := {(cost.place, cost.scenario): cost.eur_yr for cost in rules.setup}:
        for row, place in zip(costs, choices.land.places, strict=True):
            row[1:] = [most_specific(entries, *place, name) or 0 for name in choices.options[1:]]
    return costs


def _in_mixed_cluster(choices: Choices, rules: Rules) -> np.ndarray:
    """Units that need their own baseline as an option, so that the rest of their cluster can join them."""
    if rules.cluster_by is None or choices.unchanged is None:
        return np.zeros(len(choices.units), bool)
    baselines = pd.Series(choices.unchanged.argmax(axis=1)).groupby(
        choices.units[rules.cluster_by].to_numpy()
    )
    return (baselines.transform("nunique") > 1).to_numpy()


def listed_options(choices: Choices, rules: Rules) -> np.ndarray:
    """(units, options): whether `allowed_scenarios` lets the unit have the option."""
    lists = [at_place(rules.allowed_scenarios, *place) for place in choices.land.places]
    rows = [[names is None or option in names for option in choices.options] for names in lists]
    return np.array(rows)[choices.land.place]


def _bounds(choices: Choices, limit: TotalLimit) -> Iterator[Bound]:
    group, codes = choices.groups[limit.per]
    quantity = QUANTITIES[limit.quantity]
    area_ha = choices.units.area_ha.to_numpy(float)
    if quantity.total == "treated_area_ha":
        use, whole = choices.treated_area_ha, area_ha
    elif quantity.total == "treated_units":
        whole = (area_ha > 0).astype(float)
        use = choices.treated * whole[:, None]
    else:
        money = {"outlay_eur_yr": choices.outlay_eur_yr, "cost_eur_yr": choices.cost_eur_yr}
        use = {**choices.quantities, **money}[quantity.total]
        whole = use[:, 0]
    if quantity.as_pct:
        total = np.bincount(group, whole)
        pct_of_total = np.divide(100, total, out=np.zeros(len(total)), where=total != 0)
        use = (use - use[:, :1]) * pct_of_total[group, None]
    for at_least, caps in ((False, limit.at_most), (True, limit.at_least)):
        if caps is not None:
            by_code = caps if isinstance(caps, dict) else {ELSEWHERE: caps}
            values = np.array([by_code.get(code, by_code.get(ELSEWHERE)) for code in codes], float)
            name = f"{limit.quantity} per {limit.per}" if limit.per else limit.quantity
            yield Bound(name, use, values, at_least, quantity.with_setup, limit.per)
