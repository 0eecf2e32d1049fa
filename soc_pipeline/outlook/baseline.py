"""The baseline's stock and change: simulated in each region, then summed draw by draw.

The first simulated year is a start-up, in which a simulator's stock often jumps, for instance because no crop
was sown the autumn before. That is no trend, so change is counted from the end of that year.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from soc_pipeline.contracts.responses import BAND_LEVELS, CarbonPaths
from soc_pipeline.core import text
from soc_pipeline.core.notes import Notes
from soc_pipeline.outlook import tables
from soc_pipeline.outlook.chance import Chance
from soc_pipeline.outlook.process import PathSampler
from soc_pipeline.outlook.settings import Outlook

HECTARES = 2000  # are sampled in a region, each with its mirror image
HECTARES_PER_UNIT = 200  # are enough in a region of few units
POINTS = 100  # are kept of each year's distribution over those hectares
LEAST_MEAN_T_C_HA_YR = 0.01  # a percentage of a smaller change says nothing
SAME_STOCK_T_C_HA = 1e-6
DECADE = 10


@dataclass(frozen=True)
class PlaceStocks:
    """A region, a country or the whole study under one climate. Stocks are in t C at each year's end."""

    climate: str
    years: range  # from the first simulated one
    cropland_ha: float
    last_simulated_year: int
    last_weather_year: int
    last_shared_year: int  # after it, the study's climates differ
    mean: np.ndarray  # (years,)
    draws: np.ndarray  # (years, draws)
    # For each of its regions: single hectares' changes in t C/ha, as (years, POINTS), and the cropland.
    region_changes: tuple[np.ndarray, ...]
    region_ha: tuple[float, ...]

    @cached_property
    def simu_changes(self) -> np.ndarray:
        """(years, points): those changes in all its regions."""
        return np.hstack(self.region_changes)

    @property
    def point_ha(self) -> np.ndarray:
        """(points,): the cropland that each of them stands for."""
        return np.repeat(self.region_ha, POINTS) / POINTS

    def __add__(self, other: "PlaceStocks") -> "PlaceStocks":
        """Over the years that both have, since a change of cropland would show as a change of stock."""
        years = range(max(self.years.start, other.years.start), min(self.years.stop, other.years.stop))
        firsts = (years.start - place.years.start for place in (self, other))
        mine, theirs = (slice(first, first + len(years)) for first in firsts)
        return PlaceStocks(
            self.climate,
            years,
            self.cropland_ha + other.cropland_ha,
            min(self.last_simulated_year, other.last_simulated_year),
            min(self.last_weather_year, other.last_weather_year),
            min(self.last_shared_year, other.last_shared_year),
            self.mean[mine] + other.mean[theirs],
            self.draws[mine] + other.draws[theirs],
            (*(each[mine] for each in self.region_changes), *(each[theirs] for each in other.region_changes)),
            self.region_ha + other.region_ha,
        )


def region_draws(paths: CarbonPaths, area_ha: np.ndarray, country: str, chance: Chance) -> pa.Table:
    """One region's rows of `outlook_draws` for one climate, from the paths of its baseline."""
    sampler = PathSampler(paths, chance)
    hectares = sampler.hectares(
        area_ha, rounds=-(-min(HECTARES, HECTARES_PER_UNIT * len(area_ha)) // chance.draws)
    )
    changes = np.sort(np.diff(hectares, axis=0).astype(np.float32), axis=1)
    points = changes[:, ((np.arange(POINTS) + 0.5) * changes.shape[1] / POINTS).astype(int)]
    years, share = np.array(paths.years[1:]), area_ha / area_ha.sum()
    rows = {
        "region": pa.repeat(paths.region, len(years)),
        "climate": pa.repeat(paths.climate, len(years)),
        "year": years,
        "country": pa.repeat(country, len(years)),
        "cropland_ha": np.full(len(years), area_ha.sum()),
        "resampled": years >= paths.random_weather_from,
        "extrapolated": years > paths.last_simulated_year,
        "soc_t_c_ha": paths.mean[1:] @ share,
        "draws_t_c_ha": _lists(sampler.total(share)[1:]),
        "simu_change_t_c_ha_yr": _lists(points),
    }
    return pa.table(rows)


def baseline_tables(
    regions: Iterable[pa.Table], outlook: Outlook, inputs_assumed: bool = False
) -> tuple[pd.DataFrame, pd.DataFrame, Notes]:
    """`baseline_years`, `baseline_periods` and the headlines, from each region's rows of `outlook_draws`.

    If today's carbon inputs are assumed, so is the baseline's trend. Only differences between climates are
    then results, and the target has no probability.
    """
    yearly, periods, notes = [], [], Notes()
    for level, code, place in _places(regions):
        if len(place.years) < 2:
            notes.add("warning", f"The regions of '{code}' have no years in common, so it has no baseline.")
            continue
        label = {"level": level, "place": code}
        yearly.append({**label, **_year_figures(place)})
        periods.append({**label, **_period_figures(place, outlook)})
    by_year = _frame(yearly, tables.BASELINE_YEARS.names)
    by_period = _frame(periods, tables.BASELINE_PERIODS.names)
    headlines = _frame(
        [each for each in periods if each["level"] == "overall"], list(by_period), first_only=True
    )
    if inputs_assumed:
        by_period["target_probability"] = np.nan
        _note_climates_apart(headlines, notes)
    elif len(headlines):
        notes.add("result", _headline(headlines), topic="baseline")
    return by_year, by_period, notes


def _places(regions: Iterable[pa.Table]) -> Iterator[tuple[str, str, PlaceStocks]]:
    """The level, code and stocks of the regions one at a time, and then of their sums."""
    sums: dict[tuple[str, str, str], PlaceStocks] = {}
    for of_region in regions:
        climates = pc.unique(of_region["climate"]).to_pylist()
        differ = (
            np.ptp(of_region["soc_t_c_ha"].to_numpy().reshape(len(climates), -1), axis=0) > SAME_STOCK_T_C_HA
        )
        n_years = len(differ)
        for position, climate in enumerate(climates):
            rows = of_region.slice(position * n_years, n_years)
            region, country, area_ha = (
                rows[name][0].as_py() for name in ("region", "country", "cropland_ha")
            )
            years = rows["year"].to_numpy()
            place = PlaceStocks(
                climate,
                range(years[0], years[-1] + 1),
                area_ha,
                years[~rows["extrapolated"].to_numpy()].max(initial=0),
                years[~rows["resampled"].to_numpy()].max(initial=0),
                years[differ].min(initial=years[-1] + 1) - 1,
                area_ha * rows["soc_t_c_ha"].to_numpy(),
                area_ha * _matrix(rows["draws_t_c_ha"]).astype(float),
                (
                    _matrix(rows["simu_change_t_c_ha_yr"]).copy(),
                ),  # a view would keep the whole file in memory
                (area_ha,),
            )
            yield "region", region, place
            for key in (("country", country, climate), ("overall", "all", climate)):
                sums[key] = sums[key] + place if key in sums else place
    for (level, code, _), place in sums.items():
        yield level, code, place


def _periods(place: PlaceStocks, outlook: Outlook) -> dict[tuple[int, int], str]:
    """The kind of each period that the place's years cover. The first is the headline's."""
    start_up, last, simulated = place.years[0], place.years[-1], place.last_simulated_year
    decades = [(year, year + DECADE - 1) for year in range(start_up + 1, last) if year % DECADE == 1]
    asked = [
        *((period, "study") for period in outlook.periods),
        ((min(simulated, place.last_shared_year) + 1, last), "future"),
        ((start_up + 1, min(simulated, last)), "simulated"),
        *((period, "decade") for period in decades if not outlook.periods),
    ]
    periods: dict[tuple[int, int], str] = {}
    for period, kind in asked:
        if start_up <= period[0] <= period[1] <= last:
            periods.setdefault(period, kind)
    return periods


def _span(
    place: PlaceStocks, first: np.ndarray, last: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The positions of the stocks before and after each period, and the years between, or NaN for none."""
    before, after = np.maximum(first - 1 - place.years.start, 0), last - place.years.start
    return before, after, np.where(after > before, after - before, np.nan)


def _year_figures(place: PlaceStocks) -> dict[str, object]:
    years, of_simus = np.array(place.years), _weighted_quantiles(place.simu_changes, place.point_ha)
    of_simus[:, 0] = np.nan  # the start-up year has no change
    return {"year": years, **_figures(place, years, years, of_simus)}


def _period_figures(place: PlaceStocks, outlook: Outlook) -> dict[str, object]:
    """A draw meets the target g over n years if its stock after is at least its stock before x (1 + g)^n."""
    periods = _periods(place, outlook)
    first, last = np.array(list(periods)).T
    before, after, length = _span(place, first, last)
    needed = place.draws[before] * ((1 + outlook.target_pct_yr / 100) ** length)[:, None]
    growth = place.mean[after] / np.where((place.mean[before] > 0) & (length > 0), place.mean[before], np.nan)
    of_simus = np.full((len(BAND_LEVELS), len(periods)), np.nan)
    for period in np.flatnonzero(length > 0):
        changes = place.simu_changes[before[period] + 1 : after[period] + 1]
        of_simus[:, [period]] = _weighted_quantiles(
            changes.reshape(1, -1), np.tile(place.point_ha, len(changes))
        )
    return {
        "first_year": first,
        "last_year": last,
        "kind": list(periods.values()),
        **_figures(place, first, last, of_simus),
        "change_pct_yr": 100 * (growth ** (1 / length) - 1),
        "target_pct_yr": outlook.target_pct_yr,
        "target_probability": np.where(
            length > 0, ((place.draws[after] >= needed) & (needed > 0)).mean(1), np.nan
        ),
    }


def _figures(
    place: PlaceStocks, first: np.ndarray, last: np.ndarray, of_simus: np.ndarray
) -> dict[str, object]:
    """The columns that both tables have, from the start of each first year to the end of each last.

    `of_simus` is (BAND_LEVELS, periods): the quantiles of single hectares' yearly changes.
    """
    before, after, length = _span(place, first, last)
    ha_years = place.cropland_ha * length
    change = (place.mean[after] - place.mean[before]) / ha_years
    skew = of_simus[BAND_LEVELS.index(0.5)] - change
    quantiles = {
        tables.TOTAL_SOC: _quantiles(place.draws[after]) / place.cropland_ha,
        tables.TOTAL_CHANGE: _quantiles(place.draws[after] - place.draws[before]) / ha_years,
        tables.SIMU_CHANGE: of_simus,
    }
    return {
        "cropland_ha": place.cropland_ha,
        "climate": tables.climate_label(place.climate, last > place.last_weather_year),
        "resampled": last > place.last_weather_year,
        "extrapolated": last > place.last_simulated_year,
        "soc_t_c": place.mean[after],
        "soc_t_c_ha": place.mean[after] / place.cropland_ha,
        "change_t_c_ha_yr": change,
        "median_minus_mean_t_c_ha_yr": skew,
        "median_minus_mean_pct": 100
        * skew
        / np.where(abs(change) < LEAST_MEAN_T_C_HA_YR, np.nan, abs(change)),
        **{
            name: values
            for pattern, by_level in quantiles.items()
            for name, values in zip(tables.quantile_names(pattern), by_level, strict=True)
        },
    }


def _quantiles(draws: np.ndarray) -> np.ndarray:
    """(BAND_LEVELS, rows), as `np.quantile` gives them. Sorting is several times as fast as its selection."""
    position = np.multiply(BAND_LEVELS, draws.shape[1] - 1)
    below, ordered = position.astype(int), np.sort(draws, 1).T
    return ordered[below] + (position - below)[:, None] * (ordered[below + 1] - ordered[below])


def _weighted_quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(BAND_LEVELS, rows), given a weight for each column. Each value stands at the middle of its weight."""
    if np.ptp(weights):
        order = np.argsort(values, axis=1)
        ordered, weights = np.take_along_axis(values, order, 1), weights[order]
    else:  # as in a single region. Sorting alone is far quicker than finding the order.
        ordered = np.sort(values, 1)
    reached = (np.cumsum(weights, -1) - weights / 2) / weights.sum(-1, keepdims=True)
    rows = zip(np.broadcast_to(reached, values.shape), ordered, strict=True)
    return np.transpose([np.interp(BAND_LEVELS, shares, row) for shares, row in rows])


def _frame(places: list[dict], columns: list[str], first_only: bool = False) -> pd.DataFrame:
    """One table from each place's columns, some of which are single values; or each place's first row."""
    pieces = [np.broadcast_arrays(*(place[name] for name in columns)) for place in places]
    rows = slice(1 if first_only else None)
    return pd.DataFrame(
        {
            name: np.concatenate([piece[i][rows] for piece in pieces] or [np.zeros(0)])
            for i, name in enumerate(columns)
        }
    )


def _headline(rows: pd.DataFrame) -> str:
    """From the first period of the whole study, with a row for each climate."""
    unnamed = {tables.RECORDED: "", tables.RESAMPLED: f" with {tables.RESAMPLED} from the last 20 years"}
    changes = [
        f"{row.change_t_c_ha_yr:+.3f} t C/ha a year ({row.total_change_q05_t_c_ha_yr:+.3f} to "
        f"{row.total_change_q95_t_c_ha_yr:+.3f}){unnamed.get(row.climate, f' in the climate {row.climate}')}"
        for row in rows.itertuples()
    ]
    first, best = rows.iloc[0], " in the most favourable climate" * (len(rows) > 1)
    return (
        f"Under the baseline, soil carbon changes in {first.first_year}-{first.last_year} by "
        f"{', and by '.join(changes)}. The 90 % interval takes the simulator as true. The chance of reaching "
        f"{first.target_pct_yr:+g} % a year is {text.chance(rows.target_probability.max())}{best}."
    )


def _note_climates_apart(headlines: pd.DataFrame, notes: Notes) -> None:
    message = "The baseline's trend rests on assumed carbon inputs, so it is no finding."
    notes.add("assumption", message, topic="baseline")
    if len(headlines) > 1:
        ranked = headlines.sort_values("change_t_c_ha_yr")
        worst, best = ranked.iloc[0], ranked.iloc[-1]
        notes.add(
            "result",
            f"Under the baseline, soil keeps {best.change_t_c_ha_yr - worst.change_t_c_ha_yr:.3f} t C/ha a "
            "year less in "
            f"the climate {worst.climate} than in {best.climate}, in {best.first_year}-{best.last_year}.",
            topic="baseline",
        )


def _lists(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.astype(np.float32).ravel(), matrix.shape[1])


def _matrix(lists: pa.ChunkedArray) -> np.ndarray:
    return lists.combine_chunks().flatten().to_numpy().reshape(len(lists), -1)
