"""Tables of policies. Every gain, cost and change is against the baseline."""

from dataclasses import replace

from soc_pipeline.account import tables as account
from soc_pipeline.contracts.simus import COUNTRY
from soc_pipeline.core.schema import FLAG, FLOAT, INT, REGION, SCENARIO, SIMU_ID, TEXT, Column, Table
from soc_pipeline.policy.option_tables import (
    AREA,
    CLIMATE,
    COST_HA,
    GAIN_HA,
    HORIZON,
    NET_HA,
    START_YEAR,
    number,
)

MILESTONE_YEARS = (2030, 2040, 2050)

POLICY = Column("policy", TEXT, "Name of the policy.")
_GAIN = ("option_responses.soc_gain_t_c_ha", "simus.cropland_ha")
_COST = ("option_responses.grain_t_dm_ha_yr", "user_costs.cost_eur_ha_yr", "simus.cropland_ha")
_NET = (*_GAIN, "option_responses.n_kg_ha_yr", "option_responses.grain_t_dm_ha_yr")

ASSIGNMENTS = Table(
    "assignments",
    "The scenario that each policy gives each SimU.",
    key=("policy", "simu_id"),
    columns=(
        POLICY,
        SIMU_ID,
        REGION,
        SCENARIO,
        Column("treated", FLAG, "The scenario is not the SimU's baseline."),
        replace(
            AREA, description="All the SimU's cropland, of which a built-in practice may take only part."
        ),
        GAIN_HA,
        NET_HA,
        COST_HA,
        Column("cheapest_scenario", TEXT, "The scenario in the cheapest plan within the margin."),
    ),
)

SOC_GAIN = replace(account.SOC_GAIN, made_from=_GAIN)
NET = replace(account.NET, made_from=_NET)
COST = replace(account.COST, made_from=_COST)
OUTLAY = number("outlay_eur_yr", "EUR/yr", "Public outlay: positive costs, plus set-up costs.", *_COST)
TREATED_AREA = number("treated_area_ha", "ha", "Cropland that changes.", "simus.cropland_ha")
COST_PER_T = number(
    "cost_eur_t_co2e",
    "EUR/t CO2e",
    "Cost over the horizon per net tonne; missing for a saving or a net loss.",
    *_COST,
)
OBJECTIVE_VALUE = number(
    "objective_value", "", "The objective, at the policy's confidence, in `policy_summary.objective_unit`."
)

_OUTCOMES = (
    TREATED_AREA,
    SOC_GAIN,
    NET,
    COST,
    OUTLAY,
    COST_PER_T,
    number("outlay_eur_t_co2e", "EUR/t CO2e", "Outlay over the horizon per net tonne, if any.", *_COST),
    number("cost_eur_t_c", "EUR/t C", "Cost over the horizon per tonne of soil carbon, if any.", *_COST),
    number("grain_change_t_dm_yr", "t/yr", "Change in dry grain.", "option_responses.grain_t_dm_ha_yr"),
    number(
        "grain_change_pct",
        "%",
        "The same, as a share of the baseline's.",
        "option_responses.grain_t_dm_ha_yr",
    ),
    number(
        "straw_change_t_dm_yr", "t/yr", "Change in dry straw removed.", "option_responses.straw_t_dm_ha_yr"
    ),
    number(
        "straw_change_pct",
        "%",
        "The same, as a share of the baseline's.",
        "option_responses.straw_t_dm_ha_yr",
    ),
    number("n_change_kg_yr", "kg/yr", "Change in synthetic N.", "option_responses.n_kg_ha_yr"),
    number("n_change_pct", "%", "The same, as a share of the baseline's.", "option_responses.n_kg_ha_yr"),
)

_ACCOUNT = (
    AREA,
    Column("treated_units", INT, "SimUs that change."),
    *_OUTCOMES,
    number("setup_eur_yr", "EUR/yr", "Set-up costs."),
    *account.NET_PARTS,
    *account.ITEMISED,
    *account.INTERVALS,
)

_RESCORING = (
    number("epic_area_pct", "%", "Share of the treated area where the simulator ran scenario and baseline."),
    number("claimed_soc_gain_t_c", "t C", "The model's gain on that area, at full adoption.", *_GAIN),
    number(
        "epic_soc_gain_t_c",
        "t C",
        "The simulator's own gain there, times any factor from measurements.",
        "option_responses.epic_soc_gain_t_c_ha",
    ),
    number(
        "extrapolated_area_pct", "%", "Share of the treated area flagged.", "option_responses.extrapolated"
    ),
)

_PRESENT_VALUES = (
    number("present_outlay_eur", "EUR", "All outlay so far, discounted to the first year.", *_COST),
    number("present_cost_eur", "EUR", "The same for the net cost.", *_COST),
)
# The sums of `policy_paths` that the summary repeats, by their name there and the calendar year.
MILESTONES = {
    (name, year): number(
        f"{stem}_{year}_{suffix}", unit, f"{words} by the end of {year}, if the policy runs then."
    )
    for year in MILESTONE_YEARS
    for name, stem, suffix, unit, words in (
        ("soil_removal_t_co2e", "soil_removal", "t_co2e", "t CO2e", "Soil removals"),
        ("net_t_co2e", "net", "t_co2e", "t CO2e", "Net benefit"),
        ("outlay_eur", "outlay", "eur", "EUR", "All outlay"),
    )
}

POLICY_SUMMARY = Table(
    "policy_summary",
    "Each policy's totals at its horizon. Intervals are about real soil and real emissions.",
    key=("policy",),
    columns=(
        POLICY,
        Column("objective", TEXT, "What the policy optimises."),
        Column("objective_unit", TEXT, "Unit of `objective_value` and `bound`."),
        *(HORIZON, START_YEAR, CLIMATE),
        Column("uptake_years", INT, "Years over which the land is enrolled.", "yr"),
        Column("simulator", TEXT, "The model that made the runs."),
        Column("confidence", FLOAT, "Confidence at which gains are optimised; missing for the mean."),
        OBJECTIVE_VALUE,
        number("bound", "", "Proven limit of the objective: no plan gains more, or costs less."),
        *_ACCOUNT,
        number(
            "unpaid_t_co2e", "t CO2e", "Net benefit of the policy's best plan that needs no outlay.", *_NET
        ),
        number("bought_t_co2e", "t CO2e", "The rest of the net benefit, which the outlay buys.", *_NET),
        number(
            "bought_eur_t_co2e", "EUR/t CO2e", "Outlay over the horizon per tonne bought, if any.", *_COST
        ),
        *_PRESENT_VALUES,
        *MILESTONES.values(),
        *_RESCORING,
        number("target_probability", "", "Chance of meeting the target, from joint draws.", *_GAIN),
        number("break_even_grain_t_co2e_t_dm", "t CO2e/t", "Grain leakage at which net CO2e is zero.", *_NET),
        number(
            "break_even_straw_t_co2e_t_dm", "t CO2e/t", "The same for straw, in place of its fates.", *_NET
        ),
        Column("zero_terms", TEXT, "Terms of net CO2e that the study sets to zero."),
        Column("organic_units", INT, "SimUs that keep their baseline because their soil is organic."),
    ),
)

POLICY_REGIONS = Table(
    "policy_regions",
    "Each policy's totals by region.",
    key=("policy", "region"),
    columns=(
        POLICY,
        REGION,
        COUNTRY,
        Column("main_scenario", TEXT, "The change that covers most cropland; missing if nothing changes."),
        *_ACCOUNT,
    ),
)

POLICY_UNCERTAINTY = Table(
    "policy_uncertainty",
    "What the doubt about each policy's net benefit is made of.",
    key=("policy", "source"),
    columns=(
        POLICY,
        Column("source", TEXT, "Source of doubt, such as `meta-model` or `N2O factors`."),
        Column(
            "variance_share", FLOAT, "Its share of the variance; a policy's shares sum to 1.", range=(0, 1)
        ),
        number("sd_t_co2e", "t CO2e", "The root of the variance that it adds."),
    ),
)

POLICY_CLIMATES = Table(
    "policy_climates",
    "Each policy's plan, unchanged, under each of the study's climates.",
    key=("policy", "climate"),
    columns=(POLICY, replace(CLIMATE, description="Name of the climate."), SOC_GAIN, NET),
)

POLICY_RESCORING = Table(
    "policy_rescoring",
    "The gain that each plan claims against that in the simulator's own runs, to which the model was fitted.",
    key=("policy", "region"),
    columns=(POLICY, REGION, *_RESCORING),
)

_PATH = (
    Column("years", INT, "Years since the policy began.", "yr"),
    Column("calendar_year", INT, "The year at whose end that is."),
    replace(SOC_GAIN, description="Mean gain by then.", made_from=("option_paths.soc_gain_t_c_ha",)),
    *(replace(column, description=f"{column.description} Summed so far.") for column in account.NET_PARTS),
    replace(NET, description="Net benefit by then, at the horizon's mean yearly emissions."),
    number("soil_removal_t_co2e_yr", "t CO2e/yr", "Soil removals in that year.", *_GAIN),
    number("emissions_t_co2e_yr", "t CO2e/yr", "Extra emissions in that year, on farms and elsewhere."),
    replace(TREATED_AREA, description="Cropland that is enrolled in that year."),
    replace(COST, description="Net cost in that year."),
    replace(OUTLAY, description="Outlay in that year."),
    number("outlay_eur", "EUR", "All outlay so far.", *_COST),
    *_PRESENT_VALUES,
    number("soc_left_t_c", "t C", "Gain at the horizon if the practices end then.", *_GAIN),
    number("net_left_t_co2e", "t CO2e", "Net benefit at the horizon if they end then.", *_NET),
)

POLICY_PATHS = Table(
    "policy_paths",
    "Each policy year by year, and what remains at the horizon if its practices end early.",
    key=("policy", "years"),
    columns=(
        POLICY,
        *_PATH,
        number("net_q05_t_co2e", "t CO2e", "5th percentile of the net benefit by then.", *_NET),
        number("net_q95_t_co2e", "t CO2e", "Its 95th percentile.", *_NET),
    ),
)

POLICY_REGION_PATHS = Table(
    "policy_region_paths",
    "`policy_paths` by region.",
    key=("policy", "region", "years"),
    columns=(POLICY, REGION, *_PATH),
)

POLICY_BUDGETS = Table(
    "policy_budgets",
    "Each policy's plan for a range of budgets, by region. Plans are within about 1 % of the best.",
    key=("policy", "budget_eur_yr", "region"),
    columns=(
        POLICY,
        number("budget_eur_yr", "EUR/yr", "The budget of the whole plan."),
        REGION,
        Column("is_policy", FLAG, "This is the policy's own plan."),
        *(TREATED_AREA, SOC_GAIN, NET, COST, OUTLAY),
    ),
)

POLICY_SENSITIVITY = Table(
    "policy_sensitivity",
    "The same plan with one assumption changed at a time.",
    key=("policy", "assumption", "value"),
    columns=(
        POLICY,
        Column(
            "assumption", TEXT, "A key of `[accounting]`, or `start_delay_years` with the end date fixed."
        ),
        Column("value", FLOAT, "Its value."),
        Column("is_study_value", FLAG, "The value that the study uses."),
        SOC_GAIN,
        NET,
        COST_PER_T,
    ),
)

POLICY_COMPARISONS = Table(
    "policy_comparisons",
    "Each policy beside other plans.",
    key=("policy", "plan"),
    columns=(
        POLICY,
        Column(
            "plan",
            TEXT,
            "`policy`; `nothing`; `blanket`, the best single scenario within the limits, which may be "
            "nothing; `untargeted`, the best on a random share of the land; `cheapest` within the margin; "
            "`flat_payment`.",
        ),
        replace(SCENARIO, description="The scenario of a blanket or untargeted plan."),
        Column("within_limits", FLAG, "The plan meets the policy's limits; an untargeted one, on average."),
        OBJECTIVE_VALUE,
        *_OUTCOMES,
    ),
)

POLICY_LIMITS = Table(
    "policy_limits",
    "How much of each limit the plan uses, and what loosening it would be worth.",
    key=("policy", "position"),
    columns=(
        POLICY,
        Column("position", INT, "Order of the limits."),
        Column("limit_name", TEXT, "The quantity, which gives the unit."),
        Column("side", TEXT, "`at_most` or `at_least`."),
        Column("place", TEXT, "Country or region; missing for an overall limit."),
        Column("cap", FLOAT, "The cap or floor."),
        Column("used", FLOAT, "The plan's total."),
        Column("shadow_price", FLOAT, "Objective gained per unit loosened, if SimUs could be split."),
    ),
)

ABATEMENT_CURVE = Table(
    "abatement_curve",
    "Net CO2e in order of cost per tonne, over the options that the policy allows. It ignores the budget, "
    "other limits on totals, clusters and set-up costs. Small steps are merged.",
    key=("policy", "step"),
    columns=(
        POLICY,
        Column("step", INT, "Order of the steps."),
        number("marginal_cost_eur_t_co2e", "EUR/t CO2e", "Net cost per tonne of this step.", *_COST, *_NET),
        replace(NET, description="Net benefit up to and including this step."),
        replace(COST, description="Net cost up to and including this step."),
    ),
)

POLICY_TRADE_OFFS = Table(
    "policy_trade_offs",
    "Best plans within the limits as one outcome gets more weight, from the policy itself (point 0) on.",
    key=("policy", "point"),
    columns=(
        POLICY,
        Column("point", INT, "Order along the curve."),
        Column("outcome", TEXT, "The column of this table that is set against `objective_value`."),
        OBJECTIVE_VALUE,
        *_OUTCOMES,
    ),
)

POLICY_TABLES = (
    *(POLICY_SUMMARY, ASSIGNMENTS, POLICY_REGIONS, POLICY_UNCERTAINTY, POLICY_CLIMATES, POLICY_RESCORING),
    *(POLICY_PATHS, POLICY_REGION_PATHS, POLICY_BUDGETS, POLICY_SENSITIVITY, POLICY_COMPARISONS),
    *(POLICY_LIMITS, ABATEMENT_CURVE, POLICY_TRADE_OFFS),
)
