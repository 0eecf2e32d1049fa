"""Every step of the pipeline, in an order in which they can run."""

from collections.abc import Sequence

from soc_pipeline.app.steps import (
    crops,
    epic,
    evidence,
    export,
    geo,
    metamodel,
    observations,
    outlook,
    policy,
    report,
    simulation,
    trials,
    weather,
)
from soc_pipeline.lake import notes
from soc_pipeline.lake.step import Step

_MODULES = (
    weather,
    geo,
    epic,
    crops,
    simulation,
    observations,
    evidence,
    metamodel,
    outlook,
    policy,
    export,
    trials,
    notes,
    report,
)


def _in_running_order(steps: Sequence[Step]) -> tuple[Step, ...]:
    """The steps as listed, except that each follows those that write what it reads."""
    ordered: list[Step] = []
    met: set[Step] = set()

    def place(step: Step) -> None:
        if step not in met:
            met.add(step)
            read = {table.name for table in step.reads}
            for writer in steps:
                if any(table.name in read for table in writer.writes):
                    place(writer)
            ordered.append(step)

    for step in steps:
        place(step)
    return tuple(ordered)


STEPS = _in_running_order([step for module in _MODULES for step in module.STEPS])
TABLES = {table.name: table for step in STEPS for table in step.writes}
