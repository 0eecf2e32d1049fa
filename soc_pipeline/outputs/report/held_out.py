"""The meta-models' record on data that their fits did not see, from the table `validation` and its sample."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from soc_pipeline.outputs.report import charts
from soc_pipeline.outputs.report.blocks import Field, Figure, Listing, label
from soc_pipeline.outputs.report.charts import Chart
from soc_pipeline.outputs.report.wording import MODELS, RESPONSES, count, number, percent
from soc_pipeline.sources.geo.weighting import weighted_means

HELD_OUT = {"simus": "unseen SimUs", "years": "later years"}


def scores_in_use(validation: pd.DataFrame) -> pd.DataFrame:
    """The rows of the model that results rest on, each with its `test` in words."""
    pools = validation[validation.model == "pools"]
    return _with_tests(pools if len(pools) else validation)


def _with_tests(scores: pd.DataFrame) -> pd.DataFrame:
    return scores.assign(test=scores.response.map(RESPONSES) + ", " + scores.held_out.map(HELD_OUT))


def _pooled(validation: pd.DataFrame) -> pd.DataFrame:
    """Scores over the held-out rows of all regions together."""
    keys = [validation[key] for key in ("model", "response", "held_out")]
    mean = partial(weighted_means, weights=validation.n_rows, by=keys)
    scores = {name: np.sqrt(mean(validation[name] ** 2)) for name in ("rmse", "no_change_rmse")}
    scores["coverage"] = mean(validation.coverage)
    return pd.DataFrame(scores).reset_index()


def record(validation: pd.DataFrame) -> str:
    """In a sentence for each test."""
    if validation.empty:
        return "There were too few data to hold any out."
    scores = _pooled(scores_in_use(validation))
    response = "effect" if "effect" in scores.response.tolist() else scores.response.iloc[0]
    what, naive = ("a practice's effect", "no effect") if response == "effect" else ("the stock", "no change")
    sentences = []
    for row in scores[scores.response == response].itertuples():
        text = f"On {HELD_OUT[row.held_out]}, the error in {what} is typically {number(row.rmse, 2)} t C/ha"
        if pd.notna(row.no_change_rmse):
            text += f", against {number(row.no_change_rmse, 2)} for assuming {naive}"
        if pd.notna(row.coverage):
            text += f"; the 90\N{NO-BREAK SPACE}% band held {percent(row.coverage)} of values"
        sentences.append(f"{text}.")
    return " ".join(sentences)


def of_all_regions(validation: pd.DataFrame) -> Iterator[Figure]:
    """`validation` also has each region's `name`."""
    if validation.empty:
        return
    colours = dict(zip(MODELS, charts.PALETTE, strict=False))
    # One large error can shrink the other bars to nothing, so each has its figure.
    bars = [
        charts.bars(rows.test, rows.rmse, MODELS[name], colours[name])
        | {"texttemplate": "%{x:.2~r}", "textposition": "auto"}
        for name, rows in _with_tests(_pooled(validation)).groupby("model")
    ]
    yield Figure(
        "Error on held-out data",
        "The root mean square error on data that the fit did not see, over all regions. Shorter is better.",
        Chart(bars, "Error (t C/ha)", layout=charts.BAR_LAYOUT),
    )
    scores = scores_in_use(validation).dropna(subset="coverage")
    if len(scores):
        dots = charts.points(100 * scores.coverage, charts.short_lines(scores.test), size=9, opacity=0.45)
        layout = charts.rows_layout(scores.test.unique()) | charts.rule(90) | {"xaxis": {"range": [-2, 102]}}
        yield Figure(
            "Do the bands hold?",
            "Each dot is a region: the share of its held-out values inside the 5 to 95 % band. Honest bands "
            "scatter around 90 %; far to the left they are too narrow.",
            Chart(
                [dots | {"text": scores.name.tolist()}], "Held-out values inside the band (%)", layout=layout
            ),
        )


def scores_of_picked_region(validation: pd.DataFrame) -> Listing:
    return Listing(
        "Error on held-out data",
        scores_in_use(validation),
        (
            label("test", "What was predicted, and where"),
            Field("rmse", "Typical error", "t C/ha"),
            Field("no_change_rmse", "Error of assuming no change", "t C/ha"),
            Field("coverage", "Inside the 90 % band", "", percent),
            Field("n_rows", "Values held out", show=count),
        ),
        picker="region",
    )


def sample_of_picked_region(sample: pd.DataFrame) -> Figure:
    # The best evidence that each region has: effects on SimUs that its fit never saw.
    response = "effect" if (sample.response == "effect").any() else "soc"
    sample = sample[sample.response == response]
    sample = sample[sample.held_out == sample.groupby("region").held_out.transform("min")]
    traces = [
        charts.points("epic", "additive", MODELS["additive"], charts.ORANGE, size=5, symbol="x"),
        charts.points("epic", "predicted", MODELS["pools"], size=5),
        charts.diagonal("epic"),
    ]
    views = charts.views(sample.sort_values("epic")[["region", "epic", "predicted", "additive"]], "region")
    what = "effect" if response == "effect" else "stock"
    return Figure(
        "Held-out predictions against the runs",
        "A sample of predictions for SimUs that the fit did not see, or for later years if the region has "
        "too few SimUs. A perfect model would put every point on the line.",
        Chart(traces, f"Simulated {what} (t C/ha)", f"Predicted {what} (t C/ha)", {}, ("region",), views),
    )
