"""Average effects and their trend along each covariate: regressions whose errors follow the design."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from soc_pipeline.trials.covariates import owners
from soc_pipeline.trials.design import Plots, as_label
from soc_pipeline.trials.value import TAIL, degrees_of_freedom, effective_size, weighted_mean

if TYPE_CHECKING:
    from statsmodels.regression.linear_model import WLS, RegressionResults

# These three are judgements.
FEW_BLOCKS = 4
LIKE_AREAS = 0.9  # blocks are of like area if their effective number is at least this share of their number
PLOTS_PER_COVARIATE = 3  # in each arm, beyond the first two plots
PER_DOSE = "per unit of dose"
ESTIMATE = ["estimate", "std_error", "low", "high", "p_value"]


@dataclass(frozen=True, eq=False)
class EffectLines:
    """Each treatment's effect at the centre of the covariates, and its slopes along them."""

    coef: np.ndarray  # (treatments, 1 + covariate columns)
    cov: np.ndarray  # (treatments, 1 + columns, 1 + columns)
    freedom: np.ndarray  # (treatments,)

    def estimate(self, treatment: int, weights: np.ndarray) -> list[float]:
        """`ESTIMATE` for a weighted sum of the treatment's coefficients."""
        value = weights @ self.coef[treatment]
        error = np.sqrt(max(0.0, weights @ self.cov[treatment] @ weights))
        margin = stdtrit(self.freedom[treatment], 1 - TAIL) * error
        p_value = 2 * stdtr(self.freedom[treatment], -abs(value) / error) if error else float(value == 0)
        return [value, error, value - margin, value + margin, p_value]


def average_effects(
    plots: Plots, tilt: np.ndarray | None = None, centre: np.ndarray | None = None
) -> pd.DataFrame:
    """The difference in means and, where the plots allow it, the covariate-adjusted effect of each arm.

    For another population, `tilt` weights the plots and `centre` is its mean of each covariate column.
    """
    rows = []
    for names, coding in _codings(plots):
        for method, choices in (
            ("difference", [("", plots.x[:, :0])]),
            ("adjusted", _adjustments(plots, centre)),
        ):
            for adjusted_for, x in choices:
                if fit := regress(plots, coding, x, tilt):
                    if centre is None:  # the plots' mean covariates are themselves a sample
                        by_plot, area = x @ fit.coef[:, 1:].T, plots.area * plots.compared
                        fit.cov[:, 0, 0] += weighted_mean(by_plot, area, plots.replicate)[1]
                    first = np.eye(1 + x.shape[1])[0]
                    rows += [
                        (name, method, adjusted_for, *fit.estimate(k, first)) for k, name in enumerate(names)
                    ]
                    break
    return pd.DataFrame(rows, columns=["arm", "method", "adjusted_for", *ESTIMATE])


def preferred(averages: pd.DataFrame) -> pd.DataFrame:
    """One estimate per arm, chosen without regard to the results: the adjusted one, if there is one."""
    pairs = list(zip(averages["arm"], averages["method"], strict=True))
    adjusted = {arm for arm, method in pairs if method == "adjusted"}
    return averages.loc[
        [method == ("adjusted" if arm in adjusted else "difference") for arm, method in pairs]
    ]


def arm_averages(plots: Plots, averages: pd.DataFrame) -> pd.DataFrame:
    """The preferred `ESTIMATE` for each arm but the control, in order; NaN if the plots allow none.

    Doses that are too varied to compare one by one get theirs from the line through all of them.
    """
    rows = preferred(averages)
    known = dict(zip(map(as_label, rows["arm"]), rows[ESTIMATE].to_numpy(float), strict=True))
    found = np.array([known.get(arm, np.full(len(ESTIMATE), np.nan)) for arm in plots.labels[1:]])
    if plots.doses is not None and list(known) == [PER_DOSE]:
        (slope, std_error, _, high, p_value), doses = known[PER_DOSE], plots.doses[1:]
        estimate, margin = doses * slope, np.abs(doses) * (high - slope)
        columns = (estimate, np.abs(doses) * std_error, estimate - margin, estimate + margin, p_value)
        found = np.column_stack(np.broadcast_arrays(*columns))
    return pd.DataFrame(found, list(plots.arms[1:]), ESTIMATE)


def moderation(plots: Plots) -> pd.DataFrame:
    """How the effect changes along each covariate, taken one at a time.

    It is the difference between the arms' slopes. Regression to the mean tilts both alike, and cancels.
    """
    names, coding = _codings(plots)[-1]
    rows = []
    for j, covariate in enumerate(plots.covariates):
        x = _centred(plots, plots.x[:, owners(plots.covariates) == j])
        if fit := regress(plots, coding, x, change=True):
            for level, weights in zip(covariate.levels[1:] or [""], np.eye(1 + x.shape[1])[1:], strict=True):
                rows += [
                    (name, covariate.name, str(level), *fit.estimate(k, weights))
                    for k, name in enumerate(names)
                ]
    return pd.DataFrame(rows, columns=["arm", "covariate", "level", *ESTIMATE])


def straight_band(plots: Plots, column: int, values: np.ndarray) -> np.ndarray | None:
    """Limits of a straight line in one covariate column, by (low or high, value, treated arm)."""
    x = plots.x[:, [column]]
    fit = regress(plots, _codings(plots)[-1][1], x - x.mean(), change=True)
    if fit is None:
        return None
    at = np.column_stack([np.ones(len(values)), values - x.mean()])
    limits = np.array([[fit.estimate(k, point)[2:4] for point in at] for k in range(len(fit.coef))]).T
    return limits if plots.doses is None else np.sort(limits * plots.doses[1:], axis=0)


def each_block_left_out(plots: Plots) -> pd.DataFrame:
    """Average effects and moderation without each block in turn."""
    tables = []
    for block in np.unique(plots.block[plots.compared]) if plots.blocked else ():
        rest = plots.take(plots.block != block)
        slopes = moderation(rest).assign(method="moderation")
        tables += [table.assign(block=plots.blocks[block]) for table in (average_effects(rest), slopes)]
    columns = ["block", "arm", "method", "covariate", "level", *ESTIMATE]
    found = [table for table in tables if len(table)] or [pd.DataFrame()]
    table = pd.concat(found, ignore_index=True).reindex(columns=columns)
    return table.astype({"covariate": "str", "level": "str"}).fillna({"covariate": "", "level": ""})


def regress(
    plots: Plots, coding: np.ndarray, x: np.ndarray, tilt: np.ndarray | None = None, change: bool = False
) -> EffectLines | None:
    """Lin's (2013) regression, or None if the plots are too few for it:

        y = a + x b + sum over treatments k of t_k (c_k + x d_k) + error.

    The errors are the jackknife's over blocks; those of the analysis of variance for a few like blocks of
    several arms; and without blocks, HC3, or Welch's for a plain difference in means.

    Args:
        plots: They are weighted by area.
        coding: (arms, treatments), the t_k of each arm.
        x: (plots, columns) covariates, centred where the effects c_k are wanted.
        tilt: (plots,) further weights.
        change: Whether y is the change from the baseline, and not the outcome.
    """
    rows = plots.compared
    treatment = np.column_stack([np.ones(len(plots)), coding[plots.arm]])[rows]
    if plots.blocked and not plots.replicated:  # compare doses only within a block
        treatment[:, 1] -= pd.Series(treatment[:, 1]).groupby(plots.block[rows]).transform("mean")
    terms = np.column_stack([np.ones(len(plots)), x])[rows]
    design = (treatment[:, :, None] * terms[:, None, :]).reshape(len(terms), -1)
    size = np.linalg.norm(design, axis=0)
    weight = (_weights(plots) * (1 if tilt is None else tilt))[rows]
    replicate = np.unique(plots.replicate[rows], return_inverse=True)[1]
    if not size.all() or not _determined_without_any(design / size * np.sqrt(weight)[:, None], replicate):
        return None
    y = (plots.change if change else plots.y)[rows]
    model = _weighted_least_squares(y, design / size, weight)
    several_arms_in_blocks = plots.blocked and plots.replicated and len(plots.arms) > 2
    if several_arms_in_blocks and tilt is None and _few_like_blocks(replicate, weight):
        result = _block_anova(y, design / size, weight, replicate, plots.arm[rows])
        if result is None:
            return None
        freedom = np.full(coding.shape[1], result.df_resid)
    elif plots.blocked:
        result = model.fit(cov_type="cluster-crv3", cov_kwds={"groups": replicate})
        freedom = np.full(coding.shape[1], degrees_of_freedom(np.bincount(replicate, weight)))
    else:
        plain = x.shape[1] == 0 and np.ptp(weight) == 0 and coding.shape[1] == len(plots.arms) - 1
        result = model.fit(cov_type="HC2" if plain else "HC3")  # HC2 is then Welch's test
        freedom = _satterthwaite(plots.arm[rows], weight, result.resid, coding.shape[1], x.shape[1])
    width = terms.shape[1]
    cov = result.cov_params()[: len(size), : len(size)] / np.outer(size, size)
    blocks = [cov[k : k + width, k : k + width] for k in range(width, len(size), width)]
    return EffectLines((result.params[: len(size)] / size).reshape(-1, width)[1:], np.array(blocks), freedom)


def _weighted_least_squares(y: np.ndarray, design: np.ndarray, weight: np.ndarray) -> "WLS":
    """statsmodels takes a second to import, which a policy or a prediction need not wait for."""
    from statsmodels.regression.linear_model import WLS

    return WLS(y, design, weights=weight)


def _few_like_blocks(block: np.ndarray, weight: np.ndarray) -> bool:
    """Whether the blocks are too few for each contrast to have an error of its own, and of like area."""
    areas = np.bincount(block, weight)
    return len(areas) <= FEW_BLOCKS and effective_size(areas) > LIKE_AREAS * len(areas)


def _block_anova(
    y: np.ndarray, design: np.ndarray, weight: np.ndarray, block: np.ndarray, arm: np.ndarray
) -> "RegressionResults | None":
    """The classical analysis of randomised blocks: on each arm's mean in each block, with a pooled error."""
    cell = np.unique(block * (arm.max() + 1) + arm, return_inverse=True)[1]
    members = np.eye(cell.max() + 1)[cell].T * weight
    areas = members.sum(axis=1)
    means = members @ np.column_stack([y, design, np.eye(block.max() + 1)[block, 1:]]) / areas[:, None]
    columns = means.shape[1] - 1
    if len(means) <= columns or np.linalg.matrix_rank(means[:, 1:], rtol=1e-8) < columns:
        return None
    return _weighted_least_squares(means[:, 0], means[:, 1:], areas).fit()


def _codings(plots: Plots) -> list[tuple[tuple[Hashable, ...], np.ndarray]]:
    """The treatments' names and their (arms, treatments) coding: an indicator for each arm, or the dose."""
    codings = [(plots.arms[1:], np.eye(len(plots.arms))[:, 1:])] if plots.replicated else []
    return codings if plots.doses is None else [*codings, ((PER_DOSE,), plots.doses[:, None])]


def _adjustments(plots: Plots, centre: np.ndarray | None) -> Iterator[tuple[str, np.ndarray]]:
    """Centred covariates to adjust for: all of them or, failing that, the baseline alone."""
    names = [covariate.name for covariate in plots.covariates]
    x = _centred(plots, plots.x) if centre is None else plots.x - centre
    if plots.baseline_name in names:
        baseline = x[:, owners(plots.covariates) == names.index(plots.baseline_name)]
    elif np.ptp(plots.baseline) > 0 and centre is None:
        baseline = _centred(plots, plots.baseline[:, None])
        names, x = [*names, str(plots.baseline_name)], np.hstack([x, baseline])
    else:
        baseline = x[:, :0]
    # With few plots to spare, adjusting adds more error than it removes.
    plots_per_line = plots.counts.sum(axis=0).min() if plots.replicated else len(plots) / 2
    for label, columns in ((", ".join(map(str, names)), x), (str(plots.baseline_name), baseline)):
        if 0 < columns.shape[1] <= (plots_per_line - 2) / PLOTS_PER_COVARIATE:
            yield label, columns


def _centred(plots: Plots, x: np.ndarray) -> np.ndarray:
    return x - np.average(x, axis=0, weights=plots.area * plots.compared)


def _weights(plots: Plots) -> np.ndarray:
    """Areas, scaled so that every arm of a block stands for the whole block."""
    if not plots.blocked or not plots.replicated:
        return plots.area
    cell = plots.block * len(plots.arms) + plots.arm
    return (
        plots.area / np.bincount(cell, plots.area)[cell] * np.bincount(plots.block, plots.area)[plots.block]
    )


def _determined_without_any(design: np.ndarray, replicate: np.ndarray) -> bool:
    """Whether the coefficients stay determined without any one replicate, as their errors need."""
    gram = design.T @ design
    without = np.array(
        [gram - part.T @ part for part in (design[replicate == r] for r in range(replicate.max() + 1))]
    )
    return bool(np.linalg.eigvalsh(without).min() > 1e-9 * np.trace(gram))


def _satterthwaite(
    arm: np.ndarray, weight: np.ndarray, residual: np.ndarray, treatments: int, slopes: int
) -> np.ndarray:
    """Satterthwaite's (1946) degrees of freedom of each contrast, for arms that differ in size and spread.

    They are (v_0 + v_k)^2 / (v_0^2 / f_0 + v_k^2 / f_k), where an arm's mean has the variance v and f degrees
    of freedom.
    """
    if treatments < arm.max():  # one line through the doses
        return np.array([max(1.0, degrees_of_freedom(weight) - 1 - 2 * slopes)])
    arms = [arm == a for a in range(treatments + 1)]
    freedom = np.array([max(1.0, degrees_of_freedom(weight[rows]) - slopes) for rows in arms])
    variance = np.array([np.mean(residual[rows] ** 2) for rows in arms]) / freedom
    variance = variance / variance.max() + 1e-12 if variance.any() else np.ones(len(arms))
    return (variance[0] + variance[1:]) ** 2 / (
        variance[0] ** 2 / freedom[0] + variance[1:] ** 2 / freedom[1:]
    )
