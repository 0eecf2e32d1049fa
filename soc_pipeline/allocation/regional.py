"""Large problems in which each of many cells has a few limits of its own, beside a few that they share.

Whole units cannot fill a cell's caps exactly, so prices alone leave a gap in every cell. With the shared
limits only priced, each cell is a small problem of its own. Solving those exactly both finds better plans and
lowers the bound. This is a Lagrangian decomposition.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from soc_pipeline.allocation.master import Tally
from soc_pipeline.allocation.problem import ROUNDING, Knapsack, UseTable

# These are judgements from timings.
MOST_OWN_ROWS = 4
MOST_MEAN_UNITS = 1000  # in a cell; larger ones fill their caps so closely that swaps are enough
SPARE = 1e-6  # of a cell's share of the gain: plans this near its best are looked for too
# Trial prices differ from a cell's own by shares of it within this range. They lie on a grid of directions
# and steps, which is made finer for the few cells that a coarse one leaves far from their bound.
TRIAL_SHARES = (0.01, 3)
COARSE, FINE = 8, 24
FAR, MOST_RETRIES = 1e-6, 4  # of the whole problem's gain; cells


@dataclass(frozen=True)
class CellPlans:
    plans: np.ndarray  # (plans, units): each cell's best first; a cell that has fewer repeats its best
    unsolved: np.ndarray  # (units,): in a cell for which no plan was found
    distance: float  # no plan for the whole problem is nearer to the prices' bound


def suits(problem: Knapsack, prices: np.ndarray) -> bool:
    """Whether each cell has few limits of its own, each on all of its units, and most have one that binds."""
    spanning = any(block.start is not None for block in problem.blocks)
    if spanning or problem.units > MOST_MEAN_UNITS * len(problem.cells):
        return False
    own, first_units = ~problem.shared, [units[0] for units in problem.cells]
    rows = np.array([block.row[first_units] for block in problem.blocks])  # (blocks, cells)
    for block, of_cell in zip(problem.blocks, rows, strict=True):
        differs = block.row != of_cell[problem.cell]
        if own[block.row[differs]].any() or own[of_cell[problem.cell[differs]]].any():
            return False
    binding = (own & (prices > 0))[rows].any(axis=0)
    return own[rows].sum(axis=0).max() <= MOST_OWN_ROWS and binding.mean() > 0.5


def plans_by_cell(problem: Knapsack, prices: np.ndarray) -> CellPlans:
    """Each cell's best plans under its own limits, for a problem that `suits`."""
    from soc_pipeline.allocation.depth_first import PLANS, best_plans

    losses, own = problem.losses(prices), ~problem.shared
    plans = np.tile(losses.argmin(axis=1), (PLANS, 1))
    # Half of the allowance for rounding, so that a plan found here passes `fits` however its sums are
    # ordered.
    caps = problem.caps + problem.tolerance(plans[0]) / 2
    spare = SPARE * problem.gain_scale / len(problem.cells)
    # A limit that does not bind has no price to vary, so it is tried at a small one.
    sizes = np.maximum(prices, 0.01 * problem.gain_scale / len(problem.cells) / problem.scale)
    unsolved, distance, retries = np.zeros(problem.units, bool), 0.0, MOST_RETRIES
    for units in problem.cells:
        blocks = [block for block in problem.blocks if own[block.row[units[0]]]]
        if not blocks:
            continue
        rows, uses = (
            [block.row[units[0]] for block in blocks],
            np.array([block.use[units] for block in blocks]),
        )
        for grid in (COARSE, FINE):
            trials = (prices[rows, None] + sizes[rows, None] * _trial_shares(len(rows), grid)).clip(min=0)
            found = best_plans(losses[units], uses, caps[rows], prices[rows], trials, spare)
            if grid == FINE or not retries or found.open_gap < FAR * problem.gain_scale:
                break
            retries -= 1
        distance += found.proven * (1 - ROUNDING)
        if len(found.plans):
            plans[:, units] = found.plans[np.where(np.arange(PLANS) < len(found.plans), np.arange(PLANS), 0)]
        else:
            unsolved[units] = True
    return CellPlans(plans, unsolved, distance)


def among_plans(problem: Knapsack, plans: np.ndarray, shared: np.ndarray) -> Knapsack:
    """The small problem whose units are the cells, and whose options are their parts of the (plans, units).

    Its limits are the `shared` rows.
    """
    tally = Tally(problem, problem.cell, len(problem.cells))
    proposals = [tally(plan) for plan in plans]
    cell, row = np.divmod(tally.pairs, problem.rows)
    use_by_pair, blocks = np.column_stack([each.use for each in proposals]), []
    for number, own in enumerate(np.flatnonzero(shared)):
        use = np.zeros((tally.cells, len(plans)))
        use[cell[row == own]] = use_by_pair[row == own]
        blocks.append(UseTable(use, np.full(tally.cells, number)))
    gain = np.column_stack([each.gain for each in proposals])
    return Knapsack(gain, tuple(blocks), problem.caps[shared])


@cache
def _trial_shares(rows: int, grid: int) -> np.ndarray:
    """(rows, trials): no change, each price or all of them dropped, and `grid` steps in many directions."""
    if rows == 2:  # round a circle, which turns by half a notch from one step to the next
        angle = 2 * np.pi * (np.arange(grid)[:, None] + np.arange(grid) / 2) / grid
        directions = np.array([np.cos(angle), np.sin(angle)])
    else:
        half = np.random.default_rng(0).normal(size=(rows, 1 if rows == 1 else grid, grid))
        half /= np.linalg.norm(half, axis=0)
        directions = np.concatenate([half, -half], axis=1)
    steps = (directions * np.geomspace(*TRIAL_SHARES, grid)).reshape(rows, -1)
    return np.column_stack([np.zeros(rows), -np.ones(rows), -np.eye(rows), steps])
