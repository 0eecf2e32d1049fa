"""The problem as the solvers see it: maximise gain, with every limit a row `sum of use <= cap`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

ROUNDING = 1e-13  # a sum may pass its cap by this share of its terms, so that 0.1 + 0.2 fits in 0.3
_CHUNK = 2048  # units priced at a time, to stay in the processor's cache


def flat_cells(matrix: np.ndarray, choice: np.ndarray) -> np.ndarray:
    """Where each line's chosen value lies in the flattened matrix."""
    return np.arange(0, matrix.size, matrix.shape[1]) + choice


def pick(matrix: np.ndarray, choice: np.ndarray) -> np.ndarray:
    """One value from each line of a matrix."""
    return matrix.take(flat_cells(matrix, choice))


def is_whole(matrix: np.ndarray) -> bool:
    """Whether all are whole numbers. The first few lines usually show that they are not."""
    return all((part == np.rint(part)).all() for part in (matrix[:64], matrix))


@dataclass(frozen=True)
class UseTable:
    """One limit's use of its rows, in lines: one per unit, or several where a cluster spans groups."""

    use: np.ndarray  # (lines, options)
    row: np.ndarray  # (lines,)
    start: np.ndarray | None = None  # (units + 1,) each unit's first line, if any has several

    def lines(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lines of these units, as (position in `units`, line)."""
        if self.start is None:
            return np.arange(len(units)), units
        counts = self.start[units + 1] - self.start[units]
        position = np.repeat(np.arange(len(units)), counts)
        return position, np.arange(len(position)) + (self.start[units + 1] - counts.cumsum())[position]

    def per_line(self, values: np.ndarray) -> np.ndarray:
        """From a value for each unit, one for each line."""
        return values if self.start is None else np.repeat(values, np.diff(self.start), axis=0)

    def for_all_lines(self, true: np.ndarray) -> np.ndarray:
        """From a truth for each line, whether it holds in all the lines of each unit."""
        return true if self.start is None else np.logical_and.reduceat(true, self.start[:-1])

    def chosen(self, choice: np.ndarray) -> np.ndarray:
        """(lines,): what a plan uses."""
        return pick(self.use, self.per_line(choice))

    def take(self, units: np.ndarray) -> "UseTable":
        position, line = self.lines(units)
        start = None if self.start is None else np.searchsorted(position, np.arange(len(units) + 1))
        return UseTable(self.use.take(line, axis=0), self.row[line], start)

    def total(self, values: np.ndarray, rows: int) -> np.ndarray:
        """The sum in each row of a value per line."""
        if not self.one_row:
            return np.bincount(self.row, values, rows)
        sums = np.zeros(rows)
        sums[self.row[0]] = values.sum()
        return sums

    def charge(self, prices: np.ndarray, first: int, end: int) -> np.ndarray:
        """(units, options): the price of what a range of units use."""
        if self.start is None:
            price = prices[self.row[0]] if self.one_row else prices[self.row[first:end], None]
            return price * self.use[first:end]
        start = self.start[first : end + 1]
        lines = slice(start[0], start[-1])
        return np.add.reduceat(prices[self.row[lines], None] * self.use[lines], start[:-1] - start[0])

    @cached_property
    def one_row(self) -> bool:
        return bool((self.row == self.row[0]).all())

    @cached_property
    def first_row(self) -> np.ndarray:
        """Each unit's first row."""
        return self.row if self.start is None else self.row[self.start[:-1]]

    @cached_property
    def least(self) -> np.ndarray:
        """(lines,): the least use of any option."""
        return pick(self.use, self.use.argmin(axis=1))

    @cached_property
    def spread(self) -> np.ndarray:
        """How far each line's mean use lies above its least."""
        return np.maximum(np.einsum("ij->i", self.use) / self.use.shape[1] - self.least, 0.0)


@dataclass(frozen=True)
class Setups:
    """What a group pays once for each option that any of its units takes. Such a set-up is then *opened*."""

    links: UseTable  # its rows are set-up groups, and its use is empty
    cost: np.ndarray  # (groups, options)
    penalty: np.ndarray  # (groups, options)
    blocks: tuple[UseTable, ...]  # a line per group, for each limit that counts the cost

    @property
    def free(self) -> np.ndarray:
        """(groups, options): which set-ups cost nothing."""
        return self.cost + self.penalty == 0

    def opened(self, choice: np.ndarray) -> np.ndarray:
        """(groups, options): which set-ups a plan needs."""
        opened = np.zeros(self.cost.shape, bool)
        opened[self.links.row, self.links.per_line(choice)] = True
        return opened

    def use(self, opened: np.ndarray, rows: int) -> np.ndarray:
        """(rows,): what these set-ups take from each cap."""
        return sum(
            (block.total((block.use * opened).sum(axis=1), rows) for block in self.blocks), np.zeros(rows)
        )

    def priced(self, prices: np.ndarray, weight: float = 1.0) -> np.ndarray:
        """(groups, options): `weight` x each set-up's penalty, plus the price of what it uses."""
        return sum((block.charge(prices, 0, len(self.cost)) for block in self.blocks), weight * self.penalty)


@dataclass(frozen=True)
class Knapsack:
    """A plan, or `choice`, is an option for each unit, as (units,).

    Where a method takes a `weight`, 1 seeks gain, and 0 seeks only to meet the limits.
    """

    gain: np.ndarray  # (units, options); -inf where an option is not allowed
    blocks: tuple[UseTable, ...]  # one for each limit
    caps: np.ndarray  # (rows,)
    setups: Setups | None = None

    @property
    def units(self) -> int:
        return len(self.gain)

    @property
    def rows(self) -> int:
        return len(self.caps)

    def value(self, choice: np.ndarray) -> float:
        penalty = self.setups.penalty[self.setups.opened(choice)].sum() if self.setups else 0.0
        return float(pick(self.gain, choice).sum() - penalty)

    def used(self, choice: np.ndarray) -> np.ndarray:
        """(rows,), set-up costs included."""
        return self._used(choice, [block.chosen(choice) for block in self.blocks])

    def tolerance(self, choice: np.ndarray) -> np.ndarray:
        """(rows,): how far rounding may take each sum past its cap."""
        return self._tolerance([block.chosen(choice) for block in self.blocks])

    def _used(self, choice: np.ndarray, chosen: list[np.ndarray]) -> np.ndarray:
        return self.total(chosen) + (
            self.setups.use(self.setups.opened(choice), self.rows) if self.setups else 0.0
        )

    def _tolerance(self, chosen: list[np.ndarray]) -> np.ndarray:
        return ROUNDING * (np.abs(self.caps) + self.total([np.abs(use) for use in chosen]))

    def slack(self, choice: np.ndarray) -> np.ndarray:
        """What is left of each cap; negative where it is broken."""
        chosen = [block.chosen(choice) for block in self.blocks]
        return self.caps - self._used(choice, chosen) + self._tolerance(chosen)

    def fits(self, choice: np.ndarray) -> bool:
        """Whether it meets every limit, with options that are allowed."""
        return bool((self.slack(choice) >= 0).all()) and self.value(choice) > -np.inf

    def total(self, values: list[np.ndarray]) -> np.ndarray:
        """The sum in each row of a value per line of each block."""
        sums = (block.total(v, self.rows) for block, v in zip(self.blocks, values, strict=True))
        return sum(sums, np.zeros(self.rows))

    def priced_chunks(self, prices: np.ndarray, weight: float = 1.0) -> Iterator[tuple[slice, np.ndarray]]:
        """`weight` (1 or 0) x gain, less the price of what each option uses."""
        for first in range(0, self.units, _CHUNK):
            gain = self.gain[first : first + _CHUNK]
            priced = gain if weight else np.where(gain > -np.inf, 0.0, gain)
            for block in self.blocks:
                charge = block.charge(prices, first, first + _CHUNK)
                priced = np.subtract(priced, charge, out=charge)
            yield slice(first, first + _CHUNK), priced if self.blocks else priced.copy()

    def priced(self, prices: np.ndarray, weight: float = 1.0) -> np.ndarray:
        return np.concatenate([priced for _, priced in self.priced_chunks(prices, weight)])

    def best(self, prices: np.ndarray, weight: float = 1.0) -> np.ndarray:
        """The plan in which each unit has the most priced gain. It may break limits."""
        return np.concatenate([priced.argmax(axis=1) for _, priced in self.priced_chunks(prices, weight)])

    def best_at_each(self, several_prices: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`best` at each of these prices, with the units read from memory only once."""
        choices = [np.empty(self.units, np.intp) for _ in several_prices]
        for chunks in zip(*(self.priced_chunks(prices) for prices in several_prices), strict=True):
            for choice, (units, priced) in zip(choices, chunks, strict=True):
                priced.argmax(axis=1, out=choice[units])
        return choices

    def bound_at(self, prices: np.ndarray) -> float:
        """The bound that these prices prove, set-ups aside."""
        return float(self.priced(prices).max(axis=1).sum() + prices @ self.caps)

    def losses(self, prices: np.ndarray) -> np.ndarray:
        """(units, options): how far each option falls short of its unit's best, at these prices."""
        priced = self.priced(prices)
        return np.subtract(pick(priced, priced.argmax(axis=1))[:, None], priced, out=priced)

    def uses(self, units: np.ndarray, options: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(rows, pairs): what each pair of unit and option uses. `rows` is sorted and holds all theirs."""
        dense = np.zeros((len(rows), len(units)))
        for block in self.blocks:
            position, line = block.lines(units)
            dense[np.searchsorted(rows, block.row[line]), position] += block.use[line, options[position]]
        return dense

    def take(self, units: np.ndarray) -> "Knapsack":
        """Some units alone, under the same caps and without set-ups."""
        return Knapsack(
            self.gain.take(units, axis=0), tuple(block.take(units) for block in self.blocks), self.caps
        )

    def around(self, choice: np.ndarray, units: np.ndarray) -> "Knapsack":
        """What is left to some units when the others keep their choice."""
        part = self.take(units)
        return replace(part, caps=self.caps - self.used(choice) + part.used(choice[units]))

    def only(self, allowed: np.ndarray) -> "Knapsack":
        """Without the other options. They take on an allowed one's use, so as not to distort scales."""
        first = allowed.argmax(axis=1)
        blocks = [
            replace(block, use=np.where(block.per_line(allowed), block.use, block.chosen(first)[:, None]))
            for block in self.blocks
        ]
        return replace(self, gain=np.where(allowed, self.gain, -np.inf), blocks=tuple(blocks))

    def holding(self, held: np.ndarray, prices: np.ndarray, weight: float = 1.0) -> "Knapsack":
        """Only the `held` rows remain limits, and the aim is `weight` x gain less the priced use."""
        number = np.maximum(held.cumsum() - 1, 0)

        def kept(blocks: tuple[UseTable, ...]) -> tuple[UseTable, ...]:
            return tuple(
                UseTable(block.use * held[block.row, None], number[block.row], block.start)
                for block in blocks
                if held[block.row].any()
            )

        setups = self.setups and replace(
            self.setups, penalty=self.setups.priced(prices, weight), blocks=kept(self.setups.blocks)
        )
        if setups and not (setups.blocks or setups.penalty.any()):
            setups = None
        return Knapsack(self.priced(prices, weight), kept(self.blocks), self.caps[held], setups)

    @cached_property
    def least(self) -> np.ndarray:
        """The least that each row can use."""
        return self.total([block.least for block in self.blocks])

    @cached_property
    def room(self) -> np.ndarray:
        """What each cap leaves above the least use; negative if it is out of reach."""
        sizes = np.abs(self.caps) + self.total([np.abs(block.least) for block in self.blocks])
        return self.caps - self.least + ROUNDING * sizes

    @cached_property
    def spread(self) -> np.ndarray:
        """How far each row's mean use, over all plans, lies above its least."""
        return self.total([block.spread for block in self.blocks])

    @cached_property
    def scale(self) -> np.ndarray:
        """The size of each row, by which to divide it for HiGHS: its room, unless that is extreme."""
        setup = self.setups.use(np.ones(self.setups.cost.shape, bool), self.rows) if self.setups else 0.0
        spread = self.spread + setup
        scale = np.clip(self.caps - self.least, 1e-4 * spread, spread)
        scale = np.maximum(scale, 1e-6 * np.abs(self.least))
        return np.where(scale > 0, scale, np.where(self.caps != 0, np.abs(self.caps), 1.0))

    @cached_property
    def gain_scale(self) -> float:
        """The size of the total gain, untouched by options that are ruinous."""
        sample = self.gain[:: max(1, self.units // 500)]
        sizes = np.abs(sample[(sample != 0) & (sample > -np.inf)])
        if len(sizes):
            return float(max(np.abs(sample.max(axis=1)).mean(), np.quantile(sizes, 0.1))) * self.units
        whole = np.abs(self.gain[self.gain > -np.inf]).max()
        return float(whole or (self.setups.penalty.max() if self.setups else 0.0) or 1.0)

    @cached_property
    def cell(self) -> np.ndarray:
        """Each unit's part of the problem, from 0: its set-up group, or its group in the finest limit."""
        if self.setups:
            return self.setups.links.first_row
        finest = np.zeros(self.units, np.intp)
        for block in self.blocks:
            if not block.one_row:
                cell = np.unique(block.first_row, return_inverse=True)[1]
                finest = cell if cell.max() > finest.max() else finest
        return finest

    @cached_property
    def cells(self) -> list[np.ndarray]:
        """The units of each cell."""
        order = np.argsort(self.cell, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.cell[order])) + 1)

    @cached_property
    def shared(self) -> np.ndarray:
        """(rows,): whether the units of several cells count towards it."""
        first, last = np.full(self.rows, self.units), np.full(self.rows, -1)
        for block in self.blocks:
            cell = block.per_line(self.cell)
            np.minimum.at(first, block.row, cell)
            np.maximum.at(last, block.row, cell)
        return first < last
