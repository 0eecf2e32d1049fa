"""The section on the baseline: how the stock changes if nothing is done, under each climate."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from soc_pipeline.core.text import chance
from soc_pipeline.outlook.tables import (
    BASELINE_PERIODS,
    BASELINE_YEARS,
    RECORDED,
    RESAMPLED,
    SIMU_CHANGE,
    TOTAL_SOC,
)
from soc_pipeline.outputs.report import charts, paper
from soc_pipeline.outputs.report.blocks import Block, Field, Figure, Fold, Listing, Picker, Text, label
from soc_pipeline.outputs.report.charts import Chart
from soc_pipeline.outputs.report.maps import change_map, level_map
from soc_pipeline.outputs.report.overview import MAX_VIEWS
from soc_pipeline.outputs.report.results import Results
from soc_pipeline.outputs.report.wording import MINUS, RATE, SIGNS, exact, span

MAX_PANELS = 12
EVERY_CLIMATE = "all"
HISTORY, HISTORY_COLOUR = "shared past", "#5a635e"
SAME_T_C_HA = 1e-9  # stocks that differ by less differ only by rounding


def introduction(results: Results) -> Iterator[Text]:
    years = results[BASELINE_YEARS]
    if years.empty:
        return
    text = (
        f"Soil organic carbon in the top {exact(results.study.soc_depth_cm)} cm of cropland, if each "
        "field keeps its baseline practice."
    )
    if years.extrapolated.any():
        text += " A star marks what reaches past the runs."
    if len(resampled := years.year[years.climate == RESAMPLED]):
        text += f" From {resampled.min()} on, the weather is drawn from its last 20 years: today's climate."
    yield Text(text)
    for caveat in results.on_topic("baseline", kind="assumption"):
        yield Text(caveat, "warning")


def blocks(results: Results) -> Iterator[Block]:
    if results[BASELINE_YEARS].empty:
        return
    if results.study.is_built_in:
        yield Fold(list(_figures(results)), "The baseline under these assumptions")
    else:
        yield from _figures(results)
    yield Fold(list(paper.blocks(results)), "Figures 3 to 12 of the meta-model paper")


def _figures(results: Results) -> Iterator[Block]:
    years, periods = results[BASELINE_YEARS], results[BASELINE_PERIODS]
    places = years[years.level != "region"]
    largest = places[places.level == "country"].groupby("place").cropland_ha.max().nlargest(MAX_VIEWS)
    options = {_choice("overall", "all"): "All cropland"}
    options |= {_choice("country", code): code for code in sorted(largest.index)}
    places = places.assign(place=_choice(places.level, places.place))
    periods = periods.assign(country=_choice(periods.level, periods.place))
    yield Picker("country", "Country", options)
    yield from trends(places[places.place.isin(options)], "country")
    yield from by_period(periods[periods.country.isin(options)], "country")

    regional = _history_once(periods[periods.level == "region"])
    longer = regional[regional.kind != "decade"]
    short = regional[regional.kind.isin(["decade", "study"])]
    mapped = short if len(short) and len(_climates(years)) == 1 else longer
    yield Figure(
        "Mean yearly change",
        f"How fast each region's stock changes, period by period. {SIGNS}",
        change_map(_panels(mapped, "change_t_c_ha_yr"), RATE),
        still="Mean yearly change of the baseline",
    )
    yield Fold([_stock_map(years), *_spread_maps(mapped)], "Maps of the stock, and of how fields differ")
    named = results.named(_with_spans(longer), "place")
    yield Listing("All regions", named, (label("name", "Region"), *_fields(longer)), folded=True)


def _choice(level: Any, place: Any) -> Any:
    """The picker's key for a place, or for a column of them. A country may be called `all`."""
    return level + " " + place


def _climates(rows: pd.DataFrame) -> list[str]:
    """The climates that have names; or else the one that has none, as ""."""
    return sorted(set(rows.climate) - {RECORDED, RESAMPLED, EVERY_CLIMATE}) or [""]


def _history_once(periods: pd.DataFrame) -> pd.DataFrame:
    """The tables repeat the history under each climate. Here such rows stand once, under EVERY_CLIMATE."""
    if len(_climates(periods)) == 1:
        return periods
    keys = ["level", "place", "kind", "first_year", "last_year"]
    stocks = periods.groupby(keys).soc_t_c_ha
    shared = stocks.transform("max") - stocks.transform("min") < SAME_T_C_HA
    return periods.assign(climate=periods.climate.mask(shared, EVERY_CLIMATE)).drop_duplicates(
        [*keys, "climate"]
    )


def _stock_map(years: pd.DataFrame) -> Figure:
    years = years[years.level == "region"]
    shown = years[
        years.year.isin([years.year.min(), years.year[~years.extrapolated].max(), years.year.max()])
    ]
    periods = _history_once(shown.assign(first_year=shown.year, last_year=shown.year, kind="year"))
    return Figure(
        "Soil carbon stock",
        "The mean stock of each region's cropland at the end of the year. Darker regions hold more.",
        level_map(_panels(periods, "soc_t_c_ha"), "t C/ha"),
    )


def _spread_maps(periods: pd.DataFrame) -> Iterator[Figure]:
    past = periods if periods.extrapolated.all() else periods[~periods.extrapolated]
    difference = _panels(past, "median_minus_mean_t_c_ha_yr")
    yield Figure(
        "Median change less mean change",
        "In green regions the typical field does better than the mean suggests, since large losses pull "
        "the mean down; in brown ones it does worse.",
        change_map(difference, RATE, reach=0.02, zero="No difference"),
    )
    upper, lower = SIMU_CHANGE.format("q75"), SIMU_CHANGE.format("q25")
    for column, title, side in ((upper, "75th", "better"), (lower, "25th", "worse")):
        yield Figure(
            f"{title} percentile of yearly change",
            f"Over a region's fields and years, one in four does {side} than this. {SIGNS}",
            change_map(_panels(past, column), RATE, like=(past[upper], past[lower])),
        )


def _panels(periods: pd.DataFrame, column: str) -> dict[str, pd.Series]:
    """Where regions' records differ, periods multiply: the maps keep those that most regions have."""
    named = periods.climate.where(periods.climate.isin(_climates(periods)), "")
    keys = ["first_year", "last_year"]
    groups = periods.drop_duplicates(["place", *keys, "climate"]).groupby([*keys, named])
    panels = {}
    for first, last, climate in sorted(groups.size().nlargest(MAX_PANELS).index):
        rows = groups.get_group((first, last, climate)).set_index("place")
        star = "*" if rows.extrapolated.any() else ""
        panels[f"{span(first, last)}{star} {climate}".strip()] = rows[column]
    return panels


def _history_apart(years: pd.DataFrame) -> pd.DataFrame:
    """The years that all climates share stand once, as HISTORY. Each climate starts from the last of them."""
    stocks = years.groupby(["place", "year"]).soc_t_c_ha
    differ = stocks.transform("max") - stocks.transform("min") >= SAME_T_C_HA
    parting = years.year.where(differ).groupby(years.place).transform("min").fillna(years.year.max() + 1)
    history = years[years.year < parting].drop_duplicates(["place", "year"]).assign(climate=HISTORY)
    return pd.concat([history, years[years.year >= parting - 1]], ignore_index=True)


def trends(years: pd.DataFrame, picker: str) -> Iterator[Figure]:
    """The stock and its change, under each climate, in whichever place of `years` the reader picks."""
    climates = _climates(years)
    colours = dict(zip(climates, charts.colours(len(climates)), strict=True))
    if len(climates) > 1:
        years, colours = _history_apart(years), {HISTORY: HISTORY_COLOUR} | colours
    position = years.climate.map({name: at for at, name in enumerate(colours)}).fillna(0).astype(int)
    beyond = years.year[years.extrapolated]
    layout = charts.rule(beyond.min() - 0.5, "Beyond the runs") if len(beyond) else {}

    def chart(traces: list[charts.Trace], y_title: str) -> Chart:
        """A trace names a column of `years` and the position of its climate, as in `soc_t_c_ha 0`."""
        columns = sorted({trace["y"].split()[0] for trace in traces})
        views = charts.series_views(years.assign(series=position), "place", "year", columns)
        return Chart(traces, "Year", y_title, layout, (picker,), views)

    stocks: list[charts.Trace] = []
    changes: list[charts.Trace] = []
    for at, (climate, colour) in enumerate(colours.items()):
        lower, upper = (f"{TOTAL_SOC.format(level)} {at}" for level in ("q05", "q95"))
        band = charts.band("year", lower, upper, f"{climate} 90 % interval".strip(), colour)
        stocks += map(charts.unlisted, band)
        stocks.append(charts.line("year", f"soc_t_c_ha {at}", climate or "Mean", colour))
        changes.append(charts.line("year", f"change_t_c_ha_yr {at}", climate or "Mean", colour, width=1.5))
    caption = "The mean change of the stock in each year."
    if len(climates) == 1:
        caption = "Half of the cropland lies in the dark band, and nine tenths in the light one."
        for low, high, opacity in ((25, 75, 0.25), (5, 95, 0.13)):
            lower, upper = (f"{SIMU_CHANGE.format(f'q{level:02}')} 0" for level in (low, high))
            changes[:0] = charts.band("year", lower, upper, f"{low} to {high} %", opacity=opacity)
    yield Figure(
        "The baseline's stock, and how sure it is",
        "The line is the expected mean stock. Its band is a 90 % interval that takes the simulator as true.",
        chart(stocks, "Soil carbon (t C/ha)"),
    )
    yield Figure("The baseline's yearly change", caption, chart(changes, f"Change ({RATE})"))


def by_period(periods: pd.DataFrame, picker: str) -> Iterator[Listing]:
    """The figures of whichever place the reader picks. `periods` has a column named like the picker."""
    rows = _with_spans(_history_once(periods))
    is_decade = rows.kind == "decade"
    yield Listing("The baseline by period", rows[~is_decade], _fields(rows), picker=picker)
    yield Listing("The baseline by decade", rows[is_decade], _fields(rows), folded=True, picker=picker)


def _with_spans(periods: pd.DataFrame) -> pd.DataFrame:
    spans = zip(periods.first_year, periods.last_year, periods.extrapolated, strict=True)
    return periods.assign(
        period=[span(first, last) + ("*" if beyond else "") for first, last, beyond in spans]
    )


def _fields(periods: pd.DataFrame) -> tuple[Field, ...]:
    interval = ("total_change_q05_t_c_ha_yr", "total_change_q95_t_c_ha_yr")
    target = f"Chance of +{exact(periods.target_pct_yr.max())} % a year"
    return (
        *(label("period", "Period"), label("climate", "Climate")),
        Field("change_t_c_ha_yr", "Change, and its 90 % interval", RATE, _rate, interval),
        Field("change_pct_yr", "Growth", "% a year", _rate),
        Field("soc_t_c_ha", "Stock at the end", "t C/ha"),
        Field("target_probability", target, show=chance),
    )


def _rate(value: float) -> str:
    return f"{value:z.3f}".replace("-", MINUS)
