"""The steps that run the built-in soil models, in a study without EPIC."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from soc_pipeline.app.steps import geo
from soc_pipeline.app.study import Study
from soc_pipeline.contracts.hypercube import HYPERCUBE, SCENARIOS
from soc_pipeline.contracts.responses import Responses
from soc_pipeline.contracts.simus import SIMUS
from soc_pipeline.contracts.weather import WARMING, WEATHER_MONTHLY
from soc_pipeline.core.errors import InputError, InStudy
from soc_pipeline.core.schema import Table
from soc_pipeline.lake.step import Job, Step
from soc_pipeline.simulation.settings import DEPTH_CM, Simulation
from soc_pipeline.simulation.tables import PRACTICES, SCENARIO_COSTS, TODAYS_PRACTICE
from soc_pipeline.sources.crops.tables import CROP_AREAS

SIMULATION_TABLES = (SCENARIOS, SIMUS, WEATHER_MONTHLY, WARMING, CROP_AREAS, TODAYS_PRACTICE, PRACTICES)


@dataclass(frozen=True)
class RunSettings:
    simulation: Simulation
    exclude_regions: tuple[str, ...]
    soc_depth_cm: float


def _run_settings(study: Study, part: str) -> RunSettings:
    assert study.simulation
    return RunSettings(study.simulation.without_costs(), study.exclude_regions, geo.soil_depth_cm(study))


def simulation(job: Job, settings: RunSettings) -> None:
    """Run the built-in soil models on every unit, under today's practice and each combination of others."""
    from soc_pipeline.simulation.runs import simulate_regions

    if settings.soc_depth_cm != DEPTH_CM:
        raise InputError(
            InStudy(f"soil.soc_depth_cm: the built-in models simulate {DEPTH_CM:g} cm. Remove it.")
        )
    simus = job.read(SIMUS)
    simus = simus[~simus.region.isin(settings.exclude_regions)]
    small_tables = []
    for runs in simulate_regions(
        simus, job.read(CROP_AREAS), job.read(WEATHER_MONTHLY), settings.simulation, job.notes
    ):
        job.write(HYPERCUBE, runs.hypercube, runs.region)
        small_tables.append((runs.scenarios, runs.todays_practice, runs.practices))
    for table, pieces in zip(
        (SCENARIOS, TODAYS_PRACTICE, PRACTICES), zip(*small_tables, strict=True), strict=True
    ):
        job.write(table, pa.concat_tables(pieces))


def scenario_costs(job: Job, settings: Simulation) -> None:
    """What each scenario's practices cost. It is a step of its own, so that a new cost simulates nothing."""
    from soc_pipeline.simulation import runs

    simus = job.read(SIMUS, ["region", "country"])
    job.write(SCENARIO_COSTS, runs.scenario_costs(job.arrow(PRACTICES), simus, settings))


def simulated_responses(rows: Callable[[Table], pa.Table]) -> Responses | None:
    """One region's responses, given a way to read its rows of SIMULATION_TABLES. None if it has no runs."""
    from soc_pipeline.simulation.region import RegionLand, RegionScenarios
    from soc_pipeline.simulation.responses import RegionBasis, SimulatedResponses

    practices, warming = rows(PRACTICES), rows(WARMING)
    if not len(practices):
        return None
    shared = RegionBasis(
        scenarios=RegionScenarios.from_tables(rows(CROP_AREAS), rows(TODAYS_PRACTICE), practices),
        runs=rows(SCENARIOS).slice(0, 1).to_pylist()[0],
        practices=practices.select(["practice", "gain_t_c_ha", "room_sd_pct"]).to_pylist(),
        warming=None if warming is None else warming.to_pandas(),
    )
    return SimulatedResponses(
        RegionLand.of(rows(SIMUS).to_pandas(), rows(WEATHER_MONTHLY).to_pandas()), shared
    )


STEPS: tuple[Step, ...] = (
    Step(
        "simulation",
        "ingest",
        simulation,
        writes=(HYPERCUBE, SCENARIOS, TODAYS_PRACTICE, PRACTICES),
        reads=(SIMUS, CROP_AREAS, WEATHER_MONTHLY),
        when=lambda study: study.simulation is not None,
        settings=_run_settings,
    ),
    Step(
        "scenario_costs",
        "ingest",
        scenario_costs,
        writes=(SCENARIO_COSTS,),
        reads=(PRACTICES, SIMUS),
        when=lambda study: study.simulation is not None,
        settings=lambda study, part: study.simulation,
    ),
)
