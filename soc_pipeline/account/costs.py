"""The costs that a study states for its practices and scenarios, beside those that follow from prices."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from soc_pipeline.account.balance import Balance, flow_changes
from soc_pipeline.account.factors import Factors
from soc_pipeline.account.terms import Changes
from soc_pipeline.contracts.responses import Flows


def stated_costs(
    simu_ids: np.ndarray,
    scenarios: Sequence[str],
    practices: Sequence[str],
    practices_eur_ha_yr: Mapping[str, float],
    user_costs: pd.DataFrame | None,
) -> np.ndarray:
    """(units, scenarios) in EUR/ha/yr: the cost of each one's practice, plus the rows of `user_costs`."""
    of_practice = [practices_eur_ha_yr.get(name, 0.0) for name in practices]
    cost = np.tile(np.array(of_practice, float), (len(simu_ids), 1))
    if user_costs is not None:
        unit = pd.Index(simu_ids).get_indexer(user_costs.simu_id)
        option = pd.Index(scenarios).get_indexer(user_costs.scenario)
        known = (unit >= 0) & (option >= 0)
        cost[unit[known], option[known]] += user_costs.cost_eur_ha_yr.to_numpy()[known]
    return cost


def cost_eur_ha_yr(flows: Flows, baseline: np.ndarray, stated: np.ndarray, factors: Factors) -> np.ndarray:
    """(units, options) against each unit's baseline, for a caller that needs the cost alone."""
    changes = Changes(1, np.zeros(stated.shape), flow_changes(flows, baseline, stated))
    return Balance(changes, factors).cost_eur_yr
