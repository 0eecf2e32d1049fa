"""The best plans of one cell under its own few limits, by a compiled depth-first search.

Importing numba takes a third of a second, and the first call ever compiles for about two seconds. So
only large problems load this module.
"""

from dataclasses import dataclass

import numpy as np

from soc_pipeline.core.compiled import compiled

# These are judgements from timings.
DEEPENING = 1.6  # the factor by which each round's reach grows
FIRST_MOVES = 60  # within the reach of the first round
FEW_MOVES, MOST_MOVES = 800, 10_000  # sorted at first, and if those are not enough
EFFORT = 500_000  # bounds computed for one cell
PLANS = 8  # kept for each cell
MOST_DEPTH = 200  # moves in one plan


@dataclass(frozen=True)
class Explored:
    plans: np.ndarray  # (plans, units), the best first; there may be none
    proven: float  # no plan has a smaller distance
    open_gap: float  # between that and the best plan's


@compiled(fastmath={"reassoc", "nsz", "contract"})
def _least_distance(floor: np.ndarray, discounts: np.ndarray, slack: np.ndarray, work: np.ndarray) -> float:
    """max_j (floor_j + sum_r discounts_rj slack_r), which bounds what a plan's distance has yet to grow."""
    for j in range(len(floor)):
        work[j] = floor[j] + discounts[0, j] * slack[0]
    for row in range(1, len(slack)):
        for j in range(len(floor)):
            work[j] += discounts[row, j] * slack[row]
    # Four running maxima let the processor overlap the comparisons.
    a = b = c = d = work[0]
    for j in range(0, len(floor) - 3, 4):
        a, b, c, d = max(a, work[j]), max(b, work[j + 1]), max(c, work[j + 2]), max(d, work[j + 3])
    return max(a, b, c, d)


@compiled()
def search_within(
    reach: float,
    loss: np.ndarray,
    extra: np.ndarray,
    next_unit: np.ndarray,
    floors: np.ndarray,
    discounts: np.ndarray,
    prices: np.ndarray,
    slack: np.ndarray,
    spare: float,
    effort: int,
    distances: np.ndarray,
    plans: np.ndarray,
) -> int:
    """Visit every plan nearer than both `reach` and the best distance plus `spare`. Returns the effort left.

    Args:
        reach: A distance below the bound.
        loss: (moves,) The moves of one unit are neighbours.
        extra: (moves, rows) what each uses beyond the unit's best option.
        next_unit: (moves,) the first move of the next unit.
        floors: (moves + 1, trials) the least that the moves from each on can add to the distance at each
            trial price, if no slack were left.
        discounts: (rows, trials) `prices` less each trial price.
        prices: (rows,) those at which `loss` was found.
        slack: (rows,) what the best options leave of each cap.
        spare: How much worse than the best a plan may be, and still be looked for.
        effort: How many bounds it may compute. If it returns 0, plans were left out.
        distances: (plans,) of the best plans so far, in any order. It is updated.
        plans: (plans, MOST_DEPTH) their moves, followed by -1. It is updated.
    """
    path, lost = np.full(MOST_DEPTH + 1, -1), np.zeros(MOST_DEPTH + 1)
    left, work = np.empty((MOST_DEPTH + 1, len(slack))), np.empty(discounts.shape[1])
    for row in range(len(slack)):
        left[0, row] = slack[row]
    depth, move, is_new = 0, 0, True
    while effort > 0:
        if is_new:
            reach = min(reach, _record(lost[depth], left[depth], prices, path, distances, plans) + spare)
            is_new = False
        while move < len(loss) and lost[depth] + loss[move] >= reach:
            move += 1
        if move < len(loss):
            if depth == MOST_DEPTH:
                return 0
            effort -= 1
            lost[depth + 1] = lost[depth] + loss[move]
            for row in range(len(slack)):
                left[depth + 1, row] = left[depth, row] - extra[move, row]
            if (
                lost[depth + 1] + _least_distance(floors[next_unit[move]], discounts, left[depth + 1], work)
                < reach
            ):
                path[depth] = move
                depth, move, is_new = depth + 1, next_unit[move], True
                continue
            move += 1
            # Later moves leave less to mend with, so once the bound fails it fails for them all.
            if (
                effort % 4
                or lost[depth] + _least_distance(floors[move], discounts, left[depth], work) < reach
            ):
                continue
        if depth == 0:
            return max(effort, 1)
        depth -= 1
        move, path[depth] = path[depth] + 1, -1
    return 0


@compiled()
def _record(
    lost: float,
    slack: np.ndarray,
    prices: np.ndarray,
    path: np.ndarray,
    distances: np.ndarray,
    plans: np.ndarray,
) -> float:
    """Keep the plan if it meets the limits and is among the best. Returns its distance, or infinity."""
    distance, worst = lost, 0
    for row in range(len(slack)):
        if slack[row] < 0:
            return np.inf
        distance += prices[row] * slack[row]
    for place in range(len(distances)):
        if distances[place] == distance:  # found in an earlier round
            return distance
        if distances[place] > distances[worst]:
            worst = place
    if distance < distances[worst]:
        distances[worst] = distance
        for step in range(MOST_DEPTH):
            plans[worst, step] = path[step]
    return distance


def best_plans(
    losses: np.ndarray,
    uses: np.ndarray,
    caps: np.ndarray,
    prices: np.ndarray,
    trials: np.ndarray,
    spare: float,
    most_moves: int = FEW_MOVES,
) -> Explored:
    """The best plans that it can find.

    It searches ever further from the bound, until it has the best plan or its effort is spent. A plan that
    meets the limits has no negative slack. So for any trial prices p >= 0, the moves still to come add at
    least

        (prices - p) . slack + sum over their units of min(0, least of loss + (p - prices) . extra use).

    Args:
        losses: (units, options) at the prices of all limits.
        uses: (rows, units, options) of the cell's own limits.
        caps: (rows,) of those limits.
        prices: (rows,) theirs.
        trials: (rows, trials) the prices p.
        spare: See `search_within`.
        most_moves: How many of the least losses to sort. If they are too few, it starts again with more.
    """
    base = losses.argmin(axis=1)
    unit, option, farthest = _nearest_moves(losses, base, most_moves)
    base_use = uses[:, np.arange(len(base)), base]
    loss, extra = losses[unit, option], (uses[:, unit, option] - base_use[:, unit]).T
    slack, discounts = caps - base_use.sum(axis=1), np.ascontiguousarray(prices[:, None] - trials)
    size = np.abs(extra) @ trials.mean(axis=1)

    distances, plans = np.full(PLANS, np.inf), np.full((PLANS, MOST_DEPTH), -1)
    moves_of_plan, effort, proven = plans.copy(), EFFORT, 0.0
    reach = max(loss[min(FIRST_MOVES, len(loss) - 1)], spare) if len(loss) else farthest
    while effort > 0 and proven < min(farthest, distances.min()):
        reach = min(reach, farthest, distances.min() + spare)
        # Large units go first: what the small ones can still mend is then easy to bound.
        moves, unit_size = np.arange(np.searchsorted(loss, reach)), np.zeros(len(base))
        np.maximum.at(unit_size, unit[moves], size[moves])
        moves = np.lexsort((unit[moves], -unit_size[unit[moves]]))
        firsts = np.flatnonzero(np.diff(unit[moves], prepend=-1, append=-1))  # of each unit, and then the end
        counts = firsts[1:] - firsts[:-1]
        floors, next_unit = np.zeros((len(moves) + 1, trials.shape[1])), firsts[1:].repeat(counts)
        if len(moves):
            least = np.minimum.reduceat(loss[moves, None] - extra[moves] @ discounts, firsts[:-1]).clip(max=0)
            floors[:-1] = least[::-1].cumsum(axis=0)[::-1].repeat(counts, axis=0)
        before, table = distances.copy(), (loss[moves], np.ascontiguousarray(extra[moves]), next_unit, floors)
        effort = search_within(
            float(reach), *table, discounts, prices, slack, spare, effort, distances, plans
        )
        moves_of_plan[distances != before] = np.append(moves, -1)[plans[distances != before]]
        proven = reach if effort else proven
        # With every move in reach and still no plan, only an unlimited reach can settle the matter.
        reach = np.inf if len(moves) == len(loss) and reach > DEEPENING * loss.sum() else reach * DEEPENING
    if farthest <= proven < distances.min() and most_moves < MOST_MOVES:
        return best_plans(losses, uses, caps, prices, trials, spare, MOST_MOVES)
    order = np.argsort(distances)[: np.isfinite(distances).sum()]
    choices = np.tile(base, (len(order), 1))
    for choice, moves in zip(choices, moves_of_plan[order], strict=True):
        choice[unit[moves[moves >= 0]]] = option[moves[moves >= 0]]
    nearest = min(proven, distances.min())
    open_gap = distances.min() - nearest if len(order) else np.inf
    return Explored(choices, nearest, open_gap)


def _nearest_moves(losses: np.ndarray, base: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The units and options of the moves with the least losses, in order, and the least loss left out."""
    flat = np.append(losses.ravel(), np.inf)
    flat[np.arange(len(base)) * losses.shape[1] + base] = np.inf
    count = min(count, len(flat) - 1)
    farthest = np.partition(flat, count)[count]
    nearest = np.flatnonzero(flat < farthest)
    unit, option = np.divmod(nearest[np.argsort(flat[nearest], kind="stable")], losses.shape[1])
    return unit, option, float(farthest)
