"""The account of some changes: each item, the net benefit to the climate, and the cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from soc_pipeline.account.factors import Factors, Land, priced
from soc_pipeline.account.items import CO2_PER_C, COST_ITEMS, EMISSION_ITEMS
from soc_pipeline.account.settings import Accounting, Prices
from soc_pipeline.account.terms import Amount, Changes, Driver, Factor, Group, Item, Term
from soc_pipeline.contracts.responses import PRACTICE_COST, Flows, against_baseline


@dataclass(frozen=True)
class Balance:
    """Everything is per hectare and shaped (units, options), and is worked out when it is first read.

    soil removal = additionality x permanence x (44/12 x gain - the soil's items)
    net          = soil removal - additionality x years x yearly emissions, on the farm and elsewhere

    A loss of soil carbon counts in full, since doubting permanence must not make any option look better.
    """

    changes: Changes
    factors: Factors
    _drivers: dict[Driver, Amount] = field(default_factory=dict, init=False, repr=False)

    def amount(self, item: Item) -> np.ndarray:
        """The item before discounts: t CO2e over the whole period, or EUR a year."""
        return self._sum([item])

    def discounted(self, group: Group) -> np.ndarray:
        """The sum of a group of emission items, after discounts."""
        return self.discount(group) * self._sum([item for item in EMISSION_ITEMS if item.group == group])

    def discount(self, group: Group) -> Amount:
        """The share of the group's items that counts."""
        accounting = self.factors.accounting
        if group == "cost":
            return 1
        if group != "soil" or accounting.permanence == 1:
            return accounting.additionality
        return accounting.additionality * np.where(self._stored_t_co2e > 0, accounting.permanence, 1)

    @cached_property
    def soil_removal_t_co2e(self) -> np.ndarray:
        return self.discount("soil") * self._stored_t_co2e

    @cached_property
    def _stored_t_co2e(self) -> np.ndarray:
        soil_items = [item for item in EMISSION_ITEMS if item.group == "soil"]
        return CO2_PER_C * self.changes.gain_t_c - self._sum(soil_items)

    @cached_property
    def net_t_co2e(self) -> np.ndarray:
        emitted = self._sum([item for item in EMISSION_ITEMS if item.group != "soil"])
        return self.soil_removal_t_co2e - self.discount("farm") * emitted

    @cached_property
    def cost_eur_yr(self) -> np.ndarray:
        return self._sum(COST_ITEMS)

    def terms(self, items: Sequence[Item]) -> Iterator[tuple[Term, np.ndarray]]:
        """Each term that is not zero throughout, with its amount after discounts."""
        for item in items:
            for term in item.terms:
                if np.any(driver := self._driver(term.driver)) and np.any(rate := self._rate(item, term)):
                    amount = priced(self.discount(item.group) * rate, driver)
                    yield term, np.broadcast_to(amount, self.changes.gain_t_c.shape)

    def _sum(self, items: Sequence[Item]) -> np.ndarray:
        # Rates are small arrays and drivers large ones, so each driver's rates are added up first.
        rates: dict[Driver, Amount] = {}
        for item in items:
            for term in item.terms:
                if np.ndim(driver := self._driver(term.driver)) or driver:
                    rates[term.driver] = rates.get(term.driver, 0.0) + self._rate(item, term)
        total = np.zeros(self.changes.gain_t_c.shape)
        for each, rate in rates.items():
            total += priced(rate, self._driver(each))
        return total

    def _rate(self, item: Item, term: Term) -> Amount:
        years = self.changes.years if item.group in ("farm", "elsewhere") else 1
        values = (self.factors.value(factor) for factor in term.factors if not factor.by_crop)
        return math.prod(values, start=term.constant * years)

    def _driver(self, driver: Driver) -> Amount:
        if driver not in self._drivers:
            self._drivers[driver] = driver(self.changes, self.factors)
        return self._drivers[driver]


def flow_changes(flows: Flows, baseline: np.ndarray, stated_cost_eur_ha: Amount = 0) -> Flows:
    """The flows less each unit's under its baseline, with the costs that the study states added to them."""
    amounts = dict(flows.amounts)
    if np.any(stated_cost_eur_ha):
        amounts[PRACTICE_COST] = amounts.get(PRACTICE_COST, 0) + np.asarray(stated_cost_eur_ha)
    by_crop = {
        name: np.stack([against_baseline(of_crop, baseline) for of_crop in values])
        for name, values in flows.by_crop.items()
    }
    changes = {name: against_baseline(values, baseline) for name, values in amounts.items() if values.any()}
    return Flows(changes, flows.crops, by_crop)


def zero_items(accounting: Accounting) -> list[str]:
    """The names of the items that the study's factors make zero whatever the plan, and `soc` if that is."""
    factors = Factors(accounting, Prices(), Land.of(pd.DataFrame(index=[0])))

    def is_zero(factor: Factor) -> bool:
        by_crop_or_place = isinstance(getattr(accounting, factor.name, None), dict)
        return not by_crop_or_place and not np.any(factors.value(factor))

    names = [
        item.name for item in EMISSION_ITEMS if all(any(map(is_zero, term.factors)) for term in item.terms)
    ]
    return [*names, "soc"] if accounting.permanence == 0 else names


def per_tonne(eur_yr: ArrayLike, years: ArrayLike, tonnes: ArrayLike) -> np.ndarray:
    """Cost over the years per tonne gained in them.

    It is missing where nothing is gained, and also for a saving, since fewer tonnes would make a negative
    cost per tonne look better.
    """
    meaningful = np.greater(tonnes, 0) & np.greater_equal(eur_yr, 0)
    return np.multiply(eur_yr, years) / np.where(meaningful, tonnes, np.nan)
