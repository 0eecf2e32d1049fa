"""The `pools` model as coefficients that another program can use, with its quantile regressions.

Each quantile may stretch the mean's trend, weather and management parts and add a few terms for spread.
Refitting hundreds of coefficients for each quantile would undo the mean's shrinkage.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from soc_pipeline.metamodel.climates import WARMING_DRIVERS, WEATHER_POOLS_YR
from soc_pipeline.metamodel.cube import Cube
from soc_pipeline.metamodel.fits import Fit, regress
from soc_pipeline.metamodel.layer import Layer
from soc_pipeline.metamodel.model import RegionModel
from soc_pipeline.metamodel.terms import filled_pools, with_step
from soc_pipeline.metamodel.weather import SEASONS, seasonal_anomalies
from soc_pipeline.regression import Block, Panel, Problem

FACTOR_TERM = "factor("  # such a term multiplies a part of the effect, so it has no unit of its own


@dataclass(frozen=True)
class _TermGroup:
    """Terms that a quantile stretches together. A term that the mean lacks is a group of its own."""

    terms: list[str]
    estimate: np.ndarray
    std_error: np.ndarray
    in_mean: bool = True


def fit_pools_quantiles(cube: Cube, model: RegionModel, quantiles: Sequence[float]) -> list[Fit]:
    """The fits of `soc` and `effect`, from the region's coefficients alone, without each SimU's own."""
    n_simus, n_scenarios, n_years = cube.soc.shape
    terms, scores, scenarios = model.management_terms, model.site_scores, model.management()
    time = filled_pools(1 + np.arange(n_years), model.turnover_yr)
    values = terms.values(scenarios)
    managed = np.tensordot(values @ model.response.at(scores), time.T, 1)
    if n_early := min(model.early.shape[-1], n_years):
        managed[..., :n_early] += (values - cube.at_baseline(values)[:, None]) @ model.early
    simu_of_run = np.repeat(np.arange(n_simus), n_scenarios)
    pool_names = [_pool_name(turnover) for turnover in model.turnover_yr]
    intercept, response, middle = _spread_term("intercept"), _response_terms(model, pool_names), pool_names[1]

    def fit(name: str, mean: np.ndarray, blocks: list[Block], groups: list[_TermGroup]) -> Fit:
        design = Panel(n_simus * n_scenarios, n_years, blocks)
        return _stretch(
            name, cube.response(name).ravel(), mean.ravel(), design, groups, simu_of_run, quantiles
        )

    trend = (model.trend.at(scores) @ with_step(time).T)[:, 0]
    weather = model.weather_response.effect(
        seasonal_anomalies(model.weather.years(n_years), model.weather_response.normals)
    )
    weather = weather[model.cell_rows]
    by_simu = np.stack(np.broadcast_arrays(1.0, time[:, 1], trend, weather), 2)
    soc = fit(
        "soc",
        (model.sites.start_t_c_ha[:, None] + trend + weather)[:, None] + managed,
        [Block(by_simu, group=simu_of_run), Block(managed.reshape(-1, n_years, 1))],
        [
            intercept,
            _spread_term(f"{middle}(spread)"),
            _layer_terms(model, model.trend, [""], ["step", *pool_names]),
            _weather_terms(model),
            response,
        ],
    )
    soc = _with_fixed(soc, {"start_t_c_ha": 1.0}, std_error=0)
    soc = _with_fixed(soc, _warming_terms(model) | _factor_terms(model))
    if "effect" not in cube.responses or np.isnan(cube.response("effect")).all():
        return [soc]
    effect = managed - cube.at_baseline(managed)[:, None]
    # Terms that change sign at the baseline cannot widen a band on both sides of it; a distance can.
    distance = np.sqrt(terms.distance(scenarios, scenarios.take(model.baseline))).reshape(-1, 1)
    blocks = [
        Block(np.ones((n_years, 1))),
        Block(time[:, 1:2], distance),
        Block(effect.reshape(-1, n_years, 1)),
    ]
    found = fit("effect", effect, blocks, [intercept, _spread_term(f"{middle}(distance)"), response])
    return [soc, _with_fixed(found, _factor_terms(model))]


def corrected_coefficients(rows: pd.DataFrame, effect_factor: float, offset_t_c_ha: float) -> pd.DataFrame:
    """A region's rows of `coefficients`, after measurements have moved its stock and scaled its effects."""
    rows, pools = rows.copy(), rows["model"] == "pools"
    scaled = pools & (rows["response"] == "effect") & ~rows["term"].str.startswith(FACTOR_TERM)
    rows.loc[scaled, ["estimate", "std_error"]] *= effect_factor
    intercepts = pools & (rows["response"] == "soc") & (rows["term"] == "intercept")
    rows.loc[intercepts, "estimate"] += offset_t_c_ha
    if effect_factor == 1:
        return rows
    return pd.concat(
        [rows, rows[intercepts].assign(term="epic_effect", estimate=effect_factor - 1, std_error=np.nan)]
    )


def covariate_rows(model: RegionModel) -> list[dict]:
    """How each factor in the terms' names is scaled."""
    site, management = model.site_terms, model.management_terms
    of_site = {"covariate": np.array(site.names), "centre": site.centre, "scale": site.scale}
    of_site |= dict(zip(("lower_limit", "upper_limit"), site.limits, strict=True))
    of_management = {"covariate": np.array(management.names, str), "centre": management.centre, "scale": 1.0}
    return [
        {name: values[np.isfinite(site.scale)] for name, values in of_site.items()},
        of_management | {"lower_limit": np.nan, "upper_limit": np.nan},
    ]


def _stretch(
    response: str,
    y: np.ndarray,
    mean: np.ndarray,
    design: Panel,
    groups: list[_TermGroup],
    simu_of_run: np.ndarray,
    quantiles: Sequence[float],
) -> Fit:
    """Exact quantile regressions of the mean's residuals on one column for each group of terms.

    A change c in a group's column multiplies all its coefficients by 1 + c. A coefficient's standard error
    combines that of the mean's with that of c, as if they were independent.
    """
    used = ~np.isnan(y)
    problem, unchanged = Problem(design, used), np.zeros(len(groups))
    changes, errors, scores = regress(problem, y - mean, unchanged, quantiles, simu_of_run, y[used].var())
    errors[0], errors[:, ~problem.kept] = 0, 0
    group_of = np.repeat(np.arange(len(groups)), [len(group.terms) for group in groups])
    factor = (changes + [group.in_mean for group in groups])[:, group_of]
    estimate = np.concatenate([group.estimate for group in groups])
    std_error = np.hypot(
        factor * np.concatenate([group.std_error for group in groups]), errors[:, group_of] * estimate
    )
    terms = [term for group in groups for term in group.terms]
    return Fit("pools", response, quantiles, terms, factor * estimate, std_error, scores)


def _pool_name(turnover_yr: float) -> str:
    return f"pool_{turnover_yr:g}y"


def _spread_term(term: str) -> _TermGroup:
    return _TermGroup([term], np.ones(1), np.zeros(1), in_mean=False)


def _layer_terms(
    model: RegionModel, layer: Layer, management: Sequence[str], time: Sequence[str]
) -> _TermGroup:
    sites = ("", *model.site_terms.names)
    terms = [
        f"{curve}({' * '.join(filter(None, (factor, sites[i], sites[j]))) or 1})"
        for i, j in layer.pairs
        for factor in management
        for curve in time
    ]
    return _TermGroup(terms, layer.coef.ravel(), layer.std_error.ravel())


def _weather_terms(model: RegionModel) -> _TermGroup:
    terms = [
        f"{_pool_name(turnover)}({variable} {season})"
        for variable in model.weather.variables
        for season in SEASONS
        for turnover in WEATHER_POOLS_YR
    ]
    return _TermGroup(terms, model.weather_response.coef, model.weather_response.std_error)


def _response_terms(model: RegionModel, pool_names: Sequence[str]) -> _TermGroup:
    """The pools of management x site, and then the early ages of management."""
    names = model.management_terms.names
    pooled = _layer_terms(model, model.response, names, pool_names)
    early = [f"age_{age + 1}({name})" for name in names for age in range(model.early.shape[-1])]
    return _TermGroup(
        pooled.terms + early,
        np.append(pooled.estimate, model.early),
        np.append(pooled.std_error, np.full(len(early), np.nan)),
    )


def _ramp_names(model: RegionModel) -> list[str]:
    climates = model.climates
    return [
        f"ramp[{name}, {first}-{last}]"
        for name, (first, last) in zip(climates.names, climates.run_years, strict=True)
    ]


def _warming_terms(model: RegionModel) -> dict[str, float]:
    coef, drivers = model.climates.response.coef, [*WARMING_DRIVERS, *_ramp_names(model)]
    return {
        f"{_pool_name(WEATHER_POOLS_YR[pool])}({drivers[driver]}{' * start_t_c_ha' * site})": coef[
            driver, pool, site
        ]
        for driver, pool, site in np.argwhere(coef).tolist()
    }


def _factor_terms(model: RegionModel) -> dict[str, float]:
    factors = model.factors
    levers = ["f", "R", *(f"practice[{name}]" for name in model.management_terms.practices)]
    circumstances = [f"late[{factors.delay}]", "ended", WARMING_DRIVERS[0], *_ramp_names(model)]
    return {
        f"{FACTOR_TERM}{levers[i]} * {circumstances[j]})": factors.coef[i, j]
        for i, j in np.argwhere(factors.coef).tolist()
    }


def _with_fixed(fit: Fit, terms: dict[str, float], std_error: float = np.nan) -> Fit:
    """The fit with further terms, which are the same for the mean and for every quantile."""
    columns = np.tile(list(terms.values()), (len(fit.estimate), 1))
    return replace(
        fit,
        terms=[*fit.terms, *terms],
        estimate=np.hstack([fit.estimate, columns]),
        std_error=np.hstack([fit.std_error, np.full(columns.shape, std_error)]),
    )
