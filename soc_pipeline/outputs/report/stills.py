"""Key figures as PNG files, for the Dagster UI, which runs no scripts."""

import math
import warnings
from io import BytesIO

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure as Canvas
from matplotlib.patches import Patch, Rectangle
from matplotlib.path import Path as Outline
from matplotlib.transforms import Affine2D, Transform

from soc_pipeline.outputs.report.atlas import Atlas
from soc_pipeline.outputs.report.blocks import Figure
from soc_pipeline.outputs.report.charts import Chart
from soc_pipeline.outputs.report.maps import Map, MapPanel

NO_VALUE, BORDER = "#e2e2df", "#777777"


def still_png(figure: Figure, atlas: Atlas | None, remark: str) -> bytes:
    png = BytesIO()
    with (
        # A `$` in a user's label would otherwise start a formula.
        rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}),
        warnings.catch_warnings(action="ignore", category=UserWarning),  # a glyph that the font lacks
    ):
        canvas = Canvas((7.5, 5), dpi=100)
        canvas.suptitle(figure.title + remark)
        if isinstance(figure.plot, Chart):
            _chart(canvas.add_axes((0.13, 0.11, 0.83, 0.8)), figure.plot)
        elif atlas:
            _map(canvas, figure.plot, atlas)
        FigureCanvasAgg(canvas).print_png(png, pil_kwargs={"compress_level": 3})
    return png.getvalue()


def _chart(axes: Axes, chart: Chart) -> None:
    """Lines, steps and bands."""
    below = np.empty(0)
    for trace in chart.traces:
        x, y, stroke = np.array(trace["x"], float), np.array(trace["y"], float), trace["line"]
        style = "steps-pre" if stroke.get("shape") == "vh" else "default"
        axes.plot(x, y, color=stroke["color"], lw=stroke["width"], drawstyle=style)
        if trace.get("fill") == "tonexty":
            axes.fill_between(x, below, y, color=trace["fillcolor"], lw=0)
        below = y
    named = [
        (line, each["name"])
        for line, each in zip(axes.lines, chart.traces, strict=True)
        if each["showlegend"]
    ]
    if named:
        axes.legend(*zip(*named, strict=True), frameon=False)
    axes.axhline(0, color=BORDER, lw=0.8)
    axes.set(xlabel=chart.x_title, ylabel=chart.y_title, ylim=chart.layout.get("yaxis", {}).get("range"))


def _map(canvas: Canvas, plot: Map, atlas: Atlas) -> None:
    axes = canvas.add_axes((0.02, 0.02, 0.8, 0.9), aspect="equal")
    axes.set_axis_off()
    columns = math.ceil(math.sqrt(len(plot.panels)))
    outlines = [
        Outline.make_compound_path(*(Outline(np.reshape(ring, (-1, 2))) for ring in place.rings))
        for place in atlas.regions.values()
    ]
    for index, panel in enumerate(plot.panels):
        row, column = divmod(index, columns)
        corner = np.array([1.03 * column * atlas.width, -1.15 * row * atlas.height])
        moved = Affine2D().translate(*corner) + axes.transData
        _panel(axes, plot, panel, atlas, outlines, moved)
        axes.update_datalim([corner, corner + np.array([atlas.width, atlas.height])])
    axes.autoscale_view()
    steps = max(len(plot.breaks) - 1, 0)
    if steps:
        scale = ScalarMappable(Normalize(0, steps), ListedColormap(plot.colours[:steps]))
        bar = canvas.colorbar(scale, canvas.add_axes((0.85, 0.2, 0.02, 0.55)), label=plot.unit)
        bar.set_ticks(range(steps + 1), labels=plot.breaks)
    if plot.labels:
        keys = [Patch(facecolor=colour, edgecolor=BORDER) for colour in plot.colours[steps:]]
        canvas.legend(keys, plot.labels, loc="lower right", frameon=False)


def _panel(
    axes: Axes, plot: Map, panel: MapPanel, atlas: Atlas, outlines: list[Outline], moved: Transform
) -> None:
    colours = {key: plot.colours[position] for key, (position, _) in panel.classes.items()}
    fills = colours if plot.of == "regions" else {}
    faces = [fills.get(code, NO_VALUE) for code in atlas.regions]
    regions = PathCollection(outlines, facecolors=faces, edgecolors=BORDER, linewidths=0.2, transform=moved)
    axes.add_collection(regions, autolim=False)
    dots = {key: place for key, place in getattr(atlas, plot.of).items() if place.dot and key in colours}
    x, y = np.reshape([(place.x, place.y) for place in dots.values()], (-1, 2)).T
    axes.scatter(x, y, 14, [colours[key] for key in dots], edgecolors=BORDER, linewidths=0.3, transform=moved)
    for inset in atlas.insets:
        frame = Rectangle((inset.x, inset.y), inset.size, inset.size, fill=False, ec=BORDER, lw=0.3)
        axes.add_artist(frame).set_transform(moved)
    axes.text(0, atlas.height, panel.title, transform=moved)
