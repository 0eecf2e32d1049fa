"""From one region's responses to the tables of its options that depend on no price or emission factor."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from soc_pipeline.account.balance import flow_changes
from soc_pipeline.account.cover_crops import with_cover_crops
from soc_pipeline.account.gain_error import gain_parts, soil_errors
from soc_pipeline.account.settings import Accounting
from soc_pipeline.account.straw import unsold_straw_gain_t_c
from soc_pipeline.contracts.responses import Conditions, Responses
from soc_pipeline.policy import option_tables as tables
from soc_pipeline.policy.region_options import GAIN, Block, RegionOptions, Values, array_rows, option_rows
from soc_pipeline.policy.settings import Period


def response_rows(responses: Responses, periods: Sequence[Period]) -> pa.Table:
    """The rows of `option_responses`: each period under each climate, and under their mean if it is used."""
    resolved = [(*_resolved(responses, period), period.uptake_years) for period in periods]
    found = []
    for horizon, start in dict.fromkeys(each[:2] for each in resolved):
        climates, uptakes = zip(*(each[2:] for each in resolved if each[:2] == (horizon, start)), strict=True)
        by_climate = [_options(responses, horizon, start, name, max(uptakes)) for name in responses.climates]
        found += [*by_climate, _mean(by_climate)] if tables.MEAN_CLIMATE in climates else by_climate
    return array_rows(found)


def path_rows(responses: Responses, periods: Sequence[Period]) -> pa.Table:
    """The rows of `option_paths`."""
    resolved = sorted(_resolved(responses, period) for period in periods)
    longest = {(start, climate): horizon for horizon, start, climate in resolved}
    blocks: list[Block] = []
    for (start, climate), horizon in sorted(longest.items()):
        gain = responses.gain(range(start, start + horizon), _conditions(start, climate)).mean
        blocks.append(({"start_year": start, "climate": climate}, {GAIN: gain.astype(np.float32)}))
    return option_rows(responses, blocks)


def quantile_rows(
    responses: Responses, asked: Sequence[tuple[Period, float]], accounting: Accounting
) -> pa.Table:
    """The rows of `option_quantiles`, for these pairs of a period and a confidence."""
    blocks: list[Block] = []
    for horizon, start, climate, confidence in sorted({(*_resolved(responses, a), b) for a, b in asked}):
        years, conditions, levels = [start + horizon - 1], _conditions(start, climate), [1 - confidence]
        gain, stock = (predict(years, conditions, levels) for predict in (responses.gain, responses.stock))
        errors = soil_errors(gain_parts(responses, years, conditions, gain), accounting)
        sure_gain, sure_stock = (
            each.mean + errors.quantiles(levels, each.sd, each.quantiles - each.mean)[0]
            for each in (gain, stock)
        )
        values = {
            GAIN: sure_gain[..., 0],
            "soc_t_c_ha": np.maximum(sure_stock[..., 0], 0),
            "model_error_t_c_ha": (gain.quantiles[0] - gain.mean)[..., 0],
        }
        keys = {"horizon_years": horizon, "start_year": start, "climate": climate, "confidence": confidence}
        blocks.append((keys, values))
    return option_rows(responses, blocks)


def _resolved(responses: Responses, period: Period) -> tuple[int, int, str]:
    """The period's horizon, start and climate, with the region's defaults filled in."""
    default = tables.MEAN_CLIMATE if len(responses.climates) > 1 else responses.climates[0]
    return period.horizon_years, period.start_year or responses.first_year, period.climate or default


def _conditions(start_year: int, climate: str) -> Conditions:
    return Conditions(start_year, climate=None if climate == tables.MEAN_CLIMATE else climate)


def _options(
    responses: Responses, horizon_years: int, start_year: int, climate: str, longest_uptake_years: int
) -> RegionOptions:
    years, conditions = [start_year + horizon_years - 1], Conditions(start_year, climate=climate)
    flows = with_cover_crops(responses.flows(start_year, years[0], conditions), responses.practices)
    changes, parts = flow_changes(flows, responses.baseline), gain_parts(responses, years, conditions)
    by_material = {name: gain[..., 0] for name, gain in responses.gain_by_material(years, conditions).items()}
    of_retention = by_material.get("straw", np.zeros(responses.available.shape))
    by_material["straw"] = unsold_straw_gain_t_c(of_retention, flows, responses.baseline, horizon_years)

    # Land that is enrolled later has fewer years, and meets other weather.
    starts = range(start_year + 1, start_year + longest_uptake_years)
    later = [responses.gain(years, replace(conditions, start_year=start)).mean for start in starts]
    cohorts = np.concatenate([parts["gain"], *later], axis=2)
    after_uptake = cohorts.cumsum(axis=2) / np.arange(1, longest_uptake_years + 1)

    outside = responses.extrapolation(years, conditions)
    at_horizon = {
        "soc_t_c_ha": responses.stock(years, conditions).mean,
        "epic_soc_gain_t_c_ha": responses.simulated_gain(years, conditions),
        "outside_simulated": outside.management,
        "extrapolated": outside.any,
        **{column.name: parts[name] for name, column in tables.GAIN_PARTS.items()},
    }
    values = {
        **{name: values[..., 0] for name, values in at_horizon.items()},
        **{tables.MATERIAL_GAINS[name].name: gain for name, gain in by_material.items()},
        "n_rate_kg_ha": responses.n_rate_kg_ha,
        "treated_share": responses.treated_share,
        **{column.name: flows.amounts[name] for name, column in tables.AMOUNTS.items()},
        **{tables.CHANGE_PREFIX + name: changes.amounts[name] for name in sorted(changes.amounts)},
        **{column.name: changes.by_crop[name] for name, column in tables.BY_CROP.items()},
        tables.UPTAKE_GAINS.name: np.moveaxis(after_uptake, 2, 0)[1:],
    }
    return RegionOptions(
        responses.region,
        horizon_years,
        start_year,
        climate,
        responses.simu_ids,
        responses.scenarios,
        responses.practices,
        responses.baseline,
        responses.available,
        flows.crops,
        values,
    )


def _mean(by_climate: Sequence[RegionOptions]) -> RegionOptions:
    """The mean of numbers. A flag is set if it is set under any climate."""
    values: Values = {}
    for name in dict.fromkeys(name for each in by_climate for name in each.values):
        found = np.array([each.values[name] for each in by_climate if name in each.values])
        values[name] = found.max(0) if name in tables.FLAGS else found.sum(0) / len(by_climate)
    return replace(by_climate[0], climate=tables.MEAN_CLIMATE, values=values)
