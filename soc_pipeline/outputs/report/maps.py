"""Values by place, sorted into classes of colour."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from soc_pipeline.outputs.report.charts import PALETTE, shades
from soc_pipeline.outputs.report.wording import exact, number

UNCHANGED, OTHER = "#ffffff", "#999999"
TAIL = 0.02  # of many values, this share at each end may lie beyond the scale
PANELS_IN_HALF_A_PAGE = 2
NEGLIGIBLE = 5e-7  # a change that is printed as 0


@dataclass(frozen=True)
class MapPanel:
    title: str
    classes: dict[str, tuple[int, str]]  # by place: its colour's position, and its value in words
    choice: str = ""  # of the map's picker, if it has one


@dataclass(frozen=True)
class Map:
    """The colours are those of a scale, between its `breaks`, and then one for each of the `labels`."""

    panels: list[MapPanel]
    colours: list[str]
    breaks: list[str]
    labels: list[str]
    unit: str = ""
    of: Literal["regions", "simus"] = "regions"
    pickers: tuple[str, ...] = ()  # if it has one, only the panel of the reader's choice shows
    height_px: int = 440  # the most that a panel may have

    @property
    def is_wide(self) -> bool:
        return len(self.panels) > PANELS_IN_HALF_A_PAGE and not self.pickers

    def shows_any(self, places: Collection[str]) -> bool:
        """Whether any of these places, which have positions, also has a value."""
        return any(key in places for panel in self.panels for key in panel.classes)

    def lacks(self, regions: Collection[str]) -> bool:
        """Whether any region is drawn grey for want of a value."""
        return self.of == "regions" and any(set(regions) - set(panel.classes) for panel in self.panels)


def level_map(panels: Mapping[str, pd.Series], unit: str) -> Map:
    """Amounts, such as stocks, on one scale from light to dark."""
    values = _known(panels.values())
    low, high = _range(values)
    if np.isclose(low, high, rtol=1e-2):  # a scale needs some width
        high = low + (abs(low) / 10 or 1)
    breaks = list(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high))
    return _classed(panels, unit, breaks, shades("YlGnBu", len(breaks) - 1, 0.1, 0.9), values, zero="")


def change_map(
    panels: Mapping[str, pd.Series],
    unit: str,
    *,
    like: Collection[pd.Series] = (),
    reach: float = 0,
    zero: str = "No change",
) -> Map:
    """Gains in green and losses in brown, on one scale. Zero is white, and is called `zero` in the key.

    Maps that share a scale give the values of them all as `like`. The scale spans at least `reach`.
    """
    values = _known(like or panels.values())
    changes = values[abs(values) > NEGLIGIBLE]
    low, high = _range(changes if len(changes) else np.ones(1))
    has_losses = values.min() < -NEGLIGIBLE
    steps = MaxNLocator(4 if has_losses else 8, steps=[1, 2, 2.5, 5, 10])
    half = [float(tick) for tick in steps.tick_values(0, max(-low, high, reach))]
    breaks, scale = half, shades("BrBG", len(half) - 1, 0.6, 0.95)
    if has_losses:
        breaks = [-value for value in half[:0:-1]] + half
        scale = shades("BrBG", len(half) - 1, 0.05, 0.4) + scale
    return _classed(panels, unit, breaks, scale, values, zero)


def _known(series: Collection[pd.Series]) -> np.ndarray:
    values = np.concatenate([each.dropna().to_numpy(float) for each in series])
    return values if len(values) else np.zeros(1)


def _range(values: np.ndarray) -> tuple[float, float]:
    return np.quantile(values, TAIL, method="lower"), np.quantile(values, 1 - TAIL, method="higher")


def _classed(
    panels: Mapping[str, pd.Series],
    unit: str,
    breaks: Sequence[float],
    scale: list[str],
    values: np.ndarray,
    zero: str,
) -> Map:
    ticks = [exact(round(value, 9)) for value in breaks]
    if values.min() < breaks[0] - NEGLIGIBLE:
        ticks[0] = f"≤{ticks[0]}"
    if values.max() > breaks[-1] + NEGLIGIBLE:
        ticks[-1] = f"≥{ticks[-1]}"

    def classes(series: pd.Series) -> dict[str, tuple[int, str]]:
        found, positions = {}, np.digitize(series, breaks[1:-1]).tolist()
        for place, value, position in zip(series.index.tolist(), series.tolist(), positions, strict=True):
            is_zero = zero and abs(value) <= NEGLIGIBLE
            found[str(place)] = (len(scale), zero) if is_zero else (position, f"{number(value)} {unit}")
        return found

    labels = [zero] if zero and (abs(values) <= NEGLIGIBLE).any() else []
    drawn = [MapPanel(title, classes(each.dropna())) for title, each in panels.items()]
    return Map(drawn, scale + [UNCHANGED] * len(labels), ticks, labels, unit)


def practice_map(chosen: pd.Series, order: list[str], of: Literal["regions", "simus"]) -> Map:
    """`chosen` is missing where nothing changes. The first scenarios of `order` get a colour each."""
    counts = chosen.value_counts()
    if len(order) > len(PALETTE):
        order = counts.index.tolist()
    keys = [(name, colour) for name, colour in zip(order, PALETTE, strict=False) if name in counts]
    positions = {name: position for position, (name, _) in enumerate(keys)}
    if len(counts) > len(keys):
        keys.append(("Other", OTHER))
    if chosen.isna().any():
        keys.append(("No change", UNCHANGED))
    classes = {
        str(place): (len(keys) - 1, "No change")
        if pd.isna(name)
        else (positions.get(name, len(positions)), name)
        for place, name in chosen.items()
    }
    return Map([MapPanel("", classes)], [colour for _, colour in keys], [], [name for name, _ in keys], of=of)
