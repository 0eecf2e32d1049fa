"""The section on the models: how they do over all regions."""

from collections.abc import Iterator

import pandas as pd

from soc_pipeline.metamodel import tables
from soc_pipeline.outputs.report import charts, held_out
from soc_pipeline.outputs.report.blocks import Block, Field, Figure, Fold, Listing, Text, label
from soc_pipeline.outputs.report.charts import Chart
from soc_pipeline.outputs.report.maps import NEGLIGIBLE, change_map
from soc_pipeline.outputs.report.results import Results
from soc_pipeline.outputs.report.wording import MODELS, RESPONSES, count, percent, variable

IMPORTANCE_CAPTION = (
    "Each variable's part of the additive model's R², averaged over every order of entry (its Shapley "
    "value). It shows association, not cause."
)


def blocks(results: Results) -> Iterator[Block]:
    if not results.overview.fitted:
        return
    text = "The additive model is the meta-model paper's linear regression, fitted to each region."
    if simulator := results.overview.simulator:
        users = "; policies use direct simulation" if results.study.is_built_in else " and policy"
        text += (
            f" The pools model follows carbon as it builds up and decays, and gives every projection{users}."
            f" Both imitate {simulator}. An effect is a practice's stock less the baseline's."
        )
    yield Text(text)
    first = list(held_out.of_all_regions(results.named(results[tables.VALIDATION])))
    further: list[Block] = [*_errors(results), *_importance(results), *_listings(results)]
    if results.study.is_built_in:  # no policy rests on these models
        yield Fold([*first, *further], "How well they fit")
    else:
        yield from first
        yield Fold(further, "More on the fits")


def _importance(results: Results) -> Iterator[Figure]:
    importance = results[tables.IMPORTANCE]
    if len(importance):
        shares = importance.pivot_table("shapley_r2", "region", ["response", "variable"], fill_value=0).mean()
        yield Figure(
            "What explains soil carbon",
            f"{IMPORTANCE_CAPTION} Bars are means over {count(importance.region.nunique(), 'region')}.",
            importance_chart(shares.rename("shapley_r2").reset_index()),
        )


def _errors(results: Results) -> Iterator[Figure]:
    for reference, rows in results[tables.SOC_AGREEMENT].groupby("reference"):
        if reference == "epic":
            against, basis = "the runs", "for the baseline, over the years that the models were fitted to"
        else:
            against, basis = "measurements", "at the samples; the pools model is shown before they correct it"
        panels = {MODELS[name]: own.set_index("region").difference_pct for name, own in rows.groupby("model")}
        yield Figure(
            f"Model error against {against}",
            f"Each region's modelled mean stock less that of {against}, in percent, {basis}. Green is too "
            "high and brown too low.",
            change_map(panels, "%", reach=1, zero="No error"),
        )


def importance_chart(shares: pd.DataFrame, *picker: str) -> Chart:
    wide = shares.pivot(index=[*picker, "variable"], columns="response", values="shapley_r2")
    responses = wide.columns.tolist()
    wide = wide.sort_values(responses, ascending=False).reset_index()
    wide["variable"] = wide.variable.map(variable)
    bars = [
        charts.bars(
            "variable" if picker else wide.variable, name if picker else wide[name], RESPONSES[name], hue
        )
        for name, hue in zip(responses, charts.PALETTE, strict=False)
    ]
    views = charts.views(wide, *picker) if picker else {}
    return Chart(bars, "Share of variance explained", "", charts.BAR_LAYOUT, picker, views)


def _listings(results: Results) -> Iterator[Listing]:
    fits = results.where(tables.FIT_QUALITY, statistic="mean", response="soc")
    columns, fields = {}, [label("name", "Region")]
    for name, rows in fits.groupby("model"):
        columns[name] = rows.set_index("region").r2
        fields.append(Field(name, f"R² of the stock, {name}", "in sample", lambda r2: f"{r2:.4f}"))
    for test, rows in held_out.scores_in_use(results[tables.VALIDATION]).set_index("region").groupby("test"):
        columns |= {test: rows.rmse, f"{test} coverage": rows.coverage}
        fields += [
            Field(test, test, "error, t C/ha"),
            Field(f"{test} coverage", "Inside the band", "", percent),
        ]
    scores = pd.DataFrame(columns).rename_axis("region").reset_index()
    yield Listing("Fit by region", results.named(scores), tuple(fields))
    yield Listing(
        "The runs against measurements",
        results.named(results[tables.OBSERVATION_FIT]),
        (
            label("name", "Region"),
            Field("n_observations", "Measurements", show=count),
            Field("epic_bias_t_c_ha", "Bias of the runs", "t C/ha"),
            Field("rmse_without", "Error without them", "t C/ha"),
            Field("rmse_with", "Error with them", "t C/ha"),
        ),
    )
    gaps = results[tables.START_GAP]
    yield Listing(
        "The soil map against the runs' starting stock",
        results.named(gaps[gaps.gap_t_c_ha.abs() > NEGLIGIBLE]),
        (
            label("name", "Region"),
            Field("map_t_c_ha", "Map", "t C/ha"),
            Field("epic_t_c_ha", "Runs", "t C/ha"),
            Field("gap_t_c_ha", "Map less runs", "t C/ha"),
        ),
        "The regions in which they differ. These are means over the SimUs that have runs, not weighted by "
        "area. The gap never counts as change.",
        folded=True,
    )
