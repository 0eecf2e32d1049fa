"""The built-in models' runs over the last years of weather, in the tables that EPIC's would fill."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from soc_pipeline.core.errors import InputError, InStudy, some
from soc_pipeline.core.notes import Notes
from soc_pipeline.simulation.doubt import room_relative_sds
from soc_pipeline.simulation.farming import Farming, farming_today
from soc_pipeline.simulation.practices import BUILT_IN, SUPPLY_OF_MATERIAL
from soc_pipeline.simulation.region import (
    NEEDED_SOIL,
    WEATHER_VARIABLES,
    RegionLand,
    RegionScenarios,
    cells_with_weather,
)
from soc_pipeline.simulation.settings import Simulation
from soc_pipeline.simulation.tables import PRACTICES, TODAYS_PRACTICE
from soc_pipeline.simulation.today import todays_practice
from soc_pipeline.sources.crops.yields import cereal_yield_t_dm_ha
from soc_pipeline.sources.weather.climates import RECENT_YEARS, weather_of
from soc_pipeline.sources.weather.pet import with_pet

ENSEMBLE_IN_WORDS = "the built-in soil models, which are RothC-26.3, AMGv2 and the IPCC's Tier 2, averaged"
MAX_ROWS_IN_A_REGION = 20_000_000  # of the hypercube: 13,000 units with the default scenarios


@dataclass(frozen=True)
class RegionRuns:
    """One region's rows of each table."""

    region: str
    hypercube: pa.Table
    scenarios: pa.Table
    todays_practice: pa.Table
    practices: pa.Table


def simulate_regions(
    simus: pd.DataFrame, crop_areas: pd.DataFrame, monthly: pd.DataFrame, settings: Simulation, notes: Notes
) -> Iterator[RegionRuns]:
    """Every scenario on every unit, for each region that has crops, soil and weather."""
    settings.check_places({*simus.region.dropna(), *simus.country.dropna()})
    history = with_pet(weather_of(monthly), simus)
    simus = _complete_regions(simus, crop_areas, history, notes)
    years = simulated_years(history)
    models = ENSEMBLE_IN_WORDS if settings.model == "ensemble" else settings.simulator
    notes.add(
        "assumption",
        f"Each scenario was simulated by {models}, from the measured stock and with the weather of "
        f"{years[0]}-{years[-1]}. Today's straw, cover crops, tillage and manure are assumed (see "
        "`todays_practice`), so the baseline's own trend is no finding; differences between scenarios are.",
    )
    if settings.model != "ensemble":
        notes.add(
            "warning",
            f"The default errors against real soil are those of the ensemble. Alone, {settings.simulator} "
            "may miss by more: state its errors in [accounting], or take the ensemble.",
        )
    for name, terms in settings.practices.items():
        if name not in BUILT_IN and (supply := SUPPLY_OF_MATERIAL.get(terms.material or "")):
            notes.add(
                "assumption",
                f"The practice '{name}' takes only the land that each region's spare {supply} can dress. If "
                f"there is more, raise spare_{supply}_t_c_ha in [simulation.today].",
            )
    crops_by_region = dict(tuple(crop_areas.groupby("region")))
    rows_by_cell = history.groupby("weather_cell").indices
    for region, units in simus.groupby("region"):
        rows = [rows_by_cell[cell] for cell in units.weather_cell.dropna().unique() if cell in rows_by_cell]
        land = RegionLand.of(units, history.iloc[np.concatenate(rows)])
        yield _region_runs(region, units.country.iloc[0], land, crops_by_region[region], years, settings)


def simulated_years(history: pd.DataFrame) -> range:
    """The record's last 20 years, which are today's climate. A shorter record is continued by its means."""
    first = int(max(history.year.min(), history.year.max() - RECENT_YEARS + 1))
    return range(first, first + RECENT_YEARS)


def scenario_costs(practices: pa.Table, simus: pd.DataFrame, settings: Simulation) -> pd.DataFrame:
    """The rows of `scenario_costs`: the sum of each practice's cost times the land that it takes."""
    settings.check_places({*simus.region.dropna(), *simus.country.dropna()})
    countries = simus.groupby("region").country.first()
    places = zip(practices["practice"].to_pylist(), practices["region"].to_pylist(), strict=True)
    per_ha = [settings.practice_in(name, region, countries[region]).cost_eur_ha_yr for name, region in places]
    row, taken = pc.list_parent_indices(practices["in_scenarios"]), pc.list_flatten(practices["in_scenarios"])
    costs = pa.table(
        {
            "region": practices["region"].take(row),
            "scenario": pc.struct_field(taken, "scenario"),
            "cost_eur_ha_yr": np.take(per_ha, row) * pc.struct_field(taken, "land_share").to_numpy(),
        }
    )
    return costs.to_pandas().groupby(["region", "scenario"], as_index=False).sum()


def _complete_regions(
    simus: pd.DataFrame, crop_areas: pd.DataFrame, history: pd.DataFrame, notes: Notes
) -> pd.DataFrame:
    """The units of the regions that can be simulated. The others are named."""
    simus = simus.dropna(subset="region")
    given = simus.reindex(columns=NEEDED_SOIL).notna()
    supplied = {
        "crops": simus.region.isin(crop_areas.region),
        **{name: given[name] for name in NEEDED_SOIL},
        "a whole year of temperature, rain and PET": simus.weather_cell.isin(cells_with_weather(history)),
    }
    kept = pd.Series(True, simus.index)
    for what, has in supplied.items():
        lacking = kept & ~has.groupby(simus.region).transform("any")
        kept &= ~lacking
        if not kept.any():
            raise InputError(InStudy(f"simulation: the built-in models need {what}, and no region has that."))
        if lacking.any():
            notes.add(
                "left_out",
                f"{some(simus.region[lacking].unique(), 20)} cannot be simulated without {what}. Their "
                f"{simus.cropland_ha[lacking].sum():,.0f} ha of cropland count in no total.",
                simus.simu_id[lacking],
            )
        if (filled := kept & ~has).any():
            message = f"Units without {what} were simulated with what is usual in their region."
            notes.add("assumption", message, simus.simu_id[filled])
    return simus[kept]


def _region_runs(
    region: str, country: str, land: RegionLand, crop_areas: pd.DataFrame, years: range, settings: Simulation
) -> RegionRuns:
    weather = land.weather(years)
    area_ha = land.cropland_ha if land.cropland_ha.any() else None
    weights = np.bincount(np.asarray(weather.cell), area_ha)
    normals = {
        name: np.average(getattr(weather, name).mean(axis=1), 0, weights) for name in WEATHER_VARIABLES
    }
    today = todays_practice(settings.today, region, country, cereal_yield_t_dm_ha(crop_areas), normals)
    if today.reduced_tillage_pct + today.no_tillage_pct > 100:
        raise InputError(
            InStudy(
                f"simulation.today: in {region}, reduced_tillage_pct ({today.reduced_tillage_pct:g}) and "
                f"no_tillage_pct ({today.no_tillage_pct:g}) add up to more than 100. Lower one."
            )
        )
    farming = farming_today(crop_areas, today)
    practices = [settings.practice_in(name, region, country) for name in settings.practice_names]
    scenarios = RegionScenarios.of(farming, practices, settings.model)
    if (count := len(land.simu_ids) * len(scenarios.names) * len(years)) > MAX_ROWS_IN_A_REGION:
        raise InputError(
            InStudy(
                f"simulation: {region} would have {count:,} rows, and the limit is {MAX_ROWS_IN_A_REGION:,}. "
                "Take larger units, or leave_out some practices."
            )
        )
    (stocks,) = land.stocks(scenarios, weather, np.ones(len(years), bool))
    flows = _scenario_flows(scenarios)
    alike = {
        "region": region,
        "n_simus": len(land.simu_ids),
        "first_year": years[0],
        "last_year": years[-1],
        "simulator": settings.simulator,
    }
    means = ("n_applied_kg_ha", "organic_n_kg_ha", "amendment_c_t_c_ha", "residue_retention_pct")
    described = {
        "scenario": scenarios.names,
        "practice": [None, *scenarios.names[1:]],
        "combined": [len(combination) > 1 for combination in scenarios.combinations],
        **{name: pa.repeat(value, len(scenarios.names)) for name, value in alike.items()},
        **{name: flows[name] for name in means},
    }
    return RegionRuns(
        region=region,
        hypercube=_hypercube(region, land, scenarios, years, stocks, flows),
        scenarios=pa.table(described),
        todays_practice=pa.Table.from_pylist([{"region": region, **vars(today)}], TODAYS_PRACTICE.arrow),
        practices=_practice_rows(region, farming, scenarios, np.average(stocks[..., -1], 0, area_ha)),
    )


def _practice_rows(
    region: str, today: Farming, scenarios: RegionScenarios, stock_t_c_ha: np.ndarray
) -> pa.Table:
    """`stock_t_c_ha` is the region's mean under each scenario in the last year."""
    gain_t_c_ha = dict(zip(scenarios.names, stock_t_c_ha - stock_t_c_ha[0], strict=True))
    relative_sds = room_relative_sds(today, scenarios.practices)
    adopted = dict(zip(scenarios.names, scenarios.management.stacked("adopted_share"), strict=True))
    rows = [
        {
            "region": region,
            "practice": practice.name,
            "room_pct": min(100 * adopted[practice.name][practice.name], 100),
            "gain_t_c_ha": gain_t_c_ha[practice.name] / (adopted[practice.name][practice.name] or np.inf),
            "in_scenarios": [
                {"scenario": scenario, "land_share": shares[practice.name]}
                for scenario, shares in adopted.items()
                if practice.name in shares
            ],
            "room_sd_pct": 100 * relative_sd,
            "model": scenarios.model,
            **vars(practice),
        }
        for practice, relative_sd in zip(scenarios.practices, relative_sds, strict=True)
    ]
    return pa.Table.from_pylist(rows, PRACTICES.arrow)


def _scenario_flows(scenarios: RegionScenarios) -> dict[str, np.ndarray]:
    """The hypercube's columns that differ only between scenarios."""
    management = scenarios.management
    organic_n_kg_ha = sum(management.organic_n_kg_ha.values())
    amendment_t_c_ha = sum(management.amendments_t_c_ha.values())
    all_t_c_ha = sum(np.asarray(each.t_c_ha) for each in management.carbon_inputs)
    return {
        "n_applied_kg_ha": management.n_applied_kg_ha,
        "organic_n_kg_ha": np.asarray(organic_n_kg_ha),
        "amendment_c_t_c_ha": np.asarray(amendment_t_c_ha),
        "residue_retention_pct": 100 * (1 - management.stacked("baled_share")),
        "yield_t_dm_ha": management.harvest_t_dm_ha.sum(axis=0),
        "residue_removed_t_dm_ha": management.straw_removed_t_dm_ha.sum(axis=0),
        "residue_c_t_c_ha": np.maximum(all_t_c_ha - amendment_t_c_ha, 0),
    }


def _hypercube(
    region: str,
    land: RegionLand,
    scenarios: RegionScenarios,
    years: range,
    stocks: np.ndarray,
    flows: Mapping[str, np.ndarray],
) -> pa.Table:
    unit, rank, year = np.indices(stocks.shape).reshape(3, -1)
    scenario = np.argsort(scenarios.names)[rank]  # in the table's order, which spares sorting its rows
    return pa.table(
        {
            "simu_id": land.simu_ids[unit],
            "scenario": pa.array(scenarios.names).take(scenario),
            "year": years[0] + year,
            "region": pa.repeat(region, stocks.size),
            "soc_t_c_ha": stocks[unit, scenario, year],
            "soc0_epic_t_c_ha": land.soil["soc_t_c_ha"][unit],
            **{name: values[scenario] for name, values in flows.items()},
        }
    )
