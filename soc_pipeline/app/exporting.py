"""Exports, which are written only on request: by the command, or by materialising their asset."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from soc_pipeline.account.tables import USER_COSTS
from soc_pipeline.app.steps.metamodel import RESPONSE_TABLES, lake_responses
from soc_pipeline.app.steps.policy import ACCOUNT_TABLES, lake_accounting, lake_units
from soc_pipeline.app.study import Study
from soc_pipeline.contracts.simus import REGIONS
from soc_pipeline.core.errors import InputError
from soc_pipeline.core.schema import Table
from soc_pipeline.core.unit_ids import for_steps
from soc_pipeline.lake.ledger import Ledger
from soc_pipeline.lake.manifest import fingerprint
from soc_pipeline.lake.query import Lake, open_lake
from soc_pipeline.lake.upkeep import EXPORT_FOLDER
from soc_pipeline.lake.workers import worker_count
from soc_pipeline.metamodel.tables import COEFFICIENTS, MODEL_COVARIATES, MODEL_SIMUS
from soc_pipeline.outputs.export.tables import EXPORT_UNITS

USUAL_FORMATS = ("gams", "iamc", "gpkg")
# What an export is made from, for the lineage of its asset.
READS: tuple[Table, ...] = (
    *(*RESPONSE_TABLES, *ACCOUNT_TABLES, USER_COSTS, EXPORT_UNITS),
    *(COEFFICIENTS, MODEL_COVARIATES, MODEL_SIMUS, REGIONS),
)
SECTIONS = ("export", "prices", "costs", "accounting", "policies")


def export(ledger: Ledger, folder: Path | None = None, formats: Collection[str] = ()) -> list[Path]:
    """Write the files, by default in the usual formats and into the lake."""
    root = ledger.store.root
    if unfinished := ledger.unfinished("ingest", "regional"):
        raise InputError(f"{root} is not current ({unfinished[0]}). Finish `soc-pipeline run` first.")
    folder = folder or root / EXPORT_FOLDER
    return export_lake(ledger.workflow.study, open_lake(root), folder, formats or USUAL_FORMATS)


def export_lake(study: Study, lake: Lake, folder: Path, formats: Collection[str]) -> list[Path]:
    """The same, from a lake that is taken to be current."""
    from soc_pipeline.metamodel.store import modelled_simus
    from soc_pipeline.outputs.export.gather import ExportedStudy
    from soc_pipeline.outputs.export.write import write_export

    lake = lake.as_of_now()

    def rows(table: Table) -> pd.DataFrame | None:
        return for_steps(lake.arrow(table.name)).to_pandas() if table.name in lake.tables else None

    exported = ExportedStudy(
        modelled_regions=sorted(modelled_simus(lake).region.unique()),
        name=study.name,
        synthetic=study.synthetic,
        soc_depth_cm=study.soc_depth_cm,
        export=study.export.beside(study.policies),
        prices=study.prices,
        costs=study.costs,
        accounting=lake_accounting(lake, study.accounting),
        workers=worker_count(study.operation.workers),
        lake=lake,
        responses_of=lake_responses,
        simus=lake_units(lake),
        mapping=rows(EXPORT_UNITS) if study.export.mapping else None,
        user_costs=rows(USER_COSTS),
    )
    made_from = fingerprint(study.model_dump(mode="json"), lake.manifest["input_sha256"])
    try:
        return write_export(exported, folder, formats, made_from)
    except InputError as error:
        raise error.naming(study.path) from None
