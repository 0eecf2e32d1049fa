"""How many plots and cores a planned trial needs."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from soc_pipeline.core.errors import InputError
from soc_pipeline.trials.settings import SIZING_CORES, SIZING_PLOTS, SIZING_RANGE
from soc_pipeline.trials.value import TAIL

FEWEST_PLOTS, MOST_PLOTS = SIZING_RANGE
FIELDS = 400  # quantiles of the baseline that stand for the population


def size_trial(
    effect: float,
    plot_sd: float,
    core_sd: float,
    baseline_sd: float,
    moderation: float = 0.0,
    plots: Sequence[int] = SIZING_PLOTS,
    cores: Sequence[int] = SIZING_CORES,
    runs: int = 1000,
    seed: int = 0,
) -> pd.DataFrame:
    """Simulate completely randomised trials of two equal arms, each analysed by a line on the baseline.

    A plot with the true baseline b, measured from the mean, ends at b + treated x (effect + moderation x b)
    plus noise of SD `plot_sd`. Each measurement adds an error of SD `core_sd` / sqrt(cores).

    Args:
        effect: The average effect. It and the SDs are in the outcome's unit.
        plot_sd: SD of the true change between plots of one arm and baseline.
        core_sd: SD between cores of one plot. It blurs both the baseline and the outcome.
        baseline_sd: SD of the true baseline between plots, and between fields.
        moderation: Change in the effect per unit of baseline.
        plots: Total numbers of plots to try.
        cores: Numbers of cores per plot and sampling to try. Fields are sampled alike.
        runs: Trials simulated for each row. 1,000 give power to about 0.03.
        seed: Seed of the draws.

    Returns:
        By `plots` and `cores`: the `power` and `moderation_power` of two-sided tests at 5 %, and the expected
        `regret` of targeting and `blanket_regret` of the better-looking arm, against knowing every effect.
    """
    if not (min(plot_sd, core_sd) >= 0 and plot_sd + core_sd > 0 and baseline_sd > 0):
        raise InputError(
            "SDs cannot be negative; baseline_sd and one of plot_sd and core_sd must be positive."
        )
    if min(plots) < FEWEST_PLOTS or max(plots) > MOST_PLOTS or min(cores) < 1:
        raise InputError(f"Try {FEWEST_PLOTS} to {MOST_PLOTS:,} plots, and at least one core in each.")
    normal = ndtri((np.arange(FIELDS) + 0.5) / FIELDS)
    best_possible = np.maximum(effect + moderation * baseline_sd * normal, 0).mean()
    rows = []
    for n_plots, n_cores in product(plots, cores):
        generator = np.random.default_rng([seed, n_plots])  # the same draws for each number of cores
        error = core_sd / np.sqrt(n_cores)
        arms = []
        for treated, size in enumerate((n_plots - n_plots // 2, n_plots // 2)):
            true = generator.normal(0, baseline_sd, (runs, size))
            after = true + treated * (effect + moderation * true)
            noise = generator.normal(size=(2, runs, size))
            arms.append((true + error * noise[0], after + np.hypot(plot_sd, error) * noise[1]))
        measured = np.hstack([x for x, _ in arms])
        centre = measured.mean(axis=1, keepdims=True)
        (control, control_variance), (treatment, variance) = (_line(x - centre, y) for x, y in arms)
        average, slope = treatment - control
        variance += control_variance
        # The plots' mean baseline is itself a sample.
        variance[0] += slope**2 * measured.var(axis=1, ddof=1) / n_plots
        power = (np.abs([average, slope]) > stdtrit(n_plots - 4, 1 - TAIL) * np.sqrt(variance)).mean(axis=1)

        spread = np.hypot(baseline_sd, error)
        expected = effect + moderation * baseline_sd**2 / spread * normal  # given a field's measured baseline
        chosen = average[:, None] + slope[:, None] * (spread * normal - centre) > 0
        rows.append(
            (
                n_plots,
                n_cores,
                *power,
                best_possible - (chosen * expected).mean(),
                best_possible - effect * (average > 0).mean(),
            )
        )
    columns = ["plots", "cores", "power", "moderation_power", "regret", "blanket_regret"]
    return pd.DataFrame(rows, columns=columns).clip(lower=0)


def _line(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Intercepts and slopes as (2, runs), and their HC3 variances, from `x` and `y` as (runs, plots)."""
    mean = x.mean(axis=1, keepdims=True)
    to_slope = (x - mean) / ((x - mean) ** 2).sum(axis=1, keepdims=True)
    influence = np.array([1 / x.shape[1] - mean * to_slope, to_slope])
    coef = (influence * y).sum(axis=2)
    left_out = (y - coef[0, :, None] - coef[1, :, None] * x) / (1 - influence[0] - x * to_slope)
    return coef, ((influence * left_out) ** 2).sum(axis=2)
