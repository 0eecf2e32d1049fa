"""From prices to a whole plan: ever dearer methods, until the plan is close enough to the bound.

Each method offers its plans and its bound to a `Search`, which checks every plan and keeps the best of both.
So no method need succeed, and their order and sizes decide only the time taken and the gap that is left. The
constants are judgements from timings. Effort is counted, never timed, so every machine gives the same plan.
"""

import heapq
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from soc_pipeline.allocation import one_limit, regional
from soc_pipeline.allocation.exact import branch, list_plans, twins
from soc_pipeline.allocation.master import rounded
from soc_pipeline.allocation.prices import FEW_ROWS, NoPlan, Relaxation, relax, without_oversized
from soc_pipeline.allocation.problem import ROUNDING, Knapsack, Setups, is_whole, pick
from soc_pipeline.allocation.setups import MOST_SLOTS, pruned
from soc_pipeline.allocation.swaps import least, nearest_moves, swap

GAP = 1e-6
SMALL = 512  # units x options up to which a problem is solved exactly, unless a looser gap is asked for

_NEAR_MOVES, _NEAR_POOLS = 4000, (100, 300, 1000)  # moves that pick the units near a tie; moves to swap there
_POOLS, _POOLS_BY_CELL = (100, 400), (60, 150)  # moves to swap, with few rows and with many
_LISTINGS = ((100, 500), (400, 2000))  # moves, and plans kept
_MOST_LISTED_ROWS, _MOST_LISTED_VALUES, _MOST_LARGE_WIDTH = 20, 2_000_000, 25_000
_FEW_NODES, _MOST_NODES = 1000, 100_000  # of HiGHS
_BRANCHING_EFFORT = 50_000 * SMALL  # its nodes x units x options, which keeps it to about a minute
_MOST_SETUP_SPLITS, _SETUP_EFFORT = 20, 8_000_000  # splits; splits x the values that each must price
_SETUP_GAP = 1e-4  # within which no more set-ups are split
_GIANT, _MOST_GIANT_SPLITS = 300, 2  # times the mean unit that gains; depth
_MOST_KINDS = 32  # of identical units, for HiGHS to count
_MOST_CELL_UNITS = 20_000  # up to which cells are always searched in turn, with all methods
_MOST_CELL_ROUNDS = 12
_REGIONAL_GAP = 1e-5  # within which a large problem's cells are left as `regional` solved them
_ROW_GAP = 1e-8  # a small part of what rounding loses in each row
_MENDED_GAP = (
    1e-2  # within which a large problem's rounded plan mostly lies, once its broken limits are mended
)
_WIDE_GAP = 1e-3  # beyond which even a large problem is worth searching cell by cell


@dataclass
class Search:
    """The best plan and the lowest bound so far."""

    problem: Knapsack
    gap: float  # asked for
    bound: float
    prices: np.ndarray  # to report
    choice: np.ndarray | None = None  # it has been checked against the limits
    value: float = -np.inf

    def offer(self, choice: np.ndarray | None, bound: float = np.inf) -> None:
        self.bound = min(self.bound, bound)
        if (
            choice is not None
            and (value := self.problem.value(choice)) > self.value
            and (self.problem.slack(choice) >= 0).all()
        ):
            self.choice, self.value = choice, value

    @property
    def margin(self) -> float:
        """The distance from the bound at which a plan is good enough."""
        return max(self.gap, 1e-12) * abs(self.value) if self.choice is not None else 0.0

    @property
    def done(self) -> bool:
        return self.bound <= self.value + self.margin

    def short_by(self, share: float) -> bool:
        """Whether the finest gap was asked for, and more than this share is still open."""
        return self.gap <= GAP and not self.done and not self.bound - self.value < share * abs(self.value)


def solve(problem: Knapsack, gap: float) -> Search:
    """Raises `NoPlan` if there is proof of none. A search with no choice found neither plan nor proof."""
    search = _search(problem, 0.0 if problem.gain.size <= SMALL and gap <= GAP else gap)
    if problem.gain.size <= SMALL and search.short_by(GAP):
        search.offer(*_branch_patiently(search))
    if search.choice is None and search.bound == -np.inf:
        raise NoPlan(np.arange(problem.rows))
    search.bound = max(search.bound, search.value)  # they can cross by rounding
    return search


def _branch_patiently(search: Search) -> tuple[np.ndarray | None, float]:
    """Several tight limits on a few units leave prices weak, and only very many nodes close that gap.

    `tree` visits far more of them in a second, but HiGHS needs fewer for set-ups, groups and identical units.
    """
    problem = search.problem
    twin = None if problem.setups else twins(problem, problem.units // 2)
    if not problem.setups and len(problem.cells) == 1 and twin is None:
        from soc_pipeline.allocation.tree import branch_and_bound  # numba is slow to import

        return branch_and_bound(problem, search.value)
    if search.choice is None:
        return None, np.inf
    base = search.choice if twin is None else search.choice[twin]
    nodes = min(_MOST_NODES, _BRANCHING_EFFORT // problem.gain.size)
    return branch(problem, problem.gain > -np.inf, base, search.margin, nodes, twin)


def _search(problem: Knapsack, gap: float, splits: int = _MOST_GIANT_SPLITS) -> Search:
    """Finds prices, rules out what would mislead them, and then looks for whole plans."""
    search = Search(problem, gap, np.inf, np.zeros(problem.rows))
    quick = one_limit.solve_one_limit(problem) if one_limit.suits(problem) else None
    if quick is None:  # each unit's best option may meet the limits as it is
        best = problem.gain.argmax(axis=1)
        if not problem.setups and problem.fits(best):
            search.offer(best, problem.value(best))
            return search
    relaxed, plan = quick or (_relax(problem, gap), None)
    search.prices = relaxed.prices * relaxed.binding
    search.offer(plan, relaxed.bound)
    if search.done:
        return search
    if not problem.setups and is_whole(problem.gain):  # then so is the optimum
        search.offer(None, np.floor(relaxed.bound + 1e-9 * problem.gain_scale))
    if (narrower := without_oversized(problem, relaxed)) is not None:
        first_bound, relaxed = relaxed.bound, _relax(narrower, gap)
        # The prices to report are the whole problem's, which huge uses may have blurred in the first try.
        whole = problem.bound_at(relaxed.prices)
        if whole < first_bound - 1e-9 * abs(whole):
            search.prices = relaxed.prices * relaxed.binding
        problem = narrower
        search.offer(None, relaxed.bound)
    if problem.setups:
        _choose_setups(search, problem, problem.setups, relaxed)
    elif not (splits and _split_on_giant(search, problem, relaxed, splits)):
        _choose_options(search, problem, relaxed)
    return search


def _choose_options(search: Search, problem: Knapsack, relaxed: Relaxation) -> None:
    """Tries these methods in turn, and stops as soon as the gap is closed.

    1. With very many units and a few limits in each of many cells, solve each cell exactly (`regional`).
    2. Round the divisible plan. It may break a limit by part of a unit.
    3. If the units are copies of a few kinds, let HiGHS count how many of each take each option.
    4. Swap one or two units at a time, to mend broken limits and then to spend the slack.
    5. Search each cell alone with all these methods, the shared limits being only priced.
    6. List the plans whose losses are less than the gap. That also lowers the bound.
    7. If there is still no plan, look for any at all.
    8. If there is none even then, or the problem is small, let HiGHS branch on the least losses.
    """
    prices, few_rows = relaxed.prices, problem.rows <= FEW_ROWS
    large = problem.units > _MOST_CELL_UNITS
    if large and not few_rows and search.gap <= _REGIONAL_GAP and regional.suits(problem, prices):
        _solve_regional(search, problem, relaxed)
        if not search.short_by(_REGIONAL_GAP) and search.choice is not None:
            return

    choice = rounded(problem, relaxed.mixture)
    search.offer(choice)
    twin = twins(problem, _MOST_KINDS) if few_rows and search.gap > 0 and search.short_by(0) else None
    if twin is not None:
        margin = GAP * abs(relaxed.bound) / 2
        search.offer(*branch(problem, problem.gain > -np.inf, choice[twin], margin, _FEW_NODES, twin))

    if large and not few_rows and search.gap >= _MENDED_GAP and not search.done:
        search.offer(swap(problem, choice, prices, _POOLS_BY_CELL[0], only_mend=True))
    swapped_near = few_rows and len(relaxed.near_a_tie) > 0
    if swapped_near and not search.done:
        choice = _swap_near(search, problem, choice, prices, relaxed.near_a_tie)
    for pool in _POOLS if few_rows else _POOLS_BY_CELL:
        if not search.done and not (swapped_near and search.choice is not None):
            choice = swap(problem, choice, prices, pool)
            search.offer(choice)

    if len(problem.cells) > 1 and search.short_by(_WIDE_GAP if large else 0):
        _search_cells(search, problem, prices)
    if search.done:
        return
    losses = problem.losses(prices)
    if problem.rows <= _MOST_LISTED_ROWS:
        _list_near_plans(search, problem, relaxed, losses)
    if search.choice is None and not search.done and problem.gain.size > SMALL:
        _rescue(search, problem, choice, prices)
    if not search.done and (search.choice is None or search.gap == 0):
        _branch_on_least_losses(search, problem, relaxed, losses, choice)


def _swap_near(
    search: Search, problem: Knapsack, choice: np.ndarray, prices: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """Swaps in a large problem, among those of the `units` whose moves lose least. Returns the last plan."""
    part = problem.take(units)
    near = units[np.unique(nearest_moves(part.losses(prices), part.gain, choice[units], _NEAR_MOVES)[0])]
    for pool in _NEAR_POOLS:
        if len(near) and not search.done:
            choice = choice.copy()
            choice[near] = swap(problem.around(choice, near), choice[near], prices, pool)
            search.offer(choice)
    return choice


def _list_near_plans(search: Search, problem: Knapsack, relaxed: Relaxation, losses: np.ndarray) -> None:
    """Ever wider listings. The widest is kept for the finest gap."""
    widest = _MOST_LISTED_VALUES // (losses.shape[1] * (problem.rows + 1))
    last = (SMALL, widest if search.gap == 0 else min(widest, _MOST_LARGE_WIDTH))
    for moves, width in (*_LISTINGS, last) if search.gap <= GAP else _LISTINGS:
        if not search.done:
            reach = relaxed.bound - search.value
            found, nearest = list_plans(problem, relaxed.prices, losses, reach, moves, width)
            search.offer(found, relaxed.bound - nearest)


def _branch_on_least_losses(
    search: Search, problem: Knapsack, relaxed: Relaxation, losses: np.ndarray, choice: np.ndarray
) -> None:
    """A plan with an option that HiGHS is not offered lies at least that option's loss below the bound."""
    base = choice if search.choice is None else search.choice
    offered = base[:, None] == np.arange(losses.shape[1])
    open_moves = np.where(offered | (losses > relaxed.bound - search.value), np.inf, losses)
    offered.put(least(open_moves.ravel(), SMALL), True)
    found, bound = branch(problem, offered, base, search.margin, _FEW_NODES)
    search.offer(found, max(bound, relaxed.bound - losses.min(where=~offered, initial=np.inf)))


def _split_on_giant(search: Search, problem: Knapsack, relaxed: Relaxation, splits: int) -> bool:
    """If the divisible plan shares out a unit far larger than the rest, tries it both ways."""
    gains = np.array([pick(problem.gain, choice) for choice in relaxed.mixture.choices])
    swing = np.ptp(gains, axis=0)
    sizes = np.abs(gains[0, gains[0] != 0])
    if problem.rows > FEW_ROWS or not len(sizes) or swing.max() <= _GIANT * sizes.mean():
        return False
    giant, bound = swing.argmax(), -np.inf
    taken = np.arange(problem.gain.shape[1]) == relaxed.mixture.choices[0, giant]
    for options in (taken, ~taken):
        allowed = problem.gain > -np.inf
        allowed[giant] &= options
        with suppress(NoPlan):
            side = _search(problem.only(allowed), search.gap, splits - 1)
            search.offer(side.choice)
            bound = max(bound, side.bound)
        if search.done:
            return True
    search.offer(None, bound)
    return True


def _relax(problem: Knapsack, gap: float) -> Relaxation:
    """Prices whose own error takes little of the gap. Rounding loses some in each row, so many need less."""
    return relax(problem, min(gap / 20 + _ROW_GAP * problem.rows * (problem.rows > FEW_ROWS), 1e-4))


def _solve_regional(search: Search, problem: Knapsack, relaxed: Relaxation) -> None:
    """Finds a few best plans for each cell, and picks among them to fill the shared limits."""
    prices, found = relaxed.prices, regional.plans_by_cell(problem, relaxed.prices)
    search.offer(None, relaxed.bound - found.distance)
    plans = found.plans
    if found.unsolved.any():
        plans = np.where(found.unsolved, swap(problem, plans[0], prices, _POOLS_BY_CELL[0]), plans)
    with suppress(NoPlan):
        _pick_among(search, problem, plans, problem.shared, GAP)
    if search.choice is None:
        search.offer(swap(problem, plans[0], prices, _POOLS_BY_CELL[0]))


def _search_cells(search: Search, problem: Knapsack, prices: np.ndarray) -> None:
    """Searches each cell under its own limits, with those that cells share only priced.

    That bounds the optimum more tightly than prices alone, and finds it if no shared limit binds.
    Otherwise, picking among each cell's plans so far gives the shared limits' next prices.
    """
    parts = [(units, problem.take(units)) for units in problem.cells]
    touched = [part.total([np.abs(block.use).sum(axis=1) for block in part.blocks]) > 0 for _, part in parts]
    shared = np.sum(touched, axis=0) > 1
    charge, plans = prices * shared, [] if search.choice is None else [search.choice]
    for _ in range(_MOST_CELL_ROUNDS if problem.units <= _MOST_CELL_UNITS else 1):
        choice, bound = problem.best(prices), float(charge @ problem.caps)
        for (units, part), rows in zip(parts, touched, strict=True):
            try:
                own = _search(part.holding(rows & ~shared, charge), search.gap / 2)
            except NoPlan:
                search.offer(None, -np.inf if search.choice is None else np.inf)
                return
            bound += own.bound
            if own.choice is not None:
                choice[units] = own.choice
        search.offer(choice, bound)
        if not search.done:
            search.offer(swap(problem, choice, prices, _POOLS[0]))
        is_repeat = any((choice == plan).all() for plan in plans[1:])
        if is_repeat or not search.short_by(_WIDE_GAP) or not 0 < shared.sum() <= _MOST_LISTED_ROWS:
            return
        plans.append(choice)
        try:
            charge[shared] = _pick_among(search, problem, np.array(plans), shared, _WIDE_GAP / 10)
        except NoPlan:  # every mix of the plans overspends
            charge = 2 * charge


def _pick_among(
    search: Search, problem: Knapsack, plans: np.ndarray, shared: np.ndarray, gap: float
) -> np.ndarray:
    """Gives each cell its part of one of the (plans, units). Returns the prices of the `shared` rows."""
    among = _search(regional.among_plans(problem, plans, shared), gap)
    if among.choice is not None:
        search.offer(plans[among.choice[problem.cell], np.arange(problem.units)])
    return among.prices


def _rescue(search: Search, problem: Knapsack, choice: np.ndarray, prices: np.ndarray) -> None:
    """Looks for any plan at all: under ever tighter caps, and then with one option throughout."""
    caps = problem.caps
    for attempt in range(6):
        caps = np.maximum(caps + 2**attempt * np.minimum(problem.slack(choice), 0.0), problem.least)
        tighter = replace(problem, caps=caps)
        try:
            choice = swap(problem, rounded(tighter, relax(tighter, 1e-5).mixture), prices, _POOLS[0])
        except NoPlan:
            break
        search.offer(choice)
        if search.choice is not None:
            return
    for option in range(problem.gain.shape[1]):
        blanket = np.where(problem.gain[:, option] > -np.inf, option, choice)
        if (problem.slack(blanket) >= 0).all():
            # Only the cells with a broken limit need fall back, if the limits that cells share allow it.
            broken = problem.slack(choice) < 0
            units = np.any([~b.for_all_lines(~broken[b.row]) for b in problem.blocks], axis=0)
            search.offer(swap(problem, np.where(units, blanket, choice), prices, _POOLS[0]))
            search.offer(blanket)


def _choose_setups(search: Search, problem: Knapsack, setups: Setups, relaxed: Relaxation) -> None:
    """Branch and bound on the set-ups that the divisible plan pays for only in part.

    A node has some set-ups `paid` and others `closed`; both are (groups, options). The node with the highest
    bound is split next, on its dearest doubtful set-up. Whole plans come from fixing all the set-ups.
    """
    tried: set[bytes] = set()

    def try_with(opened: np.ndarray) -> None:
        """With its set-ups fixed, the problem is an ordinary one."""
        if not search.done and opened.tobytes() not in tried:
            tried.add(opened.tobytes())
            with suppress(NoPlan):
                fixed = replace(_decided(problem, setups, opened, ~opened), setups=None)
                search.offer(_search(fixed, max(search.gap, min(_SETUP_GAP, 0.1 / problem.units))).choice)

    if (~setups.free).sum(axis=1).max() > MOST_SLOTS and setups.links.start is None:
        try_with(pruned(problem.priced(relaxed.prices), problem.cell, setups.priced(relaxed.prices)))
    # Finding a group's best set-ups takes about as long as pricing 5,000 values.
    values_priced = (problem.gain.size + 5000 * len(setups.cost)) * (1 + problem.rows // FEW_ROWS) ** 2
    splits = min(_MOST_SETUP_SPLITS, _SETUP_EFFORT // values_priced)
    # A heap gives its least entry, so each starts with minus its bound, and then a number that parts ties.
    nodes = [(-relaxed.bound, 0, setups.free, np.zeros_like(setups.free), relaxed)]
    settled = -np.inf  # the highest bound of the nodes that cannot be split
    for split in range(splits + 1):
        minus_bound, _, paid, closed, relaxed = heapq.heappop(nodes)
        bound = -minus_bound
        needs = np.array([setups.opened(choice) | paid for choice in relaxed.mixture.choices])
        try_with(needs[0])
        sometimes, always = np.logical_or.reduce(needs), np.logical_and.reduce(needs)
        for opened in (sometimes, always, paid):
            if search.choice is None or (split == 0 and problem.rows <= FEW_ROWS):
                try_with(opened)
        doubtful = sometimes & ~always
        close_enough = search.choice is not None and bound <= search.value + _SETUP_GAP * abs(search.value)
        if search.done or close_enough or split == splits or not doubtful.any():
            settled = max(settled, bound)
        else:
            dearest = np.zeros_like(doubtful)
            dearest.put(np.where(doubtful, setups.priced(relaxed.prices), -1.0).argmax(), True)
            for side, (pay, close) in enumerate([(paid | dearest, closed), (paid, closed | dearest)], 1):
                with suppress(NoPlan):
                    child = _relax(_decided(problem, setups, pay, close), search.gap)
                    child_bound = min(bound, child.bound - setups.penalty[pay].sum())
                    heapq.heappush(nodes, (-child_bound, 2 * split + side, pay, close, child))
        search.offer(None, max(settled, -nodes[0][0] if nodes else -np.inf))
        if search.done or close_enough or not nodes:
            break
    if not search.done and (search.choice is None or search.short_by(0)) and problem.gain.size <= 10 * SMALL:
        base = problem.gain.argmax(axis=1) if search.choice is None else search.choice
        search.offer(*branch(problem, problem.gain > -np.inf, base, search.margin, _FEW_NODES))


def _decided(problem: Knapsack, setups: Setups, paid: np.ndarray, closed: np.ndarray) -> Knapsack:
    """With some set-ups paid for in advance, penalties aside, and others ruled out."""
    allowed = setups.links.for_all_lines(~closed[setups.links.row]) & (problem.gain > -np.inf)
    if not allowed.any(axis=1).all():
        raise NoPlan(np.arange(problem.rows))
    blocks = tuple(replace(b, use=b.use * ~paid) for b in setups.blocks)
    rest = Setups(setups.links, setups.cost * ~paid, setups.penalty * ~paid, blocks)
    # The cap's own rounding allowance would otherwise be lost when set-ups take nearly all of it.
    caps = problem.caps - setups.use(paid, problem.rows) * (1 - ROUNDING)
    return replace(problem, caps=caps, setups=rest).only(allowed)
