"""Seeded small problems, and their answers by trying every plan."""

import numpy as np

from soc_pipeline.allocation import Limit, Setup


def small_case(seed, extra_limits=0, features=False):
    """Arguments for `allocate`. Whole numbers bring ties and exact fits; `wild` brings unequal scales."""
    rng = np.random.default_rng(seed)
    units, options = rng.integers(1, 8), rng.integers(1, 5)
    kind = rng.choice(["whole", "real", "wild"])

    def matrix():
        if kind == "whole":
            return rng.integers(-2, 5, (units, options)).astype(float)
        sizes = 10.0 ** (rng.integers(-9, 10) + rng.uniform(-3, 3, (units, 1))) if kind == "wild" else 1
        return rng.normal(0.5, 1, (units, options)) * sizes

    def cap(use):
        if rng.random() < 0.3:
            return use[np.arange(len(use)), rng.integers(options, size=len(use))].sum()
        low, high = use.min(axis=1).sum(), use.max(axis=1).sum()
        return low + rng.uniform(-0.05, 1) * (high - low)

    gain, cost = matrix(), matrix()
    case = {"gain": gain, "cost": cost, "budget": cap(cost), "limits": []}
    region = rng.integers(3, size=units)
    for number in range(extra_limits):
        use, floor = matrix(), rng.random() < 0.3
        if features and rng.random() < 0.5:
            caps = {label: cap(use[region == label]) for label in np.unique(region) if rng.random() < 0.8}
            case["limits"].append(Limit(use, caps, f"limit {number}", region, floor, with_setup=not floor))
        else:
            case["limits"].append(Limit(use, cap(use), f"limit {number}", at_least=floor))
    if features and rng.random() < 0.5:
        case["allowed"] = (rng.random((units, options)) < 0.7) | (np.arange(options) == 0)
    if features and rng.random() < 0.5:
        case["clusters"] = rng.integers(units, size=units)
    if features and rng.random() < 0.6:
        fees = [
            {r: rng.integers(3, size=options) * np.median(np.abs(like)) / 2 for r in np.unique(region)}
            for like in (cost, gain)
        ]
        case["setup"] = Setup(region, fees[0], fees[1] if rng.random() < 0.5 else 0.0, rng.random() < 0.8)
    return case


def score(plans, gain, cost, budget, limits, allowed=None, clusters=None, setup=None):
    """The value of each plan in (plans, units), or -inf if it breaks a rule."""
    units = np.arange(len(gain))
    fits = np.ones(len(plans), bool) if allowed is None else allowed[units, plans].all(axis=1)
    for label in () if clusters is None else np.unique(clusters):
        fits &= np.ptp(plans[:, clusters == label], axis=1) == 0

    def paid(fees, members):
        total = np.zeros(len(plans))
        for label, fee in fees.items() if isinstance(fees, dict) else ():
            for option, amount in enumerate(fee):
                total += amount * (plans[:, members & (setup.groups == label)] == option).any(axis=1)
        return total

    everyone = np.ones(len(gain), bool)
    for limit in [Limit(cost, budget, with_setup=bool(setup and setup.in_budget)), *limits]:
        for label, cap in limit.cap.items() if isinstance(limit.cap, dict) else [(None, limit.cap)]:
            members = everyone if label is None else limit.groups == label
            terms = limit.use[units, plans][:, members]
            used = terms.sum(axis=1) + (paid(setup.cost, members) if setup and limit.with_setup else 0)
            excess = cap - used if limit.at_least else used - cap
            fits &= excess <= 1e-13 * (abs(cap) + np.abs(terms).sum(axis=1))
    value = gain[units, plans].sum(axis=1) - (paid(setup.penalty, everyone) if setup else 0)
    return np.where(fits, value, -np.inf)


def brute_force(case):
    units, options = case["gain"].shape
    return score(np.indices([options] * units).reshape(units, -1).T, **case).max()
