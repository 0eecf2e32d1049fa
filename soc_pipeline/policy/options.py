"""One region's options at the study's prices and emission factors."""

import numpy as np
import pandas as pd
import pyarrow as pa

from soc_pipeline.account.balance import Balance
from soc_pipeline.account.factors import Factors, Land
from soc_pipeline.policy import option_tables as tables
from soc_pipeline.policy.region_options import OWN_COST, changes, of_period, option_rows, value_of
from soc_pipeline.policy.settings import OptionSettings


def priced_options(
    responses: pa.Table, simus: pd.DataFrame, user_costs: pd.DataFrame | None, settings: OptionSettings
) -> pa.Table:
    """The rows of `options`, from one region's rows of `option_responses`, `simus` and `user_costs`."""
    found = (of_period(responses, period) for period in settings.periods)
    by_key = {tuple(options.keys.values()): options for options in found if options}
    layout = next(iter(by_key.values()))  # all periods have the same units and options
    shape, units = layout.available.shape, pd.Index(simus.simu_id).get_indexer(layout.simu_ids)
    factors = Factors(settings.accounting, settings.prices, Land.of(simus).subset(units))
    of_units = {
        "area_ha": np.broadcast_to(simus.cropland_ha.to_numpy()[units, None], shape),
        "is_baseline": np.arange(shape[1]) == layout.baseline[:, None],
    }
    blocks = []
    for _, options in sorted(by_key.items()):
        values = options.with_stated_costs(settings.practices_eur_ha_yr, user_costs).values
        balance = Balance(changes(values, shape, options.crops, options.horizon_years), factors)
        priced = {
            "cost_eur_ha_yr": balance.cost_eur_yr,
            "practice_cost_eur_ha_yr": value_of(values, OWN_COST, shape),
            "net_t_co2e_ha": balance.net_t_co2e,
        }
        unpriced = {column.name: value_of(values, column.name, shape) for column in tables.UNPRICED}
        blocks.append((options.keys, of_units | priced | unpriced))
    return option_rows(layout, blocks)
