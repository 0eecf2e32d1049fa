"""Charts as plain plotly.js traces, which the browser draws."""

import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
GREY, BLACK = "#c9cdc9", "#333333"
LABEL_CHARACTERS = 28  # in a line of a label on an upright axis
PALETTE = (BLUE, ORANGE, GREEN, "#cc79a7", "#56b4e9", RED, "#f0e442", BLACK)
DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")
DIGITS, FINEST_PLACE = 5, 12

Trace = dict[str, Any]
Values = str | Iterable  # the values, or the name of a column of the chart's views


@dataclass(frozen=True)
class Chart:
    traces: Sequence[Trace]
    x_title: str
    y_title: str = ""
    layout: Mapping[str, Any] = field(default_factory=dict)
    pickers: tuple[str, ...] = ()
    views: Mapping[str, Any] = field(default_factory=dict)  # columns, nested by each picker's choice


def shades(colormap: str, count: int, first: float = 0, last: float = 1) -> list[str]:
    return [to_hex(colormaps[colormap](position)) for position in np.linspace(first, last, count)]


def colours(count: int) -> list[str]:
    """One for each of so many categories."""
    return list(PALETTE[:count]) if count <= len(PALETTE) else shades("viridis", count, last=0.95)


def listed(values: Iterable) -> list:
    """JSON values of at most DIGITS significant digits, with null for a missing number."""
    array = np.asarray(values)
    if array.dtype.kind != "f":
        return np.where(pd.isna(array), np.array(None), array).tolist()
    known = np.isfinite(array)
    sizes = np.where(known & (array != 0), np.abs(array, dtype=float), 1)
    # Dividing by an exact power of ten gives the float that prints shortest.
    places = np.minimum(DIGITS - 1 - np.floor(np.log10(sizes)), FINEST_PLACE)
    up, down = 10 ** np.maximum(places, 0), 10 ** np.maximum(-places, 0)
    return np.where(known, np.round(array * up / down) * down / up, np.array(None)).tolist()


def views(frame: pd.DataFrame, *keys: str) -> dict:
    """The frame's other columns, nested by the keys' values. A view omits the columns that it lacks."""
    groups = frame.groupby(list(keys)).indices
    if not groups:
        return {}
    # In this order, each view is one slice of a column.
    frame = frame.iloc[np.concatenate(list(groups.values()))]
    columns = {name: listed(frame[name]) for name in frame.columns if name not in keys}
    nested: dict = {}
    end = 0
    for key, rows in groups.items():
        view = nested
        for part in key if isinstance(key, tuple) else (key,):
            view = view.setdefault(part, {})
        start, end = end, end + len(rows)
        for name, values in columns.items():
            if (own := values[start:end]).count(None) < len(own):
                view[name] = own
    return nested


def series_views(frame: pd.DataFrame, key: str, along: str, values: Sequence[str]) -> dict:
    """Views by `key` with a column for each of the `values` in each `series`, named as in `soc_t_c_ha 0`."""
    wide = frame.pivot(index=[key, along], columns="series", values=list(values)).infer_objects()
    wide.columns = [f"{name} {series}" for name, series in wide.columns]
    return views(wide.reset_index(), key)


def _trace(x: Values, y: Values, name: str, **style: Any) -> Trace:
    x, y = (values if isinstance(values, str) else listed(values) for values in (x, y))
    return {"x": x, "y": y, "name": name, "showlegend": bool(name), **style}


def line(x: Values, y: Values, name: str = "", colour: str = BLUE, **stroke: Any) -> Trace:
    return _trace(x, y, name, mode="lines", line={"color": colour, "width": 2, **stroke})


def points(x: Values, y: Values, name: str = "", colour: str = BLUE, **marker: Any) -> Trace:
    return _trace(x, y, name, mode="markers", marker={"color": colour, "size": 7, **marker})


def unlisted(trace: Trace) -> Trace:
    """Left out of the legend. Its tooltips still name it."""
    return trace | {"showlegend": False}


def diagonal(values: Values) -> Trace:
    """The line on which a prediction equals the truth."""
    return line(values, values, "", BLACK, width=1) | {"hoverinfo": "skip"}


def whiskers(centre: pd.Series, low: pd.Series, high: pd.Series, colour: str) -> dict:
    """Intervals, as a trace's `error_x` or `error_y`."""
    return {"array": listed(high - centre), "arrayminus": listed(centre - low), "color": colour, "width": 0}


def band(
    x: Values, low: Values, high: Values, name: str, colour: str = BLUE, opacity: float = 0.18
) -> list[Trace]:
    fill = {"fill": "tonexty", "fillcolor": f"{colour}{round(255 * opacity):02x}"}
    lower, upper = (line(x, end, name, colour, width=0) for end in (low, high))
    return [unlisted(lower) | {"meta": "lower end"}, upper | fill | {"meta": "upper end"}]


def bars(labels: Values, lengths: Values, name: str = "", colour: str | list[str] = BLUE) -> Trace:
    """Horizontal, so that long labels fit a phone. The chart's layout must be `BAR_LAYOUT`."""
    return _trace(lengths, short_lines(labels), name, type="bar", orientation="h", marker={"color": colour})


def short_lines(labels: Values) -> Values:
    """Labels of an upright axis, broken so that they leave room for the chart."""
    return labels if isinstance(labels, str) else [textwrap.fill(text, LABEL_CHARACTERS) for text in labels]


def rows_layout(labels: Collection[str]) -> dict:
    """`BAR_LAYOUT`, as tall as these labels need once they are broken into lines."""
    n_lines = max(2, *(len(textwrap.wrap(text, LABEL_CHARACTERS)) for text in labels))
    rows = {"autorange": False, "range": [len(labels) - 0.5, -0.5]}  # or the outer dots lie on the edges
    return {"yaxis": BAR_LAYOUT["yaxis"] | rows, "height": 80 + (10 + 16 * n_lines) * len(labels)}


BAR_LAYOUT: dict[str, Any] = {
    "yaxis": {"type": "category", "autorange": "reversed", "showgrid": False, "dtick": 1}
}
FROM_ZERO = {"yaxis": {"rangemode": "tozero"}}


def rule(x: float, text: str = "", anchor: str = "left") -> dict:
    """A layout with a dotted upright line, which the text touches with its `anchor` side."""
    place = {"x0": x, "x1": x, "y0": 0, "y1": 1, "yref": "paper"}
    words = {"text": text, "textposition": "end", "textangle": 0, "xanchor": anchor, "yanchor": "top"}
    stroke = {"color": BLACK, "width": 1, "dash": "dot"}
    return {"shapes": [{"type": "line", "line": stroke, "label": words, **place}]}
