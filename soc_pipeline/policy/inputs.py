"""Read the study's cost table, and check its prices, costs and policies against the data."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import pandas as pd

from soc_pipeline.account.cover_crops import COVER_CROP_EUR_HA_YR, is_cover_crop
from soc_pipeline.account.items import FACTORS
from soc_pipeline.account.settings import Accounting, Costs, Prices
from soc_pipeline.account.tables import USER_COSTS
from soc_pipeline.contracts.hypercube import is_built_in, simulator_of
from soc_pipeline.contracts.simus import for_each_unit, users_ids
from soc_pipeline.core.errors import InStudy, Problems, some
from soc_pipeline.core.notes import Notes
from soc_pipeline.core.places import listed_places
from soc_pipeline.core.schema import FLOAT, REGION, SCENARIO, SIMU_ID, Column
from soc_pipeline.policy.faults import rule_problems, unknown
from soc_pipeline.policy.settings import Policy
from soc_pipeline.sources.readers.settings import TableSource
from soc_pipeline.sources.readers.table import read_table

COST = Column("cost_eur_ha_yr", FLOAT, "", "EUR/ha/yr", (-100_000, 100_000))


def check_costs(
    prices: Prices, costs: Costs, simus: pd.DataFrame, scenarios: pd.DataFrame, problems: Problems
) -> None:
    """Find the places and practices that prices and costs name, and the data lack."""
    practices = set(scenarios.practice.dropna())
    for problem in (
        *unknown("prices.local.place", [price.place for price in prices.local], _codes(simus)),
        *unknown("costs.practices_eur_ha_yr", costs.practices_eur_ha_yr, practices),
    ):
        problems.add(InStudy(problem))


def with_typical_costs(
    stated: pd.DataFrame | None, costs: Costs, simus: pd.DataFrame, scenarios: pd.DataFrame, notes: Notes
) -> pd.DataFrame | None:
    """The `stated` rows of `user_costs`, and rows for the cover crops that the study gives no cost."""
    if is_built_in(simulator_of(scenarios)):  # the built-in practices bring their own costs
        return stated
    unpriced = scenarios[scenarios.practice.notna() & ~scenarios.practice.isin(costs.practices_eur_ha_yr)]
    if stated is not None:
        unpriced = unpriced[~unpriced.scenario.isin(stated.scenario)]
    covers = {name for name in unpriced.practice if is_cover_crop(name)}
    for names, cost in ((covers, COVER_CROP_EUR_HA_YR), (set(unpriced.practice) - covers, 0)):
        if names:
            notes.add(
                "assumption",
                f"costs.practices_eur_ha_yr has no cost for {some(sorted(names))}, "
                f"so it is taken as {cost} EUR/ha a year.",
            )
    if not covers:
        return stated
    rows = simus[["simu_id", "region"]].merge(
        unpriced[unpriced.practice.isin(covers)][["region", "scenario"]]
    )
    return pd.concat([stated, rows.assign(cost_eur_ha_yr=COVER_CROP_EUR_HA_YR)])


def check_policies(
    policies: Sequence[Policy],
    accounting: Accounting,
    simus: pd.DataFrame,
    scenarios: pd.DataFrame,
    climates: Collection[str],
) -> None:
    """Refuse policies that name what the data lack."""
    problems, names = Problems(), set(scenarios.scenario)
    if simus.baseline.isna().all():
        problems.add(InStudy(f"policies need a `baseline`. Choose from {some(sorted(names), 20)}."))
    for factor in (each for each in FACTORS if each.by_place):
        places = listed_places(getattr(accounting, factor.name))
        for problem in unknown(f"accounting.{factor.name}", places, _codes(simus)):
            problems.add(InStudy(problem))
    first_year = scenarios.groupby("region").first_year.min().max()
    for policy in policies:
        found = [*_policy_problems(policy, simus, names), *unknown("climate", [policy.climate], climates)]
        if policy.start_year is not None and policy.start_year < first_year:
            found.append(
                f"start_year is {policy.start_year}, before the runs. Set it to {first_year} or later."
            )
        for problem in found:
            problems.add(InStudy(f"policy '{policy.name}': {problem}"))
    problems.refuse()


def _policy_problems(policy: Policy, simus: pd.DataFrame, scenarios: set[str]) -> Iterator[str]:
    yield from rule_problems(policy, simus, scenarios)
    for setting in ("min_soc_t_c_ha", "max_n_kg_ha"):
        yield from unknown(setting, listed_places(getattr(policy, setting)), _codes(simus))
    if policy.flat_payment:
        yield from unknown("flat_payment.scenarios", policy.flat_payment.scenarios or (), scenarios)


def _codes(simus: pd.DataFrame) -> set[str]:
    return {*simus.region.dropna().unique(), *simus.country.dropna().unique()}


def read_costs(
    paths: Sequence[Path],
    source: TableSource,
    simus: pd.DataFrame,
    scenarios: pd.DataFrame,
    notes: Notes,
    headers: dict[str, str],
) -> pd.DataFrame:
    """The rows of `user_costs`. `headers` is filled with the file's name for each of our columns."""
    rows = read_table(
        paths,
        (SCENARIO, COST, SIMU_ID, REGION),
        source,
        section="costs.table",
        headers=headers,
        optional=("simu_id", "region"),
        filled=("scenario", "cost_eur_ha_yr"),
        aliases={"simu_id": ("SimUID", "simu"), "region": ("country", "place", "NUTS_ID")},
    ).to_pandas()
    rows = rows.reindex(columns=["scenario", "cost_eur_ha_yr", "simu_id", "region"])
    rows = rows.astype({"simu_id": "Int64", "region": "str"})
    rows["region"] = rows.region.where(rows.simu_id.isna())  # beside a SimU, it is only a label
    found = [
        *unknown("column scenario", rows.scenario.unique(), set(scenarios.scenario)),
        *unknown("column region", rows.region.dropna().unique(), _codes(simus)),
        *unknown("column simu_id", rows.simu_id.dropna().unique().tolist(), set(users_ids(simus))),
    ]
    rows = rows.drop_duplicates()
    if len(twice := rows[rows.duplicated(["scenario", "simu_id", "region"], keep=False)]):
        place = ", ".join(
            f"{name} {value}" for name, value in twice.iloc[0].dropna().items() if name != COST.name
        )
        found.append(
            f"{place} has several costs. Add them up, or, if they are for different places, "
            "name the `simu_id` or `region` column in costs.table.columns."
        )
    problems = Problems()
    for problem in found:
        problems.add(f"{some(paths, 3)}: {problem}")
    problems.refuse()
    units = simus[["simu_id", "region", "country"]].dropna(subset="region")
    return _by_unit(for_each_unit(rows, simus), units, notes)


def _by_unit(rows: pd.DataFrame, units: pd.DataFrame, notes: Notes) -> pd.DataFrame:
    """One cost for each unit and scenario that the table covers, from its most specific row."""
    cost = ["scenario", "cost_eur_ha_yr"]
    by_place = rows.dropna(subset="region")[["region", *cost]]
    matches = [
        units.merge(rows.dropna(subset="simu_id")[["simu_id", *cost]], on="simu_id"),
        units.merge(by_place, on="region"),
        units.merge(by_place.rename(columns={"region": "country"}), on="country"),
        units.merge(rows.loc[rows.simu_id.isna() & rows.region.isna(), cost], how="cross"),
    ]
    resolved = pd.concat(matches).drop_duplicates(["simu_id", "scenario"])
    covered = resolved.simu_id.value_counts().reindex(units.simu_id, fill_value=0)
    if len(lacking := covered.index[covered < rows.scenario.nunique()]):
        notes.add(
            "assumption",
            f"For {len(lacking):,} SimUs, the cost table lacks a scenario that it has elsewhere: it adds 0.",
            lacking,
        )
    return resolved[USER_COSTS.names]
