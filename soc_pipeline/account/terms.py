"""The building blocks from which `items` declares the account."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from soc_pipeline.account.crops import CropGroup
from soc_pipeline.contracts.responses import Flows, Material

Amount = np.ndarray | float  # a plain number stands for the same in every unit and option
# Deductions from the soil's gain; emissions on the farm; emissions elsewhere; and money.
Group = Literal["soil", "farm", "elsewhere", "cost"]


@dataclass(frozen=True)
class Changes:
    """What options change against the baseline, per hectare. Arrays are (units, options).

    A flow or a material that is left out does not change.
    """

    years: float  # for how long the flows differ
    gain_t_c: np.ndarray  # soil carbon gained by the end of those years
    flows: Flows  # differences in yearly means; those of CROP_FLOWS need not be split by crop
    # What each material that is taken from others stores in a field such as this one.
    gain_by_material: Mapping[Material, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Estimate:
    """A central value, and its standard deviation as a percentage of that value."""

    value: float
    error_pct: float


@dataclass(frozen=True, eq=False)
class Factor:
    """An uncertain number. Its name is also its key in the study file, and its source is its entry there."""

    name: str
    default: Estimate
    doubt: str  # the row of `policy_uncertainty` under which its error counts
    source: str
    section: Literal["accounting", "prices"] | None = "accounting"  # None if only its error can be set
    is_share: bool = False  # it cannot exceed 1
    wet: Estimate | None = None  # with `dry`, the default where the unit's climate is known
    dry: Estimate | None = None
    by_place: bool = False  # a study may give a table of it by place
    by_crop: Callable[[CropGroup], float] | None = None  # the multiple that applies to a group of crops
    follows: "Factor | None" = None  # it errs with that factor, and takes its value if only that is stated
    only_if_stated: bool = False  # it has no default
    zero_if_stated: "Factor | None" = None  # that factor takes its place


class Rates(Protocol):
    """What a driver may ask of the study's settings."""

    @property
    def credits_extra_production(self) -> bool: ...

    def weigh(self, factor: Factor, flows: Flows, name: str) -> Amount:
        """The sum over crops of the flow times each crop's value of the factor."""


# The amount of something that causes an item. A plain 0 saves the work for an amount that no option has.
Driver = Callable[[Changes, Rates], Amount]


@dataclass(frozen=True)
class Term:
    """driver x constant x the product of the factors.

    A factor that differs by crop is applied inside the driver, before crops are added up. It is listed here
    all the same, for its error.
    """

    driver: Driver
    factors: tuple[Factor, ...] = ()
    constant: float = 1

    def times(self, factor: Factor, constant: float = 1) -> "Term":
        return Term(self.driver, (*self.factors, factor), self.constant * constant)


@dataclass(frozen=True, eq=False)
class Item:
    """One line of the account, which is the sum of its terms. A positive amount is a harm or a cost.

    Items of the soil are t CO2e at the end of the period, and emissions are t CO2e in each of its years.
    Costs are EUR a year.
    """

    name: str
    label: str
    group: Group
    terms: tuple[Term, ...]

    @property
    def column(self) -> str:
        """Its name in tables of totals."""
        return f"{self.name}_eur_yr" if self.group == "cost" else f"{self.name}_t_co2e"
