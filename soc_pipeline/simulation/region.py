"""One region's units, weather and scenarios, ready to be simulated over any years."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from soc_pipeline.contracts.weather import MONTH_KEY
from soc_pipeline.simulation.combinations import farming_scenarios, scenario_name
from soc_pipeline.simulation.farming import Farming, farming_today
from soc_pipeline.simulation.management import ScenarioManagement
from soc_pipeline.simulation.practices import Practice
from soc_pipeline.simulation.settings import DEPTH_CM
from soc_pipeline.simulation.today import TodaysPractice
from soc_pipeline.soil_models import SoilModelName, SoilWeather, Topsoil, simulate_soil_carbon
from soc_pipeline.sources.weather.climates import future_weather
from soc_pipeline.sources.weather.pet import with_pet

WEATHER_VARIABLES = ("tmean_c", "prcp_mm", "pet_mm")
NEEDED_SOIL = ("soc0_t_c_ha", "clay_pct")
FURTHER_SOIL = ("sand_pct", "ph", "caco3_g_kg", "oc_pct", "n_g_kg")
USUAL_C_TO_N = (5, 30)  # a judgement: outside it, the ratio is more likely an error of rounding or of units


@dataclass(frozen=True)
class RegionScenarios:
    """A region's scenarios, of which today's is the first."""

    practices: tuple[Practice, ...]
    combinations: tuple[tuple[str, ...], ...]  # each scenario's practices, by name
    management: ScenarioManagement
    model: SoilModelName

    @classmethod
    def of(cls, today: Farming, practices: Sequence[Practice], model: SoilModelName) -> Self:
        scenarios = farming_scenarios(today, practices)
        return cls(tuple(practices), tuple(scenarios), ScenarioManagement(list(scenarios.values())), model)

    @classmethod
    def from_tables(cls, crop_areas: pa.Table, todays_practice: pa.Table, practices: pa.Table) -> Self:
        """From the region's rows of the tables with these names."""
        (figures,) = todays_practice.drop_columns("region").to_pylist()
        terms = [field.name for field in fields(Practice) if field.name in practices.column_names]
        rows = practices.to_pylist()
        return cls.of(
            farming_today(crop_areas.to_pandas(), TodaysPractice(**figures)),
            [Practice(row["practice"], **{name: row[name] for name in terms}) for row in rows],
            rows[0]["model"],
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(map(scenario_name, self.combinations))


@dataclass(frozen=True)
class RegionLand:
    """A region's units. Each array has one value for each, and no gaps."""

    simu_ids: np.ndarray
    cropland_ha: np.ndarray
    soil: dict[str, np.ndarray]  # the arguments of `Topsoil` that the study can supply
    weather_cells: np.ndarray
    monthly: pd.DataFrame  # WEATHER_VARIABLES of those cells, laid out as in `weather_monthly`

    @classmethod
    def of(cls, simus: pd.DataFrame, monthly: pd.DataFrame) -> Self:
        """A missing soil value takes the region's median, and missing weather its commonest cell's."""
        columns = {
            name: simus[name].to_numpy(float) for name in (*NEEDED_SOIL, *FURTHER_SOIL) if name in simus
        }
        if {"oc_pct", "n_g_kg"} <= columns.keys():
            with np.errstate(divide="ignore", invalid="ignore"):
                columns["c_to_n"] = np.clip(10 * columns["oc_pct"] / columns["n_g_kg"], *USUAL_C_TO_N)
        columns["soc_t_c_ha"] = columns["soc0_t_c_ha"]
        soil = {
            name: np.where(np.isnan(values), np.nanmedian(values), values)
            for name in ("soc_t_c_ha", "clay_pct", "sand_pct", "ph", "caco3_g_kg", "c_to_n")
            if (values := columns.get(name)) is not None and not np.isnan(values).all()
        }
        cells = simus.weather_cell.to_numpy(float, na_value=np.nan)
        monthly = _of_cells(monthly, cells)
        if "pet_mm" not in monthly or monthly.pet_mm.hasnans:
            monthly = with_pet(monthly, simus)
        monthly = monthly.filter(["climate", *MONTH_KEY, *WEATHER_VARIABLES])
        usable = np.isin(cells, cells_with_weather(monthly))
        values, counts = np.unique(cells[usable], return_counts=True)
        cells = np.where(usable, cells, values[counts.argmax()]).astype(int)
        cropland_ha = simus.cropland_ha.to_numpy(float)
        return cls(simus.simu_id.to_numpy(), cropland_ha, soil, cells, _of_cells(monthly, cells))

    def subset(self, units: np.ndarray | slice) -> "RegionLand":
        soil, cells = {name: values[units] for name, values in self.soil.items()}, self.weather_cells[units]
        monthly = _of_cells(self.monthly, cells)
        return RegionLand(self.simu_ids[units], self.cropland_ha[units], soil, cells, monthly)

    def weather(
        self, years: range, climates: Sequence[str | None] = (None,), warming: pd.DataFrame | None = None
    ) -> SoilWeather:
        """The weather of the units under each climate in turn. `None` holds today's climate."""
        cells, cell = np.unique(self.weather_cells, return_inverse=True)
        series = [future_weather(self.monthly, warming, name, years[-1], years[0]) for name in climates]
        tmean_c, prcp_mm, pet_mm = (
            np.concatenate([rows[name].to_numpy() for rows in series]).reshape(-1, len(years), 12)
            for name in WEATHER_VARIABLES
        )
        rows = (len(cells) * np.arange(len(climates))[:, None] + cell).ravel()
        return SoilWeather(tmean_c, prcp_mm, pet_mm, rows)

    def stocks(self, scenarios: RegionScenarios, weather: SoilWeather, followed: np.ndarray) -> np.ndarray:
        """t C/ha at the end of each year, as (climates, units, scenarios, years).

        A scenario is followed in the years that `followed` flags, and today's practice in the others.
        """
        n_climates = np.asarray(weather.cell).size // len(self.simu_ids)
        soil = {name: np.tile(values, n_climates) for name, values in self.soil.items()}
        management = scenarios.management.over_years(followed)
        stocks = simulate_soil_carbon(
            Topsoil(**soil, depth_cm=DEPTH_CM), weather, management, scenarios.model
        )
        return stocks.reshape(n_climates, len(self.simu_ids), *stocks.shape[1:])


def _of_cells(monthly: pd.DataFrame, cells: np.ndarray) -> pd.DataFrame:
    wanted = np.isin(monthly.weather_cell.to_numpy(), cells)
    return monthly if wanted.all() else monthly[wanted]


def cells_with_weather(monthly: pd.DataFrame) -> np.ndarray:
    """The cells that have temperature, precipitation and PET for each month of the year, in any year."""
    whole = np.all([monthly[name].notna().to_numpy() for name in WEATHER_VARIABLES], axis=0)
    cell_months = np.unique(12 * monthly.weather_cell.to_numpy()[whole] + monthly.month.to_numpy()[whole] - 1)
    cells, n_months = np.unique(cell_months // 12, return_counts=True)
    return cells[n_months == 12]
