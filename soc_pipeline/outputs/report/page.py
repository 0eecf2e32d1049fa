"""Put the sections together as one file."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import distribution
from pathlib import Path

import pyarrow as pa
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pydantic import TypeAdapter

from soc_pipeline.lake import parquet
from soc_pipeline.outputs.report import (
    answer,
    baseline,
    cards,
    evidence,
    inputs,
    models,
    policies,
    region,
    trials,
)
from soc_pipeline.outputs.report.atlas import Atlas
from soc_pipeline.outputs.report.blocks import Block, Figure, Group, Listing, figures_in
from soc_pipeline.outputs.report.maps import Map
from soc_pipeline.outputs.report.overview import Overview
from soc_pipeline.outputs.report.results import Results
from soc_pipeline.outputs.report.settings import ReportSettings
from soc_pipeline.outputs.report.stills import still_png
from soc_pipeline.outputs.report.tables import REPORT_PARTS

Maker = Callable[[Results], Iterable[Block]]

# Each section's anchor and title, and the functions that make its parts.
_SECTIONS: tuple[tuple[str, str, tuple[Maker, ...]], ...] = (
    ("answer", "The answer", (answer.blocks,)),
    ("policies", "Policies", (cards.blocks,)),
    ("policy", "One policy", (policies.blocks,)),
    ("evidence", "Field evidence", (evidence.blocks,)),
    ("trials", "Field trials", (trials.blocks,)),
    ("baseline", "The baseline", (baseline.introduction, baseline.blocks)),
    ("models", "The models", (models.blocks,)),
    ("region", "One region", (region.introduction, region.blocks)),
    ("inputs", "Inputs", (inputs.land, inputs.assumptions)),
)
# These parts are most of the page, and depend on no policy, price or note. A what-if reuses them.
_LASTING = (baseline.blocks, models.blocks, region.blocks, inputs.land)
_NOTES = {"warning": "Warnings", "left_out": "Left out", "assumption": "Assumptions"}

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["kind"] = lambda block: type(block).__name__
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False, "default": vars}
_PAGE, _BLOCKS = map(_templates.get_template, ("page.html", "blocks.html"))
_OVERVIEW = TypeAdapter(Overview)


@dataclass(frozen=True)
class Rendered:
    """The page, or a part of it."""

    html: str
    stills: dict[str, bytes]  # its key figures as PNG files, by title


def lasting_parts(results: Results) -> pa.Table:
    """The rows of `report_parts`."""
    rows = [{"part": "overview", "text": _OVERVIEW.dump_json(results.overview), "stills": {}}]
    for maker in _LASTING:
        part = _part(maker, results)
        rows.append({"part": _name(maker), "text": part.html, "stills": part.stills})
    return pa.Table.from_pylist(rows, REPORT_PARTS.arrow)


def make_report(study: ReportSettings, files: Mapping[str, Sequence[Path]], notes: pa.Table) -> Rendered:
    """From the Parquet files of each table. What `report_parts` does not hold is made here."""
    stored = parquet.read(files[REPORT_PARTS.name]).to_pylist() if REPORT_PARTS.name in files else []
    ready = {row["part"]: Rendered(row["text"], dict(row["stills"])) for row in stored}
    overview = _OVERVIEW.validate_json(ready["overview"].html) if ready else None
    results = Results(study, files, notes, overview)
    sections = []
    stills: dict[str, bytes] = {}
    for anchor, title, makers in _SECTIONS:
        parts = [ready.get(_name(maker)) or _part(maker, results) for maker in makers]
        if html := "".join(part.html for part in parts):
            sections.append({"anchor": anchor, "title": title, "html": Markup(html)})
            stills |= {name: png for part in parts for name, png in part.stills.items()}
    has_figures = any("<figure" in section["html"] for section in sections)
    page = _PAGE.render(
        study=study,
        scope=inputs.scope(results),
        failures=results.notes("failed"),
        sections=sections,
        notes={title: found for kind, title in _NOTES.items() if (found := results.notes(kind))},
        atlas=results.overview.atlas,
        remark=_remark(results),
        plotly=_plotly() if has_figures else "",
    )
    return Rendered(page, stills)


def _name(maker: Maker) -> str:
    return f"{maker.__module__.rpartition('.')[2]}.{maker.__name__}"


def _remark(results: Results) -> str:
    """What follows the title of a figure that leaves the page."""
    return " (synthetic data)" if results.study.synthetic else ""


def _part(maker: Maker, results: Results) -> Rendered:
    atlas = results.overview.atlas
    blocks = _with_content(maker(results), atlas)
    first_of_title = {figure.still: figure for figure in reversed(list(figures_in(blocks))) if figure.still}
    stills = {title: still_png(figure, atlas, _remark(results)) for title, figure in first_of_title.items()}
    return Rendered(_BLOCKS.render(blocks=blocks, atlas=atlas).strip(), stills)


def _with_content(blocks: Iterable[Block], atlas: Atlas | None) -> list[Block]:
    """The blocks, less maps that cannot be drawn, tables without rows, and groups that these leave empty."""
    kept: list[Block] = []
    for block in blocks:
        match block:
            case Group():
                inside = _with_content(block.blocks, atlas)
                kept += [replace(block, blocks=inside)] if inside else []
            case Figure(plot=Map() as plot) if not plot.shows_any(getattr(atlas, plot.of, {})):
                pass
            case Listing() if block.frame.empty:
                pass
            case _:
                kept.append(block)
    return kept


def _plotly() -> Markup:
    """The plotly.js that plotly's Python package ships."""
    path = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    return Markup(Path(str(path)).read_text(encoding="utf-8"))
