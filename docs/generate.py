"""Writes the study-file reference and the data dictionary from their declarations: `make docs`."""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from types import NoneType
from typing import Annotated, Literal, get_args, get_origin

import pyarrow as pa
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from soc_pipeline.app.pipeline import TABLES
from soc_pipeline.app.steps import (
    crops,
    epic,
    evidence,
    geo,
    metamodel,
    observations,
    outlook,
    policy,
    simulation,
    trials,
    weather,
)
from soc_pipeline.app.study import Study, sections
from soc_pipeline.core.schema import Table
from soc_pipeline.core.settings import Section
from soc_pipeline.sources.geo.settings import SoilLayer, SoilMap
from soc_pipeline.sources.readers.settings import Mapped, TableSource

_NOTICE = "<!-- Written by `make docs`. Edit the declarations, not this page. -->"
_WORDS = {str: "text", int: "integer", float: "number", bool: "true or false"}
_ARROW = {pa.string(): "text", pa.int64(): "integer", pa.float64(): "number", pa.bool_(): "true or false"}
# Kinds of entry that several sections hold, and which are therefore named after none of them.
_SHARED: dict[type[Section], str] = {
    TableSource: "A table file",
    Mapped: "An entry of `columns`",
    SoilLayer: "A layer of a soil map",
    SoilMap: "A soil map",
}
_TOPICS = {
    "Policies and their options": (policy,),
    "Land, weather and measurements": (geo, weather, observations),
    "Runs": (epic, crops, simulation),
    "Field evidence": (evidence,),
    "Meta-models and the outlook": (metamodel, outlook),
    "Field trials": (trials,),
}
_OTHER = "Other tables"


def study_file() -> str:
    lines = [
        _NOTICE,
        "# Study file\n",
        "A study is one TOML file, and this page lists all its settings. Paths are relative to the file, and",
        "may be globs. An unknown key is an error. Any section may be left out, and the pipeline then builds",
        "what the rest allows. `soc-pipeline init` writes a commented study, and the [glossary](glossary.md)",
        "defines the terms.",
    ]
    titles = {Study: "Top level"} | _SHARED
    described: dict[tuple[str, str | None], str] = {}
    # The shared kinds are described first, so that other sections refer to them, but they are printed last.
    shared = [line for section in _SHARED for line in _section(section, "", titles, described)]
    return "\n".join([*lines, *_section(Study, "", titles, described), *shared]) + "\n"


def _section(section: type[Section], prefix: str, titles: dict, described: dict) -> Iterator[str]:
    """The lines for a section and for those inside it.

    `titles` gathers each section's heading, and `described` the heading under which each key is explained.
    """
    inner, rows, elsewhere = [], [], {}
    for name, field in section.model_fields.items():
        for held in sections(field.annotation):
            if held not in titles:
                origin = get_origin(field.annotation)
                path = f"{prefix}{name}.NAME" if origin is dict else f"{prefix}{name}"
                titles[held] = f"`[[{path}]]`" if origin is tuple else f"`[{path}]`"
                inner.append((held, f"{path}."))
        first = described.setdefault((name, field.description), titles[section])
        if first != titles[section] and field.description:
            elsewhere.setdefault(first, []).append(f"`{name}`")
        elif field.description or not list(sections(field.annotation)):
            kind = _kind(field.annotation, titles)
            rows.append(_row(f"`{field.alias or name}`", kind, _default(field), field.description or ""))

    yield f"\n## {titles[section]}"
    if section.__doc__:
        yield "\n" + inspect.cleandoc(section.__doc__)
    if rows:
        yield from ("\n" + _row("Key", "Value", "Default", "Meaning"), "|---|---|---|---|", *rows)
    for title, names in elsewhere.items():
        yield f"\nIt takes these keys as under {_link(title)}: {', '.join(names)}."
    for held, path in inner:
        yield from _section(held, path, titles, described)


def data_dictionary() -> str:
    # Steps that stand in for one another write the same table, which is listed once.
    topic_of: dict[str, str] = {}
    for topic, modules in _TOPICS.items():
        for step in (step for module in modules for step in module.STEPS):
            for table in step.writes:
                topic_of.setdefault(table.name, topic)

    contents, entries = [], []
    for topic in (*_TOPICS, _OTHER):
        tables = [TABLES[name] for name in sorted(TABLES) if topic_of.get(name, _OTHER) == topic]
        contents.append(_row(topic, ", ".join(_link(f"`{table.name}`") for table in tables)))
        entries += [f"\n## {topic}", *(line for table in tables for line in _table(table))]
    lines = [
        _NOTICE,
        "# Data dictionary\n",
        "Each table is stored as `LAKE/tables/<name>/*.parquet`, and is a view in `LAKE/catalog.duckdb`.",
        "A table exists only if the study has its inputs. The columns in **bold** identify a row, and",
        "those in *italics* may be absent. The [glossary](glossary.md) defines the terms.\n",
        _row("Topic", "Tables"),
        "|---|---|",
    ]
    return "\n".join([*lines, *contents, *entries]) + "\n"


def _table(table: Table) -> Iterator[str]:
    layout = " It has one file for each region." if table.regional else ""
    yield from (f"\n### `{table.name}`\n", f"{table.description}{layout}\n")
    yield from (_row("Column", "Type", "Unit", "Meaning"), "|---|---|---|---|")
    for column in table.columns:
        mark = "**" if column.name in table.key else "*" if column.optional else ""
        kind = "list" if pa.types.is_list(column.type) else _ARROW.get(column.type, str(column.type))
        yield _row(f"{mark}`{column.name}`{mark}", kind, column.unit, column.description)
    if table.extra:
        yield _row("others", "", "", table.extra)


def anchor(heading: str) -> str:
    """What follows `#` in a link to the heading, by GitHub's rule."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def _link(heading: str) -> str:
    return f"[{heading}](#{anchor(heading)})"


def _kind(annotation: object, titles: dict) -> str:
    return " or ".join(dict.fromkeys(_forms(annotation, titles)))


def _forms(annotation: object, titles: dict) -> Iterator[str]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        yield from (f"`{json.dumps(value)}`" for value in arguments)
    elif origin is Annotated:
        yield from _forms(arguments[0], titles)
    elif origin in (tuple, list):
        yield f"list of {_link(titles[arguments[0]])}" if arguments[0] in titles else "list"
    elif origin is dict:
        yield "table"
    elif arguments:
        yield from (form for argument in arguments for form in _forms(argument, titles))
    elif annotation is not NoneType:
        yield _link(titles[annotation]) if annotation in titles else _WORDS.get(annotation, "value")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True, validated_data={})
    return (
        ""
        if value in (None, (), {}) or isinstance(value, Section)
        else f"`{json.dumps(to_jsonable_python(value))}`"
    )


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"


PAGES = {"study-file.md": study_file, "data-dictionary.md": data_dictionary}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (Path(__file__).parent / "reference" / name).write_text(page(), encoding="utf-8")
