"""What a region's models are fitted to: its SimUs, and their constant runs under one climate."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from soc_pipeline.contracts.hypercube import run_climates, simulator_of
from soc_pipeline.contracts.responses import Conditions
from soc_pipeline.contracts.simus import has_systems, users_ids
from soc_pipeline.core.errors import StepError, some
from soc_pipeline.metamodel.gaps import fill, mean_known
from soc_pipeline.metamodel.runs import Runs
from soc_pipeline.metamodel.settings import FURTHER_WEATHER, Models
from soc_pipeline.metamodel.weather import NO_CELL, CellWeather
from soc_pipeline.sources.weather.climates import weather_of

SOIL = ("soc0_t_c_ha", "clay_pct", "bulk_density_g_cm3", "awc_mm", "depth_cm", "elevation_m")
FLOWS = ("n_applied_kg_ha", "residue_retention_pct", "residue_c_t_c_ha", "residue_removed_t_dm_ha")
MIN_YEARS = 3  # of SOC, to fit anything
MIN_SIMUS = 5  # with runs, to learn how soils matter; a judgement


def system_covariate(system: str) -> str:
    """The name of the covariate that is 1 for the units of a cropping system."""
    return f"system[{system}]"


@dataclass(frozen=True)
class Places:
    """What is known of a region's SimUs without any run. Each array has one value a SimU."""

    simu_ids: np.ndarray
    parent_ids: np.ndarray  # the cropping systems of one SimU are units of their own, and share this number
    systems: np.ndarray  # "" if the study keeps no cropping systems apart
    weather_cells: np.ndarray
    cropland_ha: np.ndarray
    soil: dict[str, np.ndarray]  # the covariates that have any value, cropping systems included
    weather: CellWeather

    @classmethod
    def of(
        cls, simus: pd.DataFrame, weather: pd.DataFrame | None, settings: Models, first_year: int
    ) -> "Places":
        further_weather = [name for name in settings.covariates if name in FURTHER_WEATHER]
        names = [
            name for name in (*SOIL, *settings.covariates) if name in simus and simus[name].notna().any()
        ]
        soil = {name: simus[name].to_numpy(float) for name in names}
        systems = simus["system"].to_numpy(str) if has_systems(simus) else np.full(len(simus), "")
        soil |= {
            system_covariate(name): 1.0 * (systems == name) for name in np.unique(systems).tolist() if name
        }
        return cls(
            simu_ids=simus["simu_id"].to_numpy(),
            parent_ids=users_ids(simus).to_numpy(),
            systems=systems,
            weather_cells=simus["weather_cell"].fillna(NO_CELL).to_numpy(np.int64),
            cropland_ha=simus["cropland_ha"].to_numpy(float),
            soil=soil,
            weather=CellWeather.of(weather, ("tmean_c", "prcp_mm", *further_weather), first_year),
        )

    def take(self, positions: np.ndarray) -> "Places":
        arrays = {name: part[positions] for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        return replace(self, **arrays, soil={name: values[positions] for name, values in self.soil.items()})


@dataclass(frozen=True)
class Cube:
    """The constant runs of the *reference climate*, which is the one with the most of them."""

    region: str
    simulator: str
    climate: str | None  # None if the runs name none
    places: Places
    scenarios: tuple[str, ...]
    practices: tuple[str, ...]  # of each scenario; "" if it is conventional
    scenario_n_kg_ha: np.ndarray  # (scenarios,): the mean over its runs
    organic_n_kg_ha: np.ndarray  # (scenarios,): the organic part of that
    retention_pct: np.ndarray  # (scenarios,)
    interpolated: np.ndarray  # (scenarios,): whether it is a baseline that was not simulated
    baseline: np.ndarray  # (SimUs,): the position of a scenario
    has_baseline: bool  # if not, the most complete scenario stands in, and there are no effects
    first_year: int
    start_t_c_ha: np.ndarray  # (SimUs,), where the simulator states it
    n_kg_ha: np.ndarray  # (SimUs, scenarios): the mean of each run
    carbon_input_t_c_ha: np.ndarray  # (SimUs, scenarios): the yearly mean from plants and amendments
    soc: np.ndarray  # (SimUs, scenarios, years)

    @property
    def years(self) -> np.ndarray:
        return self.first_year + np.arange(self.soc.shape[2])

    @property
    def simulated(self) -> np.ndarray:
        """The positions of the SimUs that have a run."""
        return np.flatnonzero(~np.isnan(self.soc).all((1, 2)))

    @property
    def responses(self) -> tuple[str, ...]:
        """The responses of `pools` that have rows."""
        return ("soc", "effect") if self.has_baseline and len(self.scenarios) > 1 else ("soc",)

    def at_baseline(self, values: np.ndarray) -> np.ndarray:
        """From (SimUs, scenarios, ...), each SimU's values under its baseline."""
        return values[np.arange(len(values)), self.baseline]

    def response(self, name: str) -> np.ndarray:
        """`soc`, `soc_change` or `effect`. The baseline's own effect is 0 by definition, so it is no row."""
        if name == "soc":
            return self.soc
        if name == "soc_change":
            return np.diff(self.soc, prepend=np.nan)
        effect = self.soc - self.at_baseline(self.soc)[:, None]
        effect[np.arange(len(effect)), self.baseline] = np.nan
        return effect

    def take(self, positions: np.ndarray) -> "Cube":
        by_simu = ("baseline", "start_t_c_ha", "n_kg_ha", "carbon_input_t_c_ha", "soc")
        taken = {name: getattr(self, name)[positions] for name in by_simu}
        return replace(self, places=self.places.take(positions), **taken)

    def without_runs(self, positions: np.ndarray) -> "Cube":
        """As if these SimUs had never been simulated."""
        soc, n_kg_ha, start = self.soc.copy(), self.n_kg_ha.copy(), self.start_t_c_ha.copy()
        soc[positions] = n_kg_ha[positions] = start[positions] = np.nan
        return replace(self, soc=soc, n_kg_ha=n_kg_ha, start_t_c_ha=start)

    def first(self, n_years: int) -> "Cube":
        return replace(self, soc=self.soc[:, :, :n_years])


def read_cube(
    region: str,
    hypercube: pa.Table,
    scenarios: pd.DataFrame,
    simus: pd.DataFrame,
    weather: pd.DataFrame | None,
    settings: Models,
) -> tuple[Cube, Runs]:
    """The cube, and all the runs of its scenarios. Raises StepError if nothing can be fitted."""
    simulator = simulator_of(scenarios)
    years_with_soc = hypercube["year"].filter(pc.is_valid(hypercube["soc_t_c_ha"]))
    if not len(years_with_soc):
        raise StepError(
            f"every SOC value of its runs by {simulator} is missing. Supply them, or exclude the region."
        )
    years = range(pc.min(hypercube["year"]).as_py(), pc.max(years_with_soc).as_py() + 1)
    scenarios, simu_ids = scenarios.sort_values("scenario"), simus["simu_id"].to_numpy()
    runs = Runs(hypercube, simu_ids, tuple(scenarios["scenario"]), years)
    climate = _reference_climate(runs)
    soc = runs.by_age("soc_t_c_ha", climate)
    counts = (~np.isnan(soc)).sum(0)[:, settings.spin_up_years :].sum(1)
    if counts.any() and not counts.all():  # a scenario without any SOC cannot be modelled
        scenarios, counts = scenarios[counts > 0], counts[counts > 0]
        runs = Runs(hypercube, simu_ids, tuple(scenarios["scenario"]), years)
    has_baseline = bool(simus["baseline"].notna().any())
    named = (
        simus["baseline"]
        if has_baseline
        else pd.Series(scenarios["scenario"].iloc[counts.argmax()], simus.index)
    )
    baseline = pd.Index(scenarios["scenario"]).get_indexer(named)
    if (baseline < 0).any():
        raise StepError(
            f"the region has no SOC from {simulator} under the baseline "
            f"{some(named[baseline < 0].fillna('(none)').unique())} of SimU "
            f"{some(simu_ids[baseline < 0], 3)}, so effects are undefined. "
            f"Set `baseline` to one of {some(scenarios['scenario'])}."
        )
    # Timed runs can be placed only once the baseline is known.
    if soc.shape != runs.shape or len(runs.groups) > 1:
        soc = runs.by_age("soc_t_c_ha", climate, baseline)
    soc = np.where(np.arange(len(years)) < settings.spin_up_years, np.nan, soc)
    known = ~np.isnan(soc)
    if (longest := known.sum(2).max()) < MIN_YEARS:
        after = " after the spin-up" if settings.spin_up_years else ""
        raise StepError(
            f"its longest run by {simulator} has {longest} years of SOC{after}, and a model needs "
            f"{MIN_YEARS}. Supply longer runs, or exclude the region."
        )

    def run_means(column: str) -> np.ndarray:
        if column not in hypercube.column_names or hypercube[column].null_count == len(hypercube):
            return np.full(soc.shape[:2], np.nan)
        return mean_known(runs.by_age(column, climate), 2)

    n_kg_ha, name = run_means("n_applied_kg_ha"), climate or _only_climate(scenarios)
    cube = Cube(
        region=region,
        simulator=simulator,
        climate=name,
        places=Places.of(
            simus, weather if weather is None else weather_of(weather, name), settings, years.start
        ),
        scenarios=tuple(scenarios["scenario"]),
        practices=tuple(scenarios["practice"].fillna("")),
        scenario_n_kg_ha=mean_known(n_kg_ha, 0),
        organic_n_kg_ha=fill(mean_known(run_means("organic_n_kg_ha"), 0), 0),
        retention_pct=scenarios["residue_retention_pct"].to_numpy(float),
        interpolated=scenarios.filter(["interpolated"]).eq(True).any(axis=1).to_numpy(),
        baseline=baseline,
        has_baseline=has_baseline,
        first_year=years.start,
        start_t_c_ha=mean_known(run_means("soc0_epic_t_c_ha"), 1),
        n_kg_ha=n_kg_ha,
        carbon_input_t_c_ha=run_means("residue_c_t_c_ha") + fill(run_means("amendment_c_t_c_ha"), 0),
        soc=soc[:, :, : np.flatnonzero(known.any((0, 1)))[-1] + 1],
    )
    return cube, runs


def constant_runs(cube: Cube, runs: Runs, column: str) -> np.ndarray:
    """A column in the cube's shape, for the runs that really were constant."""
    return runs.of(column, runs.named(Conditions(), cube.climate))[:, :, : cube.soc.shape[2]]


def _reference_climate(runs: Runs) -> str | None:
    """The climate with the most rows of constant runs; among equals, the first by name."""
    climates = sorted({conditions.climate or "" for conditions in runs.groups})
    sizes = [len(runs.groups.get(Conditions(climate=name or None), ())) for name in climates]
    return climates[int(np.argmax(sizes))] or None


def _only_climate(scenarios: pd.DataFrame) -> str | None:
    """The name of a single climate, which `scenarios` holds and the hypercube does not."""
    names = run_climates(scenarios)
    return names.pop() if len(names) == 1 else None
