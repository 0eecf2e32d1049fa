"""Prices for the limits, and the bound that they prove.

At any prices, letting every unit take the option with the most gain less the price of what it uses
bounds the optimum. Column generation (Dantzig and Wolfe, 1960) seeks the prices with the lowest bound: the
plan that is best at the present prices is *proposed* to the `Master`, whose duals are the next prices.
The constants are judgements from timings.
"""

from dataclasses import dataclass, replace

import numpy as np

from soc_pipeline.allocation.master import Master, Mixture, Proposal, Tally
from soc_pipeline.allocation.problem import Knapsack, flat_cells, pick
from soc_pipeline.allocation.setups import best_setups

FEW_ROWS = 10  # if more bind, a sample says too little of each
_MOST_SAMPLED_ROWS = 60  # whether they bind or not
_SAMPLE = 3000  # units that give the first prices of a problem at least four times as large
_NEAR_SHARE = 0.12  # of the units, those nearest a tie, which are priced between full passes
_NEAR = 3e-3  # the gap within which prices change so little that only those units need be priced
_MOST_ROUNDS = 1000


@dataclass(frozen=True)
class Relaxation:
    """The answer if units could be divided among options."""

    bound: float
    prices: np.ndarray
    mixture: Mixture
    binding: np.ndarray  # (rows,) whether the mixture uses all of the cap
    near_a_tie: np.ndarray  # the units whose choice is least sure; empty unless the problem is large


class NoPlan(Exception):
    """A proof that the limits in these rows cannot all hold."""

    def __init__(self, rows: np.ndarray):
        self.rows = rows


class _Pricer:
    """Makes proposals: from all units, which proves a bound, or quickly from those likely to change."""

    def __init__(self, problem: Knapsack):
        self.problem = problem
        cells = len(problem.setups.cost) if problem.setups else problem.cell.max() + 1
        self.tally = Tally(problem, problem.cell, cells)
        self.near_a_tie = np.zeros(problem.units, bool)
        self.last: Proposal | None = None
        self.part: Tally | None = None

    def full(self, prices: np.ndarray, weight: float, narrow: bool) -> Proposal:
        """With `narrow`, also prepares `quick` for prices near these."""
        problem, self.part = self.problem, None
        if problem.setups:
            priced = problem.priced(prices, weight)
            fee = problem.setups.priced(prices, weight)
            offered, paid = best_setups(priced, problem.cell, fee)
            choice = np.where(offered[problem.cell], priced, -np.inf).argmax(axis=1)
            # A set-up can be free at these prices and still count towards a limit.
            paid[problem.cell, choice] |= fee[problem.cell, choice] == 0
            offered &= paid | (fee > 0) | problem.setups.free
            self.last = self.tally(choice, paid)
            gain = np.where(offered[problem.cell], problem.gain, -np.inf)
            self._narrow(Knapsack(gain, problem.blocks, problem.caps), np.arange(problem.units))
        elif narrow:
            choice, margin = self._margins(prices)
            self.near_a_tie |= margin <= np.quantile(margin[:: 1 + problem.units // 5000], _NEAR_SHARE)
            self.last = self.tally(choice)
            units = np.flatnonzero(self.near_a_tie)
            self._narrow(problem.take(units), units)
        else:
            self.last = self.tally(problem.best(prices, weight))
        return self.last

    def quick(self, prices: np.ndarray, weight: float) -> Proposal:
        """The last full proposal, with the units near a tie choosing anew."""
        assert self.part and self.last
        moved, choice = self.part(self.part.problem.best(prices, weight)), self.last.choice.copy()
        choice[self.units] = moved.choice
        return Proposal(choice, self.last.opened, self.rest_gain + moved.gain, self.rest_use + moved.use)

    def _narrow(self, part: Knapsack, units: np.ndarray) -> None:
        """Prepares `quick` for these units, whose own problem is `part`."""
        assert self.last
        self.units = units
        self.part = Tally(part, self.tally.cell[units], self.tally.cells, self.tally.pairs)
        own = self.part(self.last.choice[units])
        self.rest_gain, self.rest_use = self.last.gain - own.gain, self.last.use - own.use

    def _margins(self, prices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's best option, and its lead over the next as a share of what the two differ by."""
        choice, margin = np.empty(self.problem.units, np.intp), np.empty(self.problem.units)
        for units, priced in self.problem.priced_chunks(prices):
            choice[units] = best = priced.argmax(axis=1)
            top = pick(priced, best)
            priced.put(flat_cells(priced, best), -np.inf)
            second = priced.argmax(axis=1)
            gain = self.problem.gain[units]
            lead, size = top - pick(priced, second), np.abs(pick(gain, best) - pick(gain, second))
            margin[units] = np.divide(
                lead, lead + size, out=np.ones(len(top)), where=(size > 0) & (lead < np.inf)
            )
        return choice, margin


def relax(problem: Knapsack, gap: float) -> Relaxation:
    """The best divisible plan, to within `gap` of the bound. Raises `NoPlan` if even that has none."""
    if (problem.room < 0).any():
        raise NoPlan(np.flatnonzero(problem.room < 0))
    large = problem.units >= 4 * _SAMPLE
    sampled = large and not problem.setups and problem.rows <= _MOST_SAMPLED_ROWS
    start = _sampled_prices(problem) if sampled else None
    prices = np.zeros(problem.rows) if start is None else start
    pricer = _Pricer(problem)
    first = pricer.full(prices, 1.0, narrow=start is not None)
    master = Master(pricer.tally, first)
    bound = float(first.gain.sum() + prices @ (problem.caps - master.by_row(first.use)))
    if not (_meet_limits(problem, master, pricer) and master.seek_gain()):
        return Relaxation(
            bound, prices, master.mixture(), master.binding(), np.flatnonzero(pricer.near_a_tie)
        )

    # Asking between the best prices so far and the master's damps its swings (Wentges, 1997).
    # `bound` is proven by a full pass; `estimate` is the same from quick passes, and `centre` its prices.
    centre, estimate, damped = prices, bound, problem.rows > 1
    for _ in range(_MOST_ROUNDS):
        close = gap * abs(master.value)
        if bound - master.value <= close:
            break
        query = (centre + master.prices) / 2 if damped else master.prices
        enough = 0.3 * (bound - master.value) if problem.setups else close / 2
        full = not pricer.part or estimate - master.value <= enough
        if full:
            # The first narrowing usually holds, and then a plain pass at its best prices is the last.
            checking = bool(pricer.part) and not problem.setups and centre is not prices
            query = centre if checking else query
            near = large and (start is not None or bound - master.value < _NEAR * abs(master.value))
            proposal = pricer.full(query, 1.0, narrow=near and not checking)
        else:
            proposal = pricer.quick(query, 1.0)
        value = master.lagrangian(proposal, query)
        if full and value <= bound:
            bound, prices = value, query
        if full:
            centre, estimate = prices, bound
        elif value < estimate:
            centre, estimate = query, value
        if master.add(proposal):
            damped = problem.rows > 1
            if not master.solve():
                break
        elif query is not master.prices:  # nothing new between, so ask at the master's own prices
            damped = False
        elif full:  # nothing new there either: they are the best
            break
        else:  # only a full pass can tell
            estimate = master.value
    return Relaxation(bound, prices, master.mixture(), master.binding(), np.flatnonzero(pricer.near_a_tie))


def _meet_limits(problem: Knapsack, master: Master, pricer: _Pricer) -> bool:
    """Adds proposals until a mixture of them meets the limits. False if the arithmetic fails."""
    for _ in range(_MOST_ROUNDS):
        if not master.solve():
            return False
        if master.feasible:
            break
        if pricer.part and master.add(pricer.quick(master.prices, 0.0)):
            continue
        proposal = pricer.full(master.prices, 0.0, narrow=False)
        shortfall = -master.lagrangian(proposal, master.prices)
        if shortfall > 10 * master.prices @ problem.tolerance(proposal.choice):
            raise NoPlan(np.flatnonzero(master.prices > 0))
        if not master.add(proposal):
            break
    return True


def _sampled_prices(problem: Knapsack) -> np.ndarray | None:
    """The prices of a sample, whose caps lie as far between its least and its mean use.

    None if it has no plan, or if too many limits bind for its prices to be a guide.
    """
    units = np.sort(np.random.default_rng(0).choice(problem.units, _SAMPLE, replace=False))
    sample = problem.take(units)
    share = np.divide(sample.spread, problem.spread, out=np.ones(problem.rows), where=problem.spread > 0)
    try:
        prices = relax(
            replace(sample, caps=sample.least + share * (problem.caps - problem.least)), 1e-4
        ).prices
    except NoPlan:
        return None
    return prices if np.count_nonzero(prices) <= FEW_ROWS else None


def without_oversized(problem: Knapsack, relaxed: Relaxation) -> Knapsack | None:
    """Rules out options that break a limit single-handedly. None if there are none that matter.

    They matter if the divisible plan takes a part of one, if they are so huge as to swamp the arithmetic of
    the prices, or if they are set-ups.
    """
    most_by_line = [(block, block.least + problem.room[block.row] * (1 + 1e-12)) for block in problem.blocks]
    choices = relaxed.mixture.choices
    taken = any((block.chosen(choice) > most).any() for block, most in most_by_line for choice in choices)
    huge = (problem.spread > 1e4 * problem.room).any()
    setups, affordable = problem.setups, None
    if setups and any((block.use > problem.room[block.row, None]).any() for block in setups.blocks):
        fitting = np.all([block.use <= problem.room[block.row, None] for block in setups.blocks], axis=0)
        affordable = setups.links.for_all_lines(fitting[setups.links.row])
    if not (taken or huge or affordable is not None):
        return None
    allowed = problem.gain > -np.inf
    if affordable is not None:
        allowed &= affordable
    for block, most in most_by_line:
        allowed &= block.for_all_lines(block.use <= most[:, None])
    if not allowed.any(axis=1).all():
        raise NoPlan(np.arange(problem.rows))
    return problem.only(allowed)
