"""A user's table of changes in climate as the table `warming`."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from soc_pipeline.contracts.weather import WARMING, is_historical
from soc_pipeline.core.errors import InputError, some
from soc_pipeline.core.notes import Notes
from soc_pipeline.core.places import ELSEWHERE, own_or_larger
from soc_pipeline.core.schema import FLOAT, TEXT, Column
from soc_pipeline.sources.readers.table import read_table
from soc_pipeline.sources.warming.settings import Warming

UNNAMED_CLIMATE = "warming"  # of a table without a column `climate`
LABELS = ("region", "climate", "member")
ALIASES = {"region": ("nuts2", "nuts_id")}
# The ranges are wide of every projection for 2100. They catch temperatures given in place of changes.
CHANGES = (
    Column("warming_c", FLOAT, "Rise of the year's mean temperature.", "C", (-5, 15)),
    Column("prcp_change_pct", FLOAT, "Change of the year's precipitation.", "%", (-90, 200), optional=True),
)
COUNTRY_LETTERS = 2  # NUTS codes start with their country's


def read_warming(
    paths: Sequence[Path],
    warming: Warming,
    regions: Collection[str] | None,
    notes: Notes,
    headers: dict[str, str],
) -> pd.DataFrame:
    """The yearly change of each of the study's regions under each climate, averaged over the members.

    The rate is the table's change divided by the years between `warming.years`. Without `regions`, the
    result is for the table's own places. `headers` is filled with the file's names for ours.
    """
    changes = _read_changes(paths, warming, headers)
    if "prcp_change_pct" not in headers:
        notes.add("assumption", "[warming] has no column prcp_change_pct, so precipitation does not change.")
    years = warming.years[1] - warming.years[0]
    rates = changes.groupby(["climate", "region"])[["warming_c", "prcp_change_pct"]].mean() / years
    rows, borrowers = [], set()
    for climate in rates.index.unique("climate"):
        by_place = dict(zip(rates.loc[climate].index, rates.loc[climate].to_numpy(), strict=True))
        lenders = {
            region: _lenders(region, by_place) for region in (by_place if regions is None else regions)
        }
        if not any(lenders.values()):
            raise InputError(
                f"{some(paths, 3)}: has none of the study's regions {some(lenders, 4)} under {climate}; its "
                f"places are {some(by_place, 4)}. Use the same codes, or name their column as `region` in "
                "[warming] columns."
            )
        for region, places in lenders.items():
            if places != [own_or_larger(region, by_place) or ELSEWHERE]:
                borrowers.add(region)
            source = None if places == [region] else some(places) or "all places"
            rows.append(
                (region, climate, *np.mean([by_place[p] for p in places or by_place], axis=0), source)
            )
    if borrowers:
        notes.add(
            "assumption",
            f"[warming] lacks {some(sorted(borrowers), 40)}. Each takes the mean change of the regions that "
            "share most of its code, or of all if none is in its country. The table `warming` names them.",
        )
    return pd.DataFrame(rows, columns=WARMING.names).astype({"borrowed_from": "str"})


def _read_changes(paths: Sequence[Path], warming: Warming, headers: dict[str, str]) -> pd.DataFrame:
    """One row for each place, climate and member."""
    columns = [*(Column(name, TEXT, "", optional=True) for name in LABELS), *CHANGES]
    filled = [column.name for column in columns]
    if (stated := warming.stated("warming_c")).unit == "K":  # a change is the same in both scales
        in_celsius = stated.model_copy(update={"unit": "C"})
        warming = warming.model_copy(update={"columns": warming.columns | {"warming_c": in_celsius}})
    rows = read_table(
        paths, columns, warming, section="warming", filled=filled, aliases=ALIASES, headers=headers
    ).to_pandas()
    absent = {"region": ELSEWHERE, "climate": UNNAMED_CLIMATE, "member": "", "prcp_change_pct": 0.0}
    rows = rows.assign(**{name: rows[name].fillna(v) if name in rows else v for name, v in absent.items()})
    rows = rows.drop_duplicates()
    if past := [climate for climate in rows["climate"].unique() if is_historical(climate)]:
        raise InputError(
            f"{some(paths, 3)}: the climate {past[0]} is the past, which cannot change. Remove its rows."
        )
    if len(again := rows[rows.duplicated(list(LABELS))]):
        key = ", ".join(
            f"{name} {value}" for name in LABELS if (value := again[name].iloc[0]) != absent[name]
        )
        raise InputError(
            f"{some(paths, 3)}: gives several changes for {key or 'the same place'}. Name the columns "
            "that tell them apart as `region`, `climate` or `member` in [warming] columns, and keep one "
            "period and season."
        )
    for climate, places in rows.groupby("climate")["region"]:
        if lacking := sorted(set(rows["region"]) - set(places)):
            raise InputError(
                f"{some(paths, 3)}: the climate {climate} lacks {some(lacking)}. Check its spelling among "
                f"{some(rows['climate'].unique())}, and give every climate the same places."
            )
    return rows


def _lenders(region: str, places: Collection[str]) -> list[str]:
    """The places whose mean change a region takes; none if the table has nothing in its country.

    These are the region itself, a code above it, the place `default`, or else the places that share most
    of its code.
    """
    if own := own_or_larger(region, places) or (ELSEWHERE if ELSEWHERE in places else None):
        return [own]
    for letters in range(len(region), COUNTRY_LETTERS - 1, -1):
        if kin := [place for place in places if place.startswith(region[:letters])]:
            return kin
    return []
