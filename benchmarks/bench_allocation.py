"""`allocate` on synthetic problems of Europe's size and on small hard ones, beside an earlier release."""

import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.bench_pipeline import SEED
from benchmarks.harness import Row, Timing, measure
from benchmarks.yardstick import PEER, on_yardstick
from soc_pipeline.allocation import Limit, Plan, Setup, allocate, frontier

UNITS, REGION_UNITS = 120_000, 500
BUDGET_EUR_HA, GRAIN_LOST_T_HA, EXTRA_N_KG_HA = 20, 0.02, 0.5
Problem = Callable[[], Callable[[], Plan]]  # draws the arrays, and returns the call to time


def instance(units: int, seed: int = 0, sigma: float = 1.0) -> tuple[np.ndarray, ...]:
    """Log-normal areas, then gain, cost, lost grain and extra N for all 16 mixes of four practices."""
    rng = np.random.default_rng(seed)
    area = rng.lognormal(6, sigma, (units, 1))
    mixes = (np.arange(16) >> np.arange(4)[:, None]) & 1
    gain = area * rng.normal(1.0, 0.6, (units, 4)) @ (mixes * 0.9 ** mixes.sum(axis=0))
    cost = area * rng.lognormal(3.5, 0.6, (units, 4)) @ mixes
    grain = area * rng.normal(0.1, 0.15, (units, 4)) @ mixes
    return area[:, 0], gain, cost, grain, area * rng.normal(5, 10, (units, 4)) @ mixes


def europe(
    units: int = UNITS, groups: int = 0, setup: bool = False, tightness: float = 1
) -> Callable[[], Plan]:
    """A budget, and limits on grain and N in each of so many `groups`. `tightness` divides them all."""
    area, gain, cost, grain, nitrogen = instance(units, SEED)
    budget, region = BUDGET_EUR_HA * area.sum() / tightness, np.arange(units) // REGION_UNITS
    group = region * groups // (region.max() + 1)
    limits = [
        Limit(use, dict(enumerate(rate * np.bincount(group, area) / tightness)), groups=group)
        for use, rate in ((grain, GRAIN_LOST_T_HA), (nitrogen, EXTRA_N_KG_HA))
        if groups
    ]
    fee = Setup(region, (np.arange(16) > 0) * 0.03 * budget / (region.max() + 1)) if setup else None
    return partial(allocate, gain, cost, budget, limits, setup=fee)


def ten_limits(units: int, options: int) -> Callable[[], Plan]:
    """Gains that follow the uses closely, which is the hard kind (Chu and Beasley, 1998)."""
    rng, changes = np.random.default_rng(SEED), np.arange(options) > 0
    uses = rng.uniform(0, 1, (10, units, options)) * changes
    gain = (uses.mean(axis=0) + rng.uniform(0, 0.5, (units, options))) * changes
    return partial(allocate, gain, limits=[(use, 0.25 * use.mean(axis=1).sum()) for use in uses])


REGIONAL = "120,000 x 16, a budget and two limits in each of 240 regions"
QUICK = {
    "120,000 x 16, a budget": partial(europe),
    "120,000 x 16, three limits": partial(europe, groups=1),
    REGIONAL: partial(europe, groups=240),
    "24 x 8, ten tight limits": partial(ten_limits, 24, 8),
}
FULL = QUICK | {
    "20 x 4, ten tight limits": partial(ten_limits, 20, 4),
    "32 x 4, ten tight limits": partial(ten_limits, 32, 4),
    "32 x 16, ten tight limits": partial(ten_limits, 32, 16),
    "120,000 x 16, limits in 240 regions, five times as tight": partial(europe, groups=240, tightness=5),
    "120,000 x 16, a budget and two limits in each of 27 countries": partial(europe, groups=27),
    "120,000 x 16, a budget and set-up costs in 240 regions": partial(europe, setup=True),
    "120,000 x 16, regional limits and set-up costs": partial(europe, groups=240, setup=True),
    "1,200,000 x 16, a budget": partial(europe, 10 * UNITS),
}


def run(quick: bool = False) -> Iterator[Row]:
    # A what-if starts a new process, so it pays for loading numba. This one has not loaded it yet.
    yield _beside_yardstick(f"{REGIONAL}, as a process's first call", first_call, QUICK[REGIONAL])
    for work, problem in (QUICK if quick else FULL).items():
        yield _beside_yardstick(work, later_call, problem)
    yield Row("allocate, 120,000 x 16, a budget: arrays held at once", result=f"{_peak_mb(europe()):.0f} MB")
    _, gain, cost, _, _ = instance(UNITS, SEED)
    sort = measure(lambda: np.argsort(gain.ravel(), kind="stable"), 3)
    curve = measure(lambda: frontier(gain, cost), 3)
    yield Row("frontier, 120,000 x 16", curve, "numpy.argsort", sort, f"{len(curve.value.unit):,} steps")


def first_call(problem: Problem) -> Timing:
    """Its value is the gap. The first time after installing, it includes compiling."""
    timing = measure(problem())
    return replace(timing, value=timing.value.gap)


def later_call(problem: Problem) -> Timing:
    """Its value is the gap. The first call, which imports and may compile, only says how often to repeat."""
    solve = problem()
    timing = measure(solve, 5 if measure(solve).cpu_s < 0.5 else 1)
    return replace(timing, value=timing.value.gap)


def _beside_yardstick(work: str, timed: Callable[[Problem], Timing], problem: Problem) -> Row:
    ours, theirs = timed(problem), on_yardstick(timed, problem)
    result = f"gap {ours.value:.0e}" + (f"; its gap {theirs.value:.0e}" if theirs else "")
    return Row(f"allocate, {work}", ours, PEER if theirs else "", theirs, result)


def _peak_mb(work: Callable[[], object]) -> float:
    """Arrays held at once beyond the input, which sampling the process would miss in so short a call."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
