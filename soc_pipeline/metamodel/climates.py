"""How a climate's weather moves soil carbon in the `pools` model.

The model is fitted to runs under one weather, the *reference*, which after the runs is held at the mean of
its last 20 years. Any other weather departs from it. The departure has two parts:

- Its *lasting* part, a smooth change of temperature and rain, passes through `WarmingResponse`.
- The rest varies from year to year, and passes through `WeatherResponse`, as the reference's weather does.

They are kept apart because year-to-year swings show only half of what a lasting warming does.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from soc_pipeline.core.errors import InputError
from soc_pipeline.metamodel.gaps import absent, fill, mean_known
from soc_pipeline.metamodel.terms import pools
from soc_pipeline.metamodel.weather import (
    SEASONS,
    CellWeather,
    complete_years,
    first_years,
    seasonal_anomalies,
)

# The constants in this file are judgements.
WEATHER_POOLS_YR = (3.0, 40.0)
SMOOTHING_YR = 8  # the standard deviation of the kernel that finds the lasting part
RAMP_YR = 40  # a climate's own ramp rises by 1 in so many years
WARMING_DRIVERS = ("warming_c", "rain_change_pct")  # the lasting changes of these variables:
WARMING_VARIABLES = ("tmean_c", "prcp_mm")
NEAR_CHANGE, NEAR_YEARS = (1.5, 20.0), (15, 25)  # in degrees and per cent of rain; and years past the runs
DECADE = 10


@dataclass(frozen=True)
class WeatherResponse:
    """SOC gains the sum over quarters and pools of coef x pool(the quarter's anomaly)."""

    normals: np.ndarray  # (cells, variables, 12) over the simulated years
    coef: np.ndarray  # (variables x seasons x pools,)
    std_error: np.ndarray
    impulse: np.ndarray  # (pools, pools): the covariance of what one year's weather puts into the pools
    decades_c: np.ndarray  # the coldest and the warmest simulated decade, as anomalies

    def effect(self, anomalies: np.ndarray) -> np.ndarray:
        """From seasonal anomalies (..., years, variables x seasons), what they add to SOC: (..., years)."""
        inputs = anomalies @ self.coef.reshape(-1, len(WEATHER_POOLS_YR))
        fast, slow = (pools(inputs[..., k], [turnover]) for k, turnover in enumerate(WEATHER_POOLS_YR))
        return (fast + slow)[..., 0]

    def unseen_variance(self, unknown_share: np.ndarray) -> np.ndarray:
        """(cells, years): the variance lost by taking this share of each year's weather as typical."""
        rates = 1 / np.array(WEATHER_POOLS_YR)
        return np.maximum(
            pools(unknown_share, 1 / np.add.outer(rates, rates).ravel()) @ self.impulse.ravel(), 0
        )


@dataclass(frozen=True)
class WarmingResponse:
    """SOC gains the sum over drivers and pools of (a + b x starting stock) x pool(driver).

    The drivers are WARMING_DRIVERS, and then a ramp for each climate. A ramp rises from the year in which
    that climate's runs part from the reference's, and carries what warming does not explain of them.
    """

    coef: np.ndarray = field(default_factory=absent)  # (drivers, pools, 2) for a and b; empty if unknown
    relative_sd: float = 0.0  # the error of the result, as a share of it
    from_runs: bool = False  # whether runs under another climate have corrected the built-in soil models

    def effect(self, drivers: np.ndarray, start_t_c_ha: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(SimUs, years), from drivers (cells, years, drivers) and each SimU's row among the cells."""
        if not self.coef.size or not drivers.any():
            return np.zeros((len(rows), drivers.shape[1]))
        by_cell = np.einsum("cdtk,dks->cts", pools(drivers.swapaxes(1, 2), WEATHER_POOLS_YR), self.coef)
        return by_cell[rows, :, 0] + by_cell[rows, :, 1] * start_t_c_ha[:, None]


@dataclass(frozen=True)
class Forcing:
    """What one climate feeds into the model, year by year from the first. All are (cells, years, ...)."""

    anomalies: np.ndarray  # seasonal, without the lasting part
    unknown_share: np.ndarray  # of each year's weather
    drivers: np.ndarray  # of `WarmingResponse`
    warmth_c: np.ndarray  # the year's temperature minus the normal, lasting part included

    @classmethod
    def mean(cls, several: list["Forcing"]) -> "Forcing":
        """The model is linear, so the mean forcing gives the mean over the climates."""
        if len(several) == 1:
            return several[0]
        return cls(
            *(np.mean(parts, 0) for parts in zip(*(vars(each).values() for each in several), strict=True))
        )


@dataclass(frozen=True)
class Climates:
    """The climates of a study, in one region. The defaults are those of a model that knows only one."""

    names: tuple[str, ...] = ("",)  # "" if the study does not name its climate
    of_runs: str = ""  # the name of the reference, which need not be among them
    # (climates, cells, years, variables, 12), like the reference's weather; empty if all climates have that.
    monthly: np.ndarray = field(default_factory=absent)
    # (climates, 2): the yearly change in degrees and in per cent of rain, for years past a climate's weather.
    trends: np.ndarray = field(default_factory=lambda: np.zeros((1, 2)))
    # (climates, 2): the first and last year in which its own runs differ from the reference's; 0 without any.
    run_years: np.ndarray = field(default_factory=lambda: np.zeros((1, 2), int))
    held_years: int = 0  # later years have the mean of so many last years; with 0, they have normal weather
    # The baseline's yearly mean, with which the built-in soil models are run.
    carbon_input_t_c_ha: float = 0.0
    response: WarmingResponse = field(default_factory=WarmingResponse)

    def position(self, name: str) -> int:
        if name not in self.names:
            known = ", ".join(filter(None, self.names)) or "it has only one, without a name"
            raise InputError(f"The study has no climate {name!r}. Its climates are: {known}.")
        return self.names.index(name)

    def weather(self, reference: CellWeather, position: int) -> CellWeather:
        return replace(reference, monthly=self.monthly[position]) if len(self.monthly) else reference

    def typical_years(self, weather: CellWeather) -> np.ndarray:
        """The positions of the years whose mean is held after the record, and which outlooks resample."""
        years = complete_years(weather.monthly)
        return years[years > years[-1] - self.held_years] if self.held_years and len(years) else years

    def forcing(
        self,
        position: int,
        reference: CellWeather,
        normals: np.ndarray,
        n_simulated: int,
        n_years: int,
        weather_years: Mapping[int, int] | None = None,
        typical_from: int | None = None,
    ) -> Forcing:
        """The forcing of one climate in the first `n_years`, of which `n_simulated` have runs.

        `weather_years` gives some years another's weather. From the year `typical_from` on, the weather is
        the typical one and counts as known, since the caller adds its randomness.
        """
        weather = self.weather(reference, position)
        length = max(n_years, n_simulated, weather.monthly.shape[1], 1)
        monthly = _rearranged(weather, length, weather_years or {})
        unknown_share = np.isnan(monthly).sum((2, 3)) / max(12 * len(weather.variables), 1)
        if typical_from is not None:
            monthly[:, typical_from - weather.first_year :] = np.nan
            unknown_share[:, typical_from - weather.first_year :] = 0
        expected = self._continued(weather, monthly, normals, typical_from)
        trend = self._trend(position, weather, n_simulated, length)

        # The fit saw the reference's gaps as normal weather, and its trend curve absorbed whatever they held.
        simulated = reference.years(n_simulated)
        departure = expected - self._held(self._continued(reference, simulated, normals, None), length)
        anomalies = self._held(seasonal_anomalies(simulated, normals), length) + departure
        if self.of_runs in self.names:
            its_trend = self._trend(self.position(self.of_runs), reference, n_simulated, n_simulated)
            trend = trend - self._held(its_trend[None], length)[0]

        drivers = np.zeros((len(monthly), length, len(WARMING_DRIVERS) + len(self.names)))
        drivers[..., : len(WARMING_DRIVERS)] = trend
        warmth_c = drivers[..., 0].copy()
        for driver, name in enumerate(WARMING_VARIABLES):
            if name not in weather.variables:
                continue
            i = weather.variables.index(name)
            seasons = slice(i * len(SEASONS), (i + 1) * len(SEASONS))
            if name == "tmean_c":
                warmth_c += anomalies[..., seasons].mean(2)
            if self.response.coef.size:
                unit = 1.0 if name == "tmean_c" else np.fmax(normals[:, i].mean(1, keepdims=True), 1) / 100
                lasting = _lasting_part(departure[..., seasons].mean(2), weather.monthly.shape[1]) / unit
                lasting -= _near_part(lasting, NEAR_CHANGE[driver], n_simulated)
                anomalies[..., seasons] -= (lasting * unit)[..., None]
                drivers[..., driver] += lasting
        first, last = self.run_years[position]
        if first:
            ramp = np.clip(weather.first_year + np.arange(length), first - 1, last) - first + 1
            drivers[..., len(WARMING_DRIVERS) + position] = ramp / RAMP_YR
        return Forcing(*(part[:, :n_years] for part in (anomalies, unknown_share, drivers, warmth_c)))

    def _continued(
        self, weather: CellWeather, monthly: np.ndarray, normals: np.ndarray, typical_from: int | None
    ) -> np.ndarray:
        """The seasonal anomalies of these months, with typical weather in the gaps after the record's end."""
        typical = self.typical_years(weather)
        if self.held_years and len(typical):
            end = min(typical[-1] + 1, (typical_from or np.iinfo(int).max) - weather.first_year)
            monthly = monthly.copy()
            monthly[:, end:] = fill(monthly[:, end:], mean_known(weather.monthly[:, typical], 1)[:, None])
        return seasonal_anomalies(monthly, normals)

    def _held(self, yearly: np.ndarray, length: int) -> np.ndarray:
        """A series (cells, years, ...), continued to this length by the mean of its last `held_years`."""
        last = yearly[:, -self.held_years :].mean(1, keepdims=True) * bool(self.held_years)
        return np.concatenate([yearly, last.repeat(length - yearly.shape[1], 1)], 1)

    def _trend(self, position: int, weather: CellWeather, n_simulated: int, length: int) -> np.ndarray:
        """(years, 2): the change since the middle of the typical years, in the years after them."""
        typical = self.typical_years(weather)
        typical = typical if len(typical) else np.arange(n_simulated)[-self.held_years :]
        year = np.arange(length)
        return np.outer((year - typical.mean()) * (year > typical[-1]), self.trends[position])


def decade_means(warmth_c: np.ndarray) -> np.ndarray:
    """(cells, years): the mean of the ten years that end in each, or of the first ten."""
    padded = np.pad(warmth_c, [(0, 0), (0, max(DECADE - warmth_c.shape[1], 0))])
    means = np.lib.stride_tricks.sliding_window_view(padded, DECADE, 1).mean(2)
    return means[:, np.maximum(np.arange(warmth_c.shape[1]) - DECADE + 1, 0)]


def _rearranged(weather: CellWeather, length: int, weather_years: Mapping[int, int]) -> np.ndarray:
    """A copy of so many years' months, in which some years have another's."""
    source = np.array(
        [weather_years.get(year, year) for year in range(weather.first_year, weather.first_year + length)]
    )
    source -= weather.first_year
    unrecorded = weather.monthly.shape[1]
    return first_years(weather.monthly, unrecorded + 1)[
        :, np.where((source >= 0) & (source < unrecorded), source, -1)
    ]


def _lasting_part(departure: np.ndarray, n_recorded: int) -> np.ndarray:
    """Smooth yearly departures (cells, years) by local straight lines, which keep a steady warming.

    Only recorded years from the first departure on take part, so the shared history keeps a departure of 0.
    Later years hold a mean, which is smooth already.
    """
    departs = np.flatnonzero(np.abs(departure[:, :n_recorded]).max(0, initial=0) > 1e-9)
    smooth = departure.copy()
    if len(departs):
        years = np.arange(departs[0], n_recorded)
        lag = years - years[:, None]
        kernel = np.exp(-0.5 * (lag / SMOOTHING_YR) ** 2)
        first, second = ((kernel * lag**power).sum(1, keepdims=True) for power in (1, 2))
        weights = kernel * (second + 1e-9 - lag * first)
        smooth[:, years] = departure[:, years] @ (weights / weights.sum(1, keepdims=True)).T
    return smooth


def _near_part(lasting: np.ndarray, most: float, n_simulated: int) -> np.ndarray:
    """The part of a lasting change (cells, years) that the fitted trend and the weather terms hold already.

    Runs under a warming record have a trend that goes on for a while, so a small further change soon after
    them would count twice. The part is the change up to `most`, and fades between the two NEAR_YEARS.
    """
    lead = np.arange(lasting.shape[1]) - n_simulated + 1
    return np.clip(lasting, -most, most) * (lead > 0) * np.interp(lead, NEAR_YEARS, [1, 0])
