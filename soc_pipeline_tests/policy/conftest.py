import itertools
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from soc_pipeline.account.settings import Accounting, Prices
from soc_pipeline.policy import budgets, comparisons
from soc_pipeline.policy.option_tables import OPTION_PATHS, OPTION_QUANTILES, OPTION_RESPONSES
from soc_pipeline.policy.region_options import RegionOptions, array_rows, option_rows
from soc_pipeline.policy.results import solve_policy
from soc_pipeline.policy.settings import Policy, PolicySettings

# With these, only the meta-model's error is left, and straw has no other fate.
PLAIN = {"epic_error_pct": 0, "factor_error_pct": {"default": 0}, "straw_leakage_t_co2e_t_dm": 0}
NO_PRICES = Prices(n_eur_kg=0, grain_eur_t_dm=0, straw_eur_t_dm=0)
YEARS = 20
PATH = np.sqrt(np.arange(1, YEARS + 1) / YEARS)  # the share of the gain that each year has reached
REGIONS = ["AA01", "AA01", "AA02", "AA02", "BB01", "BB01"]
SCENARIOS = ["base", "more", "straw"]


@pytest.fixture
def options():
    """Six SimUs with three scenarios each: few enough to try every plan."""
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(itertools.product(range(6), SCENARIOS), columns=["simu_id", "scenario"])
    changed = (rows.scenario != "base").astype(float)

    def draw(low, high):
        return changed * rng.uniform(low, high, len(rows))

    rows = rows.assign(
        horizon_years=YEARS,
        region=np.repeat(REGIONS, 3),
        area_ha=np.repeat([100.0, 150, 80, 120, 200, 50], 3),
        is_baseline=changed == 0,
        soc_gain_t_c_ha=draw(1, 6),
        cost_eur_ha_yr=draw(-20, 120),
        n_kg_ha_yr=rows.scenario.map({"base": 150.0, "more": 180.0, "straw": 140.0}),
        grain_t_dm_ha_yr=6 + draw(-0.4, 0.3),
        straw_t_dm_ha_yr=3 - draw(0, 2),
        shared_sd_t_c_ha=0.3 * changed,
        weather_sd_t_c_ha=0.1 * changed,
        own_sd_t_c_ha=draw(0.2, 3),
        outside_simulated=False,
        extrapolated=False,
        treated_share=1.0,
    )
    rows = rows.assign(
        soc_t_c_ha=40 + 2 * rows.simu_id + rows.soc_gain_t_c_ha,
        n_rate_kg_ha=rows.n_kg_ha_yr,
        retained_t_dm_ha_yr=7 - rows.straw_t_dm_ha_yr,
        epic_soc_gain_t_c_ha=rows.soc_gain_t_c_ha,
    )
    return rows.assign(net_t_co2e_ha=net_by_hand(rows))


def net_by_hand(rows):
    n2o_t_co2e_kg_n = 44 / 28 * 273 / 1000
    n, grain, straw = (change(rows, name) for name in ("n_kg_ha_yr", "grain_t_dm_ha_yr", "straw_t_dm_ha_yr"))
    emitted = (
        n * ((0.010 + 0.11 * 0.010 + 0.24 * 0.011) * n2o_t_co2e_kg_n + 0.0036)
        - straw * 6 * (0.010 + 0.24 * 0.011) * n2o_t_co2e_kg_n
        + 0.9 * (-grain).clip(min=0)
    )
    return 44 / 12 * rows.soc_gain_t_c_ha - YEARS * emitted


def change(rows, name):
    """Against the SimU's baseline. The rows are sorted by SimU."""
    values, unit = rows[name].to_numpy(), pd.factorize(rows.simu_id)[0]
    return values - values[rows.is_baseline.to_numpy()][unit]


def region_options(rows, climate):
    """Each region's arrays. Costs are the practice's own, as is any net CO2e that the flows do not give."""
    (unit, simu_ids), (option, scenarios) = (pd.factorize(rows[name]) for name in ("simu_id", "scenario"))
    grain, straw = change(rows, "grain_t_dm_ha_yr"), change(rows, "straw_t_dm_ha_yr")
    columns = {
        **rows.drop(columns=["area_ha", "cost_eur_ha_yr", "net_t_co2e_ha"]).select_dtypes([float, bool]),
        "available": np.ones(len(rows), bool),
        "added_carbon_gain_t_c_ha": rows.soc_gain_t_c_ha,
        "straw_gain_t_c_ha": rows.soc_gain_t_c_ha * (rows.scenario == "straw"),
        "change_in_mineral_n_kg_ha": change(rows, "n_kg_ha_yr"),
        "change_in_grain_t_dm_ha": grain,
        "change_in_straw_removed_t_dm_ha": straw,
        "change_in_practice_cost_eur_ha": rows.cost_eur_ha_yr,
        "change_in_practice_emissions_t_co2e_ha": (net_by_hand(rows) - rows.net_t_co2e_ha).fillna(0) / YEARS,
        "grain_t_dm_ha_by_crop": grain,
        "straw_removed_t_dm_ha_by_crop": straw,
        "straw_retained_t_dm_ha_by_crop": -straw,
    }
    arrays = {name: np.zeros((len(simu_ids), len(scenarios)), each.dtype) for name, each in columns.items()}
    for name, each in columns.items():
        arrays[name][unit, option] = each
    after_uptake = PATH[::-1].cumsum() / np.arange(1, YEARS + 1)
    arrays["uptake_gains_t_c_ha"] = after_uptake[1:, None, None] * arrays["soc_gain_t_c_ha"]
    regions = rows.region.to_numpy()[rows.is_baseline]
    for region in dict.fromkeys(regions):
        values = {name: each[..., regions == region, :] for name, each in arrays.items()}
        layout = simu_ids.to_numpy()[regions == region], list(scenarios), [""] * len(scenarios)
        baseline, available = values.pop("is_baseline").argmax(1), values.pop("available")
        yield RegionOptions(region, YEARS, 2021, climate, *layout, baseline, available, [""], values)


def option_tables(by_climate):
    """One region's tables of options, from its arrays under each climate."""
    paths, quantiles = [], []
    for each in by_climate:
        gain, error = each.values["soc_gain_t_c_ha"], -0.67 * each.values["own_sd_t_c_ha"]
        sure = {"soc_gain_t_c_ha": gain + error, "soc_t_c_ha": each.values["soc_t_c_ha"] - 1}
        paths.append(
            ({"start_year": 2021, "climate": each.climate}, {"soc_gain_t_c_ha": gain[..., None] * PATH})
        )
        quantiles.append((each.keys | {"confidence": 0.75}, sure | {"model_error_t_c_ha": error}))
    return {
        OPTION_RESPONSES: array_rows(by_climate),
        OPTION_PATHS: option_rows(by_climate[0], paths),
        OPTION_QUANTILES: option_rows(by_climate[0], quantiles),
    }


@contextmanager
def without_curves():
    """Leave out the trade-off curve and the range of budgets, which take most of a small policy's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(comparisons, "trade_off", lambda *_: None)
        patch.setattr(budgets, "along_budgets", lambda *_, **__: None)
        yield


def as_attributes(result):
    tables = {table.name: rows.reset_index(drop=True) for table, rows in result.tables.items()}
    return SimpleNamespace(
        **tables,
        summary=result.summary,
        plans=tables["policy_comparisons"].set_index("plan"),
        notes=" ".join(note.message for note in result.notes),
        overclaim=result.overclaim,
    )


@pytest.fixture
def solve():
    """Solve a policy on rows like `options`, and under further `climates`, which map names to such rows."""

    def run(
        options, accounting=None, soil=None, climates=None, plain=PLAIN, curves=False, threads=1, **policy
    ):
        simus = options[options.is_baseline][["simu_id", "region", "area_ha"]].reset_index(drop=True)
        simus = simus.assign(
            cropland_ha=simus.area_ha, **{"country": simus.region.str[:2], "oc_pct": 1.5, **(soil or {})}
        )
        climates = sorted({"mild": options, **(climates or {})}.items())
        found = [each for name, rows in climates for each in region_options(rows, name)]
        lake = {
            code: option_tables([each for each in found if each.region == code]) for code in set(simus.region)
        }
        accounting, scenarios = Accounting(**plain | (accounting or {})), pd.DataFrame({"last_year": [2020]})
        settings = PolicySettings(Policy(name="p", **policy), NO_PRICES, {}, accounting, 0)
        with nullcontext() if curves else without_curves():
            result = solve_policy(
                lambda table, region, *_, **__: lake[region][table], simus, scenarios, None, settings, threads
            )
        return as_attributes(result)

    return run


@pytest.fixture
def every_plan(options):
    """The totals of all 729 plans, worked out without the package. `picks` holds each SimU's scenario."""
    picks = np.array(list(itertools.product(range(3), repeat=6)))

    def by_simu(values):
        return np.asarray(values * options.area_ha).reshape(6, 3)[np.arange(6), picks]

    return SimpleNamespace(
        picks=picks,
        soc=by_simu(options.soc_gain_t_c_ha).sum(1),
        sure_soc=by_simu(options.soc_gain_t_c_ha - 0.67 * options.own_sd_t_c_ha).sum(1),
        net=by_simu(options.net_t_co2e_ha).sum(1),
        cost=by_simu(options.cost_eur_ha_yr).sum(1),
        outlay=by_simu(options.cost_eur_ha_yr.clip(lower=0)),
        area=by_simu(1.0 * ~options.is_baseline),
        grain=by_simu(options.grain_t_dm_ha_yr),
        straw=by_simu(options.straw_t_dm_ha_yr),
        n=by_simu(options.n_kg_ha_yr),
        setups=np.stack([(picks.reshape(-1, 3, 2) == option).any(2) for option in (1, 2)], 2),
    )
