"""The section on inputs and assumptions."""

from collections.abc import Iterator

import pandas as pd

from soc_pipeline.contracts.simus import SIMUS, SOIL
from soc_pipeline.contracts.weather import WEATHER_MONTHLY
from soc_pipeline.core.settings import Section
from soc_pipeline.evidence.tables import EXPERIMENT_EFFECTS
from soc_pipeline.lake.manifest import versions
from soc_pipeline.metamodel.tables import MODEL_SIMUS
from soc_pipeline.outputs.report.blocks import Block, Field, Figure, Fold, Listing, Text, label
from soc_pipeline.outputs.report.maps import level_map
from soc_pipeline.outputs.report.results import Results
from soc_pipeline.outputs.report.wording import (
    TONNES,
    amount,
    change,
    count,
    exact,
    span,
    typeset,
    unit_of,
    variable,
    variable_with_unit,
)
from soc_pipeline.simulation.tables import PRACTICES, SCENARIO_COSTS, TODAYS_PRACTICE
from soc_pipeline.sources.geo.weighting import weighted_means


def scope(results: Results) -> str:
    """What the study covers, in a line."""
    words = list(results.overview.scope)
    if len(effects := results[EXPERIMENT_EFFECTS]):
        words.append(count(effects.site.nunique(), "long-term experiment"))
    if results.study.trial_names:
        words.append(count(len(results.study.trial_names), "field trial"))
    return " · ".join(words)


def land(results: Results) -> Iterator[Block]:
    if len(weather := results.read(WEATHER_MONTHLY, ["weather_cell", "year"]).to_pandas(use_threads=False)):
        cells = count(weather.weather_cell.nunique(), "cell")
        yield Text(f"The weather covers {cells}, {span(weather.year.min(), weather.year.max())}.")
    if len(results[SIMUS]):
        if not results.overview.atlas:
            yield Text("The report has no maps, since the study gives no boundaries or positions.")
        yield Fold(list(_coverage(results)), "Cropland and soil by region")
    figures = [
        Field(each.name, each.description.rstrip("."), each.unit) for each in TODAYS_PRACTICE.columns[1:]
    ]
    today = results.named(results[TODAYS_PRACTICE])
    yield Listing("Today's practice, as assumed", today, (label("name", "Region"), *figures), folded=True)
    yield Listing(
        "Scenarios",
        pd.DataFrame(results.overview.scenarios.items(), columns=["scenario", "words"]).assign(
            baseline=lambda rows: rows.scenario.map(results[MODEL_SIMUS].baseline.value_counts())
        ),
        (
            *(label("scenario", "Scenario"), label("words", "Practice")),
            Field("baseline", "Baseline of", "SimUs", count),
        ),
        folded=True,
    )


def assumptions(results: Results) -> Iterator[Block]:
    study = results.study
    if len(results[PRACTICES]):
        yield _practices(results)
    if study.policies or study.trial_names:
        yield _settings("Prices", study.prices)
        yield Listing(
            "Local prices",
            pd.DataFrame([price.model_dump() for price in study.prices.local]),
            (
                *(label("place", "Place"), label("crop", "Crop"), Field("n_eur_kg", "N", "EUR/kg", exact)),
                Field("grain_eur_t_dm", "Grain", "EUR/t", exact),
                Field("straw_eur_t_dm", "Straw", "EUR/t", exact),
            ),
        )
        if study.costs.table:
            yield Text("The study adds further costs from its own table.")
        if study.costs.practices_eur_ha_yr:
            yield Text(f"Costs of practices, in EUR/ha a year: {_shown(study.costs.practices_eur_ha_yr)}.")
        yield _settings("Emission factors and discounts", study.accounting)
    yield Listing(
        "Versions",
        pd.DataFrame(versions().items(), columns=["package", "version"]),
        (label("package", "Package"), label("version", "Version")),
        f"Random draws use the seed {study.seed}. The lake's manifest has the checksum of every input.",
        folded=True,
    )


def _coverage(results: Results) -> Iterator[Block]:
    simus = results[SIMUS]
    by_region = simus.groupby("region")
    frame = by_region.agg(n_simus=("simu_id", "size"), cropland_ha=("cropland_ha", "sum"))
    fields = [label("name", "Region"), Field("n_simus", "SimUs", show=count)]
    if len(models := results[MODEL_SIMUS]):
        frame["simulated"] = (models.n_runs > 0).groupby(models.region).sum()
        fields.append(Field("simulated", "With runs of their own", "SimUs", count))
    fields.append(Field("cropland_ha", "Cropland", "ha"))
    yield Figure(
        "Cropland",
        "The area that totals and policies count in each region. Darker regions have more.",
        level_map({"": frame.cropland_ha / 1000}, "thousand ha"),
    )
    soil = [column.name for column in SOIL if column.name in simus]
    for name in soil:
        frame[name] = weighted_means(simus[name], simus.cropland_ha, simus.region)
        fields.append(Field(name, variable(name), unit_of(name)))
    for name in soil[:1]:
        yield Figure(
            f"The soil supplied: {variable(name).lower()}",
            "The mean over each region's cropland, where it has a value. Darker is higher.",
            level_map({"": frame[name]}, variable_with_unit(name)),
        )
    note = "Soil values are means over the cropland that has one." if soil else ""
    yield Listing("Coverage by region", results.named(frame.reset_index()), tuple(fields), note)


def _practices(results: Results) -> Listing:
    """What each built-in practice is taken to cost and to do, as means over the land."""
    cropland_ha = results[SIMUS].groupby("region").cropland_ha.sum()
    practices = results[PRACTICES].assign(cropland_ha=lambda rows: rows.region.map(cropland_ha))
    practices = practices.merge(results[SCENARIO_COSTS].rename(columns={"scenario": "practice"}))
    practices["cost_eur_ha_yr"] /= practices.room_pct.replace(0, 100) / 100  # per hectare that it takes
    room_ha = practices.cropland_ha * practices.room_pct / 100
    per_ha = (
        Field("cost_eur_ha_yr", "Own cost", "EUR/ha a year"),
        Field("emissions_t_co2e_ha_yr", "Own emissions", f"{TONNES}/ha a year"),
        Field("harvest_change_pct", "Harvest", "change, %", change),
        Field("n_change_kg_ha", "Synthetic N", "change, kg/ha"),
    )
    means = {
        each.column: weighted_means(practices[each.column], room_ha, practices.practice) for each in per_ha
    }
    return Listing(
        "The practices",
        pd.DataFrame(means | {"room_ha": room_ha.groupby(practices.practice).sum()}).reset_index(),
        (label("practice", "Practice", results.name), Field("room_ha", "Room", "ha", amount), *per_ha),
        "Means over the land that has room for each. The own cost leaves out harvests, straw and fertiliser, "
        "and the crops that a ley displaces are counted apart.",
    )


def _settings(title: str, section: Section) -> Listing:
    fields = (label("setting", "Setting"), label("value", "Value"), label("origin", "Set by"))
    meaning = label("meaning", "Meaning, and source of the default")
    return Listing(title, pd.DataFrame(_setting_rows(section)), (*fields, meaning), folded=True)


def _setting_rows(section: Section, prefix: str = "") -> Iterator[dict[str, str]]:
    """A section within the section has a row for its meaning, and one for each of its settings."""
    for name, value in section:
        if isinstance(value, tuple):  # local prices have a table of their own
            continue
        yield {
            "setting": prefix + name,
            "value": "" if isinstance(value, Section) else _shown(value),
            "origin": "the study" if name in section.model_fields_set else "default",
            "meaning": typeset(type(section).model_fields[name].description or ""),
        }
        if isinstance(value, Section):
            yield from _setting_rows(value, f"{name}: ")


def _shown(value: float | bool | dict[str, float] | None) -> str:
    if value is None:
        return "not stated"
    if isinstance(value, dict):
        return ", ".join(f"{key} {_shown(each)}" for key, each in value.items())
    return ("no", "yes")[value] if isinstance(value, bool) else exact(value)
