"""From Eurostat's figures to each region's crops, with nothing counted twice.

Only the study's own region codes are looked up, so a code of another NUTS edition, a country or a total never
adds to a region. What a region lacks comes from the nearest larger place: DE11, then DE1, then DE.
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pandas as pd

from soc_pipeline.core.errors import InputError, InStudy, some
from soc_pipeline.core.notes import Notes
from soc_pipeline.core.places import larger_places
from soc_pipeline.sources.crops.eurostat_file import AREA, DOWNLOAD, MAIN_AREA, PRODUCTION
from soc_pipeline.sources.crops.tables import (
    DRY_MATTER_SHARE,
    FALLOW,
    GREEN_FODDER,
    OTHER,
    highest_yield_t_dm_ha,
)
from soc_pipeline.sources.crops.yields import mean_yields

ARABLE = "ARA"
# Codes that do not overlap, at the level at which regions report. Minor crops stand with a similar one.
CROP_OF_CODE = {
    "C1110": "winter wheat",
    "C1120": "durum wheat",
    "C1200": "rye",
    "C1300": "winter barley",
    "C1410": "spring oat",
    "C1420": "spring oat",  # mixed spring cereals
    "C1500": "grain maize",
    "C1600": "triticale",
    "C1700": "sorghum",
    "C1900": "spring oat",  # buckwheat, millet and the like
    "P0000": "field pea",  # all dry pulses
    "R1000": "potato",
    "R2000": "sugar beet",
    "I1110": "winter rapeseed",
    "I1120": "sunflower",
    "I1130": "soybean",
    "I1140": "linseed",
    "G1000": "grass",
    "G2000": "alfalfa",  # all legumes that are harvested green
    "G3000": "silage maize",
    "G9100": "whole-crop cereal",
    "G9900": "whole-crop cereal",  # other plants that are harvested green
    "V0000_S0000": "vegetables",
    "Q0000": FALLOW,
}
# For the crops that are sown in either season: the code of the winter part, and the name of the rest.
WINTER_PARTS = {
    "C1110": ("C1111", "spring wheat"),
    "C1300": ("C1310", "spring barley"),
    "I1110": ("I1111", "spring rapeseed"),
}
# A judgement: their dry summers force all small grains to be sown by winter. Eurostat lists most of
# Spain's barley as spring barley, and oats have no season; both would be taken for room for cover crops.
SOWING_IN_AUTUMN = ("CY", "EL", "ES", "IT", "MT", "PT")
AUTUMN_FORMS = {"spring wheat": "winter wheat", "spring barley": "winter barley", "spring oat": "winter oat"}
CODES = (ARABLE, *CROP_OF_CODE, *(code for code, _ in WINTER_PARTS.values()))

DEFAULT_YEARS = 5
USUAL_COVERAGE = 0.75  # a year is usable if it has this share of the regional harvests of the fullest year
LEAST_AREA_HA = 100  # figures are rounded to 10 ha and 10 t, so a smaller area gives no usable yield
MOST_EXCESS = 0.05  # a judgement: how far regions, averaged over other years, may exceed their country


class CropStatistics:
    """Means over the chosen years, by crop code and place."""

    def __init__(self, figures: pd.DataFrame, years: tuple[int, int]) -> None:
        wide = figures.pivot(index=["crops", "geo", "year"], columns="measure", values="value")
        wide = wide.reindex(columns=[AREA, MAIN_AREA, PRODUCTION]).reset_index()
        wide["ha"] = wide[AREA].fillna(wide[MAIN_AREA])
        arable = wide[(wide.crops == ARABLE) & (wide.ha > 0)]
        self.arable_by_year = arable.pivot(index="year", columns="geo", values="ha")
        self.middle_year = sum(years) / 2

        wide = wide[wide.year.between(*years)]
        self.area_ha: dict[tuple[str, str], float] = (
            wide.groupby(["crops", "geo"]).ha.mean().dropna().to_dict()
        )
        self.arable_ha: dict[str, float] = (
            self.arable_by_year.loc[years[0] : years[1]].mean().dropna().to_dict()
        )
        # No production on a positive area means that it is unknown.
        harvests = wide[(wide.ha >= LEAST_AREA_HA) & (wide[PRODUCTION] > 0)]
        totals = harvests.groupby(["crops", "geo"])[["ha", PRODUCTION]].sum()
        self.yield_t_ha: dict[tuple[str, str], float] = (totals[PRODUCTION] / totals.ha).to_dict()

    def share_of_larger_place(self, region: str) -> tuple[str, float] | None:
        """The nearest larger place with figures, and the region's share of its arable land.

        The share is that of the closest year in which both report: 2003, for Germany's regions.
        """
        for place in larger_places(region):
            if place not in self.arable_ha:
                continue
            if not region.removeprefix(place).strip("0"):  # NUTS pads an undivided place with zeros
                return place, 1.0
            if region in self.arable_by_year:
                shares = (self.arable_by_year[region] / self.arable_by_year[place]).dropna()
                if len(shares):
                    return place, shares.iloc[np.abs(shares.index - self.middle_year).argmin()]
        return None

    def crop_share(self, code: str, place: str) -> tuple[float, str]:
        """The crop's share of the arable land, and the place that reports it."""
        for source in (place, *larger_places(place)):
            if (code, source) in self.area_ha and source in self.arable_ha:
                return self.area_ha[code, source] / self.arable_ha[source], source
        return 0.0, place

    def winter_share(self, code: str, place: str) -> float:
        winter_code, _ = WINTER_PARTS[code]
        for source in (place, *larger_places(place)):
            if (winter_code, source) in self.area_ha and self.area_ha.get((code, source)):
                return min(self.area_ha[winter_code, source] / self.area_ha[code, source], 1)
        return 1.0

    def dry_yield(self, code: str, place: str) -> tuple[float, str | None]:
        """Production over area in t of dry matter per ha, and the place that reports it."""
        crop = CROP_OF_CODE[code]
        if crop not in (FALLOW, *GREEN_FODDER):  # countries weigh green fodder in ways that do not compare
            for source in (place, *larger_places(place)):
                t_dm_ha = self.yield_t_ha.get((code, source), np.nan) * DRY_MATTER_SHARE[crop]
                if t_dm_ha <= highest_yield_t_dm_ha(crop):
                    return t_dm_ha, source
        return np.nan, None


def regional_crops(
    figures: pd.DataFrame,
    years: tuple[int, int] | None,
    land_ha: Mapping[str, float],
    label: str,
    notes: Notes,
) -> pd.DataFrame:
    """Rows of `crop_areas` for the regions of `land_ha`, which holds the area of each. Yields may lack."""
    years = _chosen_years(figures, years, label)
    statistics = CropStatistics(figures, years)
    if not statistics.arable_ha:
        raise InputError(f"{label}: has no arable land ({ARABLE}). Download the whole table: {DOWNLOAD}")
    notes.add("assumption", f"Crop areas and yields are Eurostat's means for {years[0]}-{years[1]}.")
    arable = _arable_land(statistics, land_ha)
    _refuse_nested(arable)
    arable = _within_countries(arable, statistics.arable_ha, notes)
    rows = [
        (region, *row) for region, (place, ha) in arable.items() for row in _crops_of(statistics, place, ha)
    ]
    crops = pd.DataFrame(
        rows, columns=["region", "crop", "area_ha", "yield_t_dm_ha", "area_from", "yield_from"]
    )
    in_the_south = crops.region.str[:2].isin(SOWING_IN_AUTUMN)
    crops["crop"] = crops.crop.mask(in_the_south, crops.crop.replace(AUTUMN_FORMS))
    crops = _merge_alike(crops[crops.area_ha > 0])
    borrowing = arable.keys() - statistics.arable_ha.keys()
    by_area = [region for region in borrowing if not statistics.share_of_larger_place(region)]
    return crops.assign(split_by_area=crops.region.isin(by_area))


def _chosen_years(figures: pd.DataFrame, stated: tuple[int, int] | None, label: str) -> tuple[int, int]:
    harvests = figures[(figures.measure == PRODUCTION) & (figures.value > 0) & (figures.geo.str.len() > 2)]
    counts = harvests.groupby("year").size()
    if counts.empty:
        raise InputError(f"{label}: has no region's production. Download the whole table: {DOWNLOAD}")
    last = int(counts.index[counts >= USUAL_COVERAGE * counts.max()].max())
    usable = max(last - DEFAULT_YEARS + 1, int(counts.index.min())), last
    if stated and (stated[0] > last or stated[1] < counts.index.min()):
        raise InputError(
            InStudy(f"crops.years: few regions of {label} or none report those years. Try {list(usable)}.")
        )
    return stated or usable


def _arable_land(statistics: CropStatistics, land_ha: Mapping[str, float]) -> dict[str, tuple[str, float]]:
    """For each region that can be described: the place whose crops it takes, and its arable land in ha."""
    arable: dict[str, tuple[str, float]] = {}
    for region in land_ha:
        if region in statistics.arable_ha:
            arable[region] = region, statistics.arable_ha[region]
        elif found := statistics.share_of_larger_place(region):
            place, share = found
            arable[region] = place, share * statistics.arable_ha[place]

    # A region that never reported is new, or was redrawn. It gets a part of what its neighbours leave.
    unreported = [region for region in land_ha if region not in arable and len(region) > 3]
    for place in sorted({region[:-1] for region in unreported} & statistics.arable_ha.keys()):
        heirs = [region for region in unreported if region[:-1] == place]
        taken_ha = sum(ha for region, (_, ha) in arable.items() if region.startswith(place))
        left_ha = statistics.arable_ha[place] - taken_ha
        if left_ha >= LEAST_AREA_HA:
            heirs_ha = sum(land_ha[region] for region in heirs)
            arable |= {region: (place, left_ha * land_ha[region] / heirs_ha) for region in heirs}
    return arable


def _refuse_nested(regions: Collection[str]) -> None:
    for region in regions:
        if larger := [place for place in larger_places(region) if place in regions]:
            raise InputError(
                InStudy(
                    f"crops: the study's regions include both {region} and {larger[0]}, which holds it, so "
                    "its land would count twice. Keep one of them."
                )
            )


def _within_countries(
    arable: Mapping[str, tuple[str, float]], reported_ha: Mapping[str, float], notes: Notes
) -> dict[str, tuple[str, float]]:
    """The same, but regions that together exceed their country's arable land shrink alike to fit it."""
    total_ha = pd.Series({region: ha for region, (_, ha) in arable.items()}).groupby(lambda r: r[:2]).sum()
    ratio = total_ha / pd.Series(reported_ha).reindex(total_ha.index)
    ratio = ratio[ratio > 1 + MOST_EXCESS]
    if len(ratio):
        excesses = [f"{country} (by {100 * (times - 1):.0f} %)" for country, times in ratio.items()]
        notes.add(
            "warning",
            f"The regions have more arable land than their country in {some(excesses, 20)}, and were shrunk "
            "alike to fit it. Either Eurostat's figures disagree in these years, or the study has a region "
            "under both its old and its new code.",
        )
    return {region: (place, ha / ratio.get(region[:2], 1)) for region, (place, ha) in arable.items()}


def _crops_of(
    statistics: CropStatistics, place: str, arable_ha: float
) -> Iterator[tuple[str, float, float, str, str | None]]:
    """The crop, its area, its dry yield and the sources of both, for land that is farmed like the place."""
    shares = {code: statistics.crop_share(code, place) for code in CROP_OF_CODE}
    own = sum(share for share, source in shares.values() if source == place)
    borrowed = sum(share for share, source in shares.values() if source != place)
    # Two harvests a year make the sown area exceed the land, and a borrowed crop only fills what is left.
    own_factor = 1 / max(own, 1)
    borrowed_factor = min(max(1 - own, 0) / borrowed, 1) if borrowed else 0
    for code, (share, source) in shares.items():
        area_ha = arable_ha * share * (own_factor if source == place else borrowed_factor)
        t_dm_ha, yield_from = statistics.dry_yield(code, place)
        if code in WINTER_PARTS:
            spring_ha = area_ha * (1 - statistics.winter_share(code, place))
            yield WINTER_PARTS[code][1], spring_ha, t_dm_ha, source, yield_from
            area_ha -= spring_ha
        yield CROP_OF_CODE[code], area_ha, t_dm_ha, source, yield_from
    yield OTHER, arable_ha * max(1 - own - borrowed, 0), np.nan, place, None


def _merge_alike(crops: pd.DataFrame) -> pd.DataFrame:
    """One row for the codes that share a crop. The largest names the sources."""
    crops = crops.sort_values("area_ha", ascending=False)
    groups = crops.groupby(["region", "crop"])
    merged = groups.agg({"area_ha": "sum", "area_from": "first", "yield_from": "first"})
    return merged.assign(yield_t_dm_ha=mean_yields(crops, ["region", "crop"])).reset_index()
