"""Refit `pools` without some SimUs and without later years, and learn its bands from the errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from soc_pipeline.contracts.hypercube import is_built_in
from soc_pipeline.metamodel.bands import (
    DRIFT,
    NOISE,
    SHAPE_LEVELS,
    SIZES,
    UNKNOWN,
    Bands,
    Spread,
    normal_scores,
)
from soc_pipeline.metamodel.cube import MIN_SIMUS, Cube
from soc_pipeline.metamodel.gaps import mean_known
from soc_pipeline.metamodel.model import RegionModel
from soc_pipeline.metamodel.pools import fit_pools

# All constants in this file are judgements.
FOLDS = 5
MAX_HELD_OUT = 150  # SimUs; a large region needs only some of its folds
ENOUGH_FOR_ONE_REFIT = 400  # SimUs; among so many, one refit can do without all that are held out
MAX_TRAINING = 350  # SimUs in that refit
MAX_FOLLOWED = 56  # SimUs in a refit without later years; they share those years' errors, so few will do
ROWS = 4000  # are scored in each set
CUTS = (0.35, 0.5, 0.64)  # shares of the years; the last is reported, with bands learnt from the others
# Errors as shares of the stock and of the effect.
UNTESTED = (0.1, 0.25)  # where too little could be held out
LEAST_DRIFT = (0.008, 0.05)  # the past cannot show a pool that is slower than the record
LEAST_SHARED = 0.5  # of drift: the cuts are too few draws of the common error to rule it out
REWEIGHTINGS = 3
VARIANCE_FLOOR = 0.05  # of the mean squared residual, so that no row gets a huge weight
LEAST_PERSISTENCE = -0.95
SHAPE_SIMUS = 30  # with so many held out, their errors' shape counts as much as the normal's
TINY = 1e-18  # keeps a ratio finite where the fit is exact

# Single predictions, as arrays of one length. They hold a `Spread`, and:
#   simu, scenario, age    positions in the cube
#   mean, residual         the prediction, and the simulator's value minus it
#   common                 the mean residual of all SimUs in that scenario and year
#   previous               the run's residual a year before
#   start                  the starting stock that the refit took
#   unchanged              what one would predict without a model
Rows = dict[str, np.ndarray]


@dataclass(frozen=True)
class Refit:
    """One fit to a part of the runs, and a sample of its predictions for each response."""

    training: np.ndarray  # positions of SimUs
    n_years: int
    rows: dict[str, Rows]


@dataclass(frozen=True)
class Refits:
    """All that a region's bands are learnt from."""

    seen: Refit  # the published fit, on its own rows
    without_simus: list[Refit]
    without_years: list[Refit]

    def bands(self, response: str, model: RegionModel) -> Bands:
        simus = joined([refit.rows[response] for refit in self.without_simus])
        years = joined([refit.rows[response] for refit in self.without_years])
        return _learn(response, model, self.seen.rows[response], simus, years)

    def held_out_bands(self, response: str, model: RegionModel) -> dict[str, list[tuple[Refit, Bands]]]:
        """The refits to report, each with bands that were learnt without its own errors."""
        seen, folds = self.seen.rows[response], self.without_simus
        result: dict[str, list[tuple[Refit, Bands]]] = {"simus": [], "years": []}
        for refit in folds:
            others = joined([other.rows[response] for other in folds if other is not refit])
            result["simus"].append((refit, _learn(response, model, seen, others, {})))
        for refit in self.without_years[-1:]:
            earlier = joined([other.rows[response] for other in self.without_years[:-1]])
            past = [where(rows, rows["age"] < refit.n_years) if rows else {} for rows in (seen, earlier)]
            result["years"].append((refit, _learn(response, model, past[0], {}, past[1])))
        return result


def calibrate(cube: Cube, model: RegionModel, rng: np.random.Generator) -> tuple[RegionModel, Refits]:
    """The model with its bands, and what they were learnt from."""
    # The cropping systems of one SimU share its soil, so they are held out together.
    simulated, n_years = cube.simulated, cube.soc.shape[2]
    parents, parent = np.unique(cube.places.parent_ids[simulated], return_inverse=True)
    rank = np.argsort(rng.permutation(len(parents)))[parent]
    order, rank = simulated[np.argsort(rank, kind="stable")], np.sort(rank)
    followed = np.sort(order[:MAX_FOLLOWED])
    sample = cube.take(followed)
    seen = Refit(order, n_years, _score(model.subset(followed), sample, followed, 0, ROWS, rng))

    without_simus, splits = [], _simu_splits(order, rank, cube.simulator)
    for training, folds in splits:
        held_out = np.concatenate(folds)
        refit = fit_pools(cube.take(np.r_[held_out, training]).without_runs(np.arange(len(held_out))))
        for fold in folds:
            of_fold = refit.subset(np.flatnonzero(np.isin(held_out, fold)))
            rows = _score(of_fold, cube.take(fold), fold, 0, ROWS // (len(splits) * len(folds)), rng)
            without_simus.append(Refit(training, n_years, rows))

    years = np.flatnonzero(~np.isnan(sample.soc).all((0, 1)))
    without_years = []
    for count in sorted({max(round(share * len(years)), 2) for share in CUTS}):
        if count < len(years):
            cut = years[count - 1] + 1
            rows = _score(fit_pools(sample.first(cut)), sample, followed, cut, ROWS // 2, rng)
            without_years.append(Refit(followed, cut, rows))

    refits = Refits(seen, without_simus, without_years)
    bands = {f"{response}_bands": refits.bands(response, model) for response in cube.responses}
    return replace(model, **bands), refits  # type: ignore[arg-type]


def _simu_splits(
    order: np.ndarray, rank: np.ndarray, simulator: str
) -> list[tuple[np.ndarray, list[np.ndarray]]]:
    """For each refit, the SimUs that it is trained on and the folds that it is scored on.

    `order` holds the SimUs with runs in a random order. Those that must stay together have the same `rank`.
    """
    ranks = np.unique(rank)
    # The built-in soil models run every unit, so holding out one of a few would test nothing that is used.
    if len(ranks) < (2 * MIN_SIMUS if is_built_in(simulator) else 2):
        return []
    if len(order) >= ENOUGH_FOR_ONE_REFIT and rank[MAX_HELD_OUT] >= 2:
        # Each half is judged by bands that are learnt from the other.
        halves = [order[np.isin(rank, half)] for half in np.array_split(np.arange(rank[MAX_HELD_OUT]), 2)]
        return [(np.sort(order[rank >= rank[MAX_HELD_OUT]][:MAX_TRAINING]), halves)]
    groups = np.array_split(ranks, min(FOLDS, len(ranks)))[: max(2, MAX_HELD_OUT * FOLDS // len(order))]
    folds = [order[np.isin(rank, group)] for group in groups]
    return [(np.setdiff1d(order, fold), [fold]) for fold in folds]


def joined(sets: Sequence[Rows]) -> Rows:
    """The rows of several sets, one after the other."""
    sets = [rows for rows in sets if rows]
    return {name: np.concatenate([rows[name] for rows in sets]) for name in sets[0]} if sets else {}


def where(rows: Rows, chosen: np.ndarray) -> Rows:
    return {name: values[chosen] for name, values in rows.items()} if chosen.any() else {}


def _score(
    model: RegionModel, cube: Cube, positions: np.ndarray, first: int, count: int, rng: np.random.Generator
) -> dict[str, Rows]:
    """Up to `count` predictions of the cube's years from index `first` on."""
    scored = {}
    for response in cube.responses:
        truth = cube.response(response)
        prediction = model.predict(response, cube.years[first:])
        residual = truth[:, :, first:] - prediction.mean
        known = np.flatnonzero(~np.isnan(residual))
        chosen = np.sort(rng.choice(known, min(count, len(known)), replace=False, shuffle=False))
        simu, scenario, year = at = np.unravel_index(chosen, residual.shape)
        unchanged = model.start_t_c_ha[simu] if response == "soc" else np.zeros(len(simu))
        if response == "soc" and first:
            last_known = first - 1 - (~np.isnan(truth[:, :, first - 1 :: -1])).argmax(2)
            unchanged = truth[simu, scenario, last_known[simu, scenario]]
        rows = {name: np.broadcast_to(part, residual.shape)[at] for name, part in prediction.spread.items()}
        rows |= {
            "simu": positions[simu],
            "scenario": scenario,
            "age": year + first,
            "mean": prediction.mean[at],
            "residual": residual[at],
            "common": mean_known(residual, 0)[scenario, year],
            "previous": np.where(year > 0, residual[simu, scenario, year - 1], np.nan),
            "start": model.start_t_c_ha[simu],
            "unchanged": unchanged,
        }
        scored[response] = rows if len(simu) else {}
    return scored


def _learn(response: str, model: RegionModel, seen: Rows, simus: Rows, years: Rows) -> Bands:
    """Learn each part of the variance from what the parts before it leave unexplained.

    Noise comes from the rows that the fit has `seen`, what is unknown of a SimU from held-out `simus`, and
    drift from held-out `years`. Any of them may be empty. With n SimUs that have runs, a share of
    1 / sqrt(n + 1) of what is unknown counts as common to the region, which is a judgement.
    """
    bands = Bands.none()
    n_simus = len(np.unique(simus["simu"])) if simus else 0
    stock = model.start_map.mean * (response == "soc")
    untested, least = (
        np.array([0, 0, of_stock * stock, of_effect]) ** 2 for of_stock, of_effect in (UNTESTED, LEAST_DRIFT)
    )
    if seen:
        bands.weights[NOISE] = _variance_weights(seen, 1, seen["residual"], 0)
        bands.shared[NOISE] = _shared(seen)
    if simus:
        residual = simus["residual"]
        if response == "soc":
            # An error in the starting stock has a known variance, and fades as the soil nears equilibrium.
            gap = model.start_t_c_ha[simus["simu"]] - simus["start"]
            fading = np.stack([gap * simus["quick_ramp"], gap * simus["gradual_ramp"]], 1)
            decay = nnls(fading, gap - residual)[0]
            bands.start_decay[:] = decay / max(decay.sum(), 1)
            residual = residual - gap + fading @ bands.start_decay
        noise = bands.variances(simus)[NOISE] + simus["unseen_weather"]
        bands.weights[UNKNOWN] = _variance_weights(simus, simus["unknown"], residual, noise)
    if n_simus < MIN_SIMUS:
        bands.weights[UNKNOWN] = np.maximum(bands.weights[UNKNOWN], untested)
    bands.shared[UNKNOWN] = 1 / np.sqrt(model.has_run.any(1).sum() + 1)
    if years:
        bands.weights[DRIFT] = _variance_weights(
            years, years["drift"], years["residual"], bands.sd(years) ** 2
        )
    bands.weights[DRIFT] = np.maximum(bands.weights[DRIFT], least if years else untested)
    bands.shared[DRIFT] = max(1 - _own_drift(bands, years), LEAST_SHARED) if years else 1
    shape = _shape(bands, joined([seen, simus]), n_simus)
    return replace(bands, shape=shape, persistence=_persistence(seen) if seen else 0.0)


def _variance_weights(
    rows: Spread, multiplier: np.ndarray | float, residual: np.ndarray, known: np.ndarray | float
) -> np.ndarray:
    """Weights of the sizes in E[residual^2] = known + multiplier x their mix, by reweighted least squares."""
    sizes = np.stack([rows[name] * multiplier for name in SIZES], 1)
    squares = residual**2
    floor = VARIANCE_FLOOR * squares.mean() + TINY
    weights, variance = np.zeros(len(SIZES)), np.ones(len(squares))
    for _ in range(REWEIGHTINGS):
        weights = nnls(sizes / variance[:, None], (squares - known) / variance)[0]
        variance = known + sizes @ weights + floor
    return weights


def _shared(rows: Rows) -> float:
    """The share of the squared residuals that all SimUs have in common."""
    return min(np.sum(rows["common"] ** 2) / (np.sum(rows["residual"] ** 2) + TINY), 1)


def _own_drift(bands: Bands, rows: Rows) -> float:
    """The share of drift by which SimUs departed from their region, beyond their own noise."""
    noise, _, drift = bands.variances(rows)
    departures = np.sum((rows["residual"] - rows["common"]) ** 2) - (1 - bands.shared[NOISE]) * noise.sum()
    return max(departures, 0) / (drift.sum() + TINY)


def _persistence(rows: Rows) -> float:
    """The correlation of residuals a year apart. A rotation can make it negative."""
    both = ~np.isnan(rows["previous"])
    now, before = rows["residual"][both], rows["previous"][both]
    return float(
        np.clip(now @ before / (np.linalg.norm(now) * np.linalg.norm(before) + TINY), LEAST_PERSISTENCE, 1)
    )


def _shape(bands: Bands, rows: Rows, n_simus: int) -> np.ndarray:
    """Quantiles of the standardised errors, drawn towards the normal's when few SimUs were held out."""
    normal = normal_scores(SHAPE_LEVELS)
    if not rows or not n_simus:
        return normal
    found = np.quantile(rows["residual"] / (bands.sd(rows) + 1e-9), SHAPE_LEVELS)
    trust = n_simus / (n_simus + SHAPE_SIMUS)
    return trust * found + (1 - trust) * normal
