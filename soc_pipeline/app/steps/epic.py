"""The step that ingests EPIC's output."""

from pathlib import Path

from soc_pipeline.app.steps.geo import soil_depth_cm
from soc_pipeline.app.study import Study
from soc_pipeline.contracts.hypercube import HARVESTS, HYPERCUBE, SCENARIOS
from soc_pipeline.contracts.simus import SIMUS
from soc_pipeline.core.errors import InputError, InStudy
from soc_pipeline.lake.step import Job, Step
from soc_pipeline.sources.epic.settings import HypercubeSettings
from soc_pipeline.sources.readers.paths import unfolded

_NATIVE_KINDS = (".acm", ".acy", ".ann", ".acn")


def _sources(study: Study) -> dict[str, list[Path]]:
    assert study.epic
    files = study.files(study.epic.path)
    if study.epic.format == "native":
        files = [file for file in unfolded(files, _NATIVE_KINDS) if file.suffix.lower() in _NATIVE_KINDS]
    else:
        files = unfolded(files)
    weights = {"epic_weights": study.files(study.epic.weights.path)} if study.epic.weights else {}
    return {"epic": files, **weights}


def _settings(study: Study, part: str) -> HypercubeSettings:
    assert study.epic
    if study.epic.systems and not study.simus:
        raise InputError(
            InStudy("[epic.systems] needs [simus], whose cropland it shares out. Add that section.")
        )
    return HypercubeSettings(
        study.epic,
        study.exclude_regions,
        soil_depth_cm(study),
        compare_regions=study.regions is None or study.regions.by == "region",
        baseline=None if study.simus else study.baseline,
        accept_missing=tuple(name for name in study.operation.accept_missing if name in HYPERCUBE.names),
    )


def epic(job: Job, settings: HypercubeSettings) -> None:
    from soc_pipeline.sources.epic.ingest import HypercubeInputs, RegionWriter, read_hypercube

    inputs = HypercubeInputs(
        job.sources["epic"], job.sources.get("epic_weights", ()), job.read_optional(SIMUS)
    )
    writer = RegionWriter(job.write, job.scratch, job.threads, job.headers.setdefault("epic", {}))
    scenarios = read_hypercube(inputs, settings, writer, job.notes)
    if scenarios is not None:
        job.write(SCENARIOS, scenarios)
        job.metadata.update(regions=scenarios["region"].nunique(), scenarios=scenarios["scenario"].nunique())


STEPS = (
    Step(
        "epic",
        "ingest",
        epic,
        writes=(HYPERCUBE, SCENARIOS, HARVESTS),
        reads=(SIMUS,),
        when=lambda study: study.epic is not None,
        settings=_settings,
        sources=_sources,
    ),
)
