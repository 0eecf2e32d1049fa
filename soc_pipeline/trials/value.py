"""What a targeting rule is worth on plots that it was not learned from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import stdtrit

from soc_pipeline.trials.design import Plots
from soc_pipeline.trials.learners import Learner

TAIL = 0.025  # of a 95 % interval, on each side
# Folds share training plots, so their errors are correlated and the spread between them understates the
# error. This share of the plots' noise makes up for it. It was set by simulation, for a coverage above
# 92 % in benchmarks/trial_coverage.py.
FOLD_NOISE = 0.4
# Of the differences between fields that a trial cannot confirm, this share is kept, so that the model's
# ranking still settles which fields go first. A judgement.
LEAST_CREDIT = 0.01
ROUNDING = 1e-12  # of the outcomes: a smaller difference between arms is no effect


@dataclass(frozen=True)
class Value:
    """Held-out gains per unit of area, in the outcome's unit, with 95 % intervals."""

    gain: float  # over treating nobody
    low: float
    high: float
    std_error: float  # from the spread of the replicates alone; the interval is wider than it implies
    over_blanket: float  # over the best single arm, perhaps the control, on as much area chosen at random
    over_blanket_low: float
    over_blanket_high: float
    treated_share: float


@dataclass(frozen=True)
class PermutationTest:
    """How often reassigning the arms, as the design could have, gives as much as was observed."""

    p_gain: float  # held-out gain over treating nobody
    p_over_blanket: float
    p_paper_return: float
    null_paper_return: float  # the mean in-sample return when treatment does nothing
    assignments: int  # the observed one included


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Each compared plot, as seen by the model that was fitted without its fold."""

    effect: np.ndarray  # (plots, arms), as that model predicts it
    standing: np.ndarray  # (plots, arms): the same, in SDs from that model's mean over all plots
    score: np.ndarray  # (plots, arms): an estimate of the effect that is unbiased whatever the model
    area: np.ndarray
    replicate: np.ndarray
    rank: np.ndarray  # (plots, 2): shares of all the area with a larger best effect, and with one as large
    has_covariates: bool
    models: list[Any] = field(repr=False)

    def value(self, top_share: float | None = None) -> Value:
        """The mean score of the arms that the models choose, on at most a share s of the area.

        The interval is t sqrt(V + N (FOLD_NOISE s^2 + s (1 - s))). V is the variance of the mean over the
        replicates, and N that of the scores' noise alone. The last term is the noise of picking out a few
        plots, whose own spread says little. Without covariates no plot is picked before another, so that
        term is left out and the whole interval is in proportion to s.
        """
        share = top_share or 1.0
        choice, best = self.effect.argmax(axis=1), self.effect.max(axis=1)
        within_cap, marginal_effect = np.ones(len(choice)), 0.0
        if share < 1:
            # Plots that tie at the cap share what room is left.
            within_cap = np.clip((share - self.rank[:, 0]) / np.diff(self.rank)[:, 0], 0, 1)
            marginal_effect = np.quantile(best, 1 - share, weights=self.area, method="inverted_cdf")
        treated = (choice > 0) * within_cap
        gain = treated * self.score[np.arange(len(choice)), choice]
        over_each_blanket = gain[:, None] - share * self.score  # the first arm is to treat nobody

        # Under a cap, one plot more displaces another at the margin, so only its lead over that one varies.
        displaced = marginal_effect * (within_cap - share)
        centre, variance = weighted_mean(over_each_blanket - displaced[:, None], self.area, self.replicate)
        estimate = np.average(over_each_blanket, axis=0, weights=self.area)
        overshoot = estimate - centre  # the folds together may treat a little more or less than the share
        noise_share = FOLD_NOISE * share**2 + share * (1 - share) * self.has_covariates
        error = np.sqrt(variance + overshoot**2 + noise_share * self._noise().max())
        margin = stdtrit(self._freedom(), 1 - TAIL) * error
        low, high = estimate - margin, estimate + margin
        # The least of several estimates errs low, so its upper limit allows for their number.
        ceiling = estimate + stdtrit(self._freedom(), 1 - TAIL / len(estimate)) * error
        return Value(
            gain=float(estimate[0]),
            low=float(low[0]),
            high=float(high[0]),
            std_error=float(np.sqrt(variance[0])),
            # To beat the best blanket is to beat every one of them.
            over_blanket=float(estimate.min()),
            over_blanket_low=float(low.min()),
            over_blanket_high=float(ceiling[estimate.argmin()]),
            treated_share=float(np.average(treated, weights=self.area)),
        )

    def selection_gain(self, arm: int, share: float, standing: float) -> tuple[float, float]:
        """What giving an arm to some fields gains, per unit of all the area, over giving it to random ones.

        The estimate is s z B, for a share s of the area whose mean `standing` is z. B is the slope of the
        scores on their standing, the best linear predictor of Chernozhukov, Demirer, Duflo and
        Fernández-Val (2018), and is near zero for a model that has only fitted noise. The 95 % margin, which
        is returned too, is t sqrt((s z)^2 Var(B) + s (1 - s) N). Its last term, as in `value`,
        allows for effects that do not follow a straight line.
        """
        if not self.has_covariates:
            return 0.0, 0.0
        slope, slope_variance = self._slope(arm)
        noise = share * max(0.0, 1 - share) * self._noise()[arm]
        error = np.sqrt((share * standing) ** 2 * slope_variance + noise)
        return share * standing * slope, stdtrit(self._freedom(), 1 - TAIL) * error

    def credit(self, arm: int) -> float:
        """The share of the predicted differences between fields in an arm's effect that a plan may count on.

        It is 1 - Var(B) / B^2 for a positive slope B of `selection_gain`: the part of its square that
        chance does not explain. The rule is a judgement from simulations.
        """
        slope, variance = self._slope(arm)
        return max(1 - variance / slope**2 if slope > 0 else 0, LEAST_CREDIT)

    def _slope(self, arm: int) -> tuple[float, float]:
        """The least-squares slope of an arm's scores on their standing, and its jackknife variance."""
        z, score = (
            values - np.average(values, axis=0, weights=self.area)
            for values in (self.standing[:, [arm]], self.score[:, [arm]])
        )
        weight = z / (np.average(z[:, 0] ** 2, weights=self.area) or 1.0)
        slope = np.average((weight * score)[:, 0], weights=self.area)
        return slope, weighted_mean(weight * (score - slope * z), self.area, self.replicate)[1].item()

    def _noise(self) -> np.ndarray:
        """For each arm, the variance of the mean of what the models leave unexplained in the scores."""
        return weighted_mean(self.score - self.effect, self.area, self.replicate)[1]

    def _freedom(self) -> float:
        return degrees_of_freedom(np.bincount(self.replicate, self.area))


def weighted_mean(
    values: np.ndarray, area: np.ndarray, replicate: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Area-weighted means of the columns of (plots, columns) values, and their jackknife variance.

    That is (G - 1) / G times the sum of the squared shifts in the mean as each of G replicates is left out.
    """
    weight = area / area.sum()
    mean = weight @ values
    share = np.bincount(replicate, weight)
    deviation = np.column_stack([np.bincount(replicate, weight * column) for column in (values - mean).T])
    shift = deviation / (1 - share[:, None])
    return mean, (shift**2).sum(axis=0) * (1 - 1 / np.count_nonzero(share))


def degrees_of_freedom(weights: np.ndarray) -> float:
    return max(1.0, effective_size(weights) - 1)


def effective_size(weights: np.ndarray) -> float:
    """Kish's (sum w)^2 / sum w^2: the number of equal weights that would be as precise."""
    return float(weights.sum() ** 2 / (weights @ weights))


def against_control(outcomes: np.ndarray) -> np.ndarray:
    """Effects by (row, arm). Rounding error is not an effect, and would decide who is treated."""
    effect = outcomes - outcomes[:, :1]
    return np.where(np.abs(effect) > ROUNDING * np.abs(outcomes).max(axis=1, keepdims=True), effect, 0.0)


def standardised(effect: np.ndarray, on_plots: np.ndarray, area: np.ndarray) -> np.ndarray:
    """(rows, arms) effects in SDs from the mean of those `on_plots`; 0 if those do not vary."""
    mean = np.average(on_plots, axis=0, weights=area)
    sd = np.sqrt(np.average((on_plots - mean) ** 2, axis=0, weights=area))
    return np.divide(effect - mean, sd, out=np.zeros_like(effect), where=sd > ROUNDING**0.5 * np.abs(mean))


def hold_out(plots: Plots, learner: Learner, features: np.ndarray, seed: int) -> HeldOut:
    """Fit the learner without each fold in turn, and score the fold's plots.

    With m the model, y a plot's change in carbon, z its arm and p that arm's share of its block, arm a scores
    m_a - m_0 + (1[z = a] - 1[z = 0]) (y - m_z) / p. This is the doubly robust score of Robins, Rotnitzky and
    Zhao (1994).
    """
    change, fold = plots.change, plots.folds(learner.folds, seed)
    predicted, standing = np.zeros((2, len(plots), len(plots.arms)))
    rank, models = np.zeros((len(plots), 2)), []
    for held in (fold == k for k in range(fold.max() + 1)):
        models.append(learner.fit(features[~held], plots.arm[~held], change[~held]))
        outcomes = learner.predict(models[-1], features)
        effect = against_control(outcomes)
        predicted[held], standing[held] = outcomes[held], standardised(effect[held], effect, plots.area)
        rank[held] = _ranks(effect.max(axis=1), plots.area)[held]
    effect = against_control(predicted)
    score = effect + plots.contrasts() * (change - predicted[np.arange(len(plots)), plots.arm])[:, None]
    rows = plots.compared
    return HeldOut(
        effect=effect[rows],
        standing=standing[rows],
        score=score[rows],
        area=plots.area[rows],
        replicate=plots.replicate[rows],
        rank=rank[rows],
        has_covariates=bool(plots.covariates),
        models=models,
    )


def _ranks(values: np.ndarray, area: np.ndarray) -> np.ndarray:
    """(plots, 2): the shares of the area with a larger value, and with one at least as large."""
    order = np.argsort(-values)
    share = np.append(0, np.cumsum(area[order])) / area.sum()
    larger, as_large = (np.searchsorted(-values[order], -values, side) for side in ("left", "right"))
    return np.column_stack([share[larger], share[as_large]])


def paper_return(effect: np.ndarray, area: np.ndarray, top_share: float | None = None) -> float:
    """The in-sample value of a policy less that of its opposite, from effects by (plot, arm)."""
    best = effect[:, 1:].max(axis=1)
    treated = best > 0
    if top_share is not None:
        rank = np.argsort(np.argsort(-best, kind="stable"))
        treated = rank < np.ceil(round(top_share * len(best), 9))
    return float(np.average(np.where(treated, best, -best), weights=area))


def permutation_test(
    plots: Plots, learner: Learner, features: np.ndarray, most: int, seed: int
) -> PermutationTest:
    """Fisher's test that treatment does nothing, over at most `most` other assignments of the arms."""
    spread = plots.y.std() or 1.0

    def statistics(assigned: Plots) -> tuple[float, float, float]:
        value = hold_out(assigned, learner, features, seed).value()
        model = learner.fit(features, assigned.arm, plots.change)
        effect = against_control(learner.predict(model, features))
        # Reassigning turns real effects into noise, which could pass for a gain over the blankets. So that
        # gain is measured in its own margins.
        margin = value.over_blanket - value.over_blanket_low
        return (
            value.gain / spread,
            value.over_blanket / (margin or spread),
            paper_return(effect, plots.area) / spread,
        )

    found = np.array([statistics(plots), *map(statistics, plots.reassignments(most, seed))])
    as_large = found >= found[0] - 1e-9  # a tie within rounding counts
    p_gain, p_over_blanket, p_return = as_large.mean(axis=0).tolist()
    return PermutationTest(p_gain, p_over_blanket, p_return, float(found[:, 2].mean() * spread), len(found))
