"""From the regions' responses to options, and from options to each policy's plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from soc_pipeline.account.settings import Accounting, Costs, Prices, named_crops
from soc_pipeline.account.tables import SIMU_WETNESS, USER_COSTS
from soc_pipeline.app.steps.metamodel import RESPONSE_TABLES, job_responses
from soc_pipeline.app.study import Study
from soc_pipeline.contracts.hypercube import HARVESTS, HYPERCUBE, SCENARIOS, run_climates
from soc_pipeline.contracts.responses import TODAYS_CLIMATE
from soc_pipeline.contracts.simus import SIMUS
from soc_pipeline.contracts.weather import WARMING, WEATHER_MONTHLY
from soc_pipeline.core.errors import InStudy, Problems, StepError
from soc_pipeline.core.schema import Table
from soc_pipeline.core.unit_ids import for_steps
from soc_pipeline.evidence.tables import SIMULATOR_ERRORS
from soc_pipeline.lake import parquet
from soc_pipeline.lake.query import Lake
from soc_pipeline.lake.step import Check, Job, Step
from soc_pipeline.policy.option_tables import OPTION_PATHS, OPTION_QUANTILES, OPTION_RESPONSES, OPTIONS
from soc_pipeline.policy.settings import OptionSettings, Period, Policy, PolicySettings
from soc_pipeline.policy.tables import POLICY_SUMMARY, POLICY_TABLES
from soc_pipeline.simulation.tables import SCENARIO_COSTS
from soc_pipeline.sources.crops.tables import CROP_AREAS
from soc_pipeline.sources.readers.paths import unfolded

if TYPE_CHECKING:
    from soc_pipeline.policy.menu import OptionReader

ACCOUNT_TABLES = (SIMUS, SIMU_WETNESS, SIMULATOR_ERRORS)  # what `job_units` and `job_accounting` read
OF_OPTIONS = (OPTION_RESPONSES, OPTION_QUANTILES, OPTION_PATHS)  # what a policy reads of each region
_WITH_CROPS = (CROP_AREAS, HARVESTS, HYPERCUBE)

AGREES_WITH_EPIC = Check(
    POLICY_SUMMARY, "agrees_with_epic", "Where the simulator ran, the plan's gain is within 10 % of its own."
)


@dataclass(frozen=True)
class CostSettings:
    prices: Prices  # only the local ones
    costs: Costs
    crops: dict[str, list[str]]  # those that each setting names


@dataclass(frozen=True)
class PolicyCheckSettings:
    policies: tuple[Policy, ...]
    accounting: Accounting
    default_prices: dict[str, float]  # those that the study does not state
    has_runs: bool


@dataclass(frozen=True)
class QuantileSettings:
    asked: tuple[tuple[Period, float], ...]  # each period and confidence that a policy uses
    accounting: Accounting  # only the simulator's error


def job_units(job: Job, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """The rows of `simus`, with the columns of `simu_wetness` if the study has weather."""
    return _units(job.arrow(SIMUS, columns), job.arrow(SIMU_WETNESS) if job.has(SIMU_WETNESS) else None)


def lake_units(lake: Lake) -> pd.DataFrame:
    """The same, from an opened lake."""
    return _units(_in_lake(lake, SIMUS), _in_lake(lake, SIMU_WETNESS))


def job_accounting(job: Job, accounting: Accounting) -> Accounting:
    """The accounting, with the simulator's errors as the study's experiments have updated them."""
    return _updated(accounting, job.arrow(SIMULATOR_ERRORS) if job.has(SIMULATOR_ERRORS) else None)


def lake_accounting(lake: Lake, accounting: Accounting) -> Accounting:
    """The same, from an opened lake."""
    return _updated(accounting, _in_lake(lake, SIMULATOR_ERRORS))


def _units(simus: pa.Table, wetness: pa.Table | None) -> pd.DataFrame:
    """The account's columns replace any of the user's that happen to have their names."""
    columns = {name: simus[name] for name in simus.column_names if name != "wetness"}
    if wetness is not None:
        own = pc.index_in(simus["simu_id"], wetness["simu_id"])
        columns |= {name: wetness[name].take(own) for name in ("wetness", "irrigated")}
    return pa.table(columns).to_pandas(use_threads=False)


def _updated(accounting: Accounting, errors: pa.Table | None) -> Accounting:
    rows = [] if errors is None else errors.to_pylist()
    return accounting.with_experiments(
        {row["kind"]: (row["shift"], row["shared_sd"], row["local_sd"]) for row in rows}
    )


def _in_lake(lake: Lake, table: Table) -> pa.Table | None:
    return for_steps(lake.arrow(table.name)) if table.name in lake.tables else None


def user_costs(job: Job, settings: CostSettings) -> None:
    """Read the cost table, and check the places, crops and practices that prices and costs name."""
    from soc_pipeline.policy.faults import unknown
    from soc_pipeline.policy.inputs import check_costs, read_costs, with_typical_costs

    simus, scenarios, problems = job.read(SIMUS), job.read(SCENARIOS), Problems()
    check_costs(settings.prices, settings.costs, simus, scenarios, problems)
    crops = _crops(job, {crop for named in settings.crops.values() for crop in named})
    for setting, named in settings.crops.items():
        for problem in unknown(setting, named, crops):
            problems.add(InStudy(problem))
    stated = None
    if table := settings.costs.table:
        with problems.gather():
            headers = job.headers.setdefault("costs", {})
            stated = read_costs(job.sources["costs"], table, simus, scenarios, job.notes, headers)
    problems.refuse()
    if job.has(SCENARIO_COSTS):  # the built-in practices' own costs add to those of the table
        own = simus[["simu_id", "region"]].merge(job.read(SCENARIO_COSTS))
        stated = pd.concat([stated, own]).groupby(["simu_id", "scenario", "region"], as_index=False).sum()
    if (rows := with_typical_costs(stated, settings.costs, simus, scenarios, job.notes)) is not None:
        job.write(USER_COSTS, rows)


def _crops(job: Job, wanted: set[str]) -> set[str]:
    """The crops of the runs, read only until the wanted ones have all turned up."""
    found: set[str] = set()
    for path in (path for table in _WITH_CROPS if job.has(table) for path in job.files(table)):
        if wanted <= found:
            break
        for crops in parquet.read([path], ["crop"]).columns:
            found |= set(pc.unique(crops).drop_null().to_pylist())
    return found


def policy_check(job: Job, settings: PolicyCheckSettings) -> None:
    """Check the scenarios, places, climates and years that policies name."""
    from soc_pipeline.policy.inputs import check_policies
    from soc_pipeline.sources.weather.climates import climate_names

    if not settings.has_runs:
        job.notes.add("warning", "No policy was built: policies need [simus] and [epic], or [simulation].")
        return
    simus, scenarios, climates = job.read(SIMUS), job.read(SCENARIOS), set()
    if any(policy.climate for policy in settings.policies):  # the weather is large, so it is read only then
        climates.update(climate_names(job.read_optional(WEATHER_MONTHLY), job.read_optional(WARMING)))
        climates.update(run_climates(scenarios))
    check_policies(settings.policies, settings.accounting, simus, scenarios, climates or {TODAYS_CLIMATE})
    if settings.default_prices:
        given = ", ".join(f"{name} = {price:g}" for name, price in settings.default_prices.items())
        job.notes.add(
            "assumption", f"Costs rest on round default prices ({given}). Set your own in [prices]."
        )


def simu_wetness(job: Job, settings: None) -> None:
    """Each SimU's ratio of precipitation to evapotranspiration, which decides its N2O factors."""
    from soc_pipeline.account.wetness import wetness_rows

    if job.has(SIMUS) and job.has(WEATHER_MONTHLY):
        job.write(SIMU_WETNESS, wetness_rows(job.read(SIMUS), job.read(WEATHER_MONTHLY)))


def option_responses(job: Job, periods: tuple[Period, ...]) -> None:
    """Each SimU's gain, flows and errors under each scenario, before prices and emission factors."""
    from soc_pipeline.policy.option_responses import path_rows, response_rows

    if (responses := job_responses(job)) is not None:  # policies count and name a region that has none
        job.write(OPTION_RESPONSES, response_rows(responses, periods))
        job.write(OPTION_PATHS, path_rows(responses, periods))


def option_quantiles(job: Job, settings: QuantileSettings) -> None:
    """The gain and stock that each option reaches with the confidence that a policy asks for."""
    from soc_pipeline.policy.option_responses import quantile_rows

    if (responses := job_responses(job)) is not None:
        accounting = job_accounting(job, settings.accounting)
        job.write(OPTION_QUANTILES, quantile_rows(responses, settings.asked, accounting))


def options(job: Job, settings: OptionSettings) -> None:
    """Each SimU's carbon gain, cost and net CO2e under each scenario."""
    from soc_pipeline.policy.options import priced_options

    if job.has(OPTION_RESPONSES):
        units, costs = (
            job_units(job, ["simu_id", "region", "country", "cropland_ha"]),
            job.read_optional(USER_COSTS),
        )
        job.write(OPTIONS, priced_options(job.arrow(OPTION_RESPONSES), units, costs, settings))


def option_reader(files: Mapping[Table, Sequence[Path]]) -> "OptionReader":
    """Reads a region's options from among these files of each table."""
    paths = {(table.name, path.stem): path for table in files for path in files[table]}

    def read(
        table: Table, region: str, columns: Sequence[str] | None = None, row: int | None = None
    ) -> pa.Table:
        if (path := paths.get((table.name, parquet.safe_name(region)))) is None:
            return table.arrow.empty_table()
        return parquet.read([path], columns) if row is None else parquet.read_row(path, row)

    return read


def policies(job: Job, settings: PolicySettings) -> None:
    """The best scenario for each SimU within a policy's limits, with its account and comparisons."""
    from soc_pipeline.policy.results import solve_policy

    read = option_reader({table: job.files(table) for table in OF_OPTIONS if job.has(table)})
    if not job.has(OPTION_RESPONSES):
        raise StepError("No region has both a model and its baseline among the simulated scenarios.")
    settings = replace(settings, accounting=job_accounting(job, settings.accounting))
    scenarios, costs = job.read(SCENARIOS), job.read_optional(USER_COSTS)
    result = solve_policy(read, job_units(job), scenarios, costs, settings, job.threads)
    for table, rows in result.tables.items():
        job.write(table, rows)
    job.notes.extend(result.notes)
    if result.overclaim:
        job.flag(AGREES_WITH_EPIC, result.overclaim)
    for name in ("objective_value", "bound", "soc_gain_t_c", "net_t_co2e", "outlay_eur_yr"):
        job.metadata[name] = float(result.summary[name])


def _has_policies(study: Study) -> bool:
    return bool(study.policies) and study.has_runs


def _periods(study: Study) -> tuple[Period, ...]:
    return tuple(sorted({policy.period for policy in study.policies}, key=repr))


def _option_settings(study: Study, part: str) -> OptionSettings:
    at_full_adoption = dict.fromkeys(replace(period, uptake_years=1) for period in _periods(study))
    return OptionSettings(
        tuple(at_full_adoption), study.prices, study.costs.practices_eur_ha_yr, study.accounting
    )


def _cost_settings(study: Study, part: str) -> CostSettings:
    return CostSettings(
        Prices(local=study.prices.local), study.costs, named_crops(study.prices, study.accounting)
    )


def _check_settings(study: Study, part: str) -> PolicyCheckSettings:
    defaults = study.prices.model_dump(exclude={"local", *study.prices.model_fields_set})
    return PolicyCheckSettings(study.policies, study.accounting, defaults, study.has_runs)


def _quantile_settings(study: Study, part: str) -> QuantileSettings:
    asked = {(policy.period, policy.confidence) for policy in study.policies if policy.confidence}
    errors = {name: getattr(study.accounting, name) for name in ("simulator_error", "epic_error_pct")}
    return QuantileSettings(tuple(sorted(asked, key=repr)), Accounting(**errors))


def _policy_settings(study: Study, name: str) -> PolicySettings:
    policy = next(policy for policy in study.policies if policy.name == name)
    return PolicySettings(policy, study.prices, study.costs.practices_eur_ha_yr, study.accounting, study.seed)


STEPS: tuple[Step, ...] = (
    Step(
        "user_costs",
        "ingest",
        user_costs,
        writes=(USER_COSTS,),
        reads=(SIMUS, SCENARIOS, SCENARIO_COSTS, *_WITH_CROPS),
        when=lambda study: study.has_runs,
        settings=_cost_settings,
        sources=lambda study: (
            {"costs": unfolded(study.files(study.costs.table.path))} if study.costs.table else {}
        ),
    ),
    Step(
        "policy_check",
        "ingest",
        policy_check,
        writes=(),
        reads=(SIMUS, SCENARIOS, WEATHER_MONTHLY, WARMING),
        when=lambda study: bool(study.policies),
        settings=_check_settings,
    ),
    Step(
        "simu_wetness",
        "ingest",
        simu_wetness,
        writes=(SIMU_WETNESS,),
        reads=(SIMUS, WEATHER_MONTHLY),
        when=lambda study: study.weather is not None and bool(study.policies or study.trials),
    ),
    Step(
        "option_responses",
        "regional",
        option_responses,
        writes=(OPTION_RESPONSES, OPTION_PATHS),
        reads=(*RESPONSE_TABLES, SIMUS),
        when=_has_policies,
        settings=lambda study, part: _periods(study),
    ),
    Step(
        "option_quantiles",
        "regional",
        option_quantiles,
        writes=(OPTION_QUANTILES,),
        reads=(*RESPONSE_TABLES, SIMUS, SIMULATOR_ERRORS),
        when=lambda study: study.has_runs and any(policy.confidence for policy in study.policies),
        settings=_quantile_settings,
    ),
    Step(
        "options",
        "regional",
        options,
        writes=(OPTIONS,),
        reads=(OPTION_RESPONSES, SIMUS, SIMU_WETNESS, USER_COSTS),
        when=_has_policies,
        settings=_option_settings,
    ),
    Step(
        "policies",
        "summary",
        policies,
        writes=POLICY_TABLES,
        reads=(*OF_OPTIONS, SCENARIOS, USER_COSTS, *ACCOUNT_TABLES),
        when=_has_policies,
        settings=_policy_settings,
        parts=lambda study: [policy.name for policy in study.policies],
        checks=(AGREES_WITH_EPIC,),
        own_rows_of=OF_OPTIONS,
    ),
)
