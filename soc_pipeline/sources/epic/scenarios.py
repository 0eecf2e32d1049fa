"""What each scenario of a region is: its nitrogen, residue retention and categorical practice."""

import re

import numpy as np
import pandas as pd

from soc_pipeline.core.errors import InputError, some
from soc_pipeline.sources.epic import keys
from soc_pipeline.sources.epic.columns import (
    AMENDMENT_C,
    END,
    ERODED_C,
    FILE,
    NITROGEN,
    ORGANIC_N,
    RETAINED,
    START,
)
from soc_pipeline.sources.epic.findings import Findings, Topic
from soc_pipeline.sources.epic.settings import Epic, named_practice

_TILLAGE = re.compile(r"(?:(.*)_)?r(\d\d?|100)", re.IGNORECASE)  # contill_r30 retains 30 %
_ORGANIC_SLACK = 1.05  # a nominal rate of organic N may exceed the mean of all N by this factor
_MOST_N_KG_PER_T_C = 100  # in solid manure or compost, whose C : N is seldom below 10; a judgement

_OWN_TERMS = Topic(
    "assumption",
    "Scenarios without a residue retention are modelled as practices of their own: {names}. If they have "
    "one, name its column in [epic.columns] or give it in [epic.scenarios].",
)
_INFERRED_ORGANIC_N = Topic(
    "assumption",
    "Carbon is brought to the field in {names}, so the N beyond the baseline's is taken to be organic. To "
    "state that part, give organic_n_kg_ha in [epic.columns] or [epic.scenarios].",
)


def complete_labels(rows: pd.DataFrame, epic: Epic) -> pd.DataFrame:
    """Fill in missing retention from the tillage label, and that and a run's period from the study."""
    if RETAINED not in rows:
        rows[RETAINED] = np.nan
    if "tillage" in rows:
        labels = rows["tillage"].cat.categories
        shares = {label: float(found[2]) for label in labels if (found := _TILLAGE.fullmatch(label))}
        rows[RETAINED] = rows[RETAINED].fillna(_look_up(rows["tillage"], shares))
    for name in (RETAINED, START, END):
        _fill_from_study(rows, name, rows["scenario"], epic)
    return rows


def complete_nitrogen(rows: pd.DataFrame, baselines: pd.Series, epic: Epic) -> pd.DataFrame:
    """Fill in missing N from the study: the scenario's, or the baseline's in years that follow it.

    Where some rows have organic N or an amendment, the others have none.
    """
    followed = rows["scenario"]
    if not (following := keys.follow_scenario(rows)).all():
        followed = followed.astype(str).where(following, rows["simu_id"].map(baselines)).astype("category")
    rows = rows.drop(
        columns=[
            name for name in (ORGANIC_N, AMENDMENT_C, ERODED_C) if name in rows and rows[name].isna().all()
        ]
    )
    if NITROGEN not in rows:
        rows[NITROGEN] = np.nan
    for name in (NITROGEN, ORGANIC_N):
        _fill_from_study(rows, name, followed, epic)
    for name in {ORGANIC_N, AMENDMENT_C} & set(rows):
        rows[name] = rows[name].fillna(0)
    if ORGANIC_N in rows:
        means = rows[[NITROGEN, ORGANIC_N]].groupby(followed).mean()
        if len(excess := means[means[ORGANIC_N] > means[NITROGEN] * _ORGANIC_SLACK]):
            raise InputError(
                f"{rows[FILE].iloc[0]}: scenario {excess.index[0]} has {excess[ORGANIC_N].iloc[0]:.0f} kg/ha "
                f"of organic N, but only {excess[NITROGEN].iloc[0]:.0f} of all N. Let {NITROGEN} include the "
                f"organic N, or correct {ORGANIC_N}."
            )
        rows[ORGANIC_N] = rows[ORGANIC_N].clip(upper=rows[NITROGEN])
    return rows


def infer_organic_nitrogen(rows: pd.DataFrame, baselines: pd.Series, findings: Findings) -> pd.DataFrame:
    """Where nothing says which N is organic, it is a row's N beyond its baseline's, up to what the further
    carbon can hold. The rows are in key order."""
    if AMENDMENT_C not in rows or ORGANIC_N in rows or not rows[AMENDMENT_C].any():
        return rows
    of_baseline = keys.baseline_positions(rows, baselines)
    extra_n_kg_ha, extra_t_c_ha = (
        (rows[name] - keys.at_baseline(rows[name].to_numpy(), of_baseline)).clip(lower=0)
        for name in (NITROGEN, AMENDMENT_C)
    )
    amended = rows["scenario"][rows[AMENDMENT_C] > 0].unique()
    findings.add(_INFERRED_ORGANIC_N, len(amended), names=amended)
    return rows.assign(**{ORGANIC_N: np.minimum(extra_n_kg_ha, _MOST_N_KG_PER_T_C * extra_t_c_ha).fillna(0)})


def _fill_from_study(rows: pd.DataFrame, name: str, scenarios: pd.Series, epic: Epic) -> None:
    stated = {label: getattr(scenario, name) for label, scenario in epic.scenarios.items()}
    if stated := {label: value for label, value in stated.items() if value is not None}:
        values = _look_up(scenarios, stated)
        rows[name] = rows[name].fillna(values) if name in rows else values


def _look_up(labels: pd.Series, numbers: dict[str, float]) -> pd.Series:
    by_code = np.array([*(numbers.get(label, np.nan) for label in labels.cat.categories), np.nan])
    return pd.Series(by_code[labels.cat.codes], labels.index)


def describe(rows: pd.DataFrame, epic: Epic, findings: Findings) -> pd.DataFrame:
    """The `scenarios` table of one region, from its rows in key order."""
    described = _figures(rows)
    labels = {
        name: rows.groupby("scenario")[name].unique() for name in ("practice", "tillage") if name in rows
    }
    practices = []
    for scenario, nitrogen, share in described[[NITROGEN, RETAINED]].itertuples():
        found = {name: set(by_scenario[scenario].dropna()) for name, by_scenario in labels.items()}
        choices = _practices(scenario, found, epic)
        if np.isnan(nitrogen) or len(choices) > 1:
            problem = (
                f"has no fertiliser N. Name the column of {NITROGEN} in [epic.columns], or give the rate"
                if np.isnan(nitrogen)
                else f"mixes the practices {some(sorted(name or 'conventional' for name in choices))}. "
                "Give each its own scenario name, or state the practice"
            )
            file = rows[FILE][rows["scenario"] == scenario].iloc[0]
            raise InputError(f"{file}: scenario {scenario} {problem} in [epic.scenarios].")
        findings.add(_OWN_TERMS, np.isnan(share), names=[scenario])
        practices.append(next(iter(choices), None) or (scenario if np.isnan(share) else None))
    return described.assign(practice=practices).reset_index()


def _figures(rows: pd.DataFrame) -> pd.DataFrame:
    """By scenario: its SimUs, years and mean retention, and its mean flows in the years that follow it."""
    starts, _ = keys.stretches(rows, ["simu_id", "scenario"])
    scenario = keys.codes(rows, "scenario")[starts]
    order = np.argsort(scenario, kind="stable")
    used, firsts, n_simus = np.unique(scenario[order], return_index=True, return_counts=True)

    def by_scenario(combine: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Each SimU's rows are combined first, which is several times quicker than grouping the rows."""
        return combine.reduceat(combine.reduceat(values, starts)[order], firsts)

    def mean(values: np.ndarray) -> np.ndarray:
        known = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            means = by_scenario(np.add, np.where(known, values, 0)) / by_scenario(np.add, known)
        # A mean of equal values may miss them by a rounding error.
        return means.clip(by_scenario(np.fmin, values), by_scenario(np.fmax, values))

    following, year = keys.follow_scenario(rows), rows["year"].to_numpy()
    flows = [name for name in (NITROGEN, ORGANIC_N, AMENDMENT_C) if name in rows]
    figures = {
        **{name: mean(np.where(following, rows[name], np.nan)) for name in flows},
        RETAINED: mean(rows[RETAINED].to_numpy()),
        "n_simus": n_simus,
        "first_year": by_scenario(np.minimum, year),
        "last_year": by_scenario(np.maximum, year),
    }
    return pd.DataFrame(figures, rows["scenario"].cat.categories[used].rename("scenario"))


def _practices(scenario: str, labels: dict[str, set[str]], epic: Epic) -> set[str | None]:
    """The practices that a scenario's labels name; None is conventional."""
    if scenario in epic.scenarios and (stated := epic.scenarios[scenario].practice) is not None:
        names = {stated}
    else:
        names = labels.get("practice") or {
            (found[1] or "") if (found := _TILLAGE.fullmatch(label)) else label
            for label in labels.get("tillage", ())
        }
    return {named_practice(name) for name in names}
