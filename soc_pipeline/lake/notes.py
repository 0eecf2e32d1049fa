"""The table in which every step's notes and failures reach the user."""

from collections.abc import Iterable

import pyarrow as pa

from soc_pipeline.core.schema import INT, TEXT, Column, Table
from soc_pipeline.lake.step import Job, Step
from soc_pipeline.lake.store import Record

NOTES = Table(
    "notes",
    "Results in words, assumptions, warnings, failures, and everything that was left out.",
    key=("position",),
    columns=(
        Column("position", INT, "Order of appearance."),
        Column("step", TEXT, "The step that speaks."),
        Column("part", TEXT, "Its region, policy or trial; empty for the whole study."),
        Column("kind", TEXT, "`result`, `left_out`, `assumption`, `warning` or `failed`."),
        Column("message", TEXT, "What it says."),
        Column("simu_ids", pa.list_(INT), "All the SimUs concerned, by their `unit_id` where they have one."),
        Column("topic", TEXT, "What the note is about, where programs need to find it; else empty."),
    ),
)


def gather(records: Iterable[Record]) -> pa.Table:
    return pa.Table.from_pylist(rows(records), NOTES.arrow)


def rows(records: Iterable[Record]) -> list[dict]:
    """Each record's notes, followed by its failed checks and its error."""
    found: list[dict] = []
    for record in records:
        failed_checks = [{"kind": "warning", "message": reason} for reason in record.checks.values()]
        failure = [{"kind": "failed", "message": record.error}] if record.error else []
        for note in (*record.notes, *failed_checks, *failure):
            speaker = {"position": len(found), "step": record.step, "part": record.part}
            found.append(speaker | {"simu_ids": [], "topic": ""} | note)
    return found


def merged(notes: pa.Table) -> dict[tuple[str, str], list[str]]:
    """The parts that make each (kind, message), so that 240 regions need not say it 240 times."""
    return merged_rows(notes.select(["kind", "message", "part"]).to_pylist())


def merged_rows(notes: Iterable[dict]) -> dict[tuple[str, str], list[str]]:
    parts: dict[tuple[str, str], list[str]] = {}
    for note in notes:
        found = parts.setdefault((note["kind"], note["message"]), [])
        if note["part"] and note["part"] not in found:
            found.append(note["part"])
    return parts


def _write(job: Job, settings: None) -> None:
    job.write(NOTES, job.arrow(NOTES))


STEPS = (Step("notes", "report", _write, writes=(NOTES,)),)
