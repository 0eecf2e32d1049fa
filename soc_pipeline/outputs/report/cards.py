"""A card for each policy: its aim and limits, what it does where, and how it compares."""

from collections.abc import Iterator

import pandas as pd

from soc_pipeline.core.text import capitalised
from soc_pipeline.lake.notes import NOTES
from soc_pipeline.outputs.report.blocks import Card, Facts, Heading, Text
from soc_pipeline.outputs.report.results import Results
from soc_pipeline.outputs.report.wording import amount, count, exact, typeset
from soc_pipeline.policy import wording
from soc_pipeline.policy.settings import Policy
from soc_pipeline.policy.tables import POLICY_COMPARISONS, POLICY_PATHS, POLICY_REGIONS

MOST_NAMED = 3


def blocks(results: Results) -> Iterator[Card]:
    for _, summary in results.policies.iterrows():
        policy = results.policy(summary.policy)
        warnings = results.where(NOTES, step="policies", part=policy.name, kind="warning").message
        facts = [(name, typeset(text)) for name, text in _facts(results, policy, summary) if text]
        yield Card(
            [
                Heading(policy.name),
                Text(typeset(wording.aim(policy)), "aside"),
                Text(typeset(wording.headline(summary)), "lead"),
                *(Text(warning, "warning") for warning in warnings),
                Facts(facts),
            ]
        )


def _facts(results: Results, policy: Policy, summary: pd.Series) -> Iterator[tuple[str, str]]:
    limits = "; ".join(wording.limits(policy)) or "none"
    yield "Limits", f"{capitalised(limits)}."
    if summary.treated_units:
        comparisons = results.where(POLICY_COMPARISONS, policy=policy.name)
        comparisons = comparisons.assign(scenario=comparisons.scenario.map(results.name, na_action="ignore"))
        yield "What", _what(results, policy.name)
        yield "Where", _where(results, policy.name)
        yield "Cost", cost(results, summary)
        yield "Nearly as good, for less", wording.cheaper_plan(comparisons)
        yield "Against one rule for all", wording.against_one_rule(comparisons, summary)
        yield "What it rests on", wording.grounds(summary)


def cost(results: Results, summary: pd.Series) -> str:
    """The whole outlay, and the yearly cost once farms' savings are taken off, with its interval."""
    if not summary.treated_units or pd.isna(summary.cost_eur_yr):
        return ""
    text = ""
    if (outlay_eur := results.where(POLICY_PATHS, policy=summary.policy).outlay_eur.max()) > 0:
        text = f"The outlay totals {amount(outlay_eur, 'EUR')} in {count(summary.horizon_years, 'year')}"
        if rate := results.policy(summary.policy).discount_pct:
            text += f", or {amount(summary.present_outlay_eur)} discounted at {exact(rate)} % a year"
        text += ". "
    sign, noun = (-1, "saving") if summary.cost_eur_yr < 0 else (1, "cost")
    low, high = sorted([sign * summary.cost_q05_eur_yr, sign * summary.cost_q95_eur_yr])
    text += f"The net {noun} is {amount(sign * summary.cost_eur_yr, 'EUR a year')}"
    text += " at full uptake" if summary.uptake_years > 1 else ""
    text += f" (90 % interval {amount(low)} to {amount(high)})" if low < high else ""
    return f"{text}."


def _what(results: Results, policy: str) -> str:
    areas = results.practices_of(policy)
    # Built-in practices have short names, and may overlap on the land.
    most = len(areas) if results.study.is_built_in else MOST_NAMED
    steps = [f"{results.described(name)} on {amount(area, 'ha')}" for name, area in areas[:most].items()]
    if len(rest := areas[most:]):
        steps.append(f"{count(len(rest), 'other practice')} on {amount(rest.sum(), 'ha')}")
    text = "; ".join(steps)
    return f"{capitalised(text) if results.study.is_built_in else text}."


def _where(results: Results, policy: str) -> str:
    regions = results.named(results.where(POLICY_REGIONS, policy=policy))
    changed = regions[regions.treated_units > 0]
    most = changed.nlargest(MOST_NAMED, "treated_area_ha")
    largest = ", ".join(f"{row.name} ({amount(row.treated_area_ha, 'ha')})" for row in most.itertuples())
    how_many = "all" if len(changed) == len(regions) else f"{len(changed):,} of the"
    among = f"In {how_many} {len(regions):,} regions, above all"
    return f"{among if len(changed) > MOST_NAMED else 'In'} {largest}."
