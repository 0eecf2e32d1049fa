"""Figures 3 to 12 of the meta-model paper, from its own regression of the yearly change, in its own units."""

from collections.abc import Iterator

import pandas as pd

from soc_pipeline.contracts.simus import SIMUS
from soc_pipeline.metamodel.tables import MODEL_SIMUS, PAPER_CHANGES, RESPONSE_CURVES
from soc_pipeline.outputs.report import charts
from soc_pipeline.outputs.report.blocks import Block, Figure, Picker, Text
from soc_pipeline.outputs.report.charts import Chart
from soc_pipeline.outputs.report.maps import change_map
from soc_pipeline.outputs.report.results import Results
from soc_pipeline.outputs.report.wording import RATE, SIGNS, number, span
from soc_pipeline.sources.geo.weighting import weighted_means

MEAN = PAPER_CHANGES["mean"]
QUARTILES = {level: PAPER_CHANGES[f"q{level}"] for level in (25, 50, 75)}
RUNS = "simulated_change_t_c_ha"
COLOURS = {25: charts.GREEN, 50: charts.BLUE, 75: charts.ORANGE}  # as in the paper
PANELS = 4
NOTABLE_MISFIT = 0.01  # t C/ha a year, about the margin of the baseline's own trend: a judgement
UNIT = "t C/ha"


def blocks(results: Results) -> Iterator[Block]:
    simus = results[MODEL_SIMUS]
    counts = simus.groupby(["region", "baseline"]).size().sort_values(ascending=False, kind="stable")
    commonest = counts.reset_index().drop_duplicates("region").set_index("region").baseline
    curves = results[RESPONSE_CURVES]
    curves = curves[curves.scenario == curves.region.map(commonest)]
    changes = curves.assign(**{RUNS: curves.groupby("region").epic_soc_t_c_ha.diff()}).dropna(subset=MEAN)
    if changes.empty:
        return
    yield Text(
        "The change of the stock from one year to the next under each region's commonest baseline, by the "
        "meta-model paper's least-squares and quantile regressions. No other result uses them."
    )
    yield from _misfit(changes.dropna(subset=RUNS))
    yield from _maps(changes)
    yield from _countries(changes, results[SIMUS].groupby("region").country.first())


def _misfit(changes: pd.DataFrame) -> Iterator[Text]:
    """Without this warning, the section would seem to tell two stories of the baseline."""
    if not (total_ha := changes.cropland_ha.sum()):
        return
    fitted, simulated = (changes[name] @ changes.cropland_ha / total_ha for name in (MEAN, RUNS))
    if abs(fitted - simulated) > NOTABLE_MISFIT:
        yield Text(
            "These regressions are one straight line through all scenarios, and miss the baseline: their "
            f"mean is {number(fitted, 2)} {RATE}, where the runs give {number(simulated, 2)}. For the "
            "baseline's trend, use the figures above.",
            "warning",
        )


def _maps(changes: pd.DataFrame) -> Iterator[Figure]:
    first, n_years = changes.year.min(), changes.year.nunique()
    period = (changes.year - first) * PANELS // n_years
    means = {
        span(rows.year.min(), rows.year.max()): rows.groupby("region")[[MEAN, *QUARTILES.values()]].mean()
        for _, rows in changes.groupby(period)
    }
    difference = {
        title: 100 * (rows[QUARTILES[50]] - rows[MEAN]) / rows[MEAN].abs() for title, rows in means.items()
    }

    def of(column: str) -> dict[str, pd.Series]:
        return {title: rows[column] for title, rows in means.items()}

    yield Figure("Figure 3: mean yearly change", SIGNS, change_map(of(MEAN), UNIT))
    yield Figure(
        "Figure 4: the 50th quantile against the mean",
        "Their difference, in percent of the mean's size. It is large wherever the mean is near zero.",
        change_map(difference, "%", zero="No difference"),
    )
    for figure, level in ((5, 75), (6, 25)):
        plot = change_map(of(QUARTILES[level]), UNIT)
        yield Figure(f"Figure {figure}: {level}th quantile of the yearly change", SIGNS, plot)


def _countries(changes: pd.DataFrame, country_of: pd.Series) -> Iterator[Block]:
    keys = [changes.region.map(country_of).rename("country"), changes.year]
    columns = {
        name: weighted_means(changes[name], changes.cropland_ha, keys)
        for name in (RUNS, MEAN, *QUARTILES.values())
    }
    views = charts.views(pd.DataFrame(columns).reset_index(), "country")
    traces = [
        charts.line("year", name, f"{level}th quantile", COLOURS[level]) for level, name in QUARTILES.items()
    ]
    traces.append(charts.line("year", MEAN, "Mean", charts.RED))
    traces.append(charts.line("year", RUNS, "Mean of the runs", charts.BLACK, dash="dot"))
    yield Picker("paper", "Country", {code: code for code in views})
    yield Figure(
        "Figures 7 to 12: quantiles of the yearly change",
        "Means over the country's regions, weighted by cropland.",
        Chart(traces, "Year", f"Change ({UNIT})", {}, ("paper",), views),
        wide=True,
    )
