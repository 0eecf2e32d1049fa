"""RothC-26.3 (Coleman and Jenkinson 1996), which is the source of every constant unless another is named.

Four pools decay month by month: decomposable and resistant plant material (DPM, RPM), microbial biomass
(BIO) and humus (HUM). Inert organic matter (IOM) never changes.
"""

from collections.abc import Iterator

import numpy as np

from soc_pipeline.core.compiled import compiled
from soc_pipeline.soil_models.blocks import UnitBlock
from soc_pipeline.soil_models.drivers import MONTHS

DPM, RPM, BIO, HUM = range(4)
DECAY_PER_YEAR = np.array([10.0, 0.3, 0.66, 0.02])
PLANT_SPLIT = np.array([1.44, 1.0, 0.0, 0.0]) / 2.44  # how an input divides among the pools
MANURE_SPLIT = np.array([0.49, 0.49, 0.0, 0.02])
DECAYED_SPLIT = np.array([0.0, 0.0, 0.46, 0.54])  # how decayed carbon that is not respired divides
COLDEST_DECAY_C = -5.0
RATE_UNDER_CROP = 0.6  # relative to bare soil
RATE_WHEN_DRIEST = 0.2  # relative to moist soil
DEFICIT_THAT_SLOWS = 0.444  # share of the largest deficit, beyond which decay slows
DEFICIT_OF_BARE_SOIL = 0.556  # share of the largest deficit, beyond which bare soil does not dry


def run(block: UnitBlock, start_t_c_ha: np.ndarray | None = None) -> np.ndarray:
    """Stocks at the end of each year, as (years, scenarios, units).

    Each month a pool keeps exp(-a b c k / 12) of its carbon, where a, b and c are the effects of
    temperature, moisture and cover. Of what decayed, 1 / (1 + x) becomes BIO and HUM. Inputs arrive last.

    `start_t_c_ha` is DPM, RPM, BIO, HUM and IOM, as (5, units). By default they divide the soil's stock.
    """
    _, scenarios, units = block.shape
    arrivals: dict[tuple[int, bool], np.ndarray] = {}
    for (matter, month), t_c_ha in block.inputs_t_c_ha.items():
        arrivals[month, matter.processed] = arrivals.get((month, matter.processed), 0) + t_c_ha
    input_years = max(map(len, arrivals.values()), default=1)
    inputs_t_c_ha = np.empty((len(arrivals), input_years, scenarios, units))
    for number, t_c_ha in enumerate(arrivals.values()):
        inputs_t_c_ha[number] = t_c_ha
    input_month = np.array([month - 1 for month, _ in arrivals], dtype=int)
    splits = np.array([MANURE_SPLIT if processed else PLANT_SPLIT for _, processed in arrivals]).reshape(
        -1, 4
    )

    start_t_c_ha = starting_pools(block) if start_t_c_ha is None else start_t_c_ha
    unrespired_share = 1 / (1 + co2_ratio(block.clay_pct))
    largest_deficit_mm = (20 + 1.3 * block.clay_pct - 0.01 * block.clay_pct**2) * block.depth_cm / 23
    warmth = np.ascontiguousarray(_temperature_factor(block.tmean_c.T))
    drying_mm = np.ascontiguousarray(block.pet_mm.T - block.prcp_mm.T)
    stocks = np.empty(block.shape)
    for cover, alike in _by_cover(block):
        rates = _monthly_rates(len(stocks), warmth, drying_mm, block.cell, largest_deficit_mm, cover)
        rates *= -DECAY_PER_YEAR[HUM] / MONTHS
        humus_kept, pools = np.exp(rates, out=rates), np.tile(start_t_c_ha, (len(alike), 1, 1))
        _step_through_months(
            stocks, alike, pools, humus_kept, unrespired_share, inputs_t_c_ha, input_month, splits
        )
    return stocks


def starting_pools(block: UnitBlock) -> np.ndarray:
    """DPM, RPM, BIO, HUM and IOM, as (5, units), which add up to the soil's stock.

    IOM = 0.049 SOC^1.139 (Falloon et al. 1998). The rest divides as at equilibrium under a steady supply
    of plant carbon: each pool holds its inflow over its decay rate, and BIO and HUM together receive 1 / x
    of the supply. Those shares do not depend on the weather or on the size of the supply.
    """
    inert = 0.049 * block.soc_t_c_ha**1.139
    inflow = PLANT_SPLIT[:, None] + DECAYED_SPLIT[:, None] / co2_ratio(block.clay_pct)
    held = inflow / DECAY_PER_YEAR[:, None]
    return np.vstack([held / held.sum(axis=0) * (block.soc_t_c_ha - inert), inert])


def co2_ratio(clay_pct: np.ndarray) -> np.ndarray:
    """x = 1.67 (1.85 + 1.60 exp(-0.0786 clay)): carbon respired for each tonne that becomes BIO or HUM."""
    return 1.67 * (1.85 + 1.60 * np.exp(-0.0786 * clay_pct))


def _by_cover(block: UnitBlock) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each different cover as (12, years or 1, units), and the scenarios that have it.

    Scenarios of equal cover have the same rates of decay, which are then computed only once.
    """
    _, scenarios, units = block.shape
    numbers: dict[bytes, int] = {}
    covers = np.moveaxis(block.cover, 2, 0)
    number_of = np.resize([numbers.setdefault(cover.tobytes(), len(numbers)) for cover in covers], scenarios)
    for number in numbers.values():
        alike = np.flatnonzero(number_of == number)
        yield np.broadcast_to(covers[alike[0]], (MONTHS, covers.shape[2], units)).copy(), alike


def _temperature_factor(tmean_c: np.ndarray) -> np.ndarray:
    """a = 47.91 / (1 + exp(106.06 / (T + 18.27))), and 0 below -5 degrees."""
    factor = 47.91 / (1 + np.exp(106.06 / (np.maximum(tmean_c, COLDEST_DECAY_C) + 18.27)))
    return factor * (tmean_c >= COLDEST_DECAY_C)


# The two loops are compiled, because in numpy they spend most of their time on temporary arrays. Units come
# last in them, so that the processor can take several at once.
@compiled(error_model="numpy")
def _monthly_rates(
    years: int,
    warmth: np.ndarray,  # (cells, years or 1, 12), like the next
    drying_mm: np.ndarray,  # PET less rain
    cell: np.ndarray,  # (units,), like the next
    largest_deficit_mm: np.ndarray,
    covers: np.ndarray,  # (12, years or 1, units)
) -> np.ndarray:
    """The product a b c, as (years, 12, units)."""
    units = len(cell)
    rates, drying, dryness = np.empty((years, MONTHS, units)), np.empty((MONTHS, units)), np.zeros(units)
    for year in range(years):
        weather_year, cover_year = year % warmth.shape[1], year % covers.shape[1]
        for unit in range(units):
            for month in range(MONTHS):
                rates[year, month, unit] = warmth[cell[unit], weather_year, month]
                drying[month, unit] = drying_mm[cell[unit], weather_year, month]
        for month in range(MONTHS):
            for unit in range(units):
                cover = covers[month, cover_year, unit]
                now = _next_dryness(dryness[unit], drying[month, unit] / largest_deficit_mm[unit], cover)
                shelter = 1 - (1 - RATE_UNDER_CROP) * cover
                rates[year, month, unit] = rates[year, month, unit] * _moisture_factor(now) * shelter
                dryness[unit] = now
    return rates


@compiled(error_model="numpy")
def _step_through_months(
    stocks: np.ndarray,  # (years, all scenarios, units), which are filled in
    scenarios: np.ndarray,  # those to simulate
    pools_of_scenarios: np.ndarray,  # (scenarios, 5, units), which are changed in place
    humus_kept: np.ndarray,  # (years, 12, units): the share that does not decay
    unrespired_share: np.ndarray,  # (units,)
    inputs_t_c_ha: np.ndarray,  # (inputs, years or 1, all scenarios, units)
    input_month: np.ndarray,  # (inputs,); 0 is January
    input_split: np.ndarray,  # (inputs, 4)
) -> None:
    years, _, units = stocks.shape
    kept, decayed = np.empty((4, units)), np.empty(units)
    for year in range(years):
        input_year = year % inputs_t_c_ha.shape[1]
        for month in range(MONTHS):
            # Each pool's rate is a whole multiple of humus's, and powers are quicker than exponentials.
            for unit in range(units):
                humus = kept[HUM, unit] = humus_kept[year, month, unit]
                kept[DPM, unit], kept[RPM, unit], kept[BIO, unit] = humus**500, humus**15, humus**33
            for place, scenario in enumerate(scenarios):
                pools = pools_of_scenarios[place]
                decayed[:] = 0
                for pool in range(4):
                    for unit in range(units):
                        left = pools[pool, unit] * kept[pool, unit]
                        decayed[unit] += pools[pool, unit] - left
                        pools[pool, unit] = left
                for pool in (BIO, HUM):
                    for unit in range(units):
                        pools[pool, unit] += decayed[unit] * unrespired_share[unit] * DECAYED_SPLIT[pool]
                for each in range(len(input_month)):
                    if input_month[each] == month:
                        for pool in range(4):
                            for unit in range(units):
                                t_c_ha = inputs_t_c_ha[each, input_year, scenario, unit]
                                pools[pool, unit] += t_c_ha * input_split[each, pool]
        for place, scenario in enumerate(scenarios):
            stocks[year, scenario] = 0
            for pool in range(5):
                for unit in range(units):
                    stocks[year, scenario, unit] += pools_of_scenarios[place, pool, unit]


@compiled()
def _next_dryness(dryness: float, drying: float, cover: float) -> float:
    """The moisture deficit after a month, as a share of the largest that the soil can have.

    A crop can dry the soil fully. Bare soil dries only to 0.556, but keeps a larger deficit that a crop
    left. Land that is partly covered gets the mean of the two, weighted by area, which is a judgement.
    """
    unlimited = max(dryness + drying, 0.0)
    if_bare = min(unlimited, max(dryness, DEFICIT_OF_BARE_SOIL))
    return if_bare + cover * (min(unlimited, 1.0) - if_bare)


@compiled()
def _moisture_factor(dryness: float) -> float:
    """b is 1 up to 0.444 of the largest deficit, and then falls in a straight line to 0.2."""
    slope = (1 - RATE_WHEN_DRIEST) / (1 - DEFICIT_THAT_SLOWS)
    return min(RATE_WHEN_DRIEST + slope * (1 - dryness), 1.0)
