"""What a section of the page is made of. All text here is plain: `templates/blocks.html` escapes it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import pandas as pd

from soc_pipeline.outputs.report import wording
from soc_pipeline.outputs.report.charts import Chart
from soc_pipeline.outputs.report.maps import Map


@dataclass(frozen=True)
class Heading:
    text: str
    anchor: str | None = None


@dataclass(frozen=True)
class Text:
    text: str
    style: Literal["", "lead", "aside", "warning"] = ""


@dataclass(frozen=True)
class Facts:
    """Short paragraphs side by side, each under its name."""

    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Picker:
    """A menu. The figures, listings and `Choice` blocks that name it follow what the reader picks."""

    name: str
    label: str
    options: Mapping[str, str]  # each choice, and what the reader sees of it


@dataclass(frozen=True)
class Slider:
    """A picker whose choices are the positions "0", "1" and so on."""

    name: str
    label: str
    stops: Sequence[str]  # what the reader sees at each position
    start: int


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    plot: Chart | Map
    wide: bool = False
    still: str = ""  # if given, the title under which it also shows in the Dagster UI

    @property
    def takes_full_width(self) -> bool:
        return self.wide or (isinstance(self.plot, Map) and self.plot.is_wide)


@dataclass(frozen=True)
class Field:
    """A column of a listing."""

    column: str
    title: str
    unit: str = ""
    show: Callable[[Any], str] = wording.number
    interval: tuple[str, str] | None = None  # the columns of its ends, which are shown under the value
    is_text: bool = False
    remark: str = ""  # the column of words that are shown under the value


def label(column: str, title: str, show: Callable[[Any], str] = str) -> Field:
    return Field(column, title, show=show, is_text=True)


class Cell(NamedTuple):
    text: str
    value: str  # the number to sort by
    below: str  # in small print
    is_text: bool


@dataclass(frozen=True, eq=False)
class Listing:
    """A table that the reader can sort. A column without any value is left out."""

    title: str
    frame: pd.DataFrame
    fields: tuple[Field, ...]
    note: str = ""
    folded: bool = False
    wide: bool = True
    picker: str = ""  # if given, only the rows show whose column of this name holds the reader's choice

    @cached_property
    def shown_fields(self) -> list[Field]:
        return [field for field in self.fields if _has_values(self.frame[field.column])]

    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*(_cells(field, self.frame) for field in self.shown_fields), strict=True))

    def rows_by_choice(self) -> dict[str, list[tuple[Cell, ...]]]:
        found = defaultdict(list)
        for choice, row in zip(self.frame[self.picker].tolist(), self.rows(), strict=True):
            found[choice].append(row)
        return found


def _has_values(column: pd.Series) -> bool:
    return any(pd.notna(value) and value != "" for value in column.tolist())


def _cells(field: Field, frame: pd.DataFrame) -> Iterator[Cell]:
    values = frame[field.column]
    for value, is_missing, below in zip(
        values.tolist(), values.isna().tolist(), _below(field, frame), strict=True
    ):
        if is_missing:
            yield Cell(wording.MISSING, "", "", field.is_text)
        else:
            yield Cell(field.show(value), "" if field.is_text else f"{value:.6g}", below, field.is_text)


def _below(field: Field, frame: pd.DataFrame) -> list[str]:
    """The small print of each row. An interval without width says nothing."""
    if field.interval:
        ends = frame[list(field.interval)].to_numpy(float).tolist()
        return [f"{field.show(low)} to {field.show(high)}" if low < high else "" for low, high in ends]
    return frame[field.remark].tolist() if field.remark else [""] * len(frame)


@dataclass(frozen=True)
class Group:
    """Blocks that belong together."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Card(Group):
    """Framed."""


@dataclass(frozen=True)
class Fold(Group):
    """Hidden under its title until the reader opens it."""

    title: str


@dataclass(frozen=True)
class Choice(Group):
    """Shown only for one choice of a picker."""

    picker: str
    choice: str


Block = Heading | Text | Facts | Picker | Slider | Figure | Listing | Group


def figures_in(blocks: Iterable[Block]) -> Iterator[Figure]:
    for block in blocks:
        if isinstance(block, Group):
            yield from figures_in(block.blocks)
        elif isinstance(block, Figure):
            yield block
