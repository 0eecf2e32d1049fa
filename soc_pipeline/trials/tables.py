"""Tables of field trials. A quantity without a unit is in the trial's, which `trial_summary` gives."""

from dataclasses import replace

from soc_pipeline.account.tables import ACCOUNT_COLUMNS
from soc_pipeline.core.schema import FLAG, FLOAT, INT, TEXT, Column, Table

STOCK, CONCENTRATION = "t C/ha", "%"
TRIAL = Column("trial", TEXT, "Name of the trial.")
UNIT = Column("unit", TEXT, "Unit of the trial's carbon and effects: `%` or `t C/ha`.")
PLOT = Column("plot", TEXT, "Randomised plot, after its block if there is one.")
BLOCK = Column("block", TEXT, "Pair, block or site.")
ARM = Column("arm", TEXT, "Treatment, or dose.")
FIELD = Column(
    "field", TEXT, "Field of the population: its name or row, or a SimU's `unit_id` or else `simu_id`."
)
POLICY = Column("policy", TEXT, "`unconstrained`, `blanket: <arm>`, or a policy of the trial.")
AREA = Column("area_ha", FLOAT, "Area; missing for a plot that has none.", "ha", (0, 2e9))
COVARIATE = Column("covariate", TEXT, "`baseline`, or a column that the study names.")
LEVEL = Column("level", TEXT, "The category that is compared with the covariate's first; empty for a slope.")
NUMBER = Column("number", FLOAT, "The value, if it is numeric.")
CATEGORY = Column("category", TEXT, "The value, if it is categorical.")
LOW = Column("low", FLOAT, "Lower limit of the 95 % interval.")
HIGH = Column("high", FLOAT, "Upper limit of the 95 % interval.")
_MEASURED = ("trial_plots.outcome", "trial_plots.baseline", "trial_covariates.number")
_ESTIMATE = (
    Column("estimate", FLOAT, "The estimate.", made_from=_MEASURED),
    Column("std_error", FLOAT, "Its standard error under the design."),
    LOW,
    HIGH,
    Column("p_value", FLOAT, "Two-sided, against zero.", range=(0, 1)),
)
_PREDICTED = ("trial_field_values.number", *_MEASURED)
PREDICTED_GAIN = Column(
    "predicted_gain",
    FLOAT,
    "Mean gain over all the population's area, from each field's `shrunk_effect`. `trial_values` has "
    "the held-out gain.",
    made_from=_PREDICTED,
)


def in_words(unit: str) -> str:
    """The unit of an effect. A change in a concentration, given in %, would read as a relative one."""
    return "percentage points" if unit == CONCENTRATION else unit


def trial_topic(trial: str) -> str:
    """The topic of every note on that trial, whether on its data, its analysis or its policies."""
    return f"trial {trial}"


TRIAL_PLOTS = Table(
    "trial_plots",
    "Each plot's carbon before and after treatment, as the mean of its cores.",
    key=("trial", "plot"),
    columns=(
        *(TRIAL, PLOT, BLOCK, ARM, AREA, UNIT),
        Column("site", TEXT, "The farm or station at which the plot lies, if the file says."),
        Column("baseline", FLOAT, "Carbon before treatment."),
        Column("baseline_std_error", FLOAT, "From the spread of its cores."),
        Column("baseline_cores", INT, "Cores with a baseline."),
        Column("outcome", FLOAT, "Carbon after treatment."),
        Column("outcome_std_error", FLOAT, "From the spread of its cores."),
        Column("outcome_cores", INT, "Cores with an outcome."),
    ),
)

TRIAL_COVARIATES = Table(
    "trial_covariates",
    "Each plot's covariates, the baseline among them.",
    key=("trial", "plot", "covariate"),
    columns=(TRIAL, PLOT, COVARIATE, NUMBER, CATEGORY),
)

TRIAL_FLAGS = Table(
    "trial_flags",
    "Samples that look implausible, which are still used, and samples that lack a value.",
    key=("trial", "sample"),
    columns=(
        TRIAL,
        Column("sample", TEXT, "Its plot, core, time and depth."),
        PLOT,
        Column("reason", TEXT, "What is wrong with it."),
    ),
)

TRIAL_FIELDS = Table(
    "trial_fields",
    "The population that a trial's policies choose among.",
    key=("trial", "field"),
    columns=(TRIAL, FIELD, replace(AREA, made_from=("simus.cropland_ha",))),
)

TRIAL_FIELD_VALUES = Table(
    "trial_field_values",
    "Each field's covariates, place and costs.",
    key=("trial", "field", "covariate"),
    columns=(TRIAL, FIELD, COVARIATE, NUMBER, CATEGORY),
)

TRIAL_SUMMARY = Table(
    "trial_summary",
    "What each trial was, and what it supports.",
    key=("trial",),
    columns=(
        TRIAL,
        UNIT,
        Column("depth_cm", FLOAT, "Depth of the results.", "cm"),
        Column("duration_years", FLOAT, "Time over which the effects arose.", "yr"),
        Column("randomised", FLAG, "Whether arms were assigned at random."),
        Column("design", TEXT, "`complete`, `blocked` or `paired`."),
        Column("plots", INT, "Plots with an outcome."),
        Column("blocks", INT, "Blocks, or 0."),
        Column("sites", INT, "Sites at which the plots lie; 1 if the file does not say."),
        Column("control", TEXT, "The arm that effects are measured against."),
        Column("learner", TEXT, "How effects were learned."),
        Column("recommendation", TEXT, "`target`, `blanket` or `nothing`.", made_from=_MEASURED),
        Column("recommended_arm", TEXT, "The arm of a blanket recommendation."),
        Column(
            "verdict",
            TEXT,
            "The average effect, whether targeting helps, the advice, and any doubt about the data.",
        ),
        Column(
            "p_gain", FLOAT, "Permutation p-value of the held-out gain over treating nobody.", range=(0, 1)
        ),
        Column("p_over_blanket", FLOAT, "The same, over the best blanket policy.", range=(0, 1)),
        Column("p_paper_return", FLOAT, "The same, of the paper's return.", range=(0, 1)),
        Column("null_paper_return", FLOAT, "The paper's return, on average, if treatment did nothing."),
        Column("assignments", INT, "Assignments in the permutation test, the real one included."),
        Column("fields", INT, "Fields in the population."),
        Column("effective_plots", FLOAT, "Effective sample size of the plots, weighted to the population."),
        Column("imbalance", FLOAT, "Largest gap left between their mean covariates and the fields'.", "SD"),
        Column(
            "outside_share", FLOAT, "Share of the population's area outside the trial's range.", range=(0, 1)
        ),
    ),
)

TRIAL_VALUES = Table(
    "trial_values",
    "What targeting gains, per unit of all the area, on plots that the rule was not learned from.",
    key=("trial", "top_share"),
    columns=(
        TRIAL,
        Column(
            "top_share", FLOAT, "Most of the area that the rule may treat; 1 is the headline.", range=(0, 1)
        ),
        Column("treated_share", FLOAT, "Share of the held-out area that it treated.", range=(0, 1)),
        Column("gain", FLOAT, "Held-out gain over treating nobody.", made_from=_MEASURED),
        LOW,
        HIGH,
        Column(
            "std_error", FLOAT, "From the spread of blocks or plots; the interval is wider than it implies."
        ),
        Column(
            "over_blanket",
            FLOAT,
            "Held-out gain over the best single arm, the control included, on a random `top_share` of area.",
        ),
        replace(LOW, name="over_blanket_low"),
        replace(HIGH, name="over_blanket_high"),
        Column("paper_return", FLOAT, "The paper's in-sample return, which also credits untreated plots."),
    ),
)

TRIAL_EFFECTS = Table(
    "trial_effects",
    "Average effect of each arm against the control. A dose trial adds the arm `per unit of dose`.",
    key=("trial", "arm", "method"),
    columns=(
        TRIAL,
        ARM,
        Column("method", TEXT, "`difference` in means, `adjusted`, or `transported` to the fields in range."),
        Column("adjusted_for", TEXT, "Covariates that the estimate is adjusted for."),
        *_ESTIMATE,
    ),
)

TRIAL_MODERATION = Table(
    "trial_moderation",
    "Change in each arm's effect per unit of a covariate, taken one at a time.",
    key=("trial", "arm", "covariate", "level"),
    columns=(TRIAL, ARM, COVARIATE, LEVEL, *_ESTIMATE),
)

TRIAL_LEFT_OUT = Table(
    "trial_block_left_out",
    "Average effects and moderation with each block or site left out in turn.",
    key=("trial", "block", "arm", "method", "covariate", "level"),
    columns=(
        *(TRIAL, BLOCK, ARM),
        Column("method", TEXT, "`difference`, `adjusted` or `moderation`."),
        replace(COVARIATE, description="The covariate of a moderation; otherwise empty."),
        LEVEL,
        *_ESTIMATE,
    ),
)

TRIAL_CURVES = Table(
    "trial_curves",
    "Each arm's fitted outcome and effect along each numeric covariate, averaged over the others.",
    key=("trial", "covariate", "arm", "value"),
    columns=(
        *(TRIAL, COVARIATE, ARM),
        Column("value", FLOAT, "Value of the covariate."),
        Column("outcome", FLOAT, "Fitted carbon after treatment.", made_from=_MEASURED),
        Column("effect", FLOAT, "That, less the control's.", made_from=_MEASURED),
        LOW,
        HIGH,
    ),
)

TRIAL_FIELD_EFFECTS = Table(
    "trial_field_effects",
    "Predicted effect of each arm on each field.",
    key=("trial", "field", "arm"),
    columns=(
        *(TRIAL, FIELD, ARM),
        Column("effect", FLOAT, "Missing for a field that policies may not treat.", made_from=_PREDICTED),
        Column(
            "shrunk_effect",
            FLOAT,
            "What policies count on: the effect, drawn towards the fields' mean as far as held-out plots "
            "leave the differences between fields in doubt.",
            made_from=_PREDICTED,
        ),
        Column("outside", FLAG, "Whether a covariate is missing or beyond what the trial saw."),
    ),
)

TRIAL_POLICIES = Table(
    "trial_policies",
    "Each policy's gain and account, for the trial's depth and duration. Totals are missing without areas, "
    "tonnes without stocks, and euros if the trial states no cost.",
    key=("trial", "policy"),
    columns=(
        TRIAL,
        POLICY,
        Column("objective", TEXT, "`soc` or `net_co2e`; missing for a blanket policy."),
        Column("supported", FLAG, "Whether the trial shows that this plan, at its own share, gains carbon."),
        Column("headline", TEXT, "The plan's results, in words."),
        Column("treated_ha", FLOAT, "Area treated.", "ha"),
        Column("treated_share", FLOAT, "Its share of the population's area.", range=(0, 1)),
        PREDICTED_GAIN,
        replace(LOW, name="gain_low", description="Lower limit of the real mean gain's 95 % interval."),
        replace(HIGH, name="gain_high", description="Its upper limit."),
        Column("net_t_co2e_ha", FLOAT, "Mean net benefit over all the area.", "t CO2e/ha"),
        Column("net_q05_t_co2e_ha", FLOAT, "Its 5th percentile.", "t CO2e/ha"),
        Column("net_q95_t_co2e_ha", FLOAT, "Its 95th percentile.", "t CO2e/ha"),
        Column("cost_eur_ha_yr", FLOAT, "Mean net cost over all the area.", "EUR/ha/yr"),
        *ACCOUNT_COLUMNS,
        Column("outlay_eur_yr", FLOAT, "Sum of the positive costs.", "EUR/yr"),
        Column("unpaid_t_co2e", FLOAT, "Net benefit on fields whose treatment costs nothing.", "t CO2e"),
        Column("bought_t_co2e", FLOAT, "Net benefit on the others.", "t CO2e"),
        Column("bought_eur_t_co2e", FLOAT, "Outlay over the trial's years per tonne of that.", "EUR/t CO2e"),
        Column("gap", FLOAT, "Proven most that any plan could add to the objective, as a share of it."),
    ),
)


def _policy_columns(*units: str) -> list[str]:
    return [column.name for column in TRIAL_POLICIES.columns if column.unit in units]


# The columns of `trial_policies` that a trial cannot fill without each of these.
_PAYMENTS = ["unpaid_t_co2e", "bought_t_co2e", "bought_eur_t_co2e"]
NEED_STOCKS = [*_policy_columns("t C", "t CO2e", "t CO2e/ha"), "net_positive_probability", *_PAYMENTS]
NEED_COSTS = [*_policy_columns("EUR/yr", "EUR/ha/yr"), *_PAYMENTS]
NEED_AREAS = _policy_columns("ha", "t C", "t CO2e", "EUR/yr")

TRIAL_ASSIGNMENTS = Table(
    "trial_assignments",
    "The arm that each policy, other than the blanket ones, gives each field.",
    key=("trial", "policy", "field"),
    columns=(TRIAL, POLICY, FIELD, replace(ARM, made_from=_PREDICTED)),
)

TRIAL_BUDGET_CURVE = Table(
    "trial_budget_curve",
    "The most soil carbon that each budget is predicted to buy, with no other limit.",
    key=("trial", "point"),
    columns=(
        TRIAL,
        Column("point", INT, "Order along the curve."),
        Column("budget", FLOAT, "Outlay or, if the trial states no cost, area treated."),
        Column(
            "budget_unit", TEXT, "`EUR/yr` or `ha`; for plots without areas, `EUR/ha/yr` or `%` of the area."
        ),
        PREDICTED_GAIN,
        Column("soc_gain_t_c", FLOAT, "The same in all, for stocks on fields with areas.", "t C"),
    ),
)

TRIAL_SIZING = Table(
    "trial_sizing",
    "Simulated power and regret of future trials with two equal arms.",
    key=("trial", "plots", "cores"),
    columns=(
        TRIAL,
        Column("plots", INT, "Plots in all."),
        Column("cores", INT, "Cores per plot and sampling."),
        Column("power", FLOAT, "Chance of finding the average effect at 5 %.", range=(0, 1)),
        Column("moderation_power", FLOAT, "Chance of finding its slope on the baseline.", range=(0, 1)),
        Column("regret", FLOAT, "Mean gain that targeting forgoes, against knowing every field's effect."),
        Column("blanket_regret", FLOAT, "The same for giving every field the arm that looks better."),
    ),
)

INGESTED = (TRIAL_PLOTS, TRIAL_COVARIATES, TRIAL_FLAGS, TRIAL_FIELDS, TRIAL_FIELD_VALUES)
RESULTS = (
    *(TRIAL_SUMMARY, TRIAL_VALUES, TRIAL_EFFECTS, TRIAL_MODERATION, TRIAL_LEFT_OUT, TRIAL_CURVES),
    *(TRIAL_FIELD_EFFECTS, TRIAL_SIZING),
)
PLANS = (TRIAL_POLICIES, TRIAL_ASSIGNMENTS, TRIAL_BUDGET_CURVE)
