"""Branch and bound for small problems with many tight limits, compiled by numba.

Such a problem can need a million nodes. HiGHS takes about a millisecond for each, and this a few
microseconds, because the simplex tableau of a few dozen units is small enough to copy from node to node.

A *pair* is a unit with one of its options, and a node is the set of pairs that are still *alive*. The
tableau only suggests prices and the pair to branch on. Every bound and plan is worked out from the problem's
own numbers, so rounding in the tableau can cost time but cannot lose the best plan.

The tableau has a variable for each pair's share of its unit, followed by one for each row's slack. Line i
says that basic variable i equals tableau[i, 0] - sum_j tableau[i, j] x (the variable of column j). The last
line says the same of the total gain, so it holds each column's loss (Chvátal, 1983, chapters 2 and 10).
"""

import numpy as np

from soc_pipeline.allocation.problem import ROUNDING, Knapsack
from soc_pipeline.core.compiled import compiled

# These are judgements from timings.
EFFORT = 100_000_000_000  # numbers copied or updated, which takes under a minute
MOST_PIVOTS = 200  # in one node, which ends any cycle
TOLERANCE = 1e-9  # in the tableau, whose rows are scaled to about 1


def branch_and_bound(problem: Knapsack, to_beat: float) -> tuple[np.ndarray | None, float]:
    """The best plan that gains more than `to_beat`, if any, and a bound on all plans. There are no set-ups.

    Unless the effort runs out, the bound is the optimum, or -inf if no plan meets the limits.
    """
    units, options = problem.gain.shape
    pairs, rows = np.arange(units * options), np.arange(problem.rows)
    unit, option = np.divmod(pairs, options)
    alive = problem.gain.ravel() > -np.inf
    gain = np.where(alive, problem.gain.ravel(), 0.0)
    # Half of the allowance for rounding, so that a plan passes `fits` however its sums are ordered.
    use, caps = problem.uses(unit, option, rows) / problem.scale[:, None], problem.caps / problem.scale
    use, caps = use - ROUNDING / 2 * np.abs(use), caps + ROUNDING / 2 * np.abs(caps)

    # At first the basic variables are the slacks, and each unit's pair of most gain.
    first = np.arange(units) * options + problem.gain.argmax(axis=1)
    others = np.setdiff1d(pairs, first)
    values = np.r_[caps - use[:, first].sum(axis=1), np.ones(units), gain[first].sum()]
    rates = np.vstack(
        [use - use[:, first[unit]], unit == np.arange(units)[:, None], gain[first[unit]] - gain]
    )
    tableau = np.ascontiguousarray(np.column_stack([values, rates[:, others]]))
    root = (np.inf, alive, tableau, np.r_[len(pairs) + rows, first], np.r_[0, others])

    # With no plan at hand, any is worth having, so the floor lies below the worst by more than rounding.
    worst = gain.reshape(units, options).min(axis=1)
    floor = max(to_beat, worst.sum() - problem.gain_scale - TOLERANCE * np.abs(worst).sum())
    choice = np.full(units, -1)
    bound = _explore(root, gain, use.T.copy(), caps, floor, ROUNDING * problem.gain_scale, choice, EFFORT)
    return choice if choice[0] >= 0 else None, bound if bound > floor else to_beat


@compiled()
def _explore(
    root: tuple,
    gain: np.ndarray,
    use: np.ndarray,
    caps: np.ndarray,
    best: float,
    margin: float,
    choice: np.ndarray,
    effort: int,
) -> float:
    """Searches depth first, and returns a bound on every plan that gains more than `best`.

    Args:
        root: A node: a bound on it, which pairs are alive, a tableau, and the variables of its lines and of
            its columns.
        gain: (pairs,)
        use: (pairs, rows)
        caps: (rows,)
        best: The gain to beat.
        margin: A plan that beats the best by less than this only ties with it.
        choice: (units,) is set to each better plan.
        effort: See EFFORT.
    """
    options, nodes = len(gain) // len(choice), [root]
    prices, losses = np.empty(len(caps)), np.empty(len(gain))
    while nodes and effort > 0:
        _, alive, tableau, basic, columns = nodes.pop()
        tableau, columns = _living_columns(tableau, columns, alive)
        basic = basic.copy()
        pivots = _dual_simplex(tableau, basic, columns, alive, best, prices)
        effort -= (1 + pivots) * tableau.size + use.size
        bound = _bound(gain, use, caps, prices, alive, options, losses)
        if bound <= best + margin:
            continue
        for pair in range(len(gain)):
            alive[pair] = alive[pair] and bound - losses[pair] > best
        pair = _pair_to_branch_on(tableau, basic, alive, gain, options)
        if pair < 0:  # each unit has one option left
            best = _record(gain, use, caps, alive, best, choice)
            continue
        taking = alive.copy()
        for other in range(pair - pair % options, pair - pair % options + options):
            taking[other] = other == pair
        alive[pair] = False
        nodes.append((bound, alive, tableau, basic, columns))
        nodes.append((bound, taking, tableau, basic, columns))
    for node in nodes:
        best = max(best, node[0])
    return best


@compiled()
def _is_alive(variable: int, alive: np.ndarray) -> bool:
    """A slack always is."""
    return variable >= len(alive) or alive[variable]


@compiled()
def _living_columns(
    tableau: np.ndarray, columns: np.ndarray, alive: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Copies, without the columns of dead pairs."""
    kept, count = np.zeros(len(columns), np.int64), 1
    for column in range(1, len(columns)):
        if _is_alive(columns[column], alive):
            kept[count], count = column, count + 1
    narrower, variables = np.empty((len(tableau), count)), np.empty(count, np.int64)
    for column in range(count):
        variables[column] = columns[kept[column]]
    for line in range(len(tableau)):
        for column in range(count):
            narrower[line, column] = tableau[line, kept[column]]
    return narrower, variables


@compiled()
def _dual_simplex(
    tableau: np.ndarray,
    basic: np.ndarray,
    columns: np.ndarray,
    alive: np.ndarray,
    best: float,
    prices: np.ndarray,
) -> int:
    """Pivots until no variable is negative and no dead pair has a share, or the gain falls below `best`.

    It sets the `prices`, which are the losses of the slacks' columns, and returns the number of pivots.
    """
    line, step, pivots = 0, 0.0, 0
    while pivots < MOST_PIVOTS:
        error = TOLERANCE
        for candidate in range(len(basic)):
            value = tableau[candidate, 0]
            wrong_by = -value if _is_alive(basic[candidate], alive) else abs(value)
            if wrong_by > error:
                line, error = candidate, wrong_by
        if error == TOLERANCE:
            break
        # The column that mends this line at the least loss enters, unless that would lose far too much.
        sign = 1.0 if tableau[line, 0] > 0 else -1.0
        entering, least = 0, 2 * max(tableau[-1, 0] - best, 0.0) / error
        for column in range(1, len(columns)):
            rate = sign * tableau[line, column]
            if rate > TOLERANCE and tableau[-1, column] < least * rate and _is_alive(columns[column], alive):
                entering, least = column, tableau[-1, column] / rate
        if not entering or tableau[-1, 0] - least * error < best:
            step = sign * least  # the prices after this step end the node, so the pivot is spared
            break
        _pivot(tableau, line, entering)
        basic[line], columns[entering], pivots = columns[entering], basic[line], pivots + 1

    for row in range(len(prices)):
        prices[row] = max(-step, 0.0) if basic[line] == len(alive) + row else 0.0
    for column in range(1, len(columns)):
        if columns[column] >= len(alive):
            prices[columns[column] - len(alive)] = max(tableau[-1, column] - step * tableau[line, column], 0)
    return pivots


@compiled()
def _pivot(tableau: np.ndarray, line: int, column: int) -> None:
    """Exchanges the variables of this line and this column."""
    pivot_line, inverse = tableau[line], 1 / tableau[line, column]
    pivot_line[column] = 1.0
    for place in range(len(pivot_line)):
        pivot_line[place] *= inverse
    for other in range(len(tableau)):
        other_line, factor = tableau[other], tableau[other, column]
        if other != line and factor != 0:
            other_line[column] = 0.0
            for place in range(len(pivot_line)):
                other_line[place] -= factor * pivot_line[place]


@compiled()
def _bound(
    gain: np.ndarray,
    use: np.ndarray,
    caps: np.ndarray,
    prices: np.ndarray,
    alive: np.ndarray,
    options: int,
    losses: np.ndarray,
) -> float:
    """prices . caps + the sum over units of the most priced gain of a living pair. It sets their `losses`."""
    bound = 0.0
    for row in range(len(caps)):
        bound += prices[row] * caps[row]
    for first in range(0, len(gain), options):
        most = -np.inf
        for pair in range(first, first + options):
            if alive[pair]:
                priced = gain[pair]
                for row in range(len(caps)):
                    priced -= prices[row] * use[pair, row]
                losses[pair], most = -priced, max(most, priced)
        for pair in range(first, first + options):
            losses[pair] += most
        bound += most
    return bound


@compiled()
def _pair_to_branch_on(
    tableau: np.ndarray, basic: np.ndarray, alive: np.ndarray, gain: np.ndarray, options: int
) -> int:
    """The divided pair with the most gain at stake, or else any whose unit has a choice; -1 if none has."""
    chosen, most = -1, -1.0
    for line, pair in enumerate(basic):
        share = tableau[line, 0]
        if pair < len(alive) and alive[pair] and share > TOLERANCE:
            at_stake = share * abs(gain[pair]) if share < 1 - TOLERANCE else -0.5  # whole pairs come last
            if at_stake > most and _has_rival(pair, alive, options):
                chosen, most = pair, at_stake
    if chosen < 0:
        for pair in range(len(alive)):
            if alive[pair] and _has_rival(pair, alive, options):
                return pair
    return chosen


@compiled()
def _has_rival(pair: int, alive: np.ndarray, options: int) -> bool:
    """Whether another option of its unit is alive."""
    for other in range(pair - pair % options, pair - pair % options + options):
        if other != pair and alive[other]:
            return True
    return False


@compiled()
def _record(
    gain: np.ndarray, use: np.ndarray, caps: np.ndarray, alive: np.ndarray, best: float, choice: np.ndarray
) -> float:
    """Sets `choice` to the living pairs, one for each unit, if they fit and beat `best`. Returns the best."""
    value, left, options = 0.0, caps.copy(), len(gain) // len(choice)
    for pair in range(len(gain)):
        if alive[pair]:
            value += gain[pair]
            for row in range(len(caps)):
                left[row] -= use[pair, row]
    if value <= best or (left < 0).any():
        return best
    for pair in range(len(gain)):
        if alive[pair]:
            choice[pair // options] = pair % options
    return value
