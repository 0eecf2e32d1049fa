"""A trial's rows as randomised plots, and what its design implies: weights, folds and other assignments."""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations, product

import numpy as np
import pandas as pd

from soc_pipeline.core.errors import InputError, some
from soc_pipeline.sources.readers.labels import label
from soc_pipeline.trials.covariates import (
    Covariate,
    describe,
    encode,
    is_categorical,
    numbers,
    refuse_missing,
    require,
)

FEWEST_PLOTS = 3  # in an arm: one to hold out, and two to leave a spread


@dataclass(frozen=True, eq=False)
class Plots:
    """Arrays have one entry per plot."""

    table: pd.DataFrame  # the user's columns, indexed by the plots' names
    arms: tuple[Hashable, ...]  # the control first
    doses: np.ndarray | None  # of each arm, less the control's
    covariates: tuple[Covariate, ...]
    baseline_name: str | None
    x: np.ndarray  # (plots, columns): the covariates, with indicators for categories
    y: np.ndarray  # the outcome
    baseline: np.ndarray  # zero if there is none
    area: np.ndarray
    arm: np.ndarray  # index into `arms`
    blocks: tuple[Hashable, ...]
    block: np.ndarray  # index into `blocks`; zero if there are none
    are_plots: bool  # whether the rows are known to be plots and not cores

    def __len__(self) -> int:
        return len(self.y)

    @property
    def labels(self) -> list[str]:
        """The arms as text, the way that tables and the study file name them."""
        return [as_label(arm) for arm in self.arms]

    @property
    def change(self) -> np.ndarray:
        """The outcome less the baseline, which is what learners model."""
        return self.y - self.baseline

    @property
    def blocked(self) -> bool:
        return len(self.blocks) > 1

    @cached_property
    def counts(self) -> np.ndarray:
        """Plots by (block, arm)."""
        counts = np.zeros((max(1, len(self.blocks)), len(self.arms)))
        np.add.at(counts, (self.block, self.arm), 1)
        return counts

    @property
    def replicated(self) -> bool:
        """False for doses so varied that they can be compared only along a line."""
        if self.doses is None:
            return True
        return bool(self.counts.all(axis=1).sum() > 1 if self.blocked else self.counts.min() >= FEWEST_PLOTS)

    @cached_property
    def compared(self) -> np.ndarray:
        """The plots of blocks that allow a fair comparison. The others only help to fit."""
        needed = len(self.arms) if self.replicated else 2
        return (np.count_nonzero(self.counts, axis=1) >= needed)[self.block]

    @property
    def replicate(self) -> np.ndarray:
        """What varies independently, and so decides the width of intervals: the block, or else the plot."""
        return self.block if self.blocked else np.arange(len(self))

    @property
    def design(self) -> str:
        if not self.blocked:
            return "complete"
        paired = len(self.arms) == 2 and self.counts.max() == 1
        return "paired" if paired else "blocked"

    def take(self, rows: np.ndarray) -> "Plots":
        arrays = {name: getattr(self, name)[rows] for name in ("x", "y", "baseline", "area", "arm", "block")}
        return replace(self, table=self.table[rows], **arrays)

    def contrasts(self) -> np.ndarray:
        """(plots, arms) weights whose mean product with an outcome estimates each arm's effect.

        They are (1[arm = a] - 1[arm = control]) / p, with p the plot's arm's share of its block. For doses
        that are not replicated, they are those of a slope within the block, times each dose.
        """
        size = self.counts.sum(axis=1)
        if self.doses is not None and not self.replicated:
            dose = self.doses[self.arm]
            centred = dose - (np.bincount(self.block, dose) / size)[self.block]
            variance = (np.bincount(self.block, centred**2) / size)[self.block]
            return np.outer(centred / np.where(self.compared, variance, np.inf), self.doses)
        inverse = np.zeros((len(self), len(self.arms)))
        inverse[np.arange(len(self)), self.arm] = size[self.block] / self.counts[self.block, self.arm]
        return inverse - inverse[:, :1]

    def folds(self, most: int, seed: int) -> np.ndarray:
        """A fold for each plot: whole blocks, or plots dealt evenly from each arm. -1 is never held out."""
        generator = np.random.default_rng(seed)
        if self.blocked:
            held = generator.permutation(np.unique(self.block[self.compared]))
            of_block = np.full(len(self.blocks), -1)
            of_block[held] = np.arange(len(held)) % most
            return of_block[self.block]
        # Sorting first makes the folds independent of the order of the rows.
        order = generator.permutation(np.lexsort((self.arm, self.y, *self.x.T)))
        fold = np.empty(len(self), int)
        fold[order[np.argsort(self.arm[order], kind="stable")]] = np.arange(len(self)) % most
        return fold

    def reassignments(self, most: int, seed: int) -> Iterator["Plots"]:
        """Other assignments that the design could have made: all if there are at most `most`, else draws.

        Rows of one arm in one block may be cores of one plot, so they move together unless plots are named.
        """
        unit = (
            np.arange(len(self)) if self.are_plots or not self.blocked else self.block * len(self) + self.arm
        )
        _, first, of_row = np.unique(unit, return_index=True, return_inverse=True)
        members = [np.flatnonzero(self.block[first] == block) for block in np.unique(self.block)]
        orders: Iterator[Sequence]
        if math.prod(math.factorial(len(units)) for units in members) <= most + 1:
            orders = product(*map(permutations, members))
            next(orders)  # the observed one
        else:
            generator = np.random.default_rng(seed)
            orders = ([generator.permutation(units) for units in members] for _ in range(most))
        place = np.argsort(np.concatenate(members))
        for order in orders:
            yield replace(self, arm=self.arm[first][np.concatenate(order)[place]][of_row])


def as_plots(
    trial: pd.DataFrame,
    *,
    outcome: str,
    arm: str,
    control: Hashable,
    covariates: Sequence[str],
    baseline: str | None = None,
    plot: str | None = None,
    block: str | None = None,
    area: str | None = None,
    dose: bool = False,
) -> tuple[Plots, list[str]]:
    """The checked plots, and a sentence on each thing that was left out."""
    if barred := [name for name in (*covariates, baseline) if name in (outcome, arm)]:
        raise InputError(f"'{barred[0]}' is the outcome or the arm, so it cannot be a covariate or baseline.")
    labels = [name for name in (block, plot, arm) if name is not None]
    quantities = [name for name in (outcome, baseline, area, arm if dose else None) if name is not None]
    names = list(dict.fromkeys([*labels, *quantities, *covariates]))
    require(trial, names)
    table = trial[names].copy()
    for name in quantities:
        table[name] = numbers(table[name])
    for name in labels:
        refuse_missing(table[name])
    _refuse_unknown_control(table[arm], control)
    arms = (control, *sorted((a for a in trial[arm].unique().tolist() if a != control), key=_numbers_first))
    if plot is not None:
        table = _plot_means(table, list(dict.fromkeys(labels[:-1])), arm)

    notes = []
    if (lost := table[outcome].isna().to_numpy()).any():
        notes.append(
            f"Left out for lack of '{outcome}': {lost.sum()} of {len(table)} plots "
            f"({some(table.index[lost])}). If the loss depends on the treatment, the effects are biased."
        )
        table = table[~lost]
    for name in table.columns[table.isna().any()]:
        refuse_missing(table[name])
    if area is not None and (table[area] <= 0).any():
        raise InputError(f"'{area}' is {table[area].min():g} in a plot. Areas must be positive.")

    code = pd.Index(arms).get_indexer(table[arm])
    varying = [name for name in dict.fromkeys(covariates) if table[name].nunique() > 1]
    notes += [
        f"'{name}' is the same in every plot, so it is not used, and fields are not checked against it."
        for name in covariates
        if name not in varying
    ]
    in_block, blocks = (np.zeros(len(table), int), []) if block is None else pd.factorize(table[block], True)
    _refuse_thin_arms(arms, code, dose)
    described = tuple(describe(table[name], code > 0 if dose else code) for name in varying)
    plots = Plots(
        table=table,
        arms=arms,
        doses=np.array(arms, float) - np.array(control, float) if dose else None,
        covariates=described,
        baseline_name=baseline,
        x=encode(described, table),
        y=table[outcome].to_numpy(),
        baseline=np.zeros(len(table)) if baseline is None else table[baseline].to_numpy(),
        area=np.ones(len(table)) if area is None else table[area].to_numpy(),
        arm=code,
        blocks=tuple(blocks),
        block=in_block,
        are_plots=plot is not None,
    )
    return plots, notes + _incomplete_blocks(plots, str(block))


def as_label(value: object) -> str:
    """Text that is the same for 4, 4.0 and "4.0", and for labels that look the same."""
    if isinstance(value, int | float):
        return f"{value:.15g}"
    return re.sub(r"^(\d+)\.0+$", r"\1", label(str(value)))


def _numbers_first(arm: Hashable) -> tuple:
    """A key that sorts numbers by size, and then texts."""
    return (0, arm) if isinstance(arm, int | float) else (1, str(arm))


def _refuse_unknown_control(arm: pd.Series, control: Hashable) -> None:
    found = arm.unique().tolist()
    if control not in found:
        raise InputError(
            f"The control {control!r} is not in '{arm.name}', which holds {some([repr(a) for a in found])}. "
            "Set control to one of these."
        )
    if len(found) < 2:
        raise InputError(f"'{arm.name}' holds only the control {control!r}: there is nothing to compare.")


def _plot_means(rows: pd.DataFrame, key: list[str], arm: str) -> pd.DataFrame:
    """One row per plot. A plot's name need be unique only within its block."""
    labels = [name for name in rows if name in (*key, arm) or is_categorical(rows[name])]
    grouped = rows.groupby([rows[name].to_numpy() for name in key], sort=True)
    mixed = grouped[labels].nunique() > 1
    if mixed.any(axis=None):
        name = mixed.any().idxmax()
        raise InputError(
            f"Plot {mixed[name].idxmax()} has more than one '{name}'. Correct the rows, or give each "
            f"plot its own name in '{key[-1]}'."
        )
    means = grouped[[name for name in rows if name not in labels]].mean()
    table = pd.concat([grouped[labels].first(), means], axis=1)
    return table.set_axis([" / ".join(map(str, row)) for row in table[key].to_numpy(object)])


def _refuse_thin_arms(arms: tuple[Hashable, ...], code: np.ndarray, dose: bool) -> None:
    counts = np.bincount(code, minlength=len(arms))
    if dose and len(arms) > 2:
        if len(code) - counts.max() < FEWEST_PLOTS or len(code) < 2 * FEWEST_PLOTS or not counts.all():
            found = some([f"{n} at dose {a}" for a, n in zip(arms, counts, strict=True)])
            raise InputError(
                f"Too few plots have an outcome: {found}. "
                f"A dose trial needs {2 * FEWEST_PLOTS} or more, spread over the doses, with one at each."
            )
    elif counts.min() < FEWEST_PLOTS:
        raise InputError(
            f"Arm {arms[counts.argmin()]!r} has too few plots with an outcome: {counts.min()}, where "
            f"{FEWEST_PLOTS} are needed. Correct its spelling, merge it with another or leave it out. "
            "If the arms are amounts of one treatment, set dose to true."
        )


def _incomplete_blocks(plots: Plots, column: str) -> list[str]:
    if not plots.blocked or plots.compared.all():
        return []
    lacking = [plots.blocks[block] for block in np.unique(plots.block[~plots.compared])]
    if len(plots.blocks) - len(lacking) < 2:
        raise InputError(
            f"Fewer than two blocks of '{column}' hold every arm; {some(lacking)} do not. If arms were "
            "assigned to whole blocks, give that column as the plot and leave block out."
        )
    return [
        f"Blocks that lack an arm help to fit the effects, but are left out of average effects and "
        f"held-out values: {some(lacking)}."
    ]
