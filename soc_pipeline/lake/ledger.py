"""What is current, stale or failed, and why: each part's record against today's study, files and code."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

import pyarrow as pa

from soc_pipeline.core.errors import InputError, some
from soc_pipeline.core.schema import REGION, Table
from soc_pipeline.lake import code, digests, notes, parquet, paths
from soc_pipeline.lake.publishing import read_json
from soc_pipeline.lake.slices import Slices, is_sliced
from soc_pipeline.lake.step import WHOLE, Stage, Step
from soc_pipeline.lake.store import Record, Store
from soc_pipeline.lake.workflow import Workflow

# The ingredients of a recipe, as `status` names them.
CODE, STUDY, FILE = "the code", "the study", "file "


@dataclass(frozen=True)
class Status:
    step: Step
    part: str
    state: Literal["current", "stale", "failed", "blocked"]  # blocked: something it reads is not current
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.step.name} {self.part}".strip() + f": {self.reason or self.state}"


@dataclass(frozen=True)
class SourceFiles:
    """The users' files that one step reads, as they were when they were hashed."""

    declared: Mapping[str, Sequence[Path]]  # by label; a path may be a folder
    digests: dict[str, dict[str, str]]  # by label, and by path from the study file
    stamps: dict[Path, list[int]]


class Ledger:
    """Reading it takes no lock and changes nothing."""

    def __init__(self, workflow: Workflow, store: Store, files: digests.FileDigests | None = None) -> None:
        self.workflow, self.store, self.steps = workflow, store, workflow.steps
        self.records = store.records()
        self.files = files or digests.FileDigests(read_json(store.state / "digests.json"))
        self._slice_digests = read_json(store.state / "slices.json")
        self._staged: dict[tuple[str, str], Path] = {}
        self._sources: dict[Step, SourceFiles] = {}
        self._settings: dict[tuple[Step, str], tuple[object, dict[str, str]]] = {}
        self._spelt_sections: dict[int, tuple] = {}
        # These hold until a record changes.
        self._statuses: dict[Step, dict[str, Status]] = {}
        self._slices: dict[str, Slices | None] = {}  # by table
        self._outputs: dict[str, dict[str, list[tuple[str, dict]]]] = {}  # by table, and then by part
        self._regions: list[str] | None = None

    def record(self, step: Step, part: str) -> Record:
        return self.records.get((step.name, part)) or Record(step.name, part)

    def enter(self, step: Step, record: Record, staged_in: Path | None = None) -> None:
        """Take a new record into account. Its files are in the lake, or still `staged_in` a folder."""
        key = (step.name, record.part)
        self.records[key] = record
        self._staged.pop(key, None)
        if staged_in:
            self._staged[key] = staged_in
        simus = self.workflow.simus.name
        if step.stage == "ingest" and any(table.regional or table.name == simus for table in step.writes):
            # The regions themselves may have changed.
            self._regions, self._slices, self._outputs, self._statuses = None, {}, {}, {}
        for table in step.writes:
            self._slices.pop(table.name, None)
            self._outputs.pop(table.name, None)
        self._forget_statuses(step)

    def regions(self) -> list[str]:
        """The regions that have something to fit: rows of a regional input, or SimUs if those suffice."""
        if self._regions is None:
            workflow = self.workflow
            tables = [table for step in workflow.stage("ingest") for table in step.writes if table.regional]
            found = {output["part"] for table in tables for _, output in self.outputs(table)}
            for step in workflow.stage("regional")[:1]:
                if not any(table.regional for table, _ in workflow.reads[step].values()):
                    found |= self._regions_with_simus()
            self._regions = sorted(found - set(workflow.excluded_regions))
        return self._regions

    def parts(self, step: Step) -> Sequence[str]:
        return self.regions() if step.stage == "regional" else step.parts(self.workflow.study)

    def statuses(self, step: Step) -> dict[str, Status]:
        if step not in self._statuses:
            waiting = self._waiting_for(step)
            self._statuses[step] = {
                part: self._status(step, part, waiting.get(WHOLE, []) + waiting.get(part or None, []))
                for part in self.parts(step)
            }
        return self._statuses[step]

    def unfinished(self, *stages: Stage) -> list[Status]:
        steps = [step for step in self.steps if step.stage in stages or not stages]
        return [each for step in steps for each in self.statuses(step).values() if each.state != "current"]

    def has_stale(self) -> bool:
        return any(status.state == "stale" for status in self.unfinished())

    def damaged(self, record: Record) -> list[str]:
        """The record's files that are missing from the lake, or not as they were written."""
        root, outputs = str(self.store.root), record.outputs.items()
        return [name for name, output in outputs if self.files.of(f"{root}/{name}") != output["digest"]]

    def outputs(self, table: Table, region: str | None = None) -> list[tuple[str, dict]]:
        """The paths of the table's files on record, with their facts."""
        writer = self.workflow.writers.get(table.name)
        if writer is None:
            return []
        if region and writer.stage == "regional":
            return self._outputs_of_part(writer, region, table)
        if table.name not in self._outputs:
            self._outputs[table.name] = {}
            for part in self.parts(writer):
                for path, output in self._outputs_of_part(writer, part, table):
                    self._outputs[table.name].setdefault(output["part"], []).append((path, output))
        by_part = self._outputs[table.name]
        return list(chain(*by_part.values())) if region is None else by_part.get(region, [])

    def current_outputs(self, table: Table) -> list[tuple[str, dict]]:
        """The files of a regional or summary step's table whose parts are current."""
        writer = self.workflow.writers.get(table.name)
        statuses = self.statuses(writer) if writer else {}
        return [each for each in self.outputs(table) if statuses[each[1]["part"]].state == "current"]

    def sources(self, step: Step) -> SourceFiles:
        if step not in self._sources:
            declared, folder = step.sources(self.workflow.study), paths.plain(self.workflow.study_file.parent)
            found: dict[str, dict[str, str]] = {}
            stamps = {}
            for label, given in declared.items():
                found[label] = {}
                for file in _files_in(given):
                    try:
                        stamps[file] = digests.stamp(file)
                        name = paths.for_users(paths.relative(file, folder))
                        found[label][name] = self.files.of(paths.real(file), users_file=True)
                    except OSError as error:
                        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
            self._sources[step] = SourceFiles(declared, found, stamps)
        return self._sources[step]

    def sources_changed(self, step: Step) -> list[Path]:
        """The step's files that were touched, added or removed since they were hashed. Hashes them anew."""
        before = self.sources(step).stamps
        del self._sources[step]
        now = self.sources(step).stamps
        if changed := [file for file in before | now if before.get(file) != now.get(file)]:
            self._forget_statuses(step)
        return changed

    def settings(self, step: Step, part: str) -> object:
        """The very object that was hashed for the part's recipe."""
        return self._hashed_settings(step, part)[0]

    def recipe(self, step: Step, part: str) -> dict[str, str]:
        """The digest of everything that bears on the part."""
        recipe = dict(self._hashed_settings(step, part)[1])
        for files in self.sources(step).digests.values():
            recipe |= {FILE + name: digest for name, digest in files.items()}
        for table, writer in self.workflow.reads[step].values():
            if slices := self._sliced(step, table, writer):
                recipe[f"table {table.name}"] = slices.digest(part)
            elif table in step.own_rows_of:  # which follow from the rest of their writer's recipe
                recipes = [self.record(writer, each).recipe | {STUDY: ""} for each in self.parts(writer)]
                recipe[f"table {table.name}"] = digests.of_value([sorted(each.items()) for each in recipes])
            elif found := self._readable(step, part, table, writer):
                recipe[f"table {table.name}"] = digests.of_value([output["digest"] for _, output in found])
        if step.stage == "report":
            recipe["the notes"] = digests.of_value(notes.rows(self._speaking_records()))
        return recipe

    def inputs(self, step: Step, part: str) -> dict[str, Sequence[Path] | pa.Table]:
        inputs: dict[str, Sequence[Path] | pa.Table] = {}
        for table, writer in self.workflow.reads[step].values():
            if slices := self._sliced(step, table, writer):
                inputs[table.name] = slices.rows(part)
            elif found := self._readable(step, part, table, writer):
                inputs[table.name] = [Path(path) for path, _ in found]
        if step.stage == "report":
            inputs[notes.NOTES.name] = self.notes()
        return inputs

    def notes(self) -> pa.Table:
        """What the current and the failed parts have to say, and which results are withheld."""
        return notes.gather(self._speaking_records())

    def keep_rows_for(self, steps: Iterable[Step]) -> None:
        """Free the tables that were held for cutting into regions, unless one of these steps needs them."""
        needed = {name for step in steps if step.stage == "regional" for name in self.workflow.reads[step]}
        for name, slices in self._slices.items():
            if slices and name not in needed:
                slices.release()

    def save_digests(self) -> None:
        """Spare the next run from reading the files again."""
        self.store.write_json(self.store.state / "digests.json", self.files.for_next_run())
        slices = {each.source: each.digests for _, each in sorted(self._slices.items()) if each}
        self.store.write_json(self.store.state / "slices.json", slices)

    def _outputs_of_part(self, step: Step, part: str, table: Table) -> list[tuple[str, dict]]:
        folder = self._staged.get((step.name, part), self.store.plain_root)
        outputs = self.record(step, part).outputs.items()
        return [(f"{folder}/{name}", each) for name, each in outputs if each.get("table") == table.name]

    def _speaking_records(self) -> Iterator[Record]:
        for step in self.steps:
            for part, status in self.statuses(step).items() if step.stage != "report" else ():
                if status.state in ("current", "failed"):
                    yield self.record(step, part)
                elif step.stage == "summary":
                    yield Record(step.name, part, error=f"Withheld: {status.reason}.")

    def _hashed_settings(self, step: Step, part: str) -> tuple[object, dict[str, str]]:
        if (step, part) not in self._settings:
            study = self.workflow.study
            settings = step.settings(study, part)
            digest, classes = digests.of_settings(settings, self._spelt_sections)
            of_code = code.of_step(step.run, classes, type(study).__module__)
            libraries = " ".join(code.library_versions().values())
            self._settings[step, part] = settings, {CODE: of_code, STUDY: digest, "a library": libraries}
        return self._settings[step, part]

    def _status(self, step: Step, part: str, waiting: list[str]) -> Status:
        if waiting:
            return Status(step, part, "blocked", f"waits for {some(dict.fromkeys(waiting), 3)}")
        record = self.record(step, part)
        if not record.recipe:
            why = "it was withdrawn" if (step.name, part) in self.records else "not built yet"
            return Status(step, part, "stale", record.error or why)
        try:
            recipe = self.recipe(step, part)
        except InputError as error:
            return Status(step, part, "stale", paths.for_users(str(error)))
        if changed := [key for key in recipe | record.recipe if recipe.get(key) != record.recipe.get(key)]:
            return Status(
                step,
                part,
                "stale",
                f"{' and '.join(changed) if len(changed) == 2 else some(changed, 2)} changed",
            )
        if record.error:
            return Status(step, part, "failed", record.error)
        if (step.name, part) not in self._staged and (damaged := self.damaged(record)):
            return Status(step, part, "stale", f"{damaged[0]} is missing or was altered")
        return Status(step, part, "current")

    def _waiting_for(self, step: Step) -> dict[str | None, list[str]]:
        """What all parts of the step wait for, under WHOLE, and what single regions do, under their codes."""
        waiting: dict[str | None, list[str]] = {}
        for writer in self.workflow.feeders[step]:
            if step.takes_what_is_current_of(writer):
                continue
            for part, status in self.statuses(writer).items():
                if status.state != "current" and step.stage == writer.stage == "regional":
                    waiting.setdefault(part, []).append(f"step {writer.name}")
                elif status.state != "current":
                    what = f"region {part}" if writer.stage == "regional" else f"step {writer.name}"
                    waiting.setdefault(WHOLE, []).append(what)
        return waiting

    def _forget_statuses(self, step: Step) -> None:
        """Of the step, and of all that is made from it."""
        for affected in (step, *self.workflow.dependents[step]):
            self._statuses.pop(affected, None)

    def _readable(self, step: Step, part: str, table: Table, writer: Step) -> list[tuple[str, dict]]:
        if writer.stage != "ingest" and step.takes_what_is_current_of(writer):
            return self.current_outputs(table)
        by_region = step.stage == "regional" and (table.regional or writer.stage == "regional")
        return self.outputs(table, part if by_region else None)

    def _sliced(self, step: Step, table: Table, writer: Step) -> Slices | None:
        if step.stage != "regional" or writer.stage == "regional":
            return None
        if table.name not in self._slices:
            self._slices[table.name] = None
            if is_sliced(table) and (own := self.outputs(table)):
                simus = self.outputs(self.workflow.simus)
                source = digests.of_value([output["digest"] for _, output in own + simus])
                files, simus_files = ([Path(path) for path, _ in each] for each in (own, simus))
                known = self._slice_digests.setdefault(source, {})
                self._slices[table.name] = Slices(files, simus_files, source, known)
        return self._slices[table.name]

    def _regions_with_simus(self) -> set[str]:
        found = self.outputs(self.workflow.simus)
        sound = [Path(path) for path, output in found if self.files.of(path) == output["digest"]]
        return set(parquet.read(sound, [REGION.name])[0].drop_null().unique().to_pylist()) if sound else set()


def _files_in(given: Sequence[Path]) -> Iterator[Path]:
    for path in given:
        yield from sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
