"""The section in which the reader picks a policy: where it acts, its path and account, and other budgets."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from soc_pipeline.account.items import EMISSION_ITEMS
from soc_pipeline.account.wording import DOUBTS, largest_doubt
from soc_pipeline.core.text import capitalised
from soc_pipeline.outputs.report import alternatives, charts
from soc_pipeline.outputs.report.alternatives import NET_WITH_INTERVAL, OUTCOMES
from soc_pipeline.outputs.report.blocks import Block, Choice, Field, Figure, Fold, Listing, Picker, label
from soc_pipeline.outputs.report.charts import Chart
from soc_pipeline.outputs.report.maps import change_map, practice_map
from soc_pipeline.outputs.report.results import Results
from soc_pipeline.outputs.report.wording import TONNES, amount, count, typeset
from soc_pipeline.policy import tables

CHOSEN = "Chosen practice"  # the title of its still
SMALLEST_SHARE = 0.01  # a bar that is shorter than this share of the whole could not be seen


def blocks(results: Results) -> Iterator[Block]:
    if results.policies.empty:
        return
    # A scenario keeps its colour from one policy to the next, and the commonest get the clearest.
    order = results.changes.groupby("scenario").area_ha.sum().sort_values(ascending=False).index.tolist()
    yield Picker("policy", "Policy", {name: name for name in results.policies.policy})
    for position, summary in results.policies.iterrows():
        own: list[Block] = []
        if summary.treated_units:
            built_in = results.study.is_built_in
            own.append(
                _practice_maps(results, summary) if built_in else _scenario_map(results, summary, order)
            )
            own.append(_gain_map(results, summary))
        if summary.treated_units and pd.notna(summary.net_t_co2e):
            own += [_account(summary), *_doubts(results, summary), *_path(results, summary)]
        own += [*_climates(results, summary), *alternatives.budgets(results, summary, f"budget-{position}")]
        own.append(Fold(list(alternatives.others(results, summary)), "Other plans and other assumptions"))
        yield Choice([*own, _by_region(results, summary)], "policy", summary.policy)


def _scenario_map(results: Results, summary: pd.Series, order: list[str]) -> Figure:
    if (atlas := results.overview.atlas) and atlas.simus:
        plan = results.where(tables.ASSIGNMENTS, policy=summary.policy).set_index("simu_id")
        plot = practice_map(plan.scenario.where(plan.treated), order, "simus")
        caption = "Each dot is a simulation unit (SimU), in the colour of the practice that it changes to."
    else:
        regions = results.where(tables.POLICY_REGIONS, policy=summary.policy).set_index("region")
        plot = practice_map(regions.main_scenario, order, "regions")
        caption = "Each region has the colour of its commonest change, however little of its land changes."
    key = "; ".join(results.described(name) for name in plot.labels if name in order)
    return Figure(f"What to do where: {summary.policy}", f"{caption} {key}.", plot, still=CHOSEN)


def _practice_maps(results: Results, summary: pd.Series) -> Figure:
    """Built-in practices combine in too many ways for one map, so each has its own."""
    area_ha = results.where(tables.POLICY_REGIONS, policy=summary.policy).set_index("region").area_ha
    adopted = results.adopted[results.adopted.policy == summary.policy]
    taken = (
        adopted.pivot(index="region", columns="practice", values="area_ha").reindex(area_ha.index).fillna(0)
    )
    largest_first = results.practices_of(summary.policy).index
    shares = {results.meaning(name): 100 * taken[name] / area_ha for name in largest_first}
    return Figure(
        f"What to do where: {summary.policy}",
        "The share of each region's cropland that newly takes up each practice. A field may take up several.",
        change_map(shares, "% of cropland"),
        still=CHOSEN,
    )


def _gain_map(results: Results, summary: pd.Series) -> Figure:
    everywhere = results[tables.POLICY_REGIONS].set_index("region")
    gain = everywhere.soc_gain_t_c / everywhere.area_ha
    return Figure(
        f"Soil carbon gained: {summary.policy}",
        f"The gain over the baseline after {count(summary.horizon_years, 'year')}, spread over all of a "
        "region's cropland. All policies share this scale.",
        change_map({"": gain[everywhere.policy == summary.policy]}, "t C/ha", like=[gain]),
    )


def _account(summary: pd.Series) -> Figure:
    deducted = {typeset(item.label): summary[item.column] for item in EMISSION_ITEMS}
    deducted["Discounts"] = summary.discount_t_co2e
    visible = SMALLEST_SHARE * max(abs(summary.soc_t_co2e), *map(abs, deducted.values()))
    items = {"Carbon gained in the soil": summary.soc_t_co2e}
    items |= {words: -tonnes for words, tonnes in deducted.items() if abs(tonnes) > visible}
    if small := sum(tonnes for tonnes in deducted.values() if abs(tonnes) <= visible):
        items["Smaller items"] = -small
    colours = [charts.BLUE if tonnes >= 0 else charts.ORANGE for tonnes in items.values()]
    items["Net benefit"] = summary.net_t_co2e
    bars = charts.unlisted(charts.bars(items, list(items.values()), summary.policy, [*colours, charts.BLACK]))
    return Figure(
        f"From soil carbon to the net benefit: {summary.policy}",
        "Bars to the right help the climate, and bars to the left harm it. The last is their sum.",
        Chart(
            [bars],
            f"{TONNES} over {count(summary.horizon_years, 'year')}",
            layout=charts.rows_layout(items),
        ),
    )


def _doubts(results: Results, summary: pd.Series) -> Iterator[Figure]:
    sources = results.where(tables.POLICY_UNCERTAINTY, policy=summary.policy)
    shown = sources[sources.variance_share >= SMALLEST_SHARE].sort_values("variance_share", ascending=False)
    if len(shown):
        names = [typeset(capitalised(words)) for words in shown.source.replace(DOUBTS)]
        bars = charts.unlisted(charts.bars(names, 100 * shown.variance_share, summary.policy))
        yield Figure(
            f"What the doubt is made of: {summary.policy}",
            typeset(largest_doubt(sources)),
            Chart([bars], "Share of the net benefit's variance (%)", layout=charts.rows_layout(names)),
        )


def _path(results: Results, summary: pd.Series) -> Iterator[Block]:
    path = results.where(tables.POLICY_PATHS, policy=summary.policy)
    year = path.calendar_year
    yield Figure(
        f"The path over time: {summary.policy}",
        "Totals so far. The dotted line is the net benefit that would be left at the end if the practices "
        "stopped in that year.",
        Chart(
            [
                *charts.band(year, path.net_q05_t_co2e, path.net_q95_t_co2e, "90 % interval"),
                charts.line(year, path.net_t_co2e, "Net benefit"),
                charts.line(year, path.soil_removal_t_co2e, "Soil removals", charts.GREEN, dash="dash"),
                charts.line(year, path.net_left_t_co2e, "Left if stopped then", charts.ORANGE, dash="dot"),
            ],
            "Year",
            f"Total so far ({TONNES})",
            charts.FROM_ZERO,
        ),
    )
    yield Listing(
        "By the end of the year",
        milestones(results, summary),
        (
            label("calendar_year", "Year"),
            replace(NET_WITH_INTERVAL, title="Net benefit so far"),
            Field("soil_removal_t_co2e_yr", "Soil removals that year", TONNES, amount),
            Field("outlay_eur", "Outlay so far", "EUR", amount),
        ),
        how_to_reach_milestones(summary),
        wide=False,
    )


def milestones(results: Results, summary: pd.Series) -> pd.DataFrame:
    """The rows of the policy's path for 2030, 2040 and 2050, and for its last year."""
    path = results.where(tables.POLICY_PATHS, policy=summary.policy)
    year = path.calendar_year
    return path[(year.isin(tables.MILESTONE_YEARS) | (year == year.max())) & (path.years > 0)]


def how_to_reach_milestones(summary: pd.Series) -> str:
    """Advice for a policy that is over before the first of them; nothing for any other."""
    last_year = summary.start_year + summary.horizon_years - 1
    if last_year >= tables.MILESTONE_YEARS[0]:
        return ""
    return (
        f"This policy ends in {last_year}. To follow it to 2030 and 2050, give it a start_year and "
        "horizon_years that reach them, such as 2028 and 23."
    )


def _climates(results: Results, summary: pd.Series) -> Iterator[Listing]:
    if len(climates := results.where(tables.POLICY_CLIMATES, policy=summary.policy)) > 1:
        fields = (label("climate", "Climate"), OUTCOMES["soc_gain_t_c"], OUTCOMES["net_t_co2e"])
        yield Listing("The same plan under each climate", climates, fields, wide=False)


def _by_region(results: Results, summary: pd.Series) -> Listing:
    return Listing(
        "By region",
        results.named(results.where(tables.POLICY_REGIONS, policy=summary.policy)),
        (
            label("name", "Region"),
            label("main_scenario", "Commonest change", results.name),
            *OUTCOMES.values(),
        ),
        f"Tonnes are totals over {count(summary.horizon_years, 'year')}. {alternatives.NO_COST_PER_TONNE}",
        folded=True,
    )
