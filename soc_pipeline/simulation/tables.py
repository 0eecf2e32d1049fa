"""What the built-in soil models were told of each region. With `crop_areas`, it is all that a run needs."""

import pyarrow as pa

from soc_pipeline.core.schema import FLOAT, REGION, SCENARIO, TEXT, Column, Table

TODAYS_PRACTICE = Table(
    "todays_practice",
    "How each region is taken to be farmed today. These figures are assumed, unless the study gives them.",
    key=("region",),
    columns=(
        REGION,
        Column("straw_baled_pct", FLOAT, "Small-grain cereals whose straw is taken off.", "%", (0, 100)),
        Column("cover_crop_pct", FLOAT, "Land under spring crops that has a cover crop.", "%", (0, 100)),
        Column("reduced_tillage_pct", FLOAT, "Annual crops, roots apart, without a plough.", "%", (0, 100)),
        Column("no_tillage_pct", FLOAT, "Annual crops, roots apart, without tillage.", "%", (0, 100)),
        Column("manure_t_c_ha", FLOAT, "Yearly carbon in manure.", "t/ha"),
        Column("spare_manure_t_c_ha", FLOAT, "Yearly supply of further manure, per ha of cropland.", "t/ha"),
        Column("spare_compost_t_c_ha", FLOAT, "The same for compost.", "t/ha"),
        Column("cover_crop_t_dm_ha", FLOAT, "Dry shoots of a cover crop.", "t/ha"),
        Column("ley_t_dm_ha", FLOAT, "Dry grass cut from a new ley in a year.", "t/ha"),
        Column("n_kg_ha", FLOAT, "Yearly mineral N.", "kg/ha"),
        Column("doubt_pct", FLOAT, "Standard deviation of each figure, against itself.", "%"),
    ),
)

PRACTICES = Table(
    "practices",
    "Each practice in each region: its room, and its figures per hectare of the land that it takes.",
    key=("region", "practice"),
    columns=(
        REGION,
        Column("practice", TEXT, "Name of the practice, and of the scenario that has it alone."),
        Column("room_pct", FLOAT, "Share of the cropland that it takes when it is alone.", "%", (0, 100)),
        Column(
            "in_scenarios",
            pa.list_(pa.struct({"scenario": TEXT, "land_share": FLOAT})),
            "Each scenario that has the practice, with the share of the cropland that it then takes.",
        ),
        Column("gain_t_c_ha", FLOAT, "Gain on that land after 20 years, in the recorded weather.", "t/ha"),
        Column("room_sd_pct", FLOAT, "Relative SD of all that it does, from today's practice.", "%"),
        Column("emissions_t_co2e_ha_yr", FLOAT, "Its own emissions, as CO2e.", "t/ha/yr"),
        Column("harvest_change_pct", FLOAT, "Change in the harvest.", "%"),
        Column("n_change_kg_ha", FLOAT, "Change in yearly mineral N.", "kg/ha"),
        Column("carbon_t_c_ha_yr", FLOAT, "Carbon that it adds, besides crops and cover crops.", "t/ha/yr"),
        Column("material", TEXT, "What that carbon is."),
        Column("land_pct", FLOAT, "Most of the cropland that it may take.", "%", (0, 100)),
        Column("model", TEXT, "The soil model that simulates it."),
    ),
)

SCENARIO_COSTS = Table(
    "scenario_costs",
    "What the practices of each built-in scenario cost, besides fertiliser, grain and straw.",
    key=("region", "scenario"),
    columns=(
        REGION,
        SCENARIO,
        Column("cost_eur_ha_yr", FLOAT, "Per hectare of all the cropland, treated or not.", "EUR/ha/yr"),
    ),
)
