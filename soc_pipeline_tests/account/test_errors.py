"""The error of a total, against closed forms and against draws that are made without the package."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from soc_pipeline.account.draws import DRAWS, draw_totals, net_quantile
from soc_pipeline.account.gain_error import gain_quantiles
from soc_pipeline.account.settings import Accounting
from soc_pipeline.account.totals import plan_totals
from soc_pipeline.contracts import responses as flow

LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
N2O = 44 / 28 * 273 / 1000


def lognormal(sd):
    return stats.lognorm(np.sqrt(np.log1p(sd**2)), scale=1 / np.sqrt(1 + sd**2))


def columns(units, **parts):
    return {name: np.broadcast_to(np.array(values, float), units)[:, None] for name, values in parts.items()}


def test_the_interval_of_one_field_by_hand(balance):
    """A product of lognormal factors is lognormal: here sigma^2 = ln(1 + 0.25^2) + ln(1 + 0.24^2)."""
    totals = plan_totals(balance(3), columns(1, gain=3, added_carbon=3), np.array([100.0]), seed=0).overall
    sigma = np.sqrt(np.log(1.0625 * 1.0576))
    low, high = 300 * np.exp(-(sigma**2) / 2 + np.array([-1.645, 1.645]) * sigma)
    assert (totals.soc_gain_q05_t_c, totals.soc_gain_q95_t_c) == pytest.approx((low, high), rel=0.02)
    assert (totals.net_q05_t_co2e, totals.net_q95_t_co2e) == pytest.approx(
        (low * 44 / 12, high * 44 / 12), rel=0.02
    )
    assert totals.net_positive_probability == 1


@pytest.mark.parametrize(
    ("kind", "part", "expected"),
    [
        ("added_carbon", {"added_carbon": 3}, 4.5 * lognormal(0.2).ppf([0.05, 0.95])),
        ("tillage", {"tilled": 1}, stats.norm(3.5, 0.2).ppf([0.05, 0.95])),
    ],
)
def test_experiments_shift_the_interval_and_not_the_central_figure(balance, kind, part, expected):
    found, parts = balance(3), columns(1, gain=3, **part)
    accounting = Accounting().with_experiments({kind: (0.5, 0.2, 0)})
    found = replace(found, factors=replace(found.factors, accounting=accounting))
    totals = plan_totals(found, parts, np.ones(1), seed=0).overall
    assert totals.soc_gain_t_c == 3
    assert [totals.soc_gain_q05_t_c, totals.soc_gain_q95_t_c] == pytest.approx(expected, rel=0.002)
    assert gain_quantiles(parts, [0.05, 0.95], accounting).ravel() == pytest.approx(expected)


def test_every_source_together_against_independent_draws(balance):
    """Two wet regions of 100 ha keep straw, take more N, lose grain and stop ploughing."""
    flows = {flow.MINERAL_N: 30, flow.GRAIN: -0.2, flow.STRAW_REMOVED: -2, flow.STRAW_RETAINED: 2}
    flows |= {flow.PRACTICE_EMISSIONS: 0.1, flow.PRACTICE_COST: 40}
    found = balance(5, flows, {"straw": 3}, units={"region": ["A", "B"], "wetness": 5.0})
    parts = columns(2, gain=5, added_carbon=3, nitrogen=0.5, tilled=0.2, own_sd=0.3, practice_sd=1)
    totals = plan_totals(found, parts, np.array([100.0, 100]), seed=0)

    rng, count = np.random.default_rng(3), 200_000

    def factor(sd, regions=1):
        return lognormal(sd).rvs((regions, count), rng)

    spread, burnt = (
        rng.beta(mean * weight, (1 - mean) * weight, count) for mean, weight in ((0.6, 5.12), (0.1, 13.06))
    )
    carbon = 3 * factor(0.25) * factor(0.24, 2)
    rest = 0.5 * factor(1.6) * factor(0.39, 2) + 1.5 + rng.normal(0, 0.3, (2, count))
    rest += 0.2 * (rng.normal(0, 1.7, count) + rng.normal(0, 6.1, (2, count)))
    leached, score = 0.24 * factor(0.77) * 0.011 * factor(0.46), rng.uniform(size=count)
    direct, other = 0.016 * lognormal(0.10).ppf(score), 0.006 * lognormal(0.43).ppf(score)
    yearly = (
        30 * (N2O * (direct + leached + 0.11 * factor(0.72) * 0.014 * factor(0.11)) + 0.0036 * factor(0.35))
        + (1 - spread) * 12 * factor(0.38) * N2O * (other + leached)
        + 0.88 * burnt * 1.8 * factor(0.4)
        + 0.2 * 0.9 * factor(0.5)
        + 0.1 * factor(0.5)
    )
    room = 100 * factor(0.2)
    cost = 2 * room * (36 * factor(0.35) + 44 * factor(0.2) + 100 * factor(0.35) + 40 * factor(0.4))
    net = (room * (44 / 12 * ((1 - spread) * carbon + rest) - 20 * yearly)).sum(0)
    for name, draws in (
        ("soc_gain_{}_t_c", (room * (carbon + rest)).sum(0)),
        ("net_{}_t_co2e", net),
        ("cost_{}_eur_yr", cost[0]),
    ):
        ranks = [stats.percentileofscore(draws, totals.overall[name.format(end)]) for end in ("q05", "q95")]
        assert ranks == pytest.approx([5, 95], abs=0.7)
    assert totals.overall.net_positive_probability == pytest.approx((net > 0).mean(), abs=0.015)
    assert totals.overall.net_t_co2e == pytest.approx(net.mean(), abs=0.01 * net.std())
    assert sum(totals.draws.variances.values()) == pytest.approx(
        totals.draws.net_t_co2e.sum(0).var(), rel=0.05
    )
    assert totals.uncertainty.variance_share.sum() == pytest.approx(1)


@pytest.mark.parametrize("regions", [1, 10, 400])
def test_only_the_local_error_averages_out(balance, regions):
    found = balance(3, units={"region": [f"R{unit % regions}" for unit in range(2000)]})
    draws = draw_totals(found, columns(2000, gain=3, added_carbon=3, own_sd=0.1), np.ones(2000), seed=0)
    expected = np.sqrt(0.25**2 + (1 + 0.25**2) * 0.24**2 / regions)
    assert draws.gain_t_c.sum(0).std() / 6000 == pytest.approx(expected, rel=0.03)
    assert draws.gain_t_c.sum(0).mean() == pytest.approx(6000, rel=0.005)


def test_a_stated_error_for_epic_is_one_normal_error_of_the_whole_gain(balance):
    parts = columns(1, gain=4, added_carbon=3, nitrogen=1, tilled=1)
    totals = plan_totals(balance(4, epic_error_pct=10), parts, np.ones(1), seed=0).overall
    assert (totals.soc_gain_q05_t_c, totals.soc_gain_q95_t_c) == pytest.approx(
        (4 - 0.658, 4 + 0.658), rel=1e-3
    )


@pytest.mark.parametrize("wetness", [0.5, 0.9, 1.05, 1.3])
def test_near_the_threshold_the_climate_class_is_part_of_the_error(balance, wetness):
    found = balance(
        0, {flow.MINERAL_N: 10}, units={"wetness": [wetness]}, factor_error_pct={"default": 0, "wetness": 20}
    )
    net = draw_totals(found, columns(1, gain=0), np.ones(1), seed=0).net_t_co2e
    wet, dry = (-200 * (0.0036 + N2O * share) for share in (0.02018, 0.00555))
    assert (np.isclose(net, wet) | np.isclose(net, dry)).all()
    assert np.isclose(net, wet).mean() == pytest.approx(stats.norm.cdf(np.log(wetness) / 0.2), abs=0.005)


def test_what_another_field_would_have_stored_errs_along_with_the_gain(balance):
    moved = balance(5, {}, {"manure": 5}, manure_spread_share=1, manure_burnt_share=0)
    draws = draw_totals(
        moved, columns(1, gain=5, added_carbon=5, own_sd=1, correction_sd=1), np.ones(1), seed=0
    )
    assert draws.gain_t_c.std() > 1
    assert draws.net_t_co2e == pytest.approx(np.zeros((1, DRAWS)), abs=1e-9)


CASES = [
    {"gain": 3, "added_carbon": 3},
    {"gain": -1, "nitrogen": -1},
    {"gain": 4, "added_carbon": 3, "nitrogen": 1, "own_sd": 0.2},
    {"gain": 1.5, "added_carbon": 3, "nitrogen": -1.5, "shared_sd": 0.3},
    {"gain": 4, "added_carbon": 2, "tilled": 0.5, "practice_sd": 0.8},
    {"gain": 3, "correction_sd": 0.5, "weather_sd": 0.2},
]


@pytest.mark.parametrize("regions", [1, 5])
@pytest.mark.parametrize("case", CASES)
def test_the_closed_form_agrees_with_draws(balance, case, regions):
    found = balance(case["gain"], units={"region": list("ABCDE"[:regions])})
    draws = draw_totals(found, columns(regions, **case), np.ones(regions), seed=0).gain_t_c.sum(0)
    total = {name: regions * value for name, value in case.items()} | {
        "own_sd": regions**0.5 * case.get("own_sd", 0)
    }
    if regions > 1:
        total |= {f"{name}_squares": regions * value**2 for name, value in case.items()}
    ranks = stats.percentileofscore(draws, gain_quantiles(total, LEVELS, Accounting()))
    assert ranks[[0, -1]] == pytest.approx([5, 95], abs=2)
    assert ranks == pytest.approx(100 * np.array(LEVELS), abs=6)


@pytest.mark.parametrize("n_kg", [-50, 0, 100])
@pytest.mark.parametrize("wetness", [0.6, 1.1])
def test_an_options_own_quantile_of_net_co2e_agrees_with_draws(balance, n_kg, wetness):
    flows = {flow.MINERAL_N: n_kg, flow.STRAW_REMOVED: -2, flow.STRAW_RETAINED: 2, flow.GRAIN: n_kg / 100}
    found = balance(3 + n_kg / 100, flows, {"straw": 3}, units={"wetness": [wetness]})
    parts = columns(1, gain=3 + n_kg / 100, added_carbon=3, nitrogen=n_kg / 100, own_sd=0.2)
    draws = draw_totals(found, parts, np.ones(1), seed=0).net_t_co2e[0]
    for level in (0.1, 0.25):
        quantile = net_quantile(found, parts, level, 0.2 * stats.norm.ppf(level)).item()
        assert stats.percentileofscore(draws, quantile) == pytest.approx(100 * level, abs=5)
