"""The section on field trials: the policy paper's plots, and the held-out value of targeting."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from soc_pipeline.core.text import chance
from soc_pipeline.outputs.report import charts
from soc_pipeline.outputs.report.alternatives import GAIN_WITH_INTERVAL, NET_WITH_INTERVAL, OUTCOMES
from soc_pipeline.outputs.report.blocks import Block, Field, Figure, Fold, Heading, Listing, Text, label
from soc_pipeline.outputs.report.charts import Chart
from soc_pipeline.outputs.report.results import Results
from soc_pipeline.outputs.report.wording import (
    TONNES,
    count,
    exact,
    number,
    percent,
    typeset,
    variable_with_unit,
)
from soc_pipeline.trials import tables

MAX_EFFECT_CURVES = 3
_SYMBOLS = ("circle", "triangle-up", "square", "diamond", "x", "cross")


def blocks(results: Results) -> Iterator[Block]:
    for index, name in enumerate(results.study.trial_names):
        for _, summary in results.where(tables.TRIAL_SUMMARY, trial=name).iterrows():
            yield Heading(name, f"trial-{index}")
            yield Text(typeset(summary.verdict), "lead")
            for warning in results.on_topic(tables.trial_topic(name), kind="warning"):
                yield Text(warning, "warning")
            yield Text(_design(summary), "aside")
            yield from _curves(results, summary)
            yield from _listings(results, summary)
            yield Fold([*_value(results, summary), *_budget(results, summary)], "What targeting is worth")


def _design(summary: pd.Series) -> str:
    text = count(summary.plots, "plot")
    if summary.blocks:
        text += f" in {count(summary.blocks, 'pair' if summary.design == 'paired' else 'block')}"
    return (
        f"{text}, {'' if summary.randomised else 'not '}randomised. Results are for the top "
        f"{exact(summary.depth_cm)} cm in year {exact(summary.duration_years)}, against the arm "
        f"'{summary.control}'."
    )


def _covariate(name: str, summary: pd.Series) -> str:
    return f"Carbon before treatment ({summary.unit})" if name == "baseline" else variable_with_unit(name)


def _curves(results: Results, summary: pd.Series) -> Iterator[Figure]:
    curves = results.where(tables.TRIAL_CURVES, trial=summary.trial)
    plots = results.where(tables.TRIAL_PLOTS, trial=summary.trial)
    arms = sorted({*plots.arm, *curves.arm}, key=lambda arm: (arm == summary.control, arm))
    hues = dict(zip(arms, charts.colours(len(arms)), strict=True))
    covariates = sorted(curves.covariate.unique(), key=lambda name: (name != "baseline", name))
    y_title = f"Carbon after treatment ({summary.unit})"
    if not covariates:
        dots = charts.points(plots.arm, plots.outcome, opacity=0.6)
        chart = Chart([dots], "Arm", y_title, {"xaxis": {"type": "category"}})
        yield Figure(f"The arms: {summary.trial}", "Each point is a plot.", chart)
        return

    values = results.where(tables.TRIAL_COVARIATES, trial=summary.trial, covariate=covariates[0])
    plots = plots.merge(values[["plot", "number"]], on="plot")
    traces = []
    for position, (arm, hue) in enumerate(hues.items()):
        own, fit = plots[plots.arm == arm], curves[(curves.arm == arm) & (curves.covariate == covariates[0])]
        dots = charts.points(own.number, own.outcome, arm, hue, symbol=_SYMBOLS[position % len(_SYMBOLS)])
        traces += [
            dots | {"text": own["plot"].tolist()},
            charts.unlisted(charts.line(fit.value, fit.outcome, f"{arm}, fitted", hue)),
        ]
    yield Figure(
        f"The arms: {summary.trial}",
        "Each point is a plot, and each line the fit of its arm. The gap between lines is the effect.",
        Chart(traces, _covariate(covariates[0], summary), y_title),
    )
    for name in covariates[:MAX_EFFECT_CURVES]:
        traces = []
        for arm, fit in curves[(curves.covariate == name) & (curves.arm != summary.control)].groupby("arm"):
            traces += map(
                charts.unlisted, charts.band(fit.value, fit.low, fit.high, f"{arm}, 95 % interval", hues[arm])
            )
            traces.append(charts.line(fit.value, fit.effect, arm, hues[arm]))
        yield Figure(
            f"Where treatment works: {summary.trial}",
            "The effect against the control, with its 95 % interval. Where the band spans zero, the trial "
            "cannot tell a gain from a loss.",
            Chart(
                traces,
                _covariate(name, summary),
                f"Effect ({tables.in_words(summary.unit)})",
                charts.FROM_ZERO,
            ),
            still="Effect curve of a trial",
        )


def _value(results: Results, summary: pd.Series) -> Iterator[Figure]:
    values = results.where(tables.TRIAL_VALUES, trial=summary.trial)
    if values.empty:
        return
    shares = [f"{exact(100 * share)} %" for share in values.top_share]
    traces = []
    for gain, prefix, name, hue, symbol in (
        (values.gain, "", "Over treating nobody", charts.BLUE, "circle"),
        (values.over_blanket, "over_blanket_", "Over the best blanket policy", charts.ORANGE, "square"),
    ):
        whiskers = charts.whiskers(gain, values[f"{prefix}low"], values[f"{prefix}high"], hue)
        traces.append(charts.points(shares, gain, name, hue, size=9, symbol=symbol) | {"error_y": whiskers})
    yield Figure(
        f"Held-out value of targeting: {summary.trial}",
        "The mean gain over all the land, measured on plots that the rule was not learned from, with 95 % "
        "intervals. Targeting helps only if it clearly beats the best blanket policy, which below 100 % "
        "treats a random share of the land.",
        Chart(
            traces,
            "Largest share of the area that may be treated",
            f"Gain ({tables.in_words(summary.unit)})",
            {"xaxis": {"type": "category"}, "scattermode": "group", "scattergap": 0.6, **charts.FROM_ZERO},
        ),
    )


def _budget(results: Results, summary: pd.Series) -> Iterator[Figure]:
    curve = results.where(tables.TRIAL_BUDGET_CURVE, trial=summary.trial)
    if curve.empty:
        return
    stocks, unit = curve.soc_gain_t_c.notna().all(), curve.budget_unit.iloc[0]
    caption = (
        "The most that each budget is predicted to buy. It may be optimistic, since it picks the fields that "
        "look best: trust the held-out value."
    )
    if summary.recommendation != "target":
        caption += " This trial does not support targeting, so the curve may be noise."
    yield Figure(
        f"Predicted gain against budget: {summary.trial}",
        caption,
        Chart(
            [charts.line(curve.budget, curve.soc_gain_t_c if stocks else curve.predicted_gain)],
            f"{'Area treated' if unit in ('ha', '%') else 'Budget'} ({typeset(unit)})",
            "Predicted gain (t C)" if stocks else f"Predicted mean gain ({tables.in_words(summary.unit)})",
            charts.FROM_ZERO,
        ),
    )


def _p_value(value: float) -> str:
    return "under 0.001" if value < 0.001 else number(value)


def _listings(results: Results, summary: pd.Series) -> Iterator[Listing]:
    name, unit = summary.trial, tables.in_words(summary.unit)
    effect = Field("estimate", "Effect, and its 95 % interval", unit, interval=("low", "high"))
    p_value = Field("p_value", "p", show=_p_value)
    yield Listing(
        "Average effects",
        results.where(tables.TRIAL_EFFECTS, trial=name),
        (label("arm", "Arm"), label("method", "Method"), effect, p_value),
        "The difference is that between the arms' means. Adjusted allows for the covariates, and transported "
        "is for the fields that policies choose among, as far as they lie in the trial's range.",
        wide=False,
    )
    plans = results.where(tables.TRIAL_POLICIES, trial=name)
    if plans.soc_gain_t_c.notna().any():
        totals: tuple[Field, ...] = (GAIN_WITH_INTERVAL, NET_WITH_INTERVAL, OUTCOMES["cost_eur_yr"])
    else:  # the trial gives no real areas
        interval = ("net_q05_t_co2e_ha", "net_q95_t_co2e_ha")
        totals = (
            Field("net_t_co2e_ha", "Net benefit", f"{TONNES}/ha", interval=interval),
            Field("cost_eur_ha_yr", "Net cost", "EUR/ha a year"),
        )
    yield Listing(
        "Policies",
        plans.assign(backed=np.where(plans.supported, "yes", "no")),
        (
            *(label("policy", "Policy"), label("backed", "Backed by the trial")),
            Field("treated_share", "Area treated", show=percent),
            Field("predicted_gain", "Mean gain over all the land", unit, interval=("gain_low", "gain_high")),
            *totals,
        ),
        "Small figures are intervals: 95 % for the mean gain, and 90 % for the rest. They allow for having "
        "picked the fields that look best.",
    )
    slopes = results.where(tables.TRIAL_MODERATION, trial=name)
    yield Listing(
        "How the effect varies",
        slopes.assign(covariate=[_covariate(each, summary) for each in slopes.covariate]),
        (
            *(label("arm", "Arm"), label("covariate", "Covariate"), label("level", "Category")),
            replace(effect, title="Change in the effect, and its 95 % interval", unit=f"{unit} per unit"),
            p_value,
        ),
        folded=True,
    )
    yield Listing(
        "Suspect samples",
        results.where(tables.TRIAL_FLAGS, trial=name),
        (label("sample", "Sample"), label("reason", "Reason")),
        folded=True,
    )
    yield Listing(
        "Sizing a future trial",
        results.where(tables.TRIAL_SIZING, trial=name),
        (
            *(Field("plots", "Plots", show=count), Field("cores", "Cores per plot", show=count)),
            Field("power", "Chance of finding the effect", show=chance),
            Field("moderation_power", "Chance of finding how it varies", show=chance),
            Field("regret", "Gain that targeting forgoes", unit),
        ),
        folded=True,
    )
