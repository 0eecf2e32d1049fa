"""Tables of what each scenario would do in each SimU. Gains, costs and changes are against the baseline."""

from dataclasses import replace

import pyarrow as pa

from soc_pipeline.contracts import responses as flow
from soc_pipeline.core.schema import FLAG, FLOAT, INT, REGION, SCENARIO, SIMU_ID, TEXT, Column, Table

MEAN_CLIMATE = "mean"

HORIZON = Column(
    "horizon_years", INT, "Years from the start of the practice to the end of the account.", "yr"
)
START_YEAR = Column("start_year", INT, "First calendar year of the practice.")
CLIMATE = Column("climate", TEXT, f"Name of the climate, or `{MEAN_CLIMATE}` for the mean over several.")
_KEY = (SIMU_ID, SCENARIO, HORIZON, START_YEAR, CLIMATE)
PERIOD_KEY = (HORIZON.name, START_YEAR.name, CLIMATE.name)
_MODEL = ("model_arrays.numbers",)


def number(name: str, unit: str, description: str, *made_from: str) -> Column:
    return Column(name, FLOAT, description, unit, made_from=made_from)


AREA = number("area_ha", "ha", "Cropland that a policy acts on.", "simus.cropland_ha")
GAIN_HA = number("soc_gain_t_c_ha", "t C/ha", "Mean effect at the end of the horizon.")
STOCK_HA = number("soc_t_c_ha", "t C/ha", "Mean stock at the end of the horizon.")
COST_HA = number(
    "cost_eur_ha_yr",
    "EUR/ha/yr",
    "Cost to the farm, without set-up costs; negative is a saving.",
    *(f"option_responses.{name}" for name in ("n_kg_ha_yr", "grain_t_dm_ha_yr", "straw_t_dm_ha_yr")),
    "user_costs.cost_eur_ha_yr",
)
NET_HA = number(
    "net_t_co2e_ha",
    "t CO2e/ha",
    "Net benefit over the horizon, after discounts.",
    "option_responses.soc_gain_t_c_ha",
)
PRACTICE_COST_HA = number(
    "practice_cost_eur_ha_yr", "EUR/ha/yr", "The part of that cost which does not follow from prices."
)

# The flows whose whole amounts are shown, and the column of each.
AMOUNTS = {
    flow.MINERAL_N: number("n_kg_ha_yr", "kg/ha/yr", "Synthetic N.", "hypercube.n_applied_kg_ha"),
    flow.GRAIN: number("grain_t_dm_ha_yr", "t/ha/yr", "Dry grain.", "hypercube.yield_t_dm_ha"),
    flow.STRAW_REMOVED: number(
        "straw_t_dm_ha_yr", "t/ha/yr", "Dry straw removed.", "hypercube.residue_removed_t_dm_ha"
    ),
    flow.STRAW_RETAINED: number(
        "retained_t_dm_ha_yr", "t/ha/yr", "Dry straw left.", "hypercube.residue_removed_t_dm_ha"
    ),
}
# The column for each of `account.gain_error.GAIN_PARTS`. The first four are also in `options`.
GAIN_PARTS = {
    "gain": replace(GAIN_HA, made_from=_MODEL),
    "shared_sd": number(
        "shared_sd_t_c_ha", "t C/ha", "Model error of the gain that the region shares.", *_MODEL
    ),
    "weather_sd": number(
        "weather_sd_t_c_ha", "t C/ha", "Error of the gain from the region's weather.", *_MODEL
    ),
    "own_sd": number("own_sd_t_c_ha", "t C/ha", "The SimU's own error of the gain.", *_MODEL),
    "added_carbon": number("added_carbon_gain_t_c_ha", "t C/ha", "The gain from added carbon.", *_MODEL),
    "nitrogen": number(
        "nitrogen_gain_t_c_ha", "t C/ha", "The gain from N; the rest is from tillage.", *_MODEL
    ),
    "tilled": number("tilled_share", "", "Share whose tillage changes, times the growth of its effect."),
    "correction_sd": number("correction_sd_t_c_ha", "t C/ha", "Error of a measured correction.", *_MODEL),
    "practice_sd": number("practice_sd_t_c_ha", "t C/ha", "Error from the doubt about today's practice."),
}
MATERIAL_GAINS = {
    material: number(
        f"{material}_gain_t_c_ha",
        "t C/ha",
        f"What the {material} that others go without stores here.",
        *_MODEL,
    )
    for material in flow.MATERIALS
}
BY_CROP = {
    name: number(f"{name}_by_crop", "t/ha/yr", "Yearly change, for one of `crops` after another.")
    for name in flow.CROP_FLOWS
}
UPTAKE_GAINS = number(
    "uptake_gains_t_c_ha",
    "t C/ha",
    "The effect if the land is enrolled over 2 years, then over 3, and so on, as far as policies ask.",
    *_MODEL,
)
CHANGE_PREFIX = "change_in_"  # before the name of a flow

# What `options` repeats of `option_responses`.
UNPRICED = (
    replace(STOCK_HA, made_from=_MODEL),
    *AMOUNTS.values(),
    number("n_rate_kg_ha", "kg/ha/yr", "All N applied, over the whole run.", "hypercube.n_applied_kg_ha"),
    number(
        "epic_soc_gain_t_c_ha",
        "t C/ha",
        "The gain in the simulator's runs, if any, times any factor from measurements.",
        "hypercube.soc_t_c_ha",
    ),
    *(GAIN_PARTS[name] for name in ("gain", "shared_sd", "weather_sd", "own_sd")),
    number("treated_share", "", "Share of the cropland on which the scenario's practices have room."),
    Column("outside_simulated", FLAG, "The management is outside the simulated range.", made_from=_MODEL),
    Column("extrapolated", FLAG, "So is the management, soil, weather or timing.", made_from=_MODEL),
)
FLAGS = {column.name for column in UNPRICED if column.type == FLAG}

# The units and options that the arrays of `option_responses` are about.
LAYOUT = (
    Column("simu_ids", pa.list_(INT), "The region's SimUs, or their `unit_id` where they have one."),
    Column("scenarios", pa.list_(TEXT), "The options."),
    Column("practices", pa.list_(TEXT), "Each option's categorical practice, if any."),
    Column("crops", pa.list_(TEXT), "The region's crops."),
    Column(
        "baseline",
        pa.list_(INT),
        "Each SimU's baseline among the options, from 0.",
        made_from=("simus.baseline",),
    ),
    Column("available", pa.list_(FLAG), "The SimU can take the option."),
)
_ARRAYS = (
    *UNPRICED,
    *(column for column in GAIN_PARTS.values() if column not in UNPRICED),
    *MATERIAL_GAINS.values(),
    UPTAKE_GAINS,
    *BY_CROP.values(),
)

OPTION_RESPONSES = Table(
    "option_responses",
    "All that is known of each option before prices and emission factors, so that a new price or factor "
    "needs no model. `options` is the table to query. Here a list runs through the options of one SimU after "
    "another, and is empty or absent if it would hold only zeros.",
    key=(REGION.name, *PERIOD_KEY),
    regional=True,
    columns=(
        *(REGION, HORIZON, START_YEAR, CLIMATE, *LAYOUT),
        *(replace(column, type=pa.list_(column.type), optional=True) for column in _ARRAYS),
    ),
    extra=f"`{CHANGE_PREFIX}<flow>`: the yearly change per hectare in each flow that the simulator gives.",
    array_rows=True,
)

OPTIONS = Table(
    "options",
    "What each scenario would gain and cost in each SimU at full adoption, for the horizons, starting years "
    "and climates that policies use.",
    key=tuple(column.name for column in _KEY),
    regional=True,
    columns=(
        *(*_KEY, REGION, AREA, COST_HA, PRACTICE_COST_HA, NET_HA),
        Column("is_baseline", FLAG, "The SimU's baseline.", made_from=("option_responses.baseline",)),
        *(replace(column, made_from=()) for column in UNPRICED),
    ),
)

QUANTILE_VALUES = (
    replace(GAIN_HA, description="Effect at the end of the horizon.", made_from=_MODEL),
    replace(STOCK_HA, description="Stock at the end of the horizon.", made_from=_MODEL),
    number("model_error_t_c_ha", "t C/ha", "That effect less its mean, if the simulator were true.", *_MODEL),
)

OPTION_QUANTILES = Table(
    "option_quantiles",
    "What each option reaches in real soil with the confidence that a policy states.",
    key=(*OPTIONS.key, "confidence"),
    regional=True,
    columns=(
        *_KEY,
        Column("confidence", FLOAT, "Probability of reaching at least these values.", range=(0.5, 1)),
        REGION,
        *QUANTILE_VALUES,
    ),
)

OPTION_PATHS = Table(
    "option_paths",
    "The mean gain of each option year by year, to the longest horizon.",
    key=("simu_id", "scenario", "start_year", "climate"),
    regional=True,
    columns=(
        *(SIMU_ID, SCENARIO, START_YEAR, CLIMATE, REGION),
        Column(
            GAIN_HA.name, pa.list_(pa.float32()), "Effect after 1, 2, ... years.", "t C/ha", made_from=_MODEL
        ),
    ),
)
