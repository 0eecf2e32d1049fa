"""The report's table in the lake."""

import pyarrow as pa

from soc_pipeline.core.schema import TEXT, Column, Table

REPORT_PARTS = Table(
    "report_parts",
    "The parts of the report that no policy changes, kept so that a what-if need not draw them again.",
    key=("part",),
    columns=(
        Column("part", TEXT, "Name of the part."),
        Column(
            "text", TEXT, "Its HTML. The part `overview` holds the map and facts that all share, as JSON."
        ),
        Column("stills", pa.map_(TEXT, pa.binary()), "Its key figures as PNG files, by title."),
    ),
)
