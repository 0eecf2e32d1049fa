"""Local search: the best change of one or two units at a time, among those nearest a tie.

A plan may break limits on the way, at a *fine* per unit of excess. Fines rise from stage to stage, until the
last forbids any excess. They are multiples of each row's price, and judgements from trials.
"""

from functools import cache

import numpy as np

from soc_pipeline.allocation.problem import Knapsack, pick

_RISING_FINES = (1.3, 4, 1e6)
_OWN_FINES = (3, 1e6)  # on a cell's own limits, while those that cells share are only priced
_LEAST_PRICE = 0.05  # of the whole gain for a row's whole scale, so that a row without a price is fined too
_MOST_STEPS = 60
_MOST_PAIRS = 60_000_000  # weighed in one descent


def swap(
    problem: Knapsack, choice: np.ndarray, prices: np.ndarray, pool: int, only_mend: bool = False
) -> np.ndarray:
    """Mends broken limits and spends what is left of the others, cell by cell, with `pool` moves in each.

    With `only_mend` it goes straight to the highest fines, and visits only the cells that break a limit.
    """
    choice, slack = choice.copy(), problem.slack(choice) - problem.tolerance(choice) / 2
    first, losses, cells, shared = choice.copy(), problem.losses(prices), problem.cells, problem.shared
    touched = [
        np.unique(np.concatenate([block.row[block.lines(units)[1]] for block in problem.blocks]))
        for units in cells
    ]

    @cache
    def pool_of(cell: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Its pairs of unit and option, and what they use of the cell's rows."""
        units = cells[cell]
        position, options = nearest_moves(losses[units], problem.gain[units], first[units], pool)
        return units[position], options, problem.uses(units[position], options, touched[cell])

    rate = prices + _LEAST_PRICE * problem.gain_scale / problem.scale / np.where(shared, 1, len(cells))
    own_fines, fines = (_OWN_FINES[-1:], _RISING_FINES[-1:]) if only_mend else (_OWN_FINES, _RISING_FINES)
    # At first a limit that cells share is only priced. Then breaking a limit costs more and more.
    stages = [(np.where(shared, prices, 0.0), np.where(shared, 0.0, fine * rate)) for fine in own_fines]
    # A cell may end up breaking its own limit to spare a shared one. Then it mends its own, and others that.
    mending = [stages[-1], (0 * prices, np.where(shared, 1e3, 1e6) * rate)] if shared.any() else []
    stages = stages * bool(shared.any()) + [(0 * prices, fine * rate) for fine in fines]
    first_fits = (slack >= 0).all()
    for stage, (charge, fine) in enumerate(stages + mending):
        if stage == len(stages) and (slack[~shared] >= 0).all():
            break
        # Once fines are high, a cell whose limits all hold has nothing more to find.
        fines_are_high = len(cells) > 1 and fine.max() > 2 * rate.max()
        for cell, rows in enumerate(touched):
            holds = (slack[rows][fine[rows] > 0] >= 0).all()
            if holds and (only_mend or (fines_are_high and fine[rows].all())):
                continue
            units, options, use = pool_of(cell)
            gain = problem.gain[units, options] - charge[rows] @ use
            slack[rows] = _descend(choice, units, options, gain, use, slack[rows], fine[rows])
    improved = (slack >= 0).all() and problem.value(choice) > problem.value(first)
    return first if first_fits and not improved else choice


def nearest_moves(
    loss: np.ndarray, gain: np.ndarray, now: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of unit and option with the least losses, and those units' present choices.

    Half lose least outright and half for the size of the change, to offer fine and coarse corrections.
    """
    change = np.where(loss < np.inf, np.abs(gain - pick(gain, now)[:, None]), 0.0)
    # Seeded noise, so that a mass tie does not fill the pool with copies of one move.
    loss = loss + 1e-5 * change * np.random.default_rng(0).random(loss.shape)
    loss[np.arange(len(now)), now] = np.inf
    relative = np.divide(loss, change, out=np.full(loss.shape, np.inf), where=change > 0)
    entries = np.concatenate([least(key.ravel(), size // 2) for key in (loss, relative)])
    width = loss.shape[1]
    entries = np.unique(np.append(entries, entries // width * width + now[entries // width]))
    return entries // width, entries % width


def least(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the least finite values. Ties are taken at even intervals, the same on any machine."""
    edge = np.partition(values, count - 1)[count - 1] if count < len(values) else np.inf
    below = np.flatnonzero(values < edge)
    if edge == np.inf:
        return below
    tied = np.flatnonzero(values == edge)
    return np.append(below, tied[np.arange(count - len(below)) * len(tied) // (count - len(below))])


def _descend(
    choice: np.ndarray,
    units: np.ndarray,
    options: np.ndarray,
    gain: np.ndarray,
    use: np.ndarray,
    slack: np.ndarray,
    fine: np.ndarray,
) -> np.ndarray:
    """Changes `choice` while gain less fines rises, and returns the slack that is left.

    `units`, `options` and `gain` are (pairs,), and hold each unit's present option too. `use` is (rows,
    pairs), and `slack` and `fine` are (rows,).
    """
    owner = np.unique(units, return_inverse=True)[1]
    for _ in range(min(_MOST_STEPS, _MOST_PAIRS // len(units) ** 2) if len(units) else 0):
        is_held = options == choice[units]
        held = is_held.nonzero()[0]
        moves = np.concatenate([held[:1], (~is_held).nonzero()[0]])  # the first changes nothing
        mover = owner[moves]
        now, mover[0] = held[mover], -1
        rise, extra = gain[moves] - gain[now], use[:, moves] - use[:, now]
        merit = rise[:, None] + rise
        for row in np.flatnonzero((fine > 0) & (2 * extra.max(axis=1) > slack)):
            excess = np.add.outer(fine[row] * (extra[row] - slack[row]), fine[row] * extra[row])
            merit -= np.maximum(excess, 0.0, out=excess)
        unchanged = merit[0, 0]
        merit[mover[:, None] == mover] = -np.inf
        pair = np.array(divmod(int(merit.argmax()), len(moves)))
        if merit[pair[0], pair[1]] <= unchanged + 1e-12 * (np.abs(rise[pair]).sum() + abs(unchanged)):
            break
        slack = slack - extra[:, pair].sum(axis=1)
        made = moves[pair[pair > 0]]
        choice[units[made]] = options[made]
    return slack
