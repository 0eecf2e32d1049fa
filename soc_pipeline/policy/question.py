"""A policy as an optimisation: which options each SimU may take, the limits, and the goal."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from soc_pipeline.account.balance import Balance
from soc_pipeline.account.draws import net_quantile
from soc_pipeline.account.factors import Factors
from soc_pipeline.allocation import Plan, pick
from soc_pipeline.contracts import responses as flow
from soc_pipeline.contracts.simus import with_users_ids
from soc_pipeline.core.errors import StepError, some
from soc_pipeline.core.places import at_place
from soc_pipeline.policy import option_tables as tables
from soc_pipeline.policy.menu import Mapper, Menu, progress, with_uptake
from soc_pipeline.policy.programme import Choices, Goal, Programme, constrain, listed_options
from soc_pipeline.policy.region_options import GAIN
from soc_pipeline.policy.settings import QUANTITIES, Policy, PolicySettings

N_RATE_SLACK = 0.01  # a run's mean N misses its nominal rate by this much if a rotation is cut short
TIE_GAP = 1e-4  # how closely the best of equally cheap plans is sought
# The solver sees these rules only as options that are not there, so it cannot name them.
NARROWING = ("allowed_scenarios", "max_n_kg_ha", "min_soc_t_c_ha", "min_soc_quantile", "cluster_by")
# The totals that a limit may name, and their columns per hectare.
TOTALS = {"grain_t_dm_yr": "grain_t_dm_ha_yr", "straw_t_dm_yr": "straw_t_dm_ha_yr", "n_kg_yr": "n_kg_ha_yr"}


@dataclass(frozen=True)
class Offer:
    """What the options are worth to a policy, per hectare as (units, options)."""

    menu: Menu  # at the policy's uptake
    full_adoption: Menu
    factors: Factors
    net_t_co2e: np.ndarray
    cost_eur_yr: np.ndarray
    # What the policy counts: the value that is reached with its confidence, or else the mean.
    counted_net_t_co2e: np.ndarray
    counted_gain_t_c: np.ndarray
    counted_stock_t_c: np.ndarray


@dataclass(frozen=True)
class Question:
    policy: Policy
    offer: Offer
    programme: Programme
    goal: Goal
    organic: np.ndarray  # (units,): their soil is organic, so they keep their baseline
    out_of_reach: np.ndarray  # (units,): no scenario brings them to the stock that the policy requires
    above_n_limit: np.ndarray  # (units,): they may keep a baseline that would not be allowed as a change

    @property
    def menu(self) -> Menu:
        return self.offer.menu

    def objective(self, value: float) -> float:
        """The goal's value as users read it: a cost is maximised as its negative."""
        return 0.0 - value if self.policy.objective == "cost" else value


def value_options(full: Menu, settings: PolicySettings, map_each: Mapper) -> Offer:
    """Apply the policy's uptake and confidence, and the study's account, to the menu at full adoption."""
    confidence, menu = settings.policy.confidence, with_uptake(full)
    factors = Factors(settings.accounting, settings.prices, menu.land)
    net, cost = np.empty((2, *menu.available.shape))
    counted_net, gain, stock = net, menu.per_ha(GAIN), menu.per_ha("soc_t_c_ha")
    if confidence is not None:
        sure, full_gain = full.quantiles(confidence, map_each), full.per_ha(GAIN)
        share = progress(gain, full_gain, menu.years / full.years)
        counted_net, model_error = np.empty(net.shape), share * sure.per_ha("model_error_t_c_ha")
        stock = sure.per_ha("soc_t_c_ha") + (gain - full_gain)
        gain = gain + share * (sure.per_ha(GAIN) - full_gain)

    def value(units: slice, piece: Menu) -> None:
        balance = Balance(piece.changes(), factors.on(menu.land.subset(units)))
        net[units], cost[units] = balance.net_t_co2e, balance.cost_eur_yr
        if confidence is not None:
            counted_net[units] = net_quantile(balance, piece.gain_parts(), 1 - confidence, model_error[units])

    list(map_each(value, *zip(*menu.pieces(), strict=True)))
    return Offer(menu, full, factors, net, cost, counted_net, gain, stock)


def pose(offer: Offer, policy: Policy) -> Question:
    menu, area_ha = offer.menu, offer.menu.area_ha[:, None]
    gain, net, cost = (
        area_ha * each for each in (offer.counted_gain_t_c, offer.counted_net_t_co2e, offer.cost_eur_yr)
    )
    named = {QUANTITIES[limit.quantity].total for limit in policy.limits}
    quantities = {name: menu.total(column) for name, column in TOTALS.items() if name in named}
    quantities |= {"soc_gain_t_c": gain, "net_t_co2e": net}
    if policy.objective in ("net_co2e", "money") or policy.target_t_co2e is not None:
        named.add("net_t_co2e")
    needed = {name: values for name, values in quantities.items() if name in {*named, "soc_gain_t_c"}}
    for name, values in ({"cost_eur_yr": cost} | needed).items():
        _refuse_unknown(menu, name, values)

    unchanged = np.arange(cost.shape[1]) == menu.baseline[:, None]
    options, room = ["", *menu.scenarios], menu.per_ha("treated_share")
    units = with_users_ids(menu.units)
    choices = Choices(options, units, menu.land, cost, quantities, menu.available, unchanged, room)
    programme = constrain(choices, policy)
    organic = (menu.units.reindex(columns=["oc_pct"]).oc_pct > policy.organic_soil_pct).to_numpy()
    fixed = organic | (menu.area_ha == 0)
    allowed, above_n_limit = _permitted(menu, policy, programme, fixed)
    allowed, out_of_reach = _reaching_stock(offer, policy, allowed, fixed)
    if policy.objective == "money":
        # A baseline is no profit maximum, so some changes would pay at any price, however much they emit.
        helpful = allowed & ((net > 0) | ~programme.choices.treated)
        allowed = np.where(helpful.any(axis=1, keepdims=True), helpful, allowed)
    # A unit to which no change is open has only option 0.
    allowed[:, 1:] &= (allowed & programme.choices.treated).any(axis=1, keepdims=True)
    programme = replace(programme, allowed=allowed)

    if policy.objective == "cost":
        goal = Goal(-programme.spending_eur_yr, setup_weight=1)
        for name, values in (("target_t_co2e", net), ("target_t_c", gain)):
            if (target := getattr(policy, name)) is not None:
                programme = programme.requiring(name, Goal(values), target)
    elif policy.carbon_price_eur_t_co2e is not None:
        goal = Goal(policy.carbon_price_eur_t_co2e * net / menu.years - cost, setup_weight=1)
    else:
        goal = Goal(gain if policy.objective == "soc" else net)
    return Question(policy, offer, programme, goal, organic, out_of_reach, above_n_limit)


def best_plan(question: Question) -> Plan:
    policy, programme = question.policy, question.programme
    try:
        plan = programme.maximise(question.goal)
    except StepError as error:
        rules = [name for name in NARROWING if getattr(policy, name) is not None]
        hint = f" The choice is also narrowed by {', '.join(rules)}." if rules else ""
        raise StepError(f"{error}{hint}{_without_confidence(question)}") from None
    if policy.objective == "cost" and policy.cost_basis == "outlay":
        choice = _best_of_equal_outlay(programme, plan.choice)
        return replace(plan, choice=choice, value=programme.value(question.goal, choice))
    return plan


def _without_confidence(question: Question) -> str:
    """A target may be out of reach only because the policy counts a low quantile of each SimU."""
    policy, menu = question.policy, question.menu
    if policy.confidence is None or policy.objective != "cost":
        return ""
    means = (
        ("target_t_co2e", menu.area_ha[:, None] * question.offer.net_t_co2e),
        ("target_t_c", menu.total(GAIN)),
    )
    for name, values in means:
        if getattr(policy, name) is not None:
            with suppress(StepError):  # the other limits may be at fault
                most = question.programme.without(name).maximise(Goal(values), TIE_GAP).value
                return (
                    f" That counts only what each SimU reaches with confidence = {policy.confidence:g}. "
                    f"Without `confidence`, the most that can be reached is {np.floor(most):,.0f}."
                )
    return ""


def _best_of_equal_outlay(programme: Programme, choice: np.ndarray) -> np.ndarray:
    """All savings cost the public the same, nothing, so let net CO2e choose between them."""
    free = (programme.choices.outlay_eur_yr == 0) & programme.set_up_already(choice) & programme.allowed
    allowed = free & pick(free, choice)[:, None]
    allowed[np.arange(len(choice)), choice] = True
    goal = Goal(programme.choices.quantities["net_t_co2e"])
    with suppress(StepError):  # net CO2e may be unknown, and the plan at hand is as cheap
        found = replace(programme, allowed=allowed).maximise(goal, TIE_GAP)
        if found.value > programme.value(goal, choice) and not programme.breaches(found.choice):
            return found.choice
    return choice


def _by_unit(menu: Menu, setting: float | dict[str, float] | None) -> np.ndarray:
    """A setting that may differ by place; NaN where it has no value."""
    return np.array([at_place(setting, *place) for place in menu.land.places], float)[menu.land.place]


def _refuse_unknown(menu: Menu, name: str, values: np.ndarray) -> None:
    if not (unknown := ~np.isfinite(values)).any():
        return
    unit, option = np.argwhere(unknown)[0]
    first = menu.units.iloc[unit]
    remedies = {
        flow.GRAIN: "yield_t_dm_ha (or set the price and leakage of grain to 0)",
        flow.STRAW_REMOVED: "residue_removed_t_dm_ha (or set the price and leakage of straw to 0)",
        flow.STRAW_RETAINED: "residue_retention_pct beside removed straw (or set straw_n_kg_t_dm to 0)",
    }
    lacking = [
        remedy
        for each, remedy in remedies.items()
        if np.isnan(menu.per_ha(tables.AMOUNTS[each].name)[unit, [0, option]]).any()
    ]
    raise StepError(
        f"{name} is unknown (NaN) for {unknown.any(axis=1).sum():,} SimUs, first for SimU {first.simu_id} in "
        f"{first.region} under {menu.names(np.full(len(values), option))[unit]}. "
        + (f"The hypercube needs {' and '.join(lacking)}." if lacking else "Exclude that region.")
    )


def _permitted(
    menu: Menu, policy: Policy, programme: Programme, fixed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The allowed options, and the units that may keep a baseline above the limit on N."""
    too_much = menu.per_ha("n_rate_kg_ha") > (1 + N_RATE_SLACK) * _by_unit(menu, policy.max_n_kg_ha)[:, None]
    unsure = menu.per_ha("outside_simulated") & (not policy.allow_extrapolation)
    allowed = programme.allowed & ~(programme.choices.treated & (too_much | unsure | fixed[:, None]))
    if not policy.mandatory:
        return allowed, too_much[:, 0] & ~fixed
    listed = listed_options(programme.choices, policy) & menu.available
    must_change = (too_much[:, 0] | ~pick(listed, menu.baseline)) & ~fixed
    allowed &= programme.choices.treated | ~must_change[:, None]
    if (stuck := ~allowed.any(axis=1)).any():
        lowest = np.where(listed, menu.per_ha("n_rate_kg_ha"), np.inf)[stuck, 1:].min(axis=1).max()
        raise StepError(
            f"max_n_kg_ha and allowed_scenarios leave {stuck.sum():,} SimUs no scenario "
            f"({some(menu.units.simu_id[stuck], 3)}), and the policy is mandatory. "
            + (
                f"The nearest max_n_kg_ha that works is {np.ceil(lowest):g}."
                if lowest < np.inf
                else "Allow one that was simulated there."
            )
        )
    return allowed, np.zeros_like(fixed)


def _reaching_stock(
    offer: Offer, policy: Policy, allowed: np.ndarray, fixed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The options that reach the required stock, and the units that have none."""
    if policy.min_soc_t_c_ha is None and policy.min_soc_quantile is None:
        return allowed, np.zeros_like(fixed)
    menu, stock = offer.menu, offer.counted_stock_t_c
    level, usual = _by_unit(menu, policy.min_soc_t_c_ha), menu.per_ha("soc_t_c_ha")[:, 0]
    regions = [units[~fixed[units]] for units in menu.units.groupby("region").indices.values()]
    regions = [units for units in regions if len(units)]
    if policy.min_soc_quantile is not None:
        for units in regions:
            level[units] = np.quantile(
                usual[units], policy.min_soc_quantile, weights=menu.area_ha[units], method="inverted_cdf"
            )
    best = np.where(allowed, stock, -np.inf).max(axis=1)
    short = (best < level) & ~fixed
    if short.any() and policy.out_of_reach == "fail":
        if policy.min_soc_quantile is None:
            setting, nearest = "min_soc_t_c_ha", np.floor(100 * best[short].min()) / 100
        else:
            shares = [
                np.average(usual[units] <= best[units].min(), weights=menu.area_ha[units])
                for units in regions
            ]
            setting, nearest = "min_soc_quantile", np.floor(1000 * min(shares)) / 1000
        advice = (
            f"The nearest value that they all reach is {nearest:g}. Lower it, or set" if nearest else "Set"
        )
        raise StepError(
            f"No allowed scenario brings {short.sum():,} SimUs to {setting} "
            f"({some(menu.units.simu_id[short], 3)}). "
            f'{advice} out_of_reach = "closest" or "exempt".'
        )
    level[short] = best[short] if policy.out_of_reach == "closest" else np.nan
    return allowed & (fixed[:, None] | ~(stock < level[:, None])), short
