"""The section in which the reader picks a region and sees its own models."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from soc_pipeline.contracts.hypercube import SCENARIOS, run_climates
from soc_pipeline.lake.notes import NOTES
from soc_pipeline.metamodel import tables
from soc_pipeline.outlook.tables import BASELINE_PERIODS, BASELINE_YEARS
from soc_pipeline.outputs.report import baseline, charts, held_out, models
from soc_pipeline.outputs.report.alternatives import NET_WITH_INTERVAL, OUTCOMES
from soc_pipeline.outputs.report.blocks import Block, Choice, Figure, Fold, Listing, Picker, Text, label
from soc_pipeline.outputs.report.charts import Chart
from soc_pipeline.outputs.report.results import Results
from soc_pipeline.outputs.report.wording import RATE, RESPONSES, exact, variable_with_unit
from soc_pipeline.policy.tables import POLICY_REGIONS

PICKER = ("region",)
MAX_CURVE_POINTS = 200  # in one region, over all its scenarios; the curves are smooth
MAX_LEGEND = 20  # scenarios
FEWEST_RATES = 3  # of N, for a curve
NOT_PLOTTED = r"^intercept$|_\d\d$"  # terms; the weather's end in their month
MANAGEMENT = ("n_applied_kg_ha", "residue_retention_pct")
Z_95 = 1.96  # standard errors on each side of a 95 % interval


def introduction(results: Results) -> Iterator[Block]:
    overview = results.overview
    if not overview.offered:
        return
    if len(overview.offered) < len(overview.fitted):
        yield Text(f"These are the {len(overview.offered)} regions with the most cropland; the lake has all.")
    yield Picker("region", "Region", {code: overview.names.get(code, code) for code in overview.offered})
    yield _policies(results)
    yield from _warnings(results)


def blocks(results: Results) -> Iterator[Block]:
    if not results.overview.offered:
        return
    yield held_out.scores_of_picked_region(results.of_offered(tables.VALIDATION))
    drivers: list[Block] = []
    if len(curves := results.of_offered(tables.RESPONSE_CURVES)):
        yield _response_over_time(results, curves)
        drivers += _response_to_nitrogen(curves, results[SCENARIOS])
    if len(sample := results.of_offered(tables.VALIDATION_SAMPLE)):
        yield held_out.sample_of_picked_region(sample)
    yield Fold(list(_baseline(results)), "Its baseline")
    if len(importance := results.of_offered(tables.IMPORTANCE)):
        chart = models.importance_chart(importance, *PICKER)
        drivers.append(Figure("What explains its soil carbon", models.IMPORTANCE_CAPTION, chart))
    yield Fold([*drivers, *_coefficients(results)], "What drives its soil carbon")


def _policies(results: Results) -> Listing:
    outcomes = (OUTCOMES[name] for name in ("outlay_eur_yr", "soc_gain_t_c", "treated_area_ha"))
    commonest = label("main_scenario", "Commonest change", results.name)
    fields = (label("policy", "Policy"), NET_WITH_INTERVAL, *outcomes, commonest)
    in_the_studys_order = results.policies[["policy"]].merge(results.of_offered(POLICY_REGIONS))
    return Listing("What each policy does here", in_the_studys_order, fields, picker="region")


def _warnings(results: Results) -> Iterator[Choice]:
    notes = results[NOTES]
    regional = notes[~notes.step.isin(["policies", "trials"]) & (notes.kind != "result")]
    said: dict[str, list[Text]] = {code: [] for code in results.overview.offered}
    for note in regional[regional.part.isin(said)].drop_duplicates(["part", "message"]).itertuples():
        said[note.part].append(Text(note.message, "aside" if note.kind == "assumption" else "warning"))
    for code, own in said.items():
        yield Choice(own or [Text("This region has no warnings.", "aside")], "region", code)


def _baseline(results: Results) -> Iterator[Block]:
    years, periods = (results.where(table, level="region") for table in (BASELINE_YEARS, BASELINE_PERIODS))
    if len(years := years[years.place.isin(results.overview.offered)]):
        yield from baseline.trends(years, *PICKER)
        periods = periods[periods.place.isin(results.overview.offered)]
        yield from baseline.by_period(periods.assign(region=periods.place), *PICKER)


def _response(curves: pd.DataFrame) -> tuple[str, str]:
    """The column to draw, and the title of its axis. Effects need a baseline."""
    if curves.effect_t_c_ha.notna().any():
        return "effect_t_c_ha", "Stock less the baseline's (t C/ha)"
    return "soc_t_c_ha", "Soil carbon (t C/ha)"


def _retention(curves: pd.DataFrame) -> pd.Series:
    """Each scenario's residue left, in whole percent. Scenarios are sorted by it, and then by N."""
    means = curves.groupby("scenario")[["residue_retention_pct", "n_applied_kg_ha"]].mean().fillna(0)
    return means.sort_values(list(means.columns)).residue_retention_pct.round()


def _hues(retention: pd.Series) -> dict[float, str]:
    """The more residue is left, the darker."""
    return dict(zip(retention.unique(), charts.shades("viridis", retention.nunique(), 0.85, 0), strict=True))


def _response_over_time(results: Results, curves: pd.DataFrame) -> Figure:
    column, y_title = _response(curves)
    retention = _retention(curves)
    hues, ranks = _hues(retention), retention.groupby(retention).cumcount()
    positions = {name: position for position, name in enumerate(retention.index)}
    few = len(positions) <= len(charts.PALETTE)  # each can then have a colour of its own
    traces = []
    for scenario, position in positions.items():
        hue, dash = hues[retention[scenario]], charts.DASHES[ranks[scenario] % len(charts.DASHES)]
        if few:
            hue, dash = charts.PALETTE[position], "solid"
        name, group = results.name(scenario), {"legendgroup": str(position)}
        line = charts.line("year", f"{column} {position}", name, hue, dash=dash, width=1.5)
        dots = charts.points("year", f"epic_{column} {position}", f"{name}, as simulated", hue, size=4)
        traces.append(line | group | {"connectgaps": True, "showlegend": len(positions) <= MAX_LEGEND})
        traces.append(charts.unlisted(dots) | group)

    years = curves.groupby("region").year
    stride = np.ceil(years.transform("size") / MAX_CURVE_POINTS)
    shown = curves[
        ((years.transform("max") - curves.year) % stride == 0) | (curves.year == years.transform("min"))
    ]
    shown = shown.assign(series=shown.scenario.map(positions))
    views = charts.series_views(shown, "region", "year", [column, f"epic_{column}"])
    key = "" if few else " Darker ones leave more residue, and dashes tell them apart."
    land = "the cropland that has runs"
    if results.study.is_built_in:
        land = "all cropland, though a practice takes only the land that has room for it"
    elif len(run_climates(results[SCENARIOS])) > 1:
        land += ", under the climate with the most runs"
    return Figure(
        "Response to each practice over time",
        f"One line for each scenario.{key} Lines are the pools model and dots are the runs, as means over "
        f"{land}.",
        Chart(traces, "Year", y_title, {}, PICKER, views),
    )


def _response_to_nitrogen(curves: pd.DataFrame, scenarios: pd.DataFrame) -> Iterator[Figure]:
    """A line may join only scenarios that differ in nothing but N, so all have the commonest practice."""
    practice = scenarios.groupby("scenario").practice.first().fillna("")
    alike = curves[curves.scenario.isin(practice.index[practice.isin(practice.mode()[:1])])]
    last = alike[alike.year == alike.groupby("region").year.transform("max")].dropna(subset="n_applied_kg_ha")
    if not (last.n_applied_kg_ha.round().groupby(last.region).nunique() >= FEWEST_RATES).any():
        return
    column, y_title = _response(curves)
    retention = _retention(last)
    traces = [
        charts.line(f"n_applied_kg_ha {level}", f"{column} {level}", f"{exact(level)} % left", hue)
        | {"mode": "lines+markers", "text": f"scenario {level}"}
        for level, hue in _hues(retention).items()
    ]
    last = last.assign(series=last.scenario.map(retention)).sort_values("n_applied_kg_ha")
    last["point"] = last.groupby(["region", "series"]).cumcount()
    views = charts.series_views(last, "region", "point", ["n_applied_kg_ha", column, "scenario"])
    yield Figure(
        "Response to N in the last year of the runs",
        "The pools model at the end of the runs, with one colour for each share of residue left. "
        "Where a line flattens, more fertiliser adds little carbon.",
        Chart(traces, "Fertiliser N (kg/ha a year)", y_title, {}, PICKER, views),
    )


def _coefficients(results: Results) -> Iterator[Block]:
    columns = ["region", "model", "response", "statistic", "term", "estimate", "std_error"]
    additive = results.read(tables.COEFFICIENTS, columns, keep=pc.field("model") == "additive")
    rows = additive.to_pandas(use_threads=False)
    rows = rows[rows.region.isin(results.overview.offered) & ~rows.term.str.contains(NOT_PLOTTED)]
    # A slope that the data cannot identify is stored as 0.
    rows = rows[rows.estimate.ne(0).groupby([rows.region, rows.response, rows.term]).transform("any")]
    if rows.empty:
        return
    # The menu opens on a term that most regions have, and on management before soil.
    n_regions = rows.groupby("term").region.nunique()
    terms = sorted(n_regions.index, key=lambda term: (-n_regions[term], term not in MANAGEMENT, term))
    yield Picker("term", "Variable", {term: variable_with_unit(term) for term in terms})
    keys = ["response", "region", "term"]
    means = rows.loc[rows.statistic == "mean", [*keys, "estimate"]].rename(columns={"estimate": "mean"})
    rows = rows[rows.statistic != "mean"].merge(means, "left", keys)
    rows = rows.assign(
        level=rows.statistic.str[1:].astype(float),
        low=rows.estimate - Z_95 * rows.std_error,
        high=rows.estimate + Z_95 * rows.std_error,
    ).sort_values("level")
    traces = [
        *charts.band("level", "low", "high", "95 % interval"),
        charts.line("level", "estimate", "Quantile model") | {"mode": "lines+markers"},
        charts.line("level", "mean", "Mean model", charts.RED, dash="dash"),
    ]
    for response, own in rows.groupby("response"):
        views = charts.views(
            own[["region", "term", "level", "estimate", "low", "high", "mean"]], "region", "term"
        )
        unit = "t C/ha" if response == "soc" else RATE
        yield Figure(
            f"Coefficient across quantiles: {RESPONSES[response].lower()}",
            "The additive model's slope with the other variables held fixed. If the line tilts, the variable "
            "matters differently for low and high outcomes. A region whose data cannot identify the "
            "slope has no line.",
            Chart(traces, "Quantile (%)", f"{unit} per unit of the variable", {}, (*PICKER, "term"), views),
        )
