"""Work out an export's sheets from a lake, region by region."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from soc_pipeline.account.costs import stated_costs
from soc_pipeline.account.factors import Factors, Land
from soc_pipeline.account.settings import Accounting, Costs, Prices
from soc_pipeline.contracts.hypercube import SCENARIOS
from soc_pipeline.contracts.responses import Responses
from soc_pipeline.contracts.simus import has_systems, users_ids
from soc_pipeline.core.errors import InputError, InStudy, some
from soc_pipeline.core.schema import FLOAT, Column, Table
from soc_pipeline.core.unit_ids import SYSTEM_LABELS
from soc_pipeline.lake.process import local_pool
from soc_pipeline.lake.query import Lake
from soc_pipeline.metamodel.model import RegionModel
from soc_pipeline.metamodel.store import load_model
from soc_pipeline.metamodel.tables import COEFFICIENTS, MODEL_COVARIATES
from soc_pipeline.outputs.export import responses
from soc_pipeline.outputs.export.settings import Export
from soc_pipeline.outputs.export.sheets import Contents, Sheet, load_piece, save_piece, through_sql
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

    region: str
    study: ExportedStudy  # with only the region's rows of each table
    timeline: Timeline
    unit_keys: Sequence[str]
    own_keys: pd.DataFrame | None  # of each SimU, if responses by SimU are wanted
    zones: pd.DataFrame | None  # each SimU's share in each larger unit, if their responses are wanted


@dataclass(frozen=True)
class RegionPieces:
    """The files in which a worker left a region's rows."""

    simus: list[Path]  # responses by SimU
    sums: list[Path]  # totals, from which the responses of larger units follow
    sites: Path


@contextmanager
def gathered(study: ExportedStudy, scratch: Path, by_simu: bool, by_zone: bool) -> Iterator[Contents]:
    """The sheets, which can be written while later regions are still being worked out.

    A *zone* is a unit of the mapping, or else a region. Without a mapping, responses by SimU and by zone are
    each computed only if they are wanted.
    """
    levels, mapped = study.export.quantiles, study.mapping is not None
    simus = study.simus[study.simus.region.isin(study.modelled_regions)]
    runs = study.lake.arrow(SCENARIOS.name).to_pandas()
    timeline, columns = Timeline.of(study.export, runs), responses.value_columns(levels)
    example = study.responses_of(study.lake, study.modelled_regions[0])
    assert example  # the region has a model
    cases = responses.cases(timeline, example.climates)
    _refuse_too_many(int(simus.region.map(runs.region.value_counts()).sum()) * len(cases) * len(columns))

    systems = [name for name in SYSTEM_LABELS if has_systems(simus) and name in simus]
    simus = simus.assign(**{name: simus[name].replace("", None).fillna(NO_LABEL) for name in systems})
    unit_keys = ("unit", *systems)
    keys = (*unit_keys, "practice", *cases)
    members = _members(simus, study.mapping)
    areas = members.groupby([*unit_keys, "region"], as_index=False).area_ha.sum()
    regions = sorted(areas.region.unique())
    tasks = _tasks(replace(study, simus=simus), members, timeline, unit_keys, by_simu, by_zone)

    with _working_on(tasks, scratch, min(study.workers, len(regions) // REGIONS_PER_WORKER)) as jobs:

        @cache
        def zone_files() -> list[Path]:
            sums = (load_piece(path) for job in jobs for path in job.result().sums)
            return [
                save_piece(responses.per_hectare(totals, keys, levels, study.accounting), scratch)
                for totals in through_sql(responses.sum_over_regions(keys), sums, scratch)
            ]

        def copied(name: str, description: str, table: Table) -> Sheet:
            values = [column for column in table.columns if column.type == FLOAT]
            read = partial(study.lake.arrow, table.name)
            return Sheet(name, description, table.key, values, lambda: map(read, regions))

        of_zones = Sheet(
            "responses",
            "Per-hectare response to each practice, by adoption year and last year of the time step",
            keys,
            columns,
            lambda: map(load_piece, zone_files()),
        )
        of_simus = replace(
            of_zones, pieces=lambda: (load_piece(path) for job in jobs for path in job.result().simus)
        )
        yield Contents(
            synthetic=study.synthetic,
            about=_about(study, example, timeline, members.area_ha.sum()),
            timeline=timeline,
            climates=example.climates,
            members=members,
            responses=of_zones if mapped else of_simus,
            zones=of_zones,
            units=Sheet(
                "units",
                "Cropland of each unit in each region",
                (*unit_keys, "region"),
                [Column("area_ha", FLOAT, "Cropland", "ha")],
                lambda: [pa.Table.from_pandas(areas, preserve_index=False)],
            ),
            coefficients=copied(
                "coefficients", "Coefficients of the mean and quantile models of each region", COEFFICIENTS
            ),
            covariates=copied(
                "covariates", "How the factors in the terms of the pools model are scaled", MODEL_COVARIATES
            ),
            sites=Sheet(
                "sites",
                "Soil and climate factors of each SimU",
                ("region", "simu_id", *systems, "covariate"),
                [Column("value", FLOAT, "The scaled factor, or for start_t_c_ha the starting stock")],
                lambda: (load_piece(job.result().sites) for job in jobs),
            ),
        )


def _tasks(
    study: ExportedStudy,
    members: pd.DataFrame,
    timeline: Timeline,
    unit_keys: Sequence[str],
    by_simu: bool,
    by_zone: bool,
) -> Iterator[RegionExport]:
    """One for each region that has a member of a unit."""
    mapped, simus = study.mapping is not None, dict(list(study.simus.groupby("region")))
    costs = {} if study.user_costs is None else dict(list(study.user_costs.groupby("region")))
    for region, own in members[[*unit_keys, "simu_id", "region", "share"]].groupby("region"):
        yield RegionExport(
            str(region),
            replace(study, simus=simus[region], user_costs=costs.get(region), mapping=None),
            timeline,
            unit_keys,
            own_keys=own[list(unit_keys)] if by_simu and not mapped else None,
            zones=own if mapped else own.assign(unit=region) if by_zone else None,
        )


@contextmanager
def _working_on(
    tasks: Iterable[RegionExport], scratch: Path, workers: int
) -> Iterator[list[Future[RegionPieces]]]:
    """The tasks' jobs, in their order. None is running once the context ends."""
    pool = local_pool(workers) if workers > 1 else ThreadPoolExecutor(1)
    try:
        yield [pool.submit(_export_region, task, scratch) for task in tasks]
    except BrokenExecutor:
        raise ChildProcessError(
            "A worker of the export died, perhaps for lack of memory. Set fewer workers in [operation]."
        ) from None
    finally:
        if isinstance(pool, ThreadPoolExecutor):
            pool.shutdown(cancel_futures=True)
        else:  # a second Ctrl-C while waiting for the workers would leave them waiting for ever
            pool.shutdown(kill_workers=True)


def _export_region(task: RegionExport, scratch: Path) -> RegionPieces:
    study, levels = task.study, task.study.export.quantiles
    region = study.responses_of(study.lake, task.region)
    assert region  # it has a model
    stated = stated_costs(
        region.simu_ids, region.scenarios, region.practices, study.costs.practices_eur_ha_yr, study.user_costs
    )
    factors = Factors(study.accounting, study.prices, Land.of(study.simus))
    cropland_ha = study.simus.cropland_ha.to_numpy()
    by_simu, sums, done = [], [], 0
    for block in responses.blocks(region, cropland_ha, stated, factors, task.timeline, levels):
        first, done = done, done + len(block.area_ha)
        if task.own_keys is not None:
            by_simu.append(
                save_piece(block.rows(task.own_keys[first:done], levels, study.accounting), scratch)
            )
        if task.zones is not None and task.zones.simu_id.isin(block.responses.simu_ids).any():
            sums.append(save_piece(block.sums(task.zones, task.unit_keys), scratch))
    labels = {"simu_id": users_ids(study.simus), **{key: study.simus[key] for key in task.unit_keys[1:]}}
    sites = _sites(load_model(study.lake, task.region), labels)
    return RegionPieces(by_simu, sums, save_piece(sites, scratch))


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


def _sites(model: RegionModel, labels: dict[str, pd.Series]) -> pa.Table:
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
