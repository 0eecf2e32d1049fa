"""The runs of a simulator, whether EPIC or the built-in soil models made them.

A run is one SimU under one scenario, year by year. Optional columns are there only if the study has them:

- With several climates, `climate` names each run's. Every run is whole, so the history is repeated in each.
- With timed runs, a run follows its scenario from `start_year` to `end_year` and the baseline otherwise.
  Constant runs have the first and last year of their region.
"""

from dataclasses import replace

import pandas as pd
import pyarrow as pa

from soc_pipeline.core.schema import FLAG, FLOAT, INT, REGION, SCENARIO, SIMU_ID, TEXT, YEAR, Column, Table

# The simulators' names in `scenarios`. The built-in ones are listed by the `model` of `[simulation]`.
EPIC = "EPIC"
BUILT_IN_SIMULATORS = {
    "ensemble": "the built-in soil models",
    "rothc": "RothC",
    "amg": "AMG",
    "ipcc": "the IPCC's model",
}

RETENTION = Column("residue_retention_pct", FLOAT, "Share of residue left on the field.", "%", (0, 100))
PRACTICE = Column("practice", TEXT, "Categorical practice, such as minimum tillage; missing if conventional.")
N_APPLIED = Column("n_applied_kg_ha", FLOAT, "N applied in the year, organic N included.", "kg/ha", (0, 2000))
ORGANIC_N = Column("organic_n_kg_ha", FLOAT, "The part of that N which is organic.", "kg/ha", (0, 2000), True)
AMENDMENT_C = Column(
    "amendment_c_t_c_ha", FLOAT, "Carbon brought to the field in manure or compost.", "t/ha", (0, 100), True
)
GRAIN = Column("yield_t_dm_ha", FLOAT, "Dry grain; missing without a harvest.", "t/ha", (0, 60))
STRAW = Column("residue_removed_t_dm_ha", FLOAT, "Dry straw taken off the field.", "t/ha", (0, 60))

# These tell apart the runs of one SimU and scenario.
RUN_LABELS = (
    Column("climate", TEXT, "Climate of the run, if the study has several.", optional=True),
    Column("start_year", INT, "First year in which the run follows its scenario.", "", YEAR.range, True),
    Column("end_year", INT, "Last year in which the run follows its scenario.", "", YEAR.range, True),
)

HYPERCUBE = Table(
    "hypercube",
    "The simulator's yearly output for each SimU and scenario.",
    key=("simu_id", "scenario", "climate", "start_year", "end_year", "year"),
    regional=True,
    rounded=True,
    columns=(
        SIMU_ID,
        SCENARIO,
        *RUN_LABELS,
        YEAR,
        REGION,
        Column(
            "soc_t_c_ha",
            FLOAT,
            "Stock at the end of the year, as the simulator gives it. EPIC's includes litter.",
            "t/ha",
            (0, 1500),
        ),
        N_APPLIED,
        ORGANIC_N,
        RETENTION,
        GRAIN,
        STRAW,
        Column("residue_c_t_c_ha", FLOAT, "Plant carbon entering the soil, roots included.", "t/ha", (0, 50)),
        AMENDMENT_C,
        Column("eroded_c_t_c_ha", FLOAT, "Carbon that left the field with sediment.", "t/ha", (0, 100), True),
        Column("crop", TEXT, "Crop harvested; missing where `harvests` has several.", optional=True),
        Column(
            "soc0_epic_t_c_ha",
            FLOAT,
            "The simulator's own stock at the start of the run, where it is known.",
            "t/ha",
            (0, 1500),
            optional=True,
        ),
    ),
    extra="Any further named group of `name_pattern`, as text.",
)

HARVESTS = Table(
    "harvests",
    "Grain and straw by crop, for the rows of `hypercube` that hold several crops. They are per hectare of "
    "the SimU's whole cropland, so they add up to that row's.",
    key=("simu_id", "scenario", "climate", "start_year", "end_year", "year", "crop"),
    regional=True,
    rounded=True,
    columns=(SIMU_ID, SCENARIO, *RUN_LABELS, YEAR, Column("crop", TEXT, "Crop."), REGION, GRAIN, STRAW),
)

SCENARIOS = Table(
    "scenarios",
    "The scenarios that were simulated in each region. Means are over the years in which runs follow them.",
    key=("region", "scenario"),
    columns=(
        REGION,
        SCENARIO,
        replace(N_APPLIED, description="Mean yearly N applied, organic N included."),
        ORGANIC_N,
        AMENDMENT_C,
        RETENTION,
        PRACTICE,
        Column("combined", FLAG, "Whether the scenario combines several practices.", optional=True),
        Column("n_simus", INT, "SimUs with a run."),
        Column("first_year", INT, "First simulated year."),
        Column("last_year", INT, "Last simulated year."),
        Column("simulator", TEXT, "Name of the model that made the runs.", optional=True),
        Column("climates", pa.list_(TEXT), "Climates of its runs, if they are named.", optional=True),
        Column("interpolated", FLAG, "Whether this baseline is interpolated between runs.", optional=True),
        Column("straw_derived", FLAG, "Whether straw is derived from the yield.", optional=True),
    ),
)


def run_climates(scenarios: pd.DataFrame) -> set[str]:
    """The climates that the runs name."""
    return {name for names in scenarios.get("climates", pd.Series()).dropna() for name in names}


def is_built_in(simulator: str) -> bool:
    """Whether the pipeline runs this simulator itself, and so needs no meta-model in order to plan."""
    return simulator in BUILT_IN_SIMULATORS.values()


def simulator_of(scenarios: pd.DataFrame) -> str:
    """The simulator's name, for messages. Lakes from before it was recorded hold EPIC's runs."""
    return str(scenarios["simulator"].iloc[0]) if "simulator" in scenarios and len(scenarios) else EPIC
