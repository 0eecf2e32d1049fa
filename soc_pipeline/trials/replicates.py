"""Whether the rows of a plot may be averaged: cores may, but layers, dates and campaigns may not.

The evidence is in the columns that the study does not name. All thresholds here are judgements.
"""

import re
from contextlib import suppress

import pandas as pd

from soc_pipeline.core.errors import InputError, some
from soc_pipeline.core.schema import Column
from soc_pipeline.sources.readers.settings import TableFormat, as_toml
from soc_pipeline.sources.readers.table import DATE, read_table
from soc_pipeline.trials.rows import UNREAD
from soc_pipeline.trials.settings import Trial

ONE_SAMPLING_DAYS = 14  # coring a trial can take several days
DESIGN_SHARE = 0.8  # of the plots must have the same values, for a column to be part of the design
UNLIKE = 1.25  # replicates do not differ by this factor on average over all plots

# Words in a header, in English, German, French, Spanish, Italian and Dutch.
DEPTH_WORDS = "depths?|layers?|horizon|increment|\\w*tiefe|schicht|profondeur|profundidad|profondita|diepte"
TIME_WORDS = (
    "dates?|years?|yr|months?|seasons?|time|timepoint|campaign|sampling|survey|round|visit|occasion|period|"
    "phase|wave|datum|jahr|termin|kampagne|annee|année|campagne|fecha|año|anno|jaar"
)
CORE_WORDS = "cores?|reps?|replicates?|(sub)?samples?|subplot|id|point|position|auger|probe|lab|aliquot"
# What gives a sampling or a layer away inside a value, such as `P1 2016` or `P1 0-10`.
SAMPLING = (
    r"(?i)(?<![a-z\d])((?:18|19|20)\d\d|before|after|pre|post|baseline|initial|final|start|end)(?![a-z\d])"
)
LAYER = r"(?i)(?<![\d.])(\d{1,3} ?(?:-|_|to) ?\d{1,3}(?= ?cm|$)|topsoil|subsoil)"


def check_replicates(trial: Trial, samples: pd.DataFrame, plots_are_named: bool) -> list[str]:
    """Refuse rows that would be averaged although they are not replicates. Returns what is assumed.

    `samples` has a row for each layer of a core at one `time`, with its `plot` and `carbon`.
    """
    together = samples.groupby(["plot", "time", "top_cm"]).ngroup()
    repeated = together.duplicated(keep=False)
    samples, together = samples[repeated], together[repeated]
    assumptions = []
    for name in samples.columns[samples.columns.str.startswith(UNREAD)]:
        heading, values = name.removeprefix(UNREAD), samples[name].dropna()
        differs = values.groupby(together).transform("nunique") > 1
        if heading in trial.average_over or not differs.any():
            continue
        if (days := _as_dates(values, trial)) is not None:
            by_group = days.groupby(together)
            differs &= (by_group.transform("max") - by_group.transform("min")).dt.days > ONE_SAMPLING_DAYS
            apart = differs.any()
        else:
            apart = _tells_depth_or_time(heading, values, together)
        if not apart and days is None and _in_most_plots(values, together) and not _has(heading, CORE_WORDS):
            # Without a plot column, it may well be a second treatment within the block.
            means = samples["carbon"].groupby(values).mean()
            apart = means.max() > UNLIKE * means.min() or (plots_are_named and not _counts(values))
            assumptions.append(f"Rows of one plot that differ in '{heading}' are averaged.")
        if apart:
            first = differs.idxmax()
            found = values[together[values.index] == together[first]]
            raise InputError(_refusal(trial, samples.at[first, "plot"], heading, found, days))
    _refuse_several_files(samples, together)
    return assumptions


def _tells_depth_or_time(heading: str, values: pd.Series, together: pd.Series) -> bool:
    if _has(heading, f"{DEPTH_WORDS}|{TIME_WORDS}") and 2 * values.nunique() <= len(values):
        return True  # a measurement, such as `ph_depth_1`, would have more different values
    layers, samplings = (values.str.extract(pattern)[0].dropna() for pattern in (LAYER, SAMPLING))
    from_the_surface = layers.str.match("(?i)0|topsoil").any()
    return (from_the_surface and _in_most_plots(layers, together)) or _in_most_plots(samplings, together)


def _in_most_plots(values: pd.Series, together: pd.Series) -> bool:
    """Whether most plots have the same two or more values, as they do for layers and not for sample ids."""
    sets = values.groupby(together).agg(frozenset).astype(object)
    several = sets[[len(each) > 1 for each in sets]].value_counts()
    return len(several) > 0 and several.iloc[0] >= max(2, DESIGN_SHARE * together.nunique())


def _has(heading: str, words: str) -> bool:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower()
    return any(re.fullmatch(words, word) for word in re.findall(r"[^\W\d_]+", parted))


def _counts(values: pd.Series) -> bool:
    """Whether the values only count: 1, 2, 3, or a, b, c."""
    distinct = sorted(values.str.lower().unique(), key=lambda value: (len(value), value))
    numbers = [str(number) for number in range(len(distinct) + 1)]
    return distinct in (numbers[:-1], numbers[1:], list("abcdefghijklmnopqrstuvwxyz"[: len(distinct)]))


def _as_dates(values: pd.Series, trial: Trial) -> pd.Series | None:
    """None unless all the values are dates. If nothing settles their order, the day is taken to go first."""
    if values.str.match(r"\d{1,4}[-/. ]\w+[-/. ]\d{2}|(19|20)\d{6}$").all():
        for order in (trial.date_order, "dmy"):
            with suppress(InputError):
                frame, form = values.to_frame("day"), TableFormat(date_order=order)
                days = read_table(frame, [Column("day", DATE, "")], form, section="trials")
                return pd.Series(pd.to_datetime(days["day"].to_numpy()), values.index)
    return None


def _refusal(trial: Trial, plot: str, heading: str, found: pd.Series, days: pd.Series | None) -> str:
    """`found` holds the values of one plot."""
    name, samplings = as_toml(heading), list(found.unique())
    if days is not None and days[found.index].dt.year.nunique() > 1:
        samplings = sorted(days[found.index].dt.year.unique().tolist())
    elif found.str.fullmatch(r"(18|19|20)\d\d").all():
        samplings = sorted(map(int, samplings))
    remedies = []
    if days is None and not _has(heading, TIME_WORDS) and found.str.match(r"-?\d{1,3}(?!\d)").all():
        remedies.append(f"If these are depths, add depth = {name} to columns.")
    if _has(heading, DEPTH_WORDS):
        remedies.append("Layers need depths, such as 0-10, or columns top_cm and bottom_cm.")
    elif not trial.years:
        years = as_toml([samplings[0], samplings[-1]])
        remedies.append(
            f"If these are samplings, add year = {name} to columns and set years = {years}, the baseline "
            "first."
        )
    return (
        f"The rows of plot {plot} differ in '{heading}' ({some(found.unique(), 4)}), so they may not be "
        f"averaged. {' '.join([*remedies, 'To use'])} only some, set keep = {{ {name} = "
        f"{as_toml([found.iloc[-1]])} }}. If they are replicates, set average_over = "
        f"{as_toml([*trial.average_over, heading])}."
    )


def _refuse_several_files(samples: pd.DataFrame, together: pd.Series) -> None:
    """A file for each sampling or layer has nothing in its rows to tell them apart."""
    files = samples["file"].groupby([together, samples["named_core"]])
    if (spread := files.transform("nunique") > 1).any():
        plot = samples.at[spread.idxmax(), "plot"]
        raise InputError(
            f"Plot {plot} has rows in {some(samples['file'][samples['plot'] == plot].unique(), 3)}, and "
            "nothing says how they differ. Give the files a column year or depth or, for replicates, core."
        )
