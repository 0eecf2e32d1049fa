"""The IPCC's Tier 2 steady-state method (2019 Refinement, volume 4, chapter 5), the source of every constant.

Its three pools are called active, slow and passive. The IPCC's own symbols stand in the comments.
"""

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
    reduced, untilled = block.reduced_till_share, block.no_till_share
    shares = np.stack(np.broadcast_arrays(1 - reduced - untilled, reduced, untilled), axis=-1)
    drivers = np.broadcast_arrays(
        block.total_input(lambda matter: 1),
        block.total_input(lambda matter: matter.lignin_share),
        block.total_input(lambda matter: matter.n_share),
        shares @ STRUCTURAL_TO_ACTIVE,
        1 / (shares @ (1 / TILLAGE_FACTOR)),
    )
    sand = block.sand_pct / 100
    if start_t_c_ha is None:
        to_active, tillage = (np.resize(each[0, 0], len(sand)) for each in drivers[-2:])
        start_t_c_ha = _steady_shares(to_active, tillage, sand) * block.soc_t_c_ha
    return _step_through_years(
        np.repeat(start_t_c_ha[:, None], block.shape[1], axis=1),
        np.stack(drivers, axis=-1).copy(),
        block.of_units(_climate_factor(block))[:, 0].copy(),
        sand,
    )


@compiled(error_model="numpy")
def _steady_shares(to_active: np.ndarray, tillage: np.ndarray, sand: np.ndarray) -> np.ndarray:
    """(3, units): each pool's share of the stock at the steady state under a generic crop."""
    shares = np.empty((3, len(sand)))
    for unit in range(len(sand)):
        inflows = _inflows(1.0, GENERIC_LIGNIN_SHARE, GENERIC_N_SHARE, to_active[unit], sand[unit])
        rates = _decay_rates(tillage[unit], sand[unit])
        active, slow, passive = inflows[0] / rates[0], inflows[1] / rates[1], inflows[2] / rates[2]
        for pool, held in enumerate((active, slow, passive)):
            shares[pool, unit] = held / (active + slow + passive)
    return shares


# Compiled, because in numpy a small region's time goes into the calls of this loop.
@compiled(error_model="numpy")
def _step_through_years(
    pools: np.ndarray,  # (3, scenarios, units), which are changed in place
    drivers: np.ndarray,  # (years, scenarios or 1, units or 1, 5): carbon, lignin, N, f2 and tillage's factor
    climate: np.ndarray,  # (years, units)
    sand: np.ndarray,  # (units,)
) -> np.ndarray:
    """Stocks at the end of each year, as (years, scenarios, units)."""
    stocks = np.zeros((len(climate), pools.shape[1], pools.shape[2]))
    for year in range(len(stocks)):
        for scenario in range(pools.shape[1]):
            own = drivers[year, min(scenario, drivers.shape[1] - 1)]
            for unit in range(pools.shape[2]):
                row = min(unit, len(own) - 1)
                inflows = _inflows(own[row, 0], own[row, 1], own[row, 2], own[row, 3], sand[unit])
                rates = _decay_rates(own[row, 4], sand[unit])
                for pool in range(3):
                    decay, held = rates[pool] * climate[year, unit], pools[pool, scenario, unit]
                    # This is (inflow / k - pool) min(1, k), in a form that also holds where k is 0.
                    pools[pool, scenario, unit] = held + (inflows[pool] - decay * held) / max(decay, 1.0)
                    stocks[year, scenario, unit] += pools[pool, scenario, unit]
    return stocks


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


@compiled()
def _decay_rates(tillage: float, sand: float) -> tuple[float, float, float]:
    """Of the three pools, a year, before the effect of climate. Sand is a fraction."""
    active = ACTIVE_DECAY_PER_YEAR * (0.25 + 0.75 * sand) * tillage
    return active, SLOW_DECAY_PER_YEAR * tillage, PASSIVE_DECAY_PER_YEAR


@compiled(error_model="numpy")
def _inflows(
    carbon: float, lignin: float, nitrogen: float, to_active: float, sand: float
) -> tuple[float, float, float]:
    """The carbon that enters each pool in a year at the steady state, counting what the others pass on.

    `lignin` and `nitrogen` are the carbon input times its shares of each. The metabolic part of the input
    is 0.85 - 0.018 lignin / N, and cannot be negative or reach into the lignin.
    """
    lignin_to_n = lignin / nitrogen if nitrogen > 0 else 0.0
    metabolic = min(max(carbon * (0.85 - 0.018 * lignin_to_n), 0.0), carbon - lignin)  # beta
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
