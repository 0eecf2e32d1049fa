"""Policies in the study file: what each aims for, and the rules that bind its plan."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from soc_pipeline.account.settings import Accounting, Amount, Prices, Share, refuse_repeats
from soc_pipeline.core.settings import Section, Year
from soc_pipeline.sources.readers.settings import Label


@dataclass(frozen=True)
class LimitedQuantity:
    """What a limit is on."""

    subject: str
    unit: str  # as it follows a number in a sentence
    total: str  # the total that it is made from
    as_pct: bool = False  # as a percentage of that total on all the land, or under the baseline
    with_setup: bool = False  # set-up costs count too
    is_change: bool = False  # the limit is on the subject's change from the baseline

    @property
    def words(self) -> str:
        return f"change in {self.subject}" if self.is_change else self.subject


QUANTITIES = {
    "outlay_eur_yr": LimitedQuantity("outlay", " EUR a year", "outlay_eur_yr", with_setup=True),
    "cost_eur_yr": LimitedQuantity("net cost", " EUR a year", "cost_eur_yr", with_setup=True),
    "treated_area_ha": LimitedQuantity("changed cropland", " ha", "treated_area_ha"),
    "treated_area_pct": LimitedQuantity("changed cropland", " %", "treated_area_ha", as_pct=True),
    "treated_units": LimitedQuantity("changed SimUs", "", "treated_units"),
    "treated_units_pct": LimitedQuantity("changed SimUs", " %", "treated_units", as_pct=True),
    "grain_t_dm_yr": LimitedQuantity("harvests", " t a year", "grain_t_dm_yr"),
    "grain_change_pct": LimitedQuantity("harvests", " %", "grain_t_dm_yr", as_pct=True, is_change=True),
    "straw_t_dm_yr": LimitedQuantity("straw removed", " t a year", "straw_t_dm_yr"),
    "straw_change_pct": LimitedQuantity("straw removed", " %", "straw_t_dm_yr", as_pct=True, is_change=True),
    "n_kg_yr": LimitedQuantity("synthetic N", " kg a year", "n_kg_yr"),
    "n_change_pct": LimitedQuantity("synthetic N", " %", "n_kg_yr", as_pct=True, is_change=True),
    "soc_gain_t_c": LimitedQuantity("soil carbon gained", " t C", "soc_gain_t_c"),
    "net_t_co2e": LimitedQuantity("net benefit", " t CO2e", "net_t_co2e"),
}
OBJECTIVE_UNITS = {"net_co2e": "t CO2e", "soc": "t C", "money": "EUR/yr", "cost": "EUR/yr"}


@dataclass(frozen=True)
class Period:
    """The years and the climate over which options are followed. None stands for the policy's default."""

    horizon_years: int
    start_year: int | None
    climate: str | None
    uptake_years: int = 1


class TotalLimit(Section):
    quantity: Literal[*QUANTITIES]  # type: ignore[valid-type]
    """What is limited, as a total. `_change_pct` is against the baseline (-2 is a loss of 2 %); grain, straw
    and N without it are whole amounts, the baseline's included. Grain is the dry harvest of all crops,
    straw is what is taken off the field, and N is synthetic N."""
    at_most: float | dict[Label, float] | None = None
    """The cap; with `per`, one for each place, or a table of caps by code, perhaps with a `default`."""
    at_least: float | dict[Label, float] | None = None
    """The floor, in the same forms."""
    per: Literal["country", "region"] | None = None
    """Hold each country or region to the limit. Without it, the limit is on the overall total."""

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.at_most is None and self.at_least is None:
            raise ValueError("give at_most, at_least or both")
        if self.per is None and (isinstance(self.at_most, dict) or isinstance(self.at_least, dict)):
            raise ValueError('a table by code needs per = "country" or per = "region"')
        return self


class SetupCost(Section):
    eur_yr: Amount
    """Paid once in each region where any unit changes to the scenario, as an annuity, EUR/yr."""
    scenario: Label | None = None
    """Without it, every scenario."""
    place: Label | None = None
    """Region or country code. Without it, every region."""


class Rules(Section):
    """What binds a plan, whether its gains come from a simulator or from a field trial."""

    budget_eur_yr: float | None = None
    """Cap on the yearly cost, EUR/yr, set-up costs included."""
    cost_basis: Literal["outlay", "net"] = "outlay"
    """The cost that the budget caps and that is minimised. `outlay` sums the positive costs only: one farm's
    saving does not pay another's subsidy. `net` lets it."""
    limits: tuple[TotalLimit, ...] = ()
    """Further limits, in any mix."""
    allowed_scenarios: tuple[Label, ...] | dict[Label, tuple[Label, ...]] | None = None
    """The only scenarios to change to; or a table of such lists by place, perhaps with a `default`."""
    setup: tuple[SetupCost, ...] = ()
    """Set-up costs. An entry with a scenario beats one without, then a region beats its country."""
    cluster_by: str | None = None
    """A column of the units, such as `region`. Units that share its value get the same scenario."""

    @model_validator(mode="after")
    def _coherent_rules(self) -> Self:
        if self.cost_basis == "outlay" and (self.budget_eur_yr or 0) < 0:
            raise ValueError('budget_eur_yr is negative; only cost_basis = "net" can demand a saving')
        refuse_repeats("setup", [(cost.place, cost.scenario) for cost in self.setup])
        return self


class FlatPayment(Section):
    eur_ha_yr: Amount
    """Paid for each hectare that changes, EUR/ha/yr."""
    scenarios: tuple[Label, ...] | None = None
    """What is paid for. Without it, any scenario that the policy allows and that gains soil carbon."""


class Policy(Rules):
    name: str = Field(min_length=1)
    """Any text, different for each policy."""
    objective: Literal["net_co2e", "soc", "money", "cost"] = "net_co2e"
    """Maximise net CO2e, soil carbon, or the carbon's worth less the net cost; or minimise the cost of
    reaching a target or a level of soil carbon."""
    horizon_years: int = Field(20, ge=1, le=200)
    """Years that the practices run. 20 is the customary period for counting a change in soil carbon."""
    start_year: Year | None = None
    """The scheme's first calendar year. Without it, the first simulated year."""
    uptake_years: int = Field(1, ge=1)
    """Enrol an equal share of each changed SimU in each of this many years. The horizon still ends
    `horizon_years` after the start, and the budget caps the year of full uptake."""
    discount_pct: float = Field(0, ge=0, le=100)
    """Yearly rate for the present values of outlay and cost, %. Tonnes and the budget are not discounted."""
    climate: Label | None = None
    """The climate to plan for. Without it, the mean over the study's climates."""
    carbon_price_eur_t_co2e: Amount | None = None
    """For the objective `money`: what a tonne of net CO2e is worth, EUR."""
    target_t_co2e: float | None = None
    """Net CO2e over the horizon, t. The objective `cost` must reach it; others report their chance of it."""
    target_t_c: float | None = None
    """The same for the gain in soil carbon, t C."""
    confidence: float | None = Field(None, ge=0.5, lt=1)
    """Count only the gain, stock or net CO2e that each SimU reaches with this probability, given all the
    errors of the intervals: 0.75 takes the 25th percentile. Without it, the mean."""
    min_soc_t_c_ha: Amount | dict[Label, Amount] | None = None
    """Stock that each SimU must hold at the horizon, t C/ha; or a table of them by place."""
    min_soc_quantile: Share | None = None
    """The same, as a quantile of the baseline's stock at the horizon over the region's cropland."""
    out_of_reach: Literal["fail", "closest", "exempt"] = "fail"
    """If no scenario brings a SimU to that stock: fail the policy, take the closest, or exempt the SimU."""
    max_n_kg_ha: Amount | dict[Label, Amount] | None = None
    """Highest mean N rate of a scenario to change to, kg N/ha/yr; or a table of them by place. A run within
    1 % of it passes, since the N of a calendar year swings in a rotation."""
    mandatory: bool = False
    """Hold baselines, too, to `max_n_kg_ha` and `allowed_scenarios`. Otherwise a SimU may always stay."""
    allow_extrapolation: bool = False
    """Let the plan choose management outside the range that was simulated."""
    organic_soil_pct: float = Field(12, gt=0, le=100)
    """SimUs with more organic carbon than this, % by mass, keep their baseline. 12 is the lower bound in the
    IPCC's definition of organic soils."""
    flat_payment: FlatPayment | None = None
    """A payment to compare with the plan, taken up wherever it covers the cost."""
    margin_pct: float = Field(5, gt=0, lt=100)
    """Also find the cheapest plan whose objective is within this margin of the best, %."""
    trade_off: Literal["grain", "straw", "n", "cost", "outlay", "area", "soc", "net_co2e"] = "grain"
    """The outcome that the trade-off curve sets against the objective."""

    @property
    def period(self) -> Period:
        return Period(self.horizon_years, self.start_year, self.climate, self.uptake_years)

    @model_validator(mode="after")
    def _coherent_goal(self) -> Self:
        targets = [self.target_t_co2e, self.target_t_c]
        levels = [self.min_soc_t_c_ha, self.min_soc_quantile]
        if self.uptake_years > self.horizon_years:
            raise ValueError("uptake_years is longer than horizon_years; lower it, or lengthen the horizon")
        if None not in targets:
            raise ValueError("give target_t_co2e or target_t_c, not both")
        if None not in levels:
            raise ValueError("give min_soc_t_c_ha or min_soc_quantile, not both")
        if (self.objective == "money") != (self.carbon_price_eur_t_co2e is not None):
            raise ValueError('objective = "money" and carbon_price_eur_t_co2e go together')
        demands = any(value is not None for value in targets + levels) or self.limits or self.mandatory
        if self.objective == "cost" and not demands:
            raise ValueError('objective = "cost" needs something to reach, such as target_t_co2e')
        return self


@dataclass(frozen=True)
class OptionSettings:
    """All that bears on the prices and emissions of options."""

    periods: tuple[Period, ...]
    prices: Prices
    practices_eur_ha_yr: dict[str, float]
    accounting: Accounting


@dataclass(frozen=True)
class PolicySettings:
    """All that bears on one policy's plan."""

    policy: Policy
    prices: Prices
    practices_eur_ha_yr: dict[str, float]
    accounting: Accounting
    seed: int
