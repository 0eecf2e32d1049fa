"""What else a policy could be: other budgets, other plans and other assumptions."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from soc_pipeline.outputs.report import charts
from soc_pipeline.outputs.report.blocks import Block, Field, Figure, Heading, Listing, Slider, label
from soc_pipeline.outputs.report.charts import Chart
from soc_pipeline.outputs.report.maps import change_map
from soc_pipeline.outputs.report.results import Results
from soc_pipeline.outputs.report.wording import TONNES, amount, change, count, exact, number, typeset
from soc_pipeline.policy import tables
from soc_pipeline.policy.settings import QUANTITIES

STEEP_SHARE = 0.03  # of the tonnes at each end of the cost curve, whose prices may run off its axis
UNSPENT_SHARE = 0.05  # of a budget: more than this needs explaining
NO_COST_PER_TONNE = "A plan that saves money, or that harms the climate, has no cost per tonne."

OUTCOMES = {
    each.column: each
    for each in (
        Field("treated_area_ha", "Area changed", "ha", amount),
        Field("soc_gain_t_c", "Soil carbon gained", "t C", amount),
        Field("net_t_co2e", "Net benefit", TONNES, amount),
        Field("outlay_eur_yr", "Outlay", "EUR a year", amount),
        Field("cost_eur_yr", "Net cost", "EUR a year", amount),
        Field("cost_eur_t_co2e", "Net cost per tonne", f"EUR/{TONNES}"),
        Field("grain_change_pct", "Harvests", "change, %", change),
        Field("straw_change_pct", "Straw removed", "change, %", change),
        Field("n_change_pct", "Synthetic N", "change, %", change),
    )
}
NET_WITH_INTERVAL = replace(OUTCOMES["net_t_co2e"], interval=("net_q05_t_co2e", "net_q95_t_co2e"))
GAIN_WITH_INTERVAL = replace(OUTCOMES["soc_gain_t_c"], interval=("soc_gain_q05_t_c", "soc_gain_q95_t_c"))
_PLANS = {
    "policy": "This policy",
    "cheapest": "Cheapest plan that is nearly as good",
    "blanket": "Best practice on all the land",
    "untargeted": "Best practice on a random share",
    "flat_payment": "Flat payment",
}
_LIMITS = {name: f"{each.words}, {each.unit.strip()}".rstrip(", ") for name, each in QUANTITIES.items()} | {
    "budget_eur_yr": "budget, EUR a year",
    "target_t_c": "target, t C",
    "target_t_co2e": "target, t CO2e",
}
_OBJECTIVES = {"net_co2e": "Net benefit", "soc": "Soil carbon gained", "money": "Net worth", "cost": "Cost"}


def budgets(results: Results, summary: pd.Series, slider: str) -> Iterator[Block]:
    """A slider over the plans that the lake holds for other budgets. It moves a table, a chart and a map."""
    rows = results.where(tables.POLICY_BUDGETS, policy=summary.policy)
    summed = ["treated_area_ha", "soc_gain_t_c", "net_t_co2e", "outlay_eur_yr", "cost_eur_yr"]
    plans = rows.groupby(["budget_eur_yr", "is_policy"], as_index=False)[summed].sum(min_count=1)
    if len(plans) < 2:
        return
    plans[slider] = plans.index.astype(str)
    stops = [
        f"{amount(plan.budget_eur_yr, 'EUR a year')}{' (this policy)' if plan.is_policy else ''}"
        for plan in plans.itertuples()
    ]
    yield Heading("Try another budget")
    yield Slider(slider, "Budget", stops, start=int(plans.is_policy.argmax()))
    unspent = (plans.outlay_eur_yr < (1 - UNSPENT_SHARE) * plans.budget_eur_yr).any()
    note = "If money is left over, another limit binds or nothing more helps." if unspent else ""
    yield Listing("The best plan", plans, tuple(OUTCOMES[name] for name in summed), note, picker=slider)

    area_ha = results.where(tables.POLICY_REGIONS, policy=summary.policy).set_index("region").area_ha
    shares = (
        100 * own.set_index("region").treated_area_ha / area_ha for _, own in rows.groupby("budget_eur_yr")
    )
    plot = change_map(dict(zip(plans[slider], shares, strict=True)), "% of cropland")
    panels = [replace(panel, title="", choice=panel.title) for panel in plot.panels]
    yield Figure(
        "Where practice changes",
        "The policy's other limits hold at every budget, and the scale stays the same.",
        replace(plot, panels=panels, pickers=(slider,)),
    )
    outcome = OUTCOMES["soc_gain_t_c" if summary.objective == "soc" else "net_t_co2e"]
    traces = [
        charts.line(plans.outlay_eur_yr, plans[outcome.column], "Best plans") | {"mode": "lines+markers"},
        charts.points(
            "outlay_eur_yr", outcome.column, "This budget", charts.ORANGE, size=13, symbol="diamond"
        ),
    ]
    views = charts.views(plans[[slider, "outlay_eur_yr", outcome.column]], slider)
    yield Figure(
        "What the outlay buys",
        "Where the line flattens, more money buys little. These are central estimates, with about the same "
        "doubt as the policy's own.",
        Chart(
            traces,
            "Outlay (EUR a year)",
            f"{outcome.title} ({outcome.unit})",
            charts.FROM_ZERO,
            (slider,),
            views,
        ),
    )


def others(results: Results, summary: pd.Series) -> Iterator[Block]:
    yield from _abatement(results, summary)
    yield from _trade_off(results, summary)
    yield _comparisons(results, summary)
    yield _limits(results, summary)
    yield _sensitivity(results, summary)


def _abatement(results: Results, summary: pd.Series) -> Iterator[Figure]:
    curve = results.where(tables.ABATEMENT_CURVE, policy=summary.policy)
    if curve.empty:
        return
    tonnes, cost = curve.net_t_co2e.to_numpy(), curve.marginal_cost_eur_t_co2e.to_numpy()
    steps = charts.line(np.r_[0, tonnes], np.r_[cost[0], cost], "Cost curve", shape="vh")
    caption = (
        "What each further tonne costs, cheapest first; below zero it saves money. The curve covers the "
        "practices that the policy allows, and ignores its budget, other limits on totals and set-up costs."
    )
    anchor = "right" if summary.net_t_co2e > tonnes[-1] / 2 else "left"
    layout = charts.rule(summary.net_t_co2e, "This policy", anchor) if summary.net_t_co2e > 0 else {}
    # A few very cheap or very dear tonnes would flatten the rest.
    inner = cost[np.searchsorted(tonnes, np.array([STEEP_SHARE, 1 - STEEP_SHARE]) * tonnes[-1])]
    reach = 1.2 * abs(inner).max()
    if 0 < 2 * reach < abs(cost).max():
        ends = 1.1 * np.array([min(0, cost.min()), max(0, cost.max())])
        layout["yaxis"] = {"range": ends.clip(-reach, reach).tolist()}
        caption += f" It leaves the axis, and runs from {amount(cost.min())} to {amount(cost.max(), 'EUR')}."
    yield Figure(
        f"Abatement cost curve: {summary.policy}",
        caption,
        Chart(
            [charts.unlisted(steps) | {"fill": "tozeroy", "fillcolor": f"{charts.BLUE}22"}],
            f"Net benefit over {count(summary.horizon_years, 'year')} ({TONNES})",
            f"Cost of a further tonne (EUR/{TONNES})",
            layout,
        ),
        still="Abatement cost curve",
    )


def _trade_off(results: Results, summary: pd.Series) -> Iterator[Figure]:
    plans = results.where(tables.POLICY_TRADE_OFFS, policy=summary.policy)
    if len(plans) < 2:
        return
    outcome = OUTCOMES[plans.outcome.iloc[0]]
    x, y = plans[outcome.column], plans.objective_value
    yield Figure(
        f"The trade-off: {summary.policy}",
        "Each point is a best plan within the policy's limits. Moving away from the policy itself gives more "
        "weight to the outcome on the horizontal axis; the steeper the line, the more that sacrifices.",
        Chart(
            [
                charts.line(x, y) | {"hoverinfo": "skip"},
                charts.points(x[1:], y[1:], "Other plans"),
                charts.points(x[:1], y[:1], "This policy", charts.ORANGE, size=13, symbol="diamond"),
            ],
            f"{outcome.title} ({outcome.unit})",
            f"{_OBJECTIVES[summary.objective]} ({typeset(summary.objective_unit)})",
        ),
    )


def _comparisons(results: Results, summary: pd.Series) -> Listing:
    plans = results.where(tables.POLICY_COMPARISONS, policy=summary.policy).set_index("plan")
    plans = plans.loc[[plan for plan in _PLANS if plan in plans.index]]
    practice = label("scenario", "Practice", results.name)
    return Listing(
        "Beside other plans",
        plans.assign(name=plans.index.map(_PLANS), meets=np.where(plans.within_limits, "yes", "no")),
        (label("name", "Plan"), practice, label("meets", "Within limits"), *OUTCOMES.values()),
        f"A best practice that is not named is to change nothing. {NO_COST_PER_TONNE}",
    )


def _limits(results: Results, summary: pd.Series) -> Listing:
    limits = results.where(tables.POLICY_LIMITS, policy=summary.policy)
    quantities = (name.partition(" per ")[0] for name in limits.limit_name)
    return Listing(
        "Limits",
        limits.assign(
            words=[typeset(_LIMITS.get(name, name)) for name in quantities],
            side=limits.side.map({"at_most": "at most", "at_least": "at least"}),
        ),
        (
            *(label("words", "Quantity"), label("place", "Place"), label("side", "Must be")),
            Field("cap", "Limit", show=exact),
            Field("used", "The plan", show=lambda used: number(used, 7)),
            Field("shadow_price", "Worth of loosening it by one unit", typeset(summary.objective_unit)),
        ),
    )


def _sensitivity(results: Results, summary: pd.Series) -> Listing:
    rows = results.where(tables.POLICY_SENSITIVITY, policy=summary.policy)
    return Listing(
        "If an assumption were different",
        rows.assign(used=np.where(rows.is_study_value, "as in this study", "")),
        (
            label("assumption", "Assumption"),
            Field("value", "Value", show=exact, remark="used"),
            *(OUTCOMES[column] for column in ("net_t_co2e", "cost_eur_t_co2e", "soc_gain_t_c")),
        ),
        "The plan stays the same, and one assumption changes at a time. A delayed start keeps the end "
        "date; “Inputs” explains the other names.",
    )
