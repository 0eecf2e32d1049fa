"""The first screen, which prints as a one-page brief: all policies, and how far to trust them."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from soc_pipeline.account.wording import largest_doubt
from soc_pipeline.core.errors import some
from soc_pipeline.core.text import chance
from soc_pipeline.evidence.tables import LITERATURE_CHECK
from soc_pipeline.lake.notes import NOTES
from soc_pipeline.outputs.report import cards, charts, evidence, policies
from soc_pipeline.outputs.report.alternatives import GAIN_WITH_INTERVAL, NET_WITH_INTERVAL, OUTCOMES
from soc_pipeline.outputs.report.blocks import Block, Facts, Field, Figure, Listing, label
from soc_pipeline.outputs.report.charts import Chart
from soc_pipeline.outputs.report.maps import PANELS_IN_HALF_A_PAGE, change_map
from soc_pipeline.outputs.report.results import Results
from soc_pipeline.outputs.report.wording import TONNES, amount, change, count, percent, span, typeset
from soc_pipeline.policy.option_tables import MEAN_CLIMATE
from soc_pipeline.policy.tables import POLICY_CLIMATES, POLICY_REGIONS, POLICY_UNCERTAINTY
from soc_pipeline.trials.tables import TRIAL_SUMMARY, trial_topic

MAP_HEIGHT_PX = 300


def blocks(results: Results) -> Iterator[Block]:
    if len(summaries := results.policies):
        yield _table(results, summaries)
        yield _chart(summaries)
        yield _maps(results, summaries)
    if facts := [(name, text) for name, text in _facts(results) if text]:
        yield Facts(facts)


def _table(results: Results, summaries: pd.DataFrame) -> Listing:
    baselines = results.overview.baselines
    named = results.described(baselines[0]) if len(baselines) == 1 else some(baselines)
    baseline = (
        "today's practice, as assumed" if results.study.is_built_in else f"each field's baseline, {named}"
    )
    years = zip(summaries.start_year, summaries.horizon_years, strict=True)
    climates = summaries.climate.replace(MEAN_CLIMATE, "the mean of the climates")
    return Listing(
        "The policies side by side",
        summaries.assign(
            years=[span(first, first + horizon - 1) for first, horizon in years],
            commonest=[_commonest_change(results, name) for name in summaries.policy],
            chance=summaries.net_positive_probability.where(summaries.treated_units > 0),
            share=summaries.treated_area_ha / summaries.area_ha,
            harvests=[
                f"harvests {change(pct)}" if pd.notna(pct) else "" for pct in summaries.grain_change_pct
            ],
            uptake=[f"{years}-year phase-in" if years > 1 else "" for years in summaries.uptake_years],
            when=["at full uptake" if years > 1 else "" for years in summaries.uptake_years],
            other=summaries.farm_emissions_t_co2e + summaries.elsewhere_emissions_t_co2e,
        ),
        (
            Field("policy", "Policy", "and its commonest change", str, is_text=True, remark="commonest"),
            NET_WITH_INTERVAL,
            Field("chance", "Chance of a benefit", show=chance),
            replace(OUTCOMES["outlay_eur_yr"], remark="when"),
            Field("bought_eur_t_co2e", "Per tonne bought", f"EUR/{TONNES}", amount),
            Field("soil_removal_t_co2e", "Soil removals", TONNES, amount),
            Field("other", "Other emissions", TONNES, amount),
            GAIN_WITH_INTERVAL,
            Field("share", "Cropland changed", show=percent, remark="harvests"),
            replace(label("years", "Years"), remark="uptake"),
        ),
        "Tonnes are totals over the years, and the ranges are 90 % intervals. Soil removals leave out "
        "carbon that only moves between fields. The net benefit is soil removals less other emissions, on "
        "farms and elsewhere. Outlay compensates the farms that lose money, so the tonnes bought leave out "
        "changes that pay for themselves. All is simulated by "
        f"{results.overview.simulator}, and measured against {baseline}, under {some(climates.unique())}.",
    )


def _commonest_change(results: Results, policy: str) -> str:
    practices = results.practices_of(policy)
    return results.meaning(practices.index[0]) if len(practices) else ""


def _chart(summaries: pd.DataFrame) -> Figure:
    net = summaries.net_t_co2e
    dots = charts.points(net, charts.short_lines(summaries.policy), "Net benefit", size=10)
    dots["error_x"] = charts.whiskers(net, summaries.net_q05_t_co2e, summaries.net_q95_t_co2e, charts.BLUE)
    layout = charts.rows_layout(summaries.policy) | {"xaxis": {"rangemode": "tozero"}}
    return Figure(
        "Net benefit to the climate",
        "Lines are 90 % intervals. Left of zero, a policy harms the climate.",
        Chart([charts.unlisted(dots)], f"{TONNES} over all its years", layout=layout),
        wide=len(summaries) > PANELS_IN_HALF_A_PAGE,  # the maps then leave no room beside them
    )


def _maps(results: Results, summaries: pd.DataFrame) -> Figure:
    regions = results[POLICY_REGIONS].set_index("region")
    share = 100 * regions.treated_area_ha / regions.area_ha
    plot = change_map({name: share[regions.policy == name] for name in summaries.policy}, "% of cropland")
    return Figure(
        "Where practice changes",
        "All maps share one scale. Point at a region to read it, and click to pick it.",
        replace(plot, height_px=MAP_HEIGHT_PX),
    )


def _facts(results: Results) -> Iterator[tuple[str, str]]:
    """Those on a single policy are about the first."""
    for _, first in results.policies[:1].iterrows():
        subject = "this" if len(results.policies) == 1 else f"“{first.policy}”"
        doubt = largest_doubt(results.where(POLICY_UNCERTAINTY, policy=first.policy))
        yield f"How sure is {subject}?", typeset(doubt)
        yield f"What does {subject} give, and when?", _path(results, first)
        yield f"What does {subject} cost?", typeset(cards.cost(results, first))
    yield "Warnings", _first_of(results.notes("warning", step="policies"))
    contradictions = results.on_topic("simulator_error", kind="warning")
    yield "Against field evidence", _joined(_literature(results), evidence.summary(results), *contradictions)
    if not results.study.is_built_in:  # its policies do not rest on the meta-models
        warned = results.where(NOTES, step="coefficients", kind="warning").part.unique()
        care = f"Take care with {some(warned)}: see the warnings." if len(warned) else ""
        against = results.overview.simulator or "measurements"
        yield f"The meta-models against {against}", _joined(results.overview.held_out_record, care)
    yield "If nothing changes", " ".join(results.on_topic("baseline", kind="result"))
    for name in results.study.trial_names:
        for verdict in results.where(TRIAL_SUMMARY, trial=name).verdict:
            n_warnings = len(results.on_topic(trial_topic(name), kind="warning"))
            remark = f" See its {count(n_warnings, 'warning')} under “Field trials”." if n_warnings else ""
            yield f"Field trial: {name}", typeset(verdict) + remark
    # What a fit leaves out changes no total, unless its region has no model.
    left_out = _first_of(results.notes("left_out", but_step="coefficients"))
    yield "Left out", _joined(results.overview.without_model, left_out)


def _path(results: Results, summary: pd.Series) -> str:
    """The net benefit at each milestone and at the end, and how much the climate matters to it."""
    if not summary.treated_units or pd.isna(summary.net_t_co2e):
        return ""
    if advice := policies.how_to_reach_milestones(summary):
        return advice
    totals = [
        f"{amount(row.net_t_co2e, TONNES)} by {row.calendar_year} "
        f"({amount(row.net_q05_t_co2e)} to {amount(row.net_q95_t_co2e)})"
        for row in policies.milestones(results, summary).itertuples()
    ]
    text = f"The net benefit adds up to {'; '.join(totals)}."
    if len(net := results.where(POLICY_CLIMATES, policy=summary.policy).net_t_co2e) > 1:
        low, high = amount(net.min()), amount(net.max(), "t")
        text += f" The climate moves that last estimate between {low} and {high}."
    return text


def _literature(results: Results) -> str:
    by_position = results[LITERATURE_CHECK].groupby("position").practice.agg(", ".join)
    phrases = [
        f"{position} the published range for {practices}" for position, practices in by_position.items()
    ]
    return f"The simulated yearly gain is {'; '.join(phrases)}." if phrases else ""


def _first_of(notes: list[str]) -> str:
    return _joined(*notes[:1], "The notes at the end list more." if len(notes) > 1 else "")


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
