"""Joint draws of a plan's totals, and the share of their variance that each source of doubt has.

The gain errs as `gain_error` defines. Each factor of the account has one error everywhere, which is
lognormal with mean 1; the shares of other fates are beta distributed instead, so that they stay below 1.
One more error moves every unit's ratio of rain to evapotranspiration, and with it those near the threshold
between wet and dry.
"""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from operator import iadd
from statistics import NormalDist

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from soc_pipeline.account.balance import Balance
from soc_pipeline.account.factors import CLIMATE_CLASSES, DRY, WET, Factors
from soc_pipeline.account.gain_error import (
    ErrorSum,
    GainParts,
    correlated,
    model_sd,
    relative_errors,
    relative_size,
    soil_errors,
)
from soc_pipeline.account.items import CO2_PER_C, COST_ITEMS, EMISSION_ITEMS, FATES, STORED_ELSEWHERE
from soc_pipeline.account.settings import Accounting
from soc_pipeline.account.terms import Amount, Factor, Item
from soc_pipeline.evidence.errors import lognormal

DRAWS = 10_000
WETNESS_STEPS = 201  # equally likely errors of the ratio, of which the middle one is none

# The sources of doubt, beside the `doubt` of each factor.
META_MODEL = "meta-model"
SIMULATOR_SHARED = "simulator, shared"
SIMULATOR_LOCAL = "simulator, local"
CORRECTION = "measured correction"
CLIMATE_CLASS = "wet or dry climate"
TODAYS_PRACTICE = "today's practice"


@dataclass(frozen=True)
class Draws:
    """Totals as (regions, draws), in the order of `Land.places`. Sum over regions for the whole plan."""

    gain_t_c: np.ndarray
    net_t_co2e: np.ndarray
    cost_eur_yr: np.ndarray
    # What each source adds to the variance of the whole plan's net CO2e, given the sources before it. The
    # additions are uncorrelated, so they sum to the total's variance within sampling error.
    variances: dict[str, float]
    soil_error_t_co2e: np.ndarray  # (draws,): the part of the whole plan's error that lies in soil removals


def draw_totals(
    balance: Balance,
    parts: GainParts,
    area_ha: np.ndarray,
    seed: int,
    shared_scores: np.ndarray | None = None,
) -> Draws:
    """Draw the totals of one option for each unit. `balance` and `parts` are per hectare, as (units, 1).

    `shared_scores` (DRAWS,) are the multiples of `shared_sd` by which the gain errs, if they are not normal.
    """
    factors, chance = balance.factors, _Chance(seed, len(balance.factors.land.places), shared_scores)
    land, accounting = factors.land, factors.accounting

    def total(per_ha: Amount) -> np.ndarray:
        return land.by_region(area_ha * np.broadcast_to(per_ha, (len(area_ha), 1))[:, 0])[:, None]

    def totals(per_ha: GainParts) -> dict[str, np.ndarray]:
        sums = {name: total(values) for name, values in per_ha.items()}
        own_variance = total(area_ha[:, None] * per_ha.get("own_sd", 0.0) ** 2)
        return sums | {"own_sd": np.sqrt(own_variance)}

    def relative_sd(name: str) -> np.ndarray:
        size = total(np.abs(parts["gain"]))
        return total(np.abs(parts.get(name, 0.0))) / np.where(size > 0, size, 1)

    correction, practice = (relative_sd(name) for name in ("correction_sd", "practice_sd"))
    removal = totals(_removal_parts(balance, parts))
    net, whole_errors = _added_up(
        total(balance.net_t_co2e), _gain_errors(removal, correction, accounting, chance)
    )
    soil_error = sum(whole_errors.values(), np.zeros(DRAWS))
    emitted, by_doubt = _factor_errors(balance, EMISSION_ITEMS, area_ha, chance)
    net -= emitted
    whole_errors |= by_doubt
    if (flips := _flips(factors)).any():
        flipped = _class_errors(balance, area_ha, flips, chance)
        net += flipped
        whole_errors[CLIMATE_CLASS] = flipped.sum(0)

    gain, _ = _added_up(total(parts["gain"]), _gain_errors(totals(parts), correction, accounting, chance))
    cost, _ = _factor_errors(balance, COST_ITEMS, area_ha, chance)
    cost += total(balance.cost_eur_yr)
    if practice.any():  # more or less room for a practice scales all that it does
        room, before = lognormal(practice, chance.shared(TODAYS_PRACTICE)), net.sum(0)
        for draws in (gain, net, cost):
            draws *= room
        whole_errors[TODAYS_PRACTICE] = net.sum(0) - before
    variances = {source: float(error.var()) for source, error in whole_errors.items() if error.any()}
    return Draws(gain, net, cost, {META_MODEL: 0.0} | variances, soil_error)


def _added_up(centre: np.ndarray, errors: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each region's total with all these errors, and each error summed over the regions."""
    draws = np.tile(centre, DRAWS)
    for error in errors.values():
        draws += error
    return draws, {source: error.sum(0) for source, error in errors.items()}


def net_quantile(balance: Balance, parts: GainParts, level: float, model_error_t_c: Amount) -> np.ndarray:
    """(units, options): a quantile of each option's own net CO2e, from the same errors in closed form.

    `model_error_t_c` is how far the meta-model's quantile of the gain lies above its mean.
    """
    factors, net = balance.factors, balance.net_t_co2e
    removal = _removal_parts(balance, {**parts, "model_error": model_error_t_c, "practice_sd": 0.0})
    errors: ErrorSum = soil_errors(removal, factors.accounting)
    amounts: dict[Factor, Amount] = {}
    for term, amount in balance.terms(EMISSION_ITEMS):
        for factor in term.factors:
            amounts[factor] = amounts.get(factor, 0.0) - amount
    for factor, at_stake in amounts.items():
        by_class = factors.relative_sd(factor)
        errors.add(at_stake, by_class[factors.land.climate_class, None] if np.ptp(by_class) else by_class[0])
    if (flips := _flips(factors)[:, None] / WETNESS_STEPS).any():
        change = _in_the_other_climate(balance)
        errors.normal_variance += flips * (1 - flips) * change**2
        net = net + flips * change
    if np.any(parts.get("practice_sd", 0.0)):
        errors.add(net, relative_size(parts["practice_sd"], parts["gain"]))
    return net + errors.quantiles([level], model_sd(removal, 1), [removal["model_error"]])[0]


def _removal_parts(balance: Balance, parts: GainParts) -> dict[str, Amount]:
    """The parts in t CO2e of soil removal. What other fields would have stored errs along with the gain."""
    gain, elsewhere = parts["gain"], balance.amount(STORED_ELSEWHERE) / CO2_PER_C
    kept = 1 - np.clip(elsewhere / np.where(gain == 0, 1, gain), 0, 1)
    net = {name: kept * values for name, values in parts.items()}
    net |= {name: parts[name] for name in ("nitrogen", "tilled") if name in parts}
    net["gain"] = gain - elsewhere
    if "added_carbon" in parts:  # it is zero where measurements have taken the simulator's place
        net["added_carbon"] = parts["added_carbon"] - elsewhere * (parts["added_carbon"] != 0)
    return {name: CO2_PER_C * balance.discount("soil") * values for name, values in net.items()}


@cache
def _normal_scores(count: int) -> np.ndarray:
    """Standard normal numbers that split the distribution into equally likely parts."""
    return np.array([NormalDist().inv_cdf((rank + 0.5) / count) for rank in range(count)])


@dataclass(frozen=True)
class _Chance:
    """Random numbers that depend only on the seed and on what they are for, so that plans are comparable."""

    seed: int
    regions: int
    shared_scores: np.ndarray | None

    def generator(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])

    def shared(self, purpose: str) -> np.ndarray:
        """(draws,): the normal scores in random order, which is a Latin hypercube sample."""
        return self.generator(purpose).permutation(_normal_scores(DRAWS))

    def local(self, purpose: str, draws: np.ndarray) -> np.ndarray:
        """(regions, draws): each region reads the shuffled draws from a starting point of its own."""
        starts = np.resize(self.generator(f"{purpose} by region").permutation(DRAWS), self.regions)
        return sliding_window_view(np.tile(draws, 2), DRAWS)[starts]

    def regional(self, purpose: str, correlation: float) -> np.ndarray:
        """Standard normal numbers that broadcast to (regions, draws), correlated between regions."""
        if purpose == "shared_sd" and self.shared_scores is not None:
            return self.shared_scores
        if correlation == 1:
            return self.shared(purpose)
        own = self.local(purpose, self.shared(f"{purpose} alone"))
        return correlated(self.shared(purpose), own, correlation) if correlation else own


def _gain_errors(
    totals: dict[str, np.ndarray], correction_sd: np.ndarray, accounting: Accounting, chance: _Chance
) -> dict[str, np.ndarray]:
    """Each source's error as (regions, draws), from each region's totals of the parts as (regions, 1)."""
    together, simulator = accounting.region_correlation, accounting.simulator_error
    present = {name for name, amounts in totals.items() if amounts.any()}
    model = _sum_of_products(
        (totals[name], chance.regional(name, correlation))
        for name, correlation in (("shared_sd", together), ("weather_sd", together), ("own_sd", 0))
        if name in present
    )
    shared: list[tuple[np.ndarray, np.ndarray]] = []
    local: list[tuple[np.ndarray, np.ndarray]] = []
    if accounting.epic_error_pct is not None:
        error = accounting.epic_error_pct / 100 * chance.shared(SIMULATOR_SHARED)
        shared.append((np.ones((chance.regions, 1)), (totals["gain"] + model) * error))
    else:
        for kind, (shared_sd, local_sd) in relative_errors(accounting).items():
            if kind in present:
                everywhere = (1 + accounting.shift(kind)) * lognormal(shared_sd, chance.shared(kind))
                own = chance.local(kind, lognormal(local_sd, chance.shared(f"{kind} alone")) - 1)
                own *= everywhere
                shared.append((totals[kind], everywhere - 1))
                local.append((totals[kind], own))
        if "tilled" in present:
            error = accounting.shift("tillage") + simulator.tillage_shared_t_c_ha * chance.shared("tillage")
            shared.append((totals["tilled"], error))
            local.append(
                (totals["tilled"] * simulator.tillage_local_t_c_ha, chance.regional("local tillage", 0))
            )
    errors = {
        META_MODEL: model,
        SIMULATOR_SHARED: _sum_of_products(shared),
        SIMULATOR_LOCAL: _sum_of_products(local),
    }
    if correction_sd.any():
        factor = lognormal(correction_sd, chance.shared(CORRECTION))
        errors[CORRECTION] = sum(errors.values(), totals["gain"]) * (factor - 1)
    return errors


def _sum_of_products(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The sum of amounts (regions, 1) times draws, which are (draws,) if shared and else (regions, draws).

    Arrays of all regions' draws are large, so this works in their own memory, and overwrites them.
    """
    shared, products = [], []
    for amounts, draws in pairs:
        if draws.ndim == 1:
            shared.append((amounts, draws))
        else:
            products.append(np.multiply(draws, amounts, out=draws))
    if shared:
        products.append(
            np.hstack([amounts for amounts, _ in shared]) @ np.array([each for _, each in shared])
        )
    return reduce(iadd, products) if products else np.zeros((1, DRAWS))


def _factor_errors(
    balance: Balance, items: Sequence[Item], area_ha: np.ndarray, chance: _Chance
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """What the factors' errors add to these items: by region, and to the whole plan by source of doubt."""
    land, classes = balance.factors.land, len(CLIMATE_CLASSES)
    group = land.place * classes + land.climate_class
    # A line for each term in each class of climate where it has an amount.
    lines, by_region = [], []
    for term, per_ha in balance.terms(items):
        sums = np.bincount(group, area_ha * per_ha[:, 0], chance.regions * classes).reshape(-1, classes)
        for climate in np.flatnonzero(sums.any(0)):
            lines.append((term, climate))
            by_region.append(sums[:, climate])
    amounts = np.reshape(by_region, (len(lines), chance.regions)).T
    multiples, by_doubt = np.ones((len(lines), DRAWS)), {}
    used = dict.fromkeys(factor for term, _ in lines for factor in term.factors)
    for doubt in dict.fromkeys(factor.doubt for factor in used):
        before = amounts.sum(0) @ multiples
        for factor in (each for each in used if each.doubt == doubt):
            by_class = np.broadcast_to(_multiple(factor, balance.factors, chance), (classes, DRAWS))
            for line, (term, climate) in enumerate(lines):
                if factor in term.factors:
                    multiples[line] *= by_class[climate]
        by_doubt[doubt] = amounts.sum(0) @ multiples - before
    return amounts @ (multiples - 1), by_doubt


def _multiple(factor: Factor, factors: Factors, chance: _Chance) -> np.ndarray:
    """Draws of the factor over its central value, which broadcast to (climate classes, draws)."""
    relative_sd = factors.relative_sd(factor)[:, None]
    if not (factor.doubt == FATES and factor.is_share):
        return lognormal(relative_sd, chance.shared((factor.follows or factor).name))
    share = float(factors.value(factor))
    # A share cannot vary by more than share x (1 - share), so one near 0 or 1 gets less.
    variance = min((relative_sd.max() * share) ** 2, share * (1 - share) / 2)
    if variance == 0:
        return np.ones(DRAWS)
    weight = share * (1 - share) / variance - 1
    return chance.generator(factor.name).beta(weight * share, weight * (1 - share), DRAWS) / share


def _flips(factors: Factors) -> np.ndarray:
    """(units,): how many of the WETNESS_STEPS errors of the ratio put the unit in the other class."""
    land = factors.land
    wet = np.searchsorted(np.exp(factors.wetness_sd * _normal_scores(WETNESS_STEPS)), land.wetness)
    return np.select([land.climate_class == WET, land.climate_class == DRY], [WETNESS_STEPS - wet, wet])


def _in_the_other_climate(balance: Balance) -> np.ndarray:
    """How much more net CO2e each option would have if its unit were in the other class."""
    return Balance(balance.changes, balance.factors.in_the_other_climate()).net_t_co2e - balance.net_t_co2e


def _class_errors(balance: Balance, area_ha: np.ndarray, flips: np.ndarray, chance: _Chance) -> np.ndarray:
    """(regions, draws): the change in net CO2e from the units that are drawn into the other class."""
    land = balance.factors.land
    # A wet unit turns dry at the lowest errors, and a dry one wet at the highest. So mark the last step
    # at which each does, and add up from the middle outwards.
    wet = land.climate_class == WET
    change = np.where(flips > 0, area_ha * _in_the_other_climate(balance)[:, 0], 0)
    by_step = np.zeros((2, chance.regions, WETNESS_STEPS))
    np.add.at(by_step, (wet * 1, land.place, np.minimum(WETNESS_STEPS - flips, WETNESS_STEPS - 1)), change)
    of_dry, of_wet = by_step.cumsum(2)
    step = chance.generator(CLIMATE_CLASS).permutation(DRAWS) % WETNESS_STEPS
    return (of_dry + of_wet[:, ::-1]).take(step, axis=1)
