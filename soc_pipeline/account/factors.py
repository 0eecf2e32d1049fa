"""The value that each factor has for each unit, from the study's settings, the place and the climate."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from soc_pipeline.account.crops import crop_group
from soc_pipeline.account.n2o import LEACHED
from soc_pipeline.account.settings import WETNESS, Accounting, Prices
from soc_pipeline.account.terms import Amount, Estimate, Factor
from soc_pipeline.contracts.responses import Flows
from soc_pipeline.core.places import ELSEWHERE, at_place, most_specific

CLIMATE_CLASSES = UNKNOWN, WET, DRY = range(3)
# Published sources differ by 9-20 % in both the rain and the evapotranspiration of one place: a judgement.
WETNESS_ERROR_PCT = 20


@dataclass(frozen=True)
class Land:
    """What the account needs to know of some units. Get one from `Land.of`."""

    places: list[tuple[str, str]]  # the codes of each region and of its country, sorted
    place: np.ndarray  # (units,): a position in `places`
    wetness: np.ndarray  # (units,): normal precipitation over potential evapotranspiration; NaN if unknown
    irrigated: np.ndarray  # (units,)

    @classmethod
    def of(cls, units: pd.DataFrame) -> "Land":
        """From the columns `region`, `country`, `wetness` and `irrigated`, any of which may be absent.

        A region lies in the country of its first unit. Units without a region are grouped by country.
        """

        def column(name: str, missing: object) -> np.ndarray:
            return units[name].to_numpy(na_value=missing) if name in units else np.full(len(units), missing)

        def labels(name: str) -> tuple[np.ndarray, np.ndarray]:
            """Each unit's position among the column's distinct texts, of which the last stands for none."""
            position, found = pd.factorize(units[name]) if name in units else (np.full(len(units), -1), [])
            return position, np.array([*map(str, found), ""])

        (region, regions), (country, countries) = labels("region"), labels("country")
        rank = np.unique(np.concatenate([regions, countries]), return_inverse=True)[1]
        own_code = np.where(
            (regions != "")[region], rank[: len(regions)][region], rank[len(regions) :][country]
        )
        _, first_units, place = np.unique(own_code, return_index=True, return_inverse=True)
        places = list(
            zip(regions[region[first_units]].tolist(), countries[country[first_units]].tolist(), strict=True)
        )
        return cls(
            places, place, column("wetness", np.nan).astype(float), column("irrigated", False).astype(bool)
        )

    def subset(self, units: np.ndarray | slice) -> "Land":
        return Land(self.places, self.place[units], self.wetness[units], self.irrigated[units])

    @cached_property
    def climate_class(self) -> np.ndarray:
        """IPCC's division outside the tropics: wet where precipitation exceeds evapotranspiration."""
        return np.where(np.isnan(self.wetness), UNKNOWN, np.where(self.wetness > 1, WET, DRY))

    def by_region(self, amounts: np.ndarray) -> np.ndarray:
        """The sum for each of `places`. Unlike pandas' sums, it is unknown if a term is."""
        return np.bincount(self.place, amounts, len(self.places))


@dataclass
class Factors:
    """The study's factors and prices on some land. Values are numbers, or arrays of (units, 1)."""

    accounting: Accounting
    prices: Prices
    land: Land
    # What has been worked out, by factor and crop: values for the units, and stated ones for the places.
    _values: dict[tuple[Factor, str], Amount] = field(default_factory=dict, init=False, repr=False)
    _by_place: dict[tuple[Factor, str], np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def on(self, land: Land) -> "Factors":
        """The same on other land, which must have the same `places`."""
        moved = replace(self, land=land)
        moved._by_place = self._by_place
        return moved

    @property
    def credits_extra_production(self) -> bool:
        return self.accounting.credit_extra_production

    def is_stated(self, factor: Factor) -> bool:
        return self._stated(factor) is not None

    def value(self, factor: Factor, crop: str = "") -> Amount:
        """What the study states for the crop and place, or else the default for the unit's climate."""
        if (factor, crop) not in self._values:
            self._values[factor, crop] = self._value(factor, crop)
        return self._values[factor, crop]

    def relative_sd(self, factor: Factor) -> np.ndarray:
        """The factor's standard deviation over its value, in each of CLIMATE_CLASSES."""
        errors = [self.accounting.error_pct(factor.name, each.error_pct) for each in self._estimates(factor)]
        return np.array(errors) / 100

    @property
    def wetness_sd(self) -> float:
        """The standard deviation of the logarithm of `Land.wetness`."""
        return self.accounting.error_pct(WETNESS, WETNESS_ERROR_PCT) / 100

    def weigh(self, factor: Factor, flows: Flows, name: str) -> Amount:
        """The sum over crops of the flow times each crop's value of the factor."""
        if name not in flows.by_crop:
            return priced(self.value(factor), flows.amounts.get(name, 0.0))
        total = np.zeros(flows.by_crop[name].shape[1:])
        for crop, amount in zip(flows.crops, flows.by_crop[name], strict=True):
            total += priced(self.value(factor, crop), amount)
        return total

    def in_the_other_climate(self) -> "Factors":
        """With every wet unit taken as dry, and every dry one as wet."""
        wetness = np.array([np.nan, 0.5, 2])[self.land.climate_class]
        return self.on(replace(self.land, wetness=wetness))

    def _value(self, factor: Factor, crop: str) -> Amount:
        if factor.zero_if_stated and self.is_stated(factor.zero_if_stated):
            return 0.0
        if self.is_stated(factor):
            if (factor, crop) not in self._by_place:
                self._by_place[factor, crop] = self._stated_by_place(factor, crop)
            by_place = self._by_place[factor, crop]
            return by_place.item() if len(by_place) == 1 else by_place[self.land.place, None]
        if factor.wet is None:
            return factor.default.value
        climate = self.land.climate_class
        if factor is LEACHED:  # IPCC lets irrigated land leach in any climate
            climate = np.where(self.land.irrigated, WET, climate)
        return np.array([each.value for each in self._estimates(factor)])[climate, None]

    def _stated(self, factor: Factor) -> float | dict[str, float] | None:
        if factor.section is None:
            return None
        stated = getattr(self.prices if factor.section == "prices" else self.accounting, factor.name)
        return self._stated(factor.follows) if stated is None and factor.follows else stated

    def _estimates(self, factor: Factor) -> list[Estimate]:
        if factor.wet is None or factor.dry is None or self.is_stated(factor):
            return [factor.default] * len(CLIMATE_CLASSES)
        return [factor.default, factor.wet, factor.dry]

    def _stated_by_place(self, factor: Factor, crop: str) -> np.ndarray:
        """A stated factor in each of the land's places, or its one value if it has the same in all.

        One that is not given for this very crop is a multiple of that of cereals.
        """
        stated, entries = self._stated(factor), {}
        if factor.section == "prices":
            local = {(each.place, each.crop): getattr(each, factor.name, None) for each in self.prices.local}
            entries = {key: price for key, price in local.items() if price is not None}
        elif factor.by_crop and isinstance(stated, dict):
            entries = {(None, name): value for name, value in stated.items()}
            stated = stated.get(ELSEWHERE, factor.default.value)
        multiple = factor.by_crop(crop_group(crop)) if factor.by_crop else 1
        entries = {key: value * (multiple if key[1] is None else 1) for key, value in entries.items()}

        def at(region: str, country: str) -> float:
            entry = most_specific(entries, region, country, crop)
            return multiple * (at_place(stated, region, country) or 0.0) if entry is None else entry

        differs = isinstance(stated, dict) or any(place for place, _ in entries)
        return np.array([at(*place) for place in (self.land.places if differs else [("", "")])], float)


def priced(rate: Amount, amount: Amount) -> Amount:
    """Their product, in which an unknown amount does not matter if its rate is zero."""
    if rate.all() if isinstance(rate, np.ndarray) else rate:
        return rate * amount
    return np.where(np.equal(rate, 0), 0.0, rate * amount) if np.any(rate) else 0.0
