"""Finds pairs of scenarios that differ in one practice, and reads their difference from the runs."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from soc_pipeline.evidence.errors import JUDGED_YEAR
from soc_pipeline.lake import parquet
from soc_pipeline.soil_models.carbon_inputs import SHOOT_C_SHARE

MOST_ROWS = 5_000_000  # beyond this, evenly spread regions stand for the whole hypercube
SAME_N_KG_HA, SAME_RETENTION_PCT = 10, 2  # scenarios that differ by no more count as equal in that respect

# How a scenario's `practice` names each practice that has published figures.
PRACTICE_NAMES = {
    "straw": r"straw|residue",
    "cover crop": r"cover|catch|green.?manure",
    "ley": r"(?<![a-z])(ley|grass)",
    "manure": r"(?<!green.)(?<!green)manure|fym",
    "compost": r"compost",
    "reduced tillage": r"(reduced|min|minimum|conservation).?till|^[mr]t$",
    "no tillage": r"(no|zero).?till|direct|^[nz]t$",
}
_MEANS = ["residue_c_t_c_ha", "amendment_c_t_c_ha", "residue_removed_t_dm_ha"]


def scenario_contrasts(scenarios: pd.DataFrame) -> pd.DataFrame:
    """For each `region` and `practice`, a `scenario` with it and a `reference` without, for so many `years`.

    A named practice is set against the conventional scenario that is most like it. Among conventional
    scenarios, straw is the widest range of retention at one rate of mineral N, and N the widest range of
    that at one retention. Ties go to the pair nearest the middle of those scenarios.
    """
    is_unsuited = scenarios.filter(["combined", "interpolated"]).eq(True).any(axis=1)
    runs = scenarios[~is_unsuited].fillna({"n_applied_kg_ha": 0, "residue_retention_pct": 0})
    runs = runs.rename(columns={"n_applied_kg_ha": "n", "residue_retention_pct": "retention"})
    if "organic_n_kg_ha" in runs:
        runs["n"] -= runs.organic_n_kg_ha.fillna(0)
    middle = runs[runs.practice.isna()].groupby("region")[["n", "retention"]].transform("median")
    runs["unusual"] = (runs[["n", "retention"]] - middle).abs().sum(axis=1)
    pairs = runs.merge(runs[runs.practice.isna()], on="region", suffixes=("", "_without"))
    more_n, more_straw = pairs.n - pairs.n_without, pairs.retention - pairs.retention_without
    conventional = pairs.practice.isna()
    straw = conventional & (more_n.abs() <= SAME_N_KG_HA) & (more_straw > SAME_RETENTION_PCT)
    nitrogen = conventional & (more_straw.abs() <= SAME_RETENTION_PCT) & (more_n > SAME_N_KG_HA)
    named = pairs.practice.map({name: _published_name(name) for name in pairs.practice.dropna().unique()})
    last_year = np.minimum(pairs.last_year, pairs.last_year_without)
    pairs = pairs.assign(
        practice=named.astype(object).mask(straw, "straw").mask(nitrogen, "mineral N"),
        order=np.select([straw, nitrogen], [-more_straw, -more_n], more_n.abs() + more_straw.abs()).round(),
        reference=pairs.scenario_without,
        years=np.minimum(last_year - pairs.first_year + 1, JUDGED_YEAR),
    )
    chosen = pairs.dropna(subset="practice").sort_values(["order", "unusual", "scenario", "reference"])
    columns = ["region", "practice", "scenario", "reference", "first_year", "years"]
    return chosen.drop_duplicates(["region", "practice"])[columns]


def simulated_contrasts(
    hypercube: Sequence[Path], scenarios: pd.DataFrame, simus: pd.DataFrame
) -> pd.DataFrame:
    """`scenario_contrasts` for each SimU that has both runs, with the SimU's soil and its `weight_ha`.

    `gain_t_c_ha` is the difference in stocks after the contrast's years. The yearly carbon inputs of the
    scenario are `plant_c` and `amendment_c`, and the reference's end in `_reference`.
    """
    contrasts = scenario_contrasts(scenarios)
    if contrasts.empty or not hypercube:
        return contrasts[:0]
    rows = (scenarios.n_simus * (scenarios.last_year - scenarios.first_year + 1)).sum()
    summaries = _run_summaries(sorted(hypercube)[:: int(rows // MOST_ROWS) + 1], contrasts)
    key = ["region", "scenario", "first_year", "years"]
    paired = contrasts.merge(summaries, on=key).merge(
        summaries.rename(columns={"scenario": "reference"}),
        on=["region", "reference", "first_year", "years", "simu_id"],
        suffixes=("", "_reference"),
    )
    # Runs that do not report their residues still show the straw that one leaves and the other takes.
    straw_left = (paired.residue_removed_t_dm_ha_reference - paired.residue_removed_t_dm_ha) * SHOOT_C_SHARE
    unreported = paired.residue_c_t_c_ha.isna() & (paired.practice == "straw") & (straw_left >= 0)
    paired = paired.assign(
        gain_t_c_ha=paired.soc_t_c_ha - paired.soc_t_c_ha_reference,
        plant_c=paired.residue_c_t_c_ha.mask(unreported, straw_left),
        plant_c_reference=paired.residue_c_t_c_ha_reference.mask(unreported, 0),
        amendment_c=paired.amendment_c_t_c_ha.fillna(0),
        amendment_c_reference=paired.amendment_c_t_c_ha_reference.fillna(0),
    )
    weight_ha = simus.cropland_ha.fillna(simus.area_ha).fillna(1)
    land = simus.filter(["simu_id", "weather_cell", "soc0_t_c_ha", "clay_pct"]).assign(weight_ha=weight_ha)
    paired = paired.merge(land, on="simu_id")
    return paired[paired.gain_t_c_ha.notna() & (paired.weight_ha > 0)]


def _published_name(practice: str) -> str | None:
    found = [name for name, pattern in PRACTICE_NAMES.items() if re.search(pattern, practice, re.IGNORECASE)]
    return found[0] if len(found) == 1 else None


def _run_summaries(files: Sequence[Path], contrasts: pd.DataFrame) -> pd.DataFrame:
    """Each run's last stock and mean flows over the years of its contrasts, averaged over climates."""
    columns = ["simu_id", "region", "scenario", "year", "soc_t_c_ha", "start_year", "end_year", *_MEANS]
    wanted = pc.field("scenario").isin(sorted({*contrasts.scenario, *contrasts.reference}))
    wanted &= pc.field("year") < (contrasts.first_year + contrasts.years).max()
    pieces = [parquet.read([file], columns).filter(wanted) for file in files]
    rows = pa.concat_tables(pieces, promote_options="default").to_pandas().reindex(columns=columns)
    rows = rows.merge(contrasts[["region", "first_year", "years"]].drop_duplicates())
    last_year = rows.first_year + rows.years - 1
    is_timed = (rows.start_year > rows.first_year) | (rows.end_year < last_year)
    rows["soc_t_c_ha"] = rows.soc_t_c_ha.where(rows.year == last_year)
    rows = rows[rows.year.between(rows.first_year, last_year) & ~is_timed]
    runs = rows.groupby(["region", "first_year", "years", "simu_id", "scenario"], as_index=False)
    return runs[["soc_t_c_ha", *_MEANS]].mean()
