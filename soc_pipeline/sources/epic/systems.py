"""Cropping systems: the parallel runs of a SimU and scenario, by rotation, irrigation and monoculture.

They are selected, kept apart or weighted by area as the study says, and each scenario must then cover the
same systems as its baseline. Labels are categoricals in which the empty text stands for none.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from soc_pipeline.core.errors import InputError, some
from soc_pipeline.core.schema import FLOAT, Column
from soc_pipeline.core.unit_ids import PARENT_SIMU_ID, SYSTEM_LABELS
from soc_pipeline.sources.epic.columns import FILE, GRAIN, INPUTS, STRAW
from soc_pipeline.sources.epic.findings import Findings, Topic
from soc_pipeline.sources.epic.keys import codes, run_key
from soc_pipeline.sources.epic.settings import Epic
from soc_pipeline.sources.epic.tabular import ALIASES
from soc_pipeline.sources.readers.settings import TableSource, as_toml
from soc_pipeline.sources.readers.table import header, read_table

MONOCULTURE = "<monoculture>"  # the crop of a run that grows no other
SYSTEM = ["rotation", "irrigation", MONOCULTURE]
_WEIGHT = "<weight>"
_PLACE = re.compile("sim.?u|nuts|region|zone|country", re.IGNORECASE)  # in the header of a column

_OTHER_CROPS = Topic(
    "left_out", "Left out {count} EPIC rows of monocultures that [epic.select] omits: {names}."
)
_WHOLE = Topic(
    "assumption", "epic.select.crop picks among monocultures; the rotations of {simus} are kept whole."
)
_NO_AREA = Topic("left_out", "Left out {count} EPIC rows of systems with no area in epic.weights: {names}.")
_NO_RUN = Topic(
    "assumption",
    "In {simus}, epic.weights gives area to systems without a run ({names}). The others stand for it.",
)
_UNEVEN = Topic("left_out", "Left out {count} years of {simus} that only some of the weighted runs reach.")
_NO_UNIT = Topic("left_out", "Left out {count} EPIC rows of systems that epic.systems lacks: {names}.")
_ACCEPTED = Topic(
    "warning",
    "In {simus}, the effects of {names} include a change of rotation, crop or irrigation, as "
    "epic.accept_other_rotation allows.",
)


def read_by_system(
    files: Sequence[Path],
    source: TableSource,
    section: str,
    columns: Sequence[Column],
    aliases: Mapping[str, Sequence[str]],
) -> pd.DataFrame:
    """These columns, by any of `crop`, `rotation` and `irrigation`, and perhaps by `simu_id` or `region`."""
    key = [replace(INPUTS[name], optional=True) for name in ("region", "simu_id", *SYSTEM_LABELS)]
    filled = ["simu_id", *(column.name for column in columns if not column.optional)]
    table = read_table(
        list(files), [*key, *columns], source, section=section, filled=filled, aliases={**ALIASES, **aliases}
    ).to_pandas()
    if "simu_id" in table:
        table = table.drop(columns="region", errors="ignore")
    elif "region" not in table:  # the rows would hold everywhere
        for heading in filter(_PLACE.search, header(files[0], source, columns=key, aliases=ALIASES)):
            name = "simu_id" if "sim" in heading.lower() else "region"
            raise InputError(
                f"{files[0]}: column '{heading}' seems to say where each row holds. Add {name} = "
                f"{as_toml(heading)} to the columns of [{section}], or remove it from the file."
            )
    if not (labels := [name for name in SYSTEM_LABELS if name in table]):
        raise InputError(f"{files[0]}: has no column crop, rotation or irrigation. See [{section}.columns].")
    table[labels] = table[labels].fillna("")
    keys = table.filter([column.name for column in key])
    if len(repeated := keys[keys.duplicated()]):
        raise InputError(
            f"{files[0]}: has several areas for {' '.join(map(str, repeated.iloc[0]))}. Add them up."
        )
    return table


def read_weights(files: Sequence[Path], source: TableSource) -> pd.DataFrame:
    """The table of `epic.weights`. Only the ratios of its areas matter."""
    area = Column("area_ha", FLOAT, "", "ha", (0, 1e10))
    table = read_by_system(files, source, "epic.weights", [area], {"area_ha": ("area", "share", "weight")})
    return table.rename(columns={"crop": MONOCULTURE, "area_ha": _WEIGHT})


def with_labels(rows: pd.DataFrame) -> pd.DataFrame:
    """Add the columns of `SYSTEM`. Crops that share years are parallel runs, not a rotation."""
    for name in ("rotation", "irrigation", "climate", "crop"):
        labels = rows[name] if name in rows else pd.Series(pd.Categorical([None] * len(rows)), rows.index)
        rows[name] = labels.cat.set_categories(sorted({"", *labels.cat.categories})).fillna("")
    field = rows.groupby(["simu_id", "rotation", "irrigation"]).ngroup().to_numpy()
    run = rows.groupby([*run_key(rows), "rotation", "irrigation"]).ngroup().to_numpy()
    crops = rows["crop"].cat.codes.where(rows["crop"] != "")
    in_year = crops.groupby(run * 10_000 + rows["year"].to_numpy())
    parallel = (in_year.transform("max") > in_year.transform("min")).groupby(run).transform("any")
    in_run = crops.groupby(run)
    only = in_run.transform("max")
    # Judged over all scenarios, since a rotation that was cut short may show one crop alone.
    rotates = ((only > in_run.transform("min")) & ~parallel).groupby(field).transform("any")
    monoculture = crops.where(parallel, only.mask(rotates)).fillna(0).astype(int)
    rows[MONOCULTURE] = pd.Categorical.from_codes(monoculture, dtype=rows["crop"].dtype)
    return rows


def select_crops(rows: pd.DataFrame, crops: Sequence[str], findings: Findings) -> pd.DataFrame:
    rotations = rows[MONOCULTURE] == ""
    findings.add(_WHOLE, rotations.sum(), rows["simu_id"][rotations])
    other = ~rotations & ~rows[MONOCULTURE].isin(crops)
    findings.add(_OTHER_CROPS, other.sum(), names=rows[MONOCULTURE][other].unique())
    return rows[~other]


def assign_units(rows: pd.DataFrame, units: pd.DataFrame, findings: Findings) -> pd.DataFrame:
    """The rows under the ids of their units. `units` are rows of `simus`, indexed by those ids."""
    labels = units.filter([PARENT_SIMU_ID, *SYSTEM_LABELS])
    labels = labels.rename(columns={PARENT_SIMU_ID: "simu_id", "crop": MONOCULTURE})
    grouped = rows.groupby(list(labels))
    found = grouped.size().index
    unit = pd.MultiIndex.from_frame(labels).get_indexer(found)
    of_row = unit[grouped.ngroup()]
    findings.add(_NO_UNIT, (of_row < 0).sum(), names=system_names(found[unit < 0].to_frame()))
    return rows[of_row >= 0].assign(simu_id=units.index.to_numpy()[of_row[of_row >= 0]])


def combine(
    rows: pd.DataFrame, weights: pd.DataFrame | None, baselines: pd.Series, epic: Epic, findings: Findings
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The rows with parallel runs averaged, and the table `harvests` if that mixes crops.

    `weights` are the region's, and `baselines` are indexed by SimU.
    """
    key, harvests = run_key(rows), None
    grouped = rows.groupby([*key, *SYSTEM])
    runs = grouped[FILE].first().reset_index()
    runs["system"] = system_names(runs)
    weighted = []
    if weights is not None:
        weighted = [name for name in SYSTEM if name in weights]
        runs[_WEIGHT] = _areas(runs, weights, findings)
        rows[_WEIGHT] = runs[_WEIGHT].to_numpy()[grouped.ngroup()]
        findings.add(_NO_AREA, (rows[_WEIGHT] == 0).sum(), names=runs["system"][runs[_WEIGHT] == 0].unique())
        rows, runs = rows[rows[_WEIGHT] > 0], runs[runs[_WEIGHT] > 0]
    _refuse_parallel_runs(runs, [*key, *weighted])
    _compare_with_baseline(runs, baselines, epic, findings)
    if runs.duplicated(key).any():
        rows, harvests = _weighted_means(rows, runs, findings)
    return rows.assign(crop=rows["crop"].cat.remove_categories("")), harvests


def system_names(systems: pd.DataFrame) -> list[str]:
    """A name for each row, such as `MONO rf WWHT`."""
    labels = zip(*(systems[name] for name in (*SYSTEM, "crop") if name in systems), strict=True)
    return [" ".join(filter(None, parts)) or "no label" for parts in labels]


def _areas(runs: pd.DataFrame, weights: pd.DataFrame, findings: Findings) -> np.ndarray:
    """The weight of each run, or 0."""
    if "simu_id" not in weights:
        weights = weights.merge(runs[["simu_id"]].drop_duplicates(), how="cross")
    weights = weights[weights["simu_id"].isin(runs["simu_id"]) & (weights[_WEIGHT] > 0)]
    key = [name for name in ("simu_id", *SYSTEM) if name in weights]
    at = pd.MultiIndex.from_frame(weights[key]).get_indexer(pd.MultiIndex.from_frame(runs[key]))
    unused = weights[~np.isin(np.arange(len(weights)), at)]
    findings.add(_NO_RUN, len(unused), unused["simu_id"], system_names(unused))
    return np.append(weights[_WEIGHT], 0.0)[at]


def _refuse_parallel_runs(runs: pd.DataFrame, key: list[str]) -> None:
    parallel = runs[runs.duplicated(key, keep=False)]
    if len(parallel):
        first = parallel.iloc[0]
        same = parallel[(parallel[key] == first[key]).all(axis=1)]
        differ = " and ".join(n.replace(MONOCULTURE, "crop") for n in SYSTEM if same[n].nunique() > 1)
        raise InputError(
            f"{first[FILE]}: SimU {first['simu_id']} has {len(same)} runs of scenario {first['scenario']} "
            f"that differ in {differ}: {some(same['system'].tolist())}. Choose one in [epic.select], or "
            f"give their areas by {differ}: in [epic.weights] to average them, or in [epic.systems] to keep "
            "them apart."
        )


def _compare_with_baseline(runs: pd.DataFrame, baselines: pd.Series, epic: Epic, findings: Findings) -> None:
    """Find the runs that cover other systems than their baseline does."""
    runs = runs.assign(scenario=runs["scenario"].astype(str), system=runs["system"] + ", ")
    mixes = runs.groupby(run_key(runs)).agg(system=("system", "sum"), file=(FILE, "first")).reset_index()
    baseline = mixes["simu_id"].map(baselines)
    # A baseline that is to be interpolated has the systems of the SimU's other runs.
    ran = (mixes["scenario"] == baseline).groupby(mixes["simu_id"]).transform("any")
    stand_in = mixes.groupby("simu_id")["scenario"].transform("first")
    mixes["baseline"] = baseline.mask(~ran & baseline.isin(epic.scenarios), stand_in)
    place = [name for name in ("simu_id", "climate") if name in mixes]
    of_baseline = mixes.loc[mixes["scenario"] == mixes["baseline"], [*place, "system"]]
    pairs = mixes.merge(of_baseline.rename(columns={"system": "baseline_system"}), on=place)
    _refuse_unless(epic.accept_other_rotation, pairs[pairs["system"] != pairs["baseline_system"]], findings)


def compare_crops(
    rows: pd.DataFrame, starts: np.ndarray, baseline: np.ndarray, accept: bool, findings: Findings
) -> None:
    """Find another rotation by its crops, in the years when a run and its baseline both have one.

    `starts` are the positions of the runs' first rows, and `baseline` that of each row's baseline row.
    """
    own, names = codes(rows, "crop"), rows["crop"].cat.categories
    theirs = np.append(own, -1)[baseline]
    both = (own >= 0) & (theirs >= 0)
    if not (both & (own != theirs)).any():
        return
    run = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows)))
    grows = np.zeros((2, len(starts), len(names)), bool)  # the run's crops, and its baseline's
    grows[0, run[both], own[both]] = grows[1, run[both], theirs[both]] = True
    differs = (grows[0] != grows[1]).any(axis=1)
    system, baseline_system = (["".join(names[crops] + ", ") for crops in side[differs]] for side in grows)
    other = rows[["simu_id", "scenario", FILE]].iloc[starts[differs]].rename(columns={FILE: "file"})
    baselines = rows["scenario"].array[np.maximum.reduceat(baseline, starts)[differs]]
    other = other.assign(baseline=baselines, system=system, baseline_system=baseline_system)
    _refuse_unless(accept, other, findings)


def _refuse_unless(accept: bool, other: pd.DataFrame, findings: Findings) -> None:
    """`other` lists the runs whose system is not their baseline's. Each system's name ends in a comma."""
    if len(other) and not accept:
        first = other.iloc[0]
        raise InputError(
            f"{first['file']}: in SimU {first['simu_id']}, scenario {first['scenario']} was run on "
            f"{first['system']}but the baseline {first['baseline']} on {first['baseline_system']}so its "
            "effect would include a change of rotation, crop or irrigation. Keep what both share in "
            "[epic.select], keep the systems apart in [epic.systems], choose another baseline, or set "
            "epic.accept_other_rotation = true."
        )
    findings.add(_ACCEPTED, len(other), other["simu_id"], other["scenario"].unique())


def _weighted_means(
    rows: pd.DataFrame, runs: pd.DataFrame, findings: Findings
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """For each run and year, sum a x / sum a over the parallel runs with areas a; and harvests by crop."""
    run = run_key(rows)
    key = [*run, "year"]
    numbers = [name for name in rows if name in INPUTS and INPUTS[name].type == FLOAT]
    grouped = rows.groupby(key)
    group, weight = grouped.ngroup().to_numpy(), rows[_WEIGHT].to_numpy()
    means = grouped[[name for name in rows if name not in (*key, *numbers)]].first().reset_index()
    harvests = rows[[*key, "crop"]]
    for name in numbers:
        values = rows[name].to_numpy()
        # A field without a harvest drops out of that year's yield; any other gap is a gap in the mean.
        counted = weight * ~np.isnan(values) if name in (GRAIN, STRAW) else weight
        total = np.bincount(group, counted)
        with np.errstate(invalid="ignore"):
            mean = np.bincount(group, np.where(counted > 0, values * counted, 0)) / total
            if name in (GRAIN, STRAW):
                harvests[name] = values * counted / total[group]
        means[name] = np.clip(mean, grouped[name].min().to_numpy(), grouped[name].max().to_numpy())
    mixed = rows["crop"].cat.codes.where(rows["crop"] != "").groupby(group).nunique().to_numpy() > 1
    crop_codes = rows["crop"].cat.codes.groupby(group).max().to_numpy()
    means["crop"] = pd.Categorical.from_codes(np.where(mixed, 0, crop_codes), dtype=rows["crop"].dtype)
    # A mean over fewer runs would jump, and the jump would read as a change of stock.
    expected = runs.groupby(run).size().reindex(pd.MultiIndex.from_frame(means[run])).to_numpy()
    uneven = np.bincount(group) < expected
    findings.add(_UNEVEN, uneven.sum(), means["simu_id"][uneven])
    if not mixed.any() or not {GRAIN, STRAW} & set(harvests):
        return means[~uneven], None
    by_crop = harvests[~uneven[group]].groupby([*key, "crop"]).sum(min_count=1).dropna(how="all")
    return means[~uneven], by_crop.reset_index()
