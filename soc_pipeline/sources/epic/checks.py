"""Checks of the study against EPIC's output.

`simus` is indexed by SimU. Those with a run have `has_baseline`, `first_stock_t_c_ha` and the largest
value of each of `HARVESTED`.
"""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import pandas as pd

from soc_pipeline.core.errors import InputError, InStudy, Problems, some
from soc_pipeline.sources.epic.climates import is_history
from soc_pipeline.sources.epic.columns import GRAIN, NITROGEN, RESIDUE_C, RETAINED, SOC, SOC0, STRAW
from soc_pipeline.sources.epic.findings import Findings, Topic
from soc_pipeline.sources.epic.settings import Epic

# Soil maps and EPIC disagree, but over a whole study not by these factors.
_SUSPECT_RATIO, _IMPOSSIBLE_RATIO = 1.6, 6
HARVESTED = (GRAIN, RESIDUE_C)
_LEAST_HARVEST_T_HA = 0.1  # in the best year of a whole study

_NO_ROWS = Topic("left_out", "Left out the regions that have no EPIC rows: {names}.")
_NO_RUN = Topic("assumption", "No EPIC run exists for {simus}. Their results come from their region's model.")
_NO_BASELINE = Topic(
    "warning", "The baseline scenario was not run for {simus}, so their runs show no effect."
)
_SYSTEM_NOT_RUN = Topic("warning", "The region of {simus} has no run of their cropping system: {names}.")
_OTHER_STOCK = Topic(
    "warning", "EPIC's first stocks are typically {names} times the soil's. Check the depth and unit of both."
)
_FAR_STOCK = Topic(
    "warning",
    f"In {{simus}}, EPIC's first stock and the soil's differ more than {_IMPOSSIBLE_RATIO} times. Check "
    "their units.",
)


def depth(epic: Epic, soil_depth_cm: float) -> None:
    if epic.soc_depth_cm != soil_depth_cm:
        raise InputError(
            InStudy(
                f"epic.soc_depth_cm is {epic.soc_depth_cm:g}, but the soil's stock reaches "
                f"{soil_depth_cm:g} cm. Stocks of different depths cannot be compared: give the soil's "
                "for EPIC's depth and set soil.soc_depth_cm, or run EPIC with another parameter 16."
            )
        )


def labels(
    epic: Epic, files: Sequence[Path], seen: Mapping[str, set[str]], baselines: Collection[str]
) -> None:
    """Every label that the study names must be in the files, but for a baseline, which may not have run."""
    named = [(f"select.{name}", name, kept) for name, kept in epic.select.chosen().items()]
    named.append(("scenarios", "scenario", tuple(name for name in epic.scenarios if name not in baselines)))
    named += [(key, "climate", (getattr(epic, key),)) for key in ("climate", "historical_climate")]
    problems = Problems()
    for setting, column, wanted in named:
        found = sorted(seen.get(column, ()))
        if absent := [label for label in wanted if label is not None and label not in found]:
            remedy = (
                f"Choose from {some(found, 30)}." if found else f"Name the {column} column in [epic.columns]."
            )
            problems.add(
                f"{files[0]}: no row has the {column} {some(absent)} that epic.{setting} names. {remedy}"
            )
    climates = seen.get("climate", set())
    if epic.climate and len(climates) > 1 and not any(is_history(label, epic) for label in climates):
        likely = sorted(label for label in climates - {epic.climate} if label.lower().startswith("hist"))
        if likely:
            problems.add(
                f"{files[0]}: if {likely[0]} is the historical run, say so in epic.historical_climate."
            )
    problems.refuse()


def lost_columns(layouts: Mapping[frozenset[str], str], accepted: Collection[str]) -> None:
    """Refuse a table without a harvest that others have, since the models would guess it from other runs.

    `layouts` has each set of columns that the tables have, with the first file that has it.
    """
    for name in (GRAIN, STRAW):
        without = [file for names, file in layouts.items() if name not in names]
        if 0 < len(without) < len(layouts) and name not in accepted:
            raise InputError(
                f"{without[0]}: has no column {name}, which other EPIC files have. Restore it or, to go on "
                f'without it there, add "{name}" to accept_missing in [operation].'
            )


def baselines(simus: pd.DataFrame, scenarios: pd.DataFrame) -> None:
    run = set(scenarios["scenario"])
    wanted = simus["baseline"][simus["region"].isin(scenarios["region"])].dropna()
    if len(absent := wanted[~wanted.isin(run)]):
        raise InputError(
            InStudy(
                f"the baseline {some(absent.unique())} (of SimU {absent.index[0]}, for one) is not "
                f"a scenario of any EPIC run in use. Set baseline to one of {some(sorted(run), 30)}, or give "
                f"its {NITROGEN} and {RETAINED} in [epic.scenarios]."
            )
        )


def systems(simus: pd.DataFrame, findings: Findings) -> None:
    """A cropping system without runs would take its results from other crops."""
    ran = simus["has_baseline"].notna()
    of_runs = sorted(simus["system"][ran].unique())
    if unknown := sorted(set(simus["system"]) - set(of_runs)):
        raise InputError(
            InStudy(
                f"epic.systems: no run in use is of the system {some(unknown)}. Correct its labels, or "
                f"remove its rows. The runs are of {some(of_runs, 30)}."
            )
        )
    lacking = ~ran.groupby([simus["region"], simus["system"]]).transform("any")
    lacking &= ran.groupby(simus["region"]).transform("any")
    findings.add(_SYSTEM_NOT_RUN, lacking.sum(), simus.index[lacking], simus["system"][lacking].unique())


def units(epic: Epic, source: Path, simus: pd.DataFrame, scenarios: pd.DataFrame, findings: Findings) -> None:
    """Catch the wrong units that leave every single value possible."""
    problems = Problems()
    for name, unit in ((RETAINED, "fraction"), (NITROGEN, "t/ha")):
        if 0 < (most := scenarios[name].max()) <= 1 and epic.stated(name).unit is None:
            problems.add(
                f"{source}: {name} is at most {most:.3g} in any scenario. If that is its unit, set "
                f'{name} = {{ unit = "{unit}" }} in [epic.columns].'
            )
    for name in HARVESTED:
        if name in simus and 0 < (most := simus[name].max()) < _LEAST_HARVEST_T_HA:
            problems.add(
                f"{source}: {name} is at most {most:.3g} t/ha in any run, read as "
                f"{epic.stated(name).unit or 'its header implies'}. Correct its unit in [epic.columns]; it "
                'may be "t/ha".'
            )
    if SOC0 in simus:
        ratio = (simus["first_stock_t_c_ha"] / simus[SOC0].where(simus[SOC0] > 0)).dropna()
        if len(ratio) and (typical := ratio.median()) > 0:
            factor = max(typical, 1 / typical)
            findings.add(_OTHER_STOCK, factor > _SUSPECT_RATIO, names=[f"{typical:.2g}"])
            far = ratio.index[~ratio.between(1 / _IMPOSSIBLE_RATIO, _IMPOSSIBLE_RATIO)]
            findings.add(_FAR_STOCK, len(far), far)
            if factor > _IMPOSSIBLE_RATIO:
                problems.add(
                    f"{source}: {SOC} is typically {typical:.3g} times the soil's {SOC0}. State the unit of "
                    f'the one that is not in t/ha, as in {SOC} = {{ unit = "kg/m2" }} in [epic.columns].'
                )
    problems.refuse()


def coverage(simus: pd.DataFrame, scenarios: pd.DataFrame, findings: Findings) -> None:
    covered = simus["region"].isin(scenarios["region"])
    findings.add(_NO_ROWS, (~covered).sum(), simus.index[~covered], simus["region"][~covered].unique())
    ran = simus["has_baseline"].notna()
    findings.add(_NO_RUN, (covered & ~ran).sum(), simus.index[covered & ~ran])
    lacking = simus["has_baseline"].eq(False) & simus["baseline"].notna()
    findings.add(_NO_BASELINE, lacking.sum(), simus.index[lacking])
