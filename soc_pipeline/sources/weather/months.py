"""From days to months in one pass, in memory that grows with the months and not with the days.

Each record adds three integers to its cell-month, for each variable: a tally of which days were seen and
how often, the value in billionths, and a checksum. Integer sums are exact, so neither the order of the rows
nor their split into files changes a bit of the result.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from soc_pipeline.core.errors import InputError
from soc_pipeline.sources.weather.records import DAYS_IN_MONTH, N_MONTHS, Records, WeatherFile, describe_time
from soc_pipeline.sources.weather.variables import SUMMED

MAX_CELL_MONTHS = 30_000_000
_BILLIONTHS = 1e9
# A tally is one integer. Its lowest bits say which days were seen, and its bits from this one up how many.
_COUNT_SHIFT = 40
_DAY_BITS = (1 << _COUNT_SHIFT) - 1
_DAY_TALLY = (1 << _COUNT_SHIFT) + (1 << np.arange(32) >> 1)  # what a record adds, by its day of the month
_ALL_BUT_LEAP_DAY = _DAY_TALLY[1:29].sum()
# The checksum weighs each day's value differently, so that two days which swap their values change it.
_DAY_WEIGHT = np.random.default_rng(0).integers(2**62, size=32) | 1
_SAME_VALUE = 1e-4  # allows for single precision
_MONTHS_PER_PASS = 100_000


@dataclass(frozen=True)
class MonthlySums:
    key: np.ndarray  # cell-months, ascending
    sums: dict[str, np.ndarray]  # by variable, as (3, cell-months): the tally, the total and the checksum

    def days_seen(self, name: str) -> np.ndarray:
        return self.sums[name][0] >> _COUNT_SHIFT

    def total(self, name: str) -> float:
        """Over all the days that have a value."""
        return self.sums[name][1].sum(dtype=float) / _BILLIONTHS

    def complete(self, name: str) -> np.ndarray:
        """Each month's sum or mean; NaN unless it has all its days.

        Where no 29 February was seen at all, the calendar has none, and February is complete without it.
        """
        days, seen = DAYS_IN_MONTH[self.key % N_MONTHS], self.days_seen(name)
        if not (seen[days == 29] == 29).any():
            days[(days == 29) & (self.sums[name][0] == _ALL_BUT_LEAP_DAY)] = 28
        values = self.sums[name][1] / (_BILLIONTHS if name in SUMMED else _BILLIONTHS * days)
        values[seen != days] = np.nan
        return values

    def has_repeated_day(self) -> np.ndarray:
        """For each month. Adding a day's bit twice carries, which leaves fewer bits set than days counted."""
        tallies = [sums[0] for sums in self.sums.values()]
        return np.any(
            [np.bitwise_count(each & _DAY_BITS) != each >> _COUNT_SHIFT for each in tallies], axis=0
        )


Tallies = dict[WeatherFile, dict[str, MonthlySums]]  # each file's months, by climate


def _tally(records: Records) -> MonthlySums:
    order = slice(None) if (np.diff(records.key) >= 0).all() else np.argsort(records.key)
    key, day = records.key[order], records.day[order]
    starts = np.flatnonzero(np.r_[True, key[1:] != key[:-1]])
    tally, weight, span = _DAY_TALLY[day], _DAY_WEIGHT[day], None
    if not day.all():  # a monthly record stands for all its days
        span = np.where(day == 0, DAYS_IN_MONTH[key % N_MONTHS], 1)
        tally = np.where(day == 0, (span << _COUNT_SHIFT) + (1 << span) - 1, tally)
    sums = {}
    for name, values in records.values.items():
        scaled, seen = np.rint(values[order] * _BILLIONTHS), tally
        if (absent := np.isnan(scaled)).any():
            scaled, seen = np.where(absent, 0, scaled), np.where(absent, 0, tally)
        total = scaled.astype(np.int64)
        if span is not None and name not in SUMMED:
            total *= span
        sums[name] = np.array([np.add.reduceat(terms, starts) for terms in (seen, total, total * weight)])
    return MonthlySums(key[starts], sums)


def _add(parts: list[MonthlySums]) -> MonthlySums:
    """The sum of the parts, which are emptied on the way to save memory."""
    if len(parts) == 1:
        return parts[0]
    key = np.sort(np.concatenate([part.key for part in parts]), kind="stable")
    key = key[np.r_[True, key[1:] != key[:-1]]]
    if len(key) > MAX_CELL_MONTHS:
        raise InputError(
            f"[weather] path: the files pass the limit of {MAX_CELL_MONTHS:,} cell-months. Keep only the "
            "cells and years that the study needs."
        )
    places = [np.searchsorted(key, part.key) for part in parts]
    sums = {}
    for name in dict.fromkeys(name for part in parts for name in part.sums):
        sums[name] = np.zeros((3, len(key)), np.int64)
        for part, at in zip(parts, places, strict=True):
            if name in part.sums:
                for total, terms in zip(sums[name], part.sums.pop(name), strict=True):
                    total[at] += terms
    return MonthlySums(key, sums)


def tally(pieces: Iterable[Records]) -> dict[str, MonthlySums]:
    """One file's months, by climate."""
    by_climate: dict[str, list[MonthlySums]] = {}
    for records in pieces:
        parts = by_climate.setdefault(records.climate, [])
        parts.append(_tally(records))
        # Rows in no order shrink only when their pieces are added up.
        if sum(len(part.key) for part in parts[1:]) > max(1_000_000, len(parts[0].key)):
            parts[:] = [_add(parts)]
    return {climate: _add(parts) for climate, parts in by_climate.items()}


def merge(files: Sequence[WeatherFile], parts: list[MonthlySums], climate: str) -> tuple[MonthlySums, int]:
    """The files' months of one climate, with each day counted once; and how many months repeated days."""
    copied = _drop_copies(parts)
    months = _add(parts)
    repeated = months.key[months.has_repeated_day()]
    # Only where files overlap within a month, or differ, must the days themselves be read again.
    for start in range(0, len(repeated), _MONTHS_PER_PASS):
        keys = repeated[start : start + _MONTHS_PER_PASS]
        involved = [file for file, part in zip(files, parts, strict=True) if np.isin(keys, part.key).any()]
        exact = _tally(_distinct_days(involved, keys, climate))
        for name, sums in exact.sums.items():
            months.sums[name][:, np.searchsorted(months.key, exact.key)] = sums
    return months, len(np.union1d(copied, repeated))


def _drop_copies(parts: Sequence[MonthlySums]) -> np.ndarray:
    """Zero each month that an earlier file has too, day for day, as the cells on a border do."""
    keys = np.sort(np.concatenate([part.key for part in parts]))
    shared = keys[1:][keys[1:] == keys[:-1]]
    if not len(shared):
        return shared
    places = [np.flatnonzero(np.isin(part.key, shared)) for part in parts]
    copied = []
    for name in {name for part in parts for name in part.sums}:
        holders = [(part, at) for part, at in zip(parts, places, strict=True) if name in part.sums]
        rows = np.hstack([np.vstack([part.key[at], part.sums[name][:, at]]) for part, at in holders])
        is_copy = pd.DataFrame(rows.T).duplicated().to_numpy() & (rows[1] != 0)
        copied.append(np.unique(rows[0, is_copy]))
        ends = np.cumsum([len(at) for _, at in holders])
        for (part, at), chosen in zip(holders, np.split(is_copy, ends[:-1]), strict=True):
            part.sums[name][:, at[chosen]] = 0
    return np.concatenate(copied)


def _distinct_days(files: Sequence[WeatherFile], keys: np.ndarray, climate: str) -> Records:
    """One record for each day of the given cell-months. Days that disagree are refused."""
    pieces = []
    for number, file in enumerate(files):
        for records in file.records(by_day=set(keys % N_MONTHS)):
            keep = np.isin(records.key, keys) & (records.climate == climate)
            columns = {"key": records.key, "day": records.day, **records.values}
            pieces.append(
                pd.DataFrame({n: values[keep] for n, values in columns.items()}).assign(file=number)
            )
    rows = pd.concat(pieces, ignore_index=True)
    names = [name for name in rows if name not in ("key", "day", "file")]
    by_day = rows.groupby(["key", "day"])
    for name in names:
        given = rows.loc[rows[name].notna(), ["key", "day", "file", name]]
        differs = (by_day[name].transform("first") - rows[name]).abs() > _SAME_VALUE
        if differs.any():
            key, day = rows.key[differs.idxmax()], rows.day[differs.idxmax()]
            pair = (given[(given.key == key) & (given.day == day)].index[0], differs.idxmax())
            raise InputError(_conflict(files, rows, pair, name))
        if (both := given.key.isin(given.key[given.day == 0]) & (given.day > 0)).any():
            monthly = given[(given.key == given.key[both.idxmax()]) & (given.day == 0)].index[0]
            raise InputError(_conflict(files, rows, (monthly, both.idxmax()), name))
    days = by_day[names].first().reset_index()
    return Records(days.key.to_numpy(), days.day.to_numpy(), {name: days[name].to_numpy() for name in names})


def _conflict(files: Sequence[WeatherFile], rows: pd.DataFrame, pair: tuple[int, int], name: str) -> str:
    sides, (cell, month) = [], divmod(rows.key[pair[0]], N_MONTHS)
    for at in pair:
        file, day = files[rows.file[at]], rows.day[at]
        when = f"month {month % 12 + 1}" if file.normals else describe_time(month, day)
        sides.append(f"{file.path}: column '{file.headers[name]}' gives {rows[name][at]:g} for {when}")
    finer = "`year`" if file.normals else "`day` or `climate`" if not day else "`month` or `climate`"
    hours = " Hours must be reduced to days first." if day else ""
    return (
        f"{sides[0]} in {file.describe(cell)}, but {sides[1]}. Keep one of them; or, if the rows differ "
        f"in it, name their {finer} in [weather] columns.{hours}"
    )
