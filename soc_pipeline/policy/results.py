"""Solve one policy, and make its tables and notes."""

import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd

from soc_pipeline.account.balance import Balance, per_tonne, zero_items
from soc_pipeline.account.items import GRAIN_LEAKAGE, STRAW_LEAKAGE
from soc_pipeline.account.n2o import DIRECT
from soc_pipeline.account.totals import Totals, plan_totals
from soc_pipeline.account.wording import largest_doubt
from soc_pipeline.allocation import Plan, pick
from soc_pipeline.contracts.hypercube import is_built_in, simulator_of
from soc_pipeline.contracts.responses import TODAYS_CLIMATE
from soc_pipeline.core.errors import StepError, some
from soc_pipeline.core.notes import Notes
from soc_pipeline.core.schema import Table
from soc_pipeline.policy import budgets, comparisons, paths, scores, tables, wording
from soc_pipeline.policy.faults import rule_problems
from soc_pipeline.policy.menu import Mapper, OptionReader, load_menu
from soc_pipeline.policy.question import Question, best_plan, pose, value_options
from soc_pipeline.policy.region_options import GAIN
from soc_pipeline.policy.settings import OBJECTIVE_UNITS, PolicySettings

T = TypeVar("T")
CLAIM_TOLERANCE = 0.1  # the claimed gain may miss the simulator's own by this share without a warning
NOTABLE_GAP = 1e-3  # a plan that may be further than this from the best gets a warning


@dataclass(frozen=True)
class PolicyResult:
    tables: dict[Table, pd.DataFrame]
    summary: pd.Series  # its row of `policy_summary`
    notes: Notes
    overclaim: str  # how the plan's gain disagrees with the simulator's own runs; empty if it does not


def solve_policy(
    read: OptionReader,
    simus: pd.DataFrame,
    scenarios: pd.DataFrame,
    user_costs: pd.DataFrame | None,
    settings: PolicySettings,
    threads: int = 1,
) -> PolicyResult:
    """The best plan with its account and comparisons. Raises `StepError` if no plan meets the limits."""
    policy, notes = settings.policy, Notes()
    unsolved: dict[str, StepError] = {}

    def optional(name: str, solve: Callable[[Question, np.ndarray], T]) -> T | None:
        """A comparison that cannot be solved does not take the policy's own answer with it."""
        try:
            return solve(question, plan.choice)
        except StepError as error:
            unsolved[name] = error
            return None

    with ThreadPoolExecutor(threads) as pool:
        map_each: Mapper = pool.map if threads > 1 else map
        menu = load_menu(read, simus, policy.period, settings.practices_eur_ha_yr, user_costs, map_each)
        question = pose(value_options(menu, settings, map_each), policy)
        plan = best_plan(question)
        unpaid = budgets.unpaid_plan(question, plan.choice)
        # The account and the further plans need nothing of each other.
        tasks = (
            partial(_account, question, plan, unpaid, scenarios, settings.seed),
            partial(optional, "cheapest plan", comparisons.cheapest_within_margin),
            partial(optional, "trade-off curve", comparisons.trade_off),
        )
        under_way = map_each(operator.call, tasks)
        along_budgets = partial(budgets.along_budgets, unpaid=unpaid, map_each=map_each)
        by_budget = optional("range of budgets", along_budgets)
        (summary, breakdowns), cheapest, trade_off = under_way
    for name in sorted(unsolved):
        notes.add("warning", f"There is no {name}. {unsolved[name]}")
    assignments = _assignments(question, plan.choice, cheapest)
    regions = breakdowns[tables.POLICY_REGIONS].assign(main_scenario=_main_scenarios(assignments))
    every_table = {
        **breakdowns,
        tables.POLICY_COMPARISONS: comparisons.compare(question, plan.choice, cheapest),
        tables.POLICY_TRADE_OFFS: trade_off,
        tables.POLICY_BUDGETS: by_budget,
        tables.POLICY_SUMMARY: pd.DataFrame([summary]),
        tables.ASSIGNMENTS: assignments,
        tables.POLICY_REGIONS: regions,
        tables.POLICY_RESCORING: regions,
    }
    notes.add("result", wording.headline(summary), topic=wording.HEADLINE)
    if summary.treated_units:
        doubt = largest_doubt(breakdowns[tables.POLICY_UNCERTAINTY])
        if grounds := f"{doubt} {wording.grounds(summary)}".strip():
            notes.add("result", grounds, topic=wording.GROUNDS)
    _note_exceptions(notes, question, plan, summary, simus)
    written = {
        table: rows.assign(policy=policy.name)[table.names]
        for table, rows in every_table.items()
        if rows is not None
    }
    return PolicyResult(written, summary, notes, _overclaim(summary))


def _account(
    question: Question, plan: Plan, unpaid: np.ndarray | None, scenarios: pd.DataFrame, seed: int
) -> tuple[pd.Series, dict[Table, pd.DataFrame]]:
    """The summary and the tables that need no further plan to be solved."""
    curve = comparisons.abatement_curve(question)  # before the draws, since both take much memory
    chosen = question.menu.only(plan.choice)
    balance = Balance(chosen.changes(), question.offer.factors)
    sums = scores.outcomes(question, plan.choice) | scores.rescoring(question, plan.choice)
    totals = plan_totals(balance, chosen.gain_parts(), chosen.area_ha, seed, sums["setup_eur_yr"])
    regions = scores.with_ratios(pd.DataFrame({**totals.by_region, **sums}), question, by_region=True)
    overall = scores.with_ratios(pd.DataFrame([scores.summed(sums)]), question)
    by_region_and_year = paths.region_paths(question, plan.choice, balance, regions)
    path = paths.overall_path(by_region_and_year, totals)
    summary = pd.Series(
        {
            **totals.overall,
            **overall.iloc[0],
            **_verdicts(question, plan, balance, totals),
            **_bought(question, unpaid, overall.iloc[0]),
            **_milestones(path),
            "simulator": simulator_of(scenarios),
            "climate": _climate_name(str(question.menu.period.climate), path, scenarios),
        }
    )
    climates = scores.under_each_climate(question, plan.choice, summary)
    climates["climate"] = [_climate_name(name, path, scenarios) for name in climates.climate]
    countries = [country for _, country in question.menu.land.places]
    found = {
        tables.POLICY_UNCERTAINTY: totals.uncertainty,
        tables.POLICY_CLIMATES: climates,
        tables.POLICY_PATHS: path,
        tables.POLICY_REGION_PATHS: by_region_and_year,
        tables.POLICY_SENSITIVITY: scores.sensitivity(question, balance, path),
        tables.POLICY_REGIONS: regions.assign(region=regions.index, country=countries),
        tables.POLICY_LIMITS: _limits(question, plan),
        tables.ABATEMENT_CURVE: curve,
    }
    return summary, found


def _verdicts(question: Question, plan: Plan, balance: Balance, totals: Totals) -> dict[str, object]:
    policy, menu, chance = question.policy, question.menu, np.nan
    if policy.target_t_c is not None:
        chance = (totals.draws.gain_t_c.sum(0) >= policy.target_t_c).mean()
    elif policy.target_t_co2e is not None:
        chance = (totals.draws.net_t_co2e.sum(0) >= policy.target_t_co2e).mean()
    return {
        "objective": policy.objective,
        "objective_unit": OBJECTIVE_UNITS[policy.objective],
        "horizon_years": policy.horizon_years,
        "start_year": min(region.start_year for region, _ in menu.regions),
        "uptake_years": policy.uptake_years,
        "confidence": policy.confidence or np.nan,
        "objective_value": question.objective(plan.value),
        "bound": question.objective(plan.bound),
        "target_probability": chance,
        "break_even_grain_t_co2e_t_dm": scores.break_even(balance, menu.area_ha, GRAIN_LEAKAGE),
        "break_even_straw_t_co2e_t_dm": scores.break_even(balance, menu.area_ha, STRAW_LEAKAGE),
        "zero_terms": ", ".join(zero_items(balance.factors.accounting)),
        "organic_units": question.organic.sum(),
    }


def _climate_name(climate: str, path: pd.DataFrame, scenarios: pd.DataFrame) -> str:
    """In a study without climates, the years that EPIC ran have the weather that was recorded in them."""
    if climate != TODAYS_CLIMATE or is_built_in(simulator_of(scenarios)):
        return climate
    recorded = path.calendar_year[1:] <= scenarios.last_year.max()
    return "the recorded weather" + f", then {climate}" * (not recorded.all()) if recorded.any() else climate


def _bought(question: Question, unpaid: np.ndarray | None, total: pd.Series) -> dict[str, float]:
    """The net benefit that needs no payment, and the rest with the outlay for each of its tonnes."""
    free = 0 if unpaid is None else (question.menu.area_ha * pick(question.offer.net_t_co2e, unpaid)).sum()
    # If the unpaid plan is a net source, paying must not get the credit for doing less harm.
    bought = total.net_t_co2e - max(free, 0) if total.outlay_eur_yr else 0
    outlay_eur = scores.whole_eur(question, total.outlay_eur_yr, total.setup_eur_yr)
    return {
        "unpaid_t_co2e": total.net_t_co2e - bought,
        "bought_t_co2e": bought,
        "bought_eur_t_co2e": float(per_tonne(outlay_eur, 1, bought)),
    }


def _milestones(path: pd.DataFrame) -> dict[str, float]:
    """The path's sums by each of MILESTONE_YEARS that lies within it, and its present values."""
    by_year = path.set_index("calendar_year").reindex(tables.MILESTONE_YEARS)
    found = {name: path[name].iloc[-1] for name in ("present_outlay_eur", "present_cost_eur")}
    return found | {column.name: by_year[name][year] for (name, year), column in tables.MILESTONES.items()}


def _assignments(question: Question, choice: np.ndarray, cheapest: np.ndarray | None) -> pd.DataFrame:
    menu, offer = question.menu, question.offer
    return menu.units[["simu_id", "region", "area_ha"]].assign(
        scenario=menu.names(choice),
        treated=pick(question.programme.choices.treated, choice),
        soc_gain_t_c_ha=menu.per_ha(GAIN, choice),
        net_t_co2e_ha=pick(offer.net_t_co2e, choice),
        cost_eur_ha_yr=pick(offer.cost_eur_yr, choice),
        cheapest_scenario=None if cheapest is None else menu.names(cheapest),
    )


def _main_scenarios(assignments: pd.DataFrame) -> pd.Series:
    """By region, the change that covers most cropland."""
    areas = assignments[assignments.treated].groupby(["region", "scenario"], as_index=False).area_ha.sum()
    return areas.sort_values("area_ha", kind="stable").groupby("region").scenario.last().astype(object)


def _limits(question: Question, plan: Plan) -> pd.DataFrame:
    programme = question.programme
    totals = [
        {"side": "at_least" if bound.at_least else "at_most", "used": used}
        for bound in programme.bounds
        for used in programme.used(bound, plan.choice)[~np.isnan(bound.caps)]
    ]
    rows = [
        {"position": position, "limit_name": limit.name, "place": limit.group, "cap": limit.cap}
        | {"shadow_price": limit.shadow_price, **total}
        for position, (limit, total) in enumerate(zip(plan.limits, totals, strict=True), 1)
    ]
    return pd.DataFrame(rows, columns=tables.POLICY_LIMITS.names)


def _note_exceptions(
    notes: Notes, question: Question, plan: Plan, summary: pd.Series, simus: pd.DataFrame
) -> None:
    units, policy = question.menu.units, question.policy
    if len(absent := simus[~simus.simu_id.isin(units.simu_id)]):
        notes.add(
            "left_out",
            f"The policy leaves out {len(absent):,} SimUs ({absent.cropland_ha.sum():,.0f} ha of cropland) "
            f"in {some(absent.region.fillna('no region').unique())}: their region is excluded, "
            "or has no simulated runs or no baseline.",
            absent.simu_id,
        )
        for problem in rule_problems(policy, units, question.menu.scenarios):
            notes.add("warning", f"Without the SimUs left out, {problem}")
    unknown_carbon = units.reindex(columns=["oc_pct"]).oc_pct.isna().to_numpy()
    short = "take the closest" if policy.out_of_reach == "closest" else "are exempt"
    for which, message in (
        (
            question.organic,
            f"have organic soil (over {policy.organic_soil_pct:g} % C) and keep their baseline",
        ),
        (unknown_carbon, "have no carbon concentration or bulk density, and are taken as mineral soil"),
        (
            np.isnan(question.menu.land.wetness) & (not question.offer.factors.is_stated(DIRECT)),
            "lack rain or evapotranspiration, and take IPCC's N2O factors for all climates together",
        ),
        (question.out_of_reach, f"cannot reach the required stock, and {short}"),
        (
            question.above_n_limit & ~pick(question.programme.choices.treated, plan.choice),
            "keep a baseline above max_n_kg_ha, as the policy is not mandatory",
        ),
    ):
        if which.any():
            notes.add("assumption", f"SimUs that {message}: {which.sum():,}.", units.simu_id[which])
    if summary.net_t_co2e < 0:
        notes.add("warning", "The plan emits more than it removes: its net CO2e is negative.")
    if plan.gap > NOTABLE_GAP:
        notes.add("warning", f"A plan up to {100 * plan.gap:.2g} % better may exist.")


def _overclaim(summary: pd.Series) -> str:
    claimed, simulated = summary.claimed_soc_gain_t_c, summary.epic_soc_gain_t_c
    if not abs(claimed - simulated) > CLAIM_TOLERANCE * abs(simulated):
        return ""
    return f"The plan claims {claimed:,.0f} t C where the runs of {summary.simulator} give {simulated:,.0f}."
