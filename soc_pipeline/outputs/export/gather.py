"""Work out an export's sheets from a lake, region by region."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from joblib import Parallel, delayed

from soc_pipeline.account.costs import stated_costs
from soc_pipeline.account.factors import Factors, Land
from soc_pipeline.account.settings import Accounting, Costs, Prices
from soc_pipeline.contracts.hypercube import SCENARIOS
from soc_pipeline.contracts.responses import Responses
from soc_pipeline.contracts.simus import has_systems, users_ids
from soc_pipeline.core.errors import InputError, InStudy, some
from soc_pipeline.core.schema import FLOAT, Column, Table
from soc_pipeline.core.unit_ids import SYSTEM_LABELS
from soc_pipeline.lake.query import Lake
from soc_pipeline.metamodel.model import RegionModel
from soc_pipeline.metamodel.store import load_model
from soc_pipeline.metamodel.tables import COEFFICIENTS, MODEL_COVARIATES
from soc_pipeline.outputs.export import responses
from soc_pipeline.outputs.export.settings import Export
from soc_pipeline.outputs.export.sheets import Contents, Sheet, Spool, spooled, through_sql
from soc_pipeline.outputs.export.timeline import Timeline

MAX_VALUES = 2_000_000_000  # 120,000 SimUs x 16 scenarios x 55 pairs of adoption year and step fit
REGIONS_PER_WORKER = 20  # with fewer, starting a process takes longer than the work
NO_LABEL = "none"  # the key of a system that has no single crop, say: a key cannot be empty
SYNTHETIC = "SYNTHETIC DATA: these figures describe no real land."


@dataclass(frozen=True)
class ExportedStudy:
    """All that an export knows of its study."""

    name: str
    synthetic: bool
    soc_depth_cm: float
    export: Export
    prices: Prices
    costs: Costs
    accounting: Accounting
    workers: int
    lake: Lake
    responses_of: Callable[[Lake, str], Responses | None]  # by region
    simus: pd.DataFrame  # all of `simus`, with the columns that the account reads
    modelled_regions: Sequence[str]
    mapping: pd.DataFrame | None  # the table `export_units`
    user_costs: pd.DataFrame | None


@dataclass(frozen=True)
class RegionExport:
    """What a worker needs to export one region."""

    lake: Lake
    responses_of: Callable[[Lake, str], Responses | None]
    region: str
    simus: pd.DataFrame
    user_costs: pd.DataFrame | None
    own_keys: pd.DataFrame | None  # of each SimU, if responses by SimU are wanted
    zones: pd.DataFrame | None  # each SimU's share in each larger unit, if their responses are wanted
    unit_keys: Sequence[str]


def gather(study: ExportedStudy, scratch: Path, by_simu: bool, by_zone: bool) -> Contents:
    """Without a mapping, responses by SimU and by region are each computed only if they are wanted."""
    lake, levels, mapped = study.lake, study.export.quantiles, study.mapping is not None
    simus = study.simus[study.simus.region.isin(study.modelled_regions)]
    runs = lake.arrow(SCENARIOS.name).to_pandas()
    timeline, columns = Timeline.of(study.export, runs), responses.value_columns(levels)
    example = study.responses_of(lake, study.modelled_regions[0])
    assert example  # the region has a model
    cases = responses.cases(timeline, example.climates)
    _refuse_too_many(len(simus.merge(runs[["region"]])) * len(cases) * len(columns))

    systems = [name for name in SYSTEM_LABELS if has_systems(simus) and name in simus]
    simus = simus.assign(**{name: simus[name].replace("", None).fillna(NO_LABEL) for name in systems})
    unit_keys = ("unit", *systems)
    keys = (*unit_keys, "practice", *cases)
    members = _members(simus, study.mapping)
    zones = members if mapped else members.assign(unit=members.region)
    by_simu, by_zone = by_simu and not mapped, by_zone or mapped
    tasks = [
        RegionExport(
            lake,
            study.responses_of,
            str(region),
            simus[simus.region == region],
            None if study.user_costs is None else study.user_costs[study.user_costs.region == region],
            members.loc[own.index, list(unit_keys)] if by_simu else None,
            own if by_zone else None,
            unit_keys,
        )
        for region, own in zones.groupby("region")
    ]
    settings = (timeline, levels, study.prices, study.costs, study.accounting)
    Parallel(max(1, min(study.workers, len(tasks) // REGIONS_PER_WORKER)))(
        delayed(_export_region)(task, Spool(scratch, part), *settings) for part, task in enumerate(tasks)
    )
    with Spool(scratch) as spool:
        areas = members.groupby([*unit_keys, "region"], as_index=False).area_ha.sum()
        spool.add("units", pa.Table.from_pandas(areas, preserve_index=False))
        if by_zone:
            for totals in through_sql(responses.sum_over_regions(keys), spooled(scratch, "sums")):
                spool.add("zones", responses.per_hectare(totals, keys, levels, study.accounting))

    def sheet(name: str, description: str, keys: Sequence[str], values: Sequence[Column], file: str) -> Sheet:
        return Sheet(name, description, tuple(keys), values, spooled(scratch, file))

    def copied(name: str, description: str, table: Table) -> Sheet:
        return sheet(name, description, table.key, [c for c in table.columns if c.type == FLOAT], table.name)

    per_ha = "Per-hectare response to each practice, by adoption year and last year of the time step"
    factor = Column("value", FLOAT, "The scaled factor, or for start_t_c_ha the starting stock")
    site_keys, area = ("region", "simu_id", *systems, "covariate"), Column("area_ha", FLOAT, "Cropland", "ha")
    return Contents(
        study.synthetic,
        _about(study, example, timeline, members.area_ha.sum()),
        timeline,
        example.climates,
        members,
        sheet("responses", per_ha, keys, columns, "zones" if mapped else "simus"),
        sheet("responses", per_ha, keys, columns, "zones"),
        sheet("units", "Cropland of each unit in each region", (*unit_keys, "region"), [area], "units"),
        (
            copied(
                "coefficients", "Coefficients of the mean and quantile models of each region", COEFFICIENTS
            ),
            copied(
                "covariates", "How the factors in the terms of the pools model are scaled", MODEL_COVARIATES
            ),
            sheet("sites", "Soil and climate factors of each SimU", site_keys, [factor], "sites"),
        ),
    )


def _export_region(
    task: RegionExport,
    spool: Spool,
    timeline: Timeline,
    levels: Sequence[float],
    prices: Prices,
    costs: Costs,
    accounting: Accounting,
) -> None:
    region = task.responses_of(task.lake, task.region)
    assert region  # it has a model
    stated = stated_costs(
        region.simu_ids, region.scenarios, region.practices, costs.practices_eur_ha_yr, task.user_costs
    )
    factors = Factors(accounting, prices, Land.of(task.simus))
    with spool:
        done = 0
        for block in responses.blocks(
            region, task.simus.cropland_ha.to_numpy(), stated, factors, timeline, levels
        ):
            first, done = done, done + len(block.area_ha)
            if task.own_keys is not None:
                spool.add("simus", block.rows(task.own_keys[first:done], levels, accounting))
            if task.zones is not None and task.zones.simu_id.isin(block.responses.simu_ids).any():
                spool.add("sums", block.sums(task.zones, task.unit_keys))
        for table in (COEFFICIENTS, MODEL_COVARIATES):
            spool.add(table.name, task.lake.arrow(table.name, task.region))
        labels = task.simus[list(task.unit_keys[1:])].assign(simu_id=users_ids(task.simus))
        spool.add(
            "sites", _sites(load_model(task.lake, task.region), labels[["simu_id", *task.unit_keys[1:]]])
        )


def _refuse_too_many(n_values: int) -> None:
    if n_values > MAX_VALUES:
        raise InputError(
            InStudy(
                f"export: it would compute {n_values:,} values, and the limit is {MAX_VALUES:,}. "
                "Ask for fewer steps, adoption_years or quantiles."
            )
        )


def _members(simus: pd.DataFrame, mapping: pd.DataFrame | None) -> pd.DataFrame:
    if mapping is None:
        members = simus.assign(unit=users_ids(simus), share=1.0)
    else:
        members = simus.merge(mapping[["simu_id", "unit", "share"]])
        members = members[members.cropland_ha > 0]
    members = members.assign(area_ha=members.share * members.cropland_ha)
    if not members.area_ha.sum() > 0:
        raise InputError(InStudy("no unit of the export has cropland in a region with a model."))
    return members


def _sites(model: RegionModel, labels: pd.DataFrame) -> pa.Table:
    terms = model.site_terms
    used = np.isfinite(terms.scale)
    names = pa.array(["start_t_c_ha", *np.array(terms.names, str)[used]])
    values = np.column_stack([model.sites.start_t_c_ha, terms.scores(model.sites.values)[:, used]])
    simu, name = np.indices(values.shape).reshape(2, -1)
    return pa.table(
        {
            "region": pa.repeat(model.region, values.size),
            **{key: pa.array(labels[key].tolist()).take(simu) for key in labels},
            "covariate": names.take(name),
            "value": values.ravel(),
        }
    )


def _about(study: ExportedStudy, example: Responses, timeline: Timeline, exported_ha: float) -> list[str]:
    left_ha = study.simus.cropland_ha.sum() - exported_ha
    missing = f"{left_ha:,.0f} ha of the study's cropland have no model or no unit, and are left out."
    prices = study.prices
    return [
        *([SYNTHETIC] if study.synthetic else []),
        f"Soil organic carbon from soc-pipeline {version('soc-pipeline')}, for the study {study.name}.",
        f"The runs behind it are those of {example.simulator}.",
        f"{'Climates' if len(example.climates) > 1 else 'Climate'}: {some(example.climates, 20)}.",
        f"Stocks are for 0-{study.soc_depth_cm:g} cm. Gains and costs are against the baseline.",
        f"Prices in EUR: {prices.n_eur_kg:g} per kg N, {prices.grain_eur_t_dm:g} per t DM of cereals and "
        f"{prices.straw_eur_t_dm:g} of straw{', unless the study gives local ones' if prices.local else ''}.",
        "Gains are the treated field's. Another field may lose the carbon of diverted straw or manure.",
        "Quantiles hold the meta-model's error and the simulator's error against real soil, as policies do.",
        "A sum of quantiles is not the quantile of a sum. Each unit has the quantiles of its own total.",
        f"Time steps of {timeline.starts.step} years start in {timeline.starts.start}. "
        "Each is named by its last year.",
        *([missing] if left_ha >= 0.5 else []),
    ]
