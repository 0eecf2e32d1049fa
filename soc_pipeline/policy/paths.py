"""A plan year by year: removals, emissions and outlay as its land is enrolled."""

import numpy as np
import pandas as pd

from soc_pipeline.account.balance import Balance
from soc_pipeline.account.items import CO2_PER_C, STORED_ELSEWHERE
from soc_pipeline.account.totals import INTERVAL, Totals
from soc_pipeline.policy.menu import progress
from soc_pipeline.policy.question import Question
from soc_pipeline.policy.region_options import GAIN


def region_paths(
    question: Question, choice: np.ndarray, balance: Balance, sums: pd.DataFrame
) -> pd.DataFrame:
    """The rows of `policy_region_paths`, from the plan's `balance` and its totals by region.

    Land that is enrolled k years late follows the first land's path k years later. By the horizon it has
    met other weather, and that small difference accrues with the hectare-years, as emissions and costs do.
    Carbon pools are linear, so ending a practice is the same as starting the opposite change.
    """
    policy, menu = question.policy, question.menu
    years = np.arange(policy.horizon_years + 1)
    ages = np.maximum(years - np.arange(policy.uptake_years)[:, None], 0)  # (cohorts, years)
    enrolled = (ages > 0).mean(axis=0)
    accrued = enrolled.cumsum() / enrolled.sum()
    gain, moved = _at_full_adoption(question, choice, balance)

    def column(name: str) -> np.ndarray:
        return sums[name].to_numpy()[:, None]

    def if_ended(path: np.ndarray) -> np.ndarray:
        """What is left at the horizon of each year's path, if all practices end in that year."""
        return ((path[:, ages[:, -1], None] - path[:, None, ::-1]) * (ages > 0)).mean(axis=1)

    def soil_removal(gain_t_c: np.ndarray, moved_share: np.ndarray) -> np.ndarray:
        counted = balance.factors.accounting.additionality * balance.factors.accounting.permanence
        elsewhere, stored = counted * column(STORED_ELSEWHERE.column), counted * CO2_PER_C
        others = stored * column("soc_gain_t_c") - elsewhere - column("soil_removal_t_co2e")
        return stored * gain_t_c - elsewhere * moved_share - others * accrued

    final = moved[:, ages[:, -1]].mean(axis=1, keepdims=True)
    moved /= np.where(final == 0, 1, final)
    gained = gain[:, ages].mean(axis=1)
    other_weather = (column("soc_gain_t_c") - gained[:, -1:]) * accrued
    gained, left = gained + other_weather, if_ended(gain) + other_weather
    removed = soil_removal(gained, moved[:, ages].mean(axis=1))
    farm, elsewhere = (column(f"{where}_emissions_t_co2e") * accrued for where in ("farm", "elsewhere"))
    setup = column("setup_eur_yr")
    cost, outlay = (
        (column(name) - setup) * enrolled + setup * (years > 0) for name in ("cost_eur_yr", "outlay_eur_yr")
    )
    present = (1 + policy.discount_pct / 100) ** (1.0 - years)
    start_year = np.array([region.start_year for region, _ in menu.regions])
    columns = {
        "calendar_year": start_year[:, None] + years - 1,
        "soc_gain_t_c": gained,
        "soil_removal_t_co2e": removed,
        "farm_emissions_t_co2e": farm,
        "elsewhere_emissions_t_co2e": elsewhere,
        "net_t_co2e": removed - farm - elsewhere,
        "soil_removal_t_co2e_yr": np.diff(removed, prepend=0),
        "emissions_t_co2e_yr": np.diff(farm + elsewhere, prepend=0),
        "treated_area_ha": column("treated_area_ha") * enrolled,
        "cost_eur_yr": cost,
        "outlay_eur_yr": outlay,
        "outlay_eur": outlay.cumsum(axis=1),
        "present_outlay_eur": (present * outlay).cumsum(axis=1),
        "present_cost_eur": (present * cost).cumsum(axis=1),
        "soc_left_t_c": left,
        "net_left_t_co2e": soil_removal(left, if_ended(moved)) - farm - elsewhere,
    }
    keys = pd.MultiIndex.from_product([sums.index, years], names=["region", "years"])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, keys).reset_index()


def overall_path(by_region: pd.DataFrame, totals: Totals) -> pd.DataFrame:
    """The sum over regions, indexed by years, with the interval of the net benefit.

    The soil's errors grow with the gain, and those of emissions with the years of practice.
    """
    regions, values = by_region.region.nunique(), by_region.drop(columns=["region", "years"])
    # Unlike pandas' sums, these stay unknown if a region's value is.
    path = pd.DataFrame(
        values.to_numpy(float).reshape(regions, -1, values.shape[1]).sum(0), columns=values.columns
    )
    path["calendar_year"] = by_region.groupby("years").calendar_year.min()
    hectare_years = path.treated_area_ha.to_numpy().cumsum()
    accrued = hectare_years / (hectare_years[-1] or 1)
    gained = progress(path.soc_gain_t_c.to_numpy(), path.soc_gain_t_c.to_numpy()[-1], accrued)
    of_soil = totals.draws.soil_error_t_co2e
    of_emissions = totals.draws.net_t_co2e.sum(0) - totals.overall.net_t_co2e - of_soil
    errors = np.outer(gained, of_soil) + np.outer(accrued, of_emissions)
    low, high = path.net_t_co2e.to_numpy() + np.quantile(errors, INTERVAL, axis=1, method="higher")
    return path.assign(years=path.index, net_q05_t_co2e=low, net_q95_t_co2e=high)


def _at_full_adoption(
    question: Question, choice: np.ndarray, balance: Balance
) -> tuple[np.ndarray, np.ndarray]:
    """As (regions, 0 to H years): the gain, and a multiple of what other fields would have stored."""
    full, horizon = question.offer.full_adoption, question.policy.horizon_years
    final, weight = full.per_ha(GAIN, choice), np.abs(full.area_ha * balance.amount(STORED_ELSEWHERE)[:, 0])
    gain, moved = np.zeros((2, len(full.land.places), horizon + 1))
    for units, paths in full.gain_paths(choice):
        shares = progress(paths, final[units, None], np.arange(1, horizon + 1) / horizon)
        region = full.land.place[units[0]]
        gain[region, 1:], moved[region, 1:] = full.area_ha[units] @ paths, weight[units] @ shares
    gain[:, -1] = full.land.by_region(full.area_ha * final)  # paths are stored in single precision
    return gain, moved
