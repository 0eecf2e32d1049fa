"""The section on field evidence: the simulator beside the literature and beside long-term experiments."""

from collections.abc import Iterator

import pandas as pd

from soc_pipeline.evidence.errors import near_year_20
from soc_pipeline.evidence.tables import EXPERIMENT_EFFECTS, LITERATURE_CHECK
from soc_pipeline.outputs.report import charts
from soc_pipeline.outputs.report.blocks import Block, Field, Figure, Listing, Picker, Text, label
from soc_pipeline.outputs.report.charts import Chart
from soc_pipeline.outputs.report.results import Results
from soc_pipeline.outputs.report.wording import RATE, count, number

Z_90 = 1.645  # standard errors on each side of a 90 % interval
PAIR_KEY = ["site", "treatment", "control"]
SMALL_DOSE = 0.05  # t C/ha a year of added carbon, below which a label need not name it


def blocks(results: Results) -> Iterator[Block]:
    if len(check := results[LITERATURE_CHECK]):
        yield from _literature(check, results.overview.simulator)
    if len(effects := results[EXPERIMENT_EFFECTS]):
        yield Text(" ".join([summary(results), *results.on_topic("simulator_error")]))
        yield from _experiments(effects)


def summary(results: Results) -> str:
    """How far the built-in models miss the study's own experiments; nothing if it has none."""
    if (effects := results[EXPERIMENT_EFFECTS]).empty:
        return ""
    pairs = _near_year_20(effects)
    error = ((pairs.predicted_t_c_ha - pairs.measured_t_c_ha) ** 2).mean() ** 0.5
    return (
        f"Over {count(len(pairs), 'comparison')} at {count(effects.location.nunique(), 'location')}, the "
        f"built-in soil models miss the measured effect near year 20 by typically {error:.1f} t C/ha, where "
        f"the mean effect is {pairs.measured_t_c_ha.mean():.1f}."
    )


def _literature(check: pd.DataFrame, simulator: str) -> Iterator[Block]:
    doses = [f" (input +{number(dose, 2)})" if dose > SMALL_DOSE else "" for dose in check.added_c_t_c_ha_yr]
    practices, modelled = charts.short_lines(check.practice + doses), check.modelled_t_c_ha_yr
    low, high = check.published_low_t_c_ha_yr, check.published_high_t_c_ha_yr
    middle = (low + high) / 2
    published = charts.points(middle, practices, "Published range", charts.GREY, symbol="line-ns")
    published["error_x"] = charts.whiskers(middle, low, high, charts.GREY) | {"thickness": 16}
    published["marker"] |= {"line": {"color": charts.GREY, "width": 10}}
    ours = charts.points(modelled, practices, "This study", size=10)
    ours["error_x"] = charts.whiskers(
        modelled, check.modelled_q05_t_c_ha_yr, check.modelled_q95_t_c_ha_yr, charts.BLUE
    )
    yield Figure(
        "Each practice beside the literature",
        f"Dots are the mean yearly gain in {simulator} over the first {count(check.years.max(), 'year')}, "
        "and nine tenths of the land lie along their lines. Grey bars span published means, which "
        "differ in method, dose, depth and length. Inputs are the carbon added, in t C/ha a year.",
        Chart([published, ours], f"Gain ({RATE})", layout=charts.rows_layout(check.practice + doses)),
        wide=True,
    )
    yield Listing(
        "The published ranges and their sources",
        check,
        (
            *(label("practice", "Practice"), label("comparison", "Scenarios compared")),
            Field("modelled_t_c_ha_yr", "This study", RATE),
            Field("published_low_t_c_ha_yr", "Published, from", RATE),
            Field("published_high_t_c_ha_yr", "to", RATE),
            label("source", "Source"),
        ),
        folded=True,
    )


def _near_year_20(effects: pd.DataFrame) -> pd.DataFrame:
    values = ["measured_t_c_ha", "predicted_t_c_ha"]
    return near_year_20(effects).groupby([*PAIR_KEY, "kind"], as_index=False)[values].mean()


def _names(rows: pd.DataFrame) -> pd.Series:
    return rows.site + ": " + rows.treatment + " against " + rows.control


def _experiments(effects: pd.DataFrame) -> Iterator[Block]:
    names = sorted(_names(effects).unique())
    yield Picker("pair", "Experiment", dict(zip(names, names, strict=True)))

    rows = effects.assign(pair=_names(effects), noise=Z_90 * effects.measured_se_t_c_ha)
    predictions = ["predicted_t_c_ha", "predicted_q05_t_c_ha", "predicted_q95_t_c_ha"]
    starts = rows.assign(year=rows.year - rows.years_since_start).drop_duplicates("pair")[["pair", "year"]]
    rows = pd.concat([starts.assign(**dict.fromkeys(predictions, 0.0)), rows])
    views = charts.views(rows[["pair", "year", "measured_t_c_ha", "noise", *predictions]], "pair")
    samples = charts.points("year", "measured_t_c_ha", "Measured", charts.ORANGE)
    samples["error_y"] = {"array": "noise", "arrayminus": "noise", "color": charts.ORANGE, "width": 0}
    traces = [
        *charts.band("year", predictions[1], predictions[2], "90 % interval"),
        charts.line("year", predictions[0], "Predicted"),
        samples,
    ]
    yield Figure(
        "Measured and predicted effect",
        "The band is for the true effect, and was made without this location's measurements. The lines "
        "through the samples are 90 % intervals of their sampling noise.",
        Chart(traces, "Year", "Effect (t C/ha)", charts.FROM_ZERO, ("pair",), views),
    )

    pairs = _near_year_20(effects)
    both = pd.concat([pairs.measured_t_c_ha, pairs.predicted_t_c_ha])
    traces = [charts.diagonal([min(both.min(), 0), both.max()])]
    for (kind, own), colour in zip(pairs.groupby("kind"), charts.colours(pairs.kind.nunique()), strict=True):
        name = kind.replace("_", " ").capitalize()
        dots = charts.points(own.predicted_t_c_ha, own.measured_t_c_ha, name, colour)
        traces.append(dots | {"text": _names(own).tolist()})
    yield Figure(
        "All experiments near their 20th year",
        "Each point is a treatment against its control. Perfect models and measurements would put every "
        "point on the line.",
        Chart(traces, "Predicted effect (t C/ha)", "Measured effect (t C/ha)"),
    )
