"""The IPCC's Tier 2 steady-state method (2019 Refinement, volume 4, chapter 5), the source of every constant.

Its three pools are called active, slow and passive. The IPCC's own symbols stand in the comments.
"""

from itertools import pairwise

import numpy as np

from soc_pipeline.core.compiled import compiled
from soc_pipeline.soil_models.blocks import UnitBlock

ACTIVE_DECAY_PER_YEAR, SLOW_DECAY_PER_YEAR, PASSIVE_DECAY_PER_YEAR = 7.4, 0.209, 0.00689
# Under full, reduced and no tillage:
TILLAGE_FACTOR = np.array([3.036, 2.075, 1.0])
STRUCTURAL_TO_ACTIVE = np.array([0.455, 0.477, 0.5])  # f2
# The share of decayed carbon that passes from one pool to another:
METABOLIC_TO_ACTIVE = 0.378  # f1
LIGNIN_TO_SLOW = 0.455  # f3
ACTIVE_TO_PASSIVE = 0.0855  # f5
SLOW_TO_PASSIVE = 0.0504  # f6
SLOW_TO_ACTIVE = 0.42  # f7
PASSIVE_TO_ACTIVE = 0.45  # f8
HOTTEST_DECAY_C, FASTEST_DECAY_C = 45.0, 33.69
WETTEST_RATIO = 1.25  # of rain to PET
GENERIC_LIGNIN_SHARE, GENERIC_N_SHARE = 0.073, 0.0083  # of a crop's residues


def run(block: UnitBlock, start_t_c_ha: np.ndarray | None = None) -> np.ndarray:
    """Stocks at the end of each year, as (years, scenarios, units).

    A pool's steady state is its inflow over its decay rate k. Each year the pool moves by min(1, k) of the
    way there. Land under several tillages gets the mean of their steady states, weighted by area.

    `start_t_c_ha` is the three pools, as (3, units). By default they divide the soil's stock as at the
    steady state under a generic crop and the first scenario's first tillage.
    """
    years, scenarios, units = block.shape
    sand = block.sand_pct / 100
    reduced, untilled = block.reduced_till_share, block.no_till_share
    shares = np.stack(np.broadcast_arrays(1 - reduced - untilled, reduced, untilled), axis=-1)
    tillage = block.in_every_year(1 / (shares @ (1 / TILLAGE_FACTOR)))
    to_active = block.in_every_year(shares @ STRUCTURAL_TO_ACTIVE)
    carbon = block.total_input(lambda matter: 1)
    lignin = block.total_input(lambda matter: matter.lignin_share)
    nitrogen = block.total_input(lambda matter: matter.n_share)
    if start_t_c_ha is None:
        tonne = np.ones(1)
        generic = _inflows(
            tonne, tonne * GENERIC_LIGNIN_SHARE, tonne * GENERIC_N_SHARE, to_active[0, 0], sand
        )
        held = np.divide(generic, np.broadcast_arrays(*_decay_rates(tillage[0, 0], sand)))
        start_t_c_ha = held / held.sum(axis=0) * block.soc_t_c_ha

    climate = block.of_units(_climate_factor(block))[:, 0].copy()
    pools = np.broadcast_to(start_t_c_ha[:, None], (3, scenarios, units)).copy()
    stocks = np.zeros(block.shape)
    inflows, rates = np.empty(pools.shape), np.empty(pools.shape)
    changes = np.flatnonzero(_years_of_change(carbon, lignin, nitrogen, to_active, tillage))
    for first, stop in pairwise([*changes, years]):
        inflows[0], inflows[1], inflows[2] = _inflows(
            carbon[first], lignin[first], nitrogen[first], to_active[first], sand
        )
        rates[0], rates[1], rates[2] = _decay_rates(tillage[first], sand)
        _step_through_years(pools, inflows, rates, climate[first:stop], stocks[first:stop])
    return stocks


# Compiled, because in numpy a small region's time goes into the calls of this loop.
@compiled(error_model="numpy")
def _step_through_years(
    pools: np.ndarray,  # (3, scenarios, units), like the two that follow; changed in place
    inflows: np.ndarray,
    rates: np.ndarray,
    climate: np.ndarray,  # (years, units)
    stocks: np.ndarray,  # (years, scenarios, units): zeros, to which each year's pools are added
) -> None:
    for year in range(len(stocks)):
        for pool in range(3):
            for scenario in range(pools.shape[1]):
                for unit in range(pools.shape[2]):
                    decay, held = (
                        rates[pool, scenario, unit] * climate[year, unit],
                        pools[pool, scenario, unit],
                    )
                    # This is (inflow / k - pool) min(1, k), in a form that also holds where k is 0.
                    held += (inflows[pool, scenario, unit] - decay * held) / max(decay, 1.0)
                    pools[pool, scenario, unit] = held
                    stocks[year, scenario, unit] += held


def _years_of_change(*drivers: np.ndarray) -> np.ndarray:
    """Flags the first year, and each in which a driver, as (years, scenarios, units), takes new values."""
    is_new = np.arange(len(drivers[0])) == 0
    for values in drivers:
        if not is_new.all():
            is_new[1:] |= (values[1:] != values[:-1]).any(axis=(1, 2))
    return is_new


def _climate_factor(block: UnitBlock) -> np.ndarray:
    """The effects of temperature and water, each a mean over the months, multiplied: (years, cells).

    With x = (45 - T) / (45 - 33.69), temperature gives x^0.2 exp(0.076 (1 - x^2.63)). With
    m = min(1.25, rain / PET), water gives 1.5 (0.2129 + 1.331 m - 0.2413 m^2). A month without PET is wet.
    """
    x = np.maximum(HOTTEST_DECAY_C - block.tmean_c, 0) / (HOTTEST_DECAY_C - FASTEST_DECAY_C)
    warmth = x**0.2 * np.exp(0.076 * (1 - x**2.63))
    is_drier = (block.prcp_mm < WETTEST_RATIO * block.pet_mm) & (block.pet_mm > 0)
    m = np.divide(block.prcp_mm, block.pet_mm, out=np.full(x.shape, WETTEST_RATIO), where=is_drier)
    water = 1.5 * (0.2129 + 1.331 * m - 0.2413 * m**2)
    return warmth.mean(axis=0) * water.mean(axis=0)


def _decay_rates(tillage: np.ndarray, sand: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Of the three pools, a year, before the effect of climate. Sand is a fraction."""
    active = ACTIVE_DECAY_PER_YEAR * (0.25 + 0.75 * sand) * tillage
    return active, SLOW_DECAY_PER_YEAR * tillage, PASSIVE_DECAY_PER_YEAR


def _inflows(
    carbon: np.ndarray, lignin: np.ndarray, nitrogen: np.ndarray, to_active: np.ndarray, sand: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The carbon that enters each pool in a year at the steady state, counting what the others pass on.

    `lignin` and `nitrogen` are the carbon input times its shares of each. The metabolic part of the input
    is 0.85 - 0.018 lignin / N, and cannot be negative or reach into the lignin.
    """
    lignin_to_n = np.divide(lignin, nitrogen, out=np.zeros(np.shape(lignin)), where=nitrogen > 0)
    metabolic = np.clip(carbon * (0.85 - 0.018 * lignin_to_n), 0, carbon - lignin)  # beta
    active_to_slow = 1 - ACTIVE_TO_PASSIVE - (0.17 + 0.68 * sand)  # f4
    slow_returning = SLOW_TO_ACTIVE + SLOW_TO_PASSIVE * PASSIVE_TO_ACTIVE
    active_returning = active_to_slow * slow_returning + ACTIVE_TO_PASSIVE * PASSIVE_TO_ACTIVE
    first_arrival = (
        metabolic * METABOLIC_TO_ACTIVE
        + (carbon - lignin - metabolic) * to_active
        + lignin * LIGNIN_TO_SLOW * slow_returning
    )
    active = first_arrival / (1 - active_returning)  # alpha
    slow = lignin * LIGNIN_TO_SLOW + active * active_to_slow
    return active, slow, active * ACTIVE_TO_PASSIVE + slow * SLOW_TO_PASSIVE
