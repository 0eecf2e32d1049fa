"""Steps bound to one study: all that the lake is told of what it builds."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from soc_pipeline.core.schema import Table
from soc_pipeline.lake.step import Stage, Step

_RANK = {"ingest": 0, "regional": 1, "summary": 1, "report": 2}


@dataclass(frozen=True)
class Workflow:
    study: Any  # the lake only hands it to the steps' declarations, and never looks inside
    study_file: Path
    declared_steps: Sequence[Step]  # also those that this study has no use for
    settings: dict[str, Any]  # the whole study as plain values, for the manifest
    simus: Table  # the table that gives each SimU's region and weather cell
    excluded_regions: Collection[str] = ()
    accepted_losses: Collection[str] = ()  # columns that the inputs need no longer supply

    @cached_property
    def steps(self) -> list[Step]:
        """The study's steps, in the order in which they run: ingestion first and the report last."""
        used = [step for step in self.declared_steps if step.when(self.study) and step.parts(self.study)]
        return sorted(used, key=lambda step: _RANK[step.stage])

    @cached_property
    def writers(self) -> dict[str, Step]:
        """The step that writes each table, by the table's name."""
        found: dict[str, Step] = {}
        for step in self.steps:
            for table in step.writes:
                if found.setdefault(table.name, step) is not step:
                    raise ValueError(f"{found[table.name].name} and {step.name} both write {table.name}")
        return found

    @cached_property
    def reads(self) -> dict[Step, dict[str, tuple[Table, Step]]]:
        """For each step, the tables that it reads and that an earlier step writes, each with that step."""
        return {
            step: {
                table.name: (table, self.writers[table.name])
                for table in step.reads
                if self.writers.get(table.name) in self.steps[:position]
            }
            for position, step in enumerate(self.steps)
        }

    def stage(self, stage: Stage) -> list[Step]:
        return [step for step in self.steps if step.stage == stage]

    @cached_property
    def feeders(self) -> dict[Step, list[Step]]:
        """For each step, those whose results it reads. The report's steps read all earlier steps' notes."""
        return {
            step: self.steps[:position]
            if step.stage == "report"
            else list(dict.fromkeys(writer for _, writer in self.reads[step].values()))
            for position, step in enumerate(self.steps)
        }

    @cached_property
    def dependents(self) -> dict[Step, list[Step]]:
        """For each step, all that are made from it, directly or not, in running order."""
        needs = {step: self.needed_for([step])[:-1] for step in self.steps}
        return {step: [later for later in self.steps if step in needs[later]] for step in self.steps}

    def needed_for(self, targets: Iterable[Step]) -> list[Step]:
        """The targets and all that they are made from, in running order."""
        needed = set(targets)
        for step in reversed(self.steps):
            if step in needed:
                needed.update(self.feeders[step])
        return [step for step in self.steps if step in needed]
