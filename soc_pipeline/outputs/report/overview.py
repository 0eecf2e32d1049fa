"""What every section needs to know of the land and its models. No policy changes it, so what-ifs reuse it."""

from dataclasses import dataclass

import pandas as pd

from soc_pipeline.contracts.hypercube import simulator_of
from soc_pipeline.core.errors import some
from soc_pipeline.outputs.report import held_out
from soc_pipeline.outputs.report.atlas import Atlas, build_atlas
from soc_pipeline.outputs.report.wording import amount, count, span

MAX_VIEWS = 340  # regions or countries with charts of their own: all of NUTS2, and a page of about 13 MB


@dataclass(frozen=True)
class Overview:
    names: dict[str, str]  # by region: its code, and its name if it has one
    atlas: Atlas | None
    fitted: list[str]  # the regions that have models
    offered: list[str]  # those of them that the reader can pick: the ones with the most cropland
    simulator: str  # what made the runs, in words that fit a sentence; nothing if the study has none
    scenarios: dict[str, str]  # each in words
    baselines: list[str]
    scope: list[str]  # phrases that say what the study covers
    without_model: str  # a sentence on the cropland that totals omit, if there is any
    held_out_record: str


def overview_of(
    regions: pd.DataFrame,
    simus: pd.DataFrame,
    scenarios: pd.DataFrame,
    model_simus: pd.DataFrame,
    fit_quality: pd.DataFrame,
    validation: pd.DataFrame,
) -> Overview:
    """From the tables of these names."""
    names, fitted = _names(regions, simus), sorted(fit_quality.region.unique())
    cropland_ha = simus.groupby("region").cropland_ha.sum().reindex(fitted)
    return Overview(
        names=names,
        atlas=build_atlas(regions, simus, names),
        fitted=fitted,
        offered=sorted(cropland_ha.nlargest(MAX_VIEWS).index),
        simulator=simulator_of(scenarios) if len(scenarios) else "",
        scenarios={str(name): _in_words(runs) for name, runs in scenarios.groupby("scenario")},
        baselines=sorted(model_simus.baseline.dropna().unique()),
        scope=_scope(simus, scenarios),
        without_model=_without_model(simus, fitted) if len(scenarios) else "",
        held_out_record=held_out.record(validation) if fitted else "",
    )


def _names(regions: pd.DataFrame, simus: pd.DataFrame) -> dict[str, str]:
    codes = {code: code for code in sorted(simus.region.dropna().unique())}
    named = regions.dropna(subset="name")
    return codes | {
        code: name if code in name.split() else f"{code} {name}"
        for code, name in zip(named.region, named.name, strict=True)
    }


def _in_words(runs: pd.DataFrame) -> str:
    """One scenario, whose N rate may differ between regions."""
    n, left = runs.n_applied_kg_ha.dropna(), runs.residue_retention_pct.dropna()
    words = [f"{span(n.min(), n.max())} kg N/ha"] if len(n) else []
    words += [f"{span(left.min(), left.max())}\N{NO-BREAK SPACE}% of residue left"] if len(left) else []
    return ", ".join([*words, *runs.practice.dropna().unique()])


def _scope(simus: pd.DataFrame, scenarios: pd.DataFrame) -> list[str]:
    words = []
    if len(simus):
        words += [count(simus.region.nunique(), "region"), f"{count(len(simus), 'simulation unit')} (SimUs)"]
        words.append(f"{amount(simus.cropland_ha.sum(), 'ha')} of cropland")
    if len(scenarios):
        years = span(scenarios.first_year.min(), scenarios.last_year.max())
        words.append(
            f"{count(scenarios.scenario.nunique(), 'scenario')} of {simulator_of(scenarios)}, {years}"
        )
    return words


def _without_model(simus: pd.DataFrame, fitted: list[str]) -> str:
    lacking = simus[~simus.region.isin(fitted)]
    if lacking.empty:
        return ""
    places = some(sorted(lacking.region.fillna("SimUs in no region").unique()))
    return (
        f"Totals omit {places}, where {amount(lacking.cropland_ha.sum(), 'ha')} of the study's "
        f"{amount(simus.cropland_ha.sum(), 'ha')} of cropland have no model."
    )
