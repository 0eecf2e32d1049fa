"""The account's inputs in the lake, and the columns that every table of a plan's totals shares."""

from soc_pipeline.account.items import COST_ITEMS, EMISSION_ITEMS
from soc_pipeline.core.schema import FLAG, FLOAT, REGION, SCENARIO, SIMU_ID, Column, Table

USER_COSTS = Table(
    "user_costs",
    "The study's cost table by SimU, plus the built-in practices' own costs or cover crops' typical cost.",
    key=("simu_id", "scenario"),
    columns=(
        SIMU_ID,
        SCENARIO,
        REGION,
        Column("cost_eur_ha_yr", FLOAT, "The most specific cost.", "EUR/ha/yr"),
    ),
)

SIMU_WETNESS = Table(
    "simu_wetness",
    "How wet each SimU's climate is today, which decides its N2O factors.",
    key=("simu_id",),
    columns=(
        SIMU_ID,
        REGION,
        Column(
            "wetness",
            FLOAT,
            "Normal precipitation over potential evapotranspiration. Above 1, the climate counts as wet.",
            made_from=("weather_monthly.prcp_mm", "weather_monthly.tmean_c"),
        ),
        Column("irrigated", FLAG, "The cropping system is irrigated, so N leaches in any climate."),
    ),
)


def _tonnes(name: str, description: str) -> Column:
    return Column(name, FLOAT, description, "t CO2e")


SOC_GAIN = Column("soc_gain_t_c", FLOAT, "Mean gain of the treated fields, never discounted.", "t C")
NET = _tonnes("net_t_co2e", "Net benefit: soil removals less emissions on farms and elsewhere.")
COST = Column("cost_eur_yr", FLOAT, "Farms' costs less their savings, plus any set-up costs.", "EUR/yr")

# What the net benefit is made of. All three are after discounts.
NET_PARTS = (
    _tonnes("soil_removal_t_co2e", "The gain as CO2, less the carbon that was only moved."),
    _tonnes("farm_emissions_t_co2e", "Other extra emissions on the farms; negative if they fall."),
    _tonnes("elsewhere_emissions_t_co2e", "Extra emissions elsewhere; negative if they fall."),
)

ITEMISED = (
    _tonnes("soc_t_co2e", "44/12 of the gain. The net benefit is this less the items up to the discount."),
    *(_tonnes(item.column, f"{item.label}.") for item in EMISSION_ITEMS),
    _tonnes("discount_t_co2e", "Taken off for additionality and permanence."),
    *(Column(item.column, FLOAT, f"{item.label}.", "EUR/yr") for item in COST_ITEMS),
)

INTERVALS = (
    Column("soc_gain_q05_t_c", FLOAT, "5th percentile of the gain in real soil, from joint draws.", "t C"),
    Column("soc_gain_q95_t_c", FLOAT, "Its 95th percentile.", "t C"),
    _tonnes("net_q05_t_co2e", "5th percentile of the net benefit, with the errors of soil and of factors."),
    _tonnes("net_q95_t_co2e", "Its 95th percentile."),
    Column("net_positive_probability", FLOAT, "Chance that the net benefit is positive.", range=(0, 1)),
    Column("cost_q05_eur_yr", FLOAT, "5th percentile of the cost, with the errors of prices.", "EUR/yr"),
    Column("cost_q95_eur_yr", FLOAT, "Its 95th percentile.", "EUR/yr"),
)

ACCOUNT_COLUMNS = (SOC_GAIN, NET, COST, *NET_PARTS, *ITEMISED, *INTERVALS)
