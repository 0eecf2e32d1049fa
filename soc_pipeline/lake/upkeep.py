"""Taking out of the lake whatever must not pass for a current result."""

import os
from contextlib import suppress
from typing import Literal

from soc_pipeline.core.errors import InputError, some
from soc_pipeline.lake import catalog, manifest
from soc_pipeline.lake.ledger import Ledger
from soc_pipeline.lake.publishing import PublishedFolder
from soc_pipeline.lake.step import Step
from soc_pipeline.lake.store import Record, Store

EXPORT_FOLDER, EXPORT_RECORD = "export", "soc_export.json"


def clear(ledger: Ledger, committed: dict[tuple[str, str], Record]) -> list[str]:
    """Remove all that is unrecorded, damaged, a stale answer, or no longer in the study.

    `committed` are the records on disk; the ledger may also hold ingested files that wait to be committed.
    Returns what the user should be told.
    """
    store, notices = ledger.store, []
    if others := unrecorded_files(store, committed):
        aside = store.set_aside(others)
        notices.append(f"No run has a record of {some(others, 20)}. Moved to {aside}.")
    wanted = {(step.name, part) for step in ledger.steps for part in ledger.parts(step)}
    for key in ledger.records.keys() - wanted:
        store.forget(ledger.records.pop(key))
    _release_tables_that_changed_hands(ledger, committed)
    withdraw_stale_answers(ledger)
    for step in ledger.workflow.stage("regional"):
        for region, status in ledger.statuses(step).items():
            record = ledger.record(step, region)
            if status.state != "current" and (not record.recipe or ledger.damaged(record)):
                _withdraw(ledger, step, region)
    if export_state(ledger) == "stale":
        notices.append(_withdraw_export(ledger))
    return notices


def faults(ledger: Ledger) -> list[str]:
    """What a run would mend in the lake, apart from stale parts."""
    store, found = ledger.store, []
    if "study_file" not in store.manifest():
        found.append(f"{store.manifest_path.name} is missing or damaged")
    if not catalog.is_sound(store):
        found.append(f"{store.catalog_path.name} is missing, damaged or altered")
    if others := unrecorded_files(store, ledger.records):
        found.append(f"no run has a record of {some(others, 3)}")
    if export_state(ledger) == "stale":
        found.append("the export is out of date")
    return found


def unrecorded_files(store: Store, records: dict[tuple[str, str], Record]) -> list[str]:
    """Files under `tables/` that no record names, apart from what the folder held before it was a lake."""
    recorded = {name for record in records.values() for name in record.outputs}
    users_own = store.marker().get("users_tables", ())
    found = []
    for folder, _, names in os.walk(store.root / "tables"):
        inside = os.path.relpath(folder, store.root).replace(os.sep, "/")
        found += [f"{inside}/{name}" for name in names]
    return sorted(name for name in found if name not in recorded and name.split("/")[1] not in users_own)


def withdraw_stale_answers(ledger: Ledger) -> None:
    """Policies, totals and the report leave as soon as they are stale. A region stays until it is rebuilt."""
    for step in ledger.steps:
        if step.stage in ("summary", "report"):
            for part in ledger.parts(step):
                if ledger.record(step, part).outputs and ledger.statuses(step)[part].state != "current":
                    _withdraw(ledger, step, part)


def withdraw_stale_regions(ledger: Ledger) -> None:
    """After a run of some regions, the others' old rows must not lie beside the new ones."""
    for step in ledger.workflow.stage("regional"):
        for region, status in ledger.statuses(step).items():
            if status.state != "current":
                _withdraw(ledger, step, region)


def withdraw_dependents(ledger: Ledger, failed: Step, part: str) -> None:
    """Take away the regions' tables that were made from a part that has now failed."""
    for step in ledger.workflow.dependents[failed]:
        if step.stage == "regional":
            for region in [part] if failed.stage == "regional" else ledger.regions():
                _withdraw(ledger, step, region)


def export_state(ledger: Ledger) -> Literal["absent", "current", "stale"]:
    """Of the export inside the lake. Damage makes it stale."""
    if not _export_files(ledger.store):
        return "absent"
    with suppress(InputError):
        if _export_made_from(ledger) == manifest.fingerprint_of(ledger):
            return "current"
    return "stale"


def _release_tables_that_changed_hands(ledger: Ledger, committed: dict[tuple[str, str], Record]) -> None:
    """Otherwise a table's old writer would later remove the files of its new one, as its own leftovers."""
    for step in ledger.steps:
        own = {None, *(table.name for table in step.writes)}
        for part in ledger.parts(step):
            old = committed.get((step.name, part))
            if old and any(output.get("table") not in own for output in old.outputs.values()):
                committed[step.name, part] = Record(step.name, part)
                ledger.store.withdraw(old, committed[step.name, part])
                if ledger.record(step, part) is old:
                    ledger.enter(step, committed[step.name, part])


def _export_files(store: Store) -> list[str]:
    return [f"{EXPORT_FOLDER}/{file.name}" for file in sorted(store.root.glob(f"{EXPORT_FOLDER}/soc[._]*"))]


def _export_made_from(ledger: Ledger) -> str | None:
    """None unless its record and files are as they were written."""
    export = PublishedFolder(ledger.store.root / EXPORT_FOLDER, EXPORT_RECORD)
    with suppress(InputError):
        made_from, files = export.read_record()
        if files and all(ledger.files.of(export.folder / name) in known for name, known in files.items()):
            return made_from
    return None


def _withdraw_export(ledger: Ledger) -> str:
    store = ledger.store
    if _export_made_from(ledger) is None:  # it may hold the user's edits
        folder = store.set_aside(_export_files(store))
    else:
        names = [*PublishedFolder(store.root / EXPORT_FOLDER, EXPORT_RECORD).read_record()[1], EXPORT_RECORD]
        folder = store.set_aside((f"{EXPORT_FOLDER}/{name}" for name in names), store.state / "outdated")
    return f"The export was out of date, and was moved to {folder}. `soc-pipeline export` writes a new one."


def _withdraw(ledger: Ledger, step: Step, part: str) -> None:
    if (old := ledger.record(step, part)).outputs:
        ledger.store.withdraw(old, Record(step.name, part))
        ledger.enter(step, Record(step.name, part))
