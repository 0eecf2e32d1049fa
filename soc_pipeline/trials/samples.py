"""From a trial's rows to one row per plot: samples are layers, layers make cores, and cores make plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from soc_pipeline.core.errors import InputError, InStudy, some
from soc_pipeline.sources.readers.settings import as_toml
from soc_pipeline.trials.design import FEWEST_PLOTS, as_label
from soc_pipeline.trials.replicates import check_replicates
from soc_pipeline.trials.rows import DENSITY, NITROGEN, STONES, read_rows, with_layers
from soc_pipeline.trials.settings import LABELS, STOCK_UNITS, Trial
from soc_pipeline.trials.stocks import core_stocks, implausible, plot_means
from soc_pipeline.trials.tables import CONCENTRATION, STOCK

CORE = ["plot", "core", "time"]  # together they name a core; `time` is "baseline" or "outcome"
# Names that a covariate cannot have. The site may be one.
RESERVED = {"outcome", "area_ha", "label", "time", "field", "file", "row", "carbon", "unit", *LABELS}
RESERVED -= {"site"}


@dataclass(frozen=True, eq=False)
class SampledPlots:
    plots: pd.DataFrame  # the columns of `trial_plots`, and the covariates
    flags: pd.DataFrame  # the columns of `trial_flags`
    assumptions: list[str]  # what was assumed or left out
    headers: dict[str, str]  # the file's header for each of our columns that it has


def read_plots(trial: Trial, paths: Sequence[Path]) -> SampledPlots:
    """Each plot's carbon before and after treatment, down to the trial's depth."""
    if taken := RESERVED.intersection(trial.covariates + trial.categories):
        raise InputError(
            InStudy(
                f"'{min(taken)}' is one of our own names. Call the covariate otherwise, "
                "and map it in columns."
            )
        )
    assumptions: list[str] = []
    headers: dict[str, str] = {}
    rows = _selected(trial, read_rows(trial, paths, headers), assumptions)
    plots_are_named = "plot" in rows
    rows = with_layers(trial, _with_plots(rows, assumptions), headers)
    samples = _by_time(trial, _with_cores(trial, rows, assumptions), assumptions)
    assumptions += check_replicates(trial, samples, plots_are_named)
    unit = STOCK if trial.unit in STOCK_UNITS or DENSITY in samples else CONCENTRATION

    plots = _plot_columns(trial, samples).assign(unit=unit)
    means = plot_means(_cores(trial, samples, assumptions), ["time", "plot"], "carbon").set_index("plot")
    for time in ("baseline", "outcome"):
        found = means[means["time"] == time].reindex(plots.index)
        plots[time], plots[f"{time}_std_error"] = found["mean"], found["std_error"]
        plots[f"{time}_cores"] = found["cores"].fillna(0).astype(int)
    if (samples["time"] == "baseline").any() and plots["baseline"].isna().all():
        raise InputError("No plot has a baseline. Fill it in, or take the column out of the study.")
    return SampledPlots(plots.reset_index(), _flags(trial, samples), assumptions, headers)


def _selected(trial: Trial, rows: pd.DataFrame, assumptions: list[str]) -> pd.DataFrame:
    """The rows that `keep`, `drop` and `years` leave."""

    def matching(setting: str, name: str, values: Sequence[object]) -> pd.Series:
        if name not in rows:
            raise InputError(f'{setting} needs a column {name}. Name it: columns = {{ {name} = "..." }}.')
        found, wanted = rows[name].map(as_label), [as_label(value) for value in values]
        if absent := [f"'{value}'" for value in wanted if not (found == value).any()]:
            raise InputError(
                f"{setting}: no row has {some(absent)} in '{name}', which holds {some(found.unique())}."
            )
        return found.isin(wanted)

    used = pd.Series(True, rows.index)
    for name, values in trial.keep.items():
        used &= matching("keep", name, values)
    for name, values in trial.drop.items():
        used &= ~matching("drop", name, values)
    if not used.all():
        assumptions.append(
            f"keep and drop leave out {rows['row'][~used].nunique()} of {rows['row'].nunique()} rows."
        )
    if trial.years:
        used &= matching("years", "year", trial.years)
    elif "year" in rows and len(years := np.unique(rows["year"][used])) > 1:
        ends = [int(years[-1])] if "baseline" in rows else [int(years[0]), int(years[-1])]
        raise InputError(
            f"The rows are of several years ({some([f'{year:g}' for year in years])}). Choose those of the "
            f"{'outcome' if 'baseline' in rows else 'baseline and the outcome'}, as in years = "
            f"{as_toml(ends)}."
        )
    if not used.any():
        raise InputError("keep, drop and years leave no row. Loosen them.")
    return rows[used]


def _with_plots(rows: pd.DataFrame, assumptions: list[str]) -> pd.DataFrame:
    """With a `plot` whose name is unique in the whole trial."""
    if "plot" not in rows:
        if "block" not in rows or rows["block"].nunique() < FEWEST_PLOTS:
            raise InputError(
                'Say what was randomised: columns = { plot = "..." }, or a block with 3 or more values.'
            )
        assumptions.append("With no plot column, the rows of one arm in one block are taken as one plot.")
    arm = rows["arm"].map(as_label)
    plot = rows.get("plot", arm)
    return rows.assign(arm=arm, plot=rows["block"] + " / " + plot if "block" in rows else plot)


def _with_cores(trial: Trial, rows: pd.DataFrame, assumptions: list[str]) -> pd.DataFrame:
    """With a `core` and a layer in every row. `named_core` is empty unless the file names the cores."""
    layer = {"top_cm": rows.get("top_cm", 0.0), "bottom_cm": rows.get("bottom_cm", trial.depth_cm)}
    if "core" in rows:
        return rows.assign(core="core " + rows["core"], named_core=rows["core"], **layer)
    if "top_cm" not in rows or trial.layers:  # each row of the file is a whole core
        return rows.assign(core="data row " + rows["row"].astype(str), named_core="", **layer)
    repeat = rows.groupby([name for name in ("plot", "year", "top_cm") if name in rows]).cumcount()
    if repeat.any():
        assumptions.append(
            "With no core column, a plot's repeated layers are matched into cores in their order."
        )
    return rows.assign(core="core " + (repeat + 1).astype(str) if repeat.any() else "", named_core="")


def _by_time(trial: Trial, rows: pd.DataFrame, assumptions: list[str]) -> pd.DataFrame:
    """A row per layer of a core at one `time`, with its `carbon`."""
    after = rows.assign(time="outcome", carbon=rows["outcome"])
    if trial.years and len(trial.years) == 2:
        if "baseline" in rows:
            raise InputError(
                "The baseline is given both as a column and by years. Set years = "
                f"{as_toml(trial.years[1:])}."
            )
        is_baseline = rows["year"].map(as_label) == as_label(trial.years[0])
        return after.assign(time=np.where(is_baseline, "baseline", "outcome"))
    if "baseline" not in rows:
        return after
    before = rows.assign(time="baseline", carbon=rows["baseline"])
    for name in (DENSITY, STONES, NITROGEN):
        if f"baseline_{name}" in rows:
            before[name] = rows[f"baseline_{name}"]
            if name != NITROGEN and name not in rows:
                raise InputError(f"There is a baseline_{name} but no {name}. Name it in columns.")
        elif name == NITROGEN and name in rows:
            before[name] = np.nan
        elif name == DENSITY and name in rows:
            assumptions.append(
                "The baseline has no bulk density of its own, so the outcome's is used for it."
            )
    return pd.concat([before, after], ignore_index=True)


def _cores(trial: Trial, samples: pd.DataFrame, assumptions: list[str]) -> pd.DataFrame:
    """Each core's `carbon` down to the trial's depth: a stock, or else a mean concentration by thickness."""
    layers = samples.assign(carbon_pct=samples["carbon"])
    given_as_stock = trial.unit in STOCK_UNITS
    has_density = not given_as_stock and DENSITY in samples
    if has_density and trial.stocks == "equivalent_mass":
        within = "block" if "block" in samples else None
        cores = core_stocks(layers, CORE, trial.depth_cm, trial.stocks, trial.reference_mass_t_ha, within)
        masses = dict.fromkeys(f"{mass:,.0f}" for mass in cores["soil_t_ha"].agg(["min", "max"]))
        assumptions.append(f"Stocks are those of an equivalent soil mass of {' to '.join(masses)} t/ha.")
        return cores.rename(columns={"soc_t_c_ha": "carbon"})
    if trial.reference_mass_t_ha is not None:
        raise InputError(
            InStudy(
                'reference_mass_t_ha needs concentrations, a bulk density and stocks = "equivalent_mass".'
            )
        )
    if not has_density:
        # At a density of 1, a layer's stock is its concentration times its thickness.
        layers = layers.drop(columns=STONES, errors="ignore").assign(**{DENSITY: 1.0})
        if given_as_stock:
            layers["carbon_pct"] /= layers["bottom_cm"] - layers["top_cm"]
    # Deeper layers play no part, but a core that has only such layers must still be named as faulty.
    uppermost = layers.groupby(CORE)["top_cm"].transform("min") == layers["top_cm"]
    needed = layers[uppermost | (layers["top_cm"] < trial.depth_cm)]
    cores = core_stocks(needed, CORE, trial.depth_cm, "fixed_depth")
    return cores.assign(carbon=cores["soc_t_c_ha"] / (1 if has_density or given_as_stock else trial.depth_cm))


def _plot_columns(trial: Trial, samples: pd.DataFrame) -> pd.DataFrame:
    """Labels, area and covariates by plot. Numbers are means by thickness, from before treatment if there."""
    constant = list(dict.fromkeys(("block", "site", "arm", "area_ha", *trial.categories)))
    grouped = samples.groupby("plot")[[name for name in constant if name in samples]]
    for name, counts in grouped.nunique().items():
        if counts.max() > 1:
            found = samples.loc[samples["plot"] == counts.idxmax(), name].dropna().unique()
            raise InputError(
                f"Plot {counts.idxmax()} has more than one {name}: {some(found)}. Correct its rows, or give "
                "each plot a name of its own in a plot column."
            )
    absent = {"block": None, "site": None, "area_ha": np.nan}
    plots = grouped.first().assign(**{name: empty for name, empty in absent.items() if name not in samples})
    thickness = (samples["bottom_cm"].clip(upper=trial.depth_cm) - samples["top_cm"]).clip(lower=0)
    for name in (name for name in trial.covariates if name != "baseline"):
        parts = pd.DataFrame({"sum": samples[name] * thickness, "weight": samples[name].notna() * thickness})
        sums = parts.groupby([samples["plot"], samples["time"]]).sum()
        # "baseline" sorts before "outcome". Rounding keeps a value that is the same in all layers exactly so.
        plots[name] = (sums["sum"] / sums["weight"]).groupby("plot").first().round(12)
    return plots


def _flags(trial: Trial, samples: pd.DataFrame) -> pd.DataFrame:
    """The samples that lack a value which their core needs, or that look implausible."""
    needed = ["carbon", *(name for name in (DENSITY, STONES) if DENSITY in samples and name in samples)]
    lacking = samples[needed].isna() & (samples[["top_cm"]] < trial.depth_cm).to_numpy()
    first_lacking = lacking[lacking.any(axis=1)].idxmax(axis=1)
    incomplete = first_lacking.map("{} is missing, so the core is not used".format).astype(str)
    carbon = "soc_t_c_ha" if trial.unit in STOCK_UNITS else "carbon_pct"
    alike = [name for name in ("block", "time", "top_cm") if name in samples]
    reasons = incomplete.combine_first(implausible(samples.assign(**{carbon: samples["carbon"]}), alike))
    flagged = samples.loc[reasons.index]
    names = [
        ", ".join(filter(None, (row.plot, row.core, row.time, f"{row.top_cm:g}-{row.bottom_cm:g} cm")))
        for row in flagged[[*CORE, "top_cm", "bottom_cm"]].itertuples()
    ]
    flags = pd.DataFrame({"sample": names, "plot": flagged["plot"], "reason": reasons})
    return flags.drop_duplicates("sample")
